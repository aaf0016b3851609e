"""A table as the user gives it, a file or a data frame, as a pandas DataFrame."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ehrprep.errors import DataError
from ehrprep.question import Question
from ehrprep.sources.findings import Unreadable
from ehrprep.sources.frames import is_unicode, read_frame
from ehrprep.sources.options import Options


def as_frame(
    table: Any,
    question: Question,
    predictors: Sequence[str] | None,
    options: Options | None,
    private: bool,
) -> pd.DataFrame:
    """The table of which ``question`` is asked. ``predictors`` are a fitted model's, if any.

    A file's rows are indexed by their ``line``. Its ``attrs`` list the `Problem` of each row that
    was ``left_out`` and of each number that is in ``doubts``, and say if the file is ``unicode``.
    If it is ``private``, an error has no line, count or value.
    """
    if isinstance(table, str | Path):
        try:
            path = Path(table).expanduser()
            table = read_frame(path, options, [question.id or "patient_id"])
        except Unreadable as error:
            unplaced = [replace(each, lines=(), rows=0) for each in error.problems]
            raise (Unreadable(unplaced, error.what) if private else error) from None
        table.attrs["unicode"] = is_unicode(path)
        table.index.name = "line"
    elif not isinstance(table, pd.DataFrame):
        raise DataError(f"A table is a DataFrame or a file, not a {type(table).__name__}.")
    frame = table.rename(columns=str, copy=False)
    if frame.columns.has_duplicates:
        raise DataError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]}.")
    if not len(frame):
        raise DataError("The table has no rows.")
    return frame
