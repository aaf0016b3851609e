"""The cells of one table of text, with each distinct spelling read once.

Most cells are plain numbers, such as -12.5, which Arrow converts in bulk. The others are few or
repeat, so a column keeps each of their spellings once, and the SQL of `columns` reads those. Either
way, how a cell is read depends on that cell alone.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ehrprep.files.columns import Column, with_steps
from ehrprep.files.scans import Tally

_STAND_INS = ("0", "0.5", "1.234")
"""For plain numbers with no point, with a decimal point, and with one that may mark thousands."""
_MAY_BE_THOUSANDS = 2  # the position of the last of them
_LONGEST_PLAIN = 40  # characters, so that every plain number is finite
_CODE = r"^0\d{3,4}$"  # such as the diagnosis 0389, which is not 389


@dataclass(frozen=True, eq=False)
class Cells:
    """A column of R cells that have S different spellings.

    Attributes:
        spelling: (R,) each cell's position among the spellings. Plain numbers have stand-ins.
        plain: (R,) the plain numbers, and NaN for the other cells. None in a column of names.
        spellings: (S,) as they are written.
        words: (S,) those that are neither blank nor numbers, trimmed. The others are null.
        number: (S,) the first reading that a spelling has as a number, or NaN.
    """

    spelling: np.ndarray
    plain: np.ndarray | None
    spellings: pa.Array
    words: pa.Array
    number: np.ndarray

    @classmethod
    def of_names(cls, cells: pa.ChunkedArray) -> Self:
        """Trimmed cells that are never numbers, such as identifiers."""
        spelling, spellings = _encoded(cells)
        return cls(spelling, None, spellings, spellings, np.full(len(spellings), np.nan))

    @classmethod
    def of(cls, cells: pa.ChunkedArray) -> Self:
        """Cells of any kind. Their ``words`` and ``number`` are left for `read` to fill in."""
        length = pc.binary_length(cells).to_numpy()
        unsigned = pc.ascii_ltrim(cells, "-")
        digits_and_point = pc.binary_length(unsigned).to_numpy()
        between_digits = pc.ascii_trim(unsigned, "0123456789")
        has_point = pc.equal(between_digits, ".").to_numpy()
        is_plain = has_point | (pc.binary_length(between_digits).to_numpy() == 0)
        is_plain &= (digits_and_point > has_point) & (length - digits_and_point <= 1)
        is_plain &= length <= _LONGEST_PLAIN
        may_be_code = is_plain & ~has_point & (length > 3)
        if may_be_code.any():
            is_plain &= ~(may_be_code & pc.starts_with(cells, "0").to_numpy())

        plain, spelling = np.full(len(cells), np.nan), has_point.astype(np.int32)
        plain[is_plain] = _kept(cells, is_plain).cast(pa.float64()).to_numpy()
        if has_point.any():
            three_decimals = has_point & (length - pc.find_substring(cells, ".").to_numpy() == 4)
            size = np.abs(plain[three_decimals])
            spelling[three_decimals] += (size >= 1) & (size < 1000)
        other, others = _encoded(_kept(cells, ~is_plain))
        spelling[~is_plain] = len(_STAND_INS) + other
        spellings = pa.concat_arrays([pa.array(_STAND_INS, others.type), others])
        return cls(spelling, plain, spellings, spellings[:0], np.zeros(0))

    def at(self, rows: np.ndarray) -> Self:
        """The cells of some rows."""
        plain = None if self.plain is None else self.plain[rows]
        return replace(self, spelling=self.spelling[rows], plain=plain)

    def counts(self) -> np.ndarray:
        """How many cells have each spelling."""
        return np.bincount(self.spelling, minlength=len(self.spellings))

    def is_word(self, pattern: str = "") -> np.ndarray:
        """A mask of the cells that are words, in which a regular expression finds a match."""
        matches = pc.match_substring_regex(self.words, pattern).fill_null(False)
        return matches.to_numpy(zero_copy_only=False)[self.spelling]

    def numbers(self, number: np.ndarray) -> np.ndarray:
        """Each cell's number, given that of each spelling."""
        if self.plain is None:
            return number[self.spelling]
        numbers = self.plain
        if number[_MAY_BE_THOUSANDS] > 1000:
            in_thousands = self.spelling == _MAY_BE_THOUSANDS
            numbers = np.where(in_thousands, np.round(1000 * numbers), numbers)
        if len(number) > len(_STAND_INS):
            numbers = np.where(np.isnan(numbers), number[self.spelling], numbers)
        return numbers

    def codes(self) -> pa.Array:
        """The spellings whose leading zeros matter although they are numbers; the others null."""
        return pc.if_else(pc.match_substring_regex(self.spellings, _CODE), self.spellings, None)


def read(db: duckdb.DuckDBPyConnection, table: pa.Table, parsed: set[str]) -> dict[str, Cells]:
    """Each column's cells, which may be numbers only in the ``parsed`` columns.

    It creates the table ``spellings`` for those, with the ``key`` of the column, the ``position``
    of the spelling, and its two readings ``cell`` and ``cell_2``.
    """

    def cells_of(key: str) -> Cells:
        return Cells.of(table[key]) if key in parsed else Cells.of_names(table[key])

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = dict(zip(table.column_names, pool.map(cells_of, table.column_names), strict=True))
    keys = [key for key in columns if key in parsed]
    written = pa.chunked_array([columns[key].spellings for key in keys], table.schema.types[0])
    db.register("written", _by_spelling(columns, keys).append_column("written", written))
    steps = Column("cell", words=True).steps("cell", "written", None)
    db.execute("SET preserve_insertion_order = true")
    db.execute(
        f"""CREATE TABLE spellings AS SELECT key, position, cell, cell_2, cell_words
        FROM {with_steps("written", [steps])}"""
    )
    numbers = select(db, "if(isnan(cell), cell_2, cell)", columns)
    for key, words in select(db, "cell_words", columns).items():
        number = numbers[key].to_numpy(zero_copy_only=False)
        columns[key] = replace(columns[key], words=words, number=number)
    return columns


def select(
    db: duckdb.DuckDBPyConnection, value: str, columns: Mapping[str, Cells]
) -> dict[str, pa.Array]:
    """For each parsed column, an expression's ``value`` for each of its spellings."""
    values = db.sql(f"SELECT {value} FROM spellings").to_arrow_table()[0].combine_chunks()
    by_column, start = {}, 0
    for key, cells in columns.items():
        if cells.plain is not None:
            by_column[key] = values.slice(start, len(cells.spellings))
            start += len(cells.spellings)
    return by_column


def tallies(db: duckdb.DuckDBPyConnection, columns: Mapping[str, Cells]) -> dict[str, Tally]:
    """For each parsed column, how many of its cells have which readings."""
    tests = (f"coalesce({test}, false)" for test in Tally.conditions("cell", "cell_2"))
    by_column = select(db, f"[{', '.join(tests)}]", columns)
    totals = {}
    for key, passed in by_column.items():
        matrix = passed.flatten().to_numpy(zero_copy_only=False).reshape(len(passed), -1)
        totals[key] = Tally(*(columns[key].counts() @ matrix).tolist())
    return totals


def of_column(key: str) -> str:
    """A query for one column's spellings, with their readings as KEY and KEY_2."""
    return f"(SELECT position, cell AS {key}, cell_2 AS {key}_2 FROM spellings WHERE key = '{key}')"


def _by_spelling(columns: Mapping[str, Cells], keys: list[str]) -> pa.Table:
    sizes = np.array([len(columns[key].spellings) for key in keys], int)
    position = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    key = pa.array(keys, pa.string()).take(np.repeat(np.arange(len(keys)), sizes))
    return pa.table({"key": key, "position": position})


def _kept(cells: pa.ChunkedArray, mask: np.ndarray) -> pa.ChunkedArray:
    return cells if mask.all() else cells.filter(mask)


def _encoded(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary
