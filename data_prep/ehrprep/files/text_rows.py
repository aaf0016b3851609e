"""A text file or a workbook's sheet as rows of text in DuckDB, copied first if it must be.

Names from the file never enter SQL: columns go by position, and the rest is passed as variables.
"""

import glob
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import duckdb

from ehrprep.files import delimited, text
from ehrprep.files.delimited import Header
from ehrprep.files.interruptions import standard_interruptions

_CSV_ERRORS = (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException)


@dataclass(frozen=True)
class TextRows:
    """The rows under the ``header`` of the file at ``path``, as the cells c0, c1 and so on.

    ``name`` is unique to the file among those of a connection, and ``notes`` are the lines of
    prose that were passed over.
    """

    name: str
    path: Path
    header: Header
    notes: tuple[int, ...] = ()

    @property
    def source(self) -> str:
        """The SQL that follows FROM."""
        header, quote = self.header, '"' if self.header.quoted else ""
        # With the default nullstr, DuckDB would pass over an extra empty cell in silence.
        return f"""read_csv(getvariable('{self.name}_file'), auto_detect=false, header=true,
            columns={ {f"c{at}": "VARCHAR" for at in range(len(header.headings))} },
            delim='{header.delimiter}', quote='{quote}', escape='{quote}', nullstr=chr(1),
            compression='{"gzip" if self.path.suffix.lower() == ".gz" else "none"}',
            hive_partitioning=false, max_line_size={text.MAX_LINE},
            store_rejects=true, rejects_limit=1)"""

    def is_void(self, positions: Iterable[int]) -> str:
        """SQL for whether a row's cells at ``positions`` are all empty, or repeat the header."""
        cells = {f"c{position}": position for position in positions}
        empty = " AND ".join(f"trimmed({cell}) IS NULL" for cell in cells)
        names = self.header.names
        named = {
            cell: f"getvariable('{self.name}_names')[{position + 1}]"
            for cell, position in cells.items()
            if names[position]
        }
        # The first tests are cheap, and pass over nearly every row.
        maybe = [f"({cell} < '0' OR {cell} >= ':' OR {name} < ':')" for cell, name in named.items()]
        same = [f"column_name({cell}) = {name}" for cell, name in named.items()]
        return f"""CASE WHEN NOT ({" AND ".join(maybe) or "true"}) THEN false WHEN {empty} THEN true
            ELSE {" AND ".join(same) if len(same) > 1 else "false"} END"""

    def read(
        self,
        db: duckdb.DuckDBPyConnection,
        scratch: Path,
        query: Callable[[Self], None],
        with_notes: bool = False,
    ) -> Self:
        """Run ``query`` on the file, and then on plainer copies, until DuckDB takes every row.

        If the file may come ``with_notes``, lines of prose are passed over. The result is the file
        or the copy that was read.

        Raises:
            Damaged: If some row cannot be read.
        """
        if self.header.line == 1 and _is_native(self.path) and self._is_taken(db, query):
            return self
        copy = replace(self, path=scratch / f"{self.name}.csv")
        delimited.copy_plainly(self.path, self.header, copy.path)
        if copy._is_taken(db, query):
            return copy
        if with_notes:
            target = copy.path.with_suffix(".txt")
            notes = delimited.copy_without_notes(copy.path, self.header, target)
            copy = replace(copy, path=target, notes=tuple(notes))
            if notes and copy._is_taken(db, query):
                return copy
        raise delimited.fault(copy.path, self.header)

    def _is_taken(self, db: duckdb.DuckDBPyConnection, query: Callable[[Self], None]) -> bool:
        """Run ``query`` with the rows in their order, and say whether DuckDB took them all."""
        db.execute(f"SET VARIABLE {self.name}_file = ?", [glob.escape(str(self.path))])
        db.execute(f"SET VARIABLE {self.name}_names = ?", [list(self.header.names)])
        db.execute(
            """DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans;
            SET preserve_insertion_order = true"""
        )
        is_whole = False
        with suppress(*_CSV_ERRORS), standard_interruptions():
            query(self)
            is_whole = not db.execute("FROM reject_errors").fetchall()
        db.execute("SET preserve_insertion_order = false")
        return is_whole


def _is_native(path: Path) -> bool:
    """Whether DuckDB may be able to read the file where it is."""
    return not text.is_workbook(path) and text.encoding(path, opening_only=True) == text.UTF_8
