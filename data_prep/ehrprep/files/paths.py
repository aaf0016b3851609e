"""Finding a table's files and headers in a folder, whatever their letter case and format."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ehrprep.files import delimited, table_formats, typed
from ehrprep.files.delimited import Header
from ehrprep.problems import Damaged

# The files of a folder. DuckDB scans them, so these are only some of the `table_formats`.
SUFFIX = re.compile(r"(\.(csv|tsv|txt)(\.gz)?|\.parquet|\.xlsx)$", re.IGNORECASE)
# As BigQuery and Spark number their parts. A year or a date at the end of a name is no such number.
_SHARD = re.compile(r"[-_.](part[-_]?\d+|0\d\d+(-of-\d+)?)$")
MIMIC_MODULES = ("hosp", "icu", "core")


def entries(folder: Path) -> list[Path]:
    """What may be a table: all that is in the folder or in MIMIC's modules, unless it is hidden."""
    if not folder.is_dir():
        return []
    listed = []
    for entry in sorted(folder.iterdir()):
        is_module = entry.name.lower() in MIMIC_MODULES and entry.is_dir()
        listed += sorted(entry.iterdir()) if is_module else [entry]
    return [entry for entry in listed if not entry.name.startswith((".", "~$"))]


def copies(folder: Path, table: str) -> list[Path]:
    """Every file, folder of parts, or numbered shard that goes by the name ``table``."""
    named = [entry for entry in entries(folder) if _SHARD.sub("", _stem(entry)) == table]
    readable = [entry for entry in named if parts(entry)]
    # Beside an export, a workbook of the same name is what it was saved from.
    return [entry for entry in readable if entry.suffix.lower() != ".xlsx"] or readable


def are_one_table(candidates: list[Path]) -> bool:
    """Whether these `copies` are a single one, or shards that each have their own number."""
    stems = {_stem(path) for path in candidates}
    return len(candidates) == 1 or (
        len(stems) == len(candidates) and all(map(_SHARD.search, stems))
    )


def _stem(path: Path) -> str:
    return SUFFIX.sub("", path.name).lower()


def unread(folder: Path, tables: Collection[str]) -> list[Path]:
    """Return the `entries` that are none of the ``tables``, and stray files within a table."""
    read = [copy for table in tables for copy in copies(folder, table)]
    strays = [
        path
        for copy in read
        if copy.is_dir()
        for path in sorted(copy.rglob("*"))
        if path.is_file()
        and not SUFFIX.search(path.name)
        and path.name != "dataset.json"
        and not any(name.startswith((".", "_")) for name in path.relative_to(copy).parts)
    ]
    return [entry for entry in entries(folder) if entry not in read] + strays


def parts(path: Path) -> list[Path]:
    """``path`` if it is a table's file, or else the table files under it, hidden ones aside."""
    if not path.is_dir():
        return [path] if SUFFIX.search(path.name) else []
    visible = [
        entry for entry in sorted(path.iterdir()) if not entry.name.startswith((".", "_", "~$"))
    ]
    return [file for entry in visible for file in parts(entry)]


def headings(folder: Path, table: str, expected: Collection[str]) -> list[str]:
    """The column names of a table; none if it is absent or damaged, which loading reports."""
    with suppress(Damaged):
        for copy in copies(folder, table):
            return list(read_header(parts(copy)[0], expected).names)
    return []


def read_header(path: Path, expected: Collection[str], bare_tabs: bool = False) -> Header:
    """The header of a text or Parquet file that should have some of the ``expected`` columns."""
    if table_formats.of(path) is table_formats.PARQUET:
        return Header.of_schema(typed.read_parquet(path, metadata_only=True).table.schema)
    return delimited.find_header(path, expected, bare_tabs)
