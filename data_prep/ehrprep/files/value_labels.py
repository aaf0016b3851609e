"""What becomes of the codes in a column that has value labels.

Every choice is made from the labels and the question, never from the cells, so no patient changes
how another is read. A private fit relies on that.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from ehrprep.files.delimited import column_name
from ehrprep.files.request import Request
from ehrprep.files.typed import Labels, TypedTable
from ehrprep.question import spelled

_SAYS_MISSING = re.compile(
    r"(.* )?(unknown|missing)|unk|n/?a|dk|(don.?t|do not) know|refused|declined|no (answer|data)"
    r"|not (known|recorded|reported|stated|specified|available|applicable|assessed|asked|done"
    r"|measured|ascertained)|inapplicable|unavailable|unspecified"
)
_WELL = r"alive|living|surviv(ed|or|ing)|censor"
_SAYS_NO_EVENT = re.compile(
    rf"(still )?({_WELL}|no\b(?! longer)|not\b(?! ({_WELL}))).*|.*\b(free|absent)|none"
)
_SAYS_EVENT = re.compile(r"(dead|death|died|deceased|expired|event|fail(ed|ure)|relapsed?)")
_YES_OR_NO = {"yes", "y", "true", "1", "no", "n", "false", "0"}
# Codes that surveys keep for answers that are not measurements, such as -1, 88, 98 and 997.
_RESERVED_CODE = re.compile(r"-.*|9+[4-9]|6{3,}|7{2,}|8{2,}")

_AS_WORDS = "Value labels are read in place of the codes in {}."
_AS_NUMBERS = (
    "Numbers are kept in {}, where the value labels seem to describe only some of the values. "
    "To read such a column as a category, say so in schema."
)
_AS_MISSING = "Codes that are labelled as unknown or missing are read as missing values in {}."
_STATUS_AS_CODES = "The status is read by its codes, not by its value labels, in {}."
_STATUS_AS_NAMED = "Each status is read by its code or by its value label, as it is named, in {}."


def apply(stored: TypedTable, request: Request) -> tuple[pa.Table, list[str]]:
    """Return the table with its value labels applied, and sentences that say what was done."""
    table = stored.table
    columns_by_sentence = defaultdict(list)
    numeric = {column_name(name) for name in (request.time, *request.optional) if name}
    for name, given in stored.labels.items():
        labels = {code: label.strip() for code, label in given.items() if label.strip()}
        if not labels or request.is_id(name):
            continue
        if column_name(name) == column_name(request.status or ""):
            words, missing, sentence = _for_status(labels, request.status_values)
        elif column_name(name) not in numeric and _is_category(labels):
            words, missing, sentence = labels, [], _AS_WORDS
        else:
            words, missing, sentence = {}, _unknown_codes(labels), _AS_NUMBERS
        position = table.column_names.index(name)
        table = table.set_column(position, name, _recoded(table[name], words, missing))
        if request.uses(name):
            columns_by_sentence[sentence].append(name)
            if missing:
                columns_by_sentence[_AS_MISSING].append(name)
    return table, [
        sentence.format(f"the column{'s' if len(names) > 1 else ''} {', '.join(names)}")
        for sentence, names in columns_by_sentence.items()
    ]


def _unknown_codes(labels: Labels) -> list[float | str]:
    return [code for code, label in labels.items() if _SAYS_MISSING.fullmatch(label.lower())]


def _is_category(labels: Labels) -> bool:
    """Whether the labels name a column's values, rather than special codes or a scale's ends.

    That takes three ordinary codes, or two that are consecutive. Labelled text is a category.
    """
    if any(isinstance(code, str) for code in labels):
        return True
    known = labels.keys() - _unknown_codes(labels)
    codes = [float(code) for code in known if not _RESERVED_CODE.fullmatch(spelled(code))]
    return len(codes) > 2 or (len(codes) == 2 and abs(codes[0] - codes[1]) == 1)


def _for_status(labels: Labels, values: Collection[str]) -> tuple[Labels, list[float | str], str]:
    """Spell each status as the question does, whose ``values`` may be labels or codes.

    Return the labels to apply, the codes that are missing values, and the sentence that says so.
    A value that is the label of one code and also another code is taken for the label.
    """
    words = {code: _as_named(label) for code, label in labels.items()}
    named = set(map(_as_named, values))
    by_label = {code for code in labels if words[code] in named}
    by_code = {code for code in labels if _as_named(code) in named - set(words.values())}
    missing = [code for code in _unknown_codes(labels) if code not in by_label | by_code]
    known = [code for code in labels if code not in missing]

    if by_code and not by_label:
        as_codes = set(known)
    elif _is_event_indicator({_as_named(code): words[code] for code in known}):
        # Where no outcome is named, the event must be spelled 1.
        unnamed = set(known) - by_label
        as_codes = by_code | {code for code in unnamed if not by_label or _as_named(code) == "1"}
    else:
        as_codes = by_code
    applied = {code: labels[code] for code in known if code not in as_codes}
    if not applied:
        return applied, missing, _STATUS_AS_CODES
    return applied, missing, _STATUS_AS_NAMED if as_codes else _AS_WORDS


def _is_event_indicator(words: Mapping[str, str]) -> bool:
    """Whether the codes are 0 and 1, and their labels neither replace nor contradict that."""
    are_yes_or_no = len(words) == 2 and set(words.values()) <= _YES_OR_NO
    is_reversed = _SAYS_NO_EVENT.fullmatch(words.get("1", "")) or _SAYS_EVENT.fullmatch(
        words.get("0", "")
    )
    return words.keys() <= {"0", "1"} and not (are_yes_or_no or is_reversed)


def _as_named(value: float | str) -> str:
    """A code or a label in lower case, with one spelling for each number."""
    try:
        return spelled(float(value))
    except ValueError:
        return spelled(value).lower()


def _recoded(column: pa.ChunkedArray, words: Labels, missing: list[float | str]) -> pa.Array:
    """With any ``words``, the column becomes text, in which a code with no label is its digits."""
    cells = column.to_pandas()
    cells = cells.mask(cells.isin(missing))
    if not words:
        return pa.array(cells, column.type, from_pandas=True)
    position, codes = pd.factorize(cells)
    spellings = np.array([*(words.get(code) or spelled(code) for code in codes), None], object)
    return pa.array(spellings[position], pa.large_string())
