"""Signs that a table needs ``entry`` or ``weight``, and that its question lacks them.

Such a table would be fitted without an error, and give wrong risks.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ehrprep.cohorts.values import as_numbers, snake_case
from ehrprep.errors import DataError

_START = "entry|enter|start|begin|in|from|baseline|enrol+(ment)?|recruit(ment)?|0|1"
_UNIT = "t|time|age|days?|weeks?|months?|years?"
_PLAINLY_ENTRY = re.compile(
    r"entry|enter|start|t_?(start|0)|time_?0|(entry|start)_?time|time_?start"
)
_MAYBE_ENTRY = re.compile(rf"age|({_UNIT})_?(at_|of_)?({_START})|({_START})_?({_UNIT})")
_NAMES_AN_EXIT = re.compile(r"(.*_)?(t?stop|exit|age(_?(out|exit|end))?)(_.*)?")
_SAMPLING_WEIGHT = re.compile(
    r"(sampl(e|ing)|samp|smp|survey|svy|design|case|cohort|final|person|per|prob|ip[tc]?|p|s|a|f)"
    r"_?(weights?|wgt|wght|wt)|weights|ip[tc]?w|wt(mec|int|saf|dr)\w+|llcpwt|wtfa\w*|pspwght"
)
_NEARLY_ALL = 0.99  # of the rows, in which an entry comes no later than the exit
_MOST_JOINS = 0.8  # of the rows that follow another of their patient's
_LEAST_JOINS = 5
_SCREENED = 20_000  # rows in which to look for joins
_DAY_NUMBER = 5000  # counted from 1900, 1960 or 1970, any recent day is past this


def needs_entry(cause: str, column: str | None = None) -> DataError:
    """The error for a table whose follow-up does not start at zero."""
    if column is None:
        return DataError(f"{cause} Give the column in which follow-up starts as entry.")
    return DataError(
        f"{cause} Give {column} as entry. If follow-up does start at zero, give the kind of "
        f"{column} in schema."
    )


def refuse_sampling_weights(predictors: Iterable[str]) -> None:
    """Refuse a predictor that is named like a sampling weight. Body weight is none."""
    for name in predictors:
        if _SAMPLING_WEIGHT.fullmatch(snake_case(name)):
            raise DataError(
                f"The column {name} is named like a sampling weight. Give it as weight, or list it "
                "in ignore. To keep it as a predictor, give its kind in schema."
            )


def refuse_entry_by_name(columns: Iterable[str], time: str) -> None:
    """Refuse a column whose name, beside that of ``time``, says that it is the entry.

    It reads no cell, so a private call can use it.
    """
    for name in columns:
        words = snake_case(name)
        is_pair = _MAYBE_ENTRY.fullmatch(words) and _NAMES_AN_EXIT.fullmatch(snake_case(time))
        if _PLAINLY_ENTRY.fullmatch(words) or (
            is_pair and ("age" in words) == ("age" in snake_case(time))
        ):
            raise needs_entry(f"The column {name} is named like the start of follow-up.", name)


def refuse_entry(columns: pd.DataFrame, time: np.ndarray, patient: np.ndarray, name: str) -> None:
    """Refuse a table in which one of the other ``columns`` is the start of follow-up.

    ``time`` is the follow-up in the column ``name``, and ``patient`` numbers each row's patient.
    """
    rows = np.flatnonzero(patient < _SCREENED)
    has_several_rows = len(rows) > patient[rows].max() + 1
    for column in columns:
        if not (has_several_rows or _is_named_like_entry(str(column))):
            continue
        starts = as_numbers(columns[column].iloc[rows])
        followers, joins = joined_rows(starts, time[rows], patient[rows])
        if joins.sum() >= max(_LEAST_JOINS, _MOST_JOINS * followers.sum()):
            cause = (
                f"A patient's rows join end to start: {column} is the time at which the "
                "previous row ended."
            )
            raise needs_entry(cause, str(column))
        if _is_entry(str(column), starts, time[rows]):
            cause = (
                f"The column {column} looks like the start of the follow-up that ends at {name}."
            )
            raise needs_entry(cause, str(column))


def joined_rows(
    starts: np.ndarray, time: np.ndarray, patient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each patient, how many rows follow another of hers, and how many start as that ends.

    A row ends at ``time`` or, if that is its length, at its start plus ``time``.
    """
    patients = patient.max(initial=-1) + 1
    if patients == len(patient):
        return np.zeros(patients), np.zeros(patients)
    order = np.lexsort((starts, patient))
    starts, time, patient = starts[order], time[order], patient[order]
    follows = np.diff(patient) == 0
    joins = follows & (np.diff(starts) > 0)
    joins &= np.isclose(starts[1:], time[:-1]) | np.isclose(starts[1:], starts[:-1] + time[:-1])
    return np.bincount(patient[1:], follows, patients), np.bincount(patient[1:], joins, patients)


def _is_named_like_entry(name: str) -> bool:
    words = snake_case(name)
    return bool(_PLAINLY_ENTRY.fullmatch(words) or _MAYBE_ENTRY.fullmatch(words))


def _is_entry(name: str, starts: np.ndarray, time: np.ndarray) -> bool:
    """Whether a column is named like an entry, and is never after ``time`` though it could be."""
    is_plain, is_filled = bool(_PLAINLY_ENTRY.fullmatch(snake_case(name))), ~np.isnan(starts)
    if not _is_named_like_entry(name) or is_filled.mean() < 0.5:
        return False
    starts, time = starts[is_filled], time[is_filled]
    if not starts.any() or (starts <= time).mean() < _NEARLY_ALL:
        return False
    # The share of pairs of any two rows in which the start is later than the time.
    by_chance = np.sort(time).searchsorted(starts).mean() / len(time)
    return is_plain or (by_chance > 0.05 and by_chance * len(time) > 10)


def refuse_day_numbers(time: np.ndarray, horizon: float, name: str) -> None:
    """Refuse times that are counted from some fixed day, and not from each patient's start."""
    if horizon < time.min():
        raise needs_entry(before_all_follow_up(f"{horizon:g}", name))
    if time.min() > max(_DAY_NUMBER, 3 * np.ptp(time)):
        raise needs_entry(f"The times in the column {name} look like day numbers.")


def before_all_follow_up(horizon: str, name: str) -> str:
    """The cause, where nobody's follow-up ends by the horizon."""
    return (
        f"The horizon {horizon} comes before every time in the column {name}. If those are "
        "durations, give a later horizon. They may be ages or day numbers."
    )
