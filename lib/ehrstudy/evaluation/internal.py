"""Internal validation: how a fitted model would do on more patients like its own."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special
from tqdm import tqdm

from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.groups import as_groups
from ehrprep.errors import DataError, Unsupported
from ehrstudy.estimator import Estimator
from ehrstudy.evaluation.running import checked_thresholds, fitted
from ehrstudy.evaluation.scores import Evaluation, FoldFit
from ehrstudy.metrics import MIN_EVENTS

FOLDS = 10
FOLDS_OF_MANY_PATIENTS = 5  # where a fifth fewer training patients costs next to nothing
MANY_PATIENTS = 5000
# Each patient is also in the other folds' training sets, which resampling fixed predictions cannot
# see (Bates, Hastie and Tibshirani, 2024). Smaller resamples widen the intervals by a fifth.
_RESAMPLED = 0.7
_LEAST_SPREAD = 0.05  # of the logits of a model that gives everyone nearly one risk
PRIVATE_REFUSAL = (
    "A private model has no internal validation, because each refit would spend more of the "
    "budget and the scores would be exact. Hold some patients out of the fit, and score them "
    "with: ehrstudy evaluate MODEL HELD_OUT --epsilon E --out DIR."
)


def validate_internally(
    model: Estimator,
    data: Any,
    groups: Sequence[str] = (),
    resamples: int = 1000,
    seed: int = 0,
    thresholds: Sequence[float] = (),
) -> Evaluation:
    """Cross-validate a fitted ``model`` on the ``data`` that it was fitted to.

    Each fold repeats the whole fit, with its encoding and its tuning, on the other folds' patients.
    Only the question and its horizons stay fixed. The folds are stratified by outcome, so their
    predictions are pooled and scored together.

    Raises:
        DataError: If the model is private, or too few patients have the event.
    """
    if model.private:
        raise DataError(PRIVATE_REFUSAL)
    cohort, horizons, reading = model.cohort(data, model.question_), model.horizons_, None
    if isinstance(cohort, Table):
        cohort = cohort.at_times(horizons)
        reading = model.reading_
    for name in groups:
        as_groups(cohort.column(name))  # refuses an unusable column before any refit
    fold = stratified_folds(cohort, seed)
    everyone = FoldFit(model, np.ones(len(fold), bool), seed=0, fold=0)
    own_risks = everyone.predict(cohort, horizons, True)
    risks, spreads = np.full_like(own_risks, np.nan), []
    for number in tqdm(range(fold.max() + 1), "folds", disable=None, leave=False):
        test = fold == number
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the fit to everyone has given the same warnings
            refitted = fitted(model, cohort.subset(~test)).risks(cohort, horizons, True)
        test_rows = test[cohort.patient[cohort.scored]]
        risks[test_rows] = refitted[test_rows]
        spreads.append(_log_spread(refitted))
    instability = np.sqrt(np.mean((np.array(spreads) - _log_spread(own_risks)) ** 2))
    groups = tuple(dict.fromkeys(groups))
    evaluation = Evaluation.of(
        cohort, [everyone], horizons, [risks], resamples, seed, True, groups, _RESAMPLED
    )
    return replace(
        evaluation,
        reading=reading,
        thresholds=checked_thresholds(thresholds),
        refits=len(spreads),
        instability=float(instability),
    )


def _log_spread(risks: np.ndarray) -> float:
    """The log of the standard deviation of the logit of risk. A calibration slope is inverse to it.

    Tuning can make it differ much between fits, and the saved model's slope with it.
    """
    logits = special.logit(risks.clip(1e-6, 1 - 1e-6))
    return float(np.log(max(np.nanstd(logits, axis=0).mean(), _LEAST_SPREAD)))


def stratified_folds(cohort: Cohort, seed: int) -> np.ndarray:
    """Each patient's fold. Patients of each outcome, in a random order, are dealt out in turn."""
    label, censored, _ = cohort.labels
    rows, patients = cohort.scored, len(cohort.patients)
    outcome = np.zeros(patients, int)  # without the event, censored, and then each class of event
    np.maximum.at(outcome, cohort.patient[rows], np.where(censored, 1, 2 * label)[rows])
    if np.count_nonzero(outcome > 1) < MIN_EVENTS:
        raise Unsupported(
            f"Internal validation needs {MIN_EVENTS} patients with the event, and these data have "
            "fewer. A later horizon may have more."
        )
    order = np.lexsort((np.random.default_rng(seed).random(patients), outcome))
    fold = np.empty(patients, int)
    folds = FOLDS if patients < MANY_PATIENTS else FOLDS_OF_MANY_PATIENTS
    fold[order] = np.arange(patients) % folds
    return fold
