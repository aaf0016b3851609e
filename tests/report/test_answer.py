"""What a report concludes, where the truth is known."""

import re

import numpy as np
import pandas as pd
import pytest

from ehrstudy import Cox, evaluate
from ehrstudy.report import results
from ehrstudy.report.validation import make_report
from tests.report import simulations

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def answer(model, table, *groups, **options):
    report = make_report(evaluate(model, table, groups, resamples=200, **options))
    return " ".join(part.markdown for part in report.sections["The answer"])


def scaled(table, factor):
    return table.assign(marker=40 + factor * (table.marker - 40))


@pytest.mark.parametrize(
    ("change", "conclusion"),
    [
        (lambda table: table, "The model holds up"),
        (lambda table: table.assign(marker=table.marker + 7), "its risks are too high"),
        (lambda table: table.assign(marker=table.marker - 7), "its risks are too low"),
        (lambda table: scaled(table, 2), "too extreme"),
        (lambda table: scaled(table, 0.4), "too moderate"),
        (lambda table: scaled(table, -1), "not shown to rank patients better than chance"),
        (lambda table: table[:25], "cannot tell"),
    ],
)
def test_the_conclusion_names_the_planted_fault(model, site, change, conclusion):
    assert conclusion in answer(model, change(site(3000))).partition("Next step")[0]


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 5}], ids=["exact", "private"])
def test_the_group_that_the_model_fails_is_named(model, site, privacy):
    table = site(9000)
    table.loc[table.ward == "East", "marker"] += 9
    groups = re.search(r"Groups\.\*\* (.*)", answer(model, table, "ward", **privacy))[1]
    assert re.search("In ward=East, the risks are (too high|higher)", groups)
    assert "West" not in groups or "risks are lower" in groups


def test_the_training_patients_are_no_validation(model, invented):
    assert answer(model, invented(8000)[0]).startswith("**This is no validation")


def test_few_events_are_said_to_be_few(reports):
    pages = {name: (folder / "report.html").read_text() for name, folder in reports.items()}
    assert "events?</strong> No." in pages["small"] and "holds up" not in pages["small"]
    assert "events?</strong> Yes." in pages["exact"]
    assert (results.read(reports["small"] / "results.csv").metric == "smooth_calibration").sum() > 9


@pytest.mark.parametrize("name", ["exact", "private"])
def test_the_curves_of_a_correct_model_follow_the_truth(reports, site, name):
    rows = results.read(reports[name] / "results.csv").query("group == 'all'")
    smooth = rows[rows.metric == "smooth_calibration"]
    error = abs(smooth.value - smooth.setting.str.removeprefix("risk=").astype(float))
    assert np.median(error) < np.median(smooth.high - smooth.low) / 2 < 0.07
    truth, at = site(100_000).truth, rows[rows.setting == "threshold=0.2"].set_index("metric")
    benefit = np.mean((truth >= 0.2) * (truth - (1 - truth) / 4))
    assert at.value.net_benefit == pytest.approx(benefit, abs=0.025)
    assert at.value.sensitivity == pytest.approx(truth[truth >= 0.2].sum() / truth.sum(), abs=0.05)
    assert at.verdict.net_benefit == "better"
    incidence = rows[rows.setting.str.endswith("time=365")].value
    assert len(incidence) == 3 and incidence.is_monotonic_increasing
    assert incidence.mean() == pytest.approx(truth.mean(), abs=0.04)


def test_table_1_describes_each_outcome_and_flags_shifts(model, site):
    table = site(2000)
    table.loc[:999, "stage"] = "III"
    table.loc[table.stage == "I", "stage"] = "II"
    table.loc[:1199, "noise"] = np.nan
    report = make_report(evaluate(model, table, resamples=0), min_count=0)
    shown = report.sections["Predictors"][1].table
    event = (table.status == "relapse") & (table.days <= 365)
    for heading, part in {"With the event": table[event], "Others": table[~event]}.items():
        mean, sd = map(float, re.findall(r"[\d.]+", shown[heading]["marker"]))
        assert (mean, sd) == pytest.approx((part.marker.mean(), part.marker.std()), abs=0.06)
        assert shown[heading]["noise, missing"] == f"{part.noise.isna().mean():.0%}"
    for rule in (report, make_report(evaluate(model, table, resamples=0))):
        shift: pd.Series = rule.sections["Predictors"][1].table.Shift
        assert set(shift.index[shift.str.contains("large")]) == {
            "stage=i",
            "stage=iii",
            "noise, missing",
        }


def test_a_correct_model_is_seldom_called_miscalibrated_in_ten_groups():
    # At a true rate of 5%, more than 8 of 60 has a chance of 0.3%. Unadjusted, it is about a half.
    assert simulations.false_alarms(700, 60, resamples=100).sum() <= 8


@pytest.mark.parametrize("where", ["here", "in training"])
def test_table_1_does_not_give_an_outliers_value_away(site, asked, where):
    tables = {"here": site(600), "in training": site(600, seed=2)}
    tables[where].loc[0, "marker"] = 48_213
    columns = ["days", "status", "marker", "stage"]
    model = Cox().fit(tables["in training"][columns], **asked, horizons=[365])
    evaluation = evaluate(model, tables["here"], resamples=0)
    shown = {
        min_count: make_report(evaluation, min_count=min_count).rows.query("value > 1000")
        for min_count in (0, 11)
    }
    assert "predictor=marker" in set(shown[0].setting)
    assert "predictor=marker" not in set(shown[11].setting)


def test_an_outlier_leaves_the_thirds_of_a_group_as_they_were(model, site):
    table = site(1500)
    table.loc[0, "truth"] = 5000
    sizes = evaluate(model, table, ["truth"], resamples=0).table.groupby("group").patients.max()
    assert sizes.drop("all").between(450, 550).tolist() == [True] * 3


def test_a_private_report_does_not_take_rows_for_patients(invented, asked):
    def repeated(seed):
        table = invented(300, seed)[0].rename_axis("who").reset_index()
        return table.loc[table.index.repeat(4)]

    model = Cox().fit(repeated(0), **asked, id="who", horizons=[365])
    said = answer(model, repeated(1), epsilon=30)
    assert re.search(r"Enough events\?\*\* No\. Of about 1,[12]\d0 rows", said)
