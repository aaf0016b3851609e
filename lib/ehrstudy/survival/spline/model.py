"""The penalised spline regression of both causes' hazards, which gives the default model's risks.

Each cause is fitted in two passes of `solver.solve`. The first is additive in the inputs. The
second adds what the network's ensemble members predict beyond that, interactions among the
strongest inputs, and their time-varying effects. The data set every penalty, so whatever a cohort
cannot support is shrunk away.

A model saves the arrays of `features.learn`, and these:

    edges      (intervals,) where each interval starts, on the cumulative-hazard time scale.
    centre     (F,) the mean of the F additive features.

For each cause, after its number and a dot, it saves:

    mix        (F, 1 + strongest inputs) gives the first pass's log hazard, and each input's term.
    clock      (intervals,) the standardised log time, which time-varying effects multiply.
    usual      (members,) each ensemble member's mean score.
    known      (F, members) the regression of those scores on the additive features.
    weights    Of the proportional effects, of the time-varying ones, and then the log baseline.
    draws      (DRAWS, as many) departures from them, drawn from their posterior.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.hazards import last_interval, time_in_intervals
from ehrstudy.survival.spline import features, solver
from ehrstudy.survival.spline.features import MAX_DEVIATIONS, FeatureBlock
from ehrstudy.survival.spline.solver import PersonTime, Prior
from ehrstudy.survival.weights import Weights, part

DRAWS = 200  # from the weights' posterior: five fall past each end of a 95% interval
_INTERVALS = 16  # at most, with about as many events in each
_MAX_TIME_VARYING_INPUTS = 40  # the strongest; each also interacts with the overall log hazard
_MAX_PAIRED_INPUTS = 6  # the strongest, whose 15 pairs interact
_UNCROWDED_GROUPS = 6  # in a family; with more, the prior expects as much of them all together
_SPREAD_ROWS = 10_000  # enough to rank the inputs by strength
_SQUARE_SPREAD = 1.4  # the standard deviation of a standard normal variable's square
_MIN_LOG_TIME_SPREAD = 0.8  # so that events in only a few intervals do not stretch the log time
_EVENTS_IF_NONE = 1e-3  # over all follow-up, so that an empty interval has a finite log hazard
_NO_INPUT = -1  # of a feature that comes from no single input
_PRIOR_DEVIATIONS = {
    "line": 0.25,
    "code": 0.25,
    "curve": 0.07,
    "missing": 0.1,
    "staleness": 0.05,
    "other cause": 0.5,
    "network": 0.3,
    "overall": 0.1,
    "interaction": 0.05,
    "time-varying": 0.05,
}
"""For each family of features, where the search for its weights' prior deviation starts."""


class Encoded(NamedTuple):
    """Some rows' ``covariates``, and what the network makes of them.

    Attributes:
        scores: (rows, members, 2) each ensemble member's log hazards of the two causes.
        guesses: (rows, variables) the expected values, which stand in for the missing ones.
    """

    covariates: Covariates
    scores: np.ndarray
    guesses: np.ndarray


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


def fit(
    rows: Encoded, endings: Endings, input_of_code: np.ndarray, rng: np.random.Generator
) -> Weights:
    """The regression's arrays. Cause 0 must be the commoner: cause 1 uses its log hazard."""
    regression = features.learn(rows.covariates, rows.guesses, input_of_code)
    regression["edges"] = _edges(endings)
    x, blocks = features.matrix(regression, rows.covariates, rows.guesses)
    regression["centre"] = x.mean(axis=0, dtype=float).astype(np.float32)
    x -= regression["centre"]
    for cause in np.flatnonzero(endings.happened.any(axis=0)):
        if cause == 1:
            x = _with_other_cause(x, part(regression, 0))
            blocks.append(FeatureBlock("other cause", np.array([_NO_INPUT])))
        person_time = _person_time(endings, cause, regression["edges"])
        arrays = _fit_cause(x, blocks, rows.scores[..., cause], endings.patient, person_time, rng)
        for name, array in arrays.items():
            regression[f"{cause}.{name}"] = array.astype(np.float32)
    return regression


def log_hazards(regression: Weights, rows: Encoded, draws: bool = False) -> np.ndarray:
    """Shape (1, rows, 2, intervals), or with ``draws`` from the posterior (``DRAWS``, ...).

    A cause that never happened in training has a log hazard of minus infinity.
    """
    intervals, count = len(regression["edges"]), DRAWS if draws else 1
    logs = np.full((count, len(rows.scores), 2, intervals), -np.inf, np.float32)
    for cause, arrays, x in _causes(regression, rows):
        residuals = _residual_scores(arrays, x, rows.scores[..., cause])
        proportional, time_varying, _ = _second_pass_features(arrays, x, residuals.mean(axis=1))
        weights = arrays["weights"] + arrays["draws"] if draws else arrays["weights"][None]
        of_proportional, of_time_varying, log_baseline = np.split(
            weights, [proportional.shape[1], -intervals], axis=1
        )
        constant, slope = of_proportional @ proportional.T, of_time_varying @ time_varying.T
        if draws:
            network_weight = arrays["weights"][x.shape[1]]  # the first after the additive features
            constant += _jackknife_draws(residuals, network_weight)
        logs[:, :, cause] = slope[..., None] * arrays["clock"] + log_baseline[:, None]
        logs[:, :, cause] += constant[..., None]
    return logs


def _fit_cause(
    x: np.ndarray,
    blocks: list[FeatureBlock],
    scores: np.ndarray,
    patient: np.ndarray,
    person_time: PersonTime,
    rng: np.random.Generator,
) -> Weights:
    """Both passes for one cause, from additive features ``x`` and ``scores`` (rows, members)."""
    prior = _prior(blocks)
    additive = solver.solve(x, x[:, :0], person_time, prior)
    input_of_feature = np.concatenate([block.inputs for block in blocks])
    arrays = {
        "mix": _term_weights(x, additive.weights, input_of_feature),
        "clock": person_time.log_time,
        "usual": scores.mean(axis=0),
    }

    # Only what the ensemble members predict beyond the additive features may count. The rest would
    # tell a row its own outcome, by how the member that left it out differs from the first pass.
    ridge = len(x) / additive.events.sum() / additive.variances[prior.group]
    explained = np.linalg.solve(x.T @ x + np.diag(ridge), x.T @ (scores - arrays["usual"]))
    arrays["known"] = explained.astype(np.float32)
    left_out_by = patient % scores.shape[1]
    held_out_score = _residual_scores(arrays, x, scores)[np.arange(len(x)), left_out_by]

    proportional, time_varying, further = _second_pass_features(arrays, x, held_out_score)
    full = solver.solve(proportional, time_varying, person_time, _prior(blocks + further), additive)
    log_baseline = np.log(full.baseline + _EVENTS_IF_NONE / person_time.exposure.sum())
    return arrays | {"weights": np.r_[full.weights, log_baseline], "draws": full.draws(DRAWS, rng)}


def _causes(regression: Weights, rows: Encoded) -> Iterator[tuple[int, Weights, np.ndarray]]:
    """Each cause that has a hazard, with its arrays and its additive features."""
    x, _ = features.matrix(regression, rows.covariates, rows.guesses)
    x -= regression["centre"]
    commoner, rarer = part(regression, 0), part(regression, 1)
    yield 0, commoner, x
    if rarer:
        yield 1, rarer, _with_other_cause(x, commoner)


def _with_other_cause(x: np.ndarray, other: Weights) -> np.ndarray:
    """The features ``x``, and as one more the ``other`` cause's additive log hazard."""
    return np.hstack([x, x @ other["mix"][:, :1]])


def _residual_scores(arrays: Weights, x: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The ensemble members' scores, less what the additive features explain: (rows, members)."""
    return scores - arrays["usual"] - x @ arrays["known"]


def _jackknife_draws(residuals: np.ndarray, weight: float) -> np.ndarray:
    """Antithetic normal errors of ``weight`` times the members' mean score: (``DRAWS``, rows).

    Each of m members left out its own share of the patients, so their mean has the grouped
    jackknife's variance: (1 - 1/m) times the sum of their squared differences from it.
    """
    members = residuals.shape[1]
    half = np.random.default_rng(0).standard_normal((DRAWS // 2, members), np.float32)
    differences = weight * np.sqrt(1 - 1 / members) * (residuals.T - residuals.mean(axis=1))
    return np.vstack([half, -half]) @ differences


def _second_pass_features(
    arrays: Weights, x: np.ndarray, network_score: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[FeatureBlock]]:
    """The features with proportional effects, those with time-varying ones, and the new blocks.

    The new features are made of the first pass's ``overall`` log hazard and its strongest terms.
    """
    first_pass = (x @ arrays["mix"]).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    overall, terms = first_pass[:, :1], first_pass[:, 1:]
    left, right = np.triu_indices(min(_MAX_PAIRED_INPUTS, terms.shape[1]), 1)
    proportional = {
        "network": network_score[:, None],
        "overall": (overall**2 - 1) / _SQUARE_SPREAD,
        "interaction": np.hstack([overall * terms, terms[:, left] * terms[:, right]]),
    }
    time_varying = {"overall": overall, "time-varying": terms}
    blocks = [
        FeatureBlock(family, np.arange(columns.shape[1]))
        for family, columns in [*proportional.items(), *time_varying.items()]
    ]
    return np.hstack([x, *proportional.values()]), np.hstack([*time_varying.values()]), blocks


def _term_weights(x: np.ndarray, weights: np.ndarray, input_of_feature: np.ndarray) -> np.ndarray:
    """The matrix that takes ``x`` to its additive log hazard, and to the strongest inputs' terms.

    The log hazard is standardised. A term is divided by the geometric mean of its own spread and a
    typical term's, so that under one prior more is expected of the stronger inputs.
    """
    inputs = np.unique(input_of_feature[input_of_feature != _NO_INPUT])
    of_terms = weights[:, None] * (input_of_feature[:, None] == inputs)
    columns = np.column_stack([weights, of_terms]).astype(np.float32)
    spread = (x[:: 1 + len(x) // _SPREAD_ROWS] @ columns).std(axis=0) + 1e-6
    count = min(_MAX_TIME_VARYING_INPUTS, (spread[1:] > 2e-6).sum())  # no constant terms
    strongest = 1 + np.argsort(-spread[1:])[:count]
    typical = np.linalg.norm(spread[strongest]) / np.sqrt(max(count, 1))
    divisors = np.r_[spread[0], np.sqrt(spread[strongest] * typical)].astype(np.float32)
    return columns[:, np.r_[0, strongest]] / divisors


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


def _person_time(endings: Endings, cause: int, edges: np.ndarray) -> PersonTime:
    """The rows' follow-up for one cause, split at the ``edges``."""
    is_event = endings.happened[:, cause]
    weight = _effective_weights(endings, is_event)
    exposure = time_in_intervals(endings.time, edges) * weight[:, None]
    leaving = weight[:, None] * last_interval(endings.time, edges)
    events = leaving * is_event[:, None]
    return PersonTime(
        exposure=exposure.astype(np.float32),
        events=events.astype(np.float32),
        log_time=_log_time(events.sum(axis=0) / events.sum()).astype(np.float32),
        endings=(leaving * endings.happened.any(axis=1)[:, None]).astype(np.float32),
        step_width=endings.width.astype(np.float32),
    )


def _effective_weights(endings: Endings, is_event: np.ndarray) -> np.ndarray:
    """The rows' weights over the design effect, since one patient's rows are not independent.

    The design effect is the cluster-robust variance of the martingale residuals' sum, at a constant
    hazard, over the variance that independent rows would give it.
    """
    time, weight = endings.time, endings.weight
    residual = is_event - time * (weight @ is_event) / (weight @ time)
    clustered = (np.bincount(endings.patient, weight * residual) ** 2).sum()
    return weight * (weight @ residual**2 + 1e-9) / (clustered + 1e-9)


def _log_time(event_share: np.ndarray) -> np.ndarray:
    """The log of the share of events before each interval's middle, standardised over events."""
    log_time = np.log(np.cumsum(event_share) - event_share / 2 + 0.5 / _INTERVALS)
    log_time -= event_share @ log_time
    return log_time / max(np.sqrt(event_share @ log_time**2), _MIN_LOG_TIME_SPREAD)


def _prior(blocks: list[FeatureBlock]) -> Prior:
    """A group for each input of each block. The more groups a family has, the smaller its guess."""
    keys = [(number, source) for number, block in enumerate(blocks) for source in block.inputs]
    groups, group = np.unique(keys, axis=0, return_inverse=True)
    family_names = [blocks[number].family for number in groups[:, 0]]
    _, family = np.unique(family_names, return_inverse=True)
    crowding = np.maximum(np.bincount(family)[family] / _UNCROWDED_GROUPS, 1)
    guess = np.array([_PRIOR_DEVIATIONS[name] for name in family_names]) / np.sqrt(crowding)
    return Prior(group, family, guess)
