"""The committed chapters: their form, and their agreement with their sources."""

import ast
import re

import nbformat
import pytest

from ehrstudy.book_files import PUBLISHED_RESULTS, SOURCE
from ehrstudy.parameters import Parameters
from ehrstudy.report import results
from ehrstudy.study.book import chapters, pages

each_chapter = pytest.mark.parametrize("name", chapters.names())


def committed(name):
    return SOURCE / "notebooks" / f"{name}.ipynb"


def test_the_table_of_contents_has_every_chapter():
    written = {path.stem for path in (SOURCE / "notebooks").glob("*.py")} - {"conftest"}
    assert set(chapters.names()) == written


@each_chapter
def test_a_chapter_checks_its_parameters_first_and_closes_last(name):
    code = [cell for cell in chapters.source(name).cells if cell.cell_type == "code"]
    assert [cell for cell in code if "parameters" in chapters.tags(cell)] == code[:1]
    opening = code[1].source.removesuffix("\np = study.params")
    assert opening.endswith(f'study = Study.open("{name}", globals())')
    assert code[-1].source.endswith("study.close()")


@each_chapter
def test_a_parameters_cell_shows_the_defaults(name):
    cell = next(cell for cell in chapters.source(name).cells if "parameters" in chapters.tags(cell))
    values = pages.default_parameters(cell.source)
    assert len(values) == len(ast.parse(cell.source).body)
    assert Parameters(**values).model_dump() == Parameters().model_dump()


def outline(notebook):
    return [
        (cell.cell_type, cell.source, set(chapters.tags(cell)) - {pages.IGNORED})
        for cell in notebook.cells
    ]


@each_chapter
def test_the_notebook_was_executed_from_the_present_source(name):
    notebook = nbformat.read(committed(name), as_version=4)
    advice = f"run: make publish CHAPTERS={name}"
    assert outline(notebook) == outline(chapters.source(name)), advice
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)), advice


@each_chapter
def test_the_notebook_is_small_and_holds_no_noise_or_trace_of_a_machine(name):
    assert committed(name).stat().st_size < 2_000_000
    for cell in nbformat.read(committed(name), as_version=4).cells:
        assert set(cell.metadata) <= {"tags", "mystnb"}
        outputs = cell.get("outputs", [])
        assert sum("image/png" in output.get("data", {}) for output in outputs) <= 1
        for output in outputs:
            assert output.output_type != "error"
            assert output.get("name") != "stderr"
            data = output.get("data", {})
            assert "image/png" not in data or cell.metadata.mystnb.image.alt
            text = output.get("text", "") + data.get("text/plain", "") + data.get("text/html", "")
            assert not re.search(r"/(home|root|tmp|Users|work)/| at 0x", text)


def test_the_published_results_come_from_public_data_and_known_chapters():
    published = results.read(PUBLISHED_RESULTS)
    assert set(published.chapter) <= {*chapters.names(), "run"}
    assert {"nafld", "nhanes", "physionet2012"} <= set(published.dataset)
    assert "own" not in set(published.dataset)
    assert not published.duplicated(results.KEYS).any()
