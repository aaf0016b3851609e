"""The likelihood of each kind of observation, given the latents."""

from typing import NamedTuple

import numpy as np

from ehrstudy.backend import tf

DEGREES_OF_FREEDOM = 5.0  # tails heavy enough that one mistyped value does not drag the latents
LEAST_SCALE = 0.1  # of a measurement's typical spread: a yes-or-no item must not reach zero
_PADDED_LENGTHS = 256 * 2 ** np.arange(23, dtype=np.int32)  # every doubling that fits an int32


def quadrature(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite nodes and masses, for the mean of a function of a standard normal variable."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(points)
    return nodes.astype(np.float32), (masses / masses.sum()).astype(np.float32)


def measurement_log_prob(values: tf.Tensor, mode: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """The Student-t log density of each value."""
    from ehrstudy.survival.deep.distributions import StudentT

    return StudentT(DEGREES_OF_FREEDOM, mode, scale).log_prob(values)


class CodeTerms(NamedTuple):
    """All that the likelihood of a batch's codes needs from the code weights.

    For each code that is present: its ``row`` of the flattened batch, its ``weight`` in the
    likelihood, and its positive ``loadings``, whose last entry is the base rate. ``total`` is the
    weighted sum of the loadings of the whole vocabulary, shape (1 or units, 1, loadings).
    """

    row: tf.Tensor
    weight: tf.Tensor
    loadings: tf.Tensor
    total: tf.Tensor

    def padded(self) -> "CodeTerms":
        """With weightless codes added to reach one of a few lengths, since XLA compiles each."""
        count = tf.size(self.row)
        long_enough = tf.where(count <= _PADDED_LENGTHS, _PADDED_LENGTHS, _PADDED_LENGTHS[-1])
        extra = tf.reduce_min(long_enough) - count
        loadings = tf.pad(self.loadings, [[0, extra], [0, 0]], constant_values=1.0)
        row, weight = tf.pad(self.row, [[0, extra]]), tf.pad(self.weight, [[0, extra]])
        return CodeTerms(row, weight, loadings, self.total)


def code_log_prob(latents: tf.Tensor, codes: CodeTerms) -> tf.Tensor:
    """Each row's log probability of all codes, present or not, at the cost of those present.

    Code c is Bernoulli(1 - exp(-r)) with rate r = softplus(z) . loadings + base. An absent code
    adds -r, which is linear in the loadings, so all codes are first counted as absent in one
    product and each present one then adds log(1 - exp(-r)) + r. ``latents`` is
    (units, rows, loadings - 1).
    """
    activity = tf.concat([tf.nn.softplus(latents), tf.ones_like(latents[..., :1])], -1)
    flat = tf.reshape(activity, (-1, activity.shape[-1]))
    rate = tf.reduce_sum(tf.gather(flat, codes.row) * codes.loadings, -1)
    correction = codes.weight * (tf.math.log(-tf.math.expm1(-rate)) + rate)
    present = tf.math.unsorted_segment_sum(correction, codes.row, tf.shape(flat)[0])
    all_absent = -tf.reduce_sum(activity * codes.total, -1)
    return all_absent + tf.reshape(present, tf.shape(all_absent))
