"""MEDS: shards of (subject_id, time, code, numeric_value) under ``data``, and ``metadata``."""

from dataclasses import replace

import pyarrow as pa

from ehrprep import catalogue
from ehrprep.files import paths
from ehrprep.files.columns import LABEL, NUMBER, TEXT, TIME
from ehrprep.formats import blood_gases, meds_metadata, mimic, mimic4, omop_concepts
from ehrprep.formats.date_only_times import known_by, with_known_times
from ehrprep.formats.extract import (
    MAX_PATIENTS,
    VASOPRESSOR,
    Extract,
    Folder,
    codes_for,
    register_local_codes,
)
from ehrprep.formats.meds_codes import CodeMetadata, Glossary, Meaning
from ehrprep.formats.meds_metadata import Provenance
from ehrprep.problems import Problem

TABLES = ("data", "metadata")
COLUMNS = {
    "subject_id": TEXT,
    "time": TIME.or_blank,
    "code": TEXT,
    "numeric_value": NUMBER.optional,
    "text_value": TEXT.optional,
    "unit": LABEL.optional,
    "race": LABEL.optional,
    # The OMOP table that a row came from, as each of the two conversions calls it.
    "origin": replace(LABEL.optional, heading="table"),
    "origin_name": replace(LABEL.optional, heading="table_name"),
}
BILLED_AHEAD = 4  # days before an admission in which a procedure may be billed to it
FILED_WITHIN = 15 / 1440  # days after a specimen's label in which its results are filed
_MINOR = """CASE WHEN numeric_value IS NULL THEN NULL
    WHEN regexp_matches(code, '(?i)^(MEDICATION|DRUG|RXNORM|NDC)') THEN 'medication'
    WHEN code ILIKE 'PROCEDURE%' THEN 'procedure' ELSE 'lab' END"""
_DEAD = ("DIED", "DEAD/EXPIRED", "EXPIRED")  # as the place of a discharge

# All that a row's meaning depends on: never another row, which may be another patient's.
_KEYED = """(SELECT *, coalesce(origin, origin_name, '') AS source,
    numeric_value IS NOT NULL AS numeric FROM data)"""
_ROWS = f"{_KEYED} AS data JOIN codes USING (code, source, numeric)"


def read(folder: Folder) -> Extract:
    """Load and check the shards, and keep the data set's own split of its subjects."""
    data = folder.load("data", COLUMNS, minor=_MINOR)
    subjects = folder.count("(SELECT DISTINCT subject_id FROM data)")
    if data.whole and not 0 < subjects <= MAX_PATIENTS:
        data.fail(Problem(f"there must be between 1 and {MAX_PATIENTS:,} subjects", "data"))
    splits = next(iter(paths.copies(folder.path / "metadata", "subject_splits")), None)
    columns = {"subject_id": TEXT, "split": TEXT}
    split_table = folder.load("subject_splits", columns, source=splits, required=False)
    split_table.refuse_repeats("subject_id")
    provenance = meds_metadata.provenance(folder)
    vocabularies = ("mimic", "loinc") if provenance.items else ("loinc", "spellings")
    if provenance.shifted:
        folder.findings.notes.append("MIMIC's years are shifted, and its MEDS copy has no periods.")
    register_local_codes(folder)
    omop_concepts.register_units(folder.db)
    # MIMIC's items mean what they do in its own tables, whatever the metadata map them to.
    _interpret(folder, vocabularies, {} if provenance.items else meds_metadata.descriptions(folder))
    folder.leave_out(f"{_ROWS} WHERE role = 'other'", "not a measurement, a code or a drug given")
    clinic = f"""SELECT subject_id, time, code AS name, text_value AS result FROM {_ROWS}
        WHERE role = 'clinic'"""
    time = "time" if provenance.items else known_by("time")
    _pair_admissions(folder, time)
    return Extract(
        patients=_patients(provenance),
        events=[
            *_measurements(folder, provenance),
            _coded(time, provenance),
            *mimic4.clinic_results(clinic),
        ],
        vocabularies=vocabularies,
        stays=_stays(),
        interventions=_infusions(folder, vocabularies),
        # meds_etl writes a date of death as that day's last second.
        deaths=f"""SELECT subject_id AS patient_id,
            if(round(86400 * (time - floor(time))) >= 86399, floor(time), time) AS time
            FROM {_ROWS} WHERE role = 'MEDS_DEATH'""",
        admissions="FROM admissions",
        concept_names=meds_metadata.concept_names(folder),
        care="icu" if provenance.items else None,
    )


def _interpret(
    folder: Folder, vocabularies: tuple[str, ...], metadata: dict[str, CodeMetadata]
) -> None:
    """Create the table ``codes``, with the `Meaning` of each distinct kind of row."""
    db = folder.db
    local = dict(db.execute("SELECT code, kind FROM local").fetchall())
    glossary = Glossary(metadata, local, set(codes_for(folder, vocabularies, catalogue.MEASURED)))
    vitals = set(codes_for(folder, vocabularies, ["vital"]))
    rows = []
    distinct = f"SELECT DISTINCT code, source, numeric FROM {_KEYED} WHERE code IS NOT NULL"
    for code, source, numeric in db.execute(distinct).fetchall():
        meaning = glossary.meaning(code, source, numeric)
        if meaning.role == "lab" and str(meaning.name).lower() in vitals:
            meaning = meaning._replace(role="vital")
        rows.append({"code": code, "source": source, "numeric": numeric} | meaning._asdict())
    names = ("code", "source", "numeric", *Meaning._fields)
    schema = pa.schema(
        {name: pa.bool_() if name in ("numeric", "stored") else pa.string() for name in names}
    )
    db.register("meanings", pa.Table.from_pylist(rows, schema))
    db.execute("CREATE TABLE codes AS FROM meanings")
    used = db.execute("SELECT DISTINCT code FROM codes WHERE role <> 'other'").fetchall()
    if any(glossary.lacks(code) for (code,) in used):
        folder.findings.notes.append(
            "Some drug codes or concept numbers are not explained in metadata/codes.parquet. "
            "Unless code_map names them, they belong to no variable, condition or drug class."
        )


def _patients(provenance: Provenance) -> str:
    """Return the query for `Extract.patients`, which MEDS keeps among the events."""
    number = "try_cast(name AS BIGINT)"
    # OMOP's codes for races are 1 to 5, with those under each after a point.
    coded = r"""['Other', 'Asian', 'Black', 'Other', 'White'][
        try_cast(regexp_extract(name, '^([1-5])(\.\d\d)?$', 1) AS INTEGER)]"""
    people = f"""(SELECT code, source, numeric,
        CASE WHEN role IN ('GENDER', 'SEX')
            THEN coalesce({omop_concepts.sex(number)}, sex_of(name)) END AS said_sex,
        CASE WHEN role = 'RACE'
            THEN coalesce({omop_concepts.race(number)}, {coded}, race_of(name)) END AS said_race,
        role = 'ETHNICITY' AND ({number} = {omop_concepts.HISPANIC} OR race_of(name) = 'Hispanic')
            AS hispanic FROM codes)"""
    last_seen = "max(time) FILTER (role NOT IN ('other', 'MEDS_BIRTH', 'MEDS_DEATH'))"
    dead_by = known_by("max(time) FILTER (role = 'MEDS_DEATH')")  # results still arrive after it
    discharged = "max(time) FILTER (role = 'HOSPITAL_DISCHARGE')"
    followed = f"""if({last_seen} > {dead_by}, {dead_by}, {last_seen}) AS last_contact,
        {discharged} + {provenance.linked_days} AS linked_until,"""
    return f"""SELECT subject_id AS patient_id, min(said_sex) AS sex,
        if(bool_or(hispanic), 'Hispanic', coalesce(
            arg_min(said_race, (coalesce(time, 0), said_race)), race_of(arg_min(race, time))
        )) AS race,
        min(time) FILTER (role = 'MEDS_BIRTH') AS birth,
        {followed if provenance.linked_days else ""}
        {"NULL::DOUBLE AS period," if provenance.shifted else ""}
        CASE min(split) WHEN 'train' THEN 'train' WHEN 'tuning' THEN 'validation'
            WHEN 'held_out' THEN 'test' END AS split
        FROM {_ROWS} JOIN {people} USING (code, source, numeric)
        LEFT JOIN subject_splits USING (subject_id) GROUP BY subject_id"""


def _measurements(folder: Folder, provenance: Provenance) -> list[str]:
    """Queries for the vitals, and for the laboratory results without their exact repeats."""
    written = "regexp_replace(coalesce(codes.unit, data.unit), '(?i)^UCUM/', '')"
    rows = f"""SELECT subject_id, time, role, name, stored, true AS clocked,
        {mimic.number_or_limit("text_value")} AS value, coalesce(usual.unit, given) AS unit
        FROM (
            SELECT subject_id, time, role, name, stored, numeric_value AS valuenum, text_value,
                nullif(nullif({written}, '0'), 'UNK') AS given
            FROM {_ROWS} WHERE role IN ('vital', 'lab')
        ) LEFT JOIN unit_concepts AS usual ON usual.concept_id::TEXT = given"""
    folder.leave_out(f"({rows}) WHERE role = 'lab' AND value IS NULL", "no numeric value")
    rows = f"FROM ({rows}) WHERE role = 'vital' OR value IS NOT NULL"
    if provenance.items:
        rows = _by_specimen(folder, rows)
    else:
        rows = with_known_times(folder.db, rows, ("subject_id", "name"))
    events = f"SELECT subject_id, time, role, name, value, unit, NULL FROM ({rows}) WHERE role"
    return [folder.without_repeats("results", f"{events} = 'lab'"), f"{events} = 'vital'"]


def _by_specimen(folder: Folder, rows: str) -> str:
    """The ``rows``, with MIMIC's blood gases renamed where their specimen is not arterial.

    MEDS drops the specimen's number, so a result goes with the patient's label of the same time,
    or with the latest one just before it where times are those of filing.
    """
    is_gas = f"name IN {tuple(map(str, blood_gases.ITEMS))}"
    db = folder.db
    db.execute(f"CREATE TABLE gas_rows AS FROM ({rows}) WHERE {is_gas}")
    db.execute(
        f"""CREATE TABLE labevents AS WITH labels AS (
            SELECT subject_id, time AS labelled, name, text_value FROM {_ROWS}
            WHERE role = 'lab' AND name IN {tuple(map(str, blood_gases.SPECIMEN_ITEMS))}
        ), nearest AS (
            SELECT DISTINCT g.subject_id, time, labelled FROM gas_rows g
            ASOF JOIN labels l ON g.subject_id = l.subject_id AND time >= labelled
            WHERE time - labelled <= if(stored, {FILED_WITHIN}, 0)
        ) SELECT subject_id, time AS charttime, NULL::DOUBLE AS specimen_id,
            name::INTEGER AS itemid, text_value AS value, NULL::TEXT AS comments
        FROM nearest JOIN labels USING (subject_id, labelled)"""
    )
    gases = blood_gases.by_specimen(
        folder,
        """SELECT subject_id, time AS charttime, name::INTEGER AS item, value, unit AS valueuom,
        NULL::DOUBLE AS specimen_id FROM gas_rows""",
    )
    return f"""SELECT subject_id, time, role, name, value, unit FROM ({rows}) WHERE NOT {is_gas}
        UNION ALL SELECT subject_id, charttime, role, code, value, valueuom FROM ({gases})
        JOIN (SELECT DISTINCT name::INTEGER AS item, role FROM gas_rows) USING (item)"""


def _pair_admissions(folder: Folder, time: str) -> None:
    """Create the table ``admissions``: each until the next discharge, unless another comes first.

    A discharge at the very time of an admission ends the earlier stay, if one is open.
    """
    folder.db.execute(
        f"""CREATE TABLE admissions AS WITH moves AS (
            SELECT subject_id, {time} AS moved, count_if(role = 'HOSPITAL_ADMISSION') AS came,
                count_if(role = 'HOSPITAL_DISCHARGE') AS went,
                bool_or(role = 'HOSPITAL_DISCHARGE' AND upper(name) IN {_DEAD}) AS dead
            FROM {_ROWS} WHERE role LIKE 'HOSPITAL%' AND time IS NOT NULL GROUP BY ALL
        ) SELECT subject_id AS patient_id, moved AS start,
            CASE WHEN brief THEN moved WHEN next.went > 0 THEN next.moved END AS "end",
            nullif(if(brief, dead, next.dead), false) AS died
        FROM (
            SELECT *, lead(moves) OVER course AS next,
                went > (lag(came > went, 1, false) OVER course OR (lag(came, 1, 0) OVER course > 0
                    AND sum(came - went) OVER course > came - went))::INTEGER AS brief
            FROM moves WINDOW course AS (PARTITION BY subject_id ORDER BY moved)
        ) WHERE came > 0"""
    )


def _coded(time: str, provenance: Provenance) -> str:
    """A query for the events with no value.

    A diagnosis billed on the day of a discharge starts with that admission. MIMIC's billed
    procedures bear their own date, which may be just before the admission, but are known only at
    discharge.
    """
    billed = "code ILIKE '%DIAGNOSIS//%' AND floor(stamp) = floor(a.end)"
    late = f"{bool(provenance.items)} AND code LIKE 'PROCEDURE//ICD%'"
    dated = known_by("stamp")
    known = f"if(b.start < stamp + {BILLED_AHEAD}, b.end, {dated})"
    return f"""SELECT subject_id, if({late}, {known}, stamp), role, name, NULL, NULL, system,
        aliases, CASE WHEN {billed} THEN a.start WHEN {late} THEN {dated} END AS began
        FROM (SELECT *, coalesce({time}, '-inf') AS stamp FROM {_ROWS}
            WHERE role IN {(*catalogue.CODED, *catalogue.UNLISTED)})
        ASOF LEFT JOIN admissions a ON subject_id = a.patient_id AND stamp > a.start
        ASOF LEFT JOIN (FROM admissions WHERE "end" IS NOT NULL) b
            ON subject_id = b.patient_id AND stamp <= b.end"""


def _stays() -> str:
    """Each ICU admission, until the first ICU discharge after it."""
    return f"""SELECT a.subject_id AS patient_id, a.time AS start, d.time AS "end",
        icu_type(a.name) AS unit, NULL::BOOL AS died
        FROM (FROM {_ROWS} WHERE role = 'ICU_ADMISSION') a
        ASOF LEFT JOIN (FROM {_ROWS} WHERE role = 'ICU_DISCHARGE') d
        ON a.subject_id = d.subject_id AND a.time < d.time"""


def _infusions(folder: Folder, vocabularies: tuple[str, ...]) -> str:
    """The spans in which more vasopressor infusions have started than have ended."""
    infusion = f"{_ROWS} WHERE role IN ('INFUSION_START', 'INFUSION_END')"
    folder.db.execute(
        "CREATE TABLE pressors AS SELECT unnest(?) AS item",
        [codes_for(folder, vocabularies, [VASOPRESSOR])],
    )
    folder.leave_out(f"{infusion} AND lower(name) NOT IN (FROM pressors)", "other infusions")
    return f"""SELECT subject_id AS patient_id, time AS start, "end" FROM (
        SELECT subject_id, time, lead(time) OVER course AS "end",
            sum(sum(if(role = 'INFUSION_START', 1, -1))) OVER course AS running
        FROM {infusion} AND lower(name) IN (FROM pressors) GROUP BY subject_id, time
        WINDOW course AS (PARTITION BY subject_id ORDER BY time)
    ) WHERE running > 0"""
