"""A model's inputs among the evaluated patients: how many have each, its shift and its effect."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from ehrprep import catalogue
from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.design import Known
from ehrprep.cohorts.predictors import Predictor
from ehrstudy.estimator import Estimator
from ehrstudy.evaluation import importance

if TYPE_CHECKING:
    from ehrstudy.evaluation.scores import Evaluation

_MOST_EFFECTS = 60  # the commonest inputs get one
_ROWS_BEHIND_SCORES = 50_000  # a `Predictor` is learned from a sample of at most so many


def table(of: "Evaluation") -> pd.DataFrame:
    """A row for each number, level or code.

    ``patients`` counts those who have it, and ``lacking`` those with a row that does not. ``share``
    is of the ``rows``. ``mean`` is in the input's own unit, and ``shift`` is the difference of
    means in the training patients' standard deviations. ``differing`` counts the patients who
    differ from a number's most common value; ``differing in training`` is a lower bound.
    ``effect`` is the mean absolute change in the main risk when the input is permuted among the
    rows. Levels share their column's.
    """
    model, population = of.model, of.model.population_
    cohort = of.cohort.subset(of.tested & of.fits[0].test)
    known = model.encode(cohort).known()
    width, (mean, _) = known.values.shape[1], known.scale()
    numbers = pd.DataFrame(
        {"shift": (mean - population.mean) / population.spread}, known.names[:width]
    )
    means: Any
    if isinstance(cohort, Table):
        columns = [each for each in model.columns_ if each.name in numbers.index]
        values = [column.numbers(cohort.column(column.name))[cohort.scored] for column in columns]
        means = [
            (pd.Series(cells).mean(), column.centre)
            for cells, column in zip(values, columns, strict=True)
        ]
    else:
        values = list(known.values.T)
        scaling = catalogue.Scaling.of(numbers.index, icu=cohort.protocol is not None)
        means = scaling.unscale(np.array([mean, population.mean])).T
    numbers[["mean", "mean in training"]] = np.reshape(means, (width, 2))
    patient = cohort.patient[cohort.scored]
    if len(patient) != len(known.values):  # only each patient's first window is described
        patient = np.arange(len(known.values))
    numbers["differing"] = [_differing(cells, patient) for cells in values]
    numbers["differing in training"] = _differing_in_training(model, numbers["mean in training"])

    found = _patients(known, patient).assign(rows=len(patient))
    found["share"] = known.counts() / len(patient)
    found["share in training"] = population.share
    found = found.join(numbers)
    found.loc[found.patients == 0, ["mean", "shift"]] = np.nan
    if not model.columns_:
        found = found.reindex(["age", "male", *found.index])
    owner = {f"{c.name}={level}": c.name for c in model.columns_ for level in c.levels or ()}
    inputs = found.index.map(lambda name: owner.get(name, name))
    commonest = found.patients.fillna(np.inf).groupby(inputs).sum().nlargest(_MOST_EFFECTS)

    def risks(rows: Cohort) -> np.ndarray:
        return model.risks(rows, dict(list(of.horizons.items())[:1]), of.competing)

    read = model.encoder_.as_read(cohort, next(iter(model.horizons_.values()), None))
    effects = importance.effects(risks, read, list(commonest.index))
    return found.assign(input=inputs, effect=inputs.map(effects))


def _patients(known: Known, patient: np.ndarray) -> pd.DataFrame:
    """For each input, how many patients have a row with it, and how many a row without it."""
    rows_of_patient, codes = np.bincount(patient), known.codes.tocsc()
    having = [np.flatnonzero(np.isfinite(values)) for values in known.values.T]
    having += [codes[:, column].nonzero()[0] for column in range(codes.shape[1])]
    counts = []
    for rows in having:
        with_input = np.bincount(patient[rows], minlength=len(rows_of_patient))
        counts.append((np.count_nonzero(with_input), np.sum(with_input < rows_of_patient)))
    return pd.DataFrame(counts, pd.Index(known.names, name="predictor"), ["patients", "lacking"])


def _differing(values: np.ndarray, patient: np.ndarray) -> int:
    """How many patients have a number other than the one that most patients have."""
    cells = pd.DataFrame({"value": values, "patient": patient}).dropna().drop_duplicates()
    if cells.empty:
        return 0
    return cells.patient[cells.value != cells.value.mode().iloc[0]].nunique()


def _differing_in_training(model: Estimator, means: pd.Series) -> pd.Series:
    """For each number, at least how many training rows differed from its most common value."""
    having = model.population_.size * pd.Series(
        model.population_.share[: len(means)], means.index, float
    )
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
