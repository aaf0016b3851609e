"""The files of Stata, SPSS and SAS, which pyreadstat reads.

pyreadstat turns declared missing values into NaN. Dates are converted here, because it knows only
some of their display formats, and one date out of range would stop it from reading the file.
"""

import mmap
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ehrprep.files.typed import Labels, TypedTable
from ehrprep.problems import Damaged

_DAY = 86_400
_TRANSPORT_RECORD = 80  # A SAS transport file is made of records of this many bytes.
_TRANSPORT_MEMBER = b"HEADER RECORD*******MEMB"  # This begins each of its data sets.


class _DateFormat(NamedTuple):
    """Display formats that match ``pattern`` count units of so many ``seconds`` from ``epoch``."""

    pattern: str
    seconds: float
    epoch: str = "1960-01-01"


_STATA_DATES = (_DateFormat(r"%-?t?d.*", _DAY), _DateFormat(r"%-?tc.*", 0.001))
_SPSS_DATES = (_DateFormat(r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*", 1, "1582-10-14"),)
_SAS_DATES = (
    _DateFormat(r"(DATETIME|DATEAMPM|MDYAMPM|DTDATE|NLDATM|([BE]|IS)8601D[NTXZ])[\d.]*", 1),
    _DateFormat(
        r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|JULIAN|NLDATE"
        r"|(WEEK|WORD)DAT[EX]|EURDFD[DE]|([BE]|IS)8601DA)[\d.]*",
        _DAY,
    ),
)


def read_stata(path: Path, metadata_only: bool) -> TypedTable:
    """The value labels come last in the file, and pyreadstat does not notice if they are lost."""
    with _pyreadstat("Stata") as library:
        stored, _ = _read(library.read_dta, path, metadata_only, _STATA_DATES)
    with _mapped(path) as content:
        has_tags = content[:1] == b"<"  # as it has since Stata 13
        if has_tags and content.rfind(b"</stata_dta>") < 0:
            raise Damaged("the Stata file is cut short or damaged; copy it again")
    return stored


def read_spss(path: Path, metadata_only: bool) -> TypedTable:
    with _pyreadstat("SPSS") as library:
        stored, _ = _read(library.read_sav, path, metadata_only, _SPSS_DATES)
        _, metadata = library.read_sav(path, metadataonly=True, user_missing=True)
    declared = metadata.missing_ranges
    labels = {
        name: {
            code: label
            for code, label in labels.items()
            if not any(span["lo"] <= code <= span["hi"] for span in declared.get(name, ()))
        }
        for name, labels in stored.labels.items()
    }
    said = ("The values that the file declares as missing are read as missing values.",)
    return replace(stored, labels=labels, said=said if declared else ())


def read_sas(path: Path, metadata_only: bool) -> TypedTable:
    """SAS keeps value labels in a catalogue, which is read if it lies beside the data set."""
    with _pyreadstat("SAS") as library:
        stored, metadata = _read(library.read_sas7bdat, path, metadata_only, _SAS_DATES)
    beside = {entry.name.lower(): entry for entry in path.parent.glob("*.[sS][aA][sS]7*")}
    catalogue = beside.get(f"{path.stem.lower()}.sas7bcat") or beside.get("formats.sas7bcat")
    if catalogue is None:
        return stored
    with _pyreadstat("SAS catalogue (.sas7bcat) beside this") as library:
        _, formats = library.read_sas7bcat(catalogue)
    by_format = {_format_name(name): labels for name, labels in formats.value_labels.items()}
    labels = {
        name: by_format.get(_format_name(display or ""), {})
        for name, display in metadata.original_variable_types.items()
    }
    said = (f"Value labels were looked up in {catalogue.name}.",)
    return replace(stored, labels=_of_values(labels, stored.table), said=said)


def _format_name(display: str) -> str:
    """The name of a SAS format, without the width and the point in STAGE8."""
    return display.upper().rstrip("0123456789.")


def read_sas_transport(path: Path, metadata_only: bool) -> TypedTable:
    """A transport file does not count its rows, so only its size can show that it is cut short."""
    with _pyreadstat("SAS transport") as library:
        stored, metadata = _read(library.read_xport, path, metadata_only, _SAS_DATES)
    size = path.stat().st_size
    if size % _TRANSPORT_RECORD:
        raise Damaged("the SAS transport file is cut short or damaged; copy it again")
    with _mapped(path) as content:
        if content.find(_TRANSPORT_MEMBER) != content.rfind(_TRANSPORT_MEMBER):
            raise Damaged("the file holds several data sets; save the right one by itself")
    return replace(stored, rows=size // max(1, sum(metadata.variable_storage_width.values())))


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@contextmanager
def _pyreadstat(kind: str) -> Iterator[Any]:
    """Import pyreadstat, and raise its errors as `Damaged`. Their text may quote a cell."""
    import pyreadstat

    try:
        yield pyreadstat
    except UnicodeError:
        raise Damaged(
            f"the {kind} file is damaged, or has text in an encoding that it does not declare; "
            "save it again in UTF-8"
        ) from None
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, TypeError):
        raise Damaged(
            f"the {kind} file is cut short, damaged or encrypted, or is another kind of file; "
            "copy it again, or save it as CSV"
        ) from None


def _read(
    read: Callable[..., Any], path: Path, metadata_only: bool, dates: tuple[_DateFormat, ...]
) -> tuple[TypedTable, Any]:
    """Return the table and pyreadstat's metadata. A column's type follows from the metadata."""
    frame, metadata = read(path, metadataonly=metadata_only, disable_datetime_conversion=True)
    if not metadata_only and len(frame) < (metadata.number_rows or 0):
        raise ValueError("The file has fewer rows than it declares.")
    columns = {}
    for name in metadata.column_names:
        cells = frame.pop(name)
        if metadata.readstat_variable_types[name] == "string":
            columns[name] = pa.array(cells.to_numpy(object), pa.large_string(), from_pandas=True)
            continue
        numbers = cells.to_numpy(float)
        display = metadata.original_variable_types[name] or ""
        date = next((date for date in dates if re.fullmatch(date.pattern, display, re.I)), None)
        columns[name] = pa.array(_as_dates(numbers, date) if date else numbers, from_pandas=True)
    table = pa.table(columns)
    labels = _of_values(metadata.variable_value_labels, table)
    return TypedTable(table, max(0, metadata.number_rows or 0), labels), metadata


def _as_dates(numbers: np.ndarray, date: _DateFormat) -> np.ndarray:
    """A date that pandas cannot hold, such as 9999-12-31, is a missing value."""
    with np.errstate(over="ignore"):
        seconds = numbers * date.seconds + np.datetime64(date.epoch, "s").astype(np.int64)
    seconds[~(np.abs(seconds) < pd.Timestamp.max.value // 10**9)] = np.nan
    return np.round(seconds * 1000).astype("datetime64[ms]").astype("datetime64[ns]")


def _of_values(labels: Mapping[str, Labels], table: pa.Table) -> dict[str, Labels]:
    """Keep the labels of what a column can hold. Those of .a to .z have letters for codes."""
    kinds = {pa.float64(): (int, float), pa.large_string(): (str,)}
    return {
        column.name: {
            code: label
            for code, label in labels[column.name].items()
            if isinstance(code, kinds[column.type])
        }
        for column in table.schema
        if column.name in labels and column.type in kinds
    }
