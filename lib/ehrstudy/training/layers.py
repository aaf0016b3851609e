"""The ways a model may use its weights, and each patient's gradient norm for each way."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.training import recurrence

Tensors = dict[str, tf.Tensor]


class Layers:
    """Applies weights to tensors whose first axis runs over units (patients)."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        self.weights = {name: tf.convert_to_tensor(value) for name, value in weights.items()}

    def dense(self, name: str, *inputs: tf.Tensor, gram: tf.Tensor | None = None) -> tf.Tensor:
        """`inputs @ weight` over the last axis. It may be called more than once.

        Several inputs stand side by side, and those that are plain data cost no backward pass.
        `gram`, if known, is each unit's exact `inputs @ inputs.T`, which spares a pass over them.
        """
        weight = self.weights[name]
        widths = [part.shape[-1] for part in inputs]
        blocks = tf.split(weight, widths) if len(inputs) > 1 else [weight]
        rows = [tf.reshape(part, (-1, lengths(part)[-1])) for part in inputs]
        outputs = tf.add_n([tf.matmul(a, b) for a, b in zip(rows, blocks, strict=True)])
        self._input(name, inputs, gram)
        shape = [*lengths(inputs[0])[:-1], lengths(weight)[1]]
        return self._output(name, tf.reshape(outputs, shape))

    def convolve(self, name: str, sequence: tf.Tensor) -> tf.Tensor:
        """A dense layer on every run of consecutive steps of (units, rows, steps, width).

        The weight has shape (steps in a run * width, filters).
        """
        units, rows, steps, width = lengths(sequence)
        span = self.weights[name].shape[0] // width
        runs = np.arange(steps - span + 1)[:, None] + np.arange(span)
        unfolded = tf.gather(sequence, runs, axis=2)
        return self.dense(name, tf.reshape(unfolded, (units, rows, len(runs), span * width)))

    def recur(self, name: str, cell: recurrence.Cell, *series: tf.Tensor) -> tf.Tensor:
        """The last state of a recurrence from zero, over `series` of (units, rows, steps, width).

        `cell(state, dense, *inputs)` gives the next state from one step of each series. It calls
        `dense`, the product with the weight, once, and uses no other weight.
        """
        (units, rows, steps, _), (width, outputs) = lengths(series[0]), self.weights[name].shape
        flat = [tf.reshape(x, (units * rows, steps, x.shape[-1])) for x in series]
        probe = self._output(name, tf.zeros((units, rows, steps, outputs)))
        last, read = recurrence.run(
            cell, self.weights[name], flat, tf.reshape(probe, (units * rows, steps, outputs))
        )
        self._input(name, [tf.reshape(read, (units, rows, steps, width))])
        return tf.reshape(last, (units, rows, width))

    def shared(self, name: str) -> tf.Tensor:
        """A weight for any other use, with a first axis that broadcasts against units.

        A private fit copies it for every patient, so it suits biases and other small weights.
        """
        return tf.expand_dims(self.weights[name], 0)

    def _input(self, name: str, parts: Sequence[tf.Tensor], gram: tf.Tensor | None = None) -> None:
        """Called with what a weight multiplies."""

    def _output(self, name: str, outputs: tf.Tensor) -> tf.Tensor:
        """Called with a tensor that has the gradient of that product."""
        return outputs


class _Recorder(Layers):
    """Keeps each layer's inputs and outputs, from which patients' gradients can be read."""

    def __init__(self, weights: Tensors, units: Any, tape: tf.GradientTape) -> None:
        super().__init__(weights)
        self.units, self.tape = units, tape
        self.inputs: dict[str, list[Sequence[tf.Tensor]]] = defaultdict(list)
        self.outputs: dict[str, list[tf.Tensor]] = defaultdict(list)
        self.copies: Tensors = {}
        self.grams: dict[str, tf.Tensor | None] = {}

    def _input(self, name: str, parts: Sequence[tf.Tensor], gram: tf.Tensor | None = None) -> None:
        self.inputs[name].append(parts)
        self.grams[name] = gram if len(self.inputs[name]) == 1 else None

    def _output(self, name: str, outputs: tf.Tensor) -> tf.Tensor:
        self.tape.watch(outputs)
        self.outputs[name].append(outputs)
        return outputs

    def convolve(self, name: str, sequence: tf.Tensor) -> tf.Tensor:
        outputs = super().convolve(name, sequence)
        if sequence.shape[1] == 1 and len(self.inputs[name]) == 1:
            # Products of runs are sums of products of steps, which all filters of a sequence share.
            steps, places = sequence.shape[2], outputs.shape[2]
            gram = _gram(tf.squeeze(sequence, 1))
            shifts = range(steps - places + 1)
            self.grams[name] = tf.add_n([gram[:, i : i + places, i : i + places] for i in shifts])
        return outputs

    def shared(self, name: str) -> tf.Tensor:
        if name not in self.copies:
            weight = self.weights[name]
            self.copies[name] = tf.broadcast_to(weight, [self.units, *weight.shape])
            self.tape.watch(self.copies[name])
        return self.copies[name]


def gradient_sum(loss: Callable[[Layers], tf.Tensor], weights: Tensors) -> Tensors:
    """The gradient of the units' summed loss."""
    with tf.GradientTape() as tape:
        tape.watch(weights)
        total = tf.reduce_sum(loss(Layers(weights)))
    return _gradients(tape, total, weights)


def clipped_sum(
    loss: Callable[[Layers], tf.Tensor], weights: Tensors, units: Any, clip: tf.Tensor
) -> tuple[Tensors, tf.Tensor]:
    """The sum of the units' gradients, each clipped to norm `clip`, and their norms before it.

    The norm is joint over all weights. A gradient that is not finite counts as zero. For a dense
    layer with inputs A and output gradients G, a unit's gradient is A'G: its norm is found
    without forming it, and one product of A with the rescaled G gives the clipped sum.
    """
    with tf.GradientTape() as tape:
        recorder = _Recorder(weights, units, tape)
        total = tf.reduce_sum(loss(recorder))
    if both := recorder.copies.keys() & recorder.inputs.keys():
        raise ValueError(f"A weight is either dense or shared, but {sorted(both)} are both.")
    backward, copies = _gradients(tape, total, (dict(recorder.outputs), recorder.copies))
    inputs = {
        name: [_by_unit(uses) for uses in zip(*calls, strict=True)]
        for name, calls in recorder.inputs.items()
    }
    backward = {name: _by_unit(uses) for name, uses in backward.items()}
    copies = {name: tf.reshape(copy, (units, -1)) for name, copy in copies.items()}

    squares = [_dense_square(inputs[n], backward[n], recorder.grams[n]) for n in inputs]
    squares += [tf.reduce_sum(copy * copy, 1) for copy in copies.values()]
    norms = tf.sqrt(tf.abs(tf.add_n(squares)))
    finite = tf.math.is_finite(norms)
    factor = tf.where(finite, tf.minimum(1.0, clip / norms), 0.0)

    def flat(x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, (-1, x.shape[-1]))

    # Each sum is a product of two matrices over their rows. Scaling stays outside the branches
    # below, where XLA would merge it with the product into a loop that is three times slower.
    pairs = {name: ([copy], factor[:, None]) for name, copy in copies.items()}
    for name, parts in inputs.items():
        scaled = tf.math.multiply_no_nan(backward[name], factor[:, None, None])
        pairs[name] = ([flat(a) for a in parts], flat(scaled))

    def products(tidy: Callable[[tf.Tensor], tf.Tensor]) -> dict[str, list[tf.Tensor]]:
        return {
            name: [tf.matmul(tidy(a), g, transpose_a=True) for a in parts]
            for name, (parts, g) in pairs.items()
        }

    # Zero times NaN is NaN, so a bad unit needs a pass of its own, which is seldom run.
    blocks = tf.cond(
        tf.reduce_all(finite),
        lambda: products(lambda a: a),
        lambda: products(lambda a: tf.where(tf.math.is_finite(a), a, 0.0)),
    )
    sums = {name: tf.zeros_like(weight) for name, weight in weights.items()}
    sums |= {name: tf.reshape(tf.concat(b, 0), weights[name].shape) for name, b in blocks.items()}
    return sums, norms


def _dense_square(parts: list[tf.Tensor], g: tf.Tensor, gram: tf.Tensor | None) -> tf.Tensor:
    """Squared norm of A'G for each unit, by the cheaper of two products. `gram` is AA' if known."""

    def square(x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(x * x, (1, 2))

    def by_grams() -> tf.Tensor:
        inner = tf.add_n([_gram(a) for a in parts]) if gram is None else gram
        return tf.reduce_sum(inner * _gram(g), (1, 2))

    def directly() -> tf.Tensor:
        return tf.add_n([square(tf.matmul(g, a, transpose_a=True)) for a in parts])

    if g.shape[1] == 1:
        return square(g) * (tf.add_n([square(a) for a in parts]) if gram is None else gram[:, 0, 0])
    inputs, outputs = sum(a.shape[2] for a in parts), g.shape[2]
    few_rows = lengths(g)[1] * (inputs + outputs) < inputs * outputs
    if tf.is_tensor(few_rows):
        return tf.cond(few_rows, by_grams, directly)
    return by_grams() if few_rows else directly()


def _gram(x: tf.Tensor) -> tf.Tensor:
    if x.shape.rank == 3 and x.shape[0] is not None:  # compiled, and XLA's batched product is slow
        return tf.map_fn(_gram, x)
    return tf.matmul(x, x, transpose_b=True)


def _by_unit(uses: Sequence[tf.Tensor]) -> tf.Tensor:
    """Every use of one dense layer as (units, rows, width)."""
    flat = []
    for use in uses:
        units, *middle, width = lengths(use)
        flat.append(tf.reshape(use, (units, math.prod(middle), width)))
    return tf.concat(flat, 1)


def _gradients(tape: tf.GradientTape, total: tf.Tensor, sources: Any) -> Any:
    found = tape.gradient(total, sources, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return tf.nest.map_structure(tf.convert_to_tensor, found)


def lengths(tensor: tf.Tensor) -> list[Any]:
    """The shape, as plain integers wherever it is known before the graph runs."""
    return [tf.shape(tensor)[i] if size is None else size for i, size in enumerate(tensor.shape)]
