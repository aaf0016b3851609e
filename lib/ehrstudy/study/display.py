"""Prose, tables and figures as notebook outputs."""

import base64
import html
import io
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pandas as pd
from IPython.display import display
from PIL import Image

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Outputs that carry this mark have passed the disclosure rules. On a user's records no others
# reach the book.
MARK = "ehrstudy"
MISSING = "\N{EN DASH}"


@dataclass(frozen=True)
class Link:
    """A table's cell that leads to a `section` of a `chapter`."""

    text: str
    chapter: str
    section: str


def text(value: object) -> str:
    """A value from the data, spelled so that Markdown shows it as it is."""
    return re.sub(r"[\\`*_{}\[\]<>&#!|~$\n]", _entity, str(value))


def without_links(markdown: str) -> str:
    """Markdown that keeps its emphasis and lists, but can hold no HTML, link or image."""
    return re.sub(r"[<\[]", _entity, markdown)


def _entity(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};"


def show_prose(markdown: str) -> None:
    """Display CommonMark."""
    _show({"text/markdown": markdown, "text/plain": markdown})


def show_table(
    table: pd.DataFrame, caption: str, formats: Mapping[Hashable, str] = {}, digits: int = 3
) -> None:
    """Display a table whose labels, caption and cells are plain text, but for a `Link`."""
    cells = table.astype(object)
    for name in table.columns:
        cells[name] = [_cell(value, formats.get(name), digits) for value in cells[name]]
    labelled = any(table.index.names) or not pd.api.types.is_integer_dtype(table.index)
    styler = cells.style.format(_html).format_index(_plain).format_index(_plain, axis=1)
    styler.hide(names=True).hide(axis=1, names=True)  # Styler would not escape them
    body = (styler if labelled else styler.hide()).to_html(exclude_styles=True)
    if cells.columns.nlevels == 1:  # one header row, where pandas has a second for the index
        names = [*(cells.index.names if labelled else ()), *cells.columns]
        header = "".join(f"<th>{_plain(name)}</th>" for name in names)
        body = re.sub("(?s)<thead>.*</thead>", lambda _: f"<thead><tr>{header}</tr></thead>", body)
    page = f'{_caption(caption, "table")}<div class="study-table" tabindex="0">{body}</div>'
    _show({"text/html": page, "text/plain": caption})


def _plain(label: object) -> str:
    return "" if label is None else html.escape(str(label))


def _html(cell: str | Link) -> str:
    if isinstance(cell, Link):
        return f'<a href="{quote(cell.chapter)}.html#{quote(cell.section)}">{_plain(cell.text)}</a>'
    return _plain(cell)


def _cell(value: Any, style: str | None, digits: int) -> str | Link:
    if isinstance(value, Link):
        return value
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Real):
        return format(value, style or ("," if isinstance(value, Integral) else f",.{digits}f"))
    return str(value)


def show_figure(figure: "Figure", caption: str, alt: str) -> None:
    """Display a figure as a 256-colour PNG, a third the size of a full-colour one.

    One with characters that the font lacks is shown as an SVG instead.
    """
    from ehrstudy import plots

    if drawn := plots.as_png(figure):
        packed = io.BytesIO()
        image = Image.open(io.BytesIO(drawn)).convert("RGB")
        image.quantize(256, Image.Quantize.MAXCOVERAGE).save(packed, format="png", optimize=True)
        picture = {"image/png": base64.b64encode(packed.getvalue()).decode(), "text/plain": alt}
        _show(picture, {"image/png": {"alt": alt}})
    else:
        _show({"text/html": plots.as_html(figure, alt), "text/plain": alt})
    _show({"text/html": _caption(caption, "figure"), "text/plain": caption})


def _caption(caption: str, kind: str) -> str:
    return f'<p class="study-caption study-{kind}-caption">{html.escape(caption)}</p>'


def _show(bundle: dict[str, str], metadata: dict[str, Any] | None = None) -> None:
    display(bundle, raw=True, metadata={MARK: True, **(metadata or {})})
