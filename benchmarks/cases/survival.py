"""Deep Survival Analysis at the paper's width, and at its full size."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.folders import in_new_folder
from benchmarks.worker import Job
from ehrprep.formats import folder
from ehrprep.months import monthly_rows
from ehrprep.sources import simulator
from ehrstudy import DeepSurvival
from ehrstudy.metrics import concordant_pairs
from ehrstudy.survival.config import DEFAULT, PAPER

_LATENTS, _BATCH = 50, 240
_PEER_BATCHES = 30  # the peer's rows are dense, at 18 MB a batch


def train(patients: int, features: int, steps: int) -> Job:
    """A whole fit of one member of `default`. It leaves some rows in rows.npz, for the peer."""
    months = monthly_rows(simulator.read(**vars(replace(simulator.PAPER, patients=patients))))
    unseen = range(features - len(months.variables) - len(months.codes))
    absent = [{"name": f"unseen_{n}", "kind": "diagnosis", "declared": False} for n in unseen]
    months = replace(months, codes=pd.DataFrame(months.codes.to_dict("records") + absent))

    rows = np.random.default_rng(0).integers(len(months.age), size=_PEER_BATCHES * _BATCH)
    values, _, codes = months.snapshot(rows)
    np.savez(
        "rows.npz",
        values=np.nan_to_num(np.column_stack([values, months.age[rows] / 100, months.male[rows]])),
        codes=np.array(codes.nonzero()),
        duration=months.duration[rows],
        event=months.event[rows],
        shape=[len(rows), codes.shape[1], _LATENTS, _BATCH],
    )
    config = DEFAULT.but(latents=_LATENTS, batch=_BATCH, steps=steps, epochs=None)
    config = config.but(members=1, evidence=False, recalibrate=False)
    return Job(lambda: DeepSurvival(config).fit(months), steps * _BATCH)


def write_files(patients: int, **_: object) -> None:
    """Plain tables in Parquet with the paper's vocabulary, once for both configurations."""
    if not Path("paper_size").exists():
        simulator.write_tables(Path("paper_size"), replace(simulator.PAPER, patients=patients))


def from_files(patients: int, configuration: str, steps: int) -> Job:
    """Read, build monthly rows, fit and score the test patients. Compilation is counted."""
    config = {"default": DEFAULT, "paper": PAPER}[configuration]
    config = config.but(latents=_LATENTS, batch=_BATCH, steps=steps, epochs=None)

    def run(work: Path) -> float:
        train, test = monthly_rows(folder.read(Path("paper_size"), work)).split()
        model = DeepSurvival(config, early_stopping=True).fit(train)
        risk, rows = model.predict_risk(test, competing=False)["5y"], test.headline
        return concordant_pairs(test.duration[rows], test.event[rows], risk).concordance

    return in_new_folder(run)
