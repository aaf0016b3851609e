"""Evaluation: predictions beside outcomes, scored with intervals from resampling patients."""

import html
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from ehrprep.cohorts.cohort import Cohort
from ehrprep.cohorts.outcomes import Truth
from ehrprep.cohorts.predictors import as_groups
from ehrprep.cohorts.reading import Reading
from ehrprep.errors import DataError, Unsupported, suggest
from ehrstudy.estimator import Estimator
from ehrstudy.metrics import (
    MIN_EVENTS,
    Binary,
    Bootstrap,
    Estimate,
    Survival,
    average,
    claim_verdict,
    verdict,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OF_TIMES = ("concordance", "uno_concordance")
OF_LABELS = (
    "auroc",
    "auprc",
    "brier",
    "scaled_brier",
    "expected_over_observed",
    "calibration_slope",
)
# These compare one patient's risk with another's. Pooling folds would bias them, because a fold
# with more events is predicted by a model that was fitted to fewer.
WITHIN_FOLDS = (*OF_TIMES, "auroc", "auprc", "calibration_slope")
NOT_PRIVATE = "This report is not differentially private"
PRIVATE = "This whole report is differentially private"
_MANY_ROWS, _FEWER_RESAMPLES = 50_000, 200


class Fit(NamedTuple):
    """A fitted model, the mask of its ``test`` patients, its seed's position, and its fold."""

    model: Any
    test: np.ndarray
    seed: int
    fold: Hashable

    def predict(self, cohort: Cohort, horizons: dict[str, float], competing: bool) -> np.ndarray:
        """Risks for the test patients' scored rows."""
        tested = cohort if self.test.all() else cohort.subset(self.test)
        return self.model.risks(tested, horizons, competing)


def named_at(metric: str, horizons: dict[str, float], position: int) -> str:
    """A metric's name in results.csv, which ends in its horizon unless that is the main one."""
    return f"{metric}_at_{list(horizons)[position].removesuffix('y')}" if position else metric


class Displayed:
    """How an evaluation shows its ``table`` and its ``curves``, whether exact or private."""

    privacy: ClassVar[str]

    if TYPE_CHECKING:
        model: Any
        table: Any
        curves: Any
        remarks: Sequence[str]
        horizons: dict[str, float]

    def plot(self) -> "Figure":
        """The `curves`, drawn."""
        from ehrstudy.evaluation import curves

        return curves.figure(self.curves())

    def __repr__(self) -> str:
        return f"{self.privacy}.\n{self._shown().to_string()}"

    def picture(self) -> str:
        """The `plot`, as an image in HTML."""
        from ehrstudy import plots

        return plots.as_html(self.plot(), "Calibration and decision curves")

    def _repr_html_(self) -> str:
        lines = [f"{self.privacy}.", *self.remarks]
        remarks = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
        return remarks + self._shown().to_html() + (self.picture() if len(self.curves()) else "")

    def _shown(self) -> pd.DataFrame:
        from ehrstudy.tables import pivot

        return pivot(self.table, ["metric"], "group")

    def _position(self, horizon: Any) -> int:
        if horizon is None:
            return 0
        (time,), times = self.model.times(horizon).values(), list(self.horizons.values())
        if time not in times:
            raise DataError(f"The horizons here are {', '.join(self.horizons)}, not {horizon}.")
        return times.index(time)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Displayed):
    """A model's predictions for patients whose outcomes are known. `evaluate` makes one.

    It displays as its `table` and `plot`. Evaluations of one cohort share their resamples, so the
    difference of two scores is paired.

    Attributes:
        horizons: By name, with the main one first. A label has none.
        rows_scored: The cohort's rows that have a prediction.
        risks: Shape (seeds, rows scored, horizons or classes).
        remarks: How the patients differ from the model's, if they do.
        reading: What was understood of the table, if the patients came from one.
    """

    privacy: ClassVar[str] = NOT_PRIVATE

    cohort: Cohort
    fits: list[Fit]
    horizons: dict[str, float]
    rows_scored: np.ndarray
    risks: np.ndarray
    resampled: Bootstrap  # of all the cohort's patients
    competing: bool = True
    groups: tuple[str, ...] = ()
    remarks: Sequence[str] = ()
    event_class: int | None = None
    least: int = 0
    reading: Reading | None = None

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        fits: list[Fit],
        horizons: dict[str, float],
        predicted: list[np.ndarray] | None,
        resamples: int,
        seed: int,
        competing: bool,
        *more: Any,
    ) -> Self:
        """Pool what the fits ``predicted``, or else predict now. NaN risks are not scored."""
        predicted = predicted or [fit.predict(cohort, horizons, competing) for fit in fits]
        rows = cohort.scored
        risks = np.full((fits[-1].seed + 1, len(rows), predicted[0].shape[1]), np.nan)
        for fit, found in zip(fits, predicted, strict=True):
            risks[fit.seed, fit.test[cohort.patient[rows]]] = found
        resamples = min(resamples, _FEWER_RESAMPLES) if len(rows) > _MANY_ROWS else resamples
        resampled = Bootstrap(len(cohort.patients), resamples, seed)
        return cls(cohort, fits, horizons, rows, risks, resampled, competing, *more)._among(
            np.isfinite(risks).all(axis=(0, 2))
        )

    @property
    def model(self) -> Estimator:
        """The first of the fitted models."""
        return self.fits[0].model

    @property
    def epsilon(self) -> float:
        """The largest that any one fit spent."""
        return max(f.model.statement.epsilon if f.model.statement else math.inf for f in self.fits)

    @property
    def folds(self) -> list[Hashable]:
        """The names of the splits."""
        return list(dict.fromkeys(fit.fold for fit in self.fits))

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """The resamples, over the rows scored."""
        return self.resampled.where(self.cohort.patient[self.rows_scored])

    @property
    def tested(self) -> np.ndarray:
        """A mask of the patients who are scored."""
        return np.bincount(self.bootstrap.patient, minlength=len(self.cohort.patients)) > 0

    @cached_property
    def truth(self) -> Truth:
        """What became of the rows scored; of several classes, whether it is `of_class`'s."""
        label, duration, ended = self.cohort.truth.at(self.rows_scored)
        event = label == (1 if self.event_class is None else self.event_class)
        return Truth(event, duration, ended if self.competing else None)

    @property
    def survival(self) -> Survival:
        """The outcomes as times."""
        event, duration, ended = self.truth
        if duration is None:
            raise Unsupported("the outcome is a label, and has no time")
        return Survival(duration, event, self.bootstrap, ended)

    def outcome(self, horizon: Any = None) -> Binary:
        """The outcomes as labels: the event by a horizon, if they have times."""
        event, duration, ended = self.truth
        if duration is None:
            return Binary(event, self.bootstrap)
        time = list(self.horizons.values())[self._position(horizon)]
        return Binary(event & (duration <= time), self.bootstrap, duration / time, ended)

    def risk(self, horizon: Any = None) -> np.ndarray:
        """The risks of that label, shape (seeds, rows scored)."""
        return self.risks[..., self.event_class or self._position(horizon)]

    def where(self, patients: np.ndarray) -> Self:
        """The same, for the patients in a mask."""
        return self._among(np.asarray(patients)[self.bootstrap.patient])

    def fold(self, name: Hashable) -> Self:
        """The same, for one split."""
        fits = [fit for fit in self.fits if fit.fold == name]
        return replace(self, fits=fits).where(fits[0].test)

    def seed(self, position: int) -> Self:
        """The same, for one of the seeds."""
        fits = [fit._replace(seed=0) for fit in self.fits if fit.seed == position]
        return replace(self, fits=fits, risks=self.risks[[position]])

    def of_class(self, name: str) -> Self:
        """Of more than two classes, one against the rest."""
        return replace(self, event_class=self.cohort.classes.index(name))

    def on(self, cohort: Cohort | None = None, competing: bool | None = None) -> Self:
        """The same fits on a variant of the cohort that has the same patients, predicted afresh."""
        competing = self.competing if competing is None else competing
        drawn = self.horizons, None, self.resampled.resamples, self.resampled.seed
        return self.of(cohort or self.cohort, self.fits, *drawn, competing).where(self.tested)

    def to_share(self) -> Self:
        """The same, but with no group of under 11 patients, even by subtraction.

        A column's rare levels are left out. Where they have under 11 patients together, their
        scores would follow from the others', so they share a group with the next smallest level,
        and its name says so. If that group would be everyone, the column has none.
        """
        shared = replace(self, least=0 if self.cohort.public else MIN_EVENTS)
        withheld = [
            f"There are no scores by {name}, because they would single out fewer than "
            f"{MIN_EVENTS} patients."
            for name in self.groups
            if not shared._levels(name)
        ]
        return replace(shared, remarks=list(dict.fromkeys([*self.remarks, *withheld])))

    def by_group(self) -> Iterator[tuple[str, Self]]:
        """Everyone as ``all``, and then each level of the ``groups`` as ``column=level``."""
        yield "all", self
        for name in self.groups:
            for label, rows in self._levels(name).items():
                yield f"{name}={label}", self._among(rows)

    def _levels(self, name: str) -> dict[str, np.ndarray]:
        """A mask of the rows for each of a column's groups that may be shown, by its label."""
        levels = as_groups(self.cohort.column(name).iloc[self.rows_scored])
        masks = {level: np.asarray(levels == level) for level in levels.categories}
        sizes = {level: self.bootstrap.count(rows) for level, rows in masks.items()}
        shown = {level: masks[level] for level in masks if sizes[level] >= max(self.least, 1)}
        rare = ~np.asarray(levels.isin(list(shown)))
        if shown and 0 < self.bootstrap.count(rare) < self.least:
            smallest = min(shown, key=sizes.__getitem__)
            merged = shown.pop(smallest) | rare
            if shown:
                shown[f"{smallest} or a rarer level"] = merged
        return shown

    def score(self, metric: str, horizon: Any = None) -> Estimate:
        """A metric at a horizon, by default the main one, averaged over seeds and classes.

        The concordances, AUROC, AUPRC and the calibration slope compare patients within a split
        alone, and are averaged over the splits.
        """
        if metric not in OF_TIMES + OF_LABELS:
            raise DataError(f"There is no metric {metric}. {suggest(metric, OF_TIMES + OF_LABELS)}")
        if classes := self._classes():
            return average(each.score(metric) for each in classes.values())
        risk, times = self.risk(horizon), list(self.horizons.values())
        if not self.truth.label.any():
            return Estimate.not_estimable("no events")
        try:
            if metric in WITHIN_FOLDS and len(self.folds) > 1:
                return self._within_folds(metric, horizon)
            if metric == "uno_concordance":
                return self.survival.uno_concordance(risk, times[self._position(horizon)])
            outcomes = self.survival if metric in OF_TIMES else self.outcome(horizon)
            return getattr(outcomes, metric)(risk)
        except Unsupported:
            return Estimate.not_estimable("no events by a horizon")

    def _within_folds(self, metric: str, horizon: Any) -> Estimate:
        """The mean of the folds' scores.

        AUROC is unbiased however small a fold is, so it needs enough patients only in all the folds
        together. Which folds count then depends on the outcomes alone, so models stay paired.
        """
        parts = [part for part in map(self.fold, self.folds) if len(part.rows_scored)]
        if metric == "auroc":
            outcome = self.outcome(horizon)
            if outcome.obstacle:
                return Estimate.not_estimable(outcome.obstacle)
            folds = [outcome.where(np.isin(self.rows_scored, it.rows_scored), 1) for it in parts]
            scores = [fold.auroc(self.risk(horizon)) for fold in folds]
            mean = average([score for score in scores if not score.reason] or scores)
        else:
            mean = average(part.score(metric, horizon) for part in parts)
        return Estimate.not_estimable(f"in one fold, {mean.reason}") if mean.reason else mean

    def sensitivity(self, threshold: float) -> Estimate:
        """The share of events whose risk is at least ``threshold``."""
        return self.outcome().sensitivity(self.risk() >= threshold)

    def row(
        self, metric: str, estimate: Estimate | None = None, horizon: Any = None, **columns: Any
    ) -> dict[str, Any]:
        """A score, or any ``estimate`` about these patients, as a row of results.csv."""
        estimate, position = estimate or self.score(metric, horizon), self._position(horizon)
        event, duration, _ = self.truth
        of_label = is_classifier(self.model) and metric != "concordance"
        if duration is not None and (position or of_label or metric in OF_LABELS + OF_TIMES[1:]):
            event = event & (duration <= list(self.horizons.values())[position])
        known: dict[str, Any] = {"dataset": self.cohort.name, "task": self.cohort.task}
        known |= {
            "model": self.model.name,
            "epsilon": self.epsilon,
            "patients": self.bootstrap.count(),
        }
        known |= {} if self._classes() else {"events": self.bootstrap.count(event)}
        return estimate.row(named_at(metric, self.horizons, position), **known | columns)

    def rows(self, metrics: Iterable[str], **columns: Any) -> list[dict[str, Any]]:
        """Several scores as rows; of more than two classes, each has its own as well."""
        group = columns.pop("group", "all")
        parts = {group: self} | {
            name if group == "all" else f"{group}: {name}": part
            for name, part in self._classes().items()
        }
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
            said = claim_verdict(estimate, low or 0.0, self.cohort.simulated)
        else:
            said = verdict(estimate, -math.inf if low is None else low, high)
        return self.row(metric, estimate, verdict=said, **columns)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every metric by group and horizon, with its 95% interval or the ``reason`` for none."""
        metrics: Sequence[str] = OF_LABELS if self.truth.duration is None else OF_TIMES + OF_LABELS
        rows = []
        for group, part in self.by_group():
            rows += part.rows(metrics, group=group)
            others = list(self.horizons)[1:]
            rows += [part.row(m, horizon=h, group=group) for h in others for m in metrics[1:]]
        return pd.DataFrame(rows)

    def curves(self) -> pd.DataFrame:
        """The calibration and decision curves of each group, at the main horizon.

        A row is a band of risk, with 11 or more patients on each side of the outcome. It has the
        mean ``predicted`` risk, the ``observed`` one with its interval, and the net benefit at its
        lower edge (``threshold``) of treating by the ``model`` and of treating ``all``.
        """
        return self._curves.copy()

    @cached_property
    def _curves(self) -> pd.DataFrame:
        from ehrstudy.evaluation import curves

        parts = self._classes().items() or self.by_group()
        return pd.concat([curves.bands(part).assign(group=name) for name, part in parts])

    def predictors(self) -> pd.DataFrame:
        """Each input here and in training, and its ``effect``: how far permuting it moves risks."""
        from ehrstudy.evaluation import predictors

        return predictors.table(self)

    def _among(self, kept: np.ndarray) -> Self:
        return replace(self, rows_scored=self.rows_scored[kept], risks=self.risks[:, kept])

    def _classes(self) -> dict[str, Self]:
        several = len(self.cohort.classes) > 2 and self.event_class is None
        return {name: self.of_class(name) for name in self.cohort.classes if several}
