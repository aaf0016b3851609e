"""Under nbval, a chapter starts from an empty cache and checks its results when it closes."""

import os
import tempfile
from pathlib import Path

import pytest


def pytest_configure(config: pytest.Config) -> None:
    folder = tempfile.TemporaryDirectory(prefix="ehrstudy-")
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("EHRSTUDY_RUN", folder.name)
    os.environ["EHRSTUDY_LEDGERS"] = folder.name
    os.environ["EHRSTUDY_EXPECTED"] = str(Path(__file__).with_name("results.csv"))
