"""The events that a question names: when each started, and from when it was known."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ehrprep.catalogue import vocabulary
from ehrprep.errors import Unsupported
from ehrprep.question import WORDS
from ehrprep.records import DAY_END, Records

_AT_ONCE = 1e-7  # days


def of(records: Records, names: Sequence[str], strict: bool = False) -> pd.DataFrame:
    """Each ``patient``, ``start`` and ``time`` (when known) of any of the `WORDS` and codes.

    With ``strict``, a code that matches nothing is refused.
    """
    parts = [_worded(records, name) for name in names if name in WORDS]
    if codes := [name for name in names if name not in WORDS]:
        parts.append(vocabulary.occurrences(records, codes, strict))
    return pd.concat(
        [part.astype({"patient": int, "start": float, "time": float}) for part in parts]
    )


def _worded(records: Records, word: str) -> pd.DataFrame:
    """The events that one of the `WORDS` names."""
    patients = records.patients
    if word == "death":
        patient, time = patients.index, _time_of_death(records)
    elif word == "index_date":
        patient, time = patients.index, _known_by(patients.index_time)
    else:
        table = records.stays if word == "icu_admission" else records.admissions
        if table is None:
            kind = "ICU stays" if word == "icu_admission" else "hospital admissions"
            raise Unsupported(f"These records have no {kind}, so there is no {word}.")
        if word == "discharge":
            table = table[~table.died.astype("boolean").fillna(False)]
        patient, time = table.patient, table.end if word == "discharge" else table.start
    return pd.DataFrame({"patient": patient, "start": time, "time": time}).dropna()


def _known_by(time: pd.Series) -> pd.Series:
    """What has only a date is known by the end of that day."""
    return time + DAY_END * (time % 1 == 0)


def _time_of_death(records: Records) -> pd.Series:
    """When each death was known. A fatal stay that ends on its day gives the hour."""
    time = _known_by(records.patients.death)
    for stays in (records.admissions, records.stays):
        if stays is not None and "died" in stays:
            ends = stays[stays.died.eq(True).fillna(False)].groupby("patient").end.max()
            ends = ends.reindex(records.patients.index)
            gives_the_hour = (np.floor(ends) == np.floor(time)) & (ends < time) & (ends % 1 > 0)
            time = time.mask(gives_the_hour, ends)
    return time


def next_after(events: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """When the first of these events starts after each row's ``time``; NaN if none does."""
    moments = pd.DataFrame({"patient": rows.patient.astype(int), "after": rows.time + _AT_ONCE})
    moments = moments.sort_values("after")
    events = events[["patient", "start"]].sort_values("start")
    joined = pd.merge_asof(
        moments, events, left_on="after", right_on="start", by="patient", direction="forward"
    )
    return joined.start.set_axis(moments.index).reindex(rows.index).to_numpy()


def had(records: Records, names: Sequence[str], rows: pd.DataFrame) -> np.ndarray:
    """Whether one of the codes among ``names`` had started by each row's ``time``.

    A history of it counts too, from when that history was recorded.
    """
    codes = [name for name in names if name not in WORDS]
    if not codes:
        return np.zeros(len(rows), bool)
    first = of(records, codes).groupby("patient").start.min().reindex(rows.patient)
    history = vocabulary.first_history(records, codes)[rows.patient.to_numpy(int)]
    return np.fmin(first.to_numpy(float), history) < rows.time.to_numpy() + _AT_ONCE
