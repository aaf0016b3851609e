"""The likelihood of each kind of observation, given the latents."""

from typing import NamedTuple

import numpy as np

from ehrstudy.backend import distributions, tf

tfd = distributions()

DEGREES_OF_FREEDOM = 5.0
LEAST_SCALE = 0.1  # of a measurement's typical spread: a yes-or-no item must not reach zero
_LENGTHS = 256 * 2 ** np.arange(23, dtype=np.int32)
LEAST_TIME = 1e-6  # of the time scale: the Weibull density at zero is zero or infinite


def quadrature(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite nodes and masses, for the mean of a function of a standard normal variable."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(points)
    return nodes.astype(np.float32), (masses / masses.sum()).astype(np.float32)


class Weibull(tfd.Weibull):  # type: ignore[name-defined]
    """TFP's Weibull, whose log survival is otherwise log(1 - cdf) and so -inf in the tail."""

    def _log_hazard_so_far(self, time: tf.Tensor) -> tf.Tensor:
        return self.concentration * (tf.math.log(time) - tf.math.log(self.scale))

    def _log_survival_function(self, time: tf.Tensor) -> tf.Tensor:
        return -tf.exp(self._log_hazard_so_far(time))

    def censored_log_prob(self, time: tf.Tensor, event: tf.Tensor) -> tf.Tensor:
        """The log density where ``event`` is true, and the log survival where it is not."""
        time = tf.maximum(time, LEAST_TIME)
        so_far = self._log_hazard_so_far(time)
        log_hazard = so_far + tf.math.log(self.concentration / time)
        return tf.cast(event, tf.float32) * log_hazard - tf.exp(so_far)


class StudentT(tfd.StudentT):  # type: ignore[name-defined]
    """TFP's Student t without its guard for values beyond 1e19, which doubles a gradient's cost."""

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        df, half = self.df, (self.df + 1) / 2
        constant = tf.math.lgamma(half) - tf.math.lgamma(df / 2) - tf.math.log(np.pi * df) / 2
        squared = tf.square(x - self.loc) * (1 / (df * self.scale**2))
        return (constant - tf.math.log(self.scale)) - half * tf.math.log(1 + squared)


def measurement_log_prob(values: tf.Tensor, mode: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """The Student-t log density of each value."""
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
        extra = tf.reduce_min(tf.where(count <= _LENGTHS, _LENGTHS, _LENGTHS[-1])) - count
        loadings = tf.pad(self.loadings, [[0, extra], [0, 0]], constant_values=1.0)
        row, weight = (tf.pad(part, [[0, extra]]) for part in (self.row, self.weight))
        return CodeTerms(row, weight, loadings, self.total)


def code_log_prob(latents: tf.Tensor, codes: CodeTerms) -> tf.Tensor:
    """Each row's log probability of all codes, present or not, at the cost of those present.

    Code c is Bernoulli(1 - exp(-r)) with rate r = softplus(z) . loadings + base. An absent code
    adds -r, which is linear in the loadings, so all codes are first counted as absent in one
    product and the present ones are then corrected. ``latents`` is (units, rows, loadings - 1).
    """
    activity = tf.concat([tf.nn.softplus(latents), tf.ones_like(latents[..., :1])], -1)
    flat = tf.reshape(activity, (-1, activity.shape[-1]))
    rate = tf.reduce_sum(tf.gather(flat, codes.row) * codes.loadings, -1)
    correction = codes.weight * (tf.math.log(-tf.math.expm1(-rate)) + rate)
    present = tf.math.unsorted_segment_sum(correction, codes.row, tf.shape(flat)[0])
    all_absent = -tf.reduce_sum(activity * codes.total, -1)
    return all_absent + tf.reshape(present, tf.shape(all_absent))
