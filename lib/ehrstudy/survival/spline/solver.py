"""A penalised regression, solved by Newton's method, with penalties from the data.

The weights of one group share a normal prior. Its variance maximises the marginal likelihood, by
the updates of MacKay (1992, Bayesian interpolation), and is shrunk toward that of its family.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from ehrstudy.survival.spline.likelihoods import Likelihood

_NEWTON_STEPS = 5
_NEW_INFORMATION_FROM_ZERO = (0, 1, 3)  # the steps that recompute it: it is dear and changes little
_NEW_INFORMATION_FROM_START = (0, 3)  # the same, given an earlier solution
_VARIANCE_UPDATES = 2  # in one Newton step
_STEP_SIZES = 0.5 ** np.arange(12)  # tried in turn, until the objective does not fall
_VARIANCE_INFLATION = 4.0  # in the covariance, because a prior's variance is only an estimate
_FAMILY_WORTH = 8.0  # how many well-determined weights a family's variance is worth to a group
_GUESS_WORTH = 2.0  # how many the first guess is worth to a family
_FAMILY_ITERATIONS = 10  # of reweighting, to find a family's variance
_MIN_EVENTS_A_WEIGHT = 4  # with fewer, Laplace's approximation rewards any further freedom


class Prior(NamedTuple):
    """Each weight's ``group``; each group's ``family``, and a ``guess`` at its prior deviation."""

    group: np.ndarray
    family: np.ndarray
    guess: np.ndarray


class Evidence(NamedTuple):
    """What some patients say of the weights w, as the quadratic w . pull - w' information w / 2.

    That is their log likelihood near its mode, up to a constant. They had so many ``events``.
    """

    information: np.ndarray
    pull: np.ndarray
    events: float

    def log_likelihood(self, weights: np.ndarray) -> float:
        """The quadratic."""
        return weights @ (self.pull - self.information @ weights / 2)


class Solution(NamedTuple):
    """The mode of the posterior, and what its normal (Laplace) approximation needs.

    Attributes:
        weights: Those of the proportional effects, and then of the time-varying ones.
        variances: (groups,) of the prior.
        penalty: (weights,) the prior's precision at the mode.
        evidence: Of all the patients, the earlier ones included.
        log_baseline, precision, means: As in `Likelihood`.
    """

    weights: np.ndarray
    variances: np.ndarray
    penalty: np.ndarray
    evidence: Evidence
    log_baseline: np.ndarray
    precision: np.ndarray
    means: np.ndarray

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Antithetic departures from the weights and the log baseline: (count, both together).

        Given a departure d of the weights, that of the log baseline in interval k has the mean
        -d . means[k] and the variance 1 / (precision[k] + 1/2).
        """
        weights = rng.standard_normal((count // 2, len(self.weights)))
        root = _cholesky(self.evidence.information, self.penalty / _VARIANCE_INFLATION)
        weights = linalg.solve_triangular(root, weights.T, "T", lower=True, check_finite=False).T
        noise = rng.standard_normal((count // 2, len(self.precision)))
        half = np.hstack([weights, noise / np.sqrt(self.precision + 0.5) - weights @ self.means])
        return np.vstack([half, -half])


def solve(
    likelihood: Likelihood,
    prior: Prior,
    start: tuple[np.ndarray, np.ndarray] | None = None,
    earlier: Evidence | None = None,
) -> Solution:
    """Maximise the log likelihood less sum(weights^2 / variances) / 2, and choose the variances.

    Args:
        likelihood: Of the patients at hand, with its features.
        prior: How the weights are grouped.
        start: The first of the weights, and of the groups' variances. The rest start from zero.
        earlier: The evidence of other patients, who have a baseline of their own.
    """
    size = len(prior.group)
    weights, variances = np.zeros(size), prior.guess**2.0
    if start:
        weights[: len(start[0])], variances[: len(start[1])] = start
    earlier = earlier or Evidence(np.zeros((size, size)), np.zeros(size), 0.0)
    events = likelihood.events + earlier.events

    def move_to(weights: np.ndarray) -> float:
        return likelihood.move_to(weights) + earlier.log_likelihood(weights)

    reached = move_to(weights)
    for step in range(_NEWTON_STEPS):
        if likelihood.refine():
            reached = move_to(weights)
        if step in (_NEW_INFORMATION_FROM_START if start else _NEW_INFORMATION_FROM_ZERO):
            own_information, means = likelihood.information()
            information = own_information + earlier.information
        # Newton's step solves (information + penalty) proposal = information weights + gradient.
        pull = own_information @ weights + likelihood.gradient() + earlier.pull

        # A first step from zero has no fit to learn variances from. The last settles the weights.
        learns_variances = (step > 0 or start is not None) and step < _NEWTON_STEPS - 1
        for _ in range(_VARIANCE_UPDATES if learns_variances else 1):
            penalty = 1 / variances[prior.group]
            root = _cholesky(information, penalty)
            proposal = linalg.cho_solve((root, True), pull, check_finite=False)
            if learns_variances:
                determined = 1 - penalty * _diagonal_of_inverse(root)
                variances = _variances(proposal, determined, variances, prior, events)

        floor = reached - penalty @ weights**2 / 2 - 1e-6 * abs(reached)
        for step_size in _STEP_SIZES:
            moved = weights + step_size * (proposal - weights)
            reached = move_to(moved)
            if reached - penalty @ moved**2 / 2 >= floor:
                break
        weights = moved
    evidence = Evidence(information, pull, events)
    baseline = likelihood.log_baseline, likelihood.precision, means
    return Solution(weights, variances, penalty, evidence, *baseline)


def _cholesky(information: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of ``information + diag(penalty)``."""
    precision = information.copy().T  # symmetric, and in the order that LAPACK works in
    precision[np.diag_indices_from(precision)] += penalty
    return linalg.cholesky(precision, lower=True, overwrite_a=True, check_finite=False)


def _diagonal_of_inverse(root: np.ndarray) -> np.ndarray:
    """That of a matrix whose lower Cholesky factor is ``root``."""
    inverse, _ = linalg.lapack.strtri(root.astype(np.float32), lower=True, overwrite_c=True)
    return np.einsum("ij,ij->j", inverse, inverse)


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
