"""What a private call learns of the outcomes, and what it refuses, from counts with noise added.

So no one patient decides whether there is a result. A first look at a count costs little, and only
what it leaves in doubt gets a closer one.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ehrprep.cohorts import layouts, status
from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.reading import Reading
from ehrprep.cohorts.table_columns import unreadable
from ehrprep.errors import DataError, Unsupported
from ehrstudy.privacy import shares
from ehrstudy.privacy.sums import Sums

_EVENT, _COMPETING, _CENSORED, _UNREADABLE, _NO_STATUS = range(5)
_MULTIPLES = np.array([1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30, 50, 100])
_CLEAR = (5.5, 5.5, 4.5)  # standard deviations of the noise, at each look


def read_outcomes(table: Table, sums: Sums) -> tuple[Table, Reading]:
    """The table with its ``censored`` values named, where many patients have them; and its reading.

    Raises:
        DataError: Where an exact reading would, if the counts make the cause clear.
    """
    asked = table.question
    must_name = bool(asked.outcome and not asked.censored)
    if must_name:
        table = table.naming_censored(_common_others(table, sums))
    # A label may have any number of values that mean no.
    kinds = _kinds(table, strict=not (must_name and asked.label))
    looks = _looks("check of the outcomes", kinds, _NO_STATUS + 1, sums)
    for clear, (counts, noise) in zip(_CLEAR, looks, strict=False):
        events, competing, censored, unread, no_status = counts
        if unread > clear * noise:
            if must_name and asked.event:
                raise DataError(f"{status.several_left_over(asked)} {unreadable(asked)}")
            raise unreadable(asked)
        # Few patients could not show that a count is next to nothing, even at the closest look.
        few_events = events < 2.5 * noise and sums.size > 30 * sums.noise(shares.OUTCOME_LOOKS[-1])
        few_others = censored < min(3 * noise, events / 8) and events > 6 * noise
        if not (few_events or few_others or unread > 2 * noise):
            break
    if few_others and no_status > 2.5 * noise:
        of_time = f" Or else: {status.only_events_have_times(asked)}" if asked.time else ""
        raise DataError(status.only_events(asked) + of_time)
    if few_others and censored + competing < 3 * noise and (asked.label or not asked.outcome):
        raise Unsupported(_next_to_all(table))
    if few_events:
        _refuse_or_warn(_next_to_none(table), is_clear=sums.size > 80 * noise)

    # A label's other values are not listed: those that a model names may be rare words.
    others = [] if asked.label else table.question.censored or ([] if asked.outcome else ["0"])
    statements = table.statements(status.sentence(asked, others, more=not others))
    left_out = {}
    if no_status > 3 * noise:
        columns = " or ".join(filter(None, [asked.event or asked.label, asked.time, asked.entry]))
        left_out[f"No value of {columns}"] = int(float(f"{no_status:.2g}"))
    reading = Reading(int(sums.size), left_out=left_out, noisy=True)
    return table, replace(reading, statements=tuple(statements), remarks=table.layout)


def require_follow_up(cohort: Cohort, horizons: dict[str, float], sums: Sums) -> None:
    """Refuse ``horizons`` unless clearly some patients were followed to the longest of them.

    In a table with no entry, also refuse them if next to nobody's follow-up ends before that.
    """
    name = max(horizons, key=horizons.__getitem__)
    # Each patient's follow-up ends before the horizon, on it, or after it.
    sides = (horizons[name] * np.array([1 - 1e-6, 1 + 1e-6])).searchsorted(
        _longest_times(cohort), "right"
    )
    column = cohort.question.unit_column
    may_be_day_numbers = bool(column) and not cohort.question.entry
    looks = _looks("patients followed to the horizon", sides, 3, sums)
    for turn, ((before, on, after), noise) in enumerate(looks, 1):
        count, ended = max(on, after, (on + after) / np.sqrt(2)), max(before, on)
        is_reached = count > (3 if turn == len(shares.OUTCOME_LOOKS) else 3.5) * noise
        none_ended = may_be_day_numbers and ended < 2.5 * noise
        if is_reached and not none_ended:
            return
    if is_reached:
        error = layouts.needs_entry(layouts.before_all_follow_up(name, column or ""))
        return _refuse_or_warn(str(error), is_clear=sums.size > 80 * noise)
    unit = f" in the column {column}. Horizons are in that column's unit" if column else ""
    message = (
        f"The horizon {name} is past almost all follow-up{unit}. Give a shorter horizon. If a few "
        "dozen patients do reach this one, give a larger epsilon instead."
    )
    # A horizon that the fit chose itself is past follow-up only where the noise misled it.
    was_asked = bool(cohort.question.horizons) or not isinstance(cohort, Table)
    _refuse_or_warn(message, is_clear=was_asked and sums.size > 10 * noise)


def longest_follow_up(cohort: Cohort, sums: Sums) -> float:
    """The largest round multiple of the longest horizon that clearly some patients reach."""
    times = max(cohort.horizons.values()) * _MULTIPLES
    bins = (times * (1 - 1e-6)).searchsorted(_longest_times(cohort), "right") - 1
    (counts,), noise = sums.tally(
        "length of follow-up", bins[None], len(times), shares.LENGTH_OF_FOLLOW_UP
    )
    for first in reversed(range(1, len(times))):
        beyond = np.cumsum(counts[first:])
        if (beyond > 4.5 * noise * np.sqrt(np.arange(1, len(beyond) + 1))).any():
            return float(times[first])
    return float(times[0])


def _looks(
    name: str, bins: np.ndarray, width: int, sums: Sums
) -> Iterator[tuple[np.ndarray, float]]:
    """Ever closer counts of the patients in each bin, with their standard deviation.

    Each is the precision-weighted mean of all the looks so far. In a small cohort the first look
    is closer too, so that it can see a twentieth of the patients.
    """
    first = np.clip(
        (40 * sums.noise() / sums.size) ** 2, shares.OUTCOME_LOOKS[0], shares.OUTCOME_LOOKS[1]
    )
    total, precision = np.zeros(width), 0.0
    for turn, share in enumerate([float(f"{first:.1g}"), *shares.OUTCOME_LOOKS[1:]], 1):
        (counts,), noise = sums.tally(f"{name}, look {turn}", bins[None], width, share)
        total, precision = total + counts / noise**2, precision + noise**-2
        yield total / precision, precision**-0.5


def _longest_times(cohort: Cohort) -> np.ndarray:
    """Each patient's longest follow-up."""
    assert cohort.truth.duration is not None
    longest = np.zeros(len(cohort.patients))
    np.fmax.at(longest, cohort.patient, cohort.truth.duration)
    return longest


def _other_words(table: Table) -> pd.Series:
    """The status of each row that ends in neither the event nor a competing one; else None."""
    label, _, competing = table.truth
    is_other = label == 0 if competing is None else (label == 0) & ~competing
    words = status.status_words(table.column(table.question.event or table.question.label or ""))
    return words.where(is_other, None).reset_index(drop=True)


def _common_others(table: Table, sums: Sums) -> list[str]:
    """The `_other_words` that very many patients have. Of a status, only the commonest."""
    first_words = _other_words(table).groupby(table.patient).first()
    common = sums.common_words("names of the other outcomes", first_words)
    return list(common.index if table.question.label else common.index[:1])


def _kinds(table: Table, strict: bool) -> np.ndarray:
    """One kind of outcome for each patient, those with no row left included.

    A patient counts as unreadable if any of her rows is, and otherwise by her first row. If it is
    ``strict``, a status that the question does not name is unreadable.
    """
    label, _, competing = table.truth.at(table.headline)
    is_competing = np.zeros(len(label), bool) if competing is None else competing
    unread = table.patients.unreadable.to_numpy(copy=True)
    if strict and table.question.censored:
        named = status.Meanings.of(table.question).censored or ()
        words = _other_words(table)
        unread[table.patient[words.notna() & ~words.isin(named)]] = True
    kinds = np.select(
        [unread, label == 1, is_competing], [_UNREADABLE, _EVENT, _COMPETING], _CENSORED
    )
    return np.append(kinds, np.repeat([_UNREADABLE, _NO_STATUS], table.excluded))


def _next_to_all(table: Table) -> str:
    asked = table.question
    message = f"Almost every row of the column {asked.event or asked.label} is the event."
    if asked.outcome:
        return message
    return (
        f"{message} If the status is coded 1 and 2, give the value of the event as outcome. If an "
        "empty cell means no event, fill it with 0."
        + (" If almost nobody is censored, give 1 as outcome." if asked.event else "")
    )


def _next_to_none(table: Table) -> str:
    asked = table.question
    return (
        "There are no events, or too few for this epsilon: the column "
        f"{asked.event or asked.label} is almost never "
        f"{' or '.join(asked.outcome or ['1, true or yes'])}. If another value is the event, give "
        "it as outcome."
    )


def _refuse_or_warn(message: str, is_clear: bool) -> None:
    """Among very few patients, a count of next to nothing may be only the noise."""
    if is_clear:
        raise Unsupported(message)
    warnings.warn(f"By a count with noise added, which may mislead: {message}", stacklevel=3)
