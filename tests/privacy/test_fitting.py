"""Classifiers through the public `fit`, and the audit of it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

from ehrprep import presets
from ehrprep.cohorts.design import Known
from ehrprep.cohorts.scorable import scorable_splits
from ehrprep.errors import DataError, Unsupported
from ehrstudy.classifiers import Classifier, Recipe, default_recipe, paper_level
from ehrstudy.classifiers.calibration import Line, Predicted
from ehrstudy.classifiers.networks import GRUD
from ehrstudy.classifiers.summaries import summarise
from ehrstudy.estimator.population import Population
from ehrstudy.evaluation import cross_validate
from ehrstudy.privacy import Ledger, tf_privacy
from ehrstudy.privacy.sums import Sums
from ehrstudy.training import Layers, as_tensors, loop, step
from tools.chapter import definitions


def fit(windows, recipe):
    return Classifier(recipe=recipe).fit(windows)


def test_default_logistic_regression_equals_scikit_learn(cohort):
    model = fit(cohort, default_recipe("lr"))
    design = model.design(cohort)[:, :-1].astype(float)
    oracle = LogisticRegression(C=1 / (model.ridge * len(design)), tol=1e-8, max_iter=2000)
    expected = oracle.fit(design, cohort.label).predict_proba(design)
    np.testing.assert_allclose(model.predict_proba(cohort), expected, atol=2e-3)


def test_grud_follows_its_equations():
    rng, network = np.random.default_rng(0), GRUD(4, 6, 0, 2, units=3)
    w = {name: rng.normal(size=value.shape) for name, value in network.initial_weights(rng).items()}
    hours = np.hstack([rng.normal(size=(4, 2)), rng.integers(2, size=(4, 2)), rng.random((4, 2))])
    state = np.zeros(3)
    for value, mask, gap in hours.reshape(4, 3, 2):
        kept = np.exp(-np.maximum(0, w["value_decay"] * gap + w["value_decay_bias"]))
        state = state * np.exp(-np.maximum(0, gap @ w["state_decay"] + w["state_decay_bias"]))
        x = np.r_[np.where(mask, value, kept * value), mask] @ w["gates"] + w["gates_bias"]
        h = state @ w["recurrent"]
        keep, reset = special.expit(x[:6] + h[:6]).reshape(2, 3)
        state = keep * state + (1 - keep) * np.tanh(x[6:] + reset * h[6:])
    data = as_tensors({"hours": hours, "first": np.zeros(1, np.int32)})
    found = network.hidden(Layers(as_tensors(w)), data, np.zeros((1, 1), np.int32))
    np.testing.assert_allclose(found[0, 0], state, atol=1e-5)


def test_summaries_depend_on_one_window_alone(cohort):
    some = np.arange(len(cohort.label)) % 7 == 0
    part, whole = (c.select(c.variables, c.static_names) for c in (cohort.subset(some), cohort))
    np.testing.assert_array_equal(summarise(part), summarise(whole)[some])


def test_measured_noise_is_the_accounted_noise(cohort):
    """With all inputs zero, every weight but the intercept is noise alone."""
    blank = replace(cohort, hours=np.zeros_like(cohort.hours))
    model = fit(blank, Recipe("lr", 5, 1.0, 50, momentum=0.0, clip=3.0, epsilon=2.0))
    charge = model.statement.charges[-1]
    expected = charge.noise * charge.clip * np.sqrt(charge.steps) / 50
    assert model.weights_["output"].std() == pytest.approx(expected, rel=0.05)
    assert 1.97 < model.statement.epsilon <= 2.0


def test_a_private_model_depends_on_patients_only_through_its_queries(cohort, monkeypatch):
    """Make every query answer the same whatever it is asked: two cohorts give one model."""

    def deaf(total, clip, noise, draws):
        answer = [800, 0, 0] if total.shape == (3,) else 800  # three votes on the records
        return noisy_sum(
            tf_privacy.tf.nest.map_structure(lambda x: 0 * x + answer, total), clip, noise, draws
        )

    noisy_sum = tf_privacy.noisy_sum
    monkeypatch.setattr(tf_privacy, "noisy_sum", deaf)
    monkeypatch.setattr(step, "_graph", step._graph.__wrapped__)  # keep it out of the cache
    other = replace(cohort, hours=5 * cohort.hours[::-1], label=1 - cohort.label)
    recipe = default_recipe("lr", 1.0)
    first = fit(cohort, recipe)
    second = fit(other.subset(np.arange(500)), recipe)
    assert (first.recipe_, first.statement) == (second.recipe_, second.statement)
    for name in first.weights_:
        np.testing.assert_array_equal(first.weights_[name], second.weights_[name])


def test_a_users_fits_differ_and_test_outcomes_are_never_read(cohort):
    train, recipe = np.arange(len(cohort.label)) < 700, default_recipe("lr", 1.0)
    scrambled = replace(cohort, label=np.where(train, cohort.label, 1 - cohort.label))
    same = [fit(each.subset(train), recipe).predict_proba(each) for each in (cohort, scrambled)]
    np.testing.assert_array_equal(*same)
    own = replace(cohort, public=False)
    first, second = (fit(own.subset(train), recipe) for _ in range(2))
    assert not first.statement.seeded
    assert not np.allclose(first.predict_proba(own), second.predict_proba(own), atol=1e-3)


def test_recalibration_undoes_a_known_distortion():
    rng, size = np.random.default_rng(0), 100_000
    logit = rng.normal(-2.5, 1.5, size)
    rows = Predicted((logit - 1) / 1.4, rng.random(size) < special.expit(logit), np.ones(size))
    design = SimpleNamespace(patients=range(size), patient=np.arange(size), rows=size, row_cap=1)
    line = Line.of(rows, design, Sums(size, Ledger(True, 0)), 0.5, None, False, False)
    found = line.applied({"output": np.ones(1), "intercept": np.zeros(1)}, ())
    assert (*found["intercept"], *found["output"]) == pytest.approx((1.0, 1.4), abs=0.1)


def test_bad_requests_name_their_cause(cohort):
    with pytest.raises(Unsupported, match="no events"):
        fit(cohort.subset(cohort.label == 0), default_recipe("lr"))
    with pytest.raises(ValueError, match="either"):
        Recipe("lr", 1, 0.1, clip=1.0, noise=1.0, epsilon=1.0)
    with pytest.raises(ValueError, match="early"):
        default_recipe("grud").but(epsilon=1.0)
    model = fit(cohort, default_recipe("lr"))
    with pytest.raises(DataError, match="other hours"):
        model.predict_proba(replace(cohort, length=6))


def test_the_default_recipe_takes_several_windows_a_patient(stays):
    windows = presets.windows(stays, "intervention")
    model = fit(windows.subset(np.arange(40)), default_recipe("lr", 8.0).but(epochs=1))
    assert model.statement.epsilon <= 8.0
    assert model.predict_proba(windows.subset(np.arange(len(windows.patients)) < 3)).shape[1] == 4


def test_pooled_predictions_line_up_with_their_patients(cohort):
    periods, told = scorable_splits(cohort, 4), cohort.static.copy()
    told[:, 0] = 5 * cohort.label
    found = cross_validate(Classifier(), replace(cohort, static=told), periods, range(2))
    assert found.folds == list(periods) and found.risks.shape[0] == 2
    assert found.score("auroc").value > 0.999
    assert set(cohort.patients.period[found.tested]) == set(periods)


def test_lower_bound_matches_the_binomial_without_delta():
    """All of 100 guesses right has probability q ** 100."""
    lower_bound = definitions("privacy_causes").lower_bound
    assert lower_bound(100, 100, 100, delta=0) == pytest.approx(special.logit(0.05**0.01))
    assert lower_bound(100, 100, 100) < lower_bound(100, 100, 100, delta=0)
    assert lower_bound(100, 100, 50) == 0


@pytest.mark.parametrize("broken", [None, "noise", "clipping"])
def test_the_audit_catches_a_broken_mechanism_and_no_other(cohort, monkeypatch, broken):
    if broken == "noise":
        monkeypatch.setattr(
            loop, "standard_normal", lambda _, __, width, room: np.zeros((room, width), np.float32)
        )
    if broken == "clipping":
        clipped_sum = step.clipped_sum
        monkeypatch.setattr(step, "clipped_sum", lambda *given: clipped_sum(*given[:3], 1e9))
        monkeypatch.setattr(step, "_graph", step._graph.__wrapped__)
    recipe = paper_level("lr", "high", summary=True).but(noise=None, epsilon=1.0, epochs=10)
    found = definitions("privacy_causes").audit(cohort, recipe, canaries=600, seed=0)
    assert (found.lower_bound > found.accounted) == bool(broken)


def test_a_selection_keeps_each_windows_hours_and_no_others(stays):
    windows = presets.windows(stays, "intervention")
    windows = windows.subset(np.arange(len(windows.patients)) % 50 == 0)
    names, width = windows.variables[::-2], len(windows.variables)
    columns = [block * width + windows.variables.index(n) for block in range(3) for n in names]
    chosen, hours = windows.select(names, windows.static_names), np.arange(windows.length)
    covered = windows.first[:, None] + hours
    expected = windows.hours[covered][..., columns]
    np.testing.assert_array_equal(chosen.hours[chosen.first[:, None] + hours], expected)
    assert len(chosen.hours) == len(np.unique(covered)) < len(windows.hours)


@pytest.mark.parametrize("model", ["lr", "grud"])
def test_fitting_and_predicting_leave_the_cohort_as_it_was(cohort, model):
    before = cohort.hours.copy(), cohort.static.copy()
    Classifier(model, epsilon=1).fit(cohort).predict_proba(cohort)
    np.testing.assert_equal((cohort.hours, cohort.static), before)


def test_a_private_model_accepts_its_own_patients_when_a_flag_has_next_to_no_spread():
    """Quantiles with noise added can give a rare flag a tiny spread, and its mean is then cut."""
    values = np.where(np.arange(2000) % 5 == 0, 2.0, -0.5)[:, None]
    known = Known(("smoker",), np.ones(1, bool), values, sparse.csr_matrix((2000, 0)))
    cut = Population(winsorised=True).having([1], [-0.48], [0.004], [0.03])
    assert cut.shifted(known, units=True) == []
    with pytest.raises(DataError, match="lie far from"):
        cut.shifted(known._replace(values=values + 2.5), units=True)
