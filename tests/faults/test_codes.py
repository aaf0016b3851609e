"""Codes, units and groups in OMOP and MEDS, on invented folders and on the open samples."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

from ehrprep import catalogue
from ehrprep.catalogue import vocabulary
from ehrprep.formats import folder
from ehrprep.problems import Unreadable
from ehrprep.sources.downloads import data_folder
from ehrprep.sources.options import Options

CONCEPTS = [
    (1, "Gastrointestinal hemorrhage", "SNOMED", "74474003"),
    (2, "Gastrointestinal hemorrhage, unspecified", "ICD10CM", "K92.2"),
    (3, "Myocardial infarction", "SNOMED", "22298006"),
    (4, "Subsequent infarction", "ICD10CM", "I22.0"),
    (5, "Type 2 diabetes", "SNOMED", "44054006"),
    (6, "Heart rate", "LOINC", "8867-4"),
    (7, "Creatinine", "LOINC", "2160-0"),
    (8, "Troponin T", "LOINC", "6598-7"),
    (9, "Tablet", "RxNorm", "617310"),
]
CONDITION = "person_id condition_concept_id condition_source_concept_id condition_start_date"
RESULT = "person_id measurement_concept_id measurement_date value_as_number"
MEDS = "subject_id time code numeric_value"
DAY = "2020-03-01"


def table(columns, *rows):
    return pd.DataFrame(rows, columns=columns.split())


def day(text):
    return (pd.Timestamp(text) - pd.Timestamp(0)) / pd.Timedelta(days=1)


def near(*times):
    """Times, to within a second."""
    return pytest.approx([day(time) for time in times], abs=1.1 / 86_400, rel=0)


def values(records, code):
    return records.query("FROM events WHERE code = ? ORDER BY patient, time", code).value.tolist()


def times(records, code):
    return records.query("FROM events WHERE code = ? ORDER BY patient, time", code).time.tolist()


def joined(records, rows, column):
    with records.connect() as connection:
        connection.register("f", rows)
        query = f"SELECT {column} FROM events e JOIN f ON {vocabulary.MATCHES} ORDER BY ALL"
        return connection.sql(query).df()[column].tolist()


def having(records, *codes):
    """The numbers of the patients who have one of the codes."""
    seen = vocabulary.recorded(records)
    rows = seen[vocabulary.diagnosed(seen, codes)].astype("string")
    return sorted(set(joined(records, rows, "patient")))


def fed(records, names=None):
    """The feature that each diagnosis and drug feeds, in a model of ``names`` or a new one."""
    rows = vocabulary.features(vocabulary.recorded(records), records.variables, catalogue.CODED)
    names = names or sorted(set(rows.name))
    return [names[n] for n in joined(records, vocabulary.numbered(rows, names), "feature")]


@pytest.fixture
def read(tmp_path):
    numbers = itertools.count()

    def read(files, **options):
        root = tmp_path / f"export{next(numbers)}"
        for name, content in files.items():
            (path := root / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_text(content)
            elif path.suffix == ".csv":
                content.to_csv(path, index=False)
            else:
                content.to_parquet(path)
        return folder.read(root, tmp_path / "work", Options(**options))

    return read


@pytest.fixture
def omop(read):
    def omop(people=4, concepts=(), code_map=None, **tables):
        person = {"person_id": range(people), "gender_concept_id": 8532, "year_of_birth": 1950}
        concept = table("concept_id concept_name vocabulary_id concept_code", *CONCEPTS, *concepts)
        tables = {"person": pd.DataFrame(person), "concept": concept} | tables
        return read({f"{name}.csv": rows for name, rows in tables.items()}, code_map=code_map or {})

    return omop


@pytest.fixture
def meds(read):
    def meds(name, rows, metadata=None, **options):
        files = {
            "data/0.parquet": rows.assign(time=pd.to_datetime(rows.time, format="ISO8601")),
            "metadata/dataset.json": json.dumps({"dataset_name": name}),
        }
        if metadata:
            files["metadata/codes.parquet"] = table("code description parent_codes", *metadata)
        return read(files, **options)

    return meds


@pytest.fixture
def plain(read):
    def plain(columns, *rows, **options):
        events = table(columns, *rows).assign(patient_id=range(len(rows)), time=DAY)
        events["patient_id"] = events.patient_id.map("{:03}".format)
        patients = events[["patient_id"]].assign(birth_date="1950-01-01", sex="F")
        return read({"patients.csv": patients, "events.csv": events}, **options)

    return plain


@pytest.mark.open_data
def test_gibleed_as_shipped_has_its_bleeds_and_infarctions(tmp_path):
    records = folder.read(data_folder() / "omop-gibleed", tmp_path)
    codes = ("SNOMED:74474003", "K92", "SNOMED:22298006", "I21")
    found = [np.isfinite(vocabulary.first_diagnosis(records, [code])).sum() for code in codes]
    assert found == [479, 479, 67, 67]
    assert 2649 in records.discarded.events.tolist()


def test_an_event_matches_by_its_standard_or_its_source_code(omop):
    rows = table(CONDITION, (0, 1, 2, DAY), (1, 3, 3, DAY), (2, 3, 4, DAY), (3, 5, 0, DAY))
    records = omop(condition_occurrence=rows)
    assert having(records, "SNOMED:74474003") == having(records, "ICD10CM:k92.2") == [0]
    assert having(records, "SNOMED:22298006") == having(records, "410") == [1, 2]
    assert having(records, "I21") == [1]  # the other is coded I22
    assert having(records, "I22") == [2]
    assert having(records, "E11") == having(records, "diabetes") == [3]
    assert having(records, "E10", "SNOMED:7447400", "7447400", "744", "ICD9:K92") == []


def test_the_standard_code_finds_rows_of_either_source_and_each_counts_once(omop):
    rows = table(CONDITION, *[(n, 1, 1 + n % 2, DAY) for n in range(4)])
    records = omop(condition_occurrence=rows)
    assert having(records, "SNOMED:74474003") == [0, 1, 2, 3]
    assert fed(records) == ["SNOMED:74474003"] * 4
    assert fed(records, ["K922", "SNOMED:74474003"]) == ["SNOMED:74474003"] * 4
    assert fed(records, ["K922"]) == ["K922"] * 2  # a model that knows only ICD


def test_a_mapped_code_is_kept_and_stands_for_both_revisions(plain):
    rows = [("diagnosis", code) for code in ("INFARCT", "410", "22298006", "SNOMED:22298006")]
    records = plain(
        "kind code", *rows, code_map={"INFARCT": "myocardial_infarction", "410": "diabetes"}
    )
    assert having(records, "INFARCT") == [0]
    assert having(records, "I21") == having(records, "410") == [0, 2, 3]
    assert having(records, "SNOMED:22298006") == [2, 3]


def test_angina_with_coronary_disease_is_in_the_default_outcome(plain):
    codes = ("I25.110", "I25119", "I25.700", "I25.798", "I25.10", "I25.810", "I25.2")
    records = plain("kind code", *[("diagnosis", code) for code in codes])
    assert having(records, *vocabulary.CHD) == [0, 1, 2, 3]
    assert fed(records).count("cardiac_ischaemia") == 4


def test_the_shapes_that_mimic_iv_meds_writes(meds):
    rows = table(
        f"{MEDS} text_value",
        (1, f"{DAY} 07:00", "LAB//SPECIMEN_COLLECTED//50912//STAT", None, None),
        (1, f"{DAY} 08:00", "LAB//RESULT//50912//mg/dL", 1.5, "1.5"),
        (1, f"{DAY} 08:00", "LAB//RESULT//51237//UNK", 2, "2"),
        (1, f"{DAY} 08:00", "LAB//RESULT//51003//ng/mL", None, "<0.25"),
        (1, f"{DAY} 09:00", "LAB//220045//bpm", 80, "80"),
        (1, f"{DAY} 09:00", "MEDICATION//Aspirin//Not Given//00904404073", None, None),
        (1, f"{DAY} 09:00", "MEDICATION//Metformin//Administered//UNK", None, None),
        (1, f"{DAY} 09:00", "MEDICATION//START//Lisinopril//00172375810", None, None),
        (1, f"{DAY} 09:00", "MEDICATION//STOP//Atenolol//UNK", None, None),
        (1, f"{DAY} 09:00", "MEDICATION//START//UNK//UNK", None, None),
    )
    records = meds("MIMIC-IV", rows)
    found = records.query("SELECT code, value FROM events WHERE value > 0").values.tolist()
    assert dict(found) == {"creatinine": 1.5, "inr": 2, "troponin_t": 0.25, "heart_rate": 80}
    assert fed(records) == ["ace_inhibitor", "metformin"]


@pytest.mark.parametrize(("shape", "filed"), [("LAB", "00"), ("LAB//RESULT", "03")])
def test_venous_gases_in_meds_are_not_arterial(meds, shape, filed):
    rows = []
    for hour, (label, po2) in enumerate([("VEN.", 38), ("ART.", 95), (None, 80)], start=10):
        rows.append((1, f"{DAY} {hour}:00", f"{shape}//52033//UNK", None, label))
        rows.append((1, f"{DAY} {hour}:{filed}", f"{shape}//50821//mm Hg", po2, None))
    records = meds("MIMIC-IV", table(f"{MEDS} text_value", *rows))
    assert (values(records, "pao2"), values(records, "venous_po2")) == ([95, 80], [38])


def test_meds_made_from_omop_by_code(meds):
    at = f"{DAY} 08:00"
    rows = table(
        f"{MEDS} unit table",
        (1, None, "Gender/F", None, None, "person"),
        (1, None, "Race/2.06", None, None, "person"),
        (1, None, "Ethnicity/Not Hispanic", None, None, "person"),
        (1, at, "LOINC/8480-6", 140, "UCUM/mm[Hg]", "measurement"),
        (1, at, "LOINC/8867-4", 70, "UCUM//min", "measurement"),
        (1, at, "LOINC/2160-0", 1.5, "8840", "measurement"),
        (1, at, "WARD/K", 4, "UCUM/10*-3.eq/L", "measurement"),
        (1, at, "RxNorm/83367", 30, None, "drug_exposure"),
        (1, at, "SNOMED/22298006", None, None, "condition"),
        (1, at, "SNOMED/80146002", None, None, "procedure"),
        (2, None, "Ethnicity/Hispanic", None, None, "person"),
        (2, at, "ICD10CM/K92.2", None, None, "condition"),
        (2, f"{DAY} 23:59:59", "MEDS_DEATH", None, None, "death"),
    )
    metadata = [
        ("RxNorm/83367", "atorvastatin", []),
        ("WARD/K", "Potassium", ["LOINC/2823-3"]),
        ("ICD10CM/K92.2", None, ["SNOMED/74474003"]),
    ]
    records = meds("MIMIC_IV_OMOP", rows, metadata)
    names = ("systolic_bp", "heart_rate", "creatinine", "potassium")
    assert [values(records, name) for name in names] == [[140], [70], [1.5], [4]]
    assert fed(records) == [
        "SNOMED:74474003",
        "myocardial_infarction",
        "procedure:SNOMED:80146002",
        "statin",
    ]
    assert having(records, "K92") == [1]
    assert records.patients.race.tolist() == ["Asian", "Hispanic"]
    assert records.patients.death[1] == day(DAY)
    assert records.patients[["period", "linked_until", "last_contact"]].isna().all(axis=None)


def test_meds_made_from_omop_by_number(meds):
    at, later = f"{DAY} 08:00", "2020-03-04 08:00"
    rows = table(
        f"{MEDS} unit table_name",
        (1, None, "RACE//38003600", None, None, "person"),
        (1, at, "LOINC//3016723", 88.4, 8749, "measurement"),
        (1, at, "RxNorm//1545958//start", 30, None, "drug_exposure"),
        (1, later, "RxNorm//1545958//end", None, None, "drug_exposure"),
        (1, at, "SNOMED//4329847//start", None, None, "condition_occurrence"),
        (1, later, "SNOMED//4329847//end", None, None, "condition_occurrence"),
        (1, at, "Visit//32037//start", None, None, "visit_occurrence"),
        (1, later, "Visit//32037//end", None, None, "visit_occurrence"),
    )
    metadata = [
        ("LOINC//3016723", "Creatinine", ["LOINC//2160-0"]),
        ("RxNorm//1545958", "atorvastatin", ["RxNorm//83367"]),
        ("SNOMED//4329847", "Myocardial infarction", ["SNOMED//22298006"]),
    ]
    records = meds("MIMIC_IV_OMOP_DEMO", rows, metadata)
    assert values(records, "creatinine") == pytest.approx([1], abs=0.001)
    assert fed(records) == ["myocardial_infarction", "statin"]
    assert records.patients.race.tolist() == ["Black"]
    assert (records.stays.end - records.stays.start).tolist() == [3]
    assert "codes.parquet" not in " ".join(records.notes)
    assert "codes.parquet" in " ".join(meds("A hospital", rows).notes)


def test_damaged_meds_metadata_are_named(read):
    rows = table(MEDS, (1, pd.Timestamp(DAY), "LOINC/8480-6", 140))
    with pytest.raises(Unreadable, match=r"metadata/codes\.parquet"):
        read({"data/0.parquet": rows, "metadata/codes.parquet": "cut short"})


def test_a_meds_code_means_the_same_whoever_else_has_it(meds):
    own = (1, f"{DAY} 08:00", "SNOMED/22298006", None)
    assert having(meds("A hospital", table(MEDS, own, (2, *own[1:3], 1))), "I21") == [0]


def test_mimic_iv_as_meds_links_deaths_for_a_year(meds):
    rows = table(
        MEDS,
        (1, "2150-01-05 12:00", "HOSPITAL_DISCHARGE//HOME", None),
        (1, "2150-02-01 09:00", "LAB//50912//mg/dL", 1),
        (1, "2150-09-01", "MEDS_DEATH", None),
    )
    records = meds("MIMIC-IV", rows)
    assert records.care == "icu"
    assert records.patients.last_contact.tolist() == near("2150-02-01 09:00")
    assert records.patients.linked_until.tolist() == near("2151-01-05 18:00")


UNITS = [  # variable, LOINC, unit concept, its UCUM code, value, and that in the catalogue's unit
    ("sodium", "2951-2", 9557, "10*-3.eq/L", 140, 140),
    ("alt", "1742-6", 8645, "[U]/L", 30, 30),
    ("alt", "1742-6", 32995, "ukat/L", 0.5, 30),
    ("weight", "29463-7", 8739, "[lb_us]", 180, 81.65),
    ("height", "8302-2", 9330, "[in_us]", 70, 177.8),
    ("egfr", "98979-8", 720870, "mL/min/(173.10*-2.m2)", 60, 60),
    ("egfr", "62238-1", 720869, "mL/s/(173.10*-2.m2)", 1, 60),
    ("heart_rate", "8867-4", 8483, "{counts}/min", 70, 70),
    ("platelets", "777-3", 8961, "10*3/mm3", 250, 250),
    ("white_cells", "6690-2", 8784, "{cells}/uL", 7000, 7),
    ("temperature", "8310-5", 8653, "[degC]", 37, 37),
    ("hba1c", "4548-4", 44777620, "mmol/mol{HGB}", 48, 6.543),
    ("albumin_creatinine_ratio", "9318-7", 9072, "ug/mg{creat}", 30, 30),
    ("neutrophils", "770-8", 9032, "/100.{WBC}", 60, 60),
]


@pytest.mark.parametrize("listed", [True, False])
def test_omop_unit_concepts_are_converted(omop, listed):
    concepts = [(100 + n, row[0], "LOINC", row[1]) for n, row in enumerate(UNITS)]
    concepts += [(row[2], "A unit", "UCUM", row[3]) for row in UNITS if listed]
    rows = [(0, 100 + n, f"2020-03-{n + 1:02}", row[4], row[2]) for n, row in enumerate(UNITS)]
    records = omop(concepts=concepts, measurement=table(f"{RESULT} unit_concept_id", *rows))
    found = records.query("FROM events ORDER BY time")
    assert found.code.tolist() == [row[0] for row in UNITS]
    assert found.value.tolist() == pytest.approx([row[5] for row in UNITS], rel=1e-3)


def test_a_known_source_unit_serves_when_the_concepts_is_unknown(omop):
    rows = table(
        f"{RESULT} unit_concept_id unit_source_value",
        (0, 7, DAY, 88.4, 50, "umol/L"),
        (1, 7, DAY, 1, 8840, "umol/L"),  # a known concept wins
        (2, 7, DAY, 1, 50, "furlong"),
        (3, 7, DAY, 1, 51, None),
    )
    records = omop(concepts=[(50, "Arbitrary", "UCUM", "[arb'U]")], measurement=rows)
    assert values(records, "creatinine") == pytest.approx([1, 1], abs=0.001)
    assert records.discarded.events[records.discarded.reason == "unknown unit"].sum() == 2


def test_units_follow_from_their_dimension(plain):
    known = [
        ("platelets", 250, "x10⁹/L", 250),
        ("platelets", 250, "G/L", 250),
        ("platelets", 250, "10E3/mcL", 250),
        ("glucose", 1, "g/L", 100),
        ("glucose", 100, "mg/100mL", 100),
        ("central_venous_pressure", 13.6, "cm[H2O]", 10),
        ("haematocrit", 0.4, "{ratio}", 40),
    ]
    wrong = [("platelets", 250, "mg/mL"), ("hba1c", 6, "g/dL"), ("white_cells", 7, "10*-3/uL")]
    rows = [("lab", *row[:3]) for row in (*known, *wrong)]
    records = plain("kind code value unit", *rows)
    found = records.query("FROM events ORDER BY patient").value.tolist()
    assert found == pytest.approx([row[3] for row in known], rel=1e-3)
    assert set(records.discarded.reason) == {"unknown unit"}


def test_omop_races(omop):
    races = [
        (38003579, None, "Asian"),
        (38003600, None, "Black"),
        (38003614, None, "White"),
        (38003610, None, "Other"),
        (0, "X9", None),
        (0, "white", "White"),
        (8552, "X9", None),
    ]
    person = table("race_concept_id race_source_value expected", *races).assign(
        person_id=range(len(races)), gender_concept_id=0, year_of_birth=1950
    )
    records = omop(person=person, measurement=table(RESULT, (0, 7, DAY, 1)))
    assert records.patients.race.tolist() == [race[2] for race in races]


def test_omop_events_with_no_time_are_known_at_the_days_end(omop):
    midnight, late = f"{DAY} 00:00:00", f"{DAY} 23:59:59"
    results = table(
        f"{RESULT} measurement_datetime measurement_time",
        (0, 6, "2020-02-29", 70, "2020-02-29 23:00:00", None),
        (0, 6, DAY, 71, midnight, None),  # charted hourly, so truly at midnight
        (0, 7, DAY, 1, midnight, None),
        (1, 6, DAY, 72, midnight, None),
        (1, 7, DAY, 1, None, None),
        (2, 7, DAY, 1, None, "14:30"),
    )
    drugs = table("person_id drug_concept_id drug_exposure_start_date", (0, 9, DAY))
    conditions = table(CONDITION, (0, 1, 1, DAY))
    records = omop(measurement=results, drug_exposure=drugs, condition_occurrence=conditions)
    assert times(records, "heart_rate") == near("2020-02-29 23:00", midnight, late)
    assert times(records, "creatinine") == near(late, late, f"{DAY} 14:30")
    assert times(records, "tablet") + times(records, "74474003") == near(late, late)


def test_meds_events_with_no_time_are_known_at_the_days_end(meds):
    rows = table(MEDS, (1, DAY, "LOINC/2160-0", 1), (1, DAY, "ICD10CM/I21.4", None))
    records = meds("A hospital", rows)
    assert times(records, "creatinine") + times(records, "I214") == near(*[f"{DAY} 23:59:59"] * 2)


def test_an_omop_result_beyond_the_assays_range_is_its_limit(omop):
    rows = table(f"{RESULT} value_source_value", (0, 8, DAY, None, "<0.25"), (1, 8, DAY, None, "n"))
    assert values(omop(measurement=rows), "troponin_t") == [0.25]


def test_omop_periods_deaths_and_discharges(omop):
    periods = "person_id observation_period_start_date observation_period_end_date"
    visits = "person_id visit_occurrence_id visit_concept_id visit_start_date visit_end_date"
    tables = {
        "observation_period": table(
            periods, (0, "2010-01-01", "2011-01-01"), (0, "2019-01-01", DAY), (99, DAY, DAY)
        ),
        "death": table("person_id death_date", (1, "2020-04-01")),
        "visit_occurrence": table(
            f"{visits} discharged_to_concept_id", (2, 7, 9201, DAY, "2020-03-09", 4216643)
        ),
        "condition_occurrence": table(
            f"{CONDITION} visit_occurrence_id", (0, 1, 1, DAY, 7), (2, 1, 1, DAY, 7)
        ),
    }
    records = omop(**tables)
    assert records.observed.end.tolist() == near("2011-01-01 23:59:59", f"{DAY} 23:59:59")
    assert records.patients.last_contact[0] == records.observed.end.max()
    assert records.patients.death[[1, 2]].tolist() == near("2020-04-01", "2020-03-09")
    # Another patient's visit does not date a diagnosis.
    assert times(records, "74474003") == near(f"{DAY} 23:59:59", "2020-03-09 23:59:59")
    with pytest.raises(Unreadable, match="observation_period"):
        omop(**tables | {"observation_period": table(periods, (99, DAY, DAY))})


def test_code_map_takes_omops_standard_codes(omop):
    drugs = table("person_id drug_concept_id drug_exposure_start_date", (0, 9, DAY))
    assert fed(omop(drug_exposure=drugs, code_map={"617310": "statin"})) == ["statin"]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("512", "pulmonary_vascular_resistance"),
        ("52221", "csf_atypical_lymphocytes"),
        ("52272", "csf_monocytes"),
        ("52285", "csf_red_cells"),
        ("52256", "body_fluid_eosinophils"),
        ("226062", "venous_pco2"),
        ("52024", "creatinine"),
        ("98979-8", "egfr"),
        ("8331-1", "temperature"),
    ],
)
def test_items_mean_what_their_labels_say(code, name):
    codes = catalogue.codes(["mimic", "loinc"], {})
    assert codes.name[codes.code == code].tolist() == [name]
