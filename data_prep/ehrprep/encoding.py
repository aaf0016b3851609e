"""From a table to a model's inputs. What that takes is learned from the training rows."""

import itertools
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ehrprep import ragged
from ehrprep.cohort import Cohort
from ehrprep.hours import Followed, Windows
from ehrprep.predictors import Predictor
from ehrprep.rows import Entries, Months
from ehrprep.table import Table


def _encoded(
    table: Table, columns: Sequence[Predictor], linear: bool
) -> tuple[list[str], np.ndarray, list[str], sparse.csr_matrix, dict[str, Any]]:
    """Numbers' names and values, levels' names and flags, and the fields of a cohort.

    Unless the table keeps a patient's rows ``together``, each stands alone, with her identifier and
    so on her side of any split.
    """
    size, numeric = len(table.frame), [each for each in columns if each.levels is None]
    values = np.empty((size, len(numeric)), np.float32, order="F")
    for position, each in enumerate(numeric):
        values[:, position] = each.scaled(table.column(each.name), linear)
    levels, flags = [], [sparse.csr_matrix((size, 0), dtype=np.float32)]
    for each in columns:
        if each.levels:
            level, count = each.level(table.column(each.name)), len(each.levels)
            flags.append(sparse.eye(count + 1, count, dtype=np.float32, format="csr")[level])
            levels += [f"{each.name}={name}" for name in each.levels]
    shared = {field.name: getattr(table, field.name) for field in fields(Cohort)}
    if table.together:
        shared["starts"] = ragged.offsets(np.bincount(table.patient))
    else:
        shared["patients"] = table.patients.iloc[table.patient].reset_index(drop=True)
        shared["starts"] = np.arange(size + 1)
    names, values = [each.name for each in numeric], np.ascontiguousarray(values)
    return names, values, levels, sparse.hstack(flags, "csr"), shared


def as_months(table: Table, columns: Sequence[Predictor], linear: bool = False) -> Months:
    """The rows as survival models read them: numbers as measurements, and levels as codes."""
    variables, values, codes, flags, shared = _encoded(table, columns, linear)
    size, (label, duration, competing) = len(values), table.truth
    given, nothing = np.isfinite(values), np.zeros(size, np.float32)
    variable = np.broadcast_to(np.arange(len(variables), dtype=np.int32), values.shape)

    def entries(column: np.ndarray, ends: np.ndarray, value: np.ndarray | None) -> Entries:
        column, ends = column.astype(np.int32, copy=False), ends.astype(np.int32)
        month, first = np.zeros(len(column), np.int32), ends[shared["starts"][:-1]]
        return Entries(column, month, value, first, ends[:-1], ends[1:])

    def named(names: list[str], kind: str) -> pd.DataFrame:
        return pd.DataFrame(
            {"name": pd.Series(names, dtype=object), "kind": kind, "declared": True}
        )

    return Months(
        **shared,
        age=nothing + np.nan,
        male=nothing + 0.5,
        month=nothing.astype(np.int32),
        elapsed=nothing,
        duration=nothing if duration is None else duration,
        event=label == 1,
        died=nothing > 0 if competing is None else competing,
        overrun=nothing > 0,
        measurements=entries(variable[given], ragged.offsets(given.sum(axis=1)), values[given]),
        recorded=entries(flags.indices, flags.indptr, None),
        variables=named(variables, "lab"),
        codes=named(codes, "diagnosis"),
        alone=True,
    )


def as_windows(table: Table, columns: Sequence[Predictor], horizon: float | None) -> Windows:
    """The rows as classifiers read them. With a time, the label is the event by ``horizon``."""
    variables, values, codes, flags, shared = _encoded(table, columns, linear=False)
    (label, duration, competing), followed = table.truth, None
    if horizon and duration is not None and competing is not None:
        # After a competing event it is known that the event never comes.
        followed = Followed(np.where(competing, np.inf, duration / horizon), label == 1, label < 0)
        label = label * (duration <= horizon)
    hours, given = np.zeros((len(values), 3, len(variables)), np.float32), np.isfinite(values)
    np.copyto(hours[:, 0], values, where=given)
    hours[:, 1] = given
    return Windows(
        **shared,
        variables=tuple(variables),
        label=label,
        first=np.arange(len(values), dtype=np.int32),
        length=1,
        hours=hours.reshape(len(values), 3 * len(variables)),
        static=flags.toarray(),
        static_names=tuple(codes),
        codes=len(codes),
        followed=followed,
    )


def identities(table: Table, columns: Sequence[Predictor]) -> np.ndarray:
    """For each row, a hash of what would be the same in another table."""
    label, duration, _ = table.truth
    found = label.astype(np.uint64)
    cells = (
        each.level(table.column(each.name))
        if each.levels
        else each.numbers(table.column(each.name))
        for each in columns
        if each.levels != ()
    )
    for each in itertools.chain([] if duration is None else [duration], cells):
        found *= np.uint64(0x9E3779B97F4A7C15)
        found += np.where(np.isnan(each), np.inf, each).astype(np.float32).view(np.uint32)
    return found
