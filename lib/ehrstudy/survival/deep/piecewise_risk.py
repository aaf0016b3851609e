"""Risks from piecewise-constant hazards: the default's spline regression, and a private fit's."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep.generative import ANCHORS
from ehrstudy.survival.deep.predictive import Predictive
from ehrstudy.survival.deep.weibull_risk import WeibullRisk
from ehrstudy.survival.hazards import Hazards
from ehrstudy.survival.spline import imputation
from ehrstudy.survival.spline import model as spline
from ehrstudy.survival.weights import Weights, part

OfHazards = Callable[[Hazards, np.ndarray], np.ndarray]
"""A function of some rows' hazards and of their positions. It gives shape (draws, rows, any)."""

_ROWS = 4096  # predicted at a time, to bound the memory
_DRAWN_ROWS = 256  # the same, where each row has many draws


class PiecewiseRisk(Predictive):
    """The hazards are constant within intervals of the model's time scale."""

    @abstractmethod
    def expected(self, function: OfHazards, draws: bool = False) -> Iterator[np.ndarray]:
        """The mean of a ``function`` over what is missing in each row, a few rows at a time.

        Without ``draws`` from the posterior, the first axis has length 1.
        """

    def risk(self, horizons: ArrayLike, competing: bool = True) -> np.ndarray:
        return np.vstack([piece[0] for piece in self._incidence(horizons, competing)])

    def risk_interval(
        self, horizon: float, level: float = 0.9, competing: bool = True
    ) -> np.ndarray:
        ends = [(1 - level) / 2, (1 + level) / 2]
        pieces = self._incidence(horizon, competing, draws=True)
        return np.hstack([np.quantile(piece[..., 0], ends, axis=0) for piece in pieces])

    def cumulative_hazards(self, times: np.ndarray) -> np.ndarray:
        clocked = self._clocked(times)
        return -self._log_mean(lambda hazards, rows: np.exp(-hazards.cumulative(clocked[rows])))

    def log_likelihood(self, duration: np.ndarray, event: np.ndarray) -> np.ndarray:
        clocked, pace = self._clocked(duration), self._pace(duration)

        def likelihood(hazards: Hazards, rows: np.ndarray) -> np.ndarray:
            survival = np.exp(-hazards.cumulative(clocked[rows])[..., 0])
            hazard = hazards.at(clocked[rows])[..., 0] * pace[rows]
            return (survival * np.where(event[rows], hazard, 1))[..., None]

        return self._log_mean(likelihood)[:, 0]

    def _hazards(self, rates: np.ndarray) -> Hazards:
        return Hazards(self.weights["last.edges"], rates)

    def _log_mean(self, function: OfHazards) -> np.ndarray:
        means = np.vstack([piece[0] for piece in self.expected(function)])
        return np.log(np.maximum(means, 1e-300))

    def _incidence(
        self, horizons: ArrayLike, competing: bool, draws: bool = False
    ) -> Iterator[np.ndarray]:
        times = self._clocked_horizons(horizons)
        return self.expected(
            lambda hazards, _: hazards.cumulative_incidence(times, competing), draws
        )


class SplineRisk(PiecewiseRisk):
    """The default: the spline regression, given the network's scores and its imputations.

    Its draws are from the posterior of the regression's weights.
    """

    def values(self) -> np.ndarray:
        return self.encoded(self.covariates, part(self.weights, "gaps")).guesses

    def scores_and_latents(self, covariates: Covariates) -> tuple[np.ndarray, np.ndarray]:
        """Each ensemble member's log hazards (rows, members, 2), and the latents (rows, K)."""
        scores, latents = [], []
        for parts in self._posteriors(covariates):
            scores.append(np.asarray(parts[0].stacked(self.config.members).mean) @ ANCHORS)
            latents.append(self._lowest(parts).mean[:, 0])
        return np.vstack(scores), np.vstack(latents)

    def encoded(self, covariates: Covariates, imputer: Weights) -> spline.Encoded:
        """Any rows, with what the network gives the regression."""
        scores, latents = self.scores_and_latents(covariates)
        guesses = imputation.guesses(imputer, latents)[:, : covariates.values.shape[1]]
        return spline.Encoded(covariates, scores, guesses)

    def expected(self, function: OfHazards, draws: bool = False) -> Iterator[np.ndarray]:
        regression, imputer = part(self.weights, "last"), part(self.weights, "gaps")
        cause_order = [self.cause, 1 - self.cause]

        def value(covariates: Covariates, rows: np.ndarray) -> np.ndarray:
            logs = spline.log_hazards(regression, self.encoded(covariates, imputer), draws)
            return function(self._hazards(np.exp(logs.clip(-60, 30))[:, :, cause_order]), rows)

        size = _DRAWN_ROWS if draws else _ROWS
        for begin in range(0, len(self.covariates.age), size):
            piece = self.covariates.at(slice(begin, begin + size))
            values = value(piece, begin + np.arange(len(piece.age)))
            to_complete = np.flatnonzero(imputation.needs_completing(imputer, piece))
            at_a_time = 2 * size // imputation.COMPLETIONS
            for first in range(0, len(to_complete), at_a_time):
                rows = to_complete[first : first + at_a_time]
                incomplete = piece.at(rows)
                _, latents = self.scores_and_latents(incomplete)
                completed = imputation.completed(imputer, incomplete, latents)
                by_completion = value(completed, begin + rows.repeat(imputation.COMPLETIONS))
                shape = len(by_completion), len(rows), imputation.COMPLETIONS, -1
                values[:, rows] = by_completion.reshape(shape).mean(axis=2)
            yield values


class RecalibratedRisk(PiecewiseRisk):
    """A private fit: proportional hazards, on a baseline that one noisy sum has set.

    Its draws are quantiles of the latents' posterior.
    """

    def expected(self, function: OfHazards, draws: bool = False) -> Iterator[np.ndarray]:
        nodes = np.zeros(1)
        if draws:
            nodes = special.ndtri((np.arange(spline.DRAWS) + 0.5) / spline.DRAWS)
        mean, scale = (side[:, 0, : len(ANCHORS)] for side in self.q)
        log_hazards, spread = mean @ ANCHORS, np.sqrt(scale**2 @ ANCHORS**2)
        if (log_ratios := self._later_log_ratios()) is not None:
            log_hazards += log_ratios
        for begin in range(0, len(log_hazards), _ROWS):
            rows = np.arange(begin, min(begin + _ROWS, len(log_hazards)))
            logs = (log_hazards[rows] + np.multiply.outer(nodes, spread[rows])).clip(-30, 30)
            rates = np.exp(logs[..., None] + self.weights["last.base"]).astype(np.float32)
            yield function(self._hazards(rates), rows)


HazardKind = Literal["weibull", "spline", "recalibrated"]
PREDICTIVES: dict[HazardKind, type[Predictive]] = {
    "weibull": WeibullRisk,
    "spline": SplineRisk,
    "recalibrated": RecalibratedRisk,
}
