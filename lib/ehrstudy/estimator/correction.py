"""What updates have added to a model's log hazards or log odds.

For each outcome, such as the event and a competing one, a row gets in interval k of follow-up

    shifts[k] + sloped[k] * slope * lever + linear . features.

The lever is the row's own score in the model as it was fitted, less the ``pivot``. The slope stops
with the interval of the longest horizon: effects often fade, and one slope for all of follow-up
would leave the risks by the horizon miscalibrated. A label has one interval.
"""

from typing import NamedTuple, Self

import numpy as np

from ehrprep.cohorts.design import Inputs
from ehrstudy.estimator.population import Population
from ehrstudy.export.columns import Columns
from ehrstudy.export.script import Term, total, weighted

_PREFIX = "update."  # of its arrays among the model's weights
_LARGEST_LEVER = 4.0
_LARGEST_VALUE = 3.0  # standard deviations
_LEVEL_GAIN = 1.6  # a level is fainter than a standardised number
_MOST_CODES = 300  # the commonest


class Correction(NamedTuple):
    """Arrays for O outcomes, K intervals and F features.

    Attributes:
        ends: (K,) of the intervals, but that the last goes on for ever.
        sloped: (K,) 1 for the intervals in which the slopes apply, and otherwise 0.
        pivot, slopes, slope_errors: (O,). The last are the slopes' standard errors.
        shifts: (O, K).
        linear: (O, F). The features are the values, their missing flags, and the ``codes``.
    """

    ends: np.ndarray
    sloped: np.ndarray
    pivot: np.ndarray
    slopes: np.ndarray
    slope_errors: np.ndarray
    shifts: np.ndarray
    linear: np.ndarray
    codes: np.ndarray

    @classmethod
    def none(
        cls, ends: np.ndarray, horizon: float, pivot: np.ndarray, population: Population
    ) -> Self:
        """One that changes nothing yet, for a model with this longest ``horizon``."""
        sloped = 1.0 * (np.r_[0, ends[:-1]] < horizon)
        of_values, of_codes = np.split(np.array(population.share), [len(population.mean)])
        codes = np.sort(np.argsort(-of_codes, kind="stable")[:_MOST_CODES])
        linear = np.zeros((len(pivot), 2 * len(of_values) + len(codes)))
        shifts = np.zeros((len(pivot), len(ends)))
        return cls(ends, sloped, pivot, 0 * pivot, 0 * pivot, shifts, linear, codes)

    @classmethod
    def of(cls, weights: dict[str, np.ndarray]) -> Self | None:
        """The one among a model's ``weights``, if it has been updated."""
        if f"{_PREFIX}ends" not in weights:
            return None
        return cls(*(weights[_PREFIX + name] for name in cls._fields))

    def arrays(self) -> dict[str, np.ndarray]:
        """The inverse of `of`."""
        return {_PREFIX + name: array for name, array in self._asdict().items()}

    def features(self, inputs: Inputs) -> np.ndarray:
        """Shape (rows, F)."""
        values = np.nan_to_num(inputs.values.clip(-_LARGEST_VALUE, _LARGEST_VALUE))
        codes = _LEVEL_GAIN * inputs.codes[:, self.codes].toarray()
        return np.hstack([values, np.isnan(inputs.values), codes])

    def square_norm(self, means: np.ndarray) -> float:
        """The expected squared length of a row's features about their ``means``."""
        width = (len(means) - len(self.codes)) // 2
        _, missing, codes = np.split(means, [width, 2 * width])
        missing, codes = missing.clip(0, 1), codes.clip(0, _LEVEL_GAIN)
        return float((1 - missing**2).sum() + (codes * (_LEVEL_GAIN - codes)).sum())

    def lever(self, scores: np.ndarray) -> np.ndarray:
        """Of ``scores`` of shape (rows, O)."""
        return (scores - self.pivot).clip(-_LARGEST_LEVER, _LARGEST_LEVER)

    def of_rows(self, scores: np.ndarray, inputs: Inputs | None) -> np.ndarray:
        """All but the shifts by any of the model's horizons, shape (rows, O).

        The ``inputs`` are needed if it `reads_inputs`.
        """
        change = self.slopes * self.lever(scores)
        return change if inputs is None else change + self.features(inputs) @ self.linear.T

    def by_interval(self, scores: np.ndarray, inputs: Inputs | None) -> np.ndarray:
        """The whole correction of each row in each interval, shape (rows, O, K)."""
        lapsed = (self.slopes * self.lever(scores))[..., None] * (1 - self.sloped)
        return self.shifts + self.of_rows(scores, inputs)[..., None] - lapsed

    @property
    def reads_inputs(self) -> bool:
        """Whether it has moved the coefficients, and not only recalibrated."""
        return bool(self.linear.any())

    def intervals(self, times: np.ndarray) -> np.ndarray:
        """The position of the interval in which each of some ``times`` ends."""
        return self.ends.searchsorted(times).clip(max=len(self.ends) - 1)

    def equation(self, columns: Columns, outcome: int, score: Term) -> Term:
        """`of_rows` for one outcome, given its ``score``."""
        script, width = columns.script, len(columns.values)
        lever = script.call("clip", score - self.pivot[outcome], -_LARGEST_LEVER, _LARGEST_LEVER)
        of_values, of_missing, of_codes = np.split(self.linear[outcome], [width, 2 * width])
        terms = [
            self.slopes[outcome] * lever,
            *weighted(of_values, columns.filled(_LARGEST_VALUE)),
            *weighted(of_missing, columns.missing()),
            *columns.of_levels(np.bincount(self.codes, _LEVEL_GAIN * of_codes, columns.levels)),
        ]
        return script.let("update", total(terms), "What the updates at other sites have added.")
