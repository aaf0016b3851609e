import importlib
import os
import threading

import numpy as np
import pytest
from distributed import Client
from threadpoolctl import threadpool_info

from ehrprep import months, presets, sources
from ehrprep.sources import breast
from ehrstudy import Classifier, Cohort, Cox, DeepSurvival, cross_validate
from ehrstudy.classifiers import paper_level
from ehrstudy.errors import StudyError
from ehrstudy.evaluation import fitted
from ehrstudy.privacy import total
from ehrstudy.privacy.budget import Budget
from ehrstudy.survival.config import DEFAULT
from ehrstudy.workers import Workers, check_scheduler


def test_results_are_the_same_here_in_workers_and_on_a_cluster(toy, open_study, scheduler):
    address, worker = scheduler
    x = np.linspace(0, 1, 300_000)  # large enough for Dask to scatter it
    jobs = [{"x": x, "seed": seed} for seed in range(5)]
    here = open_study("here").grid(toy.draw, jobs)
    local = open_study("local", workers="2").grid(toy.draw, jobs)
    cluster = open_study("cluster", scheduler=address, data="mine").grid(toy.draw, jobs)
    assert {pid for pid, _ in here + local} == {os.getpid()}
    assert {pid for pid, _ in cluster} == {worker}
    for others in (local, cluster):
        np.testing.assert_array_equal([v for _, v in others], [v for _, v in here])


def test_local_jobs_run_side_by_side_with_one_thread_each():
    both = threading.Barrier(2, timeout=60)

    def job():
        both.wait()
        return {pool["num_threads"] for pool in threadpool_info()}

    jobs = {name: {} for name in "abcd"}
    assert dict(Workers(2).map(job, jobs, Budget())) == {name: {1} for name in jobs}


@pytest.mark.parametrize("scheduler", ["tls"], indirect=True)
def test_seeded_fits_are_the_same_here_in_workers_and_over_tls(open_study, scheduler):
    records = sources.load("simulated", patients=300, stays=200, prevalence=0.2)
    windows, rows = presets.windows(records, "mortality"), months.monthly_rows(records)
    classifiers = Classifier("lr", epsilon=1.0), Classifier(recipe=paper_level("grud", "high"))
    jobs = [{"model": model, "cohort": windows} for model in classifiers]
    jobs += [{"model": DeepSurvival(DEFAULT.but(steps=20), seed=n), "cohort": rows} for n in (0, 1)]

    def weights(study):
        found = [model.weights_ for model in study.grid(fitted, jobs)]
        return np.concatenate([np.ravel(it[name]) for it in found for name in sorted(it)])

    assert scheduler[0].startswith("tls://")
    here = weights(open_study("here"))
    tls = {"scheduler": scheduler[0], "data": "mine"}
    for study in (open_study("local", workers="2"), open_study("tls", **tls)):
        np.testing.assert_allclose(weights(study), here, rtol=1e-4, atol=1e-5)


def test_a_scheduler_that_other_machines_can_join_gets_no_records(
    toy, open_study, scheduler, monkeypatch, tmp_path
):
    """Its report of where it listens is replaced, so that the test opens no port to the network."""
    monkeypatch.setattr(Client, "run_on_scheduler", lambda *_: ["tcp://0.0.0.0:8786"])
    with pytest.raises(StudyError, match="lets any machine join"):
        open_study(scheduler=scheduler[0], data="mine").fit(toy.fit, x=1, log=tmp_path / "log")
    assert not (tmp_path / "log").exists()
    assert open_study("public", scheduler=scheduler[0]).fit(toy.fit, x=1) == 2


# check_scheduler only reads the address: nothing below is contacted.
@pytest.mark.parametrize(
    "address",
    [
        "tcp://cluster.invalid:8786",
        "cluster.invalid:8786",
        "ws://192.0.2.1:8786",
        "tcp://127.0.0.1.invalid:8786",
        "tcp://localhost.invalid:8786",
    ],
)
def test_own_records_do_not_leave_the_machine_in_the_clear(address):
    with pytest.raises(StudyError, match="tls://"):
        check_scheduler(address, sensitive=True)
    check_scheduler(address, sensitive=False)


@pytest.mark.parametrize(
    "address", ["tls://cluster.invalid:8786", "tcp://127.0.0.1:1", "localhost:1", "tcp://[::1]:1"]
)
def test_encrypted_and_local_schedulers_are_allowed(address):
    assert check_scheduler(address, sensitive=True) is None


@pytest.mark.parametrize("address", ["tcp://", "localhost", "tcp://localhost:port"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(StudyError, match="not a scheduler address"):
        check_scheduler(address, sensitive=False)


def test_a_grid_checks_the_address_before_it_connects(toy, open_study, monkeypatch):
    monkeypatch.setattr("ehrstudy.workers._connect", lambda address: pytest.fail("connected"))
    study = open_study(scheduler="tcp://cluster.invalid:8786", data="mine")
    with pytest.raises(StudyError, match="neither on this machine nor encrypted"):
        study.fit(toy.fit, x=1)


def test_a_cluster_that_cannot_import_the_job_is_an_error(
    open_study, scheduler, tmp_path, monkeypatch
):
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "only_here.py").write_text("def fit(x):\n    return x\n")
    monkeypatch.syspath_prepend(tmp_path / "here")
    with pytest.raises(StudyError, match="scheduler cannot import only_here"):
        open_study(scheduler=scheduler[0]).fit(importlib.import_module("only_here").fit, x=1)


def test_folds_of_a_table_go_to_a_cluster_and_into_this_machines_ledger(scheduler, tmp_path):
    frame, question = breast.frames()["german"], {"time": "days", "event": "relapse_or_death"}
    cohort = Cohort.from_table(frame, **question, horizons=1000)
    here, there = (cross_validate(Cox(), cohort, scheduler=to) for to in (None, scheduler[0]))
    np.testing.assert_allclose(there.risks, here.risks)
    with Budget(tmp_path / "ledger.json") as budget:
        found = cross_validate(Classifier("lr", 3.0), cohort, scheduler=scheduler[0])
    assert budget.spent().epsilon == pytest.approx(
        total(f.model.statement for f in found.fits).epsilon, rel=0.005
    )
    assert len(budget.entries()) == 3 and not Budget().entries()
