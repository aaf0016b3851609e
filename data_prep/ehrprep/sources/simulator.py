"""Seeded records with a known truth, for proving code. They are no evidence about patients."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from ehrprep.cohorts.monthly import Months
from ehrprep.errors import DataError, Unsupported
from ehrprep.records import MONTH, YEAR, Records
from ehrprep.sources.simulated_clinic import outpatients
from ehrprep.sources.simulated_icu import intensive_care
from ehrprep.sources.simulated_parts import DECLARED, Piece, Simulation

# The size of the survival paper's records.
PAPER = Simulation(patients=313_000, stays=0, labs=79, medications=5_262, diagnoses=13_153)
PIECE = 4_000  # patients drawn at a time
NOTES = ("Simulated patients show that the code works. They are no evidence about real ones.",)


def _pieces(settings: Simulation) -> Iterator[tuple[int, Piece]]:
    """Each piece, drawn from a random stream of its own, with its first patient's number."""
    halves = (("P", outpatients, settings.patients), ("S", intensive_care, settings.stays))
    for half, (letter, draw, total) in enumerate(halves):
        for first in range(0, total, PIECE):
            size = min(PIECE, total - first)
            piece = draw(settings, np.random.default_rng([settings.seed, half, first]), size)
            piece.patients.insert(0, "patient_id", [f"{letter}{first + n:07}" for n in range(size)])
            yield first + half * settings.patients, piece


def read(**settings: Any) -> Records:
    """Simulated records in memory; the ``settings`` are the fields of `Simulation`."""
    simulation = Simulation(**settings)
    codes = simulation.codes()
    patients, events, stays, episodes = [], [], [], []
    for first, piece in _pieces(simulation):
        patients.append(piece.patients)
        events.append(piece.events(codes, first))
        if piece.stays is not None and piece.interventions is not None:
            stays.append(piece.stays.assign(patient=piece.stays.patient + first))
            episodes.append(piece.interventions.assign(patient=piece.interventions.patient + first))
    return Records(
        "simulated",
        pd.concat(patients),
        pa.concat_tables(events),
        DECLARED,
        pd.concat(stays, ignore_index=True) if stays else None,
        pd.concat(episodes, ignore_index=True) if stays else None,
        public=True,
        simulated=True,
        notes=NOTES,
    )


def true_risk(months: Months, horizon: float, rows: np.ndarray | None = None) -> np.ndarray:
    """The true chance of CHD within ``horizon`` years of the numbered rows (by default, of all).

    It is cause-specific: the chance if nobody died of anything else. With cumulative hazard
    H(t) = (t / scale) ** shape, a row t years after risk starts has 1 - exp(H(t) - H(t + horizon)).
    """
    if "true_scale" not in months.patients:
        raise Unsupported("The true risk is known only for simulated outpatients.")
    chosen = slice(None) if rows is None else rows
    origin, start, scale, shape = (
        months.patients[name].to_numpy()[months.patient[chosen]]
        for name in ("origin", "true_start", "true_scale", "true_shape")
    )
    elapsed = np.maximum(origin + months.month[chosen] * MONTH - start, 0) / YEAR
    return -np.expm1((elapsed / scale) ** shape - ((elapsed + horizon) / scale) ** shape)


def _timestamps(days: Any) -> pa.Array:
    seconds = pa.array(np.rint(np.asarray(days) * 86_400), from_pandas=True)
    return seconds.cast(pa.int64()).cast(pa.timestamp("s"))


def _plain(piece: Piece, codes: pd.DataFrame) -> dict[str, pa.Table]:
    """A piece as plain tables. Values are in the catalogue's units, and the truth is left out."""
    patients, events = piece.patients, piece.events(codes, 0)
    ids = pa.array(patients.patient_id)
    tables = {
        "patients": {
            "patient_id": ids,
            "birth_date": _timestamps(patients.birth).cast(pa.date32()),
            "sex": patients.sex,
            "race": patients.race,
            "death_date": _timestamps(patients.death),
            "last_contact": _timestamps(patients.last_contact),
        },
        "events": {
            "patient_id": ids.take(events["patient"]),
            "time": _timestamps(events["time"]),
            **{name: events[name].cast(pa.string()) for name in ("kind", "code")},
            "value": events["value"],
        },
    }
    if piece.stays is not None:
        times = {name: _timestamps(piece.stays[name]) for name in ("start", "end")}
        tables["stays"] = {"patient_id": ids, **times}
    return {name: pa.table(columns) for name, columns in tables.items()}


def write_tables(
    folder: Path, settings: Simulation, suffix: Literal["parquet", "csv"] = "parquet"
) -> None:
    """Write the records as plain tables into a new or empty folder, a piece at a time."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise DataError("Simulated tables are written only into a new or empty folder.")
    open_writer = {"parquet": parquet.ParquetWriter, "csv": csv.CSVWriter}[suffix]
    codes = settings.codes()
    with TemporaryDirectory(dir=folder) as partial:
        with ExitStack() as stack:
            writers = {}
            for _, piece in _pieces(settings):
                for name, table in _plain(piece, codes).items():
                    if name not in writers:
                        writer = open_writer(str(Path(partial, f"{name}.{suffix}")), table.schema)
                        writers[name] = stack.enter_context(writer)
                    writers[name].write_table(table)
        for file in list(Path(partial).iterdir()):
            file.replace(folder / file.name)
