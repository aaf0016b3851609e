"""A linear model of the hazard, solved by Newton's method, with penalties that the data choose.

Time is cut into intervals of the cohort's clock c. In interval k, a row's log hazard is
``base[k] + level + tilt * log c``: a Weibull on that clock, whose scale and shape are linear in the
row's features, times a free factor for each interval.

The weights of one group share a normal prior. Its variance maximises the marginal likelihood, by
MacKay's (1992) updates, and is drawn toward that of the group's family.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg
from sklearn.utils import gen_batches

_ROUNDS, _EVENTS = 5, 4
_ROWS = 8192  # multiplied at a time
_WIDER = 4.0  # a prior's variance is only estimated, so the covariance allows for a larger one
_FAMILY, _GUESS = 8.0, 2.0  # how many well-determined weights a family, or a first guess, is worth


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row's weighted ``exposure`` and ``events`` in each interval, both (rows, intervals).

    A row that ``ended``, of either cause, did so in a step of the clock whose ``width`` is long
    where many times tie. Its exposure takes it to the middle of that step.
    """

    exposure: np.ndarray
    events: np.ndarray
    log_clock: np.ndarray  # (intervals,) standardised over the events
    ended: np.ndarray  # (rows, intervals) weighted
    width: np.ndarray  # (rows,)

    def at(self, rates: np.ndarray) -> np.ndarray:
        """The exposure that is expected at these hazards: the higher, the earlier in the step."""
        every = self.ended.sum(axis=0) / (self.events.sum(axis=0) + 1e-9)
        rise = (self.width * ((rates * (self.ended > 0)) @ every)).clip(0.01, 50).astype(float)
        earlier = self.width * (0.5 - 1 / rise + 1 / np.expm1(rise))
        return self.exposure - self.ended * earlier.astype(self.ended.dtype)[:, None]


class Prior(NamedTuple):
    """Each weight's ``group``, and each group's ``family`` and first ``guess`` at its deviation."""

    group: np.ndarray
    family: np.ndarray
    guess: np.ndarray


class Solution(NamedTuple):
    """The mode of the posterior, and what its normal (Laplace) approximation needs."""

    weights: np.ndarray  # for the level, and then for the tilt
    base: np.ndarray  # (intervals,) hazards
    variances: np.ndarray  # (groups,) of the prior
    covariance: np.ndarray
    means: np.ndarray  # (weights, intervals) of the features among those at risk
    events: np.ndarray  # (intervals,)
    exposure: np.ndarray  # (rows, intervals)

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Antithetic departures from the weights and the log base, shape (count, both)."""
        weights = rng.standard_normal((count // 2, len(self.weights)))
        weights = weights @ np.linalg.cholesky(self.covariance).T
        base = rng.standard_normal((count // 2, len(self.base))) / np.sqrt(self.events + 0.5)
        half = np.hstack([weights, base - weights @ self.means])
        return np.vstack([half, -half])


def solve(
    level: np.ndarray,
    tilt: np.ndarray,
    follow: FollowUp,
    prior: Prior,
    start: Solution | None = None,
) -> Solution:
    """Fit to the features of the ``level`` and of the ``tilt``, each (rows, features).

    ``start`` is a solution for the first of the features and groups.
    """
    width, clock, events = level.shape[1], follow.log_clock, follow.events.sum(axis=0, dtype=float)
    observed = np.r_[follow.events.sum(axis=1) @ level, follow.events @ clock @ tilt]
    weights, variances = np.zeros(len(observed)), prior.guess**2.0
    if start:
        weights[: len(start.weights)] = start.weights
        variances[: len(start.variances)] = start.variances

    def expected(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The hazards by row and interval, their base, and the log likelihood."""
        first, second = np.split(weights.astype(level.dtype), [width])
        logs = (level @ first)[:, None] + (tilt @ second)[:, None] * clock
        ratios = np.exp(logs.clip(-30, 30))
        counts = exposure * ratios
        totals = counts.sum(axis=0, dtype=float) + 1e-30
        return (
            ratios * (events / totals).astype(ratios.dtype),
            events / totals,
            observed @ weights - events @ np.log(totals),
        )

    exposure = start.exposure if start else follow.exposure
    tied = follow.width.max() * follow.ended.sum() > 0.02 * exposure.sum()
    rates, base, fit = expected(weights)
    for turn in range(_ROUNDS):
        if tied:
            exposure = follow.at(rates)
            rates, base, fit = expected(weights)
        counts = rates * exposure
        sums = np.vstack([level.T @ counts, tilt.T @ counts * clock]).astype(float)
        if turn in ((0, 3) if start else (0, 1, 3)):  # it is dear, and changes little
            means = sums / np.maximum(events, 1e-9)
            information = _products(level, tilt, counts, clock) - means @ sums.T
        target = information @ weights + observed - sums.sum(axis=1)
        # The first round has no fit yet to learn from, and the last settles the weights.
        for update in [True, True] if (turn or start) and turn < _ROUNDS - 1 else [False]:
            penalty = 1 / variances[prior.group]
            covariance = linalg.inv(information + np.diag(penalty), True, False, assume_a="pos")
            found = covariance @ target
            if update:
                variances = _variances(
                    found, 1 - penalty * covariance.diagonal(), variances, prior, events.sum()
                )
        floor = fit - penalty @ weights**2 / 2 - 1e-6 * abs(fit)
        for step in 0.5 ** np.arange(12):
            moved = weights + step * (found - weights)
            rates, base, fit = expected(moved)
            if fit - penalty @ moved**2 / 2 >= floor:
                break
        weights = moved
    covariance = linalg.inv(information + np.diag(penalty / _WIDER), True, False, assume_a="pos")
    return Solution(weights, base, variances, covariance, means, events, exposure)


def _products(
    level: np.ndarray, tilt: np.ndarray, counts: np.ndarray, clock: np.ndarray
) -> np.ndarray:
    """The sum over rows and intervals of the expected events times the features' outer product."""
    total = counts.sum(axis=1, keepdims=True) + 1e-30
    mean = counts @ clock[:, None] / total
    spread = np.maximum(counts @ clock[:, None] ** 2 - total * mean**2, 0)
    width = level.shape[1]
    products = np.zeros((width + tilt.shape[1],) * 2)
    for rows in gen_batches(len(level), _ROWS):
        both = np.hstack([level[rows], mean[rows] * tilt[rows]])
        both *= np.sqrt(total[rows])
        rest = np.sqrt(spread[rows]) * tilt[rows]
        products += both.T @ both
        products[width:, width:] += rest.T @ rest
    return products


def _variances(
    weights: np.ndarray, determined: np.ndarray, variances: np.ndarray, prior: Prior, events: float
) -> np.ndarray:
    """Each group's sum of squares over the number of its weights that the data determine."""
    squares, counts = (np.bincount(prior.group, each) for each in (weights**2, determined.clip(0)))
    usual = prior.guess**2
    for _ in range(10):  # a few strong groups must not speak for the family
        say = 1 / (1 + squares / (_FAMILY * usual))
        total, number = (
            np.bincount(prior.family, say * it)[prior.family] for it in (squares, counts)
        )
        usual = (total + _GUESS * prior.guess**2) / (number + _GUESS)
    found = (squares + _FAMILY * usual) / (counts + _FAMILY)
    # With few events a weight, the approximation would reward any further freedom.
    return found if counts.sum() * _EVENTS < events else np.minimum(found, variances)
