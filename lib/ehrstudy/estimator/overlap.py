"""Telling whether a model was fitted to some patients, without keeping any one of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ehrprep.cohorts.cohort import Cohort
from ehrstudy.estimator.encoder import Encoder

_ROWS_A_BUCKET = 4  # so that no bucket shows one row
_MOST_BUCKETS = 50_000
_CLEAR = 4.0  # standard deviations


@dataclass(frozen=True, eq=False)
class Sketch:
    """A count sketch of the training rows (Charikar et al. 2002): sums of random signs.

    The inner product of two sketches estimates the number of rows that they share. Rows are
    ``named`` by their patient too where many are alike, as in a table of a few categories.
    """

    sums: np.ndarray
    named: bool

    @classmethod
    def of(cls, cohort: Cohort, encoder: Encoder) -> "Sketch | None":
        """The sketch of a cohort, or None if its rows are alike and have no identifier."""
        identities = encoder.identities(cohort, named=False)
        hashes = _distinct_hashes(identities)
        named = len(hashes) < 0.8 * len(identities)
        if named and not cohort.question.id:
            return None
        if named:
            hashes = _distinct_hashes(encoder.identities(cohort, named=True))
        buckets = np.clip(len(cohort.patients) // _ROWS_A_BUCKET, 4, _MOST_BUCKETS)
        return cls(_signed_counts(hashes, buckets), named)

    def adding(self, cohort: Cohort, encoder: Encoder) -> "Sketch":
        """With the rows of a further cohort."""
        hashes = _distinct_hashes(encoder.identities(cohort, self.named))
        return Sketch(self.sums + _signed_counts(hashes, len(self.sums)), self.named)

    def overlaps(self, cohort: Cohort, encoder: Encoder) -> bool:
        """Whether a cohort clearly has many of the same rows."""
        hashes = _distinct_hashes(encoder.identities(cohort, self.named))
        own, other = self.sums, _signed_counts(hashes, len(self.sums))
        by_chance = np.sqrt((own**2).sum() * (other**2).sum() / len(own))
        return bool((own == other).all() or own @ other > _CLEAR * by_chance)


def _distinct_hashes(identities: pd.DataFrame) -> np.ndarray:
    return np.unique(pd.util.hash_pandas_object(identities, index=False)).view(np.int64)


def _signed_counts(hashes: np.ndarray, buckets: int) -> np.ndarray:
    return np.bincount(hashes % buckets, np.sign(hashes), buckets)
