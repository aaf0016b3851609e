"""The private synthesizers AIM and MST, from dpmm at its defaults."""

import os

import numpy as np
import pandas as pd
from dpmm.pipelines import AIMPipeline, MSTPipeline

_FEW = 10  # distinct numbers, which a peer is told are the levels of a category


def copy(model: str, table: dict, epsilon: float, seed: int) -> np.ndarray:
    """A synthetic table and its CPU seconds. The exact bounds, levels and size cost nothing."""
    real, domain, levels = pd.DataFrame(table), {}, {}
    for name, column in real.items():
        if column.dtype == object or column.nunique() <= _FEW:
            levels[name] = {str(value): value for value in column.unique()}
            real[name] = column.astype(str)
            domain[name] = {"categories": sorted(levels[name])}
        else:
            domain[name] = {"lower": column.min(), "upper": column.max()}
    start = sum(os.times()[:4])
    pipeline = {"aim": AIMPipeline, "mst": MSTPipeline}[model](epsilon=epsilon, n_jobs=1)
    pipeline.fit(real, domain, random_state=seed)
    synthetic = pipeline.generate(n_records=len(real), random_state=seed)
    seconds = sum(os.times()[:4]) - start
    for name, values in levels.items():
        synthetic[name] = synthetic[name].astype(str).map(values)
    return np.array([synthetic.to_dict("list"), seconds], object)
