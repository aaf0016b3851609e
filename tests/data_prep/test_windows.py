from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ehrprep.cohorts.icu import latest_windows
from ehrprep.cohorts.visits import windows_at
from ehrprep.errors import DataError, Unsupported
from ehrprep.months import latest_rows
from ehrprep.presets import windows
from ehrprep.records import YEAR

PULSE = (0, 0.1, "vital", "heart_rate", 80)


def inputs(made):
    """Every window's hours, shape (W, T, 3V)."""
    return made.hours[made.first[:, None] + np.arange(made.length)]


def stays_of(records, made):
    numbers = pd.Index(records.patients.patient_id).get_indexer(made.patients.patient_id)
    return records.stays.set_index("patient").loc[numbers]


def test_hours_equal_a_plain_pandas_computation(icu, typical, monkeypatch):
    monkeypatch.setattr("ehrprep.cohorts.windows.PIECE", 100)
    repeats = icu.query("SELECT * REPLACE (value * 1.1 AS value) FROM events")[::3]
    events = pd.concat([icu.query("FROM events"), repeats], ignore_index=True)
    made = windows(replace(icu, events=icu.events.from_pandas(events)), "mortality")
    for got, (number, stay) in zip(inputs(made)[:6], stays_of(icu, made).iterrows(), strict=False):
        own = events[events.patient == number]
        own = own.assign(hour=((own.time - stay.start) * 1440).round() // 60)
        means = own.pivot_table("value", "hour", "code").reindex(range(24))
        means = means.reindex(columns=made.variables)
        values = means.apply(lambda column: typical(column.name, column, icu=True))
        last = means.mul(0).add(means.index, axis=0).ffill().fillna(-1)
        since = last.rsub(means.index, axis=0) / 24
        expected = np.hstack([values.clip(-5, 5).ffill().fillna(0), means.notna(), since])
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("task", ["mortality", "intervention"])
def test_removing_a_patient_moves_nobody_elses_features(icu, task):
    made = windows(icu, task)
    gone = stays_of(icu, made).index[2]
    without = windows(replace(icu, stays=icu.stays[icu.stays.patient != gone]), task)
    others = made.subset(made.patients.index != 2)
    assert np.array_equal(inputs(without), inputs(others))
    assert np.array_equal(without.static, others.static)
    assert np.array_equal(without.label, others.label)


@pytest.mark.parametrize(("task", "seen"), [("mortality", 24), ("intervention", 6)])
def test_nothing_after_the_prediction_time_moves_a_feature(icu, task, seen):
    made = windows(icu, task)
    predicted = icu.stays.start.to_numpy() + seen / 24 - 1e-9
    past = icu.events["time"].to_numpy() < predicted[icu.events["patient"]]
    episodes = icu.interventions[icu.interventions.start < predicted[icu.interventions.patient]]
    cut = windows(replace(icu, events=icu.events.filter(past), interventions=episodes), task)
    assert np.array_equal(inputs(cut)[cut.starts[:-1]], inputs(made)[made.starts[:-1]])
    assert np.array_equal(cut.static, made.static)


def test_values_charted_on_the_hour_land_in_that_hour(make_records):
    start = 70_000 + 7 / 24
    events = [(0, start + hour / 24, "vital", "heart_rate", 60 + hour) for hour in range(-1, 25)]
    stays = [(0, start, start + 2), (1, start, start + 4)]
    made = windows(make_records(2, events, stays, birth=start - 150 * YEAR), "long_stay")
    values = inputs(made)[0, :, made.variables.index("heart_rate")]
    np.testing.assert_allclose(values * 18 + 87, np.arange(60, 84), atol=1e-4)
    assert list(made.label) == [0, 1]
    assert list(made.patients.age) == [90, 90]


def test_who_dies_in_the_stay(make_records):
    stays = [(n, 0.25, 2.25) for n in range(5)] + [(5, 0, 1), (6, 0, 11), (0, 9, 12)]
    deaths = [11, 2.2, 202, 0.7, 1, None, None, None]  # the fifth is a date: day 1, at any hour
    made = windows(make_records(8, [PULSE], stays, death=deaths), "mortality")
    labels = dict(zip(made.patients.patient_id, made.label, strict=True))
    assert labels == {"p0": 0, "p1": 1, "p2": 0, "p4": 1}
    assert list(made.dropped.query("dropped == 1").step) == [
        "No ICU stay",
        "Died before the prediction time",
        "Stay under 36 hours",
        "Stay over 240 hours",
    ]


def test_diagnoses_of_the_stay_itself_are_not_its_features(make_records):
    events = [(n, day, "diagnosis", "250.00") for n, day in enumerate([-30, 10, 12.5])]
    made = windows(make_records(3, events, [(n, 10.5, 12.5 + n) for n in range(3)]), "long_stay")
    assert list(made.static[:, made.static_names.index("diabetes")]) == [1, 0, 0]
    assert "race" not in made.static_names


def test_intervention_labels_by_hand(make_records):
    episodes = [(0, 0, 2 / 24), (0, 8 / 24, 20 / 24), (0, 10 / 24, 12 / 24), (0, 30 / 24, 9)]
    made = windows(make_records(1, [PULSE], [(0, 0, 1.5)], episodes), "intervention")
    expected = ["stay_on"] * 5 + ["wean"] * 3 + ["stay_off"] * 7 + ["onset"] * 3 + ["stay_on"] * 3
    assert [made.classes[label] for label in made.label] == expected
    state = made.hours[:, made.variables.index("vasopressor")]
    assert list(state) == [1] * 2 + [0] * 6 + [1] * 12 + [0] * 6


def test_without_stays_mortality_is_death_within_three_years(make_records):
    events = [(0, -YEAR, "lab", "hdl", 50), (0, 1, "lab", "glucose", 99), (1, 0, "lab", "odd", 1)]
    ends = {"death": [700, 1200, None, None], "last_contact": [700, 1200, 1100, 1000]}
    made = windows(make_records(4, events, index_time=0, **ends), "mortality")
    assert list(made.label) == [1, 0, 0, 0]
    assert list(made.labels.censored) == [False, False, False, True]
    assert made.variables == ("hdl", "heart_rate", "glucose")
    assert inputs(made)[0, 0] == pytest.approx([0, 0, 0, 1, 0, 0, 1, 0, 0])


def test_tasks_that_records_cannot_support(make_records, clinic):
    stays = make_records(2, [PULSE], [(0, 0, 2), (1, 0, 2)])
    for records, task, message in [
        (clinic, "long_stay", "needs ICU stays"),
        (stays, "intervention", "vasopressor"),
        (stays, "mortality", "no events"),
        (make_records(1, [PULSE], [(0, 0, 1)]), "mortality", "Stay under 36 hours"),
    ]:
        with pytest.raises(Unsupported, match=message):
            windows(records, task).require_events()
    with pytest.raises(DataError, match="The tasks are"):
        windows(stays, "sepsis")


@pytest.mark.parametrize(("task", "seen"), [("mortality", 24), ("intervention", 9)])
def test_windows_for_prediction_equal_those_for_training(icu, task, seen):
    made = windows(icu, task)
    ongoing = replace(icu, stays=icu.stays.assign(end=icu.stays.start + seen / 24))
    latest = latest_windows(ongoing, task, made.variables, made.static_names)
    latest = latest.subset(latest.patients.patient_id.isin(made.patients.patient_id))
    assert np.array_equal(inputs(latest), inputs(made)[made.starts[:-1] + seen - made.length])
    assert np.array_equal(latest.static, made.static[made.headline])


def test_a_visit_for_prediction_equals_the_one_for_training(clinic):
    made = windows(clinic, "mortality").firsts()
    start = clinic.patients.true_start.to_numpy()[clinic.events["patient"]]
    past = replace(clinic, events=clinic.events.filter(clinic.events["time"].to_numpy() <= start))
    names = made.variables, made.static_names[made.coded]
    rows = latest_rows(past, *names)
    latest = windows_at(rows, rows.headline, None, *names)
    latest = latest.subset(latest.patients.patient_id.isin(made.patients.patient_id))
    assert np.array_equal(inputs(latest), inputs(made), equal_nan=True)
    assert np.array_equal(latest.static, made.static)
