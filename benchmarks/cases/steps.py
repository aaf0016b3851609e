"""Each step of the pipeline alone, on simulated records: outpatients, and a quarter as many stays.

A step loads the output of the step before it from the working folder.
"""

import pickle
from pathlib import Path
from typing import Any

from benchmarks.folders import in_new_folder, tables
from benchmarks.worker import Job
from ehrprep.formats import folder
from ehrprep.months import monthly_rows
from ehrprep.presets import windows
from ehrprep.sources import simulator
from ehrstudy.classifiers.summaries import summarise


def write_files(patients: int, **_: object) -> None:
    """The tables, and the records, monthly rows and windows that come of them."""
    if tables(patients).exists():
        return
    simulator.write_tables(tables(patients), _simulation(patients), "csv")
    records = simulator.read(**vars(_simulation(patients)))
    made = dict(
        records=records, months=monthly_rows(records), windows=windows(records, "mortality")
    )
    for name, value in made.items():
        Path(f"{name}_{patients}.pickle").write_bytes(pickle.dumps(value))


def load(name: str, patients: int) -> Any:
    """The "records", "months" or "windows" of `write_files`."""
    with open(f"{name}_{patients}.pickle", "rb") as file:
        return pickle.load(file)


def _simulation(patients: int) -> simulator.Simulation:
    return simulator.Simulation(patients=patients, stays=patients // 4)


def simulate(patients: int) -> Job:
    """Records in memory."""
    return Job(lambda: simulator.read(**vars(_simulation(patients))), warm=False)


def read(patients: int) -> Job:
    """CSV files to records."""
    return in_new_folder(lambda work: folder.read(tables(patients), work))


def months(patients: int) -> Job:
    """Records to monthly rows."""
    records = load("records", patients)
    return Job(lambda: monthly_rows(records), warm=False)


def hours(patients: int) -> Job:
    """Records to the intervention task's windows, and to mortality's with their summaries."""
    records = load("records", patients)
    return Job(
        lambda: (windows(records, "intervention"), summarise(windows(records, "mortality"))),
        warm=False,
    )
