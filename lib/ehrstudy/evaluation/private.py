"""An evaluation that is differentially private as a whole. All its values have noise added."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ehrprep.cohorts.at_index import IndexRows
from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.reading import Reading
from ehrprep.errors import DataError, Skipped, suggest
from ehrstudy.estimator import Estimator
from ehrstudy.evaluation import private_counts, private_groups
from ehrstudy.evaluation.base import BaseEvaluation, main_horizon
from ehrstudy.evaluation.private_counts import ScoredRows, Target
from ehrstudy.metrics import MIN_EVENTS, Estimate, average
from ehrstudy.metrics.private_scores import NoisyCounts
from ehrstudy.metrics.registry import METRICS, named_at
from ehrstudy.privacy import Statement, local, outcomes
from ehrstudy.privacy.budget import Plan, summing
from ehrstudy.privacy.statement import unit
from ehrstudy.privacy.sums import Sums

BY_HORIZON = [name for name, metric in METRICS.items() if metric.private and metric.by_horizon]
_OVERALL = [name for name, metric in METRICS.items() if metric.private and not metric.by_horizon]

# Shares of the precision, where any other horizon or class has 1.
_MAIN_HORIZON_SHARE = 3.0
_CONCORDANCE_SHARE = 1.5


@dataclass(frozen=True, eq=False, repr=False)
class PrivateEvaluation(BaseEvaluation):
    """Scores from counts with noise added. ``evaluate(model, data, epsilon=...)`` makes one.

    The privacy guarantee covers all of it. Its confidence intervals allow both for the sampling of
    the patients and for the noise.

    Attributes:
        statement: The privacy guarantee for the patients who were scored.
        unit: What the guarantee counts as one patient.
        horizons: The horizons by name, with the main one first. A yes-or-no outcome has none.
        table: Every metric by group and horizon. Its counts are of rows, and have noise added.
        remarks: What a reader should know about how the scores were made.
        counts: The table of noisy counts for each group or class, at the main horizon.
        competing: Whether competing events were kept apart from censoring.
        thresholds: The risks at which the user would act.
        reading: How the table was read, if the patients came from one.
        row_limit: The most rows that one patient counts for.
    """

    privacy: ClassVar[str] = "This whole report is differentially private"

    model: Estimator
    statement: Statement
    unit: str
    horizons: dict[str, float]
    table: pd.DataFrame
    remarks: Sequence[str]
    _scores: dict[tuple[str, str], Estimate]
    counts: dict[str, NoisyCounts]
    competing: bool
    thresholds: tuple[float, ...]
    reading: Reading | None = None
    row_limit: int = 1

    def score(self, metric: str, horizon: Any = None, group: str = "all") -> Estimate:
        """A metric at a horizon, by default the main one."""
        key = group, named_at(metric, self.horizons, self._position(horizon))
        if key not in self._scores:
            name, names = ": ".join(key), map(": ".join, self._scores)
            raise DataError(f"There is no score {name}. {suggest(name, names)}")
        return self._scores[key]

    def curves(self) -> pd.DataFrame:
        """The calibration and decision curves, as in `Evaluation.curves`, from the noisy counts."""
        return pd.concat([table.curve().assign(group=name) for name, table in self.counts.items()])

    @classmethod
    def of(
        cls,
        model: Estimator,
        data: Any,
        plan: Plan,
        groups: Sequence[str],
        horizons: Any,
        resamples: int,
        seed: int,
        competing: bool,
        thresholds: tuple[float, ...] = (),
    ) -> Self:
        """Enter the ``plan`` in the current budget, and then read the ``data``."""
        with summing(data, plan, seed) as sums, warnings.catch_warnings():
            warnings.simplefilter("ignore", Skipped)
            cohort = model.cohort(data, getattr(model, "question_", None), exact=False)
            if isinstance(cohort, Table):
                cohort.require_private(model.question_.id)
            times = model.times(horizons, cohort)
            if isinstance(cohort, Table) and bool(cohort.question.time) != bool(times):
                raise DataError(
                    f"{model.about()} Give the same kind of outcome: a time, or a label."
                )
            for name in groups:
                cohort.column(name)  # refuses an unknown column before any privacy is spent
            sums.count(len(cohort.patients))
            cohort, reading = _checked(model, cohort, times, sums)
            scored, rows, targets = _targets(model, cohort, times, competing)
            groupings = private_groups.groupings(
                groups, cohort, scored, rows.first_rows, model.columns_, sums
            )
            tables, row_limit = private_counts.count(
                rows, targets, list(groupings), sums, resamples, seed, thresholds
            )
        spent = sums.statement()
        assert spent is not None
        classes = cohort.classes if len(cohort.classes) > 2 else ()
        labels = {
            "dataset": cohort.name,
            "task": cohort.task,
            "model": model.name,
            "epsilon": model.statement.epsilon if model.statement else math.inf,
        }
        tables = _large_groups(tables)
        table, scores, main_tables = _summary(tables, times, classes, labels)
        remarks = _remarks_on_censoring(tables, list(times))
        if row_limit > 1:
            remarks.append(
                f"A patient's rows count for {row_limit} at most, and the counts are of rows."
            )
        return cls(
            model=model,
            statement=spent,
            unit=unit(cohort.question),
            horizons=times,
            table=table,
            remarks=remarks,
            _scores=scores,
            counts=main_tables,
            competing=competing,
            thresholds=thresholds,
            reading=reading,
            row_limit=row_limit,
        )


def _checked(
    model: Estimator, cohort: Cohort, times: dict[str, float], sums: Sums
) -> tuple[Cohort, Reading | None]:
    """The cohort, checked by counts with noise added; and what was understood of a table."""
    reading = None
    if isinstance(cohort, IndexRows) and cohort.horizons:
        cohort = local.with_private_end(cohort, sums)
    if isinstance(cohort, Table):
        cohort, reading = outcomes.read_outcomes(cohort.at_times(times), sums)
        units = [column.about_unit() for column in model.columns_ if column.unit]
        reading = replace(reading, remarks=(*reading.remarks, *units))
        reading.warn()
    if cohort.limits_horizons and times:
        outcomes.require_follow_up(cohort, main_horizon(times), sums)
    return cohort, reading


def _targets(
    model: Estimator, cohort: Cohort, times: dict[str, float], competing: bool
) -> tuple[np.ndarray, ScoredRows, list[Target]]:
    """Predict. Returns the positions of the rows that have a risk, those rows, and the targets.

    A label has a target for each class. Times have one for each horizon, and a last one over all
    follow-up.
    """
    with np.errstate(all="ignore"):
        risks = np.asarray(model.risks(cohort, times, competing), float)
    finite = np.isfinite(risks).all(axis=1)
    scored, risks = cohort.scored[finite], risks[finite].clip(1e-12, 1 - 1e-12).T
    label, duration, ended = cohort.truth.at(scored)
    if duration is None:
        classes = range(len(risks)) if len(risks) > 1 else [1]
        targets = [
            Target(risk, label == event_class, None, 1)
            for risk, event_class in zip(risks, classes, strict=True)
        ]
        return scored, ScoredRows(cohort.patient[scored], np.zeros(len(scored)), None), targets
    event = label == 1
    targets = [
        Target(risks[position], event, time, _MAIN_HORIZON_SHARE if position == 0 else 1)
        for position, time in enumerate(times.values())
    ]
    targets.append(Target(risks[0], event, np.inf, _CONCORDANCE_SHARE))
    can_compete = competing and (cohort.question.competing or not isinstance(cohort, Table))
    rows = ScoredRows(cohort.patient[scored], duration, ended if can_compete else None)
    return scored, rows, targets


def _large_groups(
    tables: dict[tuple[str, int], NoisyCounts],
) -> dict[tuple[str, int], NoisyCounts]:
    """The tables of everyone, and of each group whose size is clear of the noise."""

    def is_large(main: NoisyCounts) -> bool:
        return main.size >= max(MIN_EVENTS, 3 * main.noise * np.sqrt(main.grid.size))

    return {
        (group, position): table
        for (group, position), table in tables.items()
        if group == "all" or is_large(tables[group, 0])
    }


def _remarks_on_censoring(
    tables: dict[tuple[str, int], NoisyCounts], horizons: Sequence[str]
) -> list[str]:
    """Whom the scores describe, where the noisy counts show that censoring depends on risk."""
    remarks = []
    for (group, position), table in tables.items():
        if not table.grid.has_horizon or table.obstacle():
            continue
        horizon = horizons[position]
        if unreachable := table.unreachable_risks():
            where = "" if group == "all" else f" in the group {group}"
            risks = " or ".join(_range_of_risk(low, high) for low, high in unreachable)
            share = np.clip(table.rows[0].sum() / max(table.size, 1), 0, 1)
            remarks.append(
                f"Almost no patient{where} with a predicted risk {risks} can be followed to the "
                f"horizon {horizon}. The scores{where} at that horizon describe only the other "
                f"patients, who have about {share:.0%} of the rows."
            )
        if group == "all" and (trend := table.censoring_trend()):
            remarks.append(
                f"The chance of staying uncensored to the horizon {horizon} is about "
                f"{trend[0]:.0%} at low predicted risk and {trend[1]:.0%} at high. The scores "
                "describe the patients who can be followed that long, weighted to stand for all "
                "who have the same predicted risk. They cannot show whether the model is right "
                "for patients who cannot reach the horizon, such as late entrants."
            )
    return remarks


def _range_of_risk(low: float, high: float) -> str:
    if low == 0:
        return f"under {high:.1%}"
    return f"over {low:.1%}" if high == 1 else f"from {low:.1%} to {high:.1%}"


def _summary(
    tables: dict[tuple[str, int], NoisyCounts],
    times: dict[str, float],
    classes: Sequence[str],
    labels: dict[str, Any],
) -> tuple[pd.DataFrame, dict[tuple[str, str], Estimate], dict[str, NoisyCounts]]:
    """The rows of results.csv, their estimates by group and metric, and the main tables.

    ``tables`` are by group and by the position of their target. Every row gets the ``labels``.
    """
    scores, rows, main_tables = {}, [], {}

    def record(group: str, name: str, estimate: Estimate, **counts: int) -> None:
        scores[group, name] = estimate
        rows.append(estimate.row(name, group=group, **labels, **counts))

    for (group, position), table in tables.items():
        patients = max(round(tables[group, 0].size), 0)
        counts = {"patients": patients, "events": min(max(round(table.events), 0), patients)}
        if classes:
            if position == 0:
                class_tables = [tables[group, number] for number in range(len(classes))]
                for metric in BY_HORIZON:
                    mean = average(one_class.score(metric) for one_class in class_tables)
                    record(group, metric, mean, patients=patients)
            name = classes[position]
            if group == "all":
                main_tables[name] = table
            class_group = name if group == "all" else f"{group}: {name}"
            for metric in BY_HORIZON:
                record(class_group, metric, table.score(metric), **counts)
        elif times and position == len(times):  # the target over all follow-up
            for metric in _OVERALL:
                record(group, metric, table.score(metric), **counts)
        else:
            if position == 0:
                main_tables[group] = table
            for metric in BY_HORIZON:
                record(group, named_at(metric, times, position), table.score(metric), **counts)
    return pd.DataFrame(rows), scores, main_tables
