"""A folder's files in DuckDB, with both readings of each cell and the place of each row.

Names from the files never enter SQL: columns go by position, and the rest is passed as variables.
"""

import glob
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ehrprep.files import delimited, typed
from ehrprep.files.columns import Column, with_steps
from ehrprep.files.delimited import Header
from ehrprep.files.interruptions import standard_interruptions
from ehrprep.files.text_rows import TextRows
from ehrprep.problems import SHOWN_LINES, Damaged, Problem

MAX_COLUMNS = 2000  # Each column adds several expressions to the query that converts a table.


class Tally(NamedTuple):
    """Counts of a column's cells, by which of their two readings are possible.

    Attributes:
        filled: Cells that are not missing.
        first: Cells that have only the first reading (day first, or a decimal point).
        second: Cells that have only the second reading (month first, or a decimal comma).
        unread: Cells that have neither reading.
        differ: Cells whose two readings differ.
        endless: Cells that stand for "not yet", such as 9999-12-31.
    """

    filled: int
    first: int = 0
    second: int = 0
    unread: int = 0
    differ: int = 0
    endless: int = 0

    @staticmethod
    def conditions(first: str, second: str) -> list[str]:
        """SQL for whether a cell with these two readings counts toward each field, in order."""
        return [
            f"{first} IS NOT NULL",
            f"isnan({second}) AND NOT isnan({first})",
            f"isnan({first}) AND NOT isnan({second})",
            f"isnan({first}) AND isnan({second})",
            f"{first} <> {second}",
            f"isinf({first}) OR isinf({second})",
        ]

    def only(self, side: int) -> int:
        """Return the number of cells that have only the first (0) or second (1) reading."""
        return self.second if side else self.first


@dataclass
class _Part:
    """A file, or the plain copy of it that was read; ``rows`` is the SQL for a text file's."""

    path: Path
    label: str
    header: Header
    positions: Mapping[str, int]
    rows: str = ""


class Scan:
    """Reads files into the view ``rows``, whose ``part`` and ``place`` identify each row.

    It has the results of `Column.steps` for each of ``columns``, without empty rows and repeats of
    the header. With ``items``, only rows whose first whole number is among them are read. Text is
    parsed once, into the table ``cells``; Parquet is quicker to scan again than to copy.
    """

    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        scratch: Path,
        name: str,
        columns: Mapping[str, Column],
        items: Collection[int] | None = None,
    ) -> None:
        self.db, self.scratch, self.columns, self.items = db, scratch, columns, items
        self.rows, self.cells = f"{name}_rows", f"{name}_cells"
        self._parts: list[_Part] = []
        nothing = self._converted("(SELECT 0 AS part, false AS void)", {}, (), "part, void")
        db.execute(f"CREATE TABLE {self.cells} AS {nothing} LIMIT 0")

    def add(self, path: Path, label: str, header: Header, positions: Mapping[str, int]) -> None:
        """Read the columns at ``positions`` of a file, which messages call ``label``."""
        if header.types and any(pa.types.is_nested(header.types[at]) for at in positions.values()):
            raise Damaged("a column's type is a list or a record, and cannot be read")
        part = _Part(path, label, header, positions)
        self._parts.append(part)
        if not header.types:
            rows = TextRows(f"{self.cells}_{len(self._parts)}", path, header)
            rows = rows.read(self.db, self.scratch, self._insert)
            part.path, part.rows = rows.path, rows.source

    def finish(self) -> tuple[int, dict[str, Tally], list[Problem]]:
        """Create ``rows``; return their number, each column's tally, and the damaged files."""
        by_layout: dict[Header, list[int]] = {}
        for number, part in enumerate(self._parts):
            if part.header.types:
                by_layout.setdefault(part.header, []).append(number)
        has_void = self.db.execute(f"SELECT bool_or(void) FROM {self.cells}").fetchall()[0][0]
        parsed = f"SELECT * EXCLUDE (void), rowid AS place FROM {self.cells}"
        if has_void:
            parsed += " WHERE NOT void"
        parquet_parts = [part for part in self._parts if part.header.types]
        queries = [] if parquet_parts and len(parquet_parts) == len(self._parts) else [parsed]
        try:
            with standard_interruptions():
                return *self._tally([*queries, *map(self._parquet, by_layout.values())]), []
        except duckdb.BinderException:
            raise
        except duckdb.Error:
            if not parquet_parts:
                raise
            damaged = [part for part in parquet_parts if not _is_sound(part.path)]
            blamed = damaged or parquet_parts[:1]
            problems = [Problem(typed.BAD_PARQUET, part.label) for part in blamed]
            return *self._tally([parsed]), problems

    def problems(self, rows: str, column: str | None, cause: str) -> list[Problem]:
        """A problem for each file that has some of ``rows``, the SQL that follows FROM."""
        by_file = self.db.execute(
            f"SELECT part, min(place, {SHOWN_LINES}), count(*) FROM {rows} GROUP BY 1 ORDER BY 1"
        ).fetchall()
        problems = []
        for number, places, count in by_file:
            lines = tuple(self.lines(number, np.array(places)).tolist())
            problems.append(Problem(cause, self._parts[number].label, column, lines, count))
        return problems

    def lines(self, number: int, places: np.ndarray) -> np.ndarray:
        """The lines of the rows at ``places`` in a part; in Parquet, their row numbers."""
        part = self._parts[number]
        if part.header.types:
            return places + 1
        first, size = self.db.execute(
            f"SELECT min(rowid), count(*) FROM {self.cells} WHERE part = {number}"
        ).fetchall()[0]
        places = places - first
        if self.items is not None:  # numbering every row as it is read would take a single thread
            numbered = f"""SELECT ordinality - 1 AS n FROM {part.rows} WITH ORDINALITY
                WHERE {self._wanted(part)} ORDER BY n LIMIT {places.max() + 1}"""
            places = self.db.execute(numbered).fetchnumpy()["n"][places]
            size = self.db.execute(f"SELECT count(*) FROM {part.rows}").fetchall()[0][0]
        return delimited.row_lines(part.path, part.header, size, places)

    def _insert(self, file: TextRows) -> None:
        """Add the rows of the latest part to ``cells``."""
        number, part = len(self._parts) - 1, self._parts[-1]
        self.db.execute(f"DELETE FROM {self.cells} WHERE part = {number}")  # an earlier attempt
        rows = f"""(SELECT *, {number} AS part, {file.is_void(part.positions.values())} AS void
            FROM {file.source} WHERE {self._wanted(part)})"""
        converted = self._converted(rows, part.positions, (), "part, void")
        self.db.execute(f"INSERT INTO {self.cells} {converted}")

    def _parquet(self, numbers: list[int]) -> str:
        """A query for the parts of these ``numbers``, which have one layout."""
        first = self._parts[numbers[0]]
        variable = f"{self.cells}_files_{numbers[0]}"
        literals = [glob.escape(str(self._parts[number].path)) for number in numbers]
        self.db.execute(f"SET VARIABLE {variable} = ?", [literals])
        cells = ", ".join(
            f"#{position + 1} AS c{position}" for position in set(first.positions.values())
        )
        rows = f"""(FROM (SELECT {cells}, {numbers}[file_index::INTEGER + 1] AS part,
            file_row_number AS place
            FROM read_parquet(getvariable('{variable}'), hive_partitioning=false))
            WHERE {self._wanted(first)})"""
        return self._converted(rows, first.positions, first.header.types, "part, place")

    def _wanted(self, part: _Part) -> str:
        if self.items is None:
            return "true"
        key = next(name for name, column in self.columns.items() if column.whole)
        item = f"try_cast(c{part.positions[key]} AS INTEGER)"
        return f"coalesce({item} IN ({', '.join(map(str, self.items))}), true)"

    def _converted(
        self, rows: str, positions: Mapping[str, int], types: tuple[pa.DataType, ...], also: str
    ) -> str:
        """A query for the columns' values in ``rows``, whose cells are c0, c1 and so on."""
        plans, kept = [], []
        for name, column in self.columns.items():
            results = {name: "DOUBLE" if column.parsed else "VARCHAR"}
            if column.parsed and not column.whole:
                results[f"{name}_2"] = "DOUBLE"
            if column.words:
                results[f"{name}_words"] = "VARCHAR"
            kept += [f'"{result}"' for result in results]
            if name in positions:
                position = positions[name]
                plans.append(column.steps(name, f"c{position}", types[position] if types else None))
            else:
                plans.append([{result: f"NULL::{kind}" for result, kind in results.items()}])
        return f"SELECT {', '.join(kept)}, {also} FROM {with_steps(rows, plans)}"

    def _tally(self, queries: list[str]) -> tuple[int, dict[str, Tally]]:
        """Create the view ``rows`` from the ``queries``, and count its rows and cells."""
        second_readings = "".join(
            f', "{name}" AS {name}_2' for name, column in self.columns.items() if column.whole
        )
        rows = f"SELECT *{second_readings} FROM ({' UNION ALL '.join(queries)})"
        self.db.execute(f"CREATE OR REPLACE VIEW {self.rows} AS {rows}")
        counts = []
        for name, column in self.columns.items():
            tests = Tally.conditions(f'"{name}"', f"{name}_2")[: None if column.parsed else 1]
            counts.append(f"[{', '.join(f'coalesce(count_if({test}), 0)' for test in tests)}]")
        query = f"SELECT count(*), {', '.join(counts)} FROM {self.rows}"
        size, *totals = self.db.execute(query).fetchall()[0]
        return size, {name: Tally(*total) for name, total in zip(self.columns, totals, strict=True)}


def _is_sound(path: Path) -> bool:
    with suppress(Damaged), typed.parquet_faults():
        return all(batch is not None for batch in pq.ParquetFile(path).iter_batches())
    return False
