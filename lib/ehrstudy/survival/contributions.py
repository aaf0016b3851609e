"""Each input's part in the difference between a patient's risk and a typical patient's."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ehrstudy.survival.covariates import Covariates

_MIN_RISK = 1e-12  # and as far below 1, so that the log cumulative hazard is finite
_MIN_DIFFERENCE = 1e-6  # in the log cumulative hazard; a smaller one is too inexact to divide by


class InputNumbers(NamedTuple):
    """For each column of each part of a `Covariates`, the number of the input it belongs to."""

    age: np.ndarray
    male: np.ndarray
    elapsed: np.ndarray
    values: np.ndarray
    codes: np.ndarray


def by_input(
    risk: Callable[[Covariates], np.ndarray],
    covariates: Covariates,
    typical: Covariates,
    numbers: InputNumbers,
) -> np.ndarray:
    """Shape (rows, 1 + inputs): the risk of the one ``typical`` row, and what each input adds.

    These are Shapley values of the log cumulative hazard, log(-log(1 - risk)), from one antithetic
    pair of permutations. The typical patient is turned into each row an input at a time, in one
    order and then in the reverse, and each input's two steps are averaged. That is exact wherever
    inputs act alone or in pairs. The values are then scaled so that a row sums to its risk.
    """
    input_count = 1 + np.hstack(numbers).max()
    typical_rows = typical.at(np.zeros(len(covariates.age), int))

    def risk_with(is_taken: np.ndarray) -> np.ndarray:
        mixed = _mixed(covariates, typical_rows, numbers, is_taken)
        return risk(mixed).clip(_MIN_RISK, 1 - _MIN_RISK)

    typical_risk = risk_with(np.zeros(input_count, bool))
    row_risk = risk_with(np.ones(input_count, bool))

    def steps(turn: np.ndarray) -> np.ndarray:
        """Each input's step, shape (inputs, rows), if input i is taken at ``turn[i]``."""
        between = [risk_with(turn < taken) for taken in range(1, input_count)]
        path = np.array([typical_risk, *between, row_risk])
        return np.diff(np.log(-np.log1p(-path)), axis=0)[turn]

    forward = np.arange(input_count)
    shapley = (steps(forward) + steps(forward[::-1])) / 2
    total = shapley.sum(axis=0)
    # The slope of the risk against the log cumulative hazard: the chord's, or else the tangent's.
    slope = (typical_risk - 1) * np.log1p(-typical_risk)
    np.divide(row_risk - typical_risk, total, out=slope, where=abs(total) > _MIN_DIFFERENCE)
    return np.column_stack([typical_risk, (shapley * slope).T])


def _mixed(
    rows: Covariates, typical: Covariates, numbers: InputNumbers, is_taken: np.ndarray
) -> Covariates:
    """The inputs in the mask ``is_taken`` from ``rows``, and the others from ``typical``."""
    takes_value, takes_code = is_taken[numbers.values], is_taken[numbers.codes][None]
    codes = sparse.csr_matrix(rows.codes.multiply(takes_code) + typical.codes.multiply(~takes_code))
    codes.eliminate_zeros()
    return Covariates(
        age=np.where(is_taken[numbers.age], rows.age, typical.age),
        male=np.where(is_taken[numbers.male], rows.male, typical.male),
        elapsed=np.where(is_taken[numbers.elapsed], rows.elapsed, typical.elapsed),
        values=np.where(takes_value, rows.values, typical.values),
        staleness=rows.staleness * takes_value[: rows.staleness.shape[1]],
        codes=codes,
    )
