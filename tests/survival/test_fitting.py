from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import integrate, stats

from ehrprep.errors import Unsupported
from ehrprep.months import monthly_rows
from ehrprep.records import MONTH
from ehrprep.sources.simulator import true_risk
from ehrstudy import DeepSurvival
from ehrstudy.survival.config import PAPER, Config
from ehrstudy.survival.deep.generative import Posterior
from ehrstudy.survival.deep.weibull_risk import WeibullRisk


@pytest.fixture(scope="module")
def as_printed(months, split):
    config = PAPER.shortened(150).but(latents=4, history=True, checks=3)
    return DeepSurvival(config, early_stopping=True).fit(months.subset(split.development))


@pytest.fixture(params=["model", "as_printed"])
def either(request):
    return request.getfixturevalue(request.param)


def test_known_risks_are_recovered(months, split, model):
    rows = months.headline[split.test]
    risk, truth = (
        model.infer(months.at(rows)).risk(5, competing=False)[:, 0],
        true_risk(months, 5, rows),
    )
    assert risk.mean() / truth.mean() == pytest.approx(1, abs=0.15)
    assert stats.spearmanr(risk, truth).statistic > 0.8


@pytest.mark.parametrize("unit", [12, 365.25], ids=["months", "days"])
def test_the_unit_of_time_does_not_matter(months, split, small, model, unit):
    other = replace(months, duration=months.duration * np.float32(unit))
    found = DeepSurvival(small, horizons=5 * unit).fit(other.subset(split.development))
    np.testing.assert_allclose(found.predict(other), model.predict(months), rtol=0.02)


def test_drawing_rows_inversely_to_record_length_inflates_risk(months, split, small):
    plain = small.but(headline_share=0.0, recalibrate=False, evidence=False, members=1)
    equal, by_length = (
        DeepSurvival(plain.but(by_length=flag))
        .fit(months.subset(split.development))
        .predict(months)
        .mean()
        for flag in (False, True)
    )
    assert by_length > 1.1 * equal


def test_the_papers_inference_learns_and_keeps_its_best_weights(months, split, as_printed):
    steps, losses = zip(*as_printed.history_, strict=True)
    rows = months.headline[split.validation]
    predictive = as_printed.infer(months.at(rows))
    assert steps == (50, 100, 150)
    assert min(losses) < losses[-1]
    truth = true_risk(months, 5, rows)
    assert stats.spearmanr(predictive.risk(5)[:, 0], truth).statistic > 0.2
    kept = -predictive.log_likelihood(months.duration[rows], months.event[rows]).mean()
    assert kept == pytest.approx(min(losses), rel=1e-5)
    values = months.snapshot(rows).values
    assert np.nanmean(abs(predictive.values() - values)) < np.nanmean(abs(values))


def test_scrambled_outcomes_give_the_same_predictions(months, either):
    rng, rows = np.random.default_rng(0), months.headline[:300]
    scrambled = {
        name: rng.permutation(getattr(months, name)) for name in ("duration", "event", "died")
    }
    found = either.predict(replace(months, **scrambled).at(rows))
    np.testing.assert_array_equal(found, either.predict(months.at(rows)))


def test_test_patients_outcomes_do_not_reach_the_fit(months, split, small, model):
    flipped = replace(months, event=months.event ^ split.test[months.patient])
    found = DeepSurvival(small).fit(flipped.subset(split.development))
    np.testing.assert_allclose(found.predict(months), model.predict(months), rtol=1e-5)


def test_a_prediction_does_not_depend_on_the_other_rows(months, either):
    rows = months.headline[:300]
    found = either.predict(months.at(rows[11::2]))
    np.testing.assert_allclose(found, either.predict(months.at(rows))[11::2], rtol=1e-4)


def test_nothing_after_the_prediction_time_moves_a_prediction(outpatients, months, model):
    moment = months.patients.origin + months.month[months.headline] * MONTH
    moment = moment.set_axis(months.patients.patient_id).reindex(outpatients.patients.patient_id)
    events = outpatients.query("SELECT * FROM events")
    later = events.time > moment.to_numpy()[events.patient]
    events.loc[later, "value"] *= np.float32(1.5)
    events.loc[later & (events.kind == "medication"), "code"] = "a drug of the future"
    changed = monthly_rows(replace(outpatients, events=pa.Table.from_pandas(events)))
    np.testing.assert_array_equal(model.predict(changed), model.predict(months))
    last = months.starts[1:] - 1
    assert not np.allclose(model.predict(changed.at(last)), model.predict(months.at(last)))


def test_hidden_values_are_filled_in_better_than_by_medians(months, split, model):
    tested, errors = months.subset(split.test), []
    for column, name in enumerate(model.variables_):
        values = model.encode(tested).known().values[:, column]
        filled = model.infer(tested.without(name)).values()[:, column]
        errors.append([np.nansum(abs(each - values)) for each in (filled, np.nanmedian(values))])
    ours, medians = np.sum(errors, axis=0)
    assert ours < medians


@pytest.mark.parametrize("log_hazard", [-1.0, 2.0, 4.0])
def test_incidence_and_likelihood_equal_those_of_two_weibulls(model, log_hazard):
    shapes = np.array([1.4, 1.9], np.float32)
    weights = {"weibull.bias": np.float32([0, 0.5]), "weibull.shape": np.log(shapes)}
    mean = np.float32([[[log_hazard, 0, 0]]])
    predictive = WeibullRisk(model.config_, weights, None)
    vars(predictive)["q"] = Posterior(mean, 0 * mean)
    scales = 10 * np.exp((3 - log_hazard - weights["weibull.bias"]) / shapes)
    event, death = (stats.weibull_min(k, scale=s) for k, s in zip(shapes, scales, strict=True))
    first = integrate.quad(lambda t: event.pdf(t) * death.sf(t), 0, 7)[0]
    assert predictive.risk(7).item() == pytest.approx(first, rel=2e-3)
    assert predictive.risk(7, competing=False).item() == pytest.approx(event.cdf(7), rel=1e-4)
    found = predictive.log_likelihood(np.array([7.0]), np.array([True]))
    assert found.item() == pytest.approx(event.logpdf(7), rel=1e-4)


def test_risk_rises_with_the_horizon_and_lies_in_its_interval(months, model):
    predictive = model.infer(months)
    risk, (low, high) = predictive.risk([1, 5, 10]), predictive.risk_interval(5)
    assert (np.diff(risk) > 0).all()
    assert ((low < risk[:, 1]) & (risk[:, 1] < high)).all()
    with pytest.raises(ValueError, match="Horizons must be positive"):
        predictive.risk(0)


def test_recalibration_matches_the_training_patients_events(months, split, small):
    config = small.but(evidence=False, members=1)
    model = DeepSurvival(config).fit(months.subset(split.development))
    rows = months.headline[split.development]
    years = months.duration[rows]
    expected = model.infer(months.at(rows)).cumulative_hazards(np.minimum(years, 5)).sum(axis=0)
    observed = [ended[rows][years <= 5].sum() for ended in (months.event, months.died)]
    np.testing.assert_allclose(expected, observed, rtol=0.02)


def test_a_cohort_with_no_events_is_refused(months):
    with pytest.raises(Unsupported, match="no events"):
        DeepSurvival().fit(months.subset(~months.event[months.headline]))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"depth": 0}, "depth must be positive"),
        ({"kinds": ["labs"]}, "Unknown data types"),
        ({"anchored": True, "latents": 2}, "at least 3 latents"),
        ({"recalibrate": True}, "needs an anchored hazard"),
    ],
)
def test_a_bad_configuration_names_its_cause(changes, cause):
    with pytest.raises(ValueError, match=cause):
        Config(**changes)
