"""Discrimination and calibration of predictions of a yes-or-no outcome."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from ehrstudy.metrics.bootstrap import Bootstrap, quantiles
from ehrstudy.metrics.estimate import Estimate, combine
from ehrstudy.metrics.outcomes import (
    Outcomes,
    numbers,
    optional_flags,
    optional_numbers,
    probabilities,
)
from ehrstudy.metrics.risk_table import RiskTable
from ehrstudy.metrics.survival import Survival

_SMALLEST_RISK = 1e-12  # a risk of exactly 0 or 1 has no logit


class Binary(Outcomes):
    """Yes-or-no outcomes, one a row. A higher ``risk`` predicts the event.

    Where the outcome is an event by a horizon, ``followed`` is the time to it or to the end of
    follow-up, in horizons. Rows censored before the horizon then count for nothing, and the others
    have inverse probability of censoring weights (IPCW). Observed events are Kaplan-Meier's. A row
    that ends in a ``competing`` event is not censored: it is known never to have the event.
    A ``censoring_score`` makes the weights conditional, as in `Survival`.
    """

    def __init__(
        self,
        event: ArrayLike,
        bootstrap: Bootstrap | None = None,
        followed: ArrayLike | None = None,
        competing: ArrayLike | None = None,
        censoring_score: ArrayLike | None = None,
    ) -> None:
        super().__init__(event, bootstrap)
        size = len(self.event)
        self.followed = numbers("followed", np.ones(size) if followed is None else followed, size)
        self.competing = optional_flags("competing", competing, size)
        self.censoring_score = optional_numbers("censoring_score", censoring_score, size)

    @property
    def censored(self) -> np.ndarray:
        """The rows whose outcome is unknown."""
        return ~self.event & ~self.competing & (self.followed < 1)

    @property
    def weight(self) -> np.ndarray:
        """Each row's inverse probability of censoring weight, which is 0 if it is censored."""
        if self.censored.any() and self.event.any():
            return self._as_survival().weights(1.0)
        return (~self.censored).astype(np.int8)

    def _as_survival(self) -> Survival:
        return Survival(
            self.followed, self.event, self.bootstrap, self.competing, self.censoring_score
        )

    def observed(self) -> Estimate:
        """The share of rows with the event."""
        if self.obstacle:
            return Estimate.not_estimable(self.obstacle)
        if self.censored.any():
            return self._as_survival().observed(1.0)
        return self.bootstrap.mean(self.event)

    def auroc(self, risk: ArrayLike) -> Estimate:
        """The area under the ROC curve (Hanley and McNeil, 1982). Higher is better.

        It is the chance that a row with the event outranks one without; a tie counts a half.
        """

        def area(
            cases: np.ndarray, above: np.ndarray, tied: np.ndarray, controls: np.ndarray
        ) -> np.ndarray:
            return 1 - (cases * (above + tied / 2)).sum(axis=0) / (cases.sum(axis=0) * controls)

        return self._score(risk, lambda risks: self._ranked(risks, area), self.obstacle)

    def auprc(self, risk: ArrayLike) -> Estimate:
        """Average precision: the step-wise area under the precision-recall curve."""

        def area(
            cases: np.ndarray, above: np.ndarray, tied: np.ndarray, _: np.ndarray
        ) -> np.ndarray:
            true_positives = np.cumsum(cases, axis=0)
            flagged = true_positives + above + tied
            precision_sum = cases * true_positives / np.where(flagged > 0, flagged, 1)
            return precision_sum.sum(axis=0) / true_positives[-1]

        return self._score(risk, lambda risks: self._ranked(risks, area), self.obstacle)

    def expected_over_observed(self, risk: ArrayLike) -> Estimate:
        """Predicted events over observed events. Below 1, the model understates risk."""
        expected = self._score(probabilities(risk), self.bootstrap.mean, self.obstacle)
        return expected / self.observed()

    def calibration_slope(self, risk: ArrayLike) -> Estimate:
        """The slope of a logistic regression of the outcome on the logit of ``risk`` (Cox, 1958).

        Below 1, predictions are too extreme. Each resample takes one Newton step from the whole
        sample's fit (the one-step bootstrap), which needs only five weighted sums.
        """
        return self._score(probabilities(risk), self._slope, self.obstacle)

    def brier(self, risk: ArrayLike) -> Estimate:
        """The mean squared difference between risk and outcome (Brier, 1950). Lower is better."""

        def error(risks: np.ndarray) -> Estimate:
            if self.censored.any():
                return self._as_survival().brier(risks, 1.0)
            return self.bootstrap.mean((risks - self.event) ** 2)

        return self._score(probabilities(risk), error, self.obstacle)

    def scaled_brier(self, risk: ArrayLike) -> Estimate:
        """1 - Brier / (p (1 - p)), where p is the observed risk. Higher is better.

        It is the share of the Brier score of one risk for all that ``risk`` removes, and is also
        called the index of prediction accuracy (Kattan and Gerds, 2018).
        """

        def scaled(both: np.ndarray) -> np.ndarray:
            brier, observed = both
            return 1 - brier / (observed * (1 - observed))

        return combine(scaled, [self.brier(risk), self.observed()])

    def sensitivity(self, flagged: ArrayLike) -> Estimate:
        """The share of events that were flagged: pass ``risk >= threshold``, or ``flag(risk)``."""
        if np.asarray(flagged).dtype != bool:
            raise ValueError("Sensitivity needs true-or-false flags, such as risk >= threshold.")
        events = self.weight * self.event
        return self._score(
            flagged, lambda flags: self.bootstrap.ratio(flags * events, events), self.obstacle
        )

    def net_benefit(self, treated: np.ndarray, threshold: float) -> float:
        """The net benefit of treating the rows in a mask (Vickers and Elkin, 2006).

        It is (true positives - false positives × the odds of ``threshold``) / rows.
        """
        part = self.where(treated)
        part.bootstrap.resamples = 0  # its own copy, since no interval is needed
        observed = part.observed().value
        share = np.average(treated[self._rows], weights=self.bootstrap.sampling_weight)
        return share * (observed - (1 - observed) * threshold / (1 - threshold))

    def risk_table(self, risk: np.ndarray, edges: np.ndarray) -> RiskTable:
        """The outcomes in bands of one seed's ``risk``, between ``edges`` that run from 0 to 1."""
        (risk,), bands = self._seeds(probabilities(risk)), len(edges) - 1
        band, weight = edges[1:-1].searchsorted(risk, "right"), self.bootstrap.sampling_weight
        sums = self.bootstrap.sums(2 * band + self.event, 2 * bands, self.weight)
        rows = np.bincount(band, weight, bands)
        mean_risk = np.bincount(band, weight * risk, bands) / np.where(rows > 0, rows, 1)
        cases, controls = sums[:, 1::2], sums[:, ::2]
        return RiskTable(edges, rows, mean_risk[None], cases, controls, self.bootstrap.resampling)

    def cumulative_incidence(self, times: np.ndarray) -> list[Estimate]:
        """The observed risk by each of the increasing ``times``, which are in horizons.

        The values are Kaplan-Meier's or Aalen-Johansen's. The weights stay fixed in the resamples.
        """
        step = np.where(self.event, np.searchsorted(times, self.followed), len(times))
        so_far = self.bootstrap.sums(step, len(times) + 1, self.weight).cumsum(axis=1)
        with np.errstate(invalid="ignore"):
            risks = so_far[:, :-1] / so_far[:, -1:]
        return [Estimate.of(values, self.bootstrap.resampling) for values in risks.T]

    def flag(self, risk: ArrayLike, specificity: float = 0.8) -> np.ndarray:
        """Flag rows above the lowest threshold that gives these patients that ``specificity``.

        Intervals of the resulting sensitivity hold the threshold fixed.
        """
        by_seed, controls = self._seeds(risk), ~self.event & ~self.censored
        if not controls.any():
            return np.ones(np.shape(risk), bool)
        weight = (self.weight * self.bootstrap.sampling_weight)[controls]
        threshold = [quantiles(risks[controls], [specificity], weight) for risks in by_seed]
        return (np.atleast_2d(np.asarray(risk)) > threshold).reshape(np.shape(risk))

    @property
    def obstacle(self) -> str:
        """Why these rows cannot be scored, if they cannot."""
        controls = ~self.event & ~self.censored
        too_few = self._too_few(self.event, "with the event")
        too_few = too_few or self._too_few(controls, "without the event")
        if too_few or not self.censored.any():
            return too_few
        return self._too_few(self.followed >= 1, "followed to this horizon")

    def _ranked(self, risk: np.ndarray, area: Callable[..., np.ndarray]) -> Estimate:
        """Apply ``area`` to counts at each event's risk, highest first.

        They are the cases at that risk, the controls above it and the controls at it, each of shape
        (distinct risks, resamples); and all the controls, of shape (resamples,).
        """
        levels = np.unique(-risk[self.event])
        # Three bins a level: non-events since the last level, non-events at it, events at it.
        level = np.searchsorted(levels, -risk)
        at_level = np.append(levels, np.inf)[level] == -risk
        bins = 3 * level + at_level + self.event
        tally = self.bootstrap.tally(bins, 3 * len(levels) + 1, self.weight)

        def statistic(weights: np.ndarray) -> np.ndarray:
            counts = (tally @ weights).astype(np.float64)
            between, tied, cases = counts[0:-1:3], counts[1::3], counts[2::3]
            reached = np.cumsum(between + tied, axis=0)
            return area(cases, reached - tied, tied, reached[-1] + counts[-1])

        return self.bootstrap.estimate(statistic)

    def _slope(self, risk: np.ndarray) -> Estimate:
        logit = special.logit(np.clip(risk, _SMALLEST_RISK, 1 - _SMALLEST_RISK))
        cases, controls = logit[self.event], logit[~self.event & ~self.censored]
        weight = self.weight
        if cases.min() >= controls.max() or cases.max() <= controls.min():
            return Estimate.not_estimable("the risks are constant or separate the outcomes fully")
        spread = logit.std()
        x = (logit - logit.mean()) / spread
        intercept, slope = _logistic_line(x, self.event, weight * self.bootstrap.sampling_weight)
        fitted = special.expit(intercept + slope * x)
        residual, curvature = weight * (self.event - fitted), weight * fitted * (1 - fitted)
        totals = self.bootstrap.totals(
            residual, residual * x, curvature, curvature * x, curvature * x * x
        )

        def statistic(weights: np.ndarray) -> np.ndarray:
            # The gradient and the Hessian of the log likelihood, in the intercept and the slope.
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

    start = [special.logit(np.average(event, weights=weight)), 0.0]
    return optimize.minimize(loss, start, jac=True, hess=hessian, method="trust-exact").x
