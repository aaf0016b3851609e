"""A model's summary as a figure: a forest plot of its terms, or a panel for each input."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ehrstudy import plots

_COLUMNS = 3
_MOST_IN_FOREST = 40


def figure(terms: pd.DataFrame, curves: pd.DataFrame, measure: str) -> Figure:
    """Of a `Summary`'s ``terms`` of one outcome, and its ``curves``."""
    if curves.empty:
        terms = terms[:_MOST_IN_FOREST]
        drawn, axes = plots.panels(height=0.9 + 0.22 * len(terms))
        against = np.where(terms.reference == "", "", " against " + terms.reference)
        _forest(axes, terms, [_short(it, 52) for it in terms.input + ": " + terms.value + against])
        axes.set_xlabel(measure)
        return drawn

    names = terms.input.unique()
    drawn, grid = plots.panels(_COLUMNS, -(-len(names) // _COLUMNS), height=1.8, squeeze=False)
    for axes in grid.flat[len(names) :]:
        axes.remove()
    for name, axes in zip(names, grid.flat, strict=False):
        axes.set_title(_short(name, 26))
        if len(points := curves[curves.input == name]):
            axes.fill_between(points.number, points.low, points.high, alpha=0.25, linewidth=0)
            axes.plot(points.number, points.ratio)
            axes.axhline(1, color=plots.GREY, linewidth=0.8)
            axes.set(yscale="log", ylabel=measure)
            _ratio_ticks(axes.yaxis)
        else:
            own = terms[terms.input == name]
            _forest(axes, own, [_short(value, 14) for value in own.value])
            against = own.reference.iloc[0]
            axes.set_xlabel(f"Against {_short(against, 18)}" if against else measure)
    return drawn


def _forest(axes: Axes, terms: pd.DataFrame, labels: list[str]) -> None:
    places = -np.arange(len(terms))
    axes.hlines(places, terms.low, terms.high)
    axes.plot(terms.ratio, places, "o", markersize=3.5)
    axes.axvline(1, color=plots.GREY, linewidth=0.8)
    axes.set_yticks(places, labels)
    axes.set(xscale="log", ylim=(0.4 - len(terms), 0.6))
    _ratio_ticks(axes.xaxis)


def _ratio_ticks(axis: Axis) -> None:
    """Mark 1, and a round ratio toward each end of a logarithmic axis."""
    low, high = axis.get_view_interval()
    digits = 2 if high / low > 1.6 else 3
    ends = {float(f"{end**0.8:.{digits}g}") for end in (low, high)}
    ticks = [1.0, *(end for end in ends if abs(np.log(end)) > np.log(high / low) / 5)]
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.set_minor_locator(NullLocator())


def _short(text: str, most: int) -> str:
    """A label that fits, and that Matplotlib will not read as a formula."""
    return (text if len(text) <= most else f"{text[: most - 1]}…").replace("$", r"\$")
