"""A table's cells as numbers or as words.

Each cell is read by itself, so that no patient changes how another is read. A private fit relies on
that.
"""

import math
import re
import unicodedata
from collections.abc import Collection
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from ehrprep.files.cells import GAPS
from ehrprep.question import spelled

MISSING = "(missing)"
LARGEST = 1e18  # a number past this counts as this, so that its square fits a float32
UNKNOWN = frozenset(
    (
        *("-", "--", "?", "??", "unknown", "unk", "not known", "don't know", "missing", MISSING),
        *("not recorded", "not reported", "not stated", "not specified", "unspecified"),
        *("not available", "[not available]", "[unknown]", "unavailable", "undetermined"),
        *("not assessed", "not done", "no data", "n.a.", "n/k", "pending", "refused", "declined"),
    )
)
"""Words that say that there is no value."""
YES, NO = ("yes", "y", "1", "t"), ("no", "n", "0", "f")
SPELLINGS = (
    ("yes", "y"),
    ("no", "n"),
    ("male", "m", "man"),
    ("female", "f", "woman"),
    ("positive", "pos", "+"),
    ("negative", "neg"),
)
"""Words that mean the same wherever they stand in one column."""

_EMPTY = frozenset(GAPS) - {"-"}  # a minus sign can be a result
_PLUS = re.compile(r"\d?\++|\+/-|pos|positive")
_LIMITS = "<>=≤≥ "
_COMMA_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_POINT_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+,\d+")
_QUANTITY = re.compile(
    r"(?P<sign>-?)(?P<currency>[$€£¥]?) *(?P<digits>[+-]?[\d.,]*\d) *"
    r"(?P<unit>(?!(?:st|nd|rd|th)\b)[%°$€£¥a-zµμ][%°a-zµμ/^²³\d. ]*)?"
)
_UNIT_SPELLINGS = {
    **dict.fromkeys(("y", "yo", "yr", "yrs", "year", "years old"), "years"),
    **dict.fromkeys(("mo", "mos", "month"), "months"),
    **dict.fromkeys(("w", "wk", "wks", "week"), "weeks"),
    **dict.fromkeys(("d", "day"), "days"),
    **dict.fromkeys(("h", "hr", "hrs", "hour"), "hours"),
    "lbs": "lb",
    "kgs": "kg",
}
_MINUS_SIGNS = str.maketrans("−–", "--")  # as word processors and journals print them
_DISTINCT = "distinct cells"
_TRUTH = {"true": "1", "false": "0"}


def snake_case(name: str) -> str:
    """A column's name in lower case, with an underscore between its words."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def is_numeric(column: pd.Series) -> bool:
    """Whether a column's type is one of numbers, truth values or durations."""
    return column.dtype.kind in "biufm"


def compact(column: pd.Series) -> pd.Series:
    """The same cells, with text held as positions among its distinct cells: quicker to read."""
    if column.dtype != object:
        return column
    position, cells = pd.factorize(column)
    distinct = pd.CategoricalDtype(pd.Index(cells, object, name=_DISTINCT))
    cells = pd.Categorical.from_codes(position, dtype=distinct, validate=False)
    return pd.Series(cells, column.index, name=column.name)


def is_categorical(column: pd.Series) -> bool:
    """Whether the user gave a column the type of a category. One that is `compact` has not."""
    return column.dtype == "category" and column.dtype.categories.name != _DISTINCT


def as_numbers(column: pd.Series, limits: bool = False, unit: str = "") -> np.ndarray:
    """The cells as float64, with NaN for whatever is not a finite number.

    With ``limits``, ``<5`` is 5. A number that is written with this ``unit`` counts as a number.
    """
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / 86_400
    if is_numeric(column):
        numbers = np.ascontiguousarray(column.to_numpy(float, na_value=np.nan))
    else:
        position, cells = pd.factorize(column)
        numbers = np.array([*(_number(cell, limits, unit) for cell in cells), np.nan])[position]
    infinite = np.isinf(numbers)
    return np.where(infinite, np.nan, numbers) if infinite.any() else numbers


def _number(cell: Any, limits: bool = False, unit: str = "") -> float:
    if isinstance(cell, timedelta):
        return cell.total_seconds() / 86_400
    if isinstance(cell, str):
        text = spelled(cell).lower().translate(_MINUS_SIGNS)
        if limits:
            text = text.lstrip(_LIMITS)
        if unit:
            digits, written_unit = quantity(text)
            text = digits if written_unit == unit else text
        if _COMMA_THOUSANDS.fullmatch(text):
            text = text.replace(",", "")
        elif "," in text:
            text = text.replace(".", "") if _POINT_THOUSANDS.fullmatch(text) else text
            text = text.replace(",", ".")
        cell = "" if "_" in text else _TRUTH.get(text, text)
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def quantity(cell: Any) -> tuple[str, str]:
    """The digits and the unit of a cell such as ``55%``, ``66 y`` or ``$1,234.56``.

    Both are empty for any other cell.
    """
    if not isinstance(cell, str) or not math.isnan(_number(cell)):
        return "", ""
    text = spelled(cell).lower().translate(_MINUS_SIGNS)
    parts = _QUANTITY.fullmatch(text.replace("\u00a0", " "))
    if not parts:
        return "", ""
    unit = parts["currency"] + (parts["unit"] or "").rstrip(". ")
    digits = parts["sign"] + parts["digits"]
    if not unit or math.isnan(_number(digits)):
        return "", ""
    return digits, _UNIT_SPELLINGS.get(unit, unit)


def has_decimal_comma(cell: Any) -> bool:
    """Whether a cell is a number in which a comma is read as the decimal mark, such as ``1,5``."""
    if not isinstance(cell, str) or "," not in cell or math.isnan(_number(cell)):
        return False
    return not _COMMA_THOUSANDS.fullmatch(spelled(cell).translate(_MINUS_SIGNS))


def quantities(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number and unit if it is a `quantity`, and otherwise NaN and an empty unit."""
    if is_numeric(column):
        return np.full(len(column), np.nan), np.full(len(column), "", object)
    position, cells = pd.factorize(column)
    digits, units = zip(*map(quantity, [*cells, None]), strict=True)
    return np.array(list(map(_number, digits)))[position], np.array(units, object)[position]


def coded(column: pd.Series, infinity: str = "") -> tuple[np.ndarray, np.ndarray]:
    """Each cell's position among some words, and those words. None stands for a missing value.

    An infinite number is missing too, unless ``infinity`` gives it a word.
    """
    position, cells = pd.factorize(column)
    return position, np.array([*(_word(cell, infinity) for cell in cells), None], object)


def _word(cell: Any, infinity: str) -> str | None:
    number = _number(cell)
    if math.isinf(number):
        return infinity or None
    text = spelled(cell if math.isnan(number) else number + 0.0)  # -0.0 becomes 0.0
    word = unicodedata.normalize("NFKC", text).lower().translate(_MINUS_SIGNS)
    return None if word.upper() in _EMPTY else word


def as_words(column: pd.Series, infinity: str = "") -> pd.Series:
    """Lower-case text, in which a number has one spelling, true is 1 and missing is None."""
    position, words = coded(column, infinity)
    return pd.Series(words[position], column.index, object, column.name)


def worded(column: pd.Series, unit: str = "") -> tuple[np.ndarray, np.ndarray]:
    """Masks of the cells that are words, and of those that are limits such as ``<5``.

    A word that says that there is no value is neither, nor is a number with this ``unit``.
    """
    if is_numeric(column):
        return np.zeros(len(column), bool), np.zeros(len(column), bool)
    position, distinct = pd.factorize(column)
    cells = pd.Series([*distinct, None], dtype=object)
    is_text = np.isnan(as_numbers(cells, unit=unit))
    is_limit = is_text & np.isfinite(as_numbers(cells, limits=True, unit=unit))
    is_word = is_text & ~is_limit
    words = as_words(cells[is_word])
    is_word[is_word] = words.notna() & ~words.isin([*UNKNOWN, "none"])
    return is_word[position], is_limit[position]


def other_spellings(levels: Collection[str]) -> dict[str, str]:
    """For each way to spell one of a column's ``levels``, the level that stands for them all.

    A minus sign is a level beside a plus sign, and is otherwise a missing value.
    """
    groups: list[tuple[str, ...]] = list(SPELLINGS)
    if set(levels) - UNKNOWN <= {*YES, *NO}:
        groups = [YES, NO]
    spellings = {}
    if any(_PLUS.fullmatch(level) for level in levels):
        groups.append(("negative", "neg", "-"))
    else:
        spellings["-"] = MISSING
    for group in groups:
        if present := [word for word in group if word in levels]:
            spellings |= dict.fromkeys(group, present[0])
    return spellings


def as_levels(column: pd.Series) -> pd.Series:
    """`as_words`, with one spelling for each level. This depends on the whole column."""
    return as_categories(column).astype(object).where(lambda it: it.notna(), None)


def as_categories(column: pd.Series) -> pd.Series:
    """`as_levels`, with the type of a category."""
    position, words = coded(column)
    spellings = other_spellings(set(words) - {None})
    levels = np.array([spellings.get(word, word) for word in words], object)
    levels[levels == MISSING] = None
    return pd.Series(pd.Categorical(levels).take(position), column.index, name=column.name)
