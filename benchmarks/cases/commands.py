"""Whole commands on one table, from start-up to exit.

Large libraries are imported where they are used, or they would count toward a command's memory.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import ehrstudy
from benchmarks.peers import scripts
from benchmarks.worker import Job

ASKED = {"time": "days", "event": "died", "horizons": 365}
_FLAGS = [f"--{name}={value}" for name, value in ASKED.items()]
_PRIVATE = ["--epsilon=1", "--ledger=ledger.json"]
_READMISSION = ["--label=readmitted", "--outcome=<30", "--id=patient_nbr", "--ignore=encounter_id"]
_NEW_PATIENTS = 5  # one in so many is kept back, to score the models on
_NUMBERS = 20


def table(rows: int, numbers: int = _NUMBERS, levels: int = 5, seed: int = 0) -> Any:
    """Simulated numbers with missing values, one category, and a time to an event."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, numbers))).add_prefix("x")
    times = rng.exponential([1500 * np.exp(-x.x0), np.full(rows, 1500)])
    site = np.char.add("site ", rng.integers(levels, size=rows).astype(str))
    x = x.mask(rng.random(x.shape) < 0.1).assign(site=site)
    return x.assign(days=np.ceil(times.min(axis=0)), died=times.argmin(axis=0) == 0)


def _command(*arguments: str, out: str = "out") -> None:
    shutil.rmtree(out, ignore_errors=True)
    for file in Path().glob(f"{Path(out).stem}.*"):
        file.unlink()
    where = [] if arguments[0] == "check" else ["--out", out]
    subprocess.run([sys.executable, "-m", "ehrstudy", *arguments, *where], check=True)


def write_stays(**_: object) -> None:
    """The diabetes stays of EHRSTUDY_DATA, split by patient."""
    import pandas as pd

    file = Path(os.environ.get("EHRSTUDY_DATA", ""), "diabetes130.csv.gz")
    stays = pd.read_csv(file, dtype=str, keep_default_na=False)
    is_new = pd.util.hash_array(stays.patient_nbr.to_numpy()) % _NEW_PATIENTS == 0
    stays[~is_new].to_csv(scripts.STAYS, index=False)
    stays[is_new].to_csv(scripts.NEW_STAYS, index=False)


def readmission(model: str) -> Job:
    """`fit` on those stays. Its answer is the AUROC on the new ones."""
    return Job(
        lambda: _command("fit", scripts.STAYS, *_READMISSION, f"--model={model}"),
        answer=lambda _: scripts.auroc(ehrstudy.load("out").predict_risk(scripts.NEW_STAYS).risk),
    )


def write_cohorts(rows: int, numbers: int = _NUMBERS, levels: int = 5, **_: object) -> None:
    """Two sites' tables."""
    for seed, name in enumerate([scripts.COHORT, "other.csv"]):
        table(rows, numbers, levels, seed).round(4).to_csv(name, index=False)


def command(name: str, model: str, levels: int = 5, **_: object) -> Job:
    """A command on those tables, after whichever others it needs."""
    fit = ["fit", scripts.COHORT, *_FLAGS, f"--model={model}"]
    if levels > 5:  # so many would otherwise be refused as identifiers
        Path("schema.yml").write_text("schema: {site: {kind: category}}")
        fit.append("--params=schema.yml")
    arguments = {
        "check": ["check", scripts.COHORT, *_FLAGS],
        "fit": fit,
        "private_fit": [*fit, *_PRIVATE],
        "predict": ["predict", "model", scripts.COHORT],
        "evaluate": ["evaluate", "model", "other.csv"],
        "export": ["export", "model"],
        "update": ["update", "model", "other.csv"],
        "pool": ["pool", "first", "second"],
        "synthesize": ["synthesize", scripts.COHORT, *_FLAGS, *_PRIVATE],
    }[name]
    if "model" in arguments or name == "pool":
        _command(*fit, out="model")
    if name == "pool":
        _command("evaluate", "model", scripts.COHORT, out="first")
        _command("evaluate", "model", "other.csv", out="second")
    files = {"predict": "risks.csv", "export": "equation.sql", "synthesize": "copy.csv"}
    out = files.get(name, "out")
    return Job(lambda: _command(*arguments, out=out), warm=False)
