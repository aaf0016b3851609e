"""Concepts of the OMOP vocabulary that are known by number, with or without a concept table."""

import duckdb
import pandas as pd

INTENSIVE_CARE = (
    32037,  # intensive care
    581379,  # inpatient critical care facility
    4148981,  # intensive care unit
    40481392,  # medical ICU
    4305366,  # surgical ICU
    4160026,  # medical and surgical ICU
    763903,  # trauma ICU
    4149943,  # cardiac ICU
    4148496,  # neurological ICU
    4305525,  # step-down unit, whose stays MIMIC-IV counts as ICU stays
)
INPATIENT = (9201, 262, 8717, *INTENSIVE_CARE)
HISPANIC = 38003563
DIED = (4216643, 32218)  # "patient died" and "expired", as the place of a discharge
TO_BE_DIAGNOSED = 32892  # the status of a condition that is only the reason for a test
HISTORY_OF_EVENT = 1340204
# Observations whose value is something that the patient had earlier. Family history is not one.
HISTORY = (
    HISTORY_OF_EVENT,
    4188893,  # history of
    4214956,  # history of clinical finding in subject
    4215685,  # past history of procedure
    4207283,  # history of drug therapy
)
NO = (4188540, 45878245)  # as an answer, in SNOMED and in LOINC

_SEXES = {"F": [8532], "M": [8507]}
# Each of the five top races, and then the run of numbers that holds those under it.
_RACES = {
    "Asian": [8515, *range(38003574, 38003598)],
    "Black": [8516, *range(38003598, 38003610)],
    "White": [8527, *range(38003614, 38003617)],
    "Other": [8657, 38003572, 38003573, 8557, *range(38003610, 38003614), 8522, 9178],
}
# The units in which the catalogue's variables are reported, and the concepts that mean each.
_UNITS = {
    "%": [8554, 8632, 8728, 8737, 9032, 9222, 9225, 9229, 9230, 9234],
    "{ratio}": [8523, 720868],
    "/min": [8483, 8541],
    "s": [8555],
    "min": [8550],
    "Cel": [8653, 586323],
    "[degF]": [9289],
    "K": [9523],
    "mm[Hg]": [8876],
    "cm[H2O]": [44777590],
    "kPa": [44777602],
    "mbar": [720858],
    "kg": [9529],
    "g": [8504],
    "pg": [8564, 8704],
    "[lb_av]": [8739],
    "[oz_av]": [9373],
    "[stone_av]": [9410],
    "m": [9546],
    "cm": [8582],
    "mm": [8588],
    "[in_i]": [9326, 9327, 9330],
    "[ft_i]": [9305, 9306, 9307],
    "kg/m2": [9531],
    "L": [8519],
    "mL": [8587, 44777662],
    "fL": [8583],
    "L/L": [44777604],
    "L/min": [8698],
    "mL/min": [8795],
    "mL/s": [44777614],
    "L/min/m2": [32710],
    "mL/min/1.73m2": [9117, 720870],
    "mL/s/1.73m2": [720869],
    "dyn.s/cm5": [32703],
    "[wood'U]": [32705],
    "g/dL": [8713, 8950, 9503],
    "g/L": [8636, 8861],
    "mg/dL": [8840, 8954, 9028],
    "mg/L": [8751, 8859],
    "ug/dL": [8837],
    "ng/mL": [8748, 8842],
    "ng/dL": [8817],
    "ng/L": [8725, 8845],
    "mg/g": [8723, 8838, 9017, 9072],
    "mg/mg": [9074, 9510, 9511, 9565],
    "mg/mmol": [9075, 44777595, 44777612],
    "mol/L": [9586],
    "mmol/L": [8753, 9673],
    "umol/L": [8749, 8843],
    "nmol/L": [8736],
    "mmol/mol": [9579, 44777620],
    "mEq/L": [9557],
    "U/L": [8645, 8719, 8923, 9550],
    "U/mL": [8763, 8810, 8985, 9058],
    "ukat/L": [32995],
    "nkat/L": [33013],
    "/uL": [8647, 8712, 8784, 8785, 8888, 9428, 9436, 9442, 44777586],
    "10*3/uL": [8792, 8816, 8848, 8903, 8961, 9444, 44777588],
    "10*4/uL": [32706],
    "10*6/uL": [8734, 8815, 8931, 9445, 44777575],
    "/[HPF]": [8786, 8889, 44777571, 44777574],
}


def sex(concept: str) -> str:
    """SQL for the sex that a ``concept`` number means, or NULL."""
    return _case(concept, _SEXES)


def race(concept: str) -> str:
    """SQL for the race under which a ``concept`` number falls, or NULL."""
    return _case(concept, _RACES)


def _case(concept: str, groups: dict[str, list[int]]) -> str:
    cases = (f"WHEN {concept} IN {tuple(ids)} THEN '{name}'" for name, ids in groups.items())
    return f"CASE {' '.join(cases)} END"


def register_units(db: duckdb.DuckDBPyConnection) -> None:
    """Create the view ``unit_concepts``: a ``concept_id``, and its ``unit``."""
    rows = [(number, unit) for unit, numbers in _UNITS.items() for number in numbers]
    db.register("unit_concepts", pd.DataFrame(rows, columns=["concept_id", "unit"]))
