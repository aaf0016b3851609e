"""Which rows a fit without privacy learns from, and with what weights."""

from typing import Any

import numpy as np

from ehrprep.cohorts.design import Design
from ehrstudy.survival.config import Config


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
