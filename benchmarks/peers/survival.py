"""Five models of a time to an event, at ordinary settings. Each imports its own library.

A fit takes predictors, times and events, and returns a function from predictors and horizons to
risks of shape (rows, horizons).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

Risks = Callable[[pd.DataFrame, np.ndarray], np.ndarray]


def held_out(model: str, train: dict, tests: list[dict], horizons: list[float]) -> list[np.ndarray]:
    """Fit to a table, and give the risks of each of several others."""
    table = pd.DataFrame(train)
    time, event = table.pop("time").to_numpy(float), table.pop("event").to_numpy()
    risks = globals()[model](table, time, event)
    return [risks(pd.DataFrame(test), np.array(horizons)) for test in tests]


def _design(x: pd.DataFrame, splines: bool = False, gaps: bool = False) -> Any:
    """Levels as flags. Numbers keep their ``gaps``, or get medians, flags and perhaps splines."""
    numbers = list(x.select_dtypes("number"))
    curved = [name for name in numbers if splines and x[name].nunique() > 10]
    filled = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    bent = SplineTransformer(n_knots=4, knots="quantile", include_bias=False)
    return make_column_transformer(
        ("passthrough" if gaps else filled, numbers),
        (make_pipeline(SimpleImputer(strategy="median"), bent), curved),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    ).fit(x)


def _of_sksurv(model: Any, design: Any, x: pd.DataFrame, time: Any, event: Any) -> Risks:
    model.fit(design.transform(x), np.rec.fromarrays([event == 1, time]))

    def risks(x: pd.DataFrame, horizons: np.ndarray) -> np.ndarray:
        curves = model.predict_survival_function(design.transform(x), return_array=True)
        return 1 - curves[:, model.unique_times_.searchsorted(horizons, "right") - 1]

    return risks


def cox(x: pd.DataFrame, time: Any, event: Any, splines: bool = False) -> Risks:
    """scikit-survival's, with a standard normal prior."""
    from sksurv.linear_model import CoxPHSurvivalAnalysis

    return _of_sksurv(CoxPHSurvivalAnalysis(alpha=1.0), _design(x, splines), x, time, event)


def cox_splines(x: pd.DataFrame, time: Any, event: Any) -> Risks:
    """The same, with a cubic spline beside each number of more than ten values."""
    return cox(x, time, event, splines=True)


def forest(x: pd.DataFrame, time: Any, event: Any, trees: int = 200) -> Risks:
    """The random survival forest, with randomForestSRC's leaves of 15."""
    from sksurv.ensemble import RandomSurvivalForest

    model = RandomSurvivalForest(trees, min_samples_leaf=15, n_jobs=-1, random_state=0)
    return _of_sksurv(model, _design(x), x, time, event)


def survival_boost(x: pd.DataFrame, time: Any, event: Any) -> Risks:
    """hazardous's SurvivalBoost at its defaults. It alone also takes competing events."""
    from hazardous import SurvivalBoost

    design = _design(x, gaps=True)
    model = SurvivalBoost(show_progressbar=False, random_state=0)
    model.fit(design.transform(x), pd.DataFrame({"event": event, "duration": time}))
    return lambda x, at: model.predict_cumulative_incidence(design.transform(x), at)[:, 1]


def xgboost(x: pd.DataFrame, time: Any, event: Any) -> Risks:
    """Cox's loss, stopped early on a fifth, and refitted to all; then Breslow's baseline hazard."""
    from xgboost import XGBRegressor

    design = _design(x, gaps=True)
    rows, signed = design.transform(x), np.where(event == 1, time, -time)
    held = np.arange(len(x)) % 5 == 0
    model = XGBRegressor(
        objective="survival:cox",
        n_estimators=2000,
        learning_rate=0.05,
        max_depth=3,
        subsample=0.8,
        colsample_bytree=0.8,
        min_child_weight=5,
        early_stopping_rounds=50,
    )
    model.fit(rows[~held], signed[~held], eval_set=[(rows[held], signed[held])], verbose=False)
    model.set_params(n_estimators=model.best_iteration + 1, early_stopping_rounds=None)
    order = np.argsort(time)
    at_risk = np.cumsum(model.fit(rows, signed).predict(rows)[order][::-1], dtype=float)[::-1]
    jumps = (event == 1) / at_risk[time[order].searchsorted(time)]

    def risks(x: pd.DataFrame, horizons: np.ndarray) -> np.ndarray:
        baseline = jumps @ (time[:, None] <= horizons)
        return -np.expm1(-np.outer(model.predict(design.transform(x)), baseline))

    return risks
