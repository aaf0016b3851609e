"""Invented tables whose true risks can be recovered only if one part of a model works."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from lifelines import WeibullAFTFitter

from ehrstudy import Boosting, DeepSurvival
from ehrstudy.survival.config import PAPER

SEED = 0
ASKED = {"time": "time", "event": "event"}
HORIZONS = np.array([4.0, 8.0, 14.0])


def censored(inputs, time, longest, rng):
    end = rng.uniform(0, longest, len(time))
    return pd.DataFrame(inputs).add_prefix("x").assign(time=np.minimum(time, end), event=time < end)


def test_the_network_finds_what_no_sum_of_splines_or_of_pairs_can():
    """The log hazard is V-shaped in the sum of twelve inputs, so each alone says almost nothing.

    Without the network's scores, the correlation is under 0.4.
    """
    rng = np.random.default_rng(SEED)
    x = rng.normal(size=(5000, 12))
    truth = 1.5 * abs(x.sum(axis=1)) / np.sqrt(12)
    table = censored(x, rng.exponential(np.exp(-truth)), 5, rng)
    model = DeepSurvival(seed=SEED).fit(table[:4000], **ASKED, horizons=0.02)
    log_hazard = np.log(-np.log1p(-model.predict(table[4000:])))
    assert np.corrcoef(log_hazard, truth[4000:])[0, 1] > 0.9
    assert np.polyfit(log_hazard, truth[4000:], 1)[0] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("model", "error"), [(DeepSurvival(seed=SEED), 0.05), (Boosting(seed=SEED), 0.07)], ids=repr
)
def test_time_varying_effects_let_two_groups_risks_cross(model, error):
    """Two Weibulls of different shapes cross at time 1. Proportional hazards are out by 0.14."""
    rng = np.random.default_rng(SEED)
    shapes, times, group = np.array([0.7, 2]), np.array([0.3, 1, 1.8]), rng.integers(2, size=4000)
    model.fit(censored(group, rng.weibull(shapes[group]), 5, rng), **ASKED, horizons=list(times))
    risk = model.predict_risk(pd.DataFrame({"x0": [0, 1]}))
    np.testing.assert_allclose(risk, -np.expm1(-(times ** shapes[:, None])), atol=error)


class WeibullStudy(NamedTuple):
    model: DeepSurvival
    train: pd.DataFrame
    test: pd.DataFrame
    true_risks: np.ndarray


@pytest.fixture(scope="module")
def paper():
    """The paper's model, on patients with one latent behind six measurements and a Weibull time."""
    rng = np.random.default_rng(SEED)
    latent = rng.normal(size=3000)
    x = np.outer(latent, [1, -1, 1, -1, 1, 1]) + 0.4 * rng.normal(size=(3000, 6))
    scale = 10 * np.exp(-0.4 * latent)
    table = censored(x, scale * rng.weibull(2, 3000), 30, rng)
    train, test = table[:2500], table[2500:]
    model = DeepSurvival(PAPER.shortened(600).but(latents=4), seed=SEED)
    model.fit(train, **ASKED, horizons=list(HORIZONS))
    return WeibullStudy(model, train, test, -np.expm1(-((HORIZONS / scale[2500:, None]) ** 2)))


def test_the_papers_model_recovers_a_weibull_s_risks_at_every_horizon(paper):
    risk, truth = paper.model.predict_risk(paper.test).to_numpy(), paper.true_risks
    np.testing.assert_allclose(risk.mean(axis=0), truth.mean(axis=0), rtol=0.1)
    error_of_the_mean_risk = abs(truth - truth.mean(axis=0)).mean(axis=0)
    assert (abs(risk - truth).mean(axis=0) < 0.3 * error_of_the_mean_risk).all()


def test_the_papers_model_agrees_with_lifelines_weibull_regression(paper):
    oracle = WeibullAFTFitter().fit(paper.train, "time", "event")
    expected = 1 - oracle.predict_survival_function(paper.test, HORIZONS).to_numpy().T
    assert abs(paper.model.predict_risk(paper.test).to_numpy() - expected).mean() < 0.03
    time, event = paper.test.time.to_numpy(), paper.test.event.to_numpy()
    log_likelihood = paper.model.infer(paper.test).log_likelihood(time, event).mean()
    assert log_likelihood == pytest.approx(oracle.score(paper.test), abs=0.035)


def test_the_papers_model_needs_only_some_of_the_measurements(paper):
    half = paper.test.assign(x0=np.nan, x1=np.nan, x2=np.nan)
    assert abs(paper.model.predict_risk(half).to_numpy() - paper.true_risks).mean() < 0.055
    assert (paper.model.impute(half).x1 - paper.test.x1).std() < 0.6  # of 1.08; 0.46 at best
