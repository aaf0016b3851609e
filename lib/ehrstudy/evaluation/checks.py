"""Whether a model is miscalibrated, overall or in a group, allowing for the number of tests."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ehrstudy.evaluation.private import PrivateEvaluation
from ehrstudy.evaluation.scores import Evaluation
from ehrstudy.metrics import Estimate

FALSE_ALARMS = 0.05  # the most that a correct model's chance of any flag may be
_WORDS = {  # for an interval wholly below, and wholly above, the value that it is tested against
    "expected_over_observed": ("too low", "too high"),
    "calibration_slope": ("too extreme", "too moderate"),
    "expected_over_observed_relative": ("lower", "higher"),
    "auroc_relative": ("lower", "higher"),
}


def calibration_checks(
    evaluation: Evaluation | PrivateEvaluation, fewest: int = 0
) -> list[dict[str, Any]]:
    """Rows of simultaneous intervals, with a verdict wherever one excludes the ideal value.

    The ``_adjusted`` rows test expected over observed and the slope against 1, by Bonferroni's
    method. Everyone has half of the error rate, and the groups share the other half. The
    ``_relative`` rows are a second family, which sets each group against everyone: the ratio of
    expected over observed, and the difference of AUROC.

    A group is tested if it has scores, and the ``fewest`` patients with the event and without it.
    """

    def score(metric: str, group: str) -> Estimate:
        if isinstance(evaluation, PrivateEvaluation):
            return evaluation.score(metric, group=group)
        return evaluation.parts[group].score(metric)

    sizes = _sizes(evaluation, fewest)
    groups = [group for group in sizes if group != "all"]
    rows = []
    for group, size in sizes.items():
        share = 1.0 if not groups else 0.5 if group == "all" else 0.5 / len(groups)
        error_rate = FALSE_ALARMS * share / 2
        for metric in ("expected_over_observed", "calibration_slope"):
            row = _tested(metric, score(metric, group), 1.0, error_rate, size)
            rows.append(row | {"group": group, "metric": f"{metric}_adjusted"})
    for group in groups if "all" in sizes else ():
        error_rate = FALSE_ALARMS / (2 * len(groups))
        ratio = score("expected_over_observed", group) / score("expected_over_observed", "all")
        gap = score("auroc", group) - score("auroc", "all")
        relative = [("expected_over_observed_relative", ratio, 1.0), ("auroc_relative", gap, 0.0)]
        for metric, estimate, ideal in relative:
            row = _tested(metric, estimate, ideal, error_rate, sizes[group])
            rows.append(row | {"group": group, "metric": metric})
    return [row for row in rows if np.isfinite(row["low"])]


def _sizes(evaluation: Evaluation | PrivateEvaluation, fewest: int) -> dict[str, float]:
    """For each group to test, the smaller of its numbers with the event and without it."""
    metric = "expected_over_observed"
    if isinstance(evaluation, PrivateEvaluation):
        rows = evaluation.table[evaluation.table.metric == metric]
    else:
        parts = evaluation.parts.items()
        rows = pd.DataFrame([part.row(metric, group=group) for group, part in parts])
    rows = rows.dropna(subset="value").reindex(columns=["group", "patients", "events"])
    sizes = np.minimum(rows.events, rows.patients - rows.events).fillna(rows.patients)
    return {group: size for group, size in zip(rows.group, sizes, strict=True) if size >= fewest}


def _tested(
    metric: str, estimate: Estimate, ideal: float, error_rate: float, size: float
) -> dict[str, Any]:
    """A Wald interval from the resamples' standard deviation, with Student's t on ``size`` - 1.

    The resamples are too few for percentiles so far out. A ratio is taken on the log scale.
    """
    is_ratio = metric.startswith("expected_over_observed")
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.append(estimate.value, estimate.draws)
        values = np.log(values) if is_ratio else values
    centre, draws = values[0], values[1:][np.isfinite(values[1:])]
    if len(draws) < 2 or not np.isfinite(centre):
        return {"low": np.nan}
    margin = special.stdtrit(max(size - 1, 1), 1 - error_rate / 2) * draws.std(ddof=1)
    ends = centre + np.array([-margin, margin])
    low, high = np.exp(ends) if is_ratio else ends
    below, above = _WORDS[metric]
    verdict = below if high < ideal else above if low > ideal else ""
    return {"value": estimate.value, "low": low, "high": high, "verdict": verdict}
