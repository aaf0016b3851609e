"""Boosted trees for a time to an event, by Poisson regression on exposure."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from ehrstudy import trees
from ehrstudy.survival.baselines import Baseline, Sample, Weights
from ehrstudy.survival.estimator import Horizons

_DEPTHS, _TREES, _PERIODS, _BINS = (1, 3), 250, 3, 63
_CLOCK_KNOTS = 256


class Boosting(Baseline):
    """Trees that multiply the cohort's hazard, by a factor that may differ in three periods.

    Validation patients choose the depth and the number of trees. For a label, use
    ``Classifier("boosting")``.
    """

    name = "boosting"

    def __init__(self, horizons: Horizons = None, seed: int = 0) -> None:
        self.horizons, self.seed = horizons, seed

    def _settings(self) -> list[Any]:
        return [(depth, _TREES) for depth in _DEPTHS]

    def _boosted(self, sample: Sample, setting: tuple[int, int]) -> tuple[Any, np.ndarray, Weights]:
        knots, clocked, width = _cause_clock(sample)
        ends = (clocked + width / 2)[sample.event]
        edges = np.r_[0, np.quantile(ends, np.arange(1, _PERIODS) / _PERIODS), 1e9]
        x, exposure, events = _periods(
            sample._replace(x=trees.coarse(sample.x, _BINS), duration=clocked), edges
        )
        leaf = int(np.clip(len(x) // 25, 5, 200))
        # A column that is zero, or empty, in all but a few rows could never be split.
        columns = np.flatnonzero(
            np.minimum((x != 0).sum(axis=0), np.isfinite(x).sum(axis=0)) >= leaf
        )
        columns = np.union1d(columns, x.shape[1] - 1)
        model = HistGradientBoostingRegressor(
            loss="poisson",
            learning_rate=0.16 / setting[0],
            max_iter=setting[1],
            max_depth=setting[0],
            min_samples_leaf=leaf,
            l2_regularization=10.0,
            max_features=0.3,
            max_bins=_BINS,
            early_stopping=False,
            random_state=self.seed,
        )
        model.fit(x[:, columns], events / exposure, exposure)
        return model, columns, {"clock": knots, "edges": edges}

    def _train(self, sample: Sample, firsts: Sample, setting: Any) -> Weights:
        model, columns, weights = self._boosted(sample, setting)
        return weights | trees.as_arrays(model, columns)

    def _trial(self, train: Sample, validation: Sample, setting: Any) -> tuple[float, Any]:
        model, columns, weights = self._boosted(train, setting)
        clocked = _cause_clock(validation)[1]
        x, exposure, events = _periods(validation._replace(duration=clocked), weights["edges"])
        # Each sample has its own clock, so only the hazards' proportions are compared.
        losses = [
            events.sum() * np.log(hazard @ exposure) - events @ np.log(hazard * exposure)
            for hazard in model.staged_predict(x[:, columns])
        ]
        return min(losses), (setting[0], int(np.argmin(losses)) + 1)

    def _hazard(self, weights: Weights, x: np.ndarray, times: np.ndarray) -> np.ndarray:
        clocked = np.interp(times, *weights["clock"])
        exposure = np.diff(np.minimum(clocked[:, None], weights["edges"]))
        periods = (np.column_stack([x, np.full(len(x), n, x.dtype)]) for n in range(_PERIODS))
        return np.exp([trees.total(weights, each) for each in periods]).T @ exposure.T


def _cause_clock(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Time measured by the cohort's cumulative hazard of one cause.

    Events of both causes that share a time, as whole years do, happened somewhere in the step that
    ends there. So the step's hazard is that of either cause, -log(1 - endings / at risk), divided
    between the causes in proportion to their events. To keep those with a competing event at risk
    for the whole step would understate the hazard.

    Returns:
        Knots, shape (2, K), between which to interpolate a time. Each row's own time on this scale,
        which is halfway through its step if it had an event of either cause. The width of that
        step, or zero for a censored row.
    """
    times, step, leaving = np.unique(sample.duration, return_inverse=True, return_counts=True)
    events, endings = np.bincount(step, sample.event), np.bincount(step, sample.ended)
    at_risk = np.cumsum(leaving[::-1])[::-1]
    jumps = -np.log1p(-endings / (at_risk + 0.5)) * (events / np.maximum(endings, 1))
    hazard = np.cumsum(jumps)

    # A year with competing events alone is a knot too, or later hazard would be spread over it.
    steps = np.flatnonzero((events > 0) | (endings > 1))
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _CLOCK_KNOTS).astype(int))]
    knots = np.array([times[steps], hazard[steps]], float)
    if knots[0, 0] > 0:
        knots = np.hstack([np.zeros((2, 1)), knots])
    width = np.where(sample.ended, jumps[step], 0.0)
    return knots, np.maximum(hazard[step] - width / 2, 1e-6), width


def _periods(sample: Sample, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row for each period that each row lives into: inputs, exposure, and events."""
    exposure = np.diff(np.minimum(sample.duration[:, None], edges))
    row, period = np.nonzero(exposure > 0)
    ends_here = sample.duration[row] <= edges[period + 1]
    x = np.column_stack([sample.x[row], period.astype(sample.x.dtype)])
    return x, exposure[row, period], (sample.event[row] & ends_here).astype(float)
