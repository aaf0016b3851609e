"""Ordinary blemishes stop nothing, unless they could change an outcome or are everywhere."""

import pytest

from ehrprep.check import check
from ehrprep.files.scratch import stored


def places(problems):
    return [(problem.file, problem.lines, problem.column) for problem in problems]


def test_a_few_unreadable_cells_and_orphans_are_left_out_and_reported(plain, read, write):
    rows = ["", "p2,SECRET,lab,hdl,50,,", "SECRET,2020-01-21,diagnosis,I10,,,"]
    files = plain.extended("events.csv", *rows)
    records = read(files)
    assert records.fingerprint == read(plain).fingerprint
    expected = [("events.csv", (9,), "time"), ("events.csv", (10,), "patient_id")]
    assert places(records.skipped) == expected
    report = check(write(files))
    assert "events.csv, line 9, column time" in report.text()
    assert "SECRET" not in report.text()
    assert report.as_dict()["skipped"][1]["lines"] == (10,)


@pytest.mark.parametrize(
    ("table", "rows", "column"),
    [
        ("events.csv", ["p2,soon,diagnosis,I21,,,"], "time"),
        ("events.csv", ["p2,9999-12-31,diagnosis,I21,,,"], "time"),
        ("events.csv", ["7,2020-01-21,diagnosis,I21,,,"], "patient_id"),
        ("events.csv", ["p2,soon,lab,hdl,50,,"] * 6, "time"),
        ("events.csv", ["nobody,2020-01-21,lab,hdl,50,,"] * 11, "patient_id"),
        ("patients.csv", ["p4,1950-03-14,F,,last spring,"], "death_date"),
        ("patients.csv", [f"q{n},1950-03-14,{n % 2 + 1},,," for n in range(4)], "sex"),
    ],
)
def test_but_not_if_they_could_be_outcomes_or_are_many(plain, problems, table, rows, column):
    (problem,) = problems(plain.extended(table, *rows))
    assert (problem.file, problem.column, problem.rows) == (table, column, len(rows))


def test_results_in_words_pressures_doses_and_procedures(plain, read):
    rows = [
        "vital,BP,120/80,mmHg,",
        "vital,visual acuity,20/40,,",
        *["lab,culture,positive,,"] * 20,
        "medication,Aspirin,81 mg,,",
        "Procedure,41.01,,,ICD-9",
    ]
    header = "patient_id,time,kind,code,value,unit,system\n"
    records = read(plain | {"events.csv": header + "".join(f"p3,2020-01-21,{r}\n" for r in rows)})
    found = records.query("SELECT kind, code, coalesce(value, 0), system FROM events ORDER BY ALL")
    assert found.values.tolist() == [
        ["medication", "aspirin", 0, None],
        ["procedure", "4101", 0, "ICD9"],
        ["vital", "diastolic_bp", 80, None],
        ["vital", "systolic_bp", 120, None],
    ]
    (words,) = records.skipped
    assert (words.column, words.lines[0], words.rows) == ("value", 3, 21)
    assert records.discarded.events.sum() == 21


@pytest.mark.parametrize("heading", ["birth_date", "Year of birth"])
def test_years_of_birth_deaths_not_yet_and_other_sexes(plain, read, day, heading):
    rows = "007,1950,F,9999-12-31\np2,1961,two-spirit,31/12/9999\np3,long ago,M,\n"
    records = read(plain | {"patients.csv": f"patient_id,{heading},sex,death_date\n{rows}"})
    assert records.patients.birth.fillna(0).tolist() == [day("1950-07-01"), day("1961-07-01"), 0]
    assert records.patients.death.isna().all()
    assert records.patients.sex.tolist() == ["F", None, "M"]
    assert [problem.lines for problem in records.skipped] == [(4,), (3,)]


def test_the_orphans_of_mimic_iv_3_0_are_named(mimic4, read):
    records = read(mimic4.extended("hosp/diagnoses_icd.csv", "3,13,I214,10"))
    assert records.fingerprint == read(mimic4).fingerprint
    assert places(records.skipped) == [("hosp/diagnoses_icd.csv", (4,), "subject_id")]
    assert "MIMIC-IV 3.0" in records.skipped[0].cause


def test_lines_count_the_items_that_are_not_read(mimic3, read):
    records = read(mimic3.extended("CHARTEVENTS.csv", "1,211,soon,80,80,,"))
    assert places(records.skipped) == [("CHARTEVENTS.csv", (8,), "charttime")]


def test_a_stored_folder_is_whole_or_absent(tmp_path):
    def fail(draft):
        (draft / "half").touch()
        raise KeyError

    with pytest.raises(KeyError):
        stored(tmp_path, "key", fail)
    assert not list(tmp_path.iterdir())
    made = stored(tmp_path, "key", lambda draft: (draft / "whole").touch())
    assert [path.name for path in stored(tmp_path, "key", fail).iterdir()] == ["whole"]
    assert made.stat().st_mode & 0o077 == 0
