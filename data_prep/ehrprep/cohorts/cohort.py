"""A cohort: patients, what was known of them, and what became of them. The simplest is a table."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ehrprep import question as questions
from ehrprep import splits
from ehrprep.cohorts import layouts, status, table_columns
from ehrprep.cohorts.design import Scales
from ehrprep.cohorts.entry import holds_dates
from ehrprep.cohorts.outcomes import Labels, Truth
from ehrprep.cohorts.predictors import Predictor, declared_levels
from ehrprep.cohorts.reading import Reading
from ehrprep.cohorts.table_columns import find, where
from ehrprep.cohorts.table_rows import Excluded, predictor_names, usable_rows
from ehrprep.cohorts.unfit import refuse_unfit
from ehrprep.cohorts.values import as_numbers, compact
from ehrprep.errors import DataError, Skipped, Unsupported, suggest
from ehrprep.files.ambiguous_formats import CellOptions
from ehrprep.files.given import as_frame
from ehrprep.question import Declared, Question
from ehrprep.records import YEAR, Protocol

_LEFT_OUT = "Some lines of the file are not patients, and were left out."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cohort(ABC):
    """The patients of an analysis, with one row for each prediction to be made.

    Make one from a table with `from_table`, or from records with `ehrprep.task.Task`.

    Attributes:
        name: The name of the data in results. It affects nothing else.
        task: The name of the question in results.
        public: Whether the data are known to be open or ``simulated``.
        dropped: Who was left out. Each row has a ``step`` of the selection, and the numbers
            ``dropped`` and ``remaining``.
        patients: A table with one row for each patient, and the column ``patient_id``.
        question: The outcome to predict, and its horizons.
        population: The kind of patient, in words. Like ``protocol``, which is set for stays in
            intensive care, it does not depend on any patient's data.
        source: The file or folder that the cohort was read from, which chooses its default ledger.
        released: The centre and spread of each variable outside the catalogue that a private fit
            has found. Those variables then count as declared.
        input_names: The name in the data's dictionaries of each variable and code, keyed by the
            name that a model uses.
    """

    name: str
    task: str
    public: bool
    simulated: bool
    dropped: pd.DataFrame
    patients: pd.DataFrame
    question: Question
    population: str = ""
    protocol: Protocol | None = None
    classes: tuple[str, ...] = ("no", "yes")
    chosen: np.ndarray | None = None  # a mask of the rows to score, instead of the usual ones
    source: Path | None = None
    released: Scales | None = None
    input_names: dict[str, str] = field(default_factory=dict)
    limits_horizons: ClassVar[bool] = False  # whether no horizon may pass its longest follow-up

    @staticmethod
    def from_table(table: pd.DataFrame | str | Path, **question: Any) -> "Table":
        """Make a cohort from a table that has one row for each prediction.

        Args:
            table: A DataFrame or a file. Its columns may hold numbers or categories, and may have
                missing values.
            question: The arguments below. Give ``time`` and ``event``, or else ``label``. For a
                file, ``options=`` passes settings to its reader.

        Raises:
            DataError: If the table cannot be read, or lacks a column. Faults in single cells are
                reported later, by a fit or an evaluation, because a private one must not reveal
                them.
        """
        options = question.pop("options", None)
        return Table.as_given(table, Question.of(**question), options=options)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.task!r})"

    @property
    @abstractmethod
    def patient(self) -> np.ndarray:
        """Each row's position in ``patients``."""

    @property
    @abstractmethod
    def truth(self) -> Truth:
        """What became of every row."""

    @property
    @abstractmethod
    def horizons(self) -> dict[str, float]:
        """The times by which risk is asked for, by name, with the main one first."""

    @abstractmethod
    def subset(self, patients: np.ndarray) -> Self:
        """The rows of the patients in a boolean mask."""

    @abstractmethod
    def without(self, variable: str) -> Self:
        """The same rows, as if a variable or code had never been recorded."""

    @abstractmethod
    def require_events(self) -> None:
        """Refuse a cohort whose risk cannot be learned. It reads exact counts."""

    @property
    def scored(self) -> np.ndarray:
        """The rows that are predicted and scored."""
        return self._usual_rows() if self.chosen is None else np.flatnonzero(self.chosen)

    @property
    def row_labels(self) -> pd.Index | None:
        """The user's own labels of the scored rows, if they have any."""
        return None

    @property
    def weights(self) -> np.ndarray | None:
        """Each row's sampling weight, which is positive. None if all rows count the same."""
        return None

    @property
    def headline(self) -> np.ndarray:
        """Each patient's first row: the one choice that needs no look at the future."""
        # Patients are numbered in the order of their first rows.
        return np.flatnonzero(np.diff(np.maximum.accumulate(self.patient), prepend=-1))

    @property
    def labels(self) -> Labels:
        """Each row's label: its class or, if it has a time, the event by the main horizon."""
        return self.truth.by(next(iter(self.horizons.values()), None))

    def asking(self, horizons: list[str]) -> Self:
        """The same rows, with a question that names these ``horizons``."""
        return replace(self, question=self.question.model_copy(update={"horizons": horizons}))

    def _usual_rows(self) -> np.ndarray:
        return np.arange(len(self.patient))

    def _chosen_among(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.chosen is None else self.chosen[rows]

    def at(self, rows: np.ndarray) -> Self:
        """The same cohort, with the numbered rows as those to score."""
        return replace(self, chosen=np.isin(np.arange(len(self.patient)), rows))

    def split(self) -> tuple[Self, Self]:
        """Training and test patients: the source's own sets, or about 80:20 by identifier."""
        split = splits.holdout(self.patients)
        return self.subset(split.development), self.subset(split.test)

    def column(self, name: str) -> pd.Series:
        """Each row's value of a column that can group the patients."""
        groups = self.patients.columns.drop("patient_id")
        if name not in groups:
            raise DataError(f"There is no column {name} to group by. {suggest(name, groups)}")
        return self.patients[name].iloc[self.patient]

    def summary(self) -> dict[str, Any]:
        """The counts of ``patients``, ``rows`` and ``events``, and who was left out.

        ``dropped`` and ``steps`` describe the exclusions. If the question has a horizon, only the
        events by the main horizon are counted.
        """
        rows, (label, duration, _) = self.scored, self.truth
        events = label[rows] == 1
        if duration is not None and self.question.horizons:
            events &= duration[rows] <= next(iter(self.horizons.values()))
        counts = {"patients": len(self.patients), "rows": len(rows), "events": int(events.sum())}
        return counts | {"dropped": reasons(self.dropped), "steps": self.dropped.to_dict("records")}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Table(Cohort):
    """The rows of a ``frame``, in its order. `Cohort.from_table` makes one.

    It keeps its cells as they were given, and says nothing of them until it is `vetted`. A private
    fit never asks for that, so no one patient decides how a column is read, or whether there is
    a model.

    Attributes:
        owner: Each row's position in ``patients``. Their column ``unreadable`` marks those who
            lost some of their rows to the ``faults``.
        statuses: How many rows of the table as it was given have each word of the status.
        layout: Sentences on how the file is laid out. They depend on no patient.
        skipped: The lines of what could not be read. It is not to be shared.
        faults: What an exact reading refuses.
        unicode: False if the file's encoding had to be told from its cells.
        training: False if the predictors are a fitted model's.
        settled_date_order: How to read 01/02/2024, if that had to be told from the cells.
        has_own_horizons: False if, given an entry, they and their unit were told from the cells.
    """

    frame: pd.DataFrame
    predictors: tuple[str, ...]
    owner: np.ndarray
    outcomes: Truth
    times: dict[str, float]
    statuses: pd.Series
    layout: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    faults: tuple[DataError, ...] = ()
    excluded: Excluded = Excluded()  # noqa: RUF009
    has_other_lines: bool = False
    unicode: bool = True
    training: bool = True
    screen: bool = True
    checked: bool = False
    settled_date_order: str | None = None
    has_own_horizons: bool = True
    limits_horizons = True
    length: ClassVar[int] = 1  # a row is one look, like a window of this length

    @classmethod
    def of(cls, table: pd.DataFrame | str | Path, question: Question, **more: Any) -> Self:
        """`as_given`, and then `vetted`."""
        return cls.as_given(table, question, **more).vetted()

    @classmethod
    def as_given(
        cls,
        table: pd.DataFrame | str | Path,
        question: Question,
        predictors: Sequence[str] | None = None,
        options: CellOptions | None = None,
        screen: bool = True,
        private: bool = False,
    ) -> Self:
        """The cohort that answers ``question``, or with a question of no outcome, its rows alone.

        A row whose patient or outcome cannot be read is dropped, and kept as a fault. Given a
        model's ``predictors``, other columns are left alone. Without ``screen``, `vetted` lets a
        predictor be an identifier or give the outcome away. If it is ``private``, an error has no
        line, count or value.
        """
        allowed = {*questions.OF_TABLES, "outcome", "competing", "horizons"}
        if wrong := set(question.given()) - allowed:
            raise DataError(f"{min(wrong)} is for a folder of records, and these data are a table.")
        frame = as_frame(table, question, predictors, options, private)
        of_file, frame.attrs = frame.attrs, {}
        training = predictors is None
        must_have_id = bool(question.id) and (training or private)
        identifier = find(frame, question.id or "patient_id", must_have_id)
        layout = list(of_file.get("said", ()))
        if question.id and not identifier:
            layout.append(f"There is no column {question.id}, so each row counts as a patient.")

        weight = find(frame, question.weight, required=training) if question.weight else None
        if question.weight and not weight:
            layout.append(f"There is no column {question.weight}, so all rows count the same.")
        question = question.model_copy(update={"id": identifier, "weight": weight})

        # Horizons with a unit say that the times are dates. Without any, the cells must tell.
        has_own_horizons = bool(question.horizons) or not question.entry
        if not has_own_horizons and holds_dates(frame[find(frame, question.entry or "")]):
            question = question.model_copy(update={"horizons": ["1d"]})
        doubts, date_order = of_file.get("doubts", []), options.date_order if options else None
        rows = usable_rows(frame, question, doubts, training, private, date_order)
        if question.dated and not has_own_horizons:
            days = max(round(YEAR * _median_time(rows.truth)), 1)
            question = question.model_copy(update={"horizons": [f"{days}d"]})
        frame = rows.frame
        if predictors is None:
            predictors = predictor_names(
                frame,
                question,
                [identifier, weight, *rows.outcome_columns],
            )
        else:
            frame = frame.rename(columns={find(frame, it): it for it in predictors}, copy=False)
        is_path = isinstance(table, str | os.PathLike)
        cohort = cls(
            name="own",
            task="outcome",
            public=False,
            simulated=False,
            source=Path(table).expanduser().resolve() if is_path else None,
            dropped=rows.dropped,
            patients=rows.patients,
            question=question,
            population="the rows of a table",
            frame=frame,
            predictors=tuple(predictors),
            owner=rows.owner,
            outcomes=rows.truth,
            times=questions.horizons(question.horizons, question.dated, not question.dated),
            statuses=rows.statuses,
            layout=tuple(layout),
            skipped=tuple(map(str, of_file.get("left_out", ()))),
            has_other_lines=bool(of_file.get("left_out")),
            faults=rows.faults,
            excluded=rows.excluded,
            unicode=of_file.get("unicode", True),
            training=training,
            screen=screen,
            settled_date_order=rows.settled_date_order,
            has_own_horizons=has_own_horizons,
        )
        return cohort.by(question.horizons) if training and question.time else cohort

    def vetted(self, columns: Sequence[Predictor] = ()) -> Self:
        """The same cohort, after an exact reading of its cells. It warns of the lines ``skipped``.

        ``columns`` are those of `learn_predictors`, if the caller has them already.

        Raises:
            DataError: Naming the column and the cause, if the table cannot answer the question.
        """
        if self.checked:
            return self
        self.require_readable()
        columns = (columns or self.learn_predictors()) if self.training else ()
        skipped = (*self.skipped, *self._unusable_cells(columns))
        for note in skipped:
            warnings.warn(note, Skipped, stacklevel=3)
        cohort = replace(self, skipped=skipped, checked=True)
        if self.has_outcome:
            self.require_events()
            self._require_layout()
        if self.has_outcome and self.training:
            cohort._require_follow_up()
            unsure = [each for each in columns if self.is_screened(each.name)]
            typed = (each.typed(self.cells(each.name)) for each in unsure)
            refuse_unfit(typed, self.truth, next(iter(self.horizons.values()), None))
        return cohort

    def is_screened(self, name: str) -> bool:
        """Whether a column may be refused for what it seems to be."""
        return self.screen and name not in self.schema and not self._is_entry(name)

    def _is_entry(self, name: str) -> bool:
        return name == find(self.frame, self.question.entry or "", required=False)

    def possible_entries(self) -> list[str]:
        """The columns that could be an entry which the question fails to name, ignored or not."""
        asked = self.question
        if asked.entry or not asked.time:
            return []
        named = {find(self.frame, it or "", False) for it in (asked.time, asked.event, asked.id)}
        return [name for name in self.frame if name not in named and self.is_screened(name)]

    def _require_layout(self) -> None:
        """Refuse a table that needs an entry or a weight, by an exact reading."""
        self._refuse_sampling_weights()
        time, name = self.truth.duration, self.question.time
        if time is None or name is None or self.question.entry:
            return
        layouts.refuse_entry(self.frame[self.possible_entries()], time, self.owner, name)
        if self.times:
            layouts.refuse_day_numbers(time, next(iter(self.times.values())), name)

    def _refuse_sampling_weights(self) -> None:
        if self.training:
            layouts.refuse_sampling_weights(set(self.predictors) - set(self.schema))

    def _unusable_cells(self, columns: Sequence[Predictor]) -> Iterator[str]:
        """Where each column has cells that count as missing values, though they are filled in."""
        for predictor in columns:
            cells, declared = self.cells(predictor.name), self.schema.get(predictor.name)
            if predictor.levels is None:
                lost = predictor.unusable(cells)
            elif declared and declared.levels:
                lost = Predictor("", declared_levels(declared)).new_levels(cells)
            else:
                continue
            if declared and lost.sum() > cells.count() / 2:
                raise DataError(f"Most of the column {predictor.name} does not fit its schema.")
            if lost.any():
                place = where(self.frame, lost)
                yield f"A cell of {predictor.name} counts as a missing value {place}."

    def learn_predictors(self) -> tuple[Predictor, ...]:
        """How to read each predictor, from all its cells. No private model may rest on this."""
        columns, firsts = [], self.headline
        label = self.labels.label[firsts]
        for name in self.predictors:
            usual = Declared(kind="number") if self._is_entry(name) else None
            predictor = Predictor.of(self.cells(name), self.schema.get(name, usual))
            if self.may_be_numbered(name):
                predictor = predictor.numbered_if_unordered(self.cells(name), firsts, label)
            columns.append(predictor)
        return tuple(columns)

    def may_be_numbered(self, name: str) -> bool:
        """Whether it is left to the data to say if a column's numbers only name levels."""
        return not (self._is_entry(name) or self.schema.get(name, Declared()).stated)

    def reading(self, columns: Sequence[Predictor]) -> Reading:
        """What is understood of the table when its predictors are read as ``columns``.

        It reads the cells exactly.
        """
        remarks = [*self.layout, *([_LEFT_OUT] if self.has_other_lines else [])]
        if self.settled_date_order:
            first = self.settled_date_order.removesuffix("_first")
            remarks.append(f"Dates such as 01/02/2024 are read with the {first} first.")
        for predictor in columns:
            remarks += predictor.how_read(self.cells(predictor.name))
        statements, events = [], None
        if self.has_outcome:
            label, _, competing = self.truth
            events = int(label.sum())
            statements = self.statements(status.counted_sentence(self.statuses, self.question))
            if self.question.competing and competing is not None and not competing.any():
                remarks.append(
                    "No row has a competing event. If they have other values here, give those."
                )
            if self.training and events < splits.MIN_EVENTS:
                remarks.append(
                    f"With fewer than {splits.MIN_EVENTS} events, no model can be trusted."
                )
        return Reading(
            patients=len(self.patients),
            rows=len(self.frame),
            events=events,
            left_out=reasons(self.dropped),
            statements=tuple(statements),
            remarks=tuple(remarks),
        )

    def statements(self, of_status: str) -> list[str]:
        """What the question means in this table, given the sentence on its status."""
        asked, lines = self.question, [of_status]
        if asked.time and self.times:
            main, *others = self.times
            line = f"The horizon is {main}"
            if not asked.dated:
                line += f", in the unit of the column {asked.time}"
            if not (asked.horizons and self.has_own_horizons):
                line += ". None was given, so it is about the median time of an event"
            lines.append(f"{line}; the others are {', '.join(others)}." if others else f"{line}.")
        if asked.entry:
            lines.append(
                f"Each row is followed from its {asked.entry} to its patient's next event, or "
                "until her rows end or break off. Horizons count from that entry."
            )
        if asked.weight:
            lines.append(f"Each row counts in proportion to its {asked.weight}.")
        if asked.id:
            return [*lines, f"Rows that share {asked.id} are one patient."]
        return [*lines, "No id is given, so each row counts as a patient."]

    @property
    def has_outcome(self) -> bool:
        """Whether its question names an outcome. Rows that are only to be predicted have none."""
        return bool(self.question.event or self.question.label)

    def at_times(self, horizons: dict[str, float]) -> Self:
        """The same rows, as if the question named a fitted model's ``horizons``."""
        asked = self.question.model_copy(update={"horizons": list(horizons)})
        return replace(self, question=asked, times=horizons)

    def naming_censored(self, values: Iterable[str]) -> Self:
        """The same rows, with these ``values`` as the question's ``censored``."""
        return replace(self, question=self.question.model_copy(update={"censored": list(values)}))

    def require_readable(self) -> None:
        """Raise the first of the faults."""
        for fault in self.faults:
            raise fault

    def require_private(self, id: str | None = None) -> None:
        """Refuse what a guarantee would misstate. A model with an ``id`` needs one here too."""
        if not self.unicode:
            raise DataError(
                "A private fit or evaluation needs Unicode: save the file as CSV UTF-8."
            )
        asked = self.question
        if asked.weight:
            raise DataError(
                f"A private fit or evaluation takes no weight, such as {asked.weight}. Its noise "
                "must hide the patient with the largest weight, which would drown all the others. "
                "Without epsilon, weights are used."
            )
        if not self.has_own_horizons:
            raise DataError(
                "With entry, a private fit needs horizons in its question: as 30d or 5y if the "
                "times are dates, and otherwise in their unit."
            )
        if self.settled_date_order:  # ambiguous too, or one patient's date would decide
            raise table_columns.unreadable(asked)
        self._refuse_sampling_weights()
        layouts.refuse_entry_by_name(self.possible_entries(), asked.time or "")
        if asked.id:
            return
        known = {find(self.frame, it or "", False) for it in (asked.label, asked.time, asked.event)}
        suspects = [
            name
            for name in self.frame
            if name not in (*known, *self.schema)
            and table_columns.may_name_patients(name, ignored=name not in self.predictors)
        ]
        suspects.sort(key=lambda name: not table_columns.may_name_patients(name, ignored=False))
        if column := id or next(iter(suspects), None):
            remedy = "" if id else " If that is no identifier, give its kind in schema."
            raise DataError(
                "No id is given, so the guarantee would be for a row and not a patient. Give the "
                f"patient's column, such as {column}, as id.{remedy}"
            )

    def by(self, horizons: Iterable[Any]) -> Self:
        """The same cohort at other ``horizons``; given none, at the median time of an event."""
        dated = self.question.dated
        times = questions.horizons(list(horizons), in_years=dated, bare=not dated)
        if not times:
            middle = _median_time(self.truth)
            times = {f"{middle:g}": middle}
        cohort = replace(self, times=times)
        cohort._require_follow_up()
        return cohort

    def _require_follow_up(self) -> None:
        if self.checked and (duration := self.truth.duration) is not None:
            if not duration.any():
                raise DataError(f"Every time in the column {self.question.time} is zero.")
            require_follow_up(self.times, duration.max(), self.question.unit_column)

    def by_patient(self) -> Self:
        """The rows as a private fit reads them: each patient's side by side, and none vetted."""
        in_order = (np.diff(self.owner) >= 0).all()
        cohort = self if in_order else self._rows(np.argsort(self.owner, kind="stable"))
        return replace(cohort, checked=False, chosen=None)

    def firsts(self) -> Self:
        """Each patient's first row alone."""
        return self._rows(self.headline)

    @property
    def row_labels(self) -> pd.Index:
        return self.frame.index[self.scored]

    @property
    def weights(self) -> np.ndarray | None:
        return as_numbers(self.column(self.question.weight)) if self.question.weight else None

    def asking(self, horizons: list[str]) -> Self:
        asked = self.question.model_copy(update={"horizons": horizons})
        return replace(self.by(horizons), question=asked)

    def _rows(self, rows: np.ndarray) -> Self:
        frame, truth = self.frame.iloc[rows], self.truth.at(rows)
        return replace(self, frame=frame, owner=self.owner[rows], outcomes=truth, chosen=None)

    @cached_property
    def schema(self) -> dict[str, Declared]:
        """The question's, by the table's own spelling of each column."""
        return {find(self.frame, name, False): it for name, it in self.question.schema.items()}

    @property
    def patient(self) -> np.ndarray:
        return self.owner

    @property
    def truth(self) -> Truth:
        return self.outcomes

    @property
    def horizons(self) -> dict[str, float]:
        return self.times

    def subset(self, patients: np.ndarray) -> Self:
        patients = splits.as_mask(patients, len(self.patients))
        rows = patients[self.owner]
        return replace(
            self,
            patients=self.patients[patients].reset_index(drop=True),
            frame=self.frame[rows],
            owner=(np.cumsum(patients) - 1)[self.owner[rows]],
            outcomes=self.outcomes.at(rows),
            chosen=self._chosen_among(rows),
        )

    def without(self, variable: str) -> Self:
        return replace(self, frame=self.frame.assign(**{variable: np.nan}))

    def require_events(self) -> None:
        column, label = self.question.event or self.question.label, self.truth.label
        if not label.any():
            sought = " or ".join(self.question.outcome or ["1, true or yes"])
            raise Unsupported(
                f"There are no events: the column {column} is never {sought}. If another value is "
                "the event, give it as outcome."
            )
        if self.truth.duration is None and label.all():
            weight = self.question.weight
            among = f", of those whose {weight} is not zero" if weight else ""
            raise Unsupported(f"Every row of the column {column} is the outcome{among}.")

    def column(self, name: str) -> pd.Series:
        return self.frame[find(self.frame, name)]

    def cells(self, name: str) -> pd.Series:
        """`column`, made `compact` once for all who read it."""
        if name not in self._compacted:
            self._compacted[name] = compact(self.column(name))
        return self._compacted[name]

    @cached_property
    def _compacted(self) -> dict[str, pd.Series]:
        return {}


def _median_time(truth: Truth) -> float:
    """The median time of an event; or if that is zero or unknown, of any row's follow-up."""
    label, duration, _ = truth
    assert duration is not None
    for times in (duration[label == 1], duration[duration > 0]):
        if len(times) and np.median(times) > 0:
            return float(np.median(times))
    return 1.0


def require_follow_up(times: dict[str, float], longest: float, column: str | None) -> None:
    """Refuse a horizon that nobody was followed to."""
    for name, time in times.items():
        if time > longest * (1 + 1e-9):
            about = f"about {float(f'{longest:.2g}'):g}"
            where = f"that the model saw, {about} years"
            if column:
                where = f"in the column {column}, {about}. Horizons are in that column's unit"
            raise DataError(f"The horizon {name} is past the longest follow-up {where}.")


def reasons(dropped: pd.DataFrame) -> dict[str, int]:
    """How many each filter of a table of attrition dropped, if any."""
    return {step: int(n) for step, n in zip(dropped.step, dropped.dropped, strict=True) if n}
