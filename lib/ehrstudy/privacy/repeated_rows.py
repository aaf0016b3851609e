"""A clip norm for sums to which patients with many rows contribute far more than the rest.

A clip norm that suits the usual patient takes most from those with many rows. They are often the
sickest, so the clipped sum understates the risk of a row. The error of a sum is least when about as
many patients are clipped as its noise multiplier (Amin et al. 2019, "Bounding user contributions").
"""

import numpy as np

from ehrstudy.privacy import shares
from ehrstudy.privacy.sums import Sums

_NORM_EDGES = 2.0 ** np.arange(-2, 11)  # in rows' worth
_CERTAIN_COUNT = 4.0  # standard deviations of the noise, which an empty bin all but never reaches
_LIKELY_COUNT = 1.5  # standard deviations that suffice just above a bin that holds patients
# Within the highest bin and beyond it, the number of patients above a norm is taken to fall as this
# power of the norm. They are too few to show in the noisy counts.
_TAIL_EXPONENT = 3.0
_MOST_HEADROOM = 2.8  # as a multiple of the highest bin's lower edge


def clip_norm(records: np.ndarray, sums: Sums, least: float) -> float:
    """A norm that few of the ``records``, one a patient, exceed. It is ``least`` or more.

    It comes from one histogram of their norms, in doublings, with noise added. Each patient counts
    once in it.
    """
    bins = np.searchsorted(_NORM_EDGES[:-1], np.linalg.norm(records, axis=1))
    (counts,), noise = sums.tally(
        "sizes of the patients' contributions",
        bins[None],
        len(_NORM_EDGES),
        shares.CLIP_OF_REPEATED_ROWS,
    )
    highest = max(np.flatnonzero(counts > _CERTAIN_COUNT * noise), default=0)
    while highest + 1 < len(counts) and counts[highest + 1] > _LIKELY_COUNT * noise:
        highest += 1
    patients_to_clip = sums.noise(shares.RECALIBRATION_OF_REPEATED_ROWS)
    headroom = max(counts[highest] / patients_to_clip, 1) ** (1 / _TAIL_EXPONENT)
    lower_edge = _NORM_EDGES[highest] / 2
    return max(float(f"{lower_edge * min(headroom, _MOST_HEADROOM):.2g}"), least)
