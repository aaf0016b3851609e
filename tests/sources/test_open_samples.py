"""The readers on the open samples of each format, against plain pandas and against each other."""

import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest

from ehrprep import catalogue
from ehrprep.catalogue import units, vocabulary
from ehrprep.errors import DataError
from ehrprep.formats import folder, omop_concepts
from ehrprep.presets import windows
from ehrprep.records import MONTH, YEAR, database
from ehrprep.sources.downloads import data_folder
from ehrprep.task import Task

pytestmark = pytest.mark.open_data


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    return cache(lambda name: folder.read(data_folder() / name, work))


def mimic_items():
    codes = catalogue.codes(["mimic"], {})
    return codes[codes.code.str.isdecimal()].astype({"code": int}).set_index("code").name


def test_the_catalogue_covers_mimic_extracts_items():
    theirs = pd.read_csv(data_folder() / "mimic-extract" / "itemid_to_variable_map.csv")
    theirs = theirs[(theirs.STATUS == "ready") & (theirs.COUNT > 0)].dropna(subset="LEVEL2")
    ours = mimic_items()
    assert ours.index.is_unique
    assert set(theirs.LEVEL2[~theirs.ITEMID.isin(ours.index)]) == {"Capillary refill rate"}  # text


def test_units_known_by_number_convert_as_their_ucum_codes_do():
    concepts = pd.read_csv(data_folder() / "omop-synthea" / "CONCEPT.csv", na_filter=False)
    spelled = concepts.rename(columns=str.lower).set_index("concept_id").concept_code
    with database() as db:
        omop_concepts.register_units(db)
        known = db.execute("FROM unit_concepts").fetchall()
    for name in catalogue.of_kind(catalogue.names(), catalogue.MEASURED):
        for number, unit in known:
            ours, theirs = units.conversion(name, unit), units.conversion(name, spelled[number])
            if theirs:
                assert ours == pytest.approx(theirs, rel=1e-3), (name, number)
    assert all(
        any(units.conversion(name, spelled[number]) for name in catalogue.names())
        for number, _ in known
    )


def test_angina_with_coronary_disease_adds_three_patients(sample):
    records = sample("mimiciv-demo")
    assert np.isfinite(vocabulary.first_diagnosis(records, vocabulary.CHD)).sum() == 22


@pytest.mark.parametrize(
    ("name", "patients", "stays"),
    [("mimiciii-demo", 100, 136), ("mimiciv-demo", 100, 140), ("mimiciv-demo-meds", 100, 140),
     ("omop-synthea", 28, 0), ("omop-gibleed", 2694, 0)],
)  # fmt: skip
def test_counts_and_units(sample, name, patients, stays):
    records = sample(name)
    assert len(records.patients) == patients
    assert (0 if records.stays is None else len(records.stays)) == stays
    assert not records.public
    assert "unknown unit" not in set(records.discarded.reason)


@pytest.mark.parametrize("name", ["mimiciii-demo", "mimiciv-demo"])
def test_medians_lie_near_the_catalogues_centres(sample, name):
    medians = sample(name).query(
        "SELECT code, median(value) AS value FROM events GROUP BY code HAVING count(value) > 30"
    )
    medians = medians[medians.code.isin(catalogue.names())]
    scaling = catalogue.Scaling.of(medians.code, icu=True)
    scaled = scaling.scale(medians.value.to_numpy(float), np.arange(len(medians)))
    assert len(medians) > 70
    assert medians.code[abs(scaled) > 2].tolist() == []


def test_mimic3_heart_disease(sample):
    records = sample("mimiciii-demo")
    events = records.query(
        "SELECT patient, kind, code, system FROM events WHERE kind = 'diagnosis'"
    )
    assert events.patient[vocabulary.diagnosed(events, vocabulary.CHD)].nunique() == 15


def test_mimic4_is_the_same_through_csv_and_meds(sample, tmp_path):
    csv, meds = sample("mimiciv-demo"), sample("mimiciv-demo-meds")
    monthly = f"""SELECT patient, ceil(time / {MONTH}) AS month, code, avg(value) AS mean
        FROM events WHERE kind = 'lab' GROUP BY ALL ORDER BY ALL"""
    # MEDS lacks the comments in which MIMIC-IV gives results beyond an assay's range.
    stripped = tmp_path / "export"
    shutil.copytree(data_folder() / "mimiciv-demo", stripped, copy_function=shutil.copyfile)
    results = pd.read_csv(stripped / "hosp" / "labevents.csv.gz", dtype=str, na_filter=False)
    results.assign(comments="").to_csv(stripped / "hosp" / "labevents.csv.gz", index=False)
    ours, theirs = folder.read(stripped, tmp_path / "work").query(monthly), meds.query(monthly)
    theirs = theirs[theirs.code.isin(ours.code)].reset_index(drop=True)  # MEDS files charts as LAB
    assert len(ours) > 10_000
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5)
    columns = ["patient_id", "sex", "birth"]
    assert csv.patients[columns].equals(meds.patients[columns])
    assert csv.stays.equals(meds.stays)
    assert np.array_equal(*(windows(records, "intervention").label for records in (csv, meds)))


def test_hourly_values_equal_plain_pandas(sample):
    root = data_folder() / "mimiciii-demo"
    items = {
        "heart_rate": [211, 220045],
        "creatinine": [791, 1525, 50912, 220615],
        "temperature": [676, 677, 678, 679, 223761, 223762],
    }
    wanted = {"subject_id", "itemid", "charttime", "valuenum", "error"}
    rows = pd.concat(
        pd.read_csv(
            root / f"{table}.csv.gz", usecols=wanted.__contains__, parse_dates=["charttime"]
        )
        for table in ("CHARTEVENTS", "LABEVENTS")
    ).reset_index(drop=True)
    stays = pd.read_csv(root / "ICUSTAYS.csv.gz", parse_dates=["intime"])
    admitted = rows.subject_id.map(stays.groupby("subject_id").intime.min())
    rows["hour"] = (rows.charttime - admitted) // pd.Timedelta(hours=1)
    rows.loc[rows.itemid.isin([678, 679, 223761]), "valuenum"] = (rows.valuenum - 32) / 1.8

    cohort = windows(sample("mimiciii-demo"), "mortality")
    blocks = cohort.hours.reshape(len(cohort.patients), 24, 3, -1)
    for name, numbers in items.items():
        entry = catalogue.table().loc[name]
        kept = rows.itemid.isin(numbers) & rows.valuenum.between(entry.low, entry.high)
        means = rows[kept & (rows.error != 1)].pivot_table("valuenum", "subject_id", "hour")
        means = means.reindex(index=cohort.patients.patient_id.astype(int), columns=range(24))
        value, measured, _ = np.moveaxis(blocks[..., cohort.variables.index(name)], 2, 0)
        assert np.array_equal(measured, means.notna())
        last = means.ffill(axis=1).to_numpy().ravel()
        scaled = catalogue.Scaling.of([name], icu=True).scale(last, np.zeros(len(last), int))
        assert np.allclose(value.ravel(), np.nan_to_num(scaled.clip(-5, 5)), atol=1e-4)


def test_readmission_on_mimic4_and_its_meds_copy(sample):
    task = Task(index="discharge", which="every", outcome="admission", horizons=["30d"])
    own, copy = sample("mimiciv-demo"), sample("mimiciv-demo-meds")
    pd.testing.assert_frame_equal(own.admissions, copy.admissions)
    for records in (own, copy):
        cohort = task.cohort(records)
        assert (len(cohort.patients), len(cohort.time)) == (95, 260)
        # As ACES counts. An admission at no interval is none, but one follows 8 days later.
        assert (cohort.event & (cohort.duration <= 30 / YEAR)).sum() == 53
    billed = vocabulary.occurrences(copy, ["procedure:ICD9:", "procedure:ICD10:"])
    assert billed.time.isin(copy.admissions.end).sum() == len(billed) == 722
    starts = (vocabulary.occurrences(records, ["I21"]).start.tolist() for records in (own, copy))
    assert next(starts) == next(starts)


def test_bleeding_after_celecoxib(sample):
    records = sample("omop-gibleed")
    assert vocabulary.occurrences(records, ["OMOP:1118084"]).patient.nunique() == 1844
    cohort = Task(index="OMOP:1118084", outcome="OMOP:192671", horizons=["365d"]).cohort(records)
    assert len(cohort.patients) == 1800
    assert (cohort.event & (cohort.duration <= 365 / YEAR)).sum() == 355
    with pytest.raises(DataError, match=r"OMOP:1118084 \(celecoxib\)"):
        vocabulary.occurrences(records, ["OMOP:1118085"], strict=True)
