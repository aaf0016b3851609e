"""A model that is passed through three sites, beside one site's model and the pooled data's."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from benchmarks.accuracy import protocol
from ehrstudy import Classifier, Cohort, Cox, DeepSurvival, SplineHazard
from ehrstudy.metrics import Binary, Bootstrap, Estimate

MODELS = {
    "dsa": DeepSurvival(),
    "spline": SplineHazard(),
    "cox": Cox(),
    "spline_classifier": Classifier(),
    "dsa_private": DeepSurvival(epsilon=1),
    "lr_private": Classifier(epsilon=1),
}
_RESAMPLES = 400


def _scores(study: protocol.Study, model: Any) -> dict[str, Estimate]:
    """The scaled Brier scores of each fold's patients, when the others are split into the sites."""
    table, horizon = study.table, study.horizons[1]
    site, epsilon = table.patient_id // protocol.FOLDS % 3, getattr(model, "epsilon", None)

    def cohort(rows: pd.Series) -> Cohort:
        asked = {"time": "time", "event": "event", "horizons": [horizon]}
        return replace(Cohort.from_table(table[rows], **asked), public=True)  # seeded noise

    risks = {name: np.empty(len(table)) for name in ("one_site", "chain", "pooled")}
    for fold, test in enumerate(study.tests):
        seeded = clone(model).set_params(seed=fold) if epsilon else model
        fits = {"one_site": clone(seeded).fit(cohort(~test & (site == 0)))}
        fits |= {"chain": fits["one_site"], "pooled": clone(seeded).fit(cohort(~test))}
        for later in (1, 2):
            seed = 10 * later + fold
            fits["chain"] = fits["chain"].update(
                cohort(~test & (site == later)), epsilon, seed=seed
            )
        for name, fitted in fits.items():
            risks[name][test] = fitted.predict_risk(table[test]).iloc[:, 0]
    resampled = Bootstrap(len(table), _RESAMPLES, seed=len(table))
    truth = Binary((table.event == 1) & (table.time <= horizon), resampled, table.time / horizon)
    return {name: truth.scaled_brier(risk) for name, risk in risks.items()}


def rows() -> Iterator[dict[str, Any]]:
    """Each score, and the share of the pooled data's gain over one site that the chain recovers."""
    for name, model in MODELS.items():
        with warnings.catch_warnings(action="ignore"):
            found = {study.name: _scores(study, model) for study in protocol.eight()}
        found["mean"] = {
            arm: protocol.mean([each[arm] for each in found.values()]) for arm in found["rhc"]
        }
        for cohort, scores in found.items():
            gained, possible = (scores[arm] - scores["one_site"] for arm in ("chain", "pooled"))
            for metric, it in (scores | {"recovered": gained / possible}).items():
                place = {"cohort": cohort, "model": name, "metric": metric}
                yield place | {"value": it.value, "low": it.low, "high": it.high}
