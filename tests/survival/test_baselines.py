"""The baselines on records, and the scoring of cross-validated predictions."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from scipy import stats

from ehrprep import sources, splits
from ehrprep.errors import Unsupported
from ehrprep.months import monthly_rows
from ehrprep.sources.simulator import true_risk
from ehrstudy import Boosting, Cox, cross_validate
from ehrstudy.survival import baselines, framingham


@pytest.fixture(scope="module")
def scored(months):
    return cross_validate(framingham.Framingham(), months, splits.folds(months.patients, 2))


@pytest.mark.parametrize(
    ("model", "least"),
    [(Cox(age_and_sex=True), 0.5), (Cox(penalty=(0.01, 0.05)), 0.75), (Boosting(), 0.7)],
)
def test_each_baseline_recovers_known_risks(months, split, model, least, monkeypatch):
    monkeypatch.setattr(baselines, "COMMONEST", 20)
    model.fit(months.subset(split.development))
    risk = model.predict_risk(months.subset(split.test), competing=False)["5y"]
    truth = true_risk(months, 5, months.headline[split.test])
    assert risk.mean() / truth.mean() == pytest.approx(1, abs=0.2)
    assert stats.spearmanr(risk, truth).statistic > least


def test_framingham_reads_clinical_units(months):
    people = framingham._people(framingham.Framingham().fit(months).encode(months), months.headline)
    assert 100 < people.systolic.median() < 150
    assert 35 < people.hdl.median() < 70
    assert set(people.diabetes) == {0, 1}


def test_concordance_is_the_mean_over_folds_of_lifelines(months, scored):
    expected = []
    for fit in scored.fits:
        risk = fit.model.predict(months)
        rows, risk = (each[fit.test & np.isfinite(risk)] for each in (months.headline, risk))
        expected.append(concordance_index(months.duration[rows], -risk, months.event[rows]))
    assert scored.score("concordance").value == pytest.approx(np.mean(expected))
    assert scored.on(months.at(np.arange(0, len(months.age), 9))).score("concordance").low > 0.55


def test_a_subgroup_with_too_few_events_is_not_estimable(months, scored):
    row = scored.where(np.arange(len(months.patients)) < 60).row("concordance")
    assert np.isnan(row["value"])
    assert "fewer than 11" in row["reason"]


def test_simulated_patients_support_no_claim(scored):
    found = scored.score("concordance")
    assert scored.judged("claim_any", found)["verdict"] == "not testable"
    assert scored.judged("target_any", found, low=0.5)["verdict"] == "met"
    assert scored.judged("target_any", found, high=0.5)["verdict"] == "missed"


def test_records_with_too_few_events_are_refused_with_the_reason():
    few = monthly_rows(sources.load("simulated", patients=60, stays=0, seed=1))
    with pytest.raises(Unsupported, match="11 patients with the outcome in each of 3 folds"):
        cross_validate(Cox(), few)


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_cox_equals_lifelines_however_many_times_tie(decimals):
    rng = np.random.default_rng(decimals)
    x = pd.DataFrame(rng.normal(size=(300, 3)) * [1, 5, 0.1]).add_prefix("x")
    time = rng.exponential(3 * np.exp(-x.x0)).round(decimals)
    table = x.assign(time=time, event=rng.random(300) < 0.7)
    theirs = CoxPHFitter(penalizer=0.01).fit(table, "time", "event").predict_log_partial_hazard(x)
    risk = Cox(penalty=0.01).fit(table, time="time", event="event").predict(x)
    ours = np.log(-np.log1p(-risk))
    np.testing.assert_allclose(ours - ours.mean(), theirs, atol=1e-3)


@pytest.mark.parametrize("competing_rate", [0.15, 0.5])
def test_boosting_is_calibrated_with_whole_years_and_a_competing_event(competing_rate):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    event, rival = rng.exponential([4 * np.exp(-0.5 * x), np.full(len(x), 1 / competing_rate)])
    first = np.minimum(event, rival)
    status = np.select([first > 6, event < rival], [0, 1], 2)
    table = pd.DataFrame({"x": x, "years": np.ceil(first).clip(max=6), "status": status})
    model = Boosting(horizons=[3, 1]).fit(
        table, time="years", event="status", outcome=1, competing=2
    )
    observed = [np.mean((status == 1) & (first <= horizon)) for horizon in (3, 1)]
    assert model.predict_risk(table).mean().tolist() == pytest.approx(observed, rel=0.04)


def test_framingham_assumes_a_constant_hazard_at_other_horizons(months):
    risk = framingham.Framingham().fit(months).predict_risk(months, ["5y", "10y"]).dropna()
    assert risk["10y"].between(0.0099, 0.5601).all()
    np.testing.assert_allclose((1 - risk["5y"]) ** 2, 1 - risk["10y"])
