"""The points of a report's curves, as rows of results.csv. The figures are drawn from these alone.

In an exact report, one set of thresholds cuts the risks into bands that each hold enough patients
with the event and without it. The decision curve, the calibration points and the risk groups all
use those thresholds, so no small count follows from subtracting one from another.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ehrstudy.evaluation import Evaluation, PrivateEvaluation
from ehrstudy.metrics import MIN_EVENTS, Binary, Estimate
from ehrstudy.metrics.bootstrap import quantiles
from ehrstudy.metrics.private_scores import NoisyCounts
from ehrstudy.metrics.risk_table import RiskTable

Row = dict[str, Any]
Incidence = Callable[[float, float], Iterable[tuple[float, Estimate]]]
"""Given the two edges of a risk group: times, each with the observed risk by then."""

# Clinical thresholds. Where there are too few patients for all, the rounder ones are kept.
_PERCENTS = [*range(10, 100, 10), *range(5, 100, 10), *range(1, 50), 0.5, 0.2, 0.1]
_THRESHOLDS = [round(percent / 100, 3) for percent in dict.fromkeys(_PERCENTS)]
_FINE_BANDS = 200  # to which the smooth curve is fitted
_FEWEST_DISTINCT_RISKS = 10  # with fewer, a smooth curve would trace each one's own patients
_EVENTS_FOR_PARAMETERS = {4: 200, 3: 50, 2: 0}  # and as many patients without the event
_TAIL = 0.01  # of the rows, at each end, over which the smooth curve is not drawn
_POINTS, _RISK_GROUPS = 10, 3
_CLEAR = 3.0  # standard deviations of the noise


class _Cuts(NamedTuple):
    """Where everyone's risks may be cut. The bands, groups and bars run from 0 to 1."""

    thresholds: Sequence[float]
    bands: Sequence[float]
    risk_groups: Sequence[float]
    bars: Sequence[float]


def exact(evaluation: Evaluation, smallest: int) -> Iterator[Row]:
    """The curves of everyone, and the smooth calibration curve of each group or class."""
    fewest = max(smallest, MIN_EVENTS)
    for group, whole in evaluation.parts.items():
        part = whole.reaching()
        if whole.score("auroc").reason or (
            len(part.cohort.classes) > 2 and part.event_class is None
        ):
            continue
        outcome, risk = part.outcome(), part.risk().mean(axis=0)
        sides = outcome.event, ~outcome.event & ~outcome.censored
        events = min(outcome.bootstrap.count(side) for side in sides)
        if events < fewest:
            continue
        weight, patient = outcome.bootstrap.sampling_weight, outcome.bootstrap.patient
        fine = quantiles(risk, np.arange(1, _FINE_BANDS) / _FINE_BANDS, weight)
        span = _span(risk, patient, weight, fewest)
        grid = round_numbers(0, span[1] * 1.3, 20)
        grid = grid[grid < 1]
        edges = np.unique([0, *fine, *_THRESHOLDS, *evaluation.thresholds, *grid, 1])
        table = outcome.risk_table(risk, edges)
        if np.count_nonzero(table.rows) >= _FEWEST_DISTINCT_RISKS:
            yield from _smooth(table, group, span, _parameters(events))
        if group == "all":
            cuts = _exact_cuts(outcome, risk, evaluation.thresholds, grid, smallest)
            yield from _of_everyone(table, cuts, evaluation.thresholds)
            if evaluation.horizons:
                horizon = next(iter(evaluation.horizons.values()))
                incidence = _exact_incidence(outcome, risk, horizon, smallest)
                yield from _over_time(cuts.risk_groups, incidence)


def private(evaluation: PrivateEvaluation) -> Iterator[Row]:
    """The same curves from the counts with noise added, which spends no more privacy."""
    for group, counts in evaluation.counts.items():
        if counts.obstacle():
            continue
        table = counts.risk_table()
        least = max(MIN_EVENTS, 2 * _CLEAR * counts.noise)
        clear = table.risk[0, table.rows > least]
        if len(clear) > 2:
            events = min(table.cases[0].sum(), table.controls[0].sum())
            # The noise in a count is worth so many events fewer.
            events *= events / (events + counts.noise**2 * counts.grid.size)
            parameters = min(_parameters(events), len(clear) - 1)
            yield from _smooth(table, group, (clear.min(), clear.max()), parameters)
        if group == "all":
            cuts = _private_cuts(table, evaluation.thresholds, least)
            yield from _of_everyone(table, cuts, evaluation.thresholds)
            if counts.grid.has_horizon:
                yield from _over_time(cuts.risk_groups, _private_incidence(counts, table))


def round_numbers(low: float, high: float, count: int) -> np.ndarray:
    """The multiples between two limits of 1, 2 or 5 times a power of ten: ``count`` at most."""
    if not high > low:
        return np.empty(0)
    least = (high - low) / count
    power = 10 ** np.floor(np.log10(least))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least * (1 - 1e-9))
    multiples = np.arange(np.ceil(low / step), np.floor(high / step + 1e-9) + 1)
    return np.array([float(f"{number:.6g}") for number in multiples * step])


def _smooth(
    table: RiskTable, group: str, span: tuple[float, float], parameters: int
) -> Iterator[Row]:
    risks = round_numbers(*span, 40)
    risks = np.unique(risks[(risks > 0) & (risks < 1)])
    if len(risks) > 1:
        for risk, observed in zip(risks, table.smooth(risks, parameters), strict=True):
            yield observed.row("smooth_calibration", group=group, setting=f"risk={risk:g}")


def _parameters(events: float) -> int:
    return next(count for count, least in _EVENTS_FOR_PARAMETERS.items() if events >= least)


def _of_everyone(table: RiskTable, cuts: _Cuts, chosen: Sequence[float]) -> Iterator[Row]:
    """The mean risks, their distribution, the calibration points and the decision curve."""
    yield {"metric": "mean_predicted_risk", "value": table.predicted()}
    yield table.observed().row("observed_risk")
    for low, high in pairwise(cuts.bars):
        setting = _band(low, high)
        yield {"metric": "share_of_patients", "setting": setting, "value": table.share(low, high)}
    for low, high in pairwise(cuts.bands):
        setting = _band(low, high)
        yield {"metric": "band_predicted", "setting": setting, "value": table.predicted(low, high)}
        yield table.observed(low, high).row("band_observed", setting=setting)
    for threshold in cuts.thresholds:
        setting = f"threshold={threshold:g}"
        by_model, by_all = table.net_benefit(threshold), table.net_benefit(threshold, True)
        gain = by_model - by_all if by_all.value > 0 else by_model
        beats_both = by_model.low > 0 and (by_model - by_all).low > 0
        verdict = "better" if beats_both else "worse" if gain.high < 0 else ""
        yield by_model.row("net_benefit", setting=setting, verdict=verdict)
        yield {"metric": "net_benefit_of_treating_all", "setting": setting, "value": by_all.value}
        if threshold in chosen:
            for metric, estimate in table.classification(threshold).items():
                yield estimate.row(metric, setting=setting)


def _over_time(edges: Sequence[float], incidence: Incidence) -> Iterator[Row]:
    for low, high in pairwise(edges):
        for time, risk in incidence(low, high):
            yield risk.row("cumulative_incidence", setting=f"{_band(low, high)}; time={time:g}")


def _band(low: float, high: float) -> str:
    return f"from={low:g}; to={high:g}"


def _kept(
    candidates: Iterable[float],
    is_enough: Callable[[float, float], bool],
    kept: Sequence[float] = (0.0, 1.0),
) -> list[float]:
    """The sorted cuts already ``kept``, and each candidate in turn that leaves enough each side."""
    cuts = list(kept)
    for cut in candidates:
        if cuts[0] < cut < cuts[-1] and cut not in cuts:
            above = int(np.searchsorted(cuts, cut))
            if is_enough(cuts[above - 1], cut) and is_enough(cut, cuts[above]):
                cuts.insert(above, cut)
    return cuts


def _nearest(cuts: Sequence[float], targets: Iterable[float]) -> list[float]:
    """The inner cut that is nearest to each target."""
    inner = cuts[1:-1]
    return [min(inner, key=lambda cut: abs(cut - target)) for target in targets if inner]


def _holds(
    values: np.ndarray, patient: np.ndarray, masks: Iterable[np.ndarray], fewest: int
) -> Callable[[float, float], bool]:
    """A test that the ``fewest`` patients of each mask have a value from one limit up to another.

    An upper limit of 1 is included.
    """
    sides = []
    for mask in masks:
        order = np.argsort(values[mask])
        sides.append((values[mask][order], patient[mask][order]))

    def is_enough(low: float, high: float) -> bool:
        for ordered, patients in sides:
            start, stop = ordered.searchsorted([low, high if high < 1 else np.inf])
            # The first few rows usually settle it.
            slices = patients[start:stop][: 10 * fewest], patients[start:stop]
            if not any(len(pd.unique(rows)) >= fewest for rows in slices):
                return False
        return True

    return is_enough


def _span(
    risk: np.ndarray, patient: np.ndarray, weight: np.ndarray, fewest: int
) -> tuple[float, float]:
    """The range of risk that leaves the ``fewest`` patients, and a `_TAIL`, beyond each end."""
    by_patient = pd.Series(risk).groupby(patient)
    low, high = quantiles(risk, [_TAIL, 1 - _TAIL], weight)
    lowest, highest = by_patient.min().nsmallest(fewest), by_patient.max().nlargest(fewest)
    return max(low, lowest.max()), min(high, highest.min())


def _exact_cuts(
    outcome: Binary, risk: np.ndarray, chosen: Sequence[float], grid: np.ndarray, smallest: int
) -> _Cuts:
    patient, weight = outcome.bootstrap.patient, outcome.bootstrap.sampling_weight
    sides = outcome.event, ~outcome.event & ~outcome.censored
    clinical = [threshold for threshold in _THRESHOLDS if threshold <= risk.max()]
    cuts = _kept([*chosen, *clinical], _holds(risk, patient, sides, smallest))
    can_be_scored = _holds(risk, patient, sides, MIN_EVENTS)

    def equal_parts(count: int) -> list[float]:
        targets = quantiles(risk, np.arange(1, count) / count, weight)
        return _kept(_nearest(cuts, targets), can_be_scored)

    everyone = [np.ones(len(risk), bool)]
    finer = _kept(grid, _holds(risk, patient, everyone, smallest), cuts)
    bars = [cut for cut in finer if cut in grid or cut in (0, 1)]
    return _Cuts(cuts[1:-1], equal_parts(_POINTS), equal_parts(_RISK_GROUPS), bars)


def _exact_incidence(outcome: Binary, risk: np.ndarray, horizon: float, smallest: int) -> Incidence:
    """Each risk group's curve, at round times between which enough patients have the event."""
    times = round_numbers(0, horizon, 20 if smallest else 100)
    in_horizons = dict(zip(times / horizon, times, strict=True)) | {1.0: horizon}
    just_before = np.nextafter(outcome.followed, -np.inf).clip(0)  # an event at a time is by it

    def incidence(low: float, high: float) -> Iterable[tuple[float, Estimate]]:
        among = (risk >= low) & ((risk < high) | (high == 1))
        events = [among & outcome.event]
        is_enough = _holds(just_before, outcome.bootstrap.patient, events, smallest)
        steps = _kept(in_horizons, is_enough)[1:]
        risks = outcome.where(among).cumulative_incidence(np.array(steps))
        return zip((in_horizons[step] for step in steps), risks, strict=True)

    return incidence


def _private_cuts(table: RiskTable, chosen: Sequence[float], least: float) -> _Cuts:
    def is_clear(low: float, high: float) -> bool:
        return bool(table.rows[table.between(low, high)].sum() > least)

    cuts = _kept([*chosen, *table.edges[1:-1]], is_clear)
    # A threshold can split off a band so narrow that it is mostly noise.
    planned = _kept([edge for edge in table.edges[1:-1] if edge not in chosen], is_clear)

    def equal_parts(count: int) -> list[float]:
        shares = np.arange(1, count) / count
        targets = quantiles(table.edges[1:], shares, table.rows.clip(0))
        return _kept(_nearest(planned, targets), is_clear)

    return _Cuts(cuts[1:-1], equal_parts(_POINTS), equal_parts(_RISK_GROUPS), planned)


def _private_incidence(counts: NoisyCounts, table: RiskTable) -> Incidence:
    """Each risk group's curve, at the ends of the steps of time that were counted."""
    assert counts.grid.times is not None
    *earlier, horizon = counts.grid.times[1::2]
    times = [*(float(f"{time:.3g}") for time in earlier), horizon]

    def incidence(low: float, high: float) -> Iterable[tuple[float, Estimate]]:
        bands = table.between(low, high)
        so_far = counts.cases_by_step[:, bands].sum(axis=1).cumsum(axis=-1)
        rows = counts.rows[:, bands].sum(axis=1)
        risks = (table.proportion(cases, rows) for cases in so_far.T)
        return dict(zip(times, risks, strict=True)).items()

    return incidence
