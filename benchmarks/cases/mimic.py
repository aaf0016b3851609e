"""`mimic_read` as a case."""

from pathlib import Path

from benchmarks.cases import mimic_read
from benchmarks.folders import in_new_folder
from benchmarks.worker import Job


def _folder(chart_rows: int) -> Path:
    return Path(f"mimic_{chart_rows}")


def write_files(chart_rows: int) -> None:
    """The demo, repeated."""
    mimic_read.build(_folder(chart_rows), chart_rows)


def read(chart_rows: int) -> Job:
    """Files to tensors, with nothing cached."""
    return in_new_folder(lambda work: mimic_read.read(_folder(chart_rows), work))
