"""The rows of a table that have a patient and an outcome, and an account of the others."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ehrprep.cohorts import table_columns
from ehrprep.cohorts.entry import Spells
from ehrprep.cohorts.outcomes import Truth
from ehrprep.cohorts.table_columns import OutcomeCells, find, where
from ehrprep.cohorts.values import as_numbers
from ehrprep.errors import DataError
from ehrprep.problems import Unreadable
from ehrprep.question import Question
from ehrprep.records import Attrition
from ehrprep.splits import MIN_EVENTS

SYNTHETIC_ID = "synthetic-"
"""How every identifier in a synthetic copy starts."""


class Excluded(NamedTuple):
    """How many patients have no row left: for an ``unreadable`` outcome, or else for a missing one.

    ``no_status`` counts the latter, whether it is the status or a time that is missing.
    """

    unreadable: int = 0
    no_status: int = 0


class UsableRows(NamedTuple):
    """The usable rows of a table. The fields are described in `ehrprep.cohorts.cohort.Table`.

    ``outcome_columns`` are the columns that the outcome was read from.
    """

    frame: pd.DataFrame
    patients: pd.DataFrame
    owner: np.ndarray
    truth: Truth
    statuses: pd.Series
    outcome_columns: list[str | None]
    dropped: pd.DataFrame
    faults: tuple[DataError, ...]
    excluded: Excluded
    settled_date_order: str | None


def usable_rows(
    frame: pd.DataFrame,
    question: Question,
    doubts: list,
    training: bool,
    private: bool,
    date_order: str | None,
) -> UsableRows:
    """Read each row's patient and outcome, and drop the rows where either cannot be read.

    The question's ``id`` and ``weight`` are the frame's own spellings of those columns, or None.
    ``doubts`` are the reader's problems with the file, which become the first fault.

    Raises:
        DataError: If no row is left. If it is ``private``, the message has no line or value.
    """
    attrition = Attrition(len(frame))
    outcomes = table_columns.outcomes_of(frame, question, training, attrition, date_order)
    faults = [Unreadable(doubts, "table"), *outcomes.problems] if doubts else [*outcomes.problems]
    owner, names = np.arange(len(frame)), None
    if question.id:
        owner, names = table_columns.patients_of(frame[question.id])
    nameless = (owner < 0) & attrition.kept
    if nameless.any():
        faults.append(DataError(f"The column {question.id} is empty {where(frame, nameless)}."))
    faulty = (outcomes.unreadable | nameless) & attrition.kept
    if question.weight:
        weights = as_numbers(frame[question.weight])
        for cause, rows in {
            "missing or not a number": np.isnan(weights),
            "negative": weights < 0,
        }.items():
            if (rows := rows & attrition.kept).any():
                place = where(frame, rows)
                faults.append(
                    DataError(f"The weight in the column {question.weight} is {cause} {place}.")
                )
                faulty |= rows
    if outcomes.entry is not None:
        overlaps = _overlapping(outcomes, owner, attrition.kept & ~faulty)
        if overlaps.any():
            faults.append(
                DataError(
                    f"Rows of one patient overlap: the entry in the column {question.entry} is "
                    f"before the end of the patient's previous row {where(frame, overlaps)}."
                )
            )
            faulty |= np.isin(owner, owner[overlaps]) & attrition.kept
        if _repeats_final_status(outcomes.truth, owner, attrition.kept & ~faulty):
            faults.append(
                DataError(
                    f"The column {question.event} is the same in all the rows of each patient. "
                    "With entry, it must say how each row ended: give the event only in the row "
                    "in which it happened, and mark the earlier rows as censored."
                )
            )
    if faulty.any():
        if not (attrition.kept & ~faulty).any():
            raise table_columns.unreadable(question) if private else faults[0]
        attrition.drop("The patient or the outcome cannot be read", faulty)

    truth = outcomes.truth
    if outcomes.entry is not None:
        truth = _landmarked(outcomes, owner, attrition.kept, question.dated)
    if question.weight:  # such rows still say how their patient's other rows ended
        attrition.drop("A weight of zero", weights == 0)

    excluded, with_fault = Excluded(), np.unique(owner[faulty & ~nameless])
    numbers, kept = np.arange(owner.max() + 1), attrition.kept
    if not kept.all():
        without_status = np.setdiff1d(owner[outcomes.no_status & (owner >= 0)], with_fault)
        frame, truth = frame[kept], truth.at(kept)
        owner, numbers = pd.factorize(owner[kept])
        excluded = Excluded(
            unreadable=len(np.setdiff1d(with_fault, numbers)),
            no_status=len(np.setdiff1d(without_status, numbers)),
        )

    patients = pd.DataFrame({"unreadable": np.isin(numbers, with_fault), "split": None})
    if names is None:
        row_numbers = pa.array(owner + 1).cast(pa.string())
        patients.insert(0, "patient_id", row_numbers.to_numpy(zero_copy_only=False))
        if training:
            patients["key"] = table_columns.row_keys(frame)
    else:
        patients.insert(0, "patient_id", names[numbers])
    return UsableRows(
        frame=frame,
        patients=patients,
        owner=owner,
        truth=truth,
        statuses=outcomes.counts,
        outcome_columns=list(outcomes.columns),
        dropped=attrition.table(),
        faults=tuple(faults),
        excluded=excluded,
        settled_date_order=outcomes.date_order,
    )


def _spells(outcomes: OutcomeCells, owner: np.ndarray, kept: np.ndarray) -> Spells:
    assert outcomes.entry is not None and outcomes.truth.duration is not None
    return Spells.of(owner[kept], outcomes.entry[kept], outcomes.truth.duration[kept])


def _overlapping(outcomes: OutcomeCells, owner: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """A mask of those of the ``kept`` rows that overlap the one before."""
    overlaps = np.zeros(len(owner), bool)
    if kept.any():
        overlaps[kept] = _spells(outcomes, owner, kept).overlapping()
    return overlaps


def _repeats_final_status(truth: Truth, owner: np.ndarray, kept: np.ndarray) -> bool:
    """Whether many patients have the event in several rows, and none has a row without it."""
    rows, events = np.bincount(owner[kept]), np.bincount(owner[kept], truth.label[kept])
    return bool((events > 1).sum() >= MIN_EVENTS and (events == rows)[events > 0].all())


def _landmarked(outcomes: OutcomeCells, owner: np.ndarray, kept: np.ndarray, dated: bool) -> Truth:
    """The outcomes, with those of the ``kept`` rows counted from their entry."""
    from_entry = _spells(outcomes, owner, kept).landmarked(outcomes.truth.at(kept), dated)
    position = np.maximum(np.cumsum(kept) - 1, 0)  # the other rows are about to be dropped
    return from_entry.at(position)


def predictor_names(frame: pd.DataFrame, question: Question, used: list[str | None]) -> list[str]:
    """The columns that are neither ``used`` by the question nor ignored."""
    # A synthetic copy takes the real table's question, but has none of its ignored columns.
    ids = frame.get(question.id or "", pd.Series([""]))
    is_copy = ids.dtype == object and all(str(each).startswith(SYNTHETIC_ID) for each in ids)
    ignored = [find(frame, name, required=not is_copy) for name in question.ignore]
    for name in question.schema:
        find(frame, name, required=not (is_copy and name in question.ignore))
    others = {*used, *ignored}
    if predictors := [name for name in frame if name not in others]:
        return predictors
    raise DataError("The table has no predictors: every column is ignored or used.")
