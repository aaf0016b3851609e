"""Refusing a table on noised counts, so that no one patient decides whether there is a model.

A first look costs little. Only what it leaves in doubt gets a closer one.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ehrprep import predictors
from ehrprep.encoding import Predictor
from ehrprep.errors import Unsupported
from ehrprep.roles import unreadable
from ehrprep.table import Table
from ehrstudy.privacy.survey import Survey

_LOOKS = (0.005, 0.03, 0.15)  # shares of the budget
_DISTINCT_SHARE, _LEAK_LOOKS = 0.005, (0.015, 0.06)
_BINS = 12  # of a column, of which the first is its gaps


def require_outcomes(table: Table, firsts: np.ndarray, survey: Survey) -> None:
    """Refuse outcomes of which many cannot be read, or that are next to all of one kind."""
    (label, duration, _), asked = table.truth.at(firsts), table.question
    column, ending = asked.event or asked.label, 1 - label
    lasting = f"Next to every row of the column {column} is the outcome."
    if duration is not None:
        longest = max(table.horizons, key=table.horizons.__getitem__)
        lasted = duration >= table.horizons[longest] / 2 * bool(asked.horizons)
        ending = np.where(lasted, 1 + 2 * label, label - 1)
        lasting = (
            f"The horizon {longest} is past next to all follow-up in the column {asked.time}. "
            "Horizons are in that column's unit."
        )
    endings = np.append(ending, np.full(table.unread, 2))[None]
    for turn, share in enumerate(_LOOKS):
        called = f"check of the outcomes, look {turn + 1}"
        ((early, spared, unread, late),), noise = survey.tally(called, endings, 4, share)
        events, others = max(early, late), max(spared, late)
        if unread > 5 * noise + survey.size / 20:
            raise unreadable(asked)
        # Few patients could not show that a count is next to nothing, even at the closest look.
        few = min(events, others) < 2.5 * noise and survey.size > 30 * survey.noise(_LOOKS[-1])
        if not few and unread < 2 * noise + survey.size / 20:
            return
    sought = " or ".join(asked.outcome or ["1, true or yes"])
    eventless = (
        f"There are no events, or too few for this epsilon: the column {column} is next to "
        f"never {sought}. If another value is the event, give it as outcome."
    )
    cause = lasting if others < events else eventless
    if few and survey.size > 80 * noise:
        raise Unsupported(cause)
    if few:  # among so few, it may be only the noise
        warnings.warn(f"By a noised count, which may mislead: {cause}", stacklevel=2)


def refuse_unfit(
    columns: Sequence[tuple[Predictor, pd.Series]], table: Table, rows: np.ndarray, survey: Survey
) -> None:
    """Refuse predictors that clearly name the patients or give the outcome away.

    Each comes with its cells in the ``rows`` of the table that the survey counts.
    """
    causes = dict.fromkeys(_identifiers(columns, survey), predictors.IDENTIFIER)
    if not causes and columns:
        causes = dict.fromkeys(_leaks(columns, table, rows, survey), "gives the outcome away")
    predictors.refuse(causes)


def _identifiers(columns: Sequence[tuple[Predictor, pd.Series]], survey: Survey) -> list[str]:
    """By the number of distinct values, which one patient moves by 1 at most."""
    novel, least = {}, []
    for each, cells in columns:
        named = bool(predictors.NAMED_ID.search(each.name))
        if each.levels is not None:
            values = predictors.as_words(cells)
        elif named or survey.size / 8 < each.spread < survey.size:  # as serial numbers have
            values = pd.Series(numbers := each.numbers(cells)).where(numbers % 1 == 0)
        else:
            continue
        novel[each.name] = (values.notna() & ~values.duplicated()).to_numpy()
        least.append(0.2 if named else 0.25 if each.levels is not None else 0.9)
    if not novel:
        return []
    records, clip = np.column_stack(list(novel.values())), np.sqrt(len(novel))
    distinct, noise = survey.total("number of distinct values", records, clip, _DISTINCT_SHARE)
    clear = distinct > np.array(least) * survey.size + 4 * np.hypot(noise, survey.noise(0.005))
    return [name for name, found in zip(novel, clear, strict=True) if found]


def _leaks(
    columns: Sequence[tuple[Predictor, pd.Series]], table: Table, rows: np.ndarray, survey: Survey
) -> list[str]:
    """The columns, if any, whose AUROC for the event, ever or by the horizon, is next to 1."""
    if survey.size < 100 * survey.noise(_LEAK_LOOKS[-1]):
        return []
    label, duration, _ = table.truth.at(rows)
    # Pairs of endings to tell apart: without the event or with it, and late or early.
    contrasts, ending = [([1], [0])], label
    if duration is not None:
        contrasts = [([1, 3], [0, 2]), ([1], [2, 3])]
        ending = label + 2 * (duration > next(iter(table.horizons.values())))
    names = np.array([each.name for each, _ in columns])
    bins = np.array([4 * _binned(*column) + ending for column in columns])
    for turn, share in enumerate(_LEAK_LOOKS):
        called = f"check for the outcome among the predictors, look {turn + 1}"
        counts, noise = survey.tally(called, bins, 4 * _BINS, share)
        counts = counts.reshape(-1, _BINS, 4)
        found = []
        for one, other in contrasts:
            pair = counts[..., one].sum(axis=2), counts[..., other].sum(axis=2)
            found += [_areas(*pair, noise), _by_gaps(*pair, noise * np.sqrt(len(other)))]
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
        filled = predictors.as_words(cells).notna().to_numpy()
        return filled * (1 + (each.level(cells) + 1) % (_BINS - 1))
    scaled = each.scaled(cells, linear=False)
    return np.where(np.isnan(scaled), 0, 1 + np.linspace(-1.2, 1.2, _BINS - 2).searchsorted(scaled))


def _by_gaps(one: np.ndarray, other: np.ndarray, noise: float) -> np.ndarray:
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
