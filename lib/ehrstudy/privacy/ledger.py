"""One fit's randomness and the record of what it spends, kept together so that they agree."""

import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from randomgen import AESCounter
from scipy import sparse, special

from ehrprep.cohorts.design import Outside
from ehrprep.errors import Unsupported
from ehrstudy.privacy import accounting
from ehrstudy.privacy.accounting import DELTA, Charge, Statement

_VOTE_SHARE = 0.05  # of each adaptive step's budget
_THRESHOLD_SHARE = 0.01  # of delta
_SAMPLING_SHARE = 0.1  # of delta, for the tail in which sampled steps are unlike a Gaussian one
_CLEAR = 2.5  # standard deviations of the noise
_TRAINING = "DP-SGD"
_KEY_BYTES = 16
_SLACK = 1.001  # for the accountant's grid


@dataclass(frozen=True)
class Mechanism:
    """Clip each patient's gradient to norm `clip`, sum, and add noise of `noise * clip`.

    With a `quantile`, the clip norm starts at `clip` and tracks that quantile of the gradient
    norms. The gradients and the vote that moves it then share the multiplier `noise`.
    """

    clip: float
    noise: float
    quantile: float | None = None

    def __post_init__(self) -> None:
        if not (0 < self.clip < math.inf and 0 <= self.noise < math.inf):
            raise ValueError("The clip norm must be positive, and the noise zero or more.")

    def settings(self) -> dict[str, float]:
        """The noise multipliers of the step's queries."""
        if self.quantile is None:
            return {"noise": self.noise}
        return {
            "noise": self.noise / math.sqrt(1 - _VOTE_SHARE),
            "vote_noise": self.noise / math.sqrt(_VOTE_SHARE),
        }


class Ledger:
    """Everything that one private fit learns from its patients passes through here.

    Only `public` data may `seed` the noise and the batches. For any other data they come from
    AES in counter mode, whose key is from the system's entropy and is never stored. Unless `delta`
    is given it is 1e-5, lowered on such data to a tenth of one over the noisy cohort size. A sum
    that would take it past its `target` epsilon, if it has one, is refused before it is drawn.
    """

    def __init__(
        self,
        public: bool,
        seed: int | None = None,
        delta: float | None = None,
        target: float | None = None,
    ) -> None:
        self.target = target
        self.seeded = public and seed is not None
        self.delta = delta or DELTA
        self.charges: list[Charge] = []
        self._size: float | None = None
        self._aimed = False  # whether training takes its noise from a target
        self._delta_follows_size = delta is None and not public
        self._rng = (
            np.random.default_rng([seed or 0, 1])
            if self.seeded
            else _keyed(secrets.token_bytes(_KEY_BYTES))
        )

    def size(self, patients: int, noise: float) -> float:
        """The cohort size with noise of deviation `noise`, to two significant figures.

        It is never less than `noise`, so that rules which divide by it stay tame. It is released
        once, however often it is asked for.
        """
        if self._size is None:
            noisy = self.release("cohort size", np.ones((patients, 1)), 1.0, noise)[0]
            self._size = float(f"{max(noisy, noise, 1):.2g}")
            if self._delta_follows_size:
                self.delta = min(DELTA, 0.1 / self._size)
        return self._size

    def sample(self, patients: int, rate: float) -> np.ndarray:
        """Patients drawn independently, to save time. No privacy is claimed for it."""
        return np.flatnonzero(self._rng.random(patients) < rate)

    def thin(self, patients: int, most: float) -> np.ndarray:
        """A `sample` of about `most` patients, who from now on are those that `size` counts."""
        assert self._size is not None
        rate, self._size = most / self._size, min(most, self._size)
        return self.sample(patients, rate)

    def release(self, name: str, records: Any, clip: float, noise: float) -> np.ndarray:
        """The noisy sum of `records`, which has one row a patient. It is accounted.

        Rows are clipped to norm `clip`, and those that are not finite count as zero. An iterator
        gives them some at a time.
        """
        from ehrstudy.privacy import tf_privacy

        self._require_room(noise)
        pieces = records if isinstance(records, Iterator) else [records]
        total = np.sum([_clipped_sum(piece, clip) for piece in pieces], axis=0)
        draws = self._rng.standard_normal(total.shape)
        noisy, event = tf_privacy.noisy_sum(tf_privacy.tf.constant(total), clip, noise, draws)
        self.charges.append(Charge(name, _multiplier(event), clip=clip))
        return np.asarray(noisy)

    def common(
        self, name: str, blocks: Outside, clip: float, noise: float, most: int
    ) -> list[pd.Series]:
        """For each block of names, the noisy counts of those that pass a threshold.

        This is Gaussian thresholding. A block's matrix has a row for each patient, with at most 1
        for each name that she has. A patient with over `most` names in all counts for none of them.
        A name that is hers alone has a count of 1 or less,
        and the chance that any such passes is a hundredth of delta.
        """
        having = sparse.hstack([matrix for _, matrix in blocks], "csr")
        having = sparse.diags(1.0 * (having.getnnz(axis=1) <= most)) @ having
        counts = self.release(name, having, clip, noise) * (having.getnnz(axis=0) > 0)
        extra_delta = _THRESHOLD_SHARE * self.delta
        threshold = _round_up(1 + clip * noise * -special.ndtri(extra_delta / most))
        self.charges[-1] = replace(self.charges[-1], threshold=threshold, delta=extra_delta)
        parts = np.split(counts, np.cumsum([len(names) for names, _ in blocks])[:-1])
        return [
            pd.Series(part, pd.Index(names, dtype=object))[part > threshold].sort_index()
            for (names, _), part in zip(blocks, parts, strict=True)
        ]

    def centre(self, records: Any, clip: float, noise: float, size: float) -> np.ndarray:
        """The noisy mean of `records`, with zero wherever it could be noise alone.

        Otherwise centring would turn each variable that nobody has into a constant input.
        """
        noisy = self.release("mean of the features", records, clip, noise)
        return np.where(np.abs(noisy) > _CLEAR * clip * noise, noisy / size, 0.0)

    def charge_training(self, mechanism: Mechanism, rate: float, steps: int) -> np.random.Generator:
        """Account for a run of DP-SGD, and return the generator for its batches and its noise."""
        from ehrstudy.privacy import tf_privacy

        zero = tf_privacy.tf.zeros(())
        _, event = tf_privacy.noisy_sum(zero, mechanism.clip, mechanism.noise, zero)
        name = _TRAINING if mechanism.quantile is None else f"{_TRAINING}, adaptive clip"
        charge = Charge(name, _multiplier(event), rate, steps, mechanism.clip)
        self.charges.append(self._bounded(charge) if self._aimed else charge)
        return child(self._rng)

    def noise_for_share(self, epsilon: float, share: float) -> float:
        """The multiplier of one noisy sum that takes `share` of a budget of `epsilon`.

        Shares are of the budget's Gaussian precision, in which noisy sums add up.
        """
        whole = accounting.calibrate(lambda noise: [Charge("", noise)], epsilon, self.delta)
        return _round_up(whole / math.sqrt(share))

    def noise_for_training(
        self, epsilon: float, rate: float, steps: int, later: Sequence[float] = ()
    ) -> float:
        """The multiplier with which DP-SGD spends what is left of `epsilon`.

        `later` holds the multipliers of the noisy sums that are still to come.
        """
        others = [*self.charges, *(Charge("", noise) for noise in later)]
        self._aimed = True

        def charges(noise: float) -> list[Charge]:
            return [*others, self._bounded(Charge("", _round_up(noise), rate, steps))]

        # By the central limit, what is left of the budget's precision gives a close first guess.
        whole = self.noise_for_share(epsilon, 1) ** -2
        left = max(whole - sum(it.steps * (it.rate / it.noise) ** 2 for it in others), whole / 100)
        near = left / steps if rate == 1 else math.log1p(left / steps / rate**2)
        return _round_up(accounting.calibrate(charges, epsilon, self.delta, near**-0.5))

    def statement(self) -> Statement:
        """The guarantee for everything accounted so far."""
        return accounting.statement(self.charges, self.delta, self.seeded)

    def _require_room(self, noise: float) -> None:
        """Sums over all the patients add up in their precision."""
        if self.target is None:
            return
        spent = sum(it.steps / it.noise**2 for it in self.charges if it.rate == 1)
        if spent + noise**-2 > accounting.gaussian_noise(self.target, self.delta) ** -2 * _SLACK:
            raise Unsupported(
                "Checking these data has used up the privacy budget. They have too few patients, "
                "or too many columns, for this epsilon."
            )

    def _bounded(self, charge: Charge) -> Charge:
        return accounting.as_gaussian(charge, _SAMPLING_SHARE * self.delta)


def child(rng: np.random.Generator) -> np.random.Generator:
    """A stream of its own, drawn from `rng`, and cryptographic if `rng` is."""
    if isinstance(rng.bit_generator, AESCounter):
        return _keyed(rng.bytes(_KEY_BYTES))
    return np.random.default_rng(rng.integers(2**63, size=4))


def _clipped_sum(records: Any, clip: float) -> np.ndarray:
    if sparse.issparse(records):
        records = records.astype(np.float64).tocsr()
        norms = sparse.linalg.norm(records, axis=1)
    else:
        records = np.asarray(records, np.float64)
        norms = np.sqrt(np.einsum("ij,ij->i", records, records))
    if not (finite := np.isfinite(norms)).all():
        records, norms = records[finite], norms[finite]
    return records.T @ (clip / np.maximum(norms, clip))


def _keyed(key: bytes) -> np.random.Generator:
    return np.random.Generator(AESCounter(key=int.from_bytes(key)))


def _multiplier(event: object) -> float:
    """A query's noise multiplier, without the last digit that float32 blurs."""
    return float(f"{float(event.noise_multiplier):.6g}")  # type: ignore[attr-defined]


def _round_up(noise: float) -> float:
    """To four significant figures, so that what is planned is exactly what is spent."""
    unit = 10.0 ** (math.floor(math.log10(noise)) - 3)
    return float(f"{math.ceil(noise / unit) * unit:.4g}")
