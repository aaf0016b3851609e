"""Splits of patients, as boolean masks over a patients table.

A patient's side follows from a hash of her identifier alone or, in a table that has none, from the
``key`` of her own cells. It is the same in every cohort and does not move when other patients come
or go, which a privacy guarantee relies on.
"""

import hashlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from ehrprep.errors import DataError, Unsupported

PARTS = ("train", "validation", "test")
MIN_EVENTS = 11
"""Scores need this many patients with the event, and as many to compare them with."""


class Split(NamedTuple):
    """Three disjoint masks, each of shape (P,)."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def development(self) -> np.ndarray:
        """Training and validation patients together."""
        return self.train | self.validation


def as_mask(chosen: np.ndarray, patients: int) -> np.ndarray:
    """A choice among so many ``patients`` as a mask, given a mask or distinct positions."""
    chosen = np.asarray(chosen)
    if chosen.dtype == bool and chosen.shape == (patients,):
        return chosen
    if chosen.dtype.kind not in "iu" or not ((chosen >= 0) & (chosen < patients)).all():
        raise DataError(f"Choose patients with a true-or-false mask over all {patients:,} of them.")
    times = np.bincount(chosen, minlength=patients)
    if times.max() > 1:
        raise DataError(
            "Some patients are repeated. A patient who enters k times gets k times the epsilon of "
            "a private fit, and oversampling overstates risk. Pass a true-or-false mask that has "
            "each patient once; the default recipe allows for a rare outcome."
        )
    return times == 1


def _draws(patients: pd.DataFrame) -> np.ndarray:
    """Two independent uniform numbers for each patient, shape (2, P)."""
    if "key" in patients:
        return patients.key.to_numpy("<u8", copy=True).view("<u4").reshape(-1, 2).T / 2**32
    digests = b"".join(hashlib.sha256(name.encode()).digest()[:8] for name in patients.patient_id)
    return np.frombuffer(digests, "<u4").reshape(-1, 2).T / 2**32


def _split(development: np.ndarray, test: np.ndarray, validating: np.ndarray) -> Split:
    split = Split(development & ~validating, development & validating, test)
    for part, mask in zip(PARTS, split, strict=True):
        if not mask.any():
            raise Unsupported(f"There are too few patients to split: the {part} set is empty.")
    return split


def holdout(patients: pd.DataFrame) -> Split:
    """The source's own split if it names test patients, and otherwise about 60:20:20.

    Patients whom the source marks as ``"tuning"`` helped to choose the recipes, and never test.
    """
    first, second = _draws(patients)
    train, validation, test = ((patients.split == part).to_numpy() for part in PARTS)
    if test.any():
        return _split(train | validation, test, validation if validation.any() else second < 0.25)
    test = (first < 0.2) & (patients.split != "tuning").to_numpy()
    return _split(~test, test, second < 0.25)


def folds(patients: pd.DataFrame, k: int = 3) -> list[Split]:
    """Splits that test every patient once. A fifth of the other patients validate."""
    first, second = _draws(patients)
    fold = (first * k).astype(int)
    return [_split(fold != index, fold == index, second < 0.2) for index in range(k)]


def validating(patients: pd.DataFrame) -> np.ndarray:
    """The fifth of any patients on whom a model may choose its settings."""
    return _draws(patients)[1] < 0.2


def by_period(patients: pd.DataFrame) -> dict[int, Split]:
    """For each period, test on its patients and develop on periods that ended before it began.

    A fifth of the earlier patients validate. Periods with too few of them to split are left out.
    """
    begins = patients.period.to_numpy()
    if np.isnan(begins).all():
        raise Unsupported(
            "These records have no true years of care. Years that were shifted to hide identities,"
            " as in MIMIC-III, would give a random split that only looks like one over time."
        )
    ends = np.fmax(begins, np.asarray(patients.get("period_end", begins), float))
    fifth = validating(patients)
    splits = {
        int(period): _split(ends < period, begins == period, fifth)
        for period in np.unique(begins[~np.isnan(begins)])
        if len(set(fifth[ends < period])) == 2
    }
    if not splits:
        raise Unsupported("No period of care has enough earlier patients to train on.")
    return splits
