"""Fits to whole tables: XGBoost and DP-EBM on a long one, and the survival peers on the eight."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import inputs
from benchmarks.worker import Job

TESTED = 100_000


def long_table(rows: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The predictors, times and events of `inputs.table`."""
    table = pd.DataFrame(inputs.table(rows, seed), copy=False)
    for name in table.filter(like="level"):
        table[name] = table[name].astype("category")
    return table, table.pop("time").to_numpy(), table.pop("event").to_numpy()


def concordance(risk: Any) -> list[float]:
    """Harrell's index of a function of the predictors, over random pairs of new rows."""
    x, time, event = long_table(TESTED, seed=1)
    found, (i, j) = np.ravel(risk(x)), np.random.default_rng(0).integers(TESTED, size=(2, 10**7))
    return [float((found[i] > found[j])[event[i] & (time[i] < time[j])].mean())]


def xgboost(rows: int, rate: float, depth: int, bins: int) -> Job:
    """Cox's loss on histograms, stopped early on a twentieth of the rows."""
    from xgboost import XGBRegressor

    x, time, event = long_table(rows)
    signed, held = np.where(event, time, -time), rows // 20
    settings = dict(learning_rate=rate, max_depth=depth, max_bin=bins, enable_categorical=True)
    model = XGBRegressor(objective="survival:cox", n_estimators=2000, **settings)
    model.set_params(early_stopping_rounds=10)
    checked = [(x[:held], signed[:held])]
    fit = partial(model.fit, x[held:], signed[held:], eval_set=checked, verbose=False)
    return Job(fit, warm=False, answer=lambda fitted: concordance(fitted.predict))


def dp_ebm(rows: int) -> Job:
    """At epsilon 1, with each column's kind and range given free."""
    from interpret.privacy import DPExplainableBoostingClassifier

    x, _, event = long_table(rows)
    numbers = x.select_dtypes("number")
    x[numbers.columns] = numbers.fillna(numbers.median())
    model = DPExplainableBoostingClassifier(
        feature_types=["continuous" if name in numbers else "nominal" for name in x],
        privacy_bounds={name: (x[name].min(), x[name].max()) for name in numbers},
        epsilon=1,
    )
    return Job(lambda: model.fit(x, event), warm=False)


def cohorts(model: str, ours: str = "", **settings: int) -> Job:
    """One of `peers.survival` on each training table in the working folder."""
    from benchmarks.peers import survival

    tables = [pd.read_csv(file) for file in sorted(Path().glob("cohort_*.csv"))]
    given = [(x, x.pop("time").to_numpy(float), x.pop("event").to_numpy()) for x in tables]
    return Job(lambda: [getattr(survival, model)(*it, **settings) for it in given], warm=False)
