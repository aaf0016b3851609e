"""The posterior predictive distribution of each row's time to an event."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ehrstudy.survival.clock import LEAST_TIME
from ehrstudy.survival.config import Config
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.hazards import Hazards, time_in_intervals
from ehrstudy.survival.weights import Weights

OfHazards = Callable[[Hazards, np.ndarray], np.ndarray]
"""A function of some rows' hazards and of their positions. It gives shape (draws, rows, any)."""

ROWS = 4096  # predicted at a time, to bound the memory


@dataclass(frozen=True, eq=False)
class Predictive(ABC):
    """A fitted model at some rows' ``covariates``. It never reads an outcome.

    Times are in years on records, and otherwise in the table's unit.
    """

    config: Config
    weights: Weights
    covariates: Covariates

    @abstractmethod
    def risk(self, horizons: ArrayLike, competing: bool = True) -> np.ndarray:
        """The risk by each of ``horizons``, shape (rows, horizons).

        If the model has a hazard for competing events, this is the cumulative incidence: the chance
        that the event comes first. Without one, or without ``competing``, it is the cause-specific
        risk in a world where nothing competes, which ranks patients by their hazard.
        """

    @abstractmethod
    def risk_interval(
        self, horizon: float, level: float = 0.9, competing: bool = True
    ) -> np.ndarray:
        """The central interval of `risk`, shape (2, rows).

        It is over the posterior of the weights if the model has one, and otherwise of the latents.
        """

    @abstractmethod
    def cumulative_hazards(self, times: np.ndarray) -> np.ndarray:
        """Minus the log survival from each cause until each row's own time, shape (rows, 2)."""

    @abstractmethod
    def log_likelihood(self, duration: np.ndarray, event: np.ndarray) -> np.ndarray:
        """The log predictive density at each row's ``duration``, or log survival if censored."""

    def hazards_by(self, times: np.ndarray) -> np.ndarray:
        """`cumulative_hazards` at T ``times`` that all the rows share, shape (rows, 2, T)."""
        rows = len(self.covariates.age)
        return np.stack([self.cumulative_hazards(np.full(rows, time)) for time in times], axis=-1)

    @property
    def cause(self) -> int:
        """Which of the model's two hazards is the event's."""
        return int(self.weights.get("swapped", 0))

    def _clocked(self, times: np.ndarray) -> np.ndarray:
        """Times on the model's own time scale."""
        clocked = np.interp(times, *self.weights["clock"]) if "clock" in self.weights else times
        return np.maximum(clocked, LEAST_TIME)

    def _pace(self, times: np.ndarray) -> np.ndarray:
        """The derivative of `_clocked`."""
        knots, clocked = self.weights.get("clock", np.array([[0, 1], [0, 1]]))
        pace = np.diff(clocked) / np.diff(knots)
        return pace[(knots.searchsorted(times) - 1).clip(0, len(pace) - 1)]

    def _clocked_horizons(self, horizons: ArrayLike) -> np.ndarray:
        horizons = np.atleast_1d(np.asarray(horizons, float))
        if not (horizons > 0).all():
            raise ValueError("Horizons must be positive numbers.")
        return self._clocked(horizons)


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

    def hazards_by(self, times: np.ndarray) -> np.ndarray:
        exposure = time_in_intervals(self._clocked(times), self.weights["last.edges"]).T

        def survival(hazards: Hazards, rows: np.ndarray) -> np.ndarray:
            return np.exp(-hazards.rates @ exposure).reshape(1, len(rows), -1)

        return -self._log_mean(survival).reshape(-1, 2, len(times))

    def drawn_hazards(self, time: float) -> np.ndarray:
        """Draws of both cumulative hazards at one time, shape (draws, rows, 2)."""
        (exposure,) = time_in_intervals(self._clocked(np.array([time])), self.weights["last.edges"])
        return np.hstack(list(self.expected(lambda hazards, _: hazards.rates @ exposure, True)))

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
