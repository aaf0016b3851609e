"""Boosted trees by LightGBM. A model keeps them in LightGBM's text format, as an array of bytes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

TREES = "trees"
"""The name of that array."""
_CELLS_FOR_THREADS = 500_000  # in a smaller table, threads only wait for each other
_REPEATABLE = {"deterministic": True, "force_col_wise": True, "verbosity": -1}


class Rows(NamedTuple):
    """Inputs ``x`` with NaN for missing values, the ``target`` to predict, and a ``weight``."""

    x: np.ndarray
    target: np.ndarray
    weight: np.ndarray

    def at(self, rows: np.ndarray) -> "Rows":
        """Some of them."""
        return Rows(*(array[rows] for array in self))


class Stopping(NamedTuple):
    """Stop when the loss of validation ``rows`` has not fallen for ``patience`` trees.

    ``loss`` takes their predictions. If it is None, the loss is the one that is fitted.
    """

    rows: Rows
    patience: int
    loss: Callable[[np.ndarray], float] | None = None


class Fitted(NamedTuple):
    """The ``arrays`` to save, the ``size`` in trees that was kept, and their validation loss."""

    arrays: dict[str, np.ndarray]
    size: int
    loss: float


def fit(
    settings: dict[str, Any],
    rows: Rows,
    stopping: Stopping | None = None,
    categories: Sequence[int] = (),
) -> Fitted:
    """Fit with LightGBM's ``settings``. The columns ``categories`` hold the numbers of levels."""
    import lightgbm

    settings, data = _prepared(settings, rows, categories)
    options: dict[str, Any] = {}
    if stopping:
        (x, target, weight), patience, loss = stopping
        options["valid_sets"] = [data.create_valid(x, target, weight=weight)]
        options["callbacks"] = [lightgbm.early_stopping(patience, verbose=False)]
        if loss:
            options["feval"] = lambda predicted, _: ("loss", loss(predicted), False)
            settings["metric"] = "None"
    booster = lightgbm.train(settings, data, **options)
    losses = [value for scores in booster.best_score.values() for value in scores.values()]
    size = booster.best_iteration or booster.current_iteration()
    return Fitted(as_arrays(booster.model_to_string()), size, min(losses, default=np.nan))


def best_size(
    settings: dict[str, Any],
    rows: Rows,
    folds: Sequence[np.ndarray],
    patience: int,
    categories: Sequence[int] = (),
) -> int:
    """The number of trees with the least cross-validated loss. Each fold is a mask of its rows."""
    import lightgbm

    settings, data = _prepared(settings, rows, categories)
    splits = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in folds]
    stopping = lightgbm.early_stopping(patience, verbose=False)
    scores: dict[str, Any] = lightgbm.cv(settings, data, folds=splits, callbacks=[stopping])
    (losses,) = (values for name, values in scores.items() if name.endswith("-mean"))
    return int(np.argmin(losses)) + 1


def _prepared(
    settings: dict[str, Any], rows: Rows, categories: Sequence[int]
) -> tuple[dict[str, Any], Any]:
    """The complete settings, and the rows as LightGBM's data set."""
    import lightgbm

    data = lightgbm.Dataset(
        rows.x, rows.target, weight=rows.weight, categorical_feature=list(categories)
    )
    return settings | _REPEATABLE | {"num_threads": _threads(rows.x)}, data


def as_arrays(text: str) -> dict[str, np.ndarray]:
    """What a model saves, from LightGBM's text."""
    return {TREES: np.frombuffer(text.encode("ascii"), np.uint8)}


def total(weights: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """The sum of the trees' leaves for each row of ``x``: a logit, or a log hazard."""
    import lightgbm

    if not len(x):
        return np.zeros(0)
    booster = lightgbm.Booster(model_str=weights[TREES].tobytes().decode("ascii"))
    read = x[:, : booster.num_feature()]  # migrated trees name no column past the last they split
    return np.asarray(booster.predict(read, raw_score=True, num_threads=_threads(x)))


def _threads(x: np.ndarray) -> int:
    """Zero leaves the number to OpenMP, which a worker of a grid has limited."""
    return 1 if x.size < _CELLS_FOR_THREADS else 0
