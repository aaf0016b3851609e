"""One privacy budget, divided among steps that were each written to have all of it."""

from copy import copy
from typing import Self

import pandas as pd

from ehrprep.errors import Unsupported
from ehrstudy.privacy import accounting
from ehrstudy.privacy.sums import Sums

_KEPT_DELTA = 0.11  # of delta, for the sampling in DP-SGD and one more threshold
_LEAST_LEFT = 0.5  # of the budget, when another column's unit is to be named


class Part(Sums):
    """Private sums whose shares are of a ``fraction`` of the budget.

    DP-SGD still takes all that is left, so the model that it trains must come last.
    """

    fraction = 1.0

    def noise(self, share: float = 1.0) -> float:
        return super().noise(share * self.fraction)

    def part(self, fraction: float) -> Self:
        """Sums of the same patients in the same ledger, with this fraction of the whole budget."""
        part = copy(self)
        part.fraction = fraction
        return part

    def left(self) -> float:
        """The fraction of the whole budget that is not yet spent."""
        assert self.ledger is not None
        charges = self.ledger.charges
        delta = (1 - _KEPT_DELTA) * self.ledger.delta - sum(each.delta for each in charges)
        if delta <= 0:
            return 0.0
        spent = sum(each.noise**-2 for each in charges)
        precision = accounting.gaussian_noise(self.epsilon, delta) ** -2 - spent
        return precision * self.part(1).noise() ** 2

    def common_words(self, name: str, words: pd.Series) -> pd.Series:
        """As for any sums. It is the one step that a table can call for any number of times."""
        if self.left() < _LEAST_LEFT:
            raise Unsupported(
                "Reading the table would take most of the privacy budget. Take the units out of "
                "its cells, so that they hold plain numbers."
            )
        return super().common_words(name, words)
