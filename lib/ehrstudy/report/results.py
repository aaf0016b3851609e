"""The table of every reported number, and its comparison with a stored one."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ehrstudy.errors import StudyError
from ehrstudy.writing import as_text, write_atomically

KEYS = ["chapter", "dataset", "task", "model", "setting", "group", "metric"]
NUMBERS = ["value", "low", "high", "epsilon"]
COUNTS = ["patients", "events"]
LABELS = [*KEYS, "verdict"]
COLUMNS = [*KEYS, *NUMBERS, *COUNTS, "verdict"]
REMARKS = ["reason"]  # a chapter may carry this beside its rows; the file does not

# Trained results may differ from stored ones by ABSOLUTE + RELATIVE * |stored|.
ABSOLUTE, RELATIVE = 0.005, 0.01
EPSILON_RELATIVE = 1e-4
# The papers' own settings have high learning rates, which magnify rounding in calibration.
STEADY = ("default", "eps")
CALIBRATION, CALIBRATION_RELATIVE = ("expected_over_observed", "calibration_slope"), 0.05

Rows: TypeAlias = pd.DataFrame | Iterable[Mapping[str, Any]]


def tidy(rows: Rows, **shared: Any) -> pd.DataFrame:
    """Rows in the columns and types of ``results.csv``; ``shared`` values go into every row.

    A row needs ``metric`` and ``value``. Its ``group`` is ``all`` unless it says otherwise.
    """
    frame = pd.DataFrame(rows if isinstance(rows, pd.DataFrame) else list(rows), dtype=object)
    frame = frame.assign(**shared)
    if unknown := [str(name) for name in frame.columns if name not in COLUMNS + REMARKS]:
        raise StudyError(f"results.csv has no column {', '.join(unknown)}.")
    if len(frame) and not {"metric", "value"} <= set(frame.columns):
        raise StudyError("A result needs a metric and a value.")
    remarks = [name for name in REMARKS if name in frame]
    frame = frame.reindex(columns=COLUMNS + remarks).reset_index(drop=True).astype(object)
    for name in LABELS + remarks:
        default = "all" if name == "group" else ""
        frame[name] = frame[name].where(frame[name].notna(), default)
    for name in NUMBERS + COUNTS:
        frame[name] = pd.to_numeric(frame[name])
    types = dict.fromkeys(LABELS, "str") | dict.fromkeys(NUMBERS, "float64")
    return frame.astype(types | dict.fromkeys(COUNTS, "Int64"))


def combine(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Tidy tables end to end. Of rows with the same keys, the last stays."""
    joined = pd.concat([tidy([]), *tables], ignore_index=True)
    return joined.drop_duplicates(KEYS, keep="last", ignore_index=True)


def write(table: pd.DataFrame, path: Path, mode: int = 0o666) -> None:
    """Save a tidy table, with its labels safe to open in a spreadsheet."""
    labels = {name: as_text(table[name]) for name in LABELS}
    text = table.assign(**labels).to_csv(index=False, float_format="%.6g", lineterminator="\n")
    write_atomically(path, text.encode(), mode)


def read(path: Path) -> pd.DataFrame:
    """The table that ``write`` saved."""
    table = pd.read_csv(
        path,
        dtype=dict.fromkeys(LABELS, "str"),
        keep_default_na=False,
        na_values={name: [""] for name in NUMBERS + COUNTS},
    )
    if "verdict" not in table:  # version 0.1.0 gave a verdict as the row's group
        judged = table.metric.str.startswith(("claim_", "target_"))
        table["verdict"] = table.group.where(judged, "")
        table.loc[judged, "group"] = "all"
    return tidy(table.assign(**{name: table[name].str.removeprefix("'") for name in LABELS}))


def differences(current: pd.DataFrame, stored: pd.DataFrame) -> list[str]:
    """One line for each row that is missing, new or outside the tolerance. Counts must be equal.

    A verdict may change only with its numbers, as when rounding takes an interval past a bound.
    """
    both = current.merge(stored, on=KEYS, how="outer", suffixes=("", "_stored"), indicator="side")
    lines = []
    for row in both.to_dict("records"):
        label = "/".join(row[name] for name in KEYS)
        if row["side"] != "both":
            lines.append(f"{label}: {'not stored' if row['side'] == 'left_only' else 'missing'}")
            continue
        moved = False
        for name, (relative, absolute) in _tolerances(row["metric"], row["setting"]).items():
            new, old = _as_float(row[name]), _as_float(row[f"{name}_stored"])
            moved |= f"{new:.6g}" != f"{old:.6g}"
            if not np.isclose(new, old, relative, absolute, equal_nan=True):
                lines.append(f"{label}: {name} is {new:.6g}, stored {old:.6g}")
        if row["verdict"] != row["verdict_stored"] and not moved:
            lines.append(f"{label}: verdict is {row['verdict']}, stored {row['verdict_stored']}")
    return lines


def _tolerances(metric: str, setting: str) -> dict[str, tuple[float, float]]:
    """The relative and the absolute tolerance of each numeric column of a row."""
    unsteady = metric.startswith(CALIBRATION) and not setting.startswith(STEADY)
    relative = CALIBRATION_RELATIVE if unsteady else RELATIVE
    return {
        **dict.fromkeys(["value", "low", "high"], (relative, ABSOLUTE)),
        "epsilon": (EPSILON_RELATIVE, 0.0),
        **dict.fromkeys(COUNTS, (0.0, 0.0)),
    }


def _as_float(cell: Any) -> float:
    return np.nan if pd.isna(cell) else float(cell)
