"""What a fit learns of its patients besides gradients: exactly, or noised and charged."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ehrstudy.privacy.ledger import Ledger

SHARES = {
    "size": 0.005,
    "choice of task": 0.02,
    "end of records": 0.01,
    "check of the records": 0.0075,
    "frequency and mean of each input": 0.02,
    "follow-up": 0.01,
    "frequency of the outcome": 0.005,
    "typical number of rows": 0.005,
    "typical length of the features": 0.01,
}
"""Shares of a target epsilon that every kind of model gives alike. Training gets what is left."""
_ENOUGH = 1000  # patients for each unit of noise in a count


@dataclass
class Survey:
    """Sums over patients. With a ``ledger``, each takes its share of ``epsilon``."""

    patients: int
    ledger: Ledger | None = None
    epsilon: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.epsilon < np.inf:
            raise ValueError(f"Epsilon must be a positive number, not {self.epsilon}.")
        self.size = float(self.patients)
        if self.ledger:
            self.size = self.ledger.size(self.patients, self.noise(SHARES["size"]))

    def noise(self, share: float = 1.0) -> float:
        """The multiplier of one release that takes a ``share`` of the budget."""
        return self.ledger.noise_for_share(self.epsilon, share) if self.ledger else 0.0

    def noise_for_training(self, rate: float, steps: int, kept: float) -> float:
        """The multiplier with which DP-SGD spends what is left, but for a share ``kept``."""
        assert self.ledger is not None
        later = [self.noise(kept)] if kept else []
        return self.ledger.noise_for_training(self.epsilon, rate, steps, later)

    def total(
        self, name: str, records: Any, clip: float, share: float | None = None
    ) -> tuple[np.ndarray, float]:
        """The sum of one row a patient, and the standard deviation of the noise in each entry."""
        if self.ledger is None:
            return records.sum(axis=0, dtype=float), 0.0
        noise = self.noise(share or SHARES[name])
        return self.ledger.release(name, records, clip, noise), clip * noise

    def tally(
        self, name: str, bins: np.ndarray, width: int, share: float
    ) -> tuple[np.ndarray, float]:
        """For each row of ``bins``, which has a column a patient, how many are in each of ``width``
        bins; and the noise. A bin of -1 is none."""
        counts, noise = self.total(name, one_hot(bins, width), np.sqrt(len(bins)), share)
        return counts.reshape(-1, width), noise

    def common_words(self, name: str, words: pd.Series) -> pd.Series:
        """The counts of the words that very many patients have, the commonest first.

        ``words`` has at most one for each patient. A small cohort spends more on this, so that a
        word of half its patients can pass the threshold.
        """
        assert self.ledger is not None
        position, names = pd.factorize(words)
        having = one_hot(position[None], len(names))
        share = float(f"{np.clip((20 * self.noise() / self.size) ** 2, 0.01, 0.2):.1g}")
        (counts,) = self.ledger.common(name, [(list(names), having)], 1.0, self.noise(share), 1)
        return counts.sort_values(ascending=False, kind="stable")

    def sample(self, width: int) -> tuple["Survey", Any]:
        """A survey of no more patients than make the noise in ``width`` means slight, and those."""
        rate = _ENOUGH * max(self.noise(), 2) * np.sqrt(max(width, 1)) / self.size
        if self.ledger is None or rate >= 1:
            return self, slice(None)
        chosen, part = self.ledger.sample(self.patients, rate), copy(self)
        part.patients, part.size = len(chosen), rate * self.size
        return part, chosen

    def usual_rows(self, starts: np.ndarray) -> float:
        """A usual number of rows for a patient, given where each one's start."""
        bounded = 1 - np.diff(starts)[:, None] ** -0.5
        (total,), noise = self.total("typical number of rows", bounded, 1.0)
        return float(max(1 - total / self.size, 0.15) ** -2) if total > 2.5 * noise else 1.0

    def mean(self, name: str, records: np.ndarray, clip: float) -> np.ndarray:
        """The mean of one row a patient."""
        return self.total(name, records, clip)[0] / self.size

    def centre(self, features: Iterator[np.ndarray], clip: float, share: float) -> np.ndarray:
        """The mean of the features, which come for some patients at a time, with zero wherever it
        could be noise alone."""
        if self.ledger is None:
            return np.sum([each.sum(axis=0, dtype=float) for each in features], 0) / self.size
        return self.ledger.centre(features, clip, self.noise(share), self.size)


def one_hot(bins: np.ndarray, width: int) -> sparse.csr_matrix:
    """A row for each column of ``bins``, with a one in each block of ``width``, or none for -1."""
    counted = bins.T >= 0
    column = (bins.T + width * np.arange(len(bins)))[counted]
    rows, shape = np.append(0, np.cumsum(counted.sum(axis=1))), (len(counted), width * len(bins))
    return sparse.csr_matrix((np.ones(len(column)), column, rows), shape)


def shrunk_ratio(
    observed: np.ndarray, expected: np.ndarray, noise: float, prior: float
) -> np.ndarray:
    """Observed over expected counts, drawn toward 1 as far as chance and ``noise`` explain them.

    ``prior`` is the standard deviation of such ratios.
    """
    signal = expected * prior**2
    excess = (observed - expected) * signal / (expected * (signal + 1) + noise**2 + 1e-9)
    return np.maximum(1 + excess, 0.05)
