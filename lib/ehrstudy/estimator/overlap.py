"""Telling whether a model was fitted to some patients, without keeping any one of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ehrprep.cohorts.cohort import Cohort
from ehrstudy.estimator.encoder import Encoder

_ROWS_A_BUCKET = 4  # so that no bucket shows one row
_MOST_BUCKETS = 50_000
_CLEAR = 4.0  # standard deviations
_MARGIN = 1.5  # times the matches expected by chance, since other patients may be more alike still
MOST_CHANCE = 0.35
"""About the largest ``chance`` of rows that are not named. It stands for one that was not saved."""


@dataclass(frozen=True, eq=False)
class Sketch:
    """A count sketch of the training rows (Charikar et al. 2002): sums of random signs.

    The inner product of two sketches estimates the number of rows that they share. Rows are
    ``named`` by their patient too where many are alike, as in a table of a few categories.
    Another patient's row matches one of them by ``chance`` with this probability.
    """

    sums: np.ndarray
    named: bool
    chance: float

    @classmethod
    def of(cls, cohort: Cohort, encoder: Encoder) -> "Sketch | None":
        """The sketch of a cohort, or None if its rows are alike and have no identifier."""
        hashes, counts = _distinct_hashes(encoder.identities(cohort, named=False))
        named = len(hashes) < 0.8 * counts.sum()
        if named and not cohort.question.id:
            return None
        if named:
            hashes, _ = _distinct_hashes(encoder.identities(cohort, named=True))
        buckets = np.clip(len(cohort.patients) // _ROWS_A_BUCKET, 4, _MOST_BUCKETS)
        return cls(_signed_counts(hashes, buckets), bool(named), _chance(counts, named))

    def adding(self, cohort: Cohort, encoder: Encoder) -> "Sketch":
        """With the rows of a further cohort."""
        hashes, counts = _distinct_hashes(encoder.identities(cohort, self.named))
        sums = self.sums + _signed_counts(hashes, len(self.sums))
        chances = [self.chance, self.chance if self.named else _chance(counts, False)]
        chance = np.average(chances, weights=[(self.sums**2).sum(), len(hashes)])
        return Sketch(sums, self.named, round(float(chance), 2))

    def overlaps(self, cohort: Cohort, encoder: Encoder) -> bool:
        """Whether a cohort clearly has many of the same rows."""
        hashes, _ = _distinct_hashes(encoder.identities(cohort, self.named))
        own, other = self.sums, _signed_counts(hashes, len(self.sums))
        error = np.sqrt((own**2).sum() * (other**2).sum() / len(own))
        by_chance = _MARGIN * min(self.chance * len(hashes), (own**2).sum())
        return bool((own == other).all() or own @ other > by_chance + _CLEAR * error)


def _distinct_hashes(identities: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The hash of each distinct row, and how many rows have it."""
    of_rows = pd.util.hash_pandas_object(identities, index=False)
    hashes, counts = np.unique(of_rows, return_counts=True)
    return hashes.view(np.int64), counts


def _chance(counts: np.ndarray, named: bool) -> float:
    """That of a new patient's row matching, given how many rows have each set of cells.

    A ``named`` row can match only the one with its identifier, which two sites may both use.
    Any other matches about as often as a training row has a twin (the Good-Turing estimate).
    """
    shares = counts / counts.sum()
    return round(float(shares @ shares if named else shares[counts > 1].sum()), 2)


def _signed_counts(hashes: np.ndarray, buckets: int) -> np.ndarray:
    return np.bincount(hashes % buckets, np.sign(hashes), buckets)
