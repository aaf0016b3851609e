"""Models survive a trip to disk, and `predict` scores a folder of records as the library does."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from ehrprep import catalogue, months, presets
from ehrprep.formats import folder
from ehrprep.sources import simulator
from ehrstudy import Classifier, DeepSurvival, saved
from ehrstudy.cli import app
from ehrstudy.errors import StudyError
from ehrstudy.survival.config import DEFAULT

STORED = Path(__file__).with_name("format1")


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """A user's folder of plain tables, and its records."""
    root = tmp_path_factory.mktemp("export")
    simulator.write_tables(root / "data", simulator.Simulation(patients=300, stays=150), "csv")
    return root / "data", folder.read(root / "data", root / "work")


@pytest.fixture(scope="module")
def classifier(export):
    windows = presets.windows(export[1], "mortality")
    return Classifier("lr", 2.0).fit(windows), windows


def predict(model, data, out):
    result = CliRunner().invoke(app, ["predict", str(model), str(data), "--out", str(out)])
    assert result.exit_code == 0, result.output
    return pd.read_csv(out).set_index("patient_id")


def test_a_classifier_scores_every_patient_or_says_why_not(export, classifier, tmp_path):
    model, windows = classifier
    saved.save(model, tmp_path / "model")
    loaded = saved.load(tmp_path / "model")
    assert (loaded.recipe_, loaded.statement) == (model.recipe_, model.statement)
    risks = predict(tmp_path / "model", export[0], tmp_path / "risks.csv")
    assert len(risks) == len(export[1].patients)
    alive = windows.label == 0
    found = risks.risk[windows.patients.patient_id[alive]]
    np.testing.assert_allclose(found, model.predict_proba(windows)[alive, 1], rtol=1e-4)
    assert risks.note[risks.risk.isna()].str.contains("No ICU stay|dead").all()


def test_a_private_folder_is_strict_json_and_names_nobody(export, classifier, tmp_path):
    saved.save(classifier[0], tmp_path / "model")
    text = "".join((tmp_path / "model" / name).read_text() for name in ("model.json", "privacy.md"))
    assert "differentially private for each patient" in text
    assert str(export[0].parent) not in text
    assert not any(name in text for name in export[1].patients.patient_id)
    json.loads((tmp_path / "model" / "model.json").read_text(), parse_constant=pytest.fail)


def test_a_survival_model_keeps_its_local_codes(export, tmp_path):
    rows = months.monthly_rows(export[1])
    assert not rows.codes.declared.all()
    config = DEFAULT.but(latents=4, steps=20)
    model = DeepSurvival(config).fit(rows)
    saved.save(model, tmp_path / "model")
    assert "no privacy guarantee" in (tmp_path / "model" / "privacy.md").read_text()
    risks = predict(tmp_path / "model", export[0], tmp_path / "risks.csv")
    latest = months.latest_rows(export[1], model.variables_, model.codes_)
    found = risks.loc[latest.patients.patient_id, ["risk", "risk_1y", "risk_3y", "risk_10y"]]
    scored = found.risk.notna().to_numpy()
    assert scored.sum() > 200
    np.testing.assert_allclose(found[scored], model.predict_risk(latest)[scored], rtol=1e-4)


@pytest.mark.parametrize("name", sorted(path.name for path in (STORED / "models").iterdir()))
def test_a_model_of_format_1_gives_the_risks_that_it_gave(name, tmp_path, format_1):
    """Release 0.1.0 fitted these models to simulated patients, and wrote these risks."""
    records = STORED / name.partition("-")[0]
    found = predict(format_1 / name, records, tmp_path / "risks.csv")
    expected = pd.read_csv(STORED / "risks" / f"{name}.csv", index_col="patient_id")
    found = found[list(expected)]
    scored = found.risk.notna()
    assert scored.sum() >= 2
    assert found.note[~scored].astype(str).str.contains("dead|has had the outcome").all()
    np.testing.assert_allclose(found.iloc[:, :-1][scored], expected.iloc[:, :-1][scored], 1e-3)

    model = saved.load(format_1 / name)
    saved.save(model, tmp_path / "again")
    assert saved.load(tmp_path / "again").statement == model.statement
    assert (model.statement is not None) == name.endswith("private")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format_version=99), "Upgrade"),
        (lambda d: d.pop("kind"), "damaged"),
        (lambda d: d.update(format_version=1), "damaged"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(classifier, tmp_path, change, message):
    saved.save(classifier[0], tmp_path / "model")
    file = tmp_path / "model" / "model.json"
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))
    with pytest.raises(StudyError, match=message):
        saved.load(file.parent)


def test_a_model_of_another_catalogue_is_refused(classifier, tmp_path, monkeypatch):
    saved.save(classifier[0], tmp_path / "model")
    edited = catalogue.table().copy()
    edited.loc["heart_rate", "centre"] = 1
    monkeypatch.setattr(catalogue, "table", lambda: edited)
    with pytest.raises(StudyError, match="scaling of heart_rate"):
        saved.load(tmp_path / "model")


def test_pickled_weights_are_not_run(tmp_path, format_1):
    shutil.copytree(format_1 / "clinic-lr", tmp_path / "model")
    np.savez(tmp_path / "model" / "weights.npz", output=np.array([{}], object))
    with pytest.raises(StudyError, match="damaged"):
        saved.load(tmp_path / "model")


def test_predict_spares_its_inputs(export, tmp_path):
    with pytest.raises(StudyError, match="outside"):
        saved.predict_file(tmp_path, export[0], export[0] / "patients.csv")
    with pytest.raises(StudyError, match="not a saved model"):
        saved.predict_file(tmp_path / "absent", export[0], tmp_path / "risks.csv")
