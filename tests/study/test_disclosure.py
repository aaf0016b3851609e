import base64
import io
import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from ehrstudy import plots
from ehrstudy.report import disclosure
from ehrstudy.study import display

OWN = SimpleNamespace(name="own", public=False)
PUBLIC = SimpleNamespace(name="nafld", public=True)
GROUPS = pd.DataFrame(
    {
        "patients": [1003, 517, 64, 7],
        "events": [208, 3, 60, 2],
        "auroc": [0.8125, 0.625, 0.375, 0.5],
        "interval": ["0.79 to 0.83", "0.41 to 0.84", "0.12 to 0.63", "0.1 to 0.9"],
    },
    index=pd.Index(["large", "few events", "few survivors", "tiny"], name="group"),
)


@given(st.lists(st.integers(0, 200), min_size=1, max_size=6))
def test_no_sum_or_difference_of_shown_counts_is_small(counts):
    visible = [n for n in map(disclosure.rounded, [*counts, sum(counts)]) if not np.isnan(n)]
    assert len(visible) == sum(n >= 11 for n in [*counts, sum(counts)])
    for signs in itertools.product((-1, 0, 1), repeat=len(visible)):
        assert not 0 < abs(np.dot(signs, visible)) < 11


def test_a_table_of_own_records_is_rounded_and_thinned(open_study, shown):
    open_study(data="mine").table(GROUPS, "Groups.", data=OWN)
    page = shown[0]["text/html"]
    assert all(part in page for part in ("1,000", "200", "0.812", "520", "your own records"))
    hidden = ("1,003", "517", ">3<", "0.625", "0.41", "0.375", "0.12", "tiny")
    assert not [part for part in hidden if part in page]


def test_a_table_of_public_records_is_exact(open_study, shown):
    open_study(data="mine").table(GROUPS, "Groups.", data=PUBLIC)
    assert all(part in shown[0]["text/html"] for part in ("1,003", ">3<", "tiny", "NAFLD"))


def test_results_on_own_records_are_protected_and_others_not(open_study):
    rows = GROUPS.reset_index().rename(columns={"auroc": "value"}).drop(columns="interval")
    study = open_study(data="mine")
    own = study.report(rows, dataset="own", metric="auroc")
    assert own.group.tolist() == ["large", "few events", "few survivors"]
    assert own.patients.tolist() == [1000, 520, 60]
    assert own.value.notna().tolist() == [True, False, False]
    assert study.report(rows, dataset="nafld", metric="auroc").events.tolist() == [208, 3, 60, 2]
    counted = [{"metric": "stays", "value": 1003}, {"metric": "deaths", "value": 4}]
    np.testing.assert_array_equal(study.report(counted, dataset="own").value, [1000, np.nan])


def test_a_sensitivity_does_not_give_away_a_count_of_events(open_study):
    rows = [{"group": found, "value": found / 27} for found in (3, 13, 24)]
    shared = {"dataset": "own", "metric": "sensitivity", "patients": 200, "events": 27}
    shown = open_study(data="mine").report(rows, **shared)
    np.testing.assert_array_equal(shown.value, [np.nan, 0.48, np.nan])


def test_counts_and_shares_in_prose(open_study, shown):
    study = open_study(data="mine")
    assert [study.count(n, OWN) for n in (10, 1003)] == ["fewer than 11", "about 1,000"]
    assert study.count(1003, PUBLIC) == "1,003"
    np.testing.assert_array_equal(
        [study.share(n, 1003, OWN) for n in (3, 208, 1000)], [np.nan, 0.21, np.nan]
    )
    study.say("Only 3 deaths in 5 years, of 1,003 patients; it needs at least 2 events.")
    assert shown[0]["text/markdown"] == (
        "Only fewer than 11 deaths in 5 years, of 1,003 patients; it needs at least 2 events."
    )


@pytest.mark.parametrize("label", ["<b>x</b>", "![a](b.png)", "[a](b)", "a*b*_c_ `d` &amp; \\"])
def test_labels_from_the_data_stay_text(open_study, shown, label):
    study = open_study(data="mine")
    study.say(f"Group {display.text(label)}.")
    study.say(f"Group {label}.")
    study.table(pd.DataFrame({label: [label]}, index=[label]), label, data=OWN)
    escaped, bare = (MarkdownIt().parseInline(b["text/markdown"])[0].children for b in shown[:2])
    assert [(token.type, token.content) for token in escaped] == [("text", f"Group {label}.")]
    assert not {token.type for token in bare} & {"html_inline", "image", "link_open"}
    assert "<b>" not in shown[2]["text/html"]


def test_a_figure_of_single_patients_needs_public_records(open_study, shown):
    figure, axes = plots.panels()
    axes.plot(["a", "b"], [1, 2])
    study = open_study(data="mine")
    study.figure(figure, "Dots.", alt="Two dots.", data=[PUBLIC, OWN], per_patient=True)
    assert "withheld" in shown.pop()["text/markdown"]
    assert not shown
    study.figure(figure, "Dots.", alt="Two dots.", data=PUBLIC, per_patient=True)
    image = Image.open(io.BytesIO(base64.b64decode(shown[0]["image/png"]))).convert("RGB")
    assert image.getpixel((0, 0)) == (255, 255, 255)
    assert "Dots. Data: NAFLD cohort." in shown[1]["text/html"]
