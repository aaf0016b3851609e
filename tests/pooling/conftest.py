import math

import pytest
from click.testing import CliRunner

from ehrstudy.cli.pool import pool
from ehrstudy.report import results
from ehrstudy.report.identity import Identity

# The value, low and high of three scores at four invented sites.
SCORES = {
    "auroc": [
        (0.7121, 0.6714, 0.7493),
        (0.7843, 0.7571, 0.8101),
        (0.6552, 0.5902, 0.7148),
        (0.7418, 0.7003, 0.7791),
    ],
    "expected_over_observed": [
        (0.8512, 0.7611, 0.9532),
        (1.1034, 1.0212, 1.1951),
        (1.3127, 1.1023, 1.5714),
        (0.9741, 0.8704, 1.0913),
    ],
    "calibration_slope": [
        (0.9121, 0.7413, 1.0832),
        (1.0513, 0.9211, 1.1821),
        (0.6224, 0.3905, 0.8551),
        (0.8817, 0.7102, 1.0544),
    ],
}
IDENTITY = {
    "model": "0123456789abcdef",
    "name": "cox",
    "about": "The model's outcome is death by 365.",
    "horizons": {"365": 365.0, "730": 730.0},
    "competing": True,
}


@pytest.fixture
def site(tmp_path):
    """Write the report of one of the invented sites, with other ``scores`` or ``more`` rows."""

    def write(number, name=None, epsilon=math.inf, scores=(), more=(), events=100, **identity):
        folder = tmp_path / (name or f"site{number}")
        own = {metric: values[number] for metric, values in SCORES.items()} | dict(scores)
        counts = {"model": "cox", "patients": 400 + 200 * number, "events": events}
        rows = [{"metric": "evaluation_epsilon", "value": epsilon}]
        if math.isfinite(epsilon):
            rows.append({"metric": "evaluation_delta", "value": 1e-6})
        for metric, (value, low, high) in own.items():
            rows.append({"metric": metric, "value": value, "low": low, "high": high, **counts})
        table = results.tidy([*rows, *more], chapter="report", dataset="own", epsilon=epsilon)
        results.write(table, folder / "results.csv")
        Identity(**IDENTITY | identity).write(folder)
        return folder

    return write


@pytest.fixture
def run(tmp_path):
    """Run the command, and return what it prints."""

    def run(*folders, out=tmp_path / "pooled", fails=False):
        arguments = [*map(str, folders), "--out", str(out)]
        done = CliRunner().invoke(pool, arguments, catch_exceptions=False)
        assert done.exit_code == int(fails), done.output
        return done.output

    return run
