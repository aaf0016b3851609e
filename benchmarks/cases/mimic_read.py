"""MIMIC-III's files to model-ready windows, on the demo repeated under new identifiers."""

import gzip
import math
from pathlib import Path

import pandas as pd

from ehrprep.cohorts.windows import Windows
from ehrprep.formats import folder as folders
from ehrprep.formats import mimic3
from ehrprep.presets import windows
from ehrprep.sources.downloads import data_folder

IDENTIFIERS = ("subject_id", "hadm_id", "icustay_id")
MARK = "\x01"  # stands in front of each identifier, for the number of the copy


def build(folder: Path, chart_rows: int) -> None:
    """Write whole copies of the demo's tables until CHARTEVENTS has at least ``chart_rows``."""
    demo = data_folder() / "mimiciii-demo"
    names = [f"{table.upper()}.csv.gz" for table in mimic3.TABLES]
    tables = {name: pd.read_csv(demo / name, dtype=str, na_filter=False) for name in names}
    copies = math.ceil(chart_rows / len(tables["CHARTEVENTS.csv.gz"]))
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        for column in table.columns.intersection(IDENTIFIERS):
            table[column] = table[column].mask(table[column] != "", MARK + table[column])
        header, body = table.to_csv(index=False).encode().split(b"\n", 1)
        with gzip.open(folder / name, "wb", compresslevel=1) as file:
            file.write(header + b"\n")
            for copy in range(copies):
                file.write(body.replace(MARK.encode(), str(100 + copy).encode()))


def read(folder: Path, work: Path) -> Windows:
    """The mortality task's tensors, from the files alone."""
    return windows(folders.read(folder, work), "mortality")
