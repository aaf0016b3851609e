"""TensorFlow Probability's distributions, imported where used: most predictions need none."""

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.survival.deep.likelihoods import LEAST_TIME

# isort: split
from tensorflow_probability import distributions as tfd


class Weibull(tfd.Weibull):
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


class StudentT(tfd.StudentT):
    """TFP's Student t without its guard for values beyond 1e19, which doubles a gradient's cost."""

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        df, half = self.df, (self.df + 1) / 2
        constant = tf.math.lgamma(half) - tf.math.lgamma(df / 2) - tf.math.log(np.pi * df) / 2
        squared = tf.square(x - self.loc) * (1 / (df * self.scale**2))
        return (constant - tf.math.log(self.scale)) - half * tf.math.log(1 + squared)
