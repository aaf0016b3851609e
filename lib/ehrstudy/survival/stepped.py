"""Predictions from hazards that are constant within intervals of the model's clock."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from ehrstudy.survival.inferred import Inferred

OfRates = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Stepped(Inferred, ABC):
    """The intervals start at ``weights["last.edges"]``."""

    @abstractmethod
    def _averaged(self, of: OfRates, draws: bool = False) -> Iterator[np.ndarray]:
        """A function ``of`` some rows' hazards (draws, rows, 2, intervals) and of their positions.

        It gives (draws, rows, any), for a few rows at a time. Without ``draws`` there is one.
        """

    def risk(self, horizons: ArrayLike, competing: bool = True) -> np.ndarray:
        return np.vstack([each[0] for each in self._risks(horizons, competing)])

    def risk_interval(
        self, horizon: float, level: float = 0.9, competing: bool = True
    ) -> np.ndarray:
        ends, drawn = [(1 - level) / 2, (1 + level) / 2], self._risks(horizon, competing, True)
        return np.hstack([np.quantile(each[..., 0], ends, axis=0) for each in drawn])

    def cumulative_hazards(self, years: np.ndarray) -> np.ndarray:
        return -np.log(self._at(years, lambda so_far, _: np.exp(-so_far)))

    def log_likelihood(self, duration: np.ndarray, event: np.ndarray) -> np.ndarray:
        def both(so_far: np.ndarray, now: np.ndarray) -> np.ndarray:
            return np.exp(-so_far[..., :1]) * np.dstack([np.ones_like(now[..., 0]), now[..., 0]])

        survival, density = self._at(duration, both).T
        return np.log(np.where(event, density * self._pace(duration), survival))

    def _at(self, times: np.ndarray, of: OfRates) -> np.ndarray:
        """A function ``of`` the cumulative hazards and the hazards at each row's own time."""
        edges, clocked = self.weights["last.edges"], self._clocked(times)

        def value(rates: np.ndarray, rows: np.ndarray) -> np.ndarray:
            lived = np.diff(np.minimum(clocked[rows, None], np.r_[edges, np.inf]))
            now = np.eye(len(edges))[edges.searchsorted(clocked[rows]) - 1]
            return of(*((rates * each[:, None]).sum(axis=-1) for each in (lived, now)))

        return np.maximum(np.vstack([each[0] for each in self._averaged(value)]), 1e-300)

    def _risks(
        self, horizons: ArrayLike, competing: bool, draws: bool = False
    ) -> Iterator[np.ndarray]:
        edges, times = self.weights["last.edges"], self._horizons(horizons)
        step = edges.searchsorted(times) - 1
        widths, within = np.diff(edges).astype("f"), (times - edges[step]).astype("f")

        def risks(rates: np.ndarray, _: np.ndarray) -> np.ndarray:
            own = rates[..., 0, :]
            every = own + rates[..., 1, :] if competing else own
            rises = every[..., :-1] * widths
            first = np.exp(-_before(rises)) * own / every
            done = _before(first[..., :-1] * -np.expm1(-rises))
            risk = done[..., step] - first[..., step] * np.expm1(-every[..., step] * within)
            return risk.astype(float).clip(0, 1)

        return self._averaged(risks, draws)


def _before(parts: np.ndarray) -> np.ndarray:
    """The sums of the first 0, 1, ... of the last axis."""
    return np.concatenate([np.zeros((*parts.shape[:-1], 1), "f"), parts.cumsum(axis=-1)], -1)
