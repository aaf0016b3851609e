"""Updating a fitted model with a new site's patients."""

import copy
import warnings
from datetime import date
from typing import Any

import numpy as np

from ehrprep.cohorts.at_index import IndexRows
from ehrprep.cohorts.cohort import Cohort, Table, require_follow_up
from ehrprep.cohorts.design import Design
from ehrprep.cohorts.reading import Reading
from ehrprep.cohorts.values import MISSING
from ehrprep.errors import DataError, Skipped, Unsupported
from ehrprep.question import Question
from ehrprep.splits import MIN_EVENTS
from ehrstudy.estimator.correction import Correction
from ehrstudy.estimator.population import Population
from ehrstudy.estimator.recalibration import Recalibration
from ehrstudy.privacy import accounting, local, outcomes, shares
from ehrstudy.privacy.steps import Step
from ehrstudy.privacy.sums import Sums

_NOISY_WORTH = 0.5  # of a patient who was read with noise added; chosen on public data
_COMMON = 0.25  # the share of the model's patients with a level that another site should have too
_UNBELIEVABLE = 10  # times as many events as expected, or as few
_OTHER_UNIT = 5  # times as long a follow-up: days and weeks, the nearest units, differ by 7


def updated(model: Any, data: Any, asked: Question, sums: Sums, **options: Any) -> Any:
    """A copy of an `Estimator` that has also learned from the ``data``, through ``sums``."""
    other_kind = DataError(f"{model.about()} Give the same kind of outcome: a time, or a label.")
    if asked.label and asked.time:
        raise other_kind
    with warnings.catch_warnings():
        if sums.private:
            warnings.simplefilter("ignore", Skipped)  # these warnings are exact
        cohort = model.cohort(data, asked, exact=not sums.private, **options)
    if (cohort.truth.duration is None) != (not model.horizons_):
        raise other_kind
    cohort, reading = (_read_privately if sums.private else _read_exactly)(model, cohort, sums)
    firsts = cohort.at(cohort.headline)
    population = Population.of(firsts, model.encode(firsts), sums)
    model.population_.require_like(population, model.variables_)
    _require_levels(model, firsts, population, sums.private)

    new, design = copy.copy(model), model.encode(cohort)
    earlier = model.correction_ or _no_correction(model)
    if not (sums.private or earlier.reads_inputs):
        new.weights_ = model._refitted(design)
    moves_coefficients = new.weights_ is model.weights_ and design.read_inputs is not None
    first_step = Step(
        None, _rounded(model.population_.patients or model.population_.size), model.statement
    )
    steps = model.steps_ or (first_step,)
    earlier_patients = sum(it.patients * (_NOISY_WORTH if it.statement else 1) for it in steps)
    recalibration = Recalibration(
        earlier,
        new._residuals(design, earlier.ends, sums),
        np.column_stack(list(new._scores(design).values())),
        design.inputs(design.scored) if moves_coefficients else None,
        design.person[design.scored],
        sums,
        worth=earlier_patients / sums.size or 1.0,
        earlier_noisy=model.statement is not None,
    )
    correction = recalibration.run(_has_repeated_rows(cohort, design, sums))
    _require_believable(model, population, recalibration.levels[0], earlier)

    new.weights_ = new.weights_ | correction.arrays()
    step = Step(date.today(), _rounded(sums.size), sums.statement(), reading, cohort.question.id)
    new.steps_ = (*steps, step)
    statements = [step.statement for step in new.steps_]
    new.statement_ = accounting.total(statements) if all(statements) else None
    if model.sketch_ and not sums.private:
        new.sketch_ = model.sketch_.adding(cohort, model.encoder_)
    return new


def _read_exactly(model: Any, cohort: Cohort, sums: Sums) -> tuple[Cohort, Reading | None]:
    """The cohort, if it can teach the model anything; and what was understood of a table."""
    sums.count(len(cohort.patients))
    horizon, reading = dict(list(model.horizons_.items())[:1]), None
    for remark in model.check(cohort):
        warnings.warn(remark, stacklevel=4)
    if isinstance(cohort, Table):
        if (duration := cohort.truth.duration) is not None:
            require_follow_up(horizon, duration.max(), cohort.question.unit_column)
        reading = cohort.at_times(model.horizons_).reading(model.columns_)
        reading.warn()
    label = cohort.truth.at(cohort.scored).by(next(iter(horizon.values()), None)).label
    patient = cohort.patient[cohort.scored]
    if min(len(np.unique(patient[side])) for side in (label > 0, label == 0)) < MIN_EVENTS:
        by = "".join(f" by {name}" for name in horizon)
        raise Unsupported(
            f"An update needs at least {MIN_EVENTS} patients with the event{by}, and as many "
            "without it. There are too few events here, or too few others."
            + (" Check that the time is in the model's unit." if horizon else "")
        )
    if model.has_seen(cohort):
        raise DataError(
            "The model was fitted to many of these patients already, and would count them twice. "
            "Update it with new patients only."
        )
    return cohort, reading


def _read_privately(model: Any, cohort: Cohort, sums: Sums) -> tuple[Cohort, Reading | None]:
    """As `_read_exactly`, from counts with noise added."""
    reading = None
    if isinstance(cohort, Table):
        cohort.require_private(model.question_.id)
        sums.count(len(cohort.patients))
        cohort, reading = outcomes.read_outcomes(
            cohort.by_patient().at_times(model.horizons_), sums
        )
        reading.warn()
    elif isinstance(cohort, IndexRows) and cohort.horizons:
        cohort = local.with_private_end(cohort, sums)
    sums.count(len(cohort.patients))
    _require_patients(sums)
    if cohort.limits_horizons and model.horizons_:
        outcomes.require_follow_up(cohort, dict(list(model.horizons_.items())[:1]), sums)
    return cohort, reading


def _require_patients(sums: Sums) -> None:
    """Refuse a site unless a count with noise added shows enough patients to hold the events."""
    needed = 2 * MIN_EVENTS
    if sums.size > needed + 3 * sums.noise(shares.COHORT_SIZE):
        return
    everyone, share = np.ones((sums.patients, 1)), shares.SIZE_OF_A_SMALL_SITE
    (count,), noise = sums.total("cohort size, look 2", everyone, 1.0, share)
    if count < needed + 2 * noise:
        raise Unsupported(
            f"There are too few patients for an update at epsilon {sums.epsilon:g}. By a count "
            f"with noise added there are about {_rounded(max(count, 0)):,}, and it needs about "
            f"{_rounded(needed + 2 * noise):,}. Give more patients, or a larger epsilon."
        )


def _require_levels(model: Any, cohort: Any, population: Population, private: bool) -> None:
    """Refuse a category that is spelled so differently that none of the model's levels occurs.

    Counts with noise added cannot tell that from an empty column, so they only give a warning.
    """
    names = [*model.variables_, *model.codes_]
    own, here = (dict(zip(names, it.share, strict=True)) for it in (model.population_, population))
    for each in model.columns_:
        levels = {it: f"{each.name}={it}" for it in each.levels or () if it != MISSING}
        if not any(own[it] > _COMMON for it in levels.values()):
            continue
        if any(here[it] for it in levels.values()):
            continue
        commonest = sorted(levels, key=lambda it: -own[levels[it]])[:3]
        remark = (
            f"The column {each.name} has none of the model's levels, such as "
            f"{' or '.join(commonest)}. Recode it, or leave it empty if it does not apply here."
        )
        if not private and each.new_levels(cohort.column(each.name)).any():
            raise DataError(remark)
        if private and max(here.values()) > 1 - _COMMON:  # so the noise could not hide a level
            warnings.warn(remark, stacklevel=4)


def _no_correction(model: Any) -> Correction:
    """Its intervals and its pivot follow from the model, and from no new patient."""
    typical, _ = model.encoder_.varied(model.population_)
    scores = model._scores(model.encoder_.design_of(typical[None].astype(np.float32)))
    pivot = np.concatenate(list(scores.values()))
    horizon = max(model.horizons_.values(), default=np.inf)
    return Correction.none(model._interval_ends(), horizon, pivot, model.population_)


def _has_repeated_rows(cohort: Cohort, design: Design, sums: Sums) -> bool:
    if not sums.private or not design.rows_vary:
        return not isinstance(cohort, Table) and (design.row_cap > 1 or len(design.classes) > 2)
    return sums.usual_rows(np.r_[0, np.bincount(design.person).cumsum()]) > 1


def _require_believable(
    model: Any, population: Population, shifts: np.ndarray, earlier: Correction
) -> None:
    """Refuse a change so large that the outcome, or the unit of its time, must be another."""
    until_horizon = earlier.ends.searchsorted(next(iter(model.horizons_.values()), 0)) + 1
    ratio = np.exp(shifts[:until_horizon].mean())
    longer = (population.follow_up or 0) / (model.population_.follow_up or np.inf)
    if 1 / _UNBELIEVABLE < ratio < _UNBELIEVABLE and (longer < _OTHER_UNIT or ratio > 0.25):
        return
    raise DataError(
        f"These patients have the event far {'more' if ratio > 1 else 'less'} often than the model "
        f"expects. {model.about()} Check that the outcome is the same here"
        + (", and that its time is in the same unit." if model.horizons_ else ".")
    )


def _rounded(patients: float) -> int:
    return int(float(f"{patients:.2g}"))
