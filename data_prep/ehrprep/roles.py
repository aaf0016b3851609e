"""Finding a table's columns, and reading from them each row's patient and outcome."""

from typing import Any

import numpy as np
import pandas as pd

from ehrprep import splits
from ehrprep.cohort import Truth
from ehrprep.errors import DataError, suggest
from ehrprep.predictors import LARGEST, as_numbers, as_words
from ehrprep.question import Question, spelled
from ehrprep.records import Attrition

_STATUS = (
    "it is not 0 or 1, true or false, yes or no. Give the values of the event as outcome, and any "
    "that rule it out as competing; the rest are censored."
)
_YES, _NO = {"1", "yes", "t", "y"}, {"0", "no", "f", "n"}


def unreadable(asked: Question) -> DataError:
    """Why many rows cannot be read, from the question alone."""
    causes = [f"The column {asked.id} may be empty."] * bool(asked.id)
    causes += [f"The time in the column {asked.time} may be negative or no number."] * bool(
        asked.time
    )
    column = asked.event or asked.label
    causes += [f"Perhaps the status in the column {column} is not understood: {_STATUS}"] * bool(
        column
    )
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


def patients_of(ids: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the distinct identifiers, or -1 if it has none; and those."""
    position, values = pd.factorize(ids)
    number, names = pd.factorize(np.array([spelled(value) for value in values.tolist()], object))
    return np.append(number, -1)[position], names


def outcomes_of(
    frame: pd.DataFrame,
    question: Question,
    training: bool,
    cohort: Attrition,
    faults: list[DataError],
) -> tuple[Truth, list[str], np.ndarray]:
    """Each row's outcome, the columns that say, and the rows where they cannot be read.

    Rows that have none are dropped from ``cohort``, and ``faults`` gains what is wrong.
    """
    names, faulty = (question.time, question.event, question.label), np.zeros(len(frame), bool)
    if not any(names):
        return Truth(np.zeros(len(frame), np.int32)), [], faulty
    if list(map(bool, names)) not in ([True, True, False], [False, False, True]):
        raise DataError("Name the columns time and event, or else the column label.")
    if question.label and (question.horizons or question.competing):
        raise DataError("A label has no time, so it takes no horizons and no competing events.")
    used = [find(frame, name) for name in names if name]
    for name in used:
        column = frame[name] if frame[name].dtype.kind in "biufm" else as_words(frame[name], "inf")
        cohort.drop(f"No value of {name}", column.isna())
    duration = None
    if question.time:
        duration = np.minimum(as_numbers(frame[used[0]]), LARGEST)
        for cause, rows in {"not a number": np.isnan(duration), "negative": duration < 0}.items():
            if (rows := rows & cohort.kept).any():
                said = f"The time in the column {used[0]} is {cause} {where(frame, rows)}."
                faults.append(DataError(said))
                faulty |= rows
    status = as_words(frame[used[-1]], "inf").where(cohort.kept, None).astype("category")
    event, competing, unknown = _status(status, question, training, faults)
    truth = Truth(event.astype(np.int32), duration, None if duration is None else competing)
    return truth, used, faulty | unknown


def _status(
    words: pd.Series, question: Question, training: bool, faults: list[DataError]
) -> tuple[np.ndarray, ...]:
    """Which rows ended in the event, which in a competing one, and which are not understood."""
    counts = words.value_counts()
    common = counts.index[counts >= splits.MIN_EVENTS][:12]
    values = f"Its common values are {', '.join(common)}." if len(common) else ""
    outcome, competing = (
        set(as_words(pd.Series(given, dtype=object)))
        for given in (question.outcome or [], question.competing)
    )
    if outcome & competing:
        raise DataError(f"A value of the column {words.name} is both outcome and competing.")
    unknown, said = set() if outcome else set(counts.index) - competing - _YES - _NO, []
    if unknown:
        said.append(f"The status in the column {words.name} is not understood: {_STATUS} {values}")
    for given in (outcome, competing):
        if training and (absent := ", ".join(sorted(given - set(counts.index)))):
            nothing = "There are no events of this kind: " * (not given & set(counts.index))
            said.append(f"{nothing}The column {words.name} is never {absent}. {values}")
    faults += map(DataError, said)
    kinds = outcome or _YES - competing, competing, unknown
    return tuple(words.isin(kind).to_numpy() for kind in kinds)
