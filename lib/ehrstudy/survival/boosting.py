"""Boosted trees for a time to an event, by Poisson regression on exposure."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from ehrstudy import trees
from ehrstudy.survival.baselines import Baseline, Sample, Trial, Weights
from ehrstudy.survival.clock import Clock
from ehrstudy.survival.estimator import Horizons
from ehrstudy.survival.hazards import time_in_intervals

_DEPTHS = (1, 3)  # to choose from
_TREES = 250  # at most
_PERIODS = 3  # of follow-up, with as many events in each
_BINS = 63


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
        knots, clocked, width = _clock(sample)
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

    def _trial(self, train: Sample, validation: Sample, setting: Any) -> Trial:
        model, columns, weights = self._boosted(train, setting)
        clocked = _clock(validation).time
        x, exposure, events = _periods(validation._replace(duration=clocked), weights["edges"])
        # Each sample has its own clock, so only the hazards' proportions are compared.
        losses = [
            events.sum() * np.log(hazard @ exposure) - events @ np.log(hazard * exposure)
            for hazard in model.staged_predict(x[:, columns])
        ]
        return Trial(min(losses), (setting[0], int(np.argmin(losses)) + 1))

    def _cumulative_hazard(self, weights: Weights, x: np.ndarray, times: np.ndarray) -> np.ndarray:
        clocked = np.interp(times, *weights["clock"])
        exposure = time_in_intervals(clocked, weights["edges"][:-1])
        periods = (np.column_stack([x, np.full(len(x), n, x.dtype)]) for n in range(_PERIODS))
        return np.exp([trees.total(weights, each) for each in periods]).T @ exposure.T


def _clock(sample: Sample) -> Clock:
    return Clock.of(sample.duration, sample.event, sample.ended)


def _periods(sample: Sample, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row for each period that each row lives into: inputs, exposure, and events."""
    exposure = time_in_intervals(sample.duration, edges[:-1])
    row, period = np.nonzero(exposure > 0)
    ends_here = sample.duration[row] <= edges[period + 1]
    x = np.column_stack([sample.x[row], period.astype(sample.x.dtype)])
    return x, exposure[row, period], (sample.event[row] & ends_here).astype(float)
