"""The one rule for records that contradict each other, whatever their format.

The most exact record wins, nothing is moved to another date, and each conflict is counted. Every
decision about a patient rests on that patient's rows alone, so that adding or removing a patient
changes no other: the guarantee of a private fit depends on it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from ehrprep.follow_up import day_start
from ehrprep.records import DAY_END, YEAR

LIFESPAN = 120 * YEAR  # a birth this long before a patient's care is a placeholder
FAR_AHEAD = 30 * YEAR  # past today, a date such as 2099-12-31 stands for "none yet"
AFTERMATH = 60.0  # days after a death in which results and billing codes still arrive
SLACK = 1.0  # days by which a ward's clock and the record of a death may differ
TRANSFER = 1.5 / 1440  # days between two ICU stays that touch: a minute, and a little for rounding
DATES = {"last_contact": "a last contact", "index_time": "an index date"}

Bounds = tuple[np.ndarray, np.ndarray]
Span = Callable[[np.ndarray, np.ndarray], Bounds]
"""Each patient's first and last event between two bounds, each with one time a patient."""


@dataclass
class Histories:
    """Patients, and frames of their rows by ``patient`` number, which `settle` makes consistent.

    ``deaths`` has ``time``, and ``implied`` where a flag on a visit is all that gives it.
    The other frames are those of `Records`. A ``died`` of a stay or an admission may be missing,
    and is then read from the time of death.
    """

    patients: pd.DataFrame
    deaths: pd.DataFrame
    admissions: pd.DataFrame | None = None
    stays: pd.DataFrame | None = None
    interventions: pd.DataFrame | None = None
    observed: pd.DataFrame | None = None
    conflicts: dict[str, int] = field(default_factory=dict)

    def settle(self, span: Span) -> Bounds:
        """Apply the rule, and return the times between which each patient's events can be true."""
        earliest, latest = self._lifetimes(span)
        self._drop_impossible(earliest, latest)
        if self.stays is not None:
            self.stays = _join_transfers(self.stays)
        last = np.fmax(
            span(earliest, latest)[1], self._per_patient(self._admitted(), "start", "max")
        )
        self._choose_deaths(last)
        if self.stays is not None:
            self._end_stays(self.stays)
        if self.admissions is not None:
            self.admissions = self._end_admissions(self.admissions, latest)
        self._end_follow_up(last, latest)
        return earliest, np.fmin(latest, _latest(self._column("death")) + AFTERMATH)

    def count(self, conflict: str, affected: np.ndarray | pd.Series) -> None:
        """Add the number of ``affected`` rows or patients to a kind of conflict."""
        if total := int(affected.sum()):
            self.conflicts[conflict] = self.conflicts.get(conflict, 0) + total

    def _column(self, name: str) -> np.ndarray:
        return self.patients[name].to_numpy(float, na_value=np.nan, copy=True)

    def _per_patient(self, rows: pd.DataFrame, column: str, how: str) -> np.ndarray:
        """One summary of ``column`` a patient; NaN for a patient with no rows."""
        summary = rows.groupby("patient")[column].agg(how)
        return summary.reindex(self.patients.index).to_numpy(float, na_value=np.nan)

    def _admitted(self) -> pd.DataFrame:
        """Return the ``patient`` and ``start`` of every ICU stay and admission."""
        frames = [rows for rows in (self.stays, self.admissions) if rows is not None and len(rows)]
        empty = pd.DataFrame({"patient": np.zeros(0, int), "start": np.zeros(0)})
        starts = pd.concat([rows[["patient", "start"]] for rows in frames]) if frames else empty
        return starts.assign(start=day_start(starts.start.to_numpy()))

    def _lifetimes(self, span: Span) -> Bounds:
        """Forget the births that cannot be true, and bound each patient's other dates."""
        always = np.full(len(self.patients), np.inf)
        first, last = span(-always, always)
        first = np.fmin(first, self._per_patient(self._admitted(), "start", "min"))
        last = np.fmax(last, self._per_patient(self._admitted(), "start", "max"))
        today = float((date.today() - date(1970, 1, 1)).days + 1)
        birth = self._column("birth")
        unborn = last < _earliest(birth)
        # MIMIC moves care into the future and the births of the very old 300 years before it.
        ancient = (last <= today) & (last - birth > LIFESPAN)
        self.count("patients born after all their care", unborn)
        self.count("patients born over 120 years before their care", ancient)
        birth[unborn | ancient] = np.nan
        self.patients["birth"] = birth
        earliest = np.nan_to_num(_earliest(birth), nan=-np.inf)
        if (first < earliest).any():
            first = span(earliest, always)[0]
        unshifted = first <= today
        ends = [last, self._per_patient(self.deaths, "time", "max"), self._column("last_contact")]
        self.count("patients with a date in the future", unshifted & (np.fmax.reduce(ends) > today))
        return earliest, np.where(unshifted, today + FAR_AHEAD, np.inf)

    def _drop_impossible(self, earliest: np.ndarray, latest: np.ndarray) -> None:
        """Drop the rows and dates that lie outside each patient's bounds."""

        def possible(rows: pd.DataFrame, column: str, what: str) -> pd.DataFrame:
            time, patient = rows[column].to_numpy(), rows.patient.to_numpy()
            wrong = (time < earliest[patient]) | (time > latest[patient])
            self.count(f"{what} before birth or far in the future", wrong)
            return rows[~wrong].reset_index(drop=True)

        self.deaths = possible(self.deaths, "time", "deaths")
        if self.admissions is not None:
            self.admissions = possible(self.admissions, "start", "admissions")
        if self.interventions is not None:
            self.interventions = possible(self.interventions, "start", "infusions")
        if self.stays is not None:
            self.stays = possible(self.stays, "start", "ICU stays")
            self.stays["end"] = self.stays.end.mask(self.stays.end > latest[self.stays.patient])
        for name, what in DATES.items():
            time = self._column(name)
            wrong = (time < earliest) | (time > latest)
            self.count(f"patients with {what} before birth or far in the future", wrong)
            self.patients[name] = np.where(wrong, np.nan, time)

    def _choose_deaths(self, last_care: np.ndarray) -> None:
        """Choose each patient's time of death from the records of it.

        Of the records that later care leaves possible, the most exact wins, and then the earliest.
        A time of day is more exact than a date, and a date than a flag on a visit or a stay. If
        later care contradicts every record, the best still stands: that is safer than to count as a
        survivor someone who is recorded as dead.
        """
        records = self.deaths.assign(on_stay=False)
        if self.stays is not None:
            flagged = self.stays[self.stays.died.fillna(False) & self.stays.end.notna()]
            ends = flagged[["patient"]].assign(time=flagged.end, implied=True, on_stay=True)
            records = pd.concat([records, ends], ignore_index=True)
        admitted = self._per_patient(self._admitted(), "start", "max")
        time, patient = records.time.to_numpy(float), records.patient.to_numpy(int)
        records["doubted"] = (admitted[patient] > _latest(time) + SLACK) | (
            last_care[patient] > _latest(time) + AFTERMATH
        )
        records["dated"] = time % 1 == 0
        best = records.sort_values(["doubted", "implied", "dated", "time"])
        death = self._per_patient(best.drop_duplicates("patient"), "time", "first")
        differs = np.where(records.dated, time != death[patient] // 1, time != death[patient])
        disputed = np.bincount(patient[differs & ~records.on_stay.to_numpy(bool)]) > 0
        self.count("patients whose records of death disagree", disputed)
        self.count("patients admitted after their death", admitted > _latest(death))
        self.patients["death"] = death

    def _end_stays(self, stays: pd.DataFrame) -> None:
        """Decide which stays ended in death, and end them there."""
        patient = stays.patient.to_numpy()
        death = self._column("death")[patient]
        start, end = stays.start.to_numpy(), stays.end.to_numpy(float, na_value=np.nan)
        said_died = stays.died.fillna(False).to_numpy(bool)
        said_alive = ~stays.died.fillna(True).to_numpy(bool)
        begun = start <= _latest(death)
        outlasts = begun & (end >= _latest(death))
        # A date alone cannot tell whether the death or the discharge came first that day.
        same_day = begun & (end // 1 == death // 1) & ((death % 1 == 0) | (end % 1 == 0))
        final = start == self._per_patient(stays[begun], "start", "max")[patient]
        near = begun & ~(death > _latest(end) + SLACK)
        died = outlasts | (final & ((same_day & ~said_alive) | (near & said_died)))
        died |= said_died & np.isnan(death)
        denied = (said_alive & died) | (said_died & (~died | (death // 1 > end // 1)))
        self.count("ICU stays whose outcome disagrees with the date of death", denied)
        self.count(
            "ICU stays that go on after the death", outlasts & (end > _latest(death) + SLACK)
        )
        stays["died"] = died
        last = np.where(same_day & (end % 1 == 0), np.fmax(end, death), end)
        stays["end"] = np.where(died, np.fmin(last, _latest(death)), end)
        timed = died & (death == end // 1)
        self.patients.loc[patient[timed], "death"] = end[timed]

    def _end_admissions(self, rows: pd.DataFrame, latest: np.ndarray) -> pd.DataFrame:
        """Decide which admissions ended in death, and make one of those that overlap."""
        start, death = rows.start.to_numpy(), self._column("death")[rows.patient]
        end = rows.end.mask(rows.end > latest[rows.patient]).to_numpy()
        begun = day_start(start) <= _latest(death)
        self.count("admissions that end before they start", end < day_start(start))
        start = np.where(end >= day_start(start), np.minimum(start, end), start)
        end = np.maximum(start, end)
        final = start >= rows.assign(start=start).groupby("patient").start.transform("max")
        # On the day of the death, the admission's own word decides.
        during = np.where(rows.died.isna(), end >= death, end // 1 > death // 1)
        died = rows.died.fillna(False).to_numpy(bool) | (begun & (during | (final & np.isnan(end))))
        rows = rows.assign(start=start, end=np.nan_to_num(end, nan=np.inf), died=died)
        rows = rows.assign(known=np.fmax(start, end)).sort_values(["patient", "start", "end"])
        reached = rows.groupby("patient").known.cummax().groupby(rows.patient).shift()
        joins = (rows.start < reached) | rows.duplicated(["patient", "start", "end"])
        self.count("admissions that overlap another", joins)
        merged = {"patient": "first", "start": "min", "end": "max", "died": "any"}
        rows = rows.groupby((~joins).cumsum()).agg(merged).reset_index(drop=True)
        return rows.assign(end=rows.end.where(np.isfinite(rows.end)))

    def _end_follow_up(self, last_care: np.ndarray, latest: np.ndarray) -> None:
        """Nothing goes on after a death, and a period with no true end stops at the last care."""
        death, contact = self._column("death"), self._column("last_contact")
        dead_by = _latest(death)
        self.count("patients with a last contact after their death", contact // 1 > death // 1)
        self.count(
            "patients with an index date after their death", self._column("index_time") > dead_by
        )
        self.patients["last_contact"] = np.where(contact > dead_by, death, contact)
        if self.interventions is not None:
            rows = self.interventions
            until = dead_by[rows.patient]
            late = np.isfinite(rows.end) & (rows.end > until + SLACK)
            self.count("infusions that go on after the death", late)
            rows = rows.assign(end=np.fmin(rows.end, until))
            self.interventions = rows[~(rows.start >= until)].reset_index(drop=True)
        if self.observed is not None:
            rows = self.observed
            endless = rows.end > latest[rows.patient]
            self.count("observation periods that end far in the future", endless)
            known = np.fmax(np.fmax(last_care, death)[rows.patient], rows.start)
            self.observed = rows.assign(end=rows.end.mask(endless, known))


class Timeline:
    """When each patient's usable events took place, in the file that `standardise` wrote.

    ``patients`` is the number of patients. Bounds are arrays with one time a patient.
    """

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
        spans = self._db.execute(
            f"SELECT patient, min(time) AS first, max(time) AS last FROM {rows} GROUP BY patient"
        ).df()
        spans = spans.set_index("patient").reindex(self._patients)
        return spans["first"].to_numpy(float), spans["last"].to_numpy(float)


def _join_transfers(stays: pd.DataFrame) -> pd.DataFrame:
    """Make one ICU stay of those that touch or overlap, as on a move from one unit to another.

    It has the first unit. It ended in death if any part says so, and otherwise as the last says.
    """
    stays = stays.sort_values(["patient", "start", "end"], ignore_index=True)
    until = pd.Series(_latest(np.fmax(stays.start, stays.end).to_numpy(float)))
    reached = until.groupby(stays.patient).cummax().groupby(stays.patient).shift()
    continues = day_start(stays.start.to_numpy(float)) <= reached + TRANSFER
    stay = (~continues).cumsum()

    last = stays.groupby(stay).tail(1).set_axis(stay.unique())
    joined = stays.groupby(stay).head(1).set_axis(stay.unique())
    any_died = stays.died.fillna(False).groupby(stay).any()
    return joined.assign(
        end=stays.end.groupby(stay).max().where(last.end.notna()),
        died=last.died.mask(any_died, True),
    ).reset_index(drop=True)


def _latest(time: np.ndarray) -> np.ndarray:
    """The latest moment that a time can mean: a whole number is a date, with no time of day."""
    return time + DAY_END * (time == np.floor(time))


def _earliest(birth: np.ndarray) -> np.ndarray:
    """The earliest moment that a birth can mean: the first of a month may stand for its year."""
    day = np.floor(birth).astype("datetime64[D]")
    year = day.astype("datetime64[Y]").astype("datetime64[D]").astype(float)
    return np.where(day == day.astype("datetime64[M]"), year, np.floor(birth))
