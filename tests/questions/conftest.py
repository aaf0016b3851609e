"""Simulated patients who are admitted again and again, at a rate that is known."""

import numpy as np
import pandas as pd
import pytest

from ehrprep.catalogue.standardise import standardise_frame
from ehrprep.records import Records
from tests.tables.conftest import command  # noqa: F401

OPENED, CLOSED = 14_000, 14_000 + 4 * 365  # days since 1970


@pytest.fixture(scope="session")
def build():
    """Records from tables whose times are days."""

    def records(patients, events, admissions=None):
        events = pd.DataFrame(events).reindex(columns=["patient", "time", "kind", "code", "value"])
        kept, _ = standardise_frame(events.assign(unit=None, system=None), "loinc")
        patients = pd.DataFrame(patients)
        patients["patient_id"] = [f"p{number}" for number in patients.index]
        if admissions is not None:
            admissions = pd.DataFrame(admissions).assign(died=lambda t: t.get("died", False))
        declared = ("creatinine", "heart_rate", "heart_failure")
        return Records("simulated", patients, kept, declared, admissions=admissions)

    return records


@pytest.fixture(scope="session")
def hospital():
    """Patients, events and admissions, and each discharge's true risk of a return in 30 days."""

    def draw(size, seed=0):
        rng = np.random.default_rng(seed)
        ill, stays, now = rng.random(size) < 0.3, [], rng.uniform(OPENED, CLOSED, size)
        while (patient := np.flatnonzero(now < CLOSED)).size:
            level = rng.normal(size=len(patient))
            rate, end = np.exp(0.7 * level + 0.9 * ill[patient]) / 250, now[patient] + 3
            stay = {"patient": patient, "start": now[patient], "end": end, "level": level}
            stays.append(pd.DataFrame(stay).assign(risk=-np.expm1(-30 * rate) * 0.7))
            wait = np.where(rng.random(len(patient)) < 0.7, rng.exponential(1 / rate), np.inf)
            now[patient] = end + wait
        stays = pd.concat(stays).sort_values(["patient", "start"], ignore_index=True)
        labs = stays.assign(time=stays.end - 0.5, kind="lab", code="creatinine")
        coded = stays[ill[stays.patient]].assign(time=stays.end, kind="diagnosis", code="I50.9")
        events = pd.concat([labs.assign(value=np.exp(0.35 * stays.level)), coded])
        patients = {"birth": OPENED - 365.25 * rng.uniform(30, 85, size), "sex": "F"}
        return (patients, events, stays[["patient", "start", "end"]]), stays.risk.to_numpy()

    return draw
