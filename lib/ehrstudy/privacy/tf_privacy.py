"""The one module of the library that imports TensorFlow Privacy.

Its Gaussian query draws from TensorFlow's global seed. The subclass here takes its standard
normal draws from the caller, so that each fit owns its noise.
"""

from typing import Any

import dp_accounting

from ehrstudy.backend import tf

# isort: split
import tensorflow_privacy

_ADAPTATION_RATE = 0.2  # as Andrew et al. (2021) recommend


class _OwnedNoiseQuery(tensorflow_privacy.GaussianSumQuery):
    def __init__(self, clip: Any, deviation: Any, draws: Any) -> None:
        super().__init__(clip, deviation)
        self._draws = draws

    def get_noised_result(self, sample_state: Any, global_state: Any) -> tuple[Any, Any, Any]:
        def add_noise(value: tf.Tensor, draw: tf.Tensor) -> tf.Tensor:
            deviation = tf.cast(global_state.stddev, value.dtype)
            return value + deviation * tf.reshape(draw, value.shape)

        noisy = tf.nest.map_structure(add_noise, sample_state, self._draws)
        multiplier = global_state.stddev / global_state.l2_norm_clip
        return noisy, global_state, dp_accounting.GaussianDpEvent(multiplier)


def noisy_sum(total: Any, clip: Any, noise: Any, draws: Any) -> tuple[Any, Any]:
    """A sum of records clipped to norm `clip`, plus `noise * clip * draws`, and its DpEvent."""
    query = _OwnedNoiseQuery(clip, noise * clip, draws)
    result, _, event = query.get_noised_result(total, query.initial_global_state())
    return result, event


def adapted_clip(clip: Any, votes: Any, quantile: Any, noise: Any, batch: Any, draw: Any) -> Any:
    """The next clip norm, moved toward a quantile of the gradient norms by a noisy vote.

    Each patient in the batch votes 1/2 if unclipped and -1/2 otherwise.
    """

    class Estimator(tensorflow_privacy.QuantileEstimatorQuery):
        def _construct_below_estimate_query(self, deviation: Any, denominator: Any) -> Any:
            votes_query = _OwnedNoiseQuery(0.5, deviation, draw)
            return tensorflow_privacy.NormalizedQuery(votes_query, denominator)

    query = Estimator(clip, quantile, _ADAPTATION_RATE, noise / 2, batch, geometric_update=True)
    return query.get_noised_result(votes, query.initial_global_state())[0]
