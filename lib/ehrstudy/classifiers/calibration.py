"""Correct the level and slope of predicted risk from one sum over the patients."""

import numpy as np
from scipy import optimize, sparse, special

from ehrprep.hours import Windows
from ehrstudy.privacy import contributions
from ehrstudy.privacy.survey import Survey
from ehrstudy.training import Weights

_PIVOT = -1.5
_KNOTS = np.linspace(-7.5, 4.5, 13)
# Logits from the pivot past which a patient says little more about the slope; and from a given one.
_LEVER, _OWN_LEVER = 2.0, 1.0
# A bin weighs most where risk moves most, which is where a residual leaves room under the clip.
_UNITS = 1 / np.cosh(_KNOTS / 2)
_CLIP = 1.5
# A patient's many rows add up in the histogram, while their residuals partly cancel. The histogram
# needs less precision, so it is scaled down to leave most of the clip norm to the residuals.
_REPEATED_HISTOGRAM_SCALE = 0.7
# Deviations of the level, the log slope and the later visits' shift, for a sum that is all noise.
_PRIOR = (2.0, 0.5, 0.5)
_LATER = np.log1p(5) / 2  # the input years_at_risk at a typical later visit


def recalibrated(
    weights: Weights,
    logit: np.ndarray,
    windows: Windows,
    loss_weights: np.ndarray,
    survey: Survey,
    share: float,
    pivot: float | None = None,
    repeated_rows: bool = False,
) -> Weights:
    """The last layer's ``weights``, moved so that the windows' ``logit`` is calibrated.

    Each window adds its residual to a plain sum and to a sum weighted by its logit, and both sums
    are zero for a calibrated model. A histogram of the logits, released with them, tells how a line
    would move the sums. The line that cancels them is shrunk as far as they are noise. Later visits
    have sums and a level of their own. Without privacy the slope stays, since the ridge set it.
    The line turns about a ``pivot``, a logit near which events are common.

    With ``repeated_rows``, the clip norm is chosen privately to suit the patients with many rows.
    """
    pivot, lever = (_PIVOT, _LEVER) if pivot is None else (pivot, _OWN_LEVER)

    def moments(logit: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones_like(logit), np.tanh((logit - pivot) / lever)])

    distance = np.abs(np.clip(logit, _KNOTS[0], _KNOTS[-1])[:, None] - _KNOTS)
    groups = 1 + ("years_at_risk" in windows.static_names)
    residuals = (windows.label - special.expit(logit))[:, None] * moments(logit)
    units = _UNITS * _REPEATED_HISTOGRAM_SCALE if repeated_rows else _UNITS
    each = loss_weights[:, None] * np.hstack([units * np.maximum(0, 1 - distance), residuals])
    later = (groups - 1) * (np.diff(windows.patient, prepend=-1) == 0)
    place = groups * windows.patient + later, np.arange(len(each))
    records = (
        sparse.csc_matrix((np.ones(len(each)), place), (groups * len(windows.patients), len(each)))
        @ each
    ).reshape(len(windows.patients), -1)
    clip = _CLIP * windows.question.repeats
    if repeated_rows:
        clip = contributions.clip_norm(records, survey, least=clip)
    released, noise = survey.total("recalibration", records, clip, share)
    histograms, sums = np.split(released.reshape(groups, -1), [-2], axis=1)
    free = np.array([1, noise > 0, 1])

    def misfit(line: np.ndarray) -> np.ndarray:
        level, log_slope, later = line * free
        moved = pivot + level + np.exp(log_slope) * (_KNOTS - pivot) + later * np.c_[:groups]
        change = special.expit(moved) - special.expit(_KNOTS)
        if repeated_rows:
            effects = _unsmoothed(change[..., None] * moments(_KNOTS))
            moved_sums = np.einsum("gk,gkm->gm", histograms / units, effects)
        else:
            moved_sums = (histograms / units * change) @ moments(_KNOTS)
        error = (moved_sums - sums) * free[:2]
        return np.append(error / max(noise, 1), line / _PRIOR)

    level, log_slope, later = optimize.least_squares(misfit, np.zeros(3)).x * free
    slope = float(np.exp(log_slope))
    moved = {name: slope * weights[name] for name in {"output", "static", "intercept"} & {*weights}}
    moved["intercept"] += pivot + level - slope * pivot
    if groups == 2:
        moved["static"][windows.static_names.index("years_at_risk")] += later / _LATER
    return weights | moved


def _unsmoothed(values: np.ndarray) -> np.ndarray:
    """A function's ``values`` at the knots (axis 1), less the mean error of interpolating them.

    Sharing a row between two knots overstates a function by a twelfth of its second difference.
    That matters where the line moves far, as it does after training that clipped many rows.
    """
    corrected = values.copy()
    corrected[:, 1:-1] -= np.diff(values, n=2, axis=1) / 12
    return corrected
