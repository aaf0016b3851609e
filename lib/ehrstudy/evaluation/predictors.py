"""A model's inputs among the evaluated patients: their gaps, their shift, and their effect."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ehrprep import catalogue
from ehrprep.table import Table

if TYPE_CHECKING:
    from ehrstudy.evaluation.scores import Evaluation

_PREDICTIONS, _MOST = 15_000, 60  # behind all the effects; inputs that get one


def table(of: "Evaluation") -> pd.DataFrame:
    """A row for each number, level or code.

    ``patients`` and ``share`` are those who have it. ``mean`` is in its own unit, and ``shift`` is
    the difference of means in the training patients' standard deviations. ``effect`` is the mean
    absolute change in the main risk when the input is hidden; levels share their column's.
    """
    model, scope = of.model, of.model.scope_
    cohort = of.cohort.subset(of.tested & of.fits[0].test)
    known = model.known(cohort)
    width, (mean, _) = known.values.shape[1], known.scale()
    numbers = pd.DataFrame({"shift": (mean - scope.mean) / scope.spread}, known.names[:width])
    means: Any
    if isinstance(cohort, Table):
        columns = [each for each in model.columns_ if each.name in numbers.index]
        means = [(pd.Series(c.numbers(cohort.column(c.name))).mean(), c.centre) for c in columns]
    else:
        scaling = catalogue.Scaling.of(numbers.index, icu=cohort.protocol is not None)
        means = scaling.unscale(np.array([mean, scope.mean])).T
    numbers[["mean", "mean in training"]] = np.reshape(means, (width, 2))
    found = pd.DataFrame({"patients": known.counts()}, pd.Index(known.names, name="predictor"))
    found = found.assign(share=found.patients / len(known.values)).join(numbers)
    found.loc[found.patients == 0, ["mean", "shift"]] = np.nan
    found.insert(2, "share in training", scope.share)

    owner = {f"{c.name}={level}": c.name for c in model.columns_ for level in c.levels or ()}
    inputs = found.index.map(lambda name: owner.get(name, name))
    if not model.columns_:
        found = found.reindex(["age", "male", *found.index])
        inputs = found.index
    step = 1 + len(cohort.patients) * min(inputs.nunique(), _MOST // 2) // _PREDICTIONS
    sample = cohort.subset(np.arange(len(cohort.patients)) % step == 0)

    def risks(hidden: str) -> np.ndarray:
        rows = sample.without(hidden) if hidden else sample
        return model.risks(rows, dict(list(of.horizons.items())[:1]), of.competing)

    usual, commonest = (
        risks(""),
        found.patients.fillna(np.inf).groupby(inputs).sum().nlargest(_MOST),
    )
    effects = {name: np.nanmean(abs(risks(name) - usual)) for name in commonest.index}
    return found.assign(input=inputs, effect=inputs.map(effects))
