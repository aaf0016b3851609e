"""A table as the user gives it, a file or a data frame, as a pandas DataFrame."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import pandas as pd
import pyarrow as pa

from ehrprep.errors import DataError
from ehrprep.files.ambiguous_formats import CellOptions
from ehrprep.files.delimited import column_name
from ehrprep.files.frames import from_arrow, read_frame
from ehrprep.files.request import Request
from ehrprep.problems import Problem, Unreadable
from ehrprep.question import Question


def is_table(x: Any) -> bool:
    """Whether ``x`` is a path, or a data frame of any library whose columns have names."""
    if isinstance(x, str | os.PathLike | pd.DataFrame):
        return True
    if isinstance(nw.from_native(x, pass_through=True), nw.DataFrame | nw.LazyFrame):
        return True
    is_column = isinstance(x, pa.ChunkedArray) or nw.dependencies.is_into_series(x)
    return hasattr(x, "__arrow_c_stream__") and not is_column


def as_frame(
    table: Any,
    question: Question,
    predictors: Sequence[str] | None,
    options: CellOptions | None,
    private: bool,
) -> pd.DataFrame:
    """The table of which ``question`` is asked. ``predictors`` are a fitted model's, if any.

    A file's rows are indexed by their ``line``, and it has the ``attrs`` of `read_frame`. A data
    frame has only ``attrs["said"]``. If it is ``private``, an error has no line, count or value.
    """
    if not is_table(table):
        raise DataError(f"A table is a data frame or a file, not a {type(table).__name__}.")
    request = Request.of(question, predictors, private)
    if isinstance(table, str | os.PathLike):
        frame = _read(Path(table).expanduser(), request, options, private)
    else:
        frame = _with_single_values(_as_pandas(table, request), request)
        frame.attrs["said"] = []
    if not len(frame):
        raise DataError("The table has no rows.")
    return frame


def _read(path: Path, request: Request, options: CellOptions | None, private: bool) -> pd.DataFrame:
    try:
        frame = read_frame(path, options, request, private)
    except Unreadable as error:
        if not private:
            raise
        problems = [_without_data(problem, request) for problem in error.problems]
        raise Unreadable(problems, error.what) from None
    frame.index.name = "line"
    return frame


def _without_data(problem: Problem, request: Request) -> Problem:
    """A problem with no line or count, and with a column only if that is surely not a cell."""
    header_is_certain = len(request.names) > 1  # A patient's cell could match a single name.
    is_asked_for = column_name(problem.column or "") in request.names
    column = problem.column if header_is_certain or is_asked_for else None
    return replace(problem, column=column, lines=(), rows=0)


def _as_pandas(table: Any, request: Request) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table.rename(columns=str, copy=False)
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    try:
        arrow = frame.to_arrow() if isinstance(frame, nw.DataFrame) else pa.table(table)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        raise DataError(f"This {type(table).__name__} has no named columns.") from None
    return from_arrow(arrow, request)


def _with_single_values(frame: pd.DataFrame, request: Request) -> pd.DataFrame:
    """The frame with one column of each name and one value in each cell.

    Anything else is refused in a column that is used, and passed over in the other columns.
    """
    repeated = frame.columns.duplicated()
    for name in frame.columns[repeated]:
        if request.uses(name):
            raise DataError(f"Two columns are named {name}.")
    if repeated.any():
        frame = frame.loc[:, ~repeated].copy(deep=False)
    for name in frame.columns:
        if _holds_collections(frame[name]):
            if request.uses(name):
                raise DataError(
                    f"The column {name} holds lists or records, and a cell must be one value. "
                    "Split it into columns, or list it in ignore."
                )
            frame[name] = None
    return frame


def _holds_collections(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.ArrowDtype):
        return bool(pa.types.is_nested(column.dtype.pyarrow_dtype))
    if column.dtype != object or pd.api.types.infer_dtype(column) == "string":
        return False
    one_of_each_type = {type(cell): cell for cell in column.to_numpy()}
    return any(map(pd.api.types.is_list_like, one_of_each_type.values()))
