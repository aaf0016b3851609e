"""Telling a category that is numbered, such as the kind of discharge, from a small quantity."""

import re

import numpy as np
from scipy import optimize, special, stats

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
    a lack-of-fit test: the event rates are fitted by a quadratic in the values' normal scores, and
    by isotonic regression each way. What each of those leaves over must be both significant and a
    large part of all the rates' differences.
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

    x = np.column_stack(curve) * weight[:, None]
    smooth = x @ np.linalg.lstsq(x, angle * weight, rcond=None)[0] / weight
    fits = [(smooth, len(curve))]
    for increasing in (True, False):
        steps = optimize.isotonic_regression(angle, weights=weight**2, increasing=increasing)
        fits.append((steps.x, len(steps.weights)))

    whole = weight**2 @ (angle - np.average(angle, weights=weight**2)) ** 2 - (len(values) - 1)
    for fitted, parameters in fits:
        left, freedom = weight**2 @ (angle - fitted) ** 2, max(len(values) - parameters, 1)
        if left - freedom < _UNEXPLAINED * whole or stats.chi2.sf(left, freedom) > _CHANCE:
            return False
    return True
