"""A question of a folder, through every command, and the known answers on open samples."""

import json

import pandas as pd
import pytest

from ehrprep.sources.downloads import data_folder
from ehrprep.sources.simulator import Simulation, write_tables

ASKED = {"index": "icu_admission", "offset": "24h", "outcome": "death", "horizons": "7d"}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asked") / "export"
    write_tables(folder, Simulation(patients=0, stays=700, prevalence=0.25), "csv")
    return folder


def test_a_run_compares_models_on_the_question_and_charges_the_private_ones(export, python):
    settings = ASKED | {"data": export, "folds": 2, "groups": "sex", "compare_private": "lr,dsa"}
    given = [part for pair in settings.items() for part in ("-p", *pair)]
    done = python("ehrstudy", "run", "quick", *given, "--no-book", "--out", export.parent / "run")
    assert done.returncode == 0, done.stderr
    rows = pd.read_csv(export.parent / "run" / "results.csv")
    assert set(rows.chapter) == {"own_question", "run"}
    assert rows.value[rows.metric == "private_fits"].item() == 4
    scores = rows.query("metric == 'auroc' and group == 'all'")
    assert len(scores) == 7 and scores.value[scores.setting == "none"].min() > 0.6


def test_a_model_of_a_label_file_needs_one_to_be_evaluated(export, command, tmp_path):
    stays = pd.read_csv(export / "stays.csv")
    dead = pd.read_csv(export / "patients.csv").dropna(subset="death_date").patient_id
    labels = {"subject_id": stays.patient_id, "boolean_value": stays.patient_id.isin(dead)}
    labels["prediction_time"] = pd.to_datetime(stays.start) + pd.Timedelta(hours=24)
    pd.DataFrame(labels).to_csv(file := tmp_path / "labels.csv", index=False)
    command("fit", export, "--label-file", file, "--out", model := tmp_path / "model")
    assert str(tmp_path) not in (model / "model.json").read_text()
    asked = ["evaluate", model, export, "--out", tmp_path / "report"]
    assert "label_file" in command(*asked, fails=True)
    command(*asked, "--label-file", file)
    rows = pd.read_csv(tmp_path / "report" / "results.csv").set_index("metric")
    assert rows.value["auroc"] > 0.72
    strangers = pd.read_csv(file).assign(subject_id="a stranger")
    pd.concat([pd.read_csv(file), strangers, strangers]).to_csv(file, index=False)
    assert "Most subject_id" in command(*asked, "--label-file", file, fails=True)


@pytest.mark.open_data
@pytest.mark.parametrize("name", ["mimiciv-demo", "mimiciv-demo-meds"])
def test_no_discharge_of_mimic_is_lost_to_follow_up(name, command):
    from ehrstudy import Task, read

    if not (path := data_folder() / name).exists():
        pytest.skip(f"needs {name} in EHRSTUDY_DATA")
    asked = {"index": "discharge", "which": "every", "outcome": "admission", "horizons": "30d"}
    found = json.loads(command("check", path, "--json", *(f"--{k}={v}" for k, v in asked.items())))
    assert (found["cohort"]["patients"], found["cohort"]["rows"]) == (95, 260)
    cohort = Task(**asked).cohort(read(path))
    assert (cohort.event | cohort.died | (cohort.duration > cohort.horizons["30d"])).all()
