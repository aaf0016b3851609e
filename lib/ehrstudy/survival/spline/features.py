"""The additive features of the last layer: for each input a line, a curve and a flag for gaps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ehrprep.splits import MIN_EVENTS
from ehrstudy.survival.covariates import Covariates

LARGEST = 4.0  # standard deviations
_MOST, _MOST_LINES = 400, 2000  # features of a kind; variables that each have their own line
_CURVES, _ALL_CURVES = 5, 400  # cosines for one number, and for all together


class Block(NamedTuple):
    """Features (rows, F) of one ``family``, and the input (F,) that each belongs to."""

    family: str
    features: np.ndarray
    owner: np.ndarray


def blocks(learned: dict[str, np.ndarray], seen: Covariates, guesses: np.ndarray) -> list[Block]:
    """The features of some rows, with ``guesses`` in their gaps.

    The first rows that it is given fill in ``learned``, whose ``columns`` must number the input of
    each code: the levels of a table's column share one.
    """

    def kept(name: str, learn: Callable[[], np.ndarray]) -> np.ndarray:
        if name not in learned:
            learned[name] = learn()
        return learned[name]

    given = np.isfinite(seen.values)
    variables = kept("variables", lambda: np.flatnonzero(given.sum(axis=0) >= 3))
    timing = [seen.age, seen.male, np.log1p(seen.elapsed), seen.elapsed > 0]
    x = np.column_stack([*timing, seen.values.take(variables, 1)]).astype(np.float32, copy=False)
    owner, gaps = np.arange(x.shape[1]), np.isnan(x)
    centre, spread, distinct = kept("scale", lambda: np.array([*map(_scale, x.T)], np.float32).T)
    if gaps.any():
        np.copyto(x[:, len(timing) :], guesses.take(variables, 1), where=gaps[:, len(timing) :])
    x = ((x - centre) / spread).clip(-LARGEST, LARGEST)

    curved = np.flatnonzero(distinct > 2)
    angle = np.tanh(np.float32(0.85) * x.take(curved, 1)) * np.float32(np.pi / 2) + np.pi / 2
    orders = range(1, 1 + min(_CURVES, _ALL_CURVES // max(len(curved), 1)))
    curves = [np.cos(order * angle) * (1.4 / max(order - 1, 1)) for order in orders]

    flagged = kept("flagged", lambda: _commonest(gaps.sum(axis=0), MIN_EVENTS))
    stale = kept("stale", lambda: variables[: _MOST * bool(seen.staleness.size)])
    ages = np.zeros((len(x), len(stale)), np.float32)
    ages = np.log1p(seen.staleness.take(stale, 1)) if seen.staleness.size else ages
    codes = kept("codes", lambda: _commonest(seen.codes.getnnz(axis=0), 3))
    if len(variables) > _MOST_LINES:  # principal axes stand for them all
        axes = kept(
            "axes", lambda: randomized_svd(x[:: 1 + len(x) // 2000], _MOST, random_state=0)[2]
        )
        x = x @ axes.T * np.float32(np.sqrt(len(axes) / len(owner)))
    return [
        Block("line", x, owner[: x.shape[1]]),
        Block("curve", np.hstack([x[:, :0], *curves]), np.tile(curved, len(curves))),
        Block("gap", np.float32(2) * gaps[:, flagged], flagged),
        Block("stale", ages, len(timing) + np.arange(len(stale))),
        Block("code", 1.4 * seen.codes[:, codes].toarray(), len(owner) + learned["columns"][codes]),
    ]


def _commonest(counts: np.ndarray, least: int) -> np.ndarray:
    chosen = np.argsort(-counts, kind="stable")[:_MOST]
    return np.sort(chosen[counts[chosen] >= least])


def _scale(values: np.ndarray) -> tuple[float, float, int]:
    """A centre, a spread, and whether there are one, two or more distinct values."""
    values = values[np.isfinite(values)]
    low, high = values.min(), values.max()
    if ((values > low) & (values < high)).any():
        return values.mean(dtype=float), values.std(dtype=float), 3
    return values.mean(dtype=float), (high - low) / 2 or np.inf, 1 + (high > low)
