"""The cumulative-hazard time scale: time measured by the cohort's own hazard, so it has no unit."""

from typing import NamedTuple

import numpy as np

LEAST_TIME = 1e-6  # on a model's time scale: a Weibull's density at zero is zero or infinite
_MAX_KNOTS = 256  # of the cumulative hazard, which bounds a saved model's size


class Clock(NamedTuple):
    """A cohort's cumulative hazard, and its rows' times on that scale.

    Attributes:
        knots: (2, K) times and their cumulative hazards, between which to interpolate.
        time: Each row's own time. An event of either cause is put halfway through its step.
        width: The width of that step, which is long where many times tie; zero if censored.
    """

    knots: np.ndarray
    time: np.ndarray
    width: np.ndarray

    @classmethod
    def of(
        cls, duration: np.ndarray, event: np.ndarray, ended: np.ndarray, weight: np.ndarray
    ) -> "Clock":
        """The cumulative hazard of the ``event``, given which rows ``ended`` in either cause.

        Endings that share a time, as whole years do, happened somewhere in the step that ends
        there. So the step's hazard is that of either cause, -log(1 - endings / at risk), divided
        between the causes in proportion to their events. Each row counts by its ``weight``.
        """
        times, step = np.unique(duration, return_inverse=True)
        events, endings = np.bincount(step, weight * event), np.bincount(step, weight * ended)
        at_risk = np.cumsum(np.bincount(step, weight)[::-1])[::-1]
        jumps = -np.log1p(-endings / (at_risk + 0.5)) * (events / np.maximum(endings, 1e-300))
        hazard = np.cumsum(jumps)

        # A year of competing events alone is a knot too, or later hazard would be spread over it.
        steps = np.flatnonzero((events > 0) | (np.bincount(step, ended) > 1))
        steps = steps[np.unique(np.linspace(0, len(steps) - 1, _MAX_KNOTS).astype(int))]
        knots = np.array([times[steps], hazard[steps]], float)
        if knots[0, 0] > 0:
            knots = np.hstack([np.zeros((2, 1)), knots])
        width = np.where(ended, jumps[step], 0.0)
        return cls(knots, np.maximum(hazard[step] - width / 2, LEAST_TIME), width)
