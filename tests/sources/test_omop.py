"""What OMOP's visits, observations and statuses mean, on invented tables."""

import numpy as np
import pandas as pd
import pytest

from ehrprep import months
from ehrprep.catalogue.vocabulary import occurrences
from ehrprep.check import check
from ehrprep.task import Task

INFARCTION, HISTORY_OF_EVENT, FAMILY_HISTORY = 4329847, 1340204, 4167217
LOCAL = 2_000_000_001  # the first of the numbers that a site may give to its own concepts
CONCEPTS = [
    (INFARCTION, "Myocardial infarction", "SNOMED", "22298006"),
    (HISTORY_OF_EVENT, "History of event", "OMOP Extension", "1"),
    (FAMILY_HISTORY, "Family history of clinical finding", "SNOMED", "416471007"),
    (4163874, "History of myocardial infarction", "SNOMED", "399211009"),
    (1, "Tobacco smoking status", "LOINC", "72166-2"),
    (2, "Heart rate", "LOINC", "8867-4"),
    (3, "Old myocardial infarction", "ICD10CM", "I25.2"),
    (4, "Ruled out", "SNOMED", "2"),
    (5, "Expired at home", "UB04 Pt dis status", "40"),
    (6, "Acute infarction of the anterior wall", "SNOMED", "54329005"),
    (9202, "Outpatient Visit", "Visit", "OP"),
]
VISIT = "person_id visit_occurrence_id visit_concept_id visit_start_date visit_end_date"
DETAIL = (
    "person_id visit_occurrence_id visit_detail_concept_id "
    "visit_detail_start_date visit_detail_end_date"
)
OBSERVATION = (
    "person_id observation_concept_id observation_date value_as_concept_id value_as_string"
)
CONDITION = (
    "person_id condition_concept_id condition_start_date "
    "condition_status_concept_id condition_status_source_value"
)


def table(columns, *rows):
    return pd.DataFrame(rows, columns=columns.split(), dtype=object).to_csv(index=False)


def export(**tables):
    """Two adults whose heart rate is measured in every month of 2018 to 2020, and the tables."""
    dates = pd.date_range("2018-01-01", "2020-12-31", freq="MS").strftime("%Y-%m-%d")
    usual = {
        "person": table(
            "person_id gender_concept_id year_of_birth", (1, 8532, 1950), (2, 8507, 1950)
        ),
        "concept": table("concept_id concept_name vocabulary_id concept_code", *CONCEPTS),
        "concept_ancestor": table(
            "ancestor_concept_id descendant_concept_id",
            (32037, LOCAL),
            (9201, LOCAL + 1),
            (HISTORY_OF_EVENT, LOCAL + 2),
            (INFARCTION, 6),
        ),
        "measurement": table(
            "person_id measurement_concept_id measurement_date value_as_number",
            *((person, 2, date, 70) for person in (1, 2) for date in dates),
        ),
        "visit_occurrence": table(
            VISIT, *((person, person, 9201, "2019-06-01", "2019-06-20") for person in (1, 2))
        ),
    }
    return {f"{name}.csv": content for name, content in (usual | tables).items()}


@pytest.mark.parametrize("concept", [40481392, 4305366, 763903, 4149943, 4305525, LOCAL])
def test_each_kind_of_icu_gives_a_stay(read, concept):
    details = table(DETAIL, (1, 1, concept, "2019-06-02 10:00", "2019-06-04 10:00"))
    assert len(read(export(visit_detail=details)).stays) == 1


def test_transfers_that_touch_are_one_stay(read, day):
    details = table(
        DETAIL,
        (1, 1, 32037, "2019-06-02 10:00:00", "2019-06-04 10:00:00"),
        (1, 1, 32037, "2019-06-03 10:00:00", "2019-06-03 12:00:00"),
        (1, 1, 4305366, "2019-06-04 10:00:00", "2019-06-05 09:59:59"),
        (1, 1, 4305525, "2019-06-05 10:00:00", "2019-06-06 10:00:00"),
        (1, 1, 32037, "2019-06-06 18:00:00", "2019-06-08 10:00:00"),
        (2, 2, 32037, "2019-06-08 10:00:00", "2019-06-09 10:00:00"),
    )
    stays = read(export(visit_detail=details)).stays
    assert stays.patient.tolist() == [0, 0, 1]
    assert stays.start[0] == pytest.approx(day("2019-06-02 10:00"), abs=1e-6)
    assert stays.end[0] == pytest.approx(day("2019-06-06 10:00"), abs=1e-6)


def test_descendants_are_admissions_and_other_visits_are_counted(read, write):
    visits = table(
        VISIT,
        (1, 1, LOCAL + 1, "2019-06-01", "2019-06-20"),
        (2, 2, 9202, "2019-06-01", "2019-06-01"),
        (2, 3, 9202, "2019-07-01", "2019-07-01"),
    )
    details = table(DETAIL, (1, 1, 77, "2019-06-02", "2019-06-04"))
    files = export(visit_occurrence=visits, visit_detail=details)
    assert read(files).admissions.patient.tolist() == [0]
    report = " ".join(check(write(files)).text().split())
    assert "visit_occurrence, 2 rows of concept 9202 (Outpatient Visit)" in report
    assert "visit_detail, 1 row of concept 77" in report


def test_the_diagnoses_of_an_emergency_visit_with_an_icu_stay_are_known_at_discharge(read, day):
    files = export(
        visit_occurrence=table(VISIT, (1, 1, 8870, "2019-06-01", "2019-06-20")),
        visit_detail=table(DETAIL, (1, 1, 32037, "2019-06-02", "2019-06-04")),
        condition_occurrence=table(
            "person_id condition_concept_id condition_start_date visit_occurrence_id",
            (1, INFARCTION, "2019-06-01", 1),
        ),
    )
    assert occurrences(read(files), ["I21"]).time[0] // 1 == day("2019-06-20")


def test_each_answer_is_a_feature(read):
    answers = [(0, "Current smoker"), (None, " current  SMOKER"), (0, "Never smoker"), (55, "Ex")]
    observations = table(OBSERVATION, *((1, 1, "2019-01-01", *answer) for answer in answers))
    features = months.feature_tables(read(export(observation=observations)), None)[1][0]
    assert features.name[~features.declared].tolist() == [
        f"observation:LOINC:72166-2={answer}" for answer in ("55", "CURRENT SMOKER", "NEVER SMOKER")
    ]


def observed(concept, answer=None, text=None, date="2018-02-01"):
    return {"observation": table(OBSERVATION, (1, concept, date, answer, text))}


def diagnosed(concept, status=None, text=None):
    return {"condition_occurrence": table(CONDITION, (1, concept, "2018-02-01", status, text))}


def with_an_outcome(tables):
    """The export with the tables, in which the second patient has an infarction in 2020."""
    conditions = tables.get("condition_occurrence", table(CONDITION))
    return export(**tables | {"condition_occurrence": f"{conditions}2,{INFARCTION},2020-03-05,,\n"})


def at_risk(records, outcome="I21", **question):
    cohort = Task(index="discharge", outcome=outcome, **question).cohort(records)
    return cohort.patients.patient_id.tolist()


@pytest.mark.parametrize(
    "history",
    [
        observed(HISTORY_OF_EVENT, INFARCTION),
        observed(4214956, 6),
        observed(LOCAL + 2, INFARCTION),
        observed(HISTORY_OF_EVENT, text="Myocardial infarction"),
        observed(HISTORY_OF_EVENT, text="I21.4"),
        observed(4163874),
        observed(4163874, text="Yes"),
        diagnosed(3),
        diagnosed(INFARCTION, HISTORY_OF_EVENT),
    ],
    ids=range(9),
)
def test_a_history_is_an_earlier_outcome_and_no_event(read, history):
    records = read(with_an_outcome(history))
    assert at_risk(records) == ["2"]
    assert at_risk(records, recurrent=True) == ["1", "2"]
    assert months.monthly_rows(records).patients.patient_id.tolist() == ["2"]
    assert occurrences(records, ["I21", f"OMOP:{INFARCTION}"]).patient.tolist() == [1]


def test_a_history_of_a_descendant_counts(read):
    records = read(with_an_outcome(observed(HISTORY_OF_EVENT, 6)))
    assert at_risk(records, f"OMOP:{INFARCTION}") == ["2"]


@pytest.mark.parametrize(
    "other",
    [
        observed(FAMILY_HISTORY, INFARCTION),
        observed(4163874, text="No"),
        observed(4163874, 4188540),
        observed(HISTORY_OF_EVENT, text="Stroke"),
    ],
    ids=range(4),
)
def test_a_relatives_history_a_denial_or_another_history_excludes_nobody(read, other):
    assert at_risk(read(with_an_outcome(other))) == ["1", "2"]


def test_a_history_recorded_during_follow_up_ends_the_rows_without_an_event(read, day):
    records = read(with_an_outcome(observed(HISTORY_OF_EVENT, INFARCTION, date="2019-09-15")))
    assert Task(index="discharge", outcome="I21").cohort(records).event.tolist() == [False, True]
    monthly = months.monthly_rows(records)
    own = monthly.patient == 0
    assert not monthly.event[own].any()
    assert 0 < day("2019-09-15") - monthly.month[own].max() * months.MONTH < 62


@pytest.mark.parametrize(
    ("status", "text", "kept"),
    [
        (0, "Ruled out", 0),
        (None, "R/O", 0),
        (4, None, 0),
        (32892, None, 0),
        (0, "refuted", 0),
        (32902, "primary", 1),
        (0, "Not ruled out", 1),
        (None, None, 1),
    ],
)
def test_a_diagnosis_that_was_ruled_out_is_left_out_and_counted(read, status, text, kept):
    records = read(export(**diagnosed(INFARCTION, status, text)))
    assert len(occurrences(records, ["I21"])) == kept
    assert ("diagnoses that were ruled out" in set(records.discarded.reason)) == (not kept)


def test_birth_datetime_is_the_birth_unless_it_is_contradicted(read, day):
    people = table(
        "person_id gender_concept_id year_of_birth month_of_birth birth_datetime",
        (1, 8532, 1950, None, "1950-02-23 12:00:00"),
        (2, 8532, 1950, 3, "1900-01-01 00:00:00"),
        (3, 8532, 1950, None, None),
    )
    births = read(export(person=people)).patients.birth
    assert births.tolist() == [day("1950-02-23 12:00"), day("1950-03-01"), day("1950-07-01")]


@pytest.mark.parametrize(("concept", "text"), [(32218, None), (5, None), (0, "Expired")])
def test_a_discharge_as_expired_is_a_death(read, day, concept, text):
    visits = table(
        f"{VISIT} discharged_to_concept_id discharged_to_source_value",
        (1, 1, 9201, "2020-12-01", "2020-12-20", concept, text),
        (2, 2, 9201, "2020-12-01", "2020-12-20", 0, "Home"),
    )
    records = read(export(visit_occurrence=visits))
    np.testing.assert_array_equal(records.patients.death, [day("2020-12-20"), np.nan])
    assert records.admissions.died.tolist() == [True, False]


def test_common_loinc_and_snomed_codes_match_the_catalogue(read):
    results = {
        "39469-2": "ldl",
        "76534-7": "systolic_bp",
        "76535-4": "diastolic_bp",
        "76536-2": "mean_bp",
    }
    diagnoses = {
        "stroke": ["274100004", "21454007"],
        "heart_failure": ["417996009", "418304008", "56675007"],
        "atrial_fibrillation": ["282825002"],
    }
    files = export(
        measurement=table(
            "person_id measurement_concept_id measurement_date value_as_number "
            "measurement_source_value",
            *((1, 0, "2019-01-01", 90, code) for code in results),
        ),
        condition_occurrence=table(
            "person_id condition_concept_id condition_start_date condition_source_value",
            *((1, 0, "2019-01-01", code) for codes in diagnoses.values() for code in codes),
        ),
    )
    records = read(files)
    for name in results.values():
        assert len(occurrences(records, [name])) == 1
    for name, codes in diagnoses.items():
        assert len(occurrences(records, [name])) == len(codes)
