"""Fits to whole tables, as a user calls them."""

from pathlib import Path

import numpy as np
import pandas as pd

import ehrstudy
from benchmarks.accuracy import protocol
from benchmarks.peers.with_tables import concordance, long_table
from benchmarks.worker import Job
from ehrstudy import Classifier, DeepSurvival, evaluate
from ehrstudy.training import step


def survival(rows: int) -> Job:
    """From a DataFrame to the default model. The first call traces the graph."""
    x, time, event = long_table(rows)
    y = pd.DataFrame({"event": event, "time": time})
    return Job(
        lambda: DeepSurvival().fit(x, y), warm=False, answer=lambda it: concordance(it.predict)
    )


def private(rows: int) -> Job:
    """The same for a private classifier, which also finds each column's kind and scale."""
    x, _, event = long_table(rows)
    return Job(lambda: Classifier(epsilon=1).fit(x, event), warm=False)


def laid_out(rows: int, layout: str) -> Job:
    """The default model on the long table, with its follow-up or its weights in a ``layout``."""
    x, years, event = long_table(rows)
    rng, table = np.random.default_rng(0), x.assign(time=years, event=event)
    asked = {"time": "time", "event": "event", "horizons": "1"}
    if layout == "dates":
        entry = pd.Timestamp("2005-01-01") + pd.to_timedelta(rng.integers(3000, size=rows), "D")
        days = pd.to_timedelta(np.ceil(365.25 * np.minimum(years, 100)), "D")
        table = table.assign(entry=entry, time=entry + days)
        asked |= {"entry": "entry", "horizons": "1y"}
    elif layout == "ages":
        entry = rng.uniform(40, 80, rows)
        table, asked = table.assign(entry=entry, time=entry + years), asked | {"entry": "entry"}
    elif layout == "weights":
        table, asked = table.assign(w=rng.uniform(1, 5, rows)), asked | {"weight": "w"}
    return Job(lambda: DeepSurvival().fit(table, **asked))


def growing(rows: int, columns: int, levels: int, horizons: int) -> Job:
    """The default model and all its scores, on numbers and one category."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    times = rng.exponential([np.exp(-table.x0), np.ones(rows)])
    table["site"] = np.char.add("site ", rng.integers(levels, size=rows).astype(str))
    table = table.assign(time=times.min(axis=0), event=times.argmin(axis=0) == 0)
    asked = {"time": "time", "event": "event", "horizons": np.linspace(1, 0.1, horizons).round(3)}
    return Job(lambda: evaluate(DeepSurvival().fit(table, **asked), table).table)


def write_cohorts(**_: object) -> None:
    """The first fold's training rows of each of the eight cohorts."""
    for study in protocol.eight():
        table = study.table[~study.tests[0]].drop(columns="patient_id")
        table.to_csv(f"cohort_{study.name}.csv", index=False)


def cohorts(ours: str = "DeepSurvival") -> Job:
    """One of our models on each of them."""
    tables = [pd.read_csv(file) for file in sorted(Path().glob("cohort_*.csv"))]
    model = getattr(ehrstudy, ours)
    return Job(lambda: [model().fit(it, time="time", event="event") for it in tables])


def new_cohorts() -> Job:
    """The same, with every graph built afresh, as for tables that a process has not met."""
    fit = cohorts().run
    return Job(lambda: (step._graph.cache_clear(), fit()))
