"""Simulated outpatients: four hidden traits drive both their records and their coronary risk."""

import numpy as np
from scipy.special import expit

from ehrprep import arrays
from ehrprep.months import MINIMUM_MONTHS
from ehrprep.records import MONTH, YEAR
from ehrprep.sources.simulated_parts import (
    CHD_CODES,
    NAMED_DRUGS,
    TRAITS,
    VARIABLES,
    Draws,
    Piece,
    Simulation,
    clinical,
    demographics,
)

MAX_YEARS = 12  # years of follow-up
LOG_HAZARD = np.array([0.35, 0.3, 0.3, 0.45])  # for one standard deviation of each trait
FIVE_YEAR_HAZARD = 0.05  # cumulative, for an average woman of 55 who does not smoke
ALREADY_ILL = 0.03  # the share of patients who have CHD at their first visit


def outpatients(settings: Simulation, rng: np.random.Generator, size: int) -> Piece:
    """Histories in which the time from the fifth observed month to CHD is exactly Weibull.

    Given the traits, visits, death and the end of follow-up are independent of that time.
    Records go on after the diagnosis, as real ones do.
    """
    patients = demographics(rng, size)
    traits = rng.standard_normal((size, len(TRAITS)))
    frailty, smoker = traits[:, -1], rng.random(size) < 0.2
    decades = rng.uniform(-2, 2, size)  # of age, from 55
    attends = expit(-1.02 + 0.3 * frailty)[:, None]
    first_months = np.cumsum(rng.geometric(attends, (size, MINIMUM_MONTHS)), axis=1)
    first_months += (
        np.ceil(patients.pop("entry").to_numpy() / MONTH).astype(int)[:, None] - first_months[:, :1]
    )
    start = first_months[:, -1] * MONTH

    log_hazard = traits @ LOG_HAZARD + 0.45 * decades + 0.5 * smoker + 0.35 * (patients.sex == "M")
    scale = 5 * (FIVE_YEAR_HAZARD * np.exp(log_hazard.to_numpy())) ** (-1 / settings.shape)
    onset = np.ceil(start + YEAR * scale * rng.weibull(settings.shape, size))
    death = np.ceil(start + YEAR * rng.exponential(120 * np.exp(-0.7 * decades - 0.5 * frailty)))
    end = np.minimum(death, np.ceil(start + YEAR * rng.uniform(1, MAX_YEARS, size)))
    onset = np.where(rng.random(size) < ALREADY_ILL, np.floor(first_months[:, 0] * MONTH), onset)

    visitor, later = np.nonzero(rng.random((size, 12 * MAX_YEARS)) < attends)
    month = np.concatenate([first_months.ravel(), first_months[visitor, -1] + later + 1])
    visitor = np.concatenate([np.arange(size).repeat(MINIMUM_MONTHS), visitor])
    day = np.round((month - 0.5) * MONTH) + rng.integers(-14, 15, len(month))
    visitor, day = visitor[day < end[visitor]], day[day < end[visitor]]

    cases = np.flatnonzero(onset <= end)
    last_code = len(settings.codes()) - 1
    draws = [
        _measurements(settings, rng, visitor, day, traits, smoker),
        *_codes(settings, rng, visitor, day, traits),
        Draws(cases, onset[cases], last_code - rng.integers(len(CHD_CODES), size=len(cases))),
    ]
    patients = patients.assign(
        birth=np.round(start - (55 + 10 * decades) * YEAR),
        death=np.where(death == end, death, np.nan),
        last_contact=end,
        true_start=start,
        true_scale=scale,
        true_shape=settings.shape,
    )
    return Piece(patients, draws)


def _measurements(
    settings: Simulation,
    rng: np.random.Generator,
    visitor: np.ndarray,
    day: np.ndarray,
    traits: np.ndarray,
    smoker: np.ndarray,
) -> Draws:
    """Noisy readings of the traits. Tests are ordered together, and every visit has one."""
    names = settings.codes().query("kind in ('vital', 'lab')").code
    unmapped = np.arange(len(names) - len(VARIABLES))
    loadings = np.vstack([VARIABLES[TRAITS], 0.6 * np.eye(len(TRAITS))[unmapped % len(TRAITS)]])
    chance = np.concatenate([VARIABLES.visit, 0.1 / np.sqrt(1 + unmapped)])
    panel = np.arange(len(names)) // 4
    taken = rng.random((len(visitor), panel[-1] + 1), np.float32)[:, panel] < chance
    taken[~taken.any(axis=1), 0] = True
    visit, column = np.nonzero(taken)
    patient = visitor[visit]
    noise = np.sqrt(1 - (loadings**2).sum(axis=1))[column] * rng.standard_normal(len(column))
    value = clinical((traits @ loadings.T)[patient, column] + noise, column, names, icu=False)
    value = np.where(column == VARIABLES.index.get_loc("smoker"), smoker[patient], value)
    return Draws(patient, day[visit], column, value)


def _codes(
    settings: Simulation,
    rng: np.random.Generator,
    visitor: np.ndarray,
    day: np.ndarray,
    traits: np.ndarray,
) -> list[Draws]:
    """Medications and diagnoses. Unnamed code n stands for trait n mod 4; later ones are rarer."""
    kinds = settings.codes().kind
    named = len(NAMED_DRUGS)
    draws = []
    for kind, total, rate in (
        ("medication", settings.medications, 0.2),
        ("diagnosis", settings.diagnoses, 0.3),
    ):
        first = int(np.argmax(kinds == kind))
        marked = (traits[visitor, :named] > 0.8) & (rng.random((len(visitor), named)) < rate)
        visit, trait = np.nonzero(marked)
        draws.append(Draws(visitor[visit], day[visit], first + trait))
        for index in range(len(TRAITS)):
            choices = np.arange(first + named + index, first + total, len(TRAITS))
            weights = 1 / np.arange(1, len(choices) + 1)
            visit = arrays.owners(rng.poisson(rate * np.exp(0.6 * traits[visitor, index])))
            code = rng.choice(choices, len(visit), p=weights / weights.sum())
            draws.append(Draws(visitor[visit], day[visit], code))
    return draws
