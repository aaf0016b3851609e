"""The report on a folder, and the parameters that go with it."""

import json
import subprocess
import sys
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest
from pydantic import ValidationError

from ehrprep.check import check
from ehrprep.errors import DataError
from ehrprep.sources.options import Options
from ehrstudy.parameters import reading
from ehrstudy.parameters.own import Own


def test_a_usable_folder(mimic3, write):
    files = mimic3.extended("CHARTEVENTS.csv", "1,807,2150-01-01 07:00:00,5,5,drops,")
    report = check(write(files))
    found = json.loads(json.dumps(report.as_dict(), allow_nan=False))
    assert [found[key] for key in ("format", "patients", "events", "problems")] == [
        "mimic3",
        4,
        8,
        [],
    ]
    assert {"code": "temperature", "patients": 2, "events": 2} in found["coverage"]
    reasons = {row["analysis"]: row["reason"] for row in found["chapters"]}
    assert "shifted" in reasons["by_period"]
    assert "observed months" in reasons["survival"]
    assert "glucose in the unknown unit 'drops'" in report.text()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no such folder"),
        ({"notes.txt": "hello"}, "no known format"),
        ({"patients.csv": "patient_id,birth_date,sex\n1,1950-01-21,F\n"}, "no table events"),
        ({"person.csv": "person_id,gender_concept_id,year_of_birth\n"}, "no rows"),
        (
            {"person.csv": "person_id,gender_concept_id,year_of_birth\n1,0,1950\n"},
            "no usable events",
        ),
        ({"admissions.csv": "x\n"}, "no table patients"),
    ],
)
def test_an_unusable_folder_is_a_report_and_not_an_error(write, tmp_path, files, cause):
    report = check(write(files))
    assert not report.usable
    assert cause in report.text()
    assert str(tmp_path) not in json.dumps(report.as_dict())


def test_the_command_starts_without_tensorflow(plain, write):
    broken = write(plain.edited("events.csv", "lab", "lob"))
    command = [sys.executable, "-X", "importtime", "-m", "ehrstudy", "check", broken, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert json.loads(done.stdout)["problems"][0]["lines"] == [3, 4]
    assert "duckdb" in done.stderr
    assert "tensorflow" not in done.stderr


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ({"code_map": {"K": "creatinin"}}, "did you mean creatinine"),
        ({"code_map": {"K": "creatinine@umol"}}, "did you mean umol/L"),
        ({"variables": ["statin"]}, "not a vital or lab"),
        ({"variables": []}, "at least 1 item"),
        ({"date_order": "dmy"}, "'day_first' or 'month_first'"),
        ({"deaths_linked_until": "soon"}, "valid date"),
    ],
)
def test_bad_options_are_refused_as_parameters_and_in_python(given, hint):
    with pytest.raises(ValidationError, match=hint):
        Own(**given)
    (name,) = given
    with pytest.raises(DataError, match=f"option {name} is not valid.*{hint}"):
        Options(**given)


def test_equal_options_have_the_same_text_for_the_working_copy_to_hash():
    as_text = {"variables": ["hdl"], "deaths_linked_until": "2024-12-31", "true_years": "years.csv"}
    typed = Options(variables=("hdl",), deaths_linked_until=date(2024, 12, 31))
    typed = replace(typed, true_years=Path("years.csv"))
    assert repr(typed) == repr(Options(**as_text)) == repr(Own(**as_text).source_options())
    assert repr(typed) != repr(replace(typed, decimal_mark="comma"))


@pytest.mark.parametrize(("name", "basis"), [("mimic", "systems"), ("hospital", "years")])
def test_the_packaged_parameter_files_are_valid(name, basis):
    assert reading.read(name).source_options().period_basis == basis
