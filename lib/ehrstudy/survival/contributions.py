"""Each input's part in the difference between a patient's risk and a typical patient's."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ehrstudy.survival.covariates import Covariates


class Owners(NamedTuple):
    """The number of the input that each part of a `Covariates` belongs to."""

    age: np.ndarray
    male: np.ndarray
    elapsed: np.ndarray
    values: np.ndarray
    codes: np.ndarray


def shares(
    risk: Callable[[Covariates], np.ndarray], seen: Covariates, typical: Covariates, owners: Owners
) -> np.ndarray:
    """Shape (rows, 1 + inputs): the risk of the one ``typical`` row, and what each input adds.

    The typical patient is turned into each row an input at a time, in one order and then in the
    reverse. The mean step in the log of the cumulative hazard is the input's Shapley value wherever
    inputs act alone or in pairs. The steps are then scaled so that a row sums to its risk.
    """
    count, usual = 1 + np.hstack(owners).max(), typical.at(np.zeros(len(seen.age), int))

    def mixed(own: np.ndarray) -> np.ndarray:
        parts = [np.where(own[owner], *pair) for owner, *pair in zip(owners[:4], seen, usual)]  # noqa: B905
        staleness = seen.staleness * own[owners.values[: seen.staleness.shape[1]]]
        taken = own[owners.codes]
        codes = seen.codes.multiply(taken[None]) + usual.codes.multiply(~taken[None])
        codes = sparse.csr_matrix(codes)
        codes.eliminate_zeros()
        return risk(Covariates(*parts, staleness, codes)).clip(1e-12, 1 - 1e-12)  # type: ignore

    def steps(order: np.ndarray) -> np.ndarray:
        path = [first, *(mixed(order < taken) for taken in range(1, count)), last]
        return np.diff(np.log(-np.log1p(-np.array(path))), axis=0)[order]

    first, last = mixed(np.zeros(count, bool)), mixed(np.ones(count, bool))
    found = (steps(np.arange(count)) + steps(np.arange(count)[::-1])) / 2
    total, flat = found.sum(axis=0), (first - 1) * np.log1p(-first)
    found *= np.divide(last - first, total, out=flat, where=abs(total) > 1e-6)
    return np.column_stack([first, found.T])
