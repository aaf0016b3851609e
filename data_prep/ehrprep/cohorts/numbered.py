"""Telling a category that is numbered, such as the kind of discharge, from a small quantity."""

import re

import numpy as np
from scipy import special, stats

from ehrprep.cohorts.values import snake_case

LARGEST = 99
"""The largest number that a level may have."""

_NAMED = re.compile(r".*_(id|code|type)|centre|center|site|hospital|region|race|ethnicity")
_CHANCE = 1e-4  # that a smooth effect is taken for a category's
_UNEXPLAINED = 0.35  # the share of the differences between values that a curve must leave over
_LEAST_VALUES = 4


def has_their_name(name: str) -> bool:
    """Whether a column is named as numbered categories are, such as ``ward_id``."""
    return bool(_NAMED.fullmatch(snake_case(name)))


def is_small(numbers: np.ndarray) -> np.ndarray:
    """A mask of the whole numbers that could number a level."""
    return (numbers >= 0) & (numbers <= LARGEST) & (numbers % 1 == 0)


def is_unordered(rows: np.ndarray, events: np.ndarray, noise: float = 0.0) -> bool:
    """Whether the outcome clearly jumps about from one value to the next.

    ``rows`` and ``events`` count each value from 0 up, and have ``noise`` of this deviation. It is
    a lack-of-fit test: the event rates are regressed on a quadratic in the values' normal scores,
    and what is left over must be both significant and a large part of all their differences.
    """
    rate = events.sum() / max(rows.sum(), 1)
    values = np.flatnonzero((rows * min(rate, 1 - rate) > 2) & (rows > 4 * noise))
    if len(values) < _LEAST_VALUES or not 0 < rate < 1:
        return False
    rows, events = rows[values], events[values]
    score = special.ndtri((np.cumsum(rows) - rows / 2) / rows.sum())
    # The arcsine of a rate's root has a variance that does not depend on the rate.
    angle = np.arcsin(np.sqrt((events / rows).clip(0, 1)))
    weight = 2 * rows / np.sqrt(rows + noise**2 / (rate * (1 - rate)))
    curve = [np.ones(len(values)), score, score**2, values][: len(values) - 1]

    def misfit(terms: list[np.ndarray]) -> tuple[float, int]:
        x = np.column_stack(terms) * weight[:, None]
        residual = angle * weight - x @ np.linalg.lstsq(x, angle * weight, rcond=None)[0]
        return residual @ residual, len(values) - len(terms)

    (left, freedom), (whole, all_freedom) = misfit(curve), misfit(curve[:1])
    is_large = left - freedom > _UNEXPLAINED * (whole - all_freedom)
    return bool(is_large and stats.chi2.sf(left, freedom) < _CHANCE)
