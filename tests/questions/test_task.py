"""A Task's cohort: who is in it, what followed, and that it reads nothing of the future."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ehrprep import sources
from ehrprep.records import DAY_END
from ehrstudy import DataError, Task
from ehrstudy.metrics import Survival

READMISSION = {"index": "discharge", "which": "every", "outcome": "admission", "horizons": "30d"}


@pytest.fixture(scope="module")
def tables(hospital):
    return hospital(150)[0]


def test_readmission_equals_a_plain_loop(tables, build):
    cohort, stays = Task(**READMISSION).cohort(build(*tables)), tables[2]
    returns = [
        ((stays.patient == s.patient) & (stays.start > s.end) & (stays.start <= s.end + 30)).any()
        for s in stays.itertuples()
    ]
    np.testing.assert_array_equal(cohort.time, stays.end)
    np.testing.assert_array_equal(cohort.event & (cohort.duration * 365.25 <= 30), returns)
    assert cohort.summary()["events"] == sum(returns) > 20
    train, test = cohort.split()
    assert not set(train.patients.patient_id) & set(test.patients.patient_id)


@pytest.fixture(scope="module")
def treated(build):
    """All start a drug on day 100, known only by its date, and are followed until day 500."""
    days = {0: 130, 1: 131, 2: 100, 3: 50, 4: 103, 7: 600}
    events = [(p, 100 + DAY_END, "medication", "celecoxib") for p in range(8)]
    events += [(p, day + DAY_END, "diagnosis", "K92.2") for p, day in days.items()]
    events += [(3, 120 + DAY_END, "diagnosis", "K92.1"), (0, 110.5, "medication", "celecoxib")]
    patients = {"birth": [-20_000] * 8 + [0], "last_contact": 500.0, "death": np.nan}
    patients = pd.DataFrame(patients)
    patients.loc[[5, 6], ["death", "birth"]] = [[110, -20_000], [np.nan, -3000]]
    return build(patients, pd.DataFrame(events, columns=["patient", "time", "kind", "code"]))


@pytest.mark.parametrize(
    ("changes", "members", "events"),
    [
        ({}, [0, 1, 4, 5, 6, 7], [0, 4]),
        ({"recurrent": True}, [0, 1, 2, 3, 4, 5, 6, 7], [0, 3, 4]),
        ({"gap": "7d"}, [0, 1, 5, 6, 7], [0]),
        ({"gap": "10d"}, [0, 1, 6, 7], [0]),
        ({"offset": "3d"}, [0, 1, 5, 6, 7], [0, 1]),
        ({"min_age": 18}, [0, 1, 4, 5, 7], [0, 4]),
        ({"outcome": "death"}, [0, 1, 2, 3, 4, 5, 6, 7], [5]),
        ({"outcome": "death", "competing": "K92"}, [0, 1, 2, 3, 4, 5, 6, 7], [5]),
    ],
)
def test_each_option_at_its_boundary(treated, changes, members, events):
    asked = {"index": "drug:celecoxib", "outcome": "K92", "horizons": "30d"} | changes
    cohort = Task(**asked).cohort(treated)
    assert list(cohort.patients.number) == members
    within = cohort.event & (cohort.duration <= cohort.horizons["30d"])
    assert list(cohort.patients.number[within]) == events
    assert sum(cohort.summary()["dropped"].values()) == 9 - len(members)


def test_death_competes_and_an_outcome_after_the_last_contact_does_not_count(treated):
    cohort = Task(index="drug:celecoxib", outcome="K92").cohort(treated)
    assert list(cohort.patients.number[cohort.died]) == [5]
    assert not cohort.event[-1] and cohort.duration[-1] == pytest.approx(400 / 365.25)


def test_first_last_and_every(treated):
    times = {
        which: Task(index="drug:celecoxib", which=which, outcome="K92").cohort(treated)
        for which in ("first", "last", "every")
    }
    found = {which: list(each.time[each.patient == 0].round()) for which, each in times.items()}
    assert found == {"first": [101], "last": [110], "every": [101, 110]}


def seen(cohort):
    values, ages, codes = cohort.snapshot(cohort.scored)
    return np.column_stack([cohort.age, values, ages, codes.toarray()])


@settings(max_examples=10)
@given(st.floats(0.1, 0.9), st.sampled_from([None, "20d"]), st.integers(0, 99))
def test_changing_anything_after_a_prediction_time_moves_no_feature(
    tables, build, share, lookback, seed
):
    (patients, events, stays), rng = tables, np.random.default_rng(seed)
    cut = stays.end.quantile(share, interpolation="lower")
    later = events.time > cut
    events = events.assign(value=events.value.mask(later, rng.uniform(0.5, 4, len(events))))
    added = {"patient": range(150), "time": cut + 1e-5, "kind": "diagnosis", "code": "I50"}
    events = pd.concat([events[~later | (rng.random(len(events)) < 0.5)], pd.DataFrame(added)])
    stays = stays.assign(end=stays.end + rng.random() * (stays.end > cut))
    changed = build(patients | {"death": cut + 40}, events, stays)
    task = Task(index="admission", which="every", outcome="admission", lookback=lookback)
    first = task.cohort(build(*tables))
    second = task.cohort(changed, (first.variables.name, first.codes.name))
    np.testing.assert_array_equal(seen(first)[first.time <= cut], seen(second)[second.time <= cut])
    assert not np.array_equal(seen(first), seen(second), equal_nan=True)


def test_a_lookback_hides_what_is_older(tables, build):
    task = Task(index="admission", which="every", outcome="admission", lookback="20d")
    cohort, stays = task.cohort(build(*tables)), tables[2]
    waited = stays.start - (stays.groupby("patient").end.shift() - 0.5)
    known = cohort.snapshot(cohort.scored, names=(["creatinine"], [])).values[:, 0]
    np.testing.assert_array_equal(np.isfinite(known), waited < 20)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_label_file_gives_the_cohort_of_the_equal_task(tables, build, tmp_path, suffix):
    records, path = build(*tables), tmp_path / f"labels.{suffix}"
    asked = Task(**READMISSION).cohort(records)
    labels = pd.DataFrame(
        {
            "subject_id": asked.patients.patient_id.to_numpy()[asked.patient],
            "prediction_time": pd.to_datetime(asked.time, unit="D").ceil("ms"),
            "boolean_value": asked.event & (asked.duration <= asked.horizons["30d"]),
        }
    )
    getattr(labels.sample(frac=1, random_state=0), f"to_{suffix}")(path, index=False)
    given = Task(label_file=path).cohort(records)
    assert given.summary()["events"] == asked.summary()["events"]
    np.testing.assert_allclose(seen(given), seen(asked), atol=1e-5)
    assert str(tmp_path) not in repr(given.question)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"outcome": "admission"}, "name the index"),
        ({"outcome": ["death", "I50"]}, "name the index"),
        ({"outcome": ["I50", "hart_failure"]}, "heart_failure"),
        (READMISSION | {"horizons": 30}, "such as 30d"),
        (READMISSION | {"lookback": "0d"}, "longer than zero"),
        ({"index": "discharge"}, "Name the outcome"),
        ({"gap": "30"}, "gap: .*has a unit"),
        ({"horizon": "30d"}, "Did you mean horizons"),
        (READMISSION | {"gap": "30d"}, "must exceed the gap"),
        (READMISSION | {"label_file": "labels.csv"}, "label_file states the whole question"),
        (READMISSION | {"time": "days"}, "time is for a table"),
        (READMISSION | {"index": "icu_admission"}, "no ICU stays"),
        (READMISSION | {"outcome": "I5O"}, "I5O"),
    ],
)
def test_a_bad_question_names_its_cause(tables, build, asked, cause):
    with pytest.raises(DataError, match=cause):
        Task(**asked).cohort(build(*tables))


def test_a_survivor_whose_records_end_with_her_stay_is_not_lost():
    records = sources.load("simulated", patients=0, stays=600, prevalence=0.2)
    cohort = Task(index="ICU_admission", outcome="death", horizons="30d").cohort(records)
    observed = Survival(cohort.duration, cohort.event).observed(30 / 365.25).value
    assert observed == pytest.approx(records.stays.died.mean(), abs=0.005)


def test_hours_after_a_date_count_from_the_end_of_that_day(build):
    events = [(p, 100 + DAY_END, "diagnosis", "E11") for p in range(3)]
    onsets = [101.25, 101 + DAY_END, 102.25]
    events += [(p, time, "diagnosis", "I21") for p, time in enumerate(onsets)]
    events = pd.DataFrame(events, columns=["patient", "time", "kind", "code"])
    records = build({"birth": [0] * 3, "last_contact": 500.0}, events)
    assert Task(index="E11", outcome="I21", horizons="24h").cohort(records).summary()["events"] == 2


@pytest.mark.parametrize(("recurrent", "members"), [(False, [1, 2]), (True, [0, 1, 2])])
def test_a_diagnosis_dated_on_the_day_of_discharge_does_not_follow_it(build, recurrent, members):
    times = [100 + DAY_END, 101 + DAY_END, 100.75]
    events = {"patient": range(3), "time": times, "kind": "diagnosis", "code": "I50"}
    stays = {"patient": range(3), "start": 95.5, "end": 100.5}
    records = build({"birth": [0] * 3, "last_contact": 500.0}, events, stays)
    task = Task(index="discharge", outcome="I50", horizons="30d", recurrent=recurrent)
    cohort = task.cohort(records)
    assert list(cohort.patients.number) == members
    assert list(cohort.patients.number[cohort.event]) == [1, 2]


def test_one_patients_labels_cannot_stop_a_private_fit(tables, build, tmp_path):
    records, path = build(*tables), tmp_path / "labels.csv"
    known = records.patients.patient_id.tolist()
    labels = pd.DataFrame({"subject_id": known + ["a stranger"] * (len(known) + 1)})
    labels = labels.assign(prediction_time="2013-01-01", boolean_value=labels.index % 2)
    labels.to_csv(path, index=False)
    cohort = Task(label_file=path).cohort(records)  # as a private fit builds it
    assert len(cohort.patients) == len(known)
    with pytest.raises(DataError, match="Most subject_id"):
        cohort.require_events()


@pytest.mark.parametrize("stray", [25_000, 18_000], ids=["in the future", "years later"])
def test_one_late_date_does_not_move_the_end_of_the_records(hospital, build, stray):
    (patients, events, stays), task = hospital(400)[0], Task(**READMISSION)
    late = pd.concat([events, events[:1].assign(time=stray)])
    clean, slipped = (task.cohort(build(patients, each, stays)) for each in (events, late))
    assert (clean.duration < clean.unbounded).sum() > 10
    np.testing.assert_array_equal(slipped.duration, clean.duration)


def test_deaths_known_after_the_last_record_extend_everyones_follow_up(hospital, build):
    (patients, events, stays), _ = hospital(400)
    left = stays.groupby("patient").end.max().to_numpy()
    death = np.where(np.arange(400) % 2, left + np.linspace(1, 2000, 400), np.nan)
    task = Task(index="discharge", which="last", outcome="death", horizons="1y")
    cohort = task.cohort(build(patients | {"death": death}, events, stays))
    assert (cohort.duration[~cohort.event] > 1).all()


def test_time_before_a_patient_entered_is_not_counted_as_survived():
    """Everyone in this cohort was alive on her index date, and many had diabetes long before."""
    records = sources.load("nafld")
    cohort = Task(index="diabetes", outcome="death", horizons="5y").cohort(records)
    entry = records.patients.set_index("patient_id").index_time[cohort.patients.patient_id]
    assert cohort.summary()["dropped"]["Before the patient's index_date"] > 1000
    assert (cohort.time >= np.floor(entry.to_numpy())).all()
