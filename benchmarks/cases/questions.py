"""A user's own question: of many records, and of one table."""

from pathlib import Path

import duckdb

from benchmarks.cases import commands
from benchmarks.folders import in_new_folder
from benchmarks.worker import Job
from ehrprep.formats import folder
from ehrstudy import Cox, DeepSurvival, Task, evaluate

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


def library(patients: int, model: str) -> Job:
    """From a DataFrame to a model and the table of its evaluation."""
    table, estimator = commands.table(patients), {"dsa": DeepSurvival, "cox": Cox}[model]
    return Job(lambda: evaluate(estimator().fit(table, **commands.ASKED), table).table)
