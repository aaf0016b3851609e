"""Choosing rows from many candidates, so that chance adds little to the copy's error."""

import numpy as np

_MOST_CANDIDATES = 12  # for each row that is kept
_MOST_ROWS = 60_000  # of candidates in all, since chance matters little in a longer copy
_MOST_WORK = 2e10  # multiplications
_BATCH = 8


def candidates_for(rows: int, bins: int) -> int:
    """How many candidates to draw for each of so many rows, whose columns have so many bins."""
    affordable = min(_MOST_ROWS, _MOST_WORK / bins**2) // rows
    return int(np.clip(affordable, 1, _MOST_CANDIDATES))


def balanced(bins: np.ndarray, rows: int) -> np.ndarray:
    """The positions of so many ``rows``, whose two-way tables are close to those of all of them.

    This is kernel herding (Chen, Welling and Smola 2010): from each group of candidates it keeps
    the one whose pairs of bins are, so far, the most lacking. ``bins`` is (columns, candidates).
    """
    each = bins.shape[1] // rows
    if each < 2:
        return np.arange(rows)
    offsets = np.append(0, np.cumsum(bins.max(axis=1) + 1))
    places = bins.T + offsets[:-1]
    indicators = np.zeros((len(places), offsets[-1]), np.float32)
    np.put_along_axis(indicators, places, 1, axis=1)
    target = indicators.T @ indicators / len(indicators)
    excess, chosen = np.zeros_like(target), []
    for first in range(0, rows, _BATCH):
        groups = np.arange(first * each, min(first + _BATCH, rows) * each).reshape(-1, each)
        group = indicators[groups.ravel()]
        harm = ((group @ (excess - target)) * group).sum(axis=1).reshape(groups.shape)
        chosen.append(kept := groups[np.arange(len(groups)), harm.argmin(axis=1)])
        excess += indicators[kept].T @ indicators[kept] - len(kept) * target
    return np.concatenate(chosen)
