"""Windows of ICU stays: who is in each task, which hours a model sees, and the label."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ehrprep import arrays, catalogue
from ehrprep.catalogue import vocabulary
from ehrprep.cohorts.input_names import input_names
from ehrprep.cohorts.visits import (
    AGE_SPREAD,
    CLASSES,
    OF_VISITS,
)
from ehrprep.cohorts.windows import TOLERANCE, Windows, hourly, switched_on
from ehrprep.errors import DataError, Unsupported
from ehrprep.question import Question
from ehrprep.records import ICU_TYPES, OLDEST, YEAR, Attrition, Protocol, Records, maleness

YOUNGEST = 15
INPUT, GAP, TARGET = 6, 6, 4  # hours of an intervention window
OF_STAYS = ("age", "male", *(f"{unit}_icu" for unit in ICU_TYPES))
ICU_AGE = 64.0


def stay_windows(
    records: Records, task: str, variables: Sequence[str], codes: Sequence[str]
) -> Windows:
    """The labelled windows of each patient's first stay, with these variables and codes."""
    protocol, death = records.protocol, records.patients.death
    cohort, stays = _one_stay_each(records, "first")
    hours = (stays.end - stays.start) * 24
    # A death known only by its date is stamped midnight, but may be up to a day later.
    latest_death = death + (death % 1 == 0)
    predicted_at = stays.start + protocol.input_hours / 24
    cohort.drop("Died before the prediction time", latest_death <= predicted_at)
    if task == "long_stay" or not protocol.recorded_hours:
        cohort.drop("Length of stay unknown", hours.isna())
    if not protocol.recorded_hours:
        shortest, longest = protocol.shortest_hours, protocol.longest_hours
        cohort.drop(f"Stay under {shortest:g} hours", hours < shortest - TOLERANCE)
        cohort.drop(f"Stay over {longest:g} hours", hours > longest + TOLERANCE)
    stays, hours = stays[cohort.kept], hours[cohort.kept]

    if task == "intervention":
        return _intervention(records, cohort, stays, variables, codes)
    if task == "long_stay":
        label = hours > protocol.long_stay_days * 24 + TOLERANCE
    else:
        label = death[cohort.kept] <= stays.end
        if "died" in stays:
            label = stays.died.astype("boolean").fillna(label)
    lengths = np.full(len(stays), protocol.input_hours)
    result = _from_stays(records, task, cohort, stays, lengths, lengths[0], variables, codes)
    return replace(result, label=label.to_numpy(np.int32))


def latest_windows(
    records: Records,
    task: str,
    variables: Sequence[str],
    static_names: Sequence[str],
    length: int | None = None,
) -> Windows:
    """One unlabelled window a patient, with the columns and ``length`` of a fitted model's.

    It comes from the latest stay, which need not have ended: the first hours for ``mortality``
    and ``long_stay``, the latest hours for ``intervention``.
    """
    codes = [name for name in static_names if name not in (*OF_STAYS, *OF_VISITS)]
    require_task(records, task, visits=False)
    length = length or (INPUT if task == "intervention" else records.protocol.input_hours)
    cohort, stays = _one_stay_each(records, "last")
    known = _recorded_hours(
        records, stays.assign(end=stays.start + latest_stay_hours(records) / 24)
    )
    cohort.drop(f"Under {length} hours of the stay recorded", ~(known >= length))
    stays, known = stays[cohort.kept], known[cohort.kept].astype(int)
    lengths = known if task == "intervention" else np.full(len(stays), length)
    result = _from_stays(records, task, cohort, stays, lengths, length, variables, codes)
    return replace(result, first=(arrays.offsets(lengths)[1:] - length).astype(np.int32))


def latest_stay_hours(records: Records) -> np.ndarray:
    """How long each patient's latest stay lasted, or has so far; NaN without one."""
    stays = _one_stay_each(records, "last")[1]
    latest = records.query("SELECT patient, max(time) AS time FROM events GROUP BY ALL")
    return 24 * (stays.end.fillna(latest.set_index("patient").time) - stays.start).to_numpy()


def outside(
    records: Records, protocol: Protocol | None, latest: Any, youngest: float
) -> np.ndarray:
    """Which patients of ``latest`` rows or windows no cohort of that ``protocol`` would hold."""
    if protocol is None:
        return latest.age < youngest
    hours = latest_stay_hours(records)
    ended = _one_stay_each(records, "last")[1].end.notna().to_numpy()
    short = ended & (hours < (protocol.recorded_hours or protocol.shortest_hours) - TOLERANCE)
    long = (hours > protocol.longest_hours + TOLERANCE) & (not protocol.recorded_hours)
    return (short | long)[records.patients.patient_id.isin(latest.patients.patient_id)]


def in_icu(records: Records) -> np.ndarray:
    """Whether each patient has an ICU stay."""
    return records.patients.index.isin([] if records.stays is None else records.stays.patient)


def require_task(records: Records, task: str, visits: bool) -> None:
    """Refuse a task that does not exist, or that the records cannot answer."""
    if task not in CLASSES:
        raise DataError(f"There is no task {task!r}. The tasks are {', '.join(CLASSES)}.")
    if records.stays is None and not visits:
        raise Unsupported(f"The {task} task needs ICU stays, and these records have none.")
    if task == "intervention" and records.interventions is None:
        name = records.protocol.intervention
        raise Unsupported(f"These records do not say when {name} treatment was on and off.")


def _one_stay_each(records: Records, which: str) -> tuple[Attrition, pd.DataFrame]:
    """Every patient's "first" or "last" stay, with their ``age`` then, and who has one."""
    assert records.stays is not None
    patients = records.patients
    stays = records.stays.sort_values(["start", "end"]).dropna(subset="start")
    stays = stays.drop_duplicates("patient", keep=which).set_index("patient")
    stays = stays.reindex(patients.index).assign(patient=patients.index).rename_axis(None)
    stays["age"] = ((stays.start - patients.birth) / YEAR).clip(upper=OLDEST)
    cohort = Attrition(len(patients), records.dropped)
    cohort.drop("No ICU stay", stays.start.isna())
    cohort.drop(f"Under {YOUNGEST}, or age unknown", ~(stays.age >= YOUNGEST))
    return cohort, stays


def _recorded_hours(records: Records, stays: pd.DataFrame) -> np.ndarray:
    """For how many whole hours each stay was recorded; NaN if unknown."""
    if records.protocol.recorded_hours:
        return np.full(len(stays), float(records.protocol.recorded_hours))
    return np.floor((stays.end - stays.start).to_numpy() * 24 + TOLERANCE)


def _intervention(
    records: Records,
    cohort: Attrition,
    stays: pd.DataFrame,
    variables: Sequence[str],
    codes: Sequence[str],
) -> Windows:
    recorded = _recorded_hours(records, stays).astype(int)
    counts = recorded - (INPUT + GAP + TARGET) + 1
    on = switched_on(records.interventions, stays, recorded)
    targets = arrays.ranges(arrays.offsets(recorded)[:-1] + INPUT + GAP, counts)
    target = np.lib.stride_tricks.sliding_window_view(on, TARGET)[targets]
    changes = target.any(axis=1) & ~target.all(axis=1)
    label = np.where(changes, target[:, 0], 3 - target[:, 0])
    lengths = recorded - GAP - TARGET
    result = _from_stays(records, "intervention", cohort, stays, lengths, INPUT, variables, codes)
    return replace(
        result,
        static=result.static.repeat(counts, axis=0),
        starts=arrays.offsets(counts),
        label=label.astype(np.int32),
        first=arrays.ranges(arrays.offsets(lengths)[:-1], counts).astype(np.int32),
    )


def _from_stays(
    records: Records,
    task: str,
    cohort: Attrition,
    stays: pd.DataFrame,
    lengths: np.ndarray,
    length: int,
    variables: Sequence[str],
    codes: Sequence[str],
) -> Windows:
    """One unlabelled window at the start of each stay, over its first ``lengths`` hours."""
    patients = records.patients[cohort.kept].assign(age=stays.age).reset_index(drop=True)
    unit = stays.reindex(columns=["unit"]).unit.astype(object).fillna("").to_numpy()
    static = [
        np.column_stack([(patients.age - ICU_AGE) / AGE_SPREAD, maleness(patients)]),
        unit[:, None] == np.array(ICU_TYPES, object),
        _known_before(records, stays, codes),
    ]
    return Windows(
        name=records.name,
        task=task,
        public=records.public,
        simulated=records.simulated,
        source=records.source,
        dropped=cohort.table(),
        patients=patients,
        variables=tuple(variables),
        classes=CLASSES[task],
        starts=np.arange(len(stays) + 1),
        label=np.full(len(stays), -1, np.int32),
        first=arrays.offsets(lengths)[:-1].astype(np.int32),
        length=int(length),
        hours=hourly(records, stays, lengths, list(variables)),
        static=np.hstack(static, dtype=np.float32),
        static_names=(*OF_STAYS, *codes),
        codes=len(codes),
        input_names=input_names(records.concept_names, variables, codes),
        question=Question(preset=task),
        population=_population(records.protocol),
        protocol=records.protocol,
        local=frozenset([*variables, *codes]) - {*catalogue.names(), records.protocol.intervention},
    )


def _population(protocol: Protocol) -> str:
    lasting = f"{protocol.shortest_hours:g} to {protocol.longest_hours:g} hours"
    if protocol.recorded_hours:
        lasting = f"{protocol.recorded_hours} hours or more"
    return f"first ICU stays of {lasting}, of patients aged {YOUNGEST} or more"


def _known_before(records: Records, stays: pd.DataFrame, codes: Sequence[str]) -> np.ndarray:
    """Which conditions and drug classes were recorded before the day of admission, (P, codes).

    Billing codes are assigned at discharge but often dated on admission, so that day is left out.
    """
    known = np.zeros((len(stays), len(codes)), bool)
    if codes:
        declared = [name for name in codes if name in catalogue.names()]
        fed = vocabulary.features(vocabulary.recorded(records), declared, catalogue.CODED)
        with records.connect() as connection:
            connection.register("f", vocabulary.numbered(fed, codes))
            connection.register("stays", stays[["patient", "start"]].assign(row=range(len(stays))))
            found = connection.sql(f"""
                SELECT DISTINCT row, feature
                FROM events e JOIN f ON {vocabulary.MATCHES} JOIN stays USING (patient)
                WHERE time < floor(start)
            """).fetchnumpy()
        known[found["row"], found["feature"]] = True
    return known
