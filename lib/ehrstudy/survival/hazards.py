"""Piecewise-constant hazards of the event and of a competing one, and the risks that they give."""

from dataclasses import dataclass

import numpy as np


def time_in_intervals(times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How long each of n ``times`` lasts in each interval, shape (n, K).

    The K intervals start at ``edges``, and the last has no end.
    """
    return np.diff(np.minimum(times[:, None], np.r_[edges, np.inf]))


def last_interval(times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The interval in which each of n ``times`` ends, one-hot, shape (n, K).

    A time on an edge belongs to the interval that ends there.
    """
    return np.eye(len(edges))[(edges.searchsorted(times) - 1).clip(0)]


@dataclass(frozen=True, eq=False)
class Hazards:
    """Cause-specific hazards that are constant within intervals.

    Attributes:
        edges: (K,) where each interval starts, from 0. The last has no end.
        rates: (..., rows, 2, K) the hazard of the event, and then of a competing one. Leading axes
            may hold draws from a posterior.
    """

    edges: np.ndarray
    rates: np.ndarray

    @classmethod
    def of_steps(cls, cumulative: np.ndarray) -> "Hazards":
        """From cumulative hazards (..., rows, 2, K) at the ends of K steps, each of length 1."""
        return cls(np.arange(cumulative.shape[-1], dtype=float), np.diff(cumulative, prepend=0))

    def cumulative_incidence(self, times: np.ndarray, competing: bool = True) -> np.ndarray:
        """The chance that the event comes first, by each of T positive times: (..., rows, T).

        With h the event's hazard, a the sum of both hazards and S the chance of neither so far, an
        interval of length w adds S (h / a) (1 - exp(-a w)). Without ``competing``, a is h.
        """
        dtype, event_rate = self.rates.dtype, self.rates[..., 0, :]
        total_rate = event_rate + self.rates[..., 1, :] if competing else event_rate
        over_interval = total_rate[..., :-1] * np.diff(self.edges).astype(dtype)
        survival = np.exp(-_sums_before(over_interval))  # until each interval starts
        # What each interval would add if it had no end: S h / a.
        limit = survival * event_rate / np.maximum(total_rate, np.finfo(dtype).tiny)
        at_edges = _sums_before(limit[..., :-1] * -np.expm1(-over_interval))

        interval = self.edges.searchsorted(times) - 1
        past_edge = (times - self.edges[interval]).astype(dtype)
        since_edge = limit[..., interval] * -np.expm1(-total_rate[..., interval] * past_edge)
        return (at_edges[..., interval] + since_edge).astype(float).clip(0, 1)

    def by_interval(self, times: np.ndarray) -> np.ndarray:
        """The events expected in each interval until each row's own time: (..., rows, 2, K)."""
        return self.rates * time_in_intervals(times, self.edges)[:, None]

    def cumulative(self, times: np.ndarray) -> np.ndarray:
        """Both cumulative hazards at each row's own time, shape (..., rows, 2)."""
        return self.by_interval(times).sum(axis=-1)

    def at(self, times: np.ndarray) -> np.ndarray:
        """Both hazards at each row's own time, shape (..., rows, 2)."""
        return (self.rates * last_interval(times, self.edges)[:, None]).sum(axis=-1)


def _sums_before(parts: np.ndarray) -> np.ndarray:
    """The sums of the first 0, 1, ... K entries of the last axis."""
    nothing = np.zeros((*parts.shape[:-1], 1), parts.dtype)
    return np.concatenate([nothing, parts.cumsum(axis=-1)], axis=-1)
