"""The deep model's risks from piecewise-constant hazards: the default's, and a private fit's."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from scipy import special

from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep.generative import ANCHORS
from ehrstudy.survival.deep.predictive import LatentPredictive
from ehrstudy.survival.deep.weibull_risk import WeibullRisk
from ehrstudy.survival.predictive import ROWS, OfHazards, PiecewiseRisk
from ehrstudy.survival.spline import imputation
from ehrstudy.survival.spline.model import Encoded
from ehrstudy.survival.spline.regression import DRAWS
from ehrstudy.survival.spline.risk import SplineRisk
from ehrstudy.survival.weights import part

_COMPLETED_ROWS = 512  # at a time; with draws from the posterior, a sixteenth of that


class NetworkSplineRisk(SplineRisk, LatentPredictive):
    """The default: the spline regression, given the network's scores and its imputations."""

    def values(self) -> np.ndarray:
        return self.encoded(self.covariates).guesses

    def scores_and_latents(self, covariates: Covariates) -> tuple[np.ndarray, np.ndarray]:
        """Each ensemble member's log hazards (rows, members, 2), and the latents (rows, K)."""
        scores, latents = [], []
        for parts in self._posteriors(covariates):
            scores.append(np.asarray(parts[0].stacked(self.config.members).mean) @ ANCHORS)
            latents.append(self._lowest(parts).mean[:, 0])
        return np.vstack(scores), np.vstack(latents)

    def encoded(self, covariates: Covariates) -> Encoded:
        scores, latents = self.scores_and_latents(covariates)
        guesses = imputation.guesses(part(self.weights, "gaps"), latents)
        return Encoded(covariates, scores, guesses[:, : covariates.values.shape[1]])

    def _expected_of(
        self, covariates: Covariates, rows: np.ndarray, function: OfHazards, draws: bool
    ) -> np.ndarray:
        imputer, completions = part(self.weights, "gaps"), imputation.COMPLETIONS
        values = super()._expected_of(covariates, rows, function, draws)
        to_complete = np.flatnonzero(imputation.needs_completing(imputer, covariates))
        at_a_time = _COMPLETED_ROWS // (completions if draws else 1)
        for first in range(0, len(to_complete), at_a_time):
            some = to_complete[first : first + at_a_time]
            incomplete = covariates.at(some)
            _, latents = self.scores_and_latents(incomplete)
            completed = imputation.completed(imputer, incomplete, latents)
            of_each = super()._expected_of(
                completed, rows[some].repeat(completions), function, draws
            )
            values[:, some] = of_each.reshape(len(of_each), len(some), completions, -1).mean(axis=2)
        return values


class RecalibratedRisk(PiecewiseRisk, LatentPredictive):
    """A private fit: proportional hazards, on a baseline that one noisy sum has set.

    Its draws are quantiles of the latents' posterior.
    """

    def scores(self) -> np.ndarray:
        """Each cause's log hazard over its baseline, (rows, 2). It is linear in the inputs."""
        return self.q.mean[:, 0, : len(ANCHORS)] @ ANCHORS

    def expected(self, function: OfHazards, draws: bool = False) -> Iterator[np.ndarray]:
        nodes = np.zeros(1)
        if draws:
            nodes = special.ndtri((np.arange(DRAWS) + 0.5) / DRAWS)
        log_hazards = self.scores()
        spread = np.sqrt(self.q.scale[:, 0, : len(ANCHORS)] ** 2 @ ANCHORS**2)
        if (log_ratios := self._later_log_ratios()) is not None:
            log_hazards += log_ratios
        for begin in range(0, len(log_hazards), ROWS):
            rows = np.arange(begin, min(begin + ROWS, len(log_hazards)))
            logs = (log_hazards[rows] + np.multiply.outer(nodes, spread[rows])).clip(-30, 30)
            rates = np.exp(logs[..., None] + self.weights["last.base"]).astype(np.float32)
            yield function(self._hazards(rates), rows)


HazardKind = Literal["weibull", "spline", "recalibrated"]
PREDICTIVES: dict[HazardKind, type[LatentPredictive]] = {
    "weibull": WeibullRisk,
    "spline": NetworkSplineRisk,
    "recalibrated": RecalibratedRisk,
}
