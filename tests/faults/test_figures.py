"""No figure or result gives away a small count.

``CHECKS`` has a check of the plotted values for each figure that can show a user's records.
The whole run in ``tests/notebooks/test_own_study.py`` applies them.
"""

import ast
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from matplotlib.container import BarContainer

from ehrstudy import plots
from ehrstudy.metrics import Survival
from ehrstudy.report import disclosure, results
from ehrstudy.study.book import chapters
from tools.chapter import definitions

HORIZONS = (5.0, 1.0, 3.0, 10.0)


def points(axes):
    """Every point of the lines, the intervals and the dots."""
    assert not axes.images
    parts = [line.get_xydata() for line in axes.lines]
    for each in axes.collections:
        parts += each.get_segments() if isinstance(each, LineCollection) else [each.get_offsets()]
    return np.concatenate([np.empty((0, 2)), *filter(len, parts)])


def reported(axis):
    """Along ``axis``, every value is one of results.csv, and so has passed its rules."""

    def check(axes, shown, _):
        allowed = np.append(shown[["value", "low", "high"]], [0, 1])
        values = points(axes)[:, "xy".index(axis)]
        assert not any(isinstance(each, BarContainer) for each in axes.containers)
        for value in values[np.isfinite(values)]:
            assert np.isclose(allowed, value, rtol=1e-5).any(), f"{value} was not reported"

    return check


def rounded_shares(axes, shown, _):
    """Each bar is a whole percentage."""
    assert not len(points(axes))
    percentages = np.array([bar.get_width() for bar in axes.patches])
    np.testing.assert_allclose(percentages, percentages.round(), atol=1e-6)


def losses(axes, *_):
    """Each point is a mean loss over the validation patients at a step, and counts nobody."""
    steps, loss = points(axes).T
    assert (steps % 1 == 0).all()
    assert (loss % 1 != 0).all()


def thinned_curves(axes, _, groups):
    ((duration, event, risk),) = groups
    rank = 100 * pd.Series(risk[:, 0]).rank(method="first", pct=True).to_numpy()
    bands = pairwise([0, 50, 75, 90, 100])
    for (low, high), curve, dots in zip(bands, axes.lines[::2], axes.lines[1::2], strict=True):
        times = [time for time, value in curve.get_xydata() if np.isfinite(value)]
        events = duration[event & (low < rank) & (rank <= high)]
        *steps, rest = np.diff([0, *((events <= time).sum() for time in times), len(events)])
        assert all(step >= 11 for step in steps)
        assert not (times and 0 < rest < 11)
        assert set(dots.get_xdata()) <= set(times)


def from_rows(*metrics, axis=1):
    """Each line but a guide has the values of rows in results.csv. tests/report counts those."""

    def check(axes, rows, _):
        allowed = {0, *rows.value[rows.metric.isin(metrics)]}
        for line in axes.lines:
            if to_hex(line.get_color()) != "#777777" and line.get_label() != "Treat all":
                assert set(line.get_xydata()[:, axis]) <= allowed

    return check


def ratios(axes, rows, _):
    """Each dot, or each point of a curve, is one of the model's ratios in results.csv."""
    from_rows("hazard_ratio", "hazard_ratio_curve", axis=int(axes.get_yscale() == "log"))(
        axes, rows, _
    )


def effects(axes, *_):
    """A bar is a mean change of risk, which reads no outcome."""
    assert not np.isfinite(points(axes)[:, 0]).any() and len(axes.patches) <= 15


CHECKS = {
    "deep_model": {"Right of the line, the deep model": reported("x")},
    "index": {"Ranking (left) and level (right)": reported("x")},
    "influence": {
        "The rise of the spread ratio": reported("x"),
        "Discrimination, calibration and sensitivity": reported("x"),
    },
    "own_question": {"Higher is better": reported("x")},
    "report": {
        "Observed cumulative incidence by group": from_rows("cumulative_incidence"),
        "Calibration, with": from_rows("smooth_calibration", "band_observed"),
        "Decision curve": from_rows("net_benefit"),
        "Ranking and calibration in each": from_rows("auroc", "expected_over_observed", axis=0),
        "Smooth calibration in each": from_rows("smooth_calibration"),
        "Hazard ratios of the strongest": ratios,
        "The inputs that move": effects,
    },
    "own_records": {"Coverage of the catalogue's": rounded_shares},
    "preprocessing": {"Patients with a value at prediction time": rounded_shares},
    "privacy": {
        "Ranking (left) and level of risk": reported("x"),
        "Logistic regression for": reported("y"),
    },
    "privacy_causes": {"The cost of High": reported("y")},
    "private_models": {
        "What each recipe gives": reported("y"),
        "The frontier within each group": reported("y"),
    },
    "private_survival": {"Cross-validated concordance": reported("y")},
    "survival": {"Minus the predictive log likelihood": losses},
    "survival_beyond": {
        "Right of the line, Deep Survival": reported("x"),
        "Observed risk": thinned_curves,
        "The ablation": reported("x"),
        "Accuracy as measurements are hidden": reported("y"),
    },
}


# The report's figures are drawn by the library, and checked with the command.
@pytest.mark.parametrize("name", [name for name in chapters.names() if name != "report"])
def test_each_figure_is_checked_unless_it_is_withheld_or_simulated(name):
    code = "\n".join(c.source for c in chapters.source(name).cells if c.cell_type == "code")
    options = [
        {keyword.arg: ast.unparse(keyword.value) for keyword in node.keywords}
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "study.figure"
    ]
    drawn = [o for o in options if o.get("per_patient") != "True" and o["data"] != "simulated"]
    assert len(drawn) == len(CHECKS.get(name, {})), "give each figure a check in CHECKS"


@pytest.mark.parametrize(("label", "axis"), [("group", "x"), ("epsilon", "y")])
@pytest.mark.parametrize("column", ["value", "low", "high"])
def test_the_check_sees_each_dot_and_each_end_of_an_interval(label, axis, column):
    rows = pd.DataFrame({"group": ["$a", "b$^$"], "epsilon": [1, 2], "value": [0.6, 0.7]})
    rows = rows.assign(low=rows.value - 0.04, high=rows.value + 0.03, metric="auroc")
    figure, ((axes,),) = plots.intervals(rows, label)
    figure.draw_without_rendering()
    reported(axis)(axes, rows, None)
    with pytest.raises(AssertionError, match="not reported"):
        reported(axis)(axes, rows.assign(**{column: 0.5}), None)


@pytest.mark.parametrize("patients", [300, 1500, 4000, 60_000])
def test_no_small_count_can_be_read_from_the_kaplan_meier_curves(patients):
    rng = np.random.default_rng(patients)
    hazard = rng.lognormal(-4.5, 1, patients)
    failure, censoring = rng.exponential(1 / hazard), rng.uniform(2, 20, patients)
    outcome = Survival(np.minimum(failure, censoring), failure < censoring)
    risk = -np.expm1(-np.outer(hazard, HORIZONS))
    _, axes = plots.panels()
    definitions("survival_beyond").risk_groups(axes, outcome, risk, HORIZONS)
    thinned_curves(axes, None, [(outcome.duration, outcome.event, risk)])
    if patients == 60_000:  # nothing is lost where events are many
        assert [len(line.get_xdata()) for line in axes.lines] == [20, 4] * 4


@pytest.mark.parametrize(
    ("rows", "shown"),
    [
        ([("sensitivity", "all", 50, 100), ("sensitivity_at_risk", "all", 54, 100)], [1, 0]),
        ([("sensitivity", "all", 50, 100), ("sensitivity_at_risk", "all", 70, 100)], [1, 1]),
        (
            [("sensitivity", *row) for row in [("all", 50, 100), ("a", 30, 60), ("b", 17, 33)]],
            [1, 1, 0],
        ),
        (
            [("sensitivity", *row) for row in [("all", 50, 100), ("a", 30, 60), ("b", 20, 40)]],
            [1, 1, 1],
        ),
    ],
)
def test_sensitivities_do_not_differ_by_a_small_count(rows, shown):
    table = pd.DataFrame(rows, columns=["metric", "group", "value", "events"])
    table = results.tidy(table.assign(value=table.value / table.events, patients=1000))
    assert disclosure.protect_results(table).value.notna().tolist() == shown
