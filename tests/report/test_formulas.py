"""The curves' formulas, against other libraries and direct counts."""

import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from scipy import interpolate, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score

from ehrstudy.metrics import Binary, Bootstrap
from ehrstudy.metrics.private_grid import Grid
from ehrstudy.metrics.private_scores import NoisyCounts

EDGES = np.round(np.linspace(0, 1, 201), 3)


def labelled(seed, size=4000):
    """Risks at the middles of the bands, whose true calibration curve bends."""
    rng = np.random.default_rng(seed)
    risk = (np.floor(200 * rng.beta(2, 4, size)) + 0.5) / 200
    return risk, rng.random(size) < true_curve(risk)


def true_curve(risk):
    logit = special.logit(risk)
    return special.expit(0.7 * logit + 0.05 * logit**2)


@pytest.mark.parametrize("shares", [(0.1, 0.5, 0.9), (0.05, 0.35, 0.65, 0.95)])
def test_the_smooth_curve_is_a_logistic_regression_on_a_natural_spline(shares):
    (risk, event), at = labelled(0), np.array([0.03, 0.2, 0.4, 0.6, 0.8])
    knots = np.quantile(special.logit(risk), shares, method="inverted_cdf")
    spline = interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

    def basis(risks):
        x = special.logit(risks)
        inside = x.clip(knots[0], knots[-1])
        return spline(inside) + spline(inside, 1) * (x - inside)[:, None]

    oracle = LogisticRegression(C=1e9, fit_intercept=False, tol=1e-9).fit(basis(risk), event)
    curve = Binary(event).risk_table(risk, EDGES).smooth(at, len(knots))
    expected = oracle.predict_proba(basis(at))[:, 1]
    assert [point.value for point in curve] == pytest.approx(expected, abs=2e-4)


def test_the_smooth_curves_band_covers_the_true_curve():
    at, covered = np.array([0.1, 0.3, 0.6]), []
    for seed in range(150):
        risk, event = labelled(seed, 1000)
        curve = Binary(event, Bootstrap(1000, 200)).risk_table(risk, EDGES).smooth(at, 4)
        covered += [
            it.low <= true <= it.high for it, true in zip(curve, true_curve(at), strict=True)
        ]
    assert 0.91 < np.mean(covered) < 0.98


def test_the_accuracy_and_net_benefit_at_a_threshold_are_those_of_the_counts():
    risk, event = labelled(1)
    risk[:200] = 0.3  # a risk at the threshold is flagged
    table, flagged = Binary(event).risk_table(risk, EDGES), risk >= 0.3
    found = [estimate.value for estimate in table.classification(0.3).values()]
    sides = [(event, flagged), (~event, ~flagged)]
    assert found == pytest.approx([f(*it) for f in (recall_score, precision_score) for it in sides])
    benefit = np.mean(flagged & event) - np.mean(flagged & ~event) * 3 / 7
    assert table.net_benefit(0.3).value == pytest.approx(benefit)
    treating_all = event.mean() - np.mean(~event) * 3 / 7
    assert table.net_benefit(0.3, treat_all=True).value == pytest.approx(treating_all)


def test_a_threshold_that_splits_a_band_leaves_a_private_auroc_as_it_was():
    (risk, event), scores = labelled(2), []
    for added in [(), (0.02, 0.3)]:
        edges = np.union1d([0, 0.2, 0.33, 0.47, 1], added)
        grid = Grid(edges, (edges[1:] + edges[:-1]) / 2, added_edges=added)
        cells, values = grid.cells(risk, event, risk, event)
        sums = np.bincount(cells.ravel(), values.ravel(), grid.size)
        counts = NoisyCounts(grid, sums, 1e-9, 1, 0, np.random.default_rng(0))
        scores.append(counts.score("auroc").value)
    assert scores[1] == pytest.approx(scores[0])


def test_smaller_resamples_widen_the_intervals_of_scores_and_curves():
    (risk, event), spreads = labelled(3, 1000), []
    for fraction in (1, 0.25):
        outcome = Binary(event, Bootstrap(1000, 1000, fraction=fraction))
        (point,) = outcome.risk_table(risk, EDGES).smooth(np.array([0.3]), 3)
        spreads.append([it.draws.std() for it in (outcome.calibration_slope(risk), point)])
    assert np.divide(spreads[1], spreads[0]) == pytest.approx([2, 2], rel=0.15)


def test_censoring_is_allowed_for():
    rng = np.random.default_rng(0)
    risk = rng.beta(2, 4, 40_000)
    death, censoring = rng.exponential(-1 / np.log1p(-risk)), rng.exponential(1.2, len(risk))
    followed = np.minimum(death, censoring)
    censored = Binary((death <= censoring) & (death <= 1), followed=followed)
    times = np.array([0.2, 0.5, 1.0])
    survival = KaplanMeierFitter().fit(followed, death <= censoring).predict(times)
    found = [estimate.value for estimate in censored.cumulative_incidence(times)]
    assert found == pytest.approx(1 - survival.to_numpy())
    tables = [outcome.risk_table(risk, EDGES) for outcome in (censored, Binary(death <= 1))]
    for name, estimate in tables[0].classification(0.3).items():
        assert estimate.value == pytest.approx(tables[1].classification(0.3)[name].value, abs=0.015)
