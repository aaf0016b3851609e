import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ehrprep.cohorts import binning, monthly
from ehrprep.errors import DataError, Unsupported
from ehrprep.months import latest_rows, monthly_rows
from ehrprep.records import MONTH, YEAR
from ehrprep.sources.simulated_parts import CHD_CODES, NAMED_DIAGNOSES, NAMED_DRUGS

CASE = (0, 400, "diagnosis", "410")  # gives a cohort its one event


@pytest.fixture(scope="module")
def months(clinic):
    return monthly_rows(clinic)


def known(months, numbers, history=True):
    """Each row's {variable: (value, age)} and set of codes."""
    values, ages, codes = months.snapshot(numbers, history)
    variables, names = months.variables.name.to_numpy(), months.codes.name.to_numpy()
    return [
        (
            {variables[c]: (value[c], age[c]) for c in np.flatnonzero(~np.isnan(value))},
            set(names[coded.indices]),
        )
        for value, age, coded in zip(values, ages, codes, strict=True)
    ]


def outcome_of(months):
    first = months.headline
    columns = {name: getattr(months, name)[first] for name in ("duration", "event", "died", "age")}
    return pd.DataFrame(columns, months.patients.patient_id)


@pytest.mark.parametrize("history", [True, False])
def test_rows_equal_a_plain_pandas_computation(clinic, typical, monkeypatch, history):
    monkeypatch.setattr(binning, "BATCH", 700)
    monkeypatch.setattr(monthly, "PIECE", 300)
    events = clinic.query("FROM events WHERE patient < 25 ORDER BY ALL")
    repeats = events.iloc[::3].assign(value=events.value * 1.1)
    events = pd.concat([events, repeats]).sample(frac=1, random_state=0)
    months = monthly_rows(replace(clinic, events=pa.table(events.reset_index(drop=True))))
    events["month"] = np.ceil(events.time / MONTH)
    events["code"] = events.code.replace(NAMED_DIAGNOSES | NAMED_DRUGS)
    got, row = known(months, np.arange(len(months.month)), history), 0
    for number, record in events.groupby("patient"):
        patient = clinic.patients.loc[number]
        onset = record.time[record.code.isin(CHD_CODES)].min()
        end = patient.last_contact if math.isnan(onset) else onset
        means = record.groupby(["month", "code"], as_index=False).value.mean()
        for month in sorted(set(record.month))[4:]:
            if month * MONTH >= end:
                break
            assert months.patients.patient_id[months.patient[row]] == patient.patient_id
            assert months.duration[row] == pytest.approx((end - month * MONTH) / YEAR)
            assert months.age[row] == pytest.approx((month * MONTH - patient.birth) / YEAR)
            assert months.event[row] == (not math.isnan(onset))
            past = means[means.month.between(-np.inf if history else month, month)]
            latest = {code: (when, value) for when, code, value in past.dropna().values}
            assert got[row][0].keys() == latest.keys()
            assert got[row][1] == set(past.code[past.value.isna()])
            for code in list(latest)[row % 5 :: 5]:
                when, value = latest[code]
                expected = (typical(code, value), (month - when) / 12)
                assert got[row][0][code] == pytest.approx(expected, abs=1e-4)
            row += 1
    assert row == len(months.month) > 100


def test_removing_a_patient_moves_nobody_elses_features(clinic, months):
    gone = clinic.patients.index[clinic.patients.patient_id == months.patients.patient_id[3]][0]
    events = clinic.events.filter(clinic.events["patient"].to_numpy() != gone)
    without = monthly_rows(replace(clinic, events=events))
    others = months.subset(months.patients.index != 3)
    everyone = np.arange(len(others.month))
    assert known(without, everyone) == known(others, everyone)
    assert np.array_equal(without.duration, others.duration)


def test_nothing_after_a_row_moves_its_features(clinic, months):
    start = clinic.patients.true_start.to_numpy()
    events = clinic.query("FROM events")
    later = events.time > start[events.patient]
    events.loc[later, "value"] *= 1.5
    events.loc[later & (events.kind == "medication"), "code"] = "something new"
    events = events[~later | events.code.isin(CHD_CODES) | (events.index % 2 == 0)]
    changed = monthly_rows(replace(clinic, events=pa.table(events.reset_index(drop=True))))
    assert known(changed, changed.headline) == known(months, months.headline)
    assert known(changed, changed.starts[1:] - 1) != known(months, months.starts[1:] - 1)


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (["410", "411", "413", "I21"], ["410.71", "41071", "I21.4", "i214", "22298006"]),
        (["i21.4", "SNOMED:22298006"], ["I21.4", "i214", "22298006"]),
        (["0413"], ["0413"]),
        (["410620009"], ["410620009", "410620009"]),
    ],
)
def test_which_codes_are_the_outcome(make_records, outcome, expected):
    codes = [
        *[("diagnosis", code, "ICD9CM") for code in ("04111", "0413", "410.71")],
        ("diagnosis", "4101", "ICD9Proc"),
        ("medication", "4101", None),
        ("diagnosis", "41071", None),
        ("diagnosis", "I21.4", "ICD-10"),
        ("diagnosis", "i214", None),
        ("diagnosis", "410620009", "SNOMED"),
        ("diagnosis", "410620009", None),
        ("diagnosis", "22298006", "snomed"),
    ]
    events = [(n, 99, *code[:2], None, None, code[2]) for n, code in enumerate(codes)]
    months = monthly_rows(make_records(len(codes), events, index_time=0), outcome)
    assert [codes[n][1] for n in np.flatnonzero(months.event[months.headline])] == expected


def test_the_index_date_has_a_row_that_sees_that_day_and_no_later(make_records):
    index = 65_432.1
    events = [(0, index + 400, "diagnosis", "410")]
    events += [(1, index + day, "lab", "hdl", value) for day, value in [(-90, 9), (0, 40), (1, 99)]]
    records = make_records(3, events, index_time=index, birth=index - 2e4, last_contact=index + 730)
    months = monthly_rows(records)
    values = months.unscale(months.snapshot(months.headline).values)[:, 0]
    assert np.array_equal(values, [np.nan, 40, np.nan], equal_nan=True)
    assert months.duration[months.headline] * YEAR == pytest.approx([400, 730, 730])
    assert list(months.measured("hdl")) == [False, True, True, False]
    assert not months.measured("ldl").any()


def test_how_follow_up_ends(make_records):
    events = [CASE, (0, 500, "diagnosis", "413"), (1, 0, "diagnosis", "410")]
    events += [(4, 300.5, "diagnosis", "410"), (5, 90, "lab", "hdl", 50)]
    records = make_records(
        7,
        events,
        index_time=0,
        death=[None, None, 300, 3000, 300, None, None],
        last_contact=[900, 900, 300, 200, 300, 50, 0],
        birth=[-150 * YEAR, *[-50 * YEAR] * 6],
    )
    months = monthly_rows(records)
    ends = outcome_of(months)
    assert list(ends.index) == ["p0", "p2", "p3", "p4", "p5"]
    assert list(ends.duration * YEAR) == pytest.approx([400, 300, 200, 300, 90])
    assert list(ends.event) == [True, False, False, True, False]
    assert list(ends.died) == [False, True, False, False, False]
    assert list(ends.age) == [90, 50, 50, 50, 50]
    dropped = months.dropped.set_index("step").dropped
    assert dropped["Outcome before risk starts"] == dropped["No follow-up after risk starts"] == 1
    assert list(outcome_of(monthly_rows(records, "death")).query("event").index) == ["p2", "p4"]


def test_declared_columns_do_not_depend_on_the_data(make_records):
    plain = monthly_rows(make_records(2, [CASE], index_time=0, last_contact=900))
    odd = [(1, 0, "diagnosis", "A001"), (1, 0, "lab", "rare", 9999), (1, 0, "diagnosis", "E11.9")]
    odd += [
        (1, 0, "medication", "Lisinopril-Hydrochlorothiazide"),
        (1, 0, "medication", "nystatin"),
    ]
    months = monthly_rows(make_records(2, [CASE, *odd], index_time=0, last_contact=900))
    for table, before in ((months.codes, plain.codes), (months.variables, plain.variables)):
        assert table[table.declared].equals(before)
    expected = {"A001", "diabetes", "ace_inhibitor", "thiazide", "nystatin"}
    assert known(months, months.headline)[1][1] == expected


def test_an_empty_cohort_names_its_filter(make_records):
    with pytest.raises(Unsupported, match="Fewer than 5 observed months"):
        monthly_rows(make_records(1, [CASE]))
    with pytest.raises(Unsupported, match="Outcome before risk starts"):
        monthly_rows(make_records(1, [CASE], index_time=500, last_contact=900))
    with pytest.raises(Unsupported, match="Under 18"):
        monthly_rows(make_records(1, [CASE], index_time=0, birth=-17 * YEAR))


def test_a_cohort_without_events_says_so(clinic):
    with pytest.raises(Unsupported, match="no events"):
        monthly_rows(clinic, ["C50"]).require_events()
    with pytest.raises(DataError, match="none empty"):
        monthly_rows(clinic, ["410", "."])


def test_a_subset_keeps_its_patients_rows_through_pickling(months):
    mask = np.arange(len(months.patients)) % 3 == 1
    part = pickle.loads(pickle.dumps(months.subset(mask)))
    numbers = np.flatnonzero(mask[months.patient])
    assert known(part, np.arange(len(numbers))) == known(months, numbers)
    assert len(part.measurements.column) < len(months.measurements.column) / 2
    assert months.snapshot(numbers[:0]).codes.shape == (0, len(months.codes))


def test_rows_for_prediction_equal_those_for_training(clinic, months):
    start = clinic.patients.true_start.to_numpy()[clinic.events["patient"]]
    past = replace(clinic, events=clinic.events.filter(clinic.events["time"].to_numpy() <= start))
    latest = latest_rows(past, months.variables.name, months.codes.name)
    latest = latest.subset(latest.patients.patient_id.isin(months.patients.patient_id))
    assert known(latest, latest.headline) == known(months, months.headline)
    assert np.array_equal(latest.age, months.age[months.headline])
