"""Records that were once read wrongly in silence: deaths, dates, groups, specimens and names."""

import itertools
from datetime import date

import numpy as np
import pandas as pd
import pytest

from ehrprep.formats import folder
from ehrprep.presets import windows
from ehrprep.problems import Unreadable
from ehrprep.sources.downloads import data_folder
from ehrprep.sources.options import Options

LATE = 86_399.75 / 86_400
PATIENTS = "patient_id,birth_date,sex,death_date"
EVENTS = "patient_id,time,kind,code,value"
STAYS = "patient_id,start,end,died"
PLAIN = {
    "patients.csv": [PATIENTS, "a,1950-03-14,F,"],
    "events.csv": [EVENTS, "a,2020-01-01 08:00,lab,hdl,50"],
}
ADMISSIONS = "subject_id,hadm_id,admittime,dischtime,deathtime,hospital_expire_flag,ethnicity"
ICUSTAYS = "subject_id,hadm_id,dbsource,intime,outtime"
MIMIC3 = {
    "patients.csv": ["subject_id,gender,dob,dod", "1,F,2090-03-14,"],
    "admissions.csv": [ADMISSIONS, "1,11,2150-01-01 05:00,2150-01-04 16:00,,0,WHITE"],
    "icustays.csv": [ICUSTAYS, "1,11,carevue,2150-01-01 06:00,2150-01-04 15:00"],
}
MIMIC4 = MIMIC3 | {
    "patients.csv": [
        "subject_id,gender,anchor_age,anchor_year,anchor_year_group,dod",
        "1,F,60,2150,2008 - 2010,",
    ]
}


def day(text):
    return (pd.Timestamp(text) - pd.Timestamp(0)) / pd.Timedelta(days=1)


@pytest.fixture
def read(tmp_path):
    """Read a new folder of files, each given as its lines or as a frame for Parquet."""
    numbers = itertools.count()

    def read(files, **options):
        root = tmp_path / f"export{next(numbers)}"
        root.mkdir()
        for name, content in files.items():
            if isinstance(content, pd.DataFrame):
                content.to_parquet(root / name)
            else:
                (root / name).write_text("\n".join(content) + "\n")
        return folder.read(root, tmp_path / "work", Options(**options))

    return read


def dying(death, *stays):
    patients = [PATIENTS, f"a,1950-03-14,F,{death}"]
    return PLAIN | {"patients.csv": patients, "stays.csv": [STAYS, *(f"a,{s}" for s in stays)]}


def mimic_dying(dod, *admissions):
    patients = ["subject_id,gender,dob,dod", f"1,F,2090-03-14,{dod}"]
    rows = [f"1,{11 + i},{row},WHITE" for i, row in enumerate(admissions)]
    return MIMIC3 | {"patients.csv": patients, "admissions.csv": [ADMISSIONS, *rows]}


def test_a_stay_and_its_infusions_end_at_the_death(read):
    files = dying("2020-01-03 06:00", "2020-01-01 06:00,2020-01-05 10:00,")
    files["patients.csv"].append("b,1950-03-14,M,")
    files["stays.csv"].append("b,2020-01-01 06:00,2020-01-05 10:00,")
    infusions = ["a,2020-01-01 06:00,2020-01-03 06:00", "a,2020-01-03 05:00,"]
    records = read(files | {"interventions.csv": ["patient_id,start,end", *infusions]})
    assert windows(records, "long_stay").label.tolist() == [0, 1]
    assert records.interventions.end.tolist() == [day("2020-01-03 06:00")] * 2
    cohort = windows(records, "intervention")
    assert [cohort.classes[i] for i in cohort.label[cohort.patient == 0]] == ["stay_on"] * 33


@pytest.mark.parametrize("dod", ["2150-01-04 00:00:00", ""])
def test_mimics_expiry_flag_with_no_time_of_death(read, dod):
    records = read(mimic_dying(dod, "2150-01-01 05:00,2150-01-04 16:00,,1"))
    assert records.stays.died.tolist() == [True]
    assert records.patients.death[0] == day("2150-01-04 15:00")
    assert not records.conflicts


def test_a_death_on_the_day_of_a_live_discharge_keeps_its_date(read):
    records = read(mimic_dying("2150-01-04", "2150-01-01 05:00,2150-01-04 16:00,,0"))
    assert records.stays.died.tolist() == [False]
    assert records.patients.death[0] == day("2150-01-04")


FATAL = "2150-01-01 05:00,2150-01-04 15:00,2150-01-04 15:00,1"


@pytest.mark.parametrize(
    ("dod", "admissions", "death"),
    [
        ("2150-01-02", [FATAL], "2150-01-04 15:00"),
        ("2151-01-04", [FATAL], "2150-01-04 15:00"),
        ("2150-01-04", [FATAL, "2150-01-04 16:00,2150-01-05 09:00,2150-01-05 09:00,1"],
         "2150-01-04 15:00"),
        ("2153-06-01", [FATAL, "2152-01-01 05:00,2152-01-04 15:00,,0"], "2153-06-01"),
    ],
    ids=["earlier date", "later date", "organ donor", "seen alive afterwards"],
)  # fmt: skip
def test_the_most_exact_possible_record_of_a_death_wins(read, dod, admissions, death):
    records = read(mimic_dying(dod, *admissions))
    assert records.patients.death[0] == day(death)
    assert records.conflicts["patients whose records of death disagree"] == 1


@pytest.mark.parametrize(
    ("recorded", "stay", "died", "death", "conflicts"),
    [
        ("", "2020-01-04 10:00,1", True, "2020-01-04 10:00", 0),
        ("2020-01-04 10:30", "2020-01-04 10:00,1", True, "2020-01-04 10:30", 0),
        ("2020-01-04 10:30", "2020-01-04,", True, "2020-01-04 10:30", 0),
        ("2020-01-04", "2020-01-04 10:00,0", False, "2020-01-04", 0),
        ("2020-07-22", "2020-01-04 10:00,1", False, "2020-07-22", 1),
        ("2020-01-04 08:00", "2020-01-04 10:00,0", True, "2020-01-04 08:00", 1),
        ("2020-01-02", "2020-01-04 10:00,", True, "2020-01-02", 1),
        ("2019-12-21", "2020-01-04 10:00,", False, "2019-12-21", 1),
    ],
)
def test_a_stays_outcome_against_the_date_of_death(read, recorded, stay, died, death, conflicts):
    records = read(dying(recorded, f"2020-01-01 06:00,{stay}"))
    assert records.stays.died.tolist() == [died]
    assert records.patients.death[0] == day(death)
    assert sum(records.conflicts.values()) == conflicts


def test_only_the_last_stay_of_a_day_ends_in_its_death(read):
    stays = "2020-01-01 06:00,2020-01-04 08:00,", "2020-01-04 11:00,2020-01-04 19:00,"
    assert read(dying("2020-01-04", *stays)).stays.died.tolist() == [False, True]


@pytest.mark.parametrize(
    ("cells", "unknown"),
    [
        ("1950-03-14,F,1900-01-01,,", "death"),
        ("1950-03-14,F,2099-12-31,,", "death"),
        ("1950-03-14,F,,2099-12-31,", "last_contact"),
        ("1950-03-14,F,,,1900-01-01", "index_time"),
        ("2050-03-14,F,,,", "birth"),
        ("1899-12-30,F,,,", "birth"),
    ],
)
def test_a_date_that_cannot_be_true_is_unknown(read, cells, unknown):
    records = read(PLAIN | {"patients.csv": [PATIENTS + ",last_contact,index_date", f"a,{cells}"]})
    assert np.isnan(records.patients[unknown][0])
    assert records.conflicts
    assert len(records.query("FROM events")) == 1


def test_nothing_happens_before_birth_or_long_after_death(read):
    times = ["1900-01-01", "2020-01-01", "2020-02-10", "2021-01-01"]
    files = {
        "patients.csv": [PATIENTS + ",last_contact", "a,1950-03-14,F,2020-02-01,2021-01-01"],
        "events.csv": [EVENTS, *(f"a,{time} 08:00,lab,hdl,50" for time in times)],
    }
    records = read(files)
    assert sorted(records.query("FROM events").time // 1) == [day(time) for time in times[1:3]]
    assert records.patients.period[0] == 2020
    assert records.patients.last_contact[0] == records.patients.death[0] == day("2020-02-01")
    assert list(records.conflicts.values()) == [1, 1, 1]


def test_one_more_patient_changes_nothing_about_the_others(read):
    files = PLAIN | {"stays.csv": [STAYS], "interventions.csv": ["patient_id,start,end"]}
    added = {
        "patients.csv": "z,2100-01-01,M,2180-01-03",
        "events.csv": "z,2180-01-01 08:00,lab,hdl,50",
        "stays.csv": "z,2180-01-01 06:00,2180-01-03 06:00,",
        "interventions.csv": "z,2180-01-01 06:00,2180-01-02 06:00",
    }
    few, more = read(files), read({name: [*files[name], added[name]] for name in files})
    assert few.patients.period[0] == more.patients.period[0] == 2020
    pd.testing.assert_frame_equal(few.patients, more.patients[:1])
    assert few.care == more.care == "icu"
    assert few.stays.empty and few.interventions.empty


def test_a_last_contact_is_only_ever_a_stated_one(read):
    assert read(dying("2020-02-01")).patients.last_contact.isna().all()
    rows = ["a,1950-03-14,F,2020-02-01,", "b,1950-03-14,F,,", "c,1950-03-14,F,,2021-01-01"]
    files = PLAIN | {"patients.csv": [PATIENTS + ",last_contact", *rows]}
    patients = read(files, deaths_linked_until=date(2022, 6, 30)).patients
    assert patients.last_contact.fillna(0).tolist() == [day("2020-02-01"), 0, day("2021-01-01")]
    assert set(patients.linked_until) == {day("2022-06-30") + LATE}


@pytest.mark.parametrize(
    ("version", "system", "days"),
    [(MIMIC3, "carevue", 1461), (MIMIC3, "metavision", 90), (MIMIC3, "both", 90),
     (MIMIC4, "", 365.25)],
)  # fmt: skip
def test_how_long_mimic_links_deaths(read, version, system, days):
    files = version | {
        "admissions.csv": [*version["admissions.csv"], "1,12,2152-01-01,2152-01-09 12:00,,0,"],
        "icustays.csv": [*version["icustays.csv"], f"1,12,{system},2152-01-02,2152-01-04"],
    }
    patient = read(files).patients.iloc[0]
    assert patient.last_contact == day("2152-01-09 12:00")
    assert patient.linked_until == patient.last_contact + days


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_date_with_no_time_is_the_end_of_that_day(read, delimiter):
    rows = [EVENTS, "a,2020-01-02,lab,hdl,50", "a,2020-01-03 00:00,lab,hdl,50"]
    records = read(PLAIN | {"events.csv": [row.replace(",", delimiter) for row in rows]})
    times = sorted(records.query("FROM events").time)
    assert times == [day("2020-01-02") + LATE, day("2020-01-03")]
    assert records.patients.birth[0] == day("1950-03-14")


@pytest.mark.parametrize("mark", [None, "comma"])
def test_so_is_a_parquet_date(read, mark):
    events = pd.DataFrame([["a", date(2020, 1, 2), "lab", "hdl", 50]], columns=EVENTS.split(","))
    files = {"patients.csv": PLAIN["patients.csv"], "events.parquet": events}
    time = read(files, decimal_mark=mark).query("FROM events").time.item()
    assert time == day("2020-01-02") + LATE


def test_stays_and_infusions_with_dates_only(read):
    files = dying("", "2020-01-01,2020-01-04,", "2020-02-01 10:00,2020-02-01,")
    infusions = ["a,2020-01-01,2020-01-02", "a,2020-01-03,2020-01-03 12:00"]
    records = read(files | {"interventions.csv": ["patient_id,start,end", *infusions]})
    assert records.stays.end.tolist() == [day("2020-01-04"), day("2020-02-01") + LATE]
    starts = records.interventions.start.tolist()
    assert starts == [day("2020-01-01") + LATE, day("2020-01-03 12:00")]


RACES = {
    "White": ["Non-Hispanic White", "White, not Hispanic or Latino", "Caucasian", "NH White",
              "White (non Hispanic)", "WHITE - OTHER EUROPEAN", "White, not of Hispanic origin"],
    "Black": ["African American", "Non-Hispanic Black", "BLACK/CAPE VERDEAN",
              "Black or African-American"],
    "Asian": ["ASIAN - ASIAN INDIAN", "Not Hispanic/Latino Asian"],
    "Hispanic": ["HISPANIC/LATINO - CUBAN", "White Hispanic", "Latina", "SOUTH AMERICAN"],
    "Other": ["MULTI RACE ETHNICITY", "White and Black", "Non-white", "MIDDLE EASTERN",
              "AMERICAN INDIAN/ALASKA NATIVE", "Other, non-Hispanic"],
    None: ["Not Hispanic or Latino", "nonhispanic", "Patient Refused", "Prefer not to say", "0",
           "UNKNOWN/NOT SPECIFIED", "Not recorded", "No matching concept", "Unknown if Hispanic"],
}  # fmt: skip


def test_race_as_text(read):
    expected = {text: race for race, texts in RACES.items() for text in texts}
    files = {
        "patients.csv": ["subject_id,gender,dob,dod"]
        + [f"{i:02},F,2090-03-14," for i in range(len(expected))],
        "admissions.csv": [ADMISSIONS]
        + [f'{i:02},{i},2150-01-01,2150-01-04,,0,"{text}"' for i, text in enumerate(expected)],
    }
    assert dict(zip(expected, read(files).patients.race, strict=True)) == expected


def test_plain_tables_keep_labels_that_are_no_other_name_for_a_group(read):
    labels = [
        "Non-Hispanic White",
        "caucasian",
        "African American",
        "Declined",
        "Sami",
        "White Irish",
    ]
    rows = [f"{name},1950-03-14,not recorded,{x}" for name, x in zip("abcdef", labels, strict=True)]
    patients = read(PLAIN | {"patients.csv": ["patient_id,birth_date,sex,race", *rows]}).patients
    assert patients.race.tolist() == ["White", "White", "Black", None, "Sami", "White Irish"]
    assert patients.sex.isna().all()


def results(records):
    return sorted(records.query("SELECT code, round(value::DOUBLE, 3) FROM events").values.tolist())


@pytest.mark.parametrize("specimen", ["VEN", "MIX.", "CENTRAL VENOUS."])
@pytest.mark.parametrize(("version", "item"), [(MIMIC3, 50800), (MIMIC4, 52033)])
def test_venous_blood_is_not_arterial(read, version, item, specimen):
    header = "subject_id,charttime,itemid,value,valuenum"
    venous = [f"{item},{specimen},", "50821,,38", "50818,,51", "50820,,7.3", "50817,,66"]
    rows = [f"1,2150-01-01 07:00,{row}" for row in venous]
    rows += [f"1,2150-01-01 08:00,{item},ART,", "1,2150-01-01 08:00,50821,,95"]
    copied = [header, "1,2150-01-01 07:00,779,,38", "1,2150-01-01 07:00,646,,97"]
    records = read(version | {"labevents.csv": [header, *rows], "chartevents.csv": copied})
    assert results(records) == [
        ["oxygen_saturation", 97], ["pao2", 95], ["venous_oxygen_saturation", 66],
        ["venous_pco2", 51], ["venous_ph", 7.3], ["venous_po2", 38],
    ]  # fmt: skip


def test_two_specimens_drawn_together_are_told_apart(read):
    rows = ["1,52033,VEN.,", "1,50821,,38", "2,52033,ART.,", "2,50821,,95"]
    header = "subject_id,charttime,specimen_id,itemid,value,valuenum"
    files = MIMIC4 | {"labevents.csv": [header, *(f"1,2150-01-01 07:00,{row}" for row in rows)]}
    assert results(read(files)) == [["pao2", 95], ["venous_po2", 38]]


@pytest.mark.parametrize("title", [[], ["A title sends the table down the careful path"]])
def test_a_mimic_result_beyond_the_assay_is_its_limit(read, title):
    cells = ["<0.01,,", ",,<0.02.  CTROPNT > 0.10 NG/ML SUGGESTS ACUTE MI.", "___,,>2*."]
    cells += ["GREATER THAN 3 NG/ML,,", "0.5,0.5,<9.", ",,<1:20.", ",,>4 hours old.", "ERROR,,"]
    rows = [f"1,51003,2150-01-01 07:00,{row}" for row in cells]
    header = "subject_id,itemid,charttime,value,valuenum,comments"
    records = read(MIMIC4 | {"labevents.csv": [*title, header, *rows]})
    assert [value for _, value in results(records)] == [0.01, 0.02, 0.5, 2, 3]


@pytest.mark.open_data
def test_specimens_and_limits_in_the_mimic4_demo(tmp_path):
    root = data_folder() / "mimiciv-demo"
    labs = pd.read_csv(root / "hosp" / "labevents.csv.gz", low_memory=False)
    venous = labs.specimen_id[(labs.itemid == 52033) & (labs.value != "ART.")]
    drawn = labs[(labs.itemid == 50821) & labs.specimen_id.isin(venous) & labs.valuenum.notna()]
    records = folder.read(root, tmp_path)
    arterial = records.query("FROM events WHERE code = 'pao2'")
    ids = records.patients.patient_id.astype(int).to_numpy()[arterial.patient]
    taken = zip(drawn.subject_id, map(day, drawn.charttime), drawn.valuenum, strict=True)
    assert len(drawn) == 166
    assert not set(taken) & set(zip(ids, arterial.time, arterial.value, strict=True))
    lowest = records.query("FROM events WHERE code = 'troponin_t' AND value < 0.0101")
    assert len(lowest) >= 145


def with_column(table, column):
    files = dying("", "2020-01-01 06:00,2020-01-04 10:00,")
    files["patients.csv"] = ["patient_id,birth_date,sex", "a,1950-03-14,F"]
    files["stays.csv"] = ["patient_id,start,end", "a,2020-01-01 06:00,2020-01-04 10:00"]
    header, row = files[f"{table}.csv"]
    return files | {f"{table}.csv": [f"{header},{column}", f"{row},1"]}


@pytest.mark.parametrize(
    ("table", "column", "meant"),
    [("events", name, "unit") for name in ("units", "uom", "Unit of measure", "unti")]
    + [("patients", name, "death_date") for name in ("date_of_death", "dod", "DeathDate", "dead")]
    + [("patients", name, "last_contact") for name in ("last_followup", "last_contact_date")]
    + [("patients", "index_dt", "index_date"), ("events", "code_system", "system"),
       ("stays", "icu_death", "died")],
)  # fmt: skip
def test_a_column_that_nearly_has_the_right_name_is_refused(read, table, column, meant):
    with pytest.raises(Unreadable) as refusal:
        read(with_column(table, column))
    (problem,) = refusal.value.problems
    assert (problem.file, problem.column) == (f"{table}.csv", column.lower().replace(" ", "_"))
    assert meant in problem.cause


@pytest.mark.parametrize(
    ("files", "name"),
    [(PLAIN, name) for name in ("stays.xls", "stay.csv", "ICU stays.csv", "stays (1).csv")]
    + [(PLAIN, "interventions.csv.zip"), (MIMIC3, "LAB_EVENTS.csv")],
)
def test_so_is_a_file(read, files, name):
    with pytest.raises(Unreadable) as refusal:
        read(files | {name: ["anything"]})
    assert [problem.file for problem in refusal.value.problems] == [name]


def test_what_is_plainly_something_else_is_listed_as_unused(read):
    files = with_column("events", "care_unit") | {"notes.txt": [""], "stays.xlsx": [""]}
    files["patients.csv"] = [
        "patient_id,birth_date,sex,rate,ethnicity,cause_of_death,last_name,index",
        "a,1950-03-14,F,1,1,1,1,1",
    ]
    assert read(files).unused == ("notes.txt", "stays.xlsx", "events, column care_unit")
