"""Columns of ICD-9 and ICD-10 codes, as people type them: with or without dots and zeros."""

import re
from bisect import bisect
from typing import Any

import numpy as np
import pandas as pd

from ehrprep.cohorts.values import MISSING, UNKNOWN, coded, snake_case
from ehrprep.question import spelled

ICD9_CHAPTERS = (1, 140, 240, 280, 290, 320, 390, 460, 520, 580, 630, 680, 710, 740, 760, 780, 800)
"""The category with which each chapter of ICD-9 starts."""
CODE = r"\d{1,3}(\.\d\d?)?|\d{4,5}|[a-z]\d\d[a-z\d]?\.?[a-z\d]{0,4}"
"""What a code looks like, in lower case."""

_NAMED = re.compile(
    r"((primary|principal|main|secondary|other|admit|admitting|admission|discharge)_?)?"
    r"(icd_?(9|10)?_?(cm)?(_?(diag|diagnosis|dx))?|diag|diagnosis|dx)_?(code)?_?\d*"
)
_ICD9_LETTERS = re.compile(r"v\d\d|e[89]\d\d")
_MOSTLY = 0.9  # of the filled cells must look like codes
_FEW = 10  # distinct codes or fewer are an ordinary category
_LEAST_LETTERS = 4  # that start ICD-10 codes: centres may be numbered C01, C02 and so on
_LEAST_ROWS = 10  # for a code to be a level of its own


def has_their_name(name: str) -> bool:
    """Whether a column is named as columns of diagnosis codes are, such as ``diag_1``."""
    return bool(_NAMED.fullmatch(snake_case(name)))


def holds_codes(column: pd.Series) -> bool:
    """Whether a column holds many different codes, and its name or their letters say so."""
    is_named = has_their_name(str(column.name))
    if column.dtype.kind != "O" and not is_named:
        return False
    position, words = coded(column)
    counts = pd.Series(np.bincount(position[position >= 0], minlength=len(words)), words)
    counts = counts[counts.index.notna() & ~counts.index.isin(UNKNOWN)]
    if len(counts) <= _FEW:
        return False
    codes = counts[counts.index.str.fullmatch(CODE)]
    if codes.sum() < _MOSTLY * counts.sum():
        return False
    lettered = codes.index[codes.index.str.match("[a-z]")]
    if codes[lettered].sum() < codes.sum() / 2:
        of_icd9 = codes[codes.index.str.match(_ICD9_LETTERS)]
        return is_named or bool(of_icd9.sum() >= 3)
    return is_named or lettered.str[0].nunique() >= _LEAST_LETTERS


def lineage(cell: Any) -> tuple[str, ...]:
    """A code, its category of three characters, and its chapter; or nothing if it is no code.

    The code has no dot. A number has three digits before its dot, and no zeros at the end after it,
    since a spreadsheet drops those zeros: 38.90 is ``0389``, ``038`` and ``001-139``. A code with a
    letter has that letter's range for its chapter: I25.10 is ``i2510``, ``i25`` and ``i00-i99``.
    """
    text = spelled(cell).lower()
    if not re.fullmatch(CODE, text, re.ASCII):
        return ()
    head, _, tail = text.partition(".")
    if head[0].isalpha():
        return head + tail, head[:3], f"{head[0]}00-{head[0]}99"
    digits = head.zfill(3) + tail
    return digits[:3] + digits[3:].rstrip("0"), digits[:3], icd9_chapter(int(digits[:3]))


def icd9_chapter(category: int) -> str:
    """The range of the chapter in which a numeric category lies."""
    chapter = max(bisect(ICD9_CHAPTERS, category) - 1, 0)
    return f"{ICD9_CHAPTERS[chapter]:03}-{(*ICD9_CHAPTERS, 1000)[chapter + 1] - 1:03}"


def lineages(column: pd.Series) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Each cell's position among some lineages, and those. What is no code is a missing value."""
    position, cells = pd.factorize(column)
    return position, [*(lineage(cell) or (MISSING,) for cell in cells), (MISSING,)]


def common_levels(column: pd.Series, most: int) -> tuple[str, ...]:
    """At ``most`` so many levels, the commonest first.

    A rare code joins its category, and a rare category its chapter.
    """
    position, lines = lineages(column)
    rows = np.bincount(position % len(lines), minlength=len(lines))
    names = np.array([[line[min(depth, len(line) - 1)] for depth in range(3)] for line in lines])
    least = _LEAST_ROWS
    while True:
        level = names[:, 0]
        for depth in (1, 2):
            having = pd.Series(rows).groupby(level).transform("sum")
            level = np.where(having < least, names[:, depth], level)
        counts = pd.Series(rows).groupby(level).sum().loc[lambda it: it >= 3]
        if len(counts) <= most:
            return tuple(counts.sort_values(ascending=False, kind="stable").index)
        least = round(1.2 * least)
