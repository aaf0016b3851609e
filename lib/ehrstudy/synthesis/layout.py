"""What a copy needs beyond the private encoder: bins, decimals, spellings and the scale of time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from ehrprep.cohorts.cohort import Table
from ehrprep.cohorts.entry import Dates, as_times
from ehrprep.cohorts.predictors import FLAG_RANGE, Predictor
from ehrprep.cohorts.table_columns import find
from ehrprep.cohorts.table_rows import SYNTHETIC_ID
from ehrprep.records import YEAR
from ehrstudy.privacy import quantiles, shares
from ehrstudy.privacy.quantiles import Guess
from ehrstudy.privacy.sums import Sums
from ehrstudy.synthesis import numbers, words
from ehrstudy.synthesis.columns import Category, Column, Number, as_column
from ehrstudy.synthesis.numbers import Grid

EVENT, COMPETING, CENSORED = range(3)
_BINS = 0.45  # of a number, for each unit of the square root of the size over the noise
_PREDICTOR_BINS, _TIME_BINS = (5, 24), (6, 32)  # the fewest and the most
_TIME_REACH = 1.0  # follow-up ends when a study does, so its tail is short
_CALENDAR = Guess(  # in days since 1970
    (np.array([1850, 1950, 1990, 2030, 2100]) - 1970) * YEAR, np.array([0, 0.05, 0.25, 0.97, 1])
)


@dataclass(frozen=True, eq=False)
class Layout:
    """How each patient's first row becomes bins, and how bins become rows of the same table.

    Attributes:
        header: The copy's columns in order.
        columns: The predictors, and last the entry if there is one.
        times: The bins of the time from entry, which is in days if there are dates.
        horizon: The longest, in the same unit.
        statuses: The spellings of the event, of a competing one and of censoring.
        named: The columns of the ``id`` and ``status``, and of any ``time`` and ``entry``.
    """

    header: list[str]
    columns: list[Column]
    times: Grid | None
    horizon: float
    statuses: list[pd.Series]
    named: dict[str, str]
    dated: bool

    @classmethod
    def learn(
        cls, table: Table, predictors: tuple[Predictor, ...], sums: Sums, date_order: str | None
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """The layout of a table with one row a patient, and its patients in bins.

        Returns:
            The layout; the bins, of shape (columns, patients); and each patient's outcome, which
            is three times the bin of her time plus how her follow-up ended.
        """
        asked, frame = table.question, table.frame
        roles = {"status": asked.event or asked.label, "time": asked.time, "entry": asked.entry}
        named = {role: find(frame, name) for role, name in roles.items() if name}
        header = [name for name in frame if name in (asked.id, *named.values(), *table.predictors)]
        named["id"] = asked.id or "patient_id"
        predictors = tuple(each for each in predictors if each.name != named.get("entry"))
        spellings = _spellings(table, predictors, named["status"], sums)

        numeric = [each for each in predictors if each.levels is None]
        values = {each.name: each.numbers(frame[each.name]) for each in numeric}
        guesses = {each.name: numbers.guess_of(each) for each in numeric if not _is_flag(each)}
        for name, (cells, guess) in _times(table, named, sums, date_order).items():
            values[name], guesses[name] = cells, guess
        found = numbers.formats([values[name] for name in guesses], list(guesses.values()), sums)
        formats = dict(zip(guesses, found, strict=True))

        affordable = _BINS * np.sqrt(sums.size / sums.noise())
        width = int(np.clip(affordable / len(table.predictors) ** 0.25, *_PREDICTOR_BINS))
        columns: list[Column] = []
        bins = np.empty((len(predictors) + bool(asked.entry), len(frame)), np.int16)
        for position, each in enumerate(predictors):
            name, words_of = each.name, spellings.get(each.name, pd.Series(dtype=float))
            if each.levels is None:
                grid = Grid.of_predictor(each, formats.get(name, numbers.Format()), width)
                if truth_values := words.flag_spellings(words_of):
                    grid = Grid.of_truth_values()
                columns.append(Number(name, grid, each.unit, truth_values, _is_flag(each)))
                bins[position] = grid.bins(values.pop(name))
            else:
                levels = words.Levels.of(each, words_of, table.schema.get(name))
                columns.append(Category(name, levels))
                bins[position] = levels.bins(frame[name])
        if entry := named.get("entry"):
            written = replace(formats[entry], has_negatives=True) if asked.dated else formats[entry]
            grid = Grid.of(guesses[entry], written, width)
            columns.append(Number(entry, grid, may_be_missing=False))
            bins[-1] = grid.bins(values[entry])

        label, _, competing = table.truth
        is_competing = np.zeros(len(label), bool) if competing is None else competing
        outcomes = np.select([label == 1, is_competing], [EVENT, COMPETING], CENSORED)
        times = None
        horizon = max(table.horizons.values(), default=0) * (YEAR if asked.dated else 1)
        if time := named.get("time"):
            width = int(np.clip(affordable, *_TIME_BINS))
            times = Grid.of(guesses[time], replace(formats[time], has_negatives=False), width)
            times = _reaching(times, horizon)
            outcomes += 3 * times.bins(values[time])
        statuses = words.status_spellings(spellings[named["status"]], asked)
        header = header if asked.id else [named["id"], *header]
        return cls(header, columns, times, horizon, statuses, named, asked.dated), bins, outcomes

    def rows(
        self, bins: np.ndarray, outcomes: np.ndarray, rng: np.random.Generator
    ) -> pd.DataFrame:
        """A table with a new patient for each of the ``outcomes``, who has cells in these bins."""
        cells = {it.name: it.cells(of, rng) for it, of in zip(self.columns, bins, strict=True)}
        count, named = len(outcomes), self.named
        cells[named["id"]] = SYNTHETIC_ID + pd.Series(np.arange(1, count + 1)).astype(str)
        statuses, durations = np.empty(count, object), np.zeros(count)
        for ending in np.unique(outcomes % 3):
            rows = outcomes % 3 == ending
            statuses[rows] = words.draw(self.statuses[ending], rows.sum(), rng)
            if self.times:
                durations[rows] = self.times.draw(outcomes[rows] // 3, rng, _TIME_REACH)
        cells[named["status"]] = pd.Series(statuses)
        if self.times and "entry" in named:
            entry = self.columns[-1]
            assert isinstance(entry, Number)
            decimals = max(self.times.decimals, entry.grid.decimals)
            cells[named["time"]] = as_column(
                cells[entry.name].to_numpy(float) + durations, decimals
            )
            for name in (entry.name, named["time"]) if self.dated else ():
                cells[name] = _as_dates(cells[name], with_hours=decimals > 0)
        elif self.times:
            cells[named["time"]] = as_column(durations, self.times.decimals)
        return pd.DataFrame({name: _typed(cells[name]) for name in self.header}, copy=False)


def _is_flag(predictor: Predictor) -> bool:
    return predictor.values == FLAG_RANGE


def _spellings(
    table: Table, predictors: tuple[Predictor, ...], status: str, sums: Sums
) -> dict[str, pd.Series]:
    """The common spellings in the status, in each flag, and in each category with no schema."""
    declared = {name for name, each in table.schema.items() if each.levels}
    known = {it.name: it.levels for it in predictors if it.levels is not None}
    known = {name: levels for name, levels in known.items() if name not in declared}
    names = [status, *known, *(each.name for each in predictors if _is_flag(each))]
    return words.common_spellings({name: table.frame[name] for name in names}, known, sums)


def _times(
    table: Table, named: dict[str, str], sums: Sums, date_order: str | None
) -> dict[str, tuple[np.ndarray, Guess]]:
    """Each patient's time from entry, and her entry; with a noisy distribution of each."""
    if table.truth.duration is None:
        return {}
    dated, size, share = table.question.dated, np.array([sums.size]), shares.SYNTHETIC_TIMES
    unit = YEAR if dated else 1
    durations = (table.truth.duration * unit).round(9)
    logs = np.linspace(-15, 15, 121)  # a log-logistic distribution about twice the horizon
    horizon = next(iter(table.horizons.values())) * unit
    near = Guess(np.r_[0, 2 * horizon * np.exp(logs)], np.r_[0, special.expit(logs[:-1]), 1])
    (guess,) = quantiles.locate(sums, "quantiles of time", [durations], [near], size, share, 3)
    found = {named["time"]: (durations, guess)}
    if "entry" in named:
        column = table.frame[named["entry"]]
        # With no order given, the rows that are left read the same in either.
        order = date_order or "day_first"
        entries = Dates.of([column], order).days[0] if dated else as_times(column)
        vague = _CALENDAR if dated else Guess.vague()
        (guess,) = quantiles.locate(sums, "quantiles of entry", [entries], [vague], size, share, 4)
        found[named["entry"]] = entries, guess
    return found


def _reaching(times: Grid, horizon: float) -> Grid:
    """The bins, with a last one that starts at the horizon if none starts later.

    The encoder has seen that some patients reach it, and so must some in the copy.
    """
    step = 10.0**-times.decimals
    edge = (np.ceil(horizon / step - 1e-9) - 0.5) * step
    if len(times.edges) and edge <= times.edges[-1] + step / 2:
        return times
    most = max(times.limits[1], edge + step / 2)
    return replace(times, edges=np.append(times.edges, edge), limits=(times.limits[0], most))


def _as_dates(days: pd.Series, with_hours: bool) -> pd.Series:
    seconds = (days.to_numpy(float) * 86_400).round().astype("datetime64[s]")
    written = pd.Series(np.datetime_as_string(seconds, "s" if with_hours else "D"), dtype=object)
    return written.str.replace("T", " ")


def _typed(column: pd.Series) -> pd.Series:
    """A column of words as integers or as truth values, if that is how all of them are spelled."""
    if column.dtype != object:
        return column
    spelled = set(column.dropna())
    if spelled and spelled <= {"True", "False"}:
        is_true = column == "True"
        return is_true.astype("boolean").mask(column.isna()) if column.hasnans else is_true
    if not all(map(_is_integer, spelled)):
        return column
    return as_column(column.astype(float).to_numpy(), 0)


def _is_integer(word: str) -> bool:
    return len(word) < 16 and word.removeprefix("-").isdecimal() and str(int(word)) == word
