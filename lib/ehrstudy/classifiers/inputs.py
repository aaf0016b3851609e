"""The arrays that a network reads from windows, and its logits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from ehrprep.hours import Windows
from ehrprep.predictors import Predictor
from ehrprep.summaries import summarise
from ehrstudy.backend import tf
from ehrstudy.classifiers.models import NETWORKS, Logistic, Network
from ehrstudy.classifiers.recipes import Recipe
from ehrstudy.training import Layers, Weights, as_tensors

_AGE_AND_SEX_WEIGHT = 2.0  # in summaries, so that they hold their own among many weak features
_PIECE = 2**21  # inputs read at a time


@dataclass(frozen=True, eq=False)
class Inputs:
    """Windows as a `Network` reads them: `hours` and, for each window, `first` and `static`."""

    network: Network
    hours: np.ndarray
    first: np.ndarray
    static: np.ndarray

    @classmethod
    def of(cls, windows: Windows, recipe: Recipe) -> "Inputs":
        """Lay out `windows` for the recipe's model, as single rows wherever it is linear.

        It takes over their hours, so they must come from `Windows.select`.
        """
        hours, first, length = windows.hours, windows.first, windows.length
        static = windows.static.copy()
        if recipe.model == "lr" and (recipe.summary or length == 1):
            hours, first, length = summarise(windows), np.arange(len(first), dtype=np.int32), 1
            static[:, : min(2, windows.coded.start)] *= _AGE_AND_SEX_WEIGHT
        elif recipe.model == "lr" and windows.task != "intervention":
            hours, first, length = hours.reshape(len(hours) // length, -1), first // length, 1
        shape = length, hours.shape[1], static.shape[1], len(windows.classes)
        return cls(NETWORKS[recipe.model](*shape), hours, first, static)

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


def emphasis(columns: Sequence[Predictor]) -> tuple[np.ndarray, np.ndarray, float]:
    """For a table's `features`: a usual value of each, its gain, and a usual length of the two.

    Every weight gets the same noise, so an input learns in proportion to its gain. A flag is
    fainter than a standardised number, and the more so among many levels; a bend says less.
    """
    numbers = sum(each.levels is None for each in columns)
    sizes = np.array([len(each.levels) for each in columns if each.levels], int)
    gains = 1.3 * (np.maximum(sizes, 2) / 2) ** 0.25
    usual = np.r_[np.repeat([0, 0.7, 1], numbers), np.repeat(1 / np.maximum(sizes, 2), sizes)]
    gain = np.r_[np.repeat([1, 0.5, 2], numbers), np.repeat(gains, sizes)]
    length = np.sqrt(max(1.3 * numbers + gains @ gains, 1))
    return usual.astype(np.float32), gain.astype(np.float32), float(length)


def logits(
    network: Network, weights: Weights, data: dict[str, Any], rows: np.ndarray
) -> np.ndarray:
    """Float64 (rows, outputs)."""
    data = {name: data[name] for name in ("hours", "first", "static")}
    most = 1 + _PIECE // (network.length * max(network.width, 256))
    pieces, tensors = (
        np.array_split(rows.astype(np.int32), 1 + len(rows) // most),
        as_tensors(weights),
    )
    found = [_graph(network)(tensors, data, piece[:, None]) for piece in pieces]
    return np.concatenate(found, dtype=np.float64)[:, 0]


def probabilities(logit: np.ndarray) -> np.ndarray:
    """Shape (rows, classes). A single logit is that of the second class against the first."""
    if logit.shape[1] == 1:
        logit = np.hstack([np.zeros_like(logit), logit])
    return special.softmax(logit, axis=1)


@lru_cache(maxsize=16)
def _graph(network: Network) -> Any:
    def run(weights: Any, data: Any, rows: tf.Tensor) -> tf.Tensor:
        return network.logits(Layers(weights), data, rows)

    return tf.function(run, autograph=False, reduce_retracing=True)
