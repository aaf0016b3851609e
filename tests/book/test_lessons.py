"""The lessons execute, which checks their assertions, and are stored as they are written."""

import nbformat
import pytest

from ehrstudy.book_files import SOURCE
from ehrstudy.study.book import chapters

each_lesson = pytest.mark.parametrize("name", chapters.lessons())


def test_the_table_of_contents_has_every_lesson():
    written = {f"lessons/{path.stem}" for path in SOURCE.glob("notebooks/lessons/*.py")}
    assert set(chapters.lessons()) == written


@each_lesson
def test_a_lesson_is_stored_from_its_source_in_short_cells(name):
    stored = nbformat.read(SOURCE / "notebooks" / f"{name}.ipynb", as_version=4)
    sources = [cell.source for cell in chapters.source(name).cells]
    assert [cell.source for cell in stored.cells] == sources, f"make publish CHAPTERS={name}"
    code = [cell.source for cell in stored.cells if cell.cell_type == "code"]
    assert max(len(source.splitlines()) for source in code) <= 15


@each_lesson
def test_nbval_accepts_the_lesson(name, python, root):
    nbval = ["pytest", "--nbval", "--nbval-current-env", "-p", "no:cacheprovider"]
    done = python(*nbval, f"notebooks/{name}.ipynb", cwd=root)
    assert done.returncode == 0, done.stdout
