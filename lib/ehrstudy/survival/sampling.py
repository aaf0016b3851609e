"""Which rows a fit without privacy learns from, and with what weights."""

from typing import Any, NamedTuple

import numpy as np

from ehrprep.cohorts.design import Design
from ehrstudy.survival.config import Config

SAMPLE = 10_000  # patients behind a statistic that needs no more
_POOL = 250_000  # rows that a fit learns from, at most
_SPLINE_ROWS = 60_000  # for the spline regression, at most


class Endings(NamedTuple):
    """How the follow-up of some rows ended.

    Attributes:
        time: On the model's time scale. An event is put in the middle of its step of that scale.
        happened: (rows, 2) whether it ended in each cause. If in neither, it was censored.
        weight: How many patients the row stands for.
        patient: Her number. Modulo the ensemble's size, it is the member that left her out.
        width: The width of the event's step.
    """

    time: np.ndarray
    happened: np.ndarray
    weight: np.ndarray
    patient: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, design: Design, time: np.ndarray, width: np.ndarray, swapped: bool) -> "Endings":
        """Of every row of a design. If the causes are ``swapped``, the competing one is first."""
        happened = design.happened[:, ::-1] if swapped else design.happened
        return cls(time, happened, design.row_weights, design.person, width)

    def at(self, rows: np.ndarray) -> "Endings":
        """Those of some of the rows."""
        return Endings(*(part[rows] for part in self))


def pool(
    design: Design,
    rows: np.ndarray,
    endings: Endings,
    config: Config,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Endings]:
    """A sample of the numbered ``rows``, and its part of the ``endings`` of all the design's rows.

    The sample's weights sum to the number of its patients.
    """
    patients = np.count_nonzero(np.bincount(design.patient[rows]))
    worth = information(endings.happened[rows]) if config.evidence else 1.0
    # A patient's months are much alike once each holds all her history.
    most = min(max(4 * patients, _POOL // 8), _POOL) if config.history else _POOL
    kept, chance = thinned(chances(design, rows, config), most, rng, worth)
    rows, weight = rows[kept], patients * (chance / chance.sum())
    # Patients are numbered at random, since the number decides their ensemble member.
    patient = rng.permutation(endings.patient.max() + 1)[endings.patient[rows]]
    return rows, endings.at(rows)._replace(weight=weight, patient=patient)


def for_spline(endings: Endings, rng: np.random.Generator) -> tuple[np.ndarray, Endings]:
    """The positions in a `pool` that the spline regression reads, and their endings."""
    most = min(max(2 * round(endings.weight.sum()), _SPLINE_ROWS // 6), _SPLINE_ROWS)
    kept, weight = thinned(endings.weight, most, rng, information(endings.happened))
    return kept, endings.at(kept)._replace(weight=weight)


def design_effect(residual: np.ndarray, weight: np.ndarray, patient: np.ndarray) -> float:
    """What the rows' weights overstate their evidence by, since a patient's rows are alike.

    It is the cluster-robust variance of the residuals' weighted sum, over the variance that as many
    independent rows would give it.
    """
    clustered = (np.bincount(patient, weight * residual) ** 2).sum()
    return (clustered + 1e-9) / (weight @ residual**2 + 1e-9)


def chances(design: Design, rows: np.ndarray, config: Config) -> np.ndarray:
    """The share of the draws that each of ``rows`` gets."""
    patient = design.patient[rows]
    spread = 1 / np.diff(design.starts)[patient] if config.by_length else np.ones(len(rows))
    is_first, share = design.first_rows[patient] == rows, config.headline_share
    spread, firsts = spread * design.row_weights[rows], is_first * design.row_weights[rows]
    return (1 - share) * spread / spread.sum() + share * firsts / firsts.sum()


def information(happened: np.ndarray) -> np.ndarray:
    """How much each row says of the hazards: each cause's events say as much as all the rest."""
    return 1 + happened @ (1 / (happened.mean(axis=0) + 1e-9))


def thinned(
    weight: np.ndarray, most: int, rng: np.random.Generator, information: Any = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """At most about ``most`` positions, and their Horvitz-Thompson weights.

    Each is kept with a chance in proportion to its ``weight`` times its ``information``, or surely.
    """
    chance, size = np.ones(len(weight)), weight * information
    if len(weight) > most:
        is_sure = np.zeros(len(weight), bool)
        for _ in range(4):  # what the sure rows cannot use is shared out again among the rest
            chance = np.minimum(1, size * (most - is_sure.sum()) / size[~is_sure].sum())
            is_sure = chance == 1
    kept = np.flatnonzero(rng.random(len(weight)) < chance)
    return kept, weight[kept] / chance[kept]
