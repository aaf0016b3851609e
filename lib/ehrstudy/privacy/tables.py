"""How a private fit reads a table. Only the names of its columns and the question are public.

Each cell is read by itself. Whatever is decided of a column rests on noised counts of each
patient's first row, or on the schema.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special, stats

from ehrprep import encoding, predictors
from ehrprep.cohort import Outside
from ehrprep.encoding import BUCKETS, MOST_LEVELS, Predictor
from ehrprep.predictors import GAP
from ehrprep.question import Declared
from ehrprep.table import Table
from ehrstudy.privacy import quantiles, screening
from ehrstudy.privacy.quantiles import Guess
from ehrstudy.privacy.survey import Survey, one_hot

SHARES = {"events": 0.005, "kinds": 0.03, "numbers": 0.09, "names": 0.02, "buckets": 0.08}
_WORD, _LIMIT, _ZERO, _ONE, _OTHER, _GAP = range(6)
_CLEAR = 2.5  # deviations of the noise
_EMPTY = 0.2  # the share of the kept buckets that may hold nobody
_SHARES_BELOW = (np.arange(50) + 0.5) / 50
_TAIL = 10  # standard deviations from the mean, within which no value is called extreme


def learn(table: Table, survey: Survey) -> tuple[Table, tuple[Predictor, ...]]:
    """A table that is `Table.by_patient`, with its horizons; and its predictors."""
    firsts = table.headline
    if table.question.time and not table.question.horizons:
        table = table.by([_horizon(table, firsts, survey)])
    screening.require_outcomes(table, firsts, survey)
    everyone, (survey, chosen) = survey, survey.sample(len(table.predictors))
    cells = {name: table.frame[name].iloc[firsts[chosen]] for name in table.predictors}
    schema = {name: table.schema.get(name, Declared()) for name in cells}
    found = {
        name: Predictor(name, predictors.levels(it))
        for name, it in schema.items()
        if it.levels and it.stated == "category"
    }
    kinds, noise = _kinds(cells, schema, survey)
    measured = {}
    for name, counts in kinds.items():
        words, limits, zeros, ones, others, gaps = counts
        filled = survey.size - gaps * (gaps > _CLEAR * noise)
        limits *= limits > _CLEAR * noise
        # As without privacy, a few words among numbers are stray cells.
        if schema[name].stated or not (
            words > 0.1 * filled + _CLEAR * noise or words + limits > max(others, filled / 3)
        ):
            if zeros + ones > max(others, filled / 2) and others + limits < _CLEAR * noise:
                share = np.clip((1 + (ones - zeros) / max(filled, noise)) / 2, 0.1, 0.9)
                found[name] = _flag(name, float(share), schema[name])
            else:
                measured[name] = filled
    found |= numbers(cells, measured, schema, survey)
    worded = [name for name in cells if name not in found]
    wider, more = everyone.sample(MOST_LEVELS * len(worded))  # so that small levels are seen
    found |= _categories({name: table.frame[name].iloc[firsts[more]] for name in worded}, wider)
    columns = tuple(found[name] for name in cells)
    if table.screen:
        unsure = [(each, cells[each.name]) for each in columns if each.name not in table.schema]
        screening.refuse_unfit(unsure, table, firsts[chosen], survey)
    return table, columns


def _horizon(table: Table, firsts: np.ndarray, survey: Survey) -> float:
    """About the median time of an event."""
    label, duration, _ = table.truth.at(firsts)
    assert duration is not None
    events = survey.tally("number of events", label[None] - 1, 1, SHARES["events"])[0][0]

    def located(name: str, among: np.ndarray, filled: float, guess: Guess, rounds: int) -> Guess:
        # It is one number, but all else rests on it. So few patients pay more.
        share = np.clip(rounds * (16 * survey.noise() / max(filled, 1)) ** 2, 0.005, 0.03 * rounds)
        times = np.where(among & (duration > 0), duration, np.nan)
        return quantiles.locate(survey, name, [times], [guess], np.r_[filled], share, rounds)[0]

    guess = located("times of follow-up", label >= 0, survey.size, Guess.vague(negative=0), 2)
    # Events may come much sooner than follow-up ends.
    values = np.union1d(guess.values, guess.values / 6)
    below = (np.interp(values, *guess) + np.interp(6 * values, *guess)) / 2
    guess = located("times of events", label == 1, events[0], Guess(values, below), 3)
    return float(f"{max(float(guess.at(0.5)), 1e-12):.2g}")


def _kinds(
    cells: dict[str, pd.Series], schema: dict[str, Declared], survey: Survey
) -> tuple[dict[str, np.ndarray], float]:
    """For each column that may be of numbers, its cells of each sort; and the noise."""
    bins = {}
    for name, column in cells.items():
        if (stated := schema[name].stated) != "category":
            numbers = Predictor(name, range=schema[name].range).numbers(column)
            words, limits = predictors.worded(column)
            if column.dtype == "category":
                words = column.notna().to_numpy()
            sorts = [words & (not stated), limits, numbers == 0, numbers == 1, ~np.isnan(numbers)]
            bins[name] = np.select(sorts, [_WORD, _LIMIT, _ZERO, _ONE, _OTHER], _GAP)
    if not bins:
        return {}, 0.0
    rows = np.array(list(bins.values()))
    counts, noise = survey.tally("kind of each column", rows, _GAP + 1, SHARES["kinds"])
    return dict(zip(bins, counts, strict=True)), noise


def _flag(name: str, share: float, declared: Declared) -> Predictor:
    """A column that seems to hold only 0 and 1, and of which this ``share`` are 1."""
    spread = float(np.sqrt(share * (1 - share)))
    values = np.array([-1.0, 2.0])
    scores = tuple(((values - share) / spread).tolist())
    return Predictor(name, None, share, spread, tuple(values.tolist()), scores, declared.range)


def numbers(
    cells: dict[str, pd.Series],
    filled: dict[str, float],
    schema: dict[str, Declared],
    survey: Survey,
) -> dict[str, Predictor]:
    """The scaling of the columns of which so many cells are ``filled``."""
    if not filled:
        return {}
    blank = [Predictor(name, range=schema[name].range) for name in filled]
    guesses = quantiles.locate(
        survey,
        "quantiles of each number",
        [each.numbers(cells[each.name]) for each in blank],
        [Guess.vague(each.range) for each in blank],
        np.array(list(filled.values())),
        SHARES["numbers"],
    )
    noise = survey.noise(SHARES["numbers"] / quantiles.ROUNDS) * np.sqrt(len(blank))
    return {
        each.name: _scaled(each, guess, 3 * noise / max(filled[each.name], 1))
        for each, guess in zip(blank, guesses, strict=True)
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


def _categories(cells: dict[str, pd.Series], survey: Survey) -> dict[str, Predictor]:
    """Levels: by name if very many patients have them, and otherwise by a bucket that many do.

    The buckets are fixed beforehand, so they need no threshold against a level of one patient.
    """
    if not cells:
        return {}
    assert survey.ledger is not None
    coded = [pd.factorize(predictors.as_words(it).fillna(GAP)) for it in cells.values()]
    blocks: Outside = [(list(words), one_hot(at[None], len(words))) for at, words in coded]
    clip, noise = np.sqrt(len(cells)), survey.noise(SHARES["names"])
    counts = survey.ledger.common("names of common levels", blocks, clip, noise, len(cells))
    levels, rest = {}, {}
    for name, (at, words), each in zip(cells, coded, counts, strict=True):
        named = each.nlargest(MOST_LEVELS)
        levels[name] = sorted(named.index)
        # What no named level holds, if it is clearly something.
        if survey.size - named.sum() > clip * noise * np.sqrt(len(named)) + survey.size / 50:
            buckets = np.array([encoding.bucket(word) for word in words], int)
            rest[name] = np.where(words.isin(named.index), -1, buckets)[at]
    if rest:
        rows, share = np.array(list(rest.values())), SHARES["buckets"]
        held, noise = survey.tally("other levels, unnamed", rows, BUCKETS, share)
        for name, each in zip(rest, held, strict=True):
            empty = stats.false_discovery_control(stats.norm.sf(each / noise))
            common = pd.Series(each)[empty < _EMPTY]
            common = common.nlargest(MOST_LEVELS - len(levels[name])).sort_index()
            levels[name] += map(encoding.unnamed, common.index)
    return {name: Predictor(name, tuple(dict.fromkeys(it))) for name, it in levels.items()}
