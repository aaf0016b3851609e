"""check, fit, predict, evaluate and run on one file, and what they say of a bad one."""

import json
import pickle
import re
import stat

import numpy as np
import pandas as pd
import pytest

from ehrprep.sources.downloads import data_folder
from ehrstudy import Budget, load, plots
from tests.faults.test_figures import CHECKS

ASKED = ["--time", "days", "--event", "status", "--outcome", "relapse", "--competing", "death"]


@pytest.fixture(scope="module")
def table(invented):
    table = invented(900)[0].round(2)
    table["site"] = np.where(
        table.index < 4, "Secret Clinic", np.where(table.index % 2, "=A1", "<b>")
    )
    return table.assign(patient_id=[f"{number:05}" for number in table.index[::-1]])


@pytest.fixture(scope="module")
def fitted(table, command, tmp_path_factory):
    root = tmp_path_factory.mktemp("fitted")
    table.to_csv(root / "cohort.csv", index=False)
    command(
        "fit",
        root / "cohort.csv",
        *ASKED,
        "--horizons",
        "365,30",
        "--model",
        "cox",
        "--out",
        root / "m",
    )
    return root / "m", root / "cohort.csv"


def test_check_counts_the_cohort(table, fitted, command):
    found = json.loads(command("check", fitted[1], *ASKED, "--horizons", 365, "--json"))["cohort"]
    events = ((table.status == "relapse") & (table.days <= 365)).sum()
    assert (found["patients"], found["rows"], found["events"]) == (900, 900, events)


def test_flags_parameters_and_a_file_ask_the_same_question(fitted, command, tmp_path):
    (tmp_path / "q.yml").write_text("time: days\nevent: status\noutcome: [relapse]\n")
    by_file = ["--params", tmp_path / "q.yml", "-p", "competing", "death"]
    assert command("check", fitted[1], *by_file) == command("check", fitted[1], *ASKED)


def test_predict_keeps_rows_in_order_and_needs_no_outcome(table, fitted, command, tmp_path):
    new = table.drop(columns=["days", "status"]).iloc[:, ::-1].replace({"stage": {"I": "0"}})
    new.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    command(
        "predict",
        fitted[0],
        tmp_path / "new.csv",
        "--horizons",
        "90,7.5",
        "--out",
        tmp_path / "r.csv",
    )
    risks = pd.read_csv(tmp_path / "r.csv", dtype={"patient_id": str})
    assert list(risks) == ["patient_id", "risk", "risk_90", "risk_7.5", "note"]
    assert list(risks.patient_id) == list(table.patient_id)
    np.testing.assert_array_equal(
        risks.note.str.contains("level of stage", na=False), new.stage == "0"
    )
    same = table.stage != "I"
    expected = load(fitted[0]).predict_risk(table[4:], [90])[90]
    np.testing.assert_allclose(risks.risk[4:][same[4:]], expected[same[4:]], rtol=1e-5)
    assert stat.S_IMODE(fitted[0].stat().st_mode) == 0o700


@pytest.fixture
def check_figures(tmp_path_factory, monkeypatch):
    """Apply a chapter's checks to what kernels started by this test have plotted."""
    plotted = tmp_path_factory.mktemp("plotted")
    monkeypatch.setenv("PLOTTED", str(plotted))

    def check(chapter, rows):
        drawn = [pickle.loads(path.read_bytes()) for path in plotted.iterdir()]
        assert len(drawn) == len(CHECKS[chapter])
        for caption, figure, _ in drawn:
            for axes in figure.axes:
                CHECKS[chapter][next(filter(caption.startswith, CHECKS[chapter]))](axes, rows, None)

    return check


def test_the_report_is_one_safe_file(fitted, command, tmp_path, monkeypatch):
    figures, as_svg = [], plots.as_svg

    def keep_figure(figure):
        figures.append(figure)
        return as_svg(figure)

    monkeypatch.setattr(plots, "as_svg", keep_figure)
    command("evaluate", *fitted, "--groups", "site", "--out", tmp_path)
    drawn = [
        "risk-groups",
        "calibration",
        "decision-curve",
        "groups",
        "calibration-by-group",
        "effects",
        "importance",
    ]
    files = {"report.html", "results.csv", "report.json", *(f"figure-{it}.svg" for it in drawn)}
    assert {path.name for path in tmp_path.iterdir()} == files
    page, rows = (tmp_path / "report.html").read_text(), pd.read_csv(tmp_path / "results.csv")
    for part in ("fitted to</strong>", "Uno", "Decision curve", "drives", "no privacy guarantee"):
        assert part in page
    for secret in ("Secret", "00007", str(fitted[1].parent), "http"):
        assert secret not in re.sub('base64,[^"]*', "", page) + rows.to_csv()
    assert "<b>" not in page
    for figure, check in zip(figures, CHECKS["report"].values(), strict=True):
        for axes in figure.axes:
            check(axes, rows, None)
    assert rows.patients[rows.metric == "auroc"].iloc[1:].sum() == 900  # the rare level is pooled
    assert set(rows.group) == {"all", "site==A1", "site=<b> or a rarer level"}
    assert (rows[["patients", "events"]].dropna() % 20 == 0).all(axis=None)
    assert (
        rows[rows.setting.isna()].set_index(["group", "metric"]).value["all", "concordance"] > 0.68
    )


def test_evaluate_names_a_cause_and_replaces_nothing(table, fitted, command, tmp_path):
    table.drop(columns="marker").to_csv(tmp_path / "less.csv", index=False)
    said = command(
        "evaluate", fitted[0], tmp_path / "less.csv", "--out", tmp_path / "a", fails=True
    )
    assert "Error: The column marker is missing" in said and not (tmp_path / "a").exists()
    (tmp_path / "results.csv").write_text("mine")
    assert "not a report's" in command("evaluate", *fitted, "--out", tmp_path, fails=True)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_evaluate_does_not_quote_an_unexpected_error(fitted, command, tmp_path, monkeypatch):
    def fail(*_):
        raise KeyError("Secret Clinic")

    monkeypatch.setattr("ehrstudy.evaluation.predictors.table", fail)
    said = command("evaluate", *fitted, "--out", tmp_path / "report", fails=True)
    assert "Error: KeyError" in said and "Secret" not in said
    assert not (tmp_path / "report").exists()


def test_evaluate_loads_nothing_of_the_book(fitted, python, tmp_path):
    done = python("ehrstudy", "evaluate", *fitted, "--out", tmp_path, PYTHONPROFILEIMPORTTIME=1)
    assert done.returncode == 0 and "ehrstudy.report.validation" in done.stderr
    assert not re.search(r"papermill|jupyter_client|ehrstudy\.study\.(runner|chapter)", done.stderr)


BAD = {
    "days is missing. Did you mean dayz": lambda t: t.rename(columns={"days": "dayz"}),
    "days is negative in line 5": lambda t: t.assign(days=t.days.mask(t.index == 3, -1)),
    "no events": lambda t: t.replace("relapse", "alive"),
    "horizon 365 is past": lambda t: t.assign(days=t.days / 365),
    "record is an identifier": lambda t: t.assign(record=t.index + 10**6),
    "letter is an identifier": lambda t: t.assign(letter="for " + t.patient_id),
    "salvage gives the outcome away": lambda t: t.assign(salvage=t.status == "relapse"),
    "site_of_relapse gives the outcome away": lambda t: t.assign(
        site_of_relapse=t.stage.where(t.status == "relapse")
    ),
    "seen is a date": lambda t: t.assign(seen=pd.to_datetime(t.index, unit="D")),
    "early gives the outcome away": lambda t: t.assign(
        early=(t.status == "relapse") & (t.days < 365)
    ),
    "copy gives the time": lambda t: t.assign(copy=t.days.where(t.index % 3 == 0)),
    "days is zero": lambda t: t.assign(days=0),
    "months gives the time of the outcome away": lambda t: t.assign(months=t.days // 30),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_table_is_refused_by_column_and_cause(table, command, tmp_path, cause):
    BAD[cause](table).to_csv(tmp_path / "bad.csv", index=False)
    asked = [tmp_path / "bad.csv", *ASKED, "--horizons", 365]
    assert cause in command("fit", *asked, "--out", tmp_path / "m", fails=True)
    assert cause in command("check", *asked, fails=True)
    assert [path.name for path in tmp_path.iterdir()] == ["bad.csv"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (ASKED[:4], "status in the column status is not understood"),
        ([*ASKED, "--epsilon", 1, "--model", "cox"], "cox has no private fit"),
        ([*ASKED, "--index", "discharge"], "index is for a folder"),
        ([*ASKED, "--epsilon", ""], "epsilon: Input should be a valid number"),
        ([*ASKED, "--ignore", "site,BMI [kg]: #2"], "BMI [kg]: #2 is missing"),
        ([], "Name the table's outcome"),
    ],
)
def test_a_bad_request_is_refused(fitted, command, tmp_path, flags, cause):
    assert cause in command("fit", fitted[1], *flags, "--out", tmp_path / "m", fails=True)
    assert not any(tmp_path.iterdir())


def test_ordinary_columns_are_not_refused(table, command, tmp_path):
    rng = np.random.default_rng(0)
    more = {
        "platelets": 1000 * rng.permutation(900) + 100_000,
        "ward_id": rng.integers(15, size=900),
        "COVID": rng.integers(300, size=900),
        "crp": np.where(table.index % 4, rng.lognormal(3, size=900).round(1), "<5"),
        "age": rng.choice(["<50", ">=50"], 900),
        "pain": rng.choice(["None", "Mild", ""], 900),
    }
    table.assign(**more).to_csv(tmp_path / "more.csv", index=False)
    found = json.loads(command("check", tmp_path / "more.csv", *ASKED, "--json"))["predictors"]
    kinds = {row["predictor"]: row["kind"] for row in found}
    assert [kinds[name] for name in more] == [
        "number",
        "15 levels",
        *["number"] * 2,
        *["2 levels"] * 2,
    ]


def test_a_model_is_never_overwritten(fitted, command):
    before = (fitted[0] / "model.json").read_bytes()
    assert "never overwritten" in command("fit", fitted[1], *ASKED, "--out", fitted[0], fails=True)
    assert (fitted[0] / "model.json").read_bytes() == before


def test_a_run_compares_the_models_on_a_label(table, python, tmp_path, check_figures):
    labelled = table.assign(status=np.where(table.status == "relapse", "Yes", "No"))
    labelled.drop(columns="days").to_csv(tmp_path / "cohort.csv", index=False)
    asked = ["-p", "data", "cohort.csv", "-p", "label", "status", "--no-book"]
    done = python("ehrstudy", "run", "hospital", *asked, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    check_figures("own_question", rows := pd.read_csv(tmp_path / "runs/hospital/results.csv"))
    rows = rows.query("metric == 'auroc'")
    assert list(rows.model) == ["spline", "boosting", "lr"] and rows.value.min() > 0.65
    assert not Budget(data=tmp_path / "cohort.csv").ledger.exists()


def test_a_run_compares_a_private_model_if_it_is_given_an_epsilon(table, python, tmp_path):
    labelled = table.assign(status=table.status == "relapse").drop(columns="days")
    labelled.to_csv(tmp_path / "cohort.csv", index=False)
    asked = ["-p", "data", "cohort.csv", "-p", "label", "status", "-p", "epsilon", 2, "--no-book"]
    done = python("ehrstudy", "run", "hospital", *asked, cwd=tmp_path)
    assert "started a new ledger" in done.stderr
    rows = pd.read_csv(tmp_path / "runs/hospital/results.csv").query("metric == 'auroc'")
    assert list(rows.setting) == ["none", "none", "none", "eps2"]
    assert len(Budget(data=tmp_path / "cohort.csv").entries()) == 3


COHORTS = ["dialysis", "framingham", "gbsg2", "nwtco", "prostatesurvival", "rhc", "rott2", "trace"]


@pytest.mark.open_data
@pytest.mark.parametrize("name", COHORTS)
def test_a_public_cohort_needs_no_preparation(name, command, tmp_path):
    from ehrstudy import evaluate

    if not (path := data_folder() / "cohorts" / f"{name}.csv").exists():
        pytest.skip("needs SurvSet's cohorts in EHRSTUDY_DATA")
    said = command("fit", path, "--time", "time", "--event", "event", "--out", tmp_path / "m")
    said += command("predict", tmp_path / "m", path, "--out", tmp_path / "r.csv")
    cox = ["--time", "time", "--event", "event", "--model", "cox", "--out", tmp_path / "cox"]
    assert "Note" not in said + command("fit", path, *cox)
    assert pd.read_csv(tmp_path / "r.csv").risk.between(0, 1).all()
    found = evaluate(load(tmp_path / "m"), path, resamples=0)
    assert found.score("concordance").value > 0.67
    assert found.score("expected_over_observed").value == pytest.approx(1, abs=0.1)


@pytest.mark.open_data
def test_the_diabetes_stays_need_no_preparation(command, tmp_path):
    if not (path := data_folder() / "diabetes130.csv.gz").exists():
        pytest.skip("needs diabetes130.csv.gz in EHRSTUDY_DATA")
    asked = ["--label", "readmitted", "--outcome", "<30", "--id", "patient_nbr"]
    said = command("fit", path, *asked, "--ignore", "encounter_id", "--out", tmp_path / "m")
    assert "<30 is the event; no or >30 means no event" in said
    command("predict", tmp_path / "m", path, "--out", tmp_path / "r.csv")
    assert pd.read_csv(tmp_path / "r.csv").risk.between(0, 1).sum() == 101_766
    command("evaluate", tmp_path / "m", path, "--out", tmp_path / "report")
    rows = pd.read_csv(tmp_path / "report" / "results.csv").set_index("metric")
    assert rows.value["auroc"] > 0.63


def test_the_private_chapter_runs_on_a_table(table, python, tmp_path):
    table.to_csv(tmp_path / "cohort.csv", index=False)
    asked = ["-p", "data", "cohort.csv", "-p", "label", "status", "-p", "outcome", "relapse"]
    more = ["-p", "ignore", "days", "-p", "epsilons", "1", "--only", "private_models", "--no-book"]
    done = python("ehrstudy", "run", "quick", *asked, *more, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    model = load(tmp_path / "runs/quick/models/own-outcome")
    assert model.statement.guarantees and "secret clinic" not in str(model.columns_)
    rows = pd.read_csv(tmp_path / "runs/quick/results.csv").query("metric == 'auroc'")
    assert rows.set_index(["setting", "group"]).value["baseline", "all"] > 0.6
