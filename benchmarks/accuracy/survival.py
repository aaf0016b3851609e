"""Our survival models beside five peers: whole records, a third hidden, and competing events."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.accuracy import protocol
from benchmarks.accuracy.protocol import Study
from ehrstudy.metrics import Binary, Bootstrap, Estimate, Survival, average

PEERS = {
    "cox": "sksurv",
    "cox_splines": "sksurv",
    "forest": "sksurv",
    "survival_boost": "hazardous",
    "xgboost": "xgboost",
}
WITHOUT_NETWORK = ("spline", "our_cox")
STAGES = ("one Weibull", "learned clock", "four members")
_NOISES, _RESAMPLES = 5, 400
Scores = dict[str, Estimate]


def rows() -> Iterator[dict[str, Any]]:
    """Each score of each model on each cohort, their means, and our lead over each."""
    found: dict[tuple[str, str, str], Scores] = {}
    eight, competing = protocol.eight(), protocol.competing()
    for study in eight:
        for model in ("dsa", *WITHOUT_NETWORK, *PEERS, *STAGES):
            whole, *hidden = (scores(study, each[None]) for each in risks(study, model))
            # A rival gets the better of its own way with missing values, and of medians.
            ways = hidden if model in (*WITHOUT_NETWORK, *PEERS) else hidden[:1]
            best = max(ways, key=lambda each: each["concordance"].value)
            found["whole", study.name, model], found["hidden", study.name, model] = whole, best
        noised = np.array([risks(study, "dsa_private", noise)[0] for noise in range(_NOISES)])
        found["whole", study.name, "dsa_private"] = scores(study, noised)
    for test, model in dict.fromkeys((test, model) for test, _, model in list(found)):
        each = [found[test, name, model] for name in protocol.EIGHT]
        found[test, "mean", model] = {
            name: protocol.mean([it[name] for it in each]) for name in each[0]
        }
    for study in competing:
        for model in ("dsa", *WITHOUT_NETWORK, "survival_boost"):
            found["competing", study.name, model] = scores(study, risks(study, model)[:1])
    for (test, cohort, model), each in found.items():
        if model != "dsa":
            ours = found[test, cohort, "dsa"]
            each |= {f"lead_{k}": ours[k] - each[k] for k in ("concordance", "scaled_brier")}
        for metric, it in each.items():
            place = {"test": test, "cohort": cohort, "model": model, "metric": metric}
            yield place | {"value": it.value, "low": it.low, "high": it.high}
    for test, studies in {"whole": eight, "competing": competing}.items():
        for study in studies:
            place = {"test": test, "cohort": study.name, "model": "dsa", "metric": "patients"}
            yield place | {"value": len(study.table)}


def scores(study: Study, risks: np.ndarray) -> Scores:
    """Of ``risks`` (draws of noise, rows, horizons). All models share a cohort's resamples."""
    time, status = study.table.time.to_numpy(float), study.table.event.to_numpy()
    resampled = Bootstrap(len(time), _RESAMPLES, seed=len(time))
    followed = Survival(time, status == 1, resampled, status == 2)
    found, briers = {}, []
    for position, horizon in enumerate(study.horizons):
        event, risk = (status == 1) & (time <= horizon), risks[..., position]
        briers.append(Binary(event, resampled, time / horizon, status == 2).scaled_brier(risk))
        found[f"ratio_{position + 1}"] = followed.expected_over_observed(risk, horizon)
    ranked = average(followed.where(test).concordance(risks[..., 1]) for test in study.tests)
    return {"concordance": ranked, "scaled_brier": average(briers), **found}


def risks(study: Study, model: str, noise: int | None = None) -> np.ndarray:
    """Held-out risks, shape (3, rows, horizons): of the rows as they are, with a third of their
    values hidden, and with those values replaced by the training rows' medians or modes.

    A private model has a draw of ``noise``, and is tested on the rows as they are.
    """
    x, jobs = study.predictors, []
    gone = np.random.default_rng(0).random(x.shape) < 1 / 3
    for test in study.tests:
        usual = x[~test].mode().iloc[0].to_dict() | x[~test].median(numeric_only=True).to_dict()
        filled = x.mask(gone, pd.DataFrame(usual, x.index))
        tests = [
            each[test].to_dict("list")
            for each in (x, x.mask(gone), filled)[: 3 if noise is None else 1]
        ]
        train = study.table[~test].drop(columns="patient_id")
        jobs.append(dict(model=model, train=train, tests=tests, horizons=study.horizons.tolist()))
        jobs[-1] |= {} if noise is None else {"seed": 1000 * noise + int(test.argmax())}
    entry = "peers.survival:held_out" if model in PEERS else "accuracy.ours:held_out"
    found = np.empty((3, len(x), len(study.horizons)))
    for test, answer in zip(study.tests, protocol.run(PEERS.get(model), entry, *jobs), strict=True):
        found[:, test] = answer
    return found
