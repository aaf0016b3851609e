"""The log odds of a table's classifier as an equation."""

import numpy as np

from ehrstudy.classifiers.logistic import FLAG_GAIN
from ehrstudy.classifiers.summaries import LIMIT
from ehrstudy.export.columns import Columns
from ehrstudy.export.script import Term, total, weighted
from ehrstudy.survival.spline import equation
from ehrstudy.survival.weights import Weights, part


def of_spline(weights: Weights, columns: Columns) -> Term:
    """As `spline.logits`."""
    x = equation.Additive.of(columns, part(weights, "basis"), weights["basis.typical"])
    return equation.predicted(part(weights, 0), x)[0]


def of_logistic(weights: Weights, columns: Columns) -> Term:
    """As `logistic.logits`."""
    width = len(columns.values)
    of_values, of_missing, of_levels = np.split(weights["coefficients"], [width, 2 * width])
    return total(
        [
            *weights["intercept"],
            *weighted(of_values, columns.filled()),
            *weighted(FLAG_GAIN * of_missing, columns.missing()),
            *columns.of_levels(FLAG_GAIN * of_levels),
        ]
    )


def of_summaries(coefficients: np.ndarray, centre: np.ndarray | None, columns: Columns) -> Term:
    """Logistic regression by a recipe, which reads a row as `summarise` reads a single hour."""
    call, weights = columns.script.call, coefficients[:-1]
    levels = [LIMIT * call("tanh", value / LIMIT) for value in columns.filled()]
    features = [*levels, *(call("abs", it) for it in levels), *(1 - it for it in columns.missing())]
    return total(
        [
            coefficients[-1] - (0 if centre is None else centre @ weights),
            *weighted(weights[: len(features)], features),
            *columns.of_levels(weights[len(features) :]),
        ]
    )
