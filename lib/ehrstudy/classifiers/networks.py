"""The privacy paper's three classifiers, over windows of hourly values, masks and their ages."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.training import Layers, Model, Weights, glorot
from ehrstudy.training.layers import Tensors


@dataclass(frozen=True)
class Network(Model):
    """Cross-entropy on windows of `length` hours by `width` inputs, with `static` more beside.

    `data` holds `hours`, and for each window its `first` hour, `static` inputs and `label`. The
    penalty is `data["ridge"] / 2` times the sum of all squared weights, unless an
    `intercept_ridge` treats the intercept apart. Two classes get one logit. Where the last layer
    reads a window as it is, `square` may hold each window's squared length. With two classes,
    `weight` may hold each window's weight.
    """

    length: int
    width: int
    static: int
    classes: int

    @property
    def outputs(self) -> int:
        """The number of logits."""
        return 1 if self.classes == 2 else self.classes

    @abstractmethod
    def hidden(self, layers: Layers, data: Tensors, rows: tf.Tensor) -> tf.Tensor:
        """What the last layer reads from the hours of each of `rows`."""

    def logits(self, layers: Layers, data: Tensors, rows: tf.Tensor) -> tf.Tensor:
        """Shape (units, rows of a unit, outputs)."""
        known = "square" in data and rows.shape[1] == 1
        gram = tf.gather(data["square"], rows)[..., None] if known else None
        logits = layers.dense("output", self.hidden(layers, data, rows), gram=gram)
        if self.static:
            logits += layers.dense("static", tf.gather(data["static"], rows))
        return logits + layers.shared("intercept")[:, None]

    def loss(self, layers: Layers, data: Tensors, rows: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Cross-entropy, in nats."""
        logits, label = self.logits(layers, data, rows), tf.gather(data["label"], rows)
        if self.outputs == 1:
            loss = tf.nn.softplus(logits[..., 0] * tf.cast(1 - 2 * label, tf.float32))
            return loss * tf.gather(data["weight"], rows) if "weight" in data else loss
        return -tf.reduce_sum(tf.nn.log_softmax(logits) * tf.one_hot(label, self.classes), -1)

    def ridge(self, name: str, data: Mapping[str, Any]) -> float:
        """The same for every weight, but perhaps the intercept."""
        return data.get(f"{name}_ridge", data["ridge"])

    def _head(self, output: np.ndarray) -> Weights:
        static = {"static": np.zeros((self.static, self.outputs))} if self.static else {}
        return {"output": output, "intercept": np.zeros(self.outputs), **static}

    def _hours(self, data: Tensors, rows: tf.Tensor) -> tf.Tensor:
        """Shape (units, rows of a unit, hours, width)."""
        first = tf.gather(data["first"], rows)
        return tf.gather(data["hours"], first[..., None] + np.arange(self.length, dtype=np.int32))


@dataclass(frozen=True)
class Logistic(Network):
    """Logistic regression on the flattened window."""

    @property
    def compiled_chunk(self) -> int:
        """As many rows as stay in the processor's cache between the forward and backward passes."""
        return min(self._rows(2**17), 256)

    @property
    def chunk(self) -> int:
        """Without XLA, enough rows to outweigh the cost of starting each operation."""
        return min(self._rows(2**19), 8192)

    def _rows(self, numbers: int) -> int:
        return max(numbers // max(self.length * self.width, 1) // 8 * 8, 8)

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """Zeros."""
        return self._head(np.zeros((self.length * self.width, self.outputs)))

    def hidden(self, layers: Layers, data: Tensors, rows: tf.Tensor) -> tf.Tensor:
        """The window itself."""
        shape = tf.concat([tf.shape(rows), [self.length * self.width]], 0)
        flat = tf.reshape(self._hours(data, rows), shape)
        return tf.ensure_shape(flat, [*rows.shape, self.length * self.width])


@dataclass(frozen=True)
class GRUD(Network):
    """A gated recurrent network whose inputs and state decay between measurements.

    Following Che et al. (2018), each decays by exp(-relu(w * age + b)): a value toward its
    typical level, which is zero after scaling, and the state toward zero. The gates see the mask.
    The reset gate acts after the recurrent product, so each hour needs only one.
    """

    units: int = 64

    @property
    def chunk(self) -> int:
        """Large enough to outweigh the cost of starting each hour's small operations."""
        return 128

    @property
    def compiled_chunk(self) -> int:
        """Few enough that a chunk stays in cache, and that a step's last wastes little."""
        return 8

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """Decay weights start above zero, because at zero the rectifier passes them no gradient."""
        variables, units = self.width // 3, self.units
        return {
            "value_decay": rng.uniform(0.05, 0.2, variables),
            "value_decay_bias": np.zeros(variables),
            "state_decay": rng.uniform(0, 0.02 / variables, (variables, units)),
            "state_decay_bias": np.zeros(units),
            "gates": glorot(rng, 2 * variables, 3 * units),
            # Update gates start at memories of between two hours and the whole window.
            "gates_bias": np.r_[np.log(rng.uniform(1, self.length, units)), np.zeros(2 * units)],
            "recurrent": glorot(rng, units, 3 * units),
            **self._head(glorot(rng, units, self.outputs)),
        }

    def hidden(self, layers: Layers, data: Tensors, rows: tf.Tensor) -> tf.Tensor:
        """The state after the last hour."""

        def shared(name: str) -> tf.Tensor:
            return layers.shared(name)[:, None, None]

        def decay(rate: tf.Tensor) -> tf.Tensor:
            return tf.exp(-tf.nn.relu(rate))

        def hour(state: tf.Tensor, dense: Any, gate: tf.Tensor, fade: tf.Tensor) -> tf.Tensor:
            state = state * fade
            update, reset, new = tf.split(gate, 3, -1)
            past_update, past_reset, past = tf.split(dense(state), 3, -1)
            candidate = tf.tanh(new + tf.sigmoid(reset + past_reset) * past)
            return candidate + tf.sigmoid(update + past_update) * (state - candidate)

        value, mask, age = tf.split(self._hours(data, rows), 3, -1)
        kept = decay(age * shared("value_decay") + shared("value_decay_bias"))
        faded = value * (mask + (1 - mask) * kept)
        gates = layers.dense("gates", faded, mask) + shared("gates_bias")
        fades = decay(layers.dense("state_decay", age) + shared("state_decay_bias"))
        return layers.recur("recurrent", hour, gates, fades)


@dataclass(frozen=True)
class CNN(Network):
    """Parallel convolutions over time, each pooled to its maximum, then one dense layer."""

    filters: int = 64
    units: int = 128
    spans: tuple[int, ...] = (3, 4, 5)

    @property
    def chunk(self) -> int:
        """Small enough for a chunk's unfolded windows to stay in cache."""
        return 256

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """Glorot matrices and zero biases."""
        pooled = len(self.spans) * self.filters
        return {
            **{f"span{n}": glorot(rng, n * self.width, self.filters) for n in self.spans},
            "filter_bias": np.zeros(pooled),
            "dense": glorot(rng, pooled, self.units),
            "dense_bias": np.zeros(self.units),
            **self._head(glorot(rng, self.units, self.outputs)),
        }

    def hidden(self, layers: Layers, data: Tensors, rows: tf.Tensor) -> tf.Tensor:
        """The dense layer's activations."""
        hours = self._hours(data, rows)
        pooled = [tf.reduce_max(layers.convolve(f"span{n}", hours), 2) for n in self.spans]
        features = tf.nn.relu(tf.concat(pooled, -1) + layers.shared("filter_bias")[:, None])
        return tf.nn.relu(layers.dense("dense", features) + layers.shared("dense_bias")[:, None])


NETWORKS: dict[str, type[Network]] = {"lr": Logistic, "grud": GRUD, "cnn": CNN}
