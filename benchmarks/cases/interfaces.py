"""Each way in, as a new process in an empty folder. Start-up is part of the time."""

import subprocess
import sys
from pathlib import Path

from benchmarks.folders import in_new_folder, tables
from benchmarks.worker import Job

_ROOT = Path(__file__).resolve().parents[2]
_SCRIPT = """
import sys
from pathlib import Path
from ehrprep import months, presets
from ehrprep.formats import folder

records = folder.read(Path(sys.argv[1]), Path("work"))
months.monthly_rows(records)
for task in "mortality", "long_stay":
    presets.windows(records, task)
"""


def _python(*arguments: str | Path) -> Job:
    command = [sys.executable, *arguments]
    return in_new_folder(lambda work: subprocess.run(command, cwd=work, check=True))


def library(patients: int) -> Job:
    """A script that builds the preprocessing chapter's cohorts, and draws nothing."""
    return _python("-c", _SCRIPT, tables(patients))


def papermill(patients: int, chapter: str) -> Job:
    """Plain papermill on a chapter, with the quick study's settings."""
    notebook = Path(f"{chapter}.ipynb").absolute()
    source = _ROOT / "notebooks" / f"{chapter}.py"
    subprocess.run([sys.executable, "-m", "jupytext", source, "--output", notebook], check=True)
    options = "-f", _ROOT / "params" / "quick.yml", "-p", "data", tables(patients)
    return _python("-m", "papermill", notebook, "out.ipynb", *options)


def run(patients: int, chapter: str, book: str = "--no-book") -> Job:
    """`ehrstudy run` on the same."""
    options = "--only", chapter, book, "-p", "data", tables(patients)
    return _python("-m", "ehrstudy", "run", "quick", *options)


def study(name: str) -> Job:
    """A whole study, on its own data, and its book. `quick` is what `make run` runs."""
    return _python("-m", "ehrstudy", "run", name)


def check(patients: int) -> Job:
    """`ehrstudy check`."""
    return _python("-m", "ehrstudy", "check", tables(patients))


def predict(patients: int) -> Job:
    """`ehrstudy predict`, with the survival model that `fits.write_model` saves."""
    model = Path("model").absolute()
    return _python("-m", "ehrstudy", "predict", model, tables(patients), "--out", "risks.csv")
