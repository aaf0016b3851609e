"""A batch of rows, gathered inside the graph from `Covariates.arrays`.

A batch's first two axes are (units, rows). A unit is what a private fit clips the gradient of: one
patient, with her rows. Without privacy, each unit is a single row.
"""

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
        keep = 1 - tf.cast(hidden, tf.float32)
        keep = tf.pad(keep, [[0, 0], [0, 0], [1, 0]], constant_values=1)  # age is never hidden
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
        return tf.gather(tf.reshape(table, (-1, table.shape[2])), self._positions(table))

    def indicators(self, count: int | tf.Tensor) -> tf.Tensor:
        """Which of the first ``count`` codes each row has, shape (units, rows, count)."""
        units, rows = self.shape[0], self.shape[1]
        cell = tf.where(self.code < count, self.row * count + self.code, -1)  # -1 is left out
        ones = tf.ones_like(cell, tf.float32)
        flat = tf.math.unsorted_segment_sum(ones, cell, units * rows * count)
        return tf.reshape(flat, (units, rows, count))

    def sums(self, layers: Layers, name: str) -> tf.Tensor:
        """The product of each row's code indicators with a weight, shape (units, rows, width)."""
        table, units, rows = layers.shared(name), self.shape[0], self.shape[1]
        flat = tf.reshape(table, (-1, table.shape[2]))
        cells = tf.cast(tf.stack([self.row, self._positions(table)], 1), tf.int64)
        shape = tf.cast(tf.stack([units * rows, tf.shape(flat)[0]]), tf.int64)
        present = tf.SparseTensor(cells, tf.ones_like(self.row, tf.float32), shape)
        return tf.reshape(
            tf.sparse.sparse_dense_matmul(present, flat), (units, rows, flat.shape[1])
        )

    def _positions(self, table: tf.Tensor) -> tf.Tensor:
        """Where each code is in the flattened table, of which a private fit has a copy a unit."""
        if table.shape[0] == 1:
            return self.code
        unit = self.row // self.shape[1]
        return unit * table.shape[1] + self.code


def gather(data: Tensors, rows: tf.Tensor) -> tuple[Batch, Codes]:
    """The covariates of ``rows``, shape (units, rows). The codes cost as much as are present."""
    age, male = tf.split(tf.gather(data["demographics"], rows), [1, 1], -1)
    values = tf.concat([age, tf.gather(data["measured"], rows)], -1)
    observed = tf.math.is_finite(values)
    if "staleness" in data:
        staleness = tf.concat([tf.zeros_like(age), tf.gather(data["staleness"], rows)], -1)
    else:
        staleness = tf.zeros_like(values)
    batch = Batch(tf.where(observed, values, 0.0), tf.cast(observed, tf.float32), staleness, male)
    return batch, _gather_codes(data, rows)


def _gather_codes(data: Tensors, rows: tf.Tensor) -> Codes:
    flat_rows = tf.reshape(rows, [-1])
    begin, end = tf.gather(data["code_begin"], flat_rows), tf.gather(data["code_end"], flat_rows)
    entries = _joined_ranges(begin, end)
    # Each range is shifted by its own number, so the difference says which row an entry is of.
    # That is several times faster than ``value_rowids``.
    shift = tf.range(tf.size(flat_rows))
    row_of_entry = _joined_ranges(begin + shift, end + shift) - entries
    return Codes(tf.gather(data["code"], entries), row_of_entry, tf.shape(rows))


def _joined_ranges(begin: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
    """The ranges from each ``begin`` to its ``end``, one after another."""
    return tf.raw_ops.RaggedRange(starts=begin, limits=end, deltas=1).rt_dense_values
