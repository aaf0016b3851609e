"""The OMOP Common Data Model, versions 5.3 and 5.4, exported as one file a table."""

from dataclasses import replace

import pandas as pd

from ehrprep import catalogue
from ehrprep.catalogue import vocabulary
from ehrprep.files.cells import FIRST_YEAR, LAST_YEAR, read_time
from ehrprep.files.columns import LABEL, NUMBER, TEXT, TIME, WHOLE, Column
from ehrprep.formats import mimic, omop_concepts
from ehrprep.formats.date_only_times import day_end, known_by, with_known_times
from ehrprep.formats.extract import (
    CODES_IN_USE,
    VASOPRESSOR,
    Extract,
    Folder,
    check_patients,
    register_local_codes,
)

_CONCEPT = NUMBER.or_blank
_TEXT = TEXT.optional
_PERSON = {
    "person_id": TEXT,
    "gender_concept_id": _CONCEPT,
    "year_of_birth": NUMBER,
    "month_of_birth": NUMBER.optional,
    "day_of_birth": NUMBER.optional,
    "birth_datetime": Column("birth").optional,
    "race_concept_id": NUMBER.optional,
    "ethnicity_concept_id": NUMBER.optional,
    "gender_source_value": LABEL.optional,
    "race_source_value": LABEL.optional,
}


def _time_columns(stem: str, date: Column = TIME) -> dict[str, Column]:
    return {f"{stem}_date": date, f"{stem}_datetime": TIME.optional}


def _time(stem: str) -> str:
    """Return SQL for the time of day of ``stem``, or else its date."""
    return f"coalesce({stem}_datetime, {stem}_date)"


def _code_columns(stem: str) -> dict[str, Column]:
    source = {f"{stem}_source_value": _TEXT, f"{stem}_source_concept_id": NUMBER.optional}
    return {f"{stem}_concept_id": _CONCEPT} | source


def _visit_columns(stem: str) -> dict[str, Column]:
    ends = _time_columns(f"{stem}_start") | _time_columns(f"{stem}_end", TIME.or_blank)
    return {f"{stem}_concept_id": _CONCEPT, "visit_occurrence_id": _TEXT} | ends


_DISCHARGED = ("discharge_to_concept_id", "discharged_to_concept_id")  # in 5.3, and in 5.4
_DISCHARGED_AS_WRITTEN = ("discharge_to_source_value", "discharged_to_source_value")
_UNIT = {"unit_concept_id": NUMBER.optional, "unit_source_value": LABEL.optional}
_CLINICAL = {
    "death": _time_columns("death"),
    "observation_period": {
        "observation_period_start_date": TIME.optional,
        "observation_period_end_date": replace(TIME, not_yet=read_time(f"{LAST_YEAR}-12-31")[0]),
    },
    "visit_occurrence": _visit_columns("visit")
    | dict.fromkeys(_DISCHARGED, NUMBER.optional)
    | dict.fromkeys(_DISCHARGED_AS_WRITTEN, _TEXT),
    "visit_detail": _visit_columns("visit_detail"),
    "condition_occurrence": _code_columns("condition")
    | _time_columns("condition_start")
    | {"visit_occurrence_id": _TEXT}
    | {"condition_status_concept_id": NUMBER.optional, "condition_status_source_value": _TEXT},
    "drug_exposure": _code_columns("drug")
    | _time_columns("drug_exposure_start")
    | {"drug_exposure_end_datetime": TIME.optional},
    "procedure_occurrence": _code_columns("procedure")
    | _time_columns("procedure")
    | {"visit_occurrence_id": _TEXT},
    "observation": _code_columns("observation")
    | _time_columns("observation")
    | {"value_as_number": NUMBER.optional, "value_as_concept_id": NUMBER.optional}
    | {"value_as_string": _TEXT, "value_source_value": _TEXT}
    | _UNIT,
    "measurement": _code_columns("measurement")
    | _time_columns("measurement")
    | {
        "measurement_time": _TEXT,
        "value_as_number": NUMBER.or_blank,
        "value_source_value": replace(_TEXT, instead_of="value_as_number"),
    }
    | _UNIT,
}
_STEMS = {
    "condition_occurrence": "condition",
    "drug_exposure": "drug",
    "procedure_occurrence": "procedure",
    "observation": "observation",
    "measurement": "measurement",
}
# A drug with a timed end may be an infusion, which the ICU tasks take as an outcome.
_MINOR = {
    "measurement": "'lab'",
    "drug_exposure": "if(drug_exposure_end_datetime IS NULL, 'medication', NULL)",
    "procedure_occurrence": "'procedure'",
    "observation": "if(value_as_number IS NULL, 'observation', 'lab')",
}
_VOCABULARY = {
    "concept_id": NUMBER,
    "concept_name": TEXT.or_blank,
    "vocabulary_id": TEXT.or_blank,
    "concept_code": TEXT.or_blank,
}
TABLES = ("person", "concept", "concept_ancestor", *_CLINICAL)

_BIRTH_FROM_PARTS = "day_of(year_of_birth, coalesce(month_of_birth, 7), coalesce(day_of_birth, 1))"
# A birth_datetime that contradicts the year, month or day of birth is a placeholder.
_BIRTH_DATE = "DATE '1970-01-01' + floor(birth_datetime)::INTEGER"
_BIRTH = f"""if(floor(birth_datetime) = day_of(year_of_birth,
        coalesce(month_of_birth, month({_BIRTH_DATE})), coalesce(day_of_birth, day({_BIRTH_DATE}))),
    birth_datetime, {_BIRTH_FROM_PARTS})"""
_OBSERVED = f"""SELECT person_id AS patient_id,
    coalesce(floor(observation_period_start_date), day_of({FIRST_YEAR}, 1, 1)) AS start,
    {day_end("observation_period_end_date")} AS "end" FROM observation_period"""
_PATIENTS = f"""SELECT person_id AS patient_id,
    coalesce({omop_concepts.sex("gender_concept_id")}, sex_of(gender_source_value)) AS sex,
    CASE WHEN ethnicity_concept_id = {omop_concepts.HISPANIC} THEN 'Hispanic'
        ELSE coalesce({omop_concepts.race("race_concept_id")}, race_of(named.concept_name),
            nullif(race_of(race_source_value), 'Other')) END AS race,
    {_BIRTH} AS birth, last_contact
    FROM person LEFT JOIN concept AS named ON named.concept_id = nullif(race_concept_id, 0)
    LEFT JOIN (SELECT patient_id AS person_id, max("end") AS last_contact FROM ({_OBSERVED})
        GROUP BY ALL) USING (person_id)"""
# Tables of the concepts that mean each of these: those known by number, and their descendants.
_FAMILIES = {
    "inpatient_concepts": omop_concepts.INPATIENT,
    "icu_concepts": omop_concepts.INTENSIVE_CARE,
    "history_concepts": omop_concepts.HISTORY,
}
_INPATIENT_VISITS = "visit_occurrence WHERE visit_concept_id IN (FROM inpatient_concepts)"
_ICU_DETAILS = "visit_detail WHERE visit_detail_concept_id IN (FROM icu_concepts)"
# A visit with an ICU stay is billed at discharge, even if its concept is the emergency room's.
_DISCHARGES = f"""LEFT JOIN (SELECT person_id, visit_occurrence_id,
    max({known_by(_time("visit_end"))}) AS discharge
    FROM (FROM {_INPATIENT_VISITS} UNION ALL
        FROM visit_occurrence SEMI JOIN (FROM {_ICU_DETAILS}) USING (person_id, visit_occurrence_id)
    ) GROUP BY ALL) USING (person_id, visit_occurrence_id)"""
_CODE = "standard.concept_code, source.concept_code"
_SYSTEM = "coalesce(standard.vocabulary_id, source.vocabulary_id)"
_SOURCE = "source.vocabulary_id || ':' || source.concept_code"
_DEAD_WORDS = r"(patient )?(expired|died|dead|deceased)\b"
_DISCHARGED_TO = f"nullif(coalesce({', '.join(_DISCHARGED)}), 0)"
_LEFT_DEAD = f"""if({_DISCHARGED_TO} IS NULL,
    regexp_matches(words_of(coalesce({", ".join(_DISCHARGED_AS_WRITTEN)})), '^{_DEAD_WORDS}'),
    {_DISCHARGED_TO} IN (FROM death_concepts))"""
_RULED_OUT_WORDS = r"\b(ruled? ?out|r o|refuted|excluded|disproven|entered in error)\b"
_HISTORY_WORDS = r"^(?:(?:past |personal )?history of|h o)\b ?"
# The conditions, each with whether its status says that it is ``ruled_out``, or only a ``history``.
_CONDITIONS = f"""(SELECT * EXCLUDE (status_words),
        coalesce(condition_status_concept_id = {omop_concepts.TO_BE_DIAGNOSED}, false)
            OR (regexp_matches(status_words, '{_RULED_OUT_WORDS}')
                AND NOT regexp_matches(status_words, '\\b(not|cannot)\\b')) AS ruled_out,
        coalesce(condition_status_concept_id IN (FROM history_concepts), false)
            OR regexp_matches(status_words, '{_HISTORY_WORDS}') AS history
    FROM (SELECT condition_occurrence.*,
            words_of(concat_ws(' ', concept_name, condition_status_source_value)) AS status_words
        FROM condition_occurrence
        LEFT JOIN concept ON concept_id = nullif(condition_status_concept_id, 0)))"""
_NEGATIVE_WORDS = r"(no|not|never|denie[sd]|unknown)\b.*|n|none|false|negative|absent|0"
_LONGEST_ANSWER = 80  # characters; a longer text is a narrative, which must not name a feature
_ANSWER_TEXT = r"""nullif(trim(regexp_replace(
    coalesce(value_as_string, value_source_value), '[\s|:]+', ' ', 'g')), '')"""
# What identifies an observation's row in the table ``answers``.
_ANSWER_KEY = {
    "question_id": "observation_concept_id",
    "answer_id": "nullif(value_as_concept_id, 0)",
    "answer_text": f"""if(value_as_number IS NULL AND length({_ANSWER_TEXT}) <= {_LONGEST_ANSWER},
        {_ANSWER_TEXT}, NULL)""",
}
# Beside a standard concept, a source value is local unless it is shaped like ICD or SNOMED.
_CODE_SHAPES = r"(?i)[A-Z]\d\w\.?\w{0,4}|\d{3}\.\d\d?|\d{6,18}"
_ADMISSIONS = f"""SELECT person_id AS patient_id, {known_by(_time("visit_start"))} AS start,
    {known_by(_time("visit_end"))} AS "end", nullif({_LEFT_DEAD}, false) AS died
    FROM {_INPATIENT_VISITS}"""
_DEATHS = f"""SELECT person_id AS patient_id, death_date AS time, false AS implied FROM death
    UNION SELECT person_id, death_datetime, false FROM death
    UNION SELECT person_id, floor({_time("visit_end")}), true FROM visit_occurrence
    WHERE {_LEFT_DEAD}"""
_ANCESTORS = """SELECT DISTINCT ancestor_concept_id::BIGINT AS ancestor,
    descendant_concept_id::BIGINT AS descendant FROM concept_ancestor
    SEMI JOIN used ON concept_id = descendant_concept_id ORDER BY ALL"""
# A code finds its concept even if no row gives the number, so no one row decides on its name.
_CONCEPT_NAMES = f"""SELECT unnest(['OMOP:' || concept_id::BIGINT,
    alias_of(vocabulary_id, concept_code)]), concept_name
    FROM concept WHERE concept_id IN (FROM used) OR tidy_code(concept_code) IN ({CODES_IN_USE})"""


def read(folder: Folder) -> Extract:
    """Load and check the tables. Only ``person`` must be there."""
    person = folder.load("person", _PERSON)
    check_patients(person, "person_id")
    impossible = f"""year_of_birth < {FIRST_YEAR}
        OR (year_of_birth IS NOT NULL AND {_BIRTH_FROM_PARTS} IS NULL)"""
    person.refuse(impossible, "year_of_birth", "the year, month and day of birth are not a date")
    for name, columns in _CLINICAL.items():
        table = folder.load(
            name, {"person_id": TEXT} | columns, required=False, minor=_MINOR.get(name, "NULL")
        )
        # Periods that belong to nobody change no outcome, unless none belongs to anybody.
        if name == "observation_period" and folder.count(f"{name} JOIN person USING (person_id)"):
            orphans = f"{name} ANTI JOIN person USING (person_id)"
            folder.leave_out(orphans, "observation periods of nobody in person")
        else:
            table.match("person_id", person, needed=name == "death")
    folder.load("concept", _VOCABULARY, required=False, bare_tabs=True).refuse_repeats("concept_id")
    _read_answers(folder)
    _load_hierarchy(folder)
    _create_families(folder)
    _count_unused_visits(folder)
    folder.leave_out(f"{_CONDITIONS} WHERE ruled_out", "diagnoses that were ruled out")
    folder.findings.notes += [
        f"The table {name} is absent."
        for name in TABLES
        if name != "visit_detail" and not folder.has(name)
    ]
    register_local_codes(folder)
    omop_concepts.register_units(folder.db)
    visits = folder.has("visit_occurrence") or folder.has("visit_detail")
    return Extract(
        patients=_PATIENTS,
        events=[
            *_measurements(folder),
            *_conditions(),
            _drugs(),
            _procedures(),
            _observations(),
        ],
        ancestors=_ANCESTORS if folder.has("concept_ancestor") else None,
        concept_names=_CONCEPT_NAMES,
        vocabularies=("loinc", "spellings"),
        stays=_stays() if visits else None,
        interventions=_infusions() if folder.has("drug_exposure") else None,
        deaths=_DEATHS,
        admissions=_ADMISSIONS if folder.has("visit_occurrence") else None,
        observed=_OBSERVED if folder.has("observation_period") else None,
    )


def _load_hierarchy(folder: Folder) -> None:
    """Create the table ``used`` of the events' concepts, and read the ancestors of those alone.

    The ancestors of the visits' concepts and of the conditions' statuses are read too.
    """
    of_events = [
        (table, f"{stem}_{column}")
        for table, stem in _STEMS.items()
        for column in ("concept_id", "source_concept_id")
    ]
    of_events.append(("answers", "subject_concept_id"))
    others = [
        ("used", "concept_id"),
        ("visit_occurrence", "visit_concept_id"),
        ("visit_detail", "visit_detail_concept_id"),
        ("condition_occurrence", "condition_status_concept_id"),
    ]
    folder.db.execute(f"CREATE TABLE used AS {_concepts_in(of_events)}")
    wanted = [-1, *(number for (number,) in folder.db.execute(_concepts_in(others)).fetchall())]
    pair = {"descendant_concept_id": WHOLE, "ancestor_concept_id": WHOLE}
    folder.load("concept_ancestor", pair, required=False, items=wanted, bare_tabs=True)


def _concepts_in(columns: list[tuple[str, str]]) -> str:
    """SQL for each ``concept_id`` that occurs in any of the pairs of a table and its column."""
    parts = (f"SELECT {column}::BIGINT AS concept_id FROM {table}" for table, column in columns)
    return f"FROM ({' UNION '.join(parts)}) WHERE concept_id <> 0"


def _create_families(folder: Folder) -> None:
    """Create the tables of `_FAMILIES`, and ``death_concepts`` for the places of a discharge."""
    for name, roots in _FAMILIES.items():
        folder.db.execute(
            f"""CREATE TABLE {name} AS SELECT unnest({list(roots)}) AS concept_id UNION
            SELECT descendant_concept_id FROM concept_ancestor
            WHERE ancestor_concept_id IN {roots} AND descendant_concept_id IS NOT NULL"""
        )
    folder.db.execute(
        f"""CREATE TABLE death_concepts AS SELECT unnest({list(omop_concepts.DIED)}) AS concept_id
        UNION SELECT concept_id FROM concept
        WHERE concept_id IN (SELECT {_DISCHARGED_TO} FROM visit_occurrence)
            AND regexp_matches(words_of(concept_name), '^{_DEAD_WORDS}')"""
    )


def _count_unused_visits(folder: Folder) -> None:
    """List the concepts of the visits that are neither an admission nor an ICU stay."""
    for table, column, family in (
        ("visit_occurrence", "visit_concept_id", "inpatient_concepts"),
        ("visit_detail", "visit_detail_concept_id", "icu_concepts"),
    ):
        counts = folder.db.execute(
            f"""SELECT concept_id::BIGINT, concept_name, count(*) AS visits
            FROM (SELECT coalesce({column}, 0) AS concept_id FROM {table})
            ANTI JOIN {family} USING (concept_id) LEFT JOIN concept USING (concept_id)
            GROUP BY ALL ORDER BY visits DESC, 1"""
        ).fetchall()
        for number, name, visits in counts:
            concept = f"{number} ({name})" if name else number
            rows = "1 row" if visits == 1 else f"{visits:,} rows"
            folder.findings.unused.append(f"{table}, {rows} of concept {concept}")


def _read_answers(folder: Folder) -> None:
    """Create ``answers``, with a row for each distinct pair of an observation and its answer.

    ``answer`` is a concept's number, or else the text. If the observation is a history, its subject
    is what the patient had: ``subject_concept_id``, or a ``subject_code``. The subject is the
    answer, unless the observation's own name gives it, as "History of asthma" does.
    """
    conditions = catalogue.table().query("kind == 'diagnosis'")
    first_codes = conditions.snomed.str.partition("=")[0]
    named = pd.DataFrame({"words": conditions.index.str.replace("_", " "), "code": first_codes})
    folder.db.register("condition_names", named.astype("string"))
    folder.db.execute(
        f"""CREATE TABLE answers AS WITH given AS (
            SELECT DISTINCT {", ".join(f"{sql} AS {name}" for name, sql in _ANSWER_KEY.items())}
            FROM observation
        ), worded AS (
            SELECT given.*, if(question_id IN {omop_concepts.HISTORY}
                    OR starts_with(words_of(concept_name), 'history of event'), NULL,
                nullif(regexp_extract(words_of(concept_name), '{_HISTORY_WORDS}(.*)', 1), ''))
                AS named_subject,
                coalesce(answer_id IN {omop_concepts.NO}, false) OR regexp_full_match(
                    coalesce(words_of(answer_text), ''), '{_NEGATIVE_WORDS}') AS denied
            FROM given LEFT JOIN concept ON concept_id = question_id
        ), by_name AS (
            SELECT lower(concept_name) AS words, min(concept_id) AS concept_id FROM concept
            WHERE vocabulary_id = 'SNOMED' AND words IN (
                SELECT unnest([named_subject, lower(answer_text)]) FROM worded) GROUP BY words
        )
        SELECT worded.*, coalesce(answer_id::BIGINT::TEXT, answer_text) AS answer,
            coalesce(if(named_subject IS NULL, answer_id, NULL),
                by_name.concept_id) AS subject_concept_id,
            coalesce('SNOMED:' || condition_names.code,
                if(regexp_full_match(answer_text, '{_CODE_SHAPES}|\\d{{3}}'), answer_text, NULL))
                AS subject_code
        FROM worded
        LEFT JOIN by_name ON by_name.words = coalesce(named_subject, lower(answer_text))
        LEFT JOIN condition_names
            ON condition_names.words = coalesce(named_subject, words_of(answer_text))"""
    )


def _with_concepts(table: str, stem: str, kinds: str) -> str:
    """``table`` with its ``standard`` and ``source`` concepts, and the user's mapping of each.

    ``local`` maps the source value, and only mappings to one of the SQL list ``kinds`` count.
    """
    local = f"(FROM local WHERE kind IN ({kinds}))"
    concepts = f"""(SELECT concept.*, mine.code AS mapped, mine.name FROM concept
        LEFT JOIN {local} AS mine ON mine.code = lower(concept_code) WHERE concept_id <> 0)"""
    return f"""{table} LEFT JOIN {concepts} AS standard ON standard.concept_id = {stem}_concept_id
        LEFT JOIN {concepts} AS source ON source.concept_id = {stem}_source_concept_id
        LEFT JOIN {local} AS local ON local.code = lower({stem}_source_value)"""


def _code(stem: str, preferred: str) -> str:
    """Return SQL for a row's code.

    It is the first that exists of a code that the user maps, the ``preferred`` SQL, the source
    value and the concept's number.
    """
    number = f"'concept ' || nullif({stem}_concept_id, 0)::BIGINT"
    mapped = "local.code, source.mapped, standard.mapped"
    return f"coalesce({mapped}, {preferred}, {stem}_source_value, {number})"


def _aliases(stem: str, source: str = _SOURCE) -> str:
    """SQL for a row's concepts, joined by ``|``, each by its number and by its code."""
    columns = (f"{stem}_concept_id", f"{stem}_source_concept_id")
    numbers = (f"'OMOP:' || nullif({column}, 0)::BIGINT" for column in columns)
    standard = "standard.vocabulary_id || ':' || standard.concept_code"
    return f"concat_ws('|', {', '.join(numbers)}, {standard}, {source})"


def _measurements(folder: Folder) -> list[str]:
    """Results by their standard code, or by a LOINC source code if only that is a variable's.

    An observation with a number is one too.
    """
    loinc = tuple(code for cell in catalogue.table().loinc for code in catalogue.entries(cell))
    preferred = f"""if(source.concept_code IN {loinc}
        AND NOT coalesce(standard.vocabulary_id = 'LOINC', false),
        source.concept_code, standard.concept_code)"""
    clock = r"try_cast(regexp_extract(measurement_time, '\d\d?:\d\d(:\d\d)?$') AS TIME)"
    stamp = _time("measurement")
    rows = f"""SELECT *, value_as_number AS valuenum,
        {stamp} + if({stamp} = floor({stamp}), coalesce(epoch({clock}) / 86400, 0), 0) AS time,
        measurement_datetime IS NOT NULL OR contains(measurement_time, ':') AS clocked
        FROM measurement"""
    series = ("person_id", "measurement_concept_id", "measurement_source_value")
    timed = f"({with_known_times(folder.db, rows, series)})"
    observed = f"""(SELECT *, {known_by(_time("observation"))} AS time FROM observation
        WHERE value_as_number IS NOT NULL)"""
    return [
        f"""SELECT person_id, time, 'lab', {_code(stem, preferred)},
        {value}, coalesce(unit.concept_code, usual.unit),
        NULL, coalesce(unit_source_value, 'concept ' || nullif(unit_concept_id, 0)::BIGINT)
            AS source_unit, {_aliases(stem)} AS aliases
        FROM {_with_concepts(table, stem, "'vital', 'lab'")}
        LEFT JOIN concept AS unit ON unit.concept_id = nullif(unit_concept_id, 0)
        LEFT JOIN unit_concepts AS usual ON usual.concept_id = unit_concept_id"""
        for stem, table, value in (
            ("measurement", timed, mimic.number_or_limit("value_source_value")),
            ("observation", observed, "value_as_number"),
        )
    ]


def _as_history(aliases: str) -> str:
    """SQL that marks each of the ``aliases``, joined by ``|``, as the subject of a history."""
    mark = f"{vocabulary.HISTORY}:"
    return f"'{mark}' || replace(nullif({aliases}, ''), '|', '|{mark}')"


def _conditions() -> list[str]:
    """Conditions by their standard code, with the source's code as an alias.

    An inpatient's are known only at discharge. One whose status says that it is a history becomes
    the observation "history of event", as the specification would have it.
    """
    shaped = f"regexp_full_match(condition_source_value, '{_CODE_SHAPES}')"
    written = f"if(standard.concept_id IS NULL OR {shaped}, ':', 'LOCAL:')"
    start = known_by(_time("condition_start"))
    aliases = _aliases("condition", f"coalesce({_SOURCE}, {written} || condition_source_value)")
    rows = _with_concepts(_CONDITIONS, "condition", "'diagnosis'") + f" {_DISCHARGES}"
    subject = "coalesce(nullif(condition_concept_id, 0)::BIGINT::TEXT, condition_source_value)"
    histories = f"""SELECT person_id, greatest({start}, discharge), 'observation',
        '{omop_concepts.HISTORY_OF_EVENT}=' || {subject}, NULL, NULL, 'OMOP', {start} AS began,
        {_as_history(aliases)} AS aliases
        FROM {rows} WHERE history AND NOT ruled_out"""
    diagnoses = f"""SELECT person_id, greatest({start}, discharge), 'diagnosis',
        {_code("condition", _CODE)}, NULL, NULL,
        CASE WHEN local.code IS NOT NULL THEN 'LOCAL'
            WHEN source.mapped IS NOT NULL THEN source.vocabulary_id
            ELSE {_SYSTEM} END, {start} AS began, {aliases} AS aliases
        FROM {rows} WHERE NOT history AND NOT ruled_out"""
    return [diagnoses, histories]


def _procedures() -> str:
    """Like conditions, an inpatient's procedures are coded at discharge."""
    start = known_by(_time("procedure"))
    source = f"coalesce({_SOURCE}, ':' || procedure_source_value)"
    return f"""SELECT person_id, greatest({start}, discharge), 'procedure',
        {_code("procedure", _CODE)}, NULL, NULL, {_SYSTEM}, {start} AS began,
        {_aliases("procedure", source)} AS aliases
        FROM {_with_concepts("procedure_occurrence", "procedure", "NULL")} {_DISCHARGES}"""


def _observations() -> str:
    """Return the query for the observations that have no number.

    Each answer to a question, such as on smoking, is a code of its own. A history also has the
    codes of its subject, marked so that they are never taken for an event.
    """
    same_answer = " AND ".join(
        f"{sql} IS NOT DISTINCT FROM {name}" for name, sql in _ANSWER_KEY.items()
    )
    is_history = """NOT denied AND (named_subject IS NOT NULL
        OR question_id IN (FROM history_concepts))"""
    subjects = """concat_ws('|', 'OMOP:' || subject_concept_id::BIGINT, subject_code,
        subject.vocabulary_id || ':' || subject.concept_code,
        if(subject.vocabulary_id LIKE 'RxNorm%', 'DRUG:' || subject.concept_name, NULL))"""
    history = f"if({is_history}, {_as_history(subjects)}, NULL)"
    return f"""SELECT person_id, {known_by(_time("observation"))}, 'observation',
        {_code("observation", _CODE)} || coalesce('=' || answer, ''), NULL, NULL, {_SYSTEM},
        concat_ws('|', {_aliases("observation")}, {history}) AS aliases
        FROM {_with_concepts("observation", "observation", "NULL")} JOIN answers ON {same_answer}
        LEFT JOIN concept AS subject ON subject.concept_id = subject_concept_id
        WHERE value_as_number IS NULL OR {history} IS NOT NULL"""


_DRUGS = _with_concepts("drug_exposure", "drug", "'medication'")
_DRUG_NAME = "standard.concept_name, source.concept_name"


def _drugs() -> str:
    return f"""SELECT person_id, {known_by(_time("drug_exposure_start"))}, 'medication',
        {_code("drug", _DRUG_NAME)}, NULL, NULL, NULL, {_aliases("drug")} AS aliases
        FROM {_DRUGS}"""


def _stays() -> str:
    """ICU visit details, and the ICU visits that have no such details."""
    whole = f"""visit_occurrence ANTI JOIN (FROM {_ICU_DETAILS})
        USING (person_id, visit_occurrence_id)
        WHERE visit_concept_id IN (FROM icu_concepts)"""
    return " UNION ALL ".join(
        f"""SELECT person_id AS patient_id, {_time(f"{stem}_start")} AS start,
        {_time(f"{stem}_end")} AS "end", NULL::TEXT AS unit, NULL::BOOL AS died FROM {rows}"""
        for stem, rows in (("visit_detail", _ICU_DETAILS), ("visit", whole))
    )


def _infusions() -> str:
    """Exposures to a vasopressor that start at a time of day and last a while."""
    named = rf"(?i)\b({catalogue.table().prefixes[VASOPRESSOR]})\b"
    start, end = "drug_exposure_start_datetime", "drug_exposure_end_datetime"
    return f"""SELECT person_id AS patient_id, {start} AS start, {end} AS "end"
        FROM {_DRUGS}
        WHERE {start} < {end} AND ({start} <> floor({start}) OR {end} <> floor({end}))
        AND coalesce(coalesce(local.name, source.name, standard.name) = '{VASOPRESSOR}',
            regexp_matches(coalesce({_DRUG_NAME}, drug_source_value), '{named}'))"""
