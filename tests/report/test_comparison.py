"""evaluate --compare, and fit --report."""

import json

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, roc_auc_score

from ehrstudy import Cox, DataError, evaluate, load
from ehrstudy.evaluation import internal, validate_internally
from ehrstudy.evaluation.comparison import comparisons
from ehrstudy.report import results
from ehrstudy.report.validation import make_report
from tests.report import simulations

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ASKED = ["--time", "days", "--event", "status", "--outcome", "relapse", "--competing", "death"]


def test_differences_are_paired_on_the_patients_who_have_the_score(model, site):
    table = site(1500).query("status != 'alive' or days > 365").reset_index(drop=True)
    risk = model.predict_risk(table)[365]
    table = table.assign(points=table.points.mask(table.index < 150), same=risk)
    evaluation = evaluate(model, table, resamples=100)
    compared = comparisons(evaluation, ["points", "truth", "same"], load)
    report = make_report(evaluation, comparisons=compared, min_count=0)
    rows = report.rows.set_index(["model", "metric"]).sort_index()
    event, known = (table.status == "relapse") & (table.days <= 365), table.points.notna()
    ours, theirs = (roc_auc_score(event[known], it[known]) for it in (risk, table.points))
    points, truth = rows.loc["points"], rows.loc["truth"]
    assert points.value[["auroc", "auroc_difference"]].tolist() == pytest.approx(
        [theirs, ours - theirs]
    )
    assert points.value.lacking_the_score == 150 and points.patients.auroc == known.sum()
    assert "brier" not in points.index  # since it is no probability
    gap = brier_score_loss(event, risk) - brier_score_loss(event, table.truth)
    assert truth.value.brier_difference == pytest.approx(gap, abs=1e-6)
    same = rows.loc["same"].loc["auroc_difference"]
    assert (same.low, same.high) == pytest.approx((0, 0), abs=1e-6)
    assert "better than points" in report.sections["The answer"][1].markdown


def test_a_few_patients_without_the_score_are_not_singled_out(model, site):
    table = site(600)
    table.loc[:2, "truth"] = np.nan
    evaluation = evaluate(model, table, resamples=20)
    report = make_report(evaluation, comparisons=comparisons(evaluation, ["truth"], load))
    rows = report.rows.query("model == 'truth'").set_index("metric")
    assert np.isnan(rows.value.lacking_the_score) and "brier_difference" not in rows.index
    assert "(fewer than 11)" in report.sections["Comparison"][0].markdown


def test_a_saved_model_with_other_columns_is_compared(site, asked, run, tmp_path):
    other = Cox().fit(site(1000, 5)[["days", "status", "points"]], **asked, horizons=[200])
    other.save(tmp_path / "cox")
    table = site(800)
    rows = results.read(run(table, "--compare", tmp_path / "cox") / "results.csv")
    rows = rows.query("model == 'cox (2)'").set_index("metric")  # the model itself is cox
    risk = other.predict_risk(table, [365])[365]
    expected = concordance_index(table.days, -risk, table.status == "relapse")
    assert rows.value.concordance == pytest.approx(expected, abs=6e-4)
    assert rows.low.auroc_difference > 0 and "calibration_slope" in rows.index


def test_a_model_whose_column_is_absent_is_refused_by_name(model, site, asked):
    other = Cox().fit(site(500)[["days", "status", "points"]], **asked, horizons=[365])
    evaluation = evaluate(model, site(500).drop(columns="points"), resamples=0)
    with pytest.raises(DataError, match=r"cannot be compared.*points"):
        comparisons(evaluation, ["."], lambda _: other)


def test_fit_writes_a_report_from_cross_validation(invented, command, tmp_path):
    invented(400)[0].to_csv(data := tmp_path / "cohort.csv", index=False)
    given = [data, *ASKED, "--model", "cox", "--out", tmp_path / "m", "--report", tmp_path / "r"]
    assert "Hold some patients out" in command("fit", *given, "--epsilon", 1, fails=True)
    assert "outside the model" in command("fit", *given[:-1], tmp_path / "m" / "r", fails=True)
    assert list(tmp_path.iterdir()) == [data]
    command("fit", *given)
    identity = json.loads((tmp_path / "r" / "report.json").read_text())
    assert identity["validation"] == "internal"
    assert identity["horizons"] == load(tmp_path / "m").horizons_
    page = (tmp_path / "r" / "report.html").read_text()
    assert "10 folds" in page and "no validation" not in page and "In training" not in page


def test_a_model_is_kept_where_its_report_fails(invented, command, tmp_path):
    invented(400)[0].to_csv(data := tmp_path / "cohort.csv", index=False)
    given = [data, *ASKED, "--horizons", 5, "--model", "cox", "--out", tmp_path / "m"]
    said = command("fit", *given, "--report", tmp_path / "r", fails=True)
    assert "The model is saved" in said and "needs 11 patients with the event" in said
    assert load(tmp_path / "m") and not (tmp_path / "r").exists()


def test_each_risk_is_from_a_whole_fit_that_never_saw_its_patient():
    table = simulations.patients(200, np.random.default_rng(0))[0].assign(patient=np.arange(200))
    table = pd.concat([table, table.assign(x0=table.x0 + 1)], ignore_index=True)
    question = simulations.QUESTION | {"id": "patient"}
    evaluation = validate_internally(Cox().fit(table, **question), table, resamples=0)
    fold = internal.stratified_folds(evaluation.cohort, 0)[evaluation.cohort.patient]
    assert (fold[:200] == fold[200:]).all()
    assert np.ptp(np.bincount(fold, table.died & (table.years <= 5))) <= 2
    refit = Cox().fit(table[fold != 3], **question)
    expected = refit.predict_risk(table[fold == 3]).iloc[:, 0]
    np.testing.assert_allclose(evaluation.risk()[0, fold == 3], expected, rtol=1e-5)


def test_refits_that_differ_in_spread_widen_the_slopes_interval(monkeypatch):
    table = simulations.patients(600, np.random.default_rng(0))[0]
    model = Cox().fit(table, **simulations.QUESTION)
    steady, risks = validate_internally(model, table, resamples=200), model.risks
    monkeypatch.setattr(model, "risks", lambda *given: expit(2 * logit(risks(*given))))
    unsteady = validate_internally(model, table, resamples=200)
    assert steady.instability < 0.15 and unsteady.instability == pytest.approx(np.log(2), abs=0.1)
    slopes = [it.score("calibration_slope") for it in (steady, unsteady)]
    assert slopes[0].value == slopes[1].value
    assert slopes[1].low < slopes[0].value / 2 < slopes[0].low


def test_internal_intervals_cover_the_fitted_models_true_scores():
    assert simulations.coverage("cox", 25, resamples=100).mean(axis=None) >= 0.85
