"""Render a run's pages, with the manual, into HTML."""

import errno
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from ehrstudy import book_files
from ehrstudy.errors import StudyError
from ehrstudy.study.layout import RunFolder
from ehrstudy.writing import DISK_FULL

_JUPYTER_BOOK = (
    "from ehrstudy.startup import quicken; quicken(); "
    "from jupyter_book.cli.main import main; main()"
)


def build(folder: RunFolder, pages: Mapping[str, bytes]) -> str:
    """Replace the run's book, and return Sphinx's warnings. ``pages`` are notebooks by name.

    Sphinx works inside ``private/``, since its own files hold paths. Only the HTML comes out,
    and it offers the run's own results in place of the published ones.
    """
    stage = folder.private / "sphinx"
    contents = {
        path: (book_files.SOURCE / path).read_bytes()
        for path in book_files.sources(book_files.SOURCE)
    }
    contents |= {Path("notebooks", f"{name}.ipynb"): page for name, page in pages.items()}
    contents[Path("notebooks", "results.csv")] = (folder.private / "results.csv").read_bytes()
    shutil.rmtree(stage, ignore_errors=True)
    for path, content in contents.items():
        (stage / path).parent.mkdir(parents=True, exist_ok=True)
        (stage / path).write_bytes(content)
    command = [sys.executable, "-c", _JUPYTER_BOOK, "build", "--quiet", str(stage)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=stage, check=False)
    log = click.unstyle(done.stderr)
    if done.returncode:
        full = os.strerror(errno.ENOSPC) in log
        raise StudyError(DISK_FULL if full else f"The book did not build:\n{log[-2000:]}")
    folder.replace_folder(folder.book, (stage / "_build" / "html").rename)
    return log
