"""Pooling reports and evaluations: what is written, and what is refused."""

import html
import math
import shutil

import numpy as np
import pandas as pd
import pytest

import ehrstudy
from ehrstudy.errors import StudyError
from ehrstudy.pooling import pool
from ehrstudy.report import page, results
from ehrstudy.report.identity import Identity
from ehrstudy.report.validation import make_report

WITHHELD = (math.nan,) * 3


def row(metric, value, model="cox", **labels):
    interval = {"value": value, "low": value - 0.05, "high": value + 0.05}
    return {"metric": metric, "model": model, **interval, **labels}


def test_the_command_writes_the_answer_and_each_site_as_a_group(site, run, tmp_path):
    names = ["a/report", "b/report", "all", "=1+1 <script> $\\x$ [a](b) *c*"]
    printed = run(*(site(number, name) for number, name in enumerate(names)))
    table = results.read(tmp_path / "pooled" / "results.csv")
    auroc = table[table.metric == "auroc"]
    assert list(auroc.group) == ["all", "report", "report (2)", "all (2)", names[3]]
    assert list(auroc.value.round(3)) == [0.729, 0.712, 0.784, 0.655, 0.742]
    assert list(auroc.patients) == [2800, 400, 600, 800, 1000]
    assert "is called report (2)" in printed

    shown, cells = (
        (tmp_path / "pooled" / name).read_text() for name in ("report.html", "results.csv")
    )
    for text in (printed, html.unescape(shown.partition("<h2>")[0])):
        assert "AUROC by 365 averages 0.729 (95% confidence interval 0.636 to 0.805)" in text
        assert "At a new site, expect 0.525 to 0.867." in text
        assert "lowest at all (2) and highest at report (2)" in text
        assert "not differentially private" in text
    assert "<img" in shown and "<script" not in shown and "<a " not in shown
    assert ",=1+1" not in cells and str(tmp_path) not in shown + cells
    assert "already a pooled report" in run(tmp_path / "pooled", site(0), fails=True)


@pytest.mark.parametrize(
    ("metric", "value", "finding"),
    [
        ("expected_over_observed", 0.5, "fewer events than happen"),
        ("expected_over_observed", 1.5, "more events than happen"),
        ("expected_over_observed", 1.0, "close to the ideal"),
        ("calibration_slope", 0.5, "too extreme"),
        ("calibration_slope", 1.5, "differ too little"),
        ("auroc", 0.3, "worse than chance"),
        ("auroc", 0.5, "does not rule out chance"),
    ],
)
def test_the_findings_follow_the_scores(site, metric, value, finding):
    scores = {metric: (value, value - 0.05, value + 0.05)}
    said = repr(pool([site(number, scores=scores) for number in range(3)]))
    (sentences,) = [line for line in said.splitlines() if finding in line]
    assert f"averages {value:#.3g}" in sentences and "could be chance" in sentences


def test_the_whole_is_private_only_if_every_site_is(site):
    private = [site(0, epsilon=1), site(1, epsilon=3)]
    pooled = pool(private)
    assert "whole report is differentially private" in repr(pooled)
    assert "at epsilon 3 and delta 1e-06" in repr(pooled)
    assert set(pooled.table.epsilon[pooled.table.group == "all"]) == {3}
    mixed = pool([*private, site(2)])
    assert "not differentially private, because it uses exact scores from site2." in repr(mixed)
    spent = mixed.table[mixed.table.metric == "evaluation_epsilon"]
    assert list(spent.value) == [math.inf, 1, 3, math.inf]


def test_a_withheld_score_is_left_out_and_named(site):
    pooled = pool([site(0), site(1), site(2, scores={"auroc": WITHHELD})])
    assert pooled.score("auroc").mean == pool([site(0), site(1)]).score("auroc").mean
    assert len(pooled.score("calibration_slope").weights) == 3
    assert "leaves out site2" in repr(pooled)
    empty = dict.fromkeys(["auroc", "expected_over_observed", "calibration_slope"], WITHHELD)
    with pytest.raises(StudyError, match="No score has a value"):
        pool([site(0), site(1, scores=empty)])


def test_only_the_models_own_scores_and_shared_subgroups_are_pooled(site):
    others = [row("auroc", 0.2, "age"), row("auroc", 0.3, setting="x"), row("net_benefit", 0.1)]
    kept = [row("auroc_at_730", 0.6), row("auroc", 0.9, group="sex=F")]
    local = row("auroc", 0.8, group="ward=A")
    pooled = pool([site(0, more=[*others, *kept, local]), site(1, more=[*others, *kept])])
    assert pooled.score("auroc_at_730").mean.value == pytest.approx(0.6)
    assert pooled.score("auroc", "sex=F").mean.value == pytest.approx(0.9)
    assert set(pooled.table.group) == {"all", "sex=F", "site0", "site1"}
    assert not pooled.table.metric.str.contains("net_benefit").any()
    assert pooled.score("auroc").mean == pool([site(0), site(1)]).score("auroc").mean


@pytest.mark.parametrize(
    ("identity", "cause"),
    [
        ({"model": "another"}, "different models"),
        ({"about": "Relapse."}, "different questions"),
        ({"competing": False}, "competing events"),
        ({"horizons": {"365": 365}}, "different horizons"),
        ({"horizons": {"730": 730, "365": 365}}, "different horizons"),
        ({"validation": "internal"}, "internal validation"),
    ],
)
def test_unlike_reports_are_refused(site, run, tmp_path, identity, cause):
    assert cause in run(site(0), site(1), site(2, **identity), fails=True)
    assert not (tmp_path / "pooled").exists()


def test_one_report_is_refused_alone_or_twice(site, run, tmp_path):
    first, other = site(0), site(1)
    assert "two or more" in run(first, fails=True)
    rounded = {"auroc": (0.712, 0.669, 0.751), "calibration_slope": (0.912, 0.735, 1.09)}
    copies = [first, shutil.copytree(first, tmp_path / "copy"), site(0, "again", scores=rounded)]
    for copy in copies:
        assert "same report" in run(first, other, copy, fails=True)


@pytest.mark.parametrize("name", ["results.csv", "report.json"])
@pytest.mark.parametrize(
    "damage",
    [None, lambda _: b"", lambda _: b"\xff\x00\n", lambda _: b"a,b\n1,2\n", lambda it: it[:-20]],
)
def test_a_missing_or_damaged_file_is_refused(site, run, name, damage):
    path = site(1) / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    refusal = run(site(0), path.parent, fails=True)
    assert f"{name} is {'damaged' if damage else 'missing'}" in refusal and "again" in refusal


def test_only_an_earlier_report_is_replaced(site, run, tmp_path):
    folders = site(0), site(1)
    for out in (folders[0], folders[1] / "inside"):
        assert "one of the reports to pool" in run(*folders, out=out, fails=True)
    for name in ("results.csv", "report.json"):
        mine = tmp_path / f"with {name}" / name
        mine.parent.mkdir()
        mine.write_text("mine")
        assert "not a report's" in run(*folders, out=mine.parent, fails=True)
        assert mine.read_text() == "mine"
    run(*folders)
    assert "Check them before sharing" in run(site(2), site(3, events=7))
    written = tmp_path / "pooled" / "results.csv"
    assert set(results.read(written).group) == {"all", "site2", "site3"}
    assert written.stat().st_mode & 0o077 == 0


def test_evaluations_pool_as_their_reports_do(tmp_path):
    rng = np.random.default_rng(0)

    def patients(hazard):
        marker = rng.normal(size=800)
        days = rng.exponential(1 / (hazard * np.exp(marker)))
        return pd.DataFrame({"marker": marker, "days": days.clip(max=2), "died": days < 2})

    trained = patients(0.3)
    model = ehrstudy.Cox().fit(trained, time="days", event="died", horizons=[1])
    north = patients(0.3)
    evaluations = {
        "north": ehrstudy.evaluate(model, north, resamples=50),
        "south": ehrstudy.evaluate(model, patients(0.6), resamples=50),
        "west": ehrstudy.evaluate(model, patients(0.3), resamples=50, epsilon=8),
    }
    for name, evaluation in evaluations.items():
        page.write(make_report(evaluation), tmp_path / name)
        Identity.of(model, evaluation.horizons, competing=True).write(tmp_path / name)
    pooled = pool(evaluations)
    pd.testing.assert_frame_equal(pooled.table, pool(tmp_path / it for it in evaluations).table)
    assert "lowest at south" in pooled._repr_html_()

    again = ehrstudy.evaluate(model, north, resamples=50, seed=1)
    with pytest.raises(StudyError, match="same evaluation run twice"):
        pool([tmp_path / "north", again])
    internal = ehrstudy.cross_validate(model, model.cohort(north, model.question_), resamples=50)
    with pytest.raises(StudyError, match="internal validation"):
        pool([evaluations["south"], internal])
    with pytest.warns(UserWarning, match="no validation"):
        apparent = ehrstudy.evaluate(model, trained, resamples=50)
    assert make_report(apparent).identity.validation == "apparent"
    with pytest.raises(StudyError, match="was fitted to its patients"):
        pool([evaluations["south"], apparent])


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_extreme_intervals_and_any_names_can_be_drawn(site):
    noisy = {"auroc": (0.99, 0.6, 1), "expected_over_observed": (90, 0, 4e6)}
    pooled = pool({"北京": site(0, scores=noisy, epsilon=0.1), "$x^$" * 30: site(1)})
    assert "nan" not in repr(pooled)
    assert "image/svg" in pooled._repr_html_()  # whose text a browser can draw in any script
    assert all(np.isfinite(axes.get_xlim()).all() for axes in pooled.plot().axes)
