import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehrstudy.errors import StudyError
from ehrstudy.report import results

ROW = {"dataset": "nafld", "metric": "auroc", "value": 0.8, "epsilon": 1.0, "patients": 100}


def test_the_header_is_fixed(tmp_path):
    results.write(results.tidy([ROW], chapter="a"), tmp_path / "r.csv")
    assert (tmp_path / "r.csv").read_text().splitlines() == [
        "chapter,dataset,task,model,setting,group,metric,value,low,high,epsilon,patients,events,verdict",
        "a,nafld,,,,all,auroc,0.8,,,1,100,,",
    ]


@given(st.text("=+-@\t\n '\",NAa01", max_size=5) | st.sampled_from(["NA", "0410", "=1+1", "null"]))
def test_any_label_stays_text_and_is_read_back(tmp_path_factory, label):
    path = tmp_path_factory.getbasetemp() / "labels.csv"
    table = results.tidy([ROW], group=label)
    results.write(table, path)
    with path.open(newline="") as file:
        (written,) = csv.DictReader(file)
    assert not written["group"].lstrip().startswith(tuple("=+-@"))
    pd.testing.assert_frame_equal(results.read(path), table)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"value": 0.803}, None),
        ({"value": 0.82}, "value is 0.82, stored 0.8"),
        ({"value": -0.8}, "value is -0.8"),
        ({"value": None}, "value is nan"),
        ({"epsilon": 1.001}, "epsilon"),
        ({"patients": 101}, "patients"),
        ({"metric": "auprc"}, "not stored"),
    ],
)
def test_differences_allow_for_another_processor_and_no_more(change, complaint):
    lines = results.differences(results.tidy([ROW | change]), results.tidy([ROW]))
    assert complaint in lines[0] if complaint else not lines


@pytest.mark.parametrize(
    ("metric", "value", "allowed"),
    [("calibration_slope", 1.04, True), ("calibration_slope", 1.07, False), ("auroc", 1.04, False)],
)
def test_calibration_alone_has_a_wider_tolerance(metric, value, allowed):
    found, stored = (results.tidy([{"metric": metric, "value": v}]) for v in (value, 1.0))
    assert bool(results.differences(found, stored)) != allowed


@pytest.mark.parametrize(
    ("low", "complaint"), [(0.0002, None), (-0.0003, "verdict is met"), (0.006, "low is 0.006")]
)
def test_a_verdict_may_change_only_by_rounding(low, complaint):
    row = {"metric": "target_lead", "verdict": "inconclusive", "value": 0.007, "low": -0.0003}
    found = results.tidy([row | {"verdict": "met", "low": low}])
    lines = results.differences(found, results.tidy([row]))
    assert complaint in lines[0] if complaint else not lines


def test_the_first_release_s_verdicts_are_read_out_of_the_group(tmp_path):
    (tmp_path / "r.csv").write_text(
        "chapter,dataset,task,model,setting,group,metric,value,low,high,epsilon,patients,events\n"
        "a,nafld,,,,met,target_lead,0.1,,,,,\na,nafld,,,,White,auroc,0.8,,,,,\n"
    )
    found = results.read(tmp_path / "r.csv")
    assert found[["group", "verdict"]].to_numpy().tolist() == [["all", "met"], ["White", ""]]


def test_a_missing_row_is_a_difference():
    assert results.differences(results.tidy([]), results.tidy([ROW])) == [
        "/nafld////all/auroc: missing"
    ]


def test_unknown_columns_and_repeated_keys_are_refused(open_study):
    with pytest.raises(StudyError, match="no column patient_id"):
        open_study().report([ROW], patient_id="x")
    with pytest.raises(StudyError, match="same keys"):
        open_study().report([ROW, ROW])
