"""Where jobs work. It imports nothing large, which would count toward a command's memory."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.worker import Job


def tables(patients: int) -> Path:
    """The folder of plain CSV tables."""
    return Path(f"tables_{patients}").absolute()


def in_new_folder(run: Callable[[Path], object]) -> Job:
    """A job that gets an empty folder at each call, so that nothing is ever cached."""

    def fresh() -> None:
        with TemporaryDirectory(dir=Path.cwd()) as work:
            run(Path(work))

    return Job(fresh, warm=False)
