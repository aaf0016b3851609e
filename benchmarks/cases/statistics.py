"""Influence and metrics."""

import itertools

import numpy as np

from benchmarks import inputs
from benchmarks.worker import Job
from ehrstudy.influence import Influence, Objective, Patients
from ehrstudy.metrics import Binary, Bootstrap, Survival, concordant_pairs


def influence(patients: int, tested: int, features: int) -> Job:
    """Each group's helpfulness for each test patient, from the design matrix on."""
    design, label, coefficients, group = inputs.regression(patients + tested, features)

    def run() -> np.ndarray:
        objective = Objective(Patients(design[:patients], label[:patients]), inputs.RIDGE)
        test = Patients(design[patients:], label[patients:])
        return Influence(objective, coefficients, test).of_groups(group[:patients]).to_numpy()

    return Job(run, warm=False, answer=np.ravel)


def concordance(rows: int) -> Job:
    """Harrell's index."""
    outcomes = inputs.survival(rows)
    return Job(lambda: [concordant_pairs(*outcomes).concordance], warm=False, answer=list)


def intervals(patients: int) -> Job:
    """Concordance and AUROC, each with its interval from 1,000 resamples."""
    duration, event, risk = inputs.survival(patients)
    seeds = itertools.count()  # so that the resamples are never cached

    def run() -> object:
        resampled = Bootstrap(patients, 1000, next(seeds))
        ranked = Survival(duration, event, resampled).concordance(risk)
        return ranked.low, Binary(event, resampled).auroc(risk).low

    return Job(run, warm=False)


def group_influence(patients: int) -> Job:
    """`influence` at the width of the summary features."""
    return influence(patients, patients // 10, 500)
