import numpy as np
import pytest

from ehrstudy import Cox
from tests.tables.conftest import asked, command, invented

__all__ = ["asked", "command", "invented"]


@pytest.fixture(scope="session")
def site(invented):
    """New patients, with columns that the model does not read."""

    def draw(size, seed=1):
        (table, risk), rng = invented(size, seed), np.random.default_rng([seed, 1])
        wards = ["East", "<i>West</i>", "Unbroken_name_of_a_ward_that_goes_on_and_on_and_on"]
        return table.assign(
            ward=rng.choice(wards, size),
            points=(table.marker / 4 + rng.normal(0, 3, size)).round(),
            truth=risk,
        )

    return draw


@pytest.fixture(scope="session")
def model(invented, asked):
    return Cox().fit(invented(8000)[0], **asked, horizons=[365])


@pytest.fixture(scope="session")
def saved(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    model.save(folder)
    return folder


@pytest.fixture(scope="session")
def run(saved, command, tmp_path_factory):
    """Evaluate the saved model on a table, and give the report's folder."""

    def evaluate(table, *flags, out=None):
        folder = tmp_path_factory.mktemp("site")
        table.to_csv(folder / "site.csv", index=False)
        out = out or folder / "report"
        command(
            "evaluate", saved, folder / "site.csv", "--out", out, "-p", "resamples", 200, *flags
        )
        return out

    return evaluate


@pytest.fixture(scope="session")
def reports(site, run):
    """An exact report with every section, a private one, and one of very few patients."""
    flags = ["--groups", "ward,stage", "--thresholds", "0.2,0.35"]
    many = site(1500)
    many.loc[:99, "points"] = np.nan
    return {
        "exact": run(many, *flags, "--compare", "points,truth"),
        "private": run(site(6000), *flags, "--epsilon", 3),
        "small": run(site(100), *flags),
    }
