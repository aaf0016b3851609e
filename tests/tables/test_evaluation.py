"""Each figure of an evaluation against lifelines, scikit-learn or a slow, obvious version."""

import numpy as np
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy.special import logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from ehrprep import presets, sources
from ehrprep.sources import breast
from ehrstudy import Classifier, Cohort, Cox, DataError, cross_validate, evaluate

HORIZON = 365


@pytest.fixture(scope="module")
def model(invented, asked):
    return Cox().fit(Cohort.from_table(invented(1000)[0], **asked, horizons=[HORIZON, 5]))


@pytest.fixture(scope="module", params=[600, 1500], ids=["every pair", "first order"])
def new(request, invented, model):
    """New patients with their risks, and lifelines' weights for censoring."""
    table = invented(request.param, seed=1)[0]
    staying = KaplanMeierFitter().fit(table.days, table.status == "alive")
    known = (table.days >= HORIZON) | (table.status != "alive")
    weight = known / staying.predict(np.minimum(table.days, HORIZON)).to_numpy()
    case = (table.status == "relapse") & (table.days <= HORIZON)
    return table.assign(risk=model.predict(table), weight=weight, case=case)


def incidence(table):
    fitted = AalenJohansenFitter(calculate_variance=False)
    fitted.fit(table.days, table.status.map({"alive": 0, "relapse": 1, "death": 2}), 1)
    return fitted.cumulative_density_.loc[:HORIZON].iloc[-1, 0]


def uno(table):
    staying = KaplanMeierFitter().fit(table.days, table.status != "relapse")
    right = pairs = 0.0
    for row in table[table.case].itertuples():
        later, worth = table.risk[table.days > row.days], staying.predict(row.days) ** -2
        right, pairs = right + worth * (later < row.risk).sum(), pairs + worth * len(later)
    return right / pairs


def slope(table):
    line = LogisticRegression(C=1e9, tol=1e-9).fit(logit(table[["risk"]]), table.case, table.weight)
    return line.coef_.item()


def brier(table, risk):
    return (table.weight * (table.case - risk) ** 2).mean()


ORACLES = {
    "concordance": lambda t: concordance_index(t.days, -t.risk, t.status == "relapse"),
    "uno_concordance": uno,
    "auroc": lambda t: metrics.roc_auc_score(t.case, t.risk, sample_weight=t.weight),
    "auprc": lambda t: metrics.average_precision_score(t.case, t.risk, sample_weight=t.weight),
    "brier": lambda t: brier(t, t.risk),
    "scaled_brier": lambda t: 1 - brier(t, t.risk) / brier(t, incidence(t)),
    "expected_over_observed": lambda t: t.risk.mean() / incidence(t),
    "calibration_slope": slope,
}


@pytest.mark.parametrize("metric", ORACLES)
def test_a_metric_equals_its_oracle(model, new, metric):
    found = evaluate(model, new, resamples=100).score(metric)
    assert found.value == pytest.approx(ORACLES[metric](new), rel=1e-4)
    assert found.low < found.value < found.high


def test_the_curves_equal_aalen_johansen_and_hold_no_small_count(model, new):
    bands = evaluate(model, new, resamples=0).curves()
    assert len(bands) >= 4
    for band, high in zip(bands.itertuples(), [*bands.threshold[1:], 1], strict=True):
        treated, odds = new[new.risk >= band.threshold], band.threshold / (1 - band.threshold)
        inside, hit = treated[treated.risk < high], incidence(treated)
        assert (band.predicted, band.observed) == pytest.approx(
            (inside.risk.mean(), incidence(inside))
        )
        assert band.model == pytest.approx(len(treated) / len(new) * (hit - (1 - hit) * odds))
        assert min(inside.case.sum(), (~inside.case).sum()) >= 11


def test_groups_and_horizons_say_why_they_have_no_score(model, new):
    site = np.where(np.arange(len(new)) < 15, "Small", "Large")
    rows = evaluate(model, new.assign(site=site), ["site", "marker"], resamples=20).table
    rows = rows.set_index(["group", "metric"], verify_integrity=True).sort_index()
    assert rows.loc["site=Small"].value.isna().all()
    assert "fewer than 11" in rows.reason["all", "auroc_at_5"]
    assert rows.value["site=Large", "concordance"] == pytest.approx(
        ORACLES["concordance"](new[15:])
    )
    thirds = rows.xs("concordance", level=1).filter(like="marker=", axis=0)
    assert len(thirds) == 3 and thirds.patients.sum() == len(new)


def test_the_predictors_table_finds_the_shift_and_the_driver(model, new):
    found = evaluate(model, new.assign(marker=new.marker + 9), resamples=0).predictors()
    assert found["shift"].marker == pytest.approx(1, abs=0.2)
    assert found["mean"].marker == pytest.approx(new.marker.mean() + 9)
    assert found.share.noise == pytest.approx(new.noise.notna().mean())
    assert found.effect.marker > found.effect["stage=iii"] > found.effect.noise


def test_repeating_each_patients_row_narrows_no_interval(model, new):
    once = new.assign(patient_id=range(len(new)))
    widths = []
    for table in (once, pd.concat([once] * 4)):
        found = evaluate(model, table).score("auroc")
        widths.append(found.high - found.low)
    assert widths[1] == pytest.approx(widths[0], rel=0.01)


def test_times_in_another_unit_are_refused_or_remarked(model, new):
    with pytest.raises(DataError, match="horizon 365 is past the longest follow-up"):
        evaluate(model, new.assign(days=new.days / 365))
    assert "Check its unit" in evaluate(model, new.assign(days=new.days * 24)).remarks[-1]


def test_it_displays_labels_as_text(model, new):
    page = evaluate(model, new.assign(site="<script>"), "site", resamples=20)._repr_html_()
    assert "<script>" not in page and "&lt;script&gt;" in page and "<img" in page


def test_several_classes_have_a_row_each_and_their_mean():
    windows = presets.windows(sources.load("simulated", patients=0, stays=250), "intervention")
    model = Classifier().fit(windows.subset(np.arange(60)))
    rows = pd.DataFrame(evaluate(model, windows, resamples=0).rows(["auroc"])).set_index("group")
    each = metrics.roc_auc_score(
        windows.label, model.predict_proba(windows), multi_class="ovr", average=None
    )
    np.testing.assert_allclose(rows.value[["all", *windows.classes]], [each.mean(), *each])


def test_cross_validation_tests_each_patient_once_on_a_model_that_never_saw_her(new, asked):
    twice = pd.concat([new.assign(patient_id=range(len(new)))] * 2)
    cohort = Cohort.from_table(twice, **asked, ignore=["risk", "weight", "case"])
    found = cross_validate(Cox(), cohort, resamples=0)
    assert (sum(fit.test for fit in found.fits) == 1).all()
    assert not any(fit.model.has_seen(cohort.subset(fit.test)) for fit in found.fits)


@pytest.fixture(scope="module")
def no_signal():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "c"])
    table = table.assign(days=rng.exponential(500, 300), died=rng.random(300) < 0.8)
    cohort = Cohort.from_table(table, time="days", event="died", horizons=[HORIZON])
    return cross_validate(Cox(), cohort, resamples=50)


@pytest.mark.parametrize("metric", ["auroc", "auprc", "calibration_slope"])
def test_cross_validation_compares_risks_within_a_fold_alone(no_signal, metric):
    found = no_signal.score(metric)
    folds = [no_signal.fold(name).score(metric).value for name in no_signal.folds]
    assert found.value == pytest.approx(np.mean(folds))
    assert not (found - no_signal.seed(0).score(metric)).draws.any()


def test_a_small_group_of_folds_has_an_auroc_and_reasons_for_the_rest(no_signal):
    small = no_signal.where(np.arange(300) < 50)
    assert small.score("auroc").low < small.score("auroc").high
    assert "in one fold, fewer than 11" in small.score("calibration_slope").reason
    assert "fewer than 11" in no_signal.where(np.arange(300) < 12).score("auroc").reason
    assert no_signal.where(np.arange(300) < 0).score("auroc").reason


@pytest.mark.parametrize("longest_in_training", [120, np.inf])
@pytest.mark.parametrize("unit", [30.4, 7, 1 / 24])
def test_another_unit_of_time_is_warned_of(invented, asked, unit, longest_in_training):
    training = followed_for(invented(3000)[0], longest_in_training)
    model = Cox().fit(Cohort.from_table(training, **asked, horizons=[90]))
    new = invented(2000, seed=1)[0]
    with pytest.warns(UserWarning, match="Check its unit") as warned:
        found = evaluate(model, new.assign(days=new.days / unit), resamples=0)
    assert set(found.remarks) <= {str(each.message) for each in warned}


def followed_for(table, days):
    return table.assign(
        days=table.days.clip(upper=days), status=table.status.where(table.days <= days, "alive")
    )


def test_a_shorter_or_longer_study_raises_no_remark(invented, asked):
    long, short = invented(2000)[0], followed_for(invented(2000, seed=1)[0], 180)
    for training, new in [(long, short), (short, long)]:
        model = Cox().fit(Cohort.from_table(training, **asked, horizons=[90]))
        assert "unit" not in " ".join(evaluate(model, new, resamples=0).remarks)
    model = Cox().fit(breast.cohort("rotterdam"))
    assert "unit" not in " ".join(evaluate(model, breast.cohort("german"), resamples=0).remarks)


def test_scoring_the_training_patients_is_warned_of(invented, model):
    with pytest.warns(UserWarning, match="was fitted to"):
        evaluate(model, invented(1000)[0], resamples=0)
