"""Boosted trees for a label. A table's categories are split as categories, never expanded."""

import numpy as np

from ehrprep.cohorts.design import Design
from ehrstudy import trees
from ehrstudy.classifiers.summaries import summarise
from ehrstudy.survival.weights import Weights

_SETTINGS = {
    "objective": "binary",
    "num_iterations": 600,
    "feature_fraction": 0.5,
    "extra_trees": True,  # a threshold is drawn and not searched for, which gives smoother effects
    "max_bin": 63,
    # A level counts for little until it has some hundreds of rows.
    "cat_smooth": 50,
    "cat_l2": 50,
    "max_cat_threshold": 16,
    "max_cat_to_onehot": 8,
}
_RATE, _ROWS_AT_THAT_RATE, _FASTEST_RATE = 0.04, 80_000, 0.15
_PATIENCE = 1.6  # the sum of the learning rates of the trees that may pass without a gain
_LEAF_DIVISOR, _LEAF_LIMITS = 20, (2, 40)  # the smallest leaf holds one row in so many
_ROWS_A_LEAF, _LEAVES = 2500, (12, 31)  # a longer table supports larger trees
_FOLDS = 10  # of patients. One of them chooses the number of trees, or in a small table all do
_SMALL = 500  # rows, of which one fold would be too few to choose by
_LEAST_TO_STOP = 20  # rows, in a smaller table all are needed to learn from
_TREES_UNCHECKED = 25  # in such a table, so that its risks stay near the mean
_CATEGORIES = "categories"


def fit(design: Design, label: np.ndarray, weight: np.ndarray, seed: int) -> Weights:
    """The trees, and for a table the number of levels in each of its ``categories``."""
    weights = {} if design.categories is None else {_CATEGORIES: np.array(design.categories, int)}
    rows = trees.Rows(_features(weights, design, np.arange(design.rows)), label, weight)
    rate = float(np.clip(_RATE * np.sqrt(design.rows / _ROWS_AT_THAT_RATE), _RATE, _FASTEST_RATE))
    settings = _SETTINGS | {
        "learning_rate": rate,
        "num_leaves": int(np.clip(design.rows // _ROWS_A_LEAF, *_LEAVES)),
        "min_data_in_leaf": int(np.clip(design.rows // _LEAF_DIVISOR, *_LEAF_LIMITS)),
        "seed": seed,
    }
    width, patience = rows.x.shape[1], round(_PATIENCE / rate)
    categories = range(width - len(design.categories or ()), width)
    stopping, folds = None, _folds(design.person, label, seed)
    if design.rows <= _LEAST_TO_STOP or not folds:
        settings["num_iterations"] = _TREES_UNCHECKED
    elif design.rows <= _SMALL:
        settings["num_iterations"] = trees.best_size(settings, rows, folds, patience, categories)
    else:
        stopping, rows = trees.Stopping(rows.at(folds[0]), patience), rows.at(~folds[0])
    return weights | trees.fit(settings, rows, stopping, categories).arrays


def logits(weights: Weights, design: Design) -> np.ndarray:
    """Of the scored rows."""
    return trees.total(weights, _features(weights, design, design.scored))


def _folds(person: np.ndarray, label: np.ndarray, seed: int) -> list[np.ndarray]:
    """Masks of the rows of folds of patients, with and without the event in proportion.

    A fold is left out unless both it and the other rows have both classes.
    """
    has_event = np.bincount(person, label) > 0
    shuffled = np.random.default_rng(seed).permutation(len(has_event))
    fold = np.empty(len(has_event), int)
    for side in (False, True):
        patients = shuffled[has_event[shuffled] == side]
        fold[patients] = np.arange(len(patients)) % _FOLDS
    masks = (fold[person] == number for number in range(_FOLDS))
    return [held for held in masks if _has_both(label[held]) and _has_both(label[~held])]


def _has_both(label: np.ndarray) -> bool:
    return bool(label.any() and not label.all())


def _features(weights: Weights, design: Design, rows: np.ndarray) -> np.ndarray:
    """A table's values and then the number of each level, or else summaries of windows.

    A missing value and a new level are NaN.
    """
    if _CATEGORIES not in weights:
        hours = design.hours()
        return np.hstack([summarise(hours), hours.static])[rows]
    (values, _, codes), sizes = design.inputs(rows), weights[_CATEGORIES]
    category = np.repeat(np.arange(len(sizes)), sizes)
    level = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    levels, present = np.full((len(rows), len(sizes)), np.nan, np.float32), codes.tocoo()
    levels[present.row, category[present.col]] = level[present.col]
    return np.hstack([values, levels])
