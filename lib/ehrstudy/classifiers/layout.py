"""Windows laid out as a network reads them, and its logits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from ehrprep.cohorts.design import Hours
from ehrstudy.backend import tf
from ehrstudy.classifiers.networks import NETWORKS, Logistic, Network
from ehrstudy.classifiers.recipes import Recipe
from ehrstudy.classifiers.summaries import side_by_side
from ehrstudy.training import Layers, Weights, as_tensors

_PIECE = 2**21  # inputs read at a time


@dataclass(frozen=True, eq=False)
class Layout:
    """A `Network`'s ``hours`` and, for each window, its ``first`` hour and ``static`` inputs."""

    network: Network
    hours: np.ndarray
    first: np.ndarray
    static: np.ndarray

    @classmethod
    def of(cls, windows: Hours, recipe: Recipe, classes: int = 2) -> "Layout":
        """Lay out windows for the recipe's model, as single rows wherever it is linear.

        It takes over their arrays, which `standardise` changes.
        """
        hours, first, length, static = windows.hours, windows.first, windows.length, windows.static
        if recipe.reads_summaries(length):
            hours, static = side_by_side(windows)
            first, length = np.arange(len(first), dtype=np.int32), 1
        elif recipe.model == "lr" and not windows.overlapping:
            hours, first, length = hours.reshape(len(hours) // length, -1), first // length, 1
        network = NETWORKS[recipe.model](length, hours.shape[1], static.shape[1], classes)
        return cls(network, hours, first, np.ascontiguousarray(static))

    @property
    def width(self) -> int:
        """The number of `features`."""
        return self.network.width + self.network.static

    def features(self, rows: Any = slice(None)) -> np.ndarray:
        """The mean hour and the static inputs of some windows, side by side."""
        first, length = self.first[rows], self.network.length
        mean = sum(self.hours[first + hour] for hour in range(length)) / length
        return np.hstack([mean, self.static[rows]])

    def pieces(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """`features`, of a few rows at a time."""
        count = 1 + 4 * len(rows) * self.network.width // _PIECE
        return map(self.features, np.array_split(rows, count))

    def standardise(self, centre: np.ndarray | None, gain: np.ndarray | None = None) -> None:
        """In place, subtract a vector that is laid out as `features`, and multiply by another."""
        width = self.network.width
        for part, columns in (self.hours, np.s_[:width]), (self.static, np.s_[width:]):
            if centre is not None:
                part -= centre[columns]
            if gain is not None:
                part *= gain[columns]

    def tensors(self) -> dict[str, Any]:
        """The `data` of a `Network`, but for the labels and the ridge."""
        data = {"hours": self.hours, "first": self.first, "static": self.static}
        if isinstance(self.network, Logistic) and self.network.length == 1:
            data["square"] = np.einsum("ij,ij->i", self.hours, self.hours)[self.first]
        return as_tensors(data)

    def logits(self, weights: Weights, rows: np.ndarray) -> np.ndarray:
        """Float64, shape (rows, outputs)."""
        data = as_tensors({"hours": self.hours, "first": self.first, "static": self.static})
        most = 1 + _PIECE // (self.network.length * max(self.network.width, 256))
        graph, tensors = _graph(self.network), as_tensors(weights)
        pieces = np.array_split(rows.astype(np.int32), 1 + len(rows) // most)
        logits = [graph(tensors, data, piece[:, None]) for piece in pieces]
        return np.concatenate(logits, dtype=np.float64)[:, 0]

    def probabilities(self, weights: Weights, rows: np.ndarray) -> np.ndarray:
        """Shape (rows, classes). A single logit is that of the second class against the first."""
        logits = self.logits(weights, rows)
        if logits.shape[1] == 1:
            logits = np.hstack([np.zeros_like(logits), logits])
        return special.softmax(logits, axis=1)


@lru_cache(maxsize=16)
def _graph(network: Network) -> Any:
    def run(weights: Any, data: Any, rows: tf.Tensor) -> tf.Tensor:
        return network.logits(Layers(weights), data, rows)

    return tf.function(run, autograph=False, reduce_retracing=True)
