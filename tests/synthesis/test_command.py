"""The command: its two files, its one entry in the ledger, and what it refuses."""

import numpy as np
import pandas as pd
import pytest

from ehrprep.cohorts.buckets import bucket, unnamed
from ehrprep.cohorts.predictors import Predictor
from ehrprep.errors import DataError
from ehrprep.question import Question
from ehrstudy.privacy.budget import Budget
from ehrstudy.synthesis import result, synthesize, words


@pytest.fixture
def file(invented, tmp_path):
    invented(2500).to_csv(path := tmp_path / "cohort.csv", index=False)
    return path


def test_it_writes_a_copy_and_a_statement(invented, run, question, tmp_path, hasty, monkeypatch):
    table = invented(2500).rename(columns={"smoker": "@smoker"}).replace("Acute", "=1+1")
    table.to_csv(file := tmp_path / "cohort.csv", index=False)
    ledger, copies = tmp_path / "ledger.json", []
    for name in ("first", "second"):
        out = tmp_path / "new" / f"{name}.csv"
        done = run(file, out=out, epsilon=1, seed=1, ledger=ledger, **question)
        assert done.exit_code == 0 and "patients of the copy are synthetic" in done.output
        copies.append(pd.read_csv(out))
        assert len(Budget(ledger).entries()) == len(copies)
        if len(copies) == 1:
            assert 0.97 < Budget(ledger).spent().epsilon <= 1

    assert not copies[0].age[:100].equals(copies[1].age[:100])  # the seed does not reach the noise
    assert "'=1+1" in set(copies[0].ward) and "'@smoker" in copies[0]
    page = (tmp_path / "new" / "first.privacy.md").read_text()
    for phrase in ("differentially private for each patient", "patients are synthetic", "DP-SGD"):
        assert phrase in page
    assert len(list((tmp_path / "new").iterdir())) == 4

    # If the table cannot be written after all, its statement does not stay behind.
    def failing(path, content, write=result.write_atomically):
        if path.suffix == ".csv":
            raise OSError("no space")
        write(path, content)

    monkeypatch.setattr(result, "write_atomically", failing)
    assert run(file, out=tmp_path / "failed" / "copy.csv", epsilon=1, **question).exit_code == 1
    assert not (tmp_path / "failed").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epsilon": None}, "always private"),
        ({"out": "cohort.csv"}, "never overwritten"),
        ({"out": "taken.csv"}, "taken.privacy.md exists already"),
        ({"out": "cohort.csv/copy.csv"}, "cannot be written"),
        ({"out": "copy.xlsx"}, "must end in .csv"),
        ({"out": "c" * 245 + ".csv"}, "cannot be written"),
        ({"time": "dayz"}, "dayz"),
        ({"time": None, "event": None}, "Name the table's outcome"),
        ({"weight": "year"}, "takes no weight"),
        ({"id": None}, "such as mrn"),
        ({"entry": "year"}, "needs horizons"),
        ({"outcome": "-ve"}, "as a formula"),
        ({"rows": 10**9}, "number of rows"),
        ({"budget": 0.5}, "past the budget"),
    ],
)
def test_a_refusal_of_the_request_spends_nothing(file, run, question, changes, message):
    folder, ledger = file.parent, file.parent / "ledgers" / "ledger.json"
    (folder / "taken.privacy.md").write_text("kept")
    options = question | {"epsilon": 1, "out": "new/copy.csv", "ledger": ledger} | changes
    options["out"], before = folder / options["out"], file.read_bytes()
    done = run(file, **{name: value for name, value in options.items() if value is not None})
    assert done.exit_code == 1 and message in done.output
    assert not Budget(ledger).entries() and file.read_bytes() == before
    assert {it.name for it in folder.iterdir()} <= {"cohort.csv", "taken.privacy.md", "ledgers"}


def test_a_small_table_is_refused_for_the_price_of_one_count(invented, question, tmp_path):
    with Budget(tmp_path / "ledger.json") as budget, pytest.raises(DataError, match="too small"):
        synthesize(invented(300), epsilon=1, **question)
    (entry,) = budget.entries().values()
    assert entry.state == "stopped" and len(entry.charges) == 1


def test_too_few_events_are_refused(invented, seeded):
    table = invented(1500)[["age", "days"]].assign(event=np.arange(1500) < 20)
    with pytest.raises(DataError, match=r"too few"):
        seeded(table, time="days", event="event", horizons=500)


@pytest.mark.parametrize("epsilon", [None, 0, np.inf, np.nan, "1"])
def test_it_is_always_private(file, question, epsilon):
    with pytest.raises(DataError, match="positive number"):
        synthesize(file, epsilon, **question)


def test_a_folder_is_refused(tmp_path, question):
    with pytest.raises(DataError, match="one table"):
        synthesize(tmp_path, 1, **question)


def test_levels_without_names_are_numbered_and_kept_apart():
    levels = ("yes", *(unnamed(bucket(word)) for word in ("oslo", "bergen")))
    found = words.Levels.of(Predictor("site", levels), pd.Series({"Oslo": 500.0}), None)
    bins = found.bins(pd.Series(["OSLO", "yes", "Bergen", "Bodø", None]))
    assert [found.spellings[it] for it in bins] == ["Oslo", "Yes", "unnamed 1", "other level", None]


@pytest.mark.parametrize(
    ("named", "asked", "expected"),
    [
        (["No"], {}, [["Yes"], [], ["No"]]),
        (["FALSE"], {}, [["TRUE"], [], ["FALSE"]]),
        (["1"], {"outcome": 0}, [["0"], [], ["1"]]),
        (["MI", "Well"], {"outcome": ["mi", "Stroke"]}, [["MI", "Stroke"], [], ["Well"]]),
        ([], {"outcome": 1, "competing": 2, "censored": "(missing)"}, [["1"], ["2"], [None]]),
    ],
)
def test_a_rare_status_is_spelled_from_the_question_or_its_opposite(named, asked, expected):
    question = Question.of(time="time", event="status", **asked)
    found = words.status_spellings(pd.Series(500.0, pd.Index(named, object)), question)
    assert [list(each.index) for each in found] == expected


def test_start_stop_rows_without_an_entry_are_refused(invented, seeded):
    first = invented(2000)[["mrn", "age", "days"]].assign(since=0, died=0)
    second = first.assign(since=first.days, days=2 * first.days, died=first.index % 2)
    table = pd.concat([first, second]).rename(columns={"since": "earlier"})
    with pytest.raises(DataError, match="join end to start"):
        seeded(table, time="days", event="died", id="mrn")
