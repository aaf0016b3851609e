"""Reading plain tables as people save them, and one wide table."""

from pathlib import Path

import duckdb

from benchmarks.folders import in_new_folder
from benchmarks.worker import Job
from ehrprep.files.frames import read_frame
from ehrprep.formats import folder

_EACH = 60  # events a patient
_EVENTS = f"""SELECT 'p' || i // {_EACH} AS patient_id,
    TIMESTAMP '2010-01-01' + to_seconds((hash(i) % 300_000_000)::BIGINT) AS time,
    ['lab', 'vital', 'diagnosis', 'medication', 'lab'][i % 5 + 1] AS kind,
    ['hdl', 'systolic_bp', 'I10', 'aspirin', 'ferritin'][i % 5 + 1] AS code,
    if(i % 5 IN (2, 3), NULL, 40 + hash(-i) % 1000 / 10) AS value,
    ['mg/dL', 'mmHg', NULL, NULL, 'µg/L'][i % 5 + 1] AS unit FROM range($rows) AS numbers(i)"""
_CONTINENTAL = f"""SELECT * REPLACE (strftime(time, '%d.%m.%Y %H:%M:%S') AS time,
    replace(value::TEXT, '.', ',') AS value) FROM ({_EVENTS})"""


def write_files(rows: int, saved: str) -> None:
    """A folder named `saved`, whose large table is `events.csv` whatever it holds."""
    path = Path(saved, "events.csv")
    path.parent.mkdir(exist_ok=True)
    query = _CONTINENTAL if saved == "semicolons" else _EVENTS
    if saved == "table":
        numbers = (f"hash(i, {n}) % 10_000 / 100 AS x{n}" for n in range(45))
        words = (f"'level' || hash(i, {n}) % 5 AS w{n}" for n in range(5))
        query = f"SELECT {', '.join([*numbers, *words])} FROM range($rows) AS numbers(i)"
    table = duckdb.sql(query, params={"rows": rows})
    table.write_csv(str(path), sep=";" if saved == "semicolons" else ",")
    if saved == "windows":
        path.write_text(path.read_text("utf-8"), "cp1252")
    if saved == "bad_cell":
        with path.open("a") as file:
            file.write("p0,soon,lab,hdl,50,mg/dL\n")
    patients = (f"p{n},1950-03-14,F\n" for n in range(rows // _EACH + 1))
    path.with_name("patients.csv").write_text("patient_id,birth_date,sex\n" + "".join(patients))


def records(rows: int, saved: str) -> Job:
    """Files to records, with nothing cached."""
    return in_new_folder(lambda work: folder.read(Path(saved), work))


def frame(rows: int, saved: str) -> Job:
    """One file to a DataFrame."""
    return Job(lambda: read_frame(Path(saved, "events.csv")))


def bare(rows: int, saved: str) -> Job:
    """The peer: DuckDB's `read_csv` with its defaults, into a DataFrame or a table of its own."""

    def run() -> object:
        with duckdb.connect() as db:
            read = db.read_csv(f"{saved}/events.csv")
            return read.df() if saved == "table" else read.create("events")

    return Job(run)
