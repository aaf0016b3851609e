"""What the models of a time to an event share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ehrprep import encoding
from ehrprep.cohort import Cohort, Known
from ehrprep.errors import DataError, Unsupported
from ehrprep.moments import Moments
from ehrprep.question import Question, horizons
from ehrprep.rows import Months
from ehrprep.table import Table, require_follow_up
from ehrprep.task import REACH
from ehrstudy.estimator import Estimator
from ehrstudy.metrics import concordant_pairs

Horizons = Sequence[float | str] | float | str | None
_CLOCK_KNOTS = 256


class SurvivalEstimator(Estimator):
    """``y`` is a structured array of event and time, as in scikit-survival."""

    horizons: Horizons
    linear = False  # whether a table's numbers must reach the model as they are

    def predict(self, X: Any) -> np.ndarray:
        """The risk by the main horizon."""
        return self.predict_risk(X).to_numpy()[:, 0]

    def survival_curves(self, X: Any, times: Any = None, competing: bool = True) -> pd.DataFrame:
        """The chance of not having had the event: a row a prediction, and a column a time.

        Args:
            X: A cohort, or a table with the model's columns in any order.
            times: In a table's unit, or on records in years or as ``30d``. By default 0 and a
                hundred more, up to the longest follow-up in training.
            competing: If false, as it would be without competing events.
        """
        index, in_years = self.predict_risk(X).index, not self.columns_
        longest = self.scope_.follow_up or max(self.horizons_.values())
        given = np.linspace(0, longest, 101) if times is None else np.ravel(np.array(times, object))
        later = given != 0
        parsed = [next(iter(horizons(each, in_years).items())) for each in given[later]]
        require_follow_up(dict(parsed), self.scope_.follow_up or np.inf, self.question_.time)
        curves = np.ones((len(index), len(given)))
        if parsed:
            numbered = {str(place): time for place, (_, time) in enumerate(parsed)}
            curves[:, later] -= self.risks(self.cohort(X), numbered, competing)
        return pd.DataFrame(curves, index, pd.Index(list(given), name="time"))

    def score(self, X: Any, y: Any) -> float:
        """Harrell's concordance of `predict`."""
        event, time, _ = self._of_arrays(X, y, {}).truth
        return concordant_pairs(time, event, self.predict(X)).concordance  # type: ignore[arg-type]

    def inputs(self, cohort: Cohort, fitting: bool = False) -> Months:
        if isinstance(cohort, Table):
            return encoding.as_months(cohort, self.columns_, self.linear)
        if not isinstance(cohort, Months):
            raise DataError("A survival model reads monthly rows, not a classifier's windows.")
        return cohort.apart() if cohort.alone and not (fitting and self.private) else cohort

    def known(self, cohort: Cohort) -> Known:
        months = self.inputs(cohort)
        return months.known(months.scored).aligned(self.variables_, self.codes_)

    def _at_horizons(self, cohort: Cohort) -> Cohort:
        if cohort.truth.duration is None:
            raise Unsupported(f"{self.name} needs a time to an event. For a label, use lr.")
        if self.horizons is not None:
            named = Question(horizons=self.horizons).horizons
            if isinstance(cohort, Moments) and cohort.question.horizons:
                reach = REACH * max(cohort.horizons.values())
                require_follow_up(horizons(named, in_years=True, bare=False), reach, None)
            asked = cohort.question.model_copy(update={"horizons": named})
            cohort = replace(
                cohort.by(named) if isinstance(cohort, Table) else cohort, question=asked
            )
        if isinstance(cohort, Moments) and not self.private:
            cohort.require_events()
        return cohort

    def _of_arrays(self, X: Any, y: Any, options: dict[str, Any], **asked: Any) -> Table:
        columns = [each for _, each in pd.DataFrame(y).items()]
        if len(columns) != 2:
            raise DataError("y must be a structured array of two fields: the event and its time.")
        # The event is true or false, or else has fewer values, which a private fit may not count.
        event, time = sorted(
            columns, key=lambda it: (it.dtype != bool, self.private or it.nunique())
        )
        return self._with_outcomes(X, {"time": time.to_numpy(), "event": event.to_numpy()}, **asked)


def clock(duration: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Time measured by the cohort's cumulative hazard, which has no unit.

    Returns knots, shape (2, K), between which to interpolate a time, and the rows' own times on
    that clock. An event is put halfway through its step, whose width comes last.
    """
    times, step, leaving = np.unique(duration, return_inverse=True, return_counts=True)
    events = np.bincount(step, event)
    jumps = -np.log1p(-events / (np.cumsum(leaving[::-1])[::-1] + 0.5))
    hazard, steps = np.cumsum(jumps), np.flatnonzero(events)
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _CLOCK_KNOTS).astype(int))]
    knots = np.array([times[steps], hazard[steps]], float)
    knots = np.hstack([np.zeros((2, 1)), knots]) if knots[0, 0] > 0 else knots
    width = event * jumps[step]
    return knots, np.maximum(hazard[step] - width / 2, 1e-6), width
