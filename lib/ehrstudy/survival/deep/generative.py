"""The generative model of Ranganath et al. (2016), and its evidence lower bound (ELBO).

The latents form a deep exponential family (DEF). The top layer is standard normal. Each layer below
is normal, with a mean and a variance that are perceptrons of the layer above. Given the lowest
layer z, the measurements, the sex, the codes and the time to each cause are independent. For a
posterior q, a row's ELBO is

    E_q log p(covariates | z) - KL(q || DEF)  +  E_q log p(censored times | z),

which is `covariate_bound` plus `failure_bound`.
"""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.survival.config import Config
from ehrstudy.survival.deep import likelihoods
from ehrstudy.survival.deep.batches import Batch, Codes
from ehrstudy.survival.deep.likelihoods import CodeTerms
from ehrstudy.training import Layers, Weights, glorot
from ehrstudy.training.layers import Tensors, lengths

if TYPE_CHECKING:
    from ehrstudy.survival.deep.distributions import Weibull

ANCHORS = np.array([[1.0, 1.0], [0.5, 0.0], [0.0, 0.5]], np.float32)
"""How the first latents enter the log hazards of the event and of other deaths."""

USUAL_LOG_HAZARD = -3.0  # a risk of 5% within one time scale, as a starting point
_LOG_HAZARD_LIMITS = (-20, 10)  # so that the loss and its gradient stay finite in float32
_MIN_WEIBULL_SCALE = 1e-3  # in time scales, for the same reason
_MIN_VARIANCE = 1e-4  # of a latent given the layer above, so that the divergence stays finite
_NODES, _MASSES = likelihoods.quadrature(5)  # exact for polynomials up to degree 9


class Posterior(NamedTuple):
    """Independent normals for every latent, shape (units, rows, latents), lowest layer first."""

    mean: tf.Tensor
    scale: tf.Tensor

    @classmethod
    def joined(cls, parts: list["Posterior"]) -> "Posterior":
        """The latents of ``parts`` side by side."""
        return cls(*(tf.concat(list(side), -1) for side in zip(*parts, strict=True)))

    def pooled(self, members: int) -> "Posterior":
        """The mean over ensemble ``members`` whose latents lie side by side."""
        if members == 1:
            return self
        return Posterior(*(tf.add_n(tf.split(part, members, -1)) / members for part in self))

    def stacked(self, members: int) -> "Posterior":
        """Each of those ``members`` as a row of its own."""
        if members == 1:
            return self
        shape = tf.shape(self.mean)[0], -1, self.mean.shape[-1] // members
        return Posterior(tf.reshape(self.mean, shape), tf.reshape(self.scale, shape))


class CensoredTimes(NamedTuple):
    """How the follow-up of a batch's rows ended.

    Attributes:
        time: (units, rows, 1) in time scales.
        happened: (units, rows, 2) whether the event came then, and whether a competing one did.
        weights: (2,) of the two causes in the likelihood.
    """

    time: tf.Tensor
    happened: tf.Tensor
    weights: tf.Tensor


def initial_weights(
    config: Config, variables: int, codes: int, rng: np.random.Generator
) -> Weights:
    """Starting values for ``variables`` measurements, besides age and sex, and ``codes`` codes."""
    weights = {
        "values": 0.1
        * rng.standard_normal((config.latents, variables + 2)),  # age first and sex last
        "values.bias": np.zeros(variables + 2),
        "values.scale": np.zeros(variables + 1),
        "codes": 0.1 * rng.standard_normal((codes, config.code_width + 1)),
        "weibull.bias": np.zeros(2),
    }
    if not config.anchored:
        weights["weibull"] = 0.1 * rng.standard_normal((config.latents, 2))
    if config.learn_shape:
        weights["weibull.shape"] = np.zeros(2)
    for layer, (width, parents) in enumerate(pairwise(config.widths)):
        for name in (f"layer{layer}.mean", f"layer{layer}.variance"):
            weights[f"{name}.hidden"] = glorot(rng, parents, parents)
            weights[name] = 0.3 * glorot(rng, parents, width)
            weights[f"{name}.hidden.bias"] = np.zeros(parents)
            weights[f"{name}.bias"] = np.zeros(width)
    return weights


def affine(layers: Layers, name: str, inputs: tf.Tensor) -> tf.Tensor:
    """``inputs`` (units, rows, width) times the weight ``name``, plus its bias."""
    return layers.dense(name, inputs) + _by_row(layers, f"{name}.bias")


def divergence(config: Config, layers: Layers, q: Posterior, draws: list[tf.Tensor]) -> tf.Tensor:
    """KL divergence of ``q`` from the DEF, with each layer's parents at their ``draws`` from it."""
    from ehrstudy.survival.deep.distributions import tfd

    means, scales = (tf.split(part, config.widths, -1) for part in q)
    priors = []
    for layer, parents in enumerate(draws[1:]):
        mean = _perceptron(layers, f"layer{layer}.mean", parents)
        variance = tf.nn.softplus(_perceptron(layers, f"layer{layer}.variance", parents))
        priors.append(tfd.Normal(mean, tf.sqrt(variance + _MIN_VARIANCE)))
    priors.append(tfd.Normal(0.0, 1.0))
    terms = [
        tf.reduce_sum(tfd.Normal(mean, scale).kl_divergence(prior), -1)
        for mean, scale, prior in zip(means, scales, priors, strict=True)
    ]
    return tf.add_n(terms)


def code_terms(layers: Layers, data: Tensors, present: Codes) -> CodeTerms:
    """Read the code weights once for a batch.

    The loadings are log-Gaussian, in a unit at which the prior's mode gives about one code a row.
    """
    table, weight = tf.exp(layers.shared("codes")), data["code_weight"]
    unit = 1 / tf.cast(math.prod(lengths(table)[1:]), tf.float32)
    total = unit * tf.matmul(weight[None, None], table)
    return CodeTerms(
        present.row, tf.gather(weight, present.code), unit * present.rows_of(table), total
    )


def covariate_bound(
    config: Config, layers: Layers, q: Posterior, noise: tf.Tensor, x: Batch, codes: CodeTerms
) -> tf.Tensor:
    """Each row's ELBO of its covariates, estimated at one draw of standard normal ``noise``."""
    from ehrstudy.survival.deep.distributions import tfd

    draws = tf.split(q.mean + q.scale * noise, config.widths, -1)
    linear = affine(layers, "values", draws[0])
    modes, male_logit = tf.split(linear, [-1, 1], -1)
    scale = likelihoods.LEAST_SCALE + tf.nn.softplus(_by_row(layers, "values.scale"))
    measured = x.observed * likelihoods.measurement_log_prob(x.values, modes, scale)
    return (
        tf.reduce_sum(measured, -1)
        + tf.squeeze(tfd.Bernoulli(logits=male_logit).log_prob(x.male), -1)
        + likelihoods.code_log_prob(_first(draws[0], config.code_width), codes)
        - divergence(config, layers, q, draws)
    )


def failure_time(
    config: Config, layers: Layers, q: Posterior, nodes: np.ndarray, shift: np.ndarray | None = None
) -> "Weibull":
    """The Weibulls of the event and of other deaths, batch shape (nodes, units, rows, 2).

    Time is in time scales. Each Weibull sees the latents through one sum, which is normal under
    ``q``, and is given at ``nodes`` standard deviations from that sum's mean plus ``shift``.

    For a sum s, the paper's scale is softplus(s + 1). With an anchored hazard, the cumulative
    hazard at time t is instead exp(s + USUAL_LOG_HAZARD) t^shape.
    """
    from ehrstudy.survival.deep.distributions import Weibull

    head = tf.constant(ANCHORS[None]) if config.anchored else layers.shared("weibull")
    mean = _project(q.mean, head) + _by_row(layers, "weibull.bias")
    if shift is not None:
        mean += shift
    deviation = tf.sqrt(_project(tf.square(q.scale), tf.square(head)) + 1e-12)
    total = mean + deviation * nodes[:, None, None, None]
    shape = tf.constant(config.shape, tf.float32)
    if config.learn_shape:
        shape *= tf.exp(_by_row(layers, "weibull.shape"))
    if not config.anchored:
        return Weibull(shape, tf.nn.softplus(total + 1) + _MIN_WEIBULL_SCALE)
    log_hazard = tf.clip_by_value(total + USUAL_LOG_HAZARD, *_LOG_HAZARD_LIMITS)
    return Weibull(shape, tf.exp(-log_hazard / shape))


def failure_bound(config: Config, layers: Layers, q: Posterior, times: CensoredTimes) -> tf.Tensor:
    """Each row's expected log likelihood of its censored times, by Gauss-Hermite quadrature."""
    weibull = failure_time(config, layers, q, _NODES)
    at_nodes = weibull.censored_log_prob(times.time, times.happened)
    return tf.reduce_sum(at_nodes * (_MASSES[:, None, None, None] * times.weights), (0, 3))


def _perceptron(layers: Layers, name: str, inputs: tf.Tensor) -> tf.Tensor:
    """One hidden layer of rectified linear units, and a linear output."""
    return affine(layers, name, tf.nn.relu(affine(layers, f"{name}.hidden", inputs)))


def _by_row(layers: Layers, name: str) -> tf.Tensor:
    """A vector of weights that broadcasts against (units, rows, width)."""
    return tf.expand_dims(layers.shared(name), 1)


def _first(latents: tf.Tensor, count: int) -> tf.Tensor:
    """``latents[..., :count]``, with a gradient that is several times faster."""
    spare = latents.shape[-1] - count
    return tf.split(latents, [count, spare], -1)[0] if spare else latents


def _project(latents: tf.Tensor, head: tf.Tensor) -> tf.Tensor:
    """The first latents times ``head``, shape (1 or units, width, 2), in one product if it can."""
    latents = _first(latents, head.shape[1])
    if head.shape[0] != 1:
        return latents @ head
    return Layers({"head": tf.squeeze(head, 0)}).dense("head", latents)
