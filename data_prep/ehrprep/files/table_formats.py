"""The kinds of file that hold one table, and the kinds that are refused by name."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ehrprep.files import statistical, typed
from ehrprep.problems import Damaged

_SIGNATURE_BYTES = 64


class TableFormat(NamedTuple):
    """A kind of file.

    Attributes:
        name: What a message calls such a file.
        suffixes: Its suffixes, in lower case.
        signature: A pattern for its first bytes, which no text table begins with.
        read: For typed columns, a function of the path and of whether to read only the metadata.
            It raises `Damaged`. A format without one is parsed as delimited text.
    """

    name: str
    suffixes: tuple[str, ...]
    signature: bytes | None = None
    read: Callable[[Path, bool], typed.TypedTable] | None = None


TEXT = TableFormat("a text file", (".csv", ".tsv", ".txt"))
WORKBOOK = TableFormat(
    "a workbook", (".xlsx", ".xls", ".xlsm", ".ods"), rb"PK\x03\x04|\xd0\xcf\x11\xe0"
)
PARQUET = TableFormat("a Parquet file", (".parquet",), rb"PAR1\x15", typed.read_parquet)
FORMATS = (
    TEXT,
    WORKBOOK,
    PARQUET,
    TableFormat(
        "a Stata file", (".dta",), rb"<stata_dta>|[n-s][\x01\x02]\x01", statistical.read_stata
    ),
    TableFormat("an SPSS file", (".sav", ".zsav"), rb"\$FL[23]", statistical.read_spss),
    TableFormat("a SAS data set", (".sas7bdat",), rb"\x00{12}\xc2\xea\x81", statistical.read_sas),
    TableFormat(
        "a SAS transport file", (".xpt",), rb"HEADER RECORD\*{7}LIB", statistical.read_sas_transport
    ),
)

_EXPORT = "export the table as CSV or Parquet"
# The suffixes, what such a file is, and the remedy. These files are never opened.
_REFUSED = (
    (".rds .rdata .rda .qs .fst", "an R data file", "in R, save the table as CSV with write.csv"),
    (".feather .arrow .arrows .ipc", "an Arrow or Feather file", "save it as Parquet or CSV"),
    (".parq .pq", "a Parquet file with a short suffix", "rename it to end in .parquet"),
    (".json .jsonl .ndjson", "a JSON file", "save it as CSV, with one value in each cell"),
    (".xml .html .htm", "an XML or HTML file", _EXPORT),
    (".zip .7z .rar .tar .tgz .bz2 .xz .zst", "an archive", "unpack it, and name the table in it"),
    (".sqlite .sqlite3 .db .duckdb .dbf .sql", "a database", _EXPORT),
    (".mdb .accdb", "an Access database", "export the table as .xlsx or CSV"),
    (".xlsb", "a binary Excel workbook", "save it as .xlsx or CSV"),
    (".numbers", "a Numbers spreadsheet", "export it as .xlsx or CSV"),
    (".por", "an SPSS portable file", "save it as .sav or CSV"),
    (".sas7bcat", "a SAS catalogue", "name the .sas7bdat file, and keep the catalogue beside it"),
    (".sd2 .sd7 .cpt", "an old or CPORT SAS file", "save it as .sas7bdat or CSV"),
    (".pdf", "a PDF document", "ask for the table as CSV or .xlsx"),
    (".docx .doc .odt .rtf", "a word processor's document", "save its table as CSV or .xlsx"),
    (".h5 .hdf5 .hdf .nc", "an HDF5 or netCDF file", _EXPORT),
    (".mat", "a MATLAB file", "in MATLAB, save the table as CSV with writetable"),
    (".npy .npz", "a NumPy file", "save it as CSV, with a header that names the columns"),
    (".avro .orc", "an Avro or ORC file", _EXPORT),
    (".jmp .mtw .mpx", "a JMP or Minitab file", "export the table as CSV"),
    (".pkl .pickle .joblib", "a Python pickle", f"loading one can run any code, so {_EXPORT}"),
)


def of(path: Path) -> TableFormat:
    """The format that the suffix names, in any letter case. Any other file is taken for text."""
    return next((kind for kind in FORMATS if path.suffix.lower() in kind.suffixes), TEXT)


def checked(path: Path) -> TableFormat:
    """The format `of` a file that is to be read as one table.

    Raises:
        Damaged: if the format is one that is not read, or the file's first bytes show another.
    """
    unpacked = Path(path.name.lower().removesuffix(".gz"))
    for suffixes, name, remedy in _REFUSED:
        if unpacked.suffix in suffixes.split():
            raise Damaged(f"this is {name}, which is not a supported format; {remedy}")
    named = of(path)
    if of(unpacked) is not named:
        raise Damaged(f"this is {of(unpacked).name} that is gzipped; unpack it")
    try:
        with path.open("rb") as file:
            opening = file.read(_SIGNATURE_BYTES)
    except OSError as error:
        raise Damaged(f"the file cannot be read ({error.strerror})") from None
    for kind in FORMATS:
        if kind is not named and kind.signature and re.match(kind.signature, opening):
            raise Damaged(
                f"the suffix does not fit the contents, which look like {kind.name}; "
                f"if it is one, rename it to end in {kind.suffixes[0]}"
            )
    return named
