"""Forest plots: each site's score, the pooled one, and the range to expect at a new site."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from ehrstudy import plots, tables
from ehrstudy.pooling import meta_analysis
from ehrstudy.pooling.meta_analysis import Interval
from ehrstudy.pooling.scores import PooledScore

PERFECT_AT_ONE = ("expected_over_observed", "calibration_slope")
_LONGEST_NAME = 28  # characters, so that a site's name leaves room for the plot
_DIAMOND = 0.3  # half its height, in rows


def spelled(interval: Interval) -> str:
    """A value and its interval, with the digits that a report keeps."""
    return f"{_number(interval.value)} ({spelled_ends(interval)})"


def spelled_ends(interval: Interval) -> str:
    """The ends of an interval alone, as in "0.612 to 0.754"."""
    return f"{_number(interval.low)} to {_number(interval.high)}"


def _number(value: float) -> str:
    return format(value, f"z{tables.AS_REPORTED}").removesuffix(".")


def alt(scores: Sequence[PooledScore]) -> str:
    """The `figure` in words."""
    pooled = (
        f"{it.heading}, pooled at {spelled(it.analysis.mean)}" for it in scores if it.analysis
    )
    return f"Forest plots, with a row for each site, of {'; '.join(pooled)}."


def figure(scores: Sequence[PooledScore]) -> Figure:
    """One forest plot under another. Each of the ``scores`` must have an analysis."""
    height = 0.6 + 0.22 * (len(scores[0].by_site) + 2)
    drawn, panels = plots.panels(rows=len(scores), height=height, squeeze=False)
    for score, axes in zip(scores, panels[:, 0], strict=True):
        _draw(score, axes)
    return drawn


def _draw(score: PooledScore, axes: Any) -> None:
    assert score.analysis is not None
    sites, mean, prediction = score.by_site, score.analysis.mean, score.analysis.prediction
    left, right = _set_scale(score, axes)
    rows = np.flatnonzero(sites.weight.notna())
    used, pooled_row, new_row = score.used, len(sites), len(sites) + 1
    axes.hlines(rows, used.low.clip(left), used.high.clip(upper=right), color=plots.BLACK)
    areas = 8 + 60 * used.weight / used.weight.max()
    axes.scatter(used.value, rows, areas, marker="s", color=plots.BLACK)

    corners = np.clip([mean.low, mean.value, mean.high, mean.value], left, right)
    axes.fill(corners, pooled_row + _DIAMOND * np.array([0, 1, 0, -1]), color=plots.BLUE)
    ends = max(prediction.low, left), min(prediction.high, right)
    axes.hlines(new_row, *ends, color=plots.ORANGE, linewidth=4)
    for row, interval, colour in (
        (pooled_row, mean, plots.BLUE),
        (new_row, prediction, plots.ORANGE),
    ):
        if interval.low < left:
            axes.plot(left, row, "<", color=colour, markersize=9, clip_on=False)
        if interval.high > right:
            axes.plot(right, row, ">", color=colour, markersize=9, clip_on=False)
    if score.metric in PERFECT_AT_ONE:
        axes.axvline(1, color=plots.GREY, linestyle="--", linewidth=1, zorder=0)

    names = [*map(_label, sites.index), "Pooled", "A new site"]
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlim=(left, right), ylim=(new_row + 0.7, -0.7))
    axes.set_title(score.heading, parse_math=False)
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0, pad=9)
    figures = [
        "not pooled" if np.isnan(row.weight) else spelled(Interval(row.value, row.low, row.high))
        for row in sites.itertuples()
    ]
    for row, text in enumerate([*figures, spelled(mean), spelled(prediction)]):
        axes.text(1.04, row, text, transform=axes.get_yaxis_transform(), va="center", size=9)


def _set_scale(score: PooledScore, axes: Any) -> tuple[float, float]:
    """Set the kind of axis, and return its limits.

    They hold every site's interval. The pooled intervals of a few sites can be far wider, so they
    are cut at a distance of the sites' own range, and end in an arrow.
    """
    assert score.analysis is not None
    is_log = meta_analysis.scale_of(score.metric) is meta_analysis.LOG
    scale = meta_analysis.LOG if is_log else meta_analysis.ORIGINAL
    numbers = score.used[["value", "low", "high"]].to_numpy().ravel()
    if score.metric in PERFECT_AT_ONE:
        numbers = np.append(numbers, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        shown, prediction = scale.forward(numbers), scale.forward(score.analysis.prediction)
    shown = shown[np.isfinite(shown)]
    span = np.ptp(shown) or 0.01
    shown = np.append(shown, prediction.clip(shown.min() - span, shown.max() + span))
    left, right = scale.back(np.array([shown.min() - span / 20, shown.max() + span / 20]))
    if is_log:
        axes.set_xscale("log")
        is_narrow = right < 4 * left
        steps = (1, 2, 5) if right < 1000 * left else (1,)
        axes.xaxis.set_major_locator(MaxNLocator(6) if is_narrow else LogLocator(subs=steps))
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.xaxis.set_minor_locator(NullLocator())
    return float(left), float(right)


def _label(name: str) -> str:
    """A long name loses its middle, since names tend to differ at their ends."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
