"""Scores from a table, with noise added, of rows by band of risk, outcome and step of time.

Intervals are from a parametric bootstrap: each score is also computed on draws of the table, which
add the variance of sampling the patients and that of the noise. A band's mean risk has noise too,
so it differs from draw to draw, and the rows cannot be scored as `Binary`'s are. Counts may be
negative, because clipping them would bias the scores.

In every array of draws, the first is the table itself.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage, special

from ehrstudy.metrics.estimate import Estimate
from ehrstudy.metrics.outcomes import MIN_EVENTS
from ehrstudy.metrics.private_grid import PLACE_WEIGHT, Grid
from ehrstudy.metrics.registry import METRICS
from ehrstudy.metrics.risk_table import RiskTable

_CLEAR = 3.0  # a count is clear of the noise at this many of its standard deviations
_PRIOR_DEVIATION = 0.3  # of the logit of a band's mean risk, about that of `Grid.prior_risk`
# A life table is smoothed across bands until its last step has this many rows at risk, and this
# many standard deviations of their noise. One over a smaller count would be biased and unstable.
_LEAST_AT_RISK = 30
_STABLE = 6.0
_BANDWIDTHS = np.append(0.25 * 1.3 ** np.arange(18), np.inf)  # in bands
_MIDDLE_DEVIATION = 0.1  # of the error in the middle of a step, as a share of the step
_LEAST_UNCENSORED = 0.02  # so that no censoring weight is over 50
# Bands cannot reach the horizon if their chance of staying uncensored is clearly under this.
_UNREACHABLE = 0.05
_NOTABLE_RATIO = 1.5  # between that chance in the lowest and in the highest bands


class _Columns(NamedTuple):
    """A table's columns.

    The first three have shape (draws, bands, steps), with one more step for ``censored``. The
    others have shape (draws, bands).
    """

    censored: np.ndarray
    events: np.ndarray
    competing: np.ndarray
    followed: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, tables: np.ndarray, steps: int) -> "_Columns":
        """Split ``tables`` of shape (draws, bands, columns), which are laid out as `Grid` says."""
        censored, events, competing, last = np.split(tables, 1 + steps * np.arange(1, 4), axis=-1)
        return cls(censored, events, competing, last[..., 0], last[..., 1] / PLACE_WEIGHT)

    @property
    def at_risk(self) -> np.ndarray:
        """The rows that could be censored in each column of ``censored``."""
        leaving = np.concatenate([self.events + self.competing, self.followed[..., None]], axis=-1)
        return _sum_onward(self.censored + leaving)

    @property
    def censoring_hazard(self) -> np.ndarray:
        """The share of those `at_risk` who are censored. Noise can make it negative."""
        return (self.censored / self.at_risk.clip(1)).clip(-1, 1)

    @property
    def uncensored(self) -> np.ndarray:
        """The Kaplan-Meier chance of staying uncensored through each column of ``censored``."""
        return np.cumprod(1 - self.censoring_hazard, axis=-1)

    def pooled(self, weights: np.ndarray) -> "_Columns":
        """Weighted sums of the bands, one for each row of ``weights``."""
        return _Columns(
            weights @ self.censored,
            weights @ self.events,
            weights @ self.competing,
            self.followed @ weights.T,
            self.places @ weights.T,
        )


class NoisyCounts:
    """The ``sums`` of a ``grid``'s cells, each with Gaussian ``noise`` of that standard deviation.

    ``design_effect`` multiplies the variance of sampling, where a patient has several rows.

    Attributes:
        size, events: The number of rows, and of those with the event, with noise added.
        reaches: Whether each band can reach the horizon. The scores leave out those that cannot.
        rows: The rows that are scored in each band, shape (draws, bands).
    """

    def __init__(
        self,
        grid: Grid,
        sums: np.ndarray,
        noise: float,
        design_effect: float,
        resamples: int,
        rng: np.random.Generator,
    ) -> None:
        self.grid, self.noise = grid, noise
        table = sums.reshape(len(grid.prior_risk), -1) * grid.possible
        rows, shape = table[:, :-1].sum(axis=1), (resamples, *table.shape)
        variance = np.c_[table[:, :-1], rows * PLACE_WEIGHT**2 / 16].clip(0) * design_effect
        sampled = np.sqrt(variance) * rng.standard_normal(shape)
        place = (table[:, -1] / rows.clip(1)).clip(-PLACE_WEIGHT / 2, PLACE_WEIGHT / 2)
        sampled[..., -1] += place * sampled[..., :-1].sum(axis=-1)
        drawn = table + sampled + noise * grid.possible * rng.standard_normal(shape)
        tables = np.concatenate([table[None], drawn])
        self._within_band_factor = np.append(1, rng.normal(1, 0.5, resamples))[:, None]
        self._middle_errors = np.zeros((len(tables), 1, grid.steps))
        if grid.has_horizon and not grid.simultaneous:
            self._middle_errors[1:] = rng.normal(0, _MIDDLE_DEVIATION, (resamples, 1, grid.steps))
        counted = _Columns.of(table[None], grid.steps)
        self.size, self.events = float(rows.sum()), float(counted.events.sum())
        self.reaches = self._reaches_horizon(counted)
        tables *= self.reaches[:, None]
        self.rows = tables[..., :-1].sum(axis=-1)
        self._columns = _Columns.of(tables, grid.steps)

    def _reaches_horizon(self, counted: _Columns) -> np.ndarray:
        """Whether each band can reach the horizon, as far as the ``counted`` table shows.

        Neighbouring bands in which next to nobody was followed to it are judged together. Their
        chance of staying uncensored must be small even with as many more followed as the noise
        could hide. So bands that were emptied by events, and not by censoring, are kept.
        """
        reaches = np.ones(len(self.grid.prior_risk), bool)
        if not self.grid.has_horizon:
            return reaches
        runs, count = ndimage.label(counted.followed[0] < max(MIN_EVENTS, _CLEAR * self.noise))
        for number in range(1, count + 1):
            run = runs == number
            totals = counted.pooled(run[None].astype(float))
            pooled = _Columns(*(column.clip(0) for column in totals))
            hidden = MIN_EVENTS + _CLEAR * self.noise * np.sqrt(run.sum())
            at_best = pooled._replace(followed=pooled.followed + hidden)
            reaches[run] = at_best.uncensored[0, 0, -1] >= _UNREACHABLE
        return reaches if reaches.any() else ~reaches  # with no band left, `obstacle` says why

    def unreachable_risks(self) -> list[tuple[float, float]]:
        """The lowest and highest risk of each run of bands that cannot reach the horizon."""
        ends = np.flatnonzero(np.diff(self.reaches, prepend=True, append=True))
        return [(low, high) for low, high in self.grid.edges[ends].reshape(-1, 2)]

    def censoring_trend(self) -> tuple[float, float] | None:
        """The chances of staying uncensored to the horizon, at low and at high risk.

        They are for the lowest and the highest third of the bands that are scored. None unless
        they are far apart, and clearly so.
        """
        bands = np.flatnonzero(self.reaches)
        third = len(bands) // 3
        if not (self.grid.has_horizon and third):
            return None
        thirds = np.zeros((2, len(self.reaches)))
        thirds[0, bands[:third]] = thirds[1, bands[-third:]] = 1
        low, high = self._columns.pooled(thirds).uncensored[..., -1].clip(0, 1).T
        difference = high - low
        is_clear = len(difference) > 2 and abs(difference[0]) > _CLEAR * difference[1:].std()
        is_notable = max(low[0], high[0]) > _NOTABLE_RATIO * min(low[0], high[0])
        return (float(low[0]), float(high[0])) if is_clear and is_notable else None

    def obstacle(self, to_the_end: bool = True) -> str:
        """Why there is no score, if the counts are not clear of the noise."""
        least = max(MIN_EVENTS, _CLEAR * self.noise * np.sqrt(len(self.grid.prior_risk)))
        least_events = least * np.sqrt(self.grid.steps) if least > MIN_EVENTS else MIN_EVENTS
        if self._columns.events[0].sum() < least_events:
            return "too few events to tell from the noise"
        if to_the_end and self._columns.followed[0].sum() < least:
            return "too few followed without the event to tell from the noise"
        return ""

    def score(self, metric: str) -> Estimate:
        """A metric with its interval. The method ``_<metric>`` gives its value in each draw."""
        if obstacle := self.obstacle(to_the_end=METRICS[metric].by_horizon):
            return Estimate.not_estimable(obstacle)
        with np.errstate(all="ignore"):
            values = getattr(self, f"_{metric}")()
        if not np.isfinite(values[0]):
            return Estimate.not_estimable("undefined on these counts")
        return Estimate(float(values[0]), values[1:], ("private", len(values)))

    def curve(self) -> pd.DataFrame:
        """As `Evaluation.curves`, for the bands that are clear of the noise."""
        (cases, controls), threshold = self._cases_and_controls, self.grid.edges[:-1]
        observed = (cases / (cases + controls).clip(1)).clip(0, 1)
        low, high = np.percentile(observed, [2.5, 97.5], axis=0)
        true_positives, false_positives = (
            np.cumsum(side[0, ::-1])[::-1] / self.rows[0].sum() for side in (cases, controls)
        )
        odds = threshold / (1 - threshold)
        table = pd.DataFrame(
            {
                "predicted": self._risk[0],
                "observed": observed[0],
                "low": low,
                "high": high,
                "threshold": threshold,
                "model": true_positives - false_positives * odds,
                "all": true_positives[0] - false_positives[0] * odds,
            }
        )
        clear = self.rows[0] > max(MIN_EVENTS, 2 * _CLEAR * self.noise)
        clear[self.reaches.argmax()] = True  # the first band anchors the decision curve
        return table[clear & (not self.obstacle())]

    def risk_table(self) -> RiskTable:
        """The outcomes in each band, in every draw."""
        resampling = ("private", len(self.rows))
        edges, (cases, controls) = self.grid.edges, self._cases_and_controls
        return RiskTable(edges, self.rows[0], self._risk, cases, controls, resampling)

    @cached_property
    def _cases_and_controls(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows with and without the event, each of shape (draws, bands)."""
        cases = self.cases_by_step.sum(axis=-1)
        return cases, self.rows - cases

    @cached_property
    def cases_by_step(self) -> np.ndarray:
        """The rows that have the event, had none been censored, shape (draws, bands, steps).

        This is augmented inverse probability of censoring weighting, within each band:

            cases = sum over steps of (events + Q * (censored - h * at risk)) / G

        h is the hazard of censoring, G the chance of staying uncensored up to the step's events,
        and Q the chance of the event from there to the horizon. They come from life tables that
        are smoothed across bands. Without smoothing this is each band's Aalen-Johansen estimate,
        and the bias from smoothing is only the product of the errors in G and in Q.

        The order of events and censoring within a step is known only roughly. So each draw moves
        the middle of each step at random, which changes G by that share of the step's hazard.
        """
        counts = self._columns
        smoothed = counts.pooled(self._kernel)
        uncensored = smoothed.uncensored[..., :-1].clip(_LEAST_UNCENSORED)
        cases_to_come = _sum_onward(smoothed.events / uncensored)
        remaining = (smoothed.at_risk - smoothed.censored)[..., :-1].clip(1) / uncensored
        event_chance = (cases_to_come / remaining).clip(0, 1)
        hazard = smoothed.censoring_hazard
        excess_censored = (counts.censored - hazard * counts.at_risk)[..., :-1]
        weight = (1 + self._middle_errors * (hazard[..., :-1] + hazard[..., 1:]) / 2) / uncensored
        return weight * (counts.events + event_chance * excess_censored)

    @cached_property
    def _kernel(self) -> np.ndarray:
        """The weight of each band (a column) in the smoothed life table of each band (a row).

        A row is the narrowest Gaussian kernel under which the rows at risk in the last step are
        many, and far above the noise. Where none is, the bands share one life table.
        """
        bands = np.arange(len(self.grid.prior_risk))
        distance = (bands[:, None] - bands) / _BANDWIDTHS[:, None, None]
        kernels = np.exp(-(distance**2) / 2)  # shape (bandwidths, bands, bands)
        at_risk = kernels @ (self._columns.at_risk - self._columns.censored)[0, :, -2]
        noise = self.noise * np.sqrt((3 + self.grid.has_competing) * (kernels**2 @ self.reaches))
        enough = at_risk > np.maximum(_LEAST_AT_RISK, _STABLE * noise)
        enough[-1] = True
        return kernels[enough.argmax(axis=0), bands]

    @cached_property
    def _expected(self) -> np.ndarray:
        """The sum of the risks in each band, shape (draws, bands)."""
        edges = self.grid.edges
        return (edges[1:] + edges[:-1]) / 2 * self.rows + np.diff(edges) * self._columns.places

    @cached_property
    def _risk(self) -> np.ndarray:
        """Each band's mean risk, shrunk toward its prior as in a normal-normal model."""
        edges, prior_risk, rows = self.grid.edges, self.grid.prior_risk, self.rows.clip(1e-9)
        signal = (_PRIOR_DEVIATION * prior_risk * (1 - prior_risk) * rows) ** 2
        reliability = signal / (signal + (1.5 * self.noise * np.diff(edges) / PLACE_WEIGHT) ** 2)
        risk = prior_risk + reliability * (self._expected / rows - prior_risk)
        return risk.clip((edges[:-1] + prior_risk / 9) * 0.9, (edges[1:] + prior_risk / 9) * 0.9)

    def _auroc(self) -> np.ndarray:
        """AUROC over the planned bands, since the correction for ties needs their equal shares."""
        planned = np.flatnonzero(~np.isin(self.grid.edges[:-1], self.grid.added_edges))
        cases, controls = np.add.reduceat(self._cases_and_controls, planned, axis=2)
        return _extrapolated_concordance(cases[..., None], controls[..., None])

    def _concordance(self) -> np.ndarray:
        """Harrell's concordance.

        Events in one step are a third as far apart as those in neighbouring steps, so they are
        taken to be ranked a third as well. Events at one time are not comparable.
        """
        censored, events = self._columns.censored, self._columns.events
        later = _sum_onward(censored[..., 1:] + events) - events / 2
        if self.grid.simultaneous:
            return _extrapolated_concordance(events, later - events / 2)
        later[..., :-1] += np.diff(events) / 6 * self.grid.steps / (self.grid.steps - 1)
        return _extrapolated_concordance(events, later)

    def _observed(self) -> np.ndarray:
        return self._cases_and_controls[0].sum(axis=1) / self.rows.sum(axis=1)

    def _expected_over_observed(self) -> np.ndarray:
        return self._expected.sum(axis=1).clip(0) / self._cases_and_controls[0].sum(axis=1).clip(1)

    def _brier(self) -> np.ndarray:
        """The Brier score at the bands' mean risks, corrected for the spread of risk in a band.

        The correction is approximate, so each draw multiplies it by a factor from N(1, 0.5²).
        """
        cases, controls = self._cases_and_controls
        slope, chance = self._calibration_line
        risk = self._risk
        below, above = risk - self.grid.edges[:-1], self.grid.edges[1:] - risk
        # The variance of risk in a band: uniform if its mean is central, exponential near an edge.
        spread = (below * above) ** 2 / (below**2 + below * above + above**2)
        rise = np.nan_to_num(slope[:, None] * chance * (1 - chance) / (risk * (1 - risk)))
        within = self.rows * spread * (1 - 2 * rise.clip(-2, 2)) * self._within_band_factor
        errors = cases * (1 - risk) ** 2 + controls * risk**2 + within
        return (errors.sum(axis=1) / self.rows.sum(axis=1)).clip(0, 1)

    def _scaled_brier(self) -> np.ndarray:
        observed = self._observed()
        return 1 - self._brier() / (observed * (1 - observed))

    def _calibration_slope(self) -> np.ndarray:
        return self._calibration_line[0]

    @cached_property
    def _calibration_line(self) -> tuple[np.ndarray, np.ndarray]:
        """The slope of the outcome on the logit of risk, and each band's chance on that line.

        This logistic regression is fitted by Newton's method on every draw at once, with steps of
        bounded length. The shapes are (draws,) and (draws, bands).
        """
        cases, controls = self._cases_and_controls
        rows = (cases + controls).clip(0)
        logit = special.logit(self._risk)
        fitted = np.zeros_like(logit) + special.logit(self._observed().clip(1e-4, 0.999))[:, None]
        slope = np.zeros(len(logit))
        for _ in range(12):
            chance = special.expit(fitted)
            weight, residual = rows * chance * (1 - chance), cases - rows * chance
            x = logit - (weight * logit).sum(axis=1, keepdims=True) / weight.sum(1, keepdims=True)
            step = ((residual * x).sum(axis=1) / (weight * x * x).sum(axis=1)).clip(-0.5, 0.5)
            intercept_step = (residual.sum(axis=1) / weight.sum(axis=1)).clip(-1, 1)
            fitted, slope = fitted + intercept_step[:, None] + step[:, None] * x, slope + step
        converged = abs(step[0]) < 1e-3
        if not converged:
            slope[0] = np.nan
        return slope, chance


def _sum_onward(counts: np.ndarray) -> np.ndarray:
    """The sum of each step and all later ones, along the last axis."""
    return np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1]


def _banded_concordance(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The share of pairs in one step whose ``earlier`` member is in the higher band.

    Both have shape (draws, bands, steps). A pair in one band counts a half.
    """
    right = (earlier * (np.cumsum(later, axis=1) - later / 2)).sum(axis=(1, 2))
    return right / (earlier.sum(axis=1) * later.sum(axis=1)).sum(axis=1)


def _extrapolated_concordance(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """`_banded_concordance` without the loss from ties in a band, by Richardson extrapolation.

    Merging the bands in pairs makes that loss four times as large.
    """
    pairs = np.arange(0, earlier.shape[1], 2)
    fine = _banded_concordance(earlier, later)
    coarse = _banded_concordance(
        np.add.reduceat(earlier, pairs, axis=1), np.add.reduceat(later, pairs, axis=1)
    )
    return (fine + (fine - coarse) / 3).clip(0, 1)
