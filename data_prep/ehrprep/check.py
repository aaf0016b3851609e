"""The report behind ``ehrstudy check``: what a folder holds, and which chapters it can support."""

import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from ehrprep import catalogue, splits
from ehrprep.cohorts import status
from ehrprep.cohorts.cohort import Table, reasons
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.scorable import scorable_folds, scorable_splits
from ehrprep.errors import DataError, Skipped, Unsupported
from ehrprep.files.scratch import scratch_folder
from ehrprep.formats import folder as folders
from ehrprep.months import monthly_rows
from ehrprep.presets import windows, with_usual_care
from ehrprep.problems import Problem, Unreadable
from ehrprep.question import Question
from ehrprep.records import Records
from ehrprep.sources.options import Options
from ehrprep.task import Task

# An unmapped code is printed only if this many patients have it, lest it be a misplaced name.
MIN_PATIENTS_TO_PRINT = 11
MAX_LISTED = 20  # The lists of unmapped codes and of unknown units stop here, to fit a screen.
# Each analysis that `support` tries, and the chapters that use it.
CHAPTERS = {
    "survival": "survival, survival_beyond, deep_model, private_survival",
    "mortality": "privacy, privacy_causes, private_models, influence",
    "long_stay": "privacy",
    "intervention": "privacy",
    "by_period": "privacy",
    "by_race": "influence, private_models",
}


@dataclass(frozen=True)
class Report:
    """What a folder holds. Its counts are exact, so it is for those who may see the data."""

    format: str | None
    problems: Sequence[Problem] = ()
    patients: int | None = None
    events: int | None = None
    stays: int | None = None
    notes: Sequence[str] = ()
    coverage: list[dict[str, Any]] = field(default_factory=list)
    unmapped: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[dict[str, Any]] = field(default_factory=list)
    chapters: list[dict[str, Any]] = field(default_factory=list)
    cohort: dict[str, Any] | None = None
    conflicts: dict[str, int] = field(default_factory=dict)
    unused: Sequence[str] = ()
    skipped: Sequence[Problem] = ()
    predictors: list[dict[str, Any]] = field(default_factory=list)
    reading: Sequence[str] = ()
    horizon: str | None = None  # by which a table's cohort counts its events

    @property
    def usable(self) -> bool:
        """Whether the folder can be read. Which chapters it supports is a separate matter."""
        return not self.problems

    def as_dict(self) -> dict[str, Any]:
        """The report in JSON's types. Each problem has its parts and its whole ``message``."""
        listed = {
            name: [asdict(problem) | {"message": str(problem)} for problem in problems]
            for name, problems in (("problems", self.problems), ("skipped", self.skipped))
        }
        return asdict(self) | listed | {"usable": self.usable}

    def text(self) -> str:
        """The report for a terminal."""
        lines = [f"Format: {self.format or 'unknown'}"]
        if not self.usable:
            is_of_files = any(problem.file for problem in self.problems)
            heading = f"The data cannot be {'read' if is_of_files else 'used as asked'}:"
            return "\n".join([*lines, heading, *(f"- {problem}" for problem in self.problems)])
        lines += self.reading or [
            f"Patients: {self.patients:,}  Events: {self.events:,}  ICU stays: {self.stays:,}"
        ]
        tables = {
            "Predictors": self.predictors,
            "Catalogue variables found": self.coverage,
            "Commonest unmapped measurements (see code_map)": self.unmapped,
            "Rows left out": self.left_out,
            "Records that disagree": _listed(self.conflicts, "conflict", "count"),
        }
        for title, rows in tables.items():
            if rows:
                lines += ["", title, _printed(rows)]
        if self.skipped:
            lines += ["", "Not read", *(f"- {problem}" for problem in self.skipped)]
        if self.unused:
            lines += ["", textwrap.fill(f"Not used: {'; '.join(self.unused)}", 100)]
        if cohort := self.cohort:
            counts = (f"{cohort[name]:,} {name}" for name in ("patients", "rows", "events"))
            steps = pd.DataFrame(cohort["steps"]).to_string(index=False)
            by = f" by {self.horizon}" if self.horizon else ""
            lines += ["", f"Cohort: {', '.join(counts)}{by}", steps]
        if self.chapters:
            lines += ["", "Analyses"]
        for row in self.chapters:
            verdict = "yes" if row["supported"] else f"no. {row['reason']}"
            lines.append(f"- {row['analysis']} (chapters {row['chapters']}): {verdict}")
        if self.notes:
            lines += ["", "Notes", *(f"- {note}" for note in self.notes)]
        return "\n".join([*lines, "", "No problems: the data can be read."])


def _printed(rows: list[dict[str, Any]]) -> str:
    table = pd.DataFrame(rows).rename(columns={"gaps": "missing"})
    return table.to_string(index=False, na_rep="", float_format="{:.6g}".format)


def _listed(counts: dict[str, int], what: str, unit: str) -> list[dict[str, Any]]:
    return [{what: name, unit: count} for name, count in counts.items()]


def check(
    folder: Path,
    options: Options | None = None,
    question: Question | None = None,
    folds: int = 3,
    periods: int = 6,
) -> Report:
    """Read a table or a folder as `fit` would. Bad data give problems, not errors."""
    question = question or Question()
    format_name = None
    try:
        if folder.is_file():
            format_name = "table"
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Skipped)  # the report lists them
                return _describe_table(Table.of(folder, question, options=options))
        format_name = folders.detect(folder)
        with scratch_folder() as work:
            records = folders.read(folder, work, options)
            if options is None or options.care is None:
                records = with_usual_care(records)
            return _describe(format_name, records, Task(**question.given()), folds, periods)
    except Unreadable as error:
        return Report(format_name, error.problems)
    except DataError as error:
        return Report(format_name, [Problem(str(error))])


def coverage(records: Records) -> pd.DataFrame:
    """Each measurement's ``code``, its ``patients`` and ``events``, and if it is ``mapped``."""
    counts = records.query(
        """SELECT code, count(DISTINCT patient) AS patients, count(*) AS events FROM events
        WHERE kind IN ('vital', 'lab') GROUP BY code ORDER BY patients DESC, code"""
    )
    return counts.assign(mapped=counts.code.isin(catalogue.names()))


def left_out(records: Records) -> pd.DataFrame:
    """The ``events`` left out for each ``reason``, and the ``variables`` that it hits most."""
    assert records.discarded is not None
    rows = records.discarded.sort_values("events", ascending=False, kind="stable")
    named = rows[rows.code.isin(catalogue.names())].groupby("reason").code
    variables = named.agg(lambda codes: ", ".join(codes.unique()[:3])).rename("variables")
    return rows.groupby("reason")[["events"]].sum().join(variables).fillna("").reset_index()


def _cohort(records: Records, task: Task) -> tuple[dict[str, Any], list[str]]:
    """Return `Cohort.summary`, and the reasons, if any, why no model can be fitted to it."""
    try:
        cohort = task.cohort(replace(records, variables=records.variables[:1]))
    except Unsupported as empty:
        if empty.steps is None:
            raise
        counts = {"patients": 0, "rows": 0, "events": 0, "dropped": reasons(empty.steps)}
        return counts | {"steps": empty.steps.to_dict("records")}, [str(empty)]
    try:
        cohort.require_events()
    except Unsupported as error:
        return cohort.summary(), [str(error)]
    return cohort.summary(), []


def _describe_table(table: Table) -> Report:
    predictors = table.learn_predictors()
    notes = [*table.skipped, *_censored(table)]
    if not table.has_outcome:
        notes.append("Name the outcome with time and event, or label.")
    counts = table.summary() if table.has_outcome else None
    return Report(
        "table",
        patients=len(table.patients),
        events=counts["events"] if counts else None,
        stays=0,
        notes=notes,
        cohort=counts,
        horizon=next(iter(table.horizons), None) if table.question.horizons else None,
        predictors=[
            _describe_column(predictor, table.cells(predictor.name)) for predictor in predictors
        ],
        reading=table.reading(predictors).lines(),
    )


def _describe_column(predictor: Predictor, cells: pd.Series) -> dict[str, Any]:
    column = predictor.typed(cells)
    is_number = predictor.levels is None
    row = {
        "predictor": predictor.name,
        "kind": "number" if is_number else f"{column.nunique()} levels",
        "gaps": int(column.isna().sum()),
    }
    if is_number and column.count():
        row |= {"minimum": column.min(), "median": column.median(), "maximum": column.max()}
    return row


def _censored(table: Table) -> list[str]:
    """Return a note for each of the first few statuses that count as censored by default."""
    if not table.question.event:
        return []
    values = status.other_values(table.statuses, table.question)
    return [
        f"Status {value} counts as censored, in {table.statuses[value]:,} rows."
        for value in values[:5]
    ]


def support(
    records: Records, outcome: Sequence[str] | None = None, folds: int = 3, periods: int = 6
) -> pd.DataFrame:
    """Try each analysis's cohort and split as its chapters do: ``supported``, or the ``reason``."""
    records = replace(records, variables=records.variables[:1])  # same cohorts, small tensors
    cohort = cache(partial(windows, records))

    def survival() -> None:
        scorable_folds(monthly_rows(records, outcome), folds)

    def by_period() -> None:
        splits.by_period(cohort("mortality").patients)
        if "all" in scorable_splits(cohort("mortality"), max(periods, 1)):
            raise Unsupported("The periods of care have too few deaths to train and test on.")

    def by_race() -> None:
        scorable_splits(cohort("mortality"), 0)
        if cohort("mortality").patients.race.nunique() < 2:
            raise Unsupported("These records have no race, or only one.")

    trials = {"survival": survival, "by_period": by_period, "by_race": by_race}
    table = []
    for name, chapters in CHAPTERS.items():
        try:
            if name in trials:
                trials[name]()
            else:
                scorable_splits(cohort(name), periods)
            reason = ""
        except Unsupported as error:
            reason = str(error)
        table.append((name, chapters, not reason, reason))
    return pd.DataFrame(table, columns=["analysis", "chapters", "supported", "reason"])


def _describe(format_name: str, records: Records, task: Task, folds: int, periods: int) -> Report:
    counts = coverage(records)
    unmapped = counts[~counts.mapped & (counts.patients >= MIN_PATIENTS_TO_PRINT)].head(MAX_LISTED)
    events = int(records.query("SELECT count(*) FROM events").iloc[0, 0])
    if not events:
        causes = "; ".join(left_out(records).reason) or "the tables have no rows"
        return Report(format_name, [Problem(f"there are no usable events ({causes})")])
    cohort, obstacles = _cohort(records, task)
    # The analyses are those of the papers, which a run on the user's own question leaves out.
    asks_own_question = bool(task.given().keys() - {"outcome"})
    if not task.given() and not cohort["patients"] and records.stays is not None:
        obstacles = [
            "The cohort above is that of the survival paper, which needs months of visits. ICU "
            "stays do not need it: the analyses say which tasks these records support.",
            *obstacles,
        ]
    chapters = []
    if not asks_own_question:
        chapters = support(records, task.outcome, folds, periods).to_dict("records")
    return Report(
        format_name,
        patients=len(records.patients),
        events=events,
        stays=0 if records.stays is None else len(records.stays),
        notes=[*obstacles, *records.notes, *_unknown_units(records)],
        coverage=counts[counts.mapped].drop(columns="mapped").to_dict("records"),
        unmapped=unmapped.drop(columns="mapped").to_dict("records"),
        left_out=left_out(records).to_dict("records"),
        chapters=chapters,
        cohort=cohort,
        conflicts=records.conflicts,
        unused=records.unused,
        skipped=records.skipped,
    )


def _unknown_units(records: Records) -> list[str]:
    assert records.discarded is not None
    units = catalogue.conversions().groupby("name").unit.agg(", ".join)
    rows = records.discarded[records.discarded.reason == "unknown unit"]
    return [
        f"Values of {name} in the unknown unit {unit[:20]!r} are left out. It takes {units[name]}; "
        f"code_map can fix a code's unit with {name}@unit."
        for name, unit in zip(rows.code, rows.unit, strict=True)
    ][:MAX_LISTED]
