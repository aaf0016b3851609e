"""Boosted trees for a time to an event, as a piecewise-exponential model.

Follow-up is split into periods of the cohort's cumulative-hazard time scale. The likelihood of a
hazard that is constant within each is that of a Poisson regression of events on exposure.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from ehrstudy import trees
from ehrstudy.survival.baselines import Baseline, Sample, Trial
from ehrstudy.survival.clock import Clock
from ehrstudy.survival.estimator import Horizons
from ehrstudy.survival.hazards import time_in_intervals
from ehrstudy.survival.weights import Weights

_DEPTHS = (1, 3)  # to choose from: additive effects, or interactions of three inputs
_MAX_TREES = 250  # validation patients choose how many of them to keep
_PERIODS = 3  # of follow-up, with as many events in each
_BINS = 63  # of an input's values: fewer than scikit-learn's 255, for speed
_STUMP_LEARNING_RATE = 0.16  # divided by the depth, since a deeper tree learns more at once
_LEAF_DIVISOR = 25  # the smallest leaf holds one row in this many
_LEAF_LIMITS = (5, 200)  # of that size, in the smallest cohorts and the largest
_RIDGE = 10.0  # shrinks a leaf with few expected events toward no effect
_SHARE_OF_INPUTS = 0.3  # tried at each split
_NO_END = 1e9  # of the last period


class TreeSize(NamedTuple):
    """The ``depth`` of each tree, and the number of ``trees``."""

    depth: int
    trees: int


class Boosting(Baseline):
    """Trees that multiply the cohort's hazard, by a factor that may differ in three periods.

    Validation patients choose the depth and the number of trees. For a label, use
    ``Classifier("boosting")``.
    """

    name = "boosting"

    def __init__(self, horizons: Horizons = None, seed: int = 0) -> None:
        self.horizons, self.seed = horizons, seed

    def _settings(self) -> list[Any]:
        return [TreeSize(depth, _MAX_TREES) for depth in _DEPTHS]

    def _boosted(self, sample: Sample, size: TreeSize) -> tuple[Any, np.ndarray, Weights]:
        """The fitted trees, the columns that they read, and the time scale with its periods."""
        clock = _clock(sample)
        event_times = (clock.time + clock.width / 2)[sample.event]  # at the ends of their steps
        edges = np.r_[0, np.quantile(event_times, np.arange(1, _PERIODS) / _PERIODS), _NO_END]
        binned = sample._replace(x=trees.coarse(sample.x, _BINS), duration=clock.time)
        x, exposure, events = _split_into_periods(binned, edges)

        leaf_size = int(np.clip(len(x) // _LEAF_DIVISOR, *_LEAF_LIMITS))
        # A column that is zero, or missing, in all but a few rows could never be split.
        informative_rows = np.minimum((x != 0).sum(axis=0), np.isfinite(x).sum(axis=0))
        period_column = x.shape[1] - 1
        columns = np.union1d(np.flatnonzero(informative_rows >= leaf_size), period_column)
        model = HistGradientBoostingRegressor(
            loss="poisson",
            learning_rate=_STUMP_LEARNING_RATE / size.depth,
            max_iter=size.trees,
            max_depth=size.depth,
            min_samples_leaf=leaf_size,
            l2_regularization=_RIDGE,
            max_features=_SHARE_OF_INPUTS,
            max_bins=_BINS,
            early_stopping=False,
            random_state=self.seed,
        )
        model.fit(x[:, columns], events / exposure, sample_weight=exposure)
        return model, columns, {"clock": clock.knots, "edges": edges}

    def _train(self, sample: Sample, firsts: Sample, setting: TreeSize) -> Weights:
        model, columns, weights = self._boosted(sample, setting)
        return weights | trees.as_arrays(model, columns)

    def _trial(self, train: Sample, validation: Sample, setting: TreeSize) -> Trial:
        """The loss is minus the Poisson log likelihood, at the best number of trees.

        Each sample has its own time scale, so a common factor of the hazards is profiled out.
        """
        model, columns, weights = self._boosted(train, setting)
        clocked = validation._replace(duration=_clock(validation).time)
        x, exposure, events = _split_into_periods(clocked, weights["edges"])
        losses = [
            events.sum() * np.log(hazard @ exposure) - events @ np.log(hazard * exposure)
            for hazard in model.staged_predict(x[:, columns])
        ]
        return Trial(min(losses), setting._replace(trees=int(np.argmin(losses)) + 1))

    def _cumulative_hazard(self, weights: Weights, x: np.ndarray, times: np.ndarray) -> np.ndarray:
        exposure = time_in_intervals(np.interp(times, *weights["clock"]), weights["edges"][:-1])
        log_hazards = [
            trees.total(weights, np.column_stack([x, np.full(len(x), period, x.dtype)]))
            for period in range(_PERIODS)
        ]
        return np.exp(log_hazards).T @ exposure.T


def _clock(sample: Sample) -> Clock:
    return Clock.of(sample.duration, sample.event, sample.ended, sample.weight)


def _split_into_periods(
    sample: Sample, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row for each period that a row lives into: inputs and period, exposure, and events.

    The exposure and the events are multiplied by the row's sampling weight.
    """
    exposure = time_in_intervals(sample.duration, edges[:-1])
    row, period = np.nonzero(exposure > 0)
    ends_here = sample.duration[row] <= edges[period + 1]
    x = np.column_stack([sample.x[row], period.astype(sample.x.dtype)])
    weight = sample.weight[row]
    return x, weight * exposure[row, period], weight * (sample.event[row] & ends_here)
