"""A table's columns as predictors: numbers or categories, and neither identifiers nor outcomes."""

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ehrprep.cohort import Truth
from ehrprep.errors import DataError
from ehrprep.question import Declared, spelled
from ehrprep.sources.cells import GAPS
from ehrprep.splits import MIN_EVENTS

GAP = "(missing)"
LARGEST = 1e18  # a number past this counts as this, so that its square fits a float32
IDENTIFIER = "is an identifier: few rows share each of its values"
NAMED_ID = re.compile(r"(?i:(^|[\W_])(p?id|mrn|rownames?)$|^unnamed)|^$|[a-z]I[Dd]$")
PATIENTS_ID = re.compile(
    r"(?i)p?id|mrn|u?subjid|patient|subject|participant"
    r"|(patient|pat|pt|subject|subj|participant|person)[\W_]*(id|identifier|key|no|nr|num|number)"
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_TRUTH = {"true": "1", "false": "0"}
_SCREENED = 5000  # rows searched for the outcome, or more if it is rare
_ALL_BUT = 0.99  # of pairs or patients that a column must get right to give the outcome away
_MOSTLY = 0.9  # of a column's cells that must be numbers for it to be one of numbers


def as_numbers(column: pd.Series, limits: bool = False) -> np.ndarray:
    """Float64, with NaN for whatever is not a finite number. With ``limits``, <5 is 5.

    Like `as_words`, it reads each cell as it would in any other column.
    """
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / 86_400
    if column.dtype.kind in "biuf":
        numbers = np.ascontiguousarray(column.to_numpy(float, na_value=np.nan))
    else:
        position, values = pd.factorize(column)
        numbers = np.array([*(_number(value, limits) for value in values), np.nan])[position]
    endless = np.isinf(numbers)
    return np.where(endless, np.nan, numbers) if endless.any() else numbers


def _number(cell: Any, limits: bool = False) -> float:
    if isinstance(cell, timedelta):
        return cell.total_seconds() / 86_400
    if isinstance(cell, str):
        text = spelled(cell).lower().lstrip("<>=≤≥ " if limits else "")
        if "," in text:
            text = text.replace(",", "" if _THOUSANDS.fullmatch(text) else ".")
        cell = "" if "_" in text else _TRUTH.get(text, text)
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def coded(column: pd.Series, endless: str = "") -> tuple[np.ndarray, np.ndarray]:
    """Each cell's position among some words, and those words. The last is None, for a gap.

    Infinity is a gap too, unless it is given the word ``endless``.
    """
    position, values = pd.factorize(column)
    words = (
        endless if math.isinf(number) else spelled(value if math.isnan(number) else number + 0.0)
        for value, number in zip(values, map(_number, values), strict=True)
    )
    words = (unicodedata.normalize("NFKC", word).lower() for word in words)
    return position, np.array([*(None if word.upper() in GAPS else word for word in words), None])


def as_words(column: pd.Series, endless: str = "") -> pd.Series:
    """Lower-case text, in which a number has one spelling, true is 1 and a gap is None."""
    position, words = coded(column, endless)
    return pd.Series(words[position], column.index, object, column.name)


def worded(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Which cells are words, and which are limits such as <5. Among numbers, None is neither."""
    if column.dtype.kind in "biufm":
        return (np.zeros(len(column), bool),) * 2
    position, values = pd.factorize(column)
    cells = pd.Series([*values, None], dtype=object)
    words = np.isnan(as_numbers(cells))
    limits = words & np.isfinite(as_numbers(cells, limits=True))
    words[words] = as_words(cells[words]).replace("none", None).notna()
    return (words & ~limits)[position], limits[position]


def as_groups(column: pd.Series) -> pd.Categorical:
    """A column's levels as they are first spelled, or the thirds of its many numbers; and gaps."""
    numbers, words = as_numbers(column), as_words(column)
    if column.dtype != "category" and len(np.unique(numbers[np.isfinite(numbers)])) > 10:
        cuts = np.nanquantile(numbers, [1 / 3, 2 / 3])
        low, high = cuts.round(1 - int(np.floor(np.log10(np.nanstd(numbers)))))
        names = [f"up to {low:g}", f"{low:g} to {high:g}", f"over {high:g}", GAP]
        third = np.where(np.isnan(numbers), 3, np.searchsorted([low, high], numbers))
        return pd.Categorical.from_codes(third, names).remove_unused_categories()
    if words.nunique() > 30:
        raise DataError(f"The column {column.name} has more than 30 levels, too many to group by.")
    first = column.astype(object).groupby(words.to_numpy()).first().map(spelled)
    return pd.Categorical(words.map(first).fillna(GAP))


def typed(column: pd.Series, declared: Declared | None) -> pd.Series:
    """A predictor as float64 or as text, by the schema or else by what most of its cells are."""
    declared = declared or Declared()
    kind = declared.stated or ("category" if column.dtype == "category" else None)
    if kind is None and column.dtype.kind not in "biufm":
        words, limits = worded(column)
        numbers = pd.Series(as_numbers(column, limits=True))
        # Stages 1, 2, 3 and 3a are levels, but a few words among many numbers are stray cells.
        counted = numbers.count() >= _MOSTLY * (numbers.count() + words.sum())
        many = numbers.nunique() > (10 if words.any() else min(10, len(column) / 3))
        plain = numbers.count() and not (words | limits).any()
        kind = "number" if plain or (counted and many) else "category"
    if kind == "category":
        found = as_words(column)
        return found.where(found.isin(levels(declared)), None) if declared.levels else found
    found = pd.Series(as_numbers(column, limits=True), column.index, name=column.name)
    return found.where(found.between(*declared.range)) if declared.range else found


def levels(declared: Declared) -> tuple[str, ...]:
    """A schema's levels as `as_words` spells them."""
    return tuple(as_words(pd.Series(declared.levels, dtype=object)).fillna(GAP).unique())


def misfits(column: pd.Series, declared: Declared | None) -> np.ndarray:
    """The cells that are filled in, and that `typed` makes gaps of."""
    if column.dtype.kind in "biufm" and not declared:
        return np.zeros(len(column), bool)
    found = typed(column, declared)
    if found.dtype == object:
        given = as_words(column).notna().to_numpy()
    else:
        given = worded(column)[0] | np.isfinite(as_numbers(column, limits=True))
    if (lost := given & found.isna().to_numpy()).sum() > given.sum() / 2:
        raise DataError(f"Most of the column {column.name} does not fit its schema.")
    return lost


def refuse_unfit(predictors: Iterable[pd.Series], truth: Truth, horizon: float | None) -> None:
    """Refuse `typed` predictors that name the patients, or are known only with the outcome."""
    size, events = len(truth.label), truth.label.sum()
    sample = spread_out(size, _SCREENED * max(1, size / 50 / max(min(events, size - events), 1)))
    refuse(
        {
            str(column.name): _identifies(column)
            or _gives_away(column.iloc[sample], truth.at(sample), horizon)
            for column in predictors
        }
    )


def refuse(causes: dict[str, str]) -> None:
    """Refuse the columns that have a cause."""
    if problems := [f"The column {name} {cause}." for name, cause in causes.items() if cause]:
        raise DataError(
            f"{' '.join(problems)} Name the patient's column as id, and list the others in ignore. "
            "To keep one, give its kind in schema."
        )


@lru_cache(maxsize=2)
def spread_out(size: int, most: float) -> np.ndarray | slice:
    """So many of ``size`` rows, at random but the same each time."""
    if size <= most:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(size, int(most), replace=False))


def _identifies(column: pd.Series) -> str:
    named = bool(NAMED_ID.search(str(column.name)))
    if not named and column.dtype != object and (column.iloc[:1000] % 1).any():
        return ""
    values = column.dropna()
    distinct, rows = values.nunique(), len(values)
    if values.dtype == object:
        found = distinct > max(20, rows / 4)
        if found and values.str.match(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}").mean() > _MOSTLY:
            return "is a date, which a model cannot carry to other times"
    elif distinct < 50 or (values % 1).any():
        found = False
    else:
        serial = distinct > 0.95 * rows and np.ptp(values) < 3 * distinct
        long = values.min() >= max(1e6, values.max() / 10) and distinct > rows / 4
        found = serial or (long and (values % 10).any())
    found |= named and distinct > max(10, rows / 5)
    return IDENTIFIER * bool(found)


def _gives_away(column: pd.Series, truth: Truth, horizon: float | None) -> str:
    event, given, time = truth.label == 1, column.notna().to_numpy(), truth.duration
    if given.sum() < 2 * MIN_EVENTS:
        return ""
    for side in (event, ~event):  # filled in, or else empty, for many of one outcome and no others
        for cells in (given, ~given):
            telling = cells.sum() > side.sum() / 4 and side.mean() ** cells.sum() < 1e-9
            if telling and side[cells].mean() > _ALL_BUT:
                return "gives the outcome away, by whether it is filled in"
    column, event = column[given], event[given]
    if _separates(column, event):
        return "gives the outcome away"
    if time is None or np.ptp(time := time[given]) == 0:
        return ""
    if column.dtype != object and column.nunique() > 10:
        equal = (column.to_numpy() == time).mean() > 0.5
        if equal or abs(stats.spearmanr(column, time).statistic) > _ALL_BUT:
            return "gives the time of the outcome away"
    known = event | (time >= horizon)
    return "gives the outcome away" * _separates(column[known], (event & (time <= horizon))[known])


def _separates(column: pd.Series, event: np.ndarray) -> bool:
    events, others, score = event.sum(), (~event).sum(), column.to_numpy()
    if min(events, others) < MIN_EVENTS / 2 or len(event) < 2 * MIN_EVENTS:
        return False
    if column.dtype == object:
        if column.nunique() > min(events, others):  # so many levels could do it by chance
            return False
        score = pd.Series(event).groupby(score).transform("mean").to_numpy()
    area = (stats.rankdata(score)[event].mean() - (events + 1) / 2) / others
    exact = min(events, others) < MIN_EVENTS
    return bool(
        max(area, 1 - area) == 1 and column.nunique() <= 3
        if exact
        else max(area, 1 - area) > _ALL_BUT
    )
