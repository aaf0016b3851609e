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

LONGEST = 12  # years of follow-up
LOG_HAZARD = np.array([0.35, 0.3, 0.3, 0.45])  # for one standard deviation of each trait
FIVE_YEAR_HAZARD = 0.05  # cumulative, for an average woman of 55 who does not smoke
ALREADY_ILL = 0.03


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
    early = np.cumsum(rng.geometric(attends, (size, MINIMUM_MONTHS)), axis=1)
    early += np.ceil(patients.pop("entry").to_numpy() / MONTH).astype(int)[:, None] - early[:, :1]
    start = early[:, -1] * MONTH

    log_hazard = traits @ LOG_HAZARD + 0.45 * decades + 0.5 * smoker + 0.35 * (patients.sex == "M")
    scale = 5 * (FIVE_YEAR_HAZARD * np.exp(log_hazard.to_numpy())) ** (-1 / settings.shape)
    onset = np.ceil(start + YEAR * scale * rng.weibull(settings.shape, size))
    death = np.ceil(start + YEAR * rng.exponential(120 * np.exp(-0.7 * decades - 0.5 * frailty)))
    end = np.minimum(death, np.ceil(start + YEAR * rng.uniform(1, LONGEST, size)))
    onset = np.where(rng.random(size) < ALREADY_ILL, np.floor(early[:, 0] * MONTH), onset)

    who, later = np.nonzero(rng.random((size, 12 * LONGEST)) < attends)
    month = np.concatenate([early.ravel(), early[who, -1] + later + 1])
    who = np.concatenate([np.arange(size).repeat(MINIMUM_MONTHS), who])
    day = np.round((month - 0.5) * MONTH) + rng.integers(-14, 15, len(month))
    who, day = who[day < end[who]], day[day < end[who]]

    ill = np.flatnonzero(onset <= end)
    last = len(settings.codes()) - 1
    draws = [
        _measurements(settings, rng, who, day, traits, smoker),
        *_codes(settings, rng, who, day, traits),
        Draws(ill, onset[ill], last - rng.integers(len(CHD_CODES), size=len(ill))),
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
    who: np.ndarray,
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
    taken = rng.random((len(who), panel[-1] + 1), np.float32)[:, panel] < chance
    taken[~taken.any(axis=1), 0] = True
    visit, column = np.nonzero(taken)
    patient = who[visit]
    noise = np.sqrt(1 - (loadings**2).sum(axis=1))[column] * rng.standard_normal(len(column))
    value = clinical((traits @ loadings.T)[patient, column] + noise, column, names, icu=False)
    value = np.where(column == VARIABLES.index.get_loc("smoker"), smoker[patient], value)
    return Draws(patient, day[visit], column, value)


def _codes(
    settings: Simulation,
    rng: np.random.Generator,
    who: np.ndarray,
    day: np.ndarray,
    traits: np.ndarray,
) -> list[Draws]:
    """Medications and diagnoses. Unnamed code n stands for trait n mod 4; later ones are rarer."""
    kinds, named, draws = settings.codes().kind, len(NAMED_DRUGS), []
    for kind, total, rate in (
        ("medication", settings.medications, 0.2),
        ("diagnosis", settings.diagnoses, 0.3),
    ):
        first = int(np.argmax(kinds == kind))
        marked = (traits[who, :named] > 0.8) & (rng.random((len(who), named)) < rate)
        visit, trait = np.nonzero(marked)
        draws.append(Draws(who[visit], day[visit], first + trait))
        for index in range(len(TRAITS)):
            choices = np.arange(first + named + index, first + total, len(TRAITS))
            weights = 1 / np.arange(1, len(choices) + 1)
            visit = arrays.owners(rng.poisson(rate * np.exp(0.6 * traits[who, index])))
            code = rng.choice(choices, len(visit), p=weights / weights.sum())
            draws.append(Draws(who[visit], day[visit], code))
    return draws
