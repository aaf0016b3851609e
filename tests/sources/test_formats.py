"""What each format's tables mean."""

import numpy as np
import pandas as pd
import pytest

from ehrprep import catalogue, splits
from ehrprep.catalogue import vocabulary
from ehrprep.cohorts.windows import switched_on
from ehrprep.errors import Unsupported
from ehrprep.formats import folder
from ehrprep.months import monthly_rows
from ehrprep.presets import windows


def values(records, code):
    return records.query("FROM events WHERE code = ? ORDER BY patient, time", code).value.tolist()


def chd_codes(records):
    seen = vocabulary.recorded(records)
    return set(seen.code[vocabulary.diagnosed(seen, vocabulary.CHD)])


@pytest.mark.parametrize("name", folder.FORMATS)
def test_formats_are_recognised_and_never_public(request, write, tmp_path, name):
    root = write(request.getfixturevalue(name))
    assert folder.detect(root) == name
    assert not folder.read(root, tmp_path / "work").public


def test_plain_tables(plain, read, day):
    records = read(plain.edited("patients.csv", "ward", "period"))
    patients = records.patients.set_index("patient_id")
    assert patients.birth["007"] == day("1950-03-14")
    assert patients.death["p2"] == day("2021-06-25")
    assert patients.last_contact.isna().all()
    assert patients.period.tolist() == [2020] * 3
    assert patients.period_column.tolist() == ["north", "south", "north"]
    assert values(records, "systolic_bp") == [128]
    assert values(records, "ferritin [ug/l]") == [1250.5]
    assert records.stays is None


def test_groups_that_differ_in_case_are_one(plain, read):
    records = read(plain.edited("patients.csv", "Asian,,north", "white,,NORTH"))
    assert records.patients[["race", "ward"]].nunique().tolist() == [2, 2]


def test_codes_that_only_look_like_heart_disease(plain, read):
    rows = [
        "04111,,,ICD9",
        "41.3,,,ICD9",
        "4101,,,ICD9Proc",
        "410620009,,,",
        "41072,,,",
        "I21.4,,,",
        "i219,,,ICD10",
    ]
    records = read(plain.extended("events.csv", *(f"p3,2020-06-21,diagnosis,{r}" for r in rows)))
    assert chd_codes(records) == {"41071", "41072", "I214", "I219"}


def test_local_codes_and_units(plain, read):
    rows = ["CHOL,5.2,mmol/L", "CHOL,200,mg/dl", "CHOL,7,furlongs", "KREA,88.4,", "hdl,<20,"]
    files = plain.extended("events.csv", *(f"p3,2020-06-2{i},lab,{r}," for i, r in enumerate(rows)))
    code_map = {"chol": "total_cholesterol", "KREA": "creatinine@umol/L"}
    records = read(files, code_map=code_map, variables=("hdl",))
    assert values(records, "total_cholesterol") == pytest.approx([201.1, 200], abs=0.05)
    assert values(records, "creatinine") == pytest.approx([1.25, 1], abs=0.001)
    assert values(records, "hdl") == [20]
    assert records.discarded.values.tolist() == [
        ["unknown unit", "total_cholesterol", "furlongs", 1]
    ]
    assert catalogue.of_kind(records.variables, catalogue.MEASURED) == ["hdl"]


def test_declared_variables_do_not_depend_on_the_data(plain, read):
    more = plain.extended("events.csv", "p3,2020-06-21,lab,unique,1,,", "p3,2020-06-21,lab,ph,7,,")
    assert read(more).variables == read(plain).variables


def test_plain_stays_and_deaths_known_by_date(plain, read, day):
    stays = [
        "patient_id,start,end,unit,died",
        "007,2020-01-01 10:00,2020-01-04 10:00,Medical,1",
        "p2,2021-06-23 20:00,2021-06-25 15:00,,",
        "p3,2020-01-01 10:00,2020-01-04 10:00,,",
        "p3,2020-02-01 10:00,,,",
    ]
    records = read(plain | {"stays.csv": "\n".join(stays)})
    assert records.patients.death[1] == day("2021-06-25 15:00")
    assert records.patients.period.tolist() == [2020, 2021, 2020]
    assert windows(records, "mortality").label.tolist() == [1, 1, 0]
    assert records.stays.end.isna().sum() == 1
    with pytest.raises(Unsupported, match="vasopressor"):
        windows(records, "intervention")


def test_plain_infusions_and_one_that_is_still_running(plain, read):
    stays = "patient_id,start,end\n007,2020-01-01 10:00,\n"
    infusions = "007,2020-01-01 11:00,2020-01-01 12:00\n007,2020-01-01 14:00,\n"
    files = {"stays.csv": stays, "interventions.csv": "patient_id,start,end\n" + infusions}
    records = read(plain | files)
    on = switched_on(records.interventions, records.stays, np.array([7]))
    assert np.flatnonzero(on).tolist() == [1, 4, 5, 6]


def test_a_patient_seen_in_two_years_is_on_one_side(plain, read):
    people = [f"q{i},1950-01-21,F,,," for i in range(60)]
    visits = [f"q{i},{y}-03-21,lab,hdl,50,," for i in range(60) for y in (2017 + i % 3, 2020)]
    records = read(plain.extended("patients.csv", *people).extended("events.csv", *visits))
    by_period = splits.by_period(records.patients)
    assert list(by_period) == [2018, 2019, 2020]
    assert not any((split.development & split.test).any() for split in by_period.values())
    assert by_period[2020].test.sum() == 3


def test_shifted_years_give_no_periods(plain, read):
    assert read(plain, period_basis="none").patients.period.isna().all()
    assert read(plain.edited("events.csv", "2020-", "2180-")).patients.period.isna().all()


def test_an_empty_cohort_names_its_filter(plain, read):
    with pytest.raises(Unsupported, match="Fewer than 5 observed months"):
        monthly_rows(read(plain))


def test_mimic3_values(mimic3, read):
    records = read(mimic3)
    assert values(records, "temperature") == pytest.approx([37, 37])
    assert values(records, "fio2") == [0.5, 0.5]
    assert values(records, "heart_rate") == []
    assert records.discarded.set_index("reason").events["marked as an error"] == 1
    assert chd_codes(records) == {"41071"}
    assert records.patients.race.tolist() == ["Black", "White", "Hispanic", None]


def test_mimic3_ages_deaths_and_discharge_diagnoses(mimic3, read):
    cohort = windows(read(mimic3), "mortality")
    assert cohort.patients.age.round().tolist() == [90, 50, 70]
    assert cohort.label.tolist() == [0, 0, 1]  # the first died 200 days after discharge
    assert cohort.dropped.set_index("step").dropped["Died before the prediction time"] == 1
    conditions = [cohort.static_names.index(n) for n in ("myocardial_infarction", "diabetes")]
    assert not cohort.static[:, conditions].any()


def test_an_earlier_admissions_diagnoses_are_features(mimic3, read):
    files = mimic3.extended("ADMISSIONS.csv", "2,10,2149-01-01 05:00:00,2149-01-06 12:00:00,,WHITE")
    cohort = windows(read(files.extended("DIAGNOSES_ICD.csv", "2,10,25000")), "mortality")
    assert cohort.static[:, cohort.static_names.index("diabetes")].tolist() == [0, 1, 0]


def test_one_infusion_in_both_charting_systems(mimic3, read):
    records = read(mimic3)
    on = switched_on(records.interventions, records.stays[:2], np.array([48, 48])).reshape(2, 48)
    expected = [0, 1, *range(8, 14)]  # paused from hour 2 to 8; the rewritten order is ignored
    assert [np.flatnonzero(row).tolist() for row in on] == [expected, expected]
    assert read(mimic3.without("INPUTEVENTS_CV.csv")).interventions is None


def test_mimic3_periods(mimic3, read, problems):
    with pytest.raises(Unsupported, match="shifted"):
        splits.by_period(read(mimic3).patients)
    assert read(mimic3, period_basis="systems").patients.period.tolist() == [2001, 2008, 2001, 2008]
    files = mimic3 | {"years.csv": "HADM_ID,YEAR\n11,2003\n12,2010\n"}
    periods = read(files, true_years="years.csv").patients.period
    assert periods.fillna(0).tolist() == [2003, 2010, 0, 0]
    assert "true_years" in problems(mimic3, true_years="years.csv")[0].cause


def test_mimic4(mimic4, read, day):
    records = read(mimic4.extended("hosp/labevents.csv", "2,50924,2120-03-01 07:00:00,310,ng/mL"))
    assert records.discarded.reason.tolist() == ["exact repeats of a result"]
    assert records.patients[["period", "period_end"]].values.tolist() == [
        [2011, 2013],
        [2014, 2016],
    ]
    assert records.patients.birth[0] == day("2090-01-01")
    assert values(records, "systolic_bp") + values(records, "diastolic_bp") == [130, 85]
    assert values(records, "weight") == pytest.approx([100], abs=0.05)
    assert values(records, "50924 [ng/ml]") == [310]
    assert chd_codes(records) == {"I214"}
    assert records.stays.unit.tolist() == ["coronary"]


def test_omop(omop, read, day):
    records = read(omop, code_map={"KREA": "creatinine@umol/L"})
    assert records.patients.race.tolist() == ["Black", "Hispanic"]  # ids beyond a float's digits
    assert values(records, "total_cholesterol") == pytest.approx([201.1], abs=0.05)
    assert values(records, "creatinine") == pytest.approx([1], abs=0.001)
    first = vocabulary.first_diagnosis(records, vocabulary.CHD)
    assert (first // 1).tolist() == [day("2020-03-21"), day("2020-02-19")]  # at discharge
    assert records.stays.start.tolist() == [day("2020-02-01 12:00")]
    assert (records.interventions.end - records.interventions.start).tolist() == [0.5]


def test_omop_without_its_vocabulary_does_not_guess_units(omop, read):
    records = read(omop.without("concept.csv"), code_map={"CHOL": "total_cholesterol"})
    assert values(records, "total_cholesterol") == []
    assert "unknown unit" in records.discarded.reason.tolist()
    assert chd_codes(records) == set()


def test_meds(meds, read, day):
    records = read(meds)
    assert records.patients.split.tolist() == ["validation", "test"]
    assert records.patients.death[1] == day("2020-02-05")
    assert set(vocabulary.recorded(records).code) == {
        "4101",
        "systolic_bp", "50912 [mg/dl]", "metformin", "I214", "0413",
    }  # fmt: skip
    assert (records.stays.end - records.stays.start).tolist() == [3]
    assert records.interventions.empty


@pytest.mark.parametrize("declared", [True, False])
def test_meds_item_numbers_need_mimics_name_or_a_map(meds, read, declared):
    if declared:
        records = read(meds | {"metadata/dataset.json": '{"dataset_name": "MIMIC-IV"}'})
    else:
        records = read(meds, code_map={"LAB//50912//mg/dL": "creatinine", "221906": "vasopressor"})
    assert values(records, "creatinine") == [1.5]
    assert (records.interventions.end - records.interventions.start).tolist() == [0.25]


def test_meds_problems_name_the_shard_and_row(meds, problems):
    shard = pd.DataFrame({"subject_id": [3, None], "time": pd.NaT, "code": "GENDER//M"})
    (problem,) = problems(meds | {"data/train/1.parquet": shard})
    assert str(problem) == "data/train/1.parquet, row 2, column subject_id: the cell is empty"
