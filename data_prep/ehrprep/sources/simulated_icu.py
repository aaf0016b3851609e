"""Simulated ICU stays: a hidden severity drives measurements, vasopressors, stay and death."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from ehrprep.records import ICU_TYPES, YEAR, Protocol
from ehrprep.sources.simulated_parts import (
    NAMED_DIAGNOSES,
    NAMED_DRUGS,
    VARIABLES,
    YEARS,
    Draws,
    Piece,
    Simulation,
    clinical,
    demographics,
)

MAX_HOURS = 300  # of a stay
PERSISTENCE = 0.96  # of a swing in severity, from one hour to the next


def _admissions(settings: Simulation, rng: np.random.Generator, size: int) -> pd.DataFrame:
    """Patients with their severity, hours of stay and log-odds of death less the intercept."""
    patients = demographics(rng, size)
    severity = rng.standard_normal(size)
    age = rng.normal(64, 16, size).clip(18, 89)
    years = settings.drift * (patients.period - np.mean(YEARS))
    planted = settings.group_effect * (patients.race == "Black")
    return patients.assign(
        severity=severity,
        age=age,
        years=years,
        hours=np.minimum(24 + rng.lognormal(3.7 + 0.45 * severity, 0.55), MAX_HOURS).astype(int),
        log_odds=1.8 * severity + 0.03 * (age - 64) - 0.03 * years + planted,
    )


@cache
def _intercept(settings: Simulation) -> float:
    """The intercept that gives the set prevalence in the tasks' cohort, on a large fixed sample."""
    sample = _admissions(settings, np.random.default_rng(0), 100_000)
    eligible = sample.hours.between(Protocol.shortest_hours, Protocol.longest_hours)
    log_odds = sample.log_odds[eligible].to_numpy()
    return brentq(lambda shift: expit(log_odds + shift).mean() - settings.prevalence, -100, 100)


def _course(rng: np.random.Generator, severity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Severity in each hour, and whether a vasopressor is on; both (stays, MAX_HOURS)."""
    course = np.empty((len(severity), MAX_HOURS))
    on_vasopressor = np.empty(course.shape, bool)
    swing = rng.standard_normal(len(severity))
    state = rng.random(len(severity)) < expit(severity - 1.8)
    for hour in range(MAX_HOURS):
        course[:, hour], on_vasopressor[:, hour] = severity + 0.6 * swing, state
        switch = expit(np.where(state, -2.2 - 0.5 * course[:, hour], -4.8 + course[:, hour]))
        state = state ^ (rng.random(len(state)) < switch)
        swing = rng.normal(PERSISTENCE * swing, np.sqrt(1 - PERSISTENCE**2))
    return course, on_vasopressor


def intensive_care(settings: Simulation, rng: np.random.Generator, size: int) -> Piece:
    """One stay a patient. Its chance of ending in death is kept as ``true_mortality``."""
    admitted = _admissions(settings, rng, size)
    start = admitted.entry.to_numpy() + rng.integers(0, 24, size) / 24
    end = start + admitted.hours.to_numpy() / 24
    mortality = expit(admitted.log_odds + _intercept(settings))
    died = rng.random(size) < mortality
    course, on_vasopressor = _course(rng, admitted.severity.to_numpy())
    present = np.arange(MAX_HOURS) < admitted.hours.to_numpy()[:, None]
    on_vasopressor &= present

    stay, hour = np.nonzero(present)
    cell, column = np.nonzero(rng.random((len(stay), len(VARIABLES))) < VARIABLES.hour.to_numpy())
    stay, hour = stay[cell], hour[cell]
    patient_offset = 0.5 * rng.standard_normal((size, len(VARIABLES)))
    patient_offset += 0.05 * np.outer(admitted.years, np.cos(np.arange(len(VARIABLES))))
    scaled = (
        VARIABLES.severity.to_numpy()[column] * course[stay, hour] + patient_offset[stay, column]
    )
    value = clinical(rng.normal(scaled, 0.6), column, VARIABLES.index.to_series(), icu=True)
    value = np.where(column == VARIABLES.index.get_loc("smoker"), value.round(), value)
    time = start[stay] + (hour + rng.integers(0, 60, len(hour)) / 60) / 24

    named = np.flatnonzero(settings.codes().code.isin([*NAMED_DRUGS, *NAMED_DIAGNOSES]))
    with_history, code = np.nonzero(rng.random((size, len(named))) < 0.25)
    history = Draws(with_history, np.floor(start[with_history]) - 30, named[code])

    treated, edge = np.nonzero(np.diff(on_vasopressor, axis=1, prepend=False, append=False))
    edges = start[treated] + edge / 24
    episodes = pd.DataFrame({"patient": treated[::2], "start": edges[::2], "end": edges[1::2]})
    unit = rng.choice(ICU_TYPES, size)
    stays = pd.DataFrame(
        {"patient": range(size), "start": start, "end": end, "unit": unit, "died": died}
    )
    patients = admitted[["sex", "race", "period"]].assign(
        birth=np.round(start - admitted.age * YEAR),
        death=np.where(died, end, np.nan),
        last_contact=end,
        true_mortality=mortality,
    )
    return Piece(patients, [Draws(stay, time, column, value), history], stays, episodes)
