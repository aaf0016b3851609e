"""What a reader can take away: each chapter as a notebook, and the results.

A notebook is made from the chapter's source, never from a run. So it holds no output and none of a
run's settings, and it executes wherever the package is installed.
"""

import re
import shutil
from pathlib import Path, PurePosixPath

import jupytext
import nbformat
from nbformat import NotebookNode
from pybtex.database import BibliographyData, parse_file
from pybtex.richtext import Text
from sphinx.application import Sphinx

_NEEDS = (
    "*This notebook runs in a Python 3.11 that has `ehrstudy` installed. It is from the book that "
    "comes with that package, which has the references and the other chapters.*"
)


def offer(app: Sphinx, name: str, source: list[str]) -> None:
    """Put a link to its notebook under a chapter's title."""
    if name.startswith("notebooks/"):
        page = nbformat.reads(source[0], as_version=4)
        file = f"{PurePosixPath(name).name}.ipynb"
        link = f'<p class="study-download"><a download href="{file}">Download as a notebook</a></p>'
        page.cells[0].source = _under_title(page.cells[0].source, link)
        source[0] = nbformat.writes(page)


def write(app: Sphinx, error: Exception | None) -> None:
    """Write the notebooks and ``results.csv`` beside the pages that link to them."""
    if error is None:
        references = parse_file(app.srcdir / "references.bib")
        for name in (name for name in app.env.found_docs if name.startswith("notebooks/")):
            notebook = _standalone(Path(app.srcdir, f"{name}.py"), references)
            nbformat.write(notebook, app.outdir / f"{name}.ipynb")
        for table in app.srcdir.glob("notebooks/results.csv"):
            shutil.copyfile(table, app.outdir / "notebooks" / table.name)


def _standalone(path: Path, references: BibliographyData) -> NotebookNode:
    """A chapter without what only the book can show: citations' keys, and links into the book."""

    def cited(match: re.Match[str]) -> str:
        works = []
        for entry in (references.entries[key.strip()] for key in match[2].split(",")):
            first, *others = entry.persons["author"]
            author = Text.from_latex(" ".join(first.prelast_names + first.last_names))
            authors = f"{author} et al." if others else author
            works.append(f"{authors} {entry.fields['year']}")
        return f"({'; '.join(works)})" if match[1] == "p" else "; ".join(works)

    notebook = jupytext.read(path)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "markdown"):
        cell.source = re.sub(r"\{cite:([pt])\}`([^`]+)`", cited, cell.source)
        cell.source = re.sub(r"\{term\}`([^`<]+?)(?:\s*<[^`]+>)?`", r"\1", cell.source)
        cell.source = re.sub(r"\[([^]]+)\]\([\w./-]+\.(?:md|ipynb)[^)]*\)", r"\1", cell.source)
    notebook.cells[0].source = _under_title(notebook.cells[0].source, _NEEDS)
    for position, cell in enumerate(notebook.cells):
        cell.id = f"cell-{position}"
    notebook.metadata.pop("jupytext", None)  # or Jupyter would write a paired script beside it
    return notebook


def _under_title(markdown: str, paragraph: str) -> str:
    return re.sub(r"(?m)^# .*", lambda title: f"{title[0]}\n\n{paragraph}\n", markdown, count=1)
