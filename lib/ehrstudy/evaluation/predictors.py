"""A model's inputs among the evaluated patients: how many have each, its shift and its effect."""

import numpy as np
import pandas as pd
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
    is of the ``rows``. ``mean`` is in the input's own unit, and ``shift`` is the difference of
    means in the training patients' standard deviations. ``differing`` counts the patients who
    differ from a number's most common value; ``differing in training`` is a lower bound.
    ``effect`` is the mean absolute change in the main risk when the input is permuted among the
    rows. Levels share their column's. Shares, means and effects use any sampling weights, and
    ``unweighted share`` is for the rules on small counts.
    """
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
    summary["share in training"] = model.population_.share
    summary = summary.join(_numbers(model, cohort, inputs, patient, weight))
    summary.loc[summary.patients == 0, ["mean", "shift"]] = np.nan
    if not model.columns_:
        summary = summary.reindex(["age", "male", *summary.index])

    column_of_level = {
        f"{column.name}={level}": column.name
        for column in model.columns_
        for level in column.levels or ()
    }
    names = summary.index.map(lambda name: column_of_level.get(name, name))
    commonest = summary.patients.fillna(np.inf).groupby(names).sum().nlargest(_MOST_EFFECTS)

    def risks(rows: Cohort) -> np.ndarray:
        return model.risks(rows, main_horizon(horizons), competing)

    as_read = model.encoder_.as_read(cohort, next(iter(model.horizons_.values()), None))
    effects = importance.effects(risks, as_read, list(commonest.index))
    return summary.assign(input=names, effect=names.map(effects))


def _numbers(
    model: Estimator, cohort: Cohort, inputs: Known, patient: np.ndarray, weight: np.ndarray
) -> pd.DataFrame:
    """The columns of `table` that only a numeric input has."""
    population, width = model.population_, inputs.values.shape[1]
    mean = np.array([_mean(cells, weight) for cells in inputs.values.T])
    shift = (mean - population.mean) / population.spread
    numbers = pd.DataFrame({"shift": shift}, inputs.names[:width])
    if isinstance(cohort, Table):
        columns = [column for column in model.columns_ if column.name in numbers.index]
        values = [column.numbers(cohort.column(column.name))[cohort.scored] for column in columns]
        means_here = [_mean(cells, weight) for cells in values]
        means = np.array([means_here, [column.centre for column in columns]])
    else:
        values = list(inputs.values.T)
        scaling = catalogue.Scaling.of(numbers.index, icu=cohort.protocol is not None)
        means = scaling.unscale(np.array([mean, population.mean]))
    numbers["mean"], numbers["mean in training"] = means
    numbers["differing"] = [_differing(cells, patient) for cells in values]
    numbers["differing in training"] = _differing_in_training(model, numbers["mean in training"])
    return numbers


def _mean(values: np.ndarray, weight: np.ndarray) -> float:
    """The weighted mean of the values that are not missing, or NaN if all are."""
    present = np.isfinite(values)
    return np.average(values[present], weights=weight[present]) if present.any() else np.nan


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
