"""The steps that every format shares, from a reader's queries to `Records`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from ehrprep import catalogue
from ehrprep.catalogue.standardise import standardise
from ehrprep.files.tables import LoadedTable, TableFolder
from ehrprep.formats import demographics
from ehrprep.formats.conflicts import DATES, Histories, Timeline
from ehrprep.problems import Problem, Unreadable
from ehrprep.records import DAY_END, Care, Records
from ehrprep.sources.options import Options

MAX_PATIENTS = 10_000_000
VASOPRESSOR = "vasopressor"
# The events' codes without a unit or an answer, from the table that `standardise` leaves behind.
CODES_IN_USE = r"""SELECT tidy_code(regexp_replace(code::TEXT, '( \[|=).*', '')) FROM spellings"""

MACROS = f"""{demographics.MACROS}
CREATE MACRO year_of(days) AS year(DATE '1970-01-01' + floor(days)::INTEGER);
CREATE MACRO day_of(y, m, d) AS
    (try(make_date(y::INTEGER, m::INTEGER, d::INTEGER)) - DATE '1970-01-01')::DOUBLE;
CREATE MACRO flag(text) AS try_cast(regexp_replace(text, '[.,]0+$', '') AS BOOLEAN);
CREATE MACRO icu_type(text) AS CASE
    WHEN regexp_matches(text, '(?i)CSRU|CVICU|cardiac.surg') THEN 'cardiac_surgery'
    WHEN regexp_matches(text, '(?i)CCU|coronary') THEN 'coronary'
    WHEN regexp_matches(text, '(?i)MICU|medical') THEN 'medical'
    WHEN regexp_matches(text, '(?i)SICU|surgical') THEN 'surgical' END;
"""


@dataclass
class Folder(TableFolder):
    """A folder of records that is being read, with all the options that a format may need."""

    options: Options


@dataclass(frozen=True)
class Extract:
    """A folder's content as queries over its loaded tables. Each has a text ``patient_id``.

    Attributes:
        patients: ``sex``, ``birth``, and any other column of `Records.patients` but ``death``.
            Without ``period``, it is the year of first care.
        events: queries that give patient_id, time, kind, code, value, unit and system, in order.
            Any further columns, by name, reach `standardise` as they are.
        deaths: every record of a death, as ``time``; a patient may have several. An optional
            ``implied`` is true where the time is only that of a visit flagged as fatal.
        admissions: ``start``, ``end`` and ``died`` of stays in hospital, as for ``stays``. A date
            with no time of day is that day's end.
        followed_until_death: whether a death ends the follow-up of a patient with no last contact.
        observed: ``start`` and ``end`` of the periods in which a patient was followed.
        care: what mortality means in this format whatever its rows hold, if the format says.
        vocabularies: the catalogue's columns that hold this format's codes.
        stays: ``start``, ``end``, ``unit``, and ``died`` (NULL if only the date of death tells).
        interventions: ``start`` and ``end`` of vasopressor infusions.
        ancestors: ``ancestor`` and ``descendant`` concepts; this query has no patients.
        concept_names: ``SYSTEM:code`` and its name, likewise. It may use `CODES_IN_USE`.
        typed: whether people may have typed the codes, as `standardise` takes it.
        headings: the user's names for columns of ``patients``.
    """

    patients: str
    events: Sequence[str]
    vocabularies: Sequence[str]
    deaths: str
    stays: str | None = None
    interventions: str | None = None
    admissions: str | None = None
    followed_until_death: bool = False
    observed: str | None = None
    care: Care | None = None
    ancestors: str | None = None
    concept_names: str | None = None
    typed: bool = False
    headings: dict[str, str] = field(default_factory=dict)


def check_patients(table: LoadedTable, key: str) -> None:
    """Refuse a table of patients that is empty, too long, or lists someone twice."""
    count = table.folder.count(table.name)
    if count > MAX_PATIENTS:
        raise Unreadable([Problem(f"{table.name} is over the limit of {MAX_PATIENTS:,} patients")])
    if table.whole and not count:
        table.fail(Problem("the table has no rows", table.folder.label(next(iter(table.headers)))))
    table.refuse_repeats(key)


def codes_for(folder: Folder, vocabularies: Sequence[str], wanted: Collection[str]) -> list[str]:
    """Lower-case codes, the user's included, of the ``wanted`` catalogue names or kinds."""
    codes = catalogue.codes(vocabularies, folder.options.code_map)
    codes["code"] = codes.code.str.strip().str.lower()
    codes = codes.drop_duplicates("code", keep="last")
    kinds = codes.name.map(catalogue.table().kind)
    return codes.code[codes.name.isin(wanted) | kinds.isin(wanted)].tolist()


def register_local_codes(folder: Folder) -> None:
    """Create the view ``local``: each lower-case ``code`` of the map, its ``name`` and ``kind``."""
    names = {
        code.strip().lower(): name.partition("@")[0]
        for code, name in folder.options.code_map.items()
    }
    local = pd.DataFrame(names.items(), columns=["code", "name"])
    local["kind"] = local.name.map(catalogue.table().kind)
    folder.db.register("local", local.astype("string"))


def assemble(folder: Folder, extract: Extract, target: Path) -> Records:
    """Make `Records`: number the patients, standardise the events and settle conflicts.

    The events are streamed into the Parquet file ``target``.
    """
    folder.findings.stop_on_problems()
    db = folder.db
    db.execute(
        f"""CREATE TABLE people AS SELECT (row_number() OVER (ORDER BY patient_id) - 1)::INTEGER
        AS patient, * FROM ({extract.patients})"""
    )
    raw = " UNION ALL BY NAME ".join(
        f"""SELECT part.* REPLACE (code::TEXT AS code)
        FROM ({query}) AS part(patient_id, time, kind, code, value, unit, system)"""
        for query in extract.events
    )
    code_map = folder.options.code_map
    numbers = "(SELECT patient_id, patient FROM people)"
    events, discarded = standardise(
        db, raw, extract.vocabularies, code_map, target, extract.typed, numbers
    )
    histories = _histories(folder, extract)
    timeline = Timeline(db, target, len(histories.patients))
    bounds = histories.settle(timeline.span)
    impossible = timeline.leave_out(*bounds)
    patients = histories.patients
    if extract.followed_until_death:
        patients["last_contact"] = patients.last_contact.fillna(patients.death)
    if linked := folder.options.deaths_linked_until:
        patients["linked_until"] = (linked - date(1970, 1, 1)).days + DAY_END
    first_care = pd.Series(timeline.span(*bounds)[0])
    if histories.stays is not None:
        first_care.update(histories.stays.groupby("patient").start.min())
    _set_periods(folder, patients, first_care)
    if left_out := folder.findings.left_out | impossible:
        counts = pd.DataFrame(left_out.items(), columns=["reason", "events"])
        discarded = pd.concat([discarded, counts], ignore_index=True)
    return Records(
        "own",
        patients.rename(columns=extract.headings),
        events,
        _declared(folder, extract.vocabularies),
        stays=histories.stays,
        interventions=histories.interventions,
        observed=histories.observed,
        admissions=histories.admissions,
        ancestors=db.execute(extract.ancestors).df() if extract.ancestors else None,
        concept_names=_concept_names(folder, extract.concept_names),
        care=folder.options.care or extract.care or "visits",
        discarded=discarded,
        conflicts=histories.conflicts | impossible,
        unused=tuple(dict.fromkeys(folder.findings.unused)),
        skipped=tuple(folder.findings.skipped),
        lost=folder.findings.lost,
        notes=tuple(folder.findings.notes),
    )


def _concept_names(folder: Folder, query: str | None) -> dict[str, str]:
    """The query's names, each on one line. Of several for one code, the first in order stays."""
    if query is None:
        return {}
    names = folder.db.execute(
        rf"""SELECT code, min(trim(regexp_replace(name, '[\s[:cntrl:]]+', ' ', 'g')))
        FROM ({query}) AS entries(code, name)
        WHERE code IS NOT NULL AND trim(name) <> '' GROUP BY code ORDER BY code"""
    )
    return dict(names.fetchall())


def _histories(folder: Folder, extract: Extract) -> Histories:
    """Fetch the patients, their deaths and their intervals, with conflicts still unsettled."""
    patients = folder.db.execute("SELECT * EXCLUDE (patient) FROM people ORDER BY patient").df()
    for name in ("birth", *DATES):
        patients[name] = patients[name].astype(float) if name in patients else np.nan
    deaths = _numbered(folder, extract.deaths, "time IS NOT NULL").astype({"time": float})
    histories = Histories(patients, deaths.assign(implied=deaths.get("implied", False)))
    if extract.admissions:
        rows = _numbered(folder, extract.admissions, "start IS NOT NULL")
        histories.admissions = rows.astype({"start": float, "end": float, "died": "boolean"})
    histories.stays = _intervals(folder, histories, extract.stays, "ICU stays", open_ended=True)
    histories.interventions = _intervals(folder, histories, extract.interventions, "infusions")
    histories.observed = _intervals(folder, histories, extract.observed, "observation periods")
    if histories.stays is not None:
        histories.stays["died"] = histories.stays.died.astype("boolean")
    return histories


def _numbered(folder: Folder, query: str, condition: str = "true") -> pd.DataFrame:
    """The query's rows that meet the condition, with ``patient`` in place of ``patient_id``."""
    return folder.db.execute(
        f"""SELECT patient, found.* EXCLUDE (patient_id) FROM ({query}) AS found
        JOIN (SELECT patient_id, patient FROM people) USING (patient_id)
        WHERE {condition} ORDER BY ALL"""
    ).df()


def _intervals(
    folder: Folder, histories: Histories, query: str | None, what: str, open_ended: bool = False
) -> pd.DataFrame | None:
    """The query's sound rows. Only the lack of a query gives None, never the lack of rows."""
    if query is None:
        return None
    rows = _numbered(folder, query).astype({"start": float, "end": float})
    # An end with no time of day, on the day of the start, is not before it.
    rows["end"] += DAY_END * ((rows.end == np.floor(rows.start)) & (rows.end < rows.start))
    histories.count(f"{what} that end before they start", rows.end < rows.start)
    sound = (rows.start <= rows.end) | (rows.start.notna() & rows.end.isna() & open_ended)
    if unsound := int((~sound).sum()):
        folder.findings.left_out[f"{what} with a missing or impossible time"] = unsound
    return rows[sound].reset_index(drop=True)


def _set_periods(folder: Folder, patients: pd.DataFrame, first_care: pd.Series) -> None:
    """Give ``patients`` the year of first care as ``period``, unless the format gave one."""
    if folder.options.period_basis == "none":
        patients.drop(columns=["period", "period_end"], errors="ignore", inplace=True)
    elif "period" not in patients:
        years = pd.Series(np.floor(first_care.to_numpy(float)).astype("datetime64[D]")).dt.year
        shifted = years > date.today().year
        patients["period"] = years.mask(shifted)
        if shifted.any():
            folder.findings.notes.append(
                "Care that begins in the future is taken to have shifted years, and belongs to no "
                "period. If every patient's years are shifted, set period_basis to none."
            )


def _declared(folder: Folder, vocabularies: Sequence[str]) -> tuple[str, ...]:
    """Return the catalogue names that the user lists, or else all that the format can hold.

    They never depend on what these data happen to hold, so a private fit may use them.
    """
    all_names = catalogue.names()
    held = catalogue.names("mimic") if "mimic" in vocabularies else all_names
    mapped = [target.partition("@")[0] for target in folder.options.code_map.values()]
    chosen = {*(folder.options.variables or [*held, *mapped])}
    chosen |= {*catalogue.of_kind(all_names, catalogue.CODED)}
    return tuple(name for name in all_names if name in chosen)
