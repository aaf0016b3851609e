"""Scores from a noised table that counts rows by band of risk, outcome and step of time.

Each score is also taken on draws of the table, which add the variance of sampling the patients and
that of the noise. A band's mean risk is noised too, so it differs from draw to draw, and the rows
cannot be scored as `Binary`'s are. Counts may be negative: clipping them would bias the scores.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ehrstudy.metrics.estimate import Estimate
from ehrstudy.metrics.outcomes import MIN_EVENTS

LEVER = 0.8  # times a row's place in its band, from -1/2 to 1/2, beside its count of 1
NORM = float(np.hypot(1, LEVER / 2))
_CLEAR = 3.0  # deviations of the noise
_DOUBT = 0.3  # in the logit of a band's usual risk


@dataclass(frozen=True)
class Grid:
    """The cells of a table: a row for each band between ``edges``, which run from 0 to 1.

    The columns count those lost before each step's events and after the last's; each step's events;
    each step's competing events; and those followed to the end. The last sums places in the band.

    Attributes:
        usual: Each band's mean risk, as guessed beforehand.
        times: The middle and then the end of each step. None for a label.
        rivals: Whether there can be competing events.
        simultaneous: Whether the events of a step are tied at one time.
    """

    edges: np.ndarray
    usual: np.ndarray
    times: np.ndarray | None = None
    rivals: bool = False
    simultaneous: bool = False

    @property
    def steps(self) -> int:
        return 1 if self.times is None else len(self.times) // 2

    @property
    def possible(self) -> np.ndarray:
        """Which columns anyone can be in."""
        kinds = [self.times is not None, True, self.rivals, True]
        return np.repeat(kinds, [self.steps + 1, self.steps, self.steps, 2])

    @property
    def size(self) -> int:
        return len(self.usual) * len(self.possible)

    def cells(
        self, risk: np.ndarray, event: np.ndarray, duration: np.ndarray, competing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's two cells and what it adds to them, which is at most `NORM` in length."""
        band, steps, width = (
            self.edges[1:-1].searchsorted(risk, "right"),
            self.steps,
            len(self.possible),
        )
        column = np.where(event, steps + 1, width - 2)
        if self.times is not None:
            step, end = self.times[1::2].searchsorted(duration), self.times[-1]
            column = np.select(
                [event & (duration <= end), duration >= end, competing & self.rivals],
                [steps + 1 + step, width - 2, 2 * steps + 1 + step],
                self.times[::2].searchsorted(duration, "right"),
            )
        place = (risk - self.edges[band]) / np.diff(self.edges)[band] - 0.5
        cells = band * width + np.array([column, np.full_like(column, width - 1)])
        return cells, np.array([np.ones(len(risk)), LEVER * place])


class _Parts(NamedTuple):
    """Each of shape (draws, bands, ...)."""

    lost: np.ndarray
    events: np.ndarray
    competing: np.ndarray
    followed: np.ndarray
    places: np.ndarray


class Banded:
    """The ``sums`` of a ``grid``'s cells, each with Gaussian ``noise`` of that deviation.

    ``together`` multiplies the variance of sampling, where a patient has several rows.
    """

    def __init__(
        self,
        grid: Grid,
        sums: np.ndarray,
        noise: float,
        together: float,
        resamples: int,
        rng: np.random.Generator,
    ) -> None:
        self.grid, self.noise = grid, noise
        table = sums.reshape(len(grid.usual), -1) * grid.possible
        rows, shape = table[:, :-1].sum(axis=1), (resamples, *table.shape)
        variance = np.c_[table[:, :-1], rows * LEVER**2 / 16].clip(0) * together
        sampled = np.sqrt(variance) * rng.standard_normal(shape)
        place = (table[:, -1] / rows.clip(1)).clip(-LEVER / 2, LEVER / 2)
        sampled[..., -1] += place * sampled[..., :-1].sum(axis=-1)
        drawn = table + sampled + noise * grid.possible * rng.standard_normal(shape)
        tables = np.concatenate([table[None], drawn])
        self._doubt = np.append(1, rng.normal(1, 0.5, resamples))[:, None]
        self.rows = tables[..., :-1].sum(axis=-1)
        lost, events, competing, last = np.split(tables, 1 + grid.steps * np.arange(1, 4), axis=-1)
        self._parts = _Parts(lost, events, competing, last[..., 0], last[..., 1] / LEVER)

    @property
    def events(self) -> float:
        """The noised number of rows with the event."""
        return float(self._parts.events[0].sum())

    def obstacle(self, to_the_end: bool = True) -> str:
        """Why there is no score, if the counts are not clear of the noise."""
        least = max(MIN_EVENTS, _CLEAR * self.noise * np.sqrt(len(self.grid.usual)))
        if self.events < max(MIN_EVENTS, (least > MIN_EVENTS) * least * np.sqrt(self.grid.steps)):
            return "too few events to tell from the noise"
        if to_the_end and self._parts.followed[0].sum() < least:
            return "too few followed without the event to tell from the noise"
        return ""

    def score(self, metric: str) -> Estimate:
        """The method of that name, with its interval."""
        if obstacle := self.obstacle(metric != "concordance"):
            return Estimate.not_estimable(obstacle)
        with np.errstate(all="ignore"):
            values = getattr(self, f"_{metric}")()
        if not np.isfinite(values[0]):
            return Estimate.not_estimable("undefined on these counts")
        return Estimate(float(values[0]), values[1:], ("noised", len(values)))

    def curve(self) -> pd.DataFrame:
        """As `Evaluation.curves`, for the bands that are clear of the noise."""
        (cases, others), threshold = self._sides, self.grid.edges[:-1]
        observed = (cases / (cases + others).clip(1)).clip(0, 1)
        low, high = np.percentile(observed, [2.5, 97.5], axis=0)
        hits, misses = (np.cumsum(side[0, ::-1])[::-1] / self.rows[0].sum() for side in self._sides)
        odds = threshold / (1 - threshold)
        found = {"predicted": self._risk[0], "observed": observed[0], "low": low, "high": high}
        found |= {"threshold": threshold, "model": hits - misses * odds}
        table = pd.DataFrame(found | {"all": hits[0] - misses[0] * odds})
        clear = self.rows[0] > max(MIN_EVENTS, 2 * _CLEAR * self.noise)
        clear[0] = True  # it anchors the decision curve
        return table[clear & (not self.obstacle())]

    @cached_property
    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows with and without the event, weighted by Kaplan-Meier for those lost."""
        lost, events, competing, followed, _ = self._parts
        late = lost[..., -1].sum(axis=1) / followed.sum(axis=1).clip(1)
        last = followed * (1 + late[:, None])
        leaving = (lost[..., :-1] + events + competing).sum(axis=1)
        present = np.cumsum(leaving[:, ::-1], axis=1)[:, ::-1] + last.sum(axis=1, keepdims=True)
        staying = 1 - lost[..., :-1].sum(axis=1) / present.clip(1)
        weight = 1 / np.cumprod(staying.clip(0.01), axis=1)[:, None]
        others = (competing * weight).sum(axis=-1) + last * weight[..., -1]
        return (events * weight).sum(axis=-1), others

    @cached_property
    def _expected(self) -> np.ndarray:
        edges = self.grid.edges
        return (edges[1:] + edges[:-1]) / 2 * self.rows + np.diff(edges) * self._parts.places

    @cached_property
    def _risk(self) -> np.ndarray:
        """Each band's mean risk, drawn toward the usual one as far as it is noise."""
        edges, usual, rows = self.grid.edges, self.grid.usual, self.rows.clip(1e-9)
        signal = (_DOUBT * usual * (1 - usual) * rows) ** 2
        trust = signal / (signal + (1.5 * self.noise * np.diff(edges) / LEVER) ** 2)
        risk = usual + trust * (self._expected / rows - usual)
        return risk.clip((edges[:-1] + usual / 9) * 0.9, (edges[1:] + usual / 9) * 0.9)

    def _auroc(self) -> np.ndarray:
        cases, others = self._sides
        return _sharpened(cases[..., None], others[..., None])

    def _concordance(self) -> np.ndarray:
        """Harrell's. Events in one step are a third as far apart as those in neighbouring steps, so
        they are taken to be ranked a third as well. Events at one time are not comparable."""
        lost, events = self._parts.lost, self._parts.events
        later = np.cumsum((lost[..., 1:] + events)[..., ::-1], axis=-1)[..., ::-1] - events / 2
        if self.grid.simultaneous:
            return _sharpened(events, later - events / 2)
        later[..., :-1] += np.diff(events) / 6 * self.grid.steps / (self.grid.steps - 1)
        return _sharpened(events, later)

    def _observed(self) -> np.ndarray:
        return self._sides[0].sum(axis=1) / self.rows.sum(axis=1)

    def _expected_over_observed(self) -> np.ndarray:
        return self._expected.sum(axis=1).clip(0) / self._sides[0].sum(axis=1).clip(1)

    def _brier(self) -> np.ndarray:
        """With what the differences of risk within a band add or save, taken as half certain."""
        (cases, others), risk, (slope, chance) = self._sides, self._risk, self._line
        below, above = risk - self.grid.edges[:-1], self.grid.edges[1:] - risk
        spread = (below * above) ** 2 / (below**2 + below * above + above**2)  # even to exponential
        rise = np.nan_to_num(slope[:, None] * chance * (1 - chance) / (risk * (1 - risk)))
        within = self.rows * spread * (1 - 2 * rise.clip(-2, 2)) * self._doubt
        errors = cases * (1 - risk) ** 2 + others * risk**2 + within
        return (errors.sum(axis=1) / self.rows.sum(axis=1)).clip(0, 1)

    def _scaled_brier(self) -> np.ndarray:
        observed = self._observed()
        return 1 - self._brier() / (observed * (1 - observed))

    def _calibration_slope(self) -> np.ndarray:
        return self._line[0]

    @cached_property
    def _line(self) -> tuple[np.ndarray, np.ndarray]:
        """The slope of the outcome on the logit of risk, and each band's chance on that line.

        It is Newton's method on every draw at once, with steps of bounded length.
        """
        cases, rows = self._sides[0], np.add(*self._sides).clip(0)
        logit = special.logit(self._risk)
        fitted = np.zeros_like(logit) + special.logit(self._observed().clip(1e-4, 0.999))[:, None]
        slope = np.zeros(len(logit))
        for _ in range(12):
            chance = special.expit(fitted)
            weight, residual = rows * chance * (1 - chance), cases - rows * chance
            x = logit - (weight * logit).sum(axis=1, keepdims=True) / weight.sum(1, keepdims=True)
            step = ((residual * x).sum(axis=1) / (weight * x * x).sum(axis=1)).clip(-0.5, 0.5)
            level = (residual.sum(axis=1) / weight.sum(axis=1)).clip(-1, 1)
            fitted, slope = fitted + level[:, None] + step[:, None] * x, slope + step
        slope[0] = slope[0] if abs(step[0]) < 1e-3 else np.nan
        return slope, chance


def _ranked(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The share of pairs in one step whose ``earlier`` member is in the higher band."""
    right = (earlier * (np.cumsum(later, axis=1) - later / 2)).sum(axis=(1, 2))
    return right / (earlier.sum(axis=1) * later.sum(axis=1)).sum(axis=1)


def _sharpened(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """`_ranked` without the loss from ties in a band, which is four times as large in two."""
    pairs = np.arange(0, earlier.shape[1], 2)
    fine = _ranked(earlier, later)
    coarse = _ranked(*(np.add.reduceat(each, pairs, axis=1) for each in (earlier, later)))
    return (fine + (fine - coarse) / 3).clip(0, 1)
