"""The cluster bootstrap over patients (Efron, 1979), with resamples as weights.

A resample is the number of times each patient is drawn. A statistic sorts and bins its rows once,
as a sparse matrix from patients to bins, and one product then scores a whole block of resamples.
"""

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from ehrstudy.metrics.estimate import Estimate

Statistic = Callable[[np.ndarray], np.ndarray]
"""Maps patient weights (patients, resamples) to one value a resample."""

_BLOCK = 2**19  # weights that are scored at once, and stay in cache


class Bootstrap:
    """Resamples of the patients behind some rows. All of a patient's rows are drawn together.

    ``patient`` names each row's patient, or is the number of rows if each is its own patient.
    The same patients, ``resamples`` and ``seed`` give the same resamples. With ``resamples=0``
    estimates have no interval. A resample draws a ``fraction`` of the number of patients, and
    under 1 that widens every interval by one over its square root.

    Attributes:
        sampling_weight: Each row's weight in every sum, set by `weighted`. Until then it is 1.
    """

    def __init__(
        self, patient: ArrayLike | int, resamples: int = 1000, seed: int = 0, fraction: float = 1.0
    ) -> None:
        if resamples < 0:
            raise ValueError("The number of resamples cannot be negative.")
        names = np.arange(patient) if isinstance(patient, int | np.integer) else np.asarray(patient)
        self.patient, distinct = pd.factorize(names, sort=True)
        if (self.patient < 0).any():
            raise ValueError("Every row needs a patient, but some identifiers are missing.")
        self.size, self.resamples, self.seed = len(distinct), resamples, seed
        self.drawn = max(round(fraction * self.size), 1) if self.size else 0
        self.sampling_weight: np.ndarray = np.ones(len(self.patient), np.int8)
        self._cohort = hashlib.sha256(pd.util.hash_array(distinct).tobytes()).digest()

    def where(self, mask: ArrayLike) -> "Bootstrap":
        """The same resamples for the rows in ``mask``, so that subgroups stay paired."""
        part = copy.copy(self)
        part.patient = self.patient[np.asarray(mask)]
        part.sampling_weight = self.sampling_weight[np.asarray(mask)]
        return part

    def weighted(self, sampling_weight: ArrayLike | None) -> "Bootstrap":
        """The same resamples, with a positive weight for each row. Their scale does not matter.

        A weight multiplies its row in every sum. Patients are still drawn with equal chances, and
        `count` still counts each once.
        """
        if sampling_weight is None:
            return self
        weight = np.asarray(sampling_weight, np.float64)
        if weight.shape != self.patient.shape or not (np.isfinite(weight) & (weight > 0)).all():
            raise ValueError("Every row needs one sampling weight, which is a positive number.")
        weighted = copy.copy(self)
        weighted.sampling_weight = weight / weight.mean() if weight.size else weight
        return weighted

    def count(self, mask: np.ndarray | slice = slice(None)) -> int:
        """The number of patients who have a row in ``mask``."""
        return np.count_nonzero(np.bincount(self.patient[mask]))

    def tally(self, bins: ArrayLike, size: int, values: ArrayLike = 1) -> sparse.csc_array:
        """The (size, patients) matrix whose product with weights sums row ``values`` by bin."""
        values = np.asarray(values) * self.sampling_weight
        # Single precision holds counts exactly and halves the memory traffic.
        data = values.astype(np.float64 if values.dtype.kind == "f" else np.float32)
        data, bins, patient = np.broadcast_arrays(data, np.asarray(bins, np.intp), self.patient)
        used = data != 0
        return sparse.csc_array((data[used], (bins[used], patient[used])), (size, self.size))

    def totals(self, *values: ArrayLike) -> np.ndarray:
        """Each patient's sum of each of the row ``values``, shape (len(values), patients)."""
        columns = (np.asarray(value) * self.sampling_weight for value in values)
        return np.array([np.bincount(self.patient, column, self.size) for column in columns])

    def estimate(self, statistic: Statistic) -> Estimate:
        """Evaluate ``statistic`` on the patients as they are, and on every resample."""
        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.concatenate([statistic(block) for block in self._blocks()])
        return Estimate.of(values, self.resampling)

    def sums(self, bins: ArrayLike, size: int, values: ArrayLike = 1) -> np.ndarray:
        """Row ``values`` summed by bin, shape (1 + resamples, size). The sample comes first."""
        tally = self.tally(bins, size, values)
        return np.hstack([tally @ block for block in self._blocks()]).T.astype(np.float64)

    @property
    def resampling(self) -> Hashable:
        """What estimates must have in common to be paired."""
        return self._cohort, self.resamples, self.seed, self.drawn

    def _blocks(self) -> Iterator[np.ndarray]:
        """Patient weights (patients, some resamples): first the sample, then the resamples."""
        width = max(_BLOCK // max(len(self.patient), 1), 8)  # fewer where patients have many rows
        yield np.ones((self.size, 1), np.float32)
        for block in _draw(self.size, self.drawn, self.resamples, self.seed):
            for start in range(0, block.shape[1], width):
                weights = block[:, start : start + width].astype(np.float32)
                yield weights if self.drawn == self.size else weights * (self.size / self.drawn)

    def ratio(self, numerator: ArrayLike, denominator: ArrayLike) -> Estimate:
        """The sum of one row value over the sum of another."""
        totals = self.totals(numerator, denominator)
        return self.estimate(lambda weights: np.divide(*(totals @ weights)))

    def mean(self, values: ArrayLike) -> Estimate:
        """The mean over rows of a value, such as a log probability or an error."""
        return self.ratio(values, 1)


def quantiles(values: np.ndarray, shares: ArrayLike, weight: np.ndarray) -> np.ndarray:
    """The smallest of the ``values`` at or below which lies each share of the total ``weight``."""
    order = np.argsort(values)
    below = np.cumsum(weight[order], dtype=np.float64)
    # The margin keeps rounding from deciding where a share is reached exactly.
    return values[order[np.searchsorted(below, np.multiply(shares, below[-1] * (1 - 1e-10)))]]


@lru_cache(maxsize=4)
def _draw(patients: int, drawn: int, resamples: int, seed: int) -> list[np.ndarray]:
    """Blocks (patients, resamples) of how often each patient is drawn."""
    rng = np.random.default_rng(seed)
    counts = np.empty((resamples, patients), np.uint8)
    for row in counts:
        row[:] = np.bincount(rng.integers(patients, size=drawn), minlength=patients)
    size = np.clip(_BLOCK // max(patients, 1), 8, 64)
    return [counts[start : start + size].T.copy() for start in range(0, resamples, size)]
