"""How a private fit reads a table. Only the names of its columns and the question are public.

Each cell is read by itself. Whatever is decided of a column rests on counts of each patient's
middle row, with noise added, or on the schema.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from ehrprep.cohorts import diagnoses, predictors
from ehrprep.cohorts.buckets import BUCKETS, bucket, is_unnamed, unnamed
from ehrprep.cohorts.cohort import Table
from ehrprep.cohorts.design import Outside
from ehrprep.cohorts.missing_codes import MISSING_CODES, SURE_CODES, far_codes
from ehrprep.cohorts.numbered import has_their_name
from ehrprep.cohorts.predictors import FLAG_RANGE, MOST_LEVELS, MOSTLY_ONES, Predictor
from ehrprep.cohorts.reading import Reading
from ehrprep.cohorts.values import (
    MISSING,
    as_words,
    is_categorical,
    other_spellings,
    quantities,
    worded,
)
from ehrprep.question import Declared
from ehrstudy.privacy import coded_columns, outcomes, quantiles, screening, shares
from ehrstudy.privacy.quantiles import Guess
from ehrstudy.privacy.sums import Sums, one_hot

_PLENTY = 150_000  # patients, of whom a linear model always keeps all
_EVENTS_AN_INPUT = 200
_CLEAR = 2.5  # deviations of the noise
_SURE = 5.0  # the same, for a count that is reported
_EMPTY = 0.2  # the share of the kept buckets that may hold nobody
_SHARES_BELOW = (np.arange(50) + 0.5) / 50
_FEW_LEVELS = 5  # a column of diagnoses shows more
_TAIL = 10  # standard deviations from the mean, within which no value is called extreme


class Sorts(NamedTuple):
    """How many of a column's cells are of each sort, with noise added.

    ``small`` numbers are the whole ones from 2 to 10, which may name levels. A ``quantity`` is any
    larger number with a unit. ``unknown`` cells hold a word that means a missing value. ``codes``
    has a count for each of `MISSING_CODES`.
    """

    words: float
    limits: float
    zeros: float
    ones: float
    small: float
    others: float
    quantities: float
    unknown: float
    empty: float
    codes: np.ndarray


def learn(table: Table, sums: Sums) -> tuple[Table, tuple[Predictor, ...], Reading]:
    """A table that is `Table.by_patient`, with its horizons; its predictors; and its reading."""
    if table.question.time and not table.question.horizons:
        table = table.by([_horizon(table, table.headline, sums)])
    # First rows would show too little of what grows with a patient's history.
    middles = table.headline + np.bincount(table.patient) // 2
    table, reading = outcomes.read_outcomes(table, sums)
    if table.question.time:
        screening.refuse_joined_rows(table, sums)
        outcomes.require_follow_up(table, table.horizons, sums)
    everyone, (sums, chosen) = sums, sums.sample(len(table.predictors))
    cells = {name: table.cells(name).iloc[middles[chosen]] for name in table.predictors}
    schema = {name: table.schema.get(name, Declared()) for name in cells}
    by_name = [name for name in cells if table.may_be_numbered(name) and has_their_name(name)]
    sorts, noise = _count_sorts({n: cells[n] for n in cells if n not in by_name}, schema, sums)
    found, remarks = _numeric_columns(cells, schema, sorts, noise, sums)
    for name, declared in schema.items():
        if declared.levels and declared.stated == "category":
            found[name] = Predictor(name, predictors.declared_levels(declared))

    categories = [name for name in cells if name not in found]
    wider, more = everyone.sample(MOST_LEVELS * len(categories))  # so that small levels are seen
    levels = _levels({name: table.cells(name).iloc[middles[more]] for name in categories}, wider)
    for name, words in levels.items():
        spellings = other_spellings(words)
        found[name] = Predictor(name, tuple(dict.fromkeys(spellings.get(w, w) for w in words)))
        remarks += found[name].about_spellings(words)
    for name in by_name:
        found[name] = coded_columns.with_numbers_named(found[name])
    undecided = [found[name] for name in sorts if table.may_be_numbered(name)]
    found |= _columns_of_codes(undecided, sorts, noise, table, middles[chosen], sums)
    of_codes = [each for each in found.values() if each.diagnoses or each.numbered]
    remarks = [it for it in remarks if not any(_is_about(it, each) for each in of_codes)]
    remarks += [each.about_kind() for each in of_codes]
    columns = tuple(found[name] for name in cells)
    if table.screen:
        unsure = [(each, cells[each.name]) for each in columns if table.is_screened(each.name)]
        screening.refuse_unfit(unsure, table, middles[chosen], sums)
    return table, columns, replace(reading, remarks=(*reading.remarks, *remarks))


def _columns_of_codes(
    columns: list[Predictor],
    sorts: dict[str, Sorts],
    noise: float,
    table: Table,
    rows: np.ndarray,
    sums: Sums,
) -> dict[str, Predictor]:
    """New predictors for those of the ``columns`` that hold diagnoses or the numbers of levels.

    Only those that their ``sorts`` or their levels make likely are counted again.
    """
    may_be_diagnoses, may_be_numbered = {}, {}
    for each in columns:
        counts, cells = sorts[each.name], table.cells(each.name).iloc[rows]
        if each.levels is None:
            is_likely = counts.words > _CLEAR * noise and counts.others > sums.size / 3
        else:
            is_likely = any(is_unnamed(it) or diagnoses.lineage(it) for it in each.levels)
            is_likely &= len(each.levels) > _FEW_LEVELS
        if is_likely or diagnoses.has_their_name(each.name):
            may_be_diagnoses[each.name] = cells
        elif each.levels is None and counts.small > max(sums.size / 10, _SURE * noise):
            may_be_numbered[each.name] = each.numbers(cells)
    found = coded_columns.of_diagnoses(may_be_diagnoses, sums)
    return found | coded_columns.of_numbered(may_be_numbered, table.labels.label[rows], sums)


def thinned(table: Table, columns: tuple[Predictor, ...], sums: Sums) -> Table:
    """Of a very long table, as many patients as a linear model has use for."""
    assert sums.ledger is not None
    if sums.size <= _PLENTY:
        return table
    label = table.labels.label[None, table.headline]
    counts, _ = sums.tally("number of outcomes", label, 2, shares.EVENTS_OF_A_LONG_TABLE)
    inputs = sum(1 if each.levels is None else len(each.levels) for each in columns)
    events_wanted = _EVENTS_AN_INPUT * inputs * max(1, sums.noise() / 5)
    most = round(max(_PLENTY, sums.size * events_wanted / max(counts.min(), 1)), -3)
    return table.subset(sums.ledger.thin(len(table.patients), most))


def _is_about(remark: str, predictor: Predictor) -> bool:
    return any(f"he column {predictor.name}{after}" in remark for after in (", ", " is "))


def _horizon(table: Table, firsts: np.ndarray, sums: Sums) -> float:
    """About the median time of an event."""
    label, duration, _ = table.truth.at(firsts)
    assert duration is not None
    events = sums.tally("number of events", label[None] - 1, 1, shares.NUMBER_OF_EVENTS)[0][0]

    def located(name: str, among: np.ndarray, filled: float, guess: Guess, rounds: int) -> Guess:
        # It is one number, but all else rests on it. So few patients pay more.
        least, most = shares.HORIZON_ROUND
        share = np.clip(rounds * (16 * sums.noise() / max(filled, 1)) ** 2, least, most * rounds)
        times = np.where(among & (duration > 0), duration, np.nan)
        return quantiles.locate(sums, name, [times], [guess], np.r_[filled], share, rounds)[0]

    guess = located("times of follow-up", label >= 0, sums.size, Guess.vague(negative=0), 2)
    # Events may come much sooner than follow-up ends.
    values = np.union1d(guess.values, guess.values / 6)
    below = (np.interp(values, *guess) + np.interp(6 * values, *guess)) / 2
    guess = located("times of events", label == 1, events[0], Guess(values, below), 3)
    return float(f"{max(float(guess.at(0.5)), 1e-12):.2g}")


def _numeric_columns(
    cells: dict[str, pd.Series],
    schema: dict[str, Declared],
    sorts: dict[str, Sorts],
    noise: float,
    sums: Sums,
) -> tuple[dict[str, Predictor], list[str]]:
    """The predictors that are numbers, and remarks on what in them is not read as it looks."""
    flags, measured, filled = {}, [], {}
    with_units = [name for name, counts in sorts.items() if counts.quantities > _SURE * noise]
    units = _units({name: cells[name] for name in with_units}, sums)
    for name, counts in sorts.items():
        blank = Predictor(name, range=schema[name].range, unit=units.get(name, ""))
        missing = sum(count for count in (counts.unknown, counts.empty) if count > _CLEAR * noise)
        filled[name] = sums.size - missing
        if not (schema[name].stated or _holds_numbers(counts, blank.unit, filled[name], noise)):
            continue
        limits = counts.limits if counts.limits > _CLEAR * noise else 0
        others = counts.small + counts.others + counts.quantities + limits
        is_binary = (
            counts.zeros + counts.ones > max(others, filled[name] / 2) and others < 4 * noise
        )
        size = max(filled[name], noise)
        # Coded 1 and 2, say. Quantiles would all close in on the 1.
        starts_at_one = max(counts.zeros, others - counts.small) < _CLEAR * noise
        if _is_signed(counts, noise):
            codes = () if blank.range else tuple(code for code in MISSING_CODES if code != -1)
            measured.append(replace(blank, missing_codes=codes))
        elif starts_at_one and counts.ones > 0.75 * size and counts.small > counts.zeros + noise:
            flags[name] = _flag(blank, MOSTLY_ONES, 1, counts.small / size)
        elif is_binary and counts.small < counts.zeros + _CLEAR * noise:
            flags[name] = _flag(blank, FLAG_RANGE, 0, (1 + (counts.ones - counts.zeros) / size) / 2)
        else:
            filled[name] -= sum(n for n in (counts.words, *counts.codes) if n > _SURE * noise)
            measured.append(blank if blank.range else replace(blank, missing_codes=MISSING_CODES))

    found, remarks = flags | numbers(cells, measured, filled, sums), []
    for name, predictor in found.items():
        counts = sorts[name]
        repeated = {
            c for c, n in zip(MISSING_CODES, counts.codes, strict=True) if n > _SURE * noise
        }
        if _is_signed(counts, noise):
            repeated.discard(-1)
        if not predictor.range:
            # The outer knots mark the tails, and are no quantiles.
            usual = np.array([0, 1] if name in flags else predictor.values[2:-2])
            codes = far_codes(sorted({*SURE_CODES, *repeated}), usual)
            found[name] = predictor = replace(predictor, missing_codes=codes)
        if used := sorted(repeated.intersection(predictor.missing_codes)):
            remarks.append(predictor.about_codes(used))
        if predictor.unit:
            remarks.append(predictor.about_unit())
        if max(counts.words, counts.unknown) > _SURE * noise:
            remarks.append(predictor.about_words())
        if counts.limits > _SURE * noise:
            remarks.append(predictor.about_limits())
    return found, remarks


def _is_signed(counts: Sorts, noise: float) -> bool:
    """Whether a column clearly has -1 beside 0 or 1 among small whole numbers.

    There it is no missing value, as it is beside 1 and 2.
    """
    has_minus_one = counts.codes[MISSING_CODES.index(-1)] > _SURE * noise
    all_small = max(counts.others, counts.quantities, counts.limits) < _CLEAR * noise
    is_adjacent = counts.zeros > _CLEAR * noise or counts.small < _CLEAR * noise
    return bool(has_minus_one and all_small and is_adjacent)


def _count_sorts(
    cells: dict[str, pd.Series], schema: dict[str, Declared], sums: Sums
) -> tuple[dict[str, Sorts], float]:
    """The `Sorts` of each column that may be of numbers, and the noise in each count."""
    names = [name for name in cells if schema[name].stated != "category"]
    if not names:
        return {}, 0.0
    bins = np.array([_sort_of(cells[name], schema[name]) for name in names])
    plain = len(Sorts._fields) - 1
    width = plain + len(MISSING_CODES)
    counts, noise = sums.tally("kind of each column", bins, width, shares.KINDS_OF_COLUMNS)
    sorts = [Sorts._make([*each[:plain], each[plain:]]) for each in counts]
    return dict(zip(names, sorts, strict=True)), noise


def _sort_of(column: pd.Series, declared: Declared) -> np.ndarray:
    """Each cell's position among the `Sorts`, with the codes last."""
    numbers = Predictor("", range=declared.range).numbers(column)
    is_word, is_limit = worded(column)
    with_unit = quantities(column)[0]
    if is_categorical(column) and not declared.stated:
        is_word, with_unit = column.notna().to_numpy(), with_unit + np.nan
    tests = {
        "quantities": np.isfinite(with_unit) & ~np.isin(with_unit, range(11)),
        "words": is_word,
        "limits": is_limit,
        "zeros": numbers == 0,
        "ones": numbers == 1,
        "small": np.isin(numbers, range(2, 11)),
        "others": ~np.isnan(numbers),
    }
    tests["unknown"] = np.isnan(numbers)
    tests["unknown"][np.isnan(numbers)] = as_words(column[np.isnan(numbers)]).notna()
    places = [Sorts._fields.index(name) for name in tests]
    sort = np.select(list(tests.values()), places, Sorts._fields.index("empty"))
    code = pd.Index(MISSING_CODES).get_indexer(numbers)
    return np.where((code >= 0) & ~is_word, Sorts._fields.index("codes") + code, sort)


def _holds_numbers(counts: Sorts, unit: str, filled: float, noise: float) -> bool:
    """Whether a column has few words, or many numbers that cannot be the names of levels."""
    many = counts.others + (counts.quantities if unit else 0)
    if many > max(filled / 3, _SURE * noise):
        return True
    words = counts.words
    if counts.quantities > _CLEAR * noise and not unit:
        words += counts.quantities
    limits = counts.limits if counts.limits > _CLEAR * noise else 0
    mostly_text = words + limits > max(counts.small + many, filled / 3)
    return not (mostly_text or words > 0.1 * filled + _CLEAR * noise)


def _units(cells: dict[str, pd.Series], sums: Sums) -> dict[str, str]:
    """For each column, the unit in which very many of its numbers are written, if there is one."""
    if not cells:
        return {}
    units = [pd.Series(quantities(column)[1]).replace("", None) for column in cells.values()]
    found = {}
    for name, common in zip(cells, sums.common_in_each("units", units), strict=True):
        if len(common) > 1:
            raise predictors.mixed_units(name, common.index)
        found[name] = str(next(iter(common.index), ""))
    return found


def _flag(blank: Predictor, values: tuple[float, ...], lower: int, share: float) -> Predictor:
    """A column that seems to hold the number ``lower``, and the next in a ``share`` of its rows."""
    share = float(np.clip(share, 0.1, 0.9))
    centre, spread = lower + share, float(np.sqrt(share * (1 - share)))
    scores = tuple((value - centre) / spread for value in values)
    return replace(blank, centre=centre, spread=spread, values=values, scores=scores)


def numbers(
    cells: dict[str, pd.Series], blanks: list[Predictor], filled: dict[str, float], sums: Sums
) -> dict[str, Predictor]:
    """The ``blanks`` with their scaling, given about how many cells of each are ``filled``."""
    if not blanks:
        return {}
    guesses = quantiles.locate(
        sums,
        "quantiles of each number",
        [each.numbers(cells[each.name]) for each in blanks],
        [Guess.vague(each.range) for each in blanks],
        np.array([filled[each.name] for each in blanks]),
        shares.SCALES_OF_NUMBERS,
    )
    noise = sums.noise(shares.SCALES_OF_NUMBERS / quantiles.ROUNDS) * np.sqrt(len(blanks))
    return {
        each.name: _scaled(each, guess, 3 * noise / max(filled[each.name], 1))
        for each, guess in zip(blanks, guesses, strict=True)
    }


def _scaled(blank: Predictor, guess: Guess, stray: float) -> Predictor:
    """Without the false steps that noise gives a guess, or the ``stray`` share in its tails."""
    tail = np.clip(stray, 0.03, 0.2)
    least, low, high, most = guess.at(np.array([tail, 0.2, 0.8, 1 - tail]))
    reach = 2 * (high - low)
    values = guess.at(_SHARES_BELOW).clip(min(least, low - reach), max(most, high + reach))
    centre = float(values.mean())
    spread = max(float(values.std()), 1e-6 * abs(centre), 1e-12)
    knots = np.union1d(values[::2], centre + spread * np.array([-_TAIL, -3, 3, _TAIL]))
    ranks = special.ndtr((knots[:, None] - values) / (0.2 * spread)).mean(axis=1)
    scores = special.ndtri(ranks.clip(0.01, 0.99))
    shape = {"values": tuple(knots.tolist()), "scores": tuple(scores.tolist())}
    return replace(blank, centre=centre, spread=spread, **shape)  # type: ignore[arg-type]


def _levels(cells: dict[str, pd.Series], sums: Sums) -> dict[str, list[str]]:
    """Levels: by name if very many patients have them, and otherwise by a bucket that many do.

    The buckets are fixed beforehand, so they need no threshold against a level of one patient.
    """
    if not cells:
        return {}
    assert sums.ledger is not None
    coded = [pd.factorize(as_words(it).fillna(MISSING)) for it in cells.values()]
    blocks: Outside = [(list(words), one_hot(at[None], len(words))) for at, words in coded]
    clip, noise = np.sqrt(len(cells)), sums.noise(shares.NAMES_OF_LEVELS)
    counts = sums.ledger.common("names of common levels", blocks, clip, noise, len(cells))
    levels, rest = {}, {}
    for name, (at, words), each in zip(cells, coded, counts, strict=True):
        named = each.nlargest(MOST_LEVELS)
        levels[name] = sorted(named.index)
        # What no named level holds, if it is clearly something.
        if sums.size - named.sum() > clip * noise * np.sqrt(len(named)) + sums.size / 50:
            buckets = np.array([bucket(word) for word in words], int)
            rest[name] = np.where(words.isin(named.index), -1, buckets)[at]
    if rest:
        rows, share = np.array(list(rest.values())), shares.UNNAMED_LEVELS
        held, noise = sums.tally("other levels, unnamed", rows, BUCKETS, share)
        for name, each in zip(rest, held, strict=True):
            empty = stats.false_discovery_control(stats.norm.sf(each / noise))
            common = pd.Series(each)[empty < _EMPTY]
            common = common.nlargest(MOST_LEVELS - len(levels[name])).sort_index()
            levels[name] += map(unnamed, common.index)
    return levels
