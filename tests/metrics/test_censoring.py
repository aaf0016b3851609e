"""Scores under censoring that depends on the predictors, against R and against simulated truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter

from ehrstudy import Cohort, Cox, cross_validate, evaluate
from ehrstudy.evaluation.follow_up import FollowUp
from ehrstudy.metrics import Binary, Bootstrap, Survival, estimate_censoring
from ehrstudy.report.validation import make_report

HORIZON = 5
PREDICTORS = ["x", "year", "noise"]
ASKED = {"time": "time", "event": "event", "horizons": [HORIZON], "ignore": ["failure", "risk"]}


def simulated(size, rng, closing=np.inf, dropout=0.0, by_risk=0.0):
    """Entry over ten years. If the study is ``closing``, later entrants have a lower hazard."""
    x, year = rng.normal(size=size), rng.uniform(0, 10, size)
    hazard = 0.09 * np.exp(0.6 * x - 0.12 * (year - 5) * np.isfinite(closing))
    failure = rng.exponential(1 / hazard)
    leaving = rng.exponential(np.exp(-by_risk * x) / dropout) if dropout else np.inf
    censoring = np.minimum(closing - year, leaving)
    table = pd.DataFrame({"x": x, "year": year, "noise": rng.normal(size=size), "failure": failure})
    table["risk"] = -np.expm1(-HORIZON * hazard)
    return table.assign(time=np.minimum(failure, censoring), event=failure < censoring)


def censoring_of(table, bootstrap=None):
    arrays = (table[name].to_numpy() for name in (PREDICTORS, "time", "event"))
    return estimate_censoring(*arrays, HORIZON, bootstrap or Bootstrap(len(table), 0))


def scores(table, bootstrap=None):
    score, reachable, _ = censoring_of(table, bootstrap)
    event = table.event & (table.time <= HORIZON)
    outcome = Binary(event, bootstrap, table.time / HORIZON, None, score).where(reachable)
    survival = Survival(table.time, table.event, bootstrap, None, score).where(reachable)
    names = ["auroc", "brier", "expected_over_observed", "calibration_slope"]
    found = {name: getattr(outcome, name)(table.risk) for name in names}
    return found | {"uno_concordance": survival.uno_concordance(table.risk, HORIZON)}


def test_scores_agree_with_risk_regression():
    """The figures are from R's riskRegression 2026.3.11, with ``d`` the table below.

    Score(list(d$risk), Hist(time, event) ~ x + year + noise, d, times = 5, cens.model = "cox",
          se.fit = FALSE)
    Score(list(d$risk), Hist(time, event) ~ 1, d, times = 5, cens.model = "km", se.fit = FALSE)
    """
    table = simulated(20_000, np.random.default_rng(0), dropout=0.1, by_risk=0.6)
    found = scores(table)
    # R takes its weights from the Cox model itself, and not from bands of its score.
    assert found["auroc"].value == pytest.approx(0.6920123, abs=0.002)
    assert found["brier"].value == pytest.approx(0.2111102, abs=0.001)
    marginal = Binary(table.event & (table.time <= HORIZON), None, table.time / HORIZON)
    assert marginal.auroc(table.risk).value == pytest.approx(0.7179426, abs=1e-6)
    assert marginal.brier(table.risk).value == pytest.approx(0.1994648, abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*weights are not integers")
def test_the_censoring_score_is_that_of_lifelines_cox_model():
    rng = np.random.default_rng(0)
    table = simulated(2000, rng, dropout=0.15, by_risk=-0.8).assign(w=rng.uniform(1, 3, 2000))
    table["left"] = ~table.event & (table.time < HORIZON)
    cox = CoxPHFitter().fit(
        table[[*PREDICTORS, "time", "left", "w"]], "time", "left", weights_col="w"
    )
    score = censoring_of(table, Bootstrap(2000, 0).weighted(table.w)).score
    expected = cox.predict_log_partial_hazard(table).to_numpy()
    assert score - score.mean() == pytest.approx(expected - expected.mean(), abs=0.02)


def test_observed_risk_is_the_mean_of_each_bands_kaplan_meier():
    table = simulated(2000, np.random.default_rng(0), dropout=0.15, by_risk=-0.8).round(1)
    band = np.digitize(table.x, [-0.5, 0.5])
    risks = [
        len(part) * (1 - KaplanMeierFitter().fit(part.time, part.event).predict(HORIZON))
        for _, part in table.groupby(band)
    ]
    observed = Survival(table.time, table.event, censoring_score=band).observed(HORIZON)
    assert observed.value == pytest.approx(sum(risks) / len(table))


@pytest.mark.parametrize(
    "design",
    [{"closing": 10.5}, {"dropout": 0.15, "by_risk": -0.8}],
    ids=["the study closes", "the healthy drop out"],
)
def test_scores_are_those_of_the_uncensored_cohort_and_intervals_cover_them(design):
    rng = np.random.default_rng(0)
    whole = simulated(200_000, rng, **design).assign(time=lambda t: t.failure, event=True)
    truth = scores(whole[whole.year + HORIZON <= design.get("closing", np.inf)])
    samples = [scores(simulated(3000, rng, **design), Bootstrap(3000, 200)) for _ in range(60)]
    covered = []
    for name, true in truth.items():
        found = [sample[name] for sample in samples]
        assert np.mean([each.value for each in found]) == pytest.approx(true.value, rel=0.04)
        covered += [each.low <= true.value <= each.high for each in found]
    assert np.mean(covered) >= 0.9  # 0.95, less twice the error of so few cohorts


def test_independent_censoring_seldom_gets_a_score_even_with_repeated_rows():
    rng, scored = np.random.default_rng(0), []
    for _ in range(100):
        table = simulated(400, rng, dropout=0.1)
        table = table.loc[table.index.repeat(4)]
        censoring = censoring_of(table, Bootstrap(table.index, 0))
        assert censoring.reachable.all()
        scored.append(censoring.score is not None)
    assert np.mean(scored) < 0.12


def test_whole_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    table = simulated(2000, rng, closing=10.5, dropout=0.1, by_risk=-0.8)
    copies = rng.integers(1, 4, 2000)
    repeated = table.loc[table.index.repeat(copies)]
    expected = scores(repeated, Bootstrap(repeated.index, 20))
    for name, found in scores(table, Bootstrap(2000, 20).weighted(copies / 7)).items():
        assert found.value == pytest.approx(expected[name].value, rel=1e-4)
        assert found.draws == pytest.approx(expected[name].draws, rel=1e-4)


@pytest.fixture(scope="module")
def closed():
    rng = np.random.default_rng(0)
    return [Cohort.from_table(simulated(8000, rng, closing=10.5), **ASKED) for _ in range(2)]


def test_an_evaluation_says_whom_its_scores_describe(closed):
    training, new = closed
    with pytest.warns(UserWarning, match=r"by 5 describe only the 5[456]% .* mainly in year"):
        found = evaluate(Cox().fit(training), new, "year", [HORIZON, 0.4], resamples=50)
    assert len(found.remarks) == 1
    assert found.score("calibration_slope").value == pytest.approx(1, abs=0.15)
    rows = found.table.set_index(["group", "metric"])
    patients = rows.patients["all"]
    assert patients.auroc == pytest.approx((new.frame.year <= 5.5).sum(), abs=10)
    assert patients.concordance == patients["auroc_at_0.4"] == 8000
    assert "could have been followed" in rows.reason.xs("auroc", level=1).iloc[-1]
    curves = found.curves().query("group == 'all'")
    assert curves.observed.to_numpy() == pytest.approx(curves.predicted.to_numpy(), abs=0.08)
    assert "describe only" in str(make_report(found).sections["The model and the patients"])


@pytest.mark.filterwarnings("ignore:The scores by")
def test_models_of_one_cohort_share_their_patients_and_weights(closed):
    training, new = closed
    blind = Cox().fit(training.frame.drop(columns=["x", "year"]), **ASKED)
    evaluations = [evaluate(model, new, resamples=0) for model in (Cox().fit(training), blind)]
    evaluations.append(cross_validate(Cox(), new, resamples=0))
    for other in evaluations[1:]:
        assert other.remarks[-1] == evaluations[0].remarks[-1]
        assert np.array_equal(other.reaching().rows_scored, evaluations[0].reaching().rows_scored)
    assert evaluations[1].score("auroc").value == pytest.approx(0.5, abs=0.03)


def test_censoring_may_follow_a_date_of_entry_that_is_no_predictor(closed):
    cohort = closed[0]
    dates = pd.Timestamp("2000") + pd.to_timedelta(365 * cohort.frame.year, "D")
    question = cohort.question.model_copy(update={"entry": "enrolled"})
    frame = cohort.frame.assign(enrolled=dates)
    dated = replace(cohort, frame=frame, predictors=("x", "noise"), question=question)
    follow_up = FollowUp(dated, dated.scored, Bootstrap(len(frame), 0), competing=True)
    assert "mainly in enrolled" in follow_up.remarks(dated.horizons)[0]


def test_a_site_that_opened_late_is_left_out():
    table = simulated(3000, np.random.default_rng(0), dropout=0.05)
    table["site"] = np.where(table.year > 9, "new", np.where(table.noise > 0, "east", "west"))
    stopped = (table.site == "new") & (table.time > 2)
    table = table.assign(time=table.time.mask(stopped, 2), event=table.event & ~stopped)
    found = cross_validate(Cox(), Cohort.from_table(table.drop(columns="year"), **ASKED))
    assert np.array_equal(found.reaching().rows_scored, np.flatnonzero(table.site != "new"))
    assert "mainly in site" in found.remarks[0]
