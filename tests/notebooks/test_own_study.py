"""The whole study on a user's folder, into which telltale text has been planted."""

import hashlib
import json
import pickle

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from ehrprep.sources.simulator import Simulation, write_tables
from ehrstudy.report import disclosure, results
from ehrstudy.study.book import chapters
from tests.faults.test_figures import CHECKS

IDENTIFIER, FOLDER, RARE_GROUP = "MRN-PLANTED", "planted-export", "Planted rare group"
MARKUP_GROUP = "=1+1 <i id=planted>"
SETTINGS = {
    "influence_group": "race",
    "period_basis": "none",  # one year alone has too few deaths to score
    "variables": "hdl,ldl,systolic_bp,heart_rate,lactate",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own") / FOLDER
    write_tables(folder, Simulation(patients=1500, stays=600, prevalence=0.2))
    for path in folder.iterdir():
        table = pd.read_parquet(path)
        table["patient_id"] = IDENTIFIER + table.patient_id.astype(str)
        if path.stem == "patients":
            table["race"] = table.race.astype(object).replace("White", MARKUP_GROUP)
            table.loc[::300, "race"] = RARE_GROUP
        table.to_parquet(path)
    return folder


def content(folder):
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def run(data, python, root):
    before = [content(data), {p: p.stat().st_mtime_ns for p in (root / "notebooks").glob("*.*")}]
    settings = [part for pair in (SETTINGS | {"data": data}).items() for part in ("-p", *pair)]
    (plotted := data.parent / "plotted").mkdir()
    out = data.parent / "run"
    done = python("ehrstudy", "run", "quick", *settings, "--out", out, PLOTTED=plotted)
    assert done.returncode == 0, done.stderr
    assert before == [content(data), {p: p.stat().st_mtime_ns for p in before[1]}]
    return out


@pytest.mark.parametrize("secret", [IDENTIFIER, FOLDER, RARE_GROUP, "most recent call last"])
def test_planted_text_stays_in_the_private_folder(run, shared_files_with, secret):
    assert not shared_files_with(run, secret)


def test_no_path_of_the_run_is_shared(run, shared_files_with):
    assert not shared_files_with(run, str(run.parent))


def test_every_count_in_the_results_is_rounded(run):
    own = results.read(run / "results.csv").query("dataset == 'own'")
    assert {"concordance", "auroc", "total_epsilon"} <= set(own.metric)
    counts = own[results.COUNTS].stack()
    assert (counts >= disclosure.SMALLEST).all()
    assert (counts % disclosure.STEP == 0).all()


def test_no_figure_gives_away_a_small_count(run):
    shown, drawn = results.read(run / "results.csv").query("dataset == 'own'"), set()
    checks = {start: check for each in CHECKS.values() for start, check in each.items()}
    for path in (run.parent / "plotted").iterdir():
        caption, figure, groups = pickle.loads(path.read_bytes())
        start = next(filter(caption.startswith, checks), None)
        assert start, f"give this figure a check in CHECKS: {caption}"
        for axes in figure.axes:
            checks[start](axes, shown, groups)
        drawn.add(start)
    # These records have no years of care, and no group with 100 deaths.
    # The report and the comparison show their public example, as no question is asked.
    absent = {"Logistic regression for", "The frontier within each group"}
    assert set(checks) - drawn <= {*absent, *CHECKS["report"], *CHECKS["own_question"]}


def test_a_label_from_the_data_stays_text(run):
    pages = [run / "book" / "notebooks" / f"{name}.html" for name in chapters.names()]
    soups = [BeautifulSoup(page.read_bytes(), "html.parser") for page in pages]
    assert any(MARKUP_GROUP in soup.get_text() for soup in soups)
    assert not any(soup.find(id="planted") for soup in soups)
    assert ",=" not in (run / "results.csv").read_text()


def test_a_shared_model_has_a_guarantee_and_predicts(run, data, python):
    models = sorted((run / "models").iterdir())
    assert models
    for model in models:
        statement = json.loads((model / "model.json").read_bytes())["model"]["statement"]
        assert statement["epsilon"] < 10
        assert not statement["seeded"]
    done = python("ehrstudy", "predict", models[0], data, "--out", run.parent / "risks.csv")
    assert done.returncode == 0, done.stderr
    risks = pd.read_csv(run.parent / "risks.csv")
    assert risks.patient_id.str.startswith(IDENTIFIER).all()
    assert risks.risk.count() > 1500
    assert (risks.risk.between(0, 1) | risks.note.str.startswith("Not scored")).all()


def test_check_accepts_the_folder_and_refuses_an_empty_one(data, tmp_path, python):
    good, bad = (python("ehrstudy", "check", folder, "--json") for folder in (data, tmp_path))
    assert (good.returncode, bad.returncode) == (0, 1)
    assert json.loads(good.stdout)["patients"] == 2100
    assert json.loads(bad.stdout)["problems"]
