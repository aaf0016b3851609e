"""Rows at an index event: what was known of patients at any times, such as their discharges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Self

import numpy as np
import pandas as pd

from ehrprep import arrays, catalogue, question, splits
from ehrprep.catalogue import vocabulary
from ehrprep.cohorts.cohort import reasons, require_follow_up
from ehrprep.cohorts.features import feature_tables
from ehrprep.cohorts.input_names import input_names
from ehrprep.cohorts.label_file import NOT_IN_RECORDS
from ehrprep.cohorts.monthly import Entries, Months
from ehrprep.cohorts.outcomes import Truth
from ehrprep.errors import DataError, Unsupported
from ehrprep.follow_up import latest_times
from ehrprep.records import MONTH, OLDEST, YEAR, Records, maleness

ENCOUNTER_VARIABLES = ("Admissions so far", "Days of last admission")  # no code is in mixed case
REACH = 3  # times the longest horizon, at which follow-up is cut
_USUAL_AGE = 55.0  # where the birth is unknown
_PIECE = 50_000  # rows gathered at a time


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IndexRows(Months):
    """Rows at any ``time`` of the ``records``, each complete in itself. `Task.cohort` makes them.

    A row has each variable's latest value, and every code, from its lookback up to and including
    its time. Where a label file gave the outcome, ``duration`` is NaN.

    Where a row is followed to the end of the records, ``unbounded`` is its duration if they never
    ended, and elsewhere NaN. That end is found from all patients, so a private fit finds its own.
    """

    records: Records
    time: np.ndarray  # (R,) days, on the records' axis
    unbounded: np.ndarray  # (R,)
    limits_horizons = True

    @property
    def truth(self) -> Truth:
        return Truth(self.event.astype(np.int32)) if self.task == "label" else super().truth

    @property
    def horizons(self) -> dict[str, float]:
        names = [] if self.task == "label" else self.question.horizons or ["1y"]
        return question.horizons(names, in_years=True)

    def asking(self, horizons: list[str]) -> Self:
        if self.question.horizons:
            reach = REACH * max(self.horizons.values())
            require_follow_up(question.horizons(horizons, in_years=True, bare=False), reach, None)
        return super().asking(horizons)

    def _usual_rows(self) -> np.ndarray:
        return np.arange(len(self.time))

    def subset(self, patients: np.ndarray) -> "IndexRows":
        rows = splits.as_mask(patients, len(self.patients))[self.patient]
        kept: Any = super().subset(patients)
        return replace(kept, time=self.time[rows], unbounded=self.unbounded[rows])

    def with_noisy_end(
        self, count: Callable[[np.ndarray], np.ndarray], noise: float
    ) -> "IndexRows":
        """The rows, followed until an end of the records that rests on two noisy histograms.

        ``count`` sums one row a patient, with that ``noise``. The histograms are of the year of
        her latest record, and then of its month near the last year that clearly has any.
        """
        latest, years = latest_times(self.records)[self.patients.number], date.today().year - 1969

        def histogram(position: np.ndarray, bins: int) -> np.ndarray:
            return count(np.floor(position)[:, None] == np.arange(bins))

        yearly = histogram(np.minimum(latest / YEAR, years), years + 1)
        year = max(np.flatnonzero(yearly > 4 * noise), default=years)
        monthly = histogram(latest / MONTH - 12 * year, 24)
        month = np.argmax(np.cumsum(monthly - yearly[year] / 24))
        end = np.inf if year == years else (12 * year + month + 0.5) * MONTH  # unknown, or shifted
        left = np.maximum(end - self.time, 1e-3) / YEAR
        kept = ~(self.unbounded > left)
        duration = np.where(np.isnan(self.unbounded), self.duration, np.fmin(self.unbounded, left))
        return replace(self, duration=duration, event=self.event & kept, died=self.died & kept)

    def require_known_patients(self) -> None:
        """Refuse a label file that is mostly of other patients. It reads exact counts."""
        if reasons(self.dropped).get(NOT_IN_RECORDS, 0) > self.dropped.remaining.max() / 2:
            raise DataError("Most subject_id of the label file are not patients of these records.")

    def require_events(self) -> None:
        self.require_known_patients()
        if self.task != "label" and self.event.any():
            super().require_events()
            name, horizon = max(self.horizons.items(), key=lambda item: item[1])
            if horizon > self.duration.max() * (1 + 1e-6):
                raise Unsupported(f"The horizon {name} is past every patient's follow-up.")
        if self.event.all() and self.task == "label":
            raise Unsupported("Every label is true.")
        if not self.event.any():
            raise Unsupported("The cohort has no events: nobody has the outcome after risk starts.")


def at_times(
    records: Records,
    rows: pd.DataFrame,
    lookback: float,
    inputs: tuple[Sequence[str], Sequence[str]] | None,
    **fields: Any,
) -> IndexRows:
    """The ``rows``, sorted by ``patient`` and ``time``, with what the last ``lookback`` days knew.

    They may have the columns ``duration``, ``unbounded``, ``event``, ``died`` and ``overrun``.
    ``inputs`` are a fitted model's variables and codes; ``fields`` are those of a `Cohort`.
    """
    patient, time = rows.patient.to_numpy(), rows.time.to_numpy(float)
    members, counts = np.unique(patient, return_counts=True)
    starts, (measured, coded) = arrays.offsets(counts), feature_tables(records, inputs)
    variables, extra = measured[0], _encounters(records, rows, lookback)
    if inputs is None:
        named = pd.DataFrame({"name": list(extra), "kind": "lab", "declared": True}, dtype=object)
        variables = pd.concat([variables, named], ignore_index=True)
    variables = variables.assign(
        declared=variables.declared.astype(bool) | variables.name.isin(extra)
    )
    extra = extra.rename(columns=dict(zip(variables.name, variables.index, strict=True)))
    extra = extra[[name for name in extra if not isinstance(name, str)]]
    age = (time - records.patients.birth.to_numpy()[patient]) / YEAR
    outcomes = rows.reindex(columns=["duration", "unbounded"]).astype(float)
    flags = rows.reindex(columns=["event", "died", "overrun"], fill_value=False).astype(bool)
    return IndexRows(
        name=records.name,
        public=records.public,
        simulated=records.simulated,
        source=records.source,
        patients=records.patients.iloc[members].assign(number=members).reset_index(drop=True),
        starts=starts,
        age=np.minimum(np.nan_to_num(age, nan=_USUAL_AGE), OLDEST).astype(np.float32),
        male=maleness(records.patients)[patient],
        month=np.zeros(len(rows), np.int32),
        elapsed=np.zeros(len(rows), np.float32),
        measurements=_entries(records, rows, starts, lookback, measured[1], variables.name, extra),
        recorded=_entries(records, rows, starts, lookback, coded[1]),
        variables=variables,
        codes=coded[0],
        input_names=input_names(records.concept_names, variables.name, coded[0].name),
        has_history=False,
        records=records,
        time=time,
        **{name: column.to_numpy() for name, column in (*outcomes.items(), *flags.items())},
        **fields,
    )


def _encounters(records: Records, rows: pd.DataFrame, lookback: float) -> pd.DataFrame:
    """`ENCOUNTER_VARIABLES` for each row, scaled as any variable outside the catalogue.

    A stay counts up to the row.
    """
    if records.admissions is None:
        return pd.DataFrame(index=range(len(rows)))
    pairs = rows[["patient", "time"]].assign(row=range(len(rows))).merge(records.admissions)
    pairs = pairs[(pairs.start <= pairs.time) & ~(pairs.end <= pairs.time - lookback)]
    pairs = pairs.assign(days=np.fmin(pairs.end, pairs.time) - pairs.start)
    stays = pairs.sort_values(["start", "days"]).groupby("row").days
    table = pd.concat([stays.size(), stays.last()], axis=1, keys=ENCOUNTER_VARIABLES).reindex(
        range(len(rows))
    )
    return np.arcsinh(table.fillna({ENCOUNTER_VARIABLES[0]: 0}).astype(np.float32))


def _entries(
    records: Records,
    rows: pd.DataFrame,
    starts: np.ndarray,
    lookback: float,
    features: pd.DataFrame,
    variables: pd.Series | None = None,
    extra: pd.DataFrame | None = None,
) -> Entries:
    """Each row's codes; or the latest values of its ``variables``, and its ``extra`` ones."""
    latest = ', max((e.time, "value")) AS latest' * (variables is not None)
    unpacked = ', latest[1] AS time, latest[2] AS "value"' * (variables is not None)
    parts, asked = [], rows[["patient", "time"]].assign(row=np.arange(len(rows), dtype=np.int32))
    with records.connect() as connection:
        connection.register("f", features)
        for begin in range(0, len(rows), _PIECE):
            connection.register("m", piece := asked[begin : begin + _PIECE])
            table = connection.sql(f"""SELECT row, feature {unpacked} FROM (
                SELECT row, feature {latest}
                FROM events e JOIN f ON {vocabulary.MATCHES} JOIN m ON m.patient = e.patient
                WHERE e.patient BETWEEN {piece.patient.min()} AND {piece.patient.max()}
                    AND e.time <= m.time AND m.time - e.time <= {min(lookback + 1e-7, 1e9)}
                GROUP BY row, feature)""").df()
            if variables is not None and extra is not None:
                scaled = catalogue.Scaling.of(variables).scale(
                    table["value"].to_numpy(float), table.feature.to_numpy()
                )
                month = (table.pop("time") - asked.time.to_numpy()[table.row]) / MONTH
                more = extra[begin : begin + _PIECE].stack().rename_axis(["row", "feature"])
                more = more.rename("value").reset_index().assign(month=0)
                table = pd.concat([table.assign(value=scaled, month=month), more][: 1 + extra.size])
            table = table.astype(np.float32).assign(row=table.row, feature=table.feature)
            parts.append(table.sort_values(["row", "feature"]))
    table = pd.concat(parts, ignore_index=True)
    ends = table.row.to_numpy().searchsorted(np.arange(len(rows) + 1)).astype(np.int32)
    column = table.feature.to_numpy(np.int32)
    month, value = table.get("month", 0 * column), table.get("value")
    value = None if value is None else value.to_numpy()
    return Entries(column, np.asarray(month), value, ends[starts[:-1]], ends[:-1], ends[1:])
