"""A file as text, whether it is gzipped, in another encoding, or a spreadsheet."""

import codecs
import csv
import gzip
import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from ehrprep.files import table_formats
from ehrprep.problems import Damaged

BLOCK = 2**18  # Files are read this many bytes at a time, since they may be larger than memory.
MAX_LINE = 1_000_000  # A line of more bytes than this is refused.
UTF_8 = "utf-8-sig"
UTF_16 = "utf-16"
WINDOWS_1252 = "cp1252"
# The codec that reads each accepted encoding, and takes off its byte-order mark.
_CODECS = {"utf-8": UTF_8, "utf-16-le": UTF_16, "utf-16-be": UTF_16, "cp1252": WINDOWS_1252}
_NOT_TEXT = "the file is not UTF-8, UTF-16 or Windows-1252 text; save it as CSV UTF-8"


class SheetText(NamedTuple):
    """A sheet as comma-separated ``text``, and whether ``merged`` cells were filled down in it."""

    text: str
    merged: bool


def is_workbook(path: Path) -> bool:
    return table_formats.of(path) is table_formats.WORKBOOK


@contextmanager
def opened(path: Path, opening_only: bool = False, sheet: str | None = None) -> Iterator[TextIO]:
    """The text of ``path``, with one kind of line end. Faults in reading it become `Damaged`.

    With ``opening_only``, just the first `BLOCK` bytes are sure to be decoded rightly. A workbook
    needs the name of its ``sheet``.
    """
    with _faults_as_damage():
        if sheet is not None:
            yield io.StringIO(_as_text(_sheet(_workbook(path), sheet)).text)
            return
        codec = encoding(path, opening_only)
        errors = "replace" if opening_only else "strict"
        with io.TextIOWrapper(_binary(path), codec, errors) as file:
            yield file


def encoding(path: Path, opening_only: bool = False) -> str:
    """The codec of a text file: that of its byte-order mark, or UTF-8, or else Windows-1252.

    A file may be larger than memory, so the first of its blocks that is not ASCII stands for it.
    """
    with _faults_as_damage(), _binary(path) as file:
        pieces = iter(lambda: file.read(BLOCK) + file.readline(MAX_LINE), b"")
        sample = next((piece for piece in pieces if opening_only or not piece.isascii()), b"\n")
    if sample.isascii():
        return UTF_8

    from bs4.dammit import UnicodeDammit  # slow to import

    if sample.startswith(codecs.BOM_UTF16_LE) and len(sample) % 2:
        sample += b"\0"  # The block stops half-way through a line end of two bytes.
    decoded = UnicodeDammit(sample, user_encodings=["utf-8", "cp1252"])
    codec = _CODECS.get(codecs.lookup(decoded.original_encoding or "ascii").name)
    if codec is None or decoded.contains_replacement_characters:
        raise Damaged(_NOT_TEXT)
    return codec


def blocks(file: TextIO) -> Iterator[str]:
    """The rest of ``file``, in pieces that end with a line."""
    return (block + file.readline(BLOCK) for block in iter(partial(file.read, BLOCK), ""))


def measure(
    path: Path, max_lines: float = math.inf, max_bytes: float = math.inf
) -> tuple[int, int]:
    """The lines and unpacked bytes of a text file, counted until either passes its maximum.

    A line that is too long makes the file `Damaged`. DuckDB would leave it out and say nothing.
    """
    lines = size = line_length = 0
    with _faults_as_damage(), _binary(path) as file:
        while lines <= max_lines and size <= max_bytes and (block := file.read(BLOCK)):
            line_end = b"\n" if b"\n" in block else b"\r"
            first_end = block.find(line_end)
            line_length += len(block) if first_end < 0 else first_end
            if line_length >= MAX_LINE:
                raise Damaged(f"the line is over the limit of {MAX_LINE:,} bytes", (lines + 1,))
            if first_end >= 0:
                line_length = len(block) - block.rfind(line_end) - 1
            lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(line_end)))
            size += len(block)
    return lines, size


def unpacked_size(path: Path) -> int:
    """The bytes in a workbook once it is unzipped. An .xls file is not zipped."""
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with _faults_as_damage(), zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def sheets(path: Path, rows: int) -> dict[str, SheetText]:
    """The first ``rows`` of each sheet of a workbook that is visible and not empty."""
    with _faults_as_damage():
        book = _workbook(path)
        visible = [
            _sheet(book, listed.name)
            for listed in book.sheets_metadata
            if listed.visible == SheetVisibleEnum.Visible and listed.typ == SheetTypeEnum.WorkSheet
        ]
        return {sheet.name: _as_text(sheet, rows) for sheet in visible if sheet.height}


@contextmanager
def _faults_as_damage() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise Damaged(_NOT_TEXT) from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise Damaged("the gzip file is cut short or damaged; copy it again") from None
    except (CalamineError, zipfile.BadZipFile):
        raise Damaged(
            "the workbook is damaged or has a password, or is another kind of file; save it again"
        ) from None
    except OSError as error:
        raise Damaged(f"the file cannot be read ({error.strerror})") from None


def _binary(path: Path) -> gzip.GzipFile | io.BufferedReader:
    return gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _workbook(path: Path) -> CalamineWorkbook:
    with path.open("rb") as file:
        return CalamineWorkbook.from_filelike(file)


def _sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # as in an .ods file
        return book.get_sheet_by_name(name)


def _as_text(sheet: CalamineSheet, limit: int | None = None) -> SheetText:
    """A line for each row of the sheet. A cell that is merged down a column is in all its rows."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, nrows=limit)
    merged = False
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        merged |= bottom > top
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row):
                row[column] = rows[top][column]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell_text, row) for row in rows)
    return SheetText(text.getvalue(), merged)


def _cell_text(cell: object) -> str:
    if not isinstance(cell, float):
        return " ".join(str(cell).splitlines())
    digits = repr(cell).removesuffix(".0")
    return digits + "0" if digits[-4:-3] == "." else digits  # a stored 1.234 is not in doubt
