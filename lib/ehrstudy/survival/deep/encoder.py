"""Two ways to a row's posterior: optimise it, as the paper does, or read it off an encoder.

The encoder is amortised variational inference: one network gives every row's mean and scale.
"""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from ehrstudy.backend import start_xla, tf
from ehrstudy.survival.config import RISK_LATENTS, Config
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep import batches, generative
from ehrstudy.survival.deep.batches import Batch, Codes
from ehrstudy.survival.deep.generative import CensoredTimes, Posterior
from ehrstudy.survival.deep.likelihoods import CodeTerms
from ehrstudy.training import Layers, Weights, as_tensors, glorot, optimisers
from ehrstudy.training.layers import Tensors, lengths

LARGEST_INPUT = 4.0  # typical spreads: one absurd value must not decide a risk
_AGE_GAIN = 3.0  # against a measurement's gain of 1: age is usually the strongest risk factor
_SEX_GAIN = 2.0  # a flag that half the rows have then has a variance of 1
_CODE_GAIN = 2.0  # likewise
_STALENESS_GAIN = 0.75  # against that of whether the variable was measured at all
_UNCROWDED_VARIABLES = 12  # with more in use, as much is expected of them all together
_MIN_SHARE_IN_USE = 0.05  # of the rows, so that rare variables do not dilute the others
_PERCEPTRON_CODES = 32  # the perceptrons read this many of the first codes: the declared ones
_RISK_SCALE_OFFSET = 2  # the risk latents' scale starts at softplus(-2), so hazards start sharp
_MIN_SCALE = 1e-4  # of a posterior, so that its divergence stays finite
_LOCAL_RATE = 0.5  # of Adam on one row's posterior: large, since it takes only a few steps
_LOCAL_MOMENTUM = 0.5  # low, for the same reason
_LOCAL_DECAY = 0.95  # the share of that rate that is gone by the last step, so that it settles
_START_LOG_SCALE = -0.5  # of a posterior that is optimised: a little narrower than the prior


def features(x: Batch) -> tf.Tensor:
    """The encoder's dense inputs: sex, and then three blocks of the variables, with age first.

    The blocks hold the values, whether each was measured, and log(1 + the years since then).
    """
    values = tf.clip_by_value(x.values, -LARGEST_INPUT, LARGEST_INPUT)
    return tf.concat([x.male, values, x.observed, tf.math.log1p(x.staleness)], -1)


def feature_table(covariates: Covariates) -> np.ndarray:
    """The ``features`` of all rows, shape (rows, features)."""
    x, _ = batches.gather(as_tensors(covariates.arrays()), tf.range(len(covariates.age))[:, None])
    return features(x).numpy()[:, 0]


def in_use(centre: np.ndarray) -> int:
    """How many variables a fair share of rows have, given the mean of each of ``features``."""
    return int((_share_measured(centre)[1:] > _MIN_SHARE_IN_USE).sum())


def _share_measured(centre: np.ndarray) -> np.ndarray:
    """The share of rows that have age and each variable, given the mean of each of ``features``."""
    _, measured, _ = centre[1:].reshape(3, -1)
    return measured


def feature_gains(missing_gain: float, centre: np.ndarray) -> np.ndarray:
    """What each of ``features``, whose means are ``centre``, is multiplied by.

    It is a prior on how much each matters to risk. The more variables are in use, the less is
    expected of each.
    """
    variables = len(_share_measured(centre)) - 1
    crowding = np.sqrt(_UNCROWDED_VARIABLES / max(in_use(centre), _UNCROWDED_VARIABLES))
    of_values = np.full(variables, crowding)
    of_flags = missing_gain * of_values
    # Age is always known and up to date, so only its value has a gain.
    blocks = [_AGE_GAIN, *of_values], [0, *of_flags], [0, *(_STALENESS_GAIN * of_flags)]
    return np.concatenate([[_SEX_GAIN], *blocks]).astype(np.float32)


def typical_norm(weights: Weights, demographics: bool) -> float:
    """The root mean square length of what a linear encoder reads, from its centre alone.

    That is sqrt(1 + the sum of gain^2 variance), where the 1 is the bias. A flag with mean p has
    the variance p (1 - p), and a scaled value that a share p of the rows have has about p.
    """
    measured, code_share = (
        _share_measured(weights["input_centre"]).clip(0, 1),
        weights["code_centre"],
    )
    of_sex_and_age = [0.25, 1.0] if demographics else [0.0, 0.0]
    of_flags, of_staleness = measured * (1 - measured), np.zeros_like(measured)
    variances = np.r_[of_sex_and_age, measured[1:], of_flags, of_staleness].astype(measured.dtype)
    of_codes = _CODE_GAIN**2 * max((code_share * (1 - code_share)).sum(), 0.25)
    return float(np.sqrt(1 + variances @ weights["input_gain"] ** 2 + of_codes))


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
    inputs, weights = 1 + 3 * (variables + 1), {}
    coded_latents_left = config.code_width
    for part, size in encoder_parts(config).items():
        members = config.members if part == "risk" else 1
        coded_latents = max(1, min(coded_latents_left, size))  # those that the codes inform
        coded_latents_left -= coded_latents
        outputs = 2 * members * size  # the means, and then the scales
        weights[part] = np.zeros((inputs, outputs))
        weights[f"{part}.bias"] = np.zeros(outputs)
        weights[f"{part}.codes"] = np.zeros((codes, members * coded_latents))
        if config.encoder:
            hidden_units = members * config.encoder
            weights[f"{part}.hidden"] = np.hstack(
                [glorot(rng, inputs, config.encoder) for _ in range(members)]
            )
            weights[f"{part}.hidden.codes"] = np.zeros(
                (min(codes, _PERCEPTRON_CODES), hidden_units)
            )
            weights[f"{part}.hidden.bias"] = np.zeros(hidden_units)
            weights[f"{part}.output"] = 0.1 * glorot(rng, hidden_units, outputs)
    return weights


def encode(
    config: Config, layers: Layers, data: Tensors, x: Batch, present: Codes
) -> list[Posterior]:
    """Each of ``encoder_parts`` as a linear function of the covariates plus a perceptron.

    The ``risk`` part has the latents of every ensemble member side by side.
    """
    inputs = (features(x) - data["input_centre"]) * data["input_gain"]
    if config.encoder:
        flags = _CODE_GAIN * present.indicators(lengths(layers.weights["risk.hidden.codes"])[0])
    parts = []
    for part in encoder_parts(config):
        of_codes = present.sums(layers, f"{part}.codes")
        if "code_centre" in data:
            at_centre = data["code_centre"][:, None] * layers.shared(f"{part}.codes")
            of_codes -= tf.reduce_sum(at_centre, 1, keepdims=True)
        outputs = generative.affine(layers, part, inputs)
        if config.encoder:
            hidden = generative.affine(layers, f"{part}.hidden", inputs)
            hidden += layers.dense(f"{part}.hidden.codes", flags)
            outputs += _output_layer(config, layers, part, tf.nn.relu(hidden))
        mean, free_scale = tf.split(outputs, 2, -1)
        uncoded_latents = mean.shape[-1] - of_codes.shape[-1]
        mean += tf.pad(_CODE_GAIN * of_codes, [[0, 0], [0, 0], [0, uncoded_latents]])
        offset = _RISK_SCALE_OFFSET if part == "risk" else 0
        parts.append(Posterior(mean, tf.nn.softplus(free_scale - offset) + _MIN_SCALE))
    return parts


def _output_layer(config: Config, layers: Layers, part: str, hidden: tf.Tensor) -> tf.Tensor:
    """A perceptron's outputs. Each ensemble member reads only its own hidden units."""
    name = f"{part}.output"
    if part != "risk" or config.members == 1:
        return layers.dense(name, hidden)
    block_diagonal = np.kron(np.eye(config.members), np.ones((config.encoder or 0, RISK_LATENTS)))
    masked = layers.weights[name] * np.tile(block_diagonal, 2)  # for the means and the scales
    return Layers({name: masked}).dense(name, hidden)


def optimise(
    config: Config,
    layers: Layers,
    x: Batch,
    codes: CodeTerms,
    noise: Any,
    times: CensoredTimes | None = None,
) -> Posterior:
    """Each row's mean-field posterior after one step of Adam for each row of ``noise``.

    ``noise`` is (steps, latents) standard normal and serves all rows alike, so no row's result
    depends on the others. Without ``times``, the posterior is given covariates alone.
    """
    weights = {name: value for name, value in layers.weights.items() if name != "codes"}
    constants = tf.nest.map_structure(tf.stop_gradient, (weights, x, codes.padded(), noise))
    return Posterior(*map(tf.stop_gradient, _compiled(config)(*constants, times)))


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
    times: CensoredTimes | None,
) -> Posterior:
    """Stochastic gradient ascent on each row's ELBO, over its means and log scales."""
    layers = Layers(weights)
    steps, latents = noise.shape
    schedule = optimisers.Schedule(steps, _LOCAL_RATE, "adam", _LOCAL_MOMENTUM, decay=_LOCAL_DECAY)
    rates = schedule.table()[:, 0]

    def posterior(parameters: tf.Tensor) -> Posterior:
        mean, log_scale = tf.split(parameters, 2, -1)
        return Posterior(mean, tf.exp(log_scale + _START_LOG_SCALE))

    def step(i: tf.Tensor, parameters: tf.Tensor, slots: Any) -> tuple[Any, ...]:
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            q = posterior(parameters)
            bound = generative.covariate_bound(config, layers, q, tf.gather(noise, i), x, codes)
            if times is not None:
                bound += generative.failure_bound(config, layers, q, times)
        gradient, rate = -tape.gradient(bound, parameters), tf.gather(rates, i)
        return i + 1, *optimisers.update("adam", parameters, gradient, slots, rate, _LOCAL_MOMENTUM)

    start = tf.tile(tf.zeros_like(x.male), (1, 1, 2 * latents))
    state = (0, start, optimisers.initial_slots("adam", start))
    _, parameters, _ = tf.while_loop(lambda i, *_: i < steps, step, state, maximum_iterations=steps)
    return posterior(parameters)
