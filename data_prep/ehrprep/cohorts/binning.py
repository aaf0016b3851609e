"""Monthly means of more events than fit in memory, in one scan of them in any order.

A (patient, month, feature) cell is one 63-bit key. DuckDB streams keys; NumPy sorts and sums each
batch, which is several times faster than grouping in SQL when most cells hold a single event.
"""

from collections import defaultdict
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd

from ehrprep import arrays
from ehrprep.catalogue import Scaling
from ehrprep.catalogue.vocabulary import MATCHES
from ehrprep.cohorts.monthly import Entries
from ehrprep.errors import Unsupported
from ehrprep.records import DAY_END, MONTH

PATIENTS, MONTHS, FEATURES = 2**24, 2**18, 2**21  # how many of each a key can tell apart
BATCH = 1_000_000  # events

# Months end on the patient's origin, so an index date is the last instant of month 0. The
# tolerance, a few milliseconds, keeps rounding from moving an event across that edge. Where the
# origin is a date with no time, so are the months' ends, and each includes that day's dated events.
_DATED = f"origin = floor(origin) AND abs(time - floor(time) - {DAY_END}) < 1e-8"
EVENT_MONTH = f"ceil((if({_DATED}, floor(time), time) - origin) / {MONTH} - 1e-9)::INTEGER"


class _Cells(NamedTuple):
    key: np.ndarray
    total: np.ndarray | None = None
    events: np.ndarray | None = None

    def merged(self) -> "_Cells":
        """Sorted, with equal keys summed."""
        if self.total is None or self.events is None:
            return _Cells(np.unique(self.key))
        order = self.key.argsort()
        key = self.key[order]
        first = np.flatnonzero(np.diff(key, prepend=-1))
        total = np.add.reduceat(self.total[order], first, dtype=np.float64)
        return _Cells(key[first], total, np.add.reduceat(self.events[order], first, dtype=np.int32))


def _key(patient: np.ndarray, month: np.ndarray | int) -> np.ndarray:
    return (patient.astype(np.int64) * MONTHS + month + MONTHS // 2) * FEATURES


def bin_by_month(
    connection: duckdb.DuckDBPyConnection,
    cohort: pd.DataFrame,
    features: pd.DataFrame,
    starts: np.ndarray,
    month: np.ndarray,
    scaling: Scaling | None,
) -> Entries:
    """The cohort's events up to each patient's last row, as entries.

    Args:
        connection: Has the view ``events``.
        cohort: Each member's ``patient`` number, ``origin`` and count of ``events``.
        features: The codes to keep, from `ehrprep.catalogue.vocabulary.numbered`.
        starts: Offsets of each member's rows, shape (P + 1,).
        month: Each row's month, shape (R,).
        scaling: Of the features, or None if they are codes, which have no values.
    """
    if len(cohort) >= PATIENTS or (features.feature >= FEATURES).any():
        raise Unsupported(f"Monthly rows hold under {PATIENTS:,} patients and {FEATURES:,} codes.")
    members = np.arange(len(cohort))
    connection.register("f", features)
    connection.register("cohort", cohort.assign(zero=_key(members, 0), last=month[starts[1:] - 1]))
    keys = connection.sql(f"""
        SELECT zero + month::BIGINT * {FEATURES} + feature {', "value"' if scaling else ""}
        FROM (SELECT *, {EVENT_MONTH} AS month
              FROM events e JOIN f ON {MATCHES} JOIN cohort USING (patient))
        WHERE month BETWEEN -{MONTHS // 2} AND last
    """)

    pieces = arrays.pieces(cohort.events.to_numpy(), BATCH)
    first_keys = _key(members, -MONTHS // 2)
    edges = first_keys[[piece.start for piece in pieces[1:]]]
    nothing = _Cells(np.empty(0, np.int64))
    if scaling:
        nothing = _Cells(nothing.key, np.empty(0, np.int32), np.empty(0, np.int32))
    waiting = [[nothing] for _ in pieces]
    for batch in keys.to_arrow_reader(BATCH):
        key, *value = (column.to_numpy() for column in batch.columns)
        cells = _Cells(key, value[0], np.ones(len(key), np.int32)) if scaling else _Cells(key)
        cells = cells.merged()
        cuts = cells.key.searchsorted(edges)
        split = [np.split(array, cuts) for array in cells if array is not None]
        for parts, part in zip(waiting, zip(*split, strict=True), strict=True):
            parts.append(_Cells(*(array.copy() for array in part)))

    row_keys, done = _key(arrays.owners(np.diff(starts)), month), 0
    built: dict[str, list[np.ndarray]] = defaultdict(list)
    for piece in pieces:
        fields = zip(*waiting.pop(0), strict=True)
        cells = _Cells(*(np.concatenate(part) for part in fields if part[0] is not None)).merged()
        wanted = row_keys[starts[piece.start] : starts[piece.stop]]
        column = cells.key % FEATURES
        for name, numbers in {
            "column": column,
            "month": cells.key // FEATURES % MONTHS - MONTHS // 2,
            "first": done + cells.key.searchsorted(first_keys[piece]),
            "start": done + cells.key.searchsorted(wanted),
            "end": done + cells.key.searchsorted(wanted + FEATURES),
        }.items():
            built[name].append(numbers.astype(np.int32))
        if scaling and cells.total is not None:
            built["value"].append(scaling.scale(cells.total / cells.events, column))
        done += len(column)
    joined = {name: np.concatenate(built.pop(name)) for name in list(built)}
    return Entries(value=joined.pop("value", None), **joined)
