"""Fits of other sizes share their graphs and compiled steps, and get the weights of their own."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ehrstudy import Classifier, Cohort, DeepSurvival
from ehrstudy.training import loop, step


def simulated(rows, numbers, levels):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, numbers))).add_prefix("x")
    table["site"] = np.char.add("site ", rng.integers(levels, size=rows).astype(str))
    return table.assign(days=rng.exponential(np.exp(-table.x0)), died=rng.random(rows) < 0.6)


def risks(table):
    return DeepSurvival().fit(table, time="days", event="died").predict_risk(table)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tables_of_other_widths_share_a_graph_that_changes_no_risk(monkeypatch):
    risks(simulated(400, 2, 3))
    built = step._graph.cache_info().misses
    shared = risks(wider := simulated(400, 9, 40))
    assert step._graph.cache_info().misses == built
    monkeypatch.setattr(loop, "_SHORT_FIT", 0)
    np.testing.assert_allclose(risks(wider), shared, atol=1e-3)
    assert step._graph.cache_info().misses == built + 1


def test_the_rows_that_round_a_cohort_up_are_never_read(monkeypatch):
    table = simulated(1500, 3, 3).drop(columns="days")
    cohort = replace(Cohort.from_table(table, label="died"), public=True)
    padded = Classifier(epsilon=1).fit(cohort).coefficients
    monkeypatch.setattr(loop, "_MOST_COPIED", 0)
    np.testing.assert_allclose(Classifier(epsilon=1).fit(cohort).coefficients, padded, atol=1e-6)
