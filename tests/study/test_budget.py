"""A data set's ledger: what is entered, when, and what a budget refuses."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant
from markdown_it import MarkdownIt

from ehrprep import sources
from ehrprep.sources.simulator import Simulation, write_tables
from ehrstudy import Classifier, Cohort, DataError, Task, cross_validate, evaluate, read
from ehrstudy.classifiers import paper_level
from ehrstudy.cli import app
from ehrstudy.errors import StudyError
from ehrstudy.evaluation import fitted
from ehrstudy.privacy import Charge, Ledger
from ehrstudy.privacy.budget import Budget, OverBudget, Plan
from ehrstudy.privacy.statement import text
from ehrstudy.writing import claimed

ONE = Plan("test", 1.0)
RACE = """
import sys
from ehrstudy.privacy.budget import Budget, OverBudget, Plan
budget, plan, won = Budget(sys.argv[1], 1.0), Plan("race", 0.2), 0
budget.require([plan])
print(flush=True)
sys.stdin.read()
try:
    while True:
        budget.reserve(f"{sys.argv[2]}{won}", plan)
        won += 1
except OverBudget:
    print(won)
"""
KILLED = """
import os, signal
from ehrprep.cohorts.cohort import Table
from ehrstudy.cli import app
Table.as_given = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
app()
"""


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    marker = rng.normal(size=1500)
    died = rng.random(1500) < 1 / (1 + np.exp(0.5 - marker))
    return pd.DataFrame({"secret_marker": marker, "died": died.astype(int)})


@pytest.fixture
def table(frame, tmp_path):
    frame.to_csv(path := tmp_path / "ward7.csv", index=False)
    return path


@pytest.fixture
def budget(tmp_path):
    return Budget(tmp_path / "ledger.json")


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return done.exit_code, done.output


def charged(*charges):
    (ledger := Ledger(False)).charges.extend(charges)
    return ledger


def test_the_total_is_that_of_dp_accounting(budget):
    oracle = PLDAccountant()
    for noise in (4.0, 9.0, 9.0):
        with budget.entry(ONE) as ledgers:
            ledgers.append(charged(Charge("count", noise)))
        oracle.compose(GaussianDpEvent(noise))
    assert budget.spent().epsilon == pytest.approx(oracle.get_epsilon(1e-5), rel=0.005)


def test_a_smaller_delta_does_not_reprice_earlier_entries_past_the_budget(tmp_path):
    budget = Budget(tmp_path / "ledger.json", 1.05)
    for epsilon, delta in ((1.0, 1e-5), (0.25, 1e-7)):
        with budget.entry(Plan("test", epsilon)) as ledgers:
            ledgers.append(ledger := Ledger(False, delta=delta))
            ledger.charges.append(Charge("all", ledger.noise_for_share(epsilon, 1)))
    assert 1 < budget.spent().epsilon <= 1.05 and budget.spent().delta == 1e-5


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 0.3, 1.05, 8, 300])
def test_a_budget_allows_one_entry_of_its_whole_size(tmp_path, epsilon):
    (budget := Budget(tmp_path / "ledger.json", epsilon)).reserve("one", Plan("test", epsilon))
    assert f"epsilon {epsilon:g} of a budget of {epsilon:g}" in str(budget)


def test_many_thresholds_raise_delta_and_leave_epsilon_finite(budget):
    with budget.entry(ONE) as ledgers:
        ledgers.append(charged(Charge("names", 40.0, threshold=200, delta=6e-6)))
    with budget.entry(ONE) as ledgers:
        ledgers.append(charged(Charge("names", 40.0, threshold=200, delta=6e-6)))
    assert budget.spent().delta == pytest.approx(2.2e-5) and budget.spent().epsilon < 0.2


@pytest.mark.parametrize(
    ("error", "charges", "spent"),
    [
        (DataError, [], (0, 0)),
        (TypeError, [], (0, 0)),
        (DataError, [Charge("look", 50.0)], (0.01, 0.1)),
        (MemoryError, [Charge("look", 50.0)], (0.99, 1)),
        (KeyboardInterrupt, [], (0.99, 1)),
    ],
)
def test_a_refusal_spends_what_it_read_and_a_crash_all_it_reserved(budget, error, charges, spent):
    with pytest.raises(error), budget.entry(ONE) as ledgers:
        ledgers.append(charged(*charges))
        raise error
    assert spent[0] <= budget.spent().epsilon <= spent[1]


def test_a_fit_that_is_killed_before_it_reads_the_table_still_counts(table, budget, tmp_path):
    fit = ["fit", table, "--label", "died", "--epsilon", 1, "--ledger", budget.ledger]
    fit += ["--out", tmp_path / "model"]
    done = subprocess.run([sys.executable, "-c", KILLED, *map(str, fit)], capture_output=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert budget.spent().epsilon == pytest.approx(1, abs=0.005)
    code, said = command(*fit, "--budget", 1.2)
    assert code == 1 and "past the budget" in said and "1 unfinished" in said
    assert not any((tmp_path / "model").iterdir())


def test_processes_cannot_both_spend_the_last_of_a_budget(budget):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [
        subprocess.Popen([sys.executable, "-c", RACE, budget.ledger, name], **pipes)
        for name in "ab"
    ]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    won = [int(racer.stdout.read()) for racer in racers]
    assert [racer.wait() for racer in racers] == [0, 0]
    assert sum(won) == len(budget.entries()) > 10
    assert 0.95 < budget.spent().epsilon <= 1


def test_the_commands_share_a_default_ledger_that_names_nothing(table, ledgers, tmp_path):
    fit = ["fit", table, "--label", "died", "--epsilon", 1, "--budget", 1]
    code, said = command(*fit, "--out", tmp_path / "model")
    assert code == 0 and "Total spent: epsilon" in said
    scored = ["evaluate", tmp_path / "model", table, "--out", tmp_path / "report", "--epsilon", 1]
    assert command(*scored, "--budget", 1.4)[0] == 1 and not (tmp_path / "report").exists()
    assert command(*scored, "--budget", 1.5)[0] == 0
    budget = Budget(data=table)
    assert budget.ledger.parent == ledgers and 1.4 < budget.spent().epsilon < 1.5
    for word in ("ward7", "secret", "died", "1500", tmp_path.name):
        assert word not in json.dumps(
            list(json.loads(budget.ledger.read_text())["entries"].values())
        )
    statement = (tmp_path / "model" / "privacy.md").read_text()
    for named in ("predicts died", "secret_marker", str(date.today()), "| cohort size | 1 |"):
        assert named in statement


def test_a_ledger_keeps_its_budget_until_it_is_changed(table, tmp_path):
    fit = ["fit", table, "--label", "died", "--epsilon", 1, "--out"]
    code, said = command(*fit, tmp_path / "first", "--budget", 1)
    assert code == 0 and "Starting a new ledger" in said
    code, said = command(*fit, tmp_path / "second")
    assert code == 1 and "past the budget" in said and "new ledger" not in said
    with pytest.raises(OverBudget):
        Classifier(epsilon=1).fit(table, label="died")
    code, said = command(*fit, tmp_path / "second", "--budget", 1.5)
    assert code == 0 and "budget changes from 1 to 1.5" in said
    assert command(*fit, tmp_path / "third")[0] == 1
    assert command(*fit, tmp_path / "third", "--budget", "inf")[0] == 0
    assert Budget(data=table).limit() is None


def test_a_file_has_one_ledger_however_it_is_given(table):
    model, cohort = Classifier(epsilon=1), Cohort.from_table(table, label="died")
    train, test = cohort.split()
    model.fit(table, label="died")
    evaluate(model.fit(train), test, epsilon=1, resamples=5)
    cross_validate(model, cohort, resamples=0)
    assert len(Budget(data=table).entries()) == 6


def test_a_folder_has_one_ledger_however_it_is_given(tmp_path):
    write_tables(folder := tmp_path / "export", Simulation(patients=300, stays=0))
    model, records = Classifier(epsilon=1), read(folder)
    model.fit(records)
    model.fit(Task(preset="mortality").cohort(replace(records, care="visits")))
    assert len(Budget(data=folder).entries()) == 2


@pytest.mark.parametrize("out", ["file/model", "link", "x" * 300])
def test_nothing_is_spent_on_an_output_that_cannot_be_written(table, budget, tmp_path, out):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(tmp_path / "absent" / "folder")
    Classifier().fit(table, label="died").save(tmp_path / "saved")
    private = ["--epsilon", 1, "--ledger", budget.ledger, "--out", tmp_path / out]
    for call in (["fit", table, "--label", "died"], ["evaluate", tmp_path / "saved", table]):
        code, said = command(*call, *private)
        assert code == 1 and "Error" in said
    assert not budget.entries()


def test_two_commands_cannot_claim_one_output(table, budget, tmp_path):
    fit = ["fit", table, "--label", "died", "--epsilon", 1, "--ledger", budget.ledger]
    with claimed(tmp_path / "model", replaced=True):
        assert "Another command is writing" in command(*fit, "--out", tmp_path / "model")[1]
    assert not budget.entries()


def test_the_epsilon_of_a_parameter_file_makes_a_report_private(table, budget, tmp_path):
    Classifier().fit(table, label="died").save(tmp_path / "model")
    (tmp_path / "site.yml").write_text(f"epsilon: 1\nledger: {budget.ledger}\n")
    given = [tmp_path / "model", table, "--params", tmp_path / "site.yml"]
    assert command("evaluate", *given, "--out", tmp_path / "report")[0] == 0
    assert [each.what for each in budget.entries().values()] == ["evaluation"]


def test_a_ledger_is_kept_out_of_what_it_outlives(table, tmp_path):
    fit = ["fit", table, "--label", "died", "--out", tmp_path / "model"]
    assert "outside the model" in command(*fit, "--epsilon", 1, "--ledger", fit[-1] / "x")[1]
    assert "outside the data" in command(*fit, "--epsilon", 1, "--ledger", table)[1]
    assert "Add --epsilon" in command(*fit, "--budget", 1)[1]
    run = ["run", "-p", "data", table, "--out", tmp_path / "run"]
    assert command(*run, "--ledger", tmp_path / "run" / "private" / "x")[0] == 1
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda sound: sound[:-20],
        lambda sound: sound.replace('"noise": 3', '"noise": 93'),
        lambda _: '{"entries": {}}',
        lambda _: "patient_id,died\n1,0\n",
    ],
)
def test_a_damaged_or_foreign_file_is_refused_and_left_alone(budget, damage):
    budget.reserve("first", ONE)
    budget.ledger.write_text(content := damage(budget.ledger.read_text()))
    with pytest.raises(StudyError, match="not a ledger, or is damaged"), budget.entry(ONE):
        pytest.fail("it went on")
    assert budget.ledger.read_text() == content


def test_a_link_to_a_ledger_is_that_ledger(budget, tmp_path):
    budget.reserve("first", ONE)
    os.symlink(budget.ledger, link := tmp_path / "link.json")
    Budget(link).reserve("second", ONE)
    assert len(budget.entries()) == 2 and link.is_symlink()


def test_python_enters_fits_folds_and_evaluations_but_not_public_data(frame, tmp_path, capsys):
    cohort, model = Cohort.from_table(frame, label="died"), Classifier("lr", 1.0)
    with Budget(tmp_path / "ledger.json", 2.0) as budget:
        Classifier("lr").fit(cohort)
        model.fit(sources.load("simulated", patients=300, stays=0))
        with pytest.raises(DataError, match="with Budget"):
            model.fit(cohort, ledger=budget.ledger)
        assert not budget.ledger.exists()
        evaluate(model.fit(cohort), frame, epsilon=1.0)
        assert "in 2 entries" in capsys.readouterr().err
        with pytest.raises(OverBudget, match="3 fits"):
            cross_validate(model, cohort)
        with pytest.raises(OverBudget, match="target epsilon"):
            Classifier(recipe=paper_level("lr", "high")).fit(cohort)
        cross_validate(Classifier("lr", 0.5), cohort)
    assert [each.state for each in budget.entries().values()] == ["finished"] * 5


def test_a_run_enters_each_fit_once_in_any_folder(frame, open_study, tmp_path):
    cohort = Cohort.from_table(frame, label="died")
    job, first = {"model": Classifier("lr", 1.0), "cohort": cohort}, tmp_path / "first.json"

    def entries(run, ledger, **limit):
        open_study(run, ledger=str(ledger), **limit).fit(fitted, **job)
        return len(Budget(ledger).entries())

    assert entries("one", first) == entries("one", first, budget=1) == 1  # the second is cached
    assert entries("one", tmp_path / "second.json") == 1
    with pytest.raises(OverBudget):
        entries("two", first, budget=1.2)
    assert entries("two", first, budget=2) == 2


@pytest.mark.parametrize(
    "words",
    ["<script>x</script>", "a|b\n# c", "[x](y) ![x](y)", "_a_ *b* `c` &lt; \\", "a_b __c__ ~~d~~"],
)
def test_a_users_words_stay_text_in_a_statement(words):
    tokens = MarkdownIt("js-default").parse(f"| a |\n|---|\n| {text(words)} |")
    _, cell = (token for token in tokens if token.type == "inline")
    assert [(each.type, each.content) for each in cell.children] == [("text", words)]
