"""What a gap might have held, read off the latents that the rest of the row gives.

The reading is a least-squares fit to values that were hidden on purpose. Where the training rows
had many gaps, the hazard has learned what a gap means, and the best guess fills it. Any other gap
is integrated out: the row is completed many times, and its risks are averaged.
"""

import numpy as np
from scipy import sparse, special

from ehrprep.splits import MIN_EVENTS
from ehrstudy.survival.covariates import Covariates

Weights = dict[str, np.ndarray]
COMPLETIONS = 16
_QUANTILES, _RIDGE = 64, 30.0


def learn(
    whole: Covariates,
    hidden: Covariates,
    latents: np.ndarray,
    columns: np.ndarray,
    usual: np.ndarray,
) -> Weights:
    """From rows as they are, and the ``latents`` of the same rows with more ``hidden``.

    ``columns`` numbers the column of each of a table's levels. Records have none.
    """
    truth, gone = whole.values, np.isnan(hidden.values) & np.isfinite(whole.values)
    if len(columns):
        truth = np.hstack([truth, whole.codes.toarray()])
        lost = _unknown(hidden, columns) & ~_unknown(whole, columns)
        gone = np.hstack([gone, lost[:, columns]])
    centre, spread = latents.mean(axis=0), latents.std(axis=0) + 1e-6
    x, lines, errors = (latents - centre) / spread, [], []
    for y, rows in zip(truth.T, gone.T, strict=True):
        own, y = np.column_stack([x[rows], np.ones(rows.sum())]), y[rows]
        line = np.linalg.solve(own.T @ own + np.diag([_RIDGE] * len(centre) + [1e-6]), y @ own)
        errors.append(np.sqrt(((y - own @ line) ** 2).sum() / max(len(y), 1)))
        lines.append(np.r_[line[:-1] / spread, line[-1] - line[:-1] @ (centre / spread)])
    ordered = np.sort(whole.values, axis=0)  # with the gaps last
    places = np.outer((np.arange(_QUANTILES) + 0.5) / _QUANTILES, np.isfinite(ordered).sum(axis=0))
    found = {
        "lines": np.reshape(lines, (-1, len(centre) + 1)).T,
        "errors": np.array(errors[: ordered.shape[1]]),
        "quantiles": np.nan_to_num(np.take_along_axis(ordered, places.astype(int), 0)),
    }
    found = {name: each.astype(np.float32) for name, each in found.items()}
    return found | {"columns": columns, "usual": usual}


def guesses(learned: Weights, latents: np.ndarray) -> np.ndarray:
    """The expected value of every variable, and then of every level's flag."""
    return latents @ learned["lines"][:-1] + learned["lines"][-1]


def usual(seen: Covariates) -> np.ndarray:
    """The variables that have enough gaps among these rows to learn what a gap means."""
    return np.isnan(seen.values).sum(axis=0) >= MIN_EVENTS


def unusual(learned: Weights, seen: Covariates) -> np.ndarray:
    """The rows that have any other gap, or a level that is new."""
    numbers = np.isnan(seen.values[:, ~learned["usual"]]).any(axis=1)
    return numbers | _unknown(seen, learned["columns"]).any(axis=1)


def completed(learned: Weights, seen: Covariates, latents: np.ndarray) -> Covariates:
    """Each row ``COMPLETIONS`` times, with draws in its unusual gaps.

    All rows share one Latin hypercube, so a risk is repeatable and depends on no other row.
    """
    columns, quantiles, width = learned["columns"], learned["quantiles"], seen.values.shape[1]
    row, turn = np.divmod(np.arange(len(latents) * COMPLETIONS), COMPLETIONS)
    seen, guess = seen.at(row), guesses(learned, latents)[row]
    half = np.tile((np.arange(COMPLETIONS // 2) + 0.5) / COMPLETIONS, (width + len(columns), 1))
    rng = np.random.default_rng(0)
    half = rng.permuted(half, axis=1).T
    half = np.where(rng.random(half.shape) < 0.5, half, 1 - half)
    uniform = np.vstack([half, 1 - half])[turn]

    # A normal draw gives a rank, and the rank a value that the training rows really had.
    drawn = guess[:, :width] + learned["errors"] * special.ndtri(uniform[:, :width])
    rank = special.ndtr((drawn - quantiles.mean(axis=0)) / (quantiles.std(axis=0) + 1e-6))
    drawn = np.take_along_axis(quantiles, (rank * (_QUANTILES - 1e-3)).astype(int), 0)
    missing = np.isnan(seen.values) & ~learned["usual"]
    seen = seen._replace(values=np.where(missing, drawn, seen.values))
    unknown, added = _unknown(seen, columns), np.zeros((len(row), len(columns)), np.float32)
    for column in np.flatnonzero(unknown.any(axis=0)):
        levels, rows = np.flatnonzero(columns == column), np.flatnonzero(unknown[:, column])
        chances = guess[rows][:, width + levels].clip(1e-3).cumsum(axis=1)
        below = chances < chances[:, -1:] * uniform[rows, width + levels[0], None]
        added[rows, levels[below.sum(axis=1)]] = 1
    return seen._replace(codes=seen.codes + sparse.csr_matrix(added)) if len(columns) else seen


def _unknown(seen: Covariates, columns: np.ndarray) -> np.ndarray:
    """Which of a table's categories have no level, shape (rows, categories)."""
    within = columns[:, None] == np.unique(columns)
    return seen.codes[:, : len(columns)] @ within.astype(np.float32) == 0
