"""What the models of a time to an event share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ehrprep.cohorts.cohort import Cohort, Table, require_follow_up
from ehrprep.cohorts.design import Design, Inputs
from ehrprep.errors import DataError, Unsupported
from ehrprep.question import Question, horizons
from ehrstudy.estimator import Estimator
from ehrstudy.estimator.arrays import table_of
from ehrstudy.estimator.correction import Correction
from ehrstudy.estimator.recalibration import Residuals
from ehrstudy.export.columns import Columns
from ehrstudy.export.script import Term
from ehrstudy.metrics import concordant_pairs
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival.equation import WrittenHazards
from ehrstudy.survival.hazards import Hazards

Horizons = Sequence[float | str] | float | str | None
_CURVE_POINTS = 101
_MULTIPLES = np.array([0.25, 0.5, 1, 2, 4])  # of the main horizon
_NEVER = 1e-12  # the cumulative hazard of a cause that did not happen in training


class SurvivalEstimator(Estimator):
    """``y`` is a structured array of event and time, as in scikit-survival."""

    horizons: Horizons
    measure = "Hazard ratio"

    def predict(self, X: Any) -> np.ndarray:
        """The risk by the main horizon."""
        return self.predict_risk(X).to_numpy()[:, 0]

    def survival_curves(self, X: Any, times: Any = None, competing: bool = True) -> pd.DataFrame:
        """The chance of not yet having had the event, for each prediction (rows) and time.

        Args:
            X: A cohort, or a table that has the model's columns in any order.
            times: Numbers in the unit of a table's time. On records, they are years or durations
                such as ``30d``. None means 0 and a hundred later times, up to the longest follow-up
                in training.
            competing: If false, give the chance as it would be if there were no competing events.
        """
        (cohort, design), follow_up = self._to_predict(X), self.population_.follow_up
        if times is None:
            times = np.linspace(0, follow_up or max(self.horizons_.values()), _CURVE_POINTS)
        given = np.ravel(times if isinstance(times, np.ndarray) else np.array(times, object))
        is_later, later = given != 0, {}
        for position, time in enumerate(given[is_later]):
            parsed = horizons(time, self.question_.unit_column is None)
            require_follow_up(parsed, follow_up or np.inf, self.question_.unit_column)
            (later[str(position)],) = parsed.values()  # by position, since a time may be repeated
        curves = np.ones((len(design.scored), len(given)))
        if later:
            curves[:, is_later] -= self._predicted(design, later, competing)
        return pd.DataFrame(curves, cohort.row_labels, pd.Index(list(given), name="time"))

    def score(self, X: Any, y: Any) -> float:
        """Harrell's concordance of `predict`."""
        event, time, _ = self._of_arrays(X, y, Sums()).truth
        assert time is not None
        return concordant_pairs(time, event, self.predict(X)).concordance

    def equation(self, columns: Columns) -> list[Term]:
        hazards = self._written_hazards(columns)
        if correction := self.correction_:
            hazards = hazards.corrected(columns, correction, next(iter(self.horizons_.values())))
        return [hazards.cumulative_incidence(columns.script, it) for it in self.horizons_.values()]

    def _written_hazards(self, columns: Columns) -> WrittenHazards:
        """The hazards in terms of a table's ``columns``."""
        raise self._no_equation()

    def _hazards_by(self, design: Design, times: np.ndarray) -> np.ndarray:
        """The cumulative hazards of the event and of competing ones: (scored rows, 2, times)."""
        risks = self._risks(design, {str(time): time for time in times}, competing=False)
        return np.stack([-np.log1p(-risks.clip(max=1 - 1e-12)), 0 * risks], axis=1)

    def _corrected(
        self, design: Design, times: dict[str, float], competing: bool, correction: Correction
    ) -> np.ndarray:
        hazards_by, inputs = partial(self._hazards_by, design), self._inputs_of(design)
        return self._corrected_from(hazards_by, inputs, list(times.values()), competing)

    def _corrected_from(
        self,
        hazards_by: Callable[[np.ndarray], np.ndarray],
        inputs: Inputs | None,
        times: list[float],
        competing: bool,
    ) -> np.ndarray:
        """The updated risks of rows that have these cumulative hazards and ``inputs``."""
        correction = self.correction_
        assert correction is not None
        grid, causes = np.union1d(correction.ends, times), len(correction.pivot)
        cumulative = hazards_by(grid)
        main = grid.searchsorted(next(iter(self.horizons_.values())))
        scores = np.log(np.maximum(cumulative[:, :causes, main], 1e-300))
        ratios, risks = np.exp(correction.by_interval(scores, inputs)), []
        for time in times:
            ends = np.append(correction.ends[correction.ends < time], time)
            steps = Hazards.of_steps(cumulative[..., grid.searchsorted(ends)])
            steps.rates[:, :causes] *= ratios[..., correction.intervals(ends)]
            risks.append(steps.cumulative_incidence(np.array([len(ends)]), competing))
        return np.hstack(risks)

    def _interval_ends(self) -> np.ndarray:
        main, last = next(iter(self.horizons_.values())), max(self.horizons_.values())
        last, ends = max(self.population_.follow_up or 0, last), main * _MULTIPLES
        if main % 1 == 0:  # times may be whole numbers too, which no interval should split
            ends = np.ceil(ends)
        return np.union1d(ends[ends < 0.8 * last], [main, last])

    def _residuals(self, design: Design, ends: np.ndarray, sums: Sums) -> Residuals:
        """Those of a piecewise-exponential model that knows only the interval of each ending."""
        duration, happened = design.duration[design.scored, None], design.happened[design.scored]
        starts, weight = np.r_[-1e-9, ends[:-1]], design.row_weights[design.scored, None, None]
        observed = happened[..., None] * ((duration > starts) & (duration <= ends))[:, None]
        followed = ((duration - starts) / (ends - starts)).clip(0, 1)
        as_fitted = np.maximum(np.diff(self._hazards_by(design, ends), prepend=0), 0)

        def residuals(change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            causes, hazards = change.shape[1], as_fitted.copy()
            hazards[:, :causes] *= np.exp(change.clip(max=20))
            total = hazards.sum(axis=1).clip(1e-4, 50)
            until_ending = 1 / total - 1 / np.expm1(total)  # on average, as a share of its interval
            exposure = np.where(observed.any(axis=1), until_ending, followed)
            expected = (hazards * exposure[:, None])[:, :causes]
            return weight * (observed[:, :causes] - expected), weight * expected

        return residuals

    def _scores(self, design: Design) -> dict[str, np.ndarray]:
        horizon = next(iter(self.horizons_.values()))
        event, competing = self._hazards_by(design, np.array([horizon]))[..., 0].T
        scores = {"event": np.log(np.maximum(event, 1e-300))}
        if self._has_competing_hazard():
            scores["competing"] = np.log(np.maximum(competing, 1e-300))
        return scores

    def _has_competing_hazard(self) -> bool:
        """Whether competing events were asked about, and happened in training."""
        if self.columns_ and not self.question_.competing:
            return False
        typical, _ = self.encoder_.varied(self.population_)
        design = self.encoder_.design_of(typical[None].astype(np.float32))
        horizon = max(self.horizons_.values())
        return bool(self._hazards_by(design, np.array([horizon]))[0, 1, 0] > _NEVER)

    def _at_own_horizons(self, cohort: Cohort) -> Cohort:
        if cohort.truth.duration is None:
            raise Unsupported(f"{self.name} needs a time to an event. For a label, use Classifier.")
        if self.horizons is None:
            return cohort
        return cohort.asking(Question(horizons=self.horizons).horizons)

    def _of_arrays(self, X: Any, y: Any, sums: Sums, **asked: Any) -> Table:
        columns = [column for _, column in pd.DataFrame(y).items()]
        if len(columns) != 2:
            raise DataError("y must be a structured array of two fields: the event and its time.")

        def likeness_to_a_time(column: pd.Series) -> tuple[bool, int]:
            """The event is boolean, or else has fewer values, which only an exact fit counts."""
            return column.dtype != bool, 0 if sums.private else column.nunique()

        event, time = (column.to_numpy() for column in sorted(columns, key=likeness_to_a_time))
        return table_of(X, {"time": time, "event": event}, sums.private, **asked)
