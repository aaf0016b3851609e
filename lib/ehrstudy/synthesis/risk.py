"""The private model of the outcome, fitted to the binned predictors within a copy's budget."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from ehrprep.cohorts.cohort import Table
from ehrstudy.classifiers import Classifier
from ehrstudy.estimator.table_encoder import TableEncoder
from ehrstudy.privacy.sums import Sums
from ehrstudy.survival.deep.estimator import DeepSurvival
from ehrstudy.synthesis.columns import Column
from ehrstudy.synthesis.moments import pieces

_ENOUGH = 20_000  # patients for each unit of noise, past which more would only slow the fit


def fit_score(
    table: Table, columns: list[Column], bins: np.ndarray, sums: Sums, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Spend what is left of the budget on `DeepSurvival`, or for a label on logistic regression.

    The table has been read already, so the model gets an encoder of its bins, which costs nothing.
    It returns a function from bins to the log hazard of the event, or its log odds.
    """

    def as_frame(bins: np.ndarray) -> pd.DataFrame:
        cells = (column.for_model(of)[1] for column, of in zip(columns, bins, strict=True))
        return pd.DataFrame({column.name: it for column, it in zip(columns, cells, strict=True)})

    assert sums.ledger is not None
    if sums.size > (most := round(_ENOUGH * max(sums.noise(), 5), -3)):
        chosen = sums.ledger.thin(len(table.patients), most)
        table, bins = table.subset(chosen), bins[:, chosen]
        sums.count(len(chosen))

    model: DeepSurvival | Classifier = Classifier("lr", epsilon=sums.epsilon, seed=seed)
    if table.question.time:  # its baseline hazard is not used, so it is not recalibrated
        model = DeepSurvival(epsilon=sums.epsilon, recalibrate=False, seed=seed)
    predictors = tuple(column.for_model(bins[0, :0])[0] for column in columns)
    codes = tuple(f"{each.name}={level}" for each in predictors for level in each.levels or ())
    variables = tuple(each.name for each in predictors if each.levels is None)
    model.encoder_ = TableEncoder(
        model.needs(), variables=variables, codes=codes, columns=predictors, static_names=codes
    )
    model.horizons_ = main = dict(list(table.horizons.items())[:1])
    design = model.encode(replace(table, frame=as_frame(bins)))
    model.weights_ = model._fit(replace(design, rows_vary=False), sums)
    model.question_ = table.question

    def score(bins: np.ndarray) -> np.ndarray:
        frames = (as_frame(bins[:, rows]) for rows in pieces(bins.shape[1], 8 * len(columns)))
        cohorts = (model.cohort(frame, exact=False) for frame in frames)
        risks = np.concatenate([model.risks(each, main, False)[:, 0] for each in cohorts])
        risks = risks.astype(float).clip(1e-7, 1 - 1e-7)
        return np.log(-np.log1p(-risks)) if table.question.time else special.logit(risks)

    return score
