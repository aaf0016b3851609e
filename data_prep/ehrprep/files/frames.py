"""One file of any columns, such as an analyst's cohort table, as a DataFrame."""

from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import compress
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ehrprep import arrays
from ehrprep.errors import DataError
from ehrprep.files import cells, margins, spellings, table_formats, text, value_labels
from ehrprep.files.ambiguous_formats import NUMBERS, CellOptions, Fault
from ehrprep.files.delimited import HEADER_WITHIN, Header, column_name, find_header, row_lines
from ehrprep.files.interruptions import standard_interruptions
from ehrprep.files.request import Request
from ehrprep.files.scans import MAX_COLUMNS, Tally
from ehrprep.files.scratch import scratch_folder
from ehrprep.files.spellings import Cells
from ehrprep.files.text_rows import TextRows
from ehrprep.files.typed import TypedTable
from ehrprep.problems import SHOWN_LINES, Damaged, Problem, Unreadable
from ehrprep.question import spelled
from ehrprep.records import database

# One table is held in memory. A folder of records is not, and has its own limits.
MAX_ROWS = 20_000_000
MAX_CELLS = 1_000_000_000
MAX_BYTES = 4 * 10**9

# A column with a larger share of words is no evidence of the table's decimal mark.
_MAX_SHARE_OF_WORDS = 0.1
# A dash is kept as text, since beside a plus it is a negative result.
_MISSING = tuple(word for word in cells.GAPS if word != "-")
_NO_HEADER = "no header names the columns; is this a table, and does its suffix name its format?"
_ENCODING_NAMES = {text.UTF_16: "UTF-16", text.WINDOWS_1252: "Windows-1252"}


def read_frame(
    path: Path | str,
    options: CellOptions | None = None,
    request: Request | None = None,
    private: bool = False,
) -> pd.DataFrame:
    """The table in a file of one of the `table_formats`, indexed by each row's line.

    The header is the first row that names the columns of ``request``. Each cell is a float, a word
    or a missing value, whatever the rest of its column holds, and identifiers are always text.
    So is a code such as 0389, whose leading zero matters.
    A format with typed columns keeps its types, has its `value_labels` applied, and has its rows
    numbered from 1. If the reading is ``private``, no row that might be a patient's is taken for
    the header or quoted. The frame has these ``attrs``:

    - ``left_out``: a `Problem` for the notes and the rows of units or totals.
    - ``doubts``: a `Problem` for the numbers whose decimal mark is in doubt.
    - ``unicode``: whether the text is Unicode, in which no cell bears on how another is read.
    - ``said``: a sentence for each decision about the file, with no value, count or line.

    Raises:
        Unreadable: with the file, line and column of each problem.
        DataError: if no row names the columns of ``request``.
    """
    path, request = Path(path), request or Request()
    try:
        kind = table_formats.checked(path)
        header, rows = _survey(path, kind, request)
        if not kind.read:
            _require_columns(path, header, request, private)
        _check_header(path, header, request, rows)
        if kind.read:
            frame = _from_typed(kind.read(path, False), header, request)
        else:
            with standard_interruptions(), scratch_folder() as scratch, database(scratch) as db:
                frame = _read_text(db, scratch, path, header, request, options or CellOptions())
        pa.default_memory_pool().release_unused()
        arrays.release()
        encoding = text.encoding(path) if kind is table_formats.TEXT else text.UTF_8
    except Damaged as error:
        raise Unreadable([error.problem(path.name)], "table") from None
    frame.attrs["unicode"] = encoding != text.WINDOWS_1252
    frame.attrs["said"] = [*_decisions(header, encoding), *frame.attrs["said"]]
    return frame


def from_arrow(table: pa.Table, request: Request) -> pd.DataFrame:
    """An Arrow table with its types kept, except that identifiers are text."""
    columns = []
    for heading, column in zip(map(str.strip, table.column_names), table.columns, strict=True):
        if not heading or heading.startswith("__index_level_"):
            continue
        try:
            values = _to_pandas(column, request.is_id(heading))
        except (ValueError, TypeError, OverflowError, NotImplementedError):
            if request.uses(heading):
                raise DataError(f"The type of the column {heading} cannot be read.") from None
            values = pd.Series(np.nan, range(len(table)))
        columns.append(values.rename(heading))
    return pd.concat(columns, axis=1, copy=False) if columns else pd.DataFrame()


def _to_pandas(column: pa.ChunkedArray, as_text: bool) -> pd.Series:
    if pa.types.is_nested(column.type):
        return column.to_pandas(types_mapper=pd.ArrowDtype)
    if pa.types.is_dictionary(column.type):
        # pandas takes neither the unsigned codes nor the string views that polars uses.
        levels = column.type.value_type
        levels = pa.large_string() if levels == pa.string_view() else levels
        column = column.cast(pa.dictionary(pa.int32(), levels, column.type.ordered))
    if as_text and pa.types.is_float64(column.type):
        # Stata, SPSS and SAS keep long identifiers as floats, which Arrow would spell as 1.2e+10.
        numbers = column.to_pandas().map(spelled, na_action="ignore").to_numpy(object)
        column = pa.array(numbers, pa.large_string(), from_pandas=True)
    if as_text or column.type in (pa.string(), pa.large_string(), pa.string_view()):
        column = _with_missing(pc.utf8_trim_whitespace(column.cast(pa.large_string())))
    elif pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    return column.to_pandas()


def _with_missing(words: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(pc.ascii_upper(words), pa.array(_MISSING)), None, words)


def _survey(path: Path, kind: table_formats.TableFormat, request: Request) -> tuple[Header, int]:
    """The header and about how many rows there are, if the file is within the limits of size."""
    if kind.read:
        metadata = kind.read(path, True)
        _check_size(metadata.rows, path.stat().st_size)
        return Header.of_schema(metadata.table.schema), metadata.rows
    if kind is table_formats.WORKBOOK:
        rows, size = 0, text.unpacked_size(path)
    else:
        rows, size = text.measure(path, MAX_ROWS + HEADER_WITHIN, MAX_BYTES)
    _check_size(rows, size)
    return find_header(path, request.names), rows


def _check_size(rows: int, size: int = 0) -> None:
    if rows > MAX_ROWS + HEADER_WITHIN:
        raise Damaged(f"the table is over the limit of {MAX_ROWS:,} rows")
    if size > MAX_BYTES:
        raise Damaged(f"the table is over the limit of {MAX_BYTES // 10**9} GB, once unpacked")


def _require_columns(path: Path, header: Header, request: Request, private: bool) -> None:
    """Refuse a file in which no row is sure enough to be the header for its cells to be quoted."""
    names = set(header.names)
    missing = [name for name in request.required if column_name(name) not in names]
    if not missing or (names and not private):
        return
    message = (
        f"The column {missing[0]} is missing: no header in the first {HEADER_WITHIN} lines of "
        f"{path.name} names it."
    )
    if not private:
        likely = find_header(path, ())
        if not likely.names:
            raise Damaged(_NO_HEADER)
        headings = dict(zip(likely.names, likely.headings, strict=True))
        for nearest in get_close_matches(column_name(missing[0]), headings, n=1):
            message += f" Did you mean {headings[nearest]}?"
    raise DataError(message)


def _check_header(path: Path, header: Header, request: Request, rows: int) -> None:
    if not any(header.names):
        raise Damaged(_NO_HEADER)
    if len(header.names) > MAX_COLUMNS:
        raise Damaged(f"the table is over the limit of {MAX_COLUMNS:,} columns")
    if rows * len(header.names) > MAX_CELLS:
        raise Damaged(f"the table is over the limit of {MAX_CELLS:,} cells")
    repeated = [name for name, count in Counter(header.names).items() if name and count > 1]
    _refuse_if_used("two columns have this name", path, repeated, request)
    nested = compress(header.headings, map(pa.types.is_nested, header.types))
    _refuse_if_used("a list or a record cannot be read as a cell", path, nested, request)


def _refuse_if_used(cause: str, path: Path, columns: Iterable[str], request: Request) -> None:
    """Raise `Unreadable` with ``cause`` for each of the ``columns`` that the request uses."""
    if problems := [Problem(cause, path.name, name) for name in columns if request.uses(name)]:
        raise Unreadable(problems, "table")


def _decisions(header: Header, encoding: str) -> Iterator[str]:
    """Yield a sentence for each choice that was made about the file's encoding and layout."""
    if encoding in _ENCODING_NAMES:
        yield f"The file is not UTF-8, and was read as {_ENCODING_NAMES[encoding]}."
    if header.other_sheets:
        yield f'The workbook has several sheets, and the table was read from "{header.sheet}".'
    if header.line > 1:
        yield "The lines above the header were skipped."
    if header.merged:
        yield "Cells that are merged down a column were filled down."


def _from_typed(stored: TypedTable, header: Header, request: Request) -> pd.DataFrame:
    _check_size(len(stored.table))  # Not every file declares its number of rows.
    table, about_labels = value_labels.apply(stored, request)
    frame = from_arrow(table, request)
    if frame.columns.has_duplicates:
        frame = frame.loc[:, ~frame.columns.duplicated()].copy(deep=False)
    for heading in compress(header.headings, map(pa.types.is_nested, header.types)):
        frame[heading] = None  # It is unused, or the header would have been refused.
    frame.index = pd.Index(np.arange(1, len(frame) + 1))
    frame.attrs = {"left_out": [], "doubts": [], "said": [*stored.said, *about_labels]}
    return frame


def _read_text(
    db: duckdb.DuckDBPyConnection,
    scratch: Path,
    path: Path,
    header: Header,
    request: Request,
    options: CellOptions,
) -> pd.DataFrame:
    """Parse a text file or a workbook. Its columns have the keys c0, c1 and so on."""
    headings = {f"c{position}": heading for position, heading in enumerate(header.headings)}
    named = {key: heading for key, heading in headings.items() if heading}
    parsed = {key for key, heading in named.items() if not request.is_id(heading)}
    columns, lines, notes = _cells_of(db, scratch, path, header, parsed)

    def problem(cause: str, at: np.ndarray, column: str | None = None) -> Problem:
        return Problem(cause, path.name, column, tuple(at[:SHOWN_LINES].tolist()), len(at))

    others = margins.not_patients(columns, headings, request)
    left_out = [problem(cause, lines[rows]) for cause, rows in others.items() if cause]
    left_out.append(problem(margins.NOTE_LEFT_OUT, np.array(notes)))
    is_patient = ~np.any(list(others.values()), axis=0)
    if not is_patient.any():
        raise Damaged("the table has no rows")
    if not is_patient.all():
        columns = {key: column.at(is_patient) for key, column in columns.items()}
        lines = lines[is_patient]

    tallies, commas = spellings.tallies(db, columns), header.delimiter == ","

    def doubts(among: dict[str, Tally]) -> Iterator[Problem]:
        for condition, key, cause, _ in _doubtful(among, options, commas):
            query = f"SELECT position FROM {spellings.of_column(key)} WHERE {condition}"
            if request.uses(named[key]) and len(doubtful := db.sql(query).fetchnumpy()["position"]):
                rows = np.isin(columns[key].spelling, doubtful)
                yield from [problem(cause, lines[rows], named[key])] if rows.any() else []

    # An unused column may settle a doubt about the decimal mark, but may never raise one.
    used = {key: tally for key, tally in tallies.items() if request.uses(named[key])}
    in_doubt = list(doubts(used)) if any(doubts(tallies)) else []

    numbers = spellings.select(db, _number("cell", options, commas), columns)
    values: dict[str, np.ndarray] = {}
    for key, heading in named.items():
        values.setdefault(heading, _values(columns[key], numbers.get(key)))
    frame = pd.DataFrame(values, copy=False).set_axis(pd.Index(lines), copy=False)
    frame.attrs = {
        "left_out": [it for it in left_out if it.rows],
        "doubts": in_doubt,
        "said": list(_about_margins(columns, headings, request)),
    }
    return frame


def _cells_of(
    db: duckdb.DuckDBPyConnection, scratch: Path, path: Path, header: Header, parsed: set[str]
) -> tuple[dict[str, Cells], np.ndarray, tuple[int, ...]]:
    """The columns, the line of each row, and the lines of prose that were passed over."""
    cells.install(db)
    db.execute("SET disabled_optimizers = 'common_subexpressions'")  # quadratic in columns
    db.execute("SET arrow_large_buffer_size = true")
    positions, fetched = range(len(header.headings)), {}
    keys = [f"c{position}" for position in positions]
    selected = (f"coalesce({key}, '')" if key in parsed else f"trimmed({key})" for key in keys)
    values = ", ".join(selected)

    def fetch(file: TextRows) -> None:
        query = f"SELECT {values}, {file.is_void(positions)} FROM {file.source}"
        fetched["table"] = db.sql(query).to_arrow_table().rename_columns([*keys, "void"])

    file = TextRows("table", path, header).read(db, scratch, fetch, with_notes=True)
    table = fetched.pop("table")
    rows, size = np.flatnonzero(~table["void"].fill_null(False).to_numpy()), len(table)
    if not len(rows):
        raise Damaged("the table has no rows")
    table = table.select(keys) if len(rows) == size else table.select(keys).take(rows)
    lines = row_lines(file.path, header, size, rows)
    return spellings.read(db, table, parsed), lines, file.notes


def _about_margins(
    columns: dict[str, Cells], headings: dict[str, str], request: Request
) -> Iterator[str]:
    """Yield a sentence on the columns with no name, and on a kept row that may hold totals."""
    unnamed = [key for key in headings if not headings[key] and columns[key].is_word().any()]
    first = next(iter(headings))
    if first in unnamed:
        yield "The first column has no name, so it was taken for row names and left out."
    if set(unnamed) - {first}:
        yield "Columns with no name in the header were left out."
    if request.only_required and not request.status and margins.may_hold_totals(columns[first]):
        yield (
            "A row begins with a word such as Total or Average, and was read as a patient. "
            "If it is a row of totals, delete it."
        )


def _values(column: Cells, number: pa.Array | None) -> np.ndarray:
    """The cells as floats, or if any is a word as objects. ``number`` is that of each spelling."""
    if number is None:
        return _with_missing(column.words).to_numpy(zero_copy_only=False)[column.spelling]
    numbers = column.numbers(number.to_numpy(zero_copy_only=False))
    words = _with_missing(pc.coalesce(column.words, column.codes()))
    is_word = words.is_valid().to_numpy(zero_copy_only=False)[column.spelling]
    if not is_word.any():
        return numbers
    mixed = words.to_numpy(zero_copy_only=False)[column.spelling]
    is_number = np.isfinite(numbers) & ~is_word
    mixed[is_number] = numbers[is_number]
    return mixed


def _number(key: str, options: CellOptions, commas: bool) -> str:
    """SQL for the reading that is taken of a number, whose two readings are KEY and KEY_2.

    A cell such as 1.234 has both. Unless the option says, its mark is decimal, or between
    ``commas`` that of standard CSV. Other cells can put it in doubt, but never change it.
    """
    usual = key if commas else f"if(abs({key}) < abs({key}_2), {key}, {key}_2)"
    either = {"point": key, "comma": f"{key}_2", None: usual}[options.decimal_mark]
    return f"if(isnan({key}), {key}_2, if(isnan({key}_2), {key}, {either}))"


def _doubtful(tallies: dict[str, Tally], options: CellOptions, commas: bool) -> list[Fault]:
    """The cells whose decimal mark is in doubt."""
    numeric = {
        key: tally
        for key, tally in tallies.items()
        if tally.unread <= max(1, _MAX_SHARE_OF_WORDS * tally.filled)
    }
    chosen, faults = NUMBERS.settle(numeric, options, commas)
    faults = [fault for fault in faults if not fault.stray]
    if not options.decimal_mark and any(it.first or it.second for it in numeric.values()):
        for key in (key for key, tally in numeric.items() if tally.differ):
            doubt = f"isfinite({chosen[key]}) AND {chosen[key]} <> {_number(key, options, commas)}"
            faults.append(Fault(doubt, key, NUMBERS.ambiguous, False))
    return faults
