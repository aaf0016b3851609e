"""How a private fit finds a table's columns of codes: diagnoses, and numbered categories.

The bins are chapters and small whole numbers. They are fixed beforehand, so no name needs a
threshold.
"""

from dataclasses import replace
from string import ascii_lowercase

import numpy as np
import pandas as pd

from ehrprep.cohorts import diagnoses, numbered
from ehrprep.cohorts.buckets import bucket, unnamed
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.values import MISSING, UNKNOWN, as_words
from ehrstudy.privacy import shares
from ehrstudy.privacy.sums import Sums

_OF_ICD9 = [diagnoses.icd9_chapter(first) for first in diagnoses.ICD9_CHAPTERS]
_OF_LETTERS = [f"{letter}00-{letter}99" for letter in ascii_lowercase]
_CHAPTERS = pd.Index([*_OF_ICD9, *_OF_LETTERS, MISSING, "no code"])
_CLEAR = 3.5  # deviations of the noise, which a level's count must exceed
_LEAST_CHAPTERS = 4
_ROOM = 60  # patients for each unit of noise, under which these counts could show nothing


def of_diagnoses(cells: dict[str, pd.Series], sums: Sums) -> dict[str, Predictor]:
    """Those of the columns that clearly hold ICD codes, with their common chapters as levels."""
    if not _has_room(len(cells), shares.DIAGNOSIS_CHAPTERS, sums):
        return {}
    bins = np.array([_chapter_of(column) for column in cells.values()])
    name = "chapters of diagnosis codes"
    counts, noise = sums.tally(name, bins, len(_CHAPTERS), shares.DIAGNOSIS_CHAPTERS)
    found = {}
    for name, histogram in zip(cells, counts, strict=True):
        common = pd.Series(histogram, _CHAPTERS).loc[lambda it: it > _CLEAR * noise]
        others, chapters = common.get("no code", 0), common.drop("no code", errors="ignore")
        letters = chapters.index.intersection(_OF_LETTERS)
        if chapters[letters].sum() > chapters.sum() / 2:
            is_sure = len(letters) >= _LEAST_CHAPTERS
        else:
            is_sure = "v00-v99" in letters
        is_varied = len(chapters.drop(MISSING, errors="ignore")) >= _LEAST_CHAPTERS
        if is_varied and others < sums.size / 10 and (is_sure or diagnoses.has_their_name(name)):
            found[name] = Predictor(name, tuple(chapters.index), diagnoses=True)
    return found


def of_numbered(
    numbers: dict[str, np.ndarray], label: np.ndarray, sums: Sums
) -> dict[str, Predictor]:
    """Those of the columns of small whole numbers whose order the ``label`` clearly ignores."""
    if not _has_room(len(numbers), shares.NUMBERED_CATEGORIES, sums):
        return {}
    values = np.array(list(numbers.values()))
    bins = np.where(numbered.is_small(values), 2 * np.nan_to_num(values) + label, -1).astype(int)
    name, width = "outcome by each small whole number", 2 * (numbered.LARGEST + 1)
    counts, noise = sums.tally(name, bins, width, shares.NUMBERED_CATEGORIES)
    found = {}
    for name, histogram in zip(numbers, counts, strict=True):
        rows, events = histogram[0::2] + histogram[1::2], histogram[1::2]
        is_common = rows > _CLEAR * np.sqrt(2) * noise
        if numbered.is_unordered(rows * is_common, events * is_common, noise):
            levels = tuple(map(str, np.flatnonzero(is_common)))
            found[name] = Predictor(name, levels, numbered=True)
    return found


def with_numbers_named(category: Predictor) -> Predictor:
    """A category of which some levels are numbers, with a small number for each of its buckets."""
    levels = category.levels or ()
    if not any(level.isdigit() for level in levels):
        return category
    in_bucket: dict[str, list[str]] = {}
    for number in map(str, range(numbered.LARGEST + 1)):
        in_bucket.setdefault(unnamed(bucket(number)), []).append(number)
    named = (it[0] if len(it := in_bucket.get(level, [])) == 1 else level for level in levels)
    return replace(category, levels=tuple(dict.fromkeys(named)), numbered=True)


def _has_room(columns: int, share: float, sums: Sums) -> bool:
    return bool(columns and sums.size > _ROOM * sums.noise(share) * np.sqrt(columns))


def _chapter_of(column: pd.Series) -> np.ndarray:
    position, lineages = diagnoses.lineages(column)
    chapter = _CHAPTERS.get_indexer([lineage[-1] for lineage in lineages])[position]
    words = as_words(column)
    is_other = (chapter == _CHAPTERS.get_loc(MISSING)) & words.notna() & ~words.isin(UNKNOWN)
    return np.where(is_other, _CHAPTERS.get_loc("no code"), chapter)
