"""The metrics that an evaluation computes and a report shows.

To add one, write a method of that name on `Binary` or `Survival`, and add an entry to `METRICS`.
To have it in private evaluations too, also write the method `_<name>` on `NoisyCounts`, and set
``private=True``.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Metric:
    """How a metric is computed and presented.

    Attributes:
        heading: The heading of its column in a report.
        measures: The section of the report that shows it.
        explanation: What the report tells its reader about it.
        needs_times: Whether it is a method of `Survival`. Otherwise it is ``method(risk)`` of
            `Binary`, and scores a label or the event by a horizon.
        by_horizon: Whether it has a value for each horizon. A method of `Survival` is then
            ``method(risk, horizon)``, and otherwise ``method(risk)``.
        within_folds: Whether it compares one patient's risk with another's. Pooling the folds of a
            cross-validation would bias it, because a fold with more events is predicted by a model
            that was fitted to fewer. It is computed in each fold and averaged.
        private: Whether a private evaluation has it.
    """

    heading: str
    measures: Literal["discrimination", "calibration"]
    explanation: str
    needs_times: bool = False
    by_horizon: bool = True
    within_folds: bool = False
    private: bool = False


# By the name of the method, which is also the name in results.csv, and in the order of its rows.
METRICS = {
    "concordance": Metric(
        "Harrell's C",
        "discrimination",
        "Harrell's concordance is the share of pairs in which the earlier event had the higher "
        "risk; a coin scores 0.5.",
        needs_times=True,
        by_horizon=False,
        within_folds=True,
        private=True,
    ),
    "uno_concordance": Metric(
        "Uno's C",
        "discrimination",
        "Uno's concordance is the same, but stops at the horizon and does not depend on censoring.",
        needs_times=True,
        within_folds=True,
    ),
    "auroc": Metric(
        "AUROC",
        "discrimination",
        "AUROC is the chance that a patient with the event (by the horizon, if there is one) has a "
        "higher risk than a patient without it; a coin scores 0.5.",
        within_folds=True,
        private=True,
    ),
    "auprc": Metric(
        "AUPRC",
        "discrimination",
        "AUPRC is the average precision for the same event.",
        within_folds=True,
    ),
    "brier": Metric(
        "Brier",
        "calibration",
        "The Brier score is the mean squared error of the risks.",
        private=True,
    ),
    "scaled_brier": Metric(
        "Scaled Brier",
        "calibration",
        "The scaled Brier score is the share of that error which the model saves over one risk for "
        "all.",
        private=True,
    ),
    "expected_over_observed": Metric(
        "Expected / observed",
        "calibration",
        "Expected over observed is 1 when the model predicts as many events as happen.",
        private=True,
    ),
    "calibration_slope": Metric(
        "Slope",
        "calibration",
        "A slope under 1 means that the risks are too extreme.",
        within_folds=True,
        private=True,
    ),
}


def named_at(metric: str, horizons: dict[str, float], position: int) -> str:
    """A metric's name in results.csv, which ends in its horizon unless that is the main one."""
    if position == 0:
        return metric
    return f"{metric}_at_{list(horizons)[position].removesuffix('y')}"
