"""What MIMIC-III and MIMIC-IV have in common. Their tables keep MIMIC's own column names."""

from dataclasses import replace

from ehrprep.files.columns import EVENT_TIME, LABEL, NUMBER, TEXT, TIME, WHOLE, Column
from ehrprep.files.tables import LoadedTable
from ehrprep.formats import blood_gases, mimic_dictionaries
from ehrprep.formats.extract import VASOPRESSOR, Extract, Folder, check_patients, codes_for

VOCABULARIES = ("mimic",)
TABLES = (
    "patients",
    "admissions",
    "icustays",
    "diagnoses_icd",
    "procedures_icd",
    "prescriptions",
    "chartevents",
    "labevents",
    "outputevents",
)
_MINOR = {
    "prescriptions": "'medication'",
    **dict.fromkeys(("chartevents", "labevents", "outputevents", "omr"), "'lab'"),
    **dict.fromkeys(("procedures_icd", "procedureevents", "procedureevents_mv"), "'procedure'"),
}
PATIENT = {"subject_id": TEXT, "gender": LABEL.or_blank, "dod": TIME.or_blank}
ADMISSION = {
    "subject_id": TEXT,
    "hadm_id": NUMBER,
    "admittime": EVENT_TIME,
    "dischtime": EVENT_TIME.or_blank,
    "deathtime": TIME.or_blank,
    "hospital_expire_flag": NUMBER.optional,
    "insurance": LABEL.optional,
}
STAY = {
    "subject_id": TEXT,
    "hadm_id": NUMBER,
    "first_careunit": LABEL.optional,
    "intime": TIME,
    "outtime": TIME.or_blank,
}
ITEM = {"subject_id": TEXT, "itemid": WHOLE}
CHARTED = ITEM | {"charttime": EVENT_TIME.or_blank, "valueuom": TEXT.optional}
_WORDS = replace(TEXT.optional, instead_of="valuenum")
_RESULT = CHARTED | {"valuenum": NUMBER.or_blank, "value": _WORDS, "error": WHOLE.optional}
_LABORATORY = _RESULT | {"comments": _WORDS, "specimen_id": NUMBER.optional}
_OUTPUT = CHARTED | {"value": NUMBER.or_blank, "iserror": WHOLE.optional}
# A result beyond an assay's range, as in "<0.01", ">182*." or "GREATER THAN 20 NG/ML.  VERIFIED."
_BEYOND = (
    r"(?i)^(?:[<>]/?=?|[≤≥]|(?:less|greater|more) than(?: or equal to)?) *"
    r"(-?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+))\*? *(?:%|[a-z]+/[a-z]+)?(?:$|[.;,](?:\s|$)|  )"
)
INFUSION = ITEM | {
    "starttime": TIME.or_blank,
    "endtime": TIME.or_blank,
    "rate": NUMBER.or_blank,
    "statusdescription": LABEL.or_blank,
}

# The flag is the admission's, so it can say only that a stay did not end in death.
_STAYS = """SELECT icustays.subject_id AS patient_id, intime AS start, outtime AS "end",
    icu_type(first_careunit) AS unit, CASE WHEN hospital_expire_flag = 0 THEN false END AS died
    FROM icustays LEFT JOIN admissions USING (hadm_id)"""

# The admission that holds a patient's first ICU stay, or else the first admission.
FIRST_ADMISSION = """(SELECT DISTINCT ON (subject_id) * FROM admissions
    LEFT JOIN icustays USING (subject_id, hadm_id) ORDER BY subject_id, intime, admittime)"""

_DEATHS = """SELECT subject_id AS patient_id, dod AS time, false AS implied FROM patients
    UNION ALL SELECT subject_id, coalesce(deathtime, floor(dischtime)), deathtime IS NULL
    FROM admissions WHERE deathtime IS NOT NULL OR hospital_expire_flag = 1"""

# Each patient's last discharge from hospital, or death in it.
LAST_CONTACT = """(SELECT subject_id, max(coalesce(deathtime, dischtime, admittime)) AS last_contact
    FROM admissions GROUP BY subject_id)"""


def extract(folder: Folder, patients: str, events: list[str], interventions: str | None) -> Extract:
    """Return an `Extract` of one version's queries and those that both versions share."""
    return Extract(
        patients=patients,
        events=events,
        vocabularies=VOCABULARIES,
        stays=_STAYS if folder.has("icustays") else None,
        interventions=interventions,
        deaths=_DEATHS,
        concept_names=mimic_dictionaries.concept_names(folder),
        admissions="""SELECT subject_id AS patient_id, admittime AS start, dischtime AS "end",
            deathtime IS NOT NULL OR hospital_expire_flag = 1 AS died FROM admissions""",
        care="icu" if folder.has("icustays") else "visits",
    )


def load_core(folder: Folder, **columns: dict[str, Column]) -> LoadedTable:
    """Load patients, admissions, ICU stays and billing codes, with a version's own ``columns``."""
    patients = folder.load("patients", PATIENT | columns["patients"])
    check_patients(patients, "subject_id")
    admissions = folder.load("admissions", ADMISSION | columns["admissions"])
    admissions.refuse_repeats("hadm_id")
    admissions.match("subject_id", patients, remark=_remark(patients))
    coded = {"subject_id": TEXT, "hadm_id": NUMBER} | columns["diagnoses_icd"]
    procedures = coded | {"chartdate": EVENT_TIME.optional}
    load_rows(folder, patients, "procedures_icd", procedures).match("hadm_id", admissions)
    for name, wanted in (("icustays", STAY | columns["icustays"]), ("diagnoses_icd", coded)):
        load_rows(folder, patients, name, wanted).match("hadm_id", admissions, needed=True)
    return patients


def load_rows(
    folder: Folder,
    patients: LoadedTable,
    name: str,
    columns: dict[str, Column],
    items: list[int] | None = None,
) -> LoadedTable:
    """Load a table of patients' rows that a partial download may lack."""
    if not folder.has(name):
        folder.findings.notes.append(f"The table {name} is absent.")
    table = folder.load(name, columns, required=False, items=items, minor=_MINOR.get(name, "NULL"))
    table.match("subject_id", patients, remark=_remark(patients))
    return table


def _remark(patients: LoadedTable) -> str:
    remark = "; MIMIC-IV 3.0 is known to have a few such rows, so use a later release if you can"
    return remark if "anchor_age" in patients.columns else ""


def items(folder: Folder, wanted: str) -> list[int]:
    """The item numbers of a catalogue name or kind."""
    return [int(code) for code in codes_for(folder, VOCABULARIES, [wanted]) if code.isdecimal()]


def measurements(folder: Folder, patients: LoadedTable) -> list[str]:
    """Queries for every laboratory result, and for the charted items that have a variable."""
    folder.findings.notes.append(
        "Of chartevents and outputevents, only items in the catalogue or in code_map are read."
    )
    vitals = items(folder, "vital")
    catalogued = vitals + items(folder, "lab")
    in_words = "coalesce(nullif(value, '___'), comments)"  # MIMIC-IV masks some values
    tables = (
        ("chartevents", _RESULT, number_or_limit("value"), "error", "NULL", catalogued),
        ("outputevents", _OUTPUT, "value", "iserror", "NULL", catalogued),
        ("labevents", _LABORATORY, number_or_limit(in_words), "error", "specimen_id", None),
    )
    queries = []
    for name, columns, value, error, specimen, wanted in tables:
        load_rows(folder, patients, name, columns, wanted)
        folder.leave_out(f"{name} WHERE {error} = 1", "marked as an error")
        queries.append(
            f"""SELECT subject_id, charttime, try_cast(itemid AS INTEGER) AS item,
            {value} AS value, valueuom, {specimen} AS specimen_id
            FROM {name} WHERE {error} IS DISTINCT FROM 1"""
        )
    rows = f"FROM ({' UNION ALL '.join(queries)}) WHERE item"
    gases = blood_gases.by_specimen(folder, f"{rows} IN {blood_gases.ITEMS}")
    others = f"""SELECT subject_id, charttime, item, value, valueuom, item AS code
        {rows} NOT IN {blood_gases.ITEMS}"""
    by_kind = []
    for name, results in (("gas_results", gases), ("results", others)):
        picked = f"SELECT * EXCLUDE (item) FROM ({results}) WHERE item"
        labs = folder.without_repeats(name, f"{picked} NOT IN {tuple(vitals)}")
        by_kind += [("vital", f"{picked} IN {tuple(vitals)}"), ("lab", labs)]
    return [
        f"SELECT subject_id, charttime, '{kind}', code, value, valueuom, NULL FROM ({results})"
        for kind, results in by_kind
    ]


def number_or_limit(words: str) -> str:
    """Return SQL for ``valuenum``, or else for the assay's limit that ``words`` state."""
    limit = f"replace(regexp_extract({words}, '{_BEYOND}', 1), ',', '')"
    return f"coalesce(valuenum, try_cast({limit} AS DOUBLE))"


def billed(code: str, system: str) -> list[str]:
    """Diagnoses and procedures are coded, and so known, at discharge: never before the ICU's end.

    They start with the admission, unless a procedure has a date of its own.
    """
    return [
        f"""SELECT d.subject_id, greatest(dischtime, left_icu), '{kind}', {code}, NULL, NULL,
        {system}, {start} AS began
        FROM {table} d JOIN admissions USING (hadm_id) LEFT JOIN
        (SELECT hadm_id, max(outtime) AS left_icu FROM icustays GROUP BY hadm_id) USING (hadm_id)"""
        for kind, table, start in (
            ("diagnosis", "diagnoses_icd", "admittime"),
            ("procedure", "procedures_icd", "coalesce(chartdate, admittime)"),
        )
    ]


def bedside_procedures(folder: Folder, patients: LoadedTable, name: str) -> str:
    """Load MetaVision's procedures, and return their query, with items as codes."""
    columns = ITEM | {"starttime": EVENT_TIME.or_blank, "statusdescription": LABEL.optional}
    load_rows(folder, patients, name, columns)
    return f"""SELECT subject_id, starttime, 'procedure', itemid::BIGINT, NULL, NULL, 'ITEM'
        FROM {name} WHERE lower(statusdescription) IS DISTINCT FROM 'rewritten'"""


def metavision_infusions(folder: Folder, patients: LoadedTable, name: str) -> str:
    """Vasopressor infusions. A pause ends a row, so the time until the next row is off."""
    load_rows(folder, patients, name, INFUSION, items(folder, VASOPRESSOR))
    rewritten = "coalesce(lower(statusdescription) = 'rewritten', false)"
    folder.leave_out(f"{name} WHERE {rewritten}", "rewritten orders")
    folder.leave_out(f"{name} WHERE NOT {rewritten} AND rate IS NULL", "vasopressor boluses")
    return f"""SELECT subject_id AS patient_id, starttime AS start, endtime AS "end" FROM {name}
        WHERE NOT {rewritten} AND rate > 0"""
