"""What the training loop needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.training.layers import Layers, Tensors

Weights = dict[str, np.ndarray]


class Model(ABC):
    """A loss written with `Layers`. Subclasses are frozen dataclasses that hold no weights.

    Compiled loops are cached on the model's fields, so a setting that a grid varies is best
    passed in `data`. The first axis of each array in `data` is unknown when the loss is traced.
    """

    @property
    def chunk(self) -> int:
        """Rows processed at a time. It changes the speed, never the mechanism."""
        return 256

    @property
    def compiled_chunk(self) -> int | None:
        """If set, XLA compiles chunks of this many rows wherever every unit has a single row."""
        return None

    def open_axis(self, name: str) -> int | None:
        """The axis of a weight whose length follows the number of inputs, if the loss allows it.

        Short fits without privacy then share one graph, however many inputs they have. Such a
        model leaves those numbers out of its equality, and reads every width off its tensors.
        """
        return None

    @abstractmethod
    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """Starting values, which must not depend on any patient."""

    @abstractmethod
    def loss(self, layers: Layers, data: Tensors, rows: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The loss of each of `rows`, shape (units, rows of a unit).

        A unit is a patient, or one row where rows are sampled alone. Units must not interact.
        Short units are padded with their last row, whose extra losses the loop discards. `seed`
        is for `tf.random.stateless_*`, and is new at every call.
        """

    def ridge(self, name: str, data: Mapping[str, Any]) -> float:
        """The penalty on a weight is half this times its sum of squares: a normal prior.

        It is added outside clipping, so it must not depend on any patient.
        """
        return 0.0


def glorot(rng: np.random.Generator, inputs: int, outputs: int) -> np.ndarray:
    """A uniform (inputs, outputs) matrix that keeps the variance of signals and gradients."""
    limit = np.sqrt(6 / (inputs + outputs))
    return rng.uniform(-limit, limit, (inputs, outputs))
