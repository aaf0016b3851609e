"""Simulated patients with every kind of column, and each model that is an equation."""

import functools
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ehrstudy import Classifier, Cohort, Cox, DeepSurvival, SplineHazard

ODD_NAME = 'it\'s "odd"\n--</script><b id=planted>'
ODD_LEVEL = "o'neil\"; drop table patients; --</script><i id=planted>\\"
CODES = ["250.83", "250", "428", "38.9", "8", "V57", "E888", "414.01", "786", "996.7", "530.81"]
TIMES = {"time": "days", "event": "status", "outcome": "relapse", "horizons": [400, 90]}
RIVALS = TIMES | {"competing": "death", "ignore": ["relapsed"]}
ALONE = TIMES | {"censored": ["alive", "death"], "ignore": ["relapsed"]}
LABEL = {"label": "relapsed", "ignore": ["days", "status"]}
MODELS = {
    "cox": (Cox(), ALONE),
    "cox, competing": (Cox(), RIVALS),
    "spline": (SplineHazard(), ALONE),
    "spline, competing": (SplineHazard(), RIVALS),
    "spline, rarer": (SplineHazard(), RIVALS | {"outcome": "death", "competing": "relapse"}),
    "spline of a label": (Classifier(), LABEL),
    "lr": (Classifier("lr"), LABEL),
    "private lr": (Classifier(epsilon=3), LABEL),
    "private dsa": (DeepSurvival(epsilon=3), RIVALS),
}


def simulated(size, seed):
    rng = np.random.default_rng(seed)
    centre, code = rng.integers(40, size=size), rng.integers(len(CODES) + 3, size=size)
    rare_codes = [f"{number:.1f}" for number in rng.uniform(1, 999, size)]
    table = pd.DataFrame(
        {
            "age": rng.normal(60, 12, size).round(),
            "marker (ng/mL)": rng.lognormal(size=size),
            "smoker": rng.integers(2, size=size),
            "ejection": [f"{number}%" for number in rng.integers(20, 70, size)],
            "sex": rng.choice(["Female", "Male"], size),
            "clinic": [f"Clínica {number}" for number in centre],
            "ward_id": rng.integers(1, 14, size),
            "diag": np.where(code < len(CODES), np.take(CODES, code, mode="clip"), rare_codes),
            ODD_NAME: rng.choice([ODD_LEVEL, "=1+1", "Élevé"], size),
        }
    )
    marker, age = np.log(table["marker (ng/mL)"]), (table.age - 60) / 12
    score = 0.5 * age + 0.3 * marker**2 + 0.4 * table.smoker * age + (centre % 3 + code % 2) / 2
    times = rng.exponential([2500 * np.exp(-score), 2500 * np.exp(-age), np.full(size, 1500)])
    table.loc[rng.random(size) < 0.15, "marker (ng/mL)"] = np.nan
    table.loc[rng.random(size) < 0.02, "age"] = 999
    return table.assign(
        days=np.ceil(times.min(axis=0)),
        status=np.array(["relapse", "death", "alive"])[times.argmin(axis=0)],
        relapsed=(times[0] < 400).astype(int),
    )


@pytest.fixture(scope="session")
def patients():
    """New patients, among whom are missing values, new levels and other spellings."""
    table = simulated(400, 1).drop(columns=["days", "status", "relapsed"])
    table = table.mask(np.random.default_rng(2).random(table.shape) < 0.1)
    odd = {
        "age": [-40, 300, 60, 9999],
        "ejection": ["<30%", "pending", "55", " 41 %"],
        "sex": ["F", " male ", "other", "NA"],
        "clinic": ["CLÍNICA 7", "elsewhere", "-", "Κλινική"],
        "ward_id": [77, 0, 2.5, 13],
        "diag": ["0389", "25083", "v5700", "I25.10"],
    }
    for name, cells in odd.items():
        table.loc[:3, name] = cells
    table.loc[4:7, "diag"] = ["?", "038.90", "1", "see notes"]
    return table


@pytest.fixture(scope="session")
def fitted():
    @functools.cache
    def fit(name):
        model, question = MODELS[name]
        cohort = replace(Cohort.from_table(simulated(5000, 0), **question), public=True)
        with warnings.catch_warnings(action="ignore"):
            return model.fit(cohort)

    return fit
