import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ehrstudy.backend import tf
from ehrstudy.survival.config import DEFAULT, PAPER
from ehrstudy.survival.deep import generative
from ehrstudy.survival.deep.batches import Codes
from ehrstudy.survival.deep.distributions import Weibull
from ehrstudy.survival.deep.generative import CensoredTimes, Posterior
from ehrstudy.survival.deep.likelihoods import code_log_prob, measurement_log_prob
from ehrstudy.training import Layers, as_tensors


def start(config):
    return as_tensors(generative.initial_weights(config, 2, 1, np.random.default_rng(0)))


def test_log_survival_is_finite_in_the_tail():
    assert Weibull(2.0, 1.0).log_survival_function(5.0).numpy() == pytest.approx(-25)


@settings(max_examples=25)
@given(st.floats(0.3, 4), st.floats(0.1, 50), st.floats(0.01, 30), st.booleans())
def test_censored_weibull_equals_scipy(shape, scale, time, event):
    oracle = stats.weibull_min(shape, scale=scale)
    found = Weibull(np.float32(shape), np.float32(scale)).censored_log_prob(np.float32(time), event)
    expected = oracle.logpdf(time) if event else oracle.logsf(time)
    assert found.numpy() == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_student_t_is_normalised():
    assert measurement_log_prob(0.0, 0.0, 1.0).numpy() == pytest.approx(-0.9686, abs=1e-4)
    assert measurement_log_prob(9.0, 1.0, 2.0).numpy() == pytest.approx(stats.t.logpdf(9, 5, 1, 2))


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(0, 1))
def test_sparse_codes_equal_a_bernoulli_for_every_code(seed, density):
    rng = np.random.default_rng(seed)
    logs, latents, weight = rng.normal(size=(7, 4)), rng.normal(size=(2, 3, 3)), rng.random(7)
    present = rng.random((6, 7)) < density
    row, code = (tf.constant(part, tf.int32) for part in np.nonzero(present))
    given = as_tensors({"codes": logs, "code_weight": weight, "latents": latents})
    terms = generative.code_terms(Layers(given), given, Codes(code, row, tf.constant([2, 3])))
    activity = np.column_stack([np.logaddexp(0, latents.reshape(6, 3)), np.ones(6)])
    chance = 1 - np.exp(-activity @ np.exp(logs).T / logs.size)
    expected = stats.bernoulli.logpmf(present, chance) @ weight
    for each in (terms, terms.padded()):
        found = code_log_prob(given["latents"], each).numpy().ravel()
        np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("config", [PAPER, DEFAULT], ids=["paper", "default"])
@pytest.mark.parametrize("event", [True, False])
def test_extreme_times_give_finite_losses_and_gradients(config, event):
    time = tf.constant([0, 1e-6, 1, 1e3, 1e4])[:, None, None]
    times = CensoredTimes(time, tf.fill((5, 1, 2), event), tf.ones(2))
    weights, mean = start(config), tf.zeros((5, 1, config.latents))
    with tf.GradientTape() as tape:
        tape.watch((weights, mean))
        bound = generative.failure_bound(config, Layers(weights), Posterior(mean, mean + 1), times)
    gradients = tape.gradient(bound, [weights["weibull.bias"], mean])
    assert all(np.isfinite(each).all() for each in (bound, *gradients))


@pytest.mark.parametrize("config", [PAPER, DEFAULT], ids=["paper", "default"])
def test_quadrature_equals_the_mean_over_draws_of_the_latents(config):
    rng, config = np.random.default_rng(1), config.but(latents=4)
    mean, scale = rng.normal(size=4), rng.uniform(0.2, 0.8, 4)
    draws, weights = mean + scale * rng.normal(size=(200_000, 4)), start(config)
    if config.anchored:
        oracle = stats.weibull_min(1, scale=np.exp(3 - draws[:, 0] - draws[:, 1] / 2))
    else:
        total = draws @ weights["weibull"].numpy()[:, 0] + 1
        oracle = stats.weibull_min(2, scale=np.logaddexp(0, total) + 1e-3)
    q = Posterior(*(tf.constant(part[None, None], tf.float32) for part in (mean, scale)))
    times = CensoredTimes(tf.fill((1, 1, 1), 3.0), tf.fill((1, 1, 2), True), tf.constant([1.0, 0]))
    found = generative.failure_bound(config, Layers(weights), q, times).numpy().item()
    assert found == pytest.approx(oracle.logpdf(3).mean(), abs=0.005)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_divergence_equals_the_log_ratio_of_densities(depth):
    config, rng = PAPER.but(latents=3, upper_latents=2, depth=depth), np.random.default_rng(2)
    weights = {name: value.numpy() for name, value in start(config).items()}
    mean, scale = rng.normal(size=sum(config.widths)), rng.uniform(0.3, 1, sum(config.widths))
    z = (mean + scale * rng.normal(size=(100_000, 1, len(mean)))).astype(np.float32)
    layers = np.split(z, np.cumsum(config.widths)[:-1], -1)
    log_prior = stats.norm.logpdf(layers[-1]).sum(-1)
    for number in range(depth - 1):
        centre, variance = (
            np.maximum(layers[number + 1] @ weights[f"{name}.hidden"], 0) @ weights[name]
            for name in (f"layer{number}.mean", f"layer{number}.variance")
        )
        log_prior += stats.norm.logpdf(
            layers[number], centre, np.logaddexp(0, variance) ** 0.5
        ).sum(-1)
    q = Posterior(*(np.broadcast_to(part, z.shape).astype(np.float32) for part in (mean, scale)))
    found = generative.divergence(config, Layers(weights), q, list(map(tf.constant, layers)))
    expected = stats.norm.logpdf(z, mean, scale).sum(-1) - log_prior
    assert found.numpy().mean() == pytest.approx(expected.mean(), abs=0.03)
