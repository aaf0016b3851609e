"""Calibration and decision curves, from bands of risk too wide to give a patient away."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from ehrstudy import plots
from ehrstudy.metrics import MIN_EVENTS, Binary
from ehrstudy.metrics.bootstrap import quantiles

COLUMNS = ["predicted", "observed", "low", "high", "threshold", "model", "all"]
_BANDS = 10


def bands(outcome: Binary, risk: np.ndarray) -> pd.DataFrame:
    """`Evaluation.curves` for one group, given its ``risk`` of shape (rows,).

    The bands are tenths of the rows by risk, merged until each can be scored. Net benefit is that
    of decision curve analysis (Vickers and Elkin, 2006).
    """
    weight = outcome.bootstrap.sampling_weight
    sides = outcome.event, ~outcome.event & ~outcome.censored

    def can_be_scored(band: np.ndarray) -> bool:
        fewest = min(outcome.bootstrap.count(band & side) for side in sides)
        return fewest >= MIN_EVENTS and not outcome.where(band).obstacle

    # An edge has two digits, so it is no patient's own risk.
    tenths = quantiles(risk, np.arange(1, _BANDS) / _BANDS, weight)
    edges = {float(f"{edge:.2g}") for edge in tenths}
    rows, lower = [], 0.0
    # A threshold of 1 has infinite odds, and so no net benefit.
    for upper in [*sorted(edge for edge in edges if edge < 1), np.inf]:
        band = (risk >= lower) & (risk < upper)
        if can_be_scored(band) and (upper == np.inf or can_be_scored(risk >= upper)):
            observed = outcome.where(band).observed()
            predicted = np.average(risk[band], weights=weight[band])
            calibration = [predicted, observed.value, observed.low, observed.high]
            by_model = outcome.net_benefit(risk >= lower, lower)
            treating_all = outcome.net_benefit(risk >= 0, lower)
            rows.append([*calibration, lower, by_model, treating_all])
            lower = upper
    return pd.DataFrame(rows, columns=COLUMNS, dtype=float)


def figure(curves: pd.DataFrame) -> Figure:
    """Observed against predicted risk, beside net benefit against the threshold."""
    drawn, (left, right) = plots.panels(2, height=3.4)
    names = curves.group.str.replace("$", r"\$")
    palette = dict(
        zip(names.unique(), sns.color_palette(plots.PALETTE, names.nunique()), strict=True)
    )
    thresholds = np.linspace(0, curves.threshold.max())
    odds = thresholds / (1 - thresholds)
    for name, part in curves.groupby(names.to_numpy(), sort=False):
        style = {"color": palette[name], "marker": "o", "markersize": 3}
        left.vlines(part.predicted, part.low, part.high, palette[name], alpha=0.4)
        sns.lineplot(part, x="predicted", y="observed", ax=left, **style)
        sns.lineplot(part, x="threshold", y="model", ax=right, label=name, legend=False, **style)
        prevalence = part["all"].iloc[0]  # the net benefit of treating all at a threshold of 0
        right.plot(thresholds, prevalence * (1 + odds) - odds, ":", color=palette[name])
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
