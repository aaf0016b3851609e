"""The predictors as bins: their noisy histograms, their features, and the way back to cells."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special, stats

from ehrprep.cohorts.predictors import Predictor
from ehrstudy.privacy import shares
from ehrstudy.privacy.sums import Sums
from ehrstudy.synthesis import words
from ehrstudy.synthesis.numbers import Grid

MOST_BINS = 32
_CLEAR = 3.0  # standard deviations of the noise, for a bin that may well be empty
_LIKELY = 1.5  # the same, for a level or a value that probably has patients
_INDICATOR = 1.4  # the scale of a level's feature, beside a number's standard deviation of 1
_CURVED = 0.6  # the scale of a number's quadratic and cubic features


@dataclass(eq=False)
class Column(ABC):
    """A column of the copy. Its ``shares`` of the patients in each bin are set by `count`."""

    name: str
    shares: np.ndarray = field(init=False)

    @abstractmethod
    def __len__(self) -> int:
        """The number of bins that are counted."""

    @abstractmethod
    def settle(self, counts: np.ndarray, noise: float, size: float) -> np.ndarray:
        """Set the shares from noisy counts. Returns the bin that each counted one is from now."""

    @abstractmethod
    def features(self, degree: int) -> np.ndarray:
        """Each bin's sufficient statistics, with a mean of zero: shape (bins, features)."""

    @abstractmethod
    def for_model(self, bins: np.ndarray) -> tuple[Predictor, np.ndarray | pd.Categorical]:
        """How the private model of the outcome reads these bins, and the cells that it reads."""

    @abstractmethod
    def cells(self, bins: np.ndarray, rng: np.random.Generator) -> pd.Series:
        """A cell in each of the ``bins``."""


@dataclass(eq=False)
class Number(Column):
    """Ordered bins, and then one for a missing value."""

    grid: Grid
    unit: str = ""
    truth_values: tuple[str, str] | None = None
    is_flag: bool = False
    may_be_missing: bool = True

    def __len__(self) -> int:
        return len(self.grid) + 1

    def settle(self, counts: np.ndarray, noise: float, size: float) -> np.ndarray:
        missing, counts = counts[-1], counts[:-1]
        missing = min(missing, size) if self.may_be_missing and missing > _CLEAR * noise else 0.0
        if missing > size / 2 and size - missing < _CLEAR * noise:
            missing = size
        filled, expected = size - missing, self.grid.expected
        if expected is None:
            # A value beyond those that clearly occur must be clear too. One between them need not.
            is_clear = (counts > _CLEAR * noise) | (counts == counts.max())
            is_between = np.cumsum(is_clear) * np.cumsum(is_clear[::-1])[::-1] > 0
            kept = is_clear | (is_between & (counts > _LIKELY * noise))
            if self.is_flag and not is_clear[2:].any():
                kept[:2] |= counts[:2] > _LIKELY * noise
        else:  # the James-Stein estimator, toward the shares that the quantiles imply
            kept = np.arange(len(counts)) < self.grid.occupied(counts, noise)
            if self.grid.spare is not None:
                kept &= ~self.grid.spare | (counts > _CLEAR * noise)
                kept[counts.argmax()] = True
            apart = counts - filled * expected
            apart -= apart.mean()
            counts = counts - apart * np.clip(
                (len(apart) - 3) * noise**2 / (apart @ apart + 1e-9), 0, 1
            )
        self.shares = np.append(with_total(counts, kept, filled), missing) / size
        return np.arange(len(self))

    def _ranks(self) -> tuple[np.ndarray, np.ndarray]:
        """The ordered bins' shares among themselves, and the share below each bound."""
        among = (self.shares[:-1] + 1e-9) / (self.shares[:-1] + 1e-9).sum()
        return among, np.append(0, np.cumsum(among)).clip(0, 1)

    def features(self, degree: int) -> np.ndarray:
        among, below = self._ranks()
        rank = below[:-1] + below[1:] - 1
        features = np.sqrt(3) * rank[:, None]
        for power in range(2, min(degree, (among > 0.02).sum() - 1) + 1):
            curve = special.eval_legendre(power, rank) * np.sqrt(2 * power + 1)
            features = np.column_stack([features, _CURVED * (curve - among @ curve)])
        features = np.vstack([features, np.zeros(features.shape[1])])
        if missing := self.shares[-1]:
            is_missing = np.arange(len(self)) == len(self.grid)
            features = np.column_stack([features, 2 * (is_missing - missing)])
        return features

    def for_model(self, bins: np.ndarray) -> tuple[Predictor, np.ndarray]:
        """Each bin stands as the mean of its normal scores."""
        among, below = self._ranks()
        scores = (-np.diff(stats.norm.pdf(special.ndtri(below))) / among).clip(-3, 3)
        knots = (-3.0, 0.0, 3.0)
        return Predictor(self.name, values=knots, scores=knots), np.append(scores, np.nan)[bins]

    def cells(self, bins: np.ndarray, rng: np.random.Generator) -> pd.Series:
        if self.truth_values:
            return pd.Series(np.array([*self.truth_values, None], object)[bins])
        numbers = as_column(self.grid.draw(bins, rng), self.grid.decimals)
        if not self.unit:
            return numbers
        form = "{}%" if self.unit == "%" else "{} " + self.unit
        return numbers.astype(object).map(form.format, na_action="ignore")


@dataclass(eq=False)
class Category(Column):
    """Unordered levels. Past `MOST_BINS`, the rarest share the last bin."""

    levels: words.Levels
    _kept: pd.Series = field(init=False)  # the levels' shares by spelling, the commonest first

    def __len__(self) -> int:
        return len(self.levels)

    def settle(self, counts: np.ndarray, noise: float, size: float) -> np.ndarray:
        position = np.arange(len(counts))
        least = np.select([position < self.levels.sure, position < len(counts) - 2], [0, 1], _CLEAR)
        kept = (counts > least * noise) | (counts == counts.max())
        level_shares = with_total(counts, kept, size) / size
        order = np.argsort(-level_shares, kind="stable")[: np.count_nonzero(level_shares)]
        self._kept = pd.Series(level_shares[order], np.array(self.levels.spellings, object)[order])
        bins = np.full(len(counts), min(len(order), MOST_BINS) - 1)
        bins[order] = np.minimum(np.arange(len(order)), MOST_BINS - 1)
        self.shares = np.bincount(bins, level_shares)
        return bins

    @property
    def without_names(self) -> float:
        """The share of the patients whose level is not written by its own name."""
        spellings = self._kept.index.fillna("")
        is_unnamed = spellings.str.fullmatch(rf"{words.OTHER}|unnamed \d+")
        return float(self._kept[np.asarray(is_unnamed, bool)].sum())

    def features(self, degree: int) -> np.ndarray:
        centred = np.eye(len(self.shares)) - self.shares
        return 2 * centred[:, 1:] if len(self.shares) == 2 else _INDICATOR * centred

    def for_model(self, bins: np.ndarray) -> tuple[Predictor, pd.Categorical]:
        levels = tuple(f"bin{position}" for position in range(len(self.shares)))
        return Predictor(self.name, levels), pd.Categorical.from_codes(bins, levels)

    def cells(self, bins: np.ndarray, rng: np.random.Generator) -> pd.Series:
        cells = self._kept.index.to_numpy(object)[bins]
        if (is_pooled := bins == MOST_BINS - 1).any():
            cells[is_pooled] = words.draw(self._kept.iloc[MOST_BINS - 1 :], is_pooled.sum(), rng)
        return pd.Series(cells)


def count(columns: list[Column], bins: np.ndarray, sums: Sums) -> tuple[float, float]:
    """Give the columns their shares from one noisy histogram each, and renumber ``bins`` to suit.

    ``bins`` has a row for each column. Returns the number of patients by these histograms, which is
    closer than the first count, and the standard deviation of the noise in each bin.
    """
    widths = np.array([len(column) for column in columns])
    name, share = "histogram of each predictor", shares.SYNTHETIC_HISTOGRAMS
    counts, noise = sums.tally(name, bins, widths.max(), share)
    histograms = [each[:width] for each, width in zip(counts, widths, strict=True)]
    size = max(np.average([each.sum() for each in histograms], weights=1 / widths), noise)
    for column, histogram, of_column in zip(columns, histograms, bins, strict=True):
        of_column[:] = column.settle(histogram, noise, size)[of_column]
    return float(size), noise


def with_total(counts: np.ndarray, kept: np.ndarray, total: float) -> np.ndarray:
    """The nearest counts that are never negative, are zero unless ``kept``, and have this total."""
    falling = np.sort(counts[kept])[::-1]
    excess = (np.cumsum(falling) - total) / np.arange(1, len(falling) + 1)
    return np.maximum(counts - excess.max(), 0) * kept


def as_column(numbers: np.ndarray, decimals: int) -> pd.Series:
    """Rounded numbers, as integers if they have no decimals."""
    column = pd.Series(numbers.round(decimals))
    if decimals or column.abs().max() >= 2**62:
        return column
    return column.astype("Int64" if column.hasnans else "int64")
