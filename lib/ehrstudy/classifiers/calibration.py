"""Logistic recalibration, of the intercept and the slope, from one sum over the patients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from ehrprep.cohorts.design import Design
from ehrstudy.privacy.repeated_rows import clip_norm
from ehrstudy.privacy.sums import Sums
from ehrstudy.training import Weights

YEARS_AT_RISK = "years_at_risk"  # the input that tells later visits from first ones
_LATER = np.log1p(5) / 2  # its value at a typical later visit
_PIVOT = -1.5  # the logit about which the line turns, unless another is given
# Logits from the pivot past which a patient says little more about the slope; and from a given one.
_LEVER, _OWN_LEVER = 2.0, 1.0
_KNOTS = np.linspace(-7.5, 4.5, 13)  # of the histogram of logits
# A bin weighs most where risk moves most, which is where a residual leaves room under the clip.
_BIN_WEIGHTS = 1 / np.cosh(_KNOTS / 2)
# A patient's many rows add up in the histogram, while their residuals partly cancel. The histogram
# needs less precision, so it is scaled down to leave most of the clip norm to the residuals.
_REPEATED_HISTOGRAM_SCALE = 0.7
_CLIP = 1.5
# Prior standard deviations of the intercept, the log slope and the later visits' shift.
_PRIOR = (2.0, 0.5, 0.5)


class Predicted(NamedTuple):
    """Each training row's ``logit``, its ``label``, and its ``weight`` in the loss."""

    logit: np.ndarray
    label: np.ndarray
    weight: np.ndarray


class Line(NamedTuple):
    """A correction of the logit z to ``pivot + shift + slope (z - pivot)``.

    Later visits, if there are any, are shifted by ``later`` as well.
    """

    pivot: float
    shift: float
    slope: float
    later: float

    @classmethod
    def of(
        cls,
        rows: Predicted,
        design: Design,
        sums: Sums,
        share: float,
        pivot: float | None,
        has_visits: bool,
        repeated_rows: bool,
    ) -> "Line":
        """The line that calibrates the ``rows``. It turns about a logit where events are common.

        Each row adds its residual to a plain sum and to a sum weighted by its logit, and both sums
        are zero for a calibrated model. A histogram of the logits, released with them, tells how a
        line would move the sums. The line that cancels them is shrunk as far as they are noise.
        Later visits have sums of their own. Without privacy the slope stays, since the ridge set
        it. With ``repeated_rows``, the clip norm is chosen privately, to suit many rows.
        """
        pivot, lever = (_PIVOT, _LEVER) if pivot is None else (pivot, _OWN_LEVER)

        def moments(logit: np.ndarray) -> np.ndarray:
            return np.column_stack([np.ones_like(logit), np.tanh((logit - pivot) / lever)])

        bin_weights = _BIN_WEIGHTS * (_REPEATED_HISTOGRAM_SCALE if repeated_rows else 1)
        distance = np.abs(np.clip(rows.logit, _KNOTS[0], _KNOTS[-1])[:, None] - _KNOTS)
        residuals = (rows.label - special.expit(rows.logit))[:, None] * moments(rows.logit)
        of_rows = np.hstack([bin_weights * np.maximum(0, 1 - distance), residuals])
        groups = 2 if has_visits else 1  # first rows, and later ones
        records = _by_patient(rows.weight[:, None] * of_rows, design, groups)
        clip = _CLIP * design.row_cap
        if repeated_rows:
            clip = clip_norm(records, sums, least=clip)
        totals, noise = sums.total("recalibration", records, clip, share)
        histograms, residual_sums = np.split(totals.reshape(groups, -1), [-2], axis=1)
        is_free = np.array([True, sums.private, True])

        def misfit(parameters: np.ndarray) -> np.ndarray:
            shift, log_slope, later = parameters * is_free
            moved = pivot + shift + np.exp(log_slope) * (_KNOTS - pivot) + later * np.c_[:groups]
            effects = (special.expit(moved) - special.expit(_KNOTS))[..., None] * moments(_KNOTS)
            if repeated_rows:
                effects = _unsmoothed(effects)
            moved_sums = np.einsum("gk,gkm->gm", histograms / bin_weights, effects)
            error = (moved_sums - residual_sums) * is_free[:2]
            return np.append(error / max(noise, 1), parameters / _PRIOR)

        shift, log_slope, later = optimize.least_squares(misfit, np.zeros(3)).x * is_free
        return cls(pivot, shift, float(np.exp(log_slope)), later)

    def applied(self, weights: Weights, static_names: Sequence[str]) -> Weights:
        """A network's weights, with the line folded into its last layer."""
        last_layer = {"output", "static", "intercept"} & weights.keys()
        moved = {name: self.slope * weights[name] for name in last_layer}
        moved["intercept"] += self.pivot + self.shift - self.slope * self.pivot
        if YEARS_AT_RISK in static_names:
            moved["static"][static_names.index(YEARS_AT_RISK)] += self.later / _LATER
        return weights | moved


def _by_patient(of_rows: np.ndarray, design: Design, groups: int) -> np.ndarray:
    """Each patient's sum over her rows; of two ``groups``, her first row and then the others."""
    is_later = (np.diff(design.patient, prepend=-1) == 0) & (groups == 2)
    cells = groups * design.patient + is_later, np.arange(design.rows)
    shape = groups * len(design.patients), design.rows
    membership = sparse.csc_matrix((np.ones(design.rows), cells), shape)
    return (membership @ of_rows).reshape(len(design.patients), -1)


def _unsmoothed(values: np.ndarray) -> np.ndarray:
    """A function's ``values`` at the knots (axis 1), less the mean error of interpolating them.

    Sharing a row between two knots overstates a function by a twelfth of its second difference.
    That matters where the line moves far, as it does after training that clipped many rows.
    """
    corrected = values.copy()
    corrected[:, 1:-1] -= np.diff(values, n=2, axis=1) / 12
    return corrected
