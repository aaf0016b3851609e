"""A MEDS label table: whom to predict for, when, and what followed."""

from pathlib import Path

import numpy as np
import pandas as pd

from ehrprep.cohorts.values import as_words
from ehrprep.errors import DataError
from ehrprep.files.frames import read_frame
from ehrprep.files.request import Request
from ehrprep.question import spelled
from ehrprep.records import DAY_END

NOT_IN_RECORDS = "Not in the records"
"""The step of a cohort's selection that drops the labels of unknown patients."""
_COLUMNS = ["subject_id", "prediction_time", "boolean_value"]
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def read_labels(path: Path) -> pd.DataFrame:
    """``patient_id``, ``time`` in days and ``event``, from a file or a folder of Parquet shards."""
    parts = sorted(path.rglob("*.parquet")) if path.is_dir() else [path]
    if not parts or not path.exists():
        raise DataError("There is no such label file, or folder of Parquet files.")
    request = Request(tuple(_COLUMNS), id="subject_id", only_required=True)
    table = pd.concat([read_frame(part, request=request) for part in parts])
    table = table.rename(columns=lambda name: name.strip().lower())
    if missing := [name for name in _COLUMNS if name not in table]:
        raise DataError(f"The label file has no column {missing[0]}.")
    time = pd.to_datetime(table.prediction_time, format="ISO8601", utc=True, errors="coerce")
    event = as_words(table.boolean_value).map(_TRUTH)
    forms = "empty", "not a time such as 2024-12-31 23:59", "neither true nor false"
    for name, column, form in zip(_COLUMNS, (table.subject_id, time, event), forms, strict=True):
        if column.isna().any():
            line = table.index[np.argmax(column.isna())]
            raise DataError(f"In line {line} of the label file, {name} is {form}.")
    days = (time - pd.Timestamp(0, tz="UTC")).dt.as_unit("us").astype("int64") / 86_400e6
    dated = table.prediction_time.astype(str).str.len().eq(10) & (
        table.prediction_time.dtype == "O"
    )
    found = {"patient_id": table.subject_id.map(spelled), "time": days + DAY_END * dated}
    return pd.DataFrame(found).assign(event=event.astype(bool)).reset_index(drop=True)
