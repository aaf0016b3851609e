"""Two ways to a row's posterior: optimise it, as the paper does, or read it off an encoder."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from ehrstudy.backend import start_xla, tf
from ehrstudy.survival.config import RISK_LATENTS, Config
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep import batches, generative
from ehrstudy.survival.deep.batches import Batch, Codes
from ehrstudy.survival.deep.generative import Outcome, Posterior
from ehrstudy.survival.deep.likelihoods import CodeTerms
from ehrstudy.training import Layers, Weights, as_tensors, glorot, optimisers
from ehrstudy.training.layers import Tensors

_LARGEST_INPUT = 4.0  # typical spreads: one absurd value must not decide a risk
_LOCAL_RATE, _LOCAL_MOMENTUM = 0.5, 0.5
_AGE_GAIN, _SEX_GAIN, _CODE_GAIN = 3.0, 2.0, 2.0
_NAMED = 32  # the perceptrons read this many of the first codes, which are the declared ones
_FEW, _FAIR_SHARE = 12, 0.05


def features(x: Batch) -> tf.Tensor:
    """The encoder's dense inputs: sex, then for each variable its value, whether it was measured,
    and the log of one plus the years since then."""
    values = tf.clip_by_value(x.values, -_LARGEST_INPUT, _LARGEST_INPUT)
    return tf.concat([x.male, values, x.observed, tf.math.log1p(x.staleness)], -1)


def feature_table(seen: Covariates) -> np.ndarray:
    """The ``features`` of all rows, shape (rows, features)."""
    x, _ = batches.gather(as_tensors(seen.arrays()), tf.range(len(seen.age))[:, None])
    return features(x).numpy()[:, 0]


def in_use(centre: np.ndarray) -> int:
    """How many variables a fair share of rows have, given the mean of each of ``features``."""
    measured = centre[1:].reshape(3, -1)[1, 1:]
    return int((measured > _FAIR_SHARE).sum())


def feature_gains(gap_gain: float, centre: np.ndarray) -> np.ndarray:
    """What each of ``features``, whose means are ``centre``, is multiplied by.

    It is a prior on how much each matters to risk. The more variables are in use, the less is
    expected of each.
    """
    each = np.full(len(centre) // 3 - 1, np.sqrt(_FEW / max(in_use(centre), _FEW)))
    gaps = gap_gain * each
    return np.r_[_SEX_GAIN, _AGE_GAIN, each, 0, gaps, 0, 0.75 * gaps].astype(np.float32)


def typical_norm(weights: Weights, demographics: bool) -> float:
    """The root mean square length of what a linear encoder reads, from its centre alone."""
    share, codes = weights["input_centre"][1:].reshape(3, -1)[1].clip(0, 1), weights["code_centre"]
    variances = np.r_[demographics / 4, demographics, share[1:], share * (1 - share), 0 * share]
    coded = _CODE_GAIN**2 * max((codes * (1 - codes)).sum(), 0.25)
    return float(np.sqrt(1 + variances @ weights["input_gain"] ** 2 + coded))


def encoder_parts(config: Config) -> dict[str, int]:
    """The number of latents that each part of the encoder infers.

    The hazard depends on the ``risk`` part alone. The parts share no weights, so that a heavy
    survival weight does not cost the other latents their hold on the covariates.
    """
    latents = sum(config.widths)
    risk = RISK_LATENTS if config.anchored else latents
    return {name: size for name, size in {"risk": risk, "rest": latents - risk}.items() if size}


def encoder_weights(
    config: Config, variables: int, codes: int, rng: np.random.Generator
) -> Weights:
    """Starting values, at which every row has nearly the same posterior."""
    inputs, weights, coded = 1 + 3 * (variables + 1), {}, config.code_width
    for part, size in encoder_parts(config).items():
        width, members = max(1, min(coded, size)), config.members if part == "risk" else 1
        coded -= width
        size, width, units = members * size, members * width, members * (config.encoder or 0)
        weights[part], weights[f"{part}.bias"] = np.zeros((inputs, 2 * size)), np.zeros(2 * size)
        weights[f"{part}.codes"] = np.zeros((codes, width))
        if config.encoder:
            weights[f"{part}.hidden"] = np.hstack(
                [glorot(rng, inputs, config.encoder) for _ in range(members)]
            )
            weights[f"{part}.hidden.codes"] = np.zeros((min(codes, _NAMED), units))
            weights[f"{part}.hidden.bias"] = np.zeros(units)
            weights[f"{part}.output"] = 0.1 * glorot(rng, units, 2 * size)
    return weights


def encode(
    config: Config, layers: Layers, data: Tensors, x: Batch, present: Codes
) -> list[Posterior]:
    """Each of ``encoder_parts`` as a linear function of the covariates plus a perceptron.

    The ``risk`` part has the latents of every member side by side.
    """
    inputs = (features(x) - data["input_centre"]) * data["input_gain"]
    if config.encoder:
        named = _CODE_GAIN * present.indicators(layers.weights["risk.hidden.codes"].shape[0])
    parts = []
    for part, size in encoder_parts(config).items():
        codes = present.sums(layers, f"{part}.codes")
        if "code_centre" in data:
            usual = data["code_centre"][:, None] * layers.shared(f"{part}.codes")
            codes -= tf.reduce_sum(usual, 1, keepdims=True)
        outputs = generative.affine(layers, part, inputs)
        if config.encoder:
            hidden = generative.affine(layers, f"{part}.hidden", inputs)
            hidden += layers.dense(f"{part}.hidden.codes", named)
            output = layers
            if part == "risk" and config.members > 1:  # each reads its own hidden units alone
                own = np.kron(np.eye(config.members), np.ones((config.encoder, size)))
                output = Layers({"risk.output": layers.weights["risk.output"] * np.tile(own, 2)})
            outputs += output.dense(f"{part}.output", tf.nn.relu(hidden))
        mean, scale = tf.split(outputs, 2, -1)
        mean += tf.pad(_CODE_GAIN * codes, [[0, 0], [0, 0], [0, mean.shape[-1] - codes.shape[-1]]])
        parts.append(Posterior(mean, tf.nn.softplus(scale - (2 if part == "risk" else 0)) + 1e-4))
    return parts


def optimise(
    config: Config,
    layers: Layers,
    x: Batch,
    codes: CodeTerms,
    noise: Any,
    outcome: Outcome | None = None,
) -> Posterior:
    """Each row's mean-field posterior after one step of Adam for each row of ``noise``.

    ``noise`` is (steps, latents) standard normal and serves all rows alike, so no row's result
    depends on the others. Without an ``outcome``, the posterior is given covariates alone.
    """
    weights = {name: value for name, value in layers.weights.items() if name != "codes"}
    given = tf.nest.map_structure(tf.stop_gradient, (weights, x, codes.padded(), noise))
    return Posterior(*map(tf.stop_gradient, _compiled(config)(*given, outcome)))


@lru_cache(maxsize=32)
def _compiled(config: Config) -> Any:
    start_xla()
    return tf.function(partial(_descend, config), jit_compile=True, autograph=False)


def _descend(
    config: Config,
    weights: Tensors,
    x: Batch,
    codes: CodeTerms,
    noise: tf.Tensor,
    outcome: Outcome | None,
) -> Posterior:
    layers, (steps, width) = Layers(weights), noise.shape
    rates = optimisers.Schedule(steps, _LOCAL_RATE, "adam", _LOCAL_MOMENTUM, decay=0.95).table()

    def posterior(free: tf.Tensor) -> Posterior:
        mean, log_scale = tf.split(free, 2, -1)
        return Posterior(mean, tf.exp(log_scale - 0.5))

    def step(i: tf.Tensor, free: tf.Tensor, slots: Any) -> tuple[Any, ...]:
        with tf.GradientTape() as tape:
            tape.watch(free)
            q = posterior(free)
            bound = generative.covariate_bound(config, layers, q, tf.gather(noise, i), x, codes)
            if outcome is not None:
                bound += generative.failure_bound(config, layers, q, outcome)
        gradient, rate = -tape.gradient(bound, free), tf.gather(rates[:, 0], i)
        return i + 1, *optimisers.update("adam", free, gradient, slots, rate, _LOCAL_MOMENTUM)

    start = tf.tile(tf.zeros_like(x.male), (1, 1, 2 * width))
    state = (0, start, optimisers.initial_slots("adam", start))
    found = tf.while_loop(lambda i, *_: i < steps, step, state, maximum_iterations=steps)[1]
    return posterior(found)
