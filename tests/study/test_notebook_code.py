"""Functions, classes and instances that a notebook defines are cached and sent to workers."""

import os
import sys

import pytest
from sklearn.linear_model import Ridge

from ehrstudy.study.code_hash import Digester

CELL = """
import os
from dataclasses import dataclass, field

import numpy as np
from sklearn.base import BaseEstimator, clone

FACTOR, UNUSED, shift = 2, 1, 0


def power(x, n=2):
    return 1 if n == 0 else x * power(x, n - 1)


@dataclass
class Settings:
    shift: float = 1.0
    notes: list = field(default_factory=list)

    @property
    def offset(self):
        return self.shift + 10


class Model(BaseEstimator):
    def __init__(self, settings=None):
        super().__init__()
        self.settings = settings

    def fit(self, x):
        self.value_ = np.sum([FACTOR * power(each) for each in x]) + self.settings.offset
        self.process_ = os.getpid()
        return self


def fitted(model, x):
    return clone(model).fit(x)


JOBS = [{"model": Model(Settings()), "x": [k]} for k in (1, 2)]
"""


@pytest.fixture
def execute(monkeypatch):
    """Execute a cell as a kernel does, in a fresh __main__."""

    def run(source):
        main = type(sys)("__main__")
        monkeypatch.setitem(sys.modules, "__main__", main)
        exec(source, vars(main))
        return main

    return run


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("import os", "\n# moved down\nimport os", True),
        ("= 2, 1, 0", "= 2, 5, 5", True),
        ("= 2, 1, 0", "= 3, 1, 0", False),
        ("n=2", "n=3", False),
        ("x * power", "x + power", False),
        ("+ 10", "+ 11", False),
        ("Settings())", "Settings(2.0))", False),
        ("np.sum", "np.mean", False),
    ],
)
def test_the_key_follows_the_code_and_the_globals_that_it_uses(execute, old, new, same):
    def key(source):
        main = execute(source)
        return Digester()((main.fitted, main.JOBS[0]))

    assert (key(CELL) == key(CELL.replace(old, new))) == same


@pytest.mark.parametrize("where", ["here", "threads", "dask"])
def test_results_come_back_as_the_notebook_s_own_classes(execute, open_study, where, request):
    options = {"workers": "2" if where == "threads" else "1"}
    if where == "dask":
        options["scheduler"], _ = request.getfixturevalue("scheduler")
    main = execute(CELL)
    first = open_study(**options).grid(main.fitted, main.JOBS)
    assert [model.value_ for model in first] == [13, 19]
    assert (first[0].process_ == os.getpid()) == (where != "dask")
    assert type(first[0]) is main.Model
    assert main.Model.fit.__globals__ is vars(main)

    main = execute(CELL)
    again = open_study().grid(main.fitted, main.JOBS)
    assert [model.process_ for model in again] == [model.process_ for model in first]
    assert type(again[0]) is main.Model


def test_closures_are_told_apart_by_what_they_hold(open_study):
    def times(factor):
        return lambda x: factor * x

    assert [open_study().fit(times(factor), x=2) for factor in (2, 3)] == [4, 6]


def test_an_estimator_is_its_class_its_parameters_and_what_it_has_learned():
    def learned(y):
        return Ridge().fit([[0], [1]], y)

    models = [Ridge(), Ridge(2.0), learned([0, 1]), learned([1, 0])]
    assert len(set(map(Digester(), models))) == 4
    assert Digester()([Ridge(), learned([0, 1])]) == Digester()(models[::2])
