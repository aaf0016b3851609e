"""The posterior predictive distribution of each row: its latents, and what follows from them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ehrstudy.backend import tf
from ehrstudy.survival import calibration
from ehrstudy.survival.clock import LEAST_TIME
from ehrstudy.survival.config import Config
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep import generative
from ehrstudy.survival.deep.bound import Bound
from ehrstudy.survival.deep.generative import Posterior
from ehrstudy.training import Layers, Weights, as_tensors

_ENCODED_ROWS = 4096  # at a time, to bound the memory
_OPTIMISED_ROWS = 512  # at a time; fewer, because a short piece is padded to this size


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

    def values(self) -> np.ndarray:
        """The expected scaled value of every variable, measured or not, shape (rows, variables)."""
        modes = generative.affine(self._layers, "values", tf.constant(self.q.mean)).numpy()
        return modes[:, 0, 1:-1]  # between age and sex

    @cached_property
    def q(self) -> Posterior:
        """The posterior of the lowest latents, each part of shape (rows, 1, K)."""
        pieces = [self._lowest(parts) for parts in self._posteriors(self.covariates)]
        return Posterior(*np.concatenate(pieces, axis=1))

    @property
    def cause(self) -> int:
        """Which of the model's two hazards is the event's."""
        return int(self.weights.get("swapped", 0))

    def _posteriors(self, covariates: Covariates) -> Iterator[list[Posterior]]:
        """For a few rows at a time, their posterior in the encoder's parts."""
        model = Bound.of(self.config, covariates.values.shape[1], len(self.weights["codes"]))
        is_optimised = self.config.encoder is None
        size = _OPTIMISED_ROWS if is_optimised else _ENCODED_ROWS
        for begin in range(0, len(covariates.age), size):
            piece = covariates.at(slice(begin, begin + size))
            count = len(piece.age)
            # A short piece is filled up, so that one compiled optimiser serves them all.
            rows = np.minimum(np.arange(size if is_optimised else count, dtype=np.int32), count - 1)
            data = as_tensors(piece.arrays()) | self._layers.weights
            parts = model.posterior(self._layers, data, rows[:, None])
            yield [Posterior(*(side[:count] for side in part)) for part in parts]

    def _lowest(self, parts: list[Posterior]) -> Posterior:
        """The lowest layer's latents, averaged over the ensemble members."""
        q = Posterior.joined([parts[0].pooled(self.config.members), *parts[1:]])
        return Posterior(*(side[..., : self.config.latents] for side in q))

    @cached_property
    def _layers(self) -> Layers:
        arrays = self.weights.items()
        return Layers({name: array for name, array in arrays if array.dtype == np.float32})

    def _later_log_ratios(self) -> np.ndarray | None:
        """What calibration at later visits adds to each row's two log hazards, if it was done."""
        if "levels" not in self.weights:
            return None
        return calibration.log_ratio_at(self.covariates.elapsed, self.weights["levels"])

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
