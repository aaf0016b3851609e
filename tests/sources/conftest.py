"""Small invented folders in each format, which tests change one table at a time."""

import gzip
import itertools
import json

import pandas as pd
import pytest

from ehrprep.formats import folder
from ehrprep.problems import Unreadable
from ehrprep.sources.options import Options

PLAIN = {
    "patients.csv": """\
patient_id,birth_date,sex,race,death_date,ward
007,1950-03-14,F,White,,north
p2,1961-11-02,M,Black,2021-06-25,south
p3,1975-01-05,F,Asian,,north
""",
    "events.csv": """\
patient_id,time,kind,code,value,unit,system
007,2020-01-02 08:30:00,vital,8480-6,128,mmHg,
007,2020-01-23 14:05:00,lab,creatinine,1.25,mg/dL,
p2,2020-02-03 00:10:00,lab,ferritin,1250.5,ug/L,
p2,2020-03-04 12:00:00,diagnosis,410.71,,,ICD9
p3,2020-04-05 23:59:00,medication,Atorvastatin,,,
p3,2020-05-16 09:00:00,diagnosis,0413,,,ICD9
""",
}
MIMIC3 = {
    "PATIENTS.csv": """\
subject_id,gender,dob,dod
1,F,1850-01-01 00:00:00,2150-07-25 00:00:00
2,M,2100-01-01 00:00:00,
3,M,2080-01-01 00:00:00,2150-01-04 00:00:00
4,F,2080-01-01 00:00:00,2150-01-01 00:00:00
""",
    "ADMISSIONS.csv": """\
subject_id,hadm_id,admittime,dischtime,deathtime,ethnicity
1,11,2150-01-01 05:00:00,2150-01-06 12:00:00,,BLACK/AFRICAN AMERICAN
2,12,2150-01-01 05:00:00,2150-01-06 12:00:00,,WHITE - RUSSIAN
3,13,2150-01-01 05:00:00,2150-01-04 03:00:00,2150-01-04 03:00:00,HISPANIC OR LATINO
4,14,2150-01-01 05:00:00,2150-01-01 20:00:00,2150-01-01 20:00:00,UNABLE TO OBTAIN
""",
    "ICUSTAYS.csv": """\
subject_id,hadm_id,dbsource,first_careunit,intime,outtime
1,11,carevue,MICU,2150-01-01 06:00:00,2150-01-04 06:00:00
2,12,metavision,CSRU,2150-01-01 06:00:00,2150-01-04 06:00:00
3,13,carevue,CCU,2150-01-01 06:00:00,2150-01-04 06:00:00
4,14,metavision,TSICU,2150-01-01 06:00:00,2150-01-04 06:00:00
""",
    "CHARTEVENTS.csv": """\
subject_id,itemid,charttime,value,valuenum,valueuom,error
1,678,2150-01-01 07:00:00,98.6,98.6,Deg. F,
2,223761,2150-01-01 07:00:00,98.6,98.6,?F,0
1,190,2150-01-01 07:00:00,0.5,0.5,torr,
2,223835,2150-01-01 07:00:00,50,50,,0
2,220045,2150-01-01 08:00:00,180,180,bpm,1
3,212,2150-01-01 08:00:00,Sinus Tachy,,,
""",
    "DIAGNOSES_ICD.csv": "subject_id,hadm_id,icd9_code\n1,11,41071\n2,12,04111\n3,13,25000\n",
    "PROCEDURES_ICD.csv": "subject_id,hadm_id,icd9_code\n2,12,4101\n",
    "INPUTEVENTS_CV.csv": """\
subject_id,itemid,charttime,rate,stopped
1,30120,2150-01-01 06:00:00,0.1,
1,30120,2150-01-01 07:00:00,0.1,
1,30120,2150-01-01 08:00:00,,Stopped
1,30120,2150-01-01 14:00:00,0.2,Restart
1,30120,2150-01-01 15:00:00,,
1,30120,2150-01-01 17:00:00,0.2,
1,30120,2150-01-01 20:00:00,0,
1,30018,2150-01-02 10:00:00,100,
""",
    "INPUTEVENTS_MV.csv": """\
subject_id,itemid,starttime,endtime,rate,statusdescription
2,221906,2150-01-01 06:00:00,2150-01-01 08:00:00,0.1,Paused
2,221906,2150-01-01 14:00:00,2150-01-01 20:00:00,0.2,Stopped
2,221906,2150-01-01 09:00:00,2150-01-02 20:00:00,0.2,Rewritten
2,225158,2150-01-02 10:00:00,2150-01-02 20:00:00,100,FinishedRunning
""",
}
MIMIC4 = {
    "hosp/patients.csv": """\
subject_id,gender,anchor_age,anchor_year,anchor_year_group,dod
1,F,60,2150,2008 - 2010,
2,M,91,2120,2014 - 2016,2120-09-20
""",
    "hosp/admissions.csv": """\
subject_id,hadm_id,admittime,dischtime,deathtime,race
1,11,2153-01-21 05:00:00,2153-01-26 12:00:00,,ASIAN - CHINESE
2,12,2120-03-01 05:00:00,2120-03-04 12:00:00,,WHITE
""",
    "hosp/diagnoses_icd.csv": """\
subject_id,hadm_id,icd_code,icd_version
1,11,I214,10
2,12,0413,9
""",
    "hosp/omr.csv": """\
subject_id,chartdate,result_name,result_value
1,2152-05-21,Blood Pressure,130/85
1,2152-05-21,Weight (Lbs),220.5
""",
    "hosp/labevents.csv": """\
subject_id,itemid,charttime,valuenum,valueuom
1,50912,2153-01-21 07:00:00,1.4,mg/dL
2,50924,2120-03-01 07:00:00,310,ng/mL
""",
    "icu/icustays.csv": """\
subject_id,hadm_id,first_careunit,intime,outtime
1,11,Coronary Care Unit (CCU),2153-01-21 06:00:00,2153-01-24 06:00:00
""",
}
OMOP = {
    "person.csv": """\
person_id,gender_concept_id,year_of_birth,race_concept_id,ethnicity_concept_id
9007199254740993,8532,1950,8527,38003563
9007199254740992,8507,1960,8516,38003564
""",
    "concept.csv": """\
concept_id\tconcept_name\tvocabulary_id\tconcept_code
0\tNo matching concept\tNone\tNo matching concept
1\tCholesterol\tLOINC\t2093-3
2\tmillimole per liter\tUCUM\tmmol/L
3\t"Well child" visit\tSNOMED\t410620009
4\tMyocardial infarction\tSNOMED\t22298006
5\tNSTEMI\tICD10CM\tI21.4
6\tnorepinephrine 1 MG/ML Injection\tRxNorm\t242969
""",
    "measurement.csv": """\
person_id,measurement_concept_id,measurement_date,value_as_number,unit_concept_id,\
measurement_source_value
9007199254740993,1,2020-01-22,5.2,2,CHOL
9007199254740993,0,2020-01-22,88.4,0,KREA
""",
    "condition_occurrence.csv": """\
person_id,condition_concept_id,condition_start_date,visit_occurrence_id,condition_source_concept_id
9007199254740993,3,2019-01-21,,0
9007199254740993,4,2020-02-01,70,5
9007199254740992,4,2020-03-21,,0
""",
    "visit_occurrence.csv": """\
person_id,visit_occurrence_id,visit_concept_id,visit_start_date,visit_end_date
9007199254740993,70,9201,2020-02-01,2020-02-19
""",
    "visit_detail.csv": """\
person_id,visit_occurrence_id,visit_detail_concept_id,visit_detail_start_date,visit_detail_start_datetime,visit_detail_end_date
9007199254740993,70,32037,2020-02-01,2020-02-01 12:00:00,2020-02-15
""",
    "drug_exposure.csv": """\
person_id,drug_concept_id,drug_exposure_start_date,drug_exposure_start_datetime,drug_exposure_end_datetime
9007199254740993,6,2020-02-02,2020-02-02 06:00:00,2020-02-02 18:00:00
""",
}
_MEDS_ROWS = [
    (1, None, "GENDER//F", None),
    (1, "1950-01-01 00:00", "MEDS_BIRTH", None),
    (1, "2020-01-01 06:00", "ICU_ADMISSION//MICU", None),
    (1, "2020-01-01 07:00", "LOINC/8480-6", 140),
    (1, "2020-01-01 08:00", "LAB//50912//mg/dL", 1.5),
    (1, "2020-01-02 00:00", "INFUSION_START//221906", 0.1),
    (1, "2020-01-02 06:00", "INFUSION_END//221906", 3),
    (1, "2020-01-03 00:00", "MEDICATION//Aspirin//Not Given", None),
    (1, "2020-01-03 06:00", "MEDICATION//START//Metformin", None),
    (1, "2020-01-04 06:00", "ICU_DISCHARGE//MICU", None),
    (1, "2020-01-05 00:00", "PROCEDURE//ICD//9//4101", None),
    (1, "2020-01-05 00:00", "DIAGNOSIS//ICD//10//I214", None),
    (2, "2020-01-05 00:00", "ICD9CM/041.3", None),
    (2, "2020-02-05 00:00", "MEDS_DEATH", None),
]
MEDS = {
    "data/train/0.parquet": pd.DataFrame(
        _MEDS_ROWS, columns=["subject_id", "time", "code", "numeric_value"]
    ).astype({"time": "datetime64[us]"}),
    "metadata/subject_splits.parquet": pd.DataFrame(
        {"subject_id": [1, 2], "split": ["tuning", "held_out"]}
    ),
    "metadata/dataset.json": json.dumps({"dataset_name": "A hospital"}),
}


class Files(dict):
    """File names and their content: text, bytes, or a frame for Parquet."""

    def edited(self, name, old, new):
        assert old in self[name]
        return Files(self | {name: self[name].replace(old, new)})

    def extended(self, name, *lines):
        return Files(self | {name: self[name] + "".join(f"{line}\n" for line in lines)})

    def without(self, name):
        return Files({key: content for key, content in self.items() if key != name})


def _fixture(name, files):
    return pytest.fixture(name=name)(lambda: Files(files))


_plain, _mimic3 = _fixture("plain", PLAIN), _fixture("mimic3", MIMIC3)
_mimic4, _omop, _meds = _fixture("mimic4", MIMIC4), _fixture("omop", OMOP), _fixture("meds", MEDS)


@pytest.fixture
def write(tmp_path):
    """Write files into a new folder."""
    numbers = itertools.count()

    def write(files, name=None):
        root = tmp_path / (name or f"export{next(numbers)}")
        for relative, content in files.items():
            path = root / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, pd.DataFrame):
                content.to_parquet(path)
            elif isinstance(content, bytes):
                path.write_bytes(content)
            else:
                packed = relative.lower().endswith(".gz")
                path.write_bytes(gzip.compress(content.encode()) if packed else content.encode())
        return root

    return write


@pytest.fixture
def read(write, tmp_path):
    return lambda files, **options: folder.read(write(files), tmp_path / "work", Options(**options))


@pytest.fixture
def problems(read):
    """The problems for which the files are refused."""

    def problems(files, **options):
        with pytest.raises(Unreadable) as refusal:
            read(files, **options)
        return refusal.value.problems

    return problems


@pytest.fixture
def day():
    return lambda text: (pd.Timestamp(text) - pd.Timestamp(0)) / pd.Timedelta(days=1)
