"""The files of a report: ``report.html``, which needs no other, its numbers and its figures."""

import html
import re
from collections.abc import Iterable
from datetime import date
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from ehrstudy import plots
from ehrstudy.errors import StudyError
from ehrstudy.report import identity, results
from ehrstudy.report.parts import CaptionedFigure, CaptionedTable, Prose
from ehrstudy.report.validation import ValidationReport
from ehrstudy.writing import write_atomically

# The first lines of page.html. They identify an earlier report, which may be replaced.
_SIGNATURE = b"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="ehrstudy">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>"""
_FIGURES = "figure-*.svg"
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
_WORD = re.compile(r"\(\S+ to \S+\)|\S+")  # an interval stays on one line
_PHONE_CHARACTERS = 46  # that fit across a phone, in the type of a table
_PAPER_CHARACTERS = 115
_LONGEST_LABEL_WORD = 12  # a longer word in a label may be broken


def require_room(out: Path, inputs: Iterable[Path], option: str = "--out") -> None:
    """Refuse a folder ``out`` where the report would replace anything but an earlier report.

    ``inputs`` are the resolved paths of the model and the data, and ``option`` named the folder.
    """
    page, inputs = out / "report.html", list(inputs)
    if any(out.resolve().is_relative_to(path) for path in inputs):
        raise StudyError("Write the report outside the model and the data.")
    files = [page, out / "results.csv", out / identity.FILE]
    holds_report = page.is_file() and page.read_bytes().startswith(_SIGNATURE)
    holds_other_files = not holds_report and any(path.exists() for path in files)
    holds_other_files |= not all(map(_is_our_figure, out.glob(_FIGURES)))
    if out.is_file() or holds_other_files or any(path.resolve() in inputs for path in files):
        raise StudyError(
            f"{out} holds files that are not a report's. Choose another with {option}."
        )


def _is_our_figure(path: Path) -> bool:
    return path.is_file() and plots.SVG_MARK in path.read_bytes()


def write(report: ValidationReport, out: Path) -> None:
    """Write the page, ``results.csv``, ``report.json`` and the vector figures into a folder.

    An earlier report's figures go, since they may have been made under weaker rules.
    """
    vectors, mode = _vectors(report), 0o600 if report.owner_only else 0o666
    write_atomically(out / "report.html", _render(report, vectors).encode(), mode)
    for path in filter(_is_our_figure, list(out.glob(_FIGURES))):
        path.unlink()
    (out / identity.FILE).unlink(missing_ok=True)
    results.write(report.rows, out / "results.csv", mode)
    for name, content in vectors.items():
        write_atomically(out / _FIGURES.replace("*", name), content, mode)
    if report.identity:
        report.identity.write(out, mode)


def summary(report: ValidationReport, out: Path) -> str:
    """What a command prints once it has written a report: the conclusion, and where the rest is."""
    conclusion = report.sections["The answer"][0]
    assert isinstance(conclusion, Prose)
    plain = html.unescape(re.sub("<[^>]*>", "", _MARKDOWN.render(conclusion.markdown))).strip()
    return f"{plain}\nResults: {out / 'results.csv'}\nReport: {out / 'report.html'}"


def render(report: ValidationReport) -> str:
    """The report as one HTML page, with its style and its figures inside it."""
    return _render(report, _vectors(report))


def _vectors(report: ValidationReport) -> dict[str, bytes]:
    """Each figure that has a name, as SVG."""
    parts = [part for parts in (report.opening, *report.sections.values()) for part in parts]
    figures = [part for part in parts if isinstance(part, CaptionedFigure)]
    return {part.name: plots.as_svg(part.figure) for part in figures if part.name}


def _render(report: ValidationReport, vectors: dict[str, bytes]) -> str:
    def image(part: CaptionedFigure) -> Markup:
        if part.name:
            return Markup(plots.image_element(vectors[part.name], "svg+xml", part.alt))
        return Markup(plots.as_html(part.figure, part.alt))

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["prose"] = lambda part: isinstance(part, Prose)
    environment.tests["table"] = lambda part: isinstance(part, CaptionedTable)
    # Both of these escape the text in a part.
    environment.filters["markdown"] = lambda prose: Markup(_MARKDOWN.render(prose.markdown))
    environment.filters["image"] = image
    environment.filters["width_class"] = _width_class
    return environment.get_template("page.html").render(report=report, today=date.today())


def _width_class(lines: list[list[str]]) -> str:
    """Whether a table is too wide for a phone or even for paper, with every cell wrapped.

    The style sheet then sets each of its rows as a list, so that no number is cut off.
    """

    def longest_word(cells: Iterable[str]) -> int:
        words = (word for cell in cells for word in _WORD.findall(cell))
        return max(map(len, words), default=0)

    labels, *others = (longest_word(column) for column in zip(*lines, strict=True))
    characters = min(labels, _LONGEST_LABEL_WORD) + sum(width + 1 for width in others)
    if characters > _PAPER_CHARACTERS:
        return "very-wide"
    return "wide" if characters > _PHONE_CHARACTERS else "narrow"
