"""Each export gives the risks of `predict`, in the program that it was written for."""

import os
import shutil
import sqlite3
import subprocess

import duckdb
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from ehrprep.cohorts.buckets import is_unnamed
from ehrstudy import Boosting, Classifier, Cox, DataError, SplineHazard, load
from ehrstudy.cli import app
from tests.export.conftest import ALONE, LABEL, MODELS, ODD_LEVEL, ODD_NAME, simulated

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
every_model = pytest.mark.parametrize("name", MODELS)
POSTGRESQL = "EHRSTUDY_TEST_POSTGRESQL"  # the connection string of a scratch database


def exported(model, path):
    model.export(path)
    return path.read_text("utf-8")


def assert_same_risks(risks, model, patients):
    expected = model.predict_risk(patients)
    assert expected.to_numpy().std() > 0.02
    names = [f"risk_{name}" for name in model.horizons_] or ["risk"]
    np.testing.assert_allclose(risks[names].astype(float), expected, atol=1e-5, rtol=0)
    np.testing.assert_allclose(risks.risk.astype(float), expected.iloc[:, 0], atol=1e-5, rtol=0)


def in_sqlite(query, patients):
    with sqlite3.connect(":memory:") as database:
        patients.to_sql("patients", database, index=False)
        return pd.read_sql(query, database)


def test_the_models_have_every_kind_of_column(fitted):
    exact, private = (
        {it.name: it for it in fitted(name).columns_} for name in ("lr", "private lr")
    )
    assert exact["diag"].diagnoses and private["diag"].diagnoses
    assert exact["ward_id"].numbered and exact["ejection"].unit == "%"
    assert 999 in exact["age"].missing_codes
    assert any(map(is_unnamed, private["clinic"].levels))


@every_model
def test_sql_gives_the_same_risks(name, fitted, patients, tmp_path):
    model = fitted(name)
    query = exported(model, tmp_path / "model.sql")
    assert_same_risks(in_sqlite(query, patients), model, patients)
    as_imported = patients.astype(object).where(patients.notna(), "").astype(str)
    assert_same_risks(in_sqlite(query, as_imported), model, patients)
    database = duckdb.connect()
    database.register("patients", patients)
    assert_same_risks(database.execute(query).df(), model, patients)


def test_sql_gives_no_risk_for_a_row_that_it_cannot_read(fitted, patients, tmp_path):
    query = exported(fitted("private lr"), tmp_path / "model.sql")
    table = patients[10:13].assign(age=["60", "60,5", "60"], clinic=["a", "a", "诊所"])
    assert in_sqlite(query, table).risk.isna().tolist() == [False, True, True]
    with pytest.raises(Exception, match=r"no such column: patients\.age"):
        in_sqlite(query, patients.drop(columns="age"))


@every_model
def test_the_calculator_gives_the_same_risks(name, fitted, patients, browser, tmp_path):
    model, page = fitted(name), browser.new_page()
    model.export(tmp_path / "model.html")
    page.goto((tmp_path / "model.html").as_uri())
    rows = patients.astype(object).where(patients.notna(), None).to_dict("records")
    risks = page.evaluate("(rows) => rows.map(predictRisk)", rows)
    assert_same_risks(pd.DataFrame(risks), model, patients)
    page.close()


def test_the_calculator_works_by_hand_on_a_phone(fitted, browser, tmp_path):
    model, requests = fitted("cox, competing"), []
    model.export(tmp_path / "model.html")
    page = browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "model.html").as_uri())
    assert page.inner_text("#risk") == "–"

    typed = {"age": "71", "ejection": "35", "diag": "428.0"}
    for name, cell in typed.items():
        page.fill(f"[name={name}]", cell)
    page.select_option("[name=sex]", "male")
    page.locator("select").last.select_option(ODD_LEVEL)
    row = dict.fromkeys(model.feature_names_in_) | typed | {"sex": "male", ODD_NAME: ODD_LEVEL}
    risk = model.predict_risk(pd.DataFrame([row])).iloc[0, 0]
    assert float(page.get_attribute("#risk", "data-risk")) == pytest.approx(risk, abs=1e-5)
    assert page.inner_text("#risk") == f"{risk:.1%}"

    text = page.inner_text("body")
    for words in ("research tool", "no privacy guarantee", "ejection (%)", "range is 20 to 69"):
        assert words in text
    assert "outside the training range" not in text
    page.fill("[name=age]", "150")
    assert "outside the training range" in page.inner_text("#flag-1")
    page.fill("[name=age]", "7,1")
    assert page.inner_text("#risk") == "–"
    assert page.locator("#planted").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert len(requests) == 1


@every_model
@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_r_gives_the_same_risks(name, fitted, patients, tmp_path):
    fitted(name).export(tmp_path / "model.R")
    patients.to_csv(tmp_path / "patients.csv", index=False)
    code = """source("model.R"); patients <- read.csv("patients.csv", encoding = "UTF-8")
    write.csv(predict_risk(patients), "risks.csv")"""
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    subprocess.run(["Rscript", "-e", code], cwd=tmp_path, env=environment, check=True)
    assert_same_risks(pd.read_csv(tmp_path / "risks.csv"), fitted(name), patients)


@every_model
@pytest.mark.skipif(POSTGRESQL not in os.environ, reason=f"{POSTGRESQL} names no database")
def test_postgresql_gives_the_same_risks(name, fitted, patients, tmp_path):
    fitted(name).export(tmp_path / "model.sql")
    patients.to_csv(tmp_path / "patients.csv", index=False)
    table = pd.io.sql.get_schema(patients, "patients").replace(" REAL", " DOUBLE PRECISION")
    steps = ["-c", table.replace("TABLE", "TEMPORARY TABLE", 1)]
    steps += ["-c", r"\copy patients from patients.csv csv header", "-f", "model.sql"]
    command = ["psql", os.environ[POSTGRESQL], "--quiet", "--csv", "-o", "risks.csv", *steps]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_same_risks(pd.read_csv(tmp_path / "risks.csv"), fitted(name), patients)


def test_the_terms_are_a_table_that_a_spreadsheet_does_not_run(fitted, tmp_path):
    fitted("cox").export(tmp_path / "terms.csv")
    terms = pd.read_csv(tmp_path / "terms.csv", index_col="term")
    assert list(terms.columns[:4]) == ["coefficient", "ratio", "low", "high"]
    assert terms.index.is_unique
    assert {"age", "smoker", "sex", "marker (ng/mL)=(missing)"} <= set(terms.index)
    assert not terms.select_dtypes(object).stack().str.match("[=+@]").any()
    assert "status = relapse within 400" in terms.about.iloc[0]
    assert "no privacy guarantee" in terms.about.iloc[0]


def test_only_a_private_model_is_exported_for_all_to_read(tmp_path):
    table, runner = simulated(3000, 0), CliRunner()
    for name, epsilon in ("exact", None), ("private", 2):
        Classifier("lr", epsilon).fit(table, **LABEL).save(tmp_path / name)
        done = runner.invoke(app, ["export", f"{tmp_path / name}", "--out", f"{tmp_path / name}.R"])
        assert done.exit_code == 0, done.output
    assert not (tmp_path / "exact.R").stat().st_mode & 0o077
    assert (tmp_path / "private.R").stat().st_mode & 0o044
    assert "-differentially private" in (tmp_path / "private.R").read_text()
    assert (
        f"{load(tmp_path / 'private').population_.size:,.0f}"
        in (tmp_path / "private.R").read_text()
    )


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("a.txt", "must end in .csv, .sql"),
        ("model/a.sql", "outside the model"),
        ("kept.csv", "exists"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_lost(out, cause, fitted, tmp_path):
    fitted("cox").save(tmp_path / "model")
    (tmp_path / "kept.csv").write_text("mine")
    done = CliRunner().invoke(app, ["export", f"{tmp_path}/model", "--out", f"{tmp_path}/{out}"])
    assert done.exit_code == 1 and cause in done.output
    assert (tmp_path / "kept.csv").read_text() == "mine"


@pytest.mark.parametrize("suffix", ["csv", "sql"])
def test_a_model_that_is_no_equation_names_the_nearest(suffix, tmp_path):
    model = Boosting().fit(simulated(300, 0)[["age", "days", "status", "relapsed"]], **ALONE)
    with pytest.raises(DataError, match="--model spline"):
        model.export(tmp_path / f"model.{suffix}")
    assert not list(tmp_path.iterdir())


def test_sql_reads_a_column_of_women_that_duckdb_imports_as_false(tmp_path):
    table = simulated(600, 0)[["age", "relapsed"]].assign(sex=["F", "M"] * 300)
    model, women = Classifier("lr").fit(table, label="relapsed"), table[table.sex == "F"]
    women.to_csv(tmp_path / "women.csv", index=False)
    database = duckdb.connect()
    database.read_csv(tmp_path / "women.csv").create("patients")
    risks = database.execute(exported(model, tmp_path / "model.sql")).df().risk
    np.testing.assert_allclose(risks, model.predict_risk(women).risk, atol=1e-5)


def test_sql_reads_a_capital_letter_that_is_two_characters_in_lower_case(tmp_path):
    table = simulated(600, 0)[["age", "relapsed"]]
    table["city"] = np.where(table.relapsed ^ (table.index % 3 == 0), "İzmir", "Ankara")
    model = Classifier("lr").fit(table, label="relapsed")
    risks = in_sqlite(exported(model, tmp_path / "model.sql"), table).risk
    np.testing.assert_allclose(risks, model.predict_risk(table).risk, atol=1e-5)


@pytest.mark.parametrize("model", [Cox(), SplineHazard()], ids=repr)
def test_sql_allows_for_competing_events_at_time_zero(model, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    times = rng.exponential([3 * np.exp(-x), 3 * np.exp(x / 2), np.full(len(x), 8)])
    table = pd.DataFrame({"x": x, "years": np.floor(times.min(axis=0))})
    table["status"] = np.array([1, 2, 0])[times.argmin(axis=0)]
    model.fit(table, time="years", event="status", outcome=1, competing=2, horizons=1)
    risks = in_sqlite(exported(model, tmp_path / "model.sql"), table).risk
    np.testing.assert_allclose(risks, model.predict(table), atol=1e-5)
