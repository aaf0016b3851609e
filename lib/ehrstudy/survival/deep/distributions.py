"""TensorFlow Probability's distributions, with two changes.

Functions import this module where they use it, because it is slow to load and most predictions do
not need it.
"""

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.survival.clock import LEAST_TIME

# isort: split
from tensorflow_probability import distributions as tfd


class Weibull(tfd.Weibull):
    """TFP's Weibull, whose log survival is otherwise log(1 - cdf) and so -inf in the tail.

    With shape k, the cumulative hazard is H(t) = (t / scale)^k and the hazard is k H(t) / t.
    """

    def _log_cumulative_hazard(self, time: tf.Tensor) -> tf.Tensor:
        return self.concentration * (tf.math.log(time) - tf.math.log(self.scale))

    def _log_survival_function(self, time: tf.Tensor) -> tf.Tensor:
        return -tf.exp(self._log_cumulative_hazard(time))

    def censored_log_prob(self, time: tf.Tensor, event: tf.Tensor) -> tf.Tensor:
        """The log density where ``event`` is true, and the log survival where it is not."""
        time = tf.maximum(time, LEAST_TIME)
        log_cumulative = self._log_cumulative_hazard(time)
        log_hazard = log_cumulative + tf.math.log(self.concentration / time)
        return tf.cast(event, tf.float32) * log_hazard - tf.exp(log_cumulative)


class StudentT(tfd.StudentT):
    """TFP's Student t without its guard for values beyond 1e19, which doubles a gradient's cost."""

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        """With d degrees of freedom and z = (x - loc) / scale, the density is

        Gamma((d + 1) / 2) / (Gamma(d / 2) sqrt(pi d) scale) (1 + z^2 / d)^(-(d + 1) / 2).
        """
        df = self.df
        power = (df + 1) / 2
        log_constant = tf.math.lgamma(power) - tf.math.lgamma(df / 2) - tf.math.log(np.pi * df) / 2
        squared = tf.square(x - self.loc) * (1 / (df * self.scale**2))
        return (log_constant - tf.math.log(self.scale)) - power * tf.math.log(1 + squared)
