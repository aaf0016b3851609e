"""How a model reads one column of a table: as a number or as a category."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from ehrprep.arrays import spread_out
from ehrprep.cohorts import diagnoses, numbered
from ehrprep.cohorts.buckets import bucket, is_unnamed, unnamed
from ehrprep.cohorts.design import CLIP
from ehrprep.cohorts.missing_codes import among, repeated_codes
from ehrprep.cohorts.values import (
    LARGEST,
    MISSING,
    as_categories,
    as_levels,
    as_numbers,
    as_words,
    coded,
    has_decimal_comma,
    is_categorical,
    is_numeric,
    other_spellings,
    quantities,
    quantity,
    worded,
)
from ehrprep.errors import DataError
from ehrprep.question import Declared

MOST_LEVELS = 200
FLAG_RANGE = (-1.0, 2.0)
"""The ``values`` of a column in which a private fit found only 0 and 1."""
MOSTLY_ONES = (-1.0, 0.0, 1.0, 2.0, 3.0, 4.0)
"""Those of one in which it found mostly 1, no 0, and otherwise small whole numbers such as 2."""

_FEW = 10  # distinct numbers, which may be the names of levels; or distinct words among numbers
_STRAY = 0.1  # the share of a numeric column's cells that may be words of any kind
_MOST_UNITS = 5  # with more different endings, cells are codes and not quantities
_LEAST_ROWS = 3  # of a level, or of a unit
_KNOTS = 64  # of a number's normal scores
_SAMPLE = 50_000  # rows behind a number's scale
_ACCOUNTANTS_NEGATIVE = re.compile(r"\([$€£¥]?[\d.,]*\d\)|[$€£¥]?[\d.,]*\d-")
# Every float32 of 16 significant bits or so, at the middle of those that round to it.
_GRID = (np.arange(2**16, dtype=np.uint32) << 16 | 1 << 15).view(np.float32)
_GRID = np.where(np.isfinite(_GRID), _GRID, np.nan).astype(np.float64)


@dataclass(frozen=True)
class Predictor:
    """How one column is read, as learned from the training rows.

    Attributes:
        levels: Those of a category, or None for a number. A level may be a `bucket` of words whose
            names a private fit could not make public.
        centre, spread: A number's mean and standard deviation.
        values, scores: Some of its quantiles, and their normal scores.
        range: The schema's limits. A number outside them is a missing value.
        unit: The unit that is written in its cells, such as ``%``.
        missing_codes: The numbers that stand for a missing value, such as 999.
        diagnoses: Whether its cells are ICD codes. Each then has the first level that there is of
            its code, its category and its chapter.
        numbered: Whether it is a category although its cells are small whole numbers.
    """

    name: str
    levels: tuple[str, ...] | None = None
    centre: float = 0.0
    spread: float = 1.0
    values: tuple[float, ...] = (0.0,)
    scores: tuple[float, ...] = (0.0,)
    range: tuple[float, float] | None = None
    unit: str = ""
    missing_codes: tuple[float, ...] = ()
    diagnoses: bool = False
    numbered: bool = False

    @classmethod
    def of(cls, column: pd.Series, declared: Declared | None = None) -> Self:
        """Learn it from all of a column's cells, and from what the schema has ``declared``.

        Raises:
            DataError: If its numbers are written in several units, or with unclear signs.
        """
        name, declared = str(column.name), declared or Declared()
        kind = declared.stated or ("category" if is_categorical(column) else None)
        if declared.stated != "number" and not declared.levels and diagnoses.holds_codes(column):
            return cls(name, diagnoses.common_levels(column, MOST_LEVELS), diagnoses=True)
        if kind != "category":
            _refuse_unclear_signs(column)
        unit = "" if kind == "category" else _unit(column, stated=kind == "number")
        if kind == "category" or (kind is None and not _holds_numbers(column, unit)):
            return cls(name, _common_levels(column, declared))
        blank = cls(name, range=declared.range, unit=unit)
        numbers = blank.numbers(column)
        if not declared.range:
            blank = replace(blank, missing_codes=repeated_codes(numbers))
            numbers = blank.without_codes(numbers)
        return blank._scaled_to(numbers[~np.isnan(numbers)])

    def numbered_if_unordered(self, column: pd.Series, rows: np.ndarray, label: np.ndarray) -> Self:
        """The same, or a category if its small whole numbers only name levels.

        Its name may say so, or else the ``label`` of some of its ``rows``, one for each patient.
        """
        if self.levels is not None or self.unit or len(self.values) < 3:
            return self
        is_named, knots = numbered.has_their_name(self.name), np.array(self.values)
        if (knots % 1).any() or not (is_named or numbered.is_small(knots).all()):
            return self
        numbers = self.numbers(column)
        if is_named and _distinct(numbers) > min(MOST_LEVELS, len(numbers) / 10):
            return self
        if not is_named:
            is_counted = numbered.is_small(numbers := numbers[rows])
            values = numbers[is_counted].astype(int)
            counts = np.bincount(values), np.bincount(values, label[is_counted])
            if not numbered.is_unordered(*counts):
                return self
        return type(self)(self.name, _common_levels(column, Declared()), numbered=True)

    def _scaled_to(self, numbers: np.ndarray) -> Self:
        if not len(numbers):
            return self
        sample = numbers[spread_out(len(numbers), _SAMPLE)]
        if len(sample) < len(numbers):
            sample = np.append(sample, [numbers.min(), numbers.max()])
        values, counts = np.unique(sample, return_counts=True)
        ranks = (np.cumsum(counts) - counts / 2) / len(sample)
        knots = np.unique(ranks.searchsorted(np.linspace(0, ranks[-1], _KNOTS)))
        return replace(
            self,
            centre=float(sample.mean()),
            spread=float(sample.std() or 1),
            values=tuple(values[knots].tolist()),
            scores=tuple(special.ndtri(ranks[knots]).tolist()),
        )

    def numbers(self, column: pd.Series) -> np.ndarray:
        """The cells as numbers, with NaN for each missing value."""
        numbers = self._written(column).clip(-LARGEST, LARGEST)
        if self.range:
            numbers[(numbers < self.range[0]) | (numbers > self.range[1])] = np.nan
        return self.without_codes(numbers)

    def _written(self, column: pd.Series) -> np.ndarray:
        return as_numbers(column, limits=True, unit=self.unit)

    def without_codes(self, numbers: np.ndarray) -> np.ndarray:
        """The numbers, with NaN in place of the ``missing_codes``."""
        is_code = among(numbers, self.missing_codes)
        return np.where(is_code, np.nan, numbers) if is_code.any() else numbers

    def typed(self, column: pd.Series) -> pd.Series:
        """The column as float64 or as a category, with its rare levels too."""
        if self.diagnoses:
            named = [None if level == MISSING else level for level in self.levels or ()]
            levels = pd.Categorical([*named, None]).take(self.level(column))
            return pd.Series(levels, column.index, name=column.name)
        if self.levels is not None:
            return as_categories(column)
        return pd.Series(self.numbers(column), column.index, name=column.name)

    def scaled(self, column: pd.Series, linear: bool) -> np.ndarray:
        """The standardised numbers. Unless ``linear``, they are averaged with normal scores."""
        numbers = self.numbers(column)
        if linear:
            return ((numbers - self.centre) / self.spread).clip(-1e6, 1e6)
        # Distances from the median are rounded to a part in 250, so a long column is a look-up.
        median = np.interp(0, self.scores, self.values)
        numbers -= median
        numbers /= self.spread
        bits = numbers.clip(-1e30, 1e30, out=np.empty(len(numbers), np.float32)).view(np.uint32)
        place, is_long = bits >> 16, len(bits) > len(_GRID)
        rounded = median + self.spread * (_GRID if is_long else _GRID[place])
        standard = ((rounded - self.centre) / self.spread).clip(-CLIP, CLIP)
        scaled = ((standard + np.interp(rounded, self.values, self.scores)) / 2).astype(np.float32)
        return scaled.take(place) if is_long else scaled

    def level(self, column: pd.Series) -> np.ndarray:
        """Each cell's position in ``levels``, or -1 for a level that is new or rare."""
        numbers = {level: number for number, level in enumerate(self.levels or ())}
        spellings, has_buckets = other_spellings(numbers), any(map(is_unnamed, numbers))

        def names_of(word: str) -> tuple[str, ...]:
            in_bucket = [unnamed(bucket(word))] if has_buckets else []
            return word, *in_bucket, spellings.get(word, word)

        if self.diagnoses:
            position, choices = diagnoses.lineages(column)
        else:
            position, words = coded(column)
            choices = [names_of(word or MISSING) for word in words]
        first = [next((numbers[it] for it in names if it in numbers), -1) for names in choices]
        return np.array(first)[position]

    def require_kind(self, column: pd.Series) -> None:
        """Refuse new cells that are mostly text where the training rows had numbers."""
        if self.levels is not None:
            return
        words = worded(column, self.unit)[0].sum()
        if words and words > 2 + np.isfinite(self._written(column)).sum():
            held = f"numbers in {self.unit}" if self.unit else "numbers"
            raise DataError(f"The column {self.name} held {held} in training, and here holds text.")

    def new_levels(self, column: pd.Series) -> np.ndarray:
        """A mask of a category's cells that are filled in with none of its ``levels``."""
        return (self.level(column) < 0) & as_categories(column).notna().to_numpy()

    def unusable(self, column: pd.Series) -> np.ndarray:
        """A mask of a number's cells that hold a word, or a number that counts as missing."""
        if is_numeric(column) and not (self.range or self.missing_codes):
            return np.zeros(len(column), bool)
        is_filled = worded(column, self.unit)[0] | np.isfinite(self._written(column))
        return is_filled & np.isnan(self.numbers(column))

    def usual_range(self, is_noisy: bool) -> tuple[float, float]:
        """The training range of a number, rounded outward.

        If the quantiles have noise added, the outer ones only mark the tails, and are left out.
        """
        if self.values == FLAG_RANGE:
            return 0.0, 1.0
        values = self.values[2:-2] or self.values if is_noisy else self.values
        step = 10 ** (np.floor(np.log10(self.spread)) - 1)
        low, high = np.floor(values[0] / step + 1e-9), np.ceil(values[-1] / step - 1e-9)
        return float(f"{low * step:.12g}"), float(f"{high * step + 0.0:.12g}")

    def extreme(self, column: pd.Series) -> np.ndarray:
        """A mask of the numbers that are far outside the training range.

        Where the training rows had only two values, that is any value outside them.
        """
        numbers, low, high = self.numbers(column), self.values[0], self.values[-1]
        if self.values == FLAG_RANGE:
            low, high = 0.0, 1.0
        margin = 0.0 if len(self.values) == 2 else high - low
        return (numbers < low - margin - 1e-9) | (numbers > high + margin + 1e-9)

    def notes(self, column: pd.Series) -> dict[str, np.ndarray]:
        """Each way in which a cell can be unlike the training rows', and a mask of such cells."""
        if self.levels is not None:
            return {f"New or rare level of {self.name}.": self.new_levels(column)}
        return {
            f"Unusable value of {self.name}, read as a missing value.": self.unusable(column),
            f"Extreme value of {self.name}.": self.extreme(column),
        }

    def how_read(self, column: pd.Series) -> list[str]:
        """Sentences on whatever in the column is not read as it looks. They quote no rare word."""
        if self.levels is not None:
            return self._how_levels_are_read(column)
        written = self._written(column)
        codes = np.unique(written[among(written, self.missing_codes)])
        sentences = [self.about_codes(codes)] if len(codes) else []
        if self.range and ((written < self.range[0]) | (written > self.range[1])).any():
            sentences.append(
                f"In the column {self.name}, numbers outside the schema's range are missing values."
            )
        if is_numeric(column):
            return sentences
        distinct = pd.Series(column.unique(), dtype=object)
        if self.unit and (quantities(distinct)[1] == self.unit).any():
            sentences.append(self.about_unit())
        if (as_levels(distinct).notna() & np.isnan(self._written(distinct))).any():
            sentences.append(self.about_words())
        if worded(distinct, self.unit)[1].any():
            sentences.append(self.about_limits())
        if any(map(has_decimal_comma, distinct)):
            sentences.append(f"In the column {self.name}, a cell such as 1,5 is read as 1.5.")
        return sentences

    def _how_levels_are_read(self, column: pd.Series) -> list[str]:
        if self.diagnoses or self.numbered:
            return [self.about_kind()]
        distinct = pd.Series(column.unique(), dtype=object)
        words = set(as_words(distinct).dropna())
        sentences = self.about_spellings(words)
        if len(self.levels or ()) == MOST_LEVELS and len(words) > MOST_LEVELS:
            sentences.append(
                f"In the column {self.name}, only the {MOST_LEVELS} commonest levels are used."
            )
        if _distinct(as_numbers(distinct)) > _FEW and worded(distinct)[0].any():
            sentences.append(
                f"The column {self.name} has many words among its numbers, so it is a category."
            )
        return sentences

    def about_kind(self) -> str:
        """The sentence that says that the cells are diagnosis codes, or the numbers of levels."""
        if self.diagnoses:
            return (
                f"The column {self.name} is read as ICD codes. A rare code joins the others of its "
                "category or chapter."
            )
        cause = "of its name"
        if not numbered.has_their_name(self.name):
            cause = "the outcome does not follow the order of its numbers"
        return (
            f"The column {self.name} is read as a category, because {cause}. If it is a quantity, "
            "give its kind as number in schema."
        )

    def about_codes(self, codes: Iterable[float]) -> str:
        """The sentence that says that some ``codes`` are missing values."""
        listed = " or ".join(f"{code:g}" for code in codes)
        return (
            f"In the column {self.name}, {listed} is read as a missing value, since it lies far "
            "from the other numbers. If it is real, give the column's range in schema."
        )

    def about_unit(self) -> str:
        """The sentence that says that the unit is taken off."""
        return f"The column {self.name} is read as numbers, without the unit {self.unit}."

    def about_words(self) -> str:
        """The sentence that says that words among numbers are missing values."""
        return f"The column {self.name} is read as numbers, and its words as missing values."

    def about_limits(self) -> str:
        """The sentence that says how a limit is read."""
        return f"In the column {self.name}, a limit such as <5 is read as the number 5."

    def about_spellings(self, words: Collection[str]) -> list[str]:
        """A sentence on those of the ``words`` that are read as a level of another spelling."""
        levels = self.levels or ()
        merged = [
            f"{word} as {level}"
            for word, level in other_spellings(levels).items()
            if word in words and word not in levels and level != MISSING
        ]
        return [f"The column {self.name} is read with {', '.join(merged)}."] if merged else []


def declared_levels(declared: Declared) -> tuple[str, ...]:
    """A schema's levels as `as_words` spells them."""
    return tuple(as_words(pd.Series(declared.levels, dtype=object)).fillna(MISSING).unique())


def mixed_units(name: str, units: Iterable[str]) -> DataError:
    """The error for a column whose numbers are written in several ``units``."""
    return DataError(
        f"The column {name} has numbers in several units: {', '.join(sorted(units))}. Convert them "
        "to one unit, or give the column's kind as category in schema."
    )


def _refuse_unclear_signs(column: pd.Series) -> None:
    """Refuse many numbers such as (5) or 5-. They may be negative, estimated or open-ended."""
    if is_numeric(column):
        return
    cells = (cell.strip() for cell in column.unique() if isinstance(cell, str))
    if sum(bool(_ACCOUNTANTS_NEGATIVE.fullmatch(cell)) for cell in cells) > _FEW:
        raise DataError(
            f"The column {column.name} has numbers that are written like (5) or 5-. If they are "
            "negative, write them as -5. If they are names, give the column's kind as category in "
            "schema."
        )


def _unit(column: pd.Series, stated: bool) -> str:
    """The one unit in which a column's many numbers are written, if they have any."""
    if is_numeric(column):
        return ""
    counts = column.value_counts().loc[lambda it: it > 0]
    cells = pd.Series(counts.index, dtype=object)
    numbers, units = quantities(cells)
    rows = pd.Series(counts.to_numpy()).groupby(units).sum().drop("", errors="ignore")
    if rows.empty or len(rows) > _MOST_UNITS or not (stated or _distinct(numbers) > _FEW):
        return ""
    if len(common := rows[rows >= _LEAST_ROWS]) > 1:
        raise mixed_units(str(column.name), common.index)
    digits = [quantity(cell)[0] for cell in cells]
    decimal_comma = any(re.search(r",(\d\d?|\d{4,})$", each) for each in digits)
    if decimal_comma and any(re.fullmatch(r"-?[1-9]\d?\d?[.,]\d{3}", each) for each in digits):
        raise DataError(
            f"The column {column.name} has a decimal comma, and numbers that could be thousands. "
            "Take the unit out of its cells."
        )
    return str(rows.idxmax())


def _holds_numbers(column: pd.Series, unit: str) -> bool:
    """Whether a column has only numbers, or more than ten different ones beside a few words.

    So stages 1, 2, 3 and 3a are levels, and so are codes of which many have letters.
    """
    if is_numeric(column):
        return True
    is_word, is_limit = worded(column, unit)
    numbers = as_numbers(column, limits=True, unit=unit)
    count = np.isfinite(numbers).sum()
    if not is_word.any():
        return bool(count) and (not is_limit.any() or _distinct(numbers) > min(_FEW, count / 3))
    few_words = is_word.sum() <= _STRAY * (count + is_word.sum())
    return _distinct(numbers) > _FEW and (few_words or as_words(column[is_word]).nunique() <= _FEW)


def _common_levels(column: pd.Series, declared: Declared) -> tuple[str, ...]:
    """The commonest levels, first to last. The others are treated as new ones."""
    levels = as_categories(column)
    if declared.levels:
        named = declared_levels(declared)
        levels = pd.Series(np.array([*named, None], object)[Predictor("", named).level(column)])
    counts = levels.value_counts(dropna=False)
    counts = counts.groupby(counts.index.astype(object).fillna(MISSING)).sum()
    return tuple(counts[counts >= _LEAST_ROWS].nlargest(MOST_LEVELS).index)


def _distinct(numbers: np.ndarray) -> int:
    return pd.Series(numbers).nunique()
