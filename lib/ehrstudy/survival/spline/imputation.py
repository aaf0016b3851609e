"""Imputation of missing values, by ridge regression on the latents that the rest of a row gives.

The regression is fitted to values that were hidden on purpose. Where a variable was often missing
in training, the hazard has learned what its absence means, and the best guess stands in for it. Any
other missing value is integrated out by multiple imputation: the row is completed several times,
and its risks are averaged.

`learn` returns these arrays, which a model saves. There are V variables, and L levels of a table's
categories.

    lines      (latents + 1, V + L) the regressions' slopes, and then their intercepts.
    errors     (V,) their residual standard deviations.
    quantiles  (64, V) of each variable's values in training.
    columns    (L,) the category of each level. Records have none.
    usual      (V,) whether the variable was often missing in training.
"""

import numpy as np
from scipy import sparse, special

from ehrprep.splits import MIN_EVENTS
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.weights import Weights

COMPLETIONS = 16  # of a row; even, because the draws come in antithetic pairs
_QUANTILES = 64  # kept of each variable, so that a draw is a value that patients really had
_RIDGE = 30.0  # as many rows' worth of evidence that a latent says nothing
_MIN_CHANCE = 1e-3  # of a level, since a linear regression may give a negative one


def learn(
    whole: Covariates,
    hidden: Covariates,
    latents: np.ndarray,
    category_of_level: np.ndarray,
    is_often_missing: np.ndarray,
) -> Weights:
    """Regress each value that is in ``whole`` but not in ``hidden`` on the latter's ``latents``."""
    targets = whole.values
    was_hidden = np.isnan(hidden.values) & np.isfinite(whole.values)
    if len(category_of_level):
        targets = np.hstack([targets, whole.codes.toarray()])
        lost_level = _has_no_level(hidden, category_of_level)
        lost_level &= ~_has_no_level(whole, category_of_level)
        was_hidden = np.hstack([was_hidden, lost_level[:, category_of_level]])

    centre, spread = latents.mean(axis=0), latents.std(axis=0) + 1e-6
    standardised = (latents - centre) / spread
    lines, errors = [], []
    for target, rows in zip(targets.T, was_hidden.T, strict=True):
        slopes, intercept, error = _ridge_regression(standardised[rows], target[rows])
        lines.append(np.r_[slopes / spread, intercept - slopes @ (centre / spread)])
        errors.append(error)
    return {
        "lines": np.reshape(lines, (-1, len(centre) + 1)).T.astype(np.float32),
        "errors": np.array(errors[: whole.values.shape[1]], np.float32),
        "quantiles": _quantiles(whole.values).astype(np.float32),
        "columns": category_of_level,
        "usual": is_often_missing,
    }


def guesses(imputer: Weights, latents: np.ndarray) -> np.ndarray:
    """The expected value of every variable, and then of every level's flag: (rows, V + L)."""
    return latents @ imputer["lines"][:-1] + imputer["lines"][-1]


def often_missing(covariates: Covariates) -> np.ndarray:
    """Which variables are missing in enough of these rows to learn what their absence means."""
    return np.isnan(covariates.values).sum(axis=0) >= MIN_EVENTS


def needs_completing(imputer: Weights, covariates: Covariates) -> np.ndarray:
    """Which rows lack a variable that was seldom missing in training, or have a new level."""
    lacks_value = np.isnan(covariates.values[:, ~imputer["usual"]]).any(axis=1)
    return lacks_value | _has_no_level(covariates, imputer["columns"]).any(axis=1)


def completed(imputer: Weights, covariates: Covariates, latents: np.ndarray) -> Covariates:
    """Each row ``COMPLETIONS`` times over, with draws for whatever `needs_completing`.

    All rows share one set of draws, so a risk is repeatable and depends on no other row.
    """
    category_of_level, width = imputer["columns"], covariates.values.shape[1]
    row, completion = np.divmod(np.arange(len(latents) * COMPLETIONS), COMPLETIONS)
    repeated, expected = covariates.at(row), guesses(imputer, latents)[row]
    uniform = _latin_hypercube(width + len(category_of_level))[completion]

    drawn = _drawn_values(imputer, expected[:, :width], uniform[:, :width])
    is_drawn = np.isnan(repeated.values) & ~imputer["usual"]
    repeated = repeated._replace(values=np.where(is_drawn, drawn, repeated.values))
    if not len(category_of_level):
        return repeated
    levels = _drawn_levels(repeated, category_of_level, expected[:, width:], uniform[:, width:])
    return repeated._replace(codes=repeated.codes + levels)


def _ridge_regression(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The slopes b and intercept a that minimise |y - a - x b|^2 + 30 |b|^2, and the RMS error."""
    with_ones = np.column_stack([x, np.ones(len(x))])
    penalty = np.diag([_RIDGE] * x.shape[1] + [1e-6])
    solution = np.linalg.solve(with_ones.T @ with_ones + penalty, y @ with_ones)
    error = np.sqrt(((y - with_ones @ solution) ** 2).sum() / max(len(y), 1))
    return solution[:-1], solution[-1], error


def _quantiles(values: np.ndarray) -> np.ndarray:
    """Evenly spaced order statistics of each column's known values; zero if it has none."""
    ordered = np.sort(values, axis=0)  # with the missing values last
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    ranks = np.outer(shares, np.isfinite(ordered).sum(axis=0)).astype(int)
    return np.nan_to_num(np.take_along_axis(ordered, ranks, axis=0))


def _latin_hypercube(dimensions: int) -> np.ndarray:
    """A fixed Latin hypercube sample in antithetic pairs, shape (``COMPLETIONS``, dimensions)."""
    rng = np.random.default_rng(0)
    lower_half = (np.arange(COMPLETIONS // 2) + 0.5) / COMPLETIONS
    half = rng.permuted(np.tile(lower_half, (dimensions, 1)), axis=1).T
    half = np.where(rng.random(half.shape) < 0.5, half, 1 - half)
    return np.vstack([half, 1 - half])


def _drawn_values(imputer: Weights, expected: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Normal draws about the ``expected`` values, mapped by rank to values seen in training."""
    quantiles = imputer["quantiles"]
    normal = expected + imputer["errors"] * special.ndtri(uniform)
    rank = special.ndtr((normal - quantiles.mean(axis=0)) / (quantiles.std(axis=0) + 1e-6))
    position = (rank * (_QUANTILES - 1e-3)).astype(int)  # a rank of 1 takes the last quantile
    return np.take_along_axis(quantiles, position, axis=0)


def _drawn_levels(
    covariates: Covariates, category_of_level: np.ndarray, chances: np.ndarray, uniform: np.ndarray
) -> sparse.csr_matrix:
    """Flags (rows, L) of one level for each category that has none, by inverse transform."""
    has_no_level = _has_no_level(covariates, category_of_level)
    flags = np.zeros(chances.shape, np.float32)
    for category in np.flatnonzero(has_no_level.any(axis=0)):
        levels = np.flatnonzero(category_of_level == category)
        rows = np.flatnonzero(has_no_level[:, category])
        cumulative = chances[rows][:, levels].clip(_MIN_CHANCE).cumsum(axis=1)
        is_passed = cumulative < cumulative[:, -1:] * uniform[rows, levels[0], None]
        flags[rows, levels[is_passed.sum(axis=1)]] = 1
    return sparse.csr_matrix(flags)


def _has_no_level(covariates: Covariates, category_of_level: np.ndarray) -> np.ndarray:
    """Which of a table's categories have none of their levels, shape (rows, categories)."""
    membership = category_of_level[:, None] == np.unique(category_of_level)
    return covariates.codes[:, : len(category_of_level)] @ membership.astype(np.float32) == 0
