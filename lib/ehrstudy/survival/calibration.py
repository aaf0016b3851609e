"""A last adjustment of the hazards' levels, so that a model counts events correctly at first rows
and at later ones. Codes pile up and values age as a record grows, and no input says by how much."""

from collections.abc import Callable

import numpy as np

from ehrprep.rows import Months
from ehrstudy.privacy.survey import Survey, shrunk_ratio

SHARE = 0.1  # of a private fit's budget
_KNOTS = np.array([0, 1 / 24, 3, 6, 9])  # years since risk started
_CLIP = 1.9  # an event may follow three of a patient's rows within the horizon
_PRIOR_EVENTS = 5.0  # added to both counts, so that a handful of events moves little
_DRIFT = 0.3  # how far the level is expected to move from one knot to the next


def levels(
    months: Months,
    patients: np.ndarray,
    hazards: Callable[[np.ndarray, np.ndarray], np.ndarray],
    horizon: float,
    survey: Survey,
) -> np.ndarray:
    """The log of observed over expected events and other deaths at each knot, shape (knots, 2).

    Each of the ``patients`` gives their first row from each knot until the next. Its expected
    numbers are ``hazards(rows, years)``: cumulative, until the horizon or the end of follow-up.
    A private fit to monthly rows has set its first rows already, and spends nothing on them here.
    """
    knot = np.searchsorted(_KNOTS, months.elapsed, "right") - 1
    opens = (np.diff(knot, prepend=-1) != 0) | (np.diff(months.patient, prepend=-1) != 0)
    rows = np.flatnonzero((opens | months.alone) & patients[months.patient])
    followed = np.minimum(months.duration[rows], horizon)
    ended = followed == months.duration[rows]
    counts = np.zeros((len(months.patients), len(_KNOTS), 4), np.float32)
    each = [months.event[rows] & ended, months.died[rows] & ended, hazards(rows, followed)]
    np.add.at(counts, (months.patient[rows], knot[rows]), np.column_stack(each))
    settled = survey.ledger is not None and not months.alone
    counts[:, 0] *= not settled
    records = counts[patients].reshape(-1, 4 * len(_KNOTS))
    totals, noise = survey.total(
        "recalibration at later visits", records, _CLIP * months.question.repeats, SHARE
    )
    first, *later = np.maximum(totals, 0).reshape(-1, 2, 2)
    ratios = [np.ones(2) if settled else np.divide(*(first + max(_PRIOR_EVENTS, 3 * noise)))]
    for observed, expected in later:
        ratios.append(ratios[-1] * shrunk_ratio(observed, expected * ratios[-1], noise, _DRIFT))
    return np.log(ratios, dtype=np.float32)


def level_at(elapsed: np.ndarray, found: np.ndarray) -> np.ndarray:
    """`levels` at each row's years since risk started, shape (rows, 2)."""
    return np.column_stack([np.interp(elapsed, _KNOTS, each) for each in found.T])
