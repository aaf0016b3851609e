"""How the predictors go together: one noisy sum of the products of their features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ehrstudy.privacy import shares
from ehrstudy.privacy.sums import Sums
from ehrstudy.synthesis.columns import Column

_CELLS = 2**22  # of the patients' records that are in memory at once
_SIMULATED = 4096  # rows, from which a clip norm is chosen
_CLIPPED = 0.3  # the share of such rows that are clipped
_CURVES_BELOW = (0.02, 0.008)  # the noise in a correlation, for quadratic and for cubic features
_MOST_FEATURES = 600  # past which no column gets more than it must


@dataclass(frozen=True, eq=False)
class Features:
    """Each column's sufficient statistics, side by side.

    Attributes:
        tables: For each column, its features in each of its bins.
        owner: The column of each feature.
    """

    tables: list[np.ndarray]
    owner: np.ndarray

    @classmethod
    def of(cls, columns: list[Column], degree: int = 1) -> Self:
        """Indicators of levels, and polynomials of this ``degree`` in the ranks of numbers."""
        tables = [column.features(degree) for column in columns]
        return cls(tables, np.repeat(np.arange(len(tables)), [it.shape[1] for it in tables]))

    def at(self, bins: np.ndarray) -> np.ndarray:
        """The features of rows, whose ``bins`` have the shape (columns, rows)."""
        return np.hstack([table[of] for table, of in zip(self.tables, bins, strict=True)])

    @property
    def pairs(self) -> np.ndarray:
        """A mask of the pairs of features that belong to different columns, each pair once."""
        return self.owner[:, None] < self.owner

    def product_norms(self, values: np.ndarray) -> np.ndarray:
        """For each row of ``values``, the length of its products over the `pairs`."""
        squares = values**2 @ (self.owner[:, None] == np.arange(len(self.tables)))
        return np.sqrt((squares.sum(axis=1) ** 2 - (squares**2).sum(axis=1)).clip(1e-12) / 2)


@dataclass(frozen=True, eq=False)
class Moments:
    """The noisy ``mean`` product of each pair of features, and the ``noise`` in each.

    A patient's products were first scaled down to the norm ``clip``.
    """

    features: Features
    mean: np.ndarray
    noise: float
    clip: float
    degree: int

    @classmethod
    def measure(
        cls,
        columns: list[Column],
        bins: np.ndarray,
        size: float,
        sums: Sums,
        rng: np.random.Generator,
    ) -> Self:
        """From the patients' ``bins``, with curves in the numbers as far as the noise allows."""
        share = shares.SYNTHETIC_PAIRS
        independent = np.array(
            [rng.choice(len(it.shares), _SIMULATED, p=it.shares) for it in columns]
        )

        def clip_for(features: Features) -> float:
            norms = features.product_norms(features.at(independent))
            return max(float(np.quantile(norms, 1 - _CLIPPED)), 0.5)

        linear = Features.of(columns)
        noise = clip_for(linear) * sums.noise(share) / size
        degree = 1 + sum(noise < most for most in _CURVES_BELOW)
        degree = degree if len(linear.owner) * degree < _MOST_FEATURES else 1
        features = Features.of(columns, degree)
        clip, (first, second) = clip_for(features), features.pairs.nonzero()
        mean = np.zeros(features.pairs.shape)
        if not len(first):
            return cls(features, mean, 1.0, clip, degree)

        sampled, chosen = sums.sample(4 * len(features.owner))
        size, bins = size * sampled.size / sums.size, bins[:, chosen]
        values = (features.at(bins[:, rows]) for rows in pieces(bins.shape[1], len(first)))
        products = (each[:, first] * each[:, second] for each in values)
        total, noise = sampled.total("products of pairs of predictors", products, clip, share)
        mean[first, second] = total / size
        return cls(features, mean, noise / size, clip, degree)

    def lost_to_clipping(self, bins: np.ndarray) -> np.ndarray:
        """How much clipping takes off the mean products of rows with these ``bins``."""
        values = self.features.at(bins)
        lost = 1 - np.minimum(1, self.clip / self.features.product_norms(values))
        return (values.T * lost) @ values / len(values) * self.features.pairs


def pieces(rows: int, width: int) -> Iterator[slice]:
    """Slices of so many ``rows``, each of which fits in memory at this ``width``."""
    step = max(_CELLS // width, 1)
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))
