"""Reported results, reshaped and worded for a reader."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import pandas as pd

from ehrstudy.plots import spelled

AS_REPORTED = "#.3g"
"""The format of a score with the digits that a report's results.csv keeps."""
_EXTRA_DIGITS = 3


def interval(row: Any, spec: str | None = None, bound: float | None = None) -> str:
    """A reported row's value and 95% interval, in the format `spec` or its metric's usual one.

    It has more decimals where rounding would move an end of the interval onto the `bound` that
    matters. By default that is zero, and for a row with a verdict any round number.
    """
    if pd.isna(row.value):
        return "not estimable"
    if not spec:
        is_ratio = "expected_over" in row.metric or "calibration" in row.metric
        spec = ".2f" if is_ratio else ".3f"
    if pd.isna(row.low):
        return _number(row.value, spec)
    if spec.endswith("f"):
        prefix, _, decimals = spec[:-1].partition(".")
        spec = f"{prefix}.{_decimals_needed(row, int(decimals), bound)}f"
    value, low, high = (_number(number, spec) for number in (row.value, row.low, row.high))
    return f"{value} ({low} to {high})"


def _decimals_needed(row: Any, decimals: int, bound: float | None) -> int:
    """At least ``decimals``, and more while rounding moves an end of the interval onto a bound."""
    ends, bounds = (row.low, row.high), {bound or 0.0}
    if bound is None and getattr(row, "verdict", None):
        # The nearest numbers whose last digit is 0 or 5.
        bounds |= {round(5 * round(end / 5, decimals), decimals) for end in ends}
    for _ in range(_EXTRA_DIGITS):
        if any(round(end, decimals) in bounds - {end} for end in ends):
            decimals += 1
    return decimals


def epsilon(value: float) -> str:
    """A privacy loss to three significant figures, or in words if it has no bound."""
    return _number(value, ".3g") if value < math.inf else "no guarantee"


def _number(value: float, spec: str) -> str:
    """A formatted number, with no negative zero and no exponent."""
    text = format(value, f"+z{spec[1:]}" if spec.startswith("+") else f"z{spec}")
    return f"{Decimal(text):,f}" if "e" in text else text


def pivot(
    rows: pd.DataFrame,
    index: list[str],
    columns: str = "metric",
    spec: str | None = None,
    headings: Mapping[str, str] | None = None,
    counts: bool = False,
) -> pd.DataFrame:
    """Reported rows as `interval` cells, in the order they came, with their labels spelled out.

    `headings` chooses, orders and names the values of `columns`. `counts` adds patients and events.
    """
    headings = headings or {key: spelled(columns, key) for key in rows[columns]}
    rows = rows[rows[columns].isin(headings)]
    rows = rows.assign(cell=[interval(row, spec) for row in rows.itertuples()])
    table = rows.groupby(index, sort=False)[["patients", "events"]].first()
    for key, heading in headings.items():
        table[heading] = rows[rows[columns] == key].groupby(index).cell.first()
    if "reason" in rows and rows.reason.any():
        table["Why not"] = rows[rows.reason != ""].groupby(index).reason.first()
    return named(table if counts else table.drop(columns=["patients", "events"]))


def named(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with the datasets, tasks, models and metrics in its index spelled out."""
    for level in table.index.names:
        words = {key: spelled(level, key) for key in table.index.unique(level)}
        table = table.rename(index=words, level=level)
    return table.rename_axis([name.replace("_", " ").capitalize() for name in table.index.names])


def verdicts(rows: pd.DataFrame, wording: Mapping[str, str]) -> str:
    """Markdown with a list of judged rows for each dataset.

    `wording` has a phrase for each metric, which may name a row's `{model}` and `{setting}`: what
    was tested, and after a full stop, what was measured. The verdict comes first and the phrase
    is quoted, so that no line asserts what its number denies.
    """
    lines = []
    for dataset, part in rows.groupby("dataset", sort=False):
        lines.append(f"\nOn {spelled('dataset', dataset)}:\n")
        for row in part.itertuples():
            names = {name: spelled(name, getattr(row, name)) for name in ("model", "setting")}
            tested, _, measure = wording[row.metric].format(**names).partition(". ")
            result = f"{measure or 'Found'}: {interval(row)}"
            lines.append(f"- **{row.verdict.capitalize()}:** “{tested}”. {result}.")
    return "\n".join(lines).strip()
