"""A piecewise-exponential regression, solved by Newton's method, with penalties from the data.

Time is cut into intervals. In interval k, the log hazard of row i is

    log h[i, k] = log baseline[k] + x[i] . b + (z[i] . g) log_time[k].

The features x have proportional effects, and the features z have time-varying ones. That is a
Weibull whose scale and shape depend on the row, times a free factor for each interval. With the
baseline profiled out, the log likelihood of the weights (b, g) is Breslow's, up to a constant:

    sum over i, k of events[i, k] log r[i, k]
        - sum over k of events[k] log(sum over i of exposure[i, k] r[i, k]),

where r is the hazard over the baseline.

The weights of one group share a normal prior. Its variance maximises the marginal likelihood, by
the updates of MacKay (1992, Bayesian interpolation), and is shrunk toward that of its family.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg
from sklearn.utils import gen_batches

_NEWTON_STEPS = 5
_NEW_INFORMATION_FROM_ZERO = (0, 1, 3)  # the steps that recompute it: it is dear and changes little
_NEW_INFORMATION_FROM_START = (0, 3)  # the same, given an earlier solution
_VARIANCE_UPDATES = 2  # in one Newton step
_STEP_SIZES = 0.5 ** np.arange(12)  # tried in turn, until the objective does not fall
_MAX_LOG_RATIO = 30  # so that sums of hazard ratios stay finite in float32
_BATCH_ROWS = 8192  # multiplied at a time, to bound the memory
_NEGLIGIBLE_TIES = 0.02  # the share of all exposure under which tied times need no correction
_VARIANCE_INFLATION = 4.0  # in the covariance, because a prior's variance is only an estimate
_FAMILY_WORTH = 8.0  # how many well-determined weights a family's variance is worth to a group
_GUESS_WORTH = 2.0  # how many the first guess is worth to a family
_FAMILY_ITERATIONS = 10  # of reweighting, to find a family's variance
_MIN_EVENTS_A_WEIGHT = 4  # with fewer, Laplace's approximation rewards any further freedom


@dataclass(frozen=True, eq=False)
class PersonTime:
    """The follow-up of weighted rows, split into intervals.

    Attributes:
        exposure: (rows, intervals) the time at risk. A row that ended is counted up to the middle
            of the step of the time scale in which it did so.
        events: (rows, intervals) of the cause that is fitted.
        log_time: (intervals,) the log of the time, standardised over the events.
        endings: (rows, intervals) events of either cause.
        step_width: (rows,) the width of that step, which is long where many times tie.
    """

    exposure: np.ndarray
    events: np.ndarray
    log_time: np.ndarray
    endings: np.ndarray
    step_width: np.ndarray

    def expected_exposure(self, rates: np.ndarray) -> np.ndarray:
        """The exposure at these hazards: the higher they are, the earlier in its step a row ended.

        This is the E step of the EM algorithm for interval-censored times. If both causes together
        have a cumulative hazard r over a step of width w, an ending within it comes on average
        w (1/2 - 1/r + 1/(exp(r) - 1)) before its middle.
        """
        endings_an_event = self.endings.sum(axis=0) / (self.events.sum(axis=0) + 1e-9)
        either_rate = (rates * (self.endings > 0)) @ endings_an_event
        over_step = (self.step_width * either_rate).clip(0.01, 50).astype(float)
        earlier = self.step_width * (0.5 - 1 / over_step + 1 / np.expm1(over_step))
        return self.exposure - self.endings * earlier.astype(self.endings.dtype)[:, None]


class Prior(NamedTuple):
    """Each weight's ``group``; each group's ``family``, and a ``guess`` at its prior deviation."""

    group: np.ndarray
    family: np.ndarray
    guess: np.ndarray


class Solution(NamedTuple):
    """The mode of the posterior, and what its normal (Laplace) approximation needs.

    Attributes:
        weights: Those of the proportional effects, and then of the time-varying ones.
        baseline: (intervals,) hazards.
        variances: (groups,) of the prior.
        covariance: Of the weights.
        means: (weights, intervals) of the features among the rows at risk, weighted by hazard.
        events: (intervals,).
        exposure: (rows, intervals), corrected for tied times.
    """

    weights: np.ndarray
    baseline: np.ndarray
    variances: np.ndarray
    covariance: np.ndarray
    means: np.ndarray
    events: np.ndarray
    exposure: np.ndarray

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Antithetic departures from the weights and the log baseline: (count, both together).

        Given a departure d of the weights, that of the log baseline in interval k has the mean
        -d . means[k] and the variance 1 / (events[k] + 1/2).
        """
        weights = rng.standard_normal((count // 2, len(self.weights)))
        weights = weights @ np.linalg.cholesky(self.covariance).T
        noise = rng.standard_normal((count // 2, len(self.baseline))) / np.sqrt(self.events + 0.5)
        half = np.hstack([weights, noise - weights @ self.means])
        return np.vstack([half, -half])


class _Profile(NamedTuple):
    """At some weights: the hazards (rows, intervals), their best baseline, and the likelihood."""

    rates: np.ndarray
    baseline: np.ndarray
    log_likelihood: float


class _ProfileLikelihood:
    """The module's log likelihood, and the sums that make its derivatives."""

    def __init__(
        self, proportional: np.ndarray, time_varying: np.ndarray, person_time: PersonTime
    ) -> None:
        self.proportional, self.time_varying = proportional, time_varying
        self.log_time = person_time.log_time
        self.events = person_time.events.sum(axis=0, dtype=float)
        self.observed_sums = np.r_[
            person_time.events.sum(axis=1) @ proportional,
            person_time.events @ self.log_time @ time_varying,
        ]

    def at(self, weights: np.ndarray, exposure: np.ndarray) -> _Profile:
        width, dtype = self.proportional.shape[1], self.proportional.dtype
        of_proportional, of_time_varying = np.split(weights.astype(dtype), [width])
        constant, slope = self.proportional @ of_proportional, self.time_varying @ of_time_varying
        log_ratios = constant[:, None] + slope[:, None] * self.log_time
        ratios = np.exp(log_ratios.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))
        at_risk = (exposure * ratios).sum(axis=0, dtype=float) + 1e-30
        baseline = self.events / at_risk
        log_likelihood = self.observed_sums @ weights - self.events @ np.log(at_risk)
        return _Profile(ratios * baseline.astype(ratios.dtype), baseline, log_likelihood)

    def expected_sums(self, expected: np.ndarray) -> np.ndarray:
        """Each feature's sum over the ``expected`` events, shape (features, intervals)."""
        parts = [self.proportional.T @ expected, self.time_varying.T @ expected * self.log_time]
        return np.vstack(parts).astype(float)

    def expected_products(self, expected: np.ndarray) -> np.ndarray:
        """The sum over the ``expected`` events of the features' outer product.

        A row's features vary over the intervals only through the log time. So its mean and sum of
        squares within each row suffice, and no row is repeated for each interval.
        """
        total = expected.sum(axis=1, keepdims=True) + 1e-30
        mean_time = expected @ self.log_time[:, None] / total
        squares = np.maximum(expected @ self.log_time[:, None] ** 2 - total * mean_time**2, 0)
        width, size = self.proportional.shape[1], len(self.observed_sums)
        products = np.zeros((size, size))
        for rows in gen_batches(len(expected), _BATCH_ROWS):
            time_varying = self.time_varying[rows]
            at_mean = np.hstack([self.proportional[rows], mean_time[rows] * time_varying])
            at_mean *= np.sqrt(total[rows])
            about_mean = np.sqrt(squares[rows]) * time_varying
            products += at_mean.T @ at_mean
            products[width:, width:] += about_mean.T @ about_mean
        return products


def solve(
    proportional: np.ndarray,
    time_varying: np.ndarray,
    person_time: PersonTime,
    prior: Prior,
    start: Solution | None = None,
) -> Solution:
    """Maximise the log likelihood less sum(weights^2 / variances) / 2, and choose the variances.

    Args:
        proportional, time_varying: The two kinds of features, each of shape (rows, features).
        person_time: The rows' follow-up.
        prior: How the weights are grouped.
        start: A solution for the first of the features and groups. The rest start from zero.
    """
    likelihood = _ProfileLikelihood(proportional, time_varying, person_time)
    observed, events = likelihood.observed_sums, likelihood.events
    weights, variances, exposure = np.zeros(len(observed)), prior.guess**2.0, person_time.exposure
    if start:
        weights[: len(start.weights)] = start.weights
        variances[: len(start.variances)] = start.variances
        exposure = start.exposure
    tied_exposure = person_time.step_width.max() * person_time.endings.sum()
    has_ties = tied_exposure > _NEGLIGIBLE_TIES * exposure.sum()

    profile = likelihood.at(weights, exposure)
    for step in range(_NEWTON_STEPS):
        if has_ties:
            exposure = person_time.expected_exposure(profile.rates)
            profile = likelihood.at(weights, exposure)
        expected = profile.rates * exposure
        sums = likelihood.expected_sums(expected)
        if step in (_NEW_INFORMATION_FROM_START if start else _NEW_INFORMATION_FROM_ZERO):
            means = sums / np.maximum(events, 1e-9)
            information = likelihood.expected_products(expected) - means @ sums.T
        # Newton's step solves (information + penalty) proposal = information weights + gradient.
        target = information @ weights + observed - sums.sum(axis=1)

        # A first step from zero has no fit to learn variances from. The last settles the weights.
        learns_variances = (step > 0 or start is not None) and step < _NEWTON_STEPS - 1
        for _ in range(_VARIANCE_UPDATES if learns_variances else 1):
            penalty = 1 / variances[prior.group]
            covariance = _inverse(information + np.diag(penalty))
            proposal = covariance @ target
            if learns_variances:
                determined = 1 - penalty * covariance.diagonal()
                variances = _variances(proposal, determined, variances, prior, events.sum())

        tolerance = 1e-6 * abs(profile.log_likelihood)
        floor = profile.log_likelihood - penalty @ weights**2 / 2 - tolerance
        for size in _STEP_SIZES:
            moved = weights + size * (proposal - weights)
            profile = likelihood.at(moved, exposure)
            if profile.log_likelihood - penalty @ moved**2 / 2 >= floor:
                break
        weights = moved
    covariance = _inverse(information + np.diag(penalty / _VARIANCE_INFLATION))
    return Solution(weights, profile.baseline, variances, covariance, means, events, exposure)


def _inverse(precision: np.ndarray) -> np.ndarray:
    """The inverse of a positive definite matrix, which is overwritten."""
    return linalg.inv(precision, overwrite_a=True, check_finite=False, assume_a="pos")


def _variances(
    weights: np.ndarray, determined: np.ndarray, variances: np.ndarray, prior: Prior, events: float
) -> np.ndarray:
    """MacKay's update: a group's sum of squared weights over the number that the data determine.

    ``determined`` is 1 - posterior variance / prior variance, for each weight. The ratio is shrunk
    toward that of the group's family, and the family's toward the first guess.
    """
    squares = np.bincount(prior.group, weights**2)
    counts = np.bincount(prior.group, determined.clip(0))
    of_family = prior.guess**2
    for _ in range(_FAMILY_ITERATIONS):
        # Strong groups are weighted down, so that a few of them do not speak for the family.
        influence = 1 / (1 + squares / (_FAMILY_WORTH * of_family))
        family_squares = np.bincount(prior.family, influence * squares)[prior.family]
        family_counts = np.bincount(prior.family, influence * counts)[prior.family]
        of_family = (family_squares + _GUESS_WORTH * prior.guess**2) / (
            family_counts + _GUESS_WORTH
        )
    updated = (squares + _FAMILY_WORTH * of_family) / (counts + _FAMILY_WORTH)
    if counts.sum() * _MIN_EVENTS_A_WEIGHT < events:
        return updated
    return np.minimum(updated, variances)
