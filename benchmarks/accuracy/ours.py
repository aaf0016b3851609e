"""Our survival models, called as a user calls them."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from ehrstudy import Cohort, Cox, DeepSurvival, SplineHazard
from ehrstudy.survival.config import DEFAULT

MODELS = {
    "one Weibull": DeepSurvival(DEFAULT.but(clock=False, members=1, evidence=False)),
    "learned clock": DeepSurvival(DEFAULT.but(members=1, evidence=False)),
    "four members": DeepSurvival(DEFAULT.but(evidence=False)),
    "dsa": DeepSurvival(),
    "dsa_private": DeepSurvival(epsilon=3),
    "spline": SplineHazard(),
    "our_cox": Cox(),
}


def held_out(
    model: str, train: dict, tests: list[dict], horizons: list[float], seed: int = 0
) -> list[np.ndarray]:
    """Fit to a table, and give the risks of each of several others."""
    table, main_first = pd.DataFrame(train), [horizons[1], horizons[0], *horizons[2:]]
    asked = {"outcome": 1, "competing": 2} if (table.event == 2).any() else {}
    cohort = Cohort.from_table(table, time="time", event="event", horizons=main_first, **asked)
    if hasattr(estimator := MODELS[model], "seed"):
        estimator.set_params(seed=seed)
    with warnings.catch_warnings(action="ignore"):  # of few events, rare levels and extreme values
        fitted = estimator.fit(replace(cohort, public=True))  # so that its noise is seeded
        found = [fitted.predict_risk(pd.DataFrame(test), main_first).to_numpy() for test in tests]
    return [each[:, np.argsort(main_first)] for each in found]
