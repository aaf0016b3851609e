"""Risks from the paper's Weibull failure time, averaged over the latents by quadrature."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, ndtri, roots_sh_legendre

from ehrstudy.survival.deep import generative
from ehrstudy.survival.deep.likelihoods import quadrature
from ehrstudy.survival.deep.predictive import LatentPredictive

if TYPE_CHECKING:
    from ehrstudy.survival.deep.distributions import Weibull

_NODES, _MASSES = quadrature(11)  # over the latents
_QUANTILES, _QUANTILE_MASSES = roots_sh_legendre(5)  # over the time of the event


class WeibullRisk(LatentPredictive):
    """Each cause has a Weibull, whose scale depends on one normal sum of the latents."""

    def risk(self, horizons: ArrayLike, competing: bool = True) -> np.ndarray:
        return np.clip(np.tensordot(_MASSES, self._risk_at(_NODES, horizons, competing), 1), 0, 1)

    def risk_interval(
        self, horizon: float, level: float = 0.9, competing: bool = True
    ) -> np.ndarray:
        nodes = ndtri([(1 - level) / 2, (1 + level) / 2]).astype(np.float32)
        return np.sort(self._risk_at(nodes, [horizon], competing)[..., 0], axis=0)

    def cumulative_hazards(self, times: np.ndarray) -> np.ndarray:
        at_nodes = self._cumulative(self._weibull(_NODES), self._clocked(times)[:, None, None])
        return -logsumexp(-at_nodes, axis=0, b=_MASSES[:, None, None])

    def log_likelihood(self, duration: np.ndarray, event: np.ndarray) -> np.ndarray:
        unit = self.config.time_scale
        time = (self._clocked(duration) / unit).astype(np.float32)[:, None, None]
        at_nodes = self._weibull(_NODES).censored_log_prob(time, event[:, None, None]).numpy()
        on_clock = logsumexp(at_nodes[..., 0, self.cause], axis=0, b=_MASSES[:, None])
        return on_clock + event * np.log(self._pace(duration) / unit)

    def _weibull(self, nodes: np.ndarray) -> "Weibull":
        log_ratios = self._later_log_ratios()
        shift = None if log_ratios is None else log_ratios[:, None]
        return generative.failure_time(self.config, self._layers, self.q, nodes, shift)

    def _cumulative(self, weibull: "Weibull", clocked: np.ndarray) -> np.ndarray:
        """Cumulative hazards, shape (nodes, rows, 2)."""
        time = np.asarray(clocked / self.config.time_scale, np.float32)
        return -weibull.log_survival_function(time).numpy()[:, :, 0].astype(np.float64)

    def _risk_at(self, nodes: np.ndarray, horizons: ArrayLike, competing: bool) -> np.ndarray:
        """Shape (nodes, rows, horizons). The two hazards rise and fall together over the nodes."""
        weibull, risks = self._weibull(nodes), []
        event_shape, other_shape = np.broadcast_to(np.ravel(weibull.concentration), 2)
        for horizon in self._clocked_horizons(horizons):
            event, other = np.moveaxis(self._cumulative(weibull, horizon) + 1e-30, -1, 0)
            risk = -np.expm1(-event)
            if competing and self.config.death_weight > 0:
                # Average the chance of no competing event yet over quantiles of the event's time,
                # by Gauss-Legendre quadrature. ``reached`` is H(that time) / H(the horizon).
                reached = -np.log1p(-np.multiply.outer(_QUANTILES, risk)) / event
                spared = np.exp(-other * reached ** (other_shape / event_shape))
                risk = risk * np.tensordot(_QUANTILE_MASSES, spared, 1)
            risks.append(risk)
        return np.stack(risks, -1)
