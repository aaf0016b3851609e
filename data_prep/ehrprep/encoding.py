"""From a table to a model's inputs. What that takes is learned from the training rows."""

import itertools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from ehrprep import ragged
from ehrprep.cohort import Cohort
from ehrprep.errors import DataError
from ehrprep.hours import CLIP, Followed, Windows
from ehrprep.predictors import GAP, LARGEST, as_numbers, coded, spread_out, worded
from ehrprep.rows import Entries, Months
from ehrprep.table import Table

MOST_LEVELS, BUCKETS = 200, 1024
_KNOTS, _LEAST_ROWS, _SAMPLE = 64, 3, 50_000
# Words that need no name from the patients, since each has a bucket to itself.
PLAIN = (
    *(GAP, "no", "yes", "n", "y", "f", "m", "t", "female", "male", "negative", "positive", "none"),
    *("other", "unknown", "i", "ii", "iii", "iv", "a", "b", "c", "d", *map(str, range(10))),
)
_UNNAMED = "Unnamed "  # no level has a capital
# Every float32 of 16 significant bits or so, at the middle of those that round to it.
_GRID = (np.arange(2**16, dtype=np.uint32) << 16 | 1 << 15).view(np.float32)
_GRID = np.where(np.isfinite(_GRID), _GRID, np.nan).astype(np.float64)


@dataclass(frozen=True)
class Predictor:
    """A predictor: a category's ``levels``, or how a number is scaled.

    A number has its mean and standard deviation, and the normal ``scores`` of some ``values``.
    A level may be a `bucket` of words whose names a private fit could not release.
    """

    name: str
    levels: tuple[str, ...] | None = None
    centre: float = 0.0
    spread: float = 1.0
    values: tuple[float, ...] = (0.0,)
    scores: tuple[float, ...] = (0.0,)
    range: tuple[float, float] | None = None

    @classmethod
    def of(cls, column: pd.Series, limits: tuple[float, float] | None) -> "Predictor":
        """From the training rows. Rare levels are left out, and so are treated as new ones."""
        name = str(column.name)
        if column.dtype == object:
            counts = column.value_counts(dropna=False)
            counts = counts.groupby(counts.index.fillna(GAP)).sum()
            return cls(name, tuple(counts[counts >= _LEAST_ROWS].nlargest(MOST_LEVELS).index))
        numbers = column.to_numpy()
        if not len(numbers := numbers[~np.isnan(numbers)]):
            return cls(name)
        ends = np.clip([numbers.min(), numbers.max()], -LARGEST, LARGEST)
        sample = numbers[spread_out(len(numbers), _SAMPLE)].clip(*ends)
        numbers = np.append(sample, ends) if len(sample) < len(numbers) else sample
        values, counts = np.unique(numbers, return_counts=True)
        ranks = (np.cumsum(counts) - counts / 2) / len(numbers)
        knots = np.unique(ranks.searchsorted(np.linspace(0, ranks[-1], _KNOTS)))
        scores = special.ndtri(ranks[knots]).tolist()
        scale = float(numbers.mean()), float(numbers.std() or 1)
        return cls(name, None, *scale, tuple(values[knots].tolist()), tuple(scores), limits)

    def numbers(self, column: pd.Series) -> np.ndarray:
        """The cells as numbers, with NaN for those that are not, or are out of range."""
        numbers = as_numbers(column, limits=True).clip(-LARGEST, LARGEST)
        if self.range:
            numbers[(numbers < self.range[0]) | (numbers > self.range[1])] = np.nan
        return numbers

    def require_kind(self, column: pd.Series) -> None:
        """Refuse new cells that are mostly text where the training rows' were numbers."""
        words = self.levels is None and worded(column)[0].sum()
        if words and words > 2 + np.isfinite(as_numbers(column, limits=True)).sum():
            said = f"The column {self.name} held numbers in training, and here holds text."
            raise DataError(said)

    def scaled(self, column: pd.Series, linear: bool) -> np.ndarray:
        """Standardised; and unless ``linear``, moved halfway to normal scores to tame its tails."""
        numbers = self.numbers(column)
        if linear:
            return ((numbers - self.centre) / self.spread).clip(-1e6, 1e6)
        # Distances from the median are rounded to a part in 250, so a long column is a look-up.
        median = np.interp(0, self.scores, self.values)
        numbers -= median
        numbers /= self.spread
        bits = numbers.clip(-1e30, 1e30, out=np.empty(len(numbers), np.float32)).view(np.uint32)
        place, long = bits >> 16, len(bits) > len(_GRID)
        rounded = median + self.spread * (_GRID if long else _GRID[place])
        standard = ((rounded - self.centre) / self.spread).clip(-CLIP, CLIP)
        found = ((standard + np.interp(rounded, self.values, self.scores)) / 2).astype(np.float32)
        return found.take(place) if long else found

    def level(self, column: pd.Series) -> np.ndarray:
        """Each cell's position in ``levels``, or -1."""
        (position, words), levels = coded(column), pd.Index(self.levels, dtype=object)
        words = np.where(pd.isna(words), GAP, words)
        found = levels.get_indexer(words)
        if any(level.startswith(_UNNAMED) for level in levels):
            found[found < 0] = levels.get_indexer([unnamed(bucket(it)) for it in words[found < 0]])
        return found[position]

    def remarks(self, column: pd.Series) -> np.ndarray:
        """For each cell, how it is unlike the training rows', or ""."""
        if self.levels is not None:
            position, words = coded(column)
            new = (self.level(column) < 0) & pd.notna(words)[position]
            return np.where(new, f"New or rare level of {self.name}. ", "")
        numbers, (low, high) = self.numbers(column), (self.values[0], self.values[-1])
        far = abs(numbers - (low + high) / 2) > 1.5 * (high - low) + 1e-9
        unread = np.isnan(numbers) & (worded(column)[0] | np.isfinite(as_numbers(column, True)))
        said = (
            f"Unusable value of {self.name}, taken for a gap. ",
            f"Extreme value of {self.name}. ",
        )
        return np.select([unread, far], said, "")


def bucket(word: str) -> int:
    """A word's place among `BUCKETS`, whatever other words there are."""
    if word in PLAIN:
        return PLAIN.index(word)
    return len(PLAIN) + zlib.crc32(word.encode(errors="replace")) % (BUCKETS - len(PLAIN))


def unnamed(number: int) -> str:
    """The level of the words in a `bucket`."""
    return PLAIN[number] if number < len(PLAIN) else f"{_UNNAMED}{number}"


def learn(table: Table) -> tuple[Predictor, ...]:
    """A `Predictor` for each of the table's predictors."""
    limits = {name: declared.range for name, declared in table.schema.items()}
    return tuple(Predictor.of(table.typed(name), limits.get(name)) for name in table.predictors)


def _encoded(
    table: Table, columns: Sequence[Predictor], linear: bool
) -> tuple[list[str], np.ndarray, list[str], sparse.csr_matrix, dict[str, Any]]:
    """Numbers' names and values, levels' names and flags, and the fields of a cohort.

    Unless the table keeps a patient's rows ``together``, each stands alone, with her identifier and
    so on her side of any split.
    """
    size, numeric = len(table.frame), [each for each in columns if each.levels is None]
    values = np.empty((size, len(numeric)), np.float32, order="F")
    for position, each in enumerate(numeric):
        values[:, position] = each.scaled(table.column(each.name), linear)
    levels, flags = [], [sparse.csr_matrix((size, 0), dtype=np.float32)]
    for each in columns:
        if each.levels:
            level, count = each.level(table.column(each.name)), len(each.levels)
            flags.append(sparse.eye(count + 1, count, dtype=np.float32, format="csr")[level])
            levels += [f"{each.name}={name}" for name in each.levels]
    shared = {field.name: getattr(table, field.name) for field in fields(Cohort)}
    if table.together:
        shared["starts"] = ragged.offsets(np.bincount(table.patient))
    else:
        shared["patients"] = table.patients.iloc[table.patient].reset_index(drop=True)
        shared["starts"] = np.arange(size + 1)
    names, values = [each.name for each in numeric], np.ascontiguousarray(values)
    return names, values, levels, sparse.hstack(flags, "csr"), shared


def as_months(table: Table, columns: Sequence[Predictor], linear: bool = False) -> Months:
    """The rows as survival models read them: numbers as measurements, and levels as codes."""
    variables, values, codes, flags, shared = _encoded(table, columns, linear)
    size, (label, duration, competing) = len(values), table.truth
    given, nothing = np.isfinite(values), np.zeros(size, np.float32)
    variable = np.broadcast_to(np.arange(len(variables), dtype=np.int32), values.shape)

    def entries(column: np.ndarray, ends: np.ndarray, value: np.ndarray | None) -> Entries:
        column, ends = column.astype(np.int32, copy=False), ends.astype(np.int32)
        month, first = np.zeros(len(column), np.int32), ends[shared["starts"][:-1]]
        return Entries(column, month, value, first, ends[:-1], ends[1:])

    def named(names: list[str], kind: str) -> pd.DataFrame:
        return pd.DataFrame(
            {"name": pd.Series(names, dtype=object), "kind": kind, "declared": True}
        )

    return Months(
        **shared,
        age=nothing + np.nan,
        male=nothing + 0.5,
        month=nothing.astype(np.int32),
        elapsed=nothing,
        duration=nothing if duration is None else duration,
        event=label == 1,
        died=nothing > 0 if competing is None else competing,
        overrun=nothing > 0,
        measurements=entries(variable[given], ragged.offsets(given.sum(axis=1)), values[given]),
        recorded=entries(flags.indices, flags.indptr, None),
        variables=named(variables, "lab"),
        codes=named(codes, "diagnosis"),
        alone=True,
    )


def as_windows(table: Table, columns: Sequence[Predictor], horizon: float | None) -> Windows:
    """The rows as classifiers read them. With a time, the label is the event by ``horizon``."""
    variables, values, codes, flags, shared = _encoded(table, columns, linear=False)
    (label, duration, competing), followed = table.truth, None
    if horizon and duration is not None and competing is not None:
        # After a competing event it is known that the event never comes.
        followed = Followed(np.where(competing, np.inf, duration / horizon), label == 1, label < 0)
        label = label * (duration <= horizon)
    hours, given = np.zeros((len(values), 3, len(variables)), np.float32), np.isfinite(values)
    np.copyto(hours[:, 0], values, where=given)
    hours[:, 1] = given
    return Windows(
        **shared,
        variables=tuple(variables),
        label=label,
        first=np.arange(len(values), dtype=np.int32),
        length=1,
        hours=hours.reshape(len(values), 3 * len(variables)),
        static=flags.toarray(),
        static_names=tuple(codes),
        codes=len(codes),
        followed=followed,
    )


def identities(table: Table, columns: Sequence[Predictor]) -> np.ndarray:
    """For each row, a hash of what would be the same in another table."""
    label, duration, _ = table.truth
    found = label.astype(np.uint64)
    cells = (
        each.level(table.column(each.name))
        if each.levels
        else each.numbers(table.column(each.name))
        for each in columns
        if each.levels != ()
    )
    for each in itertools.chain([] if duration is None else [duration], cells):
        found *= np.uint64(0x9E3779B97F4A7C15)
        found += np.where(np.isnan(each), np.inf, each).astype(np.float32).view(np.uint32)
    return found
