"""Cox's proportional hazards model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ehrprep.errors import Unsupported
from ehrstudy.estimator import Needs
from ehrstudy.survival.baselines import Proportional, Sample
from ehrstudy.survival.estimator import Horizons
from ehrstudy.survival.weights import Weights

_MAX_ITERATIONS = 100  # Newton's method needs under ten, unless a coefficient is infinite
_CONVERGED = 1e-6  # the squared Newton decrement: twice the gain that the next step promises
_MIN_LOG_RATIO = -600  # against the highest hazard, so that no risk set sums to zero
_AGE_AND_SEX = 2  # they are the first columns of the features
_EVENTS_A_COEFFICIENT = 10  # the usual minimum (Peduzzi et al. 1995)
_TOO_MANY = (
    f"Cox's model has fewer than {_EVENTS_A_COEFFICIENT} events for each coefficient here, so its "
    "risks will be too extreme for new patients. Use a penalised model: the default, DeepSurvival "
    "(--model dsa), or Cox(penalty=[0.01, 0.1, 1])."
)


class _RiskSets:
    """The risk set that each event faces, by Efron's (1977) method for tied times.

    The j-th of d tied events, counted from 0, faces all who are still at risk, less j / d of each
    of those d. With sampling weights, each of the d counts by their mean weight, as in R's coxph.
    """

    def __init__(self, time: np.ndarray, event: np.ndarray, weight: np.ndarray) -> None:
        times, ties = np.unique(time[event], return_counts=True)
        last_time_at_risk = times.searchsorted(time, "right") - 1

        def by_time(is_counted: np.ndarray) -> sparse.csr_matrix:
            rows = np.flatnonzero(is_counted)
            cells = last_time_at_risk[rows], rows
            return sparse.csr_matrix((np.ones(len(rows)), cells), (len(times), len(time)))

        self.leaving = by_time(last_time_at_risk >= 0)  # (times, rows)
        self.failing = by_time(event)  # (times, rows)
        self.time_of_event = np.repeat(np.arange(len(times)), ties)
        first_of_tie = (np.cumsum(ties) - ties)[self.time_of_event]
        self.share_gone = (np.arange(ties.sum()) - first_of_tie) / ties[self.time_of_event]
        self.event_weight = (self.failing @ weight / ties)[self.time_of_event]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The sum of ``values`` (rows, any) over each event's risk set, shape (events, any)."""
        at_risk = np.cumsum((self.leaving @ values)[::-1], axis=0)[::-1]
        tied = (self.failing @ values)[self.time_of_event]
        return at_risk[self.time_of_event] - self.share_gone[:, None] * tied

    def baseline_hazards(self, totals: np.ndarray) -> np.ndarray:
        """Each row's cumulative baseline hazard, given each risk set's total hazard ratio."""
        cumulative = np.bincount(self.time_of_event, self.event_weight / totals).cumsum()
        after_failing = np.bincount(
            self.time_of_event, self.event_weight * self.share_gone / totals
        )
        return self.leaving.T @ cumulative - self.failing.T @ after_failing


def _newton(sample: Sample, ridge: np.ndarray) -> np.ndarray:
    """The coefficients b that maximise the penalised log partial likelihood.

    That is the weighted sum over events of x . b - log(the risk set's sum of exp(x . b)), less
    ridge . b^2 / 2. The method is Newton-Raphson with step halving.
    """
    x, event, weight = sample.x, sample.event, sample.weight
    risk_sets = _RiskSets(sample.duration, event, weight)

    def evaluate(coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The objective, the weighted hazard ratios (rows, 1), and their total in each risk set."""
        score = x @ coefficients
        score = (score - score.max()).clip(_MIN_LOG_RATIO)
        ratios = (weight * np.exp(score))[:, None]
        totals = risk_sets.sums(ratios)[:, 0]
        log_likelihood = (weight * score)[event].sum() - risk_sets.event_weight @ np.log(totals)
        return log_likelihood - ridge @ coefficients**2 / 2, ratios, totals

    coefficients = np.zeros(x.shape[1])
    objective, ratios, totals = evaluate(coefficients)
    for _ in range(_MAX_ITERATIONS):
        expected = ratios[:, 0] * risk_sets.baseline_hazards(totals)
        gradient = (weight * event - expected) @ x - ridge * coefficients
        means = risk_sets.sums(ratios * x) / totals[:, None]
        means *= np.sqrt(risk_sets.event_weight)[:, None]
        weighted = np.sqrt(expected)[:, None] * x
        information = weighted.T @ weighted - means.T @ means + np.diag(ridge + 1e-9)
        step = np.linalg.solve(information, gradient)
        if gradient @ step < _CONVERGED:
            return coefficients + step
        floor = objective - 1e-9 * abs(objective)
        objective, ratios, totals = evaluate(coefficients + step)
        while objective < floor:
            step /= 2
            objective, ratios, totals = evaluate(coefficients + step)
        coefficients = coefficients + step
    raise Unsupported("Cox's model does not converge on these patients. Give a larger penalty.")


class Cox(Proportional):
    """Cox regression with a ridge, median imputation, and an indicator of each missing value.

    Args:
        penalty: The ridge, as lifelines' ``penalizer``, or several to choose from. By default it is
            just enough to keep the coefficient of a rare level finite: a standard normal prior.
        age_and_sex: On records, whether to leave every other input out.
        horizons: Others than the cohort's own.
    """

    name = "cox"

    def __init__(
        self,
        penalty: float | Sequence[float] | None = None,
        age_and_sex: bool = False,
        horizons: Horizons = None,
    ) -> None:
        self.penalty, self.age_and_sex, self.horizons = penalty, age_and_sex, horizons

    def needs(self) -> Needs:
        return replace(super().needs(), linear=True)

    def _settings(self) -> list[Any]:
        return list(np.ravel(np.array(self.penalty, object)))

    def _scorer(self, sample: Sample, penalty: float | None) -> Weights:
        centre, spread = sample.x.mean(axis=0, dtype=float), sample.x.std(axis=0, dtype=float)
        used = spread > 1e-6
        if self.age_and_sex:
            used[_AGE_AND_SEX:] = False
        x, spread = sample.x[:, used], spread[used]
        if penalty is None:
            # A standard normal prior on the effect of one standard deviation, or of half a flag.
            is_flag = ((x == 0) | (x == 1)).all(axis=0)
            ridge = np.where(is_flag, 0.25 / spread**2, 1)
            if sample.event.sum() < _EVENTS_A_COEFFICIENT * used.sum():
                warnings.warn(_TOO_MANY, stacklevel=2)
        else:
            ridge = np.full(len(spread), penalty * sample.weight.sum())
        standardised = (x - centre[used]) / spread
        coefficients = np.zeros(len(used))
        coefficients[used] = _newton(sample._replace(x=standardised), ridge) / spread
        return {"coefficients": coefficients, "centre": centre}

    def _score(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        return (x - weights["centre"]) @ weights["coefficients"]
