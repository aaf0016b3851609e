"""What a fit learns of its patients besides gradients: exact sums, or sums with noise added."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep.cohorts.design import Outside
from ehrstudy.privacy import shares
from ehrstudy.privacy.accounting import Statement
from ehrstudy.privacy.ledger import Ledger

_ENOUGH = 1000  # patients for each unit of noise in a count


class Sums:
    """The one way in which a fit or an evaluation adds up its patients.

    Without a ``ledger`` the sums are exact. With one, each has Gaussian noise added and is counted
    against ``epsilon``, of which it takes one of the `shares`.

    Attributes:
        patients: The exact number of patients. A private result must not depend on it.
        size: That number, with noise added if the sums are private.
    """

    def __init__(
        self, patients: int | None = None, ledger: Ledger | None = None, epsilon: float = 1.0
    ) -> None:
        if not 0 < epsilon < np.inf:
            raise ValueError(f"Epsilon must be a positive number, not {epsilon}.")
        self.ledger, self.epsilon = ledger, epsilon
        self.patients, self.size = 0, 0.0
        if patients is not None:
            self.count(patients)

    @property
    def private(self) -> bool:
        """Whether the sums have noise added."""
        return self.ledger is not None

    def count(self, patients: int) -> None:
        """Say how many patients the sums are over. A private size is drawn only the first time."""
        self.patients, self.size = patients, float(patients)
        if self.ledger:
            self.size = self.ledger.size(patients, self.noise(shares.COHORT_SIZE))

    def statement(self) -> Statement | None:
        """The guarantee for all that was summed so far, or None if the sums are exact."""
        return self.ledger.statement() if self.ledger else None

    def noise(self, share: float = 1.0) -> float:
        """The noise multiplier of one sum that takes a ``share`` of the budget."""
        return self.ledger.noise_for_share(self.epsilon, share) if self.ledger else 0.0

    def noise_for_training(self, rate: float, steps: int, later: Sequence[float] = ()) -> float:
        """The noise multiplier with which DP-SGD spends all but the shares kept for ``later``."""
        assert self.ledger is not None
        kept = [self.noise(share) for share in later]
        return self.ledger.noise_for_training(self.epsilon, rate, steps, kept)

    def share_left(self) -> float:
        """The share of the budget that nothing has taken yet, less a little for rounding."""
        if self.ledger is None:
            return 0.0
        return 0.995 * (self.noise() / self.noise_for_training(rate=1.0, steps=1)) ** 2

    def total(self, name: str, records: Any, clip: float, share: float) -> tuple[np.ndarray, float]:
        """The sum of one row a patient, and the standard deviation of the noise in each entry.

        A private sum clips each row to the norm ``clip``. Its ``name`` appears in the statement.
        """
        if self.ledger is None:
            return records.sum(axis=0, dtype=float), 0.0
        noise = self.noise(share)
        return self.ledger.release(name, records, clip, noise), clip * noise

    def mean(self, name: str, records: np.ndarray, clip: float, share: float) -> np.ndarray:
        """The mean of one row a patient."""
        return self.total(name, records, clip, share)[0] / self.size

    def centre(self, features: Iterator[np.ndarray], clip: float, share: float) -> np.ndarray:
        """The mean of the features, which come for some patients at a time.

        It is zero wherever it could be noise alone.
        """
        if self.ledger is None:
            return np.sum([piece.sum(axis=0, dtype=float) for piece in features], 0) / self.size
        return self.ledger.centre(features, clip, self.noise(share), self.size)

    def tally(
        self, name: str, bins: np.ndarray, width: int, share: float
    ) -> tuple[np.ndarray, float]:
        """Histograms of ``width`` bins, and the standard deviation of the noise in each count.

        ``bins`` has a row for each histogram and a column for each patient. A bin of -1 is none.
        """
        counts, noise = self.total(name, one_hot(bins, width), np.sqrt(len(bins)), share)
        return counts.reshape(-1, width), noise

    def common_words(self, name: str, words: pd.Series) -> pd.Series:
        """The counts of the words that very many patients have, the commonest first.

        ``words`` has at most one for each patient. A small cohort spends more on this, so that a
        word of half its patients can pass the threshold.
        """
        return self.common_in_each(name, [words])[0]

    def common_in_each(self, name: str, columns: Sequence[pd.Series]) -> list[pd.Series]:
        """The `common_words` of several columns, which share one part of the budget."""
        assert self.ledger is not None
        blocks: Outside = [
            (list(names), one_hot(position[None], len(names)))
            for position, names in map(pd.factorize, columns)
        ]
        clip = np.sqrt(len(blocks))
        wanted = shares.COMMON_WORDS.clip((20 * clip * self.noise() / self.size) ** 2)
        noise = self.noise(float(f"{wanted:.1g}"))
        counts = self.ledger.common(name, blocks, clip, noise, len(blocks))
        return [each.sort_values(ascending=False, kind="stable") for each in counts]

    def sample(self, width: int) -> tuple[Self, Any]:
        """Sums over no more patients than make the noise in ``width`` means slight; and those."""
        rate = _ENOUGH * max(self.noise(), 2) * np.sqrt(max(width, 1)) / self.size
        if self.ledger is None or rate >= 1:
            return self, slice(None)
        chosen, sampled = self.ledger.sample(self.patients, rate), copy(self)
        sampled.patients, sampled.size = len(chosen), rate * self.size
        return sampled, chosen

    def usual_rows(self, starts: np.ndarray) -> float:
        """A usual number of rows for a patient, given the offsets of each one's rows."""
        bounded = 1 - np.diff(starts)[:, None] ** -0.5
        name, share = "typical number of rows", shares.ROWS_OF_A_PATIENT
        (total,), noise = self.total(name, bounded, 1.0, share)
        return float(max(1 - total / self.size, 0.15) ** -2) if total > 2.5 * noise else 1.0


def one_hot(bins: np.ndarray, width: int) -> sparse.csr_matrix:
    """A row for each column of ``bins``, with a one in each block of ``width``, or none for -1."""
    counted = bins.T >= 0
    column = (bins.T + width * np.arange(len(bins)))[counted]
    offsets = np.append(0, np.cumsum(counted.sum(axis=1)))
    shape = len(counted), width * len(bins)
    return sparse.csr_matrix((np.ones(len(column)), column, offsets), shape)


def shrunk_ratio(
    observed: np.ndarray, expected: np.ndarray, noise: float, prior: float
) -> np.ndarray:
    """Observed over expected counts, shrunk toward 1 as far as chance and ``noise`` explain them.

    This is the posterior mean of the ratio, under a normal prior of standard deviation ``prior``.
    """
    signal = expected * prior**2
    excess = (observed - expected) * signal / (expected * (signal + 1) + noise**2 + 1e-9)
    return np.maximum(1 + excess, 0.05)
