"""What a table's status means: it is said, and where it is in doubt the table is refused."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ehrstudy import Classifier, Cohort, Cox, DataError, DeepSurvival, evaluate, load

TIMED = {"time": "years", "event": "status", "horizons": [5]}
EXACT_AND_PRIVATE = pytest.mark.parametrize("epsilon", [None, 1.0], ids=["exact", "private"])


def patients(size=4000, rate=0.05, follow_up=8.0, seed=0):
    """Simulated patients whose status is 0 (censored), 1 (the event) or 2 (a competing one)."""
    rng = np.random.default_rng(seed)
    marker = rng.normal(size=size)
    own, other = rng.exponential(np.exp(-0.7 * marker) / rate), rng.exponential(25, size)
    times = np.array([rng.uniform(0.4, 1, size) * follow_up, own, other])
    return pd.DataFrame({"years": times.min(axis=0), "status": times.argmin(axis=0), "x": marker})


def two_valued(**settings):
    table = patients(**settings)
    return table.assign(status=(table.status == 1).astype(int))


def fit(table, epsilon=None, kind=Classifier, **question):
    """Marking the simulated patients as public seeds a private fit's noise."""
    cohort = replace(Cohort.from_table(table, **question), public=True)
    return kind(epsilon=epsilon).fit(cohort)


@EXACT_AND_PRIVATE
@pytest.mark.parametrize("size", [500, 4000])
def test_a_status_of_1_and_2_needs_its_outcome(epsilon, size):
    table = two_valued(size=size, rate=0.006)
    with pytest.raises(DataError, match="as outcome"):
        fit(table.assign(status=table.status + 1), epsilon, **TIMED)


@EXACT_AND_PRIVATE
def test_a_status_of_1_and_2_is_read_with_its_outcome(epsilon):
    table = two_valued()
    model = fit(table.assign(status=table.status + 1), epsilon, **TIMED, outcome=2)
    assert "In the column status, 2 is the event; 1 means censored." in model.reading_.lines()
    expected = fit(table, **TIMED).predict_risk(table).mean()
    assert model.predict_risk(table).mean().item() == pytest.approx(expected.item(), rel=0.1)


def test_a_private_evaluation_refuses_a_status_of_1_and_2():
    table = two_valued(rate=0.006)
    with pytest.raises(DataError, match="as outcome"):
        evaluate(fit(table, **TIMED), table.assign(status=table.status + 1), epsilon=1)


@EXACT_AND_PRIVATE
@pytest.mark.parametrize("named", [{}, {"outcome": 1}], ids=["no outcome", "outcome"])
def test_each_of_several_other_values_must_be_named(epsilon, named):
    with pytest.raises(DataError, match=r"competing.*censored"):
        fit(patients(), epsilon, **TIMED, **named)


@EXACT_AND_PRIVATE
def test_named_values_compete_or_are_censored(epsilon):
    table = patients()
    competing, censored = (
        fit(table, epsilon, **TIMED, outcome=1, **named)
        for named in ({"competing": 2}, {"censored": [0, 2]})
    )
    assert "2 is a competing event; 0 means censored" in competing.reading_.statements[0]
    assert "1 is the event; 0 or 2 means censored" in censored.reading_.statements[0]


@pytest.mark.parametrize("kind", [Classifier, DeepSurvival])
@pytest.mark.parametrize("size", [300, 4000])
def test_a_private_fit_refuses_a_horizon_past_follow_up(kind, size):
    with pytest.raises(DataError, match="horizon 5 is past"):
        fit(two_valued(size=size, follow_up=3), 1.0, kind, **TIMED)


def test_a_private_model_predicts_within_the_follow_up_that_its_counts_show():
    table = two_valued(follow_up=3)
    model = fit(table, 1.0, DeepSurvival, **TIMED | {"horizons": [1.5]})
    assert 1.5 < model.population_.follow_up <= 3
    with pytest.raises(DataError, match="horizon 4 is past"):
        model.predict_risk(table, [4])


@pytest.mark.parametrize("name", ["CNSR", "censored", "is_alive", "OS_CENS", "EventFree"])
def test_a_status_whose_name_says_the_opposite_needs_its_outcome(name):
    table = two_valued(size=600)
    flipped = table.assign(**{name: 1 - table.status}).drop(columns="status")
    with pytest.raises(DataError, match="as outcome"):
        Cohort.from_table(flipped, time="years", event=name)
    risks = Cox().fit(flipped, time="years", event=name, outcome=0).predict(table)
    np.testing.assert_allclose(risks, Cox().fit(table, time="years", event="status").predict(table))


@pytest.mark.parametrize("word", ["Unknown", "?", "Not recorded", "lost to follow-up"])
def test_an_unknown_label_is_missing_and_counted(word):
    table = two_valued(size=600).drop(columns="years")
    status = table.status.map({0: "Alive", 1: "Dead"}).mask(table.index < 100, word)
    with pytest.warns(UserWarning, match=r"Rows left out: 100 \(no value of status\)"):
        model = fit(table.assign(status=status), label="status", outcome="dead")
    expected = fit(table[100:], label="status").predict_risk(table)
    np.testing.assert_allclose(model.predict_risk(table), expected)


def test_a_labels_other_values_mean_no_and_are_listed():
    table = (
        patients(600).drop(columns="years").replace({"status": {0: "home", 1: "died", 2: "ward"}})
    )
    table.loc[0, "status"] = "Jane Doe"
    lines = fit(table, label="status", outcome="died").reading_.lines()
    assert lines[1].endswith("died is the event; home or ward or any other value means no event.")


@EXACT_AND_PRIVATE
def test_a_status_that_is_1_or_empty_is_refused_with_a_remedy_that_works(epsilon):
    table = two_valued()
    emptied = table.assign(status=table.status.where(table.status == 1))
    with pytest.raises(DataError, match=r"give '\(missing\)' as censored"):
        fit(emptied, epsilon, **TIMED)
    risks = fit(emptied, epsilon, **TIMED, censored="(missing)").predict_risk(table)
    assert abs(risks - fit(table, **TIMED).predict_risk(table)).mean().item() < 0.04


@pytest.mark.parametrize("question", [TIMED, {"label": "status", "ignore": "years"}])
@pytest.mark.parametrize("epsilon", [None, 1.0], ids=["exact", "private"])
def test_a_second_sites_new_status_is_refused_until_it_is_named(question, epsilon):
    table = two_valued(rate=0.1).replace({"status": {0: "Alive", 1: "Dead"}})
    model = fit(table, **question, outcome="Dead")
    site = table.assign(
        status=table.status.mask((table.status == "Dead") & (table.x > 0), "Deceased")
    )
    for data in (site, Cohort.from_table(site, **question, outcome="Dead")):
        with pytest.raises(DataError, match="not understood"):
            evaluate(model, data, epsilon=epsilon)
    named = Cohort.from_table(site, **question, outcome=["Dead", "Deceased"])
    ratio = evaluate(model, named, resamples=0).score("expected_over_observed").value
    assert ratio == pytest.approx(1, abs=0.05)


def test_the_command_refuses_1_and_2_for_0_and_1_until_they_are_named(command, tmp_path):
    table = two_valued(size=600)
    fit(table, **TIMED, outcome=1).save(tmp_path / "model")
    table.assign(status=table.status + 1).to_csv(tmp_path / "site.csv", index=False)
    scored = ["evaluate", tmp_path / "model", tmp_path / "site.csv", "--out", tmp_path / "report"]
    assert "not understood" in command(*scored, fails=True)
    assert "2 is the event; 1 means censored" in command(*scored, "--outcome", 2)


@pytest.mark.parametrize("private", [[], ["--epsilon", 3]], ids=["exact", "private"])
def test_every_command_says_what_it_understood(command, tmp_path, private):
    table = patients(3000).replace({"status": {0: "alive", 1: "relapse", 2: "death"}})
    table = table.assign(x=(50 + 10 * table.x).round().map("{:.0f}%".format))
    table.loc[:399, "status"] = None
    table.to_csv(data := tmp_path / "cohort.csv", index=False)
    asked = ["--time", "years", "--event", "status", "--horizons", 5]
    asked += ["--outcome", "relapse", "--competing", "death"]
    said = {
        "check": command("check", data, *asked),
        "fit": command("fit", data, *asked, *private, "--model", "lr", "--out", tmp_path / "m"),
        "evaluate": command("evaluate", tmp_path / "m", data, *private, "--out", tmp_path / "r"),
        "report": (tmp_path / "r" / "report.html").read_text(),
        "model": " ".join(json.loads((tmp_path / "m" / "model.json").read_text())["summary"]),
    }
    unit = "The column x is read as numbers, without the unit %."
    for name, text in said.items():
        assert "relapse is the event; death is a competing event; alive means censored" in text, (
            name
        )
        assert "The horizon is 5, in the unit of the column years." in text, name
        assert re.search(r"left out: (about )?\d{3} \(no value of status( or years)?\)", text), name
        assert unit in text, name
    assert ("2,600" in said["fit"]) or private
    assert load(tmp_path / "m").reading_.noisy == bool(private)
    assert unit in command("predict", tmp_path / "m", data, "--out", tmp_path / "risks.csv")
