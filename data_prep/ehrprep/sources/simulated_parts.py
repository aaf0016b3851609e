"""What the simulator's outpatient and ICU halves share: settings, variables and codes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ehrprep import catalogue
from ehrprep.errors import DataError
from ehrprep.records import YEAR

# Each variable's loadings on an outpatient's four traits and its chance of being measured in a
# visit; then its loading on severity and its chance of being measured in an hour of intensive care.
VARIABLES = pd.DataFrame.from_dict(
    {
        "systolic_bp": (0.8, 0.0, 0.1, 0.0, 0.55, -0.45, 0.9),
        "diastolic_bp": (0.7, 0.0, 0.1, -0.2, 0.55, -0.4, 0.9),
        "heart_rate": (0.1, 0.0, 0.2, 0.4, 0.4, 0.45, 0.95),
        "respiratory_rate": (0.0, 0.0, 0.1, 0.3, 0.15, 0.4, 0.85),
        "temperature": (0.0, 0.0, 0.0, 0.1, 0.2, 0.15, 0.3),
        "oxygen_saturation": (0.0, 0.0, -0.1, -0.3, 0.1, -0.3, 0.85),
        "bmi": (0.2, 0.1, 0.75, 0.0, 0.3, 0.0, 0.01),
        "weight": (0.2, 0.1, 0.7, -0.1, 0.3, 0.0, 0.03),
        "smoker": (0.0, 0.0, 0.0, 0.0, 0.25, 0.0, 0.01),
        "total_cholesterol": (0.0, 0.8, 0.1, 0.0, 0.14, -0.1, 0.004),
        "hdl": (0.0, -0.4, -0.5, 0.0, 0.14, -0.1, 0.004),
        "ldl": (0.0, 0.85, 0.0, 0.0, 0.1, -0.1, 0.004),
        "triglycerides": (0.0, 0.4, 0.5, 0.0, 0.12, 0.1, 0.004),
        "glucose": (0.0, 0.0, 0.8, 0.1, 0.2, 0.2, 0.15),
        "hba1c": (0.0, 0.0, 0.85, 0.0, 0.1, 0.0, 0.004),
        "creatinine": (0.2, 0.0, 0.1, 0.7, 0.2, 0.4, 0.08),
        "urea_nitrogen": (0.1, 0.0, 0.0, 0.7, 0.18, 0.5, 0.08),
        "albumin": (0.0, 0.0, 0.0, -0.6, 0.12, -0.4, 0.02),
        "white_cells": (0.0, 0.0, 0.2, 0.4, 0.16, 0.35, 0.07),
        "haematocrit": (0.1, 0.0, 0.0, -0.5, 0.16, -0.2, 0.1),
        "lactate": (0.0, 0.0, 0.1, 0.2, 0.02, 0.6, 0.05),
    },
    orient="index",
    columns=["pressure", "lipids", "metabolism", "frailty", "visit", "severity", "hour"],
)
TRAITS = list(VARIABLES.columns[:4])
VITALS = 9  # The first so many of the variables are vital signs.
NAMED_LABS = len(VARIABLES) - VITALS
# The diagnosis and the drug that mark a high value of each of the first three traits.
NAMED_DIAGNOSES = {"4019": "hypertension", "2724": "dyslipidaemia", "E119": "diabetes"}
NAMED_DRUGS = {"lisinopril": "ace_inhibitor", "atorvastatin": "statin", "metformin": "metformin"}
CHD_CODES = ("41071", "4111", "4139", "I214")
DECLARED = (*VARIABLES.index, *NAMED_DIAGNOSES.values(), *NAMED_DRUGS.values())
RACES = {"White": 0.66, "Black": 0.14, "Hispanic": 0.1, "Asian": 0.05, "Other": 0.05}
YEARS = range(2002, 2013)


@dataclass(frozen=True)
class Simulation:
    """The simulator's settings.

    Attributes:
        patients: Outpatients, with about 22 observed months each.
        stays: Other patients, with one ICU stay each.
        seed: The same settings and seed give the same records.
        labs: Distinct labs. The first 12 are in the catalogue, and the rest are unmapped.
        medications: Distinct medications.
        diagnoses: Distinct diagnoses, besides those of coronary heart disease.
        shape: The Weibull shape of the time to coronary heart disease.
        prevalence: The expected share of deaths among ICU stays of 36 to 240 hours.
        group_effect: Extra log-odds of death in the ICU for Black patients, which no feature
            shows. At zero, ethnicity is independent of everything.
        drift: How fast ICU measurements and mortality change over the years; zero for not at all.
    """

    patients: int = 10_000
    stays: int = 2_000
    seed: int = 0
    labs: int = 16
    medications: int = 60
    diagnoses: int = 120
    shape: float = 1.2
    prevalence: float = 0.07
    group_effect: float = 0.0
    drift: float = 1.0

    def __post_init__(self) -> None:
        codes = len(NAMED_DRUGS) + len(TRAITS)
        minima = {
            "patients": 0,
            "stays": 0,
            "labs": NAMED_LABS,
            "medications": codes,
            "diagnoses": codes,
        }
        for name, minimum in minima.items():
            if getattr(self, name) < minimum:
                raise DataError(f"The simulator's {name} must be at least {minimum}.")
        if not self.patients + self.stays:
            raise DataError("The simulator needs some patients or some stays.")
        if not (0 < self.prevalence < 1 and self.shape > 0):
            raise DataError(
                "The simulator needs a prevalence between 0 and 1, and a shape above 0."
            )

    def codes(self) -> pd.DataFrame:
        """The ``kind`` and ``code`` of everything that can be recorded; measurements come first."""
        drugs = range(self.medications - len(NAMED_DRUGS))
        diagnoses = range(self.diagnoses - len(NAMED_DIAGNOSES))
        kinds = {
            "vital": list(VARIABLES.index[:VITALS]),
            "lab": [*VARIABLES.index[VITALS:], *(f"lab_{n}" for n in range(NAMED_LABS, self.labs))],
            "medication": [*NAMED_DRUGS, *(f"drug_{n:04}" for n in drugs)],
            "diagnosis": [*NAMED_DIAGNOSES, *(f"DX{n:05}" for n in diagnoses), *CHD_CODES],
        }
        rows = [(kind, code) for kind, codes in kinds.items() for code in codes]
        return pd.DataFrame(rows, columns=["kind", "code"])


class Draws(NamedTuple):
    """Events, with each code as its position in `Simulation.codes`."""

    patient: np.ndarray
    time: np.ndarray
    code: np.ndarray
    value: np.ndarray | None = None


class Piece(NamedTuple):
    """Some patients, numbered from zero, and what happened to them."""

    patients: pd.DataFrame
    draws: list[Draws]
    stays: pd.DataFrame | None = None
    interventions: pd.DataFrame | None = None

    def events(self, codes: pd.DataFrame, first_patient: int) -> pa.Table:
        """The events as `Records` holds them, with patients numbered from ``first_patient``."""
        filled = [
            draws._replace(value=np.full(len(draws.code), np.nan)) if draws.value is None else draws
            for draws in self.draws
        ]
        patient, time, code, value = map(np.concatenate, zip(*filled, strict=True))
        kinds = pd.Categorical(codes.kind)
        return pa.table(
            {
                "patient": (patient + first_patient).astype(np.int32),
                "time": time.astype(float),
                "kind": pa.DictionaryArray.from_arrays(kinds.codes[code], list(kinds.categories)),
                "code": pa.DictionaryArray.from_arrays(code.astype(np.int32), list(codes.code)),
                "value": pa.array(value.astype(np.float32), from_pandas=True),
                "system": pa.nulls(len(code), pa.string()),
            }
        )


def demographics(rng: np.random.Generator, size: int) -> pd.DataFrame:
    """Independent ``sex``, ``race`` and ``period``, and a whole day ``entry`` within the period."""
    period = rng.choice(YEARS, size)
    return pd.DataFrame(
        {
            "sex": rng.choice(["F", "M"], size),
            "race": rng.choice(list(RACES), size, p=list(RACES.values())),
            "period": period,
            "entry": np.ceil((period - 1970) * YEAR) + rng.integers(0, 364, size),
        }
    )


def clinical(scaled: np.ndarray, column: np.ndarray, names: pd.Series, icu: bool) -> np.ndarray:
    """Scaled values of the numbered variables in clinical units, within the plausible range."""
    limits = catalogue.table().reindex(names)
    values = catalogue.Scaling.of(list(names), icu).unscale(scaled, column).round(2)
    return np.fmin(np.fmax(values, limits.low.to_numpy()[column]), limits.high.to_numpy()[column])
