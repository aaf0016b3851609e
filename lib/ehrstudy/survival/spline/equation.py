"""The spline regression without a network as an equation: `features` and `regression` in terms."""

from typing import NamedTuple

import numpy as np

from ehrprep.errors import Unsupported
from ehrstudy.export.columns import Columns
from ehrstudy.export.script import Term, as_term, total, weighted
from ehrstudy.survival.spline import features, regression
from ehrstudy.survival.spline.features import MAX_DEVIATIONS, TIMING_INPUTS
from ehrstudy.survival.weights import Weights

_ZERO = as_term(0)  # a table has no timing inputs, so their features are all zero


class Additive(NamedTuple):
    """The additive features: some ``numbers``, then those of the levels, then any ``further``."""

    columns: Columns
    basis: Weights
    numbers: list[Term]
    further: list[Term]

    @classmethod
    def of(cls, columns: Columns, basis: Weights, typical: np.ndarray) -> "Additive":
        """As `features.matrix`, with the ``typical`` values in place of missing ones."""
        if "axes" in basis:
            raise Unsupported("The model has too many inputs to be written as an equation.")
        script, call = columns.script, columns.script.call
        lines, angles = [_ZERO] * TIMING_INPUTS, []
        scales = basis["scale"].T[TIMING_INPUTS:]
        for variable, (centre, spread, distinct) in zip(basis["variables"], scales, strict=True):
            line = (call("fill", columns.values[variable], typical[variable]) - centre) / spread
            line = script.let("line", call("clip", line, -MAX_DEVIATIONS, MAX_DEVIATIONS))
            lines.append(line if np.isfinite(spread) else _ZERO)
            if distinct > 2:
                squashed = call("tanh", features.SQUASH * line)
                angles.append(script.let("angle", (squashed + 1) * (np.pi / 2)))
        curves = [
            gain * call("cos", k * angle)
            for k, gain in enumerate(features.cosine_gains(len(angles)), 1)
            for angle in angles
        ]
        flagged = basis["variables"][basis["flagged"] - TIMING_INPUTS]
        flags = [features.FLAG_GAIN * call("missing", columns.values[at]) for at in flagged]
        return cls(columns, basis, [*lines, *curves, *flags], [])

    def times(self, weights: np.ndarray) -> Term:
        """The sum of the centred features, each times its weight."""
        centre = self.basis["centre"]
        of_numbers, of_codes, of_further = np.split(weights, [len(self.numbers), len(centre)])
        of_numbers = np.where([number is _ZERO for number in self.numbers], 0, of_numbers)
        return total(
            [
                -(centre @ weights[: len(centre)]),
                *weighted(of_numbers, self.numbers),
                *self.columns.of_levels(features.code_features(self.basis) @ of_codes),
                *weighted(of_further, self.further),
            ]
        )


def predicted(arrays: Weights, x: Additive) -> list[Term]:
    """As `regression.predict`: the log hazard in each interval, or the one log odds."""
    script, call = x.columns.script, x.columns.script.call
    overall, *terms = (
        script.let("term", call("clip", x.times(column), -MAX_DEVIATIONS, MAX_DEVIATIONS))
        for column in arrays["mix"].T
    )
    products = [
        (overall * overall - 1) / regression.SQUARE_SPREAD,
        *(overall * term for term in terms),
        *(terms[i] * terms[j] for i, j in zip(*regression.pairs(len(terms)), strict=True)),
    ]
    width = len(arrays["mix"])
    ends = width, width + len(products), -len(arrays["clock"])
    of_additive, of_products, of_varying, log_baseline = np.split(arrays["weights"], ends)
    constant = total([x.times(of_additive), *weighted(of_products, products)])
    constant = script.let("score", constant, "The additive effects, and then the interactions.")
    slope = total(weighted(of_varying, [overall, *terms]))
    slope = script.let("drift", slope, "How the effects change over time.")
    return [
        total([constant, *weighted([log_time], [slope]), baseline])
        for log_time, baseline in zip(arrays["clock"], log_baseline, strict=True)
    ]
