"""Rows of a table that are not patients: notes, units and totals.

Each rule looks at one row and at the question. None looks at the row's position or at other rows,
so removing one patient never changes what becomes of another.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ehrprep.files.delimited import NOTE, column_name
from ehrprep.files.request import Request
from ehrprep.files.spellings import Cells

NOTE_LEFT_OUT = "this looks like a note (left out)"
_SUM = r"(?i)^(grand )?(totals?|sum):?$"
_TOTAL = rf"{_SUM}|^(mean|average):?$"
_UNIT = (
    r"(?i)^[(\[]?(years?|yrs?|months?|weeks?|days?|hours?|[cm]m|[km]?g|ml|mm ?hg|bpm|%|°[cf]"
    r"|([kmµμunpf]?(g|mol|eq|l)|i?u)/[\w/.²]+)[)\]]?$"
)
_YES_OR_NO = ("yes", "no", "y", "n", "true", "false", "t", "f")
# A larger status that the question does not name is a count of events, and no code.
_LARGEST_STATUS_CODE = 9


def not_patients(
    columns: Mapping[str, Cells], headings: Mapping[str, str], request: Request
) -> dict[str, np.ndarray]:
    """For each cause, a mask of the rows that it leaves out. Empty rows have the cause "".

    ``headings`` maps the key of each of the ``columns`` to its name in the file.
    """
    # Row names belong to their row. The other columns with no name are remarks beside the table.
    keys = [key for position, key in enumerate(headings) if headings[key] or position == 0]
    by_name = {column_name(headings[key]): columns[key] for key in keys if headings[key]}
    time = by_name.get(column_name(request.time or ""))
    status = by_name.get(column_name(request.status or ""))
    totals = _is_totals(columns[keys[0]], headings[keys[0]], status, request)

    # A row with a number or a known status is neither a note nor a row of units.
    unsure = np.flatnonzero(~totals)
    for key in keys:
        unsure = unsure[~np.isfinite(columns[key].number)[columns[key].spelling[unsure]]]
    if status:
        known = pa.array([*_YES_OR_NO, *map(str.lower, request.status_values)])
        is_known = pc.is_in(pc.utf8_lower(status.words), known).to_numpy(zero_copy_only=False)
        unsure = unsure[~is_known[status.spelling[unsure]]]

    def count(pattern: str) -> np.ndarray:
        return np.sum([columns[key].at(unsure).is_word(pattern) for key in keys], axis=0)

    empty, notes, units = np.zeros((3, len(totals)), bool)
    if len(unsure):
        words = count("")
        empty[unsure] = words == 0
        # With one predictor, a row may well hold nothing else.
        if not request.only_required or len(request.required) > 1:
            notes[unsure] = (words == 1) & (count(NOTE.pattern) == 1)
        units[unsure] = count(_UNIT) >= words.clip(1, 2)
        if time:
            units[unsure] |= time.at(unsure).is_word(_UNIT)
    return {
        "this looks like a row of totals (left out)": totals,
        "this looks like a row of units (left out)": units & ~notes,
        NOTE_LEFT_OUT: notes,
        "": empty,
    }


def may_hold_totals(first: Cells) -> bool:
    """Whether the ``first`` column has a word such as Total that does not look like a category.

    It does not if it is the only Total in its column, or the only word there of any kind.
    """
    if first.is_word(_SUM).sum() == 1:
        return True
    is_word = first.is_word()
    return bool(is_word.sum() == 1 < len(is_word) and first.is_word(_TOTAL).any())


def _is_totals(first: Cells, heading: str, status: Cells | None, request: Request) -> np.ndarray:
    """A mask of the rows that begin with a word such as Total that cannot be a category.

    It cannot if it stands for the patient's name, or if the row's status is a sum or a mean.
    """
    begins_with_total = first.is_word(_TOTAL)
    if not heading or request.is_id(heading) or not begins_with_total.any():
        return begins_with_total
    if status is None:
        return np.zeros_like(begins_with_total)
    number = status.numbers(status.number)
    named = pd.to_numeric(pd.Series(request.status_values, dtype=object), errors="coerce")
    is_no_code = (number % 1 > 0) | (number > _LARGEST_STATUS_CODE)
    return begins_with_total & is_no_code & ~np.isin(number, named)
