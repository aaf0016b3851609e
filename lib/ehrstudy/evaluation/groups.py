"""The groups of an exact evaluation that may be shown."""

import numpy as np
import pandas as pd

from ehrprep.cohorts.groups import as_groups
from ehrstudy.metrics import Bootstrap


def shown_levels(column: pd.Series, bootstrap: Bootstrap, min_count: int) -> dict[str, np.ndarray]:
    """A mask of the rows in each of a column's groups, by label. See `Evaluation.to_share`."""
    levels = as_groups(column)
    masks = {level: np.asarray(levels == level) for level in levels.categories}
    sizes = {level: bootstrap.count(rows) for level, rows in masks.items()}
    fewest = max(min_count, 1)
    shown = {level: masks[level] for level in masks if sizes[level] >= fewest}
    rare = ~np.asarray(levels.isin(list(shown)))
    if shown and 0 < bootstrap.count(rare) < min_count:
        smallest = min(shown, key=lambda level: sizes[level])
        merged = shown.pop(smallest) | rare
        if shown:
            shown[f"{smallest} or a rarer level"] = merged
    return shown
