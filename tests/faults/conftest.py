"""Invented patients whose hazards are known, as plain tables."""

import itertools

import numpy as np
import pandas as pd
import pytest

from ehrprep.formats import folder
from ehrprep.sources.options import Options

YEAR, START = 365.25, pd.Timestamp("2005-01-01")


def dates(days):
    return (START + pd.to_timedelta(np.floor(days), "D")).strftime("%Y-%m-%d")


@pytest.fixture(scope="session")
def invent():
    """Patients who enter over four years, visit at random, and leave; the records end in 2020.

    Pressure, the marker and age raise the hazards of death and of infarction, which are otherwise
    constant. Every death is on record, even after leaving. The patients' table comes with
    ``hazard`` and ``coronary``, the truth, which `as_records` leaves out.
    """

    def draw(size, death=0.02, leave=0.15, visits=2, marker="hdl", seed=0):
        rng = np.random.default_rng(seed)
        pressure, level, age = rng.standard_normal((3, size))
        relative = np.exp(0.4 * pressure - 0.6 * level + 0.3 * age)
        relative /= relative.mean()
        index, end = np.floor(rng.uniform(0, 4 * YEAR, size)), 15 * YEAR
        died = index + 1 + YEAR * rng.exponential(1 / (death * relative))
        onset = index + 1 + YEAR * rng.exponential(1 / (0.02 * relative))
        left = index + 1 + YEAR * rng.exponential(np.exp(0.3 * age) / leave)
        contact = np.minimum(np.minimum(died, left), end)
        ids = np.array([f"p{n:06}" for n in range(size)])
        patients = pd.DataFrame(
            {
                "patient_id": ids,
                "birth_date": dates(index - YEAR * (58 + 8 * age.clip(-3, 3))),
                "sex": rng.choice(["F", "M"], size),
                "index_date": dates(index),
                "death_date": dates(np.where(died < end, died, np.nan)),
                "last_contact": dates(contact),
                "hazard": death * relative,
                "coronary": 0.02 * relative,
            }
        )
        who = np.repeat(np.arange(size), rng.poisson(visits * (contact - index) / YEAR))
        day = np.r_[index, rng.uniform(index[who], contact[who])]
        who = np.r_[np.arange(size), who]
        visit = pd.DataFrame({"patient_id": ids[who], "time": dates(day)})
        ill = np.flatnonzero(onset <= contact)
        parts = [
            visit.assign(kind="vital", code="systolic_bp", value=(128 + 17 * pressure[who])),
            visit.assign(kind="lab", code=marker, value=50 * np.exp(0.3 * level[who])),
            visit.sample(frac=0.1, random_state=0).assign(kind="diagnosis", code="I10"),
            pd.DataFrame({"patient_id": ids[ill], "time": dates(onset[ill])}).assign(
                kind="diagnosis", code="I21.4"
            ),
        ]
        return patients, pd.concat(parts, ignore_index=True).round(1)

    return draw


@pytest.fixture(scope="session")
def as_folder(tmp_path_factory):
    """Write tables, given by name or as patients and then events, into a new folder."""
    numbers = itertools.count()

    def write(patients, events, **tables):
        path = tmp_path_factory.mktemp(f"tables{next(numbers)}")
        patients = patients.drop(columns=["hazard", "coronary"], errors="ignore")
        for name, table in {"patients": patients, "events": events, **tables}.items():
            table.to_csv(path / f"{name}.csv", index=False)
        return path

    return write


@pytest.fixture(scope="session")
def as_records(as_folder, tmp_path_factory):
    """Read those tables as a user's folder."""

    def read(patients, events, **options):
        options = {"variables": ("systolic_bp", "hdl")} | options
        work = tmp_path_factory.mktemp("work")
        return folder.read(as_folder(patients, events), work, Options(**options))

    return read
