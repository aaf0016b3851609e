"""A model's inputs among the evaluated patients: how many have each, its shift and its effect."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from ehrprep import catalogue
from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.design import Known
from ehrprep.cohorts.predictors import Predictor
from ehrstudy.estimator import Estimator
from ehrstudy.evaluation import importance
from ehrstudy.evaluation.base import main_horizon

_MOST_EFFECTS = 60  # only this many of the commonest inputs have their effect measured
_ROWS_BEHIND_SCORES = 50_000  # a `Predictor` is learned from a sample of at most so many


def table(
    model: Estimator, cohort: Cohort, horizons: dict[str, float], competing: bool
) -> pd.DataFrame:
    """A row for each number, level or code.

    ``patients`` counts those who have it, and ``lacking`` those with a row that does not. ``share``
    is of the ``rows``. ``mean`` and ``sd`` are in the input's own unit, and ``shift`` is the
    difference of means in the training patients' standard deviations. ``differing`` counts the
    patients who differ from a number's most common value; in training it is a lower bound.
    ``dominance`` is the share of its variance that comes from the two most extreme patients.
    ``effect`` is the mean absolute change in the main risk when the input is permuted among the
    rows. Levels share their column's. Shares, means and effects use any sampling weights, and
    ``unweighted share`` is for the rules on small counts.
    """
    summary = described(model, cohort)
    trained = in_training(model)[["share", "mean", "sd", "differing"]]
    summary = summary.join(trained.add_suffix(" in training"))
    if not model.columns_:
        summary = summary.reindex(["age", "male", *summary.index])
    names = _inputs(model, summary.index)
    commonest = summary.patients.fillna(np.inf).groupby(names).sum().nlargest(_MOST_EFFECTS)

    def risks(rows: Cohort) -> np.ndarray:
        return model.risks(rows, main_horizon(horizons), competing)

    as_read = model.encoder_.as_read(cohort, next(iter(model.horizons_.values()), None))
    effects = importance.effects(risks, as_read, list(commonest.index))
    return summary.assign(input=names, effect=names.map(effects))


def described(model: Estimator, cohort: Cohort) -> pd.DataFrame:
    """The columns of `table` that describe a cohort, without those of training and the effects."""
    inputs = model.encode(cohort).known()
    patient = cohort.patient[cohort.scored]
    if len(patient) != len(inputs.values):  # only each patient's first window is described
        patient = np.arange(len(inputs.values))

    summary = _patients(inputs, patient).assign(rows=len(patient))
    weights = cohort.weights
    weight = np.ones(len(patient)) if weights is None else weights[cohort.scored]
    having = np.append(weight @ np.isfinite(inputs.values), inputs.codes.T @ weight)
    summary["share"] = having / weight.sum()
    summary["unweighted share"] = inputs.counts() / len(patient)
    summary = summary.join(_numbers(model, cohort, inputs, patient, weight))
    summary.loc[summary.patients == 0, ["mean", "sd", "shift"]] = np.nan
    return summary.assign(input=_inputs(model, summary.index))


def in_training(model: Estimator) -> pd.DataFrame:
    """`described` for the training rows, from what the model keeps. It reads no other patient."""
    population = model.population_
    names = pd.Index([*model.variables_, *model.codes_], name="predictor", dtype=object)
    share = pd.Series(population.share, names, float)
    having = (share * population.size).round()
    summary = pd.DataFrame({"share": share, "unweighted share": share, "patients": having})
    summary = summary.assign(lacking=round(population.size) - having, rows=population.size)
    numbers = pd.DataFrame({"dominance": np.nan}, names[: len(model.variables_)])
    if model.columns_:
        columns = [column for column in model.columns_ if column.name in numbers.index]
        numbers["mean"] = [column.centre for column in columns]
        numbers["sd"] = [column.spread for column in columns]
        if not model.statement:
            numbers["dominance"] = [_dominance_in_training(it, having[it.name]) for it in columns]
    else:
        numbers["mean"], numbers["sd"] = _unscaled(model, population.mean, population.spread)
    numbers["differing"] = _differing_in_training(model, numbers["mean"])
    return summary.join(numbers).assign(input=_inputs(model, names))


def _inputs(model: Estimator, names: pd.Index) -> pd.Index:
    """The input that each name belongs to: a level's column, and otherwise the name itself."""
    column_of_level = {
        f"{column.name}={level}": column.name
        for column in model.columns_
        for level in column.levels or ()
    }
    return names.map(lambda name: column_of_level.get(name, name))


def _numbers(
    model: Estimator, cohort: Cohort, inputs: Known, patient: np.ndarray, weight: np.ndarray
) -> pd.DataFrame:
    """The columns of `described` that only a numeric input has."""
    population, width = model.population_, inputs.values.shape[1]
    values = list(inputs.values.T)
    mean, spread = _moments(values, weight)
    shift = (mean - population.mean) / population.spread
    numbers = pd.DataFrame({"shift": shift}, inputs.names[:width])
    if isinstance(cohort, Table):
        columns = [column for column in model.columns_ if column.name in numbers.index]
        values = [column.numbers(cohort.column(column.name))[cohort.scored] for column in columns]
        numbers["mean"], numbers["sd"] = _moments(values, weight)
    else:
        numbers["mean"], numbers["sd"] = _unscaled(model, mean, spread)
    numbers["differing"] = [_differing(cells, patient) for cells in values]
    numbers["dominance"] = [_dominance(cells, patient, weight) for cells in values]
    return numbers


def _unscaled(
    model: Estimator, mean: ArrayLike, spread: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Scaled variables of records in their own units. On a log scale the spread is approximate."""
    is_icu = model.population_.protocol is not None
    scaling = catalogue.Scaling.of(pd.Index(model.variables_), icu=is_icu)
    centre, below, above = scaling.unscale(mean + np.array([[0], [-1], [1]]) * spread)
    return centre, (above - below) / 2


def _moments(columns: list[np.ndarray], weight: np.ndarray) -> np.ndarray:
    """The weighted means and standard deviations of the values present, shape (2, columns)."""
    moments = np.full((2, len(columns)), np.nan)
    for position, values in enumerate(columns):
        present = np.isfinite(values)
        if present.any():
            mean = np.average(values[present], weights=weight[present])
            variance = np.average((values[present] - mean) ** 2, weights=weight[present])
            moments[:, position] = mean, np.sqrt(variance)
    return moments


def _patients(inputs: Known, patient: np.ndarray) -> pd.DataFrame:
    """For each input, how many patients have a row with it, and how many a row without it."""
    rows_of_patient, codes = np.bincount(patient), inputs.codes.tocsc()
    having = [np.flatnonzero(np.isfinite(values)) for values in inputs.values.T]
    having += [codes[:, column].nonzero()[0] for column in range(codes.shape[1])]
    counts = []
    for rows in having:
        with_input = np.bincount(patient[rows], minlength=len(rows_of_patient))
        counts.append((np.count_nonzero(with_input), np.sum(with_input < rows_of_patient)))
    return pd.DataFrame(counts, pd.Index(inputs.names, name="predictor"), ["patients", "lacking"])


def _differing(values: np.ndarray, patient: np.ndarray) -> int:
    """How many patients have a number other than the one that most patients have."""
    cells = pd.DataFrame({"value": values, "patient": patient}).dropna().drop_duplicates()
    if cells.empty:
        return 0
    return cells.patient[cells.value != cells.value.mode().iloc[0]].nunique()


def _dominance(values: np.ndarray, patient: np.ndarray, weight: np.ndarray) -> float:
    """The share of the sum of squares that comes from the two patients who add most to it."""
    present = np.isfinite(values)
    if not present.any() or not np.ptp(values[present]):
        return np.nan
    deviations = values[present] - np.average(values[present], weights=weight[present])
    squares = np.bincount(patient[present], weight[present] * deviations**2)
    return float(np.sort(squares)[-2:].sum() / squares.sum())


def _dominance_in_training(column: Predictor, rows: float) -> float:
    """A lower bound on `_dominance`, from the least and the greatest of a column's ``values``."""
    extremes = (np.unique(np.take(column.values, [0, -1])) - column.centre) / column.spread
    return float((extremes**2).sum() / max(min(rows, _ROWS_BEHIND_SCORES), 1))


def _differing_in_training(model: Estimator, means: pd.Series) -> pd.Series:
    """For each number, at least how many training rows differed from its most common value."""
    shares = pd.Series(model.population_.share[: len(means)], means.index, float)
    having = model.population_.size * shares
    if model.statement and model.statement.guarantees:  # its means have noise added
        return having
    # Where only the mean is kept: that of 0 and 1, or of 1 and 2, stands for a count.
    differing = having.mask(means.between(0, 2), (means - means.round()).abs() * having)
    for column in model.columns_:
        if column.name in means.index:
            rows = min(round(having[column.name]), _ROWS_BEHIND_SCORES)
            differing[column.name] = _fewest_differing(column, rows)
    return differing.round()


def _fewest_differing(column: Predictor, rows: int) -> float:
    """A lower bound on the training ``rows`` that differ from any one of a column's ``values``.

    A value's normal score gives its mid-rank, and so the rows below it less the rows above it.
    Those above include half the rows at the next value, or all of them if that is the largest.
    """
    ranks = special.ndtr(column.scores)
    excess_below = rows * (2 * ranks - 1)
    above = np.append(rows * (1 - ranks[1:]) + 0.5, 0)
    above[-2:-1] = 2 * rows * (1 - ranks[-1])
    return float(np.min(2 * np.maximum(above, -excess_below) + excess_below))
