"""Regression with a fixed ridge by Newton's method, and the standard errors of its coefficients.

A fit returns these arrays, which a model saves:

    coefficients  (features,)
    precision     The information plus the ridge, at those coefficients.
    scatter       The sum over patients of the outer products of their scores. It is there only if
                  some patient has several rows, or the rows have sampling weights.
"""

from typing import Any, Protocol

import numpy as np

from ehrprep.errors import Unsupported
from ehrstudy.survival.weights import Weights

EVENTS_A_COEFFICIENT = 10  # the usual minimum (Peduzzi et al. 1995)
FLAG_PRECISION = 0.25  # of the default prior on a flag's coefficient: half its effect is N(0, 1)
_MAX_ITERATIONS = 100  # Newton's method needs under ten, unless a coefficient is infinite
_CONVERGED = 1e-6  # the squared Newton decrement: twice the gain that the next step promises


class Differentiable(Protocol):
    """A log likelihood, whose derivatives are at the coefficients that it was last moved to."""

    def move_to(self, weights: np.ndarray) -> float:
        """Its value."""

    def gradient(self) -> np.ndarray:
        """Its first derivatives."""

    def information(self) -> tuple[np.ndarray, Any]:
        """Minus its second derivatives, and then whatever else came with them."""

    def scatter(self, patient: np.ndarray) -> np.ndarray:
        """The sum of the outer products of each ``patient``'s part of the gradient."""


def ridge_prior(ridge: np.ndarray) -> Weights:
    """Independent normal priors about zero, with these precisions, in the form of a fit."""
    return {"coefficients": np.zeros(len(ridge)), "precision": np.diag(ridge + 1e-9)}


def fit(likelihood: Differentiable, prior: Weights, patient: np.ndarray | None) -> Weights:
    """The mode of the posterior under a normal ``prior``, which may be an earlier fit.

    The method is Newton-Raphson with step halving. Given each row's ``patient``, the standard
    errors will be cluster-robust.
    """
    centre, prior_precision = prior["coefficients"], prior["precision"]

    def objective(coefficients: np.ndarray) -> float:
        departure = coefficients - centre
        return likelihood.move_to(coefficients) - departure @ prior_precision @ departure / 2

    coefficients = centre
    reached = objective(coefficients)
    for _ in range(_MAX_ITERATIONS):
        gradient = likelihood.gradient() - prior_precision @ (coefficients - centre)
        information, _ = likelihood.information()
        step = np.linalg.solve(information + prior_precision, gradient)
        if gradient @ step < _CONVERGED:
            break
        floor = reached - 1e-9 * abs(reached)
        while (reached := objective(coefficients + step)) < floor:
            step /= 2
        coefficients = coefficients + step
    else:
        raise Unsupported("The regression does not converge on these patients. It needs a penalty.")
    fitted = {"coefficients": coefficients + step, "precision": information + prior_precision}
    if patient is not None or "scatter" in prior:
        own = information if patient is None else likelihood.scatter(patient)
        fitted["scatter"] = own + prior.get("scatter", prior_precision)
    return fitted


def errors(fitted: Weights, contrasts: np.ndarray) -> np.ndarray:
    """The standard error of each row of ``contrasts`` times the coefficients.

    With precision P and scatter S, the covariance is P⁻¹, or else the sandwich P⁻¹ S P⁻¹ (Huber
    1967; Lin and Wei 1989).
    """
    solved = np.linalg.solve(fitted["precision"], contrasts.T)
    weighted = fitted["scatter"] @ solved if "scatter" in fitted else contrasts.T
    return np.sqrt(np.maximum((solved * weighted).sum(axis=0), 0))


def clusters(patient: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    """Each row's ``patient`` if the errors must be robust: some share one, or the weights vary."""
    return patient if np.bincount(patient).max() > 1 or np.ptp(weight) > 0 else None
