"""The layout of delimited text: where its header is, and on which line each row starts."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ehrprep.files import text
from ehrprep.files.text import MAX_LINE
from ehrprep.problems import SHOWN_LINES, Damaged

HEADER_WITHIN = 50  # The header must be among this many lines, below any titles and notes.
DELIMITERS = "\t;|,"  # a comma comes last, since it is also found inside numbers and titles
NOTE = re.compile(r"^[#*]|\S\s+\S")  # a marked comment, or several words
_OPENING_LINES = 3 * HEADER_WITHIN  # lines that are read to find the header
_EMPTY_ROW = re.compile(r"\n[ \t;|,]+(?=\n|$)")
_NUMBER = re.compile(r"\s*[+-]?\d+([.,]\d+)?\s*")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Header:
    """The header of a table, and what was learned about the file in finding it.

    Attributes:
        headings: The names of the columns, as the file spells them.
        line: The line of the header, counted from 1.
        delimiter: The character between cells.
        quoted: Whether double quotes enclose cells.
        types: The columns' types, if the format has them. Text and workbooks have none.
        sheet: The sheet of a workbook that holds the table.
        other_sheets: Whether the workbook has other sheets.
        merged: Whether the sheet has cells that are merged down a column.
    """

    headings: tuple[str, ...]
    line: int = 1
    delimiter: str = ","
    quoted: bool = True
    types: tuple[pa.DataType, ...] = ()
    sheet: str | None = None
    other_sheets: bool = False
    merged: bool = False

    @classmethod
    def of_schema(cls, schema: pa.Schema) -> Self:
        return cls(tuple(map(str.strip, schema.names)), types=tuple(schema.types))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(column_name, self.headings))


def column_name(text: str) -> str:
    """Normalise a heading, so that ``" Patient ID"`` and ``"patient_id"`` are one column."""
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def find_header(path: Path, expected: Collection[str], bare_tabs: bool = False) -> Header:
    """The first of the opening rows that names the most ``expected`` columns, on whichever sheet.

    If none are expected, the shape of the rows decides. With ``bare_tabs``, quotes in a
    tab-separated file are ordinary characters, as in the OMOP vocabulary files.
    """
    if text.is_workbook(path):
        return _in_workbook(path, set(expected))
    with text.opened(path, opening_only=True) as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE), ""), _OPENING_LINES))
    header = _in_lines(lines, set(expected), DELIMITERS + " ")
    if bare_tabs and header.delimiter == "\t" and '"' not in lines[header.line - 1]:
        return replace(header, quoted=False)
    return header


def _in_workbook(path: Path, expected: set[str]) -> Header:
    sheets = text.sheets(path, _OPENING_LINES)
    ranked: dict[tuple[int, int], list[Header]] = {}
    for name, sheet in sheets.items():
        header = _in_lines(sheet.text.splitlines(keepends=True), expected, ",")
        if not header.headings:
            continue
        matches = len(expected.intersection(header.names))
        # A list of variables also names a column in each row, but is narrower than the table.
        width = _filled(header.headings) if matches <= 1 else 0
        header = replace(header, sheet=name, other_sheets=len(sheets) > 1, merged=sheet.merged)
        ranked.setdefault((matches, width), []).append(header)
    if not ranked:
        return Header(())
    best, *equals = ranked[max(ranked)]
    if equals:
        raise Damaged("several sheets could hold the table; save the right one by itself")
    return best


class _Candidate(NamedTuple):
    """A row that may be the header. The one with the highest ``rank`` is."""

    rank: tuple[int, ...]
    line: int
    cells: list[str]


def _in_lines(lines: list[str], expected: set[str], delimiters: str) -> Header:
    """Try each of the ``delimiters`` on the opening ``lines``, and return the best header."""
    best = Header(())
    best_rank: tuple[int, ...] = ()
    for delimiter in delimiters:
        rows: list[Row] = []
        with suppress(Damaged):
            rows.extend(row for row in _rows(lines, delimiter) if _filled(row[1]))
        candidates = (
            _candidates_by_name(rows, expected)
            if expected
            else _candidates_by_shape(rows, delimiter)
        )
        for rank, line, cells in candidates:
            if rank <= best_rank or line > HEADER_WITHIN:
                continue
            below = [row for row in rows if row[0] > line]
            if _lacks_row_names(cells, below, delimiter, lines):
                cells = ["", *cells]
            # Spaces also part the words of a title, so the rows below must agree with them.
            if delimiter != " " or _usual_width(below) == len(cells):
                best, best_rank = Header(tuple(map(str.strip, cells)), line, delimiter), rank
    return best


def _candidates_by_name(rows: list[Row], expected: set[str]) -> Iterator[_Candidate]:
    """The rows that name expected columns, ranked by how many. A comment yields to other rows."""
    widest_above = 0
    for line, cells in rows[:HEADER_WITHIN]:
        matches = len(expected.intersection(map(column_name, cells)))
        # One match may be chance: a patient's cell, under a header that lacks the name.
        is_patient = matches == 1 and widest_above >= _span(cells)
        if matches and not is_patient:
            is_title = _filled(cells) == 1
            yield _Candidate((matches, not is_title, not _is_comment(cells), -line), line, cells)
        if not _is_comment(cells):
            widest_above = max(widest_above, _span(cells))


def _candidates_by_shape(rows: list[Row], delimiter: str) -> Iterator[_Candidate]:
    """The first row that fills most of the table's columns, unless it holds only numbers.

    It is ranked by the number of rows that are as wide as the table.
    """
    width = _usual_width(rows[-HEADER_WITHIN:])
    if width == 1 and any(set(cells[0]) & set(DELIMITERS) for _, cells in rows):
        return
    rows = [row for row in rows if not _is_comment(row[1]) or row[1][0].strip() == "#"]
    full_rows = [cells for _, cells in rows if len(cells) == width]
    in_use = max(map(_filled, full_rows), default=0)
    for (line, cells), (_, following) in pairwise([*rows, (0, [])]):
        fits = len(cells) == width or (len(cells) < width and _has_number(following))
        if fits and 2 * _span(cells) > in_use:
            if not all(_NUMBER.fullmatch(cell) for cell in cells if cell.strip()):
                is_split = len(cells) > 1
                yield _Candidate((1, is_split, delimiter != " ", len(full_rows)), line, cells)
            return


def _lacks_row_names(header: list[str], rows: list[Row], delimiter: str, lines: list[str]) -> bool:
    """Whether the rows begin with names that have no heading, as R's write.table writes them.

    A delimiter at the end of each row also makes the rows wider, and so does a decimal comma.
    """
    if _usual_width(rows) != len(header) + 1:
        return False
    wider = [(line, cells) for line, cells in rows if len(cells) > len(header)]
    if delimiter == "," and not all(lines[line - 1].startswith('"') for line, _ in wider):
        return False
    are_distinct = len({cells[0] for _, cells in wider}) == len(wider)
    return are_distinct and any(cells[-1].strip() for _, cells in wider)


def _usual_width(rows: list[Row]) -> int:
    """Return the commonest number of cells in a row, and the larger number in a tie."""
    widths = Counter(len(cells) for _, cells in rows if not _is_comment(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _span(cells: list[str]) -> int:
    """The filled cells of a row. The first always counts, since above row names it is empty."""
    return 1 + _filled(cells[1:])


def _has_number(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#")


def copy_plainly(path: Path, header: Header, target: Path) -> None:
    """Write the text from the header on as UTF-8, with nothing at all in its empty rows.

    DuckDB allows only one space before an opening quote, so no more are kept.
    """
    padding = re.compile(f'([{header.delimiter}\\n] ) +(?=")')
    with (
        text.opened(path, sheet=header.sheet) as file,
        target.open("w", encoding="utf-8", newline="") as copy,
    ):
        for _ in range(header.line - 1):
            file.readline()
        for block in text.blocks(file):
            lines = _EMPTY_ROW.sub("\n", "\n" + block)
            copy.write((padding.sub(r"\1", lines) if '  "' in lines else lines)[1:])


def copy_without_notes(path: Path, header: Header, target: Path) -> list[int]:
    """Copy ``path``, which begins with the header, with its notes emptied. Return their lines.

    Here a note is a line of the wrong width that is a comment, or is prose: it begins with several
    words, and a space follows each delimiter in it.
    """
    width = len(header.headings)
    suspects = {
        line
        for line, cells in _body(path, header, strict=True)
        if cells and len(cells) != width and NOTE.search(cells[0])
    }
    unspaced = re.compile(f"[{header.delimiter}][^\\s{header.delimiter}]")
    notes = []
    with text.opened(path) as file, target.open("w", encoding="utf-8", newline="") as copy:
        for line, content in enumerate(file, header.line):
            if line in suspects and content.count('"') % 2 == 0:
                is_one_cell = re.fullmatch(r'"[^"]*"\s*', content)
                if content.startswith("#") or is_one_cell or not unspaced.search(content):
                    notes.append(line)
                    content = "\n"
            copy.write(content)
    return notes


def row_lines(path: Path, header: Header, rows: int, wanted: np.ndarray) -> np.ndarray:
    """The lines on which the ``wanted`` rows start, of ``rows`` that are counted from 0.

    ``path`` begins with the header. It is parsed only if its lines are not one to a row.
    """
    ends, last = 0, ""
    with text.opened(path, opening_only=True) as file:  # only the line ends matter
        for last in text.blocks(file):
            ends += last.count("\n")
    if ends - (len(last) - len(last.rstrip("\n"))) == rows:
        return wanted + header.line + 1
    width = len(header.headings)
    starts = (line for line, cells in _body(path, header) if max(len(cells), 1) == width)
    return np.fromiter(islice(starts, wanted.max(initial=0) + 1), np.int64)[wanted]


def fault(path: Path, header: Header) -> Damaged:
    """Why DuckDB rejects rows of ``path``, which begins with the header, and on which lines.

    An extra cell is a fault even if it is empty: an unquoted 1,5 pushes an empty last cell there.
    """
    widths = (0, len(header.headings))
    ragged = (line for line, cells in _body(path, header) if len(cells) not in widths)
    try:
        if first := tuple(islice(ragged, SHOWN_LINES)):
            cause = "the row has more or fewer cells than the header; is a delimiter unquoted?"
            return Damaged(cause, first, len(first) + sum(1 for _ in ragged))
        for _ in _body(path, header, strict=True):
            pass
    except Damaged as error:
        return error
    return Damaged("a quote is out of place; save the file again as CSV")


def _body(path: Path, header: Header, strict: bool = False) -> Iterator[Row]:
    with text.opened(path) as file:
        rows = _rows(file, header.delimiter, header.quoted, header.line, strict)
        yield from islice(rows, 1, None)


def _rows(
    lines: Iterable[str], delimiter: str, quoted: bool = True, first: int = 1, strict: bool = False
) -> Iterator[Row]:
    quote = '"' if quoted else None
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    padded = delimiter != " "
    reader = csv.reader(
        lines, delimiter=delimiter, skipinitialspace=padded, quotechar=quote, strict=strict
    )
    line = first
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error:
        cause = "a quote is not closed, text follows a closing quote, or a cell is over the limit"
        raise Damaged(cause, (line,)) from None
