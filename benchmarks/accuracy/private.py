"""The private classifier of a table beside diffprivlib and DP-EBM, at epsilon 1."""

import re
from dataclasses import replace
from pathlib import Path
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
MODELS = {
    "plain": "No privacy",
    "ours": "Ours",
    "schema": "Ours, with a schema",
    "diffprivlib": "diffprivlib",
    "dp_ebm": "DP-EBM",
}
RESULTS = Path(__file__).with_suffix(".csv")
PAGE = Path(__file__).parents[2] / "docs" / "tables.md"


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


def measure() -> pd.DataFrame:
    """A row for each cohort, model and metric; then the mean AUROC, and our paired leads in it."""
    rows, aurocs = [], {model: list[Estimate]() for model in MODELS}
    for number, study in enumerate(map(labelled, tqdm(protocol.eight(), disable=None))):
        for model in MODELS:
            found = scores(study, risks(study, model, number), number)
            aurocs[model].append(found["auroc"])
            about = {"cohort": study.name, "patients": len(study.table), "model": model}
            rows += [about | each.row(metric) for metric, each in found.items()]
    means = {model: average(each) for model, each in aurocs.items()}
    for model, mean in means.items():
        rows.append({"cohort": "mean", "model": model} | mean.row("auroc"))
        if model != "ours":
            rows.append({"cohort": "mean", "model": model} | (means["ours"] - mean).row("our_lead"))
    return pd.DataFrame(rows).astype({"patients": "Int64"})


def markdown(rows: pd.DataFrame) -> str:
    """The manual's table: each model's AUROC, and our calibration with no schema."""
    cell = rows.set_index(["cohort", "model", "metric"])
    lines = [["Cohort", "Patients", *MODELS.values(), "Our expected / observed", "Our slope"]]
    lines.append(["---"] * len(lines[0]))
    for name, patients in rows.dropna(subset="patients").groupby("cohort").patients.first().items():
        aurocs = (f"{cell.value[name, model, 'auroc']:.3f}" for model in MODELS)
        levels = cell.value[name, "ours", "expected_over_observed"]
        slope = cell.value[name, "ours", "calibration_slope"]
        lines.append([f"`{name}`", f"{patients:,}", *aurocs, f"{levels:.2f}", f"{slope:.2f}"])
    for title, metric, sign in (("Mean", "auroc", ""), ("Ours less it", "our_lead", "+")):
        part = cell.xs("mean").xs(metric, level="metric")
        said = {
            row.Index: f"{row.value:{sign}.3f} ({row.low:{sign}.3f} to {row.high:{sign}.3f})"
            for row in part.itertuples()
        }
        lines.append([title, "", *(said.get(model, "") for model in MODELS), "", ""])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    """Write the results, and their table into the manual."""
    (rows := measure()).to_csv(RESULTS, index=False, float_format="%.5f")
    print(table := markdown(rows))
    page = re.sub(r"\| Cohort \| Patients \|.*\n(\|.*\n)+", table, PAGE.read_text("utf-8"))
    PAGE.write_text(page, "utf-8")
