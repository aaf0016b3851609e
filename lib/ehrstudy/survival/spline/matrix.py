"""A matrix of features whose rare flags stay sparse."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

RARE = 1 / 40  # of the rows: a flag that fewer have is quicker to multiply as a sparse column
_BATCH_ROWS = 16_384  # multiplied at a time, to bound the memory


@dataclass(frozen=True, eq=False)
class Matrix:
    """Shape (rows, features), held in two parts.

    Attributes:
        dense: The columns that are not ``is_sparse``, in order.
        rare: The others, before their ``centre`` is subtracted.
    """

    dense: np.ndarray
    rare: sparse.csr_matrix
    centre: np.ndarray
    is_sparse: np.ndarray

    @classmethod
    def of(cls, dense: np.ndarray) -> Self:
        """With no sparse columns."""
        nothing = sparse.csr_matrix((len(dense), 0), dtype=dense.dtype)
        return cls(dense, nothing, np.zeros(0, dense.dtype), np.zeros(dense.shape[1], bool))

    @classmethod
    def of_sparse(cls, matrix: sparse.csr_matrix) -> Self:
        """With only the columns that are mostly zero kept sparse."""
        is_sparse = matrix.getnnz(axis=0) < RARE * matrix.shape[0]
        centre = np.zeros(is_sparse.sum(), matrix.dtype)
        return cls(matrix[:, ~is_sparse].toarray(), matrix[:, is_sparse], centre, is_sparse)

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.is_sparse)

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, dense=self.dense[rows], rare=self.rare[rows])

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        if not self.centre.size:
            return self.dense @ weights
        of_rare = weights[self.is_sparse]
        return self.dense @ weights[~self.is_sparse] + self.rare @ of_rare - self.centre @ of_rare

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The transposed matrix times ``values`` of shape (rows, any)."""
        sums = np.empty((self.width, values.shape[1]), np.result_type(self.dense, values))
        sums[~self.is_sparse] = self.dense.T @ values
        sums[self.is_sparse] = self.rare.T @ values - np.outer(self.centre, values.sum(axis=0))
        return sums

    def means(self) -> np.ndarray:
        """The mean of each column."""
        means = np.empty(self.width, np.float32)
        means[~self.is_sparse] = self.dense.mean(axis=0, dtype=float)
        means[self.is_sparse] = np.ravel(self.rare.sum(axis=0)) / len(self) - self.centre
        return means

    def centred(self, centre: np.ndarray) -> Self:
        """Less a ``centre`` for each column. The dense part is changed in place."""
        self.dense[:] -= centre[~self.is_sparse]
        return replace(self, centre=self.centre + centre[self.is_sparse])

    def beside(self, *columns: np.ndarray) -> Self:
        """With further dense columns on the right."""
        dense = np.hstack([self.dense, *columns])
        is_sparse = np.pad(self.is_sparse, (0, dense.shape[1] - self.dense.shape[1]))
        return replace(self, dense=dense, is_sparse=is_sparse)

    def grouped(self, membership: sparse.csr_matrix) -> Self:
        """``membership`` (groups, rows) times the matrix, whose sparse part must not be centred."""
        return replace(self, dense=membership @ self.dense, rare=membership @ self.rare)

    def gram(self, weight: np.ndarray, further: np.ndarray) -> np.ndarray:
        """X' diag(``weight``) X, where X is the matrix `beside` some ``further`` columns."""
        width = self.dense.shape[1] + further.shape[1]
        of_dense, mixed = np.zeros((width, width)), np.zeros((len(self.centre), width))
        root = np.sqrt(weight).astype(self.dense.dtype)
        rare = sparse.diags(root) @ self.rare
        for begin in range(0, len(self), _BATCH_ROWS):
            rows = slice(begin, begin + _BATCH_ROWS)
            dense = np.hstack([self.dense[rows], further[rows]])
            dense *= root[rows, None]
            of_dense += dense.T @ dense
            if self.centre.size:
                mixed += rare[rows].T @ dense - np.outer(self.centre, root[rows] @ dense)
        if not self.centre.size:
            return of_dense
        crossed = np.outer(rare.T @ root - weight.sum() / 2 * self.centre, self.centre)
        of_rare = (rare.T @ rare).toarray() - crossed - crossed.T
        is_sparse = np.pad(self.is_sparse, (0, further.shape[1]))
        place = np.argsort(np.argsort(is_sparse, kind="stable"))
        return np.block([[of_dense, mixed.T], [mixed, of_rare]])[place][:, place]
