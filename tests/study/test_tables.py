"""Reported rows as tables, lists and figures."""

import numpy as np
import pandas as pd
from bs4 import BeautifulSoup

from ehrstudy import plots, tables
from ehrstudy.report import results
from ehrstudy.study import display

SHARED = {"dataset": "nhanes", "patients": 100, "events": 20}
ROWS = results.tidy(
    [
        {"model": "lr", "metric": "auroc", "value": 0.8, "low": 0.7, "high": 0.9, "verdict": "met"},
        {"model": "lr", "metric": "calibration_slope", "value": 1.234},
        {"model": "cnn", "metric": "auroc", "value": np.nan, "reason": "no events"},
    ],
    **SHARED,
)


def test_a_pivot_keeps_the_order_and_says_why_a_cell_is_missing():
    table = tables.pivot(ROWS, ["model"]).fillna("")
    assert table.reset_index().to_dict("list") == {
        "Model": ["Logistic regression", "CNN"],
        "AUROC": ["0.800 (0.700 to 0.900)", "not estimable"],
        "Calibration slope": ["1.23", ""],
        "Why not": ["", "no events"],
    }


def test_headings_choose_and_name_the_columns():
    table = tables.pivot(ROWS, ["dataset"], "metric", ".1f", {"calibration_slope": "Slope"}, True)
    assert table.to_dict("index") == {"NHANES": {"patients": 100, "events": 20, "Slope": "1.2"}}


def test_verdicts_are_listed_under_their_dataset():
    assert tables.verdicts(ROWS[:1], {"auroc": "{model} ranks well. AUROC"}) == (
        "On NHANES:\n\n- **Met:** “Logistic regression ranks well”. AUROC: 0.800 (0.700 to 0.900)."
    )


def test_every_label_and_cell_of_a_table_stays_text(shown):
    tag = "<i>"
    levels = pd.MultiIndex.from_tuples([(tag, tag)], names=[tag, tag + tag])
    for labels in (pd.Index([tag], name=tag), levels):
        display.show_table(pd.DataFrame([[[tag]]], labels, labels), tag, {}, 3)
        soup = BeautifulSoup(shown.pop()["text/html"], "html.parser")
        assert not soup.find("i")
        assert tag in soup.td.get_text()


def test_each_interval_is_drawn_through_its_own_dot():
    rows = pd.concat(ROWS[:1].assign(setting=name) for name in ("none", "low", "high"))
    _, ((axes,),) = plots.intervals(rows, "model", "setting")
    dots, bars = axes.collections
    places = dots.get_offsets()[:, 1].tolist()
    assert len(set(places)) == 3
    assert [bar.tolist() for bar in bars.get_segments()] == [[[0.7, y], [0.9, y]] for y in places]


def test_rows_that_are_withheld_leave_an_empty_figure():
    for rows in (ROWS[2:], ROWS[:0]):
        figure, _ = plots.intervals(rows, "model", "dataset")
        figure.draw_without_rendering()
