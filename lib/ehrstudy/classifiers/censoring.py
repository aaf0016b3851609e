"""Learning a risk by a horizon from patients of whom some are censored before it."""

import numpy as np

from ehrprep.cohorts.outcomes import Labels
from ehrstudy.privacy import shares
from ehrstudy.privacy.sums import Sums, shrunk_ratio

_EDGES = np.array([0, 1 / 12, 1 / 6, 1 / 3, 2 / 3, 1])  # in horizons; the hazard is flat between


def loss_weights(
    labels: Labels, patient: np.ndarray, sums: Sums, sampling: np.ndarray | None = None
) -> np.ndarray:
    """Each row's weight in the loss: 1, or less for a row that was censored before the horizon.

    Such a row counts as a survivor, weighted by the cohort's odds of the event until then over its
    odds until the horizon. Without covariates that gives Kaplan-Meier's risk; with them it is exact
    under proportional odds, whoever is likelier to be censored. No weight exceeds 1, so none
    strains a clip norm. First and later rows each have their own curve, from one sum.

    ``patient`` numbers each row's patient, and must not fall. Any ``sampling`` weights, scaled to a
    mean of 1, multiply the result.
    """
    weights = np.ones(len(labels.label), np.float32)
    if sampling is not None:
        weights[:] = sampling / sampling.mean()
    if labels.followed is None:
        return weights
    followed, censored, steps = labels.followed, labels.censored, len(_EDGES) - 1
    turn = np.arange(len(patient)) - patient.searchsorted(patient)  # 0 for a patient's first row
    step = np.searchsorted(_EDGES, followed).clip(1, steps) - 1
    ending = np.select([labels.label == 1, censored], [step, steps + step], 2 * steps)
    endings, counted = np.zeros((patient[-1] + 1, 2, 2 * steps + 1)), turn < 2
    endings[patient[counted], turn[counted], ending[counted]] = weights[counted]
    records = endings.reshape(len(endings), -1)
    counts, noise = sums.total("follow-up", records, np.sqrt(2), shares.CENSORING)
    for is_later, life_table in enumerate(counts.reshape(2, -1)):
        hazard, rows = _cumulative_hazard(life_table, noise), censored & ((turn > 0) == is_later)
        weights[rows] *= np.expm1(np.interp(followed[rows], _EDGES, hazard)) / np.expm1(hazard[-1])
    return weights


def _cumulative_hazard(counts: np.ndarray, noise: float) -> np.ndarray:
    """At each edge, given the events in each step, the censored in each, and those who remain.

    Each step's rate is shrunk toward the overall one as far as chance and noise could explain it.
    """
    events, censored = counts[:-1].reshape(2, -1)
    leaving, widths = events + censored, np.diff(_EDGES)
    exposure = np.maximum(counts.sum() - np.cumsum(leaving) + leaving / 2, 1) * widths
    rate = max(events.sum(), 1) / exposure.sum()
    relative = shrunk_ratio(events, rate * exposure, noise, prior=1.0)
    return np.r_[0, np.cumsum(np.minimum(rate * relative * widths, 5))]
