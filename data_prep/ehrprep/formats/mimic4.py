"""MIMIC-IV, straight from the CSV files of its ``hosp`` and ``icu`` modules."""

from ehrprep.files import paths
from ehrprep.files.columns import EVENT_TIME, LABEL, NUMBER, TEXT, TIME
from ehrprep.formats import mimic
from ehrprep.formats.extract import Extract, Folder
from ehrprep.records import DAY_END, YEAR

TABLES = (*mimic.TABLES, "inputevents", "procedureevents", "omr")


def read(folder: Folder) -> Extract:
    """Load and check the tables."""
    headings = paths.headings(folder.path, "admissions", mimic.ADMISSION)
    race = "ethnicity" if "ethnicity" in headings else "race"
    patients = mimic.load_core(
        folder,
        patients={"anchor_age": NUMBER, "anchor_year": NUMBER, "anchor_year_group": TEXT},
        admissions={race: LABEL.or_blank},
        icustays={},
        diagnoses_icd={"icd_code": TEXT.or_blank, "icd_version": NUMBER},
    )
    patients.refuse(
        r"NOT regexp_full_match(anchor_year_group, '\d{4}\s*-\s*\d{4}')",
        "anchor_year_group",
        "write two years, as in 2008 - 2010",
    )
    drugs = {"subject_id": TEXT, "starttime": EVENT_TIME.or_blank, "drug": TEXT.or_blank}
    mimic.load_rows(folder, patients, "prescriptions", drugs)
    clinic = {"subject_id": TEXT, "chartdate": TIME, "result_name": TEXT}
    mimic.load_rows(folder, patients, "omr", clinic | {"result_value": TEXT.or_blank})
    infusions = mimic.metavision_infusions(folder, patients, "inputevents")
    if any(problem.column == "subject_id" for problem in folder.findings.skipped):
        folder.findings.notes.append(
            "Some rows belong to nobody in patients, as in MIMIC-IV 3.0. That release also gives "
            "some laboratory items other numbers than 2.2, which the catalogue follows."
        )
    years_since_anchor = "year_of(admittime) - anchor_year"
    # Releases before 2.0, which had the module core, hold only the deaths in hospital.
    linked = "NULL" if any(path.name.lower() == "core" for path in folder.path.iterdir()) else YEAR
    return mimic.extract(
        folder,
        patients=f"""SELECT p.subject_id AS patient_id, sex_of(gender) AS sex, insurance,
            race_of({race}) AS race, day_of(anchor_year - anchor_age, 1, 1) AS birth,
            last_contact, last_contact + {linked}::DOUBLE AS linked_until,
            left(anchor_year_group, 4)::INTEGER + {years_since_anchor} AS period,
            right(anchor_year_group, 4)::INTEGER + {years_since_anchor} AS period_end
            FROM patients p LEFT JOIN {mimic.FIRST_ADMISSION} USING (subject_id)
            LEFT JOIN {mimic.LAST_CONTACT} USING (subject_id)""",
        events=[
            *mimic.measurements(folder, patients),
            *clinic_results(
                """SELECT subject_id, chartdate AS time, result_name AS name, result_value AS result
                FROM omr"""
            ),
            *mimic.billed("icd_code", "'ICD' || icd_version::INTEGER"),
            mimic.bedside_procedures(folder, patients, "procedureevents"),
            "SELECT subject_id, starttime, 'medication', drug, NULL, NULL, NULL FROM prescriptions",
        ],
        interventions=infusions if folder.has("inputevents") else None,
    )


def clinic_results(rows: str) -> list[str]:
    """Event queries for ``rows`` (subject_id, time, name, result) of the online medical record.

    A blood pressure is written 120/80. A result has a date but no time, and may have been taken
    late that day, so it is known only by the day's end.
    """
    pressure = "name ILIKE 'blood pressure%'"
    parts = [
        ("'systolic_bp'", "split_part(result, '/', 1)", pressure),
        ("'diastolic_bp'", "split_part(result, '/', 2)", pressure),
        ("name", "result", f"NOT {pressure}"),
    ]
    return [
        f"""SELECT subject_id, floor(time) + {DAY_END!r}e0, 'vital', {code},
        try_cast({value} AS DOUBLE), NULL, NULL FROM ({rows}) WHERE {condition}"""
        for code, value, condition in parts
    ]
