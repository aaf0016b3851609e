"""The spline regression of one outcome: a cause's log hazard, or the log odds of a label.

It is fitted in two passes of `solver.solve`. The first is additive in the inputs. The second adds
interactions among the strongest inputs, their time-varying effects, and what a network's ensemble
members predict beyond the first pass, if there is a network. The data set every penalty, so
whatever a cohort cannot support is shrunk away.

`fit` returns these arrays, which a model saves. There are F additive features.

    mix        (F, 1 + strongest inputs) gives the first pass's prediction, and each input's term.
    clock      (intervals,) the standardised log time, which time-varying effects multiply.
    usual      (members,) each ensemble member's mean score.
    known      (F, members) the regression of those scores on the additive features.
    weights    Of the proportional effects, of the time-varying ones, and then the log baseline.
    draws      (DRAWS, as many) departures from them, drawn from their posterior.

So that `refit` can add other patients, it also returns the `solver.Evidence` and the solution's
``variances`` and ``means``, unless there are very many weights.
"""

import numpy as np

from ehrstudy.survival.spline import solver
from ehrstudy.survival.spline.features import MAX_DEVIATIONS, FeatureBlock
from ehrstudy.survival.spline.likelihoods import Likelihood
from ehrstudy.survival.spline.matrix import Matrix
from ehrstudy.survival.spline.solver import Evidence, Prior, Solution
from ehrstudy.survival.weights import Weights

DRAWS = 200  # from the weights' posterior: five fall past each end of a 95% interval
NO_INPUT = -1  # of a feature that comes from no single input
SQUARE_SPREAD = 1.4  # the standard deviation of a standard normal variable's square
_MAX_TIME_VARYING_INPUTS = 40  # the strongest; each also interacts with the overall log hazard
_MAX_PAIRED_INPUTS = 6  # the strongest, whose 15 pairs interact
_UNCROWDED_GROUPS = 6  # in a family; with more, the prior expects as much of them all together
_SPREAD_ROWS = 10_000  # enough to rank the inputs by strength
_MAX_REFITTED = 1600  # weights, since their evidence takes the square of that to store
_PRIOR_DEVIATIONS = {
    "line": 0.25,
    "code": 0.25,
    "prefix": 0.15,
    "curve": 0.07,
    "curve of log odds": 0.15,
    "missing": 0.1,
    "staleness": 0.05,
    "other cause": 0.5,
    "network": 0.3,
    "overall": 0.1,
    "interaction": 0.05,
    "time-varying": 0.05,
}
"""For each family of features, where the search for its weights' prior deviation starts."""


def fit(
    x: Matrix,
    blocks: list[FeatureBlock],
    likelihood: Likelihood,
    scores: np.ndarray,
    patient: np.ndarray,
    rng: np.random.Generator,
) -> Weights:
    """Both passes, from centred additive features ``x`` and a network's ``scores`` (rows, members).

    Without a network there are no members. Otherwise each row's ``patient``, modulo their number,
    is the member that left her out.
    """
    prior, no_columns = _prior(blocks), x.dense[:, :0]
    additive = solver.solve(likelihood.use(x, no_columns), prior)
    input_of_feature = np.concatenate([block.inputs for block in blocks])
    arrays = {
        "mix": _term_weights(x, additive.weights, input_of_feature),
        "clock": likelihood.log_time,
        "usual": scores.mean(axis=0),
        "known": np.zeros((x.width, 0), np.float32),
    }
    held_out_score = no_columns
    if members := scores.shape[1]:
        # Only what the members predict beyond the additive features may count. The rest would tell
        # a row its own outcome, by how the member that left it out differs from the first pass.
        ridge = len(x) / likelihood.events / additive.variances[prior.group]
        products = x.gram(np.ones(len(x)), no_columns) + np.diag(ridge)
        explained = np.linalg.solve(products, x.sums(scores - arrays["usual"]))
        arrays["known"] = explained.astype(np.float32)
        left_out_by = patient[:, None] % members
        held_out_score = np.take_along_axis(_residual_scores(arrays, x, scores), left_out_by, 1)

    proportional, time_varying, further = _second_pass_features(arrays, x, held_out_score)
    likelihood.use(x.beside(proportional), time_varying)
    start = additive.weights, additive.variances
    solution = solver.solve(likelihood, _prior(blocks + further), start)
    return arrays | _stored(solution, rng)


def refit(
    arrays: Weights,
    x: Matrix,
    blocks: list[FeatureBlock],
    likelihood: Likelihood,
    scores: np.ndarray,
    rng: np.random.Generator,
) -> Weights:
    """The second pass for the earlier patients and these new ones together.

    Each set of patients has its own baseline. The result keeps that of the earlier ones.
    """
    if "information" not in arrays:
        return arrays
    mean_score = _mean_score(_residual_scores(arrays, x, scores))
    proportional, time_varying, further = _second_pass_features(arrays, x, mean_score)
    weights, log_baseline = np.split(arrays["weights"].astype(float), [-len(arrays["clock"])])
    information, pull, events = (arrays[name].astype(float) for name in Evidence._fields)
    solution = solver.solve(
        likelihood.use(x.beside(proportional), time_varying),
        _prior(blocks + further),
        start=(weights, arrays["variances"]),
        earlier=Evidence(information, pull, float(events)),
    )
    log_baseline -= (solution.weights - weights) @ arrays["means"]
    kept = solution._replace(log_baseline=log_baseline, means=arrays["means"])
    return arrays | _stored(kept, rng)


def predict(arrays: Weights, x: Matrix, scores: np.ndarray, draws: bool = False) -> np.ndarray:
    """Shape (1, rows, intervals), or with ``draws`` from the posterior (``DRAWS``, ...)."""
    residuals = _residual_scores(arrays, x, scores)
    proportional, time_varying, _ = _second_pass_features(arrays, x, _mean_score(residuals))
    weights = arrays["weights"] + arrays["draws"] if draws else arrays["weights"][None]
    ends = x.width, x.width + proportional.shape[1], -len(arrays["clock"])
    of_additive, of_proportional, of_time_varying, log_baseline = np.split(weights, ends, axis=1)
    constant = (x @ of_additive.T).T + of_proportional @ proportional.T
    if draws and scores.shape[1]:
        constant += _jackknife_draws(residuals, arrays["weights"][x.width])
    slope = of_time_varying @ time_varying.T
    return slope[..., None] * arrays["clock"] + log_baseline[:, None] + constant[..., None]


def pairs(terms: int) -> tuple[np.ndarray, ...]:
    """Which of so many terms, the strongest first, interact with each other."""
    return np.triu_indices(min(_MAX_PAIRED_INPUTS, terms), 1)


def _stored(solution: Solution, rng: np.random.Generator) -> Weights:
    arrays = {
        "weights": np.r_[solution.weights, solution.log_baseline],
        "draws": solution.draws(DRAWS, rng),
    }
    if len(solution.weights) <= _MAX_REFITTED:
        arrays |= solution.evidence._asdict()
        arrays |= {"variances": solution.variances, "means": solution.means}
    return {name: np.asarray(array, np.float32) for name, array in arrays.items()}


def _residual_scores(arrays: Weights, x: Matrix, scores: np.ndarray) -> np.ndarray:
    """The ensemble members' scores, less what the additive features explain: (rows, members)."""
    return scores - arrays["usual"] - x @ arrays["known"]


def _mean_score(residuals: np.ndarray) -> np.ndarray:
    """The members' mean as one column, or no column if there are no members."""
    return residuals.mean(axis=1, keepdims=True) if residuals.shape[1] else residuals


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
    arrays: Weights, x: Matrix, network_score: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[FeatureBlock]]:
    """The new features with proportional effects, those with time-varying ones, and their blocks.

    They are made of the first pass's ``overall`` prediction and its strongest terms.
    """
    first_pass = (x @ arrays["mix"]).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    overall, terms = first_pass[:, :1], first_pass[:, 1:]
    left, right = pairs(terms.shape[1])
    proportional = {
        "network": network_score,
        "overall": (overall**2 - 1) / SQUARE_SPREAD,
        "interaction": np.hstack([overall * terms, terms[:, left] * terms[:, right]]),
    }
    time_varying = {"overall": overall, "time-varying": terms}
    blocks = [
        FeatureBlock(family, np.arange(columns.shape[1]))
        for family, columns in [*proportional.items(), *time_varying.items()]
    ]
    return np.hstack([*proportional.values()]), np.hstack([*time_varying.values()]), blocks


def _term_weights(x: Matrix, weights: np.ndarray, input_of_feature: np.ndarray) -> np.ndarray:
    """The matrix that takes ``x`` to its additive log hazard, and to the strongest inputs' terms.

    The log hazard is standardised. A term is divided by the geometric mean of its own spread and a
    typical term's, so that under one prior more is expected of the stronger inputs.
    """
    inputs = np.unique(input_of_feature[input_of_feature != NO_INPUT])
    of_terms = weights[:, None] * (input_of_feature[:, None] == inputs)
    columns = np.column_stack([weights, of_terms]).astype(np.float32)
    spread = (x[:: 1 + len(x) // _SPREAD_ROWS] @ columns).std(axis=0) + 1e-6
    count = min(_MAX_TIME_VARYING_INPUTS, (spread[1:] > 2e-6).sum())  # no constant terms
    strongest = 1 + np.argsort(-spread[1:])[:count]
    typical = np.linalg.norm(spread[strongest]) / np.sqrt(max(count, 1))
    divisors = np.r_[spread[0], np.sqrt(spread[strongest] * typical)].astype(np.float32)
    return columns[:, np.r_[0, strongest]] / divisors


def _prior(blocks: list[FeatureBlock]) -> Prior:
    """A group for each input of each block. The more groups a family has, the smaller its guess."""
    keys = [(number, source) for number, block in enumerate(blocks) for source in block.inputs]
    groups, group = np.unique(keys, axis=0, return_inverse=True)
    family_names = [blocks[number].family for number in groups[:, 0]]
    _, family = np.unique(family_names, return_inverse=True)
    crowding = np.maximum(np.bincount(family)[family] / _UNCROWDED_GROUPS, 1)
    guess = np.array([_PRIOR_DEVIATIONS[name] for name in family_names]) / np.sqrt(crowding)
    return Prior(group, family, guess)
