"""Cox's proportional hazards model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ehrprep.cohorts.design import Design
from ehrstudy.estimator import Needs
from ehrstudy.export.columns import Columns
from ehrstudy.export.script import Term, total, weighted
from ehrstudy.survival import newton
from ehrstudy.survival.baselines import Proportional, Sample
from ehrstudy.survival.equation import WrittenHazards
from ehrstudy.survival.estimator import Horizons
from ehrstudy.survival.weights import Weights, prefixed

_MIN_LOG_RATIO = -600  # against the highest hazard, so that no risk set sums to zero
_AGE_AND_SEX = 2  # they are the first columns of the features
_TOO_MANY = (
    f"Cox's model has fewer than {newton.EVENTS_A_COEFFICIENT} events for each coefficient here, "
    "of the outcome or of the competing event, so its risks will be too extreme for new patients. "
    "Use a penalised model: SplineHazard (--model spline), or Cox(penalty=[0.01, 0.1, 1])."
)


class _RiskSets:
    """The risk set that each event faces, by Efron's (1977) method for tied times.

    The j-th of d tied events, counted from 0, faces all who are still at risk, less j / d of each
    of those d. With sampling weights, each of the d counts by their mean weight, as in R's coxph.
    """

    def __init__(self, time: np.ndarray, event: np.ndarray, weight: np.ndarray) -> None:
        times, ties = np.unique(time[event], return_counts=True)
        last_time_at_risk = times.searchsorted(time, "right") - 1

        def by_time(is_counted: np.ndarray) -> sparse.csr_matrix:
            rows = np.flatnonzero(is_counted)
            cells = last_time_at_risk[rows], rows
            return sparse.csr_matrix((np.ones(len(rows)), cells), (len(times), len(time)))

        self.leaving = by_time(last_time_at_risk >= 0)  # (times, rows)
        self.failing = by_time(event)  # (times, rows)
        self.time_of_event = np.repeat(np.arange(len(times)), ties)
        first_of_tie = (np.cumsum(ties) - ties)[self.time_of_event]
        self.share_gone = (np.arange(ties.sum()) - first_of_tie) / ties[self.time_of_event]
        self.event_weight = (self.failing @ weight / ties)[self.time_of_event]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The sum of ``values`` (rows, any) over each event's risk set, shape (events, any)."""
        at_risk = np.cumsum((self.leaving @ values)[::-1], axis=0)[::-1]
        tied = (self.failing @ values)[self.time_of_event]
        return at_risk[self.time_of_event] - self.share_gone[:, None] * tied

    def accumulated(self, jumps: np.ndarray) -> np.ndarray:
        """For each row, the sum of the ``jumps`` (events, any) of the risk sets that it was in."""
        by_time = sparse.csr_matrix(
            (np.ones(len(jumps)), (self.time_of_event, np.arange(len(jumps))))
        )
        cumulative = np.cumsum(by_time @ jumps, axis=0)
        after_failing = by_time @ (self.share_gone[:, None] * jumps)
        return self.leaving.T @ cumulative - self.failing.T @ after_failing

    def at_events(self, values: np.ndarray) -> np.ndarray:
        """For each row that has the event, the mean of the ``values`` (events, any) at its time."""
        totals = np.add.reduceat(values, np.flatnonzero(self.share_gone == 0))
        return self.failing.T @ (totals / np.bincount(self.time_of_event)[:, None])


class _PartialLikelihood:
    """The weighted sum over events of x . b - log(the risk set's sum of exp(x . b))."""

    def __init__(self, sample: Sample) -> None:
        self.x, self.event, self.weight = sample.x, sample.event, sample.weight
        self.risk_sets = _RiskSets(sample.duration, self.event, self.weight)

    def move_to(self, weights: np.ndarray) -> float:
        score, event_weight = self.x @ weights, self.risk_sets.event_weight
        score = (score - score.max()).clip(_MIN_LOG_RATIO)
        self.ratios = (self.weight * np.exp(score))[:, None]
        self.totals = self.risk_sets.sums(self.ratios)
        self.jumps = event_weight[:, None] / self.totals
        self.expected = self.ratios * self.risk_sets.accumulated(self.jumps)
        return (self.weight * score)[self.event].sum() - event_weight @ np.log(self.totals[:, 0])

    def gradient(self) -> np.ndarray:
        return (self.weight * self.event - self.expected[:, 0]) @ self.x

    def information(self) -> tuple[np.ndarray, np.ndarray]:
        """Also the mean of x over each event's risk set."""
        means = self.risk_sets.sums(self.ratios * self.x) / self.totals
        of_rows = np.sqrt(self.expected) * self.x
        of_sets = np.sqrt(self.risk_sets.event_weight)[:, None] * means
        return of_rows.T @ of_rows - of_sets.T @ of_sets, means

    def scatter(self, patient: np.ndarray) -> np.ndarray:
        """From the score residuals of Lin and Wei (1989), with Efron's method for ties."""
        _, means = self.information()
        observed = (self.weight * self.event)[:, None] * (self.x - self.risk_sets.at_events(means))
        expected = self.expected * self.x - self.ratios * self.risk_sets.accumulated(
            self.jumps * means
        )
        membership = sparse.csr_matrix((np.ones(len(patient)), (patient, np.arange(len(patient)))))
        of_patients = membership @ (observed - expected)
        return of_patients.T @ of_patients


class Cox(Proportional):
    """Cox proportional hazards regression, with a ridge penalty.

    A missing value is replaced with the median, and an indicator records that it was missing.

    Args:
        penalty: The strength of the ridge, on the scale of lifelines' ``penalizer``, or several
            strengths to choose from. None means a standard normal prior, which is just enough to
            keep the coefficient of a rare category finite.
        age_and_sex: On records, whether to use age and sex as the only predictors.
        horizons: The times by which to predict the risk. None means the cohort's horizons.
    """

    name = "cox"

    def __init__(
        self,
        penalty: float | Sequence[float] | None = None,
        age_and_sex: bool = False,
        horizons: Horizons = None,
    ) -> None:
        self.penalty, self.age_and_sex, self.horizons = penalty, age_and_sex, horizons

    def needs(self) -> Needs:
        return replace(super().needs(), linear=True)

    def _settings(self) -> list[Any]:
        return list(np.ravel(np.array(self.penalty, object)))

    def _scorer(self, sample: Sample, penalty: float | None) -> Weights:
        centre, spread = sample.x.mean(axis=0, dtype=float), sample.x.std(axis=0, dtype=float)
        used = spread > 1e-6
        if self.age_and_sex:
            used[_AGE_AND_SEX:] = False
        x, spread = sample.x[:, used], spread[used]
        if penalty is None:
            # A standard normal prior on the effect of one standard deviation, or of half a flag.
            is_flag = ((x == 0) | (x == 1)).all(axis=0)
            ridge = np.where(is_flag, newton.FLAG_PRECISION / spread**2, 1)
            if sample.event.sum() < newton.EVENTS_A_COEFFICIENT * used.sum():
                warnings.warn(_TOO_MANY, stacklevel=2)
        else:
            ridge = np.full(len(spread), penalty * sample.weight.sum())
        weights = {"centre": centre, "used": used, "spread": spread}
        weights["means"] = np.average(sample.x[sample.event], 0, sample.weight[sample.event])
        return _solved(weights, sample, newton.ridge_prior(ridge))

    def _refitted(self, design: Design) -> Weights:
        refitted, everyone = dict(self.weights_), np.ones(len(design.patients), bool)
        for cause in np.flatnonzero(design.happened[design.first_rows].any(axis=0)):
            if "precision" in (old := self._weights_of(cause)):
                prior = old | {"coefficients": old["coefficients"][old["used"]] * old["spread"]}
                new = _solved(old, self._sample(design, everyone, cause, later=False), prior)
                # The baseline stays that of the earlier patients, whose events had these means.
                moved = (new["coefficients"] - old["coefficients"]) @ (old["means"] - old["centre"])
                new["baseline"] = old["baseline"] * [[1], [np.exp(-moved)]]
                refitted |= prefixed(new, cause)
        return refitted if "0.precision" in refitted else self.weights_

    def _errors(self, design: Design, reference: np.ndarray) -> np.ndarray | None:
        x, errors = self._features(design, design.scored), []
        for weights in filter(None, map(self._weights_of, range(2))):
            if "precision" not in weights:  # as in a model of format 2
                return None
            contrasts = (x - x[reference])[:, weights["used"]] / weights["spread"]
            errors.append(newton.errors(weights, contrasts))
        return np.column_stack(errors)

    def _written_hazards(self, columns: Columns) -> WrittenHazards:
        script, medians = columns.script, self.weights_["medians"]
        values = [script.call("fill", *pair) for pair in zip(columns.values, medians, strict=True)]
        causes = list(filter(None, map(self._weights_of, range(2))))
        ratios = []
        for weights in causes:
            ends = np.cumsum([_AGE_AND_SEX, len(values), len(self.codes_)])
            _, of_values, of_levels, of_missing = np.split(weights["coefficients"], ends)
            score = total(
                [
                    -(weights["centre"] @ weights["coefficients"]),
                    *weighted(of_values, values),
                    *columns.of_levels(of_levels),
                    *weighted(of_missing, columns.missing()),
                ]
            )
            score = script.let("score", score, "The log hazard ratio against the mean patient.")
            ratios.append(
                script.let("ratio", script.call("exp", script.call("clip", score, -99.0, 50.0)))
            )

        def between(start: float, end: float) -> list[Term]:
            reached = [self._baseline(weights, np.array([start, end])) for weights in causes]
            return [
                (by_end - (by_start if start else 0)) * ratio
                for (by_start, by_end), ratio in zip(reached, ratios, strict=True)
            ]

        return WrittenHazards(between, self.weights_["steps"])

    def _score(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        return (x - weights["centre"]) @ weights["coefficients"]


def _solved(weights: Weights, sample: Sample, prior: Weights) -> Weights:
    """The ``weights`` with those of `newton.fit` on the ``used`` features, once standardised."""
    used, spread = weights["used"], weights["spread"]
    standardised = (sample.x[:, used] - weights["centre"][used]) / spread
    likelihood = _PartialLikelihood(sample._replace(x=standardised))
    fitted = newton.fit(likelihood, prior, newton.clusters(sample.patient, sample.weight))
    coefficients = np.zeros(len(used))
    coefficients[used] = fitted["coefficients"] / spread
    return weights | fitted | {"coefficients": coefficients}
