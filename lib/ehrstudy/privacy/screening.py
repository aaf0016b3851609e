"""Refusing a table by noisy counts, so that no one patient decides whether there is a model.

A first look costs little. Only what it leaves in doubt gets a closer one.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ehrprep.cohorts import layouts, unfit
from ehrprep.cohorts.cohort import Table
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.values import as_numbers, as_words
from ehrstudy.privacy import shares
from ehrstudy.privacy.sums import Sums

_BINS = 12  # of a column, of which the first holds its missing values


def refuse_unfit(
    columns: Sequence[tuple[Predictor, pd.Series]], table: Table, rows: np.ndarray, sums: Sums
) -> None:
    """Refuse predictors that clearly name the patients or give the outcome away.

    Each comes with its cells in the ``rows`` of the table that ``sums`` is over.
    """
    causes = dict.fromkeys(_identifiers(columns, sums), unfit.IDENTIFIER)
    if not causes and columns:
        causes = dict.fromkeys(_leaks(columns, table, rows, sums), "gives the outcome away")
    unfit.refuse(causes)


def refuse_joined_rows(table: Table, sums: Sums) -> None:
    """Refuse start-stop rows that have no entry: clearly most of those with several rows join."""
    names = table.possible_entries()
    if not (names and table.question.id):
        return
    assert table.truth.duration is not None
    has_several = np.bincount(table.patient) > 1
    rows = np.flatnonzero(has_several[table.patient])
    patient, time = table.patient[rows], table.truth.duration[rows]
    all_join = np.zeros(len(has_several), bool)
    for name in names:
        followers, joins = layouts.joined_rows(
            as_numbers(table.frame[name].iloc[rows]), time, patient
        )
        all_join[: len(joins)] |= (joins == followers) & (joins > 0)
    votes = (has_several * np.where(all_join, 1, -1))[:, None]
    (majority,), noise = sums.total("check for start-stop rows", votes, 1.0, shares.JOINED_ROWS)
    if majority > 4.5 * noise:
        raise layouts.needs_entry("Many patients have rows that join end to start.")


def _identifiers(columns: Sequence[tuple[Predictor, pd.Series]], sums: Sums) -> list[str]:
    """By the number of distinct values, which one patient moves by 1 at most."""
    novel, least = {}, []
    for each, cells in columns:
        named = bool(unfit.NAMED_ID.search(each.name))
        if each.diagnoses:
            continue
        if each.levels is not None:
            values = as_words(cells)
        elif named or sums.size / 8 < each.spread < sums.size:  # as serial numbers have
            values = pd.Series(numbers := each.numbers(cells)).where(numbers % 1 == 0)
        else:
            continue
        novel[each.name] = (values.notna() & ~values.duplicated()).to_numpy()
        least.append(0.2 if named else 0.25 if each.levels is not None else 0.9)
    if not novel:
        return []
    records, clip = np.column_stack(list(novel.values())), np.sqrt(len(novel))
    distinct, noise = sums.total("number of distinct values", records, clip, shares.DISTINCT_VALUES)
    clear = distinct > np.array(least) * sums.size + 4 * np.hypot(
        noise, sums.noise(shares.COHORT_SIZE)
    )
    return [name for name, found in zip(novel, clear, strict=True) if found]


def _leaks(
    columns: Sequence[tuple[Predictor, pd.Series]], table: Table, rows: np.ndarray, sums: Sums
) -> list[str]:
    """The columns, if any, whose AUROC for the event, ever or by the horizon, is next to 1."""
    if sums.size < 100 * sums.noise(shares.LEAK_LOOKS[-1]):
        return []
    label, duration, _ = table.truth.at(rows)
    # Pairs of endings to tell apart: without the event or with it, and late or early.
    contrasts, ending = [([1], [0])], label
    if duration is not None:
        contrasts = [([1, 3], [0, 2]), ([1], [2, 3])]
        ending = label + 2 * (duration > next(iter(table.horizons.values())))
    names = np.array([each.name for each, _ in columns])
    bins = np.array([4 * _binned(*column) + ending for column in columns])
    for turn, share in enumerate(shares.LEAK_LOOKS):
        called = f"check for the outcome among the predictors, look {turn + 1}"
        counts, noise = sums.tally(called, bins, 4 * _BINS, share)
        counts = counts.reshape(-1, _BINS, 4)
        found = []
        for one, other in contrasts:
            pair = counts[..., one].sum(axis=2), counts[..., other].sum(axis=2)
            found += [_areas(*pair, noise), _by_missingness(*pair, noise * np.sqrt(len(other)))]
        area, error = np.stack(found, axis=1)
        if (clear := ((area > 0.96) & (area - 3 * error > 0.88)).any(axis=0)).any():
            return names[clear].tolist()
        doubted = pd.Series(area.max(axis=0)).loc[lambda it: it >= 0.9].nlargest(3).index
        if doubted.empty:
            break
        names, bins = names[doubted], bins[doubted]
    return []


def _binned(each: Predictor, cells: pd.Series) -> np.ndarray:
    if each.levels is not None:
        filled = as_words(cells).notna().to_numpy()
        return filled * (1 + (each.level(cells) + 1) % (_BINS - 1))
    scaled = each.scaled(cells, linear=False)
    return np.where(np.isnan(scaled), 0, 1 + np.linspace(-1.2, 1.2, _BINS - 2).searchsorted(scaled))


def _by_missingness(one: np.ndarray, other: np.ndarray, noise: float) -> np.ndarray:
    """As `_areas`, of filled against empty. Every column counts the same patients in all."""
    sizes = np.maximum([[one.sum()], [other.sum()]], 1) / len(one)
    empty, pooled = (np.array([one[:, 0], other[:, 0]]) / sizes).clip(0, 1), _BINS / len(one)
    error = noise * np.sqrt(((1 + pooled * empty**2) / sizes**2).sum(axis=0)) / 2
    enough = sizes.min() > 4 * noise * np.sqrt(1 + pooled)
    return np.array([0.5 + enough * abs(empty[0] - empty[1]) / 2, error])


def _areas(one: np.ndarray, other: np.ndarray, noise: float) -> np.ndarray:
    """Each column's AUROC, with its bins in their best order; and about its standard error."""
    used = np.maximum(one, other) > 3 * noise
    one, other = one * used, other * used
    sizes = np.maximum([one.sum(axis=1), other.sum(axis=1)], 1)
    order = np.argsort((one.clip(0) + noise) / (other.clip(0) + noise), axis=1)
    one, other = (np.take_along_axis(each, order, 1) for each in (one, other))
    area = (one * (np.cumsum(other, axis=1) - other / 2)).sum(axis=1) / sizes.prod(axis=0)
    error = noise * np.sqrt(used.sum(axis=1) / 3) / sizes.min(axis=0)
    return np.array([np.where(sizes.min(axis=0) > 3 * noise, area.clip(max=1), 0.5), error])
