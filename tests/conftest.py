"""Settings and fixtures that tests in several folders share."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from ehrstudy.privacy import budget

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
_LEDGERS = tempfile.TemporaryDirectory(prefix="ehrstudy-")  # for the fixtures of a whole session
os.environ[budget.FOLDER] = _LEDGERS.name
_STARTUP = str(Path(__file__).with_name("startup"))  # for the processes that tests start
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")]))


@pytest.fixture(scope="module", autouse=True)
def ledgers(tmp_path_factory):
    """The default ledgers are a module's own, and never those of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(budget.FOLDER, str(folder := tmp_path_factory.mktemp("ledgers")))
        yield folder


def pytest_runtest_setup():
    """Seed the keys of the private fits in a test's wider fixtures, which are set up first."""
    secrets.token_bytes = np.random.default_rng(1).bytes


@pytest.fixture(autouse=True)
def repeatable_noise(monkeypatch):
    """Each private fit gets its own key from a fixed series, so that no test fails by chance."""
    monkeypatch.setattr("secrets.token_bytes", np.random.default_rng(0).bytes)


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if (path := next(filter(None, map(shutil.which, names)), None)) is None:
        pytest.skip("Chromium is not installed, so no page was opened")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def format_1(root, tmp_path_factory):
    """The models that 0.1.0 saved. Their weights are kept as text, and packed here as it did."""
    models = shutil.copytree(
        root / "tests/saved/format1/models", tmp_path_factory.mktemp("v") / "1"
    )
    for text in models.glob("*/weights.json"):
        weights = {name: np.float32(each) for name, each in json.loads(text.read_text()).items()}
        np.savez_compressed(text.with_suffix(".npz"), **weights)
        text.unlink()
    return models


@pytest.fixture(scope="session")
def python():
    """Run `python -m MODULE ...` to its end, with extra environment variables as keywords."""

    def run(*arguments, cwd=None, **variables):
        command = [sys.executable, "-m", *map(str, arguments)]
        variables = {"NOISE_SEED": secrets.token_hex(16)} | variables
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)

    return run
