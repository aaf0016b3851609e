"""The two likelihoods of the spline regression: of times to an event, and of labels.

For times, follow-up is cut into intervals. In interval k, the log hazard of row i is

    log h[i, k] = log baseline[k] + x[i] . b + (z[i] . g) log_time[k].

The features x have proportional effects, and the features z have time-varying ones. That is a
Weibull whose scale and shape depend on the row, times a free factor for each interval. With the
baseline profiled out, the log likelihood of the weights (b, g) is Breslow's, up to a constant:

    sum over i, k of events[i, k] log r[i, k]
        - sum over k of events[k] log(sum over i of exposure[i, k] r[i, k]),

where r is the hazard over the baseline. A label is the case of one interval, with odds in place of
hazards. Its log time is zero, so the data say nothing of g, which stays at zero.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse, special

from ehrstudy.survival.spline.matrix import Matrix

_MAX_LOG_RATIO = 30  # so that sums of hazard ratios stay finite in float32
_NEGLIGIBLE_TIES = 0.02  # the share of all exposure under which tied times need no correction
_EVENTS_IF_NONE = 1e-3  # over all follow-up, so that an empty interval has a finite log hazard
_INTERCEPT_STEPS = 30  # of Newton's method, at most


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


class Likelihood(ABC):
    """A log likelihood of the weights, with the baseline profiled out.

    It keeps the expected events at the weights that it was last moved to, and its derivatives are
    at those weights.

    Attributes:
        log_time: (intervals,) what the time-varying effects multiply.
        events: The weighted number of events.
        log_baseline: (intervals,) the best one at the present weights.
        precision: (intervals,) that of the log baseline, given the weights.
    """

    log_time: np.ndarray
    events: float
    log_baseline: np.ndarray
    precision: np.ndarray

    @abstractmethod
    def use(self, proportional: Matrix, time_varying: np.ndarray) -> Self:
        """Take the features, each of shape (rows, features), that the weights multiply."""

    @abstractmethod
    def move_to(self, weights: np.ndarray) -> float:
        """The log likelihood at these weights."""

    @abstractmethod
    def gradient(self) -> np.ndarray:
        """The first derivatives."""

    @abstractmethod
    def information(self) -> tuple[np.ndarray, np.ndarray]:
        """Minus the second derivatives, and the features' means (features, intervals) behind them.

        A change d of the weights changes the best log baseline by -d . means.
        """

    def refine(self) -> bool:
        """Take the E step of an EM algorithm, if there is one, and say whether there was."""
        return False


class PiecewiseExponential(Likelihood):
    """The likelihood of times to an event."""

    def __init__(self, person_time: PersonTime) -> None:
        self.person_time, self.log_time = person_time, person_time.log_time
        self.exposure = person_time.exposure
        self.precision = person_time.events.sum(axis=0, dtype=float)
        self.events = self.precision.sum()

    def use(self, proportional: Matrix, time_varying: np.ndarray) -> Self:
        self.proportional, self.time_varying = proportional, time_varying
        events = self.person_time.events
        self.observed_sums = np.r_[
            proportional.sums(events.sum(axis=1, keepdims=True))[:, 0],
            events @ self.log_time @ time_varying,
        ]
        return self

    def move_to(self, weights: np.ndarray) -> float:
        width, dtype = self.proportional.width, self.proportional.dense.dtype
        of_proportional, of_time_varying = np.split(weights.astype(dtype), [width])
        constant, slope = self.proportional @ of_proportional, self.time_varying @ of_time_varying
        log_ratios = constant[:, None] + slope[:, None] * self.log_time
        ratios = np.exp(log_ratios.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))
        at_risk = (self.exposure * ratios).sum(axis=0, dtype=float) + 1e-30
        baseline = self.precision / at_risk
        self.rates = ratios * baseline.astype(ratios.dtype)
        self.log_baseline = np.log(baseline + _EVENTS_IF_NONE / self.person_time.exposure.sum())
        return self.observed_sums @ weights - self.precision @ np.log(at_risk)

    def refine(self) -> bool:
        followed = self.person_time
        tied_exposure = followed.step_width.max() * followed.endings.sum()
        if tied_exposure <= _NEGLIGIBLE_TIES * self.exposure.sum():
            return False
        self.exposure = followed.expected_exposure(self.rates)
        return True

    def gradient(self) -> np.ndarray:
        expected = self.rates * self.exposure
        of_proportional = self.proportional.sums(expected.sum(axis=1, keepdims=True))[:, 0]
        of_time_varying = expected @ self.log_time @ self.time_varying
        return self.observed_sums - np.r_[of_proportional, of_time_varying].astype(float)

    def information(self) -> tuple[np.ndarray, np.ndarray]:
        """A row's features vary over the intervals only through the log time.

        So its mean and sum of squares within each row suffice, and no row is repeated for each
        interval.
        """
        expected, width = self.rates * self.exposure, self.proportional.width
        total = expected.sum(axis=1, keepdims=True) + 1e-30
        mean_time = expected @ self.log_time[:, None] / total
        squares = np.maximum(expected @ self.log_time[:, None] ** 2 - total * mean_time**2, 0)
        products = self.proportional.gram(total[:, 0], mean_time * self.time_varying)
        about_mean = np.sqrt(squares) * self.time_varying
        products[width:, width:] += about_mean.T @ about_mean

        of_time_varying = self.time_varying.T @ expected * self.log_time
        sums = np.vstack([self.proportional.sums(expected), of_time_varying]).astype(float)
        means = sums / np.maximum(self.precision, 1e-9)
        return products - means @ sums.T, means


class Logistic(Likelihood):
    """The Bernoulli likelihood of weighted labels. The log baseline is the intercept."""

    def __init__(self, label: np.ndarray, weight: np.ndarray) -> None:
        self.label, self.weight = label.astype(float), weight.astype(float)
        self.log_time = np.zeros(1, np.float32)
        positive = self.weight @ self.label
        self.events = min(positive, self.weight.sum() - positive)
        self.log_baseline = special.logit([positive / self.weight.sum()])

    def use(self, proportional: Matrix, time_varying: np.ndarray) -> Self:
        self.features, self.unused = proportional, time_varying.shape[1]
        return self

    def move_to(self, weights: np.ndarray) -> float:
        score = self.features @ weights[: self.features.width].astype(self.features.dense.dtype)
        for _ in range(_INTERCEPT_STEPS):
            logit = score + self.log_baseline
            risk = special.expit(logit)
            self.residual = self.weight * (self.label - risk)
            self.curvature = self.weight * risk * (1 - risk)
            self.precision = np.array([self.curvature.sum() + 1e-12])
            step = np.clip(self.residual.sum() / self.precision, -2, 2)
            if abs(step[0]) < 1e-7:
                break
            self.log_baseline = self.log_baseline + step
        return self.weight @ (self.label * logit - np.logaddexp(0, logit))

    def gradient(self) -> np.ndarray:
        return np.pad(self._sums(self.residual)[:, 0], (0, self.unused))

    def information(self) -> tuple[np.ndarray, np.ndarray]:
        sums = self._sums(self.curvature)
        means = sums / self.precision
        products = self.features.gram(self.curvature, self.features.dense[:, :0])
        information = np.pad(products - means @ sums.T, (0, self.unused))
        return information, np.pad(means, [(0, self.unused), (0, 0)])

    def scatter(self, patient: np.ndarray) -> np.ndarray:
        """The sum of the outer products of each ``patient``'s part of the gradient."""
        residuals = sparse.csr_matrix((self.residual, (patient, np.arange(len(patient)))))
        totals = np.asarray(residuals.sum(axis=1))
        with_intercept = self.features.grouped(residuals).gram(np.ones(len(totals)), totals)
        means = self._sums(self.curvature) / self.precision
        profiled = np.hstack([np.eye(len(means)), -means])
        return profiled @ with_intercept @ profiled.T

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return self.features.sums(values.astype(self.features.dense.dtype)[:, None]).astype(float)
