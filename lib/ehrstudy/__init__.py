"""Survival analysis and private learning on health records.

    cohort = Cohort.from_table(frame, time="days", event="died", horizons=[365])
    train, test = cohort.split()
    evaluate(DeepSurvival().fit(train), test)

Each name is imported on first use, so TensorFlow loads only for a model that needs it.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Cohort": "ehrprep.cohorts.cohort",
    "Task": "ehrprep.task",
    "DataError": "ehrprep.errors",
    "read": "ehrprep.formats.reading",
    "DeepSurvival": "ehrstudy.survival.deep.estimator",
    "SplineHazard": "ehrstudy.survival.spline_hazard",
    "Cox": "ehrstudy.survival.cox",
    "Boosting": "ehrstudy.survival.boosting",
    "Classifier": "ehrstudy.classifiers",
    "evaluate": "ehrstudy.evaluation",
    "cross_validate": "ehrstudy.evaluation",
    "Evaluation": "ehrstudy.evaluation",
    "PrivateEvaluation": "ehrstudy.evaluation.private",
    "pool": "ehrstudy.pooling",
    "synthesize": "ehrstudy.synthesis",
    "Budget": "ehrstudy.privacy.budget",
    "load": "ehrstudy.saved",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ehrstudy' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
