"""Plain logistic regression of a table, in which each number has one odds ratio.

Its features are the standardised numbers, with the mean in place of a missing value; a flag for
each number's missing values; and the levels. As in `Cox`, a weak prior keeps the coefficient of a
rare level finite. A model saves the arrays of `newton.fit`, the ``intercept``, and the features'
``means`` as `Logistic.information` gives them.
"""

import warnings

import numpy as np
from scipy import sparse

from ehrprep.cohorts.design import Design
from ehrstudy.classifiers.summaries import side_by_side
from ehrstudy.survival import newton
from ehrstudy.survival.spline.likelihoods import Logistic
from ehrstudy.survival.spline.matrix import Matrix
from ehrstudy.survival.weights import Weights

FLAG_GAIN = newton.FLAG_PRECISION**-0.5  # so that every coefficient has a standard normal prior
_TOO_MANY = (
    f"Logistic regression has fewer than {newton.EVENTS_A_COEFFICIENT} events for each coefficient "
    "here, so its risks will be too extreme for new patients. Use the default, which is penalised: "
    'Classifier("spline"), or --model spline.'
)


def features(design: Design, rows: np.ndarray) -> sparse.csr_matrix:
    """Shape (rows, 2 variables + levels)."""
    values, _, codes = design.inputs(rows)
    blocks = [np.nan_to_num(values), FLAG_GAIN * np.isnan(values), FLAG_GAIN * codes]
    return sparse.hstack([sparse.csr_matrix(block) for block in blocks], "csr", float)


def fit(
    design: Design, label: np.ndarray, weight: np.ndarray, earlier: Weights | None = None
) -> Weights:
    """The model's arrays. Those of an ``earlier`` fit are its prior, and keep their intercept."""
    x = features(design, np.arange(design.rows))
    likelihood = Logistic(label, weight).use(Matrix.of_sparse(x), np.zeros((design.rows, 0)))
    estimated = np.count_nonzero(x.getnnz(axis=0)) - len(design.categories or ())
    if not earlier and likelihood.events < newton.EVENTS_A_COEFFICIENT * estimated:
        warnings.warn(_TOO_MANY, stacklevel=2)
    prior = earlier or newton.ridge_prior(np.ones(x.shape[1]))
    fitted = newton.fit(likelihood, prior, newton.clusters(design.person, weight))
    if earlier:
        moved = (fitted["coefficients"] - earlier["coefficients"]) @ earlier["means"]
        return earlier | fitted | {"intercept": earlier["intercept"] - moved}
    likelihood.move_to(fitted["coefficients"])
    return fitted | {"intercept": likelihood.log_baseline, "means": likelihood.information()[1]}


def logits(weights: Weights, design: Design) -> np.ndarray:
    """Of the scored rows."""
    return features(design, design.scored) @ weights["coefficients"] + weights["intercept"]


def logits_of_summaries(weights: Weights, design: Design) -> np.ndarray:
    """Of the scored rows, shape (rows, outputs), for a model that was fitted by descent."""
    summaries, static = side_by_side(design.hours())
    slopes = np.vstack([weights[name] for name in ("output", "static") if name in weights])
    of_summaries, of_static = np.split(slopes, [summaries.shape[1]])
    logits = np.einsum("ij,jk", summaries, of_summaries, dtype=float)
    logits += np.einsum("ij,jk", static, of_static, dtype=float)
    at_centre = weights["centre"] @ slopes.astype(float) if "centre" in weights else 0
    return logits[design.scored] + weights["intercept"] - at_centre


def errors(weights: Weights, design: Design, reference: np.ndarray) -> np.ndarray:
    """The standard error of each scored row's log odds ratio against its ``reference`` row."""
    x = features(design, design.scored)
    return newton.errors(weights, (x - x[reference]).toarray())
