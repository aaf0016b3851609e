"""Monthly rows aligned by failure: every observed month becomes a row with its time to the end."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ehrprep import arrays, catalogue
from ehrprep.catalogue import vocabulary
from ehrprep.catalogue.vocabulary import CHD
from ehrprep.cohorts.binning import EVENT_MONTH, bin_by_month
from ehrprep.cohorts.features import feature_tables
from ehrprep.cohorts.input_names import input_names
from ehrprep.cohorts.monthly import Months
from ehrprep.errors import DataError
from ehrprep.follow_up import (
    FollowUp,
    day_start,
    follow_up,
    last_contact,
    latest_times,
    observed_until,
)
from ehrprep.question import Question
from ehrprep.records import MONTH, OLDEST, YEAR, Attrition, Records, maleness

MINIMUM_MONTHS = 5
ADULT = 18
POPULATION = (
    "patients aged {:g} or more who were alive and free of the outcome, from their index date "
    f"or else their {MINIMUM_MONTHS}th observed month"
)


class _Rows(NamedTuple):
    """Rows sorted by patient, then month."""

    patient: np.ndarray
    month: np.ndarray

    def where(self, mask: np.ndarray) -> "_Rows":
        return _Rows(self.patient[mask], self.month[mask])


def _origin(records: Records) -> np.ndarray:
    return records.patients.index_time.fillna(0.0).to_numpy()


def _observed(records: Records) -> tuple[_Rows, pd.DataFrame]:
    """Months with an event or an index date; each patient's ``events``, and their visits as
    `ehrprep.follow_up.last_contact` takes them."""
    patients = records.patients
    origins = pd.DataFrame({"patient": patients.index, "origin": _origin(records)})
    with records.connect() as connection:
        connection.register("origins", origins.assign(indexed=patients.index_time.notna()))
        months = connection.sql(f"""
            SELECT patient::INTEGER AS patient, month, sum(events) AS events, max(time) AS latest,
                max(time) FILTER (treated) AS treated
            FROM (SELECT patient, {EVENT_MONTH} AS month, 1 AS events, time,
                      kind <> 'diagnosis' AS treated
                  FROM events JOIN origins USING (patient)
                  UNION ALL SELECT patient, 0, 0, origin, false FROM origins WHERE indexed)
            GROUP BY ALL ORDER BY patient, month
        """).df()
    by_patient = months.groupby("patient")
    totals = by_patient.agg({"events": "sum", "latest": "max", "treated": "max"})
    totals["gap"] = (
        MONTH * (by_patient.month.max() - by_patient.month.min()) / (by_patient.size() - 1)
    )
    totals = totals.reindex(patients.index).fillna({"events": 0})
    return _Rows(months.patient.to_numpy(), months.month.to_numpy()), totals


def visits(records: Records) -> pd.DataFrame:
    """Each patient's visits, as `ehrprep.follow_up.last_contact` takes them."""
    totals = _observed(records)[1]
    return totals.assign(latest=latest_times(records, totals))


def _eligible(records: Records, rows: _Rows) -> _Rows:
    """The rows from the index time on, or without one from the fifth observed month."""
    rank = arrays.ranges(1, np.bincount(rows.patient, minlength=len(records.patients)))
    indexed = records.patients.index_time.notna().to_numpy()[rows.patient]
    return rows.where(np.where(indexed, rows.month >= 0, rank >= MINIMUM_MONTHS))


def _first_month(records: Records, rows: _Rows) -> np.ndarray:
    """Each patient's first month among the rows; NaN without any."""
    months = np.full(len(records.patients), np.nan)
    patient, first = np.unique(rows.patient, return_index=True)
    months[patient] = rows.month[first]
    return months


def _described(records: Records) -> Attrition:
    """The start of every monthly cohort: patients whose age is known."""
    cohort = Attrition(len(records.patients), records.dropped)
    cohort.drop("Birth date unknown", records.patients.birth.isna())
    return cohort


def monthly_rows(
    records: Records,
    outcome: Sequence[str] | str | None = None,
    inputs: tuple[Sequence[str], Sequence[str]] | None = None,
    min_age: float | None = None,
) -> Months:
    """The cohort at risk of a first ``outcome``, with a row for each observed month before it.

    Risk starts at a patient's index time, which has a row even if nothing was observed then. For
    a patient without one it starts at the end of the fifth observed month. Earlier months are
    history. `ehrprep.follow_up` says when it ends. Whether a patient is in the cohort, and with
    which rows, depends on no other patient.

    Args:
        records: Any source's records.
        outcome: Prefixes of diagnosis codes (see `vocabulary.diagnosed`), or "death". By
            default, coronary heart disease.
        inputs: A fitted model's variables and codes, to keep instead of those in the records.
        min_age: When risk starts; by default 18.

    Raises:
        Unsupported: If a filter empties the cohort.
    """
    prefixes = [outcome] if isinstance(outcome, str) else list(CHD if outcome is None else outcome)
    if not prefixes or not all(prefix.strip(" .") for prefix in prefixes):
        raise DataError("The outcome must be 'death' or a list of code prefixes, none empty.")
    patients, origin = records.patients, _origin(records)
    cohort = _described(records)
    rows, totals = _observed(records)
    onset, history = None, np.full(len(patients), np.nan)
    if prefixes != ["death"]:
        onset = vocabulary.first_diagnosis(records, prefixes)
        history = vocabulary.first_history(records, prefixes)
        if "ineligible" in patients:
            for reason in patients.ineligible.astype("category").cat.categories:
                cohort.drop(reason, patients.ineligible == reason)

    rows = _eligible(records, rows)
    cohort.drop(
        f"Fewer than {MINIMUM_MONTHS} observed months", np.isnan(_first_month(records, rows))
    )
    time = origin[rows.patient] + rows.month * MONTH
    rows = rows.where(~np.isnan(observed_until(records, rows.patient, time)))
    start = _first_month(records, rows)
    entry = origin + start * MONTH
    cohort.drop("Never at risk within a period of observation", np.isnan(entry))
    youngest = ADULT if min_age is None else min_age
    cohort.drop(f"Under {youngest:g} when risk starts", entry - patients.birth < youngest * YEAR)

    followed = follow_up(records, entry, last_contact(records, totals), onset)
    # A month that ends on a date holds that whole day's results, so an outcome must come later.
    end = np.where(origin % 1 == 0, np.floor(followed.end), followed.end)
    cohort.drop(
        "Outcome before risk starts", (followed.event & (end <= entry)) | (history <= entry)
    )
    cohort.drop("No follow-up after risk starts", ~(end > entry))
    # A history that is recorded later is no event, but the patient has no rows from then on.
    before_end = origin[rows.patient] + rows.month * MONTH < np.fmin(end, history)[rows.patient]
    rows = rows.where(cohort.kept[rows.patient] & before_end)
    months = _assemble(records, cohort, rows, start, totals, followed, inputs)
    task = "mortality" if onset is None else "chd" if set(prefixes) == set(CHD) else "outcome"
    population = POPULATION.format(youngest)
    return replace(months, task=task, question=Question(outcome=prefixes), population=population)


def latest_rows(
    records: Records, variables: Sequence[str], codes: Sequence[str], at: np.ndarray | None = None
) -> Months:
    """One row a patient, at their latest observed month or that of a time ``at``, for predicting.

    Observations of other ``variables`` and ``codes`` are ignored. There is no outcome: durations
    are NaN.
    """
    cohort = _described(records)
    rows, totals = _observed(records)
    cohort.drop("Nothing recorded", totals.latest.isna())
    start = _first_month(records, _eligible(records, rows))
    if at is not None:
        cohort.drop("No index date", np.isnan(at))
        month = np.ceil((day_start(np.nan_to_num(at)) - _origin(records)) / MONTH - 1e-9)
        rows = _Rows(rows.patient, np.maximum(rows.month, month[rows.patient]).astype(np.int32))
    rows = rows.where(cohort.kept[rows.patient] & (np.diff(rows.patient, append=-1) != 0))
    never = np.zeros(len(records.patients), bool)
    unknown = FollowUp(np.full(len(never), np.nan), never, never, never)
    return _assemble(records, cohort, rows, start, totals, unknown, (variables, codes))


def _assemble(
    records: Records,
    cohort: Attrition,
    rows: _Rows,
    start: np.ndarray,
    totals: pd.DataFrame,
    followed: FollowUp,
    given: tuple[Sequence[str], Sequence[str]] | None,
) -> Months:
    """Attach observations and follow-up to the rows. Risk starts in each patient's ``start``."""
    patients = records.patients.assign(origin=_origin(records))
    starts = arrays.offsets(np.bincount(rows.patient, minlength=len(patients))[cohort.kept])
    members = patients[["origin"]].assign(patient=patients.index, events=totals.events.astype(int))
    members = members[cohort.kept]
    tables: list[pd.DataFrame] = []
    entries = []
    with records.connect() as connection:
        for table, fed in feature_tables(records, given):
            scaling = None if tables else catalogue.Scaling.of(table.name)  # codes come second
            tables.append(table)
            entries.append(bin_by_month(connection, members, fed, starts, rows.month, scaling))

    end, event, died, overrun = (values[rows.patient] for values in followed)
    time = patients.origin.to_numpy()[rows.patient] + rows.month * MONTH
    age = (time - patients.birth.to_numpy()[rows.patient]) / YEAR
    return Months(
        name=records.name,
        public=records.public,
        simulated=records.simulated,
        source=records.source,
        dropped=cohort.table(),
        patients=patients[cohort.kept].reset_index(drop=True),
        starts=starts,
        age=np.minimum(age, OLDEST).astype(np.float32),
        male=maleness(patients)[rows.patient],
        month=rows.month,
        elapsed=np.fmax((rows.month - start[rows.patient]) / 12, 0).astype(np.float32),
        duration=((end - time) / YEAR).astype(np.float32),
        event=event,
        died=died,
        overrun=overrun,
        task="",
        question=Question(),
        measurements=entries[0],
        recorded=entries[1],
        variables=tables[0],
        codes=tables[1],
        input_names=input_names(records.concept_names, tables[0].name, tables[1].name),
    )
