"""Small records to test on."""

import numpy as np
import pandas as pd
import pytest

from ehrprep import catalogue, sources
from ehrprep.catalogue.standardise import standardise
from ehrprep.records import YEAR, Records, database

RAW = ["patient", "time", "kind", "code", "value", "unit", "system"]


@pytest.fixture(scope="session")
def standardised():
    """Standardise tuples of (patient, time, kind, code[, value, unit, system])."""

    def run(events, **options):
        connection = database()
        rows = [(*event, *[None] * (len(RAW) - len(event))) for event in events]
        connection.register("raw", pd.DataFrame(rows, columns=RAW))
        return standardise(connection, "FROM raw", ["spellings"], **options)

    return run


@pytest.fixture(scope="session")
def make_records(standardised):
    """Records of men born 50 years before day 0, with any patient columns as keywords."""

    def make(size, events, stays=None, interventions=None, **columns):
        ids = [f"p{number}" for number in range(size)]
        patients = pd.DataFrame({"patient_id": ids, "sex": "M", "birth": -50 * YEAR} | columns)
        spans = [
            None if rows is None else pd.DataFrame(rows, columns=["patient", "start", "end"])
            for rows in (stays, interventions)
        ]
        coded = catalogue.of_kind(catalogue.names(), catalogue.CODED)
        declared = ("hdl", "heart_rate", "glucose", *coded)
        return Records("own", patients, standardised(events).events, declared, *spans)

    return make


@pytest.fixture(scope="session")
def clinic():
    return sources.load("simulated", patients=150, stays=0, seed=1)


@pytest.fixture(scope="session")
def icu():
    return sources.load("simulated", patients=0, stays=40, seed=1, prevalence=0.3)


@pytest.fixture(scope="session")
def typical():
    """A variable's scaled value, from the catalogue's formula written out."""

    def scale(name, value, icu=False):
        if name not in catalogue.table().index:
            return np.arcsinh(value)
        entry = catalogue.table().loc[name]
        in_icu = icu and not np.isnan(entry.icu_centre)
        centre, spread = entry[["icu_centre", "icu_spread"] if in_icu else ["centre", "spread"]]
        if entry.log == 1:
            return np.log((value + centre / 20) / (centre + centre / 20)) / spread
        return (value - centre) / spread

    return scale
