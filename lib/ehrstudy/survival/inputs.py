"""What the model sees of some rows, and which rows it learns from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep.rows import Months
from ehrstudy.survival.config import Config

AGE_CENTRE, AGE_SPREAD = 55.0, 15.0  # years


class Seen(NamedTuple):
    """The covariates of n rows. No outcome is among them."""

    age: np.ndarray  # (n,) scaled
    male: np.ndarray  # (n,)
    elapsed: np.ndarray  # (n,) years since risk started
    values: np.ndarray  # (n, V) scaled; NaN if not measured
    staleness: np.ndarray  # (n, V) years since each was measured; no columns if all are new
    codes: sparse.csr_matrix  # (n, C)

    @classmethod
    def of(
        cls,
        months: Months,
        rows: np.ndarray,
        config: Config,
        names: tuple[Sequence[str], Sequence[str]],
        scale: np.ndarray | None = None,
    ) -> "Seen":
        """For a model of the named variables and codes. Other names and data types are left out.

        ``scale`` has a further centre and spread for each variable.
        """
        wanted = []
        for own, table in zip(names, (months.variables, months.codes), strict=True):
            left_out = set(table.name[~table.kind.isin(config.kinds)])
            wanted.append(["" if name in left_out else name for name in own])
        values, ages, codes = months.snapshot(rows, config.history, (wanted[0], wanted[1]))
        if scale is not None:
            values -= scale[0]
            values /= scale[1]
        ages = np.nan_to_num(ages, copy=False) if (ages > 0).any() else ages[:, :0].copy()
        age = np.nan_to_num((months.age[rows] - AGE_CENTRE) / AGE_SPREAD)
        return cls(age, months.male[rows], months.elapsed[rows], values, ages, codes)

    def at(self, rows: Any) -> "Seen":
        """Of some rows alone."""
        return Seen(*(part[rows] for part in self))

    def hiding(self, share: float, rng: np.random.Generator, codes: bool) -> "Seen":
        """With a random ``share`` of the values missing, and if asked of the ``codes`` too."""
        gone, present = rng.random(self.values.shape) < share, self.codes.copy()
        present.data *= rng.random(present.nnz) >= share * codes
        present.eliminate_zeros()
        staleness = self.staleness * ~gone[:, : self.staleness.shape[1]]
        values = np.where(gone, np.nan, self.values)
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


def chances(months: Months, rows: np.ndarray, config: Config) -> np.ndarray:
    """The share of the draws that each of ``rows`` gets."""
    patient = months.patient[rows]
    spread = 1 / np.diff(months.starts)[patient] if config.by_length else np.ones(len(rows))
    first, share = months.headline[patient] == rows, config.headline_share
    return (1 - share) * spread / spread.sum() + share * first / first.sum()


def worth(happened: np.ndarray) -> np.ndarray:
    """How much each row says of the hazards: each cause's events say as much as all the rest."""
    return 1 + happened @ (1 / (happened.mean(axis=0) + 1e-9))


def thinned(
    weight: np.ndarray, most: int, rng: np.random.Generator, worth: Any = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """At most about ``most`` positions, and weights with which they stand for all.

    Each is kept with a chance in proportion to its ``weight`` times its ``worth``, or surely.
    """
    chance, size = np.ones(len(weight)), weight * worth
    if len(weight) > most:
        sure = np.zeros(len(weight), bool)
        for _ in range(4):
            chance = np.minimum(1, size * (most - sure.sum()) / size[~sure].sum())
            sure = chance == 1
    kept = np.flatnonzero(rng.random(len(weight)) < chance)
    return kept, weight[kept] / chance[kept]


def code_weights(codes: pd.DataFrame, config: Config) -> np.ndarray:
    """Each code's weight in the likelihood. An empty vocabulary gets one code of weight zero."""
    vocabulary = codes.kind.map(codes.kind.value_counts()) if config.overdisperse else 1
    weights = (codes.kind.isin(config.kinds) / vocabulary).to_numpy(np.float32)
    return weights if len(weights) else np.zeros(1, np.float32)
