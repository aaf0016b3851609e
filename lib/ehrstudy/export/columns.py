"""A table's columns in an equation: the steps of `Predictor.scaled` and `Predictor.level`."""

import unicodedata
from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np
import pandas as pd

from ehrprep.cohorts import diagnoses
from ehrprep.cohorts.buckets import BUCKETS, PLAIN, is_unnamed, unnamed
from ehrprep.cohorts.design import CLIP
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.values import LARGEST, MISSING, other_spellings
from ehrprep.files.cells import GAPS
from ehrstudy.export.script import Script, Term

_SIGNIFICANT_BITS = 8  # to which `Predictor.scaled` cuts a distance from the median
_FLOAT32_ROUNDING = 2.0**-17  # of such a step: the distance is first rounded to float32
_ALPHABETS = "".join(map(chr, [*range(0xA0, 0x180), *range(0x391, 0x3CA), *range(0x400, 0x460)]))
_BOOLEANS = {"true": "t", "false": "f"}  # DuckDB imports a column of only F or T as booleans
_UNLIKE_ASCII = "\xa0²³µ–−İ"  # other characters that a level's spelling replaces


class Columns:
    """The inputs of a table's design, as terms of a ``script``.

    Attributes:
        values: Each variable, scaled. It may be a missing value.
        levels: How many all the categories have together.
    """

    def __init__(
        self, script: Script, columns: Sequence[Predictor], variables: Sequence[str], linear: bool
    ) -> None:
        self.script = script
        self.values = [_scaled(script, it, linear) for it in columns if it.name in variables]
        self._categories = [(_level(script, it), len(it.levels)) for it in columns if it.levels]
        self.levels = sum(count for _, count in self._categories)

    def filled(self, limit: float = np.inf) -> list[Term]:
        """The ``values`` within a ``limit``, with zero in place of a missing one."""
        call = self.script.call
        within = (it if np.isinf(limit) else call("clip", it, -limit, limit) for it in self.values)
        return [call("fill", value, 0.0) for value in within]

    def missing(self) -> list[Term]:
        """For each variable, 1 if it is missing."""
        return [self.script.call("missing", value) for value in self.values]

    def of_levels(self, weights: np.ndarray) -> list[Term]:
        """For each category, the one of all the levels' ``weights`` that is the row's own."""
        terms, first = [], 0
        for level, count in self._categories:
            own, first = weights[first : first + count], first + count
            if own.any():
                terms.append(self.script.choose(level, [*own, 0]))
        return terms


def _scaled(script: Script, column: Predictor, linear: bool) -> Term:
    call = script.call
    x = script.let("x", call("clip", script.number(column.name, column.unit), -LARGEST, LARGEST))
    if column.range:
        x = script.let("x", call("within", x, *np.clip(column.range, -LARGEST, LARGEST)))
    if column.missing_codes:
        x = call("unless", x, Term(script.listed(column.missing_codes)))
        x = script.let("x", x, "These codes stand for a missing value.")
    if linear:
        return script.let("z", call("clip", (x - column.centre) / column.spread, -1e6, 1e6))

    median = np.interp(0, column.scores, column.values)
    distance = script.let("distance", (x - median) / column.spread)
    size = call("abs", distance)
    exponent = call("floor", call("log", size * (1 + 2.0**-25) + 1e-30) / np.log(2))
    step = script.let("step", call("power", 2.0, exponent - (_SIGNIFICANT_BITS - 1)))
    rounded = call("sign", distance) * (call("floor", size / step + _FLOAT32_ROUNDING) + 0.5) * step
    x = script.let("x", rounded * column.spread + median, "Rounded to one part in 250.")
    standard = call("clip", (x - column.centre) / column.spread, -CLIP, CLIP)
    score = column.scores[0]
    if len(column.values) > 1:
        score = script.interpolate(x, column.values, column.scores)  # type: ignore[assignment]
    return script.let("z", (standard + score) / 2, "The mean of its z-score and its normal score.")


def _level(script: Script, column: Predictor) -> Term:
    """Each cell's position among the levels, from 1. Any other level comes after them all."""
    positions = {level: position for position, level in enumerate(column.levels or (), 1)}
    choices = (_by_lineage if column.diagnoses else _by_word)(script, column, positions)
    level = Term(str(len(positions) + 1))
    for choice in reversed(choices):
        level = script.call("fill", choice, level)
    return script.let("level", level, "The position of its level. The last is for any other.")


def _by_lineage(script: Script, column: Predictor, positions: dict[str, int]) -> list[Term]:
    """The position of a code, of its category, and of its chapter, by its first characters."""
    code = script.diagnosis(column.name)
    codes = {it: at for it, at in positions.items() if it != MISSING and "-" not in it}
    numeric = {f"{tens:02}": diagnoses.icd9_chapter(10 * tens) for tens in range(100)}
    lettered = {letter: f"{letter}00-{letter}99" for letter in ascii_lowercase}
    choices = [
        script.look_up(code, codes | {"": positions.get(MISSING, len(positions) + 1)}),
        script.look_up(
            script.call("start", code, 3), {it: codes[it] for it in codes if len(it) == 3}
        ),
    ]
    for length, chapters in (2, numeric), (1, lettered):
        known = {start: positions[it] for start, it in chapters.items() if it in positions}
        choices.append(script.look_up(script.call("start", code, length), known))
    return choices


def _by_word(script: Script, column: Predictor, positions: dict[str, int]) -> list[Term]:
    """The position of a word in any of its spellings, and then that of its bucket."""
    words = [level for level in positions if not is_unnamed(level)]
    has_buckets = len(words) < len(positions)
    letters = "".join(words) + (_ALPHABETS.lower() if has_buckets else "")
    word = script.word(column.name, _folding(letters))
    words += ["", *map(str.lower, GAPS), *_BOOLEANS, *_BOOLEANS.values()]
    words += [*other_spellings(positions), *PLAIN]
    found = dict(zip(words, column.level(pd.Series(words, dtype=object)).tolist(), strict=True))
    found |= {it: found[letter] for it, letter in _BOOLEANS.items() if found[it] < 0}
    known = {it: position + 1 for it, position in found.items() if position >= 0}
    if not has_buckets:
        return [script.look_up(word, known)]
    known = dict.fromkeys(words, len(positions) + 1) | known  # none of these is ever hashed
    names = {str(number): unnamed(number) for number in range(len(PLAIN), BUCKETS)}
    buckets = {number: positions[name] for number, name in names.items() if name in positions}
    return [script.look_up(word, known), script.look_up(script.bucket(word, letters), buckets)]


def _folding(letters: str) -> dict[str, str]:
    """What takes the place of each character outside ASCII that is spelled as one of these."""
    candidates = dict.fromkeys(letters.upper() + _UNLIKE_ASCII)
    folded = {
        it: unicodedata.normalize("NFKC", it).lower().replace("−", "-").replace("–", "-")
        for it in candidates
        if not it.isascii()
    }
    return {it: plain for it, plain in folded.items() if plain != it and plain in letters}
