"""Numbers such as 999 that people type for a missing value."""

from collections.abc import Iterable

import numpy as np

from ehrprep.arrays import spread_out

SURE_CODES = (-99, 999, -999, 9999, -9999, 99_999, -99_999, 999_999)
MISSING_CODES = (*SURE_CODES, -1, 9, -9, 99, 99.9, 999.9, 777, 888, 998, 7777, 8888, 9998, -88, -98)
"""Numbers that people type for a missing value. `SURE_CODES` are seldom anything else."""
_SAMPLE = 50_000  # rows behind the percentiles
_LEAST_ROWS = 3  # that must have any other code


def far_codes(codes: Iterable[float], others: np.ndarray) -> tuple[float, ...]:
    """Those of the ``codes`` that lie far from a column's ``others`` numbers.

    Far is further from each of them than their 10th percentile is from their 90th. A code of -9 or
    less is far from any numbers that are never negative.
    """
    if not len(others) or not np.ptp(others):
        return ()
    low, high = np.quantile(others[spread_out(len(others), _SAMPLE)], [0.1, 0.9])
    distance, least, most = high - low or np.ptp(others), others.min(), others.max()

    def is_far(code: float) -> bool:
        if least < code < most:
            return bool(np.abs(others - code).min() > distance)
        return (code <= -9 and least >= 0) or max(least - code, code - most) > distance

    return tuple(float(code) for code in codes if is_far(code))


def repeated_codes(numbers: np.ndarray) -> tuple[float, ...]:
    """The codes that are repeated far from the other numbers, and the sure ones that would be."""
    is_code = among(numbers, MISSING_CODES)
    others = numbers[~is_code & ~np.isnan(numbers)]
    codes, counts = np.unique(numbers[is_code], return_counts=True)
    repeated = codes[counts >= np.where(np.isin(codes, SURE_CODES), 2, _LEAST_ROWS)]
    low, high = others.min(initial=np.inf), others.max(initial=-np.inf)
    outside = [code for code in SURE_CODES if not low <= code <= high]
    return far_codes(sorted({*repeated, *outside}), others)


def among(numbers: np.ndarray, codes: Iterable[float]) -> np.ndarray:
    """`np.isin`, which skips the codes outside the numbers' range."""
    if not (codes := list(codes)) or not len(numbers):
        return np.zeros(len(numbers), bool)
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    return np.isin(numbers, [code for code in codes if low <= code <= high])
