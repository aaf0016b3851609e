"""A numeric column as bins, and back again. The bins and the decimals rest on noisy counts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.interpolate import PchipInterpolator

from ehrprep.cohorts.predictors import FLAG_RANGE, Predictor
from ehrstudy.privacy import shares
from ehrstudy.privacy.quantiles import Guess
from ehrstudy.privacy.sums import Sums

_MOST_DECIMALS = 6
_CLEAR = 3.5  # standard deviations of the noise
_CEILING = 3.0  # the same, for a bin past a ceiling
_LEAST_SHARE = 0.02  # of a column's numbers, for their decimals to be the column's
_FEW = 8  # possible values, which each get a bin however large the noise is
_BINS_A_TAIL_BIN = 6  # a column gets one more bin in each tail for so many others
_TINY = 1e-9  # the share of an empty bin, so that the distribution function keeps rising


@dataclass(frozen=True)
class Format:
    """How a column's numbers are written, and whether clearly some are zero, or negative."""

    decimals: int = 0
    has_zeros: bool = True
    has_negatives: bool = False

    @property
    def step(self) -> float:
        """The distance between two neighbouring values."""
        return 10.0**-self.decimals

    @property
    def least(self) -> float:
        """The least value that can be written."""
        return -np.inf if self.has_negatives else 0.0 if self.has_zeros else self.step


def formats(columns: list[np.ndarray], guesses: list[Guess], sums: Sums) -> list[Format]:
    """The format of each column, from one histogram of its numbers' signs and decimals."""
    if not columns:
        return []
    width, kinds = _MOST_DECIMALS + 2, []
    for numbers in columns:
        kind = np.where(numbers == 0, 2 * width, _decimals(numbers) + width * (numbers < 0))
        kinds.append(np.where(np.isnan(numbers), -1, kind).astype(np.int8))
    name, share = "signs and decimals of each number", shares.SYNTHETIC_NUMBER_FORMATS
    counts, noise = sums.tally(name, np.array(kinds), 2 * width + 1, share)

    found = []
    for count, guess in zip(counts, guesses, strict=True):
        is_clear = count > _CLEAR * noise
        by_decimals = (count * is_clear)[:-1].reshape(2, width).sum(axis=0)
        decimals = int(
            np.flatnonzero(by_decimals > _LEAST_SHARE * by_decimals.sum()).max(initial=0)
        )
        spread = float(np.ptp(guess.at(np.array([0.1, 0.9]))))
        if decimals > _MOST_DECIMALS or not is_clear.any():  # the spread says how many matter
            significant = 4 if is_clear.any() else 1
            decimals = int(np.clip(significant - np.floor(np.log10(spread + 1e-15)), 0, 15))
        has_negatives = is_clear[width:-1].any() or guess.at(0.2) < -(10.0**-decimals)
        has_zeros = is_clear[-1] or guess.at(0.05) < 10.0**-decimals / 2
        found.append(Format(decimals, bool(has_zeros), bool(has_negatives)))
    return found


def _decimals(numbers: np.ndarray) -> np.ndarray:
    """How many decimals each number needs, but for the error of single precision."""
    needed = np.full(len(numbers), _MOST_DECIMALS + 1)
    for decimals in range(_MOST_DECIMALS, -1, -1):
        error = np.abs(numbers - numbers.round(decimals))
        needed[error <= np.minimum(1e-7 * np.abs(numbers), 0.01 * 10.0**-decimals)] = decimals
    return needed


def guess_of(predictor: Predictor) -> Guess:
    """The distribution that the private encoder found, without the knots that mark its tails."""
    values = np.array(predictor.values)
    distance = np.abs(values - predictor.centre) / predictor.spread
    inner = values[~np.isclose(distance[:, None], [3, 10]).any(axis=1)]
    if len(inner) < 2:
        inner = predictor.centre + predictor.spread * np.array([-1, 1])
    return Guess(inner, np.linspace(0.01, 0.99, len(inner)))


@dataclass(frozen=True)
class Grid:
    """Bins of a number. The ``edges`` between them lie halfway between values that can be written.

    Attributes:
        limits: The least and the greatest value that may be drawn.
        expected: Each bin's share before it is counted; None if each usual value has a bin.
        spare: A mask of the bins far out in the tails, which may well be empty.
    """

    edges: np.ndarray
    decimals: int
    limits: tuple[float, float]
    expected: np.ndarray | None = None
    spare: np.ndarray | None = None

    @classmethod
    def of_predictor(cls, predictor: Predictor, written: Format, bins: int) -> Self:
        """The grid of a column that the private encoder has read."""
        if predictor.values == FLAG_RANGE:  # by a coarse count, which can overlook a few 2s
            return cls(np.arange(4) + 0.5, 0, (0.0, 4.0))
        guess = guess_of(predictor)
        grid = cls.of(guess, written, bins, predictor.range)
        count = bins // _BINS_A_TAIL_BIN
        if grid.expected is None:
            return grid._with_upper_tail(count, predictor.range[1] if predictor.range else np.inf)
        return grid._with_tails(guess, count) if len(grid) > 2 else grid

    @classmethod
    def of_truth_values(cls) -> Self:
        """The grid of a column of false and true."""
        return cls(np.array([0.5]), 0, (0.0, 1.0))

    def _with_upper_tail(self, count: int, most: float) -> Self:
        """Bins of one value each, and then so many ever wider ones, as a count of events needs."""
        step = 10.0**-self.decimals
        tops = self.limits[1] + 4 * (2.0 ** np.arange(count + 1) - 1) * step
        tops = np.unique(np.minimum(tops, np.floor(most / step + 1e-9) * step).round(self.decimals))
        edges = np.append(self.edges, tops[:-1] + step / 2)
        return replace(self, edges=edges, limits=(self.limits[0], tops[-1]))

    def _with_tails(self, guess: Guess, count: int) -> Self:
        """With so many more bins at each end, each twice as far out as the one before."""
        step, ends = 10.0**-self.decimals, self.edges[[0, -1]]
        reach = (ends - guess.at(0.5)) / 4 / step
        further = ends + np.outer(2.0 ** np.arange(count), reach).round() * step
        further = further[(further > self.limits[0]) & (further < self.limits[1])]
        edges = np.union1d(self.edges, further)
        spare = np.append(edges < ends[0], False) | np.append(False, edges > ends[1])
        expected = np.diff(np.r_[0, np.interp(edges, *guess), 1])
        return replace(self, edges=edges, expected=expected, spare=spare)

    @classmethod
    def of(
        cls, guess: Guess, written: Format, bins: int, limits: tuple[float, float] | None = None
    ) -> Self:
        """About so many ``bins`` of equal shares, or a bin for each value if there are few.

        A value on which two quantiles fall has a bin to itself, and so has zero.
        """
        step, (least, most) = written.step, limits or (-np.inf, np.inf)
        least = max(np.ceil(least / step - 1e-9), written.least / step)
        most = max(np.floor(most / step + 1e-9), least)

        def in_steps(at: np.ndarray) -> np.ndarray:
            return (guess.at(at) / step).round().clip(least, most)

        low, high = in_steps(np.array([0.05, 0.95]))
        if high - low < max(bins, _FEW):
            low, high = max(low - 2, least), min(high + 2, most)
            return cls(
                (np.arange(low, high) + 0.5) * step, written.decimals, (low * step, high * step)
            )

        fine = in_steps(np.arange(1, 2 * bins) / (2 * bins))
        repeated = fine[1:][np.diff(fine) == 0]
        if written.has_zeros and not written.has_negatives:
            repeated = np.append(repeated, 0)
        tails = in_steps(np.array([0.4 / bins, 1 - 0.4 / bins]))
        cuts = np.unique(np.r_[fine[1::2], tails, repeated, repeated - 1]) + 0.5
        edges = cuts[(cuts > least) & (cuts < most)] * step
        expected = np.diff(np.r_[0, np.interp(edges, *guess), 1])
        return cls(edges, written.decimals, (least * step, most * step), expected)

    def __len__(self) -> int:
        return len(self.edges) + 1

    def bins(self, numbers: np.ndarray) -> np.ndarray:
        """Each number's bin. A missing value comes after the last."""
        return np.where(np.isnan(numbers), len(self), self.edges.searchsorted(numbers))

    def occupied(self, counts: np.ndarray, noise: float) -> int:
        """How many bins to keep: none past the last clear one if that is one value, a ceiling."""
        last = int(np.flatnonzero(counts > _CEILING * noise).max(initial=0))
        widths = np.diff(self.edges, prepend=-np.inf, append=np.inf)
        is_single = self.expected is None or widths[last] < 1.5 * 10.0**-self.decimals
        return last + 1 if is_single else len(self)

    def bounds(self, shares: np.ndarray, reach: float) -> np.ndarray:
        """The edges, and an end for each outer bin.

        That end is ``reach`` times the mean of an exponential tail through the last two bins.
        """
        half = 10.0**-self.decimals / 2
        least, most = self.limits[0] - half, self.limits[1] + half
        if self.expected is not None and len(self.edges) > 1:
            ratios = (shares[[1, -2]] + 0.01) / (shares[[0, -1]] + 0.01)
            tails = reach * np.diff(self.edges)[[0, -1]] / np.log1p(ratios).clip(0.5, 2)
            least = max(least, self.edges[0] - max(tails[0], 2 * half))
            most = min(most, self.edges[-1] + max(tails[1], 2 * half))
        elif self.expected is not None:
            least, most = self.edges[0] - 2 * half, self.edges[-1] + 2 * half
        return np.r_[least, self.edges, most]

    def draw(self, bins: np.ndarray, rng: np.random.Generator, reach: float = 2.0) -> np.ndarray:
        """A number in each of the ``bins``, from a smooth distribution with those bins' shares."""
        counts = np.bincount(bins, minlength=len(self) + 1)[:-1]
        shares = counts / max(counts.sum(), 1) + _TINY
        bounds, below = self.bounds(shares, reach), np.append(0, np.cumsum(shares))
        # Each bin's rows get evenly spaced quantiles, in a random order.
        order = np.lexsort((rng.random(len(bins)), bins))[: counts.sum()]
        drawn = PchipInterpolator(below, bounds)((np.arange(len(order)) + 0.5) / max(len(order), 1))
        margin, within = 10.0**-self.decimals / 4, bins[order]
        drawn = drawn.clip(bounds[within] + margin, bounds[within + 1] - margin)
        numbers = np.full(len(bins), np.nan)
        numbers[order] = drawn.round(self.decimals) + 0.0  # with no negative zero
        return numbers
