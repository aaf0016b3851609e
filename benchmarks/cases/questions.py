"""A user's own question: of many records, and of one table."""

import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from benchmarks.folders import in_new_folder
from benchmarks.worker import Job
from ehrprep.formats import folder
from ehrstudy import Cohort, Cox, DeepSurvival, Task, evaluate

_ASKED = {"time": "days", "event": "died", "horizons": 365}
_TABLES = {
    "patients": """SELECT 'p' || i AS patient_id,
        DATE '1940-01-01' + (i % 15_000)::INT AS birth_date,
        ['F', 'M'][i % 2 + 1] AS sex FROM range($patients) AS numbers(i)""",
    "admissions": """SELECT 'p' || i // 3 AS patient_id, DATE '2010-01-01'
        + (i % 3 * 900 + hash(i) % 890)::INT AS start, start + 4 AS "end"
        FROM range(3 * $patients) AS numbers(i)""",
    "events": """SELECT 'p' || i // 100 AS patient_id,
        TIMESTAMP '2010-01-01' + to_seconds((hash(i) % 230_000_000)::BIGINT) AS time,
        ['lab', 'lab', 'diagnosis', 'medication'][i % 4 + 1] AS kind,
        ['test', 'test', 'K', 'drug'][i % 4 + 1]
            || hash(-i) % [40, 40, 900, 300][i % 4 + 1] AS code,
        if(i % 4 < 2, hash(i, 1) % 1000 / 10, NULL) AS value
        FROM range(100 * $patients) AS numbers(i)""",
}


def write_records(patients: int) -> None:
    """Plain tables in Parquet: 100 events and three admissions a patient."""
    Path("asked").mkdir(exist_ok=True)
    for name, query in _TABLES.items():
        duckdb.sql(query, params={"patients": patients}).write_parquet(f"asked/{name}.parquet")


def readmission(patients: int) -> Job:
    """From the files to the cohort of every discharge."""
    task = Task(index="discharge", which="every", outcome="admission", horizons="30d")
    return in_new_folder(lambda work: task.cohort(folder.read(Path("asked"), work)))


def _table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 20))).add_prefix("x")
    times = rng.exponential([1500 * np.exp(-table.x0), np.full(rows, 1500)])
    table = table.mask(rng.random(table.shape) < 0.1).assign(site=rng.choice([*"abcde"], rows))
    return table.assign(days=np.ceil(times.min(axis=0)), died=times.argmin(axis=0) == 0)


def library(patients: int, model: str) -> Job:
    """From a DataFrame to a model and the table of its evaluation."""
    table, estimator = _table(patients), {"dsa": DeepSurvival, "cox": Cox}[model]
    return Job(lambda: evaluate(estimator().fit(Cohort.from_table(table, **_ASKED)), table).table)


def write_table(patients: int, **_: object) -> None:
    """That table as a CSV file, and the default model of it."""
    if not Path("table_model").exists():
        _table(patients).to_csv("table.csv", index=False)
        DeepSurvival().fit("table.csv", **_ASKED).save("table_model")


def command(patients: int, command: str) -> Job:
    """`ehrstudy fit`, `predict` or `evaluate`, from start-up to exit."""
    data, flags = Path("table.csv").absolute(), [f"--{k}={v}" for k, v in _ASKED.items()]
    given = [data, *flags] if command == "fit" else [data.with_name("table_model"), data]
    call = [sys.executable, "-m", "ehrstudy", command, *given, "--out", command]
    return in_new_folder(lambda work: subprocess.run(call, cwd=work, check=True))


def importing(**_: object) -> Job:
    """A program that only imports TensorFlow."""
    return Job(lambda: subprocess.run([sys.executable, "-c", "import tensorflow"], check=True))
