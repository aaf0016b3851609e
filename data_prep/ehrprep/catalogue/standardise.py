"""The one step from a source's raw events to the events of Records, in SQL."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import duckdb
import pandas as pd
import pyarrow as pa

from ehrprep import catalogue
from ehrprep.catalogue import units, vocabulary
from ehrprep.records import database

_SYSTEMS = " ".join(
    f"WHEN regexp_full_match(upper(trim(system)), '{spelled}') THEN '{name}'"
    for name, spelled in vocabulary.SYSTEMS.items()
)
_LOOKUPS = rf"""
CREATE OR REPLACE TEMP MACRO unit_key(unit) AS
    nullif(replace(replace(replace(lower(unit), ' ', ''), 'µ', 'u'), 'μ', 'u'), '');
CREATE OR REPLACE TEMP MACRO family(kind) AS
    CASE kind WHEN 'diagnosis' THEN 1 WHEN 'medication' THEN 2
        WHEN 'procedure' THEN 3 WHEN 'observation' THEN 4 ELSE 0 END;
CREATE OR REPLACE TEMP MACRO code_system(system) AS
    CASE {_SYSTEMS} ELSE nullif(upper(trim(system)), '') END;
CREATE OR REPLACE TEMP MACRO tidy_code(code) AS upper(replace(trim(code), '.', ''));
CREATE OR REPLACE TEMP MACRO alias_of(system, code) AS
    coalesce(code_system(system), '') || ':' || nullif(tidy_code(code), '');
CREATE OR REPLACE TEMP MACRO joined(codes) AS nullif(array_to_string(list_sort(codes), '|'), '');
CREATE OR REPLACE TEMP TABLE known_codes AS
    SELECT DISTINCT ON (key, family)
        lower(trim(c.code)) AS key, family(v.kind) AS family, c.unit::TEXT AS fixed_unit,
        v.name, v.kind, v.low, v.high, split_part(v.prefixes, '|', 1) AS icd9,
        regexp_extract(v.prefixes, '[A-Z]\w+') AS icd10,
        v.unit IN ('', 'fraction') AS any_unit, v.unit = 'fraction' AS fraction
    FROM catalogue_codes c JOIN catalogue_table v USING (name) ORDER BY c.rank DESC;
"""

_REQUIRED = ("kind", "code", "unit", "system")
_OPTIONAL = ("source_unit", "aliases")
_RAW = """SELECT patient::INTEGER AS patient, "time"::DOUBLE AS "time", "value"::DOUBLE AS "value",
    {texts}{began} FROM ({raw})"""
_BEGAN = ', CASE WHEN began < "time" THEN began::DOUBLE END AS began'

# Events are many and their spellings few, so all the work on text is done once a spelling.
_MAPPED = """
CREATE OR REPLACE TEMP TABLE mapped AS
SELECT r.*, coalesce(k.kind, lower(raw_kind)) AS kind,
    coalesce(k.fixed_unit, nullif(trim(raw_unit), ''), nullif(trim(raw_source_unit), '')) AS unit,
    CASE WHEN k.fixed_unit IS NULL THEN raw_source_unit END AS second_unit,
    k.name, k.low, k.high, k.icd9, k.icd10, k.any_unit, k.fraction
FROM (
    SELECT *, nullif(trim({code}), '') AS code
    FROM (SELECT DISTINCT COLUMNS('^raw_') FROM ({raw}))
) r LEFT JOIN known_codes k ON lower(r.code) = k.key AND family(lower(raw_kind)) = k.family
"""
# An ICD-9 category has three digits: 41.3 is 041.3 after a spreadsheet, and is not angina (413).
_RETYPED = r"""CASE WHEN lower(raw_kind) = 'diagnosis'
    AND regexp_full_match(raw_code, '\d\d?\.\d\d?')
    THEN repeat('0', 4 - strpos(raw_code, '.')) || raw_code ELSE nfc_normalize(raw_code) END"""
# A diagnosis that is mapped to a condition takes that condition's ICD codes, and keeps its own.
_SPELLINGS = r"""
CREATE OR REPLACE TEMP TABLE spellings AS
SELECT COLUMNS('^raw_'), kind,
    CASE WHEN kind = 'diagnosis' THEN coalesce(nullif(icd9, ''), tidy_code(m.code))
        WHEN m.name IS NOT NULL THEN m.name WHEN family(kind) > 2 THEN tidy_code(m.code)
        WHEN kind = 'medication' OR m.unit IS NULL THEN lower(m.code)
        ELSE lower(m.code) || ' [' || unit_key(m.unit) || ']' END AS code,
    CASE WHEN kind = 'diagnosis' THEN if(m.name IS NULL, code_system(raw_system), 'ICD9')
        WHEN family(kind) > 2 THEN code_system(raw_system) END AS system,
    joined([other FOR other IN list_distinct(
        [alias_of(split_part(each, ':', 1), regexp_extract(each, ':(.*)', 1))
            FOR each IN split(coalesce(raw_aliases, ''), '|')]
        || CASE WHEN kind = 'diagnosis' AND m.name IS NOT NULL
            THEN ['ICD10:' || icd10, alias_of(coalesce(raw_system,
                if(regexp_matches(m.code, '^(\d{6}|[A-Za-z]\d\d|\d{3}\.)'), '', 'LOCAL')), m.code)]
            WHEN raw_system IS NOT NULL THEN [alias_of(raw_system, m.code)] ELSE [] END
    ) IF m.name IS NOT NULL OR family(kind) IN (0, 2) OR other <> alias_of(raw_system, m.code)])
        AS aliases,
    kind IN ('vital', 'lab') AS measured, family(kind) > 0 AS coded,
    CASE WHEN measured AND coalesce(u.factor, v.factor) IS NULL AND NOT any_unit THEN m.unit
        END AS unit,
    m.code IS NULL AS no_code, fraction, coalesce(u.factor, v.factor, 1) AS factor,
    coalesce(u.shift, v.shift, 0) AS shift,
    coalesce(low, -1e30) AS low, coalesce(high, 1e30) AS high
FROM mapped m LEFT JOIN known_units u ON m.name = u.name AND m.unit = u.unit
    LEFT JOIN known_units v ON m.name = v.name AND m.second_unit = v.unit
"""
_LABELS = ("kind", "code", "system", "aliases", "unit")
_FAULTS = {
    "unknown patient": "patient IS NULL",
    "no time": '"time" IS NULL OR NOT isfinite("time")',
    "no code": "no_code",
    "unknown kind": "(measured OR coded) IS NOT TRUE",
    "no numeric value": "measured AND (amount IS NULL OR isnan(amount))",
    "unknown unit": "unit IS NOT NULL",
    "implausible value": "measured AND amount NOT BETWEEN low AND high",
}
_EVENTS = """
SELECT patient, "time", kind, code,
    CASE WHEN measured THEN try_cast(amount AS FLOAT) END AS "value", system, aliases{began},
    CASE {faults} END AS reason, unit
FROM (
    SELECT r.patient, r.time{began}, s.*,
        CASE WHEN fraction AND r.value > 1 THEN r.value / 100
            ELSE r.value * factor + shift END AS amount
    FROM ({raw}) r LEFT JOIN spellings s ON {same}
)
"""


class Standardised(NamedTuple):
    """The fields of the same names in `Records`."""

    events: pa.Table | Path
    discarded: pd.DataFrame


def standardise(
    connection: duckdb.DuckDBPyConnection,
    raw: str,
    vocabularies: Sequence[str],
    code_map: Mapping[str, str] | None = None,
    target: Path | None = None,
    typed: bool = False,
    numbers: str | None = None,
) -> Standardised:
    """Map codes, convert units, check ranges and normalise ICD codes, counting what is left out.

    Measurements take their catalogue name, kind and unit; one without a unit is taken to be in
    the catalogue's. Unmapped ones stay usable as ``code [unit]``, so units are never mixed.
    Medications become lower case, and other codes upper case without dots.

    Args:
        connection: Where ``raw`` runs; see `ehrprep.records.database`.
        raw: A query giving ``patient`` (number), ``time`` (days), ``kind``, ``code``, ``value``,
            ``unit`` and ``system``. It runs twice. ``kind`` may be NULL for a mapped measurement.
            It may also give ``source_unit``, which serves where ``unit`` is missing or unknown,
            and the ``aliases`` and ``began`` of `ehrprep.records.EVENTS`.
        vocabularies: The catalogue's columns in which to look codes up, ignoring case.
        code_map: Local codes, each mapped to a catalogue ``name`` or ``name@unit``.
        target: A Parquet file to stream into, which also keeps the discarded rows with their
            ``reason_type``. Without it the events stay in memory.
        typed: Whether the codes may have been through a keyboard or a spreadsheet.
        numbers: A table of ``patient_id`` and ``patient``, if ``raw`` gives the first instead.
    """
    lookups = {
        "catalogue_table": catalogue.table().reset_index(),
        "catalogue_codes": catalogue.codes(vocabularies, code_map or {}).reset_index(names="rank"),
    }
    for name, frame in lookups.items():
        connection.register(name, frame)
    connection.execute(_LOOKUPS)
    columns = connection.sql(raw).columns
    given = [*_REQUIRED, *(name for name in _OPTIONAL if name in columns)]
    began = ", began" if "began" in columns else ""
    texts = ", ".join(
        f"{name if name in given else 'NULL'}::TEXT AS raw_{name}"
        for name in (*_REQUIRED, *_OPTIONAL)
    )
    code = _RETYPED if typed else "raw_code"
    connection.execute(_MAPPED.format(raw=f"SELECT {texts} FROM ({raw})", code=code))
    if numbers:
        raw = f"FROM ({raw}) LEFT JOIN {numbers} USING (patient_id)"
    raw = _RAW.format(raw=raw, texts=texts, began=_BEGAN if began else "")
    connection.register("known_units", _conversions(connection))
    connection.execute(_SPELLINGS)
    same_spelling = " AND ".join(
        f"r.raw_{name} IS NOT DISTINCT FROM s.raw_{name}" for name in given
    )
    reason_type = _enumerate(connection) if target else "TEXT"
    faults = " ".join(f"WHEN {test} THEN '{name}'::{reason_type}" for name, test in _FAULTS.items())
    rows = connection.sql(_EVENTS.format(raw=raw, faults=faults, same=same_spelling, began=began))
    if target:
        rows.write_parquet(str(target))
        rows, events = connection.read_parquet(str(target)), target
    else:
        rows = connection.from_arrow(rows.to_arrow_table())
        events = rows.filter("reason IS NULL").select("* EXCLUDE (reason, unit)").to_arrow_table()
    discarded = rows.filter("reason IS NOT NULL").aggregate(
        "reason, code, unit, count(*) AS events"
    )
    return Standardised(events, discarded.order("reason, code, unit").df())


def _conversions(connection: duckdb.DuckDBPyConnection) -> pa.Table:
    """The ``factor`` and ``shift`` of each ``name`` and ``unit`` in ``mapped`` that has them."""
    pairs = connection.execute(
        """SELECT DISTINCT * FROM (SELECT name, unnest([unit, second_unit]) AS unit FROM mapped)
        WHERE name IS NOT NULL AND unit IS NOT NULL"""
    ).fetchall()
    rows = []
    for name, unit in pairs:
        if conversion := units.conversion(name, unit):
            rows.append({"name": name, "unit": unit, **conversion._asdict()})
    text, number = pa.string(), pa.float64()
    schema = pa.schema({"name": text, "unit": text, "factor": number, "shift": number})
    return pa.Table.from_pylist(rows, schema)


def _enumerate(connection: duckdb.DuckDBPyConnection) -> str:
    """Make the labels enumerations, which are quicker to write; return the reasons' type."""
    for label in _LABELS:
        values = f"SELECT {label} FROM spellings WHERE {label} IS NOT NULL UNION SELECT ''"
        connection.execute(f"CREATE OR REPLACE TEMP TYPE {label}_enum AS ENUM ({values})")
        connection.execute(f"ALTER TABLE spellings ALTER {label} TYPE {label}_enum")
    return f"ENUM {tuple(_FAULTS)}"


def standardise_frame(raw: pd.DataFrame, column: str) -> Standardised:
    """`standardise` for a built-in source: in memory, in catalogue units, and without aliases.

    Its codes are in the catalogue's ``column``. A patient of -1 is unknown.
    """
    columns = ["patient", "time", "kind", "code", "value", "unit", "system"]
    with database() as connection:
        connection.register("raw", raw.reindex(columns=columns))
        query = "SELECT * REPLACE (nullif(patient, -1) AS patient) FROM raw"
        events, discarded = standardise(connection, query, [column])
    assert isinstance(events, pa.Table)
    return Standardised(events.drop_columns("aliases"), discarded)
