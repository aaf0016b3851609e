"""The processor's limits, as the rows a second of plain products on every core."""

import numpy as np

from benchmarks import inputs
from benchmarks.worker import Job

_MULTIPLY_ADDS = 3_600_000  # in GRU-D's matrix products, for one example
_SIDE = 2048


def lr(model: str, patients: int, **_: object) -> Job:
    """Reading each window from memory once."""
    hours, _label = inputs.windows(model, patients)
    weights = np.ones(hours.shape[1], np.float32)
    return Job(lambda: hours @ weights, patients)


def grud(**_: object) -> Job:
    """Multiplying large matrices."""
    square = np.ones((_SIDE, _SIDE), np.float32)
    return Job(lambda: square @ square, _SIDE**3 // _MULTIPLY_ADDS)
