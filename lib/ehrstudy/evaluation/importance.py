"""Permutation importance: how far risks move when a row is given another row's value of an input.

It is Breiman's (2001) method, measured on the risks and not on a loss. So it reads no outcome, and
does not depend on how an input is coded.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ehrprep import arrays
from ehrprep.cohorts.at_index import IndexRows
from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.monthly import PER_ROW, Entries, Months
from ehrprep.cohorts.windows import Windows

_CANDIDATE_PAIRS = 100_000
_PAIRS_IN_ALL = 15_000  # that are predicted, over all the inputs
_FEWEST_PAIRS, _MOST_PAIRS = 250, 2000  # that are predicted for one input


def effects(
    risks: Callable[[Cohort], np.ndarray], cohort: Cohort, names: Sequence[str]
) -> dict[str, float]:
    """For each named input, the mean absolute change in ``risks`` when it is permuted among rows.

    That is the share of pairs of rows that differ in the input, times the mean change in a sample
    of those pairs, so a rare input is measured as precisely as a common one. The pairs are the
    same in every call, and each counts as the product of its rows' sampling weights.
    ``cohort`` is a table, or records as the model reads them.
    """
    scored, rng = cohort.scored, np.random.default_rng(0)
    rounds = range(max(_CANDIDATE_PAIRS // len(scored), 1))
    recipients = np.concatenate([rng.permutation(len(scored)) for _ in rounds])
    donors = np.concatenate([rng.permutation(len(scored)) for _ in rounds])
    pairs = int(np.clip(_PAIRS_IN_ALL // max(len(names), 1), _FEWEST_PAIRS, _MOST_PAIRS))
    weights = cohort.weights
    weight = np.ones(len(scored)) if weights is None else weights[scored]
    pair_weight = weight[recipients] * weight[donors]
    mean_changes = dict.fromkeys(names, 0.0)
    for name in names:
        values = _values(cohort, name)
        differ = values[recipients] != values[donors]
        if differ.any():
            rows, donor_rows = scored[recipients[differ][:pairs]], scored[donors[differ][:pairs]]
            before = risks(_with_donors(cohort, name, rows, rows))
            after = risks(_with_donors(cohort, name, rows, donor_rows))
            changes = np.ma.masked_invalid(abs(after - before)).mean(axis=1)
            change = np.ma.average(changes, weights=pair_weight[differ][:pairs])
            mean_changes[name] = float(np.average(differ, weights=pair_weight) * change)
    return mean_changes


def _values(cohort: Cohort, name: str) -> np.ndarray:
    """A number for each scored row. Rows with equal numbers are alike in the input."""
    rows = cohort.scored
    if isinstance(cohort, Table):
        return pd.factorize(cohort.column(name))[0][rows]
    if isinstance(cohort, Windows) and name in cohort.static_names:
        return cohort.static[rows, cohort.static_names.index(name)]
    if isinstance(cohort, Months) and name in ("age", "male"):
        return getattr(cohort, name)[rows]
    if isinstance(cohort, Months) and (cohort.codes.name == name).any():
        return cohort.snapshot(rows, names=([], [name])).codes.toarray()[:, 0]
    return rows  # A measurement has a history, which no two rows are taken to share.


def _with_donors(cohort: Cohort, name: str, rows: np.ndarray, donors: np.ndarray) -> Cohort:
    """The numbered ``rows``, each as a patient, with the named input of its donor row."""
    patients = cohort.patients.iloc[cohort.patient[rows]].reset_index(drop=True)
    if isinstance(cohort, Table):
        column = cohort.column(name)
        frame = cohort.frame.iloc[rows].reset_index(drop=True)
        frame[column.name] = column.iloc[donors].reset_index(drop=True)
        return replace(
            cohort,
            patients=patients,
            chosen=None,
            frame=frame,
            owner=np.arange(len(rows)),
            outcomes=cohort.truth.at(rows),
        )
    if isinstance(cohort, Windows):
        return _windows(cohort, name, rows, donors, patients)
    assert isinstance(cohort, Months)
    per_row = {
        field: getattr(cohort, field)[donors if field == name else rows] for field in PER_ROW
    }
    if isinstance(cohort, IndexRows):
        per_row |= {"time": cohort.time[rows], "unbounded": cohort.unbounded[rows]}
    measured = (cohort.variables.name == name).to_numpy()
    coded = (cohort.codes.name == name).to_numpy()
    return replace(
        cohort,
        patients=patients,
        chosen=None,
        starts=np.arange(len(rows) + 1),
        measurements=_entries(cohort, cohort.measurements, measured, rows, donors),
        recorded=_entries(cohort, cohort.recorded, coded, rows, donors),
        **per_row,
    )


def _windows(
    windows: Windows, name: str, rows: np.ndarray, donors: np.ndarray, patients: pd.DataFrame
) -> Windows:
    """`_with_donors` for windows. A variable takes its mask and its times with it."""
    offsets = np.arange(windows.length)
    recipient_hours = np.ravel(windows.first[rows, None] + offsets)
    donated_hours = np.ravel(windows.first[donors, None] + offsets)
    hours, static = windows.hours[recipient_hours], windows.static[rows]
    if name in windows.variables:
        columns = windows.variables.index(name) + len(windows.variables) * np.arange(3)
        hours[:, columns] = windows.hours[np.ix_(donated_hours, columns)]
    elif name in windows.static_names:
        column = windows.static_names.index(name)
        static[:, column] = windows.static[donors, column]
    return replace(
        windows,
        patients=patients,
        chosen=None,
        starts=np.arange(len(rows) + 1),
        label=windows.label[rows],
        first=windows.length * np.arange(len(rows), dtype=np.int32),
        hours=hours,
        static=static,
        others=None,
        followed=None,
    )


def _entries(
    months: Months, entries: Entries, donated: np.ndarray, rows: np.ndarray, donors: np.ndarray
) -> Entries:
    """Each row's history, with the columns in the mask ``donated`` from its donor's history."""
    parts = []
    for sources, columns in ((rows, ~donated), (donors, donated)):
        begin = entries.start[sources]
        if months.has_history:
            begin = entries.first[months.patient[sources]]
        lengths = entries.end[sources] - begin
        entry, row = arrays.ranges(begin, lengths), arrays.owners(lengths)
        wanted = columns[entries.column[entry]]
        entry, row = entry[wanted], row[wanted]
        # An observation is as old for its new row as it was for its own.
        month = entries.month[entry] + (months.month[rows] - months.month[sources])[row]
        parts.append((entry, row, month, entry >= entries.start[sources][row]))
    entry, row, month, in_own_month = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((entries.column[entry], month, row))
    entry = entry[order]
    ends = arrays.offsets(np.bincount(row, minlength=len(rows))).astype(np.int32)
    start = ends[1:] - np.bincount(row[in_own_month], minlength=len(rows)).astype(np.int32)
    value = None if entries.value is None else entries.value[entry]
    return Entries(entries.column[entry], month[order], value, ends[:-1], start, ends[1:])
