"""L-BFGS on a TensorFlow loss of named arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from ehrstudy.backend import TRACING, tf

Arrays = dict[str, np.ndarray]


class Minimiser:
    """Minimises ``loss(weights, *data)``, which is traced once however often it is run."""

    def __init__(self, loss: Callable[..., tf.Tensor], like: Arrays) -> None:
        self.shapes = {name: each.shape for name, each in like.items()}
        self.sizes = [each.size for each in like.values()]

        def value_and_gradient(flat: tf.Tensor, *data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            value = loss(self._named(tf.split(flat, self.sizes), tf.reshape), *data)
            return value, tf.gradients(value, flat)[0]

        self.traced = tf.function(value_and_gradient, autograph=False)

    def _named(self, parts: list[Any], reshape: Callable[..., Any]) -> dict[str, Any]:
        shapes = self.shapes.items()
        return {name: reshape(it, shape) for (name, shape), it in zip(shapes, parts, strict=True)}

    def run(self, start: Arrays, steps: int, *data: np.ndarray) -> Arrays:
        """The weights after at most so many evaluations of the loss."""
        flat = np.concatenate([start[name].ravel() for name in self.shapes])
        constants = [tf.constant(each, tf.float32) for each in data]
        with TRACING:
            graph = self.traced.get_concrete_function(tf.constant(flat, tf.float32), *constants)

        def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = graph(tf.constant(point, tf.float32), *constants)
            return float(value), gradient.numpy().astype(float)

        options = {"maxfun": steps, "ftol": 1e-6}
        found = optimize.minimize(evaluate, flat, jac=True, method="L-BFGS-B", options=options).x
        return self._named(np.split(np.float32(found), np.cumsum(self.sizes)[:-1]), np.reshape)
