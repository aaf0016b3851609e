"""Deep Survival Analysis as a loss for the shared training loop."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.survival.config import Config
from ehrstudy.survival.deep import batches, encoder, generative
from ehrstudy.survival.deep.batches import Batch, Codes
from ehrstudy.survival.deep.generative import CensoredTimes, Posterior
from ehrstudy.training import Layers, Model, Weights
from ehrstudy.training.layers import Tensors

_GRAPH_FIELDS = (
    "latents",
    "depth",
    "upper_latents",
    "code_latents",
    "encoder",
    "local_steps",
    "shape",
    "learn_shape",
    "anchored",
    "members",
)
"""The fields of a `Config` that shape the graph. Changing one costs a new trace."""
_DATA_FIELDS = (
    "survival_weight",
    "death_weight",
    "covariate_gain",
    "hide",
    "linear_decay",
    "hidden_decay",
)
"""Those that reach the graph as data, so that fits which differ in them share it."""
_PREDICTION_STEPS = 30  # prediction can afford a closer optimum than each step of training


@dataclass(frozen=True)
class Bound(Model):
    """The negative ELBO of rows that have ``variables`` measured variables and ``codes`` codes."""

    config: Config
    variables: int = field(compare=False)
    codes: int = field(compare=False)

    @classmethod
    def of(cls, config: Config, variables: int, codes: int) -> "Bound":
        """A model that keeps only the settings that shape its graph, so others share the graph."""
        shaping = Config(**{name: getattr(config, name) for name in _GRAPH_FIELDS})
        return cls(shaping, variables, max(codes, 1))

    @property
    def chunk(self) -> int:
        return 2048

    def open_axis(self, name: str) -> int | None:
        if self.config.encoder is None:  # XLA then compiles each row's optimisation for its widths
            return None
        if name == "values":
            return 1
        part, _, kind = name.partition(".")
        reads_inputs = kind in ("", "codes", "hidden", "hidden.codes")
        return (
            0
            if part in ("values", "codes") or (part in ("risk", "rest") and reads_inputs)
            else None
        )

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        sizes = (self.config, self.variables, self.codes)
        of_encoder = {}
        if self.config.encoder is not None:
            of_encoder = encoder.encoder_weights(*sizes, rng)
        return generative.initial_weights(*sizes, rng) | of_encoder

    def loss(self, layers: Layers, data: Tensors, rows: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Minus (the failure bound + gain times the covariate bound), for each row.

        The objective is w times the failure bound plus the covariate bound, for a survival weight
        w. But multiplying by w would leave the covariates' weights with a vanishing share of a
        clipped gradient. Instead, what the covariate bound passes back to the latents that drive
        the hazard is divided by w. Each weight's gradient is then the objective's times a constant,
        so the optimum is the same.
        """
        config, gain = self.config, data["covariate_gain"]
        seeds = tf.random.experimental.stateless_split(seed, 3)
        posterior_seed, latent_seed, code_seed = tf.unstack(seeds)
        x, present = batches.gather(data, rows)
        codes = generative.code_terms(layers, data, present)
        time, happened = tf.gather(data["time"], rows), tf.gather(data["happened"], rows)
        times = CensoredTimes(time[..., None], happened, tf.stack([1.0, data["death_weight"]]))
        if config.encoder is None:
            shape = config.local_steps, sum(config.widths)
            noise = tf.random.stateless_normal(shape, posterior_seed)
            weighted = times._replace(weights=data["survival_weight"] * times.weights)
            parts = [encoder.optimise(config, layers, x, codes, noise, weighted)]
        else:
            shown = _partly_hidden(data, x, present, posterior_seed, code_seed)
            parts = encoder.encode(config, layers, data, *shown)

        risk = parts[0].pooled(config.members)
        damping = 1 / (data["survival_weight"] * gain)
        damped = Posterior(*(_scale_gradient(side, damping) for side in risk))
        q = Posterior.joined([damped, *parts[1:]])
        noise = tf.random.stateless_normal(tf.shape(q.mean), latent_seed)
        of_covariates = generative.covariate_bound(config, layers, q, noise, x, codes)
        if config.members == 1:
            of_times = generative.failure_bound(config, layers, risk, times)
        else:
            left_out_by = tf.gather(data["member"], rows[:, 0])
            of_times = self._ensemble_bound(layers, parts[0], times, left_out_by)
        return -of_times - gain * of_covariates

    def _ensemble_bound(
        self, layers: Layers, risk: Posterior, times: CensoredTimes, left_out_by: tf.Tensor
    ) -> tf.Tensor:
        """The sum of the ensemble members' failure bounds, but for the one that leaves a row out.

        Only a fit without privacy has several members, so each unit is one row.
        """
        members = self.config.members
        times = times._replace(time=times.time[:, :1], happened=times.happened[:, :1])
        by_member = generative.failure_bound(self.config, layers, risk.stacked(members), times)
        is_learning = tf.one_hot(left_out_by, members, on_value=0.0, off_value=1.0)
        return tf.reduce_sum(is_learning * by_member, 1, keepdims=True)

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


def _partly_hidden(
    data: Tensors, x: Batch, present: Codes, value_seed: tf.Tensor, code_seed: tf.Tensor
) -> tuple[Batch, Codes]:
    """Input dropout, at a rate for each row that is uniform from 0 to ``hide``."""
    uniform = tf.random.stateless_uniform(tf.shape(x.values), value_seed)
    of_row, of_values = uniform[..., :1], uniform[..., 1:]  # age is never hidden, so needs no draw
    shown = x.hiding(of_values < data["hide"] * of_row)
    code_rate = data["hide_codes"] * tf.gather(tf.reshape(of_row, [-1]), present.row)
    of_codes = tf.random.stateless_uniform(tf.shape(code_rate), code_seed)
    return shown, present.hiding(of_codes < code_rate)


def _scale_gradient(value: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """The same value, whose gradient is multiplied by ``factor``."""
    return value * factor + tf.stop_gradient(value * (1 - factor))


def settings(
    config: Config, patients: float, rows: float, hide_codes: bool = False
) -> dict[str, float]:
    """The numbers that the loss and the penalty read from ``data``.

    ``hide_codes`` is for a table's levels. On records an absent code is not a missing value.
    """
    numbers = {name: getattr(config, name) for name in _DATA_FIELDS}
    numbers |= {"patients": patients, "rows": rows, "hide_codes": config.hide if hide_codes else 0}
    return {name: float(value) for name, value in numbers.items()}
