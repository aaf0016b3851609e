"""Finding a table's columns, and reading from them each row's patient and outcome."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ehrprep.cohorts import status
from ehrprep.cohorts.outcomes import Truth
from ehrprep.cohorts.values import LARGEST, as_levels, as_numbers, coded, is_numeric
from ehrprep.errors import DataError, suggest
from ehrprep.question import Question, spelled
from ehrprep.records import Attrition

_PERSON = (
    "patient|pat|pt|subject|subj|participant|person|member|record|chart|case|client|individual"
    "|beneficiary|bene|enrollee|respondent|nhs|chi|medical_?record|social_?security"
)
_NUMBER = "id|identifier|key|no|nr|nbr|num|number"
_NAMES_PATIENT = re.compile(
    r"[pe]?id|mrn|ssn|empi|seqn|nhs|u?subjid|patient|subject|participant"
    rf"|({_PERSON})_?({_NUMBER}|code|name|ref|hash|uuid)"
)
_NAMES_ANYTHING = re.compile(
    rf"(.*_)?({_NUMBER}|mrn|ssn|[gu]?uid|name|surname|pseudonym|{_PERSON})\d*"
    r"|(study|hosp|hospital|unique|anon|pseudo|user|encounter|visit|sample)(id|no|num|number)"
)


class OutcomeCells(NamedTuple):
    """What a table says of its rows' outcomes.

    Attributes:
        columns: Those that hold them.
        unreadable: A mask of the rows whose time or status cannot be read.
        no_status: A mask of the rows that lack only their status.
        counts: How many rows have each word of the status.
        problems: What is wrong, by an exact reading.
    """

    truth: Truth
    columns: list[str]
    unreadable: np.ndarray
    no_status: np.ndarray
    counts: pd.Series
    problems: list[DataError]


def unreadable(question: Question) -> DataError:
    """Why many rows cannot be read, from the question alone."""
    causes = []
    if question.event or question.label:
        causes.append(f"This may be the cause. {status.not_understood(question)}")
    if question.time:
        causes.append(f"The time in the column {question.time} may be negative or not a number.")
    if question.id:
        causes.append(f"The column {question.id} may be empty.")
    return DataError(f"Many rows cannot be read; `ehrstudy check` says which. {' '.join(causes)}")


def plain(name: str) -> str:
    """A column's name, without its letter case and spaces."""
    return "_".join(name.lower().split())


def find(frame: pd.DataFrame, name: str, required: bool = True) -> Any:
    """The column of this name, whatever its letter case and spaces."""
    alike = [name] if name in frame else [each for each in frame if plain(each) == plain(name)]
    if len(alike) != 1 and required:
        raise DataError(f"The column {name} is missing. {suggest(name, frame.columns)}")
    return alike[0] if len(alike) == 1 else None


def where(frame: pd.DataFrame, faulty: Any) -> str:
    """The first of some rows: its line in a file, or else its position from 1."""
    first, *more = np.flatnonzero(faulty)
    place = f"line {frame.index[first]}" if frame.index.name == "line" else f"row {first + 1}"
    return f"in {place}" + (f" and {len(more):,} more" if more else "")


def may_name_patients(name: str, ignored: bool) -> bool:
    """Whether a column's name suggests a patient's identifier.

    The name of a predictor must say so plainly, since ``ward_id`` is a category. A column that is
    ``ignored`` is suspect if it is named like an identifier of anything.
    """
    words = status.snake_case(name)
    return bool(_NAMES_PATIENT.fullmatch(words) or (ignored and _NAMES_ANYTHING.fullmatch(words)))


def patients_of(ids: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the distinct identifiers, or -1 if it has none; and those."""
    position, values = pd.factorize(ids)
    number, names = pd.factorize(np.array([spelled(value) for value in values.tolist()], object))
    return np.append(number, -1)[position], names


def row_keys(frame: pd.DataFrame) -> np.ndarray:
    """For each row, a 64-bit hash of its own cells, by which to split a table that has no id.

    Rows that are exactly alike are told apart by their number among themselves. So if one row is
    removed, the others keep their keys, up to an exchange among rows that are exactly alike.
    """
    keys = np.zeros(len(frame), np.uint64)
    for name in sorted(frame.columns):
        keys = pd.util.hash_array(keys + _hashed(frame[name]))
    repeat = pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy(np.uint64)
    return pd.util.hash_array(keys + repeat)


def _hashed(column: pd.Series) -> np.ndarray:
    """A hash of each cell that does not depend on the column's type."""
    numbers = as_numbers(column)
    is_number = ~np.isnan(numbers)
    hashes = np.where(is_number, numbers + 0.0, np.inf).view(np.uint64)
    if not is_numeric(column):
        position, words = coded(column[~is_number])
        is_word = pd.notna(words)
        of_words = np.full(len(words), np.inf).view(np.uint64)
        of_words[is_word] = pd.util.hash_array(words[is_word])
        hashes[~is_number] = of_words[position]
    return hashes


def outcomes_of(
    frame: pd.DataFrame, question: Question, training: bool, attrition: Attrition
) -> OutcomeCells:
    """Read each row's outcome, and drop the rows that have none from ``attrition``."""
    names = question.time, question.event, question.label
    faulty, problems = np.zeros(len(frame), bool), []
    if not any(names):
        nothing = Truth(np.zeros(len(frame), np.int32))
        return OutcomeCells(nothing, [], faulty, faulty, pd.Series(dtype=int), [])
    if list(map(bool, names)) not in ([True, True, False], [False, False, True]):
        raise DataError("Name the columns time and event, or else the column label.")
    if question.label and (question.horizons or question.competing):
        raise DataError("A label has no time, so it takes no horizons and no competing events.")
    used = [find(frame, name) for name in names if name]
    statuses = status.Statuses.of(frame[used[-1]], question)

    duration = None
    if question.time:
        times = frame[used[0]]
        empty = times.isna() if is_numeric(times) else as_levels(times).isna()
        attrition.drop(f"No value of {used[0]}", empty)
        duration = np.minimum(as_numbers(times), LARGEST)
    counts = status.count_words(frame[used[-1]][attrition.kept])
    no_status = statuses.missing & attrition.kept
    attrition.drop(f"No value of {used[-1]}", statuses.missing)
    if duration is not None:
        for cause, rows in {"not a number": np.isnan(duration), "negative": duration < 0}.items():
            if (rows := rows & attrition.kept).any():
                message = f"The time in the column {used[0]} is {cause} {where(frame, rows)}."
                problems.append(DataError(message))
                faulty |= rows
    problems += status.problems(counts, question, training)
    competing = None if duration is None else statuses.competing
    truth = Truth(statuses.event.astype(np.int32), duration, competing)
    return OutcomeCells(truth, used, faulty | statuses.unreadable, no_status, counts, problems)
