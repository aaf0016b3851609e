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
FINDINGS = headlines.SURVIVAL_FINDINGS + headlines.PRIVACY_FINDINGS
KEYS_OF_A_LEAD = ("chapter", "metric", "model", "setting")


@pytest.fixture(scope="module")
def published():
    return results.read(PUBLISHED_RESULTS)


def test_the_readme_has_the_published_findings():
    text = readme.README.read_text("utf-8")
    assert readme.updated(text) == text, "run: python -m tools.readme"


def test_the_published_results_answer_every_question(published):
    assert all(answer(published) for _, answer, _ in FINDINGS)
    assert len(headlines.survival_table(published)) == len(headlines.LEADS)
    assert readme.findings(published[:0]) == ""
    recipe_alone = readme.findings(published[published.chapter == "private_models"])
    assert recipe_alone.count("**") == 2 and "our own private recipe" in recipe_alone


def test_the_front_page_asks_each_question_and_links_to_its_chapter():
    sections = (SOURCE / "notebooks" / "index.py").read_text().split("# ### ")[1:]
    for section, (question, answer, chapter) in zip(sections, FINDINGS, strict=True):
        assert section.startswith(question)
        assert f"say_answer({answer.__name__})" in section and f"({chapter}.ipynb)" in section


def test_the_table_gives_the_figures_own_points(published):
    text, points = readme.findings(published), headlines.mortality_scores(published)
    assert set(points.arm) == set(headlines.ARMS)
    assert all(tables.interval(row) in text for row in points.itertuples())


def test_the_cost_of_privacy_is_measured_from_the_same_recipe(published):
    auroc = headlines.mortality_scores(published).query("metric == 'auroc'")
    auroc = auroc[auroc.dataset == "physionet2012"].set_index("arm").value
    none, high, best = (auroc[arm] for arm in (headlines.NONE, headlines.HIGH, headlines.BEST))
    privacy, _, rest = headlines.paper_privacy(published).partition("not due to privacy")
    assert f"{none - high:.3f}" in privacy and f"{best - none:.3f}" in rest


@pytest.mark.parametrize(
    ("ratio", "words"),
    [(0.114, "a ninth"), (0.125, "an eighth"), (0.95, "right"), (0.7, "0.70"), (0.02, "0.02")],
)
def test_a_ratio_of_deaths_is_put_in_words(ratio, words):
    assert words in headlines.deaths_predicted(ratio)


def leads(**intervals):
    """Results that hold the named differences, each at the middle of its interval."""
    rows = []
    for name, (low, high) in intervals.items():
        keys = zip(KEYS_OF_A_LEAD, headlines.LEADS[name][1].split(), strict=True)
        rows.append(dict(keys, value=(low + high) / 2, low=low, high=high))
    return results.tidy(rows, dataset="nafld")


@pytest.mark.parametrize(
    ("paper", "answer", "standing"),
    [
        ((0.01, 0.05), "Yes.", "clearly ahead"),
        ((-1e-5, 0.05), "Not clearly.", "not clearly different"),
        ((-0.05, -0.01), "No.", "clearly behind"),
    ],
)
def test_the_papers_model_is_judged_by_its_own_interval(paper, answer, standing):
    text = headlines.against_framingham(leads(paper=paper, default=(0.02, 0.06)))
    assert text.startswith(f"{answer} Our rerun of the paper's model is {standing} on NAFLD.")


@pytest.mark.parametrize(("cox", "share"), [((0.02, 0.04), "75%"), ((0.0, 0.02), "25%")])
def test_a_regression_is_credited_with_its_share_of_the_lead(cox, share):
    text = headlines.against_framingham(leads(paper=(0, 0.1), default=(0.02, 0.06), cox=cox))
    assert f"{share} of it" in text
    assert ("needs no deep model" in text) == (share == "75%")


@pytest.mark.parametrize(("gain", "is_little"), [((-0.001, 0.003), True), ((0.01, 0.03), False)])
def test_the_network_is_said_to_add_little_only_if_it_does(gain, is_little):
    assert (
        headlines.what_the_network_adds(leads(network=gain)).startswith("Very little") == is_little
    )


@pytest.mark.parametrize(
    ("low", "value", "high", "retrained", "bound"),
    [
        (0.8, 0.9, 0.95, 1.5, "below 1."),
        (0.8, 1.1, 1.4, 1.5, "below 1.60, the median"),
        (1.8, 2.1, 2.5, 1.5, "does not exceed 2.20"),
        (2.3, 2.6, 2.9, 0.9, "which includes 1"),
        (2.3, 2.6, 2.9, 1.5, "exceeds 2.20"),
    ],
)
def test_the_scorecard_names_the_bound_that_decides(low, value, high, retrained, bound):
    rises = results.tidy(
        [
            {"metric": "rise_formula", "low": low, "value": value, "high": high},
            {"metric": "rise_shuffled", "low": 1.2, "value": 1.6, "high": 2.2},
            {"metric": "rise_retrained", "low": retrained, "value": 1.7, "high": 1.9},
        ],
        patients=1000,
    )
    assert bound in definitions("scorecard").deciding_bound(next(rises.itertuples()), rises)


def test_the_readmes_picture_is_small():
    (path,) = re.findall(r"!\[.+\]\((.+)\)", readme.README.read_text("utf-8"))
    assert (SOURCE / path).stat().st_size < 100_000


def test_models_that_are_compared_were_scored_on_the_same_patients(published):
    is_compared = published.chapter.str.contains("survival|deep_model")
    scores = published[is_compared & (published.metric == "concordance")]
    assert (scores.groupby(["chapter", "dataset", "group"]).patients.nunique() == 1).all()


def test_the_scorecard_shows_every_claim(published):
    asked = re.findall(
        r'(?m)^(?:card|factor)\("(\w+)"', (SOURCE / "notebooks" / "scorecard.py").read_text()
    )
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
