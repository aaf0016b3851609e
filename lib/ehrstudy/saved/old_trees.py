"""The boosted trees of format 2, rewritten in LightGBM's text format.

Format 2 has the ``nodes`` of all trees in one array, the ``roots`` at which each tree starts, and
a constant ``start``. A node is a row of: its input, its threshold, whether a missing value goes
left, its left and right children within the tree, whether it is a leaf, and its value.
"""

from typing import Any

import numpy as np

from ehrstudy import trees

_NAN_IS_MISSING, _MISSING_GOES_LEFT = 8, 2  # bits of LightGBM's decision type


def upgrade(arrays: dict[str, np.ndarray]) -> None:
    """Replace each set of trees among the ``arrays``, in place."""
    for prefix in [name.removesuffix("nodes") for name in arrays if name.endswith("nodes")]:
        nodes, roots, start = (arrays.pop(prefix + name) for name in ("nodes", "roots", "start"))
        constant = np.array([[0, 0, 0, 0, 0, 1, start[0]]])
        inputs = int(nodes[:, 0].max()) + 1
        header = {
            "version": "v4",
            "num_class": 1,
            "label_index": 0,
            "max_feature_idx": inputs - 1,
            "feature_names": [f"Column_{number}" for number in range(inputs)],
            "feature_infos": ["none"] * inputs,
        }
        each_tree = enumerate([constant, *np.split(nodes, roots[1:])])
        sections = [header, *({"Tree": number} | _fields(tree) for number, tree in each_tree)]
        text = "tree\n" + "\n\n".join(map(_lines, sections)) + "\n\nend of trees\n"
        arrays[prefix + trees.TREES] = trees.as_arrays(text)[trees.TREES]


def _fields(tree: np.ndarray) -> dict[str, Any]:
    """LightGBM numbers the splits from 0 upward, and the leaves from -1 downward."""
    is_leaf = tree[:, 5] == 1
    number = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
    feature, threshold, missing_left, left, right, _, _ = tree[~is_leaf].T
    return {
        "num_leaves": is_leaf.sum(),
        "num_cat": 0,
        "split_feature": feature.astype(int),
        "threshold": threshold.clip(-1e300, 1e300),
        "decision_type": _NAN_IS_MISSING + _MISSING_GOES_LEFT * missing_left.astype(int),
        "left_child": number[left.astype(int)],
        "right_child": number[right.astype(int)],
        "leaf_value": tree[is_leaf, 6],
    }


def _lines(fields: dict[str, Any]) -> str:
    values = {name: " ".join(map(str, np.ravel(it).tolist())) for name, it in fields.items()}
    return "\n".join(f"{name}={value}" for name, value in values.items())
