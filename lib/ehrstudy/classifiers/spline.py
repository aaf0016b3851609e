"""The spline regression of a label's log odds, by the solver of the survival models."""

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from ehrprep.cohorts.design import Design
from ehrstudy.classifiers.summaries import summarise
from ehrstudy.survival import sampling
from ehrstudy.survival.config import DEFAULT
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.spline import features, regression
from ehrstudy.survival.spline.features import FeatureBlock
from ehrstudy.survival.spline.likelihoods import Logistic
from ehrstudy.survival.spline.matrix import Matrix
from ehrstudy.survival.spline.model import Encoded, additive_features
from ehrstudy.survival.weights import Weights, part, prefixed

_MOST_ROWS = 150_000  # of a longer table, a weighted sample that favours the rarer class is used
_PREDICTED_ROWS = 32_768  # at a time, to bound the memory


def fit(design: Design, label: np.ndarray, weight: np.ndarray, seed: int) -> Weights:
    """The arrays of `features.learn` and `regression.fit`, and the ``typical`` values."""
    rng = np.random.default_rng(seed)
    covariates, likelihood = _sample(design, label, weight, rng)
    typical = covariates.mean_values(likelihood.weight)
    guesses = Encoded.plain(covariates, typical).guesses
    weights = features.learn(covariates, guesses, design.categories, design.prefixes)
    weights["typical"] = typical
    x, blocks, no_scores = _features(weights, covariates)
    with threadpool_limits(1):  # on a busy machine, many small products starve each other
        arrays = regression.fit(x, blocks, likelihood, no_scores, np.arange(len(x)), rng)
    return prefixed(weights, "basis") | prefixed(arrays, 0)


def refit(
    weights: Weights, design: Design, label: np.ndarray, weight: np.ndarray, seed: int
) -> Weights:
    """The arrays, given these further patients too."""
    rng = np.random.default_rng(seed)
    covariates, likelihood = _sample(design, label, weight, rng)
    x, blocks, no_scores = _features(part(weights, "basis"), covariates)
    arrays = regression.refit(part(weights, 0), x, blocks, likelihood, no_scores, rng)
    return weights | prefixed(arrays, 0)


def logits(weights: Weights, design: Design, draws: bool = False) -> np.ndarray:
    """Of the scored rows: shape (1, rows), or with ``draws`` from the posterior (draws, rows)."""
    covariates, pieces = _covariates(design, design.scored), []
    for begin in range(0, max(len(design.scored), 1), _PREDICTED_ROWS):
        x, _, no_scores = _features(
            part(weights, "basis"), covariates.at(slice(begin, begin + _PREDICTED_ROWS))
        )
        pieces.append(regression.predict(part(weights, 0), x, no_scores, draws)[..., 0])
    return np.hstack(pieces, dtype=float)


def _features(
    weights: Weights, covariates: Covariates
) -> tuple[Matrix, list[FeatureBlock], np.ndarray]:
    """The additive features, their blocks, and the scores of a network that has no members."""
    rows = Encoded.plain(covariates, weights["typical"])
    x, blocks = additive_features(weights, rows)
    blocks = [
        it._replace(family="curve of log odds") if it.family == "curve" else it for it in blocks
    ]
    return x, blocks, rows.scores[..., 0]


def _sample(
    design: Design, label: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> tuple[Covariates, Logistic]:
    """The rows to learn from, and their likelihood, in which a patient's rows count for less."""
    classes = np.column_stack([label == 1, label == 0])
    rows, weight = sampling.thinned(weight, _MOST_ROWS, rng, sampling.information(classes))
    label = label[rows]
    residual = label - np.average(label, weights=weight)
    weight = weight / sampling.design_effect(residual, weight, design.person[rows])
    return _covariates(design, rows), Logistic(label, weight)


def _covariates(design: Design, rows: np.ndarray) -> Covariates:
    """A table's rows as they are, or the summaries of windows of records."""
    if design.read_hours is None:
        return Covariates.of(design, rows, DEFAULT)
    hours = design.hours()
    numbers, codes = np.split(hours.static[rows], [hours.static.shape[1] - hours.codes], axis=1)
    values, zeros = np.hstack([summarise(hours)[rows], numbers]), np.zeros(len(rows), np.float32)
    return Covariates(zeros, zeros, zeros, values, values[:, :0], sparse.csr_matrix(codes))
