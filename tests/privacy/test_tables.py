"""What a private fit learns of a table: how well, at what charge, and what it refuses."""

import json
import re
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from scipy import optimize, sparse, stats

from ehrprep.cohorts.buckets import PLAIN
from ehrprep.errors import DataError
from ehrstudy import Classifier, Cohort, DeepSurvival, evaluate
from ehrstudy.privacy import Charge, Ledger, Statement, accounting, ledger, tables, total
from ehrstudy.privacy.statement import page
from ehrstudy.privacy.sums import Sums
from tools.chapter import definitions

SIZE = 5000
TIMED = {"time": "days", "event": "died"}
OTHER_IDS = ["record_id", "study_id", "patient_nbr", "nhs_number", "member_id", "HospitalNo", "SSN"]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    age = rng.normal(60, 12, SIZE)
    death, leaving = rng.exponential(900 * np.exp((60 - age) / 20)), rng.uniform(0, 2000, SIZE)
    return pd.DataFrame(
        {
            "days": np.minimum(death, leaving),
            "died": (death < leaving).astype(int),
            "age": age,
            "sex": rng.choice(["F", "M"], SIZE),
        }
    )


def learned(frame, seed=0, epsilon=1.0, **question):
    table, book = Cohort.from_table(frame, **question).by_patient(), Ledger(True, seed)
    table, columns, _ = tables.learn(table, Sums(len(table.patients), book, epsilon))
    return table, {each.name: each for each in columns}, book


@pytest.mark.parametrize("seed", range(3))
def test_numbers_of_any_magnitude_are_scaled_with_no_bounds(frame, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=SIZE)
    numbers = {
        "ph": 7.4 + 0.05 * z,
        "year": np.round(2005 + 5 * z),
        "moles": 4e-9 * np.exp(z / 2),
        "cells": 2e11 * np.exp(z),
        "t score": -2 + z,
        "mostly gaps": np.where(rng.random(SIZE) < 0.7, np.nan, 140 + 4 * z),
        "some words": np.where(rng.random(SIZE) < 0.03, "pending", z.round(2).astype(str)),
    }
    table, columns, _ = learned(frame.assign(**numbers), seed, **TIMED)
    for name in numbers:
        scaled = pd.Series(columns[name].scaled(table.column(name), linear=False))
        assert abs(scaled.mean()) < 0.4 and 0.45 < scaled.std() < 1.5, name
        assert scaled.corr(pd.Series(z)) > 0.93, name
    (horizon,) = table.horizons.values()
    assert 0.35 < (frame.days[frame.died == 1] <= horizon).mean() < 0.65


def test_only_common_levels_are_named_and_small_ones_still_count(frame):
    site = np.where(frame.index < 3000, "Main", [f"Clinic {n % 20}" for n in frame.index])
    table, columns, book = learned(frame.assign(site=site), **TIMED)
    assert columns["sex"].levels[:2] == ("f", "m")
    named = [level for level in columns["site"].levels if level.islower() and level not in PLAIN]
    assert named == ["main"]
    level = columns["site"].level(table.column("site"))
    assert len(set(level[level >= 0])) >= 19
    assert [charge.name for charge in book.charges if charge.delta] == ["names of common levels"]


def test_a_schema_gives_levels_free(frame):
    schema = {"sex": {"levels": ["F", "M", "X"]}, "age": {"range": [18, 110]}}
    _, columns, book = learned(frame, **TIMED, schema=schema)
    assert columns["sex"].levels == ("f", "m", "x") and columns["age"].range == (18, 110)
    assert not [charge for charge in book.charges if "level" in charge.name]


REFUSED = {
    "letter is an identifier": lambda t: t.assign(letter="for " + t.index.astype(str)),
    "record is an identifier": lambda t: t.assign(record=t.index + 1),
    "autopsy gives the outcome away": lambda t: t.assign(autopsy=t.died == 1),
    "cause gives the outcome away": lambda t: t.assign(cause=t.sex.where(t.died == 1)),
    "weeks gives the outcome away": lambda t: t.assign(weeks=t.days / 7),
    "status in the column died is not understood": lambda t: t.assign(died=t.died + 1),
    "no events": lambda t: t.assign(died=0),
    "horizon 365 is past": lambda t: t.assign(days=t.days / 365),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_noised_counts_make_clear_is_refused(frame, cause):
    with pytest.raises(DataError, match=cause):
        learned(REFUSED[cause](frame), **TIMED, horizons=365)


@pytest.mark.parametrize("seed", range(8))
def test_a_cause_of_many_levels_is_refused_for_being_filled_in(frame, seed):
    cause = pd.Series([f"chapter {n % 16}" for n in frame.index]).where(frame.died == 1)
    others = {f"x{n}": frame.age + n for n in range(7)}
    with pytest.raises(DataError, match="cause gives the outcome away"):
        learned(frame.assign(cause=cause, **others), seed, **TIMED, horizons=365)


@pytest.mark.parametrize("size", [30, 300, 1000, SIZE])
def test_a_sound_table_of_any_size_is_not(frame, size):
    strong = frame.died + np.random.default_rng(1).normal(0, 0.7, SIZE)  # an AUROC of 0.84
    for seed in range(8):
        learned(frame.assign(strong=strong, empty=np.nan)[:size], seed, **TIMED)


def test_a_name_of_one_patient_passes_as_often_as_is_charged(monkeypatch):
    monkeypatch.setattr(ledger, "_THRESHOLD_SHARE", 0.1)
    book, names = Ledger(True, 0, delta=0.5), list(map(str, range(20_000)))
    (passed,) = book.common("names", [(names, sparse.eye(len(names)))], 1.0, 4.0, most=1)
    assert book.charges[0].delta == 0.05
    assert len(passed) / len(names) == pytest.approx(0.05, abs=0.005)


def test_thresholds_compose_as_the_closed_form_says():
    def epsilon(mu, delta):  # Balle and Wang (2018)
        cdf = stats.norm.cdf
        curve = lambda e: cdf(mu / 2 - e / mu) - np.exp(e) * cdf(-mu / 2 - e / mu)  # noqa: E731
        return optimize.brentq(lambda e: curve(e) - delta, 0, 50)

    charges = [Charge("names", 9.0, threshold=50, delta=6e-6), Charge("rest", 12.0, steps=9)]
    one, mu = accounting.statement(charges, 1e-5, False), np.hypot(1 / 9, 3 / 12)
    assert one.epsilon == pytest.approx(epsilon(mu, 4e-6), rel=2e-3)
    assert TypeAdapter(Statement).validate_json(json.dumps(asdict(one))) == one == total([one])
    five = total([one] * 5)
    assert five.delta == pytest.approx(3.4e-5)
    assert five.epsilon == pytest.approx(epsilon(mu * 5**0.5, 4e-6), rel=2e-3)


def with_exact_scaler(file, **question):
    model = Classifier(epsilon=1.0).fit(file, **question)
    model.encoder_.columns = Cohort.from_table(file, **question).learn_predictors()
    return model


def test_the_audit_passes_our_fit_and_catches_an_uncharged_scaler(frame):
    ours, other = (
        definitions("privacy_causes").audit_table(frame[:600], fit, 200, 0, **TIMED, horizons=365)
        for fit in (Classifier(epsilon=1.0).fit, with_exact_scaler)
    )
    assert max(each.lower_bound for each in ours.values()) < ours["1e300"].accounted <= 1
    assert other["1e300"].lower_bound > 2 * other["1e300"].accounted


def test_patients_with_many_rows_are_one_unit_and_keep_their_risk(frame):
    rows = frame[:3000].assign(patient_id=range(3000)).sample(12_000, replace=True, random_state=0)
    model = Classifier(epsilon=3).fit(rows, **TIMED, horizons=365, ledger=Ledger(True, 0))
    assert model.population_.size == pytest.approx(rows.patient_id.nunique(), rel=0.05)
    exact = Classifier().fit(rows, **TIMED, horizons=365).predict_risk(frame)[365]
    assert abs(model.predict_risk(frame)[365] - exact).mean() < 0.03


def test_arrays_take_a_label_that_needs_no_reading(frame):
    model = Classifier(epsilon=3).fit(frame[["age"]].to_numpy(), frame.died == 1)
    assert list(model.classes_) == [0, 1]
    assert model.score(frame[["age"]].to_numpy(), frame.died == 1) > 0.6


def test_a_kind_that_noise_mistook_does_not_stop_predictions(frame):
    model = Classifier(epsilon=3).fit(frame, **TIMED, schema={"sex": "number"})
    with pytest.warns(UserWarning, match="Unusable value of sex"):
        assert model.predict_risk(frame).notna().all(axis=None)
    with pytest.raises(DataError, match="age held numbers"):
        model.predict_risk(frame.assign(age="old"))


def test_a_long_table_is_sampled_unless_its_events_are_few(frame, monkeypatch):
    monkeypatch.setattr(tables, "_PLENTY", 2000)
    common, rare = (Classifier(epsilon=5).fit(frame, **TIMED, horizons=h) for h in (900, 60))
    assert common.population_.size == 2000 and rare.population_.size == pytest.approx(
        SIZE, rel=0.05
    )
    exact = Classifier().fit(frame, **TIMED, horizons=900).predict_risk(frame)[900]
    assert abs(common.predict_risk(frame)[900] - exact).mean() < 0.04


@pytest.mark.parametrize(
    "name", ["id", "Subject", "subject_id", "MRN", "PatientID", "Patient-ID", *OTHER_IDS]
)
def test_a_column_named_as_the_patients_must_be_the_id(frame, name):
    with pytest.raises(DataError, match=f"such as {name}, as id"):
        Classifier(epsilon=1).fit(frame.assign(**{name: 1}), **TIMED, ignore=name)


def test_other_columns_need_no_id(frame):
    others = frame.assign(covid=0, number_of_nodes=1, zip_code=2, ward_id=frame.sex)
    ignored = ["covid", "number_of_nodes", "zip_code"]
    assert Classifier(epsilon=1).fit(others, **TIMED, ignore=ignored).statement.guarantees


def test_the_unit_is_stated_and_an_evaluation_cannot_lose_it(frame):
    named = frame.assign(mrn=frame.index)
    model = Classifier(epsilon=3).fit(named, **TIMED, horizons=365, id="mrn")
    assert "the rows that share mrn" in page(model.statement, model)
    assert evaluate(model, named, epsilon=1, resamples=5).unit == "the rows that share mrn"
    for data in (frame, Cohort.from_table(frame, **TIMED)):
        with pytest.raises(DataError, match="mrn"):
            evaluate(model, data, epsilon=1)
    model = Classifier(epsilon=3).fit(frame, **TIMED, horizons=365)
    said = page(model.statement, model)
    assert "one row, since no id was given" in said and "for each row" in said


def test_a_private_error_has_no_line_count_or_value(frame, tmp_path):
    model = Classifier().fit(frame, **TIMED)
    (ragged := tmp_path / "ragged.csv").write_text(frame.to_csv(index=False) + "1,1,1,F,1\n")
    for data in (frame.assign(days="soon"), frame.assign(died="deceased"), ragged):
        for call in (
            partial(Classifier(epsilon=1).fit, **TIMED),
            partial(evaluate, model, epsilon=1),
        ):
            with pytest.raises(DataError, match="cannot be read") as error:
                call(data)
            assert not re.search(r"\d{3}|(line|row) \d|deceased", str(error.value))


@pytest.mark.parametrize("model", [Classifier(epsilon=1), DeepSurvival(epsilon=1)])
def test_a_schema_that_few_patients_fit_is_warned_of(frame, model):
    wrong = {"Sex": {"levels": ["w", "x"]}, "age": {"range": [0, 1]}}
    right = {"ward": {"levels": ["F", "M"]}, "weight": {"range": [0, 200]}}
    table = frame.assign(ward=frame.sex, weight=frame.age)
    with pytest.warns(UserWarning, match="does not fit its schema") as said:
        model.fit(table, **TIMED, horizons=365, schema=wrong | right, ledger=Ledger(True, 0))
    assert re.findall(r"most of the column (\w+)", str([it.message for it in said])) == [*wrong]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_hundred_columns_with_units_stay_within_epsilon():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(100, 9, (2500, 100)).round(1)).astype(str) + " mg/l"
    table = table.add_prefix("lab ").assign(died=rng.integers(2, size=2500))
    model = Classifier(epsilon=1).fit(table, label="died")
    assert model.statement.epsilon <= 1
    assert [charge.name for charge in model.statement.charges].count("units") == 1


def test_a_sum_that_would_pass_the_target_is_not_drawn():
    sums = Sums(1000, Ledger(public=False, target=1), epsilon=1)
    sums.total("first", np.ones((1000, 1)), 1.0, share=0.7)
    with pytest.raises(DataError, match="used up the privacy budget"):
        sums.total("second", np.ones((1000, 1)), 1.0, share=0.3)
    assert sums.statement().epsilon < 0.9
