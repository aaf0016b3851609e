"""MIMIC-III, straight from its CSV files."""

from pathlib import Path

from ehrprep.files import paths
from ehrprep.files.columns import LABEL, NUMBER, TEXT, TIME
from ehrprep.files.tables import LoadedTable
from ehrprep.formats import mimic
from ehrprep.formats.extract import VASOPRESSOR, Extract, Folder
from ehrprep.problems import Problem
from ehrprep.records import DAY_END, YEAR

TABLES = (*mimic.TABLES, "inputevents_cv", "inputevents_mv", "procedureevents_mv")
# CareVue gave way to MetaVision during 2008; the periods are labelled so as not to overlap.
SYSTEM_YEARS = {"carevue": (2001, 2007), "metavision": (2008, 2012)}
# CareVue's rates are charted about hourly. After a longer silence the infusion is taken to be off.
LONGEST_SILENCE_HOURS = 4
# For how many days after the last discharge a death is on record, by the system of the last stay.
CAREVUE_LINKED = 4 * YEAR
METAVISION_LINKED = 90
_LAST_SYSTEM = """(SELECT DISTINCT ON (subject_id) subject_id,
    lower(dbsource) = 'carevue' AS carevue FROM icustays ORDER BY subject_id, intime DESC, 2)"""


def read(folder: Folder) -> Extract:
    """Load and check the tables."""
    patients = mimic.load_core(
        folder,
        patients={"dob": TIME},
        admissions={"ethnicity": LABEL.or_blank},
        icustays={"dbsource": LABEL.or_blank},
        diagnoses_icd={"icd9_code": TEXT.or_blank},
    )
    drugs = {"subject_id": TEXT, "startdate": TIME.or_blank, "drug": TEXT.or_blank}
    mimic.load_rows(folder, patients, "prescriptions", drugs)
    events = [
        *mimic.measurements(folder, patients),
        *mimic.billed("icd9_code", "'ICD9'"),
        mimic.bedside_procedures(folder, patients, "procedureevents_mv"),
        # A prescription has a date but no time, so it is known only by the end of that day.
        f"""SELECT subject_id, floor(startdate) + {DAY_END!r}e0, 'medication', drug,
        NULL, NULL, NULL FROM prescriptions""",
    ]
    infusions = [
        _carevue_infusions(folder, patients),
        mimic.metavision_infusions(folder, patients, "inputevents_mv"),
    ]
    # With one system's table alone, the other's patients would all seem never to be treated.
    complete = folder.has("inputevents_cv") and folder.has("inputevents_mv")
    return mimic.extract(
        folder,
        patients=f"""SELECT p.subject_id AS patient_id, sex_of(gender) AS sex, insurance,
            race_of(ethnicity) AS race, dob AS birth, last_contact,
            last_contact + if(carevue, {CAREVUE_LINKED}, {METAVISION_LINKED})::DOUBLE
                AS linked_until, {_periods(folder)}
            FROM patients p LEFT JOIN {mimic.FIRST_ADMISSION} AS admission USING (subject_id)
            LEFT JOIN {mimic.LAST_CONTACT} USING (subject_id)
            LEFT JOIN {_LAST_SYSTEM} USING (subject_id)""",
        events=events,
        interventions=" UNION ALL ".join(infusions) if complete else None,
    )


def _periods(folder: Folder) -> str:
    """SQL for the period of a patient's first ``admission``."""
    if folder.options.true_years:
        path = folder.path / Path(folder.options.true_years).expanduser()
        if path.is_file() and paths.parts(path):
            years = folder.load("true_years", {"hadm_id": NUMBER, "year": NUMBER}, source=path)
            years.refuse_repeats("hadm_id")
            years.refuse("year NOT IN (FROM range(2001, 2013))", "year", "write 2001 to 2012")
            if years.whole and not folder.count("true_years JOIN admissions USING (hadm_id)"):
                years.fail(Problem("no admission has a year", folder.label(path), "hadm_id"))
        else:
            folder.findings.problems.append(Problem("true_years names no CSV or Parquet file"))
        return "(SELECT year FROM true_years t WHERE t.hadm_id = admission.hadm_id) AS period"
    if folder.options.period_basis == "systems":
        folder.findings.notes.append("The periods are CareVue (2001) and then MetaVision (2008).")
        starts = ends = ""
        for system, (first_year, last_year) in SYSTEM_YEARS.items():
            starts += f" WHEN '{system}' THEN {first_year}"
            ends += f" WHEN '{system}' THEN {last_year}"
        return f"""CASE lower(dbsource){starts} END::DOUBLE AS period,
            CASE lower(dbsource){ends} END::DOUBLE AS period_end"""
    folder.findings.notes.append(
        "MIMIC-III shifts each patient's years at random, so a split on them would be a random "
        "split. To split by period, set period_basis to systems, or set true_years."
    )
    return "NULL::DOUBLE AS period"


def _carevue_infusions(folder: Folder, patients: LoadedTable) -> str:
    """CareVue charts a rate now and then. It holds until the drug's next rate, or its stop."""
    columns = mimic.ITEM | {"charttime": TIME.or_blank, "rate": NUMBER.or_blank}
    columns |= {"stopped": LABEL.or_blank}
    mimic.load_rows(folder, patients, "inputevents_cv", columns, mimic.items(folder, VASOPRESSOR))
    stop = "coalesce(lower(stopped) IN ('stopped', 'd/c''d'), false)"
    return f"""SELECT subject_id AS patient_id, charttime AS start,
            CASE WHEN (next - charttime) * 24 < {LONGEST_SILENCE_HOURS} + 1e-6 THEN next
                ELSE charttime + 1 / 24 END AS "end"
        FROM (
            SELECT subject_id, charttime, bool_or(rate > 0 AND NOT {stop}) AS running,
                lead(charttime) OVER (PARTITION BY subject_id, itemid ORDER BY charttime) AS next
            FROM inputevents_cv WHERE rate IS NOT NULL OR {stop}
            GROUP BY subject_id, itemid, charttime
        ) WHERE running"""
