"""A fitted model's arrays, which are saved under dotted keys such as ``last.0.weights``."""

import numpy as np

Weights = dict[str, np.ndarray]


def part(weights: Weights, name: str | int) -> Weights:
    """The arrays whose keys start with ``name`` and a dot, without that prefix."""
    prefix = f"{name}."
    return {
        key.removeprefix(prefix): array for key, array in weights.items() if key.startswith(prefix)
    }


def prefixed(weights: Weights, name: str | int) -> Weights:
    """The inverse of `part`: the arrays with ``name`` and a dot before their keys."""
    return {f"{name}.{key}": array for key, array in weights.items()}
