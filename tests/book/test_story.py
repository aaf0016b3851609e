"""The headline findings follow from the results, and no wording or rounding hides a verdict."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from ehrstudy import plots, tables
from ehrstudy.book_files import PUBLISHED_RESULTS, SOURCE
from ehrstudy.report import results
from ehrstudy.study import display
from ehrstudy.study.book import chapters
from tools import readme
from tools.chapter import definitions

headlines = definitions("index")


@pytest.fixture(scope="module")
def published():
    return results.read(PUBLISHED_RESULTS)


def test_the_readme_has_the_published_findings():
    text = readme.README.read_text("utf-8")
    assert readme.updated(text) == text, "run: python -m tools.readme"


def test_the_published_results_answer_every_question(published):
    assert len(headlines.findings(published).split("\n\n")) == 4
    assert headlines.findings(published[:0]) == ""
    recipe_alone = headlines.findings(published[published.chapter == "private_models"])
    assert recipe_alone.count("**") == 2 and "recipe" in recipe_alone


def test_the_text_gives_the_figures_own_points(published):
    text, points = headlines.findings(published), headlines.mortality_scores(published)
    assert set(points.arm) == set(headlines.ARMS)
    for row in points.itertuples():
        assert format(row.value, ".3f" if row.metric == "auroc" else ".2f") in text


@pytest.mark.parametrize(
    ("paper", "ours", "answer", "leads"),
    [(0.01, 0.01, "Yes.", 2), (-0.01, 0.01, "Only with our", 1), (-0.01, -1e-5, "Not clearly", 0)],
)
def test_a_lead_is_stated_only_where_its_interval_shows_it(paper, ours, answer, leads):
    rows = results.tidy(
        [{"setting": "paper", "low": paper}, {"setting": "default", "low": ours}],
        **{"chapter": "survival", "metric": "claim_beats_framingham", "model": "dsa"},
        **{"dataset": "nafld", "value": 0.02, "high": 0.05},
    )
    text = headlines.findings(rows)
    assert text.partition("** ")[2].startswith(answer)
    assert (text.count("is a lead"), text.count("is inconclusive")) == (leads, 2 - leads)


def test_the_scorecard_shows_every_claim(published):
    asked = re.findall(r'card\("(\w+)"', (SOURCE / "notebooks" / "scorecard.py").read_text())
    judged = {name for name in published.metric if name.startswith("claim_")}
    assert {f"claim_{name}" for name in asked} == judged


def test_the_manual_lists_the_chapters_names():
    listed = re.findall(r"(?m)^\| `(\w+)` \|", (SOURCE / "docs" / "rerunning.md").read_text())
    assert sorted(listed) == sorted(chapters.names())


@given(st.sampled_from([0, 0.015, 0.02, 0.11, 0.9, 1.1]), st.floats(2e-6, 0.01), st.booleans())
def test_a_judged_interval_is_printed_on_its_own_side_of_a_bound(bound, distance, above):
    low = bound + distance * (1 if above else -1)
    row = SimpleNamespace(metric="auroc", value=1.5, low=low, high=2.001, verdict="met")
    printed = float(re.search(r"\((\S+) to", tables.interval(row))[1])
    assert np.sign(printed - bound) == np.sign(low - bound)


def test_numbers_and_settings_are_in_a_readers_words():
    row = SimpleNamespace(metric="strength", value=2.4e-5, low=1e-5, high=2370.0)
    assert tables.interval(row, ".3g") == "0.000024 (0.00001 to 2,370)"
    assert [tables.epsilon(each) for each in (2.274, 2372.5, np.inf)] == [
        "2.27",
        "2,370",
        "no guarantee",
    ]
    assert plots.spelled("setting", "eps0.25") == "ε = 0.25"


def test_a_link_in_a_table_stays_inside_the_book(monkeypatch):
    shown = []
    monkeypatch.setattr(display, "display", lambda bundle, **_: shown.append(bundle))
    display.show_table(pd.DataFrame([display.Link("<i>", 'javascript:"', "x")] for _ in "a"), "")
    link = BeautifulSoup(shown[0]["text/html"], "html.parser").a
    assert (link.text, link["href"]) == ("<i>", "javascript%3A%22.html#x")
