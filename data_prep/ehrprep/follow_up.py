"""When follow-up ends: the one rule, for every source and outcome and for the living and the dead.

A patient is followed until their last contact, or to the end of the period of observation in which
their risk starts. An outcome or a death counts only up to then. What is recorded later would be on
record only for those to whom it happened, and counting it would overstate risk. Death can be
followed for longer, where the source says how long everyone's deaths are linked.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ehrprep.records import DAY_END, MONTH, YEAR, Records

# A patient is taken to have left care once this many of their usual visits have been missed.
MISSED_VISITS = 3
# An outcome within this many days after the end of follow-up casts doubt on that end.
JUST_AFTER = YEAR / 2
OVERRUN = (
    "Many outcomes come just after a patient's last contact, which must then be the last visit and "
    "not the end of follow-up. Give as last_contact the last day on which you would have heard of "
    "the outcome, or for death set the parameter deaths_linked_until."
)


class FollowUp(NamedTuple):
    """Each patient's ``end``, and whether it was the ``event`` or they ``died`` of something else.

    ``overrun`` marks those whose outcome came just after the end, and so does not count.
    """

    end: np.ndarray
    event: np.ndarray
    died: np.ndarray
    overrun: np.ndarray


def day_start(time: np.ndarray) -> np.ndarray:
    """Move each time that stands for a whole day from the end of that day to its start."""
    return np.where(np.abs(time % 1 - DAY_END) < 1e-8, np.floor(time), time)


def observed_until(records: Records, patient: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return when the unbroken observation around each ``time`` ends; NaN if there is none.

    Periods that overlap, or that follow on the next day, count as one.
    """
    if records.observed is None:
        return np.full(len(time), np.inf)
    periods = records.observed.sort_values(["patient", "start"])
    reached = periods.groupby("patient").end.cummax().groupby(periods.patient).shift()
    stretch = (~(np.floor(periods.start) <= np.floor(reached) + 1)).cumsum()
    periods = periods.groupby(stretch).agg({"patient": "first", "start": "min", "end": "max"})
    queries = pd.DataFrame({"patient": patient.astype(int), "start": time}).sort_values("start")
    periods = periods.astype({"patient": int, "start": float, "end": float}).sort_values("start")
    matched = pd.merge_asof(queries, periods, on="start", by="patient").set_axis(queries.index)
    return matched.end.where(matched.start <= matched.end).sort_index().to_numpy()


def last_contact(records: Records, visits: pd.DataFrame) -> np.ndarray:
    """The stated last contact, or later care; where none is stated, an estimate of it.

    ``visits`` has each patient's ``latest`` record, their latest measurement or drug
    (``treated``), and the mean ``gap`` between their observed months. A diagnosis does not extend
    a stated contact, since it may come from a register that says nothing of the healthy.

    With nothing stated, contact ends when the next visit was due: one mean interval after the
    latest record. A death before `MISSED_VISITS` have been missed is itself the last contact.
    """
    stated, death = records.patients.last_contact.to_numpy(), records.patients.death.to_numpy()
    latest, interval = day_start(visits.latest.to_numpy()), visits.gap.fillna(MONTH).to_numpy()
    in_care = death <= latest + np.minimum(MISSED_VISITS * interval, YEAR)
    estimated = np.where(in_care, death, latest + np.minimum(interval, YEAR))
    treated = day_start(visits.treated.to_numpy())
    return np.where(np.isnan(stated), estimated, np.fmax(stated, treated))


def follow_up(
    records: Records, entry: np.ndarray, contact: np.ndarray, onset: np.ndarray | None
) -> FollowUp:
    """Follow-up from each patient's ``entry``, for an outcome's ``onset``, or for death if None."""
    death, linked = records.patients.death.to_numpy(), records.patients.linked_until.to_numpy()
    limit = contact
    if records.observed is not None:
        limit = observed_until(records, np.arange(len(entry)), np.nan_to_num(entry))
    by_linkage = (onset is None) & ~np.isnan(linked)
    limit = day_start(np.where(by_linkage, linked, limit))
    onset = death if onset is None else day_start(onset)

    def is_followed(time: np.ndarray) -> np.ndarray:
        return np.floor(time) <= limit

    event = is_followed(onset)
    died = ~event & is_followed(death)
    end = np.select([event, died], [np.fmin(onset, death), death], limit)
    return FollowUp(end, event, died, ~event & ~by_linkage & (onset <= limit + JUST_AFTER))


def limits(
    records: Records, rows: pd.DataFrame, visits: pd.DataFrame, of_death: bool, of_stays: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the time of censoring for each row's ``patient`` and ``time``.

    The first array says until when an outcome would be on record, and is NaN outside the patient's
    periods of observation. The second marks the rows whose follow-up has no known end. A hospital
    hears of an outcome when the patient comes back, so the last record does not end follow-up: a
    patient who stays away has had no outcome. That holds if the question is about stays in hospital
    (``of_stays``), or if the last record is a discharge. If the outcome is death (``of_death``),
    the end of the linkage to a register of deaths is used where it is known.
    """
    patient, stated = rows.patient.to_numpy(), records.patients.last_contact
    limit, open_ended = last_contact(records, visits)[patient], np.zeros(len(rows), bool)
    if records.observed is not None:
        limit = observed_until(records, patient, rows.time.to_numpy())
    else:
        unstated = ~(np.floor(stated) > visits.latest) & of_stays
        if records.admissions is not None:
            last_discharge = records.admissions.groupby("patient").end.max().reindex(stated.index)
            unstated |= np.floor(stated) == np.floor(last_discharge)
        open_ended = unstated.to_numpy()[patient]
    linked = records.patients.linked_until.to_numpy()[patient]
    by_linkage = of_death & ~np.isnan(linked)
    return day_start(np.where(by_linkage, linked, limit)), open_ended & ~by_linkage


def end_of_records(latest: pd.Series, today: float) -> float:
    """When the records end, given each patient's latest time; never, if most dates are shifted.

    A few times in the future, or long after all the others, are slips or bookings.
    """
    past = np.sort(latest[latest < today + 1])
    if len(past) <= latest.count() / 2:
        return np.inf
    last = past[-1 - len(past) // 200 :]
    return last[np.argmax(np.append(np.diff(last) > 3 * MONTH, True))]


def doubt(years: np.ndarray, event: np.ndarray, overrun: np.ndarray) -> str:
    """Return `OVERRUN` if the last contacts cannot be ends of follow-up, and otherwise "".

    The arrays have one entry a patient. Leaving care does not cause an outcome. If many more
    outcomes follow it than the cohort's own rate explains, the last contact is merely the last
    visit, and censoring there would hide most of the risk.
    """
    expected = event.sum() / years.sum() * (~event).sum() * JUST_AFTER / YEAR
    return OVERRUN if overrun.sum() > 10 + 2 * expected + 0.1 * event.sum() else ""


def latest_times(records: Records, totals: pd.DataFrame | None = None) -> np.ndarray:
    """The time of each patient's latest event, admission or discharge; NaN without any."""
    if totals is None:
        totals = records.query("SELECT patient, max(time) AS latest FROM events GROUP BY ALL")
        totals = totals.set_index("patient").reindex(records.patients.index)
    candidates = [totals.latest, records.patients.index_time]
    for table in (records.admissions, records.stays):
        if table is not None:
            candidates.append(table[["start", "end"]].max(axis=1).groupby(table.patient).max())
    return pd.concat(candidates, axis=1).max(axis=1).to_numpy(float)
