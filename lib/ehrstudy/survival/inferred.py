"""What follows from the latents that a fitted model infers from covariates alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, ndtri, roots_sh_legendre

from ehrstudy.backend import tf
from ehrstudy.survival import calibration, generative
from ehrstudy.survival.config import Config
from ehrstudy.survival.generative import ANCHORS, Posterior
from ehrstudy.survival.inputs import Seen
from ehrstudy.survival.likelihoods import LEAST_TIME, quadrature
from ehrstudy.survival.model import Bound
from ehrstudy.training import Layers, Weights, as_tensors

if TYPE_CHECKING:
    from ehrstudy.survival.distributions import Weibull

_NODES, _MASSES = quadrature(11)
_QUANTILES, _QUANTILE_MASSES = roots_sh_legendre(5)
_CHUNK, _LOCAL_CHUNK = 4096, 512


@dataclass(frozen=True, eq=False)
class Inferred:
    """A fitted model's view of some rows, as they were ``seen``."""

    config: Config
    weights: Weights
    seen: Seen

    def pieces(self) -> Iterator[tuple[Seen, list[Posterior]]]:
        """A few rows at a time, with their posterior in the encoder's parts."""
        count, layers = len(self.seen.age), self._layers
        model = Bound.of(self.config, self.seen.values.shape[1], len(self.weights["codes"]))
        for begin in range(
            0, count, size := _LOCAL_CHUNK if self.config.encoder is None else _CHUNK
        ):
            seen = self.seen.at(slice(begin, begin + size))
            # A short piece is filled up, so that one compiled optimiser serves them all.
            rows = np.arange(size if self.config.encoder is None else len(seen.age), dtype=np.int32)
            data = as_tensors(seen.arrays()) | layers.weights
            parts = model.posterior(layers, data, np.minimum(rows, len(seen.age) - 1)[:, None])
            yield seen, [Posterior(*(side[: len(seen.age)] for side in part)) for part in parts]

    def lowest(self, parts: list[Posterior]) -> Posterior:
        """The lowest layer's latents, with the members' averaged."""
        q = Posterior.joined([parts[0].pooled(self.config.members), *parts[1:]])
        return Posterior(*(side[..., : self.config.latents] for side in q))

    def encoded(self, seen: Seen) -> tuple[np.ndarray, np.ndarray]:
        """Of any rows, each member's log hazards (rows, members, 2) and the latents (rows, K)."""
        scores, latents = [], []
        for _, parts in replace(self, seen=seen).pieces():
            scores.append(np.asarray(parts[0].stacked(self.config.members).mean) @ ANCHORS)
            latents.append(self.lowest(parts).mean[:, 0])
        return np.vstack(scores), np.vstack(latents)

    @property
    def cause(self) -> int:
        """Which of the model's two hazards is the event's."""
        return int(self.weights.get("swapped", 0))

    @cached_property
    def q(self) -> Posterior:
        """The posterior of the lowest latents, each part of shape (rows, 1, K)."""
        return Posterior(*np.concatenate([self.lowest(parts) for _, parts in self.pieces()], 1))

    @cached_property
    def _layers(self) -> Layers:
        return Layers({name: it for name, it in self.weights.items() if it.dtype == np.float32})

    def risk(self, horizons: ArrayLike, competing: bool = True) -> np.ndarray:
        """The posterior predictive risk by each of ``horizons``, shape (rows, horizons).

        If the model has a Weibull for other deaths, this is the cumulative incidence: the chance
        that the event comes first. Without one, or without ``competing``, it is the cause-specific
        risk in a world where nobody dies of anything else, which ranks patients by their hazard.
        """
        return np.clip(np.tensordot(_MASSES, self._risk_at(_NODES, horizons, competing), 1), 0, 1)

    def risk_interval(
        self, horizon: float, level: float = 0.9, competing: bool = True
    ) -> np.ndarray:
        """The central interval of ``risk``, shape (2, rows).

        It is over the posterior of the weights if the model has one, and otherwise of the latents.
        """
        nodes = ndtri([(1 - level) / 2, (1 + level) / 2]).astype(np.float32)
        return np.sort(self._risk_at(nodes, [horizon], competing)[..., 0], axis=0)

    def cumulative_hazards(self, years: np.ndarray) -> np.ndarray:
        """Minus the log survival to each row's ``years`` from the event and from other deaths."""
        hazards = self._hazards(self._weibull(_NODES), self._clocked(years)[:, None, None])
        return -logsumexp(-hazards, axis=0, b=_MASSES[:, None, None])

    def log_likelihood(self, duration: np.ndarray, event: np.ndarray) -> np.ndarray:
        """The log of the mean over the latents of p(duration), or of survival so long.

        On records ``duration`` is in years, and on a table in the table's unit.
        """
        unit = self.config.time_scale
        time = (self._clocked(duration) / unit).astype(np.float32)[:, None, None]
        at_nodes = self._weibull(_NODES).censored_log_prob(time, event[:, None, None]).numpy()
        found = logsumexp(at_nodes[..., 0, self.cause], axis=0, b=_MASSES[:, None])
        return found + event * np.log(self._pace(duration) / unit)

    def values(self) -> np.ndarray:
        """The expected scaled value of every variable, measured or not, shape (rows, variables)."""
        values = generative.affine(self._layers, "values", tf.constant(self.q.mean)).numpy()
        centre, spread = self.weights.get("scale", (0, 1))
        return centre + spread * values[:, 0, 1:-1]

    def _weibull(self, nodes: np.ndarray) -> "Weibull":
        level = None
        if "levels" in self.weights:
            level = calibration.level_at(self.seen.elapsed, self.weights["levels"])[:, None]
        return generative.failure_time(self.config, self._layers, self.q, nodes, level)

    def _hazards(self, weibull: "Weibull", years: np.ndarray) -> np.ndarray:
        """Cumulative hazards, shape (nodes, rows, 2)."""
        time = np.asarray(years / self.config.time_scale, np.float32)
        return -weibull.log_survival_function(time).numpy()[:, :, 0].astype(np.float64)

    def _clocked(self, times: np.ndarray) -> np.ndarray:
        clocked = np.interp(times, *self.weights["clock"]) if "clock" in self.weights else times
        return np.maximum(clocked, LEAST_TIME)

    def _pace(self, times: np.ndarray) -> np.ndarray:
        """How fast the clock runs at some times."""
        knots, clocked = self.weights.get("clock", np.array([[0, 1], [0, 1]]))
        pace = np.diff(clocked) / np.diff(knots)
        return pace[(knots.searchsorted(times) - 1).clip(0, len(pace) - 1)]

    def _horizons(self, horizons: ArrayLike) -> np.ndarray:
        horizons = np.atleast_1d(np.asarray(horizons, float))
        if not (horizons > 0).all():
            raise ValueError("Horizons must be positive numbers.")
        return self._clocked(horizons)

    def _risk_at(self, nodes: np.ndarray, horizons: ArrayLike, competing: bool) -> np.ndarray:
        """Shape (nodes, rows, horizons). The two hazards rise and fall together over the nodes."""
        weibull, risks = self._weibull(nodes), []
        shapes = np.broadcast_to(np.ravel(weibull.concentration), 2)
        for horizon in self._horizons(horizons):
            event, death = np.moveaxis(self._hazards(weibull, horizon) + 1e-30, -1, 0)
            risk = -np.expm1(-event)
            if competing and self.config.death_weight > 0:
                # Average the chance of being still alive over quantiles of the event's time.
                reached = -np.log1p(-np.multiply.outer(_QUANTILES, risk)) / event
                alive = np.exp(-death * reached ** (shapes[1] / shapes[0]))
                risk = risk * np.tensordot(_QUANTILE_MASSES, alive, 1)
            risks.append(risk)
        return np.stack(risks, -1)
