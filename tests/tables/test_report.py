"""What a validation report shows, what it withholds, and what it says first."""

import base64
import re
import warnings
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from ehrstudy import Classifier, Cohort, Cox, evaluate
from ehrstudy.metrics import Binary
from ehrstudy.metrics.registry import METRICS, Metric
from ehrstudy.report.page import render
from ehrstudy.report.validation import make_report

NAMES = ["東京", "大阪<script>&$x$"]


def svg_texts(page):
    pictures = re.findall(r'image/svg\+xml;base64,([^"]*)', page)
    roots = [ElementTree.fromstring(base64.b64decode(picture)) for picture in pictures]
    return {each.text for root in roots for each in root.iter() if each.tag.endswith("}text")}


def tables_of(page):
    """Each table of a page, as text, by its first column."""
    found = []
    for table in BeautifulSoup(page, "html.parser").find_all("table"):
        rows = table.find_all("tr")
        header, *cells = ([cell.get_text() for cell in row.find_all(["th", "td"])] for row in rows)
        found.append(pd.DataFrame(cells, columns=header).set_index(header[0]))
    return found


@pytest.fixture(scope="module")
def patients(invented):
    def draw(size, seed):
        table, order = invented(size, seed)[0], np.arange(size)
        rng = np.random.default_rng(seed)
        pressure = rng.normal(size=size)
        return table.assign(
            sex=np.where(order < 8, "m", "f"),
            arm=np.where(rng.permutation(size) < 0.58 * size, "a", "b"),
            ward=np.select([order < 5, order < 60], ["x", "y"], "z"),
            dose=np.where(order == 20, 3500, 0),
            血圧=109.996 + 10 * (pressure - pressure.mean()),
        )

    return draw


@pytest.fixture(scope="module")
def folder(patients, asked, tmp_path_factory):
    """A model in whose training rows one patient has a boost, and new patients."""
    folder, rng = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    training = patients(400, 0).assign(boost=np.where(np.arange(400) == 3, 3500, 0))
    training["dose"] = rng.integers(0, 40, 400)
    Cox().fit(Cohort.from_table(training, **asked, horizons=[365])).save(folder / "model")
    new = patients(213, 1).assign(boost=rng.integers(0, 40, 213), site=rng.choice(NAMES, 213))
    new.to_csv(folder / "new.csv", index=False)
    patients(3000, 2).assign(boost=0, site=rng.choice(NAMES, 3000)).to_csv(folder / "many.csv")
    return folder


@pytest.fixture(scope="module")
def report(folder, command):
    out = folder / "exact"
    command("evaluate", folder / "model", folder / "new.csv", "--groups", "sex,site", "--out", out)
    return (out / "report.html").read_text(), pd.read_csv(out / "results.csv")


@pytest.fixture(scope="module")
def inputs(report):
    return next(table for table in tables_of(report[0]) if table.index.name == "Predictor")


def test_shares_and_means_are_the_rounded_true_values(inputs):
    assert inputs.All[["arm=a", "arm=b"]].tolist() == ["58%", "42%"]
    assert inputs.loc["血圧", ["All", "In training"]].str.match(r"110 \((9\.\d|10)\)").all()


def test_the_shares_of_levels_leave_no_small_count_over(inputs):
    assert "ward=x" not in inputs.index and "sex=m" not in inputs.index
    assert inputs.All[["ward=y", "ward=z", "sex=f"]].tolist() == ["–", "72%", "–"]
    assert inputs["In training"][["ward=y", "ward=z"]].tolist() == ["–", "85%"]
    assert (inputs.loc[["ward=y", "sex=f"], ["With the event", "Others"]] == "–").all(axis=None)


def test_a_mean_is_withheld_where_few_differ_from_the_most_common_value(inputs):
    withheld = inputs.loc[["dose", "boost"], ["All", "In training", "Shift"]] == "–"
    assert withheld.to_numpy().tolist() == [[True, False, True], [False, True, True]]


def test_the_page_and_the_results_agree(report):
    page, rows = report
    rows, tables = rows[rows.group == "all"].set_index("metric"), tables_of(page)
    assert rows.events["concordance"] != rows.events["auroc"]
    for heading, metric in {"Harrell's C": "concordance", "AUROC": "auroc"}.items():
        shown = next(table for table in tables if heading in table).loc["all"]
        assert int(shown.Events) == rows.events[metric]
        assert float(shown[heading].split()[0]) == rows.value[metric]


def test_an_exact_report_says_first_that_it_is_not_private(report):
    page, rows = report
    assert "This report is not differentially private" in re.search("<p>.*", page)[0]
    assert (rows.metric[0], rows.value[0]) == ("evaluation_epsilon", np.inf)


def test_an_exact_report_of_a_private_model_does_not_look_private(invented, command, tmp_path):
    table, risk = invented(2000)
    table = table[["marker"]].assign(ill=np.random.default_rng(1).random(2000) < risk)
    Classifier("lr", epsilon=1).fit(table, label="ill").save(tmp_path / "model")
    table.to_csv(tmp_path / "data.csv", index=False)
    command("evaluate", tmp_path / "model", tmp_path / "data.csv", "--out", tmp_path / "out")
    rows = pd.read_csv(tmp_path / "out" / "results.csv").set_index("metric")
    assert (rows.epsilon == np.inf).all()
    assert rows.value["model_epsilon"] == pytest.approx(1, abs=0.01)


def test_a_private_report_says_so_first_and_keeps_names_as_text(folder, command):
    out, flags = folder / "private", ["--groups", "site", "--epsilon", 10]
    assert "Glyph" not in command(
        "evaluate", folder / "model", folder / "many.csv", *flags, "--out", out
    )
    page, rows = (out / "report.html").read_text(), pd.read_csv(out / "results.csv")
    assert re.search("<p>.*", page)[0].startswith("<p><strong>This whole report is differentially")
    assert rows.metric[0] == "evaluation_epsilon" and (rows.epsilon == rows.value[0]).all()
    assert {f"site={name}" for name in NAMES} <= svg_texts(page) and "<script>" not in page


def test_names_that_the_font_lacks_are_text_in_the_plots(report):
    assert "血圧" in svg_texts(report[0]) and "<script>" not in report[0]


@pytest.fixture(scope="module")
def model(invented, asked):
    return Cox().fit(Cohort.from_table(invented(1000)[0], **asked, horizons=[365]))


def test_a_notebook_shows_such_names_without_a_warning(model, invented):
    found = evaluate(model, invented(600, 1)[0].assign(site=NAMES * 300), "site", resamples=20)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        page = found._repr_html_()
    assert {f"site={name}" for name in NAMES} <= svg_texts(page) and "<script>" not in page


def test_a_group_holds_whom_its_label_names_or_is_withheld(model, patients, report):
    new = patients(600, 1)
    shared = evaluate(model, new, ["sex", "ward"], resamples=0).to_share()
    groups = {name: set(new.ward.iloc[part.rows_scored]) for name, part in shared.by_group()}
    assert groups == {
        "all": {"x", "y", "z"},
        "ward=z": {"z"},
        "ward=y or a rarer level": {"x", "y"},
    }
    assert "no scores by sex" in report[0] and "sex=f" not in set(report[1].group)


@pytest.mark.parametrize("shift", [60, 400, -400])
def test_risks_that_reach_one_or_zero_have_a_report(model, invented, shift):
    new = invented(800, 1)[0]
    new.loc[:400, "marker"] += shift
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        found = evaluate(model, new, resamples=20, competing=False)
    assert np.isfinite(found.curves().drop(columns="group")).all(axis=None)
    assert "<img" in found._repr_html_()
    public = replace(found.cohort, public=True)
    assert "<img" in evaluate(model, public, epsilon=10, competing=False)._repr_html_()


def test_a_new_metric_needs_only_a_method_and_an_entry(model, invented, monkeypatch):
    def mean_risk(self, risk):
        return self.bootstrap.mean(risk[0])

    monkeypatch.setattr(Binary, "mean_risk", mean_risk, raising=False)
    monkeypatch.setitem(METRICS, "mean_risk", Metric("Mean risk", "calibration", "It is a mean."))
    evaluation = evaluate(model, invented(600, 1)[0], resamples=20)
    report = make_report(evaluation)
    value = report.rows.set_index("metric").value["mean_risk"]
    assert value == pytest.approx(evaluation.risk().mean(), abs=0.001)
    page = render(report)
    assert "It is a mean." in page and any("Mean risk" in table for table in tables_of(page))


def test_an_edited_statement_adds_no_link_or_markup_to_the_page(model, invented):
    edited = "# Privacy\n\n<script>x</script> [here](other.html) ![picture](other.png)"
    page = render(make_report(evaluate(model, invented(600, 1)[0], resamples=0), edited))
    assert "[here](other.html)" in page
    assert not re.search('<script|<a |src="other', page)
