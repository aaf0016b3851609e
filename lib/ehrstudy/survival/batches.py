"""A batch of monthly rows, gathered inside the graph from the cohort's sparse arrays."""

from typing import NamedTuple

from ehrstudy.backend import tf
from ehrstudy.training.layers import Layers, Tensors


class Covariates(NamedTuple):
    """Arrays of shape (units, rows, variables), with age as the first variable.

    ``values`` are scaled and are zero where ``observed`` is zero. ``staleness`` is the years since
    each was measured. ``male`` is (units, rows, 1).
    """

    values: tf.Tensor
    observed: tf.Tensor
    staleness: tf.Tensor
    male: tf.Tensor

    def hiding(self, hidden: tf.Tensor) -> "Covariates":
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


def gather(data: Tensors, rows: tf.Tensor, variables: int) -> Covariates:
    """Age, sex and measurements of ``rows``, shape (units, rows), from ``inputs.arrays``.

    ``variables`` counts the measured variables. Nothing here reads an outcome.
    """
    flat = tf.reshape(rows, [-1])
    entry, first_cell = _entries(data, "value", flat, variables)
    cell = first_cell + tf.gather(data["variable"], entry)
    latest = tf.math.unsorted_segment_max(entry, cell, tf.size(flat) * variables)
    latest = tf.reshape(latest, (tf.shape(rows)[0], tf.shape(rows)[1], variables))
    observed = tf.cast(latest >= 0, tf.float32)
    latest = tf.maximum(latest, 0)
    age, male, month = (tf.gather(data[name], rows)[..., None] for name in ("age", "male", "month"))
    value, measured = tf.unstack(tf.gather(data["reading"], latest), axis=-1)
    staleness = (tf.cast(month, tf.float32) - measured) * (1 / 12)
    return Covariates(
        values=tf.concat([age, value * observed], -1),
        observed=tf.concat([tf.ones_like(age), observed], -1),
        staleness=tf.concat([tf.zeros_like(age), staleness * observed], -1),
        male=male,
    )


def gather_codes(data: Tensors, rows: tf.Tensor) -> Codes:
    """The medications and diagnoses of ``rows``, at a cost that follows their number."""
    entry, row = _entries(data, "code", tf.reshape(rows, [-1]))
    return Codes(tf.gather(data["code"], entry), row, tf.shape(rows))


def _entries(
    data: Tensors, name: str, rows: tf.Tensor, stride: int = 1
) -> tuple[tf.Tensor, tf.Tensor]:
    """The positions of the rows' entries in a long array, and the row of each times ``stride``."""
    begin, end = (tf.gather(data[f"{name}_{side}"], rows) for side in ("begin", "end"))
    # A second range, shifted by the row, is several times faster than ``value_rowids``.
    shift = tf.range(tf.size(rows)) * stride
    entry, shifted = (
        tf.ragged.range(begin + by, end + by, row_splits_dtype=tf.int32).values for by in (0, shift)
    )
    return entry, shifted - entry
