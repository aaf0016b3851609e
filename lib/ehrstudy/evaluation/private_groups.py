"""The groups of a private evaluation, whose names and limits have noise added."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ehrprep.cohorts import predictors
from ehrprep.cohorts.cohort import Cohort
from ehrprep.cohorts.design import Outside
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.values import MISSING
from ehrstudy.privacy import shares
from ehrstudy.privacy.quantiles import Guess, locate
from ehrstudy.privacy.sums import Sums, one_hot

OTHER = "(other)"  # the group of the rows whose level has no group of its own
MOST_LEVELS = 30


class Grouping(NamedTuple):
    """The names of some disjoint groups, and each row's position among them."""

    names: list[str]
    position: np.ndarray


def groupings(
    names: Sequence[str],
    cohort: Cohort,
    rows: np.ndarray,
    first_rows: np.ndarray,
    model_columns: Sequence[Predictor],
    sums: Sums,
) -> Iterator[Grouping]:
    """The groups of each named column, among the cohort's numbered ``rows``.

    A level has a group if the schema declares it, if the model knows it, or if very many patients
    have it. A column of many numbers is cut at its tertiles, which have noise added.
    """
    model_levels = {column.name: column.levels for column in model_columns}
    for name in names:
        column, share = cohort.column(name).iloc[rows], shares.EVALUATION_GROUPS / len(names)
        words = predictors.as_words(column).fillna(MISSING).to_numpy()
        declared = getattr(cohort, "schema", {}).get(column.name)
        if declared and declared.levels:
            levels = declared.levels
        else:
            common = _common_levels(name, column.iloc[first_rows], words[first_rows], sums, share)
            trained = model_levels.get(column.name) or ()
            levels = [*common.index, *(level for level in trained if level == level.lower())]
            covered = common.drop(MISSING, errors="ignore").sum()
            if not trained and (len(common) > 10 or covered < 0.5 * sums.size):
                numbers = predictors.as_numbers(column)
                if thirds := _thirds(name, numbers, first_rows, common, sums, share):
                    yield thirds
                    continue
        keys = predictors.as_words(pd.Series(levels, dtype=object)).fillna(MISSING)
        named = pd.Series(levels, keys, object)[~keys.duplicated().to_numpy()]
        named = named.iloc[:MOST_LEVELS].sort_index()
        labels = [f"{name}={level}" for level in (*named, OTHER)]
        position = named.index.get_indexer(words)
        yield Grouping(labels, np.where(position < 0, len(labels) - 1, position))


def _common_levels(
    name: str, cells: pd.Series, words: np.ndarray, sums: Sums, share: float
) -> pd.Series:
    """The counts, with noise added, of the levels that very many patients have, largest first.

    ``cells`` has one value for each patient, and ``words`` has the same as plain text.
    """
    assert sums.ledger is not None
    level, spellings = pd.factorize(np.array(list(map(_spelled, cells, words)), object))
    having: Outside = [(list(spellings), one_hot(level[None], len(spellings)))]
    (common,) = sums.ledger.common(f"levels of {name}", having, 1, sums.noise(share), 1)
    return common.sort_values(ascending=False)


def _spelled(cell: object, word: str) -> str:
    """A cell's word with its capitals, unless a reader might have turned the cell into a number."""
    if isinstance(cell, str) and word[:1].isalpha() and cell.lower() == word:
        return cell
    return word


def _thirds(
    name: str,
    numbers: np.ndarray,
    first_rows: np.ndarray,
    common: pd.Series,
    sums: Sums,
    share: float,
) -> Grouping | None:
    """Thirds of the numbers, if clearly more patients have one than have a ``common`` level."""
    first = numbers[first_rows]
    has_number = np.where(np.isnan(first), -1, 0)
    (filled,), noise = sums.tally(f"numbers in {name}", has_number[None], 1, share / 4)
    named = common[np.isfinite(predictors.as_numbers(common.index.to_series()))]
    if filled[0] < 3 * noise or (len(named) <= 10 and named.sum() > filled[0] / 2):
        return None
    (guess,) = locate(sums, f"thirds of {name}", [first], [Guess.vague()], filled, share, 3)
    cuts = guess.at(np.array([1 / 3, 2 / 3]))
    decimals = 1 - int(np.floor(np.log10(max(cuts[1] - cuts[0], 1e-12))))
    low, high = cuts.round(decimals)  # to two digits of the distance between them
    labels = [f"up to {low:g}", f"{low:g} to {high:g}", f"over {high:g}", MISSING]
    third = np.where(np.isnan(numbers), 3, np.searchsorted([low, high], numbers))
    return Grouping([f"{name}={label}" for label in labels], third)
