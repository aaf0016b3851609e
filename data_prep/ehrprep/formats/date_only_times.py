"""Times in formats that store a bare date as midnight, which would make it known a day early."""

from collections.abc import Sequence

import duckdb

from ehrprep.records import DAY_END

# A series that was charted between these times of day may well be charted again at midnight.
# Some exports write a bare date as 23:59:59, so the last minute is no evidence.
_EVENING = "time - floor(time) BETWEEN 20 / 24 - 1e-9 AND 1439 / 1440 - 1e-9"


def day_end(time: str) -> str:
    """SQL for the end of the day on which ``time`` falls."""
    return f"(floor({time}) + {DAY_END!r}e0)"


def known_by(time: str) -> str:
    """SQL for ``time``, or for the end of its day if it is midnight."""
    return f"if({time} = floor({time}), {day_end(time)}, {time})"


def with_known_times(db: duckdb.DuckDBPyConnection, rows: str, series: Sequence[str]) -> str:
    """The measurements ``rows``, with ``time`` as in `known_by` unless it truly is midnight.

    It is where the row is ``clocked`` (its column can hold a time of day), and the same ``series``
    (columns that name the patient and the measurement) was also charted in the four hours before.
    So a row's time depends on nothing but that patient's past.
    """
    db.execute(
        f"""CREATE TABLE evenings AS SELECT DISTINCT {", ".join(series)}, ceil(time) AS midnight
        FROM ({rows}) WHERE {_EVENING}"""
    )
    same = " AND ".join(f"r.{name} IS NOT DISTINCT FROM e.{name}" for name in series)
    return f"""SELECT r.* REPLACE (
            if(clocked AND midnight IS NOT NULL, time, {known_by("time")}) AS time)
        FROM ({rows}) r LEFT JOIN evenings e ON r.time = midnight AND {same}"""
