"""All that a private evaluation reads of its patients, as charged releases.

Small ones come first, and choose the bands of risk, the steps of time and the groups. One large
one then counts the rows in all those cells.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from ehrprep.cohorts import predictors
from ehrprep.cohorts.cohort import Cohort
from ehrprep.cohorts.design import Outside
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.values import MISSING
from ehrstudy.metrics.private_scores import NORM, Banded, Grid
from ehrstudy.privacy import shares
from ehrstudy.privacy.quantiles import Guess, locate
from ehrstudy.privacy.sums import Sums, one_hot

OTHER, MOST_LEVELS = "(other)", 30
_CAPS = np.array([1, 2, 3, 5, 8, 16, 32, 64, 128, 256])
# Tied times are sought in bins 0.2% wide, from 1/250 of the main horizon to 60 times it. The
# horizon lies in the middle of a bin.
_TIME_EDGES = 1.002 ** (np.arange(-2760, 2050) + 0.5)
_LEAST_TIED_SHARE = 0.005  # of the patients; continuous times put fewer in one bin
_LEAST_CENSORED_SHARE = 0.02  # under which the order of tied times moves no score by a horizon
_MOST_TIED_STEPS = 20
_LATER_STEPS = np.array([1.15, 1.35, 1.6, 1.9, 2.5, np.inf])  # in multiples of the last tied time
_FINE = (np.arange(1000) + 0.5) / 1000


class Target(NamedTuple):
    """Each row's risk of one thing, and whether it came. An endless ``horizon`` is for ranking."""

    risk: np.ndarray
    event: np.ndarray
    horizon: float | None
    worth: float  # its share of the precision, beside the others'


class Rows(NamedTuple):
    """The rows that are scored: whose they are, and how their follow-up ended."""

    patient: np.ndarray
    duration: np.ndarray
    competing: np.ndarray | None

    @property
    def firsts(self) -> np.ndarray:
        return np.unique(self.patient, return_index=True)[1]


class RowCounts(NamedTuple):
    """How many rows the patients have, from counts with noise added.

    Attributes:
        most: The most rows that one patient counts for.
        mean: The mean number of a patient's rows.
        design_effect: The factor on the variance of sampling, if a patient's rows are all alike.
    """

    most: int
    mean: float
    design_effect: float


class Grouping(NamedTuple):
    """The names of some disjoint groups, and each row's position among them."""

    names: list[str]
    position: np.ndarray


def counted(
    rows: Rows,
    targets: Sequence[Target],
    groupings: Sequence[Grouping],
    sums: Sums,
    resamples: int,
    seed: int,
) -> tuple[dict[tuple[str, int], Banded], int]:
    """The table of each group and numbered target, and the most rows that a patient counts for.

    A patient's rows weigh that many at most, so what she adds to each table is no longer than that
    times `NORM`. The tables' weights have squares that sum to 1, which bounds what she adds to all.
    """
    assert sums.ledger is not None
    most, mean_rows, design_effect = _row_counts(rows, targets[0], sums)
    weight = np.minimum(1, most / np.bincount(rows.patient)[rows.patient])
    everyone = Grouping(["all"], np.zeros(len(weight), int))
    blocks = [
        (grouping, number, target.worth / (1 if grouping is everyone else len(groupings)))
        for grouping in (everyone, *groupings)
        for number, target in enumerate(targets)
        if grouping is everyone or target.horizon != np.inf
    ]
    gains = np.sqrt([worth / sum(block[2] for block in blocks) for *_, worth in blocks])
    rivals = np.zeros(len(weight), bool) if rows.competing is None else rows.competing
    planner, grids, records = _Planner(rows, targets, sums), [], []
    for (grouping, number, _), gain in zip(blocks, gains, strict=True):
        # The counts grow with the mean number of rows, and the noise with the largest.
        grid = planner.grid(number, gain / len(grouping.names) * mean_rows / most)
        grids.append(grid)
        cells, values = grid.cells(*targets[number][:2], rows.duration, rivals)
        places = np.tile(rows.patient, 2), (cells + grid.size * grouping.position).ravel()
        shape = sums.patients, grid.size * len(grouping.names)
        records.append(sparse.csr_matrix(((gain * weight * values).ravel(), places), shape))
    noise, clip = sums.noise_for_training(1.0, 1), most * NORM
    name = "rows by band of risk, outcome, time and group"
    totals = sums.ledger.release(name, sparse.hstack(records, "csr"), clip, noise)
    parts = np.split(totals, np.cumsum([each.shape[1] for each in records]))
    rng, tables = np.random.default_rng([seed, 2]), {}
    for (grouping, number, _), gain, grid, part in zip(blocks, gains, grids, parts, strict=False):
        for group, own in zip(grouping.names, part.reshape(-1, grid.size) / gain, strict=True):
            deviation = clip * noise / gain
            tables[group, number] = Banded(grid, own, deviation, design_effect, resamples, rng)
    return tables, most


def _row_counts(rows: Rows, target: Target, sums: Sums) -> RowCounts:
    """Choose a limit on a patient's rows that covers every group of patients clear of the noise.

    Patients with many rows are often the sickest, so a limit that cuts their rows biases the
    scores. A cheap first count spares the histogram where each patient has one row.
    """
    _, patient, sizes = np.unique(rows.patient, return_inverse=True, return_counts=True)
    has_several = np.where(sizes > 1, 0, -1)
    name = "patients with several rows"
    several, noise = sums.tally(name, has_several[None], 1, shares.EVALUATION_SEVERAL_ROWS)
    if several.item() < noise:
        return RowCounts(1, 1.0, 1.0)
    bins = np.asarray(_CAPS[:-1].searchsorted(sizes))
    (counts,), noise = sums.tally(
        "rows of a patient", bins[None], len(_CAPS), shares.EVALUATION_ROWS
    )
    last = int(np.flatnonzero(counts > 3.2 * noise).max(initial=0))
    if last and counts[last + 1 : last + 2].sum() > noise:  # the tail goes on into the next bin
        last += 1
    patients, caps = counts[: last + 1].clip(1), _CAPS[: last + 1]
    # Where events gather in the patients with many rows, their own design effect is the larger.
    event = target.event & (rows.duration <= (target.horizon or np.inf))
    event_share = np.bincount(patient, event) / sizes
    records = sparse.diags(event_share) @ one_hot(bins.clip(max=last)[None], last + 1)
    name = "events by the rows of a patient"
    with_event, _ = sums.total(name, records, 1.0, shares.EVALUATION_EVENTS_BY_ROWS)
    design_effect = max(each @ caps**2 / (each @ caps) for each in (patients, with_event.clip(1)))
    return RowCounts(int(caps[-1]), patients @ caps / patients.sum(), design_effect)


def _tied_times(duration: np.ndarray, event: np.ndarray, horizon: float, sums: Sums) -> np.ndarray:
    """The narrow intervals (start, end] in which many patients' times are tied, shape (times, 2).

    There are none unless most events by the ``horizon`` fall in them, as with times in whole years.
    ``duration`` and ``event`` have one value for each patient.
    """
    edges = np.append(-np.inf, horizon * _TIME_EDGES)
    bins = np.where(duration <= edges[-1], edges[1:].searchsorted(duration), -1)
    name = "patients at each time"
    (counts,), noise = sums.tally(name, bins[None], len(_TIME_EDGES), shares.EVALUATION_TIED_TIMES)
    tied = np.flatnonzero(counts > max(4.5 * noise, _LEAST_TIED_SHARE * sums.size))
    if len(tied):
        sides = np.where(event & (duration <= horizon), np.isin(bins, tied), -1)
        name = "events at tied times"
        ((elsewhere, at_ties),), _ = sums.tally(name, sides[None], 2, shares.EVALUATION_TIED_EVENTS)
        if at_ties <= elsewhere:
            tied = tied[:0]
    return np.column_stack([edges[tied], edges[tied + 1]])


def _steps_at_ties(ties: np.ndarray, horizon: float) -> tuple[np.ndarray, bool]:
    """`Grid.times` for the `_tied_times`, and whether each of those has a step to itself.

    A step's middle lies just before its tied time, so that a row censored then outlives the events,
    as in the exact scores. Where the times are too many, a step takes an odd number of them, and
    its middle lies just before the central one.
    """
    ties = ties[ties[:, 0] < horizon]
    per_step = 2 * (int(np.ceil(len(ties) / _MOST_TIED_STEPS)) // 2) + 1
    times = []
    for first in range(0, len(ties), per_step):
        step = ties[first : first + per_step]
        times += [step[(len(step) - 1) // 2, 0], min(step[-1, 1], horizon)]
    if horizon == np.inf:  # later times have too few patients to be found, and still rank them
        times += list(times[-1] * _LATER_STEPS)
    elif times[-1] < horizon:
        times += [(times[-1] + horizon) / 2, horizon]
    return np.array(times), per_step == 1


class _Planner:
    """Noised guesses at each patient's first row, from which to lay out tables."""

    def __init__(self, rows: Rows, targets: Sequence[Target], sums: Sums) -> None:
        self.targets, self.size, self.noise = targets, sums.size, sums.noise() * NORM
        self.rivals, firsts = rows.competing is not None, rows.firsts
        duration = rows.duration[firsts]
        ended = np.zeros(len(firsts), bool) if rows.competing is None else rows.competing[firsts]
        kinds = [
            np.select([it.event[firsts] & (duration <= end), ~ended & (duration < end)], [0, 1], -1)
            for it, end in ((it, it.horizon or 0) for it in targets)
        ]
        counts, noise = sums.tally(
            "events and losses", np.array(kinds), 2, shares.EVALUATION_OUTCOMES
        )
        self.events, self.lost = counts[:, 0].clip(noise), counts[:, 1].clip(0)

        timed = targets[0].horizon is not None
        logits = [special.logit(it.risk[firsts]) for it in targets[: -1 if timed else None]]
        guesses, filled = [_logistic(-1.5, 1.2)] * len(logits), np.full(len(logits), self.size)
        self.risks = locate(
            sums, "quantiles of risk", logits, guesses, filled, shares.EVALUATION_RISKS, 2
        )
        if timed:
            self.risks.append(self.risks[0])
            ends = targets[0].event[firsts], ~targets[0].event[firsts] & ~ended
            logs = [np.where(end, np.log(duration.clip(1e-300)), np.nan) for end in ends]
            guesses = [_logistic(np.log(targets[0].horizon or 1), 0.8)] * 2
            name, share = "times of events and losses", shares.EVALUATION_TIMES
            found = locate(sums, name, logs, guesses, counts[-1], share, 2)
            self.times = [np.exp(guess.at(_FINE)) for guess in found]
            self.ties = _tied_times(duration, ends[0], targets[0].horizon or 1, sums)

    def grid(self, number: int, gain: float) -> Grid:
        """More cells where there are more events for the noise: each adds noise, and cuts bias."""
        horizon, events = self.targets[number].horizon, self.events[number]
        signal = min(events, max(self.size - events, self.size / 10)) * gain / self.noise
        # Ties between a row with the event and one without are then as likely in every band.
        risks = special.expit(self.risks[number].at(_FINE))
        mass = np.cumsum(np.sqrt(risks * (1 - risks)))
        bands = 2 * int(np.clip(round(0.9 * signal ** (1 / 3)), 2, 25))
        cuts = np.interp(np.arange(1, bands) / bands * mass[-1], mass, risks)
        edges = np.unique([0, *(special.expit(special.logit(cuts).round(3))), 1])
        band = edges[1:-1].searchsorted(risks, "right")
        middles = (edges[1:] + edges[:-1]) / 2
        usual = pd.Series(risks).groupby(band).mean().reindex(range(len(middles)))
        usual = usual.fillna(pd.Series(middles)).to_numpy().clip(1e-9, 1 - 1e-9)
        if horizon is None:
            return Grid(edges, usual)
        rivals = self.rivals and horizon < np.inf
        order_matters = horizon == np.inf or self.lost[number] > _LEAST_CENSORED_SHARE * self.size
        if order_matters and (self.ties[:, 0] < horizon).any():
            tied_times, simultaneous = _steps_at_ties(self.ties, horizon)
            return Grid(edges, usual, tied_times, rivals, simultaneous)
        came, left = (
            np.append(each[each < horizon], min(horizon, each[-1])) for each in self.times
        )
        if horizon == np.inf:  # steps with as many events each
            steps = int(np.clip(2 + np.sqrt(events / self.size) * signal ** (1 / 3), 3, 20))
            ends = np.quantile(came, np.arange(1, steps) / steps)
        else:  # steps in which as large a share is lost of those who remain
            lost = min(self.lost[number] / max(self.size - events / 2, 1), 0.9)
            steps = 1 + int(min(-np.log1p(-lost) * signal ** (1 / 3) / 2, 15))
            ends = np.quantile(
                left, (1 - (1 - lost) ** (np.arange(1, steps) / steps)) / (lost + 1e-9)
            )
        # A loss comes before its step's events if it is before their mean time.
        bounds = pairwise([0, *ends, horizon])
        within = ((came[(came > a) & (came <= b)], a, b) for a, b in bounds)
        middle = np.mean if horizon < np.inf else np.median
        times = [(middle(it) if len(it) else (a + b) / 2, b) for it, a, b in within]
        return Grid(edges, usual, np.ravel(times), rivals)


def _logistic(centre: float, scale: float) -> Guess:
    values = np.linspace(-12, 12, 241)
    below = special.expit(values)
    return Guess(centre + scale * values, (below - below[0]) / np.ptp(below))


def groupings(
    names: Sequence[str],
    cohort: Cohort,
    rows: np.ndarray,
    firsts: np.ndarray,
    known: Sequence[Predictor],
    sums: Sums,
) -> Iterator[Grouping]:
    """The groups of each named column. A level is the schema's, one that the model has ``known``,
    or one that very many patients have. A column of many numbers is cut at noised thirds."""
    assert sums.ledger is not None
    for name in names:
        column, share = cohort.column(name).iloc[rows], shares.EVALUATION_GROUPS / len(names)
        words = predictors.as_words(column).fillna(MISSING).to_numpy()
        declared = getattr(cohort, "schema", {}).get(column.name)
        if not (levels := declared and declared.levels):
            cells = map(_spelled, column.iloc[firsts], words[firsts])
            at, spellings = pd.factorize(np.array(list(cells), object))
            having: Outside = [(list(spellings), one_hot(at[None], len(spellings)))]
            (common,) = sums.ledger.common(f"levels of {name}", having, 1, sums.noise(share), 1)
            common = common.sort_values(ascending=False)
            own = next((each.levels for each in known if each.name == column.name), None) or ()
            levels = [*common.index, *(level for level in own if level == level.lower())]
            if not own and (
                len(common) > 10 or common.drop(MISSING, errors="ignore").sum() < 0.5 * sums.size
            ):
                numbers = predictors.as_numbers(column)
                if thirds := _thirds(name, numbers, firsts, common, sums, share):
                    yield thirds
                    continue
        keys = predictors.as_words(pd.Series(levels, dtype=object)).fillna(MISSING)
        named = pd.Series(levels, keys, object)[~keys.duplicated().to_numpy()]
        named = named.iloc[:MOST_LEVELS].sort_index()
        labels = [f"{name}={level}" for level in (*named, OTHER)]
        yield Grouping(labels, named.index.get_indexer(words) % len(labels))


def _spelled(cell: object, word: str) -> str:
    """A cell's word with its capitals, unless a reader might have turned the cell into a number."""
    return cell if isinstance(cell, str) and word[:1].isalpha() and cell.lower() == word else word


def _thirds(
    name: str,
    numbers: np.ndarray,
    firsts: np.ndarray,
    common: pd.Series,
    sums: Sums,
    share: float,
) -> Grouping | None:
    """Thirds of the numbers, if clearly more patients have one than have a ``common`` level."""
    first = numbers[firsts]
    counts, noise = sums.tally(
        f"numbers in {name}", -np.isnan(first)[None].astype(int), 1, share / 4
    )
    filled = counts[0]
    named = common[np.isfinite(predictors.as_numbers(common.index.to_series()))]
    if filled[0] < 3 * noise or (len(named) <= 10 and named.sum() > filled[0] / 2):
        return None
    (guess,) = locate(sums, f"thirds of {name}", [first], [Guess.vague()], filled, share, 3)
    low, high = cuts = guess.at(np.array([1 / 3, 2 / 3]))
    low, high = cuts.round(1 - int(np.floor(np.log10(max(high - low, 1e-12)))))
    labels = [f"up to {low:g}", f"{low:g} to {high:g}", f"over {high:g}", MISSING]
    third = np.where(np.isnan(numbers), 3, np.searchsorted([low, high], numbers))
    return Grouping([f"{name}={label}" for label in labels], third)
