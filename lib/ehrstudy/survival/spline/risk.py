"""Risks from the spline regression of the hazards."""

from collections.abc import Iterator

import numpy as np

from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.predictive import ROWS, OfHazards, PiecewiseRisk
from ehrstudy.survival.spline import model as spline
from ehrstudy.survival.weights import part

LOG_HAZARD_LIMITS = (-60, 30)  # within which float32 holds a hazard
_DRAWN_ROWS = 256  # predicted at a time, where each row has many draws


class SplineRisk(PiecewiseRisk):
    """Its draws are from the posterior of the regression's weights."""

    def encoded(self, covariates: Covariates) -> spline.Encoded:
        """Any rows, as the regression reads them."""
        return spline.Encoded.plain(covariates, self.weights["typical"])

    def expected(self, function: OfHazards, draws: bool = False) -> Iterator[np.ndarray]:
        size, rows = _DRAWN_ROWS if draws else ROWS, np.arange(len(self.covariates.age))
        for begin in range(0, len(rows), size):
            piece = slice(begin, begin + size)
            yield self._expected_of(self.covariates.at(piece), rows[piece], function, draws)

    def _expected_of(
        self, covariates: Covariates, rows: np.ndarray, function: OfHazards, draws: bool
    ) -> np.ndarray:
        """`expected` for a few ``rows``, which have these covariates."""
        logs = spline.log_hazards(part(self.weights, "last"), self.encoded(covariates), draws)
        rates = np.exp(logs.clip(*LOG_HAZARD_LIMITS))[:, :, [self.cause, 1 - self.cause]]
        return function(self._hazards(rates), rows)
