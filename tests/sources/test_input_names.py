"""A cohort's codes get their names from the data's own dictionaries."""

import gzip

import numpy as np
import pandas as pd
import pytest

from ehrprep import months, presets
from ehrprep.cohorts import visits
from ehrprep.formats import folder
from ehrprep.task import Task

# 4101 is both an ICD-9 diagnosis and an ICD-9 procedure, and 04111 needs its zero.
DICTIONARIES = {
    "LABEVENTS.csv": """\
subject_id,itemid,charttime,valuenum,valueuom
1,51196,2150-01-01 07:00:00,6,ng/mL
2,51196,2150-01-01 07:00:00,7,ng/mL
""",
    "PROCEDUREEVENTS_MV.csv": "subject_id,itemid,starttime\n2,225459,2150-01-01 09:00:00\n",
    "D_LABITEMS.csv": "ROW_ID,ITEMID,LABEL,FLUID\n1,51196,D-Dimer,Blood\n2,51197,Protein,Urine\n",
    "D_ITEMS.csv.gz": 'itemid,label\n225459,"Chest\nX-Ray"\n',
    "D_ICD_DIAGNOSES.csv": "icd9_code,long_title\n04111,Staphylococcus\n4101,Infarction\n",
    "D_ICD_PROCEDURES.csv": "icd9_code,long_title\n4101,Marrow transplant\n04111,Another\n",
}
NAMES = {
    "51196 [ng/ml]": "D-Dimer (blood) [ng/ml]",
    "04111": "Staphylococcus",
    "procedure:4101": "Marrow transplant",
    "procedure:ITEM:225459": "Chest X-Ray",
}
INPUTS = ["51196 [ng/ml]"], ["04111", "procedure:4101", "procedure:ITEM:225459"]


def at_admission(records):
    return Task(index="admission", outcome="death", horizons=["30d"]).cohort(records)


def test_every_kind_of_cohort_has_the_names_and_keeps_them(read, mimic3):
    records = read(mimic3 | DICTIONARIES)
    assert not [name for name in records.unused if name.lower().startswith("d_")]
    indexed = at_admission(records)
    cohorts = [
        indexed,
        indexed.including(*INPUTS),
        months.latest_rows(records, *INPUTS),
        visits.windows_at(indexed, indexed.scored, None, *INPUTS),
        presets.windows(records, "mortality", INPUTS),
        presets.windows(records, "mortality").including(*INPUTS),
    ]
    for cohort in cohorts:
        assert cohort.input_names == NAMES
        assert cohort.subset(np.arange(len(cohort.patients)) == 0).input_names == NAMES


@pytest.mark.parametrize(
    "damaged",
    [
        {"D_ITEMS.csv.gz": gzip.compress(b"itemid,label\n" + b"225459,X-Ray\n" * 999)[:40]},
        {"D_ITEMS.csv.gz": b"\x00\xff\x01"},
        {"D_ITEMS.csv.gz": b""},
        {"D_ITEMS.csv.gz": "number,words\n225459,X-Ray\n"},
        {"d_items.parquet": b"a second copy"},
    ],
)
def test_a_damaged_dictionary_costs_only_its_own_names(read, mimic3, damaged):
    records = read(mimic3 | DICTIONARIES | damaged | {"d_icd_diagnoses.xls": b"unread"})
    assert at_admission(records).input_names.keys() == NAMES.keys() - {"procedure:ITEM:225459"}
    assert any("d_items cannot be read" in note for note in records.notes)


def test_a_dictionary_that_is_added_later_is_read(write, mimic3, tmp_path):
    root = write(mimic3)
    assert at_admission(folder.read(root, tmp_path / "work")).input_names == {}
    write({"D_ICD_DIAGNOSES.csv": DICTIONARIES["D_ICD_DIAGNOSES.csv"]}, root.name)
    names = at_admission(folder.read(root, tmp_path / "work")).input_names
    assert names == {"04111": "Staphylococcus"}


def test_a_code_of_both_icd_revisions_has_both_meanings(read, mimic4):
    files = mimic4.extended("hosp/diagnoses_icd.csv", "1,11,E895,10")
    titles = "icd_code,icd_version,long_title\nE895,9,Fire\nE895,10,Hypofunction\n0413,9,Bacillus\n"
    names = at_admission(read(files | {"hosp/d_icd_diagnoses.csv": titles})).input_names
    assert names == {"0413": "Bacillus", "E895": "Fire or Hypofunction"}


def test_omop_names_a_code_by_its_concept_and_not_by_a_row(read, omop):
    files = omop.extended("concept.csv", "7\tOdour of urine\tLOINC\t34533-0")
    files = files.extended("measurement.csv", "9007199254740993,0,2020-01-22,1,0,34533-0")
    assert at_admission(read(files)).input_names == {
        "SNOMED:410620009": '"Well child" visit',
        "34533-0": "Odour of urine",
    }


@pytest.mark.parametrize("source", ["A hospital", "MIMIC-IV"])
def test_meds_names_its_codes_by_their_descriptions(read, meds, source):
    described = {
        "LAB//50912//mg/dL": "A local assay",
        "PROCEDURE//ICD//9//4101": "Marrow transplant",
        "DIAGNOSIS//ICD//9//4101": "Infarction",
        "ICD9CM/041.3": "Bacillus",
    }
    files = meds | {
        "metadata/codes.parquet": pd.DataFrame(described.items(), columns=["code", "description"]),
        "metadata/dataset.json": f'{{"dataset_name": "{source}"}}',
    }
    expected = {"procedure:4101": "Marrow transplant", "0413": "Bacillus"}
    if source == "A hospital":  # in MIMIC the item is the catalogue's creatinine
        expected["50912 [mg/dl]"] = "A local assay [mg/dl]"
    cohort = Task(index="icu_admission", outcome="death", horizons=["1d"]).cohort(read(files))
    assert cohort.input_names == expected


def test_mimic_as_meds_is_still_read_with_damaged_metadata(read, meds):
    files = {
        "metadata/codes.parquet": b"PAR1",
        "metadata/dataset.json": '{"dataset_name": "MIMIC"}',
    }
    assert read(meds | files).concept_names == {}
