"""The private classifier of a table beside diffprivlib and DP-EBM, at epsilon 1."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from benchmarks.accuracy import protocol
from benchmarks.accuracy.protocol import Study
from ehrstudy import Classifier, Cohort
from ehrstudy.metrics import Binary, Bootstrap, Estimate, average

EPSILON, DRAWS, RESAMPLES = 1.0, 5, 1000
PEERS = {"diffprivlib": "diffprivlib", "dp_ebm": "interpret"}
MODELS = ("plain", "ours", "schema", *PEERS)


def labelled(study: Study) -> Study:
    """The patients whose status is known at the main horizon, with the event by then as `event`."""
    table, horizon = study.table, study.horizons[1]
    event = (table.event == 1) & (table.time <= horizon)
    return Study(study.name, table.assign(event=event.astype(int))[event | (table.time > horizon)])


def ours(model: str, train: pd.DataFrame, test: pd.DataFrame, epsilon: float, seed: int) -> Any:
    """Held-out risks. The schema has what the peers are given: bounds and levels."""
    schema = {
        name: {"levels": sorted(each.dropna().unique())}
        if each.dtype == object
        else {"range": (each.min(), each.max())}
        for name, each in train.drop(columns="label").items()
    }
    cohort = Cohort.from_table(train, label="label", schema=schema if model == "schema" else None)
    fitted = Classifier(epsilon=None if model == "plain" else epsilon, seed=seed)
    fitted.fit(replace(cohort, public=True))  # so that the seed draws the noise
    return fitted.risks(fitted.cohort(test), {}, True).T


def risks(study: Study, model: str, number: int) -> np.ndarray:
    """Held-out risks, shape (settings, draws, rows). Each fit has a seed of its own."""
    x, draws = study.predictors, 1 if model == "plain" else DRAWS
    places = [(draw, test) for draw in range(draws) for test in study.tests]
    jobs = [
        {"model": model, "train": x.assign(label=study.table.event)[~test], "test": x[test]}
        | {"epsilon": EPSILON, "seed": 100 * number + seed}
        for seed, (_, test) in enumerate(places)
    ]
    if model in PEERS:
        answers = protocol.run(PEERS[model], "peers.private:held_out", *jobs)
    else:
        answers = [ours(**job) for job in jobs]
    found = np.empty((len(answers[0]), draws, len(x)))
    for (draw, test), answer in zip(places, answers, strict=True):
        found[:, draw, test] = answer
    return found.clip(1e-9, 1 - 1e-9)


def scores(study: Study, found: np.ndarray, seed: int) -> dict[str, Estimate]:
    """Of the setting whose test AUROC is highest. Intervals resample patients, and draws too."""
    truth = Binary(study.table.event, Bootstrap(len(study.table), RESAMPLES, seed))

    def auroc(risk: np.ndarray) -> Estimate:
        return average(truth.where(test).auroc(risk) for test in study.tests)

    def over_draws(each: list[Estimate]) -> Estimate:
        drawn = np.random.default_rng(seed).integers(len(each), size=(len(each), RESAMPLES))
        samples = np.take_along_axis(np.array([it.draws for it in each]), drawn, 0)
        return Estimate(float(np.mean([it.value for it in each])), samples.mean(axis=0))

    best = max(found, key=lambda draws: sum(auroc(risk).value for risk in draws))
    metrics = auroc, truth.expected_over_observed, truth.calibration_slope
    return {each.__name__: over_draws([each(risk) for risk in best]) for each in metrics}


def rows() -> Iterator[dict[str, Any]]:
    """A row for each cohort, model and metric; then the mean AUROC, and our paired leads in it."""

    def row(cohort: str, patients: int, model: str, metric: str, it: Estimate) -> dict[str, Any]:
        about = {"cohort": cohort, "patients": patients, "model": model, "metric": metric}
        return about | {"value": it.value, "low": it.low, "high": it.high}

    aurocs, total = {model: list[Estimate]() for model in MODELS}, 0
    for number, study in enumerate(map(labelled, tqdm(protocol.eight(), disable=None))):
        total += len(study.table)
        for model in MODELS:
            found = scores(study, risks(study, model, number), number)
            aurocs[model].append(found["auroc"])
            yield from (row(study.name, len(study.table), model, *each) for each in found.items())
    means = {model: average(each) for model, each in aurocs.items()}
    for model, mean in means.items():
        yield row("mean", total, model, "auroc", mean)
        if model != "ours":
            yield row("mean", total, model, "our_lead", means["ours"] - mean)
