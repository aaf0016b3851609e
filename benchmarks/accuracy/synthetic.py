"""Private synthetic copies beside those of AIM and MST, at epsilon 1.

A copy is made from two thirds of a cohort. Our intervals are over the draws of the noise. The peers
are slow, so they have one draw and no interval.
"""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight
from tqdm import tqdm

from benchmarks.accuracy import protocol
from benchmarks.accuracy.protocol import Study
from ehrstudy import Cohort
from ehrstudy.metrics import concordant_pairs

EPSILON, DRAWS = 1.0, 5
SIX = ("dialysis", "framingham", "nwtco", "prostatesurvival", "rott2", "trace")
PEERS = ("aim", "mst")
_RIDGE = 1.0  # on standardised numbers and on indicators of levels, against the summed likelihood


def split(study: Study) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows that are copied, and those that are held out."""
    table, held_out = study.table.drop(columns="patient_id"), study.tests[0]
    return table[~held_out], table[held_out]


def ours(model: str, real: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, float]:
    """A copy and its CPU seconds. The model `schema` is given the levels, as the peers are."""
    from ehrstudy.synthesis import synthesize

    words = real.select_dtypes(object) if model == "schema" else {}
    schema = {name: {"levels": sorted(real[name].dropna().unique())} for name in words}
    cohort = Cohort.from_table(real, time="time", event="event", schema=schema)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        made = synthesize(replace(cohort, public=True), epsilon=EPSILON, seed=seed)  # seeded noise
    return made.table[real.columns], time.process_time() - start


def peer(model: str, real: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    """A peer's copy and its CPU seconds."""
    job = {"model": model, "table": real, "epsilon": EPSILON, "seed": 0}
    ((columns, seconds),) = protocol.run("dpmm", "peers.with_dpmm:copy", job)
    return pd.DataFrame(columns), seconds


def concordance(train: pd.DataFrame, test: pd.DataFrame) -> float:
    """Harrell's concordance on `test`, of a lightly penalised Cox model of `train`."""
    train = train.sort_values("time", ascending=False)
    both = pd.concat([train, test]).drop(columns=["time", "event"])
    numbers = both.select_dtypes("number")
    known = numbers[: len(train)]
    both[numbers.columns] = ((numbers - known.mean()) / known.std().replace(0, 1)).fillna(0)
    x, held_out = np.split(pd.get_dummies(both).to_numpy(float), [len(train)])
    # Newton's method on Breslow's partial likelihood. A risk set ends at the last of a tied time.
    times, event = -train.time.to_numpy(float), train.event.to_numpy() == 1
    last, slopes = times.searchsorted(times[event], "right") - 1, np.zeros(x.shape[1])
    for _ in range(25):
        ratio = np.exp(x @ slopes)
        at_risk = np.cumsum(ratio)[last]
        means = np.cumsum(ratio[:, None] * x, axis=0)[last] / at_risk[:, None]
        expected = ratio * np.cumsum(np.bincount(last, 1 / at_risk, len(x))[::-1])[::-1]
        curvature = x.T @ (expected[:, None] * x) - means.T @ means + _RIDGE * np.eye(len(slopes))
        step = np.linalg.solve(curvature, x.T @ (event - expected) - _RIDGE * slopes)
        slopes += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-5:
            break
    risk = held_out @ slopes
    return concordant_pairs(test.time.to_numpy(), test.event.to_numpy(), risk).concordance


def pair_distance(real: pd.DataFrame, copy: pd.DataFrame) -> float:
    """The mean total variation distance of two-way tables, with numbers cut at the real fifths.

    A column with no more than five values keeps them. A missing value is a bin.
    """
    bins = {}
    for name, column in pd.concat([real, copy]).items():
        if real[name].dtype != object and real[name].nunique() > 5:
            cuts = np.unique(real[name].quantile([0.2, 0.4, 0.6, 0.8]))
            column = pd.Series(np.where(column.isna(), -1, cuts.searchsorted(column)))
        bins[name] = pd.factorize(column, use_na_sentinel=False)[0]
    weights = np.repeat([1 / len(real), -1 / len(copy)], [len(real), len(copy)])
    cells = (one * (other.max() + 1) + other for one, other in combinations(bins.values(), 2))
    return float(np.mean([np.abs(np.bincount(cell, weights)).sum() / 2 for cell in cells]))


def curve_error(real: pd.DataFrame, copy: pd.DataFrame) -> float:
    """The largest difference of the Kaplan-Meier curves at the quartiles of the event times."""
    quartiles = real.time[real.event == 1].quantile([0.25, 0.5, 0.75])

    def survival(table: pd.DataFrame) -> np.ndarray:
        curve = SurvfuncRight(table.time.to_numpy(float), table.event.to_numpy())
        return np.append(1, curve.surv_prob)[curve.surv_times.searchsorted(quartiles, "right")]

    return float(np.abs(survival(real) - survival(copy)).max())


def scores(study: Study, copy: pd.DataFrame, seconds: float) -> dict[str, float]:
    """The three measures of a copy, and the time that it took."""
    real, test = split(study)
    return {
        "concordance_lost": concordance(real, test) - concordance(copy, test),
        "pair_distance": pair_distance(real, copy),
        "curve_error": curve_error(real, copy),
        "cpu_seconds": seconds,
    }


def summary(cohort: str, model: str, draws: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Each measure's mean over the draws, with Student's 95% interval."""
    for metric, values in draws.items():
        mean, margin = values.mean(), stats.t.ppf(0.975, len(values) - 1) * values.sem()
        about = {"cohort": cohort, "model": model, "metric": metric}
        yield about | {"value": mean, "low": mean - margin, "high": mean + margin}


def rows(models: tuple[str, ...] = ("ours", "schema", *PEERS)) -> Iterator[dict[str, Any]]:
    """A row for each cohort, model and measure; and the means over the six. `rhc` is ours alone."""
    studies = {study.name: study for study in protocol.eight()}
    for model in models:
        found = {}
        for number, name in enumerate(
            tqdm(SIX if model != "ours" else (*SIX, "rhc"), disable=None)
        ):
            real, _ = split(studies[name])
            if model in PEERS:
                copies = [peer(model, real)]
            else:
                copies = [ours(model, real, 100 * number + draw) for draw in range(DRAWS)]
            found[name] = pd.DataFrame([scores(studies[name], *copy) for copy in copies])
            yield from summary(name, model, found[name])
        yield from summary("mean", model, sum(found[name] for name in SIX) / len(SIX))
