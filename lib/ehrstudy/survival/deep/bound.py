"""Deep Survival Analysis as a loss for the shared training loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.survival.config import Config
from ehrstudy.survival.deep import batches, encoder, generative
from ehrstudy.survival.deep.generative import Outcome, Posterior
from ehrstudy.training import Layers, Model, Weights
from ehrstudy.training.layers import Tensors

_SIZES = ("latents", "depth", "upper_latents", "code_latents", "encoder", "local_steps")
_GRAPH_FIELDS = (*_SIZES, "shape", "learn_shape", "anchored", "members")
_NUMBERS = ("survival_weight", "death_weight", "covariate_gain", "hide")
_DECAYS = ("linear_decay", "hidden_decay")
_PREDICTION_STEPS = 30  # prediction can afford a closer optimum than each step of training


@dataclass(frozen=True)
class Bound(Model):
    """The negative ELBO of rows that have ``variables`` measured variables and ``codes`` codes."""

    config: Config
    variables: int
    codes: int

    @classmethod
    def of(cls, config: Config, variables: int, codes: int) -> "Bound":
        """A model that keeps only the settings that shape its graph, so others share the graph."""
        shaping = Config(**{name: getattr(config, name) for name in _GRAPH_FIELDS})
        return cls(shaping, variables, max(codes, 1))

    @property
    def chunk(self) -> int:
        return 2048

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        sizes = (self.config, self.variables, self.codes, rng)
        of_encoder = {} if self.config.encoder is None else encoder.encoder_weights(*sizes)
        return generative.initial_weights(*sizes) | of_encoder

    def loss(self, layers: Layers, data: Tensors, rows: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Its gradient is that of the weighted ELBO, with each weight's rescaled by a constant.

        Multiplying the survival term by w would leave the covariates' weights with a vanishing
        share of a clipped gradient. Instead, what the covariates' term passes back to the latents
        that drive the hazard is divided by w. The optimum is the same.
        """
        config, gain = self.config, data["covariate_gain"]
        first, second, third = tf.unstack(tf.random.experimental.stateless_split(seed, 3))
        x, present = batches.gather(data, rows)
        codes = generative.code_terms(layers, data, present)
        time, happened = tf.gather(data["time"], rows), tf.gather(data["happened"], rows)
        outcome = Outcome(time[..., None], happened, tf.stack([1.0, data["death_weight"]]))
        if config.encoder is None:
            noise = tf.random.stateless_normal((config.local_steps, sum(config.widths)), first)
            weighted = outcome._replace(weights=data["survival_weight"] * outcome.weights)
            parts = [encoder.optimise(config, layers, x, codes, noise, weighted)]
        else:
            chance = tf.random.stateless_uniform(tf.shape(x.values), first)
            rate = chance[..., :1]
            shown = x.hiding(chance[..., 1:] < data["hide"] * rate)
            rate = data["hide_codes"] * tf.gather(tf.reshape(rate, [-1]), present.row)
            named = present.hiding(tf.random.stateless_uniform(tf.shape(rate), third) < rate)
            parts = encoder.encode(config, layers, data, shown, named)

        risk, share = parts[0].pooled(config.members), 1 / (data["survival_weight"] * gain)
        damped = Posterior(*(part * share + tf.stop_gradient(part * (1 - share)) for part in risk))
        q = Posterior.joined([damped, *parts[1:]])
        noise = tf.random.stateless_normal(tf.shape(q.mean), second)
        covariates = generative.covariate_bound(config, layers, q, noise, x, codes)
        if config.members == 1:
            return -generative.failure_bound(config, layers, risk, outcome) - gain * covariates
        # Each member leaves out the outcomes of its own share of the patients.
        each = outcome._replace(time=outcome.time[:, :1], happened=happened[:, :1])
        failure = generative.failure_bound(config, layers, parts[0].stacked(config.members), each)
        learning = tf.one_hot(tf.gather(data["member"], rows[:, 0]), config.members, 0.0, 1.0)
        return -tf.reduce_sum(learning * failure, 1, keepdims=True) - gain * covariates

    def ridge(self, name: str, data: Mapping[str, Any]) -> float:
        """Standard normal priors, spread over the rows, and the decay of the risk encoder."""
        if name in ("risk", "risk.codes"):
            return data["linear_decay"] / data["patients"]
        if name in ("risk.hidden", "risk.hidden.codes", "risk.output"):
            return data["hidden_decay"] / data["patients"]
        return data["covariate_gain"] / data["rows"]

    def posterior(self, layers: Layers, data: Tensors, rows: np.ndarray) -> list[Posterior]:
        """The posterior of ``rows`` given their covariates alone, in the encoder's parts."""
        x, present = batches.gather(data, rows)
        if self.config.encoder is not None:
            return encoder.encode(self.config, layers, data, x, present)
        # Fixed antithetic draws make a prediction repeatable.
        half = (_PREDICTION_STEPS // 2, sum(self.config.widths))
        draws = np.random.default_rng(0).standard_normal(half, np.float32)
        noise = np.hstack([draws, -draws]).reshape(_PREDICTION_STEPS, -1)
        codes = generative.code_terms(layers, data, present)
        return [encoder.optimise(self.config, layers, x, codes, noise)]


def settings(
    config: Config, patients: float, rows: float, hide_codes: bool = False
) -> dict[str, float]:
    """The numbers that the loss and the penalty read from ``data``.

    ``hide_codes`` is for a table's levels. On records an absent code is no gap.
    """
    numbers = {name: getattr(config, name) for name in (*_NUMBERS, *_DECAYS)}
    numbers |= {"patients": patients, "rows": rows, "hide_codes": config.hide * hide_codes}
    return {name: float(value) for name, value in numbers.items()}
