"""The events that a question names: when each started, and from when it was known."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ehrprep.catalogue import vocabulary
from ehrprep.errors import Unsupported
from ehrprep.follow_up import day_start
from ehrprep.question import WORDS
from ehrprep.records import DAY_END, Records

_AT_ONCE = 1e-7  # days


def of(records: Records, names: Sequence[str], strict: bool = False) -> pd.DataFrame:
    """Each ``patient``, ``start`` and ``time`` (when known) of any of the `WORDS` and codes.

    ``earliest`` is the soonest that it may have started. For a code that has only a date, that is
    the start of its day, so a discharge diagnosis never follows its own discharge. With ``strict``,
    a code that matches nothing is refused.
    """
    parts = [_worded(records, name) for name in names if name in WORDS]
    if codes := [name for name in names if name not in WORDS]:
        coded = vocabulary.occurrences(records, codes, strict)
        parts.append(coded.assign(earliest=day_start(coded.start.to_numpy(float))))
    types = {"patient": int, "earliest": float, "start": float, "time": float}
    return pd.concat([part.astype(types) for part in parts])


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
    times = dict.fromkeys(("earliest", "start", "time"), time)
    return pd.DataFrame({"patient": patient, **times}).dropna()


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
    """When the first of the events that surely follow each row's ``time`` starts; else NaN."""
    moments = pd.DataFrame({"patient": rows.patient.astype(int), "after": rows.time + _AT_ONCE})
    moments = moments.sort_values("after")
    events = events[["patient", "earliest", "start"]].sort_values(["earliest", "start"])
    joined = pd.merge_asof(
        moments, events, left_on="after", right_on="earliest", by="patient", direction="forward"
    )
    return joined.start.set_axis(moments.index).reindex(rows.index).to_numpy()


def had(records: Records, names: Sequence[str], rows: pd.DataFrame) -> np.ndarray:
    """Whether one of the codes among ``names`` may have started by each row's ``time``.

    A history of it counts too, from when that history was recorded.
    """
    codes = [name for name in names if name not in WORDS]
    if not codes:
        return np.zeros(len(rows), bool)
    first = of(records, codes).groupby("patient").earliest.min().reindex(rows.patient)
    history = vocabulary.first_history(records, codes)[rows.patient.to_numpy(int)]
    return np.fmin(first.to_numpy(float), history) < rows.time.to_numpy() + _AT_ONCE
