"""Models and a ledger that commit 4ee4936 saved open unchanged, and give what they gave."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ehrstudy import Budget, load, read, saved
from ehrstudy.errors import StudyError

STORED = Path(__file__).with_name("format2")
NAMES = sorted(path.name for path in (STORED / "models").iterdir())


@pytest.fixture(scope="module")
def patients():
    records = {name: read(STORED / name) for name in ("clinic", "icu")}
    return records | {"table": STORED / "table.csv"}


def risks(model, data):
    return saved.predict(model, data).set_index("patient_id").filter(like="risk").stack()


@pytest.mark.parametrize("name", NAMES)
def test_a_model_gives_the_risks_that_it_gave(name, patients, tmp_path):
    expected = pd.read_csv(STORED / "risks.csv", index_col=["model", "patient_id", "column"])
    expected, data = expected.risk[name], patients[name.partition("-")[0]]
    model = load(STORED / "models" / name)
    found = risks(model, data)
    assert list(found.index) == list(expected.index)
    np.testing.assert_allclose(found, expected, rtol=1e-3 if "paper" in name else 1e-4)
    assert (model.statement is not None) == name.endswith("private")

    model.save(tmp_path / "again")
    again = load(tmp_path / "again")
    assert again.statement == model.statement
    pd.testing.assert_series_equal(risks(again, data), found)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_has_a_summary_and_can_be_updated(name, patients, tmp_path, monkeypatch):
    monkeypatch.setattr("ehrstudy.estimator.updating.MIN_EVENTS", 0)  # few patients are stored
    model, data = load(STORED / "models" / name), patients[name.partition("-")[0]]
    ratios = model.summary().table.ratio
    assert np.isfinite(ratios).all() and ratios.nunique() > 1
    model.sketch_ = None  # the stored patients stand in for new ones
    model.update(data, epsilon=50 if model.private else None).save(tmp_path / "updated")
    before, after = risks(model, data), risks(load(tmp_path / "updated"), data)
    assert after.between(0, 1).all() and not np.allclose(before, after, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("table-dsa", ["settings"]),
        ("table-dsa", ["model"]),
        ("table-dsa", ["model", "config"]),
        ("table-dsa-paper", ["settings", "config"]),
        ("table-dsa", ["model", "columns", 0]),
        ("table-dsa", ["model", "question"]),
        ("table-lr-private", ["model", "recipe"]),
        ("table-lr-private", ["model", "statement", "charges", 0]),
    ],
)
def test_a_setting_that_this_release_does_not_know_is_refused(name, place, tmp_path):
    folder = shutil.copytree(STORED / "models" / name, tmp_path / "model")
    document = part = json.loads((folder / "model.json").read_text())
    for key in place:
        part = part[key]
    part["renamed"] = 1
    del document["checksum"]
    text = json.dumps([document, (folder / "privacy.md").read_text("utf-8")]).encode()
    checksum = hashlib.sha256(text + (folder / "weights.npz").read_bytes()).hexdigest()
    (folder / "model.json").write_text(json.dumps(document | {"checksum": checksum}))
    with pytest.raises(StudyError, match=r"does not know: .*renamed"):
        load(folder)


def test_a_ledger_has_the_total_that_it_had(tmp_path):
    budget = Budget(shutil.copy(STORED / "ledger.json", tmp_path))
    kinds = [entry.what for entry in budget.entries().values()]
    assert kinds == ["fit of dsa", "fit of lr", "fit of lr", "evaluation"]
    assert budget.spent().epsilon == pytest.approx(5.7925153)
    assert budget.spent().delta == pytest.approx(1.13e-5)
