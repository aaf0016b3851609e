import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from ehrstudy.cli import app


@pytest.fixture(scope="session")
def invented():
    """Simulated patients with two causes of constant hazard, and the true risk of the first."""

    def draw(size, seed=0, horizon=365):
        rng = np.random.default_rng(seed)
        marker, stage = rng.normal(size=size), rng.choice(["I", "II", "III"], size)
        own = np.exp(0.8 * marker + 0.7 * (stage == "III")) / 1500
        rival = np.exp(-0.3 * marker) / 3000
        times = rng.exponential([1 / own, 1 / rival, np.full(size, 1200)])
        table = pd.DataFrame(
            {
                "days": times.min(axis=0),
                "status": np.array(["relapse", "death", "alive"])[times.argmin(axis=0)],
                "marker": 40 + 9 * marker,
                "stage": stage,
                "noise": np.where(rng.random(size) < 0.3, np.nan, rng.lognormal(size=size)),
            }
        )
        return table, own / (own + rival) * -np.expm1(-(own + rival) * horizon)

    return draw


@pytest.fixture(scope="session")
def asked():
    return {"time": "days", "event": "status", "outcome": "relapse", "competing": "death"}


@pytest.fixture(scope="session")
def command():
    def run(*arguments, fails=False):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert (done.exit_code != 0) == fails, done.output
        return done.output

    return run
