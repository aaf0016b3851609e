"""Boosted trees for a time to an event, as a piecewise-exponential model.

Follow-up is split into periods of the cohort's cumulative-hazard time scale. The likelihood of a
hazard that is constant within each is that of a Poisson regression of events on exposure.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ehrstudy import trees
from ehrstudy.survival.baselines import Baseline, Sample, Trial
from ehrstudy.survival.clock import Clock
from ehrstudy.survival.estimator import Horizons
from ehrstudy.survival.hazards import time_in_intervals
from ehrstudy.survival.weights import Weights

_DEPTHS = (1, 3)  # to choose from: additive effects, or interactions of three inputs
_MAX_TREES = 250  # validation patients choose how many of them to keep
_PERIODS = 3  # of follow-up, with as many events in each
_PATIENCE = 80  # trees that may pass without a gain for those patients
_STUMP_LEARNING_RATE = 0.16  # divided by the depth, since a deeper tree learns more at once
_LEAF_DIVISOR = 25  # the smallest leaf holds one row in this many
_LEAF_LIMITS = (5, 100)  # of that size, in the smallest cohorts and the largest
_SETTINGS = {
    "objective": "poisson",
    "poisson_max_delta_step": 1e-9,  # plain Newton steps, which the ridge keeps safe
    "lambda_l2": 10.0,  # shrinks a leaf with few expected events toward no effect
    "feature_fraction_bynode": 0.3,
    "max_bin": 63,
}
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

    def _boosted(
        self, train: Sample, size: TreeSize, validation: Sample | None = None
    ) -> tuple[trees.Fitted, Weights]:
        """The trees, and the time scale with its periods."""
        clock = _clock(train)
        event_times = (clock.time + clock.width / 2)[train.event]  # at the ends of their steps
        edges = np.r_[0, np.quantile(event_times, np.arange(1, _PERIODS) / _PERIODS), _NO_END]
        rows = _split_into_periods(train._replace(duration=clock.time), edges)
        settings = _SETTINGS | {
            "learning_rate": _STUMP_LEARNING_RATE / size.depth,
            "num_iterations": size.trees,
            "max_depth": size.depth,
            "num_leaves": 2**size.depth,
            "min_data_in_leaf": int(np.clip(len(rows.x) // _LEAF_DIVISOR, *_LEAF_LIMITS)),
            "seed": self.seed,
        }
        stopping = None
        if validation is not None:
            held = _split_into_periods(validation._replace(duration=_clock(validation).time), edges)
            stopping = trees.Stopping(held, _PATIENCE, partial(_profiled_loss, held))
        return trees.fit(settings, rows, stopping), {"clock": clock.knots, "edges": edges}

    def _train(self, sample: Sample, firsts: Sample, setting: TreeSize) -> Weights:
        fitted, weights = self._boosted(sample, setting)
        return weights | fitted.arrays

    def _trial(self, train: Sample, validation: Sample, setting: TreeSize) -> Trial:
        fitted, _ = self._boosted(train, setting, validation)
        return Trial(fitted.loss, setting._replace(trees=fitted.size))

    def _cumulative_hazard(self, weights: Weights, x: np.ndarray, times: np.ndarray) -> np.ndarray:
        exposure = time_in_intervals(np.interp(times, *weights["clock"]), weights["edges"][:-1])
        log_hazards = [
            trees.total(weights, np.column_stack([x, np.full(len(x), period, x.dtype)]))
            for period in range(_PERIODS)
        ]
        return np.exp(log_hazards).T @ exposure.T


def _clock(sample: Sample) -> Clock:
    return Clock.of(sample.duration, sample.event, sample.ended, sample.weight)


def _profiled_loss(rows: trees.Rows, hazard: np.ndarray) -> float:
    """Minus the Poisson log likelihood of some rows.

    Each sample has its own time scale, so a common factor of the hazards is profiled out.
    """
    exposure, events = rows.weight, rows.target * rows.weight
    return events.sum() * np.log(hazard @ exposure) - events @ np.log(hazard * exposure)


def _split_into_periods(sample: Sample, edges: np.ndarray) -> trees.Rows:
    """A row for each period that a row lives into: inputs and period, and its rate of events.

    Its weight is its exposure, multiplied by the row's sampling weight.
    """
    exposure = time_in_intervals(sample.duration, edges[:-1])
    row, period = np.nonzero(exposure > 0)
    ends_here = sample.duration[row] <= edges[period + 1]
    x = np.column_stack([sample.x[row], period.astype(sample.x.dtype)])
    at_risk, is_event = exposure[row, period], sample.event[row] & ends_here
    return trees.Rows(x, is_event / at_risk, sample.weight[row] * at_risk)
