"""Which recorded codes are the outcome, and which feature each code feeds."""

import difflib
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ehrprep import catalogue
from ehrprep.errors import DataError
from ehrprep.follow_up import day_start
from ehrprep.question import WORDS
from ehrprep.records import Records
from ehrprep.splits import MIN_EVENTS

# Myocardial infarction, coronary insufficiency and angina: the survival paper's three ICD-9
# codes, and their ICD-10 counterparts. ICD-10-CM files angina with coronary disease under I25.
CHD = ("410", "411", "413", "I20", "I21", "I22", "I24", "I25.11", "I25.7")
# The SQL condition that joins each of the events e to its one row f of `recorded`.
MATCHES = """e.kind = f.event_kind AND e.code = f.code AND coalesce(e.system, '') = f.system
    AND coalesce(e.aliases, '') = f.aliases"""
# The spellings of coding systems, in upper case. Any other system goes by its own name.
SYSTEMS = {
    "ICD9": r"(ICD)?[-_ ]?9[-_ ]?(CM)?|.*/ICD-9-CM",
    "ICD10": r"(ICD|CIM)?[-_ ]?10[-_ ]?(CM|GM|AM|CA|CN)?|.*/ICD-10(-CM)?",
    "SNOMED": r"SNOMED[-_ ]?(CT)?(_US)?|SCT|.*SNOMED\.INFO/SCT",
}
# The system of an alias that names what a patient had at an unknown, earlier time. It is followed
# by the code with its own system: HISTORY:SNOMED:22298006.
HISTORY = "HISTORY"
# Codes that themselves mean a history, each with the SNOMED code of what the patient had.
_HISTORY_CODES = {
    "22298006": ("ICD9:412", "ICD10:I252", "SNOMED:1755008", "SNOMED:399211009", "OMOP:4163874"),
    "410429000": ("ICD9:V1253", "ICD10:Z8674", "SNOMED:429007001", "OMOP:4324181"),
    "230690007": ("SNOMED:275526006",),
}
_KEY = ("kind", "code", "system", "aliases")
_ICD = r"\d{1,5}|[A-Z](\d[0-9A-Z]{0,5})?"
_SNOMED = r"\d{6,18}"
_SERIAL = ("SNOMED", "OMOP", "RXNORM", "LOINC")  # serial numbers, of which a prefix means nothing
_BILLING = {"ICD9PROC": "ICD9", "ICD10PCS": "ICD10"}  # OMOP's names for ICD's procedures
_BY_CODE = ("diagnosis", *catalogue.UNLISTED)  # kinds of event that have a code, and not a name
_LOOK_LIKE_DIGITS = str.maketrans("oil", "011")
_MAX_SUGGESTIONS = 3  # offered in place of each code that matches nothing


def recorded(records: Records) -> pd.DataFrame:
    """Every distinct ``kind``, ``code``, ``system`` and ``aliases`` ("" if none) of the events.

    ``event_kind`` is the kind once more, for `MATCHES`, since `features` changes the other.
    """
    return records.query(
        """SELECT DISTINCT kind, code, coalesce(system, '') AS system,
        coalesce(aliases, '') AS aliases, kind AS event_kind FROM events ORDER BY ALL"""
    )


def _split(text: str) -> tuple[str, str]:
    """The system ("" if none) and the code of ``SYSTEM:code``, spelled as the events spell them."""
    system, _, code = (part.strip() for part in text.upper().rpartition(":"))
    system = next((name for name, form in SYSTEMS.items() if re.fullmatch(form, system)), system)
    return system, code.replace(".", "")


def _with_system(system: str, code: str) -> tuple[str, str]:
    """A system and code. If no system is stated, it is that which the code names or resembles."""
    if system:
        return system, code
    if ":" in code[:-1]:
        return _split(code)
    shapes = (("ICD", _ICD), ("SNOMED", _SNOMED))
    return next((name for name, shape in shapes if re.fullmatch(shape, code)), ""), code


def _aliases(text: str) -> list[tuple[str, str]]:
    return [(alias.partition(":")[0], alias.partition(":")[2]) for alias in catalogue.entries(text)]


def _every_code(distinct: pd.DataFrame) -> pd.DataFrame:
    """Each ``kind``, ``system`` and ``code`` of each row of `recorded`, indexed by that row.

    A SNOMED code of the catalogue brings its ICD codes, in the revisions that the row lacks. Those
    are ``implied``. The names of drugs and measurements are not codes.
    """
    rows = distinct.reindex(columns=_KEY).astype("string").fillna("")
    equivalents = catalogue.icd_equivalents()
    codes = []
    for row, kind, code, system, aliases in rows.itertuples():
        written = _aliases(aliases)
        if kind in _BY_CODE or ":" in code:
            written.insert(0, (system, code))
        stated = [_with_system(*pair) for pair in written]
        stated = [(system, code) for system, code in stated if system != HISTORY]
        codes += [(row, kind, system, code, False) for system, code in stated]

        systems = {_revision(code) if system == "ICD" else system for system, code in stated}
        snomed = [code for system, code in stated if system == "SNOMED"]
        implied = [icd for code in snomed for icd in equivalents.get(code, ())]
        codes += [
            (row, kind, _revision(icd), icd, True)
            for icd in implied
            if _revision(icd) not in systems
        ]
    columns = ["row", "kind", "system", "code", "implied"]
    return pd.DataFrame(codes, columns=columns, dtype=object).set_index("row")


def _revision(icd: str) -> str:
    return "ICD9" if icd[:1].isdigit() else "ICD10"


def _icd_revision(system: str, code: str) -> str | None:
    """The revision of ICD to which a code belongs, if it does to one."""
    if system == "ICD" or (not system and re.fullmatch(_ICD, code)):
        return _revision(code)
    return system if system in ("ICD9", "ICD10") else None


def _matching(codes: pd.DataFrame, wanted: str) -> pd.Index:
    """The rows whose `_every_code` holds the code ``wanted``, as `occurrences` defines it."""
    kind, _, rest = wanted.partition(":")
    kind = kind.strip().lower()
    system, code = _split(rest if kind in catalogue.UNLISTED else wanted)
    codes = codes[codes.code.str.startswith(code)]
    within = (codes.system == system) | ((not system) & (codes.system != "OMOP"))
    if kind in catalogue.UNLISTED:
        within = (within | (codes.system.map(_BILLING) == system)) & (codes.kind == kind)
    elif system in ("ICD9", "ICD10"):
        within |= (codes.system == "ICD") & (codes.code.map(_revision) == system)
    elif _icd_revision(system, code):
        within = codes.system.isin(["ICD", "ICD9", "ICD10"])
    if kind not in catalogue.UNLISTED and system in ("", "ICD", "ICD9", "ICD10"):
        within &= codes.kind == "diagnosis"
    whole = (codes.code == code) | ~codes.system.isin(_SERIAL)
    return codes.index[within & whole]


def _drugs(distinct: pd.DataFrame, names: Sequence[str]) -> pd.Index:
    """The rows of the drugs in whose name a word begins with one of the ``names``."""
    drugs = distinct.code[distinct.kind == "medication"].astype(object)
    pattern = rf"(?<![a-z])(?:{'|'.join(map(re.escape, names))})"
    return drugs.index[drugs.str.contains(pattern) & bool(names)]


def _rows_with_code(
    distinct: pd.DataFrame, codes: pd.DataFrame, wanted: str, ancestors: pd.DataFrame | None = None
) -> np.ndarray:
    """Which rows of `recorded` have the code ``wanted``, in any of the forms of `occurrences`."""
    name = wanted.strip().lower()
    entries = catalogue.table()
    form, _, rest = (part.strip() for part in name.partition(":"))
    if name in entries.index:
        kind, prefixes = entries.kind[name], catalogue.entries(entries.prefixes[name])
        if kind == "diagnosis":
            rows = [row for prefix in prefixes for row in _matching(codes, prefix)]
            return distinct.index.isin(rows)
        by_name = ((distinct.code == name) & (distinct.kind == kind)).to_numpy(bool)
        return np.asarray(by_name | distinct.index.isin(_drugs(distinct, prefixes)))
    if form == "drug" and rest:
        return distinct.index.isin(_drugs(distinct, [rest]))
    if form == "omop" and rest.isdecimal() and ancestors is not None:
        family = {rest, *map(str, ancestors.descendant[ancestors.ancestor == int(rest)])}
        return distinct.index.isin(codes.index[(codes.system == "OMOP") & codes.code.isin(family)])
    return distinct.index.isin(_matching(codes, wanted))


def diagnosed(distinct: pd.DataFrame, prefixes: Sequence[str]) -> pd.Series:
    """Which rows of `recorded` are diagnoses with one of the codes of `occurrences`."""
    diagnoses = distinct.kind == "diagnosis"
    codes = _every_code(distinct[diagnoses])
    masks = [_rows_with_code(distinct, codes, prefix) for prefix in prefixes]
    return diagnoses & np.any(masks, axis=0)


def occurrences(records: Records, codes: Sequence[str], strict: bool = False) -> pd.DataFrame:
    """The ``patient``, ``start`` and ``time`` (when it was known) of each event with such a code.

    An event has its own code and its aliases. Case and dots are ignored. A code is one of:

    - An ICD prefix, which matches diagnoses only: 410 is neither the procedure 4101 nor SNOMED's
      410620009, a well-child visit.
    - ``SYSTEM:prefix``. Codes of SNOMED, RxNorm and LOINC match only in full.
    - ``OMOP:concept_id``, with its descendants.
    - ``procedure:`` or ``observation:`` and then a prefix, with or without its system.
    - ``drug:name``, the start of any word in a drug's name.
    - A catalogue name: a condition, a class of drugs, or a variable's being measured.

    Raises:
        DataError: If rows that may have such a code were left out as unreadable. With ``strict``,
            also if a code matches nothing, unless it is of an ICD revision that the records never
            use and another code matches.
    """
    query = "SELECT patient, coalesce(began, time) AS start, time FROM {} ORDER BY ALL"
    return _query_matches(records, codes, strict, query)


def first_diagnosis(records: Records, codes: Sequence[str], strict: bool = False) -> np.ndarray:
    """When each patient's first of the `occurrences` was known; NaN if there is none."""
    query = "SELECT patient, min(time) AS time FROM {} GROUP BY ALL"
    first = _query_matches(records, codes, strict, query)
    return first.set_index("patient").time.reindex(records.patients.index).to_numpy(float)


def first_history(records: Records, codes: Sequence[str]) -> np.ndarray:
    """When each patient was first said to have a history of one of the codes; NaN if never.

    A history shows that something happened before it was recorded, but not when, so it is none of
    the `occurrences`. One that has only a date counts from the start of that day.
    """
    distinct = recorded(records)
    subjects = _history_subjects(distinct)
    subject_codes = _every_code(subjects)
    matches = np.zeros(len(subjects), bool)
    for code in codes:
        matches |= _rows_with_code(subjects, subject_codes, code, records.ancestors)
    if not matches.any():
        return np.full(len(records.patients), np.nan)
    histories = distinct.loc[subjects.history_row[matches].unique()]
    with records.connect() as connection:
        connection.register("f", histories.astype("string"))
        first = connection.sql(
            f"""SELECT patient, min(coalesce(began, time)) AS time
            FROM events e JOIN f ON {MATCHES} GROUP BY patient"""
        ).df()
    return day_start(
        first.set_index("patient").time.reindex(records.patients.index).to_numpy(float)
    )


def _history_subjects(distinct: pd.DataFrame) -> pd.DataFrame:
    """What the histories among the rows of `recorded` say that the patient had.

    Each subject is a row like those of `recorded`, with the ``history_row`` that it came from.
    """
    subjects = []
    for row, aliases in distinct.aliases[distinct.aliases.str.contains(f"{HISTORY}:")].items():
        marked = [code for system, code in _aliases(aliases) if system == HISTORY]
        for system, code in (_with_system(*_split(subject)) for subject in marked):
            if system == "DRUG":
                subjects.append((row, "medication", code.lower(), ""))
                continue
            subjects.append((row, "diagnosis", code, system))
            if not _icd_revision(system, code):  # SNOMED, for one, has procedures too
                subjects.append((row, "procedure", code, system))
    # An observation with an answer, which may be "no", is a history only if its reader marked it.
    unanswered = distinct[distinct.kind.isin(_BY_CODE) & ~distinct.code.str.contains("=")]
    codes = _every_code(unanswered)
    for subject, history_codes in _HISTORY_CODES.items():
        for system, code in map(_split, history_codes):
            systems = [system, "ICD"] if system.startswith("ICD") else [system]
            matching = codes[(codes.code == code) & codes.system.isin(systems)]
            rows = matching.index[matching.kind != "procedure"]
            subjects += [(row, "diagnosis", subject, "SNOMED") for row in rows]
    columns = ["history_row", "kind", "code", "system"]
    return pd.DataFrame(subjects, columns=columns, dtype=object).assign(aliases="")


def _query_matches(
    records: Records, wanted: Sequence[str], strict: bool, query: str
) -> pd.DataFrame:
    """The result of a ``query`` over the events that have one of the codes ``wanted``."""
    distinct = recorded(records)
    codes = _every_code(distinct)
    masks = {code: _rows_with_code(distinct, codes, code, records.ancestors) for code in wanted}
    matching = distinct[np.any([np.zeros(len(distinct), bool), *masks.values()], axis=0)]
    _refuse_lost(records, {*matching.kind, *map(_kind_named, wanted)})
    absent = [code for code, mask in masks.items() if not mask.any()]
    if strict and absent:
        if not matching.empty:  # A code of an ICD revision that is never used is then excused.
            stated = codes[(codes.kind == "diagnosis") & ~codes.implied.astype(bool)]
            revisions = {None, *map(_icd_revision, stated.system, stated.code)}
            absent = [code for code in absent if _icd_revision(*_split(code)) in revisions]
        if absent:
            raise _no_match(absent, _common_codes(records, distinct, codes), records.concept_names)
    with records.connect() as connection:
        connection.register("f", matching.astype("string"))
        return connection.sql(query.format(f"events e JOIN f ON {MATCHES}")).df()


def _kind_named(wanted: str) -> str:
    """The kind of event that a code is about, if its form tells."""
    form = wanted.partition(":")[0].strip().lower()
    forms = {"drug": "medication", "rxnorm": "medication", "loinc": "lab"}
    return str(catalogue.table().kind.get(form, forms.get(form, form)))


def _refuse_lost(records: Records, kinds: set[str]) -> None:
    """Raise `DataError` if events of these ``kinds`` were left out as unreadable."""
    kinds = {"lab" if kind in catalogue.MEASURED else kind for kind in kinds}
    if lost := [str(problem) for kind in sorted(kinds) for problem in records.lost.get(kind, ())]:
        cause = "Rows that cannot be read may hold the question's events. Correct or remove them:"
        raise DataError("\n- ".join([cause, *lost]))


def _common_codes(records: Records, distinct: pd.DataFrame, codes: pd.DataFrame) -> list[str]:
    """The codes that enough patients have to be named, as a question would write them."""
    drugs = distinct.code[distinct.kind == "medication"]
    stated = codes[~codes.implied.astype(bool)]
    written = [
        f"{system}:{code}"
        if system in _SERIAL
        else _feature_name(kind, "" if system == "ICD" else system, code)
        for kind, system, code in zip(stated.kind, stated.system, stated.code, strict=True)
    ]
    rows = distinct.loc[[*stated.index, *drugs.index]]
    rows = rows.assign(written=[*written, *(f"drug:{name}" for name in drugs)])
    with records.connect() as connection:
        connection.register("f", rows.astype("string"))
        common = connection.sql(
            f"""SELECT written FROM events e JOIN f ON {MATCHES} GROUP BY written
            HAVING count(DISTINCT patient) >= {MIN_EVENTS} ORDER BY written"""
        ).fetchall()
    return [code for (code,) in common]


def features(distinct: pd.DataFrame, declared: Sequence[str], kinds: Sequence[str]) -> pd.DataFrame:
    """The rows of `recorded` of the given kinds, with the ``name`` of the feature each feeds.

    A code that belongs to declared conditions or drug classes feeds those, with a row for each.
    Any other event feeds one feature, that of its own code, whatever its aliases. Procedures and
    observations count as diagnoses, and their names begin with what they are.
    """
    distinct = distinct[distinct.kind.isin([*kinds, *(_BY_CODE if "diagnosis" in kinds else ())])]
    codes = _every_code(distinct[distinct.kind == "diagnosis"])
    groups = [
        distinct[_rows_with_code(distinct, codes, name)].assign(name=name)
        for name in catalogue.of_kind(declared, [kind for kind in kinds if kind in catalogue.CODED])
    ]
    rest = distinct.drop(index=[row for group in groups for row in group.index])
    names = pd.Series(map(_feature_name, rest.kind, rest.system, rest.code), rest.index, object)
    rest = rest.assign(name=names, kind=rest.kind.mask(rest.kind.isin(_BY_CODE), "diagnosis"))
    return pd.concat([*groups, rest], ignore_index=True)


def _feature_name(kind: str, system: str, code: str) -> str:
    name = code if system in ("", "ICD9", "ICD10", *_BILLING) else f"{system}:{code}"
    return f"{kind}:{name}" if kind in catalogue.UNLISTED else name


def columns(
    named_rows: pd.DataFrame, declared: Sequence[str], kinds: Sequence[str]
) -> pd.DataFrame:
    """A model's columns (``name``, ``kind``, ``declared``) for the `features` in ``named_rows``.

    The declared names come first, whether or not anyone has them, so that their positions do not
    depend on the data.
    """
    names = catalogue.of_kind(declared, kinds)
    first = pd.DataFrame({"name": names, "kind": catalogue.table().kind[names].to_numpy()})
    rest = named_rows.loc[~named_rows.name.isin(names), ["name", "kind"]].drop_duplicates("name")
    both = pd.concat([first, rest.sort_values("name")], ignore_index=True)
    return both.assign(declared=both.index < len(names))


def numbered(named_rows: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Those `features` that are among ``names``, with their position there as ``feature``.

    Where a model lacks a code but has one of its aliases, the event feeds that.
    """
    position = {name: number for number, name in enumerate(names)}
    grouped = set(catalogue.names())

    def number(name: str, kind: str, aliases: str) -> int:
        by_name = name in grouped or kind not in _BY_CODE
        others = [] if by_name else [_feature_name(kind, *alias) for alias in _aliases(aliases)]
        for candidate in (name, *others):
            if candidate in position:
                return position[candidate]
        return -1

    numbers = map(number, named_rows.name, named_rows.event_kind, named_rows.aliases)
    named_rows = named_rows.assign(feature=np.fromiter(numbers, np.int32, len(named_rows)))
    as_text = dict.fromkeys((*_KEY, "event_kind"), "string")
    return named_rows[named_rows.feature >= 0].astype(as_text)


def _no_match(absent: Sequence[str], common: Sequence[str], names: Mapping[str, str]) -> DataError:
    """The error for the ``absent`` codes, each with the nearest codes, catalogue names and words.

    Only the ``common`` codes of the records are offered, by their spelling or by their ``names``.
    """
    offers: dict[str, list[str]] = {}
    for code in (*sorted(WORDS), *catalogue.names(), *common):
        name = names.get(code)
        bare = code.partition(":")[2] if code.startswith(("drug:", "procedure:")) else None
        for spelling in filter(None, (code, bare, name)):
            offers.setdefault(spelling.lower(), []).append(f"{code} ({name})" if name else code)
    sentences = []
    for code in absent:
        typed = code.strip().lower().replace(".", "")
        as_digits = typed[:1] + typed[1:].translate(_LOOK_LIKE_DIGITS)
        close = [it for it in offers if as_digits != typed and it.startswith(as_digits)]
        close += difflib.get_close_matches(typed, offers, _MAX_SUGGESTIONS)
        if len(typed) > 3:  # A shorter text is part of too many names.
            close += sorted((spelling for spelling in offers if typed in spelling), key=len)
        suggestions = [offer for spelling in close for offer in offers[spelling] if offer != code]
        hint = ", ".join(list(dict.fromkeys(suggestions))[:_MAX_SUGGESTIONS])
        sentences.append(f"The code {code} matches nothing in these records.")
        if hint:
            sentences.append(f"The nearest: {hint}.")
    return DataError(" ".join(sentences))
