"""The chapters, in the order of the table of contents."""

from pathlib import PurePosixPath

import jupytext
from nbformat import NotebookNode
from sphinx_external_toc.parsing import parse_toc_yaml

from ehrstudy.book_files import SOURCE

# These read the other chapters' results, so they run last, and in every run.
SUMMARIES = ("budget", "scorecard", "index")
OWN_QUESTION = "own_question"


def names() -> list[str]:
    """Every notebook that a run executes."""
    return _notebooks("notebooks")


def lessons() -> list[str]:
    """The notebooks that take no parameters and report no results. A run shows them as stored."""
    return [f"lessons/{name}" for name in _notebooks("lessons")]


def _notebooks(folder: str) -> list[str]:
    pages = map(PurePosixPath, parse_toc_yaml(SOURCE / "_toc.yml"))
    return [page.name for page in pages if page.parent.name == folder]


def source(name: str) -> NotebookNode:
    """A chapter or a lesson as written, with no outputs."""
    return jupytext.read(SOURCE / "notebooks" / f"{name}.py")


def tags(cell: NotebookNode) -> list[str]:
    """A cell's tags."""
    return cell.metadata.get("tags", [])
