"""The fast clipped sum against a patient-by-patient loop and TensorFlow Privacy's optimiser."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ehrstudy.backend import tf
from ehrstudy.classifiers import Recipe
from ehrstudy.classifiers.layout import Layout
from ehrstudy.privacy import Ledger, Mechanism
from ehrstudy.training import Layers, Model, Poisson, Schedule, as_tensors, loop, train
from ehrstudy.training.layers import clipped_sum
from tools.chapter import definitions


def flat(weights):
    return np.concatenate([np.ravel(weights[name]) for name in sorted(weights)])


def one_step(model, weights, data, starts, clip, divisor=1.0):
    """The clipped sum, read off one noiseless step of the training loop."""
    start = {name: np.asarray(value) for name, value in weights.items()}
    end = train(
        model,
        data,
        Poisson(np.asarray(starts), 1.0, 1.0, divisor),
        Schedule(1, 1.0, momentum=0.0),
        start=start,
        mechanism=Mechanism(clip, 0.0),
        ledger=Ledger(True, 0),
    ).weights
    return flat(start) - flat(end)


def gradients_by_loop(model, weights, data, starts, divisor=1.0):
    found = []
    for begin, end in pairwise(starts):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            rows = tf.range(begin, end)[None]
            loss = tf.reduce_sum(model.loss(Layers(weights), data, rows, None)) / divisor
        found.append(flat(tape.gradient(loss, weights)))
    return np.array(found)


def clip_and_sum(gradients, clip):
    return np.minimum(1, clip / np.linalg.norm(gradients, axis=1)) @ gradients


@dataclass(frozen=True)
class Given(Model):
    """Each row's gradient is its row of `data`, split between a dense and a shared weight."""

    def initial_weights(self, rng):
        return {"a": np.zeros((1, 1)), "b": np.zeros(1)}

    def loss(self, layers, data, rows, seed):
        x = tf.gather(data["gradient"], rows)
        return layers.dense("a", x[..., :1])[..., 0] + layers.shared("b") * x[..., 1]


def test_the_norm_is_joint_over_all_weights():
    data = {"gradient": np.array([[3.0, 4.0], [0.0, 0.5]])}
    found = one_step(Given(), Given().initial_weights(None), data, [0, 1, 2], 1.0)
    np.testing.assert_allclose(found, [0.6, 1.3], rtol=1e-6)


@pytest.mark.parametrize(
    "starts", [list(range(8)), [0, 1, 3, 10, 210, 211]], ids=["one window", "up to 200 windows"]
)
def test_fast_path_equals_a_loop_over_patients(problem, starts):
    """The second layout also pads short patients to the length of long ones."""
    gradients = gradients_by_loop(*problem, starts, 2.0)
    for clip in (0.1, 1.0, 5.0):
        found = one_step(*problem, starts, clip, 2.0)
        np.testing.assert_allclose(found, clip_and_sum(gradients, clip), atol=1e-5)


@pytest.mark.parametrize("patients", [3, 41])
def test_a_step_shared_between_two_cores_gives_the_same_sum(problem, patients, monkeypatch):
    """With three patients one core has nothing to do, and with 41 the last chunk is short."""
    monkeypatch.setattr(loop, "_WORK_FOR_TWO_CORES", 0)
    starts = list(range(patients + 1))
    expected = clip_and_sum(gradients_by_loop(*problem, starts), 1.0)
    np.testing.assert_allclose(one_step(*problem, starts, 1.0), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, ">f4", bool])
def test_a_large_array_becomes_a_tensor_of_its_own(dtype):
    array = np.random.default_rng(0).integers(2, size=(1500, 3001)).astype(dtype).T[::2]
    expected, tensor = array.copy(), as_tensors({"x": array})["x"]
    array[...] = 0
    np.testing.assert_array_equal(tf.identity(tensor), expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_patient_who_is_not_finite_contributes_nothing(problem, bad):
    model, weights, data = problem
    hours = data["hours"].numpy()
    hours[0, 0] = bad  # only the first window reads this hour
    starts = list(range(8))
    found = one_step(model, weights, data | as_tensors({"hours": hours}), starts, 1.0)
    others = clip_and_sum(gradients_by_loop(model, weights, data, starts[1:]), 1.0)
    np.testing.assert_allclose(found, others, atol=1e-5)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 200), min_size=2, max_size=6),
    st.sampled_from([1e-3, 1.0, 1e6, 1e30]),
    st.floats(0.1, 5),
)
def test_removing_a_patient_moves_the_sum_by_at_most_the_clip_norm(counts, scale, clip):
    starts = np.cumsum([0, *counts])
    data = {"gradient": scale * np.random.default_rng(0).normal(1, 1, (starts[-1], 2))}
    zeros = Given().initial_weights(None)
    sums = [one_step(Given(), zeros, data, kept, clip) for kept in (starts, starts[1:])]
    assert np.linalg.norm(sums[0] - sums[1]) <= clip * (1 + 1e-4)


@pytest.mark.parametrize("model", ["lr", "grud", "cnn"])
def test_agrees_with_the_stock_optimiser(cohort, model):
    few = replace(cohort, length=6).subset(np.arange(len(cohort.label)) < 6)
    for clip in (0.1, 1.0, 5.0) if model == "lr" else (1.0,):
        recipe, chapter = Recipe(model, 1, 0.1, clip=clip, noise=0.0), definitions("privacy")
        ours, stock = (
            chapter.movement(steps, few, recipe, 0)
            for steps in (chapter.our_steps, chapter.stock_steps)
        )
        assert np.abs(stock).max() > 1e-3
        np.testing.assert_allclose(ours, stock, atol=1e-5)


@pytest.mark.parametrize("summary", [False, True])
def test_cached_row_lengths_give_the_same_sum(cohort, summary):
    few = cohort.subset(np.arange(len(cohort.label)) % 100 == 3)
    inputs = Layout.of(
        few.select(few.variables, few.static_names), Recipe("lr", 1, 1.0, summary=summary)
    )
    data = inputs.tensors() | as_tensors({"label": few.label, "ridge": 0.0})
    weights = as_tensors(inputs.network.initial_weights(None))
    assert "square" in data
    expected = clip_and_sum(gradients_by_loop(inputs.network, weights, data, few.starts), 1.0)
    found = one_step(inputs.network, weights, data, few.starts, 1.0)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_weight_used_in_two_ways_is_refused():
    def loss(layers):
        return layers.dense("w", tf.ones((2, 1, 1))) + layers.shared("w")

    with pytest.raises(ValueError, match="dense or shared"):
        clipped_sum(loss, {"w": tf.ones((1, 1))}, 2, 1.0)
