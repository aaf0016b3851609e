"""An evaluation that is differentially private as a whole. It keeps nothing but noised values."""

import contextlib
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
from ehrstudy.evaluation import private_counts
from ehrstudy.evaluation.private_counts import Rows, Target
from ehrstudy.evaluation.scores import PRIVATE, Displayed, named_at
from ehrstudy.metrics import MIN_EVENTS, Estimate, average
from ehrstudy.metrics.private_scores import Banded
from ehrstudy.privacy import Ledger, Statement, local, outcomes
from ehrstudy.privacy.budget import Budget, Plan
from ehrstudy.privacy.statement import unit
from ehrstudy.privacy.sums import Sums

METRICS = ("auroc", "brier", "scaled_brier", "expected_over_observed", "calibration_slope")
_MAIN, _RANKING = 3.0, 1.5  # the precision of the main horizon and of concordance, to another's 1


@dataclass(frozen=True, eq=False, repr=False)
class PrivateEvaluation(Displayed):
    """Scores from noised counts. ``evaluate(model, data, epsilon=...)`` makes one.

    All of it may be shared. Its intervals cover both the sampling of patients and the noise.

    Attributes:
        statement: The guarantee for the patients who were scored.
        unit: What that guarantee takes for one patient.
        horizons: By name, with the main one first. A label has none.
        table: Every metric by group and horizon. Its counts are of rows, and are noised.
        remarks: What a reader should know of how it was made.
        reading: What was understood of the table, if the patients came from one.
    """

    privacy: ClassVar[str] = PRIVATE

    model: Estimator
    statement: Statement
    unit: str
    horizons: dict[str, float]
    table: pd.DataFrame
    remarks: Sequence[str]
    _scores: dict[tuple[str, str], Estimate]
    _curves: pd.DataFrame
    reading: Reading | None = None

    def score(self, metric: str, horizon: Any = None, group: str = "all") -> Estimate:
        """A metric at a horizon, by default the main one."""
        key = group, named_at(metric, self.horizons, self._position(horizon))
        if key not in self._scores:
            known = [": ".join(each) for each in self._scores]
            raise DataError(f"There is no score {': '.join(key)}. {suggest(': '.join(key), known)}")
        return self._scores[key]

    def curves(self) -> pd.DataFrame:
        """As `Evaluation.curves`, over the bands of risk that were counted."""
        return self._curves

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
    ) -> Self:
        """Enter the ``plan`` in the current budget, and then read the ``data``."""
        public = getattr(data, "public", False) is True
        entry: Any = contextlib.nullcontext([]) if public else Budget.current(data).entry(plan)
        with entry as ledgers, warnings.catch_warnings():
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
                cohort.column(name)
            ledgers.append(ledger := Ledger(public, seed, plan.delta))
            sums = Sums(len(cohort.patients), ledger, plan.epsilon or 0)
            cohort, reading = _sound(model, cohort, times, sums)
            scored, rows, targets = _predicted(model, cohort, times, competing)
            parts = private_counts.groupings(
                groups, cohort, scored, rows.firsts, model.columns_, sums
            )
            tables, most = private_counts.counted(rows, targets, list(parts), sums, resamples, seed)
        classes = cohort.classes if len(cohort.classes) > 2 else ()
        spent = model.statement.epsilon if model.statement else math.inf
        known = {"dataset": cohort.name, "task": cohort.task, "model": model.name, "epsilon": spent}
        remarks = [f"A patient's rows count for {most} at most, and the counts are of rows."]
        summary = _summary(tables, times, classes, known)
        stated = ledger.statement(), unit(cohort.question)
        return cls(model, *stated, times, summary[0], remarks * (most > 1), *summary[1:], reading)


def _sound(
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
        outcomes.require_follow_up(cohort, dict(list(times.items())[:1]), sums)
    return cohort, reading


def _predicted(
    model: Estimator, cohort: Cohort, times: dict[str, float], competing: bool
) -> tuple[np.ndarray, Rows, list[Target]]:
    """The rows that have a risk; and a target for each class, or each horizon and then all time."""
    with np.errstate(all="ignore"):
        risks = np.asarray(model.risks(cohort, times, competing), float)
    finite = np.isfinite(risks).all(axis=1)
    scored, risks = cohort.scored[finite], risks[finite].clip(1e-12, 1 - 1e-12).T
    label, duration, ended = cohort.truth.at(scored)
    if duration is None:
        classes = range(len(risks)) if len(risks) > 1 else [1]
        targets = [
            Target(risk, label == it, None, 1) for risk, it in zip(risks, classes, strict=True)
        ]
        return scored, Rows(cohort.patient[scored], np.zeros(len(scored)), None), targets
    targets = [
        Target(risks[position], label == 1, time, 1 if position else _MAIN)
        for position, time in enumerate(times.values())
    ]
    rivals = competing and (cohort.question.competing or not isinstance(cohort, Table))
    rows = Rows(cohort.patient[scored], duration, ended if rivals else None)
    return scored, rows, [*targets, Target(risks[0], label == 1, np.inf, _RANKING)]


def _summary(
    tables: dict[tuple[str, int], Banded],
    times: dict[str, float],
    classes: Sequence[str],
    known: dict[str, Any],
) -> tuple[pd.DataFrame, dict[tuple[str, str], Estimate], pd.DataFrame]:
    """The rows of results.csv, their estimates by group and metric, and the curves."""
    scores, rows, curves = {}, [], []
    for (group, number), table in tables.items():
        main = tables[group, 0]
        noise = main.noise * np.sqrt(main.grid.size)
        if group != "all" and main.rows[0].sum() < max(MIN_EVENTS, 3 * noise):
            continue
        counts = {"patients": max(round(main.rows[0].sum()), 0)}
        if classes and not number:
            for metric in METRICS:
                each = (tables[group, position].score(metric) for position in range(len(classes)))
                scores[group, metric] = average(each)
                rows.append(scores[group, metric].row(metric, group=group, **known | counts))
        if (group == "all") if classes else not number:
            curves.append(table.curve().assign(group=classes[number] if classes else group))
        if classes:
            group = classes[number] if group == "all" else f"{group}: {classes[number]}"
        counts["events"] = min(max(round(table.events), 0), counts["patients"])
        ranking = bool(times) and number == len(times)
        for metric in ["concordance"] if ranking else METRICS:
            name = named_at(metric, times, 0 if ranking or classes else number)
            scores[group, name] = table.score(metric)
            rows.append(scores[group, name].row(name, group=group, **known | counts))
    return pd.DataFrame(rows), scores, pd.concat(curves)
