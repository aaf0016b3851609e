"""Prose, tables and figures as notebook outputs."""

import base64
import io
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
from IPython.display import display
from PIL import Image

from ehrstudy.report.parts import CaptionedTable, Link, Part, Prose, caption_html, without_links

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "MARK",
    "Link",
    "show_figure",
    "show_parts",
    "show_prose",
    "show_table",
    "text",
    "without_links",
]

# Outputs that carry this mark have passed the disclosure rules. On a user's records no others
# reach the book.
MARK = "ehrstudy"


def text(value: object) -> str:
    """A value from the data, spelled so that Markdown shows it as it is."""
    return re.sub(r"[\\`*_{}\[\]<>&#!|~$\n]", lambda match: f"&#{ord(match[0])};", str(value))


def show_prose(markdown: str) -> None:
    """Display CommonMark."""
    _show({"text/markdown": markdown, "text/plain": markdown})


def show_table(
    table: pd.DataFrame, caption: str, formats: Mapping[Hashable, str] = {}, digits: int = 3
) -> None:
    """Display a table whose labels, caption and cells are plain text, except for a `Link`."""
    content = CaptionedTable(table, caption, formats, digits).html()
    _show({"text/html": content, "text/plain": caption})


def show_figure(figure: "Figure", caption: str, alt: str) -> None:
    """Display a figure as a 256-colour PNG, a third the size of a full-colour one.

    A figure with characters that the font lacks is shown as an SVG instead.
    """
    from ehrstudy import plots

    if png := plots.as_png(figure):
        packed = io.BytesIO()
        image = Image.open(io.BytesIO(png)).convert("RGB")
        image.quantize(256, Image.Quantize.MAXCOVERAGE).save(packed, format="png", optimize=True)
        picture = {"image/png": base64.b64encode(packed.getvalue()).decode(), "text/plain": alt}
        _show(picture, {"image/png": {"alt": alt}})
    else:
        _show({"text/html": plots.as_html(figure, alt), "text/plain": alt})
    _show({"text/html": caption_html(caption, "figure"), "text/plain": caption})


def show_parts(parts: Iterable[Part]) -> None:
    """Display parts of a validation report, which have already passed the disclosure rules."""
    for part in parts:
        if isinstance(part, Prose):
            show_prose(part.markdown)
        elif isinstance(part, CaptionedTable):
            show_table(part.table, part.caption, part.formats, part.digits)
        else:
            show_figure(part.figure, part.caption, part.alt)


def _show(bundle: dict[str, str], metadata: dict[str, Any] | None = None) -> None:
    display(bundle, raw=True, metadata={MARK: True, **(metadata or {})})
