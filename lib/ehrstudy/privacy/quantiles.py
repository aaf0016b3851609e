"""Private quantiles of numbers that have no known bounds, from a few histograms with noise added.

Each column starts from a guess that covers every magnitude. A round cuts the guess into bins of
equal chance, counts the patients in each, and moves the guess toward those counts. So
the bins close in on the patients, by as many times a round as there are bins.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from ehrprep.cohorts.values import LARGEST
from ehrstudy.privacy.sums import Sums

ROUNDS = 5
_FLOOR = 0.01  # of the guess, which outlasts a round, so that a later one can undo its mistake


class Guess(NamedTuple):
    """A distribution function: the share that is ``below`` each of some rising ``values``."""

    values: np.ndarray
    below: np.ndarray

    @classmethod
    def vague(cls, limits: tuple[float, float] | None = None, negative: float = 0.1) -> "Guess":
        """Likeliest between 1 and 200, as most measurements are; or mostly even within limits."""
        sizes = np.logspace(-12, np.log10(LARGEST), 121)
        positive, minus = (stats.t.cdf(np.log10(sizes), 2, usual) for usual in (1.2, 0))
        below = np.r_[negative * (1 - minus[::-1]), negative + 0.05 + (0.95 - negative) * positive]
        values = np.r_[-sizes[::-1], sizes]
        if limits and np.isfinite(limits).all() and limits[0] < limits[1]:
            inside = np.unique(values.clip(*limits))
            even = (inside - inside[0]) / np.ptp(inside)
            below = np.interp(inside, values, below)
            values, below = inside, 3 * even + (below - below[0]) / max(np.ptp(below), 1e-9)
        return cls(values, (below - below[0]) / np.ptp(below))

    def at(self, shares: np.ndarray | float) -> np.ndarray:
        """Quantiles."""
        return np.interp(shares, self.below, self.values)

    def given(self, shares: np.ndarray) -> "Guess":
        """With these ``shares`` in its bins of equal chance, and the same shape within each."""
        cuts = np.linspace(0, 1, len(shares) + 1)
        knots = np.union1d(self.below, cuts)
        return Guess(self.at(knots), np.interp(knots, cuts, np.append(0, np.cumsum(shares))))


def locate(
    sums: Sums,
    name: str,
    numbers: Sequence[np.ndarray],
    guesses: Sequence[Guess],
    filled: np.ndarray,
    share: float,
    rounds: int = ROUNDS,
) -> list[Guess]:
    """Better ``guesses`` at columns of one number a patient, with about ``filled`` not NaN."""
    noise = sums.noise(share / rounds) * np.sqrt(len(numbers))
    width = int(np.clip(sums.size / max(noise, 1e-9) / 2, 6, 48))
    cuts = np.arange(1, width) / width
    for turn in range(rounds):
        bins = [
            np.where(np.isnan(column), -1, guess.at(cuts).searchsorted(column))
            for column, guess in zip(numbers, guesses, strict=True)
        ]
        called = f"{name}, round {turn + 1}"
        counts, noise = sums.tally(called, np.array(bins), width, share / rounds)
        guesses = [
            guess.given(_shares(histogram, max(total, noise, 1), noise))
            for guess, histogram, total in zip(guesses, counts, filled, strict=True)
        ]
    return list(guesses)


def _shares(counts: np.ndarray, total: float, noise: float) -> np.ndarray:
    """The nearest shares that sum to 1, shrunk toward equal ones as far as noise explains them."""
    width, apart = len(counts), counts - counts.mean()
    trust = max(0, 1 - (width - 3) * noise**2 / max(apart @ apart, 1e-9))  # James and Stein
    shares = 1 / width + trust * apart / total
    excess = (np.cumsum(np.sort(shares)[::-1]) - 1) / np.arange(1, width + 1)
    return (1 - _FLOOR) * np.maximum(shares - excess.max(), 0) + _FLOOR / width
