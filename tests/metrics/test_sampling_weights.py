"""Sampling weights, against lifelines, scikit-learn, repeated rows and the whole cohort."""

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from scipy.special import logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from ehrstudy import Cohort, Cox, evaluate
from ehrstudy.metrics import Binary, Bootstrap, Survival

ASKED = {"time": "time", "event": "event", "id": "id", "horizons": [5]}


def simulated(size, rng):
    x = rng.normal(size=size)
    hazard = 0.04 * np.exp(0.8 * x)
    failure, censoring = rng.exponential(1 / hazard), rng.exponential(12, size)
    table = pd.DataFrame({"id": range(size), "x": x, "time": np.minimum(failure, censoring)})
    return table.assign(event=failure < censoring, risk=-np.expm1(-5 * hazard))


def outcomes(table, bootstrap):
    by_horizon = Binary(table.event & (table.time <= 5), bootstrap, table.time / 5)
    return by_horizon, Survival(table.time, table.event, bootstrap)


@pytest.mark.filterwarnings("ignore:.*weights are not integers")
def test_weighted_scores_equal_lifelines_and_scikit_learn():
    rng = np.random.default_rng(0)
    table, weight = simulated(800, rng), rng.lognormal(size=800)
    outcome, _ = outcomes(table, Bootstrap(800, 0).weighted(weight))
    surviving = KaplanMeierFitter().fit(table.time, table.event, weights=weight)
    assert outcome.observed().value == pytest.approx(1 - surviving.predict(5))

    staying = KaplanMeierFitter().fit(table.time, ~table.event, weights=weight)
    weight = weight * ~outcome.censored / staying.predict(table.time.clip(upper=5)).to_numpy()
    for name, oracle in [
        ("auroc", metrics.roc_auc_score),
        ("auprc", metrics.average_precision_score),
        ("brier", metrics.brier_score_loss),
    ]:
        expected = oracle(outcome.event, table.risk, sample_weight=weight)
        assert getattr(outcome, name)(table.risk).value == pytest.approx(expected)
    line = LogisticRegression(C=1e12, tol=1e-10).fit(logit(table[["risk"]]), outcome.event, weight)
    assert outcome.calibration_slope(table.risk).value == pytest.approx(line.coef_.item(), 1e-4)


@pytest.mark.parametrize("size", [600, 1500], ids=["every pair", "first order"])
def test_whole_weights_in_any_scale_equal_repeated_rows(size):
    rng = np.random.default_rng(1)
    model = Cox().fit(simulated(500, rng).drop(columns="risk"), **ASKED)
    table = simulated(size, rng).drop(columns="risk")
    copies = rng.integers(1, 3, size) + 2 * (table.x > 0)
    weighted = Cohort.from_table(table.assign(w=copies * 1e-6), weight="w", **ASKED)
    repeated = Cohort.from_table(table.loc[table.index.repeat(copies)], **ASKED)
    found, expected = (evaluate(model, cohort, resamples=30) for cohort in (weighted, repeated))
    pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-4)
    pd.testing.assert_frame_equal(found.curves(), expected.curves(), rtol=1e-4)
    inputs, expected_inputs = found.predictors(), expected.predictors()
    assert inputs["mean"].x == pytest.approx(expected_inputs["mean"].x)
    assert inputs.effect.x == pytest.approx(expected_inputs.effect.x, rel=0.1)


def test_intervals_from_case_cohort_samples_cover_the_whole_cohorts_scores():
    def scores(table, bootstrap):
        outcome, survival = outcomes(table, bootstrap)
        names = ["auroc", "brier", "expected_over_observed", "calibration_slope"]
        found = [getattr(outcome, name)(table.risk) for name in names]
        return [*found, survival.concordance(table.risk), survival.uno_concordance(table.risk, 5)]

    rng, covered = np.random.default_rng(2), []
    whole = scores(simulated(200_000, rng), None)
    for _ in range(60):
        table = simulated(3000, rng)
        table = table[table.event | (rng.random(3000) < 1 / 6)]
        found = scores(table, Bootstrap(len(table), 200).weighted(np.where(table.event, 1, 6)))
        covered.append([a.low <= b.value <= a.high for a, b in zip(found, whole, strict=True)])
    assert np.mean(covered) >= 0.92


@pytest.mark.parametrize("weight", [[1, 0], [1, -1], [1, np.nan], [1]])
def test_a_weight_must_be_positive(weight):
    with pytest.raises(ValueError, match="sampling weight"):
        Bootstrap(2).weighted(weight)
