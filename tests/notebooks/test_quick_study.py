"""Every chapter, executed with the quick settings against stored results."""

import shutil
from pathlib import Path

import nbformat
import pytest

from ehrstudy.report import results
from ehrstudy.study.book import chapters
from ehrstudy.study.layout import MARKER

STORED = Path(__file__).with_name("quick_results.csv")


@pytest.fixture(scope="module")
def quick(tmp_path_factory, python):
    """A finished quick run, which had no open data to read."""
    folder = tmp_path_factory.mktemp("quick")
    done = python("ehrstudy", "run", cwd=folder, EHRSTUDY_DATA=folder / "no data")
    assert done.returncode == 0, done.stderr
    assert not (folder / "no data").exists()
    return folder / "runs" / "quick", done.stderr


def test_the_results_are_those_stored(quick):
    lines = results.differences(results.read(quick[0] / "results.csv"), results.read(STORED))
    assert not lines, "\n".join(["If the change is meant, run: make refresh", *lines])


def test_every_chapter_is_rendered_with_no_warning(quick):
    run, log = quick
    assert "WARNING" not in log
    assert "ERROR" not in log
    assert "is left out" not in log
    assert "NAFLD cohort" in (run / "book" / "notebooks" / "survival.html").read_text()


@pytest.mark.parametrize("name", chapters.names())
def test_a_chapter_logs_nothing(quick, name):
    notebook = nbformat.read(quick[0] / "private" / "notebooks" / f"{name}.ipynb", as_version=4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]


def test_a_flipped_sign_in_the_library_is_caught_despite_a_full_cache(
    quick, root, tmp_path, python
):
    library = shutil.copytree(root / "lib", tmp_path / "lib")
    module = library / "ehrstudy" / "training" / "optimisers.py"
    assert "weight - rate" in module.read_text()
    module.write_text(module.read_text().replace("weight - rate", "weight + rate"))
    shutil.copytree(quick[0] / "private" / "cache", tmp_path / "private" / "cache")
    shutil.copy(quick[0] / "private" / MARKER, tmp_path / "private")
    arguments = ["run", "--only", "influence", "--no-book", "--out", tmp_path]
    done = python(
        "ehrstudy", *arguments, PYTHONPATH=library, EHRSTUDY_BOOK=root, EHRSTUDY_WORKERS=1
    )
    assert done.returncode == 0, done.stderr
    found, stored = (
        results.read(path).query("chapter == 'influence'")
        for path in (tmp_path / "results.csv", STORED)
    )
    assert any("value is" in line for line in results.differences(found, stored))
