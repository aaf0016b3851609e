"""A batch of rows, gathered inside the graph from `Seen.arrays`."""

from typing import NamedTuple

from ehrstudy.backend import tf
from ehrstudy.training.layers import Layers, Tensors


class Batch(NamedTuple):
    """Arrays of shape (units, rows, variables), with age as the first variable.

    ``values`` are scaled and are zero where ``observed`` is zero. ``staleness`` is the years since
    each was measured. ``male`` is (units, rows, 1).
    """

    values: tf.Tensor
    observed: tf.Tensor
    staleness: tf.Tensor
    male: tf.Tensor

    def hiding(self, hidden: tf.Tensor) -> "Batch":
        """Without the measurements that ``hidden``, shape (units, rows, variables - 1), marks."""
        keep = tf.pad(1 - tf.cast(hidden, tf.float32), [[0, 0], [0, 0], [1, 0]], constant_values=1)
        return self._replace(
            values=self.values * keep,
            observed=self.observed * keep,
            staleness=self.staleness * keep,
        )


class Codes(NamedTuple):
    """Each ``code`` that is present, and its ``row`` once the batch's ``shape`` is flattened."""

    code: tf.Tensor
    row: tf.Tensor
    shape: tf.Tensor

    def hiding(self, hidden: tf.Tensor) -> "Codes":
        """Without the codes that ``hidden``, shape (codes present,), marks."""
        kept = tf.where(~hidden)[:, 0]
        return Codes(tf.gather(self.code, kept), tf.gather(self.row, kept), self.shape)

    def rows_of(self, table: tf.Tensor) -> tf.Tensor:
        """For each code that is present, its row of a (1 or units, vocabulary, width) table."""
        return tf.gather(tf.reshape(table, (-1, table.shape[2])), self._places(table))

    def indicators(self, count: int) -> tf.Tensor:
        """Which of the first ``count`` codes each row has, shape (units, rows, count)."""
        units, rows = self.shape[0], self.shape[1]
        cell = tf.where(self.code < count, self.row * count + self.code, -1)
        found = tf.math.unsorted_segment_sum(
            tf.ones_like(cell, tf.float32), cell, units * rows * count
        )
        return tf.reshape(found, (units, rows, count))

    def sums(self, layers: Layers, name: str) -> tf.Tensor:
        """The product of each row's code indicators with a weight, shape (units, rows, width)."""
        table, units, rows = layers.shared(name), self.shape[0], self.shape[1]
        flat = tf.reshape(table, (-1, table.shape[2]))
        cells = tf.cast(tf.stack([self.row, self._places(table)], 1), tf.int64)
        shape = tf.cast(tf.stack([units * rows, tf.shape(flat)[0]]), tf.int64)
        present = tf.SparseTensor(cells, tf.ones_like(self.row, tf.float32), shape)
        return tf.reshape(
            tf.sparse.sparse_dense_matmul(present, flat), (units, rows, flat.shape[1])
        )

    def _places(self, table: tf.Tensor) -> tf.Tensor:
        """Where each code is in the flattened table, of which a private fit has a copy a unit."""
        if table.shape[0] == 1:
            return self.code
        return self.row // self.shape[1] * table.shape[1] + self.code


def gather(data: Tensors, rows: tf.Tensor) -> tuple[Batch, Codes]:
    """The covariates of ``rows``, shape (units, rows). The codes cost as much as are present."""
    age, male = tf.split(tf.gather(data["demographics"], rows), 2, -1)
    values = tf.concat([age, tf.gather(data["measured"], rows)], -1)
    observed, staleness = tf.math.is_finite(values), tf.zeros_like(values)
    if "staleness" in data:
        staleness = tf.concat([tf.zeros_like(age), tf.gather(data["staleness"], rows)], -1)
    x = Batch(tf.where(observed, values, 0.0), tf.cast(observed, tf.float32), staleness, male)

    flat = tf.reshape(rows, [-1])
    begin, end = (tf.gather(data[f"code_{side}"], flat) for side in ("begin", "end"))
    # A second range, shifted by the row, is several times faster than ``value_rowids``.
    entry, shifted = (
        tf.raw_ops.RaggedRange(starts=begin + by, limits=end + by, deltas=1)[1]
        for by in (0, tf.range(tf.size(flat)))
    )
    return x, Codes(tf.gather(data["code"], entry), shifted - entry, tf.shape(rows))
