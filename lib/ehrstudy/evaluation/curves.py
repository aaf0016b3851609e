"""Calibration and decision curves, from bands of risk too wide to give a patient away."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from ehrprep.errors import Unsupported
from ehrstudy import plots
from ehrstudy.metrics import MIN_EVENTS

if TYPE_CHECKING:
    from ehrstudy.evaluation.scores import Evaluation

_BANDS = 10
_COLUMNS = ["predicted", "observed", "low", "high", "threshold", "model", "all"]


def bands(of: "Evaluation") -> pd.DataFrame:
    """`Evaluation.curves` for one group: tenths of the rows, merged until each can be scored."""
    rows, risk, low = [], of.risk().mean(axis=0), 0.0
    try:
        outcome = of.outcome()
    except Unsupported:
        return pd.DataFrame(columns=_COLUMNS, dtype=float)
    sides = outcome.event, ~outcome.event & ~outcome.lost

    def enough(band: np.ndarray) -> bool:
        counted = min(of.bootstrap.count(band & side) for side in sides) >= MIN_EVENTS
        return counted and not outcome.where(band).obstacle

    # An edge has two digits, so it is no patient's own risk.
    edges = {float(f"{edge:.2g}") for edge in np.quantile(risk, np.arange(1, _BANDS) / _BANDS)}
    # A threshold of 1 has infinite odds, and so no net benefit.
    for high in [*sorted(edge for edge in edges if edge < 1), np.inf]:
        band = (risk >= low) & (risk < high)
        if enough(band) and (high == np.inf or enough(risk >= high)):
            seen = outcome.where(band).observed()
            benefits = [outcome.net_benefit(treated, low) for treated in (risk >= low, risk >= 0)]
            rows.append([risk[band].mean(), seen.value, seen.low, seen.high, low, *benefits])
            low = high
    return pd.DataFrame(rows, columns=_COLUMNS, dtype=float)


def figure(curves: pd.DataFrame) -> Figure:
    """Observed against predicted risk, beside net benefit against the threshold."""
    drawn, (left, right) = plots.panels(2, height=3.4)
    names = curves.group.str.replace("$", r"\$")
    palette = dict(
        zip(names.unique(), sns.color_palette(plots.PALETTE, names.nunique()), strict=True)
    )
    for name, part in curves.groupby(names.to_numpy(), sort=False):
        style = {"color": palette[name], "marker": "o", "markersize": 3}
        left.vlines(part.predicted, part.low, part.high, palette[name], alpha=0.4)
        sns.lineplot(part, x="predicted", y="observed", ax=left, **style)
        sns.lineplot(part, x="threshold", y="model", ax=right, label=name, legend=False, **style)
        odds = (at := np.linspace(0, curves.threshold.max())) / (1 - at)
        right.plot(at, part["all"].iloc[0] * (1 + odds) - odds, ":", color=palette[name])
    left.axline((0, 0), slope=1, color=plots.GREY, linewidth=0.8)
    left.set(title="Calibration", xlabel="Predicted risk", ylabel="Observed risk")
    right.axhline(0, color=plots.GREY, linewidth=0.8)
    right.set(
        title="Decision curve (dotted: treat all)", xlabel="Risk threshold", ylabel="Net benefit"
    )
    right.set_ylim(bottom=-right.get_ylim()[1] / 5)
    if len(palette) > 1:
        drawn.legend(loc="outside upper right", ncols=4)
    return drawn
