"""How a private fit reads a table. Only the names of its columns and the question are public.

Each cell is read by itself. Whatever is decided of a column rests on noised counts of each
patient's first row, or on the schema.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from ehrprep import encoding, predictors
from ehrprep.encoding import BUCKETS, MOST_LEVELS, Predictor
from ehrprep.predictors import GAP
from ehrprep.question import Declared
from ehrprep.table import Table
from ehrstudy.privacy import quantiles, screening
from ehrstudy.privacy.quantiles import Guess
from ehrstudy.privacy.survey import Survey, one_hot

SHARES = {"horizon": 0.02, "kinds": 0.03, "numbers": 0.12, "names": 0.02, "buckets": 0.06}
_WORD, _LIMIT, _ZERO, _ONE, _OTHER, _GAP = range(6)
_CLEAR = 2.5  # deviations of the noise
_SHARES_BELOW = (np.arange(50) + 0.5) / 50
_TAIL = 10  # standard deviations from the mean, within which no value is called extreme


def learn(table: Table, survey: Survey) -> tuple[Table, tuple[Predictor, ...]]:
    """A table that is `Table.by_patient`, with its horizons; and its predictors."""
    firsts = np.flatnonzero(np.diff(table.patient, prepend=-1))
    if table.question.time and not table.question.horizons:
        table = table.by([_horizon(table, firsts, survey)])
    screening.require_outcomes(table, firsts, survey)
    survey, chosen = survey.sample(len(table.predictors))
    cells = {name: table.frame[name].iloc[firsts[chosen]] for name in table.predictors}
    schema = {name: table.schema.get(name, Declared()) for name in cells}
    found = {
        name: Predictor(name, predictors.levels(it))
        for name, it in schema.items()
        if it.levels and it.stated == "category"
    }
    kinds, noise = _kinds(cells, schema, survey)
    flags, numbers = {}, {}
    for name, counts in kinds.items():
        words, limits, zeros, ones, others, gaps = counts
        filled = survey.size - gaps * (gaps > _CLEAR * noise)
        plain = zeros + ones + others
        # As without privacy, a few words among numbers are stray cells.
        if schema[name].stated or not (
            words > 0.1 * filled + _CLEAR * noise
            or words + limits > max(filled / 2, plain - _CLEAR * noise)
        ):
            binary = zeros + ones > filled / 2 and others + limits < _CLEAR * np.sqrt(2) * noise
            flags[name], numbers[name] = binary, filled
            share = np.clip((1 + (ones - zeros) / max(filled, noise)) / 2, 0.1, 0.9)
            found[name] = _flag(name, float(share), schema[name])
    measured = {name: filled for name, filled in numbers.items() if not flags[name]}
    found |= _numbers(cells, measured, schema, survey)
    found |= _categories({it: cells[it] for it in cells if it not in found}, survey)
    columns = tuple(found[name] for name in cells)
    if table.screen:
        unsure = [(each, cells[each.name]) for each in columns if each.name not in table.schema]
        screening.refuse_unfit(unsure, table, firsts[chosen], survey)
    return table, columns


def _horizon(table: Table, firsts: np.ndarray, survey: Survey) -> float:
    """About the median time of an event."""
    label, duration, _ = table.truth.at(firsts)
    assert duration is not None
    share = SHARES["horizon"]
    events = survey.tally("number of events", label[None] - 1, 1, share / 4)[0][0]
    times, guess = np.where((label == 1) & (duration > 0), duration, np.nan), Guess.vague(None, 0)
    (guess,) = quantiles.locate(
        survey, "times of events", [times], [guess], events, 0.75 * share, 3
    )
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


def _numbers(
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
    return {each.name: _scaled(each, guess) for each, guess in zip(blank, guesses, strict=True)}


def _scaled(blank: Predictor, guess: Guess) -> Predictor:
    """Noise leaves a guess with stray tails and false steps, so they are cut and smoothed."""
    low, high = guess.at(np.array([0.2, 0.8]))
    values = guess.at(_SHARES_BELOW).clip(low - 2 * (high - low), high + 2 * (high - low))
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
    positions, widths = np.array([at for at, _ in coded]), [len(words) for _, words in coded]
    clip, noise = np.sqrt(len(cells)), survey.noise(SHARES["names"])
    having = one_hot(positions, widths)
    counts = survey.ledger.common("names of common levels", having, clip, noise, len(cells))
    levels, rest = {}, {}
    for name, (at, words), each in zip(
        cells, coded, np.split(counts, np.cumsum(widths)[:-1]), strict=True
    ):
        named = pd.Series(each, words)[each > 0].nlargest(MOST_LEVELS)
        levels[name] = sorted(named.index)
        # What no named level holds, if it is clearly something.
        if survey.size - named.sum() > clip * noise * np.sqrt(len(named)) + survey.size / 50:
            buckets = np.array([encoding.bucket(word) for word in words], int)
            rest[name] = np.where(words.isin(named.index), -1, buckets)[at]
    if rest:
        rows, share = np.array(list(rest.values())), SHARES["buckets"]
        counts, noise = survey.tally("other levels, unnamed", rows, BUCKETS, share)
        for name, each in zip(rest, counts, strict=True):
            common = pd.Series(each)[each > (_CLEAR + 0.3) * noise]
            common = common.nlargest(MOST_LEVELS - len(levels[name])).sort_index()
            levels[name] += map(encoding.unnamed, common.index)
    return {name: Predictor(name, tuple(dict.fromkeys(it))) for name, it in levels.items()}
