"""A report's figures. Each is drawn from its rows alone, so a vector file tells no more than they.

They are narrow, to suit a journal's column and a phone. Their margins are set in inches, since a
computed layout would draw each figure twice.
"""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from ehrstudy import plots
from ehrstudy.report.findings import Findings
from ehrstudy.report.wording import percent

WIDTH = 4.4  # inches
_FONT = 9  # points
_LEFT, _RIGHT, _BOTTOM, _TOP = 0.7, 0.2, 0.5, 0.12  # margins, in inches
_LABEL_CHARACTERS, _CHARACTER_WIDTH = 22, 0.075
_GUIDE: dict[str, Any] = {"color": plots.GREY, "linewidth": 0.8, "linestyle": "--"}
_LEGEND: dict[str, Any] = {"frameon": False, "fontsize": _FONT - 1}
_RISK_GROUP_STYLES = [(plots.BLUE, "-"), (plots.ORANGE, "--"), (plots.VERMILION, "-.")]


def calibration(findings: Findings) -> Figure:
    """The smooth curve with its band and the grouped points, above the distribution of risks."""
    smooth, bars = findings.curve("smooth_calibration"), findings.curve("share_of_patients")
    points = findings.curve("band_observed")
    predicted = findings.curve("band_predicted").set_index("setting").value[points.setting]
    figure, width = _figure(4.5), WIDTH - _LEFT - _RIGHT
    axes = _axes(figure, _LEFT, 1.25, width, 4.5 - 1.25 - _TOP, percentages="xy")
    below = _axes(figure, _LEFT, _BOTTOM, width, 0.62, percentages="x")
    limit = _limit(
        *predicted, *points.value, *smooth.high.fillna(smooth.value), *smooth.get("risk", ())
    )
    axes.plot([0, limit], [0, limit], **_GUIDE, label="Perfect calibration")
    if len(smooth):
        _smooth(axes, smooth, label="Smooth curve")
    axes.vlines(predicted, points.low, points.high, plots.BLACK, linewidth=0.8)
    axes.plot(predicted, points.value, "o", color=plots.BLACK, markersize=3.5, label="Band of risk")
    axes.set(xlim=(0, limit), ylim=(0, limit))
    axes.tick_params(labelbottom=False)
    axes.set_ylabel("Observed risk", fontsize=_FONT)
    above_diagonal = (points.value.to_numpy() > predicted.to_numpy()).mean() > 0.5
    axes.legend(loc="lower right" if above_diagonal else "upper left", **_LEGEND)
    edges = [*bars["from"], 1]
    below.stairs(bars.value / np.diff(edges), edges, fill=True, color=plots.SKY)
    below.set(xlim=(0, limit), yticks=[])
    below.set_xlabel("Predicted risk", fontsize=_FONT)
    below.set_ylabel("Patients", fontsize=_FONT)
    return figure


def decision_curve(findings: Findings) -> Figure:
    """Net benefit against the threshold, beside treating all and treating none."""
    benefit, observed = findings.curve("net_benefit"), findings.one("observed_risk").value
    treating_all = findings.curve("net_benefit_of_treating_all")
    figure, axes = _single(3.4, "Risk threshold", "Net benefit", percentages="x")
    top = 1.1 * max(observed, benefit.high.fillna(0).max(), 1e-3)
    bottom = -top * (0.6 if benefit.value.min() < 0 else 0.2)
    last_in_view = benefit.threshold.where(benefit.value > bottom).fillna(benefit.threshold.min())
    limit = min(1.0, 1.2 * last_in_view.max())
    axes.fill_between(benefit.threshold, benefit.low, benefit.high, **_band(plots.BLUE))
    if len(benefit) == 1:
        axes.vlines(benefit.threshold, benefit.low, benefit.high, plots.BLUE, linewidth=0.8)
    axes.plot(benefit.threshold, benefit.value, ".-", color=plots.BLUE, markersize=5, label="Model")
    thresholds = np.linspace(0, min(limit, 0.99), 60)
    # Each point of treating all gives the observed risk, with more digits than its own row has.
    first = treating_all.iloc[0]
    risk = first.value * (1 - first.threshold) + first.threshold
    by_all = (risk - thresholds) / (1 - thresholds)
    axes.plot(thresholds, by_all, color=plots.ORANGE, linestyle="-.", label="Treat all")
    axes.plot([0, limit], [0, 0], **_GUIDE, label="Treat none")
    axes.set(xlim=(0, limit), ylim=(bottom, top))
    axes.legend(loc="upper right", **_LEGEND)
    return figure


def risk_groups(findings: Findings, as_survival: bool, time_unit: str) -> Figure:
    """The observed survival of each risk group, or with competing events its risk over time."""
    title = "Observed survival" if as_survival else "Observed cumulative incidence"
    points = findings.curve("cumulative_incidence")
    figure, axes = _single(3.6, f"Time, in {time_unit}", title, percentages="y")
    groups = points.groupby(["from", "to"])
    for ((low, high), curve), (colour, dashes) in zip(groups, _RISK_GROUP_STYLES, strict=False):
        values = np.vstack([np.zeros(3), curve[["value", "low", "high"]]]).T
        value, *ends = 1 - values if as_survival else values
        times = [0, *curve.time]
        axes.fill_between(times, *ends, **_band(colour))
        style = {"color": colour, "linestyle": dashes, "marker": ".", "markersize": 4}
        axes.plot(times, value, **style, label=_risk_group(low, high))
    reach = _limit(*points.high.fillna(points.value))
    reach = min(1.0, 1.25 * reach)
    axes.set(xlim=(0, 1.02 * points.time.max()), ylim=(1 - reach, 1) if as_survival else (0, reach))
    axes.legend(loc="lower left" if as_survival else "upper left", **_LEGEND)
    return figure


def _risk_group(low: float, high: float) -> str:
    if low == 0:
        return "All patients" if high == 1 else f"Predicted risk under {percent(high)}"
    return f"{percent(low)} or more" if high == 1 else f"{percent(low)} to {percent(high)}"


def group_panels(findings: Findings, groups: Sequence[str]) -> Figure:
    """A small smooth calibration curve for each group, on the same axes."""
    curves = [findings.curve("smooth_calibration", group) for group in groups]
    together = pd.concat(curves)
    limit = _limit(*together.risk, *together.value)
    columns = 2 if len(groups) in (1, 2, 4) else 3
    rows, gap, title = -(-len(groups) // columns), 0.16, 0.42
    side = (WIDTH - _LEFT - _RIGHT - gap * (columns - 1)) / columns
    height = _BOTTOM + rows * (side + title)
    figure = _figure(height)
    for position, (group, curve) in enumerate(zip(groups, curves, strict=True)):
        row, column = divmod(position, columns)
        left, bottom = _LEFT + column * (side + gap), height - (row + 1) * (side + title)
        axes = _axes(figure, left, bottom, side, side, percentages="xy", ticks=3)
        axes.plot([0, limit], [0, limit], **_GUIDE)
        _smooth(axes, curve)
        axes.set(xlim=(0, limit), ylim=(0, limit))
        axes.locator_params("x", prune="upper")  # or it would meet the next panel's first label
        axes.tick_params(labelleft=column == 0, labelbottom=row == rows - 1, labelsize=_FONT - 2)
        label = _wrapped(group, int(side / 0.065))
        axes.set_title(label, fontsize=_FONT - 1, loc="left", y=1, pad=3, parse_math=False)
    figure.supxlabel("Predicted risk", fontsize=_FONT, y=0.08 / height)
    figure.supylabel("Observed risk", fontsize=_FONT)
    return figure


def forest(findings: Findings, groups: Sequence[str]) -> Figure:
    """AUROC and expected over observed in each group, with their 95% intervals."""
    labels = [_wrapped(group, _LABEL_CHARACTERS) for group in groups]
    left, height = _margin(labels), 0.3 * len(groups)
    figure, width = _figure(_BOTTOM + height + _TOP), (WIDTH - left - _RIGHT - 0.25) / 2
    titles = {"auroc": "AUROC", "expected_over_observed": "Expected / observed"}
    for position, (metric, title) in enumerate(titles.items()):
        axes = _axes(figure, left + position * (width + 0.25), _BOTTOM, width, height, ticks=3)
        rows = findings.scores[findings.scores.metric == metric].set_index("group").reindex(groups)
        places = np.arange(len(groups))
        axes.hlines(places, rows.low, rows.high, plots.BLUE, linewidth=1.2)
        axes.plot(rows.value, places, "s", color=plots.BLUE, markersize=4)
        axes.axvline(1 if position else rows.value.iloc[0], **_GUIDE)
        axes.set_yticks(places, labels if position == 0 else [""] * len(labels), parse_math=False)
        axes.set_ylim(len(groups) - 0.5, -0.5)
        axes.set_xlabel(title, fontsize=_FONT)
    return figure


def importance(effects: pd.Series) -> Figure:
    """A bar for each input's mean change in risk, from ``effects`` by name."""
    labels = [_wrapped(name, _LABEL_CHARACTERS) for name in effects.index]
    left, height = _margin(labels), 0.28 * len(effects)
    figure = _figure(_BOTTOM + height + _TOP)
    axes = _axes(figure, left, _BOTTOM, WIDTH - left - _RIGHT, height)
    axes.barh(np.arange(len(effects)), 100 * effects.to_numpy(), color=plots.BLUE)
    axes.set_yticks(np.arange(len(effects)), labels, parse_math=False)
    axes.set_ylim(len(effects) - 0.5, -0.5)
    axes.set_xlabel("Mean change in risk (percentage points)", fontsize=_FONT)
    return figure


def _figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), dpi=130, facecolor="white")


def _single(height: float, x_title: str, y_title: str, percentages: str) -> tuple[Figure, Any]:
    figure = _figure(height)
    size = WIDTH - _LEFT - _RIGHT, height - _BOTTOM - _TOP
    axes = _axes(figure, _LEFT, _BOTTOM, *size, percentages=percentages)
    axes.set_xlabel(_wrapped(x_title, 55, lines=1), fontsize=_FONT, parse_math=False)
    axes.set_ylabel(y_title, fontsize=_FONT)
    return figure, axes


def _axes(
    figure: Figure,
    left: float,
    bottom: float,
    width: float,
    height: float,
    percentages: str = "",
    ticks: int = 5,
) -> Any:
    """Axes at a place in inches. ``percentages`` names those of x and y that show shares."""
    across, up = figure.get_size_inches()
    axes = figure.add_axes((left / across, bottom / up, width / across, height / up))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(False)
    axes.tick_params(labelsize=_FONT - 1, length=3)
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
        axis.set_minor_locator(NullLocator())
        if name in percentages:
            axis.set_major_formatter(FuncFormatter(_tick_as_percentage))
    return axes


def _tick_as_percentage(share: float, _position: int) -> str:
    return percent(round(share, 9))


def _band(colour: str) -> dict[str, Any]:
    return {"color": colour, "alpha": 0.18, "linewidth": 0}


def _smooth(axes: Any, curve: pd.DataFrame, **options: Any) -> None:
    axes.fill_between(curve.risk, curve.low, curve.high, **_band(plots.BLUE))
    axes.plot(curve.risk, curve.value, color=plots.BLUE, **options)


def _limit(*risks: float) -> float:
    """The end of an axis that holds the ``risks``."""
    return float(np.clip(1.1 * max(risks), 1e-3, 1))


def _wrapped(label: str, width: int, lines: int = 2) -> str:
    """A label on a few lines. One that is too long loses its middle, as its level comes last."""
    room = width * lines
    if len(label) > room:
        label = f"{label[: room // 2 - 1]}…{label[-(room // 2) :]}"
    wrapped = textwrap.wrap(label, width)
    if len(wrapped) > lines:
        wrapped = [label[start : start + width] for start in range(0, len(label), width)]
    return "\n".join(wrapped)


def _margin(labels: Sequence[str]) -> float:
    """Room for the ``labels``, in inches. Capitals are wider, and Chinese characters double."""
    lines = [line for label in labels for line in label.splitlines()]
    widths = [
        sum(1.8 if ord(letter) > 0x2E7F else 1.25 if letter.isupper() else 1 for letter in line)
        for line in lines
    ]
    return min(0.25 + _CHARACTER_WIDTH * max(widths, default=0), 2.4)
