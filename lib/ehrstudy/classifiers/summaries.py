"""A few numbers for each variable of a window, in place of three for every hour.

A private fit adds noise to every weight, so it gains far more from narrow inputs than an ordinary
fit does. Nothing here is estimated from the cohort.
"""

import numpy as np

from ehrprep.arrays import aligned
from ehrprep.cohorts.design import Hours

_PIECE = 100_000  # numbers summarised at a time
_AGE_AND_SEX_WEIGHT = 2.0  # so that they hold their own among many weak features
LIMIT = 2.5  # in catalogue spreads


def summarise(windows: Hours) -> np.ndarray:
    """Float32 (windows, 5 * variables): level, mean, abnormality, variation and how often measured.

    The level lies halfway between the last value and the mean of the window's last quarter.
    Abnormality is that quarter's distance from typical, so a linear model can see harm in both
    directions. A window of one hour gives (windows, 3 * variables): level, abnormality, measured.
    """
    length, variables = windows.length, windows.hours.shape[1] // 3
    pieces = -(-len(windows.first) * length * variables // _PIECE)
    found = aligned((len(windows.first), (5 if length > 1 else 3) * variables))
    pieces = max(pieces, 1)
    for first, part in zip(
        *(np.array_split(it, pieces) for it in (windows.first, found)), strict=True
    ):
        hours = windows.hours[first[:, None] + np.arange(length)]
        values = np.where(np.isnan(hours[..., :variables]), 0, hours[..., :variables])
        part[:] = _summary(values, hours[..., variables : 2 * variables])
    return found


def side_by_side(windows: Hours) -> tuple[np.ndarray, np.ndarray]:
    """What logistic regression reads: the summaries, and the static inputs, changed in place."""
    if len(windows.static_names) > windows.codes:  # age and sex come first
        windows.static[:, :2] *= _AGE_AND_SEX_WEIGHT
    return summarise(windows), windows.static


def _summary(value: np.ndarray, measured: np.ndarray) -> np.ndarray:
    count = measured.sum(axis=1)
    late = value[:, -max(1, value.shape[1] // 4) :].mean(axis=1)
    level, abnormality = _squash((value[:, -1] + late) / 2), _squash(np.abs(late))
    if value.shape[1] == 1:
        return np.hstack([level, abnormality, count])
    mean = (value * measured).sum(axis=1) / np.maximum(count, 1)
    variance = ((value - mean[:, None]) ** 2 * measured).sum(axis=1) / np.maximum(count, 1)
    variation = _squash(2 * np.sqrt(variance))
    return np.hstack([level, _squash(mean), abnormality, variation, np.log1p(count) / 2])


def _squash(x: np.ndarray) -> np.ndarray:
    """Bound a feature smoothly, so that one extreme value cannot fill a patient's clip norm."""
    return LIMIT * np.tanh(x / LIMIT)
