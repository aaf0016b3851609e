"""The files of a validation report: ``report.html``, which needs no other, and ``results.csv``."""

from collections.abc import Iterable
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from ehrstudy import plots
from ehrstudy.errors import StudyError
from ehrstudy.report import results
from ehrstudy.report.parts import CaptionedTable, Part, Prose, caption_html
from ehrstudy.report.validation import ValidationReport
from ehrstudy.writing import write_atomically

# The first lines of page.html. They identify an earlier report, which may be replaced.
_SIGNATURE = b"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="ehrstudy">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Validation report</title>"""
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


def require_room(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse a folder ``out`` where the report would replace anything but an earlier report.

    ``inputs`` are the resolved paths of the model and the data.
    """
    page, table, inputs = out / "report.html", out / "results.csv", list(inputs)
    if any(out.resolve().is_relative_to(path) for path in inputs):
        raise StudyError("Write the report outside the model and the data.")
    holds_report = page.is_file() and page.read_bytes().startswith(_SIGNATURE)
    holds_other_files = not holds_report and (page.exists() or table.exists())
    if out.is_file() or table.resolve() in inputs or holds_other_files:
        raise StudyError(f"{out} holds files that are not a report's. Choose another with --out.")


def write(report: ValidationReport, out: Path) -> None:
    """Write ``report.html`` and ``results.csv`` into the folder ``out``."""
    write_atomically(out / "report.html", render(report).encode())
    results.write(report.rows, out / "results.csv")


def render(report: ValidationReport) -> str:
    """The report as one HTML page, with its style and its figures inside it."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["as_html"] = _as_html
    return environment.get_template("page.html").render(report=report)


def _as_html(part: Part) -> Markup:
    """A part as HTML. Each of these three ways escapes the text in it."""
    if isinstance(part, Prose):
        return Markup(_MARKDOWN.render(part.markdown))
    if isinstance(part, CaptionedTable):
        return Markup(part.html())
    return Markup(plots.as_html(part.figure, part.alt) + caption_html(part.caption, "figure"))
