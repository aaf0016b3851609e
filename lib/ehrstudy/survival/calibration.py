"""Calibration-in-the-large at first rows and at later visits.

Codes pile up and values age as a record grows, and no input says by how much. So a fit ends by
adjusting its log hazards until it expects as many events as were observed, at several times since
risk started.
"""

from collections.abc import Callable

import numpy as np

from ehrprep.cohorts.design import Design
from ehrstudy.privacy import shares
from ehrstudy.privacy.sums import Sums, shrunk_ratio

_KNOTS = np.array([0, 1 / 24, 3, 6, 9])  # years since risk started
_CLIP = 1.9  # an event may follow three of a patient's rows within the horizon
_PRIOR_EVENTS = 5.0  # added to both counts, so that a handful of events moves little
_DRIFT = 0.3  # how far the log hazard is expected to move from one knot to the next


def log_ratios(
    design: Design,
    patients: np.ndarray,
    hazards: Callable[[np.ndarray, np.ndarray], np.ndarray],
    horizon: float,
    sums: Sums,
) -> np.ndarray:
    """The log of observed over expected events of each cause at each knot, shape (knots, 2).

    Each patient in the mask ``patients`` gives her first row from each knot until the next. Its
    expected numbers are ``hazards(rows, years)``: cumulative, until the horizon or the end of
    follow-up. A private fit to monthly rows has calibrated its first rows already, and spends
    nothing on them here.
    """
    knot = np.searchsorted(_KNOTS, design.elapsed, "right") - 1
    counted = patients[design.patient]
    if design.has_history:
        counted &= (np.diff(knot, prepend=-1) != 0) | (np.diff(design.patient, prepend=-1) != 0)
    rows = np.flatnonzero(counted)
    followed = np.minimum(design.duration[rows], horizon)
    observed = design.happened[rows] & (followed == design.duration[rows])[:, None]
    counts = np.zeros((len(design.patients), len(_KNOTS), 4), np.float32)
    of_rows = np.column_stack([observed, hazards(rows, followed)]) * design.row_weights[rows, None]
    np.add.at(counts, (design.patient[rows], knot[rows]), of_rows)
    firsts_are_calibrated = sums.private and design.has_history
    if firsts_are_calibrated:
        counts[:, 0] = 0

    records, clip = counts[patients].reshape(-1, 4 * len(_KNOTS)), _CLIP * design.row_cap
    totals, noise = sums.total("recalibration at later visits", records, clip, shares.LATER_VISITS)
    first, *later = np.maximum(totals, 0).reshape(-1, 2, 2)
    ratios = [np.ones(2)]
    if not firsts_are_calibrated:
        ratios = [np.divide(*(first + max(_PRIOR_EVENTS, 3 * noise)))]
    for events, expected in later:
        ratios.append(ratios[-1] * shrunk_ratio(events, expected * ratios[-1], noise, _DRIFT))
    return np.log(ratios, dtype=np.float32)


def log_ratio_at(elapsed: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """The `log_ratios` at each row's years since risk started, shape (rows, 2)."""
    return np.column_stack([np.interp(elapsed, _KNOTS, of_cause) for of_cause in ratios.T])
