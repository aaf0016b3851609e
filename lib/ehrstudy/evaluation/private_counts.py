"""All that a private evaluation reads of its patients. Each statistic is counted in the budget.

Small histograms come first, and choose the bands of risk, the steps of time and the groups. One
Gaussian mechanism then counts the rows in all those cells. `ehrstudy.metrics.private_scores` turns
the counts into scores.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from ehrstudy.evaluation.private_groups import Grouping
from ehrstudy.metrics.private_grid import ROW_NORM, Grid
from ehrstudy.metrics.private_scores import NoisyCounts
from ehrstudy.privacy import shares
from ehrstudy.privacy.quantiles import Guess, locate
from ehrstudy.privacy.sums import Sums, one_hot

_ROW_LIMITS = np.array([1, 2, 3, 5, 8, 16, 32, 64, 128, 256])
# Tied times are sought in bins 0.2% wide, from 1/250 of the main horizon to 60 times it. The
# horizon lies in the middle of a bin.
_TIME_EDGES = 1.002 ** (np.arange(-2760, 2050) + 0.5)
_LEAST_TIED_SHARE = 0.005  # of the patients; continuous times put fewer in one bin
_LEAST_CENSORED_SHARE = 0.02  # under which the order of tied times moves no score by a horizon
_LEAST_SHARE_AT_RISK = 0.1  # a smaller share, found by subtracting noisy counts, is mostly noise
_MOST_TIED_STEPS = 20
_LATER_STEPS = np.array([1.15, 1.35, 1.6, 1.9, 2.5, np.inf])  # in multiples of the last tied time
_QUANTILES = (np.arange(1000) + 0.5) / 1000


class Target(NamedTuple):
    """One prediction to score: a class, the event by a horizon, or the event at any time.

    Attributes:
        risk, event: Shape (rows,).
        horizon: None for a label, and infinite for concordance over all follow-up.
        share: Its share of the precision (one over the noise's variance), beside the others'.
    """

    risk: np.ndarray
    event: np.ndarray
    horizon: float | None
    share: float


class ScoredRows(NamedTuple):
    """The rows that are scored: whose they are, and how their follow-up ended."""

    patient: np.ndarray
    duration: np.ndarray
    competing: np.ndarray | None

    @property
    def first_rows(self) -> np.ndarray:
        """The position of each patient's first row."""
        return np.unique(self.patient, return_index=True)[1]


class RowCounts(NamedTuple):
    """How many rows the patients have, from counts with noise added.

    Attributes:
        limit: The most rows that one patient counts for.
        mean: The mean number of a patient's rows.
        design_effect: The factor on the variance of sampling, if a patient's rows are all alike.
    """

    limit: int
    mean: float
    design_effect: float


def count(
    rows: ScoredRows,
    targets: Sequence[Target],
    groupings: Sequence[Grouping],
    sums: Sums,
    resamples: int,
    seed: int,
    thresholds: Sequence[float] = (),
) -> tuple[dict[tuple[str, int], NoisyCounts], int]:
    """The table of each group and numbered target, and the most rows that a patient counts for.

    A patient's rows weigh that limit at most, so what the patient adds to one table has an L2 norm
    of at most the limit times `ROW_NORM`. Each table is multiplied by a gain before the noise is
    added. The squares of the gains sum to 1, so the same bound holds for all the tables together.
    The first target's bands also end at the ``thresholds``, which depend on no patient.
    """
    assert sums.ledger is not None
    row_limit, mean_rows, design_effect = _row_counts(rows, targets[0], sums)
    weight = np.minimum(1, row_limit / np.bincount(rows.patient)[rows.patient])
    everyone = Grouping(["all"], np.zeros(len(weight), int))

    # A block is the tables of one grouping and one target. Concordance is for everyone alone.
    blocks, precisions = [], []
    for grouping in (everyone, *groupings):
        for number, target in enumerate(targets):
            if grouping is everyone:
                blocks.append((grouping, number))
                precisions.append(target.share)
            elif target.horizon != np.inf:
                blocks.append((grouping, number))
                precisions.append(target.share / len(groupings))
    gains = np.sqrt(np.array(precisions) / sum(precisions))

    competing = np.zeros(len(weight), bool) if rows.competing is None else rows.competing
    planner = _GridPlanner(rows, targets, sums, thresholds)
    grids, contributions = [], []  # a contribution has shape (patients, the block's cells)
    for (grouping, number), gain in zip(blocks, gains, strict=True):
        # The counts grow with the mean number of rows, and the noise with the largest.
        grid = planner.grid(number, gain / len(grouping.names) * mean_rows / row_limit)
        grids.append(grid)
        target = targets[number]
        cells, values = grid.cells(target.risk, target.event, rows.duration, competing)
        places = np.tile(rows.patient, 2), (cells + grid.size * grouping.position).ravel()
        shape = sums.patients, grid.size * len(grouping.names)
        contributions.append(sparse.csr_matrix(((gain * weight * values).ravel(), places), shape))

    multiplier, clip = sums.noise_for_training(1.0, 1), row_limit * ROW_NORM
    name = "rows by band of risk, outcome, time and group"
    totals = sums.ledger.release(name, sparse.hstack(contributions, "csr"), clip, multiplier)

    ends = np.cumsum([contribution.shape[1] for contribution in contributions])
    by_block = np.split(totals, ends[:-1])
    rng, tables = np.random.default_rng([seed, 2]), {}
    for (grouping, number), gain, grid, block in zip(blocks, gains, grids, by_block, strict=True):
        noise = clip * multiplier / gain
        for group, counts in zip(grouping.names, block.reshape(-1, grid.size) / gain, strict=True):
            tables[group, number] = NoisyCounts(grid, counts, noise, design_effect, resamples, rng)
    return tables, row_limit


def _row_counts(rows: ScoredRows, target: Target, sums: Sums) -> RowCounts:
    """Choose a limit on a patient's rows that covers every group of patients clear of the noise.

    Patients with many rows are often the sickest, so a limit that cuts their rows biases the
    scores. A cheap first count spares the histogram where each patient has one row. The design
    effect is Kish's, for clusters of unequal size whose rows are perfectly correlated.
    """
    _, patient, sizes = np.unique(rows.patient, return_inverse=True, return_counts=True)
    has_several = np.where(sizes > 1, 0, -1)
    name = "patients with several rows"
    several, noise = sums.tally(name, has_several[None], 1, shares.EVALUATION_SEVERAL_ROWS)
    if several.item() < noise:
        return RowCounts(1, 1.0, 1.0)
    bins = np.asarray(_ROW_LIMITS[:-1].searchsorted(sizes))
    (counts,), noise = sums.tally(
        "rows of a patient", bins[None], len(_ROW_LIMITS), shares.EVALUATION_ROWS
    )
    last = int(np.flatnonzero(counts > 3.2 * noise).max(initial=0))
    if last and counts[last + 1 : last + 2].sum() > noise:  # the tail goes on into the next bin
        last += 1
    patients, limits = counts[: last + 1].clip(1), _ROW_LIMITS[: last + 1]
    # Where events gather in the patients with many rows, their own design effect is the larger.
    event = target.event & (rows.duration <= (target.horizon or np.inf))
    event_share = np.bincount(patient, event) / sizes
    records = sparse.diags(event_share) @ one_hot(bins.clip(max=last)[None], last + 1)
    name = "events by the rows of a patient"
    with_event, _ = sums.total(name, records, 1.0, shares.EVALUATION_EVENTS_BY_ROWS)
    design_effect = max(
        histogram @ limits**2 / (histogram @ limits) for histogram in (patients, with_event.clip(1))
    )
    return RowCounts(int(limits[-1]), patients @ limits / patients.sum(), design_effect)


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


class _GridPlanner:
    """Lays out the tables, from statistics of each patient's first row that have noise added.

    Attributes:
        events, censored: For each target, the patients with the event, and those censored, by its
            horizon.
        risks: For each target, the distribution of the logit of risk.
        event_times, censoring_times: The `_QUANTILES` of these times. A label has none.
        ties: The `_tied_times`. A label has none.
    """

    def __init__(
        self, rows: ScoredRows, targets: Sequence[Target], sums: Sums, thresholds: Sequence[float]
    ) -> None:
        self.thresholds = thresholds
        self.targets, self.size, self.noise = targets, sums.size, sums.noise() * ROW_NORM
        self.has_competing = rows.competing is not None
        first = rows.first_rows
        duration = rows.duration[first]
        competing = np.zeros(len(first), bool) if rows.competing is None else rows.competing[first]

        outcomes = []  # 0 for the event, 1 for censoring, and -1 for what is not counted
        for target in targets:
            end = target.horizon or 0
            conditions = [target.event[first] & (duration <= end), ~competing & (duration < end)]
            outcomes.append(np.select(conditions, [0, 1], -1))
        counts, noise = sums.tally(
            "events and losses", np.array(outcomes), 2, shares.EVALUATION_OUTCOMES
        )
        self.events, self.censored = counts[:, 0].clip(noise), counts[:, 1].clip(0)

        # The last target of a time to an event ranks by the risks of the first.
        has_times = targets[0].horizon is not None
        distinct = targets[:-1] if has_times else targets
        logits = [special.logit(target.risk[first]) for target in distinct]
        guesses, filled = [_logistic(-1.5, 1.2)] * len(logits), np.full(len(logits), self.size)
        self.risks = locate(
            sums, "quantiles of risk", logits, guesses, filled, shares.EVALUATION_RISKS, 2
        )
        if not has_times:
            return
        self.risks.append(self.risks[0])

        event, horizon = targets[0].event[first], targets[0].horizon or 1
        log_duration = np.log(duration.clip(1e-300))
        log_times = [np.where(mask, log_duration, np.nan) for mask in (event, ~event & ~competing)]
        guesses = [_logistic(np.log(horizon), 0.8)] * 2
        name = "times of events and losses"
        located = locate(sums, name, log_times, guesses, counts[-1], shares.EVALUATION_TIMES, 2)
        self.event_times, self.censoring_times = (np.exp(guess.at(_QUANTILES)) for guess in located)
        self.ties = _tied_times(duration, event, horizon, sums)

    def grid(self, number: int, gain: float) -> Grid:
        """The cells for a numbered target, whose counts will be multiplied by ``gain``.

        Each further cell adds noise and reduces bias, so there are more where the events stand
        further above the noise.
        """
        horizon, events = self.targets[number].horizon, self.events[number]
        signal = min(events, max(self.size - events, self.size / 10)) * gain / self.noise
        bands = self._bands(number, signal)
        if horizon is None:
            return bands
        has_competing = self.has_competing and horizon < np.inf
        many_censored = self.censored[number] > _LEAST_CENSORED_SHARE * self.size
        if (horizon == np.inf or many_censored) and (self.ties[:, 0] < horizon).any():
            times, simultaneous = _steps_at_ties(self.ties, horizon)
            return replace(
                bands, times=times, has_competing=has_competing, simultaneous=simultaneous
            )
        return replace(
            bands, times=self._steps(number, horizon, signal), has_competing=has_competing
        )

    def _bands(self, number: int, signal: float) -> Grid:
        """A grid of bands of risk, with no steps of time, for a ratio of ``signal`` to noise."""
        risks = special.expit(self.risks[number].at(_QUANTILES))
        # With equal shares of this mass, a tie between a row with the event and a row without it is
        # as likely in every band.
        mass = np.cumsum(np.sqrt(risks * (1 - risks)))
        bands = 2 * int(np.clip(round(0.9 * signal ** (1 / 3)), 2, 25))
        cuts = np.interp(np.arange(1, bands) / bands * mass[-1], mass, risks)
        edges = np.unique([0, *(special.expit(special.logit(cuts).round(3))), 1])
        added = np.setdiff1d(self.thresholds if number == 0 else (), edges)
        edges = np.union1d(edges, added)
        band = edges[1:-1].searchsorted(risks, "right")
        middles = (edges[1:] + edges[:-1]) / 2
        means = pd.Series(risks).groupby(band).mean().reindex(range(len(middles)))
        prior_risk = means.fillna(pd.Series(middles)).to_numpy().clip(1e-9, 1 - 1e-9)
        return Grid(edges, prior_risk, added_edges=tuple(added))

    def _steps(self, number: int, horizon: float, signal: float) -> np.ndarray:
        """`Grid.times` where times are not tied, given the ratio of ``signal`` to noise.

        A row that is censored before the middle of a step counts as censored before its events.
        """
        events = self.events[number]
        event_times, censoring_times = (
            np.append(times[times < horizon], min(horizon, times[-1]))
            for times in (self.event_times, self.censoring_times)
        )
        if horizon == np.inf:  # each step has as many events
            steps = int(np.clip(2 + np.sqrt(events / self.size) * signal ** (1 / 3), 3, 20))
            ends = np.quantile(event_times, np.arange(1, steps) / steps)
        else:  # in each step, the same share of those who remain is censored
            censored = min(self.censored[number] / max(self.size - events / 2, 1), 0.9)
            steps = 1 + int(min(-np.log1p(-censored) * signal ** (1 / 3) / 2, 15))
            censored_so_far = 1 - (1 - censored) ** (np.arange(1, steps) / steps)
            ends = np.quantile(censoring_times, censored_so_far / (censored + 1e-9))
        times = []
        for start, end in pairwise([0, *ends, horizon]):
            within = event_times[(event_times > start) & (event_times <= end)]
            if not len(within):
                middle = (start + end) / 2
            elif horizon == np.inf:
                middle = np.median(within)
            else:
                middle = np.average(within, weights=1 / self._at_risk(within))
            times += [middle, end]
        return np.array(times)

    def _at_risk(self, times: np.ndarray) -> np.ndarray:
        """Roughly the share of the patients who have neither the event nor censoring by ``times``.

        Events weighted by its inverse follow the hazard. Unweighted, they gather early in a step,
        and a middle at their mean time would make the censoring weights too small.
        """
        events = self.events[-1] * np.interp(times, self.event_times, _QUANTILES)
        censored = self.censored[-1] * np.interp(times, self.censoring_times, _QUANTILES)
        return (1 - (events + censored) / max(self.size, 1)).clip(_LEAST_SHARE_AT_RISK)


def _logistic(centre: float, scale: float) -> Guess:
    """A logistic distribution, as the first guess in a search for quantiles."""
    values = np.linspace(-12, 12, 241)
    below = special.expit(values)
    return Guess(centre + scale * values, (below - below[0]) / np.ptp(below))
