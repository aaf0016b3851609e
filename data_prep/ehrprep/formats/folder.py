"""A user's folder, in any supported format, as Records."""

import hashlib
import pickle
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import ehrprep
from ehrprep.files import cells, misnamed, paths, table_formats
from ehrprep.files.interruptions import standard_interruptions
from ehrprep.files.scratch import scratch_folder, stored
from ehrprep.formats import meds, mimic3, mimic4, mimic_dictionaries, omop, plain
from ehrprep.formats.extract import MACROS, Extract, Folder, assemble
from ehrprep.problems import Problem, Unreadable
from ehrprep.records import Records, database
from ehrprep.sources.options import Options

EVENTS_FILE = "events.parquet"
RECORDS_FILE = "records.pickle"


class Format(NamedTuple):
    """A format's reader, and the names of the tables that it may read.

    Its ``dictionaries`` only give codes their names, so no fault of theirs stops the reading.
    """

    read: Callable[[Folder], Extract]
    tables: tuple[str, ...]
    dictionaries: tuple[str, ...] = ()


FORMATS = {
    "plain": Format(plain.read, plain.TABLES),
    "mimic3": Format(mimic3.read, mimic3.TABLES, mimic_dictionaries.TABLES),
    "mimic4": Format(mimic4.read, mimic4.TABLES, mimic_dictionaries.TABLES),
    "omop": Format(omop.read, omop.TABLES),
    "meds": Format(meds.read, meds.TABLES),
}


def detect(folder: Path) -> str:
    """The key in `FORMATS` of the folder's format, from its tables' names and headers."""
    if not folder.is_dir():
        cause = "it is a file; name the folder" if folder.exists() else "there is no such folder"
        raise Unreadable([Problem(f"the data cannot be found: {cause}")])
    try:
        columns = paths.headings(
            folder, "patients", [*plain.PATIENTS, "subject_id", "dob", "anchor_age"]
        )
        if paths.copies(folder, "events") or "patient_id" in columns:
            return "plain"
        if "subject_id" in columns or paths.copies(folder, "admissions"):
            modules = any((folder / module).is_dir() for module in paths.MIMIC_MODULES)
            return "mimic4" if "anchor_age" in columns or (modules and not columns) else "mimic3"
        for name, table in (("omop", "person"), ("plain", "patients")):
            if paths.copies(folder, table):
                return name
        for data in paths.copies(folder, "data"):
            if table_formats.of(paths.parts(data)[0]) is table_formats.PARQUET:
                return "meds"
    except OSError as error:
        raise Unreadable([Problem(f"the folder cannot be listed ({error.strerror})")]) from None
    cause = (
        "no known format is in the folder: it needs patients and events (plain tables), patients "
        "and admissions (MIMIC), person (OMOP) or data (MEDS), as .csv, .csv.gz, .xlsx or "
        ".parquet"
    )
    raise Unreadable([Problem(cause), *_misnamed(folder, ("patients", "events", "person"))])


def _misnamed(folder: Path, tables: Collection[str]) -> list[Problem]:
    """The files that look like an absent table, but have another name or cannot be read."""
    return [
        Problem(
            f"this looks like the table {table}, which is absent; save it as {table}.csv or "
            f"{table}.parquet, or if it is something else, move it out of the folder",
            path.relative_to(folder).as_posix(),
        )
        for path in paths.unread(folder, tables)
        for table in tables
        if misnamed.is_table(table, path.name, path.is_dir() and bool(paths.parts(path)))
        and not paths.copies(folder, table)
    ]


def read(folder: Path, work: Path, options: Options | None = None) -> Records:
    """The records in ``folder``, which is never written to. They are never public.

    Events go to a Parquet file under ``work``, which is then as sensitive as the data. A second
    call is served from there unless a file, an option or the code has changed.

    Raises:
        Unreadable: with every problem found.
    """
    options = options or Options()
    chosen = FORMATS[detect(folder)]
    misnamed_files = _misnamed(folder, chosen.tables)

    def make(draft: Path) -> None:
        with standard_interruptions(), scratch_folder(work) as scratch, database(scratch) as db:
            cells.install(db)
            db.execute(MACROS)
            reading = Folder(folder.absolute(), db, scratch, options)
            reading.findings.problems += misnamed_files
            records = assemble(reading, chosen.read(reading), draft / EVENTS_FILE)
        (draft / RECORDS_FILE).write_bytes(pickle.dumps(records))

    # A misnamed file is a problem, so nothing is ever stored under that key.
    entry = stored(work, "refused" if misnamed_files else _signature(folder, chosen, options), make)
    records = pickle.loads((entry / RECORDS_FILE).read_bytes())
    tables = (*chosen.tables, *chosen.dictionaries)
    unread = [path.relative_to(folder).as_posix() for path in paths.unread(folder, tables)]
    unused = (*(name for name in unread if name != options.true_years), *records.unused)
    events = (entry / EVENTS_FILE).absolute()
    return replace(records, events=events, unused=unused, source=folder.resolve())


def _signature(folder: Path, chosen: Format, options: Options) -> str:
    """Return the key of a working copy: a hash of the options, the files and this package."""
    inputs = [folder / "metadata" / "dataset.json"]
    if options.true_years:
        inputs.append(folder / Path(options.true_years).expanduser())
    for table in (*chosen.tables, *chosen.dictionaries):
        inputs += [part for copy in paths.copies(folder, table) for part in paths.parts(copy)]
    digest = hashlib.sha256(repr(options).encode())
    for path in filter(Path.exists, inputs):
        stat = path.stat()
        digest.update(
            repr((path.absolute(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode()
        )
    package = Path(ehrprep.__file__).parent
    for source in sorted([*package.rglob("*.py"), *package.rglob("*.csv")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]
