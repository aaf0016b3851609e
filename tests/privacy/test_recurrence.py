"""The recurrence's own backward loop against TensorFlow's gradient of the unrolled steps."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ehrstudy.backend import tf
from ehrstudy.classifiers.networks import GRUD
from ehrstudy.training import Layers, as_tensors


class Unrolled(Layers):
    def recur(self, name, cell, *series):
        state = tf.zeros((*series[0].shape[:2], self.weights[name].shape[0]))
        for inputs in zip(*(tf.unstack(x, axis=2) for x in series), strict=True):
            state = cell(state, lambda x: self.dense(name, x), *inputs)
        return state


def loss_and_gradients(kind, network, shape):
    rng = np.random.default_rng(0)
    start = network.initial_weights(rng)
    weights = as_tensors({k: v + rng.normal(0, 0.3, v.shape) for k, v in start.items()})
    data = {
        "hours": rng.normal(size=(60, network.width)),
        "first": np.arange(12, dtype=np.int32),
        "label": rng.integers(2, size=12, dtype=np.int32),
    }
    with tf.GradientTape() as tape:
        tape.watch(weights)
        rows = tf.reshape(tf.range(np.prod(shape)), shape)
        loss = network.loss(kind(weights), as_tensors(data), rows, None)
    return tape.gradient(loss, weights) | {"loss": loss}


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(1, 48), st.integers(1, 5), st.tuples(st.integers(1, 4), st.integers(1, 3)))
def test_equals_the_unrolled_steps(length, units, shape):
    network = GRUD(length, 6, 0, 2, units=units)
    found, expected = (loss_and_gradients(kind, network, shape) for kind in (Layers, Unrolled))
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("calls", [0, 2])
def test_a_cell_must_use_its_weight_once(calls):
    def cell(state, dense, x):
        return x + sum(dense(state) for _ in range(calls))

    with pytest.raises(ValueError, match="exactly once"):
        Layers({"w": tf.eye(2)}).recur("w", cell, tf.ones((1, 1, 3, 2)))


def test_a_weight_may_have_fewer_outputs_than_inputs():
    layers, series = {"w": tf.constant([[0.5], [-2.0]])}, tf.ones((2, 1, 3, 2))
    found, expected = (
        kind(layers).recur("w", lambda state, dense, x: x + dense(state), series)
        for kind in (Layers, Unrolled)
    )
    np.testing.assert_allclose(found, expected)
