"""The spline regression of both causes' hazards: `SplineHazard`, and the default's last layer.

A model saves the arrays of `features.learn`, and these:

    edges      (intervals,) where each interval starts, on the cumulative-hazard time scale.
    centre     (F,) the mean of the F additive features.

For each cause, after its number and a dot, it saves those of `regression.fit`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.hazards import last_interval, time_in_intervals
from ehrstudy.survival.sampling import Endings, design_effect
from ehrstudy.survival.spline import features, regression
from ehrstudy.survival.spline.features import FeatureBlock
from ehrstudy.survival.spline.likelihoods import PersonTime, PiecewiseExponential
from ehrstudy.survival.spline.matrix import Matrix
from ehrstudy.survival.weights import Weights, part, prefixed

_INTERVALS = 16  # at most, with about as many events in each
_MIN_LOG_TIME_SPREAD = 0.8  # so that events in only a few intervals do not stretch the log time
_OTHER_CAUSE = FeatureBlock("other cause", np.array([regression.NO_INPUT]))


class Encoded(NamedTuple):
    """Some rows' ``covariates``, and what the network makes of them.

    Attributes:
        scores: (rows, members, 2) each ensemble member's log hazards of the two causes.
        guesses: (rows, variables) the expected values, which stand in for the missing ones.
    """

    covariates: Covariates
    scores: np.ndarray
    guesses: np.ndarray

    @classmethod
    def plain(cls, covariates: Covariates, typical: np.ndarray) -> Self:
        """With no network, so that each variable's ``typical`` value stands in for missing ones."""
        no_scores = np.zeros((len(covariates.age), 0, 2), np.float32)
        return cls(covariates, no_scores, np.broadcast_to(typical, covariates.values.shape))


def additive_features(basis: Weights, rows: Encoded) -> tuple[Matrix, list[FeatureBlock]]:
    """The centred features, and their blocks. A ``basis`` that has no centre gets the rows'."""
    x, blocks = features.matrix(basis, rows.covariates, rows.guesses)
    if "centre" not in basis:
        basis["centre"] = x.means()
    return x.centred(basis["centre"]), blocks


def fit(basis: Weights, rows: Encoded, endings: Endings, rng: np.random.Generator) -> Weights:
    """The regression's arrays. Cause 0 must be the commoner: cause 1 uses its log hazard."""
    weights = basis | {"edges": _edges(endings)}
    x, blocks = additive_features(weights, rows)
    for cause in np.flatnonzero(endings.happened.any(axis=0)):
        if cause == 1:
            x, blocks = _with_other_cause(x, blocks, weights)
        likelihood = PiecewiseExponential(_person_time(endings, cause, weights["edges"]))
        scores = rows.scores[..., cause]
        arrays = regression.fit(x, blocks, likelihood, scores, endings.patient, rng)
        weights |= prefixed(arrays, cause)
    return weights


def refit(weights: Weights, rows: Encoded, endings: Endings, rng: np.random.Generator) -> Weights:
    """The regression's arrays, given these further patients too."""
    refitted, endings = dict(weights), _within_intervals(endings, weights["edges"], rng)
    for cause, arrays, x, blocks in _causes(weights, rows):
        if endings.happened[:, cause].any():
            person_time = _person_time(endings, cause, weights["edges"])
            likelihood = PiecewiseExponential(replace(person_time, log_time=arrays["clock"]))
            arrays = regression.refit(arrays, x, blocks, likelihood, rows.scores[..., cause], rng)
            refitted |= prefixed(arrays, cause)
    return refitted


def log_hazards(weights: Weights, rows: Encoded, draws: bool = False) -> np.ndarray:
    """Shape (1, rows, 2, intervals), or with ``draws`` from the posterior (``DRAWS``, ...).

    A cause that never happened in training has a log hazard of minus infinity.
    """
    shape = regression.DRAWS if draws else 1, len(rows.scores), 2, len(weights["edges"])
    logs = np.full(shape, -np.inf, np.float32)
    for cause, arrays, x, _ in _causes(weights, rows):
        logs[:, :, cause] = regression.predict(arrays, x, rows.scores[..., cause], draws)
    return logs


def _causes(
    weights: Weights, rows: Encoded
) -> Iterator[tuple[int, Weights, Matrix, list[FeatureBlock]]]:
    """Each cause that has a hazard, with its arrays and its additive features."""
    x, blocks = additive_features(weights, rows)
    yield 0, part(weights, 0), x, blocks
    if rarer := part(weights, 1):
        yield 1, rarer, *_with_other_cause(x, blocks, weights)


def _with_other_cause(
    x: Matrix, blocks: list[FeatureBlock], weights: Weights
) -> tuple[Matrix, list[FeatureBlock]]:
    """The features ``x``, and as one more the commoner cause's additive log hazard."""
    return x.beside(x @ weights["0.mix"][:, :1]), [*blocks, _OTHER_CAUSE]


def _edges(endings: Endings) -> np.ndarray:
    """Where the intervals start: at quantiles of the event times, with both causes counted alike.

    An edge is always the end of a step of the time scale, so tied events share an interval.
    """
    step_ends = endings.time + endings.width / 2
    by_cause = [step_ends[happened] for happened in endings.happened.T if happened.any()]
    shares = np.arange(1, _INTERVALS) / _INTERVALS
    quantiles = [np.quantile(times, shares, method="lower") for times in by_cause]
    edges = np.unique(np.sort(quantiles, axis=None)[:: len(by_cause)])
    last_event = max(times.max() for times in by_cause)
    return np.r_[0, edges[(edges > 0) & (edges < last_event)]]


def _within_intervals(endings: Endings, edges: np.ndarray, rng: np.random.Generator) -> Endings:
    """With a random time in its step for each ending whose step spans one of the ``edges``.

    That happens where a new site rounds its times more coarsely than the first site did.
    """
    time, width = endings.time, endings.width
    spans = edges.searchsorted(time - 0.499 * width) < edges.searchsorted(time + 0.499 * width)
    if not spans.any():
        return endings
    time = time + spans * width * rng.uniform(-0.5, 0.5, len(time))
    return endings._replace(time=time, width=width * ~spans)


def _person_time(endings: Endings, cause: int, edges: np.ndarray) -> PersonTime:
    """The rows' follow-up for one cause, split at the ``edges``."""
    is_event = endings.happened[:, cause]
    time, weight = endings.time, endings.weight
    martingale = is_event - time * (weight @ is_event) / (weight @ time)  # at a constant hazard
    weight = weight / design_effect(martingale, weight, endings.patient)
    exposure = time_in_intervals(time, edges) * weight[:, None]
    leaving = weight[:, None] * last_interval(time, edges)
    events = leaving * is_event[:, None]
    return PersonTime(
        exposure=exposure.astype(np.float32),
        events=events.astype(np.float32),
        log_time=_log_time(events.sum(axis=0) / events.sum()).astype(np.float32),
        endings=(leaving * endings.happened.any(axis=1)[:, None]).astype(np.float32),
        step_width=endings.width.astype(np.float32),
    )


def _log_time(event_share: np.ndarray) -> np.ndarray:
    """The log of the share of events before each interval's middle, standardised over events."""
    log_time = np.log(np.cumsum(event_share) - event_share / 2 + 0.5 / _INTERVALS)
    log_time -= event_share @ log_time
    return log_time / max(np.sqrt(event_share @ log_time**2), _MIN_LOG_TIME_SPREAD)
