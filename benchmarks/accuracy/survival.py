"""Deep Survival Analysis beside five peers: whole records, a third hidden, and competing events."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.accuracy import protocol
from benchmarks.accuracy.protocol import Study
from ehrstudy.metrics import Bootstrap, Estimate, Survival, average

PEERS = {
    "cox": "sksurv",
    "cox_splines": "sksurv",
    "forest": "sksurv",
    "survival_boost": "hazardous",
    "xgboost": "xgboost",
}


def risks(study: Study, model: str) -> np.ndarray:
    """Held-out risks, shape (3, rows, horizons): of the rows as they are, with a third of their
    values hidden, and with those values replaced by the training rows' medians or modes."""
    x, jobs = study.predictors, []
    gone = np.random.default_rng(0).random(x.shape) < 1 / 3
    for test in study.tests:
        usual = x[~test].mode().iloc[0].to_dict() | x[~test].median(numeric_only=True).to_dict()
        filled = x.mask(gone, pd.DataFrame(usual, x.index))
        tests = [each[test].to_dict("list") for each in (x, x.mask(gone), filled)]
        train = study.table[~test].drop(columns="patient_id")
        jobs.append(dict(model=model, train=train, tests=tests, horizons=study.horizons.tolist()))
    entry = "peers.survival:held_out" if model in PEERS else "accuracy.ours:held_out"
    found = np.empty((3, len(x), len(study.horizons)))
    for test, answer in zip(study.tests, protocol.run(PEERS.get(model), entry, *jobs), strict=True):
        found[:, test] = answer
    return found
