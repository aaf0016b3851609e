"""Plain tables: ``patients`` and ``events``, and optionally the stays and treatments in them."""

from dataclasses import replace

from ehrprep import catalogue
from ehrprep.files import paths
from ehrprep.files.columns import EVENT_TIME, LABEL, RESULT, TEXT, TIME, Column
from ehrprep.files.tables import LoadedTable
from ehrprep.formats.extract import Extract, Folder, check_patients, codes_for
from ehrprep.records import DAY_END

TABLES = ("patients", "events", "admissions", "stays", "interventions")
PATIENTS = {
    "patient_id": TEXT,
    "birth_date": Column("birth").or_blank,
    "sex": LABEL.or_blank,
    "race": LABEL.optional,
    "death_date": TIME.optional,
    "last_contact": TIME.optional,
    "index_date": TIME.optional,
}
EVENTS = {
    "patient_id": TEXT,
    "time": EVENT_TIME,
    "kind": TEXT,
    "code": TEXT,
    "value": replace(RESULT.optional, words=True),
    "unit": LABEL.optional,
    "system": LABEL.optional,
}
STAYS = {
    "patient_id": TEXT,
    "start": TIME,
    "end": TIME.or_blank,
    "unit": LABEL.optional,
    "died": LABEL.optional,
}
ADMISSIONS = {
    "patient_id": TEXT,
    "start": EVENT_TIME,
    "end": EVENT_TIME.or_blank,
    "died": LABEL.optional,
}
INTERVENTIONS = {"patient_id": TEXT, "start": EVENT_TIME, "end": EVENT_TIME.or_blank}
# An infusion with no time of day is known by the day's end, or by its own if that comes first.
_INFUSIONS = f"""SELECT patient_id,
    if(start = floor("end") + {DAY_END!r}e0, "end", start) AS start,
    coalesce("end", 'infinity') AS "end" FROM interventions"""
# Names that mean something in Records or in a cohort; a user's column of that name gains a suffix.
_TAKEN = {
    "birth",
    "death",
    "index_time",
    "linked_until",
    "period",
    "period_end",
    "split",
    "ineligible",
    "age",
    "origin",
}
_MANGLED = {
    r"^\d([.,]\d+)?E\+\d+$": "a spreadsheet has turned the text into a number such as 1.23E+15",
    "[[:cntrl:]]": "the cell holds a line break or a control character; is a quote not closed?",
}
_KINDS = (*catalogue.MEASURED, *catalogue.CODED, *catalogue.UNLISTED)
_MINOR = f"""CASE WHEN lower(kind) IN {catalogue.MEASURED} THEN 'lab'
    WHEN lower(kind) IN {("medication", *catalogue.UNLISTED)} THEN lower(kind) END"""
_VOCABULARIES = ("loinc", "snomed", "spellings")
_BIRTH_YEARS = ("birth_year", "year_of_birth", "birthyear", "yob")
_BOTH_PRESSURES = r"(\d{2,3}) */ *(\d{2,3})(?i: *mm *hg)?"
# The names and the LOINC and SNOMED codes of a blood pressure as a whole.
_PRESSURE = (
    r"(?i)(ni|a)?bp|(arterial.)?blood.?pressure([\W_].*)?|85354-9|55284-4|35094-2|18684-1|75367002"
)


def read(folder: Folder) -> Extract:
    """Load and check the tables. Further columns of ``patients`` become groups."""
    names = paths.headings(folder.path, "patients", PATIENTS)
    birth_heading = next((name for name in ("birth_date", *_BIRTH_YEARS) if name in names), None)
    extra = [name for name in names if name and name not in (*PATIENTS, birth_heading)]
    groups = {f"group_{i}": name for i, name in enumerate(dict.fromkeys(extra))}
    columns = {key: replace(LABEL.optional, heading=name) for key, name in groups.items()}
    columns["birth_date"] = replace(PATIENTS["birth_date"], heading=birth_heading)
    patients = folder.load("patients", PATIENTS | columns)
    check_patients(patients, "patient_id")
    cause = "not a known word for a sex; write F, M, other or unknown"
    patients.tolerate(
        "patients WHERE NOT is_sex(sex)", "sex", cause, "taken to be unknown", share=0.2
    )
    _refuse_mangled(patients, "patient_id", "race")

    events = folder.load("events", EVENTS, minor=_MINOR)
    events.match("patient_id", patients)
    _refuse_mangled(events, "code", "unit", "system", also="kind")
    if folder.count(f"distinct_cells WHERE lower(kind) NOT IN {_KINDS}"):
        events.refuse(f"lower(kind) NOT IN {_KINDS}", "kind", f"write one of {', '.join(_KINDS)}")

    spans = {"admissions": ADMISSIONS, "stays": STAYS, "interventions": INTERVENTIONS}
    for name, wanted in spans.items():
        table = folder.load(name, wanted, required=False)
        if "died" in wanted:
            table.refuse("died IS NOT NULL AND flag(died) IS NULL", "died", "write 1 or 0")
        table.match("patient_id", patients)
    if folder.count("stays") and not folder.count("stays WHERE start <> floor(start)"):
        folder.findings.notes.append("No ICU stay has a time of day, so each starts at midnight.")
    stays = 'SELECT patient_id, start, "end", icu_type(unit) AS unit, flag(died) AS died FROM stays'
    admissions = 'SELECT patient_id, start, "end", flag(died) AS died FROM admissions'
    return Extract(
        patients=f"""SELECT patient_id, sex_of(sex) AS sex, birth_date AS birth,
            last_contact, index_date AS index_time,
            {", ".join(map(_one_spelling, ["race", *groups]))}
            FROM (SELECT * REPLACE (race_or_label(race) AS race) FROM patients)""",
        events=_events(folder, events),
        typed=True,
        vocabularies=_VOCABULARIES,
        stays=stays if folder.has("stays") else None,
        interventions=_INFUSIONS if folder.has("interventions") else None,
        admissions=admissions if folder.has("admissions") else None,
        deaths="""SELECT patient_id, death_date AS time, false AS implied FROM patients
            UNION ALL SELECT patient_id, floor("end"), true FROM admissions WHERE flag(died)""",
        followed_until_death=any(
            "last_contact" in header.names for header in patients.headers.values()
        ),
        care="icu" if folder.has("stays") else "visits",
        headings={
            key: f"{name}_column" if name in _TAKEN else name for key, name in groups.items()
        },
    )


def _events(folder: Folder, events: LoadedTable) -> list[str]:
    """Queries for the events. A blood pressure written 120/80 is two, and a word has no value."""
    kind = "kind"
    if folder.count("distinct_cells WHERE lower(kind) = 'observation'"):
        kind = "if(lower(kind) = 'observation' AND value IS NOT NULL, 'lab', kind)"
    rows = f"SELECT patient_id, time, {kind}, code, value, unit, system FROM events"
    worded = f"events WHERE value_words IS NOT NULL AND lower(kind) IN {catalogue.MEASURED}"
    if not folder.count(worded):
        return [rows]
    names = ("systolic_bp", "diastolic_bp")
    folder.db.execute("SET VARIABLE pressures = ?", [codes_for(folder, _VOCABULARIES, names)])
    is_pressure = f"""coalesce(regexp_full_match(value_words, '{_BOTH_PRESSURES}') AND (
        regexp_full_match(code, '{_PRESSURE}')
        OR list_contains(getvariable('pressures'), lower(code))), false)"""
    events.tolerate(
        f"{worded} AND NOT {is_pressure}", "value", "the result is no number", "left out", share=1
    )
    folder.db.execute(f"CREATE TABLE pressures AS FROM events WHERE {is_pressure}")
    return [f"{rows} WHERE value_words IS NULL OR NOT {is_pressure}"] + [
        f"""SELECT patient_id, time, 'vital', '{name}',
        regexp_extract(value_words, '{_BOTH_PRESSURES}', {at})::DOUBLE, unit, NULL FROM pressures"""
        for at, name in enumerate(names, 1)
    ]


def _refuse_mangled(table: LoadedTable, *columns: str, also: str = "NULL") -> None:
    """Look at each distinct spelling once, and at the rows only if one of them is mangled.

    The spellings stay in the table ``distinct_cells``, with those of the column ``also``.
    """
    spellings = f"SELECT DISTINCT {', '.join(columns)}, {also} FROM {table.name}"
    table.db.execute(f"CREATE OR REPLACE TABLE distinct_cells AS {spellings}")
    for column in columns:
        for pattern, cause in _MANGLED.items():
            if table.folder.count(f"distinct_cells WHERE regexp_matches({column}, '{pattern}')"):
                table.refuse(f"regexp_matches({column}, '{pattern}')", column, cause)


def _one_spelling(column: str) -> str:
    """SQL that makes one group of labels that differ only in letter case."""
    label = f"nfc_normalize({column})"
    return f"min({label}) OVER (PARTITION BY lower({label})) AS {column}"
