"""The additive features of the spline regression: a line, a curve and flags for each input.

The inputs are numbered: age, sex, two for the time since risk started, each variable that enough
training rows had, and then the codes. `learn` returns these arrays, which a model saves:

    columns    (C,) the input of each code. The levels of one category share a number.
    variables  The variables that are used.
    scale      (3, numeric inputs) the centre, the spread and the count of distinct values, up to 3.
    flagged    The numeric inputs that have a flag for a missing value.
    stale      The variables whose time since measurement is a feature.
    codes      The codes that are used.
    prefixes   (2, any) pairs of a code and a prefix, such as an ICD chapter, that it falls under.
    rare       Which of the codes, and then of the prefixes, are kept sparse.
    axes       Only for very many variables: the principal axes that replace their lines.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ehrprep.splits import MIN_EVENTS
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.spline.matrix import RARE, Matrix
from ehrstudy.survival.weights import Weights

MAX_DEVIATIONS = 4.0  # from the centre: one absurd value must not decide a risk
TIMING_INPUTS = 4  # age, sex, log(1 + years since risk started), and whether any have passed
_MIN_ROWS = 3  # that have a variable or a code, for it to be used
_MAX_FEATURES = 400  # in a family other than the lines, since solving costs their number cubed
_MAX_LEVELS = 1200  # the same, of a table's categories, each level of which was chosen already
_MAX_LINES = 2000  # variables with a line each; past this, principal axes replace the lines
_AXES_ROWS = 2000  # enough to find those axes
_MAX_COSINES = 5  # for one input: enough for a U shape or a threshold
SQUASH = 0.85  # (1 + tanh(0.85 x)) / 2 is close to the normal distribution function
_COSINE_GAIN = 1.4  # a cosine of a uniform angle then has a variance of about 1
_CODE_GAIN = 1.4  # a code that half the rows have then has a variance of about 1/2
FLAG_GAIN = np.float32(2)  # a flag that half the rows have then has a variance of 1
_NO_PREFIXES = np.zeros((2, 0), int)


class FeatureBlock(NamedTuple):
    """F adjacent columns of features: their ``family``, and the input (F,) that each comes from."""

    family: str
    inputs: np.ndarray


def learn(
    covariates: Covariates,
    guesses: np.ndarray,
    categories: tuple[int, ...] | None = None,
    prefixes: Sequence[Sequence[int]] = (),
) -> Weights:
    """Choose and scale the features, from training rows and ``guesses`` at their missing values.

    ``categories`` and ``prefixes`` are those of the `Design`.
    """
    input_of_code, most_codes = np.arange(covariates.codes.shape[1]), _MAX_FEATURES
    if categories:
        input_of_code, most_codes = np.repeat(np.arange(len(categories)), categories), _MAX_LEVELS
    members = [(code, number) for number, codes in enumerate(prefixes) for code in codes]
    variables = np.flatnonzero(np.isfinite(covariates.values).sum(axis=0) >= _MIN_ROWS)
    numbers = _numeric_inputs(covariates, variables)
    basis = {
        "columns": input_of_code,
        "variables": variables,
        "scale": np.array([_scale(column) for column in numbers.T], np.float32).T,
        "flagged": _commonest(np.isnan(numbers).sum(axis=0), MIN_EVENTS),
        "stale": variables[:_MAX_FEATURES] if covariates.staleness.size else variables[:0],
        "codes": _commonest(covariates.codes.getnnz(axis=0), _MIN_ROWS, most_codes),
        "prefixes": np.array(members, int).reshape(-1, 2).T,
    }
    having = (covariates.codes @ code_features(basis)).getnnz(axis=0)
    is_rare = having < RARE * len(numbers)
    basis["rare"] = is_rare & (is_rare.sum() > 1 / RARE)  # a few are not worth a second part
    if len(variables) > _MAX_LINES:
        from sklearn.utils.extmath import randomized_svd

        sample = slice(None, None, 1 + len(numbers) // _AXES_ROWS)
        standardised = _standardised(basis, numbers[sample], guesses[sample])
        _, _, basis["axes"] = randomized_svd(standardised, _MAX_FEATURES, random_state=0)
    return basis


def matrix(
    basis: Weights, covariates: Covariates, guesses: np.ndarray
) -> tuple[Matrix, list[FeatureBlock]]:
    """The features of some rows, shape (rows, features), and the blocks that its columns form.

    ``guesses``, shape (rows, variables), stand in for the missing values.
    """
    numbers = _numeric_inputs(covariates, basis["variables"])
    row_count, input_count = numbers.shape
    flags = FLAG_GAIN * np.isnan(numbers[:, basis["flagged"]])
    lines = _standardised(basis, numbers, guesses)
    del numbers

    _, _, distinct_values = basis["scale"]
    curved = np.flatnonzero(distinct_values > 2)
    curves = _cosines(lines.take(curved, axis=1))
    if "axes" in basis:
        lines = lines @ basis["axes"].T * np.float32(np.sqrt(len(basis["axes"]) / input_count))
    if covariates.staleness.size:
        staleness = np.log1p(covariates.staleness.take(basis["stale"], axis=1))
    else:
        staleness = np.zeros((row_count, len(basis["stale"])), np.float32)
    codes = covariates.codes @ code_features(basis)
    is_rare = basis.get("rare", np.zeros(codes.shape[1], bool))
    dense = np.hstack([lines, *curves, flags, staleness, codes[:, ~is_rare].toarray()])
    is_sparse = np.pad(is_rare, (dense.shape[1] - (~is_rare).sum(), 0))
    code, prefix = basis.get("prefixes", _NO_PREFIXES)
    code_of_prefix = code[np.unique(prefix, return_index=True)[1]]

    blocks = [
        FeatureBlock("line", np.arange(lines.shape[1])),
        FeatureBlock("curve", np.tile(curved, len(curves))),
        FeatureBlock("missing", basis["flagged"]),
        FeatureBlock("staleness", TIMING_INPUTS + np.arange(len(basis["stale"]))),
        FeatureBlock("code", input_count + basis["columns"][basis["codes"]]),
        FeatureBlock("prefix", input_count + basis["columns"][code_of_prefix]),
    ]
    return Matrix(dense, codes[:, is_rare], np.zeros(is_rare.sum(), np.float32), is_sparse), blocks


def code_features(basis: Weights) -> sparse.csr_matrix:
    """The matrix that takes a row's codes to their features: each used code, and each prefix."""
    used, (code, prefix) = basis["codes"], basis.get("prefixes", _NO_PREFIXES)
    cells = np.r_[used, code], np.r_[np.arange(len(used)), len(used) + prefix]
    shape = len(basis["columns"]), len(used) + len(np.unique(prefix))
    return sparse.csr_matrix((np.full(len(cells[0]), _CODE_GAIN, np.float32), cells), shape)


def cosine_gains(curved_inputs: int) -> list[float]:
    """What the first, second and further cosines are multiplied by. Many inputs get few of them."""
    count = min(_MAX_COSINES, _MAX_FEATURES // max(curved_inputs, 1))
    return [_COSINE_GAIN / max(k - 1, 1) for k in range(1, count + 1)]


def _numeric_inputs(covariates: Covariates, variables: np.ndarray) -> np.ndarray:
    """The timing inputs and then the numbered variables, with NaN where a value is missing."""
    elapsed = covariates.elapsed
    timing = [covariates.age, covariates.male, np.log1p(elapsed), elapsed > 0]
    values = covariates.values.take(variables, axis=1)
    return np.column_stack([*timing, values]).astype(np.float32, copy=False)


def _standardised(basis: Weights, numbers: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """The ``numbers``, centred, scaled and clipped. Their missing values are filled in place."""
    values = numbers[:, TIMING_INPUTS:]
    is_missing = np.isnan(values)
    if is_missing.any():
        np.copyto(values, guesses.take(basis["variables"], axis=1), where=is_missing)
    centre, spread, _ = basis["scale"]
    return ((numbers - centre) / spread).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)


def _cosines(standardised: np.ndarray) -> list[np.ndarray]:
    """A cosine basis: cos(k a) / max(k - 1, 1) for k = 1, 2, ..., each shaped as its argument.

    The angle a = (1 + tanh(0.85 x)) pi / 2 is about uniform from 0 to pi for a normal x. The
    division makes a ridge on the weights a penalty on roughness, as in a smoothing spline.
    """
    angle = np.tanh(np.float32(SQUASH) * standardised) * np.float32(np.pi / 2) + np.pi / 2
    gains = cosine_gains(standardised.shape[1])
    return [np.cos(k * angle) * gain for k, gain in enumerate(gains, 1)]


def _commonest(counts: np.ndarray, least: int, most: int = _MAX_FEATURES) -> np.ndarray:
    """The positions, in order, of the largest ``counts`` that reach ``least``."""
    largest = np.argsort(-counts, kind="stable")[:most]
    return np.sort(largest[counts[largest] >= least])


def _scale(values: np.ndarray) -> tuple[float, float, int]:
    """A centre, a spread, and the number of distinct values, counted up to 3."""
    values = values[np.isfinite(values)]
    low, high, mean = values.min(), values.max(), values.mean(dtype=float)
    if low == high:
        return mean, np.inf, 1  # the feature is then zero, whatever a new row holds
    if ((values > low) & (values < high)).any():
        return mean, values.std(dtype=float), 3
    return mean, (high - low) / 2, 2
