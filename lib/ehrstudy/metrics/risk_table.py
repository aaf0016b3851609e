"""Outcomes by band of predicted risk, from which a report's curves follow, exact or private."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ehrstudy.metrics.bootstrap import quantiles
from ehrstudy.metrics.estimate import Estimate

# Harrell's quantiles for the knots of a restricted cubic spline, by its number of parameters.
_KNOTS = {2: (), 3: (0.1, 0.5, 0.9), 4: (0.05, 0.35, 0.65, 0.95)}
_RIDGE = 1e-3  # keeps the coefficients finite where the risks separate the outcomes
_SMALLEST_RISK = 1e-6


@dataclass(frozen=True, eq=False)
class RiskTable:
    """Rows with and without the event in each band of risk. The first draw is the sample itself.

    A band includes its lower edge. Methods take thresholds and limits that are among the edges.

    Attributes:
        edges: Shape (bands + 1,), from 0 to 1.
        rows: The weight of all the rows, censored or not, shape (bands,).
        risk: The mean predicted risk, shape (1 or draws, bands).
        cases, controls: Their weight, allowing for censoring, shape (draws, bands).
        resampling: As in `Estimate`.
    """

    edges: np.ndarray
    rows: np.ndarray
    risk: np.ndarray
    cases: np.ndarray
    controls: np.ndarray
    resampling: Hashable

    def between(self, low: float, high: float) -> np.ndarray:
        """A mask of the bands from the edge ``low`` to the edge ``high``."""
        return (self.edges[:-1] >= low) & (self.edges[1:] <= high)

    def share(self, low: float, high: float) -> float:
        """The share of the rows whose risk lies between two edges."""
        return float(np.clip(self.rows[self.between(low, high)].sum() / self.rows.sum(), 0, 1))

    def predicted(self, low: float = 0, high: float = 1) -> float:
        """The mean predicted risk between two edges."""
        weight = self.rows.clip(0) * self.between(low, high)
        return float(weight @ self.risk[0] / weight.sum())

    def observed(self, low: float = 0, high: float = 1) -> Estimate:
        """The observed risk between two edges."""
        cases, controls = self._totals(low, high)
        return self.proportion(cases, cases + controls)

    def proportion(self, part: np.ndarray, whole: np.ndarray) -> Estimate:
        """One total over another in each draw, kept between 0 and 1 in spite of any noise."""
        shares = part / np.where(whole > 0, whole, np.nan)
        return Estimate.of(shares.clip(0, 1), self.resampling)

    def classification(self, threshold: float) -> dict[str, Estimate]:
        """Sensitivity, specificity and predictive values, if a risk of ``threshold`` is flagged."""
        true_positive, false_positive = self._totals(threshold, 1)
        false_negative, true_negative = self._totals(0, threshold)
        right_and_wrong = {
            "sensitivity": (true_positive, false_negative),
            "specificity": (true_negative, false_positive),
            "positive_predictive_value": (true_positive, false_positive),
            "negative_predictive_value": (true_negative, false_negative),
        }
        return {
            name: self.proportion(right, right + wrong)
            for name, (right, wrong) in right_and_wrong.items()
        }

    def net_benefit(self, threshold: float, treat_all: bool = False) -> Estimate:
        """(True positives - false positives × the odds of ``threshold``) / rows.

        This is decision curve analysis (Vickers and Elkin, 2006). Treating nobody scores 0.
        """
        cases, controls = self._totals(0 if treat_all else threshold, 1)
        everyone = np.add(*self._totals(0, 1))
        benefit = cases - controls * threshold / (1 - threshold)
        return Estimate.of(benefit / np.where(everyone > 0, everyone, np.nan), self.resampling)

    def smooth(self, risks: np.ndarray, parameters: int) -> list[Estimate]:
        """The smooth calibration curve: the observed risk at each of the predicted ``risks``.

        It is a logistic regression of the outcome on the logit of risk, with 2 ``parameters`` a
        line, and with 3 or 4 a restricted cubic spline with that many knots. Each draw takes one
        Newton step from the sample's fit.
        """
        logit, rows = _logit(self.risk), self.cases + self.controls
        weight = rows[0].clip(0)
        knots = np.unique(quantiles(logit[0], _KNOTS[parameters], weight))
        centre = np.average(logit[0], weights=weight)
        basis = _spline_basis(logit - centre, knots - centre)
        fitted, hessian = _logistic(basis[0], self.cases[0].clip(0, weight), weight)
        residual = self.cases - rows * special.expit(basis @ fitted)
        gradient = (residual[:, None, :] @ basis)[:, 0] - _RIDGE * fitted
        coefficients = fitted + np.linalg.solve(hessian, gradient.T).T
        curves = _spline_basis(_logit(risks) - centre, knots - centre) @ coefficients.T
        return [Estimate.of(values, self.resampling) for values in special.expit(curves)]

    def _totals(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """The cases and the controls between two edges, each of shape (draws,)."""
        bands = self.between(low, high).astype(float)
        return self.cases @ bands, self.controls @ bands


def _logit(risk: np.ndarray) -> np.ndarray:
    return special.logit(np.clip(risk, _SMALLEST_RISK, 1 - _SMALLEST_RISK))


def _spline_basis(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """1, ``x``, and the terms of a restricted cubic spline (Harrell, 2015), on a new last axis."""
    columns = [np.ones_like(x), x]
    cubes = [(x - knot).clip(0) ** 3 for knot in knots]
    for knot, cube in zip(knots[:-2], cubes, strict=False):
        tail = cubes[-2] * (knots[-1] - knot) - cubes[-1] * (knots[-2] - knot)
        columns.append((cube - tail / (knots[-1] - knots[-2])) / np.ptp(knots) ** 2)
    return np.stack(columns, axis=-1)


def _logistic(
    basis: np.ndarray, cases: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A binomial regression's coefficients and Hessian, by Newton steps of bounded length."""
    coefficients = np.zeros(basis.shape[1])
    for _ in range(100):
        chance = special.expit(basis @ coefficients)
        hessian = (basis.T * rows * chance * (1 - chance)) @ basis
        hessian += _RIDGE * np.eye(len(coefficients))
        step = np.linalg.solve(hessian, basis.T @ (cases - rows * chance) - _RIDGE * coefficients)
        change = abs(basis @ step)[rows > 0].max()
        coefficients += step / max(change / 2, 1)
        if change < 1e-8:
            break
    return coefficients, hessian
