"""A cohort that arrives as one table, with a row for each prediction."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ehrprep import question as questions
from ehrprep import splits
from ehrprep.cohort import Cohort, Truth
from ehrprep.errors import DataError, Skipped, Unsupported
from ehrprep.predictors import (
    PATIENTS_ID,
    misfits,
    refuse_unfit,
    typed,
)
from ehrprep.question import Declared, Question
from ehrprep.records import Attrition
from ehrprep.roles import find, outcomes_of, patients_of, unreadable, where
from ehrprep.sources.findings import Unreadable
from ehrprep.sources.given import as_frame
from ehrprep.sources.options import Options

_LEFT_OUT = "Some rows could not be read, and were left out."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Table(Cohort):
    """The rows of a ``frame``, in its order. `Cohort.from_table` makes one.

    It keeps its cells as they were given, and says nothing of them until it is `vetted`. A private
    fit never asks for that, so no one patient decides how a column is read, or whether there is
    a model. ``notes`` say what was assumed, and ``skipped`` gives the lines of what could not be
    read, so it is not to be shared.
    """

    frame: pd.DataFrame
    predictors: tuple[str, ...]
    owner: np.ndarray  # each row's patient
    outcomes: Truth
    times: dict[str, float]
    notes: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    faults: tuple[DataError, ...] = ()
    unread: int = 0  # patients who were dropped for one of the faults
    unicode: bool = True  # false if its file's encoding had to be told from the cells
    training: bool = True  # false if the predictors are a fitted model's
    screen: bool = True
    checked: bool = False
    together: bool = False  # whether a model gets each patient's rows as one unit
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
        options: Options | None = None,
        screen: bool = True,
        private: bool = False,
    ) -> Self:
        """The cohort that answers ``question``, or with a question of no outcome, its rows alone.

        A row whose patient or outcome cannot be read is dropped, and kept as a fault. Given a
        model's ``predictors``, other columns are left alone. Without ``screen``, `vetted` lets a
        predictor be an identifier or give the outcome away. If it is ``private``, an error has no
        line, count or value.
        """
        if (
            wrong := set(question.given())
            - set(questions.OF_TABLES)
            - {"outcome", "competing", "horizons"}
        ):
            raise DataError(f"{min(wrong)} is for a folder of records, and these data are a table.")
        frame = as_frame(table, question, predictors, options, private)
        skipped, doubts = (frame.attrs.pop(name, []) for name in ("left_out", "doubts"))
        unicode = frame.attrs.pop("unicode", True)
        faults: list[DataError] = [Unreadable(doubts, "table")] if doubts else []
        training, notes = predictors is None, [_LEFT_OUT] * bool(skipped)
        needed = training or private
        identifier = find(frame, question.id or "patient_id", bool(question.id) and needed)
        if question.id and not identifier:
            notes.append(f"There is no column {question.id}, so each row counts as a patient.")
        cohort = Attrition(len(frame))
        truth, used, faulty = outcomes_of(frame, question, training, cohort, faults)
        owner, names = (
            patients_of(frame[identifier]) if identifier else (np.arange(len(frame)), None)
        )
        if (nameless := (owner < 0) & cohort.kept).any():
            faults.append(DataError(f"The column {identifier} is empty {where(frame, nameless)}."))
        if (faulty := (faulty | nameless) & cohort.kept).any():
            if not (cohort.kept & ~faulty).any():
                raise unreadable(question) if private else faults[0]
            cohort.drop("The patient or the outcome cannot be read", faulty)
        unread = 0
        if not (kept := cohort.kept).all():
            unread = len(np.setdiff1d(owner[faulty & ~nameless], owner[kept]))
            frame, truth = frame[kept], truth.at(kept)
            owner, left = pd.factorize(owner[kept])
            names = names if names is None else names[left]
        if names is None:
            names = pa.array(owner + 1).cast(pa.string()).to_numpy(zero_copy_only=False)

        if predictors is None:
            for name in question.schema:
                find(frame, name)
            unused = {identifier, *used, *(find(frame, name) for name in question.ignore)}
            predictors = [name for name in frame if name not in unused]
            if not predictors:
                raise DataError("The table has no predictors: every column is ignored or used.")
        else:
            frame = frame.rename(columns={find(frame, it): it for it in predictors}, copy=False)
        found = cls(
            name="own",
            task="outcome",
            public=False,
            simulated=False,
            dropped=cohort.table(),
            patients=pd.DataFrame({"patient_id": names, "split": None}),
            question=question.model_copy(update={"id": identifier}),
            population="the rows of a table",
            frame=frame,
            predictors=tuple(predictors),
            owner=owner,
            outcomes=truth,
            times=questions.horizons(question.horizons, in_years=False),
            notes=tuple(notes),
            skipped=tuple(map(str, skipped)),
            faults=tuple(faults),
            unread=unread,
            unicode=unicode,
            training=training,
            screen=screen,
        )
        return found.by(question.horizons) if training and question.time else found

    def vetted(self) -> Self:
        """The same cohort, with notes on its cells. It reads them exactly, and warns of each note.

        Raises:
            DataError: Naming the column and the cause, if the table cannot answer the question.
        """
        if self.checked:
            return self
        self.require_readable()
        notes, skipped, (label, _, competing) = [], list(self.skipped), self.truth
        asked, schema = bool(self.question.event or self.question.label), self.schema
        for name in self.predictors if self.training else ():
            if (lost := misfits(self.frame[name], schema.get(name))).any():
                cause = "do not fit its schema" if name in schema else "are not numbers"
                notes.append(f"Some cells of the column {name} {cause}, and count as gaps.")
                skipped.append(f"A cell of {name} counts as a gap {where(self.frame, lost)}.")
        if self.question.competing and competing is not None and not competing.any():
            notes.append(
                "No row has a competing event. If they have other values here, give those."
            )
        if asked and self.training and 0 < label.sum() < splits.MIN_EVENTS:
            notes.append(f"With fewer than {splits.MIN_EVENTS} events, no model can be trusted.")
        notes = [*self.notes, *notes]
        for note in [*skipped, *notes[bool(self.skipped) :]]:
            warnings.warn(note, Skipped, stacklevel=3)
        cohort = replace(self, notes=tuple(notes), skipped=tuple(skipped), checked=True)
        if asked:
            self.require_events()
        if asked and self.training:
            cohort._require_follow_up()
            unsure = (self.typed(it) for it in self.predictors if self.screen and it not in schema)
            refuse_unfit(unsure, self.truth, next(iter(self.horizons.values()), None))
        return cohort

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
        known = {find(self.frame, it or "", False) for it in (asked.label, asked.time, asked.event)}
        named = [it for it in self.frame if PATIENTS_ID.fullmatch(it.strip())]
        named = [it for it in named if it not in known and it not in self.schema]
        if not asked.id and (column := id or next(iter(named), None)):
            raise DataError(
                f"No id is given, so the guarantee would be for a row and not a patient. Give the "
                f"patient's column, such as {column}, as id."
                + " If that is no identifier, give its kind in schema."
                * (not id)
            )

    def by(self, horizons: Iterable[Any]) -> Self:
        """The same cohort at other ``horizons``; given none, at the median time of an event."""
        label, duration, _ = self.truth
        assert duration is not None
        choices = duration[label == 1], duration[duration > 0], [1]
        medians = (float(np.median(times)) for times in choices if len(times))
        times = questions.horizons(list(horizons), in_years=False) or {
            f"{(middle := next(filter(None, medians))):g}": middle
        }
        cohort = replace(self, times=times)
        cohort._require_follow_up()
        return cohort

    def _require_follow_up(self) -> None:
        if self.checked and (duration := self.truth.duration) is not None:
            if not duration.any():
                raise DataError(f"Every time in the column {self.question.time} is zero.")
            require_follow_up(self.times, duration.max(), self.question.time)

    def by_patient(self) -> Self:
        """The rows as a private fit reads them: each patient's side by side, and as one unit."""
        in_order = (np.diff(self.owner) >= 0).all()
        cohort = self if in_order else self._rows(np.argsort(self.owner, kind="stable"))
        return replace(cohort, together=True, checked=False, chosen=None)

    def firsts(self) -> Self:
        """Each patient's first row alone."""
        return self._rows(self.headline)

    @property
    def headline(self) -> np.ndarray:
        """Each patient's first row. Patients are numbered in the order of those."""
        return np.flatnonzero(np.diff(np.maximum.accumulate(self.owner), prepend=-1))

    def _rows(self, rows: np.ndarray) -> Self:
        frame, truth = self.frame.iloc[rows], self.truth.at(rows)
        return replace(self, frame=frame, owner=self.owner[rows], outcomes=truth, chosen=None)

    @cached_property
    def schema(self) -> dict[str, Declared]:
        """The question's, by the table's own spelling of each column."""
        return {find(self.frame, name, False): it for name, it in self.question.schema.items()}

    def typed(self, name: str) -> pd.Series:
        """A predictor as numbers or as words, by all its cells."""
        return typed(self.frame[name], self.schema.get(name))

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
            raise Unsupported(f"Every row of the column {column} is the outcome.")

    def column(self, name: str) -> pd.Series:
        return self.frame[find(self.frame, name)]


def require_follow_up(times: dict[str, float], longest: float, column: str | None) -> None:
    """Refuse a horizon that nobody was followed to."""
    for name, time in times.items():
        if time > longest * (1 + 1e-9):
            about = f"about {float(f'{longest:.2g}'):g}"
            where = f"in the column {column}, {about}. Horizons are in that column's unit"
            where = where if column else f"that the model saw, {about} years"
            raise DataError(f"The horizon {name} is past the longest follow-up {where}.")
