"""How censoring depends on the predictors: a Cox model of it, and who cannot reach a horizon.

The model's linear predictor is the censoring score. Only its order is used: `Survival` takes the
Kaplan-Meier chance of staying uncensored within `bands` of it, so censoring need not have
proportional hazards. That which comes from closing a study does not.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, sparse, stats

from ehrstudy.metrics.bootstrap import Bootstrap, quantiles
from ehrstudy.metrics.outcomes import MIN_EVENTS

MAX_BANDS = 20
MIN_FOLLOWED_IN_BAND = 5  # patients followed to the horizon, who stand in for the band's censored
SIGNIFICANCE = 0.05  # of the test that censoring depends on the predictors
MAX_FITTED_ROWS = 50_000  # which fix the order of the scores well enough

# The ridge penalty keeps a coefficient finite where a predictor fixes the time of censoring.
_RIDGE_PER_PATIENT = 1e-3
_STRAY_FOLLOWED = 1 / 200  # per censored row, so that a few mistyped dates do not hide a limit
_LARGE_SHARE = 0.25  # of the cohort: too many for the neighbouring band to stand in for


class Censoring(NamedTuple):
    """What the predictors say of censoring before one horizon.

    Attributes:
        score: (rows,) higher for those censored sooner. None if censoring seems independent.
        reachable: (rows,) a mask of the rows that could have been followed to the horizon.
        limited_by: If some could not, the position of the predictor that best tells them apart.
    """

    score: np.ndarray | None
    reachable: np.ndarray
    limited_by: int | None = None


def estimate_censoring(
    predictors: np.ndarray,
    duration: np.ndarray,
    ended: np.ndarray,
    horizon: float,
    bootstrap: Bootstrap,
) -> Censoring:
    """Model the censoring before a ``horizon``. It reads no predicted risk, so favours no model.

    Args:
        predictors: (rows, predictors), finite and on any scale.
        duration: (rows,) the time to an event or to censoring.
        ended: (rows,) a mask of the rows that ended in an event, competing or not.
        bootstrap: Gives each row's patient and sampling weight.
    """
    followed = duration >= horizon
    censored = ~ended & ~followed
    everyone = np.ones(len(duration), bool)

    def fit(among: np.ndarray) -> "_CoxModel | None":
        rows = np.flatnonzero(among)
        if len(rows) > MAX_FITTED_ROWS:
            rows = np.random.default_rng(0).choice(rows, MAX_FITTED_ROWS, replace=False)
        if bootstrap.where(rows).count(censored[rows]) < MIN_EVENTS:
            return None
        model = _CoxModel(predictors[rows], duration[rows], censored[rows], bootstrap.where(rows))
        return model.fit() if model.p_value() < SIGNIFICANCE else None

    model = fit(everyone)
    if model is None:
        return Censoring(None, everyone)
    score = model.score(predictors)
    # One predictor, such as the date of entry, marks a limit more sharply than a noisy score.
    strongest = int(np.argmax(abs(model.coefficients)))
    signed = np.sign(model.coefficients[strongest]) * predictors[:, strongest]
    tails = [_unreachable(values, censored, followed, bootstrap) for values in (signed, score)]
    reachable = ~max(tails, key=lambda tail: tail @ bootstrap.sampling_weight.astype(np.float64))
    if reachable.all():
        return Censoring(score, everyone)
    model = fit(reachable)
    return Censoring(None if model is None else model.score(predictors), reachable, strongest)


def bands(score: np.ndarray, followed: np.ndarray, bootstrap: Bootstrap) -> list[np.ndarray]:
    """The row numbers in each band of a censoring ``score``.

    The bands are twentieths of the rows, merged from the top until each has enough patients who
    were ``followed`` to the horizon.
    """
    shares = np.arange(1, MAX_BANDS) / MAX_BANDS
    edges = quantiles(score, shares, bootstrap.sampling_weight)
    twentieth = np.searchsorted(edges, score).astype(np.int8)
    merged, waiting = [], np.empty(0, np.intp)
    for position in reversed(range(MAX_BANDS)):
        waiting = np.append(waiting, np.flatnonzero(twentieth == position))
        if len(pd.unique(bootstrap.patient[waiting[followed[waiting]]])) >= MIN_FOLLOWED_IN_BAND:
            merged.append(waiting)
            waiting = waiting[:0]
    return [*merged[:-1], np.concatenate([*merged[-1:], waiting])]


def _unreachable(
    values: np.ndarray, censored: np.ndarray, followed: np.ndarray, bootstrap: Bootstrap
) -> np.ndarray:
    """A mask of the rows whose ``values`` are too high for any to be followed to the horizon.

    Heavy dropout also leaves a few such rows, by chance. So they count only if they are a large
    share, or if follow-up stops abruptly: as many rows just below them are followed at least half
    as often as all the rest.
    """
    weight = bootstrap.sampling_weight.astype(np.float64)
    levels, level = np.unique(values, return_inverse=True)
    evidence = np.bincount(level, weight * (_STRAY_FOLLOWED * censored - followed))
    tail = level >= len(levels) - 1 - np.argmax(np.cumsum(evidence[::-1]))
    share, nobody = np.average(tail, weights=weight), np.zeros_like(tail)
    if evidence[level[tail].min() :].sum() <= 0 or bootstrap.count(tail & censored) < MIN_EVENTS:
        return nobody
    below = ~tail & (values >= quantiles(values, max(1 - 2 * share, 0), weight))
    if bootstrap.count(below & followed) < MIN_EVENTS:
        return nobody
    nearby, rest = (np.average(followed[rows], weights=weight[rows]) for rows in (below, ~tail))
    return tail if share >= _LARGE_SHARE or nearby >= rest / 2 else nobody


class _CoxModel:
    """Cox regression of the time to censoring, with Breslow's ties and a ridge penalty.

    An event at the time of a censoring comes first, and so is not at risk of it.
    """

    def __init__(
        self, x: np.ndarray, duration: np.ndarray, censored: np.ndarray, bootstrap: Bootstrap
    ) -> None:
        moment = 2 * np.unique(duration, return_inverse=True)[1] + censored
        order = np.argsort(moment)
        moment, self.censored = moment[order], censored[order]
        # A row's risk set is the rows from its `first` on. It is in those of rows up to its `last`.
        self.first = np.searchsorted(moment, moment)
        self.last = np.searchsorted(moment, moment, "right") - 1
        self.patient = np.unique(bootstrap.patient[order], return_inverse=True)[1]
        self.patients = self.patient.max() + 1
        weight = bootstrap.sampling_weight[order].astype(np.float64)
        self.weight = weight * self.patients / weight.sum()
        centred = x[order] - np.average(x[order], axis=0, weights=self.weight)
        spread = np.sqrt(np.average(centred**2, axis=0, weights=self.weight))
        self.spread = np.where(np.ptp(x, axis=0) > 0, spread, np.inf)
        self.x = centred / self.spread
        self.coefficients = np.zeros(x.shape[1])  # per standard deviation

    def p_value(self) -> float:
        """The robust score test that all coefficients are 0 (Lin and Wei, 1989), by patient."""
        x, weight, censored = self.x, self.weight[:, None], self.censored[:, None]
        at_risk = np.cumsum(weight[::-1], axis=0)[::-1][self.first]
        mean_at_risk = np.cumsum((weight * x)[::-1], axis=0)[::-1][self.first] / at_risk
        hazard = weight * censored / at_risk
        expected = x * np.cumsum(hazard, axis=0)[self.last]
        expected -= np.cumsum(hazard * mean_at_risk, axis=0)[self.last]
        by_patient = sparse.csr_array((self.weight, (self.patient, np.arange(len(x)))))
        residuals = by_patient @ (censored * (x - mean_at_risk) - expected)
        total = residuals.sum(axis=0)
        if not total.any():
            return 1.0
        solution, _, rank, _ = np.linalg.lstsq(residuals.T @ residuals, total, rcond=1e-9)
        return float(stats.chi2.sf(total @ solution, rank))

    def fit(self) -> "_CoxModel":
        """Maximise the penalised partial likelihood."""
        ridge = max(1.0, _RIDGE_PER_PATIENT * self.patients)
        log_weight, leaving = np.log(self.weight), self.weight * self.censored

        def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            linear = self.x @ coefficients
            log_at_risk = np.logaddexp.accumulate((log_weight + linear)[::-1])[::-1][self.first]
            log_hazard = np.where(self.censored, log_weight - log_at_risk, -np.inf)
            expected = np.exp(log_weight + linear + np.logaddexp.accumulate(log_hazard)[self.last])
            value = leaving @ (log_at_risk - linear) + ridge * coefficients @ coefficients / 2
            return value, (expected - leaving) @ self.x + ridge * coefficients

        self.coefficients = optimize.minimize(
            loss, self.coefficients, jac=True, method="L-BFGS-B"
        ).x
        return self

    def score(self, x: np.ndarray) -> np.ndarray:
        """The log hazard ratio of each row of ``x``, up to a constant."""
        # Summed column by column, so that equal rows have exactly equal scores.
        score = np.zeros(len(x))
        for column, coefficient in zip(x.T, self.coefficients / self.spread, strict=True):
            score += coefficient * column.astype(np.float64)
        return score
