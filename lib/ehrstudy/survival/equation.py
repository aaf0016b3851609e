"""Cause-specific hazards as an equation, and the risks that they give, as in `Hazards`."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ehrstudy.estimator.correction import Correction
from ehrstudy.export.columns import Columns
from ehrstudy.export.script import Script, Term, as_term, total, weighted
from ehrstudy.survival.clock import LEAST_TIME
from ehrstudy.survival.hazards import time_in_intervals

_AT_ONCE = 1e-12  # of the horizon
_LARGEST_HAZARD = 100.0  # cumulative; PostgreSQL takes an underflow for an error


class WrittenHazards(NamedTuple):
    """The hazard of the event, and of competing ones if there is one.

    Attributes:
        between: Gives each cause's cumulative hazard from one time to another.
        breaks: The times between which the causes' hazards are in proportion to each other.
    """

    between: Callable[[float, float], list[Term]]
    breaks: np.ndarray

    @classmethod
    def piecewise(
        cls, script: Script, logs: Sequence[Sequence[Term]], edges: np.ndarray, clock: np.ndarray
    ) -> "WrittenHazards":
        """From each cause's log hazard in each interval of a model's own time scale."""
        rates = [[script.let("hazard", script.call("exp", log)) for log in row] for row in logs]

        def between(start: float, end: float) -> list[Term]:
            clocked = np.maximum(np.interp([start, end], *clock), [0, LEAST_TIME])
            (exposure,) = np.diff(time_in_intervals(clocked * [start > 0, 1], edges), axis=0)
            return [total(weighted(exposure * (exposure > 1e-12), row)) for row in rates]

        return cls(between, np.interp(edges[1:], *clock[::-1]))

    def corrected(
        self, columns: Columns, correction: Correction, horizon: float
    ) -> "WrittenHazards":
        """After the ``correction`` of a model whose main horizon this is."""
        script, ratios = columns.script, []
        for cause, hazard in enumerate(self.between(0, horizon)[: len(correction.pivot)]):
            change = correction.equation(columns, cause, script.call("log", hazard + 1e-300))
            ratios.append(script.let("ratio", script.call("exp", change)))

        def between(start: float, end: float) -> list[Term]:
            within = correction.ends[(correction.ends > start) & (correction.ends < end)]
            pieces = [self.between(*piece) for piece in pairwise([start, *within, end])]
            factors = np.exp(correction.shifts[:, correction.intervals(np.append(within, end))])
            return [
                ratio * total(weighted(factors[cause], [piece[cause] for piece in pieces]))
                for cause, ratio in enumerate(ratios)
            ]

        return WrittenHazards(between, correction.ends)

    def cumulative_incidence(self, script: Script, horizon: float) -> Term:
        """The chance that the event comes first, by the ``horizon``."""

        def survival(hazard: Term) -> Term:
            return script.call("exp", -1 * script.call("clip", hazard, 0.0, _LARGEST_HAZARD))

        event, *competing = self.between(0, horizon)
        if not competing:
            return script.let("risk", 1 - survival(event))
        breaks = np.maximum(self.breaks, _AT_ONCE * horizon)  # events at time zero have a step too
        times = np.r_[0, np.unique(breaks[breaks < horizon]), horizon]
        parts, before, so_far = [], as_term(1), []
        for start, end in pairwise(times):
            event, other = (script.let("over_step", hazard) for hazard in self.between(start, end))
            so_far += [event, other]
            after = script.let("survival", survival(total(so_far)))
            parts.append((before - after) * event / (event + other + 1e-30))
            before = after
        comment = "In each step, the event takes its share of those who have either event."
        return script.let("risk", total(parts), comment)
