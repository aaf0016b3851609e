"""Random-effects meta-analysis of a score, from each site's value and 95% interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special, stats

_Z = float(stats.norm.ppf(0.975))
_SHARED_DIGITS = 3  # the significant digits that a shared report keeps


class Scale(NamedTuple):
    """An increasing transformation under which a score is about normal, and its inverse."""

    name: str
    forward: Callable[[Any], Any]
    back: Callable[[Any], Any]


LOGIT = Scale("logit", special.logit, special.expit)
LOG = Scale("log", np.log, np.exp)
ORIGINAL = Scale("original", np.asarray, np.asarray)
# One minus the scaled Brier score is a ratio of two mean squared errors.
LOG_COMPLEMENT = Scale("log of 1 - score", lambda x: -np.log1p(-x), lambda y: -np.expm1(-y))
_SCALES = {
    **dict.fromkeys(["concordance", "uno_concordance", "auroc", "auprc", "brier"], LOGIT),
    "expected_over_observed": LOG,
    "scaled_brier": LOG_COMPLEMENT,
}


def scale_of(metric: str) -> Scale:
    """The scale on which a metric of the registry is pooled."""
    return _SCALES.get(metric, ORIGINAL)


class Interval(NamedTuple):
    """A ``value`` and the ends of a 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class MetaAnalysis:
    """The result of `random_effects`.

    Attributes:
        mean: The average over sites, with its confidence interval, in the score's own units.
        prediction: The same value, with the prediction interval for the true score at a new site.
        tau: The standard deviation of the sites' true scores, on the scale of the analysis.
        i_squared: The share of the variance that is between sites, from 0 to 1.
        q, p_value: Cochran's test of the hypothesis that all sites have one true score.
        weights: Each site's share of the mean.
    """

    mean: Interval
    prediction: Interval
    tau: float
    i_squared: float
    q: float
    p_value: float
    weights: np.ndarray


def effect_and_variance(score: Interval, scale: Scale) -> tuple[float, float]:
    """A site's score on a ``scale``, and its variance there. Both are NaN if either is unknown.

    The standard error is the mean distance from the value to the interval's ends, over 1.96. An
    end at the limit of the scale, such as an AUROC of 1, is left out of that mean. A value that
    was rounded to a step h has the further variance h² / 12.
    """
    if not score.low <= score.high:
        return math.nan, math.nan
    half_step = rounding_step(score.value) / 2 if all(map(_is_rounded, score)) else 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        effect, low, high = scale.forward(np.array(score))
        below, above = scale.forward(score.value + np.array([-half_step, half_step]))
        distances = np.array([effect - low, high - effect])
    distances = distances[np.isfinite(distances)]
    if not distances.size:
        return math.nan, math.nan
    variance = (distances.mean() / _Z) ** 2 + (above - below) ** 2 / 12
    return (float(effect), float(variance)) if 0 < variance < math.inf else (math.nan, math.nan)


def rounding_step(value: float) -> float:
    """The unit of the last digit that a shared report keeps of a value."""
    if value == 0 or not math.isfinite(value):
        return 0.0
    return 10.0 ** (math.floor(math.log10(abs(value))) + 1 - _SHARED_DIGITS)


def _is_rounded(number: float) -> bool:
    return number == float(f"{number:.{_SHARED_DIGITS}g}")


def random_effects(
    effects: np.ndarray, variances: np.ndarray, scale: Scale = ORIGINAL
) -> MetaAnalysis:
    """Pool k >= 2 ``effects`` under the model y_i ~ Normal(mu, v_i + tau²).

    tau² is estimated by REML, and mu by the mean with weights w_i = 1 / (v_i + tau²). Its variance
    is Hartung and Knapp's, but never less than the usual one::

        se² = max(1, sum(w_i (y_i - mu)²) / (k - 1)) / sum(w_i)

    The confidence interval is mu ± t se, and the prediction interval mu ± t sqrt(se² + tau²), where
    t has k - 1 degrees of freedom. This is ``rma(method="REML", test="adhoc")`` of R's metafor.
    """
    degrees = len(effects) - 1
    tau_squared = _reml(effects, variances)
    weights = 1 / (variances + tau_squared)
    mean = np.average(effects, weights=weights)
    variance = max(1.0, _weighted_squares(effects, weights) / degrees) / weights.sum()

    def interval(spread: float) -> Interval:
        margin = stats.t.ppf(0.975, degrees) * spread
        with np.errstate(over="ignore"):
            return Interval(*map(float, scale.back(mean + np.array([0, -margin, margin]))))

    precisions = 1 / variances
    typical_variance = degrees / (precisions.sum() - (precisions**2).sum() / precisions.sum())
    q = _weighted_squares(effects, precisions)
    return MetaAnalysis(
        mean=interval(math.sqrt(variance)),
        prediction=interval(math.sqrt(variance + tau_squared)),
        tau=math.sqrt(tau_squared),
        i_squared=float(tau_squared / (tau_squared + typical_variance)),
        q=q,
        p_value=float(stats.chi2.sf(q, degrees)),
        weights=weights / weights.sum(),
    )


def _weighted_squares(effects: np.ndarray, weights: np.ndarray) -> float:
    return float(weights @ (effects - np.average(effects, weights=weights)) ** 2)


def _reml(effects: np.ndarray, variances: np.ndarray) -> float:
    """The tau² that maximises the restricted likelihood.

    That can have two maxima, so a grid finds the higher one before Brent's method refines it.
    """

    def deviance(tau: float) -> float:
        weights = 1 / (variances + tau**2)
        determinants = np.log(weights.sum()) - np.log(weights).sum()
        return float(determinants + _weighted_squares(effects, weights))

    errors = np.sqrt(variances)
    grid = np.r_[0, np.geomspace(errors.min() / 100, 2 * (np.ptp(effects) + errors.max()), 60)]
    best = int(np.argmin([deviance(tau) for tau in grid]))
    if best == 0:
        return 0.0
    bounds = grid[best - 1], grid[min(best + 1, len(grid) - 1)]
    return float(optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-10}).x ** 2)
