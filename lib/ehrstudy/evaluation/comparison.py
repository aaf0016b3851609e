"""An existing score, or another model, beside an evaluated model on the same patients."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ehrprep.cohorts.predictors import Predictor
from ehrprep.errors import DataError
from ehrstudy.estimator import Estimator
from ehrstudy.evaluation.base import main_horizon
from ehrstudy.evaluation.scores import Evaluation
from ehrstudy.metrics.registry import METRICS

# Nearer to 1 is better for these two, so the sign of a difference would say nothing.
_NO_DIFFERENCE = ("expected_over_observed", "calibration_slope")


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two evaluations that share their rows, their censoring weights and their resamples.

    Attributes:
        name: The comparator's, in the column ``model`` of results.csv.
        ours, theirs: The model and the comparator, on the rows that the comparator scores.
        is_risk: Whether the comparator is a probability. Otherwise it only ranks.
        lacking: The patients with a row that the comparator does not score.
        remarks: What a reader should know of a compared model.
    """

    name: str
    ours: Evaluation
    theirs: Evaluation
    is_risk: bool
    lacking: int
    remarks: tuple[str, ...] = ()

    @classmethod
    def of_column(cls, evaluation: Evaluation, name: str) -> Self:
        """With a column's score, in which higher is riskier. Between 0 and 1 it is a risk too."""
        column = evaluation.cohort.column(name)
        predictor = Predictor.of(column)
        if predictor.levels is not None and column.notna().any():
            raise DataError(f"The column {name} holds text. A score to compare must be numbers.")
        scores = predictor.numbers(column)[evaluation.rows_scored]
        return cls._of(evaluation, name, scores)

    @classmethod
    def of_model(cls, evaluation: Evaluation, name: str, model: Estimator) -> Self:
        """With another fitted model's risks by the evaluation's main horizon."""
        times = main_horizon(evaluation.horizons)
        try:
            if bool(model.horizons_) != bool(times):
                raise DataError("One model predicts a label, and the other an event by a time.")
            if times and list(model.times(list(times)).values()) != list(times.values()):
                raise DataError("Its horizons are in another unit.")
            cohort = model.cohort(evaluation.cohort, model.question_)
            remarks = [model.about(), *model.check(cohort)]
            risks = model.risks(cohort, times, evaluation.competing)
        except DataError as error:
            raise DataError(f"The model {name} cannot be compared. {error}") from None
        if evaluation.refits == 0 and model.has_seen(cohort):
            remarks.append("It was fitted to these patients, so the comparison flatters it.")
        by_row = np.full(len(cohort.patient), np.nan)
        by_row[cohort.scored] = risks[:, 0]
        comparison = cls._of(evaluation, name, by_row[evaluation.rows_scored])
        return replace(comparison, remarks=tuple(remarks))

    @classmethod
    def _of(cls, evaluation: Evaluation, name: str, scores: np.ndarray) -> Self:
        if len(evaluation.cohort.classes) > 2:
            raise DataError("A comparison needs one event, and this outcome has several classes.")
        known = np.isfinite(scores)
        if not known.any():
            raise DataError(f"No patient has a value of {name}, so it cannot be compared.")
        ours = evaluation if known.all() else evaluation.among(known)
        theirs = replace(ours, risks=scores[known][None, :, None])
        is_risk = bool(scores[known].min() >= 0 and scores[known].max() <= 1)
        return cls(name, ours, theirs, is_risk, evaluation.bootstrap.count(~known))

    def rows(self, ranking_only: bool = False) -> list[dict[str, Any]]:
        """The comparator's scores, and each ``_difference``: the model's score less its own."""
        has_times, rows = self.ours.truth.duration is not None, []
        for name, metric in METRICS.items():
            ranks = metric.measures == "discrimination"
            if (metric.needs_times and not has_times) or not (
                ranks or (self.is_risk and not ranking_only)
            ):
                continue
            row = self.theirs.row(name, model=self.name, epsilon=np.nan)
            rows.append(row)
            if name not in _NO_DIFFERENCE:
                difference = self.ours.score(name) - self.theirs.score(name)
                rows.append(row | difference.row(f"{name}_difference"))
        return rows


def comparisons(
    evaluation: Evaluation, names: Iterable[str], load: Callable[[Path], Estimator]
) -> list[Comparison]:
    """A comparison with each named column or, where there is none, with the saved model there."""
    found, taken = [], {evaluation.model.name}
    for name in dict.fromkeys(names):
        folder = Path(name).expanduser()
        try:
            evaluation.cohort.column(name)
        except DataError as error:
            if not folder.is_dir():
                raise DataError(
                    f"{name} is neither a column nor a saved model's folder. {error}"
                ) from None
            comparison = Comparison.of_model(evaluation, folder.resolve().name, load(folder))
        else:
            comparison = Comparison.of_column(evaluation, name)
        label, number = comparison.name, 1
        while label in taken:
            number += 1
            label = f"{comparison.name} ({number})"
        taken.add(label)
        found.append(replace(comparison, name=label))
    return found
