"""Finding a table's columns, and reading from them each row's patient and outcome."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ehrprep.cohorts import status
from ehrprep.cohorts.entry import AMBIGUOUS, Dates, as_times, holds_dates
from ehrprep.cohorts.outcomes import Truth
from ehrprep.cohorts.values import LARGEST, as_levels, as_numbers, coded, is_numeric, snake_case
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
        entry: Each row's entry, if the question names one. Its duration is then its exit.
        date_order: How to read 01/02/2024, if that was left to the cells.
    """

    truth: Truth
    columns: list[str]
    unreadable: np.ndarray
    no_status: np.ndarray
    counts: pd.Series
    problems: list[DataError]
    entry: np.ndarray | None = None
    date_order: str | None = None


def unreadable(question: Question) -> DataError:
    """Why many rows cannot be read, from the question alone."""
    causes = []
    if question.event or question.label:
        causes.append(f"This may be the cause. {status.not_understood(question)}")
    if question.entry:
        kind = "a date" if question.dated else "a number, or horizons may lack their unit"
        causes.append(
            f"The entry in {question.entry} or the exit in {question.time} may not be {kind}. An "
            "exit may be before its entry, or a patient's rows may overlap."
        )
        if question.dated:
            causes.append("Dates such as 01/02/2024 need date_order.")
    elif question.time:
        causes.append(
            f"The time in the column {question.time} may be negative or not a number. Dates need "
            "entry."
        )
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
    words = snake_case(name)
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
    frame: pd.DataFrame,
    question: Question,
    training: bool,
    attrition: Attrition,
    date_order: str | None,
) -> OutcomeCells:
    """Read each row's outcome, and drop the rows that have none from ``attrition``."""
    names = question.time, question.event, question.label
    faulty, problems = np.zeros(len(frame), bool), []
    if question.entry and not question.time:
        raise DataError("If you give entry, you must also give time and event.")
    if not any(names):
        nothing = Truth(np.zeros(len(frame), np.int32))
        return OutcomeCells(nothing, [], faulty, faulty, pd.Series(dtype=int), [])
    if list(map(bool, names)) not in ([True, True, False], [False, False, True]):
        raise DataError("Name the columns time and event, or else the column label.")
    if question.label and (question.horizons or question.competing):
        raise DataError("A label has no time, so it takes no horizons and no competing events.")
    timed = [find(frame, name) for name in (question.entry, question.time) if name]
    of_status = find(frame, question.event or question.label or "")
    if len({*timed, of_status}) <= len(timed):
        raise DataError("Entry, time and event must be different columns.")
    statuses = status.Statuses.of(frame[of_status], question)

    for name in timed:
        attrition.drop(f"No value of {name}", _is_empty(frame[name]))
    if question.time and _is_timed_only_for_events(_is_empty(frame[timed[-1]]), statuses):
        problems.append(DataError(status.only_events_have_times(question)))
    counts = status.count_words(frame[of_status][attrition.kept])
    no_status = statuses.missing | ~attrition.kept
    attrition.drop(f"No value of {of_status}", statuses.missing)
    times = _Times.of(frame[timed], question, date_order)
    for cause, (rows, remedy) in times.faults.items():
        if (rows := rows & attrition.kept).any():
            problems.append(DataError(f"{cause} {where(frame, rows)}.{remedy}"))
            faulty |= rows
    problems += status.problems(counts, question, training)
    competing = statuses.competing if question.time else None
    truth = Truth(statuses.event.astype(np.int32), times.exit, competing)
    # A numeric entry, such as an age, is a predictor too.
    used = [*(timed if question.dated else timed[-1:]), of_status]
    unread = faulty | statuses.unreadable
    return OutcomeCells(truth, used, unread, no_status, counts, problems, times.entry, times.order)


def _is_timed_only_for_events(has_no_time: pd.Series, statuses: status.Statuses) -> bool:
    """Whether most censored rows lack a time, as under a date of death, and far fewer events do."""
    is_censored = ~(statuses.event | statuses.competing | statuses.missing)
    if not (is_censored.any() and statuses.event.any()):
        return False
    of_censored, of_events = (has_no_time[rows].mean() for rows in (is_censored, statuses.event))
    return bool(of_censored > max(0.5, 2 * of_events))


def _is_empty(column: pd.Series) -> pd.Series:
    return column.isna() if column.dtype.kind in "biufmM" else as_levels(column).isna()


class _Times(NamedTuple):
    """Each row's ``entry`` and ``exit``; and each cause of ``faults``, with its rows and remedy."""

    entry: np.ndarray | None
    exit: np.ndarray | None
    faults: dict[str, tuple[np.ndarray, str]]
    order: str | None = None

    @classmethod
    def of(cls, columns: pd.DataFrame, question: Question, date_order: str | None) -> "_Times":
        """``columns`` are those of the entry, if there is one, and of the time, if there is one."""
        if not question.time:
            return cls(None, None, {})
        if not question.entry:
            ((name, cells),) = columns.items()
            time, start = (
                np.minimum(as_numbers(cells), LARGEST),
                f"The time in the column {name} is",
            )
            remedy = ""
            if np.isnan(time).any() and holds_dates(cells):
                remedy = " It holds dates, so give the column of each row's first date as entry."
            faults = {f"{start} not a number": (np.isnan(time), remedy)}
            return cls(None, time, faults | {f"{start} negative": (time < 0, "")})

        cells = [column for _, column in columns.items()]
        dates = Dates.of(cells, date_order) if question.dated else Dates(list(map(as_times, cells)))
        faults = {}
        for column, values in zip(cells, dates.days, strict=True):
            if np.isnan(values).any():
                kind = "a date" if question.dated else "a number"
                remedy = _remedy(column, columns, question, dates)
                faults[f"The column {column.name} is not {kind}"] = np.isnan(values), remedy
        entry, exit = dates.days
        if question.dated:  # an exit with no time of day, on the day of the entry, is not before it
            exit = np.where(exit == np.floor(entry), entry, exit)
        cause = f"The exit in the column {cells[1].name} is before the entry in {cells[0].name}"
        remedy = " With entry, time is when follow-up ends, and not its length."
        return cls(entry, exit, faults | {cause: (exit < entry, remedy)}, dates.order)


def _remedy(column: pd.Series, both: pd.DataFrame, question: Question, dates: Dates) -> str:
    """What to do about a column of entries or exits that has cells of the wrong kind."""
    if dates.order == AMBIGUOUS:
        return " Its day and month could be either way round, so give date_order."
    if holds_dates(both.iloc[:, 0]) != holds_dates(both.iloc[:, 1]):
        return " Dates are mixed with numbers: entry and time must both be one or the other."
    if holds_dates(column) == question.dated:
        return " Write a date as 2024-01-31." if question.dated else ""
    if question.dated and np.isnan(as_numbers(column)).all():
        return " Write a date as 2024-01-31, with four digits for the year."
    if question.dated:
        return " It holds numbers, so give horizons as plain numbers in the same unit."
    return " It holds dates, so give horizons with a unit, as in 30d or 5y."
