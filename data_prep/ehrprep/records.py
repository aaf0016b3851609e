"""`Records`, which every source and format returns, and the units of time that they use."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from weakref import WeakSet

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from ehrprep.errors import DataError, Unsupported
from ehrprep.problems import Problem

Care = Literal["icu", "visits"]

YEAR = 365.25  # days
MONTH = YEAR / 12
OLDEST = 90.0  # Ages are capped at this many years, since de-identified data hide higher ones.
DAY_END = 86_399.75 / 86_400
"""Added to an event's date when it has no time of day, since it is known only by the day's end."""
ICU_TYPES = ("medical", "surgical", "coronary", "cardiac_surgery")
EVENTS = pa.schema(
    [
        ("patient", pa.int32()),
        ("time", pa.float64()),
        ("kind", pa.string()),
        ("code", pa.string()),
        ("value", pa.float32()),
        ("system", pa.string()),
        ("aliases", pa.string()),
        ("began", pa.float64()),
    ]
)
"""``time`` is when an event was known. The last two are optional: its other codes, as
``SYSTEM:code`` joined by ``|``, and when it began, if that was before its time."""
OPTIONAL_EVENTS = {"aliases": "TEXT", "began": "DOUBLE"}
OPTIONAL_TEXT = ("sex", "race", "split")
OPTIONAL_NUMBERS = ("birth", "death", "last_contact", "linked_until", "index_time", "period")


CONNECTIONS: WeakSet[duckdb.DuckDBPyConnection] = WeakSet()
"""Those that `database` has opened, so that Ctrl-C can stop their queries."""


def database(work: Path | None = None) -> duckdb.DuckDBPyConnection:
    """Open a DuckDB connection of bounded memory, which spills to disk only under ``work``."""
    connection = duckdb.connect(
        config={
            "memory_limit": "2GB",
            "temp_directory": str(work / "spill") if work else "",
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
    )
    with suppress(duckdb.InvalidInputException):  # in Jupyter without widgets, where it is off
        connection.execute("SET enable_progress_bar = false")
    CONNECTIONS.add(connection)
    return connection


@dataclass(frozen=True)
class Protocol:
    """What the ICU tasks mean on a source. The defaults are MIMIC-Extract's."""

    input_hours: int = 24
    shortest_hours: float = 36
    longest_hours: float = 240
    recorded_hours: int | None = None  # set if every stay is recorded for just this long
    long_stay_days: float = 3
    intervention: str = "vasopressor"


@dataclass(frozen=True, eq=False)
class Records:
    """Patients and what was recorded about them. All times are days on one axis, NaN if unknown.

    Attributes:
        name: A label for figures and results. Nothing branches on it.
        patients: One row a patient, whose position is the patient's number. ``patient_id`` (text)
            is required; ``sex`` ("F" or "M"), ``race``, ``birth``, ``death``, ``last_contact``,
            ``index_time``, ``period`` (a true year, never a shifted one), ``linked_until`` and
            ``split`` ("train", "validation" or "test") are added as unknown if absent.
            ``last_contact`` is a stated end of follow-up, and ``linked_until`` the time up to
            which the patient's death would be on record wherever it happened;
            `ehrprep.follow_up` reads both. A death at a whole number has no time of day.
            ``period_end`` is the last year of a period that spans several. ``ineligible``
            (categorical) gives a reason to keep a patient out of cohorts with a coded outcome.
            Other columns are groups.
        events: An Arrow table with the columns of `EVENTS`, or the Parquet file written by
            `ehrprep.catalogue.standardise.standardise`. Read it through `query` or `connect`.
        variables: The declared catalogue names: variables, conditions and drug classes. They
            follow from the source's format or the parameters, never from a user's data, so a
            private fit may use them.
        stays: ICU stays: ``patient``, ``start``, ``end``, and optionally ``unit`` (one of
            `ICU_TYPES`) and ``died`` (during the stay; otherwise read from the time of death).
        interventions: Intervals (``patient``, ``start``, ``end``) during which the protocol's
            intervention was on. None if the source does not record it.
        observed: Intervals (``patient``, ``start``, ``end``) outside which a patient was not
            followed. None if the source has none; follow-up is then unbroken.
        admissions: Stays in hospital: ``patient``, ``start``, ``end`` (NaN if not yet), and
            ``died`` (during it). None if the source has none.
        ancestors: OMOP's hierarchy, as each ``ancestor`` of each ``descendant`` concept in use.
        concept_names: What the data's dictionaries say that the codes in use mean, by
            ``SYSTEM:code`` in upper case without dots. Among the systems are ``OMOP`` for concept
            numbers, ``ITEM`` for local item numbers, and ``ICD9PROC`` and ``ICD10PCS``.
        known_until: For each patient, the time after which events are hidden; see `as_of`.
        care: "icu" or "visits": whether mortality is that of an ICU stay, or within 36 months of
            a visit. By default it is "icu" where there is a table of stays.
        public: Whether the content is known to be open or simulated data.
        discarded: Events left out: ``reason``, ``code``, ``unit`` and the count ``events``.
        dropped: People left out by the source, as an `Attrition` table.
        conflicts: How many patients' or rows' records contradict each other, by kind of conflict.
        unused: The names of a folder's files and columns that were not read. They are the user's
            text, so they belong in no shareable output.
        skipped: The few rows and cells of a folder that could not be read, each fault with its
            file and lines. They too belong in no shareable output.
        lost: Those of ``skipped`` that cost a patient an event, by its kind ("lab" for any
            measurement). No event of such a kind can be an index or an outcome.
        counts: For an open source, what was counted in its files: name to (found, expected).
        notes: What a reader must know about the source, as sentences.
        source: A user's folder, which names its default ledger. It belongs in no shareable output.
    """

    name: str
    patients: pd.DataFrame = field(repr=False)
    events: pa.Table | Path = field(repr=False)
    variables: tuple[str, ...] = field(repr=False)
    stays: pd.DataFrame | None = field(default=None, repr=False)
    interventions: pd.DataFrame | None = field(default=None, repr=False)
    protocol: Protocol = field(default=Protocol(), repr=False)
    observed: pd.DataFrame | None = field(default=None, repr=False)
    admissions: pd.DataFrame | None = field(default=None, repr=False)
    ancestors: pd.DataFrame | None = field(default=None, repr=False)
    concept_names: dict[str, str] = field(default_factory=dict, repr=False)
    known_until: np.ndarray | None = field(default=None, repr=False)
    care: Care | None = None
    public: bool = False
    simulated: bool = False
    discarded: pd.DataFrame | None = field(default=None, repr=False)
    dropped: pd.DataFrame | None = field(default=None, repr=False)
    conflicts: dict[str, int] = field(default_factory=dict, repr=False)
    unused: tuple[str, ...] = field(default=(), repr=False)
    skipped: tuple[Problem, ...] = field(default=(), repr=False)
    lost: dict[str, list[Problem]] = field(default_factory=dict, repr=False)
    counts: dict[str, tuple[int, int]] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    source: Path | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        patients = self.patients.reset_index(drop=True)
        if patients.patient_id.isna().any() or patients.patient_id.duplicated().any():
            raise DataError("Every patient needs a patient_id, and no two the same.")
        for column in OPTIONAL_TEXT:
            text = pd.Series(patients.get(column), patients.index, dtype=object)
            patients[column] = text.where(text.notna(), None)
        for column in OPTIONAL_NUMBERS:
            patients[column] = pd.Series(patients.get(column, math.nan), patients.index, "float64")
        object.__setattr__(self, "patients", patients)
        object.__setattr__(self, "care", self.care or ("visits" if self.stays is None else "icu"))

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A DuckDB connection with the view ``events``."""
        if isinstance(self.events, Path):
            connection = database(self.events.parent)
            kept = connection.read_parquet(str(self.events)).filter("reason IS NULL")
        else:
            connection = database()
            kept = connection.from_arrow(self.events)
        if self.known_until is not None:
            hidden_after = pd.DataFrame({"patient": self.patients.index, "until": self.known_until})
            kept = kept.join(connection.from_df(hidden_after), "patient").filter("time <= until")
        columns = {name: f'"{name}"' for name in EVENTS.names} | {
            name: f"{name if name in kept.columns else 'NULL'}::{kind} AS {name}"
            for name, kind in OPTIONAL_EVENTS.items()
        }
        kept.project(", ".join(columns.values())).create_view("events")
        return connection

    def as_of(self, times: np.ndarray) -> "Records":
        """The records as they stood at each patient's time. At a time of NaN, nothing is known."""

        def known_so_far(table: pd.DataFrame | None) -> pd.DataFrame | None:
            if table is None:
                return None
            table = table[table.start <= times[table.patient]]
            ended = table.end <= times[table.patient]
            died = {"died": table.died.where(ended, False)} if "died" in table else {}
            return table.assign(end=table.end.where(ended), **died).reset_index(drop=True)

        # A death that has only a date may have come at that day's end.
        death, index = self.patients.death, self.patients.index_time
        death = death.where(death + DAY_END * (death % 1 == 0) <= times)
        patients = self.patients.assign(death=death, index_time=index.where(index <= times))
        parts = {name: known_so_far(getattr(self, name)) for name in ("stays", "admissions")}
        return replace(self, patients=patients, known_until=times, **parts)  # type: ignore

    def query(self, sql: str, *parameters: object) -> pd.DataFrame:
        """The result of SQL over ``events``, with ``?`` standing for each parameter."""
        with self.connect() as connection:
            return connection.execute(sql, parameters).df()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, whatever the order of the events. As sensitive as the data."""
        events = self.query(f"SELECT sum(hash({', '.join(EVENTS.names)}))::TEXT FROM events")
        labels = (self.name, self.variables, self.protocol, self.care, self.public, self.simulated)
        digest = hashlib.sha256(repr(labels).encode())
        for frame in (
            self.patients,
            events,
            self.stays,
            self.interventions,
            self.observed,
            self.admissions,
            self.ancestors,
        ):
            if frame is not None:
                digest.update(repr(list(frame)).encode())
                digest.update(pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
        return digest.hexdigest()


def maleness(patients: pd.DataFrame) -> np.ndarray:
    """Sex as a model reads it: 1 for male, 0 for female and a half if unknown."""
    return patients.sex.map({"M": 1.0, "F": 0.0}).astype(np.float32).fillna(0.5).to_numpy()


def known_content(expected: Mapping[str, int], counted: Iterable[int]) -> dict[str, Any]:
    """Return an open source's ``counts``, and ``public``, which is true if all are as expected."""
    counts = {
        name: (int(count), expected[name]) for name, count in zip(expected, counted, strict=True)
    }
    return {"counts": counts, "public": all(count == known for count, known in counts.values())}


class Attrition:
    """Applies a cohort's filters in turn, and counts whom each one drops."""

    def __init__(self, size: int, earlier: pd.DataFrame | None = None) -> None:
        self.kept = np.ones(size, bool)
        self._steps = [("In the records", 0, size)] if earlier is None else earlier.values.tolist()

    def drop(self, reason: str, mask: np.ndarray | pd.Series) -> None:
        """Drop the patients in ``mask``; raise `Unsupported`, naming the filter, if none remain."""
        before = int(self.kept.sum())
        self.kept &= ~np.asarray(mask, bool)
        remaining = int(self.kept.sum())
        self._steps.append((reason, before - remaining, remaining))
        if not remaining:
            empty = Unsupported(f"The cohort is empty after the filter '{reason}'.")
            empty.steps = self.table()
            raise empty

    def counting(self, size: int, what: str) -> "Attrition":
        """Continue with ``size`` rows in place of the patients who remain.

        If the two numbers differ, the table gains a step named ``what``.
        """
        steps = list(self._steps)
        if size != self.kept.sum():
            steps.append((what, 0, size))
        return Attrition(size, pd.DataFrame(steps))

    def table(self) -> pd.DataFrame:
        """One row a filter: ``step``, patients ``dropped`` and patients ``remaining``."""
        return pd.DataFrame(self._steps, columns=["step", "dropped", "remaining"])
