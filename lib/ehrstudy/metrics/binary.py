"""Discrimination and calibration of predictions of a yes-or-no outcome."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from ehrstudy.metrics.bootstrap import Bootstrap
from ehrstudy.metrics.estimate import Estimate, combine
from ehrstudy.metrics.outcomes import Outcomes, flags, numbers, probabilities
from ehrstudy.metrics.survival import Survival

_SMALLEST_RISK = 1e-12  # a risk of exactly 0 or 1 has no logit


class Binary(Outcomes):
    """Yes-or-no outcomes, one a row. A higher ``risk`` predicts the event.

    Where the outcome is an event by a horizon, ``followed`` is the time to it or to the end of
    follow-up, in horizons. Rows lost before the horizon then count for nothing, and the others for
    more, by the inverse of their chance of staying. Observed events are Kaplan-Meier's. A row that
    ends in a ``competing`` event is not lost: it is known never to have the event.
    """

    def __init__(
        self,
        event: ArrayLike,
        bootstrap: Bootstrap | None = None,
        followed: ArrayLike | None = None,
        competing: ArrayLike | None = None,
    ) -> None:
        super().__init__(event, bootstrap)
        size = len(self.event)
        self.followed = numbers("followed", np.ones(size) if followed is None else followed, size)
        self.competing = flags(
            "competing", np.zeros(size) if competing is None else competing, size
        )

    @property
    def lost(self) -> np.ndarray:
        """The rows whose outcome is unknown."""
        return ~self.event & ~self.competing & (self.followed < 1)

    @property
    def weight(self) -> np.ndarray:
        """What each row counts for."""
        censored = self.lost.any() and self.event.any()
        return self._in_time().weights(1.0) if censored else (~self.lost).astype(np.int8)

    def _in_time(self) -> Survival:
        return Survival(self.followed, self.event, self.bootstrap, self.competing)

    def observed(self) -> Estimate:
        """The share of rows with the event."""
        if self.obstacle:
            return Estimate.not_estimable(self.obstacle)
        return self._in_time().observed(1.0) if self.lost.any() else self.bootstrap.mean(self.event)

    def auroc(self, risk: ArrayLike) -> Estimate:
        """The chance that a row with the event outranks one without; a tie counts a half."""

        def area(
            hits: np.ndarray, above: np.ndarray, tied: np.ndarray, rest: np.ndarray
        ) -> np.ndarray:
            return 1 - (hits * (above + tied / 2)).sum(axis=0) / (hits.sum(axis=0) * rest)

        return self._score(risk, lambda seed: self._ranked(seed, area), self.obstacle)

    def auprc(self, risk: ArrayLike) -> Estimate:
        """Average precision: the step-wise area under the precision-recall curve."""

        def area(
            hits: np.ndarray, above: np.ndarray, tied: np.ndarray, _: np.ndarray
        ) -> np.ndarray:
            found = np.cumsum(hits, axis=0)
            return (hits * found / np.maximum(found + above + tied, 1)).sum(axis=0) / found[-1]

        return self._score(risk, lambda seed: self._ranked(seed, area), self.obstacle)

    def expected_over_observed(self, risk: ArrayLike) -> Estimate:
        """Predicted events over observed events. Below 1, the model understates risk."""
        expected = self._score(probabilities(risk), self.bootstrap.mean, self.obstacle)
        return expected / self.observed()

    def calibration_slope(self, risk: ArrayLike) -> Estimate:
        """The slope of a logistic regression of the outcome on the logit of ``risk``.

        Below 1, predictions are too extreme. Each resample takes one Newton step from the whole
        sample's fit (the one-step bootstrap), which needs only five weighted sums.
        """
        return self._score(probabilities(risk), self._slope, self.obstacle)

    def brier(self, risk: ArrayLike) -> Estimate:
        """Mean squared difference between risk and outcome. Lower is better."""

        def error(seed: np.ndarray) -> Estimate:
            if self.lost.any():
                return self._in_time().brier(seed, 1.0)
            return self.bootstrap.mean((seed - self.event) ** 2)

        return self._score(probabilities(risk), error, self.obstacle)

    def scaled_brier(self, risk: ArrayLike) -> Estimate:
        """The share of the Brier score of one risk for all that ``risk`` removes."""
        parts = [self.brier(risk), self.observed()]
        return combine(lambda both: 1 - both[0] / (both[1] * (1 - both[1])), parts)

    def sensitivity(self, flagged: ArrayLike) -> Estimate:
        """The share of events that were flagged: pass ``risk >= threshold``, or ``flag(risk)``."""
        if np.asarray(flagged).dtype != bool:
            raise ValueError("Sensitivity needs true-or-false flags, such as risk >= threshold.")
        events = self.weight * self.event
        return self._score(
            flagged, lambda seed: self.bootstrap.ratio(seed * events, events), self.obstacle
        )

    def net_benefit(self, treated: np.ndarray, threshold: float) -> float:
        """Events treated a row, less the others treated, at the odds of ``threshold`` each."""
        part = self.where(treated)
        observed = part.observed().value
        return treated.mean() * (observed - (1 - observed) * threshold / (1 - threshold))

    def flag(self, risk: ArrayLike, specificity: float = 0.8) -> np.ndarray:
        """Flag rows above the lowest threshold that gives these patients that ``specificity``.

        Intervals of the resulting sensitivity hold the threshold fixed.
        """
        others = [seed[~self.event & ~self.lost] for seed in self._seeds(risk)]
        if not len(others[0]):
            return np.ones(np.shape(risk), bool)
        threshold = np.quantile(others, specificity, axis=1, method="inverted_cdf", keepdims=True)
        return (np.atleast_2d(np.asarray(risk)) > threshold).reshape(np.shape(risk))

    @property
    def obstacle(self) -> str:
        """Why these rows cannot be scored, if they cannot."""
        others = ~self.event & ~self.lost
        too_few = self._too_few(self.event, "with the event")
        too_few = too_few or self._too_few(others, "without the event")
        if too_few or not self.lost.any():
            return too_few
        return self._too_few(self.followed >= 1, "followed to this horizon")

    def _ranked(self, risk: np.ndarray, area: Callable[..., np.ndarray]) -> Estimate:
        """Apply ``area`` to counts at each event's risk, highest first.

        They are: events at that risk, non-events above it, non-events at it, all non-events.
        """
        levels = np.unique(-risk[self.event])
        # Three bins a level: non-events since the last level, non-events at it, events at it.
        level = np.searchsorted(levels, -risk)
        at_level = np.append(levels, np.inf)[level] == -risk
        bins = 3 * level + at_level + self.event
        tally = self.bootstrap.tally(bins, 3 * len(levels) + 1, self.weight)

        def statistic(weights: np.ndarray) -> np.ndarray:
            counts = (tally @ weights).astype(np.float64)
            between, tied, hits = counts[0:-1:3], counts[1::3], counts[2::3]
            reached = np.cumsum(between + tied, axis=0)
            return area(hits, reached - tied, tied, reached[-1] + counts[-1])

        return self.bootstrap.estimate(statistic)

    def _slope(self, risk: np.ndarray) -> Estimate:
        logit = special.logit(np.clip(risk, _SMALLEST_RISK, 1 - _SMALLEST_RISK))
        cases, others, weight = logit[self.event], logit[~self.event & ~self.lost], self.weight
        if cases.min() >= others.max() or cases.max() <= others.min():
            return Estimate.not_estimable("the risks are constant or separate the outcomes fully")
        spread = logit.std()
        x = (logit - logit.mean()) / spread
        intercept, slope = _logistic_line(x, self.event, weight)
        fitted = special.expit(intercept + slope * x)
        residual, curve = weight * (self.event - fitted), weight * fitted * (1 - fitted)
        totals = self.bootstrap.totals(residual, residual * x, curve, curve * x, curve * x * x)

        def statistic(weights: np.ndarray) -> np.ndarray:
            g0, g1, h00, h01, h11 = totals @ weights
            return (slope + (h00 * g1 - h01 * g0) / (h00 * h11 - h01**2)) / spread

        return self.bootstrap.estimate(statistic)


def _logistic_line(x: np.ndarray, event: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Maximum-likelihood intercept and slope of ``event`` on standardised ``x``."""
    design = np.stack([np.ones_like(x), x])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        logit = line @ design
        value = weight @ (np.logaddexp(0, logit) - event * logit)
        return value, design @ (weight * (special.expit(logit) - event))

    def hessian(line: np.ndarray) -> np.ndarray:
        fitted = special.expit(line @ design)
        return (design * (weight * fitted * (1 - fitted))) @ design.T

    start = [special.logit(event.mean()), 0.0]
    return optimize.minimize(loss, start, jac=True, hess=hessian, method="trust-exact").x
