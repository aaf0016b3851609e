"""The events that a question's codes name, and procedures and observations as predictors."""

import pandas as pd
import pytest

from ehrprep import months
from ehrprep.catalogue.vocabulary import first_diagnosis, occurrences
from ehrprep.errors import DataError
from ehrprep.records import DAY_END

PERSON = "9007199254740993"


@pytest.fixture
def fuller(omop):
    """The OMOP folder with a hierarchy, a procedure and observations."""
    concepts = [
        "7\tBypass\tICD9Proc\t41.01",
        "8\tSmoking\tLOINC\t72166-2",
        "9\tBMI\tLOINC\t39156-5",
    ]
    return omop.extended("concept.csv", *concepts) | {
        "concept_ancestor.csv": "ancestor_concept_id,descendant_concept_id\n40,4\n40,41\n60,6\n",
        "procedure_occurrence.csv": "person_id,procedure_concept_id,procedure_date,"
        f"visit_occurrence_id\n{PERSON},7,2020-02-03,70\n",
        "observation.csv": "person_id,observation_concept_id,observation_date,value_as_number,"
        f"value_as_concept_id\n{PERSON},8,2020-01-05,,55\n{PERSON},9,2020-01-05,27,\n",
    }


def counts(records, expected):
    return {code: len(occurrences(records, [code])) for code in expected}


def test_every_form_of_code_in_omop(read, fuller):
    records = read(fuller)
    expected = {
        **{"OMOP:40": 2, "omop:4": 2, "OMOP:5": 1, "OMOP:41": 0, "OMOP:60": 1, "OMOP:1": 1},
        **{"SNOMED:22298006": 2, "RxNorm:242969": 1, "RxNorm:2429": 0, "LOINC:72166-2": 1},
        **{"drug:Norepinephrine": 1, "drug:epinephrine": 0, "vasopressor": 1, "bmi": 1},
        **{"procedure:41.0": 1, "procedure:ICD9:41": 1, "procedure:ICD10:41": 0, "4101": 0},
    }
    assert counts(records, expected) == expected
    assert records.ancestors.values.tolist() == [[40, 4], [60, 6]]


def test_a_concept_is_itself_alone_without_the_vocabulary(read, omop):
    expected = {"OMOP:4": 2, "OMOP:40": 0, "OMOP:6": 1}
    assert counts(read(omop.without("concept.csv")), expected) == expected


def test_plain_and_meds_codes(read, plain, meds):
    rows = ["p3,2020-06-01,medication,140587,,,RxNorm", "p3,2020-06-01,procedure,410.9,,,ICD9"]
    expected = {"RxNorm:140587": 1, "statin": 1, "creatinine": 1, "410": 1, "procedure:410": 1}
    assert counts(read(plain.extended("events.csv", *rows)), expected) == expected
    expected = {"procedure:4101": 1, "ICD9:4101": 0, "drug:metformin": 1, "aspirin": 0}
    assert counts(read(meds), expected) == expected


def test_what_is_billed_starts_before_it_is_known(read, mimic3, fuller, day):
    records = read(mimic3)
    for code in ("410", "procedure:410"):
        ((_, *times),) = occurrences(records, [code]).values
        assert times == [day("2150-01-01 05:00"), day("2150-01-06 12:00")]
    assert first_diagnosis(records, ["procedure:410"])[1] == day("2150-01-06 12:00")
    records = read(fuller)
    for code, start in (("OMOP:5", "2020-02-01"), ("procedure:41", "2020-02-03")):
        ((_, *times),) = occurrences(records, [code]).values
        assert times == [day(start) + DAY_END, day("2020-02-19") + DAY_END]


def test_a_meds_diagnosis_starts_with_the_admission_that_it_ends(read, meds, day):
    stay = {"time": pd.to_datetime(["2020-01-01 05:00", "2020-01-05 12:00"]), "subject_id": 1}
    stay = pd.DataFrame(stay | {"code": ["HOSPITAL_ADMISSION", "HOSPITAL_DISCHARGE"]})
    records = read(meds | {"data/train/1.parquet": stay})
    assert occurrences(records, ["I21"]).start.tolist() == [day("2020-01-01 05:00")]
    assert occurrences(records, ["0413"]).start.tolist() == [day("2020-01-05") + DAY_END]


def test_procedures_and_observations_are_undeclared_codes(read, fuller):
    records = read(fuller)
    names = ["procedure:4101", "observation:LOINC:72166-2=55"]
    for given in (None, ([], names)):
        table, fed = months.feature_tables(records, given)[1]
        assert table.set_index("name").loc[names].values.tolist() == [["diagnosis", False]] * 2
        assert set(names) <= set(fed.name)


def test_a_code_that_matches_nothing_is_named_with_common_neighbours(read, plain):
    people = [f"q{n}" for n in range(11)]
    files = plain.extended("patients.csv", *(f"{name},1950-01-01,F,,," for name in people))
    rows = [f"{name},2020-01-01,medication,Celecoxib,,," for name in people]
    rows += [f"{name},2020-01-01,medication,Celecoxil,,," for name in people[1:]] * 2
    records = read(files.extended("events.csv", *rows))
    with pytest.raises(DataError) as refusal:
        occurrences(records, ["drug:celecoxb", "dischrge", "410", "428"], strict=True)
    for part in ("drug:celecoxb ", "drug:celecoxib", "discharge", "428"):
        assert part in str(refusal.value)
    assert "celecoxil" not in str(refusal.value)


def test_an_unused_revision_is_excused_beside_a_code_that_matches(read, plain):
    records = read(plain)
    assert len(occurrences(records, ["410", "I21"], strict=True)) == 1
    with pytest.raises(DataError, match="I21"):
        occurrences(records, ["I21"], strict=True)


def test_a_skipped_row_stops_only_questions_about_its_kind(read, plain):
    rows = ["p3,soon,medication,Aspirin,,,", "nobody,2020-01-01,lab,hdl,50,,"]
    records = read(plain.extended("events.csv", *rows))
    assert len(occurrences(records, ["410", "creatinine"])) == 2
    for code in ("statin", "drug:aspirin", "RxNorm:1191"):
        with pytest.raises(DataError, match=r"events\.csv, line 8, column time"):
            occurrences(records, [code])
