"""The committed notebooks and results, against a fresh execution."""

import pandas as pd
import pytest
import yaml

from ehrstudy.book_files import PUBLISHED_RESULTS, SOURCE
from ehrstudy.report import results
from ehrstudy.study.book import chapters

INSTALLED_DATA = ["own_records", "report", *chapters.SUMMARIES]
OPEN_DATA = [
    pytest.param(name, marks=pytest.mark.open_data) for name in ("preprocessing", "influence")
]
HEADLINES = yaml.safe_load((SOURCE / "params" / "headline.yml").read_text())


@pytest.mark.parametrize("name", INSTALLED_DATA + OPEN_DATA)
def test_nbval_accepts_the_notebook(name, python, root):
    nbval = ["pytest", "--nbval", "--nbval-current-env", "-p", "no:cacheprovider"]
    done = python(*nbval, f"notebooks/{name}.ipynb", cwd=root)
    assert done.returncode == 0, done.stdout


def selected(table, pattern):
    return table[(table[list(pattern)] == pd.Series(pattern).astype(str)).all(axis=1)]


@pytest.mark.open_data
@pytest.mark.parametrize("headline", HEADLINES, ids=lambda headline: headline["chapter"])
def test_headline_rows_are_refitted(headline, python, tmp_path):
    parameters, name = tmp_path / "parameters.yml", headline["chapter"]
    parameters.write_text(yaml.safe_dump(headline.get("parameters", {})))
    done = python("ehrstudy", "run", parameters, "--only", name, "--no-book", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    tables = [results.read(path) for path in (tmp_path / "results.csv", PUBLISHED_RESULTS)]
    for pattern in headline["rows"]:
        found, stored = (selected(table, pattern | {"chapter": name}) for table in tables)
        assert len(stored), f"no published row matches {pattern}"
        assert not results.differences(found, stored)
