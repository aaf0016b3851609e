"""Batches against dense snapshots, and gradients against slow and obvious ones."""

import numpy as np
import pytest

from ehrstudy.backend import tf
from ehrstudy.estimator import Needs
from ehrstudy.estimator.record_encoders import VisitEncoder
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep import batches, encoder
from ehrstudy.survival.deep.bound import Bound, settings
from ehrstudy.training import Layers, as_tensors
from ehrstudy.training.layers import clipped_sum, gradient_sum

SEED = tf.constant([1, 2])


def design(months, variables, codes):
    """The months' design with exactly these inputs, on the catalogue's scale."""
    return VisitEncoder(Needs(), tuple(variables), tuple(codes)).transform(months, None)


def batch(months, rows, config, names, shape=(-1, 1)):
    data = as_tensors(Covariates.of(design(months, *names), rows, config).arrays())
    return batches.gather(data, tf.reshape(tf.range(len(rows)), shape))


@pytest.mark.parametrize("history", [True, False])
def test_a_batch_equals_the_dense_snapshot(months, small, history):
    rows = np.random.default_rng(0).choice(len(months.age), 60)
    names = months.variables.name, months.codes.name
    x, present = batch(months, rows, small.but(history=history), names, (20, 3))
    values, ages, codes = months.snapshot(rows, history)
    for found, expected in (
        (x.values, values),
        (x.staleness, ages),
        (x.observed, np.isfinite(values)),
    ):
        np.testing.assert_allclose(
            found.numpy().reshape(60, -1)[:, 1:], np.nan_to_num(expected), 1e-6
        )
    assert len(present.code) == codes.nnz
    np.testing.assert_array_equal(
        present.indicators(codes.shape[1]).numpy().reshape(60, -1), codes.toarray()
    )


def test_other_data_types_and_unknown_names_are_left_out(months, small):
    variables, rows = ["unheard of", "hdl", "systolic_bp"], months.headline
    x, present = batch(months, rows, small.but(kinds=("lab",)), (variables, months.codes.name))
    hdl = months.snapshot(rows).values[:, list(months.variables.name).index("hdl")]
    np.testing.assert_array_equal(x.values[:, 0, 2], np.nan_to_num(hdl))
    assert not x.observed.numpy()[:, 0, [1, 3]].any()
    assert len(present.code) == 0


@pytest.fixture(scope="module")
def problem(months, model):
    """The fitted model's loss for six patients of two rows each, three of whom fail."""
    long = months.headline[np.diff(months.starts) > 1]
    first = np.append(long[months.event[long]][:3], long[~months.event[long]][:3])
    rows, config = np.column_stack([first, first + 1]).ravel(), model.config_.but(members=1)
    data = Covariates.of(model.encode(months), rows, config).arrays()
    data |= {"time": months.duration[rows] / 10, "code_centre": np.full(len(model.codes_), 0.1)}
    data["happened"] = np.column_stack([months.event, months.died])[rows]
    data |= {name: model.weights_[name] for name in ("input_centre", "input_gain", "code_weight")}
    data |= settings(config, 6, 12, hide_codes=True)
    network = Bound.of(config, len(model.variables_), len(model.codes_))
    start = network.initial_weights(rng := np.random.default_rng(0))

    def loss(layers, **numbers):
        batch = tf.reshape(tf.range(12), (6, 2))
        return tf.reduce_sum(network.loss(layers, as_tensors(data | numbers), batch, SEED), 1)

    return loss, as_tensors({k: v + rng.normal(0, 0.05, v.shape) for k, v in start.items()})


def test_the_fast_private_path_equals_a_loop_over_patients(problem):
    loss, weights = problem
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(weights)
        losses = tf.unstack(loss(Layers(weights)))
    each = [tape.gradient(one, weights) for one in losses]
    norms = np.array([tf.linalg.global_norm(list(one.values())) for one in each])
    for clip in (0.1, 1.0, 5.0, float(np.median(norms))):
        found, found_norms = clipped_sum(loss, weights, 6, tf.constant(clip))
        np.testing.assert_allclose(found_norms, norms, rtol=1e-4)
        for name in weights:
            scaled = (
                min(1, clip / norm) * one[name] for one, norm in zip(each, norms, strict=True)
            )
            np.testing.assert_allclose(found[name], sum(scaled), rtol=1e-4, atol=1e-5)


def test_each_gradient_is_a_constant_times_that_of_the_weighted_bound(problem):
    loss, weights = problem

    def gradient(weight, gain):
        numbers = {"survival_weight": weight, "covariate_gain": gain}
        return gradient_sum(lambda layers: loss(layers, **numbers), weights)

    # With the two numbers' product at 1 nothing is damped: this is the bound divided by 20.
    plain, rescaled = gradient(20.0, 1 / 20), gradient(20.0, 0.5)
    for name in weights:
        factor = 1 if name.startswith(("risk", "weibull")) else 10
        np.testing.assert_allclose(rescaled[name], factor * plain[name], rtol=1e-3, atol=1e-4)


def test_hidden_measurements_reach_no_feature(months, small):
    x, _ = batch(months, months.headline[:5], small, (months.variables.name, []))
    features = encoder.features(x.hiding(np.ones((5, 1, len(months.variables)), bool))).numpy()
    assert x.observed.numpy()[..., 1:].any()
    assert features.any(axis=(0, 1)).sum() == 3  # sex, age, and the flag that age is known


def test_variables_that_nobody_has_do_not_dilute_the_others(months, small):
    def gains(names):
        covariates = Covariates.of(design(months, names, []), months.headline[:500], small)
        centre = encoder.feature_table(covariates).mean(axis=0)
        return encoder.in_use(centre), encoder.feature_gains(small.gap_gain, centre)[2]

    assert gains(["hdl", *(f"unused {number}" for number in range(50))]) == gains(["hdl"]) == (1, 1)
