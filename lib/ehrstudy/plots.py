"""The book's figures: their style, the Okabe-Ito colours, and the names that a reader sees."""

import html
import io
import re
import warnings
from base64 import b64encode
from collections.abc import Mapping
from itertools import cycle, product
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.lines import AxLine
from matplotlib.text import Text
from matplotlib.ticker import LogLocator

BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#777777", "#222222"
PALETTE = [BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, GREY, BLACK]
MARKERS = ["o", "s", "^", "D", "v", "P", "X", "*"]

SETTING_COLOURS = {
    "none": BLACK,
    "low": ORANGE,
    "high": VERMILION,
    "default": BLUE,
    "eps1": GREEN,
    "eps3": SKY,
    "paper": PURPLE,
}
MODEL_COLOURS = {
    "dsa": BLUE,
    "spline": PURPLE,
    "framingham": GREY,
    "cox": ORANGE,
    "boosting": GREEN,
    "lr": SKY,
    "grud": PURPLE,
    "cnn": VERMILION,
    "age_sex": BLACK,
    "deepsurv": VERMILION,
}
MODEL_NAMES = {
    "dsa": "Deep Survival Analysis",
    "spline": "Spline regression",
    "framingham": "Framingham",
    "cox": "Cox",
    "boosting": "Gradient boosting",
    "lr": "Logistic regression",
    "grud": "GRU-D",
    "cnn": "CNN",
    "age_sex": "Age and sex",
    "deepsurv": "DeepSurv",
}
DATASETS = {
    "nafld": "NAFLD cohort",
    "nhanes": "NHANES",
    "physionet2012": "PhysioNet 2012",
    "rotterdam": "Rotterdam breast cancer cohort",
    "german": "German Breast Cancer Study Group",
    "simulated": "simulated patients",
    "own": "your own records",
}
SETTINGS = {
    "none": "No privacy",
    "baseline": "Best without privacy",
    "low": "Low",
    "high": "High",
    "clip only": "Clipping alone",
    "noise only": "Noise alone",
}
METRICS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "uno_concordance": "Uno's concordance",
    "scaled_brier": "Scaled Brier",
    "auroc_loss": "AUROC lost",
    "epsilon": "ε",
    "expected_over_observed": "Expected / observed",
}

WIDTH = 7.2  # inches: the book's text column
FONT = "DejaVu Sans"  # it comes with matplotlib, so every machine draws alike
SVG_MARK = b"<!-- A figure of an ehrstudy report. -->"


def _use_style() -> dict[str, Any]:
    """Set the book's style, and return it. seaborn is imported late, since a report needs none."""
    import seaborn as sns

    style = {
        **sns.axes_style("ticks", {"axes.grid": True, "grid.color": "#E8E8E8"}),
        **sns.plotting_context("paper"),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "font.sans-serif": [FONT],
        "image.cmap": "cividis",
        "legend.frameon": False,
        "savefig.dpi": 130,
    }
    sns.set_theme(palette=PALETTE, rc=style)
    return style


def spelled(column: str, value: Any) -> Any:
    """A value of a column of results.csv, in a reader's words."""
    if column == "metric":
        value = value.removeprefix("target_")
        name, *rest = re.split("(?=_at_|_lead$)", value, maxsplit=1)
        name = METRICS.get(name, name[:1].upper() + name[1:])
        return "".join([name, *rest]).replace("_", " ")
    if column == "task":
        return value.replace("_", " ")
    if column == "setting":
        return re.sub(r"^eps(?=\d)", "ε = ", SETTINGS.get(value, value))
    return {"dataset": DATASETS, "model": MODEL_NAMES}.get(column, {}).get(value, value)


def panels(
    columns: int = 1, rows: int = 1, height: float = 3.2, **options: Any
) -> tuple[Figure, Any]:
    """A figure of the book's width, ``height`` inches a row, and its axes as from ``subplots``."""
    _use_style()
    figure = Figure(figsize=(WIDTH, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def as_png(figure: Figure) -> bytes | None:
    """The figure as a PNG; or None if its font lacks some of its characters, such as Chinese."""
    drawn = _saved(figure, "png")
    font = font_manager.get_font(font_manager.findfont(FONT))
    characters = set("".join(text.get_text() for text in figure.findobj(Text))) - {"\n"}
    has_all = all(font.get_char_index(ord(character)) for character in characters)
    return drawn if has_all else None


def as_html(figure: Figure, alt: str) -> str:
    """An ``img`` element that holds the figure: a PNG, or else an SVG whose text stays text.

    The reader's browser then finds a font for each character. The marks in an SVG are pixels, and
    its axes end at round numbers, because exact coordinates could give counts of patients away.
    """
    kind, content = "png", as_png(figure)
    if content is None:
        for axes in figure.axes:
            for mark in (*axes.lines, *axes.collections, *axes.patches):
                mark.set_rasterized(not isinstance(mark, AxLine))  # which is only a guide
            if axes.get_xscale() == "linear":
                axes.set_xlim(_rounded_limits(axes.get_xlim()))
            axes.set_ylim(_rounded_limits(axes.get_ylim()))
        kind, content = "svg+xml", as_svg(figure)
    return image_element(content, kind, alt)


def as_svg(figure: Figure) -> bytes:
    """The figure as SVG, with its text as text. Its coordinates are exact."""
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ehrstudy"}):
        drawn = _saved(figure, "svg", metadata={"Date": None})
    # XML allows no control characters but white space.
    return re.sub(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]", b"", drawn) + SVG_MARK + b"\n"


def image_element(content: bytes, kind: str, alt: str) -> str:
    """An ``img`` element that holds a picture of a ``kind``: ``png`` or ``svg+xml``."""
    source = f"data:image/{kind};base64,{b64encode(content).decode()}"
    return f'<img alt="{html.escape(alt)}" src="{source}">'


def _saved(figure: Figure, kind: str, **options: Any) -> bytes:
    drawn = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(drawn, format=kind, **options)
    return drawn.getvalue()


def _rounded_limits(limits: tuple[float, float]) -> tuple[float, float]:
    """An axis's limits, to the second significant digit of the distance between them."""
    digits = 1 - int(np.floor(np.log10(abs(limits[1] - limits[0]))))
    return round(limits[0], digits), round(limits[1], digits)


def intervals(
    rows: pd.DataFrame,
    label: str,
    hue: str | None = None,
    col: str = "metric",
    row: str | None = None,
    colours: Mapping[str, str] = SETTING_COLOURS | MODEL_COLOURS,
    height: float = 2.8,
    log: bool = False,
) -> tuple[Figure, Any]:
    """Reported rows as dots with intervals: the figure, and its axes by row and column.

    ``label``, ``hue`` and the panels' ``col`` and ``row`` name columns. Labels that are text run
    down the side; numbers run along the bottom, and their dots are joined. ``colours`` is by the
    values of ``hue``, and ``log`` makes the bottom axis logarithmic.
    """
    import seaborn.objects as so

    if rows.empty:
        return panels(height=height, squeeze=False)
    style = _use_style()
    numeric_labels = pd.api.types.is_numeric_dtype(rows[label])
    label_axis, value_axis = ("x", "y") if numeric_labels else ("y", "x")
    rows = rows.reset_index(drop=True)
    hue_names, row_names, column_names = (_words(rows, name) for name in (hue, row, col))
    keys = rows[hue].unique() if hue else [""]
    palette = [colours[key] for key in keys] if set(keys) <= set(colours) else PALETTE
    dodge = [] if numeric_labels or hue == label else [so.Dodge(by=["color"])]
    bounds = {f"{value_axis}min": rows.low, f"{value_axis}max": rows.high}
    plot = (
        so.Plot(**{label_axis: _words(rows, label), value_axis: rows.value}, color=hue_names)
        .add(so.Dot(pointsize=4.5), *dodge, orient=label_axis, marker=hue_names)
        .add(so.Range(), *dodge, orient=label_axis, legend=False, **bounds)
        .facet(column_names, row_names)
        .share(**{label_axis: "row", value_axis: False})
        .scale(
            color=dict(zip(hue_names.unique(), cycle(palette))),
            marker=dict(zip(hue_names.unique(), cycle(MARKERS))),
        )
    )
    if numeric_labels:
        plot = plot.add(so.Line(), legend=False)
    if log:
        plot = plot.scale(x=so.Continuous(trans="log").tick(LogLocator(2)).label(like="{x:g}"))
    figure = Figure(figsize=(WIDTH, height * row_names.nunique()), layout="constrained")
    plot.theme(style).on(figure).plot()
    panel_names = product(row_names.unique(), column_names.unique())
    for axes, names in zip(figure.axes, panel_names, strict=True):
        parts = dict(zip((row, col), names, strict=True))
        value_title = parts.pop("metric", spelled("metric", rows.metric.iloc[0]))
        label_title = spelled("metric", label) if numeric_labels else ""
        axes.set(**{f"{value_axis}label": value_title, f"{label_axis}label": label_title})
        axes.set_title(", ".join(filter(None, parts.values())))
        getattr(axes, f"{value_axis}axis").label.set_visible(True)
    handles: Any = figure.legends.pop().legend_handles  # seaborn's lies beyond the figure's edge
    if hue not in (None, label):
        figure.legend(handles, hue_names.unique(), loc="outside upper right", ncols=4)
    return figure, np.array(figure.axes).reshape(row_names.nunique(), -1)


def _words(rows: pd.DataFrame, column: str | None) -> pd.Series:
    """A column spelled out, and safe from being read as a formula."""
    if column is None:
        return pd.Series("", rows.index)
    return rows[column].map(lambda key: spelled(column, key)).replace(r"\$", r"\\$", regex=True)
