"""The default classifier beside scikit-learn's, on the eight cohorts and on the diabetes stays."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

from benchmarks.accuracy import protocol
from benchmarks.accuracy.private import labelled
from ehrstudy import Classifier, Cohort
from ehrstudy.metrics import Binary, Bootstrap, Estimate, average

_RESAMPLES, _NOISES, _DIABETES_FOLDS = 400, 2, 5
_READMISSION = {"label": "readmitted", "outcome": "<30", "id": "patient_nbr"}


def _peers() -> dict[str, Any]:
    def pipeline(model: Any, *steps: Any) -> Any:
        numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), *steps)
        levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        columns = make_column_transformer(
            (numbers, make_column_selector(dtype_include="number")),
            (levels, make_column_selector(dtype_exclude="number")),
        )
        return make_pipeline(columns, model)

    def ridge() -> Any:
        penalties = np.logspace(-2.5, 1, 6)
        return LogisticRegressionCV(Cs=penalties, cv=3, scoring="neg_log_loss", max_iter=300)

    trees = HistGradientBoostingClassifier(learning_rate=0.05, max_depth=3, max_iter=150)
    return {
        "logistic": pipeline(ridge(), StandardScaler()),
        "logistic_splines": pipeline(ridge(), SplineTransformer(n_knots=4)),
        "boosting": pipeline(trees),
        "forest": pipeline(RandomForestClassifier(150, min_samples_leaf=10, random_state=0)),
    }


def _auroc(label: Any, patient: Any, tests: list[np.ndarray], risk: np.ndarray) -> Estimate:
    truth = Binary(label, Bootstrap(patient, _RESAMPLES, seed=len(label)))
    return average(truth.where(test).auroc(risk) for test in tests)


def _of_cohort(study: protocol.Study) -> dict[str, Estimate]:
    """Each model's AUROC, that of the best peer with hindsight, and our lead over that."""
    x, label, aurocs = study.predictors, study.table.event, {}
    for name, model in ({"ours": Classifier()} | _peers()).items():
        risk = np.empty(len(x))
        for test in study.tests:
            risk[test] = model.fit(x[~test], label[~test]).predict_proba(x[test])[:, 1]
        aurocs[name] = _auroc(label, len(x), study.tests, risk)
    best = max((aurocs[name] for name in _peers()), key=lambda auroc: auroc.value)
    return aurocs | {"best_peer": best, "our_lead": aurocs["ours"] - best}


def _of_diabetes(file: Path) -> dict[str, Estimate]:
    """The file as it is, with no schema, in five folds by patient."""
    stays = pd.read_csv(file, keep_default_na=False).drop(columns="encounter_id")
    fold = pd.util.hash_array(stays.patient_nbr.to_numpy()) % _DIABETES_FOLDS
    tests, aurocs = [fold == number for number in range(_DIABETES_FOLDS)], {}
    for name, epsilon, draws in ("ours", None, 1), ("ours_private", 1, _NOISES):
        risks = np.empty((draws, len(stays)))
        for number, test in enumerate(tests):
            cohort = replace(Cohort.from_table(stays[~test], **_READMISSION), public=True)
            for draw in range(draws):
                model = Classifier(epsilon=epsilon, seed=10 * number + draw).fit(cohort)
                risks[draw, test] = model.predict_proba(stays[test])[:, 1]
        aurocs[name] = _auroc(stays.readmitted == "<30", stays.patient_nbr, tests, risks)
    return aurocs


def rows() -> Iterator[dict[str, Any]]:
    """The AUROC of each model on each cohort, and their means over the eight."""
    with warnings.catch_warnings(action="ignore"):
        found = {study.name: _of_cohort(labelled(study)) for study in protocol.eight()}
        found["mean"] = {
            name: protocol.mean([each[name] for each in found.values()]) for name in found["rhc"]
        }
        if (file := Path(os.environ.get("EHRSTUDY_DATA", ""), "diabetes130.csv.gz")).is_file():
            found["diabetes"] = _of_diabetes(file)
    for cohort, aurocs in found.items():
        for model, it in aurocs.items():
            place = {"cohort": cohort, "model": model, "metric": "auroc"}
            yield place | {"value": it.value, "low": it.low, "high": it.high}
