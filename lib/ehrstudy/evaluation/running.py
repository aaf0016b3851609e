"""The ways to an `Evaluation`: predict with a fitted model, or fit and predict on splits."""

import uuid
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import clone
from tqdm import tqdm

from ehrprep.cohorts.cohort import Cohort, Table, require_follow_up
from ehrprep.cohorts.groups import as_groups
from ehrprep.cohorts.scorable import scorable_folds
from ehrprep.errors import DataError
from ehrprep.splits import Split
from ehrstudy.estimator import Estimator
from ehrstudy.evaluation.base import main_horizon
from ehrstudy.evaluation.private import PrivateEvaluation
from ehrstudy.evaluation.scores import Evaluation, FoldFit
from ehrstudy.metrics import MIN_EVENTS
from ehrstudy.privacy import Statement
from ehrstudy.privacy.budget import Budget, Plan
from ehrstudy.workers import Workers

_SEEN = (
    "These are patients that the model was fitted to, all or many of them. The scores flatter it, "
    "and are no validation."
)
_OTHER_UNIT = 5  # the nearest common units, days and weeks, differ by a factor of 7
_CALIBRATED = 1.25  # observed cumulative hazard within this factor of the predicted one
Key = TypeVar("Key", bound=Hashable)
Splits = Sequence[Split] | Mapping[Any, Split]


def evaluate(
    model: Estimator,
    cohort: Any,
    groups: Sequence[str] | str = (),
    horizons: Any = None,
    resamples: int = 1000,
    seed: int = 0,
    competing: bool = True,
    epsilon: float | None = None,
    delta: float | None = None,
    thresholds: Sequence[float] = (),
) -> Any:
    """Score a fitted model on some patients, without refitting it.

    Args:
        model: Any fitted estimator.
        cohort: A cohort, a table or records. A table or records are read with the model's own
            question.
        groups: Columns whose values are also scored separately. A column with many different
            numbers is cut into thirds.
        horizons: The times at which to score the risks. None means the model's horizons.
        resamples: How many times the patients are resampled for the confidence intervals. With more
            than 50,000 rows, at most 200 resamples are drawn.
        seed: Fixes the resamples.
        competing: If false, competing events are treated as censoring, both in the risks and in the
            outcomes.
        epsilon: The privacy that the evaluation may spend for each of these patients, which is
            recorded in their ledger. None gives exact scores, with no privacy.
        delta: The delta of the privacy guarantee. None means 1e-5, or on your own data a tenth of
            one over the number of patients, if that is smaller.
        thresholds: The risks at which a report gives sensitivity, specificity and predictive
            values.

    Returns:
        An `Evaluation`, or a `PrivateEvaluation` if ``epsilon`` is given.

    Warns:
        UserWarning: For each of the ``remarks`` of an evaluation without privacy, and if the model
            was fitted to these patients.

    Raises:
        DataError: If the patients lack most of the model's predictors, have no events, or were not
            followed to the main horizon. In a private evaluation, no single patient can decide
            whether an error is raised.
    """
    groups = (groups,) if isinstance(groups, str) else tuple(dict.fromkeys(groups))
    thresholds = checked_thresholds(thresholds)
    if epsilon is not None:
        plan = Plan("evaluation", epsilon, delta)
        return PrivateEvaluation.of(
            model, cohort, plan, groups, horizons, resamples, seed, competing, thresholds
        )
    cohort = model.cohort(cohort, getattr(model, "question_", None))
    times = model.times(horizons, cohort)
    remarks = model.check(cohort)
    reading = None
    if not cohort.truth.label[cohort.scored].any():
        cohort.require_events()
    if isinstance(cohort, Table):
        _require_outcome(model, cohort, times)
        reading = cohort.at_times(times).reading(model.columns_)
        reading.warn()
    for name in groups:
        as_groups(cohort.column(name))  # refuses an unusable column before any scoring
    fits = [FoldFit(model, np.ones(len(cohort.patients), bool), seed=0, fold=0)]
    evaluation = Evaluation.of(cohort, fits, times, None, resamples, seed, competing, groups)
    remarks += evaluation.remarks
    if isinstance(cohort, Table):
        remarks += _remarks_on_time_unit(evaluation)
    for remark in remarks:
        warnings.warn(remark, stacklevel=2)
    if model.has_seen(cohort):
        warnings.warn(_SEEN, stacklevel=2)
    return replace(evaluation, remarks=remarks, reading=reading, thresholds=thresholds)


def checked_thresholds(thresholds: Sequence[float]) -> tuple[float, ...]:
    """The distinct ``thresholds`` in order, or an error if one is not a risk."""
    if not all(0 < threshold < 1 for threshold in thresholds):
        raise DataError("A threshold is a risk between 0 and 1, such as 0.2 for 20%.")
    return tuple(sorted({float(f"{threshold:.6g}") for threshold in thresholds}))


def _require_outcome(model: Estimator, table: Table, times: dict[str, float]) -> None:
    """Refuse outcomes of another kind than the model's, and follow-up that ends too soon."""
    duration = table.truth.duration
    if (duration is None) != (model.population_.follow_up is None):
        raise DataError(f"{model.about()} Give the same kind of outcome: a time, or a label.")
    if duration is not None:
        require_follow_up(main_horizon(times), duration.max(), table.question.unit_column)


def _remarks_on_time_unit(evaluation: Evaluation) -> list[str]:
    """A remark if the times seem to be in another unit than the model's.

    Another unit moves both the longest follow-up and the cumulative hazard by the horizon, whereas
    a study that is only shorter or longer leaves that hazard as the model predicts it.
    """
    scored, duration = evaluation.reaching(), evaluation.truth.duration
    event = scored.truth.label
    trained = evaluation.model.population_.follow_up
    if duration is None or trained is None or not event.any():
        return []
    horizon = next(iter(evaluation.horizons.values()))
    by_horizon = event & (scored.survival.duration <= horizon)
    by_row = [scored.survival.weights(horizon) * by_horizon, scored.risk().mean(axis=0)]
    risks = np.average(by_row, axis=1, weights=scored.bootstrap.sampling_weight)
    risks = np.clip(risks, 1e-9, 1 - 1e-9)
    observed_hazard, predicted_hazard = -np.log1p(-risks)
    hazard_ratio = observed_hazard / predicted_hazard
    length_ratio = duration.max() / trained
    if length_ratio > _OTHER_UNIT and hazard_ratio < 1 / _CALIBRATED:
        return ["Follow-up here is many times as long as in training. Check its unit."]
    if length_ratio < 1 / _OTHER_UNIT and hazard_ratio > _CALIBRATED:
        return ["Follow-up here is many times shorter than in training. Check its unit."]
    enough_events = risks.max() * len(event) >= 2 * MIN_EVENTS
    if enough_events and not 1 / _OTHER_UNIT < hazard_ratio < _OTHER_UNIT:
        pace = "shorter" if hazard_ratio > 1 else "longer"
        return [f"The time to an event is far {pace} than the model predicts. Check its unit."]
    return []


def cross_validate(
    model: Estimator,
    cohort: Cohort,
    splits: Splits | None = None,
    seeds: Iterable[int] | None = None,
    **options: Any,
) -> Evaluation:
    """Fit the model again on each split, and score its predictions for the test patients.

    If the model is private, each of these fits spends its own epsilon.

    Args:
        model: An estimator, which need not be fitted.
        cohort: The patients.
        splits: The divisions into training and test patients. None means three folds.
        seeds: Each split is fitted once with each seed. None means the model's own seed.
        options: ``resamples``, ``seed`` and ``competing`` are as for `evaluate`. To fit in
            parallel, give a number of local ``workers``, or the address of a Dask ``scheduler``.
    """
    splits = splits or scorable_folds(cohort, 3)
    seeds = seeds or [getattr(model, "seed", 0)]
    return compare({0: (model, cohort, splits, seeds)}, **options)[0]


def compare(
    plan: Mapping[Key, tuple[Estimator, Cohort, Splits, Iterable[int]]],
    resamples: int = 1000,
    seed: int = 0,
    grid: Callable[..., list[Any]] | None = None,
    private: bool = True,
    competing: bool = True,
    scheduler: str | None = None,
    workers: int = 1,
) -> dict[Key, Evaluation]:
    """`cross_validate` each (model, cohort, splits, seeds), as one ``grid`` such as a `Study`'s.

    Otherwise the fits go to the Dask ``scheduler`` at that address, or to so many local
    ``workers``. Scores on one cohort are paired. Without ``private``, fits have no statement, and
    stay out of every total.
    """
    jobs = []
    places = []  # for each job: its key, its test patients, its seed's position and its fold
    for key, (model, cohort, splits, seeds) in plan.items():
        folds = splits if isinstance(splits, Mapping) else dict(enumerate(splits))
        for position, model_seed in enumerate(seeds):
            seeded = clone(model)
            if hasattr(model, "seed"):
                seeded.set_params(seed=model_seed)
            for fold, split in folds.items():
                places.append((key, split.test, position, fold))
                job = {"model": seeded, "cohort": cohort, "split": split}
                jobs.append(job | {"competing": competing, "private": private})
    if grid is None:
        finished = _run_on_workers(jobs, workers, scheduler)
    else:
        finished = grid(held_out, jobs, "models")

    fits: dict[Key, list[FoldFit]] = {key: [] for key in plan}
    risks: dict[Key, list[np.ndarray]] = {key: [] for key in plan}
    for (key, test, position, fold), result in zip(places, finished, strict=True):
        fits[key].append(FoldFit(result.model, test, position, fold))
        risks[key].append(result.risks)
    evaluations = {}
    for key, (_, cohort, *_) in plan.items():
        horizons = fits[key][0].model.horizons_
        evaluations[key] = Evaluation.of(
            cohort, fits[key], horizons, risks[key], resamples, seed, competing
        )
    return evaluations


def _run_on_workers(jobs: list[dict[str, Any]], workers: int, scheduler: str | None) -> list[Any]:
    """The result of `held_out` for each job, in order."""
    sensitive = not all(job["cohort"].public for job in jobs)
    pool = Workers(workers, scheduler, sensitive, bool(scheduler) or workers != 1)
    named = {uuid.uuid4().hex: job for job in jobs}
    finished = pool.map(held_out, named, Budget.current(jobs[0]["cohort"]))
    progress = tqdm(finished, "fits", len(jobs), disable=None, leave=False)
    results = {name: result for name, result in progress}
    return [results[name] for name in named]


def fitted(model: Estimator, cohort: Any, **options: Any) -> Estimator:
    """A fitted copy of ``model``. As a job of a grid, it is cached."""
    return clone(model).fit(cohort, **options)


class HeldOut(NamedTuple):
    """A fit, its risks for the split's test patients, and the privacy that it spent."""

    model: Estimator
    risks: np.ndarray
    statement: Statement | None


def held_out(
    model: Estimator, cohort: Cohort, split: Split, competing: bool, private: bool
) -> HeldOut:
    """One job of `compare`."""
    model = fitted(model, cohort.subset(split.development))
    risks = FoldFit(model, split.test, seed=0, fold=0).predict(cohort, model.horizons_, competing)
    model.statement_ = model.statement if private else None
    return HeldOut(model, risks, model.statement)
