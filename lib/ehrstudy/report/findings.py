"""Every number of a validation report, as rows of results.csv that may be shown.

The sentences, tables and figures read only these rows, so the rules on small counts are applied
once, here, and every number on the page is in the file.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ehrstudy.errors import StudyError
from ehrstudy.estimator.summary import Summary
from ehrstudy.evaluation import Evaluation, PrivateEvaluation
from ehrstudy.evaluation.checks import calibration_checks
from ehrstudy.evaluation.comparison import Comparison
from ehrstudy.report import curves, disclosure, model_summary, results, table_one

CHAPTER = "report"  # in the column `chapter` of results.csv
EVENTS_NEEDED = 100  # the usual minimum for a validation, with as many patients without the event
_MOST_EFFECTS = 15
# With more digits, one of these times a rounded count would give the exact counts away.
_PROPORTIONS = "sensitivity|specificity|predictive_value|observed|mean_pred|share_of|incidence"

AnyEvaluation = Evaluation | PrivateEvaluation
Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Findings:
    """An evaluation and its rows.

    Attributes:
        smallest: The smallest count that may be shown. It is 0 if counts are exact.
        summary: The model's, as it may be shown.
    """

    evaluation: AnyEvaluation
    comparisons: Sequence[Comparison]
    smallest: int
    rows: pd.DataFrame
    summary: Summary

    @classmethod
    def of(
        cls, evaluation: AnyEvaluation, comparisons: Sequence[Comparison], smallest: int
    ) -> Self:
        """Compute the rows. An exact ``evaluation`` must already be as `to_share` gives it."""
        scores = results.tidy(evaluation.table)
        if scores.duplicated(results.KEYS).any():
            raise StudyError("Two results have the same keys; tell them apart by their group.")
        shared = {name: scores[name].iloc[0] for name in ("dataset", "task", "model")}
        checks = calibration_checks(evaluation, smallest)
        tables = [_protected(scores, smallest), _rounded(checks, smallest)]
        if isinstance(evaluation, PrivateEvaluation):
            spent = {"epsilon": evaluation.statement.epsilon, "delta": evaluation.statement.delta}
            tables.append(_rounded(curves.private(evaluation), smallest))
            tables.append(results.tidy(table_one.training_rows(evaluation.model, smallest)))
        else:
            spent = {"epsilon": math.inf}
            tables.append(_rounded(curves.exact(evaluation, smallest), smallest))
            tables += _of_predictors(evaluation, smallest)
        summary = model_summary.to_share(evaluation.model, smallest)
        tables.append(results.tidy(model_summary.rows(summary)))
        tables.append(results.tidy(_counts(evaluation, smallest)))
        tables = [table.assign(**shared) for table in tables]
        for comparison in comparisons:
            tables.append(
                _compared(comparison, smallest).assign(**shared | {"model": comparison.name})
            )

        # The column `epsilon` is the evaluation's, so that no exact row looks private.
        values = {f"evaluation_{name}": value for name, value in spent.items()}
        values["model_epsilon"] = scores.epsilon.max()
        heading = [{"metric": metric, "value": value} for metric, value in values.items()]
        tables.insert(0, results.tidy(heading, dataset=shared["dataset"]))
        rows = results.combine(tables).assign(chapter=CHAPTER, epsilon=spent["epsilon"])
        return cls(evaluation, comparisons, smallest, rows.fillna({"reason": ""}), summary)

    @property
    def own(self) -> pd.DataFrame:
        """The rows of the evaluated model."""
        return self.rows[self.rows.model == self.evaluation.model.name]

    @property
    def scores(self) -> pd.DataFrame:
        """Those of its rows that are not a point of a curve or a cell of Table 1."""
        return self.own[self.own.setting == ""]

    @property
    def groups(self) -> list[str]:
        """The groups and classes that have rows."""
        return [group for group in self.scores.group.unique() if group != "all"]

    @property
    def is_internal(self) -> bool:
        """Whether the scores are from cross-validation among the model's own patients."""
        return isinstance(self.evaluation, Evaluation) and self.evaluation.refits > 0

    def one(self, metric: str, group: str = "all", model: str | None = None) -> Any:
        """The row of a score, or None if it has no value. By default it is the model's."""
        rows = self.own if model is None else self.rows[self.rows.model == model]
        rows = rows[(rows.metric == metric) & (rows.group == group) & rows.value.notna()]
        return next(rows.itertuples(), None)

    def curve(self, metric: str, group: str = "all") -> pd.DataFrame:
        """The points of a curve. Each ``name=number`` in their setting becomes a column."""
        rows = self.own
        rows = rows[(rows.metric == metric) & (rows.group == group) & rows.value.notna()]
        pairs = [dict(pair.split("=") for pair in setting.split("; ")) for setting in rows.setting]
        return rows.join(pd.DataFrame(pairs, rows.index).astype(float))

    def count(self, count: float) -> str:
        """A count in prose."""
        return disclosure.count_in_words(count, self.smallest)


def _protected(rows: pd.DataFrame, smallest: int) -> pd.DataFrame:
    return disclosure.protect_results(rows, smallest) if smallest else rows


def _rounded(rows: Iterable[Row], smallest: int) -> pd.DataFrame:
    """Rows that rest on enough patients, with no more digits than may be shown."""
    table = results.tidy(rows)
    if smallest:
        is_proportion = table.metric.str.contains(_PROPORTIONS) & ~table.metric.str.contains(
            "_over_"
        )
        digits = np.where(is_proportion, 2, 3)
        for name in ("value", "low", "high"):
            pairs = zip(table[name], digits, strict=True)
            table[name] = np.array([float(f"{number:.{count}g}") for number, count in pairs])
    return table


def _of_predictors(evaluation: Evaluation, smallest: int) -> Iterator[pd.DataFrame]:
    inputs = evaluation.predictors()
    yield results.tidy(table_one.exact_rows(evaluation, inputs, smallest))
    effects = table_one.effects(inputs, smallest).nlargest(_MOST_EFFECTS)
    rows = [
        {"metric": "importance", "setting": f"predictor={name}", "value": effect}
        for name, effect in effects.items()
    ]
    yield _rounded(rows, smallest)


def _counts(evaluation: AnyEvaluation, smallest: int) -> Iterator[Row]:
    """The counts and shares that the page quotes outside its tables of scores."""
    counts: dict[tuple[str, str], float | None] = {}
    if reading := evaluation.reading:
        counts["used", "unit=patients"] = reading.patients
        counts["used", "unit=rows"] = reading.rows
        counts["used", "unit=rows with the event"] = reading.events
        counts |= {("left_out", f"reason={why}"): rows for why, rows in reading.left_out.items()}
    if isinstance(evaluation, PrivateEvaluation):
        smallest = 0  # these have noise added
    else:
        steps = evaluation.cohort.dropped
        changed = (steps.dropped > 0) | (steps.remaining.diff() != 0)
        for step in steps[changed].itertuples():
            counts["dropped", f"step={step.step}"] = step.dropped
            counts["remaining", f"step={step.step}"] = step.remaining
        if evaluation.refits:
            yield {"metric": "folds", "setting": "validation=internal", "value": evaluation.refits}
    for (metric, setting), count in counts.items():
        if count is not None:
            value = disclosure.rounded(count, smallest) if count else 0.0
            yield {"metric": metric, "setting": setting, "value": value}
    for number, remark in enumerate(evaluation.remarks, 1):
        for place, percentage in enumerate(re.findall(r"(\d+(?:\.\d+)?)%", remark), 1):
            setting = f"remark={number}; percentage={place}"
            yield {"metric": "quoted_share", "setting": setting, "value": float(percentage) / 100}
    yield {"metric": "events_needed", "setting": "rule=usual minimum", "value": EVENTS_NEEDED}


def _compared(comparison: Comparison, smallest: int) -> pd.DataFrame:
    """A comparator's rows.

    Where only a few patients lack its score, the model's Brier score without them, beside that with
    them, would tell of their outcomes. Then only the ranking is compared.
    """
    few_lack_it = 0 < comparison.lacking < smallest
    rows = _protected(results.tidy(comparison.rows(ranking_only=few_lack_it)), smallest)
    lacking = disclosure.rounded(comparison.lacking, smallest) if comparison.lacking else 0.0
    count = {"metric": "lacking_the_score", "setting": "unit=patients", "value": lacking}
    return results.combine([rows, results.tidy([count])])
