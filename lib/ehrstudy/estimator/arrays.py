"""scikit-learn's ``X`` and ``y`` as a table."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from ehrprep.cohorts.cohort import Table
from ehrprep.errors import DataError
from ehrprep.files.given import as_frame, is_table
from ehrprep.question import Question


def frame_of(X: Any) -> pd.DataFrame:
    """A data frame as it is, or a two-dimensional array with columns named x0, x1 and so on."""
    if is_table(X):
        return as_frame(X, Question(), None, None, private=False)
    try:
        array = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)
    except ValueError as error:
        # The rest of scikit-learn's message would print the patients' values.
        cause = str(error).partition("\n")[0].rstrip(":.")
        hint = " Reshape your data." if "Reshape" in str(error) else ""
        raise DataError(f"{cause}.{hint}") from None
    return pd.DataFrame(array.toarray() if sparse.issparse(array) else array).add_prefix("x")


def named_frame(X: Any, names: list[str], model: str) -> pd.DataFrame:
    """An array as a data frame with the columns that a ``model`` was fitted to."""
    frame = frame_of(X)
    if frame.shape[1] != len(names):
        raise DataError(
            f"X has {frame.shape[1]} features, but {model} is expecting {len(names)} features as "
            "input."
        )
    return frame.set_axis(names, axis=1)


def table_of(X: Any, outcomes: dict[str, np.ndarray], private: bool, **asked: Any) -> Table:
    """Predictors ``X`` beside ``outcomes``, whose keys are ``time`` and ``event``, or ``label``.

    ``asked`` holds the rest of the question, and perhaps a ``sample_weight`` for each row.
    """
    if "sample_weight" in asked:
        outcomes = outcomes | {"weight": np.ravel(asked.pop("sample_weight"))}
    frame = frame_of(X).copy(deep=False)
    names = {role: "sample_weight" if role == "weight" else role for role in outcomes}
    names = {role: f"{name}_" if name in frame else name for role, name in names.items()}
    for role, column in outcomes.items():
        if len(column) != len(frame):
            name = "sample_weight" if role == "weight" else "y"
            raise DataError(f"X has {len(frame):,} rows, and {name} has {len(column):,}.")
        frame[names[role]] = column
    return Table.as_given(frame, Question.of(**asked | names), screen=False, private=private)
