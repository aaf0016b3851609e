"""Names of columns and files that were probably meant for one that a reader looks for.

An optional column or table under another name would otherwise be passed over, and its absence
read as a fact: every weight in kilograms, nobody dead.
"""

import re
from collections.abc import Iterable

_WHEN = "(date|datetime|time|timestamp|day|dt|dttm|ts|on|at)"
_DEATH = "(death|died|dead|deceased|decease|expired|expiry|expire|mortality)"
_FLAG = "(flag|flg|ind|indicator|status|yn)"
_FOLLOW_UP = "(followup|fu|fup|observation|obs)"
_UNIT = "(units?|uom|unitsofmeasure(ment)?|unitofmeasure(ment)?)"
# Other names, in lower case and without separators. A table's own entry is "table.column".
_COLUMNS = {
    "patient_id": "(patient|subject|person|pat|pt)(id|no|number)?|id|mrn|pid",
    "birth_date": f"dob|born|({_WHEN}(of)?)?birth{_WHEN}?",
    "sex": "gender",
    "race": "race(name|group|category|ethnicity|eth)|patientrace",
    "death_date": f"dod(hosp|ssn)?|dthdtc?|vitalstatus"
    f"|(is|{_WHEN}(of)?)?{_DEATH}({_WHEN}|{_FLAG})?",
    "last_contact": f"({_WHEN}(of)?)?((last|latest|final)(known)?"
    f"(contact|seen|visit|alive|encounter|{_FOLLOW_UP})"
    f"|end(of)?{_FOLLOW_UP}|{_FOLLOW_UP}end|followeduntil){_WHEN}?"
    f"|(censor|censored|censoring|followup|losttofollowup){_WHEN}|{_WHEN}(of)?censor(ed|ing)?",
    "index_date": f"(index|baseline|cohortentry|cohortstart){_WHEN}|{_WHEN}(of)?(index|baseline)",
    "time": f"(event|chart)?{_WHEN}",
    "kind": "(event)?type|category",
    "value": "val|result|(result|lab|numeric|num|measurement)value|value(num|numeric|asnumber)",
    "numeric_value": "(numerical|num)?value|value(num|numeric|asnumber)",
    "unit": f"(value|result|lab|measure|measurement)?{_UNIT}(name|code|sourcevalue)?|ucum",
    "valueuom": f"(value)?{_UNIT}",
    "system": "(code|coding)(system|type|scheme)|vocab(ulary)?(id)?|terminology|icd(version|type)",
    "start": f"(start|begin|admit|admission|in){_WHEN}?",
    "end": f"(end|stop|discharge|disch|out){_WHEN}?",
    "stays.unit": "(first)?careunit|icu(type|unit)|unit(type|name)",
    "died": f"(is|icu|unit)?{_DEATH}(in(icu|unit|stay))?{_FLAG}?",
}
_TABLES = {
    "stays": "(icu|unit|intensivecare)(stays?|admissions?)|icu",
    "admissions": "(hospital|inpatient)(stays?|admissions?)|hospitali[sz]ations?",
    "icustays": "stays?",
    "interventions": "(vasopressor)?infusions?|(vaso)?pressors?",
}
_DATA_SUFFIXES = re.compile(
    r"(\.(csv|tsv|txt|tab|psv|dat|parquet|parq|pq|xls[xmb]?|ods|numbers|jsonl?|ndjson|xml|feather"
    r"|arrow|avro|orc|sas7bdat|xpt|sav|dta|rds|rda|rdata|pkl|pickle|h5|gz|bz2|xz|zst|zip|7z|tar))+$"
)
_ADDED_WORDS = re.compile(r"([\W_]*(v?\d+|copy|final|new|export|extract|data|table|all))+\W*$")


def columns(table: str, wanted: str, unused: Iterable[str]) -> list[str]:
    """Those of a table's ``unused`` columns that look like the absent column ``wanted``."""
    synonyms = _COLUMNS.get(f"{table}.{wanted}", _COLUMNS.get(wanted))
    return [name for name in unused if _resembles(name, wanted, synonyms)]


def is_table(wanted: str, name: str, is_folder: bool) -> bool:
    """Whether the unused file or folder ``name`` looks like the absent table ``wanted``."""
    stem, suffixes = _DATA_SUFFIXES.subn("", name.lower())
    stem = _ADDED_WORDS.sub("", stem) or stem
    return bool(suffixes or is_folder) and _resembles(stem, wanted, _TABLES.get(wanted))


def _resembles(name: str, wanted: str, synonyms: str | None) -> bool:
    """Whether ``name`` is ``wanted`` in another form, or matches the pattern ``synonyms``.

    The other forms are a plural, the same words in another order, and a typing error.
    """
    words = re.findall("[a-z0-9]+", name)
    wanted_words = re.findall("[a-z0-9]+", wanted)
    bare, target = "".join(words), "".join(wanted_words)
    without_note = re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name)  # as in "death date (dd/mm/yyyy)"
    for spelling in (bare, without_note):
        if spelling.removesuffix("s") == target.removesuffix("s"):
            return True
        if synonyms and re.fullmatch(synonyms, spelling):
            return True
    return _in_any_order(words) == _in_any_order(wanted_words) or _mistyped(bare, target)


def _in_any_order(words: list[str]) -> list[str]:
    return sorted(word for word in words if word != "of")


def _mistyped(name: str, target: str) -> bool:
    """Whether one letter was added, dropped, changed, or swapped with its neighbour.

    In a short name a changed letter makes another word, as race and rate, and does not count.
    """
    if len(name) == len(target):
        wrong = [i for i in range(len(name)) if name[i] != target[i]]
        swapped = len(wrong) == 2 and wrong[1] == wrong[0] + 1 and sorted(name) == sorted(target)
        return swapped or (len(wrong) == 1 and len(target) > 5 and not name.endswith("rate"))
    short, long = sorted((name, target), key=len)
    return len(target) > 4 and any(long[:i] + long[i + 1 :] == short for i in range(len(long)))
