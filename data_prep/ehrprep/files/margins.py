"""Rows of a table that are not patients: notes, units and totals.

Each rule looks at one row and at the question. None looks at the row's position or at other rows,
so removing one patient never changes what becomes of another.
"""

from collections.abc import Mapping

from ehrprep.files.delimited import NOTE, column_name
from ehrprep.files.request import Request
from ehrprep.files.scans import Scan
from ehrprep.problems import Problem

NOTE_LEFT_OUT = "this looks like a note (left out)"
_SUM = r"(?i)(grand )?(totals?|sum):?"
_TOTAL = rf"{_SUM}|(mean|average):?"
_UNIT = (
    r"(?i)[(\[]?(years?|yrs?|months?|weeks?|days?|hours?|[cm]m|[km]?g|ml|mm ?hg|bpm|%|°[cf]"
    r"|([kmµμunpf]?(g|mol|eq|l)|i?u)/[\w/.²]+)[)\]]?"
)
_YES_OR_NO = ("yes", "no", "y", "n", "true", "false", "t", "f")
# A larger status that the question does not name is a count of events, and no code.
_LARGEST_STATUS_CODE = 9


def leave_out(scan: Scan, headings: Mapping[str, str], request: Request) -> list[Problem]:
    """Mark the rows of ``scan`` that are not patients as void, and return a problem a kind.

    ``headings`` maps each column's key in SQL to its name in the file.
    """
    # Row names belong to their row. The other columns with no name are remarks beside the table.
    keys = [key for position, key in enumerate(headings) if headings[key] or position == 0]
    by_name = {column_name(headings[key]): key for key in keys if headings[key]}
    time = by_name.get(column_name(request.time or ""))
    status = by_name.get(column_name(request.status or ""))

    # A row with a number or a known status is neither a note nor a row of units.
    signs_of_patient = [
        f"isfinite({key}) OR isfinite({key}_2)" for key in keys if scan.columns[key].parsed
    ]
    if status:
        signs_of_patient.append(
            f"list_contains(getvariable('status_values'), lower({_words(scan, status)}))"
        )
    words = ", ".join(_words(scan, key) for key in keys)
    is_unit = f"regexp_full_match(word, '{_UNIT}')"
    time_is_unit = f"regexp_full_match({_words(scan, time)}, '{_UNIT}')" if time else "false"
    # With one predictor, a row may well hold nothing else.
    may_be_note = not request.only_required or len(request.required) > 1

    status_values = [*_YES_OR_NO, *map(str.lower, request.status_values)]
    scan.db.execute("SET VARIABLE status_values = ?", [status_values])
    scan.db.execute(
        f"""CREATE TABLE margins AS SELECT part, place, CASE
            WHEN totals THEN 'totals'
            WHEN words IS NULL THEN NULL
            WHEN len(words) = 0 THEN 'empty'
            WHEN len(words) = 1 AND {may_be_note} AND regexp_matches(words[1], '{NOTE.pattern}')
                THEN 'note'
            WHEN time_is_unit
                OR len(list_filter(words, lambda word: {is_unit})) >= least(2, len(words))
                THEN 'units'
            END AS kind
        FROM (SELECT part, rowid AS place, {time_is_unit} AS time_is_unit,
                {_is_totals(scan, headings, status, request)} AS totals,
                CASE WHEN ({" OR ".join(signs_of_patient) or "false"}) IS NOT TRUE
                    THEN list_filter([{words}], lambda word: word IS NOT NULL) END AS words
            FROM {scan.cells} WHERE NOT void)
        WHERE kind IS NOT NULL"""
    )
    causes = {
        "totals": "this looks like a row of totals (left out)",
        "units": "this looks like a row of units (left out)",
        "note": NOTE_LEFT_OUT,
    }
    problems = []
    for kind, cause in causes.items():
        problems += scan.problems(f"margins WHERE kind = '{kind}'", None, cause)
    scan.db.execute(
        f"UPDATE {scan.cells} SET void = true WHERE rowid IN (SELECT place FROM margins)"
    )
    return problems


def may_hold_totals(scan: Scan) -> bool:
    """Whether a kept row begins with a word such as Total that does not look like a category.

    It does not if it is the only Total in its column, or the only word there of any kind.
    """
    first = _words(scan, next(iter(scan.columns)))
    query = f"""SELECT count_if(regexp_full_match({first}, '{_SUM}')) = 1
        OR (count({first}) = 1 AND count(*) > 1 AND bool_or(regexp_full_match({first}, '{_TOTAL}')))
        FROM {scan.cells} WHERE NOT void"""
    return bool(scan.db.execute(query).fetchall()[0][0])


def _is_totals(
    scan: Scan, headings: Mapping[str, str], status: str | None, request: Request
) -> str:
    """SQL for whether a row begins with a word such as Total that cannot be a category.

    It cannot if it stands for the patient's name, or if the row's status is a sum or a mean.
    """
    first = next(iter(headings))
    begins_with_total = f"regexp_full_match({_words(scan, first)}, '{_TOTAL}')"
    if not headings[first] or request.is_id(headings[first]):
        return begins_with_total
    if status is None or not scan.columns[status].parsed:
        return "false"
    number = f"if(isnan({status}), {status}_2, {status})"
    named = "list_transform(getvariable('status_values'), lambda value: try_cast(value AS DOUBLE))"
    return f"""CASE WHEN isfinite({number}) AND ({number} % 1 <> 0
        OR {number} > {_LARGEST_STATUS_CODE})
        THEN {begins_with_total} AND NOT list_contains({named}, {number}) END"""


def _words(scan: Scan, key: str) -> str:
    """SQL for the cells of a column that are not numbers."""
    return f"{key}_words" if scan.columns[key].parsed else key
