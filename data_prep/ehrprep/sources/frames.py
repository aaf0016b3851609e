"""One file of any columns, such as an analyst's cohort table, as a DataFrame."""

import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import compress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ehrprep.records import database
from ehrprep.sources import cells, files
from ehrprep.sources.columns import LABEL, TEXT, Column
from ehrprep.sources.delimited import Header, column_name
from ehrprep.sources.findings import Damaged, Problem, Unreadable
from ehrprep.sources.options import Options
from ehrprep.sources.scans import MAX_COLUMNS, Scan, Tally
from ehrprep.sources.spellings import NUMBERS, Fault
from ehrprep.sources.text import opened

_CELL = Column("cell", words=True)
_CELLS = 2_000_000  # fetched at a time
_WORDS = 0.1  # of a column's cells, past which it says nothing of how numbers are spelled
_TOTAL = r"(?i)(grand )?(totals?|sum|mean|average):?"


def read_frame(
    path: Path | str, options: Options | None = None, text: Collection[str] = ()
) -> pd.DataFrame:
    """The table in a CSV, TSV, gzipped, Parquet or .xlsx file, indexed by each row's line.

    Each cell is a float, a word or a gap, whatever the rest of its column holds. Columns named in
    ``text`` are always text. Parquet keeps its types, and its rows are numbered from 1. Two lists
    of `Problem` come with it: ``attrs["left_out"]`` has rows of units or totals, and
    ``attrs["doubts"]`` has numbers whose decimal mark is in doubt.

    Raises:
        Unreadable: with the file, line and column of each problem.
    """
    path = Path(path)
    as_text = set(map(column_name, text))
    try:
        header = files.read_header(path, ())
        _check(path, header)
        if header.types:
            return _stored(path, header, as_text)
        with tempfile.TemporaryDirectory() as scratch, database(Path(scratch)) as db:
            cells.install(db)
            db.execute("SET disabled_optimizers = 'common_subexpressions'")  # quadratic in columns
            return _parsed(db, Path(scratch), path, header, as_text, options or Options())
    except Damaged as error:
        raise Unreadable([error.problem(path.name)], "table") from None


def is_unicode(path: Path) -> bool:
    """Whether a file's text is read as Unicode, in which no cell bears on how another is read."""
    if path.suffix.lower() in (".parquet", ".xlsx"):
        return True
    with opened(path) as file:
        return file.encoding != "cp1252"


def _check(path: Path, header: Header) -> None:
    if not any(header.names):
        raise Damaged("no header names the columns; is this a CSV, Parquet or .xlsx file?")
    if len(header.names) > MAX_COLUMNS:
        raise Damaged(f"the table is over the limit of {MAX_COLUMNS:,} columns")
    twice = [name for name, count in Counter(header.names).items() if name and count > 1]
    _stop([Problem("two columns have this name", path.name, name) for name in twice])


def _stop(problems: list[Problem]) -> None:
    if problems:
        raise Unreadable(problems, "table")


def _stored(path: Path, header: Header, as_text: set[str]) -> pd.DataFrame:
    try:
        table = pq.ParquetFile(path).read()
    except (pa.ArrowException, OSError):
        raise Damaged(files.BAD_PARQUET) from None
    columns = {}
    for heading, column in zip(header.headings, table.columns, strict=True):
        if pa.types.is_nested(column.type):
            _stop([Problem("a list or a record cannot be read as a cell", path.name, heading)])
        if column_name(heading) in as_text or column.type in (pa.string(), pa.large_string()):
            column = _with_gaps(pc.utf8_trim_whitespace(column.cast(pa.large_string())))
        elif pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        if heading and not heading.startswith("__index_level_"):
            columns[heading] = column.to_pandas()
    return _frame(columns, np.arange(1, len(table) + 1), [], [])


def _with_gaps(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(pc.ascii_upper(text), pa.array(cells.GAPS)), None, text)


def _parsed(
    db: duckdb.DuckDBPyConnection,
    scratch: Path,
    path: Path,
    header: Header,
    as_text: set[str],
    options: Options,
) -> pd.DataFrame:
    at = {f"v{position}": position for position in range(len(header.headings))}
    headings = dict(zip(at, header.headings, strict=True))
    kinds = {key: TEXT if column_name(headings[key]) in as_text else _CELL for key in at}
    scan = Scan(db, scratch, "numbers", kinds | {"first": LABEL})
    scan.add(path, path.name, header, at | {"first": 0})
    size, tallies, _ = scan.finish()
    if margins := _leave_out_margins(scan, tallies):
        size, tallies, _ = scan.finish()
    if not size:
        raise Damaged("the table has no rows")
    # The first column of a table that R or pandas wrote holds row names, under no heading.
    nameless = [key for key in list(at)[1:] if not headings[key] and tallies[key].filled]
    _stop(
        [
            Problem(f"column number {at[key] + 1} has no name", path.name, None, (header.line,))
            for key in nameless
        ]
    )
    named = [key for key in at if headings[key]]
    parsed = {key: tallies[key] for key in named if kinds[key].parsed}
    numbers, faults = _readings(parsed, options, header.delimiter == ",")
    # A query costs as much as the table is wide, so each serves many columns.
    tests = ", ".join(f"bool_or({fault.condition})" for fault in faults)
    seen = db.sql(f"SELECT [{tests}] FROM {scan.rows}").fetchall()[0][0] if faults else []
    doubts = [
        problem
        for condition, key, cause, _ in compress(faults, seen)
        for problem in scan.problems(f"{scan.rows} WHERE {condition}", headings[key], cause)
    ]
    db.execute("SET preserve_insertion_order = true")

    def select(values: list[str]) -> Iterator[pa.ChunkedArray]:
        for first in range(0, len(values), step := 1 + _CELLS // size):
            query = f"SELECT {', '.join(values[first : first + step])} FROM {scan.cells}"
            yield from db.sql(f"{query} WHERE NOT void").to_arrow_table().columns

    columns, read = {}, select([numbers[key] for key in parsed])
    texts = select([f"{key}_words" if key in parsed else key for key in named])
    for key, words in zip(named, map(_with_gaps, texts), strict=True):
        found = next(read).to_numpy() if key in parsed else np.full(len(words), np.nan)
        if key not in parsed or words.null_count < len(words):
            text, counted = words.to_pandas().to_numpy(object, copy=True), np.isfinite(found)
            text[counted], found = found[counted], text
        columns[headings[key]] = found
    return _frame(columns, scan.lines(0, next(select(["rowid"])).to_numpy()), margins, doubts)


def _readings(
    tallies: dict[str, Tally], options: Options, commas: bool
) -> tuple[dict[str, str], list[Fault]]:
    """SQL for each column's numbers, and the cells that are in doubt.

    A cell such as 1.234 has two readings. Unless the option says, its mark is decimal, or between
    ``commas`` that of standard CSV. Other cells can put it in doubt, but never change it.
    """
    numeric = {key: it for key, it in tallies.items() if it.unread <= max(1, _WORDS * it.filled)}
    chosen, faults = NUMBERS.settle(numeric, options, commas)
    telling = any(tally.first or tally.second for tally in numeric.values())
    mark = options.decimal_mark
    numbers, faults = {}, [fault for fault in faults if not fault.stray]
    for key in tallies:
        usual = key if commas else f"if(abs({key}) < abs({key}_2), {key}, {key}_2)"
        either = {"point": key, "comma": f"{key}_2", None: usual}[mark]
        numbers[key] = f"if(isnan({key}), {key}_2, if(isnan({key}_2), {key}, {either}))"
        if not mark and telling and key in numeric and numeric[key].differ:
            doubt = f"isfinite({chosen[key]}) AND {chosen[key]} <> {numbers[key]}"
            faults.append(Fault(doubt, key, NUMBERS.ambiguous, False))
    return numbers, faults


def _leave_out_margins(scan: Scan, tallies: dict[str, Tally]) -> list[Problem]:
    """Take out a first row of units and a last row of totals, which are no patients."""
    numeric = [
        key
        for key, tally in tallies.items()
        if scan.columns[key].parsed and tally.filled > 2 * tally.unread
    ]
    ends = {"totals": ("max", f"regexp_full_match(first, '{_TOTAL}')")}
    if len(numeric) > 1:
        words = " OR ".join(f"isnan({key})" for key in numeric)
        numbers = " OR ".join(f"isfinite({key}) OR isfinite({key}_2)" for key in numeric)
        ends["units"] = "min", f"({words}) AND ({numbers}) IS NOT TRUE"
    found = []
    for what, (end, test) in ends.items():
        row = f"{scan.rows} WHERE place = (SELECT {end}(place) FROM {scan.rows}) AND {test}"
        if problems := scan.problems(row, None, f"this looks like a row of {what} (left out)"):
            void = f"UPDATE {scan.cells} SET void = true WHERE rowid IN (SELECT place FROM {row})"
            scan.db.execute(void)
            found += problems
    return found


def _frame(
    columns: dict[str, Any], lines: np.ndarray, left_out: list[Problem], doubts: list[Problem]
) -> pd.DataFrame:
    frame = pd.DataFrame(columns, copy=False).set_axis(pd.Index(lines), copy=False)
    frame.attrs = {"left_out": left_out, "doubts": doubts}
    return frame
