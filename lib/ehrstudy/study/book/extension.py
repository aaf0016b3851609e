"""A Sphinx extension that folds display code, refuses a failed notebook and adds the downloads."""

import re
from typing import Any

import nbformat
from sphinx.application import Sphinx
from sphinx.errors import ExtensionError

from ehrstudy.study.book import downloads, reference

_SHOWS = re.compile(r"study\.(figure|table|say)\(|plots\.")
_FITS = re.compile(r"study\.(grid|fit)\b|\bcompare\(")
_SHORT = 5  # lines
_AFTER_NAPOLEON = 600  # Sphinx calls hooks in order of priority, and Napoleon's has 500


def setup(app: Sphinx) -> dict[str, Any]:
    """Register the extension."""
    app.connect("source-read", _refuse_errors)
    app.connect("source-read", _fold_display_code)
    app.connect("source-read", downloads.offer)
    app.connect("build-finished", downloads.write)
    app.connect("autodoc-process-docstring", reference.add_fields)
    app.connect("autodoc-process-docstring", reference.add_defaults, priority=_AFTER_NAPOLEON)
    app.connect("autodoc-process-signature", reference.shorten_signature)
    return {"parallel_read_safe": True}


def _refuse_errors(app: Sphinx, name: str, source: list[str]) -> None:
    if name.startswith("notebooks/"):
        for cell in nbformat.reads(source[0], as_version=4).cells:
            if any(output.output_type == "error" for output in cell.get("outputs", [])):
                raise ExtensionError(f"A cell of {name} raised an exception.")


def _fold_display_code(app: Sphinx, name: str, source: list[str]) -> None:
    """Put long cells that only draw or word a result behind a button. The experiment stays open."""
    if name.startswith("notebooks/"):
        notebook = nbformat.reads(source[0], as_version=4)
        for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
            tags = cell.metadata.get("tags", [])
            shows = _SHOWS.search(cell.source) and not _FITS.search(cell.source)
            if shows and len(cell.source.splitlines()) > _SHORT and "remove-input" not in tags:
                cell.metadata["tags"] = [*tags, "hide-input"]
        source[0] = nbformat.writes(notebook)
