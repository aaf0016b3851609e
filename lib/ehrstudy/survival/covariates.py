"""Some rows of a design, laid out as the network and the spline regression read them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ehrprep.cohorts.design import Design
from ehrstudy.survival.config import KINDS, Config

AGE_CENTRE = 55.0  # years; fixed, so that a private fit spends nothing on it
AGE_SPREAD = 15.0  # years; likewise


class Covariates(NamedTuple):
    """The covariates of n rows. No outcome is among them.

    Attributes:
        age, male: (n,) the scaled age, and 1 for a man. Constant if the design has neither.
        elapsed: (n,) years since risk started.
        values: (n, V) scaled; NaN if not measured.
        staleness: (n, V) years since each was measured. It has no columns if all are new.
        codes: (n, C).
    """

    age: np.ndarray
    male: np.ndarray
    elapsed: np.ndarray
    values: np.ndarray
    staleness: np.ndarray
    codes: sparse.csr_matrix

    @classmethod
    def of(cls, design: Design, rows: np.ndarray, config: Config) -> "Covariates":
        """The numbered rows, without the data types that are not among the ``config``'s kinds."""
        values, ages, codes = design.inputs(rows, config.history)
        if left_out := set(KINDS) - set(config.kinds):
            variable_kinds, code_kinds = design.kinds
            drops_variable = np.array([kind in left_out for kind in variable_kinds], bool)
            drops_code = np.array([kind in left_out for kind in code_kinds], bool)
            values[:, drops_variable] = np.nan
            ages[:, drops_variable[: ages.shape[1]]] = np.nan
            codes.data[drops_code[codes.indices]] = 0
            codes.eliminate_zeros()
        staleness = np.nan_to_num(ages, copy=False) if (ages > 0).any() else ages[:, :0].copy()
        age, male = age_and_sex(design, rows, unknown_age=AGE_CENTRE)
        scaled_age = (age - AGE_CENTRE) / AGE_SPREAD
        return cls(scaled_age, male, design.elapsed[rows], values, staleness, codes)

    def at(self, rows: Any) -> "Covariates":
        """The covariates of some of the rows."""
        return Covariates(*(part[rows] for part in self))

    def mean_values(self, weight: np.ndarray) -> np.ndarray:
        """Each variable's weighted mean, or zero if no row has it."""
        having = weight @ np.isfinite(self.values)
        return (weight @ np.nan_to_num(self.values) / np.maximum(having, 1e-9)).astype(np.float32)

    def hiding(self, share: float, rng: np.random.Generator, codes: bool) -> "Covariates":
        """With a random ``share`` of the values missing, and if asked of the ``codes`` too."""
        hidden, present = rng.random(self.values.shape) < share, self.codes.copy()
        present.data *= rng.random(present.nnz) >= (share if codes else 0)
        present.eliminate_zeros()
        staleness = self.staleness * ~hidden[:, : self.staleness.shape[1]]
        values = np.where(hidden, np.nan, self.values)
        return self._replace(values=values, staleness=staleness, codes=present)

    def arrays(self) -> dict[str, np.ndarray]:
        """What the graph gathers from. Row i has the codes ``code[code_begin[i]:code_end[i]]``."""
        ends = self.codes.indptr.astype(np.int32)
        return {
            "demographics": np.column_stack([self.age, self.male]),
            "measured": self.values,
            **({"staleness": self.staleness} if self.staleness.size else {}),
            "code": self.codes.indices.astype(np.int32, copy=False),
            "code_begin": ends[:-1],
            "code_end": ends[1:],
        }


def age_and_sex(
    design: Design, rows: np.ndarray, unknown_age: float
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' age in years, and 1 for a man.

    Every survival model has weights for both. Where the design does not single them out they are
    constants, from which nothing is learned.
    """
    if design.age is None or design.male is None:
        return np.full(len(rows), unknown_age, np.float32), np.full(len(rows), 0.5, np.float32)
    return design.age[rows], design.male[rows]
