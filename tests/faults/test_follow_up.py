"""One rule ends follow-up, for the living and the dead, and every model's risks follow from it."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter

from ehrprep import presets
from ehrprep.errors import Unsupported
from ehrprep.formats import folder
from ehrprep.months import monthly_rows
from ehrstudy import Boosting, Classifier, Cox, DeepSurvival, evaluate


def observed(months, years):
    rows = months.headline
    return 1 - KaplanMeierFitter().fit(months.duration[rows], months.event[rows]).predict(years)


def truth(patients, ids, years):
    return -np.expm1(-years * patients.set_index("patient_id").hazard[ids].to_numpy())


def read(path, tables):
    for name, table in tables.items():
        (path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(table).to_csv(path / "data" / name, index=False)
    return folder.read(path / "data", path / "work")


def mimic(path, system, died_after):
    """Of 400 patients, 40 die so many days after discharge and 40 return five years later."""
    ids, out = np.arange(400), pd.Timestamp("2150-07-01 12:00")
    stays = pd.DataFrame({"subject_id": ids, "hadm_id": ids, "out": out})
    again = stays[40:80].assign(hadm_id=ids[40:80] + 1000, out=out + pd.Timedelta(days=1800))
    stays = pd.concat([stays, again]).assign(start=lambda t: t.out - pd.Timedelta(days=3))
    who = stays[["subject_id", "hadm_id"]]
    days = pd.to_timedelta(np.repeat([200, 165, 130, 95, 60], 400), "D")
    patients = {"subject_id": ids, "gender": "F"}
    patients["dod"] = np.where(ids < 40, f"{out + pd.Timedelta(days=died_after):%Y-%m-%d}", "")
    if system == "iv":
        patients |= {"anchor_age": 60, "anchor_year": 2150, "anchor_year_group": "2008 - 2010"}
    else:
        patients["dob"] = "2090-01-01"
    times = {"admittime": stays.start, "dischtime": stays.out, "deathtime": ""}
    labs = {"subject_id": np.tile(ids, 5), "itemid": 50912, "charttime": out - days}
    tables = {
        "patients.csv": patients,
        "admissions.csv": who.assign(**times, ethnicity="WHITE"),
        "icustays.csv": who.assign(dbsource=system, intime=stays.start, outtime=stays.out),
        "labevents.csv": labs | {"value": 1, "valuenum": 1},
    }
    return monthly_rows(read(path, tables), "death")


@pytest.mark.parametrize(
    ("system", "died_after", "years"),
    [("carevue", 700, 3), ("metavision", 60, 0.34), ("iv", 300, 1)],
)
def test_mimic_survivors_are_followed_as_long_as_deaths_are_linked(
    tmp_path, system, died_after, years
):
    assert observed(mimic(tmp_path, system, died_after), years) == pytest.approx(0.1)


def test_a_death_after_the_linkage_ends_does_not_count(tmp_path):
    assert not mimic(tmp_path, "metavision", 700).event.any()


@pytest.fixture(scope="module")
def town(invent):
    return invent(30_000, death=0.04)


@pytest.fixture(scope="module")
def records(town, as_records):
    return as_records(*town)


def test_deaths_after_leaving_count_only_with_a_stated_linkage(town, records, as_records):
    true = truth(town[0], town[0].patient_id, 3).mean()
    unlinked = monthly_rows(records, "death")
    linked = monthly_rows(as_records(*town, deaths_linked_until=date(2019, 12, 31)), "death")
    assert observed(unlinked, 3) == pytest.approx(true, rel=0.07)
    assert observed(linked, 3) == pytest.approx(true, rel=0.05)
    assert linked.event[linked.headline].sum() > 1.5 * unlinked.event[unlinked.headline].sum()


@pytest.mark.parametrize("linked", [True, False])
def test_without_a_stated_last_contact_the_visits_tell(invent, as_records, linked):
    patients, events = invent(12_000, death=0.04, visits=6)
    if not linked:
        patients["death_date"] = patients.death_date.where(lambda d: d == patients.last_contact)
    months = monthly_rows(as_records(patients.drop(columns="last_contact"), events), "death")
    true = truth(patients, patients.patient_id, 3).mean()
    assert observed(months, 3) == pytest.approx(true, rel=0.1)
    assert months.duration[months.event].mean() < 5


def test_a_last_visit_is_not_taken_for_the_end_of_follow_up(invent, as_records):
    patients, events = invent(6000, death=0.08, visits=4)
    patients["last_contact"] = patients.patient_id.map(events.groupby("patient_id").time.max())
    months = monthly_rows(as_records(patients, events), "death")
    for model in (DeepSurvival(), DeepSurvival(epsilon=3), Cox()):
        with pytest.raises(Unsupported, match="deaths_linked_until"):
            model.fit(months)


def test_a_diagnosis_or_a_death_does_not_extend_its_own_follow_up(as_records):
    patients = pd.DataFrame({"patient_id": list("abc"), "birth_date": "1950-01-01", "sex": "F"})
    patients = patients.assign(index_date="2010-01-01", last_contact="2012-01-01")
    patients["death_date"] = ["", "2012-06-01", ""]
    events = {"patient_id": ["c"], "time": "2012-06-01", "kind": "diagnosis", "code": "I21"}
    months = monthly_rows(as_records(patients, pd.DataFrame(events)))
    np.testing.assert_allclose(months.duration, 2, atol=0.01)
    assert not (months.event | months.died).any()


def test_a_period_of_observation_bounds_follow_up_and_outcomes(tmp_path):
    """Patient 1 is away from 2011 to 2019. Patient 2's periods adjoin, and so make one."""
    days = [f"2010-{month:02}-15" for month in range(2, 7)]
    who = {"person_id": [1, 2]}
    tables = {
        "person.csv": who | {"gender_concept_id": 8532, "year_of_birth": 1950},
        "observation_period.csv": {
            "person_id": [1, 1, 2, 2],
            "observation_period_start_date": [
                "2010-01-01",
                "2019-01-01",
                "2010-01-01",
                "2011-01-02",
            ],
            "observation_period_end_date": ["2011-01-01", "2020-01-01"] * 2,
        },
        "measurement.csv": {
            "person_id": np.repeat([1, 2], 5),
            "measurement_date": days * 2,
            "measurement_concept_id": 0,
            "measurement_source_value": "hdl",
            "value_as_number": 50,
        },
        "condition_occurrence.csv": who
        | {"condition_concept_id": 0, "condition_source_value": "I21.4"}
        | {"condition_start_date": "2019-07-01"},
    }
    months = monthly_rows(read(tmp_path, tables))
    np.testing.assert_allclose(months.duration[months.headline], [0.5, 9], atol=0.1)
    assert list(months.event[months.headline]) == [False, True]


def test_a_patient_of_unknown_sex_is_kept(invent, as_records):
    patients, events = invent(300)
    months = monthly_rows(as_records(patients.assign(sex=["", "M", "F"] * 100), events))
    assert (months.male[months.headline] == 0.5).sum() > 90


@pytest.mark.parametrize("model", [Classifier(), Classifier(epsilon=1), Classifier("boosting")])
def test_a_classifiers_mean_risk_is_true_at_first_and_later_visits(town, records, model):
    windows = presets.windows(records, "mortality")
    every_row, draws = windows.at(np.arange(len(windows.label))), 4 if model.private else 1
    risk = np.mean([model.fit(windows).predict_proba(every_row)[:, 1] for _ in range(draws)], 0)
    true = truth(town[0], windows.patients.patient_id[windows.patient], 3)
    first = np.diff(windows.patient, prepend=-1) != 0
    assert len(windows.patients) == len(town[0])
    for rows in (first, ~first):
        assert risk[rows].mean() == pytest.approx(true[rows].mean(), rel=0.1)
    assert np.corrcoef(risk, true)[0, 1] > 0.85


@pytest.mark.parametrize("model", [DeepSurvival(), DeepSurvival(epsilon=3), Cox(), Boosting()])
def test_a_survival_models_mean_risk_is_true_at_first_and_later_visits(town, records, model):
    train, months = monthly_rows(records, "death").split()
    rows = np.arange(0, len(months.age), 3)
    risk = model.fit(train).predict(months.at(rows))
    true = truth(town[0], months.patients.patient_id[months.patient[rows]], 5)
    for chosen in (months.month[rows] == 0, months.month[rows] > 0, months.month[rows] >= 60):
        assert risk[chosen].mean() == pytest.approx(true[chosen].mean(), rel=0.1)


def test_calibration_is_judged_on_everyone_and_not_only_those_followed(records):
    windows = presets.windows(records, "mortality")
    model = Classifier().fit(windows)
    ratio = evaluate(model, windows, resamples=20).score("expected_over_observed").value
    expected = model.predict_proba(windows)[:, 1].mean()
    # Censoring here depends on the predictors, so one Kaplan-Meier curve is only nearly right.
    assert ratio == pytest.approx(expected / observed(monthly_rows(records, "death"), 3), rel=0.03)


def test_nafld_is_calibrated_at_the_times_that_predict_reads():
    from ehrprep import sources
    from ehrstudy.metrics import Survival

    records = sources.load("nafld")
    months = monthly_rows(records)
    model = DeepSurvival().fit(months)
    outcome = Survival(months.duration, months.event, competing=months.died)
    risk = model.predict(months.at(np.arange(len(months.age))))
    for rows in (months.month == 0, months.month >= 60):
        assert 0.9 < outcome.where(rows).expected_over_observed(risk, 5).value < 1.1

    windows, deaths = presets.windows(records, "mortality"), monthly_rows(records, "death")
    risk = Classifier().fit(windows).predict_proba(windows)[:, 1]
    assert risk.mean() == pytest.approx(observed(deaths, 3), rel=0.05)
