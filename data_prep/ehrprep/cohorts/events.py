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
    patients = records.patients
    if word in ("death", "index_date"):
        patient, time = patients.index, patients.death if word == "death" else patients.index_time
        time = time + DAY_END * (
            time % 1 == 0
        )  # given only its date, it is known by that day's end
        for stays in (records.admissions, records.stays) * (word == "death"):
            if stays is not None and "died" in stays:  # a fatal stay says when on that day
                ends = stays[stays.died.eq(True).fillna(False)].groupby("patient").end.max()
                ends = ends.reindex(patients.index)
                time = time.mask(
                    (np.floor(ends) == np.floor(time)) & (ends < time) & (ends % 1 > 0), ends
                )
    else:
        table = records.stays if word == "icu_admission" else records.admissions
        if table is None:
            kind = "ICU stays" if word == "icu_admission" else "hospital admissions"
            raise Unsupported(f"These records have no {kind}, so there is no {word}.")
        if word == "discharge":
            table = table[~table.died.astype("boolean").fillna(False)]
        patient, time = table.patient, table.end if word == "discharge" else table.start
    return pd.DataFrame({"patient": patient, "start": time, "time": time}).dropna()


def next_after(found: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """When the first of these events starts after each row's ``time``; NaN if none does."""
    asked = pd.DataFrame({"patient": rows.patient.astype(int), "after": rows.time + _AT_ONCE})
    asked, found = asked.sort_values("after"), found[["patient", "start"]].sort_values("start")
    joined = pd.merge_asof(
        asked, found, left_on="after", right_on="start", by="patient", direction="forward"
    )
    return joined.start.set_axis(asked.index).reindex(rows.index).to_numpy()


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
