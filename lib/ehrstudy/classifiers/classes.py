"""The two classes of scikit-learn's ``y``, and each row's label."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from ehrprep.errors import DataError, Unsupported
from ehrstudy.privacy.sums import Sums

Classes = tuple[Any, ...]

_PAIRS = [
    (case(no), case(yes))
    for no, yes in (("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"), ("0", "1"))
    for case in (str.lower, str.title, str.upper)
]
"""Classes of which one names the other."""


def as_column(y: Any) -> np.ndarray:
    """``y`` as a vector, in which a list's numbers do not turn into text beside one word."""
    return column_or_1d(np.asarray(y) if hasattr(y, "dtype") else np.array(y, object), warn=True)


def labelled(y: Any, sums: Sums) -> tuple[np.ndarray, Classes]:
    """Each row's label, and the two classes in order. The second is the event.

    In a private fit any other value stays, to be counted as missing or unreadable.
    """
    values = as_column(y)
    if not sums.private:
        classes = _exact_classes(values)
        return (values == classes[1]).astype(int), classes
    classes = _private_classes(getattr(y, "dtype", values.dtype), values, sums)
    if not isinstance(classes[0], str):
        return values, classes
    others = np.where(pd.isna(values), np.nan, 2)
    return np.select([values == name for name in classes], [0, 1], others), classes


def _exact_classes(values: np.ndarray) -> Classes:
    if pd.isna(values).any():
        raise DataError("Input y contains NaN: every row needs a class.")
    values = np.array(values.tolist())
    check_classification_targets(values)
    classes = tuple(np.unique(values).tolist())
    if len(classes) != 2:
        found = "1 class" if len(classes) == 1 else f"{len(classes)} classes"
        raise DataError(f"Only binary classification is supported, and y has {found}.")
    return classes


def _private_classes(dtype: Any, values: np.ndarray, sums: Sums) -> Classes:
    """The classes that the type of ``y`` states, or else those of very many patients."""
    if dtype == "category" and [type(name) for name in dtype.categories] == [str, str]:
        return tuple(sorted(dtype.categories))
    if dtype.kind in "biuf" or dtype == "category":
        return (False, True) if dtype.kind == "b" else (0, 1)
    sums.count(len(values))
    words = pd.Series([value if isinstance(value, str) else "" for value in values])
    common = list(sums.common_words("names of the classes", words).index)
    if common == [""]:
        return 0, 1
    if len(common) == 1:
        common = list(next((pair for pair in _PAIRS if common[0] in pair), ()))
    if len(common) != 2:
        raise Unsupported(
            "Only binary classification is supported, and a private fit names a class only if "
            "very many patients have it. Give y as 0 and 1, or as a categorical of two words."
        )
    return tuple(sorted(common))
