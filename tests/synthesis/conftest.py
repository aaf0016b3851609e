"""An invented cohort with a known structure, and ways to copy it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from ehrstudy import Cohort
from ehrstudy.cli.synthesize import synthesize as command
from ehrstudy.synthesis import family, outcomes, synthesize


@pytest.fixture(scope="session")
def invented():
    """Age and ward B raise the hazard; late years are censored sooner; the old lack albumin."""

    def invent(count, seed=0):
        rng = np.random.default_rng(seed)
        age, year = rng.normal(size=count), rng.integers(0, 10, count)
        ward = np.where(age + rng.normal(size=count) > 0.8, "C", rng.choice(["A", "B"], count))
        times = [
            rng.exponential(2000 / np.exp(0.6 * age + 0.7 * (ward == "B"))),
            rng.exponential(6000 / np.exp(-0.5 * age)),
            (10 - year + rng.random(count)) * 300,
        ]
        albumin = (4 - 0.3 * age + 0.4 * rng.normal(size=count)).round(1)
        columns = {
            "mrn": [f"P{number}" for number in range(count)],
            "age": (60 + 10 * age).round().astype(int),
            "albumin": np.where(rng.random(count) < 0.1 + 0.2 * (age > 0), np.nan, albumin),
            "ward": pd.Series(ward).map({"A": "Acute", "B": "ICU-b", "C": "Care home"}),
            "smoker": rng.random(count) < 0.3,
            "year": 2000 + year,
            "days": np.ceil(np.min(times, axis=0)).astype(int),
            "status": np.array(["Relapse", "Died", "Alive"])[np.argmin(times, axis=0)],
        }
        return pd.DataFrame(columns)

    return invent


@pytest.fixture(scope="session")
def question():
    return dict(time="days", event="status", outcome="relapse", competing="died", id="mrn")


@pytest.fixture(scope="session")
def seeded():
    """Copy a table as if it were public, so that the noise is the same at each run."""

    def copy(table, epsilon=1, rows=None, **question):
        cohort = replace(Cohort.from_table(table, **question), public=True)
        return synthesize(cohort, epsilon, rows)

    return copy


@pytest.fixture
def hasty(monkeypatch):
    """Few steps in the fits that follow the noise, for the tests that do not judge accuracy."""
    monkeypatch.setattr(family, "_STEPS", 3)
    monkeypatch.setattr(outcomes, "_STEPS", 3)


@pytest.fixture(scope="session")
def run():
    def invoke(*arguments, **options):
        flags = [part for name, value in options.items() for part in (f"--{name}", value)]
        return CliRunner().invoke(command, list(map(str, [*arguments, *flags])))

    return invoke
