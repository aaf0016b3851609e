"""Fitting Deep Survival Analysis by DP-SGD. Every statistic has noise added and is accounted."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ehrprep.cohorts.design import Design
from ehrstudy.privacy import Mechanism, shares
from ehrstudy.privacy.repeated_rows import clip_norm
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival.config import private_rule
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep import encoder
from ehrstudy.survival.deep.fitting import NetworkFit
from ehrstudy.survival.deep.risks import RecalibratedRisk
from ehrstudy.survival.hazards import Hazards, last_interval
from ehrstudy.survival.sampling import Endings
from ehrstudy.training import Poisson

_DOUBLINGS = 2.0 ** np.arange(-6, 7)  # of the main horizon
_CLEAR = 4.0  # standard deviations of the noise, which a step's count of endings must exceed
_NEVER = -60.0  # the log hazard of what the question has no place for
_CLIP = 1.3  # of what one patient adds to the sum for recalibration
_OFFSET = 1.0  # the prior standard deviation of the error in the log hazard


class Recalibration(NamedTuple):
    """How far that error may ``drift`` in an interval, and the ``weight`` of expected events."""

    drift: float
    weight: float


_OF_SINGLE_ROWS = Recalibration(drift=0.25, weight=0.4)
# The time scale follows the patients' first rows, so the hazard of all their rows may stray further
# from it. The clip norm is then larger too, and the expected events need more weight to be seen.
_OF_REPEATED_ROWS = Recalibration(drift=0.6, weight=1.0)


class LifeTable(NamedTuple):
    """A cumulative hazard from counts with noise added.

    Attributes:
        knots: (2, K) times and their cumulative hazards.
        until: The time until which enough patients are followed.
        events: About how many events, and competing ones, come by then.
    """

    knots: np.ndarray
    until: float
    events: np.ndarray

    @classmethod
    def of(cls, design: Design, horizons: list[float], sums: Sums) -> "LifeTable":
        """From one histogram: how each patient's follow-up ends, and in which doubling of time.

        Steps are merged until each has clearly more endings than the noise.
        """
        doublings, first_rows = horizons[0] * _DOUBLINGS, design.first_rows
        is_apart = abs(np.log2(doublings[:, None] / horizons)).min(axis=1) > 0.5
        ends = np.union1d(doublings[is_apart], horizons)
        ending = np.select(list(design.happened[first_rows].T), [0, 1], 2)  # 2 is censored
        cell = 3 * ends.searchsorted(design.duration[first_rows]) + ending
        counts, noise = sums.tally(
            "times of follow-up", cell[None], 3 * len(ends) + 3, shares.CLOCK
        )
        counts = counts.reshape(-1, 3) * [1, design.may_compete, 1]
        at_risk = np.cumsum(counts.sum(axis=1)[::-1])[::-1]

        times, hazards, events, begin = [0.0], [0.0], np.zeros(2), 0
        for step, end in enumerate(ends):
            merged, doubt = counts[begin : step + 1], _CLEAR * noise * np.sqrt(step + 1 - begin)
            ended, censored = merged[:, :2].sum(), merged[:, 2].sum()
            is_last_chance = len(times) == 1 and step == len(ends) - 1
            if ended > doubt / (2 if end in horizons else 1) or is_last_chance:
                ended = max(ended, noise)
                share = ended / max(at_risk[begin] - censored / 2, 1.1 * ended)
                times.append(end)
                hazards.append(hazards[-1] - np.log1p(-share))
                events, begin = events + merged[:, :2].sum(axis=0), step + 1
        knots = np.array([times, hazards])
        far = knots[:, -1] + 1e3 * (knots[:, -1] - knots[:, -2])
        events = np.maximum(events, noise) * [1, design.may_compete]
        return cls(np.column_stack([knots, far]), times[-1], events)


@dataclass
class PrivateFit(NetworkFit):
    """A patient gives her first monthly row, or all her rows if they have no common history."""

    clip: float | None

    def run(self) -> None:
        design, sums = self.design, self.sums
        rows, starts = np.arange(design.rows), design.starts
        if design.has_history:
            rows, starts = design.first_rows, np.arange(len(design.patients) + 1)
        life_table = LifeTable.of(design, self.horizons, sums)
        self.weights["clock"] = life_table.knots * [[1], [self._unit]]
        endings, covariates = self._endings(rows, life_table.until), self._covariates(rows)

        norm, events = self._centre_inputs(covariates.at(starts[:-1])), life_table.events
        rule = private_rule(sums.size, events[0], events.sum(), norm, sums.noise())
        self.config = config = self.config.but(**rule)
        usual_rows = sums.usual_rows(starts) if design.rows_vary else 1.0
        has_later_visits = design.has_history or design.row_cap > 1
        later_shares = self._later_shares(usual_rows > 1, has_later_visits)
        rate = min(1.0, config.batch / sums.size)
        noise = sums.noise_for_training(rate, config.steps, later_shares)
        self._train(
            covariates,
            endings,
            Poisson(starts, rate, sums.size, usual_rows),
            (sums.size, sums.size),
            events,
            mechanism=Mechanism(self.clip or norm * math.sqrt(design.row_cap), noise),
            ledger=sums.ledger,
        )

        self.hazard = "recalibrated"
        base = np.where(events > 0, self.weights["weibull.bias"] - np.log(self._unit), _NEVER)
        self.weights["last.edges"] = edges = self.weights["clock"][1, :-2]
        self.weights["last.base"] = np.repeat(base[:, None], len(edges), 1).astype(np.float32)
        if config.recalibrate:
            self._recalibrate(covariates, endings, starts, repeated_rows=usual_rows > 1)
        if config.recalibrate and has_later_visits:
            self._calibrate_later_visits(np.ones(len(design.patients), bool))

    def _endings(self, rows: np.ndarray, until: float) -> Endings:
        """How the rows ended, on the model's time scale, with follow-up cut at ``until``."""
        duration = self.design.duration[rows]
        happened = self.design.happened[rows] & (duration <= until)[:, None]
        end = np.minimum(duration, until)
        is_rounded = happened.any(axis=1) & (end % 1 == 0) & self.design.times_are_rounded
        knots = self.weights["clock"]
        time = (np.interp(end, *knots) + np.interp(end - is_rounded, *knots)) / 2
        count = len(rows)
        return Endings(time, happened, np.ones(count), np.zeros(count, int), np.zeros(count))

    def _centre_inputs(self, firsts: Covariates) -> float:
        """Set the means of the patients' first rows, and return the typical norm about them."""
        features = encoder.feature_table(firsts)
        width = features.shape[1]
        clip = math.sqrt(width / 1.5 + len(self.design.categories or ()))
        records = np.hstack([features, firsts.codes.toarray()])
        centre = self.sums.centre(iter([records]), clip, shares.SURVIVAL_CENTRE).clip(-1, 1)
        self.weights["code_centre"] = centre[width:].clip(0).astype(np.float32)
        self._set_centre(centre[:width])
        return encoder.typical_norm(self.weights, demographics=self.design.age is not None)

    def _later_shares(self, repeated_rows: bool, has_later_visits: bool) -> list[float]:
        """The shares of the budget that are spent after training."""
        if not self.config.recalibrate:
            return []
        later = [shares.SURVIVAL_RECALIBRATION]
        if repeated_rows:
            later = [shares.CLIP_OF_REPEATED_ROWS, shares.RECALIBRATION_OF_REPEATED_ROWS]
        return [*later, shares.LATER_VISITS] if has_later_visits else later

    def _recalibrate(
        self, covariates: Covariates, endings: Endings, starts: np.ndarray, repeated_rows: bool
    ) -> None:
        """Set the baseline hazard so that expected events match observed ones in each interval.

        The corrections have a random-walk prior, so each interval is shrunk toward its neighbours
        as far as the noise could explain it. With ``repeated_rows``, the clip norm is chosen
        privately to suit the patients with many rows.
        """
        drift, weight = _OF_REPEATED_ROWS if repeated_rows else _OF_SINGLE_ROWS

        def excess_and_expected(hazards: Hazards, rows: np.ndarray) -> np.ndarray:
            time = endings.time[rows]
            (expected,) = hazards.by_interval(time)
            observed = endings.happened[rows, :, None] * last_interval(time, hazards.edges)[:, None]
            return np.hstack([observed - expected, weight * expected]).reshape(len(rows), -1)

        predictive = RecalibratedRisk(self.config, self.weights, covariates)
        of_rows = np.vstack(list(predictive.expected(excess_and_expected)))
        records = np.add.reduceat(of_rows, starts[:-1])
        clip, share = _CLIP * self.design.row_cap, shares.SURVIVAL_RECALIBRATION
        if repeated_rows:
            clip = clip_norm(records, self.sums, least=clip)
            share = shares.RECALIBRATION_OF_REPEATED_ROWS
        totals, noise = self.sums.total("recalibration", records, clip, share)

        excess, expected = totals.reshape(2, 2, -1)
        steps = np.arange(excess.shape[1])
        precision = np.linalg.inv(_OFFSET**2 + drift**2 * np.minimum.outer(steps, steps))
        # The posterior mean of each interval's relative error c, given excess = c expected + noise.
        for cause, signal in enumerate(np.maximum(expected / weight, noise) / noise):
            change = np.linalg.solve(np.diag(signal**2) + precision, signal * excess[cause] / noise)
            self.weights["last.base"][cause] += np.log(np.maximum(1 + change, 0.1))
