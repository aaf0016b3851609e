import errno
import os
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from ehrstudy.errors import StudyError
from ehrstudy.study import code_hash


@pytest.fixture
def fits(toy, open_study, tmp_path):
    """Fit to `x` in a fresh Study on one folder; return the result and the calls made so far."""
    log = tmp_path / "log"
    log.touch()

    def fit(x=(1.0, 2.0)):
        result = open_study().fit(toy.fit, x=np.array(x), log=str(log))
        return result, len(log.read_text().splitlines())

    return fit


def test_a_fit_is_reused_until_its_data_change(fits):
    assert fits() == (6, 1)
    assert fits() == (6, 1)
    assert fits([1.0, 2.5]) == (7, 2)


@pytest.mark.parametrize(
    ("name", "old", "new", "calls"),
    [
        ("fits.py", "np.sum(x)", "-np.sum(x)", 2),
        ("helper.py", "x * int", "-x * int", 2),
        ("factor.txt", "2", "3", 2),
        ("helper.py", '"""Scale."""', '"""Reworded."""  # and a comment', 1),
        ("other.py", "", "unrelated = 1", 1),
    ],
)
def test_only_an_edit_to_the_code_that_runs_refits(fits, toy, name, old, new, calls):
    fits()
    path = Path(toy.__file__).with_name(name)
    path.write_text(path.read_text().replace(old, new))
    assert fits()[1] == calls


def test_a_result_of_stale_loaded_code_is_not_filed_under_the_new_code(fits, toy):
    code_hash._first_seen.cache_clear()
    fits()
    path = Path(toy.__file__)
    path.write_text(path.read_text().replace("np.sum(x)", "-np.sum(x)"))
    fits()
    code_hash._first_seen.cache_clear()  # as in a new process
    assert fits()[1] == 3


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-5], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]]
)
def test_a_damaged_entry_is_refitted(fits, tmp_path, damage):
    fits()
    (entry,) = (tmp_path / "run/private/cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert fits() == (6, 2)
    assert fits() == (6, 2)


def test_a_full_disk_is_explained_and_leaves_nothing_half_written(fits, tmp_path, monkeypatch):
    fits()
    cache = tmp_path / "run/private/cache"

    def full(descriptor):
        if any(cache.glob(".*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(StudyError, match="disk is full"):
            fits([5.0])
    assert len(list(cache.iterdir())) == 1
    assert fits() == (6, 2)
    assert fits([5.0]) == (10, 3)


def test_fits_that_finished_before_a_failure_are_kept(toy, open_study, tmp_path):
    log, switch = tmp_path / "log", tmp_path / "switch"
    jobs = [{"x": k, "log": str(log), "fail": str(switch) if k == 2 else None} for k in range(4)]
    switch.touch()
    with pytest.raises(RuntimeError):
        open_study().grid(toy.fit, jobs)
    switch.unlink()
    assert open_study().grid(toy.fit, jobs + jobs) == [0, 2, 4, 6] * 2
    assert len(log.read_text().splitlines()) == 4


@dataclass
class Rows:
    values: object


def test_different_values_have_different_digests_and_copies_the_same():
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    values = [
        *(None, 1, 1.0, True, "1", [1], (1,), {1}, {"a": 1}, {"b": 1}, [[1], 2], [1, [2]]),
        *(np.zeros(4), np.zeros((2, 2)), np.zeros(4, int), np.zeros(0), np.arange(4.0)[::2]),
        *(np.eye(2, k=1), np.eye(2, k=1).T, np.array(["a"], object), scipy.sparse.eye(2).tocsr()),
        *(
            frame,
            frame[::-1],
            frame.rename(columns={"a": "c"}),
            frame.assign(b=["x", "z"]),
            frame.a,
        ),
        *(pd.DataFrame(index=range(2)), Rows(frame), Rows(np.zeros(4))),
    ]
    digests = list(map(code_hash.Digester(), values))
    assert len(set(digests)) == len(values)
    copies = [
        Rows(v.values.copy()) if type(v) is Rows else pickle.loads(pickle.dumps(v)) for v in values
    ]
    assert list(map(code_hash.Digester(), copies)) == digests


def test_an_argument_that_jobs_share_is_hashed_once():
    class Counted:
        reads = 0

        @property
        def fingerprint(self):
            Counted.reads += 1
            return "content"

    Counted.__qualname__ = "Counted"
    digester, shared = code_hash.Digester(), Counted()
    assert len({digester({"data": shared, "seed": seed}) for seed in range(5)}) == 5
    assert Counted.reads == 1
