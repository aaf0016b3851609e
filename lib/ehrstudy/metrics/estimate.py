"""A number with its 95% interval, paired arithmetic on such numbers, and verdicts on targets."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Estimate:
    """A statistic, with its value in each resample of the patients.

    ``a - b`` and ``a / b`` are paired: they combine the two estimates within each resample, and
    refuse estimates from different resamples. If the data cannot support an estimate, its value is
    NaN and its ``reason`` says why. Arithmetic passes that reason on. Formatting, as in
    ``f"{estimate:.3f}"``, includes the 95% confidence interval.
    """

    value: float
    draws: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    resampling: Hashable = field(default=None, repr=False)
    reason: str = ""

    @classmethod
    def not_estimable(cls, reason: str) -> "Estimate":
        """A missing estimate that says why it is missing."""
        return cls(math.nan, reason=reason)

    @classmethod
    def of(cls, values: np.ndarray, resampling: Hashable) -> "Estimate":
        """From the statistic in the sample, followed by that in each resample."""
        if not np.isfinite(values[0]):
            return cls.not_estimable("undefined on these patients")
        return cls(float(values[0]), values[1:].astype(np.float64), resampling)

    @property
    def low(self) -> float:
        """Lower end of the 95% percentile interval; NaN without resamples."""
        return self._percentile(2.5)

    @property
    def high(self) -> float:
        """Upper end of the 95% percentile interval; NaN without resamples."""
        return self._percentile(97.5)

    def row(self, metric: str, **columns: Any) -> dict[str, Any]:
        """The estimate as a row of results.csv, with any further ``columns``."""
        numbers = {"value": self.value, "low": self.low, "high": self.high}
        return {"group": "all", "metric": metric, **numbers, "reason": self.reason, **columns}

    def __sub__(self, other: "Estimate") -> "Estimate":
        return combine(lambda both: both[0] - both[1], [self, other])

    def __truediv__(self, other: "Estimate") -> "Estimate":
        return combine(lambda both: both[0] / both[1], [self, other])

    def __format__(self, spec: str) -> str:
        if self.reason:
            return f"not estimable ({self.reason})"
        spec = spec or ".3f"
        interval = f" ({self.low:{spec}} to {self.high:{spec}})" if self.draws.size else ""
        return f"{self.value:{spec}}{interval}"

    def __str__(self) -> str:
        return format(self)

    def _percentile(self, percent: float) -> float:
        defined = self.draws[np.isfinite(self.draws)]
        return float(np.percentile(defined, percent)) if defined.size else math.nan


def average(estimates: Iterable[Estimate]) -> Estimate:
    """The mean of estimates from the same resamples: over seeds, folds or classes."""
    return combine(lambda values: values.mean(axis=0), list(estimates))


def verdict(estimate: Estimate, at_least: float = -math.inf, at_most: float = math.inf) -> str:
    """Judge a target: "met" if the whole interval is within it, "missed" if none of it is.

    Otherwise "inconclusive", or "not estimable". Without resamples the value alone is judged.
    """
    if estimate.reason:
        return "not estimable"
    if estimate.draws.size:
        low, high = estimate.low, estimate.high
    else:
        low = high = estimate.value
    if at_least <= low and high <= at_most:
        return "met"
    return "missed" if high < at_least or low > at_most else "inconclusive"


def combine(operation: Callable[[np.ndarray], np.ndarray], parts: list[Estimate]) -> Estimate:
    """An ``operation`` on the values of the ``parts``, and on those of each resample."""
    for part in parts:
        if part.reason:
            return part
    if len({part.resampling for part in parts}) != 1:
        raise ValueError("Only estimates from the same resamples pair: give them one Bootstrap.")
    with np.errstate(divide="ignore", invalid="ignore"):
        combined = operation(np.array([np.append(part.value, part.draws) for part in parts]))
    if not np.isfinite(combined[0]):
        return Estimate.not_estimable("the denominator is zero")
    return Estimate(float(combined[0]), combined[1:], parts[0].resampling)


def claim_verdict(estimate: Estimate, at_least: float = 0.0, simulated: bool = False) -> str:
    """Judge a paper's claim that an effect is at least so large. Simulated data test none."""
    words = {"met": "supported", "missed": "not supported", "not estimable": "not testable"}
    judged = verdict(estimate, at_least)
    return "not testable" if simulated else words.get(judged, judged)
