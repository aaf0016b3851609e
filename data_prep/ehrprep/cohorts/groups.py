"""A column as the groups by which to report."""

import numpy as np
import pandas as pd

from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.values import MISSING, as_levels
from ehrprep.errors import DataError
from ehrprep.question import spelled

_FEW = 10  # distinct numbers, each of which is a group


def as_groups(column: pd.Series) -> pd.Categorical:
    """A column's levels as they are first spelled, or the thirds of its many numbers."""
    if column.dtype != "category" and (predictor := Predictor.of(column)).levels is None:
        numbers = predictor.numbers(column)
        if pd.Series(numbers).nunique() > _FEW:
            cuts = np.nanquantile(numbers, [1 / 3, 2 / 3])
            usual_range = np.ptp(np.nanquantile(numbers, [0.1, 0.9]))  # which outliers cannot widen
            spread = min(np.nanstd(numbers), usual_range or np.inf)
            low, high = cuts.round(1 - int(np.floor(np.log10(spread))))
            names = [f"up to {low:g}", f"{low:g} to {high:g}", f"over {high:g}", MISSING]
            third = np.where(np.isnan(numbers), 3, np.searchsorted([low, high], numbers))
            return pd.Categorical.from_codes(third, names).remove_unused_categories()
    levels = as_levels(column)
    if levels.nunique() > 30:
        raise DataError(f"The column {column.name} has more than 30 levels, too many to group by.")
    first = column.astype(object).groupby(levels.to_numpy()).first().map(spelled)
    return pd.Categorical(levels.map(first).fillna(MISSING))
