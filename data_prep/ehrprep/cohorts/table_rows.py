"""The rows of a table that have a patient and an outcome, and an account of the others."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ehrprep.cohorts import table_columns
from ehrprep.cohorts.outcomes import Truth
from ehrprep.cohorts.table_columns import find, where
from ehrprep.errors import DataError
from ehrprep.problems import Unreadable
from ehrprep.question import Question
from ehrprep.records import Attrition


class Excluded(NamedTuple):
    """How many patients have no row left: for an ``unreadable`` outcome, or else ``no_status``."""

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


def usable_rows(
    frame: pd.DataFrame,
    question: Question,
    doubts: list,
    training: bool,
    private: bool,
) -> UsableRows:
    """Read each row's patient and outcome, and drop the rows where either cannot be read.

    ``question.id`` is the frame's own spelling of that column, or None. ``doubts`` are the reader's
    problems with the file, which become the first fault.

    Raises:
        DataError: If no row is left. If it is ``private``, the message has no line or value.
    """
    attrition = Attrition(len(frame))
    outcomes = table_columns.outcomes_of(frame, question, training, attrition)
    faults = [Unreadable(doubts, "table"), *outcomes.problems] if doubts else [*outcomes.problems]
    owner, names = np.arange(len(frame)), None
    if question.id:
        owner, names = table_columns.patients_of(frame[question.id])
    nameless = (owner < 0) & attrition.kept
    if nameless.any():
        faults.append(DataError(f"The column {question.id} is empty {where(frame, nameless)}."))
    faulty = (outcomes.unreadable | nameless) & attrition.kept
    if faulty.any():
        if not (attrition.kept & ~faulty).any():
            raise table_columns.unreadable(question) if private else faults[0]
        attrition.drop("The patient or the outcome cannot be read", faulty)

    excluded, with_fault = Excluded(), np.unique(owner[faulty & ~nameless])
    truth, numbers, kept = outcomes.truth, np.arange(owner.max() + 1), attrition.kept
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
    )


def predictor_names(frame: pd.DataFrame, question: Question, used: list[str | None]) -> list[str]:
    """The columns that are neither ``used`` by the question nor ignored."""
    for name in question.schema:
        find(frame, name)
    others = {*used, *(find(frame, name) for name in question.ignore)}
    if predictors := [name for name in frame if name not in others]:
        return predictors
    raise DataError("The table has no predictors: every column is ignored or used.")
