"""A folder's tables as typed DuckDB views, and what becomes of the rows that have a fault.

A fault stops the reading if it could change an outcome, or is so common that the file must have
been misunderstood. Otherwise its rows are left out. Either way it is reported with its lines.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from ehrprep.files import misnamed, paths, table_formats, text
from ehrprep.files.ambiguous_formats import DATES, NUMBERS, CellOptions, Fault
from ehrprep.files.columns import Column
from ehrprep.files.delimited import Header
from ehrprep.files.paths import read_header
from ehrprep.files.scans import MAX_COLUMNS, Scan
from ehrprep.problems import Damaged, Findings, Problem

MAX_TABLE_BYTES = 100 * 10**9
# What is left of an identifier when a spreadsheet or a typist has been at it.
_BARE_ID = (
    r"regexp_replace(regexp_replace(lower({}::TEXT), '\.0$|[\W_]', '', 'g'), '(^|\D)0+', '\1')"
)


def _are_few(count: int, total: int, share: float = 0.01) -> bool:
    """Whether ``count`` is at most a ``share`` of ``total``, or is a minority of at most ten."""
    return count <= share * total or (count <= 10 and 2 * count < total)


@dataclass
class TableFolder:
    """A folder being read: where it is, where its tables and copies go, and what was found."""

    path: Path
    db: duckdb.DuckDBPyConnection
    scratch: Path
    options: CellOptions
    findings: Findings = field(default_factory=Findings)

    def load(
        self,
        name: str,
        columns: Mapping[str, Column],
        *,
        required: bool = True,
        source: Path | None = None,
        items: Collection[int] | None = None,
        bare_tabs: bool = False,
        minor: str = "NULL",
    ) -> "LoadedTable":
        """Create the table ``name`` with ``columns``; it is empty if it is absent or damaged.

        ``source`` overrides the search by name. With ``items``, only rows whose first whole number
        is among them are read. ``minor`` is SQL for a row's kind of event, if the row matters only
        to a question that names such events, and otherwise NULL.
        Faults go to ``findings``, and cells that have one are null.
        """
        copies = [source] if source else paths.copies(self.path, name)
        scan = Scan(self.db, self.scratch, name, columns, items)
        table = LoadedTable(self, name, columns, scan, minor)
        if copies and not paths.are_one_table(copies):
            names = " and ".join(self.label(path) for path in copies)
            table.fail(Problem(f"{names} both hold the table {name}; keep one"))
        elif copies:
            table.open([part for path in copies for part in paths.parts(path)], bare_tabs)
        elif required:
            table.fail(Problem(f"there is no table {name} (.csv, .csv.gz, .xlsx or .parquet)"))
        table.settle()
        return table

    def label(self, path: Path) -> str:
        """Return the name of a file in messages, which is never an absolute path."""
        return path.relative_to(self.path).as_posix() if self.path in path.parents else path.name

    def count(self, rows: str) -> int:
        """The number of ``rows``, given as the SQL that follows FROM."""
        return int(self.db.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0])

    def leave_out(self, rows: str, reason: str) -> None:
        """Count ``rows`` that the reader is about to pass over."""
        self._count_left_out(reason, self.count(rows))

    def without_repeats(self, name: str, results: str) -> str:
        """Keep one of each identical row of the query ``results``, in a new table ``name``."""
        counted = f"SELECT *, count(*) AS copies FROM ({results}) GROUP BY ALL"
        self.db.execute(f"CREATE TABLE {name} AS {counted}")
        repeats = self.db.execute(f"SELECT sum(copies - 1) FROM {name}").fetchall()[0][0]
        self._count_left_out("exact repeats of a result", repeats or 0)
        return f"SELECT * EXCLUDE (copies) FROM {name}"

    def has(self, name: str) -> bool:
        return bool(paths.copies(self.path, name))

    def _count_left_out(self, reason: str, count: int) -> None:
        if count:
            self.findings.left_out[reason] = self.findings.left_out.get(reason, 0) + count


@dataclass
class LoadedTable:
    """A loaded table. It is ``whole`` unless rows are missing from it because of a problem."""

    folder: TableFolder
    name: str
    columns: Mapping[str, Column]
    scan: Scan
    minor: str
    headers: dict[Path, Header] = field(default_factory=dict)
    whole: bool = True
    size: int = 0

    def __post_init__(self) -> None:
        self.db = self.folder.db
        self._values = ""
        self.db.execute(f"CREATE TABLE {self.name}_skipped (part INTEGER, place BIGINT)")

    def open(self, files: list[Path], bare_tabs: bool) -> None:
        """Add each of the table's ``files`` to the scan, or report why it cannot be read."""
        if sum(path.stat().st_size for path in files if path.exists()) > MAX_TABLE_BYTES:
            limit = f"the table is over the limit of {MAX_TABLE_BYTES // 10**9} GB"
            self.fail(Problem(limit, self.folder.label(files[0])))
            return
        for path in files:
            label = self.folder.label(path)
            try:
                header = read_header(path, self.columns, bare_tabs)
                if self._accepts(header, label):
                    if table_formats.of(path) is table_formats.TEXT:
                        text.measure(path)  # It refuses a line that is too long.
                    self.headers[path] = header
                    self.scan.add(path, label, header, self._positions(header))
            except Damaged as error:
                self.fail(error.problem(label))

    def settle(self) -> None:
        """Choose one reading of each cell, create the view, and deal with the cells left unread."""
        self.size, tallies, damaged = self.scan.finish()
        for problem in damaged:
            self.fail(problem)
        commas = all(header.delimiter == "," for header in self.headers.values())
        values = {name: f'"{name}"' for name in self.columns}
        faults = [
            Fault(f'"{name}" IS NULL', name, "the cell is empty", True)
            for name, column in self.columns.items()
            if column.filled and tallies[name].filled < self.size
        ]
        for ambiguity in (DATES, NUMBERS):
            of_kind = {
                name: tallies[name]
                for name, column in self.columns.items()
                if column.parsed and column.dated == (ambiguity is DATES)
            }
            chosen, unsettled = ambiguity.settle(of_kind, self.folder.options, commas)
            for fault in unsettled:
                if not (self.columns[fault.column].words and fault.cause == ambiguity.unread):
                    faults.append(fault)
            for name, cell in chosen.items():
                column = self.columns[name]
                not_yet = f"if(isinf({cell}), {column.not_yet or 'NULL'}, NULL)"
                values[name] = f"if(isfinite({cell}), {cell}, {not_yet})"
                if column.filled and not column.not_yet and tallies[name].endless:
                    faults.append(Fault(f"isinf({cell})", name, ambiguity.unread, True))
        values |= {
            f"{name}_words": f"{name}_words"
            for name, column in self.columns.items()
            if column.words
        }
        self._values = ", ".join(f'{value} AS "{name}"' for name, value in values.items())
        self._create_view(self.scan.rows)
        for condition, name, cause, stray in faults:
            rows = f"{self.scan.rows} WHERE {condition}"
            if stray and self.columns[name].kind == "birth":
                self.tolerate(rows, name, cause, "the birth is taken to be unknown")
            else:
                self._skip(rows, name, cause, self.minor if stray else "NULL")

    def fail(self, problem: Problem) -> None:
        self.whole = False
        self.folder.findings.problems.append(problem)

    def refuse(self, condition: str, column: str, cause: str) -> None:
        """Report the rows that meet the SQL ``condition`` as a problem, with their lines."""
        self._refuse(f"{self.name} WHERE {condition}", column, cause)

    def tolerate(
        self, rows: str, column: str, cause: str, result: str, share: float = 0.01
    ) -> None:
        """Keep faulty ``rows`` if they are few or within ``share``, and else refuse them.

        ``result`` tells the user what became of the rows that are kept.
        """
        if _are_few(self.folder.count(rows), self.size, share):
            self.folder.findings.skipped += self.scan.problems(rows, column, f"{cause} ({result})")
        else:
            self._refuse(rows, column, cause)

    def refuse_repeats(self, key: str) -> None:
        repeated = f"{key} IN (SELECT {key} FROM {self.name} GROUP BY {key} HAVING count(*) > 1)"
        self.refuse(repeated, key, "the same identifier is on several rows")

    def match(
        self, key: str, parent: "LoadedTable", needed: bool = False, remark: str = ""
    ) -> None:
        """Deal with the rows whose ``key`` is not in ``parent``, rather than lose them in a join.

        They can change an outcome if they are ``needed``, or if ``parent`` has the identifier in
        another spelling, as 007 is of 7.
        """
        self.db.execute(
            f"""CREATE OR REPLACE TABLE strangers AS SELECT DISTINCT {key} AS id FROM {self.name}
            ANTI JOIN {parent.name} USING ({key}) WHERE {key} IS NOT NULL"""
        )
        strangers = self.folder.count("strangers")
        if parent.whole and strangers:
            known = f"SELECT {_BARE_ID.format(key)} FROM {parent.name} WHERE {key} IS NOT NULL"
            bare_id = _BARE_ID.format("id")
            is_nobody = f"{key} IN (FROM strangers WHERE {bare_id} NOT IN ({known}))"
            cause = f"the identifier is not in the table {parent.name}, or is spelled otherwise"
            share = 0.1 if _are_few(strangers, parent.size) else 0.01  # one patient has many rows
            self._skip(
                f"{self.name} WHERE {key} IN (FROM strangers)",
                key,
                cause + remark,
                "NULL" if needed else f"CASE WHEN {is_nobody} THEN '' ELSE {self.minor} END",
                share=share,
            )

    def _skip(self, rows: str, column: str, cause: str, minor: str, share: float = 0.01) -> None:
        """Leave ``rows`` out if they are few and all minor, and refuse them otherwise.

        ``minor`` is SQL for a row's kind of event, as in `TableFolder.load`. It gives an empty
        string for a row that belongs to no patient.
        """
        skipped = f"{self.name}_skipped"
        grave = f"(FROM {rows}) WHERE ({minor}) IS NULL"
        if self.folder.count(grave):
            self._refuse(grave, column, cause)
            return
        all_skipped = f"SELECT part, place FROM {rows} UNION FROM {skipped}"
        if not _are_few(self.folder.count(f"({all_skipped})"), self.size, share):
            self._refuse(rows, column, f"{cause} (too many rows to leave out)")
            return
        self.folder.findings.skipped += self.scan.problems(rows, column, f"{cause} (left out)")
        kinds = f"(SELECT part, place, ({minor})::TEXT AS lost FROM {rows}) WHERE lost"
        for (kind,) in self.db.execute(f"SELECT DISTINCT lost FROM {kinds} <> ''").fetchall():
            lost = self.scan.problems(f"{kinds} = '{kind}'", column, cause)
            self.folder.findings.lost.setdefault(kind, []).extend(lost)
        self.db.execute(f"CREATE OR REPLACE TABLE {skipped} AS {all_skipped}")
        self._create_view(f"{self.scan.rows} ANTI JOIN {skipped} USING (part, place)")

    def _refuse(self, rows: str, column: str, cause: str) -> None:
        heading = self.columns[column].heading or column
        self.folder.findings.problems += self.scan.problems(rows, heading, cause)

    def _create_view(self, rows: str) -> None:
        self.db.execute(
            f"CREATE OR REPLACE VIEW {self.name} AS SELECT {self._values}, part, place FROM {rows}"
        )

    def _accepts(self, header: Header, label: str) -> bool:
        """Report the faults and unused columns of a header, and say whether it has no fault."""
        needed = [name for name, column in self.columns.items() if column.present]
        used = {column.heading or name for name, column in self.columns.items()}
        unused = [name for name in header.names if name and name not in used]
        self.folder.findings.unused += [f"{self.name}, column {name}" for name in unused]
        faults = list(self._absences(header, label))
        faults += [
            Problem("two columns have this name", label, name)
            for name in self.columns
            if header.names.count(name) > 1
        ]
        if not header.names:
            faults = [Problem(f"no header names the columns {', '.join(needed)}", label)]
        if len(header.names) > MAX_COLUMNS:
            faults = [Problem(f"the table is over the limit of {MAX_COLUMNS:,} columns", label)]
        for fault in faults:
            self.fail(fault)
        return not faults

    def _absences(self, header: Header, label: str) -> Iterator[Problem]:
        """The columns that must be there and are not, or that seem to be there by another name."""
        others = [name for name in header.names if name not in self.columns]
        for name, column in self.columns.items():
            if column.heading or name in header.names:
                continue
            near = misnamed.columns(self.name, name, others)
            if column.present:
                hint = f"; if it is {' or '.join(near)}, rename that" if near else ""
                yield Problem(f"the column is missing{hint}", label, name)
            elif near:
                cause = (
                    f"this looks like the column {name}, which is absent; rename it, or if it is "
                    "something else, give it a name that says so"
                )
                yield Problem(cause, label, near[0])

    def _positions(self, header: Header) -> dict[str, int]:
        headings = {name: column.heading or name for name, column in self.columns.items()}
        return {
            name: header.names.index(heading)
            for name, heading in headings.items()
            if heading in header.names
        }
