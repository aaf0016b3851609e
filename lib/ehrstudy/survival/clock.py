"""The cumulative-hazard time scale: time measured by the cohort's own hazard, so it has no unit."""

from typing import NamedTuple

import numpy as np

from ehrprep.cohorts.design import Design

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

    @classmethod
    def of_design(cls, design: Design) -> "Clock":
        """That of either cause among the patients' first rows, with the times of all the rows.

        Past the last event it keeps the pace of its last quarter, to a knot far beyond any horizon.
        """
        duration, first_rows = design.duration, design.first_rows
        ended, weight = design.happened[first_rows].any(axis=1), design.row_weights[first_rows]
        knots, time, width = cls.of(duration[first_rows], ended, ended, weight)
        late, longest = knots[:, 3 * (knots.shape[1] - 1) // 4], duration.max()
        far = 1e3 * (knots[1, -1] - late[1]) / max(1 - late[0] / longest, 1e-3)
        knots = np.column_stack([knots, knots[:, -1] + [1e3 * longest, far]])
        if design.rows > len(first_rows):
            time, width = np.interp(duration, *knots), np.zeros_like(duration)
        return cls(knots, time, width)

    @classmethod
    def given(cls, knots: np.ndarray, design: Design) -> "Clock":
        """Other patients' times on a model's time scale. Tied endings are put within their step."""
        times, step = np.unique(design.duration, return_inverse=True)
        ended = design.happened.any(axis=1)
        reached = np.interp(times, *knots)
        is_tied = ended & (np.bincount(step, ended)[step] > 1)
        width = np.where(is_tied, np.diff(reached, prepend=0)[step], 0.0)
        return cls(knots, np.maximum(reached[step] - width / 2, LEAST_TIME), width)
