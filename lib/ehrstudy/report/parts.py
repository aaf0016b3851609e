"""The parts of a page (prose, tables and figures), as HTML in which a user's text stays text."""

import html
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MISSING = "\N{EN DASH}"
_COUNTS = ("patients", "events", "dropped", "remaining")


@dataclass(frozen=True)
class Prose:
    """CommonMark, in which any text from the data is already escaped."""

    markdown: str


@dataclass(frozen=True)
class Link:
    """A table's cell that leads to a `section` of a `chapter`."""

    text: str
    chapter: str
    section: str


@dataclass(frozen=True, eq=False)
class CaptionedTable:
    """A table whose labels, caption and cells are plain text, except for a `Link`.

    Attributes:
        formats: A format specification, such as ``".1%"``, for each column that needs its own.
        digits: The number of decimals in the other columns.
    """

    table: pd.DataFrame
    caption: str
    formats: Mapping[Hashable, str] = field(default_factory=dict)
    digits: int = 3

    def html(self) -> str:
        """The caption, and then the table."""
        cells = self.table.astype(object)
        for name in cells.columns:
            cells[name] = [self._cell(value, self.formats.get(name)) for value in cells[name]]
        has_labels = any(cells.index.names) or not pd.api.types.is_integer_dtype(cells.index)
        styler = cells.style.format(_cell_html).format_index(_escape).format_index(_escape, axis=1)
        styler.hide(names=True).hide(axis=1, names=True)  # Styler would not escape them
        if not has_labels:
            styler.hide()
        body = styler.to_html(exclude_styles=True)
        if cells.columns.nlevels == 1:  # one header row, where pandas has a second for the index
            names = [*cells.index.names, *cells.columns] if has_labels else list(cells.columns)
            headings = "".join(f"<th>{_escape(name)}</th>" for name in names)
            header = f"<thead><tr>{headings}</tr></thead>"
            body = re.sub("(?s)<thead>.*</thead>", lambda _: header, body)
        caption = caption_html(self.caption, "table")
        return f'{caption}<div class="study-table" tabindex="0">{body}</div>'

    def lines(self) -> list[list[str]]:
        """The headings and then each row, as plain text that is not yet escaped."""
        table = self.table
        columns = [
            [self._cell(value, self.formats.get(name)) for value in values]
            for name, values in table.astype(object).items()
        ]
        names = [" ".join(map(str, name)) if isinstance(name, tuple) else name for name in table]
        if any(table.index.names) or not pd.api.types.is_integer_dtype(table.index):
            levels = range(table.index.nlevels)
            columns = [*(list(table.index.get_level_values(level)) for level in levels), *columns]
            names = [*(name or "" for name in table.index.names), *names]
        headings = [name.capitalize() if name in _COUNTS else name for name in names]
        lines = [headings, *zip(*columns, strict=True)]
        return [
            [cell.text if isinstance(cell, Link) else str(cell) for cell in row] for row in lines
        ]

    def _cell(self, value: Any, spec: str | None) -> str | Link:
        if isinstance(value, Link):
            return value
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return MISSING
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, Integral):
            return format(value, spec or ",")
        if isinstance(value, Real):
            return format(value, spec or f",.{self.digits}f")
        return str(value)


@dataclass(frozen=True)
class CaptionedFigure:
    """A figure, its caption, and the ``alt`` text for a reader who cannot see it.

    A figure with a ``name`` is also saved as a vector file, whose coordinates are exact. So name
    only one that is drawn from values which may be shown.
    """

    figure: "Figure"
    caption: str
    alt: str
    name: str = ""


Part = Prose | CaptionedTable | CaptionedFigure


def caption_html(caption: str, kind: str) -> str:
    """The caption of a ``kind`` of part: ``table`` or ``figure``."""
    return f'<p class="study-caption study-{kind}-caption">{html.escape(caption)}</p>'


def without_links(markdown: str) -> str:
    """Markdown that keeps its emphasis and lists, but can hold no HTML, link or image."""
    return markdown.replace("<", "&#60;").replace("[", "&#91;")


def _escape(label: object) -> str:
    return "" if label is None else html.escape(str(label))


def _cell_html(cell: str | Link) -> str:
    if isinstance(cell, Link):
        target = f"{quote(cell.chapter)}.html#{quote(cell.section)}"
        return f'<a href="{target}">{_escape(cell.text)}</a>'
    return _escape(cell)
