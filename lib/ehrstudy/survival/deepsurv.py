"""DeepSurv (Katzman et al., 2018): a perceptron trained on Cox's partial likelihood."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.survival.design import Design, Predictor, Table, proportional_hazards
from ehrstudy.training import Layers, Model, Rows, Schedule, Weights, glorot, train
from ehrstudy.training.layers import Tensors

DECAYS = (3e-4, 1e-3, 3e-3, 1e-2)
BATCH, WIDTH, DROPOUT = 256, 32, 0.1
SCHEDULE = Schedule(800, 0.005, "adam", average=0.5, decay=0.9)


@dataclass(frozen=True)
class DeepSurv(Model):
    """Two hidden layers. Each batch is its own risk set, so it cannot be trained privately."""

    inputs: int

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        sizes = {"first": (self.inputs, WIDTH), "second": (WIDTH, WIDTH), "output": (WIDTH, 1)}
        weights = {name: glorot(rng, *size) for name, size in sizes.items()}
        return weights | {"first.bias": np.zeros(WIDTH), "second.bias": np.zeros(WIDTH)}

    def score(self, layers: Layers, x: tf.Tensor, kept: tf.Tensor | float = 1.0) -> tf.Tensor:
        """Log hazard ratios, shape (rows, 1). ``kept`` is the first layer's dropout factor."""
        x = kept * tf.nn.relu(layers.dense("first", x) + layers.shared("first.bias"))
        x = tf.nn.relu(layers.dense("second", x) + layers.shared("second.bias"))
        return layers.dense("output", x)

    def loss(self, layers: Layers, data: Tensors, rows: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        rows = rows[:, 0]
        kept = tf.nn.experimental.stateless_dropout(tf.ones((tf.size(rows), WIDTH)), DROPOUT, seed)
        score = self.score(layers, tf.gather(data["x"], rows), kept)
        duration = tf.gather(data["duration"], rows)
        at_risk = tf.cast(duration[None] >= duration[:, None], tf.float32)
        return tf.gather(data["event"], rows)[:, None] * (
            tf.math.log(at_risk @ tf.exp(score)) - score
        )

    def ridge(self, name: str, data: Mapping[str, Any]) -> float:
        return 0.0 if name.endswith(".bias") else data["decay"]


def deepsurv(design: Design, seed: int) -> Predictor:
    """On the Cox baseline's columns, later months included. Validation chooses the weight decay."""
    reference = design.filled(design.table(design.split.train)).to_numpy()
    centre, spread = reference.mean(axis=0), np.maximum(reference.std(axis=0), 0.5)
    model = DeepSurv(len(centre))

    def scaled(table: Table) -> np.ndarray:
        return (design.filled(table).to_numpy(np.float32) - centre) / spread

    def fitted(patients: np.ndarray, decay: float) -> Callable[[Table], np.ndarray]:
        table = design.table(patients, design.has_later_months)
        data = {
            "x": scaled(table),
            "duration": table.duration,
            "event": table.event * 1.0,
            "decay": decay,
        }
        layers = Layers(
            train(model, data, Rows(len(table.event), BATCH), SCHEDULE, seed=seed).weights
        )
        return lambda rows: model.score(layers, tf.constant(scaled(rows), tf.float32)).numpy()[:, 0]

    validation = design.table(design.split.validation)
    best = min(
        DECAYS, key=lambda decay: validation.cox_loss(fitted(design.split.train, decay)(validation))
    )
    development = design.split.development
    return proportional_hazards(design.table(development), fitted(development, best))
