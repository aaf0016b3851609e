"""The words of a copy. A spelling is used only if, by a noisy count, many patients have it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ehrprep.cohorts import status
from ehrprep.cohorts.buckets import BUCKETS, PLAIN, unnamed
from ehrprep.cohorts.design import Outside
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.values import MISSING, as_words
from ehrprep.question import Declared, Question, spelled
from ehrstudy.privacy import shares
from ehrstudy.privacy.sums import Sums, one_hot

OTHER = "other level"
_UNNAMED = frozenset(map(unnamed, range(len(PLAIN), BUCKETS)))
_CASES = (str.lower, str.capitalize, str.title, str.upper)
_OPPOSITES = (("0", "1"), ("no", "yes"), ("n", "y"), ("f", "t"), ("false", "true"))
_SMALLEST_NAMED = 0.001  # the share of the patients that a level needs where the noise is slight
_THRESHOLD = 5.5  # about how many standard deviations of the noise a name must pass


def as_written(column: pd.Series) -> pd.Series:
    """Each cell as it is spelled, whatever the other cells are. None is a missing value."""
    if column.dtype == object:  # in which pandas would count True and 1 as one value
        column = column.map(_truth_as_text)
    position, cells = pd.factorize(column)
    distinct = pd.Series(cells, dtype=object).map(_truth_as_text)
    # A number has only the spelling of its word, so that 0.0 and -0.0 are alike.
    written = [
        spelled(cell) if word and isinstance(cell, str) else word
        for cell, word in zip(distinct, as_words(distinct), strict=True)
    ]
    return pd.Series(np.array([*written, None], object)[position])


def _truth_as_text(cell: object) -> object:
    return str(cell) if isinstance(cell, bool | np.bool_) else cell


def common_spellings(
    cells: dict[str, pd.Series], known: dict[str, tuple[str, ...]], sums: Sums
) -> dict[str, pd.Series]:
    """For each column, the noisy counts of the spellings that many patients have.

    A second look counts only the categories' cells that still lack a name. A patient has few of
    those, so its threshold is lower. It spends more if any of the encoder's ``known`` levels does.
    """
    written = {name: as_written(column).astype("category") for name, column in cells.items()}
    noise = sums.noise(shares.SYNTHETIC_SPELLINGS)
    found = _passing("spellings of common words", written, np.sqrt(len(cells)), noise, sums)
    lacking, has_unnamed = {}, False
    for name, levels in known.items():
        column, spellings = written[name], written[name].cat.categories
        is_plain = np.isin(_words(spellings), list(set(levels) & set(PLAIN)))
        lacking[name] = column.mask(column.isin([*found[name].index, *spellings[is_plain]]))
        has_unnamed |= not levels or bool(set(levels) - {*_words(found[name].index), *PLAIN})
    if lacking:
        wanted = has_unnamed * (_THRESHOLD * sums.noise() / (_SMALLEST_NAMED * sums.size)) ** 2
        noise = sums.noise(float(f"{shares.SYNTHETIC_RARER_LEVELS.clip(wanted):.2g}"))
        for name, counts in _passing("spellings of rarer levels", lacking, 1, noise, sums).items():
            found[name] = pd.Series(dict(found[name]) | dict(counts), dtype=float)
    return {name: it.sort_values(ascending=False, kind="stable") for name, it in found.items()}


def _passing(
    name: str, columns: dict[str, pd.Series], clip: float, noise: float, sums: Sums
) -> dict[str, pd.Series]:
    assert sums.ledger is not None
    blocks: Outside = []
    for column in columns.values():
        spellings, position = column.cat.categories, column.cat.codes.to_numpy(int)
        # One name that nobody has keeps an empty column's block from having no width.
        blocks.append(([*spellings, ""], one_hot(position[None], len(spellings) + 1)))
    counts = sums.ledger.common(name, blocks, clip, noise, len(blocks))
    return dict(zip(columns, counts, strict=True))


def _words(spellings: pd.Index | list[str]) -> list[str]:
    return list(as_words(pd.Series(spellings, dtype=object)).fillna(MISSING))


def _in_case_of(examples: list[str], word: str) -> str:
    """A lower-case ``word`` in the letter case that most of the ``examples`` have."""
    case = max(_CASES, key=lambda case: sum(case(each) == each for each in examples))
    is_truth = word in ("0", "1") and {each.lower() for each in examples} & {"true", "false"}
    return case(("false", "true")[int(word)] if is_truth else word)


@dataclass(frozen=True)
class Levels:
    """The levels of a category, which end with one for all others and one for a missing value.

    Attributes:
        spellings: How each is written. A level of the encoder's that has no name gets a number.
        words: The position of each named level, by its word in lower case.
        encoded: The position of each of the encoder's levels, and of what is in none of those.
        sure: How many of the first levels are known to have patients.
    """

    predictor: Predictor
    spellings: tuple[str | None, ...]
    words: dict[str, int]
    encoded: np.ndarray
    sure: int

    @classmethod
    def of(cls, predictor: Predictor, named: pd.Series, declared: Declared | None) -> Self:
        """From the encoder's levels, and the spellings that were ``named`` or ``declared``."""
        examples = list(declared.levels if declared and declared.levels else named.index)
        spellings: dict[str, str] = {}
        for word, spelling in zip(_words(examples), examples, strict=True):
            if word != MISSING:
                spellings.setdefault(word, spelling)
        words = {word: position for position, word in enumerate(spellings)}
        now_named = predictor.level(pd.Series(list(words), dtype=object))
        written, encoded, unnamed = list(spellings.values()), [], 0
        for position, level in enumerate(predictor.levels or ()):
            if level == MISSING or level in words:
                encoded.append(words.get(level, -1))
            elif level in _UNNAMED and position in now_named:
                encoded.append(-2)
            else:
                unnamed += level in _UNNAMED
                encoded.append(len(written))
                is_named = level not in _UNNAMED
                written.append(_in_case_of(examples, level) if is_named else f"unnamed {unnamed}")
        is_declared = bool(declared and declared.levels)
        positions = np.array([*encoded, -1 if is_declared else -2]) % (len(written) + 2)
        sure = 0 if is_declared else len(words)
        return cls(predictor, (*written, OTHER, None), words, positions, sure)

    def __len__(self) -> int:
        return len(self.spellings)

    def bins(self, column: pd.Series) -> np.ndarray:
        """Each cell's position among the levels."""
        position, words = pd.factorize(as_words(column))
        named = np.array([*(self.words.get(word, -1) for word in words), len(self) - 1])[position]
        return np.where(named >= 0, named, self.encoded[self.predictor.level(column)])


def flag_spellings(named: pd.Series) -> tuple[str, str] | None:
    """How a column of 0 and 1 is written, if it is as false and true."""
    no, yes = (_in_case_of(list(named.index), word) for word in "01")
    return None if no == "0" else (no, yes)


def status_spellings(named: pd.Series, question: Question) -> list[pd.Series]:
    """For the event, a competing event and censoring: the spellings of each, with their weights.

    Every value that the question names is among them, since a fit refuses a table that lacks one.
    """
    read = status.Statuses.of(pd.Series(named.index, dtype=object), question)
    neither = ~(read.event | read.competing | read.missing | read.unreadable)
    events, competing, censored = named[read.event], named[read.competing], named[neither]
    if question.event and question.outcome and not question.censored:
        censored = censored[:1]  # a second value would leave the meaning of both in doubt

    examples, meanings = list(named.index), status.Meanings.of(question)
    lowered = {each.lower() for each in (*examples, *(question.outcome or ()))}
    no, yes = next((pair for pair in _OPPOSITES if lowered.intersection(pair)), _OPPOSITES[0])
    if not (question.outcome or len(events)):
        word = yes if _words([yes])[0] in meanings.event else min(meanings.event)
        events = pd.Series({_in_case_of(examples, word): 1.0})
    if not len(censored):
        taken = meanings.event | meanings.competing
        choices = [*question.censored, *(_in_case_of(examples, it) for it in (no, yes, "censored"))]
        censored = pd.Series({next(it for it in choices if _words([it])[0] not in taken): 1.0})
    return [
        _with_values(events, question.outcome or []),
        _with_values(competing, question.competing),
        censored.rename({MISSING: None}),
    ]


def _with_values(counts: pd.Series, values: list[str]) -> pd.Series:
    """A value that was too rare to be counted gets a tenth of the weight of the rarest that was."""
    counted = _words(counts.index)
    weight = counts.min() / 10 if len(counts) else 1.0
    rare = {
        it: weight for it, word in zip(values, _words(values), strict=True) if word not in counted
    }
    return pd.Series(dict(counts) | rare, dtype=float)


def draw(weights: pd.Series, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many of the words in the index, in proportion to their weights, and each at least once."""
    below = np.cumsum(weights.to_numpy()) / weights.sum()
    more = max(count - len(weights), 0)
    chosen = np.r_[
        np.arange(count - more), below.searchsorted((np.arange(more) + 0.5) / max(more, 1))
    ]
    return weights.index.to_numpy(object)[rng.permutation(chosen)]
