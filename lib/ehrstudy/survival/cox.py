"""Cox's proportional hazards model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ehrprep.errors import Unsupported
from ehrstudy.estimator import Needs
from ehrstudy.survival.baselines import Proportional, Sample, Weights
from ehrstudy.survival.estimator import Horizons

_EVENTS_A_COEFFICIENT = 10  # the usual minimum (Peduzzi et al. 1995)
_TOO_MANY = (
    f"Cox's model has fewer than {_EVENTS_A_COEFFICIENT} events for each coefficient here, so its "
    "risks will be too extreme for new patients. Use a penalised model: the default, DeepSurvival "
    "(--model dsa), or Cox(penalty=[0.01, 0.1, 1])."
)


def _newton(x: np.ndarray, time: np.ndarray, event: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """The maximum of the partial likelihood, with Efron's ties, less ``ridge @ weights**2 / 2``."""
    times, step, ties = np.unique(time[event], return_inverse=True, return_counts=True)
    last, rows = times.searchsorted(time, "right") - 1, np.arange(len(time))
    leaving, failing = (
        sparse.csr_matrix((np.ones(kept.sum()), (last[kept], rows[kept])), (len(times), len(x)))
        for kept in (last >= 0, event)
    )
    # The j-th of d tied events faces the risk set, less j / d of each of those d.
    step = np.sort(step)
    gone = (np.arange(len(step)) - (np.cumsum(ties) - ties)[step]) / ties[step]

    def faced(values: np.ndarray) -> np.ndarray:
        at_risk = np.cumsum((leaving @ values)[::-1], axis=0)[::-1]
        return at_risk[step] - gone[:, None] * (failing @ values)[step]

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        score = x @ weights
        hazard = np.exp(score := (score - score.max()).clip(-600))[:, None]
        totals = faced(hazard)[:, 0]
        return score[event].sum() - np.log(totals).sum() - ridge @ weights**2 / 2, hazard, totals

    weights = np.zeros(x.shape[1])
    best, hazard, totals = objective(weights)
    for _ in range(100):
        so_far, spared = np.bincount(step, 1 / totals).cumsum(), np.bincount(step, gone / totals)
        expected = hazard[:, 0] * (leaving.T @ so_far - failing.T @ spared)
        means, scaled = faced(hazard * x) / totals[:, None], np.sqrt(expected)[:, None] * x
        slope = (event - expected) @ x - ridge * weights
        move = np.linalg.solve(scaled.T @ scaled - means.T @ means + np.diag(ridge + 1e-9), slope)
        if slope @ move < 1e-6:
            return weights + move
        while (tried := objective(weights + move))[0] < best - 1e-9 * abs(best):
            move /= 2
        weights, (best, hazard, totals) = weights + move, tried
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
        used[2:] &= not self.age_and_sex
        x, spread = sample.x[:, used], spread[used]
        ridge = np.where(((x == 0) | (x == 1)).all(axis=0), 0.25 / spread**2, 1)
        if penalty is None and sample.event.sum() < _EVENTS_A_COEFFICIENT * used.sum():
            warnings.warn(_TOO_MANY, stacklevel=2)
        ridge = ridge if penalty is None else np.full(len(ridge), penalty * len(x))
        coefficients = np.zeros(len(used))
        coefficients[used] = _newton((x - centre[used]) / spread, *sample[1:3], ridge) / spread
        return {"coefficients": coefficients, "centre": centre}

    def _score(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        return (x - weights["centre"]) @ weights["coefficients"]
