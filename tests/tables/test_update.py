"""Updating a model at another site, against known truths and joint fits."""

import json
import sqlite3
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.base import clone

from ehrstudy import (
    Boosting,
    Budget,
    Classifier,
    Cohort,
    Cox,
    DataError,
    DeepSurvival,
    SplineHazard,
    load,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TIMES = {"time": "days", "event": "status", "outcome": "relapse", "competing": "death"}
TIMES |= {"horizons": [365, 100], "ignore": ["label"]}
LABEL = {"label": "label", "ignore": ["days", "status"]}
EFFECTS = np.array([0.5, -0.4, 0.3, 0.2, 0.2, 0, 0, 0])


def site(size, seed, rate=1.0, slope=1.0):
    """Simulated patients, and their true risks of the event by 365 days and of the label."""
    rng = np.random.default_rng(seed)
    x, sex = rng.normal(size=(size, len(EFFECTS))), rng.choice(["f", "m"], size)
    score = slope * (x @ EFFECTS + 0.4 * (sex == "m"))
    own, rival = rate * np.exp(score) / 2000, np.exp(0.3 * x[:, 1]) / 4000
    times = rng.exponential([1 / own, 1 / rival, np.full(size, 1500)])
    chance = special.expit(score + np.log(rate / 5))
    table = pd.DataFrame(50 + 10 * x).add_prefix("x").assign(sex=sex, days=times.min(axis=0))
    table["status"] = np.array(["relapse", "death", "alive"])[times.argmin(axis=0)]
    table["label"] = 1 * (rng.random(size) < chance)
    return table, {"days": own / (own + rival) * -np.expm1(-(own + rival) * 365), "label": chance}


def fit(model, table):
    question = LABEL if isinstance(model, Classifier) else TIMES
    return clone(model).fit(replace(Cohort.from_table(table, **question), public=True))


def beside_truth(model, **differences):
    table, truths = site(3000, 99, **differences)
    truth = truths["label" if isinstance(model, Classifier) else "days"]
    return model.predict_risk(table).to_numpy()[:, 0], truth


def error(model, **differences):
    return np.mean(np.subtract(*beside_truth(model, **differences)) ** 2)


@pytest.mark.parametrize("model", [Cox(), Classifier("lr")], ids=repr)
def test_a_chain_of_regressions_is_the_joint_fit(model):
    sites = [site(1000, seed)[0] for seed in range(3)]
    first, joint = fit(model, sites[0]), fit(model, pd.concat(sites, ignore_index=True))
    before = first.predict_risk(sites[0])
    chained = first.update(sites[1]).update(sites[2])
    found, expected = (each.summary().table.set_index("term")[:9] for each in (chained, joint))
    errors = np.log(expected.high / expected.low) / 3.92
    assert (abs(found.coefficient - expected.coefficient) < 0.5 * errors).all()
    # A strong effect's interval is a little wider, since it allows for the last site's slope too.
    widths = np.log(found.high / found.low) / 3.92 / errors
    assert widths[["x0", "x1"]].between(1, 1.2).all()
    np.testing.assert_allclose(widths.drop(["x0", "x1"]), 1, rtol=0.08)
    pd.testing.assert_frame_equal(first.predict_risk(sites[0]), before)


@pytest.mark.parametrize("model", [SplineHazard(), Classifier(), DeepSurvival()], ids=repr)
def test_a_chain_of_spline_fits_comes_near_the_joint_fit(model):
    errors = []
    for draw in range(1 if isinstance(model, DeepSurvival) else 4):
        sites = [site(600, 10 * draw + seed)[0] for seed in range(3)]
        first, joint = fit(model, sites[0]), fit(model, pd.concat(sites, ignore_index=True))
        errors.append(list(map(error, (first, first.update(sites[1]).update(sites[2]), joint))))
    alone, chained, joint = np.mean(errors, axis=0)
    assert (alone - chained) / (alone - joint) > 0.7


@pytest.mark.parametrize(
    "model", [Cox(), SplineHazard(), Boosting(), Classifier(), Classifier("boosting")], ids=repr
)
def test_a_site_with_a_third_of_the_rate_and_100_events_is_calibrated(model):
    first = fit(model, site(3000, 0)[0])
    updates = [first.update(site(1350, seed, rate=1 / 3)[0]) for seed in range(1, 9)]
    ratios = [np.divide(*np.mean(beside_truth(it, rate=1 / 3), axis=1)) for it in updates]
    assert np.divide(*np.mean(beside_truth(first, rate=1 / 3), axis=1)) > 2
    assert 0.9 < np.mean(ratios) < 1.1


def test_a_model_that_is_too_extreme_for_a_site_is_flattened():
    first = fit(Cox(), site(30_000, 0)[0])
    updated = first.update(site(2500, 1, slope=0.5)[0])
    assert error(updated, slope=0.5) < error(first, slope=0.5) / 8


@pytest.mark.parametrize("epsilon", [None, 1])
@pytest.mark.parametrize("model", [Cox(), Classifier("lr")], ids=repr)
def test_a_model_that_is_right_is_not_harmed(model, epsilon):
    """The loss is in scaled Brier score, in which chance alone costs a fresh fit about 0.02."""
    right = fit(model, site(40_000, 0)[0])
    updates = [right.update(site(600, seed)[0], epsilon) for seed in range(1, 9)]
    assert (np.mean(list(map(error, updates))) - error(right)) / 0.15 < 0.002


@pytest.mark.parametrize("model", [Classifier(epsilon=1), DeepSurvival(epsilon=1)], ids=repr)
def test_private_updates_move_the_coefficients_and_can_be_exported(model, tmp_path):
    first = chained = fit(model, site(1200, 0)[0])
    for seed in (1, 2):
        chained = chained.update(site(3000, seed)[0], epsilon=1)
    assert error(chained) < error(first) / 2
    assert chained.correction_.reads_inputs
    assert all(step.statement.epsilon <= 1 for step in chained.steps_)
    assert not chained.statement.guarantees  # the first fit's noise was seeded

    chained.export(tmp_path / "model.sql")
    with sqlite3.connect(":memory:") as database:
        (table := site(100, 5)[0]).to_sql("patients", database)
        risks = pd.read_sql((tmp_path / "model.sql").read_text(), database)
    np.testing.assert_allclose(
        risks.iloc[:, -1], chained.predict_risk(table).iloc[:, -1], atol=1e-5
    )


def test_all_that_an_updated_model_says_agrees_with_its_risks(tmp_path):
    table = site(50, 5)[0]
    fit(SplineHazard(), site(2000, 0)[0]).update(site(2000, 1, rate=0.3)[0]).save(tmp_path / "new")
    model = load(tmp_path / "new")
    risk, interval = model.predict_risk(table)[365], model.risk_interval(table)
    np.testing.assert_allclose(interval.risk, risk, rtol=1e-5)
    assert ((interval.low < risk) & (risk < interval.high) & (interval.high < 3 * risk)).all()
    np.testing.assert_allclose(model.contributions(table).sum(axis=1), risk, rtol=1e-4)
    curves = model.survival_curves(table, [0, 30, 100, 200, 365, 1000, 2000])
    np.testing.assert_allclose(1 - curves[365], risk, rtol=1e-5)
    assert (curves.diff(axis=1).iloc[:, 1:] <= 0).all(axis=None)
    assert "updated once" in model.about()


@pytest.fixture
def folders(command, tmp_path):
    for seed in range(3):
        site(2500, seed)[0].drop(columns=["days", "status"]).to_csv(
            tmp_path / f"{seed}.csv", index=False
        )
    command("fit", tmp_path / "0.csv", "--label", "label", "--epsilon", 1, "--out", tmp_path / "a")
    return tmp_path


def test_the_statement_lists_every_step_and_is_private_only_if_all_are(folders, command):
    said = command(
        "update", folders / "a", folders / "1.csv", "--epsilon", 2, "--out", folders / "b"
    )
    assert "Every step is private" in said
    (entry,) = Budget(data=folders / "1.csv").entries().values()
    assert (
        entry.what == "update of lr" and 1.9 < Budget(data=folders / "1.csv").spent().epsilon <= 2
    )
    assert len(Budget(data=folders / "0.csv").entries()) == 1
    page = (folders / "b/privacy.md").read_text()
    assert "Every step of this model is differentially private" in page
    assert page.count("Every step that read the patients") == 2
    assert 2 < load(folders / "b").statement.epsilon < 3

    said = command("update", folders / "b", folders / "2.csv", "--out", folders / "c")
    page = (folders / "c/privacy.md").read_text()
    assert "no privacy guarantee" in said and "**This model has no privacy guarantee**" in page
    assert page.count("| about 2,") == 3 and load(folders / "c").statement is None
    assert not (folders / "c").stat().st_mode & 0o077
    assert json.loads((folders / "c/model.json").read_text())["model"]["steps"][1]["statement"]


def test_no_output_is_overwritten_and_no_budget_is_passed(folders, command):
    update = "update", folders / "a", folders / "1.csv", "--epsilon", 1
    assert "exists already" in command(*update, "--out", folders / "a", fails=True)
    assert "outside" in command(*update, "--out", folders / "a/b", fails=True)
    assert "past the budget" in command(
        *update, "--budget", 0.5, "--out", folders / "b", fails=True
    )
    assert not (folders / "b").exists() and not Budget(data=folders / "1.csv").entries()


def refuted_epsilon(tmp_path, epsilon, **asked):
    """A canary audit from file to folder. Each canary has a level of her own, in many rows."""
    tags = [f"tag {number}" for number in range(100)]
    first = site(3000, 0)[0].assign(tag=np.resize(tags, 3000), who=range(3000))
    model = Classifier("lr").fit(first, **LABEL | {"ignore": ["days", "status", "who"]})
    planted = np.random.default_rng(0).permutation(100) < 50
    others = site(12_000, 1)[0].assign(tag="other", who=range(12_000))
    canaries = others[:100].assign(tag=tags, label=1, who=tags)[planted]
    pd.concat([others, *[canaries] * 100]).to_csv(tmp_path / "site.csv", index=False)
    model.update(tmp_path / "site.csv", epsilon, **asked).save(tmp_path / "new")
    new = load(tmp_path / "new")
    moved = pd.Series(new.correction_.linear[0, -len(new.codes_) :], new.codes_)
    guessed = stats.rankdata(moved[[f"tag={tag}" for tag in tags]], "ordinal") > 50
    right = (guessed == planted).sum()
    return special.logit(stats.beta.ppf(0.001, right, 100 - right + 1))


def test_canaries_do_not_refute_the_epsilon_of_an_update(tmp_path):
    assert refuted_epsilon(tmp_path, 1, id="who") < 1


def test_the_audit_catches_a_guarantee_for_rows_and_not_patients(tmp_path):
    assert refuted_epsilon(tmp_path, 1, schema={"who": "category"}) > 1


FAULTS = {
    "The column x2 is missing": lambda table: table.drop(columns="x2"),
    "x0 lie far from": lambda table: table.assign(x0=table.x0 * 18),
    "x1 lie far from": lambda table: table.assign(x1=table.x1 / 18),
    "too few": lambda table: table.assign(
        status=table.status.replace("relapse", "alive").mask(table.index < 3, "relapse")
    ),
    "status": lambda table: table.assign(status=table.status.replace("relapse", "stroke")),
    "horizon 365 is past": lambda table: table.assign(days=table.days / 365),
    "same unit|before next to|entry": lambda table: table.assign(days=table.days * 24),
}


@pytest.mark.parametrize("epsilon", [None, 2])
@pytest.mark.parametrize("cause", FAULTS)
def test_bad_input_is_refused_with_its_cause(cause, epsilon):
    model = fit(Cox(), site(2000, 0)[0])
    with pytest.raises(DataError, match=cause):
        model.update(FAULTS[cause](site(4000, 1)[0]), epsilon)


def test_a_private_update_refuses_a_handful_of_patients():
    model = fit(Classifier(), site(2000, 0)[0])
    with pytest.raises(DataError, match="too few patients for an update"):
        model.update(site(15, 1)[0], epsilon=1)
    assert len(model.update(site(150, 1)[0], epsilon=1).steps_) == 2


def fading(size, seed):
    """Simulated patients whose predictor matters until time 1 and not after, with true risks."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    early, late = rng.exponential(8 * np.exp(-x)), 1 + rng.exponential(8, size)
    time = np.where(early < 1, early, late)
    table = pd.DataFrame({"x": x, "time": time.clip(max=8), "event": time < 8})
    return table, -np.expm1(-np.exp(x) / 8)


def test_the_slope_is_corrected_at_the_horizon_although_effects_fade():
    model = Cox().fit(fading(4000, 0)[0], time="time", event="event", horizons=1)
    updated, (new, truth) = model.update(fading(4000, 1)[0]), fading(4000, 2)
    errors = [np.abs(each.predict(new) - truth).mean() for each in (model, updated)]
    assert errors[1] < errors[0] / 2
    assert (np.diff(updated.survival_curves(new[:50])) <= 1e-12).all()


def test_the_same_patients_or_another_kind_of_outcome_are_refused():
    (first, _), (second, _) = site(1000, 0), site(1000, 1)
    updated = fit(Cox(), first).update(second)
    for table in first, second:
        with pytest.raises(DataError, match="count them twice"):
            updated.update(table)
    with pytest.raises(DataError, match="same kind of outcome"):
        updated.update(Cohort.from_table(site(500, 2)[0], **LABEL))


def test_a_site_may_round_its_times_more_coarsely_than_the_first():
    model, (table, _) = fit(SplineHazard(), site(1500, 0)[0]), site(1500, 1)
    rounded = model.update(table.assign(days=100 * np.ceil(table.days / 100)))
    predicted, truth = beside_truth(rounded)
    assert predicted.mean() == pytest.approx(truth.mean(), rel=0.2)
    assert error(rounded) < 2 * error(model)


def test_a_category_that_is_spelled_differently_is_refused():
    model, (table, _) = fit(Cox(), site(600, 0)[0]), site(600, 1)
    with pytest.raises(DataError, match="sex has none of the model's levels"):
        model.update(table.assign(sex=table.sex.map({"f": 0, "m": 1})))


def test_after_a_private_update_a_model_cannot_say_that_patients_are_new():
    first, second = site(2000, 0)[0], site(2000, 1)[0]
    model = fit(Cox(), first)
    cohorts = [Cohort.from_table(table, **TIMES) for table in (first, second)]
    updated = model.update(replace(cohorts[1], public=True), epsilon=3)
    assert [model.has_seen(cohort) for cohort in cohorts] == [True, False]
    assert [updated.has_seen(cohort) for cohort in cohorts] == [True, None]


def test_intervals_allow_for_the_slope_that_an_update_finds():
    first, covered = fit(Cox(), site(4000, 0)[0]), []
    for seed in range(1, 21):
        terms = first.update(site(1000, seed, slope=0.5)[0]).summary().table.set_index("term")
        covered.append(terms.low["x0"] < np.exp(0.5 * EFFECTS[0] / 10) < terms.high["x0"])
    assert sum(covered) >= 15
