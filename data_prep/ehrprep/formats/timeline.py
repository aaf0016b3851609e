"""When each patient's events took place, in the Parquet file that `standardise` wrote."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd


class Timeline:
    """The usable events of ``patients`` patients. Bounds are arrays with one time a patient."""

    def __init__(self, db: duckdb.DuckDBPyConnection, path: Path, patients: int) -> None:
        self._db, self._path = db, path
        self._patients = pd.RangeIndex(patients)
        db.read_parquet(str(path)).create_view("timeline")
        self._first, self._last = self._span("timeline WHERE reason IS NULL")

    def span(self, earliest: np.ndarray, latest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each patient's first and last event within the bounds; NaN if there is none."""
        if not self._exceeds(earliest, latest):
            return self._first, self._last
        within = "reason IS NULL AND time BETWEEN earliest AND latest"
        return self._span(f"{self._bounded(earliest, latest)} WHERE {within}")

    def leave_out(self, earliest: np.ndarray, latest: np.ndarray) -> dict[str, int]:
        """Mark the events outside the bounds as unusable, and count them by reason."""
        if not self._exceeds(earliest, latest):
            return {}
        rows = self._bounded(earliest, latest)
        reason = """CASE WHEN time < earliest THEN 'events before birth'
            WHEN time > latest THEN 'events long after death or far in the future' END"""
        counts = self._db.execute(
            f"""SELECT {reason} AS why, count(*) FROM {rows}
            WHERE reason IS NULL AND why IS NOT NULL GROUP BY ALL ORDER BY ALL"""
        ).fetchall()
        marked = self._path.with_suffix(".marked")
        self._db.sql(
            f"SELECT timeline.* REPLACE (coalesce(reason, {reason}) AS reason) FROM {rows}"
        ).write_parquet(str(marked))
        marked.replace(self._path)
        self._first, self._last = self._span("timeline WHERE reason IS NULL")
        return dict(counts)

    def _exceeds(self, earliest: np.ndarray, latest: np.ndarray) -> bool:
        return bool((self._first < earliest).any() or (self._last > latest).any())

    def _bounded(self, earliest: np.ndarray, latest: np.ndarray) -> str:
        bounds = pd.DataFrame({"number": self._patients, "earliest": earliest, "latest": latest})
        self._db.register("bounds", bounds)
        return "timeline LEFT JOIN bounds ON bounds.number = timeline.patient"

    def _span(self, rows: str) -> tuple[np.ndarray, np.ndarray]:
        found = self._db.execute(
            f"SELECT patient, min(time) AS first, max(time) AS last FROM {rows} GROUP BY patient"
        ).df()
        found = found.set_index("patient").reindex(self._patients)
        return found["first"].to_numpy(float), found["last"].to_numpy(float)
