"""Every score, in the sample and in its resamples, against an oracle on the repeated rows."""

from types import SimpleNamespace

import numpy as np
import pytest
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from ehrstudy.metrics import Binary, Bootstrap, Survival, concordance

HORIZON = 1.0


def cohort(decimals=1, size=900, resamples=4):
    """Several rows a patient, with tied times and risks."""
    rng = np.random.default_rng(3)
    patient = rng.integers(size // 2, size=size)
    risk = expit(rng.normal(-1, 1.2, size)).round(2).clip(0.01, 0.99)
    ends = rng.exponential([0.7 / risk, np.full(size, 4.0), np.full(size, 2.0)])
    return SimpleNamespace(
        bootstrap=Bootstrap(patient, resamples, seed=1),
        risk=risk,
        label=rng.random(size) < expit(0.7 * logit(risk)),
        duration=ends.min(axis=0).round(decimals),
        event=ends.argmin(axis=0) == 0,
        competing=ends.argmin(axis=0) == 1,
        subgroup=rng.random(size) < 0.6,
    )


def samples(bootstrap, mask=True):
    """Row numbers of the sample itself, then of each resample."""
    blocks = []
    bootstrap.estimate(lambda weights: blocks.append(weights) or weights[0])
    counts = np.hstack(blocks).astype(int)[bootstrap.patient].T * mask
    return [np.repeat(np.arange(len(count)), count) for count in counts]


def values(estimate):
    return [estimate.value, *estimate.draws]


def slope(label, risk):
    return LogisticRegression(C=1e12, tol=1e-10).fit(logit(risk)[:, None], label).coef_[0, 0]


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        ("auroc", metrics.roc_auc_score),
        ("auprc", metrics.average_precision_score),
        ("brier", metrics.brier_score_loss),
        ("expected_over_observed", lambda label, risk: risk.sum() / label.sum()),
    ],
)
def test_binary_scores_of_a_subgroup(metric, oracle):
    c = cohort()
    estimate = getattr(Binary(c.label, c.bootstrap).where(c.subgroup), metric)(c.risk)
    expected = [oracle(c.label[rows], c.risk[rows]) for rows in samples(c.bootstrap, c.subgroup)]
    assert values(estimate) == pytest.approx(expected, abs=1e-12)


def test_calibration_slope_is_exact_and_its_resamples_are_close_to_refits():
    c = cohort(size=3000, resamples=30)
    estimate = Binary(c.label, c.bootstrap).calibration_slope(c.risk)
    expected = [slope(c.label[rows], c.risk[rows]) for rows in samples(c.bootstrap)]
    assert estimate.value == pytest.approx(expected[0], abs=1e-6)
    assert estimate.draws == pytest.approx(expected[1:], abs=0.2 * np.std(expected))


def test_sensitivity_at_a_specificity():
    c = cohort()
    outcome = Binary(c.label, c.bootstrap)
    flagged = outcome.flag(c.risk, specificity=0.8)
    false_rate, true_rate, _ = metrics.roc_curve(c.label, c.risk, drop_intermediate=False)
    assert outcome.sensitivity(flagged).value == pytest.approx(true_rate[false_rate <= 0.2].max())
    expected = [metrics.recall_score(c.label[r], flagged[r]) for r in samples(c.bootstrap)]
    assert values(outcome.sensitivity(flagged)) == pytest.approx(expected)


def test_concordance_of_a_subgroup():
    c = cohort()
    estimate = Survival(c.duration, c.event, c.bootstrap).where(c.subgroup).concordance(c.risk)
    expected = [
        concordance_index(c.duration[rows], -c.risk[rows], c.event[rows])
        for rows in samples(c.bootstrap, c.subgroup)
    ]
    assert values(estimate) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("decimals", [1, 12])
def test_first_order_resamples_of_concordance_agree_with_exact_ones(decimals, monkeypatch):
    c = cohort(decimals, size=4 * concordance.EXACT_PATIENTS, resamples=300)
    outcome = Survival(c.duration, c.event, c.bootstrap).where(c.subgroup)
    rival = c.risk + np.random.default_rng(0).normal(0, 0.05, len(c.risk))

    def scores():
        own = outcome.concordance(c.risk)
        return own, own - outcome.concordance(rival)

    found = scores()
    monkeypatch.setattr(concordance, "EXACT_PATIENTS", len(c.risk))
    for estimate, exact in zip(found, scores(), strict=True):
        assert estimate.value == pytest.approx(exact.value, abs=1e-12)
        assert (
            0 < np.std(np.subtract(values(estimate), values(exact))) < 0.2 * np.std(values(exact))
        )
        assert np.std(values(estimate)) == pytest.approx(np.std(values(exact)), rel=0.02)


def test_a_perfect_ranking_of_many_patients_is_perfect_in_every_resample():
    times = np.arange(2.0 * concordance.EXACT_PATIENTS)
    outcome = Survival(times, times % 3 == 0, Bootstrap(len(times), 20))
    assert set(values(outcome.concordance(-times))) == {1}


def test_observed_risk_is_kaplan_meier():
    c = cohort()
    outcome, drawn = Survival(c.duration, c.event, c.bootstrap), samples(c.bootstrap)
    observed = [
        1 - KaplanMeierFitter().fit(c.duration[r], c.event[r]).predict(HORIZON) for r in drawn
    ]
    assert values(outcome.observed(HORIZON)) == pytest.approx(observed, abs=1e-12)
    ratio = np.divide([c.risk[rows].mean() for rows in drawn], observed)
    assert values(outcome.expected_over_observed(c.risk, HORIZON)) == pytest.approx(ratio)


def test_observed_risk_with_competing_events_is_aalen_johansen():
    c = cohort(decimals=12)  # lifelines jitters tied times
    fitter = AalenJohansenFitter(calculate_variance=False)
    curve = fitter.fit(c.duration, c.event + 2 * c.competing, 1).cumulative_density_
    observed = Survival(c.duration, c.event, competing=c.competing).observed(HORIZON)
    assert observed.value == pytest.approx(curve.loc[:HORIZON].iloc[-1, 0], abs=1e-12)


def slow_brier(duration, event, competing, risk):
    censored = ~event & ~competing

    def uncensored_until(time):
        chance = 1.0
        for t in np.unique(duration[censored & (duration < time)]):
            leaving = (censored & (duration == t)).sum()
            chance *= 1 - leaving / (leaving + (duration > t).sum())
        return chance

    total = 0.0
    for t, happened, lost, r in zip(duration, event, censored, risk, strict=True):
        if t >= HORIZON or not lost:
            total += (r - (happened and t <= HORIZON)) ** 2 / uncensored_until(min(t, HORIZON))
    return total / len(risk)


def test_brier_score_is_weighted_for_censoring():
    c = cohort(size=400)
    estimate = Survival(c.duration, c.event, c.bootstrap, c.competing).brier(c.risk, HORIZON)
    expected = [
        slow_brier(c.duration[rows], c.event[rows], c.competing[rows], c.risk[rows])
        for rows in samples(c.bootstrap)
    ]
    assert values(estimate) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("unit", [1, 12, 365.25])
def test_true_risks_are_calibrated_in_any_time_unit(unit):
    rng = np.random.default_rng(0)
    hazard = rng.gamma(2, 0.05, 40_000)
    failure, censoring = rng.exponential(1 / hazard), rng.uniform(0, 12, len(hazard))
    outcome = Survival(unit * np.minimum(failure, censoring), failure < censoring)
    ratio = outcome.expected_over_observed(-np.expm1(-5 * hazard), 5 * unit)
    assert ratio.value == pytest.approx(1, abs=0.02)


def test_seeds_are_scored_alone_and_not_as_an_ensemble():
    c = cohort()
    outcome, seeds = Binary(c.label, c.bootstrap), [c.risk, c.risk[::-1]]
    expected = np.mean([values(outcome.auroc(seed)) for seed in seeds], axis=0)
    assert values(outcome.auroc(seeds)) == pytest.approx(expected)
