"""What the values of a table's status or label mean: the event, a competing one, or censoring."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ehrprep.cohorts.missing_codes import SURE_CODES
from ehrprep.cohorts.values import MISSING, NO, SPELLINGS, UNKNOWN, YES, as_words, coded, snake_case
from ehrprep.errors import DataError
from ehrprep.question import Question
from ehrprep.splits import MIN_EVENTS

_LOST = ("lost", "lost to follow-up", "lost to follow up", "lost to followup", "ltfu")
_SAYS_NO_EVENT = re.compile(
    r"cnsr|censor|(^|_)cens?($|_|\d)|alive|living|surviv(ed|or|ing|es?)($|_)|free($|_)|(^|_)not?_"
)
_MOST_LISTED = 12


class Meanings(NamedTuple):
    """The words of a status that mean each thing, from the question alone.

    ``censored`` is None where the question leaves it to be whatever else the column holds.
    """

    event: set[str]
    competing: set[str]
    censored: set[str] | None
    unknown: set[str]

    @classmethod
    def of(cls, question: Question) -> "Meanings":
        """Read the question. It is refused if it leaves in doubt which value is the event."""
        column = question.event or question.label or ""
        outcome, competing = _words(question.outcome or []), _words(question.competing)
        censored = _words(question.censored)
        if outcome & competing or censored & (outcome | competing):
            raise DataError(
                f"A value of the column {column} is in two of outcome, competing and censored."
            )
        if question.event and not outcome and _SAYS_NO_EVENT.search(snake_case(column)):
            raise DataError(
                f"The name of the column {column} suggests that 1 or yes means no event. Give the "
                "value that is the event as outcome: 0 if that is so, and otherwise 1."
            )
        unknown = {*UNKNOWN, *map(str, SURE_CODES), *(_LOST if question.label else ())}
        unknown -= outcome | competing | censored | ({"-"} if "+" in outcome else set())
        if outcome:
            return cls(outcome, competing, censored or None, unknown)
        return cls({*YES} - competing - censored, competing, {*NO} - competing | censored, unknown)


class Statuses(NamedTuple):
    """Masks over the rows, by what their status means. The rest are censored, or mean no."""

    event: np.ndarray
    competing: np.ndarray
    missing: np.ndarray
    unreadable: np.ndarray

    @classmethod
    def of(cls, column: pd.Series, question: Question) -> "Statuses":
        """Read each cell by itself."""
        meanings, (position, words) = Meanings.of(question), coded(column, infinity="inf")
        distinct = pd.Series(words).fillna(MISSING)
        event, competing, missing = (
            distinct.isin(named).to_numpy()[position]
            for named in (meanings.event, meanings.competing, meanings.unknown)
        )
        unreadable = np.zeros(len(column), bool)
        if meanings.censored is not None:
            censored = distinct.isin(meanings.censored).to_numpy()[position]
            unreadable = ~(event | competing | missing | censored)
        return cls(event, competing, missing, unreadable)


def status_words(column: pd.Series) -> pd.Series:
    """The cells as the words that `Meanings` has, with `MISSING` for an empty one."""
    return as_words(column, infinity="inf").fillna(MISSING)


def count_words(column: pd.Series) -> pd.Series:
    """How many cells have each of the `status_words`, the commonest first."""
    position, words = coded(column, infinity="inf")
    counts = pd.Series(np.bincount(position % len(words), minlength=len(words)))
    counts = counts.groupby(pd.Series(words).fillna(MISSING)).sum()
    return counts[counts > 0].sort_values(ascending=False, kind="stable")


def other_values(counts: pd.Series, question: Question) -> list[str]:
    """The counted words that are neither the event, nor a competing one, nor unknown."""
    meanings = Meanings.of(question)
    named = meanings.event | meanings.competing | meanings.unknown
    return [word for word in counts.index if word not in named]


def problems(counts: pd.Series, question: Question, training: bool) -> list[DataError]:
    """What is wrong with a status whose words have these ``counts``. It reads them exactly."""
    meanings, others = Meanings.of(question), other_values(counts, question)
    column, messages = question.event or question.label, []
    common = [word for word in counts.index if _may_be_shown(word, counts[word])]
    values = f" Its common values are {', '.join(common[:_MOST_LISTED])}." if common else ""
    if meanings.censored is not None and set(others) - meanings.censored:
        messages.append(not_understood(question) + values)
    elif meanings.censored is None and question.event and set(others) - _words(others[:1]):
        messages.append(several_left_over(question) + values)
    if training:
        for named in (question.outcome or [], question.competing):
            absent = [value for value in named if not _words([value]) & set(counts.index)]
            if absent:
                lead = "There are no events of this kind: " if absent == named else ""
                messages.append(f"{lead}The column {column} is never {', '.join(absent)}.{values}")
    if not others and counts.index.isin(meanings.unknown).any():
        messages.append(only_events(question))
    return [DataError(message) for message in messages]


def not_understood(question: Question) -> str:
    """The message for a status that has values which the question does not name."""
    column = question.event or question.label
    cause = "it is not 0 or 1, true or false, yes or no"
    if question.outcome:
        cause = "it has a value that is named neither by the question nor by the model"
    remedy = "any that rule it out as competing, and those that mean censoring as censored"
    if question.label:
        remedy = "and, if you wish to name them, those that mean no as censored"
    return (
        f"The status in the column {column} is not understood: {cause}. Give the values of the "
        f"event as outcome, {remedy}."
    )


def several_left_over(question: Question) -> str:
    """The message for a status in which more than one value could mean censoring."""
    return (
        f"The column {question.event} has more than one value that is neither outcome nor "
        "competing. Name each of them: in competing if it rules the event out, as death does, and "
        "in censored if follow-up simply ended."
    )


def only_events(question: Question) -> str:
    """The message for a status that is filled in only for those who had an event."""
    meaning = "censoring" if question.event else "no"
    return (
        f"The column {question.event or question.label} is filled in only where there was an "
        f"event. If an empty cell means {meaning}, give '{MISSING}' as censored, or "
        "fill those cells "
        "with 0. Otherwise delete those rows."
    )


def only_events_have_times(question: Question) -> str:
    """The message for a time that is filled in only for those who had an event."""
    return (
        f"The column {question.time} is empty for most of those who had no event, and leaving them "
        "out would inflate every risk. Fill it in with the time at which each was last seen."
    )


def sentence(question: Question, others: Iterable[str], more: bool = False) -> str:
    """Which values are the event and the competing one, and that the ``others`` are neither.

    ``more`` says that there are further such values, which are not to be shown.
    """
    parts = [f"{' or '.join(question.outcome or ['1, yes or true'])} is the event"]
    if question.competing:
        parts.append(f"{' or '.join(question.competing)} is a competing event")
    if rest := [*others, *(["any other value"] if more else [])]:
        parts.append(f"{' or '.join(rest)} means {'censored' if question.event else 'no event'}")
    return f"In the column {question.event or question.label}, {'; '.join(parts)}."


def counted_sentence(counts: pd.Series, question: Question) -> str:
    """The `sentence` for a status with these ``counts``. It quotes no rare word."""
    others = other_values(counts, question)
    shown = [word for word in others if _may_be_shown(word, counts[word])][:_MOST_LISTED]
    return sentence(question, shown, more=len(shown) < len(others))


def _may_be_shown(word: str, count: int) -> bool:
    """A rare word might be a patient's name in the wrong column."""
    return count >= MIN_EVENTS or len(word) == 1 or word in (*YES, *NO, MISSING)


def _words(values: Iterable[str]) -> set[str]:
    """The user's values as `status_words`, with their other spellings."""
    words = set(status_words(pd.Series(list(values), dtype=object)))
    return words.union(*(group for group in SPELLINGS if words.intersection(group)))
