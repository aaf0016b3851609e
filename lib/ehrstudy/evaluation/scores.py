"""Evaluation: predictions beside outcomes, scored with intervals from resampling patients."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from ehrprep.cohorts.cohort import Cohort
from ehrprep.cohorts.outcomes import Truth
from ehrprep.cohorts.reading import Reading
from ehrprep.errors import DataError, Unsupported, suggest
from ehrstudy.estimator import Estimator
from ehrstudy.evaluation import predictors
from ehrstudy.evaluation.base import BaseEvaluation
from ehrstudy.evaluation.follow_up import FollowUp
from ehrstudy.evaluation.groups import shown_levels
from ehrstudy.metrics import (
    MIN_EVENTS,
    Binary,
    Bootstrap,
    Censoring,
    Estimate,
    Survival,
    average,
    claim_verdict,
    verdict,
)
from ehrstudy.metrics.registry import METRICS, named_at

# Past this many rows the intervals are narrow, and fewer resamples save much time.
_MANY_ROWS = 50_000
_RESAMPLES_OF_MANY_ROWS = 200


class FoldFit(NamedTuple):
    """A fitted model, the mask of its ``test`` patients, its seed's position, and its fold."""

    model: Any
    test: np.ndarray
    seed: int
    fold: Hashable

    def predict(self, cohort: Cohort, horizons: dict[str, float], competing: bool) -> np.ndarray:
        """Risks for the test patients' scored rows."""
        tested = cohort if self.test.all() else cohort.subset(self.test)
        return self.model.risks(tested, horizons, competing)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(BaseEvaluation):
    """A model's predictions for patients whose outcomes are known. `evaluate` makes one.

    In a notebook, it displays its `table` and its `plot`. All evaluations of one cohort use the
    same resamples, so the difference between two scores has a paired confidence interval.

    Attributes:
        horizons: The horizons by name, with the main one first. A yes-or-no outcome has none.
        rows_scored: The rows of the cohort that have a prediction.
        risks: The predicted risks, with shape (seeds, rows scored, horizons or classes).
        follow_up: How censoring depends on the cohort's predictors.
        remarks: How these patients differ from the training patients, and whom the scores leave
            out.
        reading: How the table was read, if the patients came from one.
        thresholds: The risks at which the user would act.
        refits: The number of folds, if the risks come from `validate_internally`.
        instability: In that case, how much the spread of the risks varies between fits. It is the
            root mean square of the log ratio of a refit's spread to the model's, and it widens the
            interval of the calibration slope.
    """

    privacy: ClassVar[str] = "This report is not differentially private"

    cohort: Cohort
    fits: list[FoldFit]
    horizons: dict[str, float]
    rows_scored: np.ndarray
    risks: np.ndarray
    cohort_bootstrap: Bootstrap  # of all its rows, scored or not
    follow_up: FollowUp
    competing: bool = True
    groups: tuple[str, ...] = ()
    remarks: Sequence[str] = ()
    event_class: int | None = None  # of several classes, the one that is scored against the rest
    smallest_group: int = 0  # in patients; `to_share` sets it
    reading: Reading | None = None
    thresholds: tuple[float, ...] = ()
    refits: int = 0
    instability: float = 0.0

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        fits: list[FoldFit],
        horizons: dict[str, float],
        predicted: list[np.ndarray] | None,
        resamples: int,
        seed: int,
        competing: bool,
        groups: tuple[str, ...] = (),
        fraction: float = 1.0,
    ) -> Self:
        """Pool what the fits ``predicted``, or else predict now. NaN risks are not scored.

        ``resamples``, ``seed`` and ``fraction`` are those of the `Bootstrap`.
        """
        predicted = predicted or [fit.predict(cohort, horizons, competing) for fit in fits]
        rows = cohort.scored
        risks = np.full((fits[-1].seed + 1, len(rows), predicted[0].shape[1]), np.nan)
        for fit, test_risks in zip(fits, predicted, strict=True):
            risks[fit.seed, fit.test[cohort.patient[rows]]] = test_risks
        if len(rows) > _MANY_ROWS:
            resamples = min(resamples, _RESAMPLES_OF_MANY_ROWS)
        bootstrap = Bootstrap(len(cohort.patients), resamples, seed, fraction).where(cohort.patient)
        bootstrap = bootstrap.weighted(cohort.weights)
        tested = np.any([fit.test for fit in fits], axis=0)[cohort.patient[rows]]
        follow_up = FollowUp(cohort, rows[tested], bootstrap, competing)
        remarks = [] if cohort.truth.duration is None else follow_up.remarks(horizons)
        evaluation = cls(
            cohort, fits, horizons, rows, risks, bootstrap, follow_up, competing, groups, remarks
        )
        return evaluation.among(np.isfinite(risks).all(axis=(0, 2)))

    @property
    def model(self) -> Estimator:
        """The first of the fitted models."""
        return self.fits[0].model

    @property
    def epsilon(self) -> float:
        """The largest epsilon that any one fit spent. It is infinite for a fit without privacy."""
        statements = [fit.model.statement for fit in self.fits]
        return max(statement.epsilon if statement else math.inf for statement in statements)

    @property
    def folds(self) -> list[Hashable]:
        """The names of the splits."""
        return list(dict.fromkeys(fit.fold for fit in self.fits))

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """The resamples, over the rows scored."""
        return self.cohort_bootstrap.where(self.rows_scored)

    @property
    def tested(self) -> np.ndarray:
        """A mask of the patients who are scored."""
        return np.bincount(self.bootstrap.patient, minlength=len(self.cohort.patients)) > 0

    @cached_property
    def truth(self) -> Truth:
        """The outcomes of the rows scored. After `of_class`, the event is to be in that class."""
        label, duration, ended = self.cohort.truth.at(self.rows_scored)
        event = label == (1 if self.event_class is None else self.event_class)
        return Truth(event, duration, ended if self.competing else None)

    @property
    def survival(self) -> Survival:
        """The outcomes as times, with the censoring score of the main horizon."""
        return self._survival(None)

    def _survival(self, horizon: Any) -> Survival:
        event, duration, ended = self.truth
        if duration is None:
            raise Unsupported("the outcome is a label, and has no time")
        return Survival(duration, event, self.bootstrap, ended, self._censoring(horizon).score)

    def outcome(self, horizon: Any = None) -> Binary:
        """The outcomes as labels: the event by a horizon, if they have times."""
        event, duration, ended = self.truth
        if duration is None:
            return Binary(event, self.bootstrap)
        time, score = self._time(horizon), self._censoring(horizon).score
        return Binary(event & (duration <= time), self.bootstrap, duration / time, ended, score)

    def risk(self, horizon: Any = None) -> np.ndarray:
        """The risks of that label, shape (seeds, rows scored)."""
        return self.risks[..., self.event_class or self._position(horizon)]

    def where(self, patients: np.ndarray) -> Self:
        """The evaluation of the patients that a mask selects."""
        return self.among(np.asarray(patients)[self.bootstrap.patient])

    def reaching(self, horizon: Any = None) -> Self:
        """The evaluation of the rows that could have been followed to a horizon.

        The data cannot show what became of the other rows, so scores at that horizon leave them
        out.
        """
        if self.truth.duration is None:
            return self
        reachable = self._censoring(horizon).reachable
        return self if reachable.all() else self.among(reachable)

    def fold(self, name: Hashable) -> Self:
        """The same, for one split."""
        fits = [fit for fit in self.fits if fit.fold == name]
        return replace(self, fits=fits).where(fits[0].test)

    def seed(self, position: int) -> Self:
        """The same, for one of the seeds."""
        fits = [fit._replace(seed=0) for fit in self.fits if fit.seed == position]
        return replace(self, fits=fits, risks=self.risks[[position]])

    def of_class(self, name: str) -> Self:
        """The evaluation of one class against the rest, if there are more than two classes."""
        return replace(self, event_class=self.cohort.classes.index(name))

    def on(self, cohort: Cohort | None = None, competing: bool | None = None) -> Self:
        """The same fits on a variant of the cohort that has the same patients, predicted afresh."""
        competing = self.competing if competing is None else competing
        resamples, seed = self.cohort_bootstrap.resamples, self.cohort_bootstrap.seed
        cohort = cohort or self.cohort
        evaluation = self.of(cohort, self.fits, self.horizons, None, resamples, seed, competing)
        return evaluation.where(self.tested)

    def to_share(self, min_count: int = MIN_EVENTS) -> Self:
        """The evaluation without any group of fewer than ``min_count`` patients, by default 11.

        The rare values of a column are left out. If they have too few patients even together, their
        scores could be worked out by subtraction from the other groups. They are then merged with
        the next smallest group, whose name says so. If that group would hold everyone, the column
        gets no groups.
        """
        shared = replace(self, smallest_group=0 if self.cohort.public else min_count)
        withheld = [
            f"There are no scores by {name}, because they would single out fewer than "
            f"{min_count} patients."
            for name in self.groups
            if not shared._levels(name)
        ]
        remarks = list(dict.fromkeys([*self.remarks, *withheld]))
        if shared.smallest_group == self.smallest_group and remarks == self.remarks:
            return self  # and so keep the scores that are already computed
        return replace(shared, remarks=remarks)

    def by_group(self) -> Iterator[tuple[str, Self]]:
        """The evaluation of everyone, named ``all``, and of each group, named ``column=level``."""
        yield "all", self
        for name in self.groups:
            for label, rows in self._levels(name).items():
                yield f"{name}={label}", self.among(rows)

    @cached_property
    def parts(self) -> dict[str, Self]:
        """The evaluation of each group, and of each class within it, by its name in the `table`."""
        parts: dict[str, Self] = {}
        for group, part in self.by_group():
            parts |= part._with_classes(group)
        return parts

    def _with_classes(self, group: str) -> dict[str, Self]:
        prefix = "" if group == "all" else f"{group}: "
        return {group: self} | {prefix + name: part for name, part in self._classes().items()}

    def _levels(self, name: str) -> dict[str, np.ndarray]:
        column = self.cohort.column(name).iloc[self.rows_scored]
        return shown_levels(column, self.bootstrap, self.smallest_group)

    def score(self, metric: str, horizon: Any = None) -> Estimate:
        """A metric at a horizon, by default the main one, averaged over seeds and classes.

        The concordances, AUROC, AUPRC and the calibration slope are computed within each split, and
        then averaged over the splits.
        """
        if metric not in METRICS:
            raise DataError(f"There is no metric {metric}. {suggest(metric, METRICS)}")
        key = metric, self._position(horizon)
        if key not in self._known_scores:
            self._known_scores[key] = self._over_classes(metric, horizon)
        return self._known_scores[key]

    @cached_property
    def _known_scores(self) -> dict[tuple[str, int], Estimate]:
        return {}

    def _over_classes(self, metric: str, horizon: Any) -> Estimate:
        if classes := self._classes():
            return average(one_class.score(metric) for one_class in classes.values())
        scored = self.reaching(horizon) if METRICS[metric].by_horizon else self
        if len(self.rows_scored) and not len(scored.rows_scored):
            return Estimate.not_estimable("nobody could have been followed to this horizon")
        estimate = scored._score(metric, horizon)
        if metric == "calibration_slope" and self.instability:
            errors = np.random.default_rng(self.bootstrap.seed).normal(size=len(estimate.draws))
            return replace(estimate, draws=estimate.draws * np.exp(self.instability * errors))
        return estimate

    def _score(self, metric: str, horizon: Any) -> Estimate:
        definition, risk = METRICS[metric], self.risk(horizon)
        if not self.truth.label.any():
            return Estimate.not_estimable("no events")
        try:
            if definition.within_folds and len(self.folds) > 1:
                return self._within_folds(metric, horizon)
            if not definition.needs_times:
                return getattr(self.outcome(horizon), metric)(risk)
            method = getattr(self._survival(horizon), metric)
            return method(risk, self._time(horizon)) if definition.by_horizon else method(risk)
        except Unsupported:
            return Estimate.not_estimable("no events by a horizon")

    def _within_folds(self, metric: str, horizon: Any) -> Estimate:
        """The mean of the folds' scores.

        AUROC is unbiased however small a fold is, so it needs enough patients only in all the folds
        together. Which folds count then depends on the outcomes alone, so models stay paired.
        """
        folds = [fold for fold in map(self.fold, self.folds) if len(fold.rows_scored)]
        if metric == "auroc":
            outcome = self.outcome(horizon)
            if outcome.obstacle:
                return Estimate.not_estimable(outcome.obstacle)
            masks = [np.isin(self.rows_scored, fold.rows_scored) for fold in folds]
            scores = [outcome.where(mask, least=1).auroc(self.risk(horizon)) for mask in masks]
            mean = average([score for score in scores if not score.reason] or scores)
        else:
            mean = average(fold.score(metric, horizon) for fold in folds)
        return Estimate.not_estimable(f"in one fold, {mean.reason}") if mean.reason else mean

    def sensitivity(self, threshold: float) -> Estimate:
        """The share of events whose risk is at least ``threshold``."""
        scored = self.reaching()
        return scored.outcome().sensitivity(scored.risk() >= threshold)

    def row(
        self, metric: str, estimate: Estimate | None = None, horizon: Any = None, **columns: Any
    ) -> dict[str, Any]:
        """A score, or any ``estimate`` about these patients, as a row of results.csv."""
        estimate, position = estimate or self.score(metric, horizon), self._position(horizon)
        by_horizon = METRICS[metric].by_horizon if metric in METRICS else is_classifier(self.model)
        by_horizon = by_horizon or position > 0
        scored = self.reaching(horizon) if by_horizon else self
        event, duration, _ = scored.truth
        if duration is not None and by_horizon:
            event = event & (duration <= self._time(horizon))
        defaults: dict[str, Any] = {
            "dataset": self.cohort.name,
            "task": self.cohort.task,
            "model": self.model.name,
            "epsilon": self.epsilon,
            "patients": scored.bootstrap.count(),
        }
        if not self._classes():
            defaults["events"] = scored.bootstrap.count(event)
        return estimate.row(named_at(metric, self.horizons, position), **defaults | columns)

    def rows(self, metrics: Iterable[str], **columns: Any) -> list[dict[str, Any]]:
        """Several scores as rows; of more than two classes, each has its own as well."""
        parts = self._with_classes(columns.pop("group", "all"))
        return [
            part.row(metric, group=name, **columns)
            for metric in metrics
            for name, part in parts.items()
        ]

    def judged(
        self,
        metric: str,
        estimate: Estimate,
        low: float | None = None,
        high: float = math.inf,
        **columns: Any,
    ) -> dict[str, Any]:
        """A row with a verdict: on a paper's ``claim_`` of an effect, or on a ``target_``."""
        if metric.startswith("claim_"):
            judgement = claim_verdict(estimate, low or 0.0, self.cohort.simulated)
        else:
            judgement = verdict(estimate, -math.inf if low is None else low, high)
        return self.row(metric, estimate, verdict=judgement, **columns)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every metric by group and horizon, with a 95% interval or the ``reason`` it has none."""
        has_times = self.truth.duration is not None
        metrics = [name for name in METRICS if has_times or not METRICS[name].needs_times]
        by_horizon = [name for name in metrics if METRICS[name].by_horizon]
        rows = []
        for group, part in self.parts.items():
            if part.event_class != self.event_class:
                continue  # a class is among the rows of its group
            rows += part.rows(metrics, group=group)
            for horizon in list(self.horizons)[1:]:
                rows += [part.row(name, horizon=horizon, group=group) for name in by_horizon]
        return pd.DataFrame(rows)

    def curves(self) -> pd.DataFrame:
        """The calibration and decision curves of each group, at the main horizon.

        Each row is a band of risk, which has at least 11 patients with the outcome and 11 without.
        It gives the mean ``predicted`` risk, and the ``observed`` risk with its interval. At the
        band's lower edge (``threshold``), it also gives the net benefit of treating by the
        ``model`` and of treating ``all``.
        """
        return self._curves.copy()

    @cached_property
    def _curves(self) -> pd.DataFrame:
        parts = self._classes().items() or self.by_group()
        return pd.concat([part.reaching()._bands().assign(group=name) for name, part in parts])

    def _bands(self) -> pd.DataFrame:
        from ehrstudy.evaluation import curves  # which loads the plotting libraries

        try:
            outcome = self.outcome()
        except Unsupported:
            return pd.DataFrame(columns=curves.COLUMNS, dtype=float)
        return curves.bands(outcome, self.risk().mean(axis=0))

    def predictors(self) -> pd.DataFrame:
        """Each predictor's distribution here and in training, and its importance (``effect``)."""
        cohort = self.cohort.subset(self.tested & self.fits[0].test)
        return predictors.table(self.model, cohort, self.horizons, self.competing)

    def _time(self, horizon: Any) -> float:
        return list(self.horizons.values())[self._position(horizon)]

    def _censoring(self, horizon: Any) -> Censoring:
        return self.follow_up.censoring(self._time(horizon), self.rows_scored)

    def among(self, kept: np.ndarray) -> Self:
        """The evaluation of those scored rows that the mask ``kept`` selects."""
        return replace(self, rows_scored=self.rows_scored[kept], risks=self.risks[:, kept])

    def _classes(self) -> dict[str, Self]:
        """Each class against the rest, if there are more than two and none has been chosen."""
        if len(self.cohort.classes) <= 2 or self.event_class is not None:
            return {}
        return {name: self.of_class(name) for name in self.cohort.classes}
