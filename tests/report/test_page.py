"""The page and the files beside it: what they hold, who can read them, and how they look."""

import json
import re
import stat
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from ehrstudy import evaluate
from ehrstudy.report import page, results
from ehrstudy.report.findings import Findings
from ehrstudy.report.parts import CaptionedTable, Prose
from ehrstudy.report.validation import ValidationReport

NUMBER = r"(?<![\w.])-?\d[\d,]*(?:\.\d+)?%?"
# Numbers that explain a method, and are the same whoever is scored.
FIXED = r"95%|Table 1|a coin scores 0.5|observed is 1|under 1 |rounded to 20|fewer than 11"
A4_TEXT = 680  # pixels between the margins

# Text that passes the edge of the page or of its cell, and numbers that are split over two lines.
CUT = """() => {
  const faults = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  while (walker.nextNode()) {
    const node = walker.currentNode, cell = node.parentElement.closest("td, th, p, li, body");
    for (const match of node.data.matchAll(/\\d[\\d.,]*\\d|\\d/g)) {
      const range = document.createRange(), box = cell.getBoundingClientRect();
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      const parts = [...range.getClientRects()];
      const hidden = !parts.length && !cell.closest("thead");
      if (hidden || parts.length > 1 || parts.some((part) =>
        part.left < box.left - 1 || part.right > Math.min(width, box.right) + 1))
        faults.push(node.data);
    }
  }
  for (const image of document.images)
    if (!image.naturalWidth || image.getBoundingClientRect().right > width) faults.push(image.alt);
  return faults;
}"""
COLOURS = "() => ['color', 'backgroundColor'].map((it) => getComputedStyle(document.body)[it])"
# Text of a vector figure that passes its edge.
CUT_LABELS = """() => {
  const frame = document.documentElement.getBoundingClientRect();
  return [...document.querySelectorAll("text")].filter((text) => {
    const box = text.getBoundingClientRect();
    return box.left < frame.left - 1 || box.right > frame.right + 1
      || box.top < frame.top - 1 || box.bottom > frame.bottom + 1;
  }).map((text) => text.textContent);
}"""


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_context(offline=True).new_page()


@pytest.mark.parametrize("name", ["exact", "private", "small"])
def test_no_number_is_cut_off_on_a_phone_a_screen_or_paper(tab, reports, name):
    requested = []
    tab.on("request", lambda request: requested.append(request.url))
    tab.goto(address := (reports[name] / "report.html").as_uri())
    assert {url for url in requested if not url.startswith("data:")} == {address}
    for theme in ("light", "dark"):
        for media, width in [("screen", 390), ("screen", 1280), ("print", A4_TEXT)]:
            tab.emulate_media(media=media, color_scheme=theme)
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate(CUT) == [], (theme, width)
            ink, paper = (int(re.search(r"\d+", it)[0]) for it in tab.evaluate(COLOURS))
            assert abs(ink - paper) > 150
            assert (paper < ink) == (theme == "dark" and media == "screen")
    for figure in reports[name].glob("*.svg"):
        tab.goto(figure.as_uri())
        assert tab.evaluate(CUT_LABELS) == [], figure.name


def test_the_browsers_check_finds_a_table_that_is_cut_off(tab, reports):
    tab.emulate_media(media="screen")
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.goto((reports["exact"] / "report.html").as_uri())
    tab.evaluate("document.querySelectorAll('.wide').forEach((it) => it.classList.remove('wide'))")
    tab.add_style_tag(content="td { white-space: nowrap }")
    assert len(tab.evaluate(CUT)) > 1


@pytest.mark.parametrize("name", ["exact", "private", "small"])
def test_every_number_on_the_page_is_in_the_results(reports, name):
    rows = results.read(reports[name] / "results.csv")
    in_settings = [float(it) for it in re.findall(r"=([\d.]+)", " ".join(rows.setting))]
    known = rows[["value", "low", "high", "patients", "events"]].astype(float).to_numpy()
    known = np.append(known[np.isfinite(known)], in_settings)
    soup = BeautifulSoup((reports[name] / "report.html").read_bytes(), "html.parser")
    sections = {it.h2.get_text(): it.get_text(" ") for it in soup.find_all("section")}
    del sections["Reporting checklist"]  # whose numbers name its items
    sections.pop("Privacy statement", None)  # which lists the mechanism's settings
    numbers = re.findall(NUMBER, re.sub(FIXED, "", " ".join(sections.values())))
    assert len(numbers) > 80
    for number in numbers:
        digits, scale = number.rstrip("%,").replace(",", ""), 100 if number.endswith("%") else 1
        half_a_unit = 0.5001 * 10.0 ** -len(digits.partition(".")[2])
        assert abs(known * scale - float(digits)).min() <= half_a_unit, number


def test_a_users_text_stays_text_in_the_page_and_the_figures(reports):
    soup = BeautifulSoup((reports["exact"] / "report.html").read_bytes(), "html.parser")
    assert "ward=<i>West</i>" in soup.get_text() and not soup.find("i")
    forest = ElementTree.parse(reports["exact"] / "figure-groups.svg")
    assert "ward=<i>West</i>" in forest.getroot().itertext()
    assert not any(element.tag.endswith("image") for element in forest.iter())


@pytest.mark.parametrize(("size", "smallest"), [(110, 11), (400, 11), (3000, 11), (1500, 40)])
def test_no_small_count_follows_from_the_curves(model, site, size, smallest):
    table = site(size)
    evaluation = evaluate(model, table, resamples=20, thresholds=[0.3, 0.301, 0.99])
    findings, risk = Findings.of(evaluation, (), smallest), evaluation.risk()[0]
    event = ((table.status == "relapse") & (table.days <= 365)).to_numpy()
    control = ~event & ((table.days >= 365) | (table.status == "death")).to_numpy()
    incidence = findings.curve("cumulative_incidence")
    cuts = {0, 1, *findings.curve("net_benefit").get("threshold", ()), *incidence["to"]}
    cuts |= {*findings.curve("band_observed")["to"]}
    cuts |= {*findings.curve("sensitivity").get("threshold", ())}
    for side in (event, control):
        assert np.histogram(risk[side], sorted(cuts))[0].min() >= smallest
    with_bars = sorted(cuts | {*findings.curve("share_of_patients")["to"]})
    assert np.histogram(risk, with_bars)[0].min() >= smallest
    for (low, high), curve in incidence.groupby(["from", "to"]):
        days = table.days[event & (risk >= low) & (risk < high)]
        steps = pairwise([-1, *curve.time])
        assert min(days.between(*step, "right").sum() for step in steps) >= smallest
    drawn = findings.curve("smooth_calibration").risk
    assert min((risk <= drawn.min()).sum(), (risk >= drawn.max()).sum()) >= smallest
    counts = findings.rows[results.COUNTS].stack()
    assert (counts >= smallest).all() and (counts % 20 == 0).all()


def test_exact_counts_are_for_the_owner_alone_and_do_not_outlive_their_report(site, run):
    table = site(213)
    table.loc[:2, "ward"] = "Tiny"
    out = run(table, "--min-count", 0, "--groups", "ward", "--thresholds", 0.05)
    rows = results.read(out / "results.csv").set_index(["metric", "group"]).sort_index()
    assert rows.patients["auroc"][["all", "ward=Tiny"]].tolist() == [213, 3]
    assert "sensitivity" in rows.index and "counts are exact" in (out / "report.html").read_text()
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()} == {0o600}
    assert (out / "figure-groups.svg").exists()
    run(table, out=out)
    assert not (out / "figure-groups.svg").exists()
    assert not any("Tiny" in path.read_text() for path in out.iterdir())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--epsilon", 1, "--min-count", 0], "no exact counts"),
        (["--epsilon", 1, "--compare", "points"], "without --epsilon"),
        (["--min-count", -1], "min_count"),
        (["--thresholds", 20], "thresholds"),
        (["--compare", "pionts"], "neither a column nor a saved model"),
        (["--compare", "ward"], "ward holds text"),
    ],
)
def test_a_bad_request_is_refused_and_spends_nothing(saved, site, command, tmp_path, flags, cause):
    site(200).to_csv(tmp_path / "site.csv", index=False)
    ledger = ["--ledger", tmp_path / "ledger"] if "--epsilon" in flags else []
    given = [saved, tmp_path / "site.csv", "--out", tmp_path / "out", *ledger, *flags]
    assert cause in command("evaluate", *given, fails=True)
    assert [path.name for path in tmp_path.iterdir()] == ["site.csv"]


@pytest.mark.parametrize("name", ["figure-calibration.svg", "report.json"])
def test_a_users_own_file_is_not_replaced(saved, command, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "not a report's" in command("evaluate", saved, saved, "--out", tmp_path, fails=True)


def test_a_report_of_any_title_may_be_replaced(tmp_path):
    table = CaptionedTable(pd.DataFrame({"a": [1.5]}), "A caption.")
    page.write(ValidationReport([Prose("Hi")], {"S": [table]}, results.tidy([]), "Other"), tmp_path)
    assert "<h1>Other</h1>" in (tmp_path / "report.html").read_text()
    page.require_room(tmp_path, [])


def test_reports_of_one_model_have_one_identity(reports):
    (identity,) = {(folder / "report.json").read_text() for folder in reports.values()}
    assert json.loads(identity)["validation"] == "external"
