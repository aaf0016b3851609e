"""Two private classifiers. Both get each column's exact scale, bounds, median and levels free."""

from typing import Any

import numpy as np
import pandas as pd

PENALTIES = (0.01, 0.1, 1.0, 10.0)  # diffprivlib's C


def held_out(model: str, train: dict, test: dict, epsilon: float, seed: int) -> np.ndarray:
    """Fit to a table with a `label`, and give another's risks, shape (settings, rows)."""
    x, new = pd.DataFrame(train), pd.DataFrame(test)
    y = x.pop("label").to_numpy()
    return np.array(globals()[model](*filled(x, new), y, epsilon, seed))


def filled(x: pd.DataFrame, new: pd.DataFrame) -> list[pd.DataFrame]:
    """Neither takes gaps. So a number gets its median and a flag, and a category a level."""
    medians = x.median(numeric_only=True)
    gappy = [name for name in medians.index if x[name].isna().any()]
    return [
        each.fillna(medians).fillna("gap").join(1.0 * each[gappy].isna().add_suffix(" gap"))
        for each in (x, new)
    ]


def diffprivlib(x: pd.DataFrame, new: pd.DataFrame, y: Any, epsilon: float, seed: int) -> list:
    """Logistic regression at each penalty, on rows that are scaled to a median length of 1."""
    from diffprivlib.models import LogisticRegression

    flags = pd.get_dummies(x, dtype=float)
    spread = flags.std().where(flags.columns.isin(x.columns), 1).replace(0, 1)
    x, new = (
        ((each - flags.mean()) / spread).to_numpy()
        for each in (
            flags,
            pd.get_dummies(new, dtype=float).reindex(columns=flags.columns, fill_value=0),
        )
    )
    length = np.median(np.linalg.norm(x, axis=1))
    x, new = (it / np.maximum(np.linalg.norm(it, axis=1), length)[:, None] for it in (x, new))
    settings = {"epsilon": epsilon, "data_norm": 1.0, "max_iter": 500, "random_state": seed}
    return [
        LogisticRegression(C=C, **settings).fit(x, y).predict_proba(new)[:, 1] for C in PENALTIES
    ]


def dp_ebm(x: pd.DataFrame, new: pd.DataFrame, y: Any, epsilon: float, seed: int) -> list:
    """The private explainable boosting machine, at its defaults."""
    from interpret.privacy import DPExplainableBoostingClassifier

    numbers = x.select_dtypes("number")
    model = DPExplainableBoostingClassifier(
        epsilon=epsilon,
        delta=1e-5,
        feature_types=["continuous" if name in numbers else "nominal" for name in x],
        privacy_bounds={name: (each.min(), each.max()) for name, each in numbers.items()},
        random_state=seed,
    )
    return [model.fit(x, y).predict_proba(new)[:, 1]]
