"""scikit-learn's boosted trees as plain arrays, so that they are saved without pickle."""

from typing import Any

import numpy as np

_FIELDS = (
    "feature_idx",
    "num_threshold",
    "missing_go_to_left",
    "left",
    "right",
    "is_leaf",
    "value",
)


def coarse(x: np.ndarray, bins: int) -> np.ndarray:
    """Each value moved to the nearest of its column's ``bins`` quantiles.

    scikit-learn then cuts halfway between them, and skips its slow search for weighted quantiles.
    """
    x = np.array(x, order="F")
    for column in x.T:
        known = np.isfinite(column)
        values = np.sort(column[known])
        if np.count_nonzero(np.diff(values)) >= bins:
            kept = np.unique(values[((np.arange(bins) + 0.5) / bins * len(values)).astype(int)])
            column[known] = kept[np.searchsorted((kept[1:] + kept[:-1]) / 2, column[known])]
    return x


def as_arrays(boosted: Any, columns: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """A fitted histogram model of one output: every node's fields, and each tree's first node.

    ``columns`` are those that it was fitted to, if not all.
    """
    trees = [tree.nodes for (tree,) in boosted._predictors]
    nodes = np.concatenate(trees)
    if columns is not None:
        nodes["feature_idx"] = columns[nodes["feature_idx"]]
    return {
        "nodes": np.column_stack([nodes[name].astype(float) for name in _FIELDS]),
        "roots": np.cumsum([0, *map(len, trees[:-1])]),
        "start": np.ravel(boosted._baseline_prediction),
    }


def total(weights: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """The sum of the trees' leaves for each row of ``x``: a logit, or a log hazard."""
    sums = np.full(len(x), weights["start"][0])
    columns = np.asfortranarray(x)
    for tree in np.split(weights["nodes"], weights["roots"][1:]):
        waiting = [(0, np.arange(len(x)))]
        while waiting:
            node, rows = waiting.pop()
            feature, threshold, missing_left, left, right, is_leaf, value = tree[node]
            if is_leaf:
                sums[rows] += value
            else:
                cells = columns[:, int(feature)][rows].astype(float)
                goes_left = ~(cells > threshold) if missing_left else cells <= threshold
                waiting += [(int(left), rows[goes_left]), (int(right), rows[~goes_left])]
    return sums
