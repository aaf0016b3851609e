"""Simulations against a known truth. The tests run a few, and docs/metrics.md reports many.

python tests/report/simulations.py false_alarms COHORTS
python tests/report/simulations.py coverage COHORTS [cox|dsa|spline|boosting|lr]
"""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

import ehrstudy
from ehrstudy import Classifier, Cox, evaluate
from ehrstudy.evaluation import validate_internally
from ehrstudy.evaluation.checks import calibration_checks
from ehrstudy.metrics import Binary

SURVIVAL_MODELS = {"cox": "Cox", "dsa": "DeepSurvival", "spline": "SplineHazard"}
HORIZON = 5
QUESTION = {"time": "years", "event": "died", "horizons": [HORIZON]}
METRICS = ["auroc", "auprc", "brier", "scaled_brier", "expected_over_observed", "calibration_slope"]
EFFECTS = np.array([0.6, 0.4, 0.3, 0, 0, 0, 0, 0])


def patients(size, rng):
    """Eight predictors, of which three matter; about 30% die by the horizon, 25% are censored."""
    x = rng.normal(size=(size, len(EFFECTS)))
    hazard = 0.06 * np.exp(x @ EFFECTS)
    death, censoring = rng.exponential(1 / hazard), rng.exponential(14, size)
    table = pd.DataFrame(x).add_prefix("x")
    table = table.assign(years=np.minimum(death, censoring), died=death <= censoring)
    return table, death <= HORIZON


def true_model():
    """A fitted model whose risks are replaced by those that generate the data."""
    model = Cox().fit(patients(300, np.random.default_rng(0))[0], **QUESTION)

    def risks(cohort, times, competing):
        x = cohort.frame.filter(regex=r"^x\d").to_numpy()
        return -np.expm1(-0.06 * np.exp(x @ EFFECTS) * HORIZON)[:, None]

    model.risks = risks
    return model


def false_alarms(size, cohorts, epsilon=None, resamples=200):
    """For each cohort, whether the true model is called miscalibrated, overall or in 10 groups."""
    model, flagged = true_model(), []
    for seed in range(cohorts):
        rng = np.random.default_rng([size, seed])
        table = patients(size, rng)[0]
        table = table.assign(sex=rng.choice(["f", "m"], size), site=rng.choice([*"abcde"], size))
        cohort = replace(model.cohort(table, model.question_), public=True)
        options = {"resamples": resamples, "seed": seed, "epsilon": epsilon}
        evaluation = evaluate(model, cohort, ["sex", "site", "x0"], **options)
        rows = pd.DataFrame(calibration_checks(evaluation), columns=["metric", "verdict"])
        flagged.append(rows.verdict[rows.metric.str.endswith("_adjusted")].ne("").any())
    return np.array(flagged)


def coverage(kind, cohorts, size=300, resamples=200):
    """Whether each interval holds the fitted model's score on 50,000 new, uncensored patients."""
    population, died = patients(50_000, np.random.default_rng(0))
    truth, covered = Binary(died), []
    for seed in range(cohorts):
        table, label = patients(size, np.random.default_rng([size, seed, 1]))
        if kind in SURVIVAL_MODELS:
            model = getattr(ehrstudy, SURVIVAL_MODELS[kind])().fit(table, **QUESTION)
        else:
            table = table.drop(columns="years").assign(died=label)
            model = Classifier(kind).fit(table, label="died")
        evaluation = validate_internally(model, table, resamples=resamples, seed=seed)
        risk = model.predict_risk(population).iloc[:, 0]
        scores = {name: evaluation.score(name) for name in METRICS}
        covered.append(
            {
                name: score.low <= getattr(truth, name)(risk).value <= score.high
                for name, score in scores.items()
            }
        )
    return pd.DataFrame(covered)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    count = int(sys.argv[2])
    if sys.argv[1] == "coverage":
        print(coverage(*sys.argv[3:] or ["cox"], count).mean())
    else:
        for size, epsilon in [(300, None), (700, None), (3000, None), (5000, 1)]:
            print(size, epsilon, false_alarms(size, count, epsilon).mean(), flush=True)
