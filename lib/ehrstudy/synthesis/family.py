"""The deep exponential family that draws the predictors (Ranganath et al. 2015).

    top    ~ Normal(0, 1)                                  only if the depth is 2
    latent ~ Normal(softplus(top A + a) B, 1)              a mean of 0 if the depth is 1
    bin    ~ Categorical(bias + features(bin) . (latent W))  for each column

It never sees a patient. Its weights are the posterior mode given the noisy moments, whose noise is
Gaussian and of known size. The latents are integrated out over fixed quasi-random points, and rows
are drawn from those same points.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import linalg, special, stats

from ehrstudy.backend import tf
from ehrstudy.synthesis.columns import Column
from ehrstudy.synthesis.moments import Moments
from ehrstudy.synthesis.optimise import Minimiser

# isort: split
from tensorflow_probability import distributions as tfd

_DEEPER_BELOW = (0.05,)  # the noise in a correlation, for each further layer
_POINTS = 512
_LATENTS, _TOP, _HIDDEN = 12, 3, 12
_ROUNDS = 3  # of fitting, and then correcting the moments for clipping
_STEPS = 60  # in a round, for each degree of the features
_SHRINKAGE = 0.3  # eigenvalues shrink by this multiple of the noise times the root of the features
_LEAST_NOISE = 0.004  # a closer fit of the moments would only be slower
_SIMULATED = 8192  # rows, from which the effect of clipping is estimated
_NEVER = -30.0  # the logit of a bin that has nobody


def depth_for(moments: Moments) -> int:
    """How many layers of latents the noise in the moments leaves a use for."""
    return 1 + sum(moments.noise < most for most in _DEEPER_BELOW)


@dataclass(frozen=True, eq=False)
class Family:
    """A fitted family.

    Attributes:
        chances: Of each bin at each point of the latents, shape (points, columns, bins).
        depth: Its number of layers of latents.
        misfit: The root mean square difference between its covariances and the noisy moments.
    """

    chances: np.ndarray
    depth: int
    misfit: float = 0.0

    @classmethod
    def fit(
        cls, columns: list[Column], moments: Moments, depth: int, rng: np.random.Generator
    ) -> Self:
        """The family whose histograms are the columns', and whose covariances suit the moments."""
        features, width = moments.features, max(len(each.shares) for each in columns)
        shares = np.array([np.pad(it.shares, (0, width - len(it.shares))) for it in columns])
        padded = (np.pad(table, ((0, width - len(table)), (0, 0))) for table in features.tables)
        statistics = tf.constant(linalg.block_diag(*padded), tf.float32)
        count, noise = len(features.owner), max(moments.noise, _LEAST_NOISE)
        latents = min(count, _LATENTS)
        sizes = [_TOP] * (depth - 1) + [latents]
        draws = np.split(_normal_points(sum(sizes), rng), np.cumsum(sizes)[:-1], axis=1)
        base = np.where(shares > 0, np.log(shares + 1e-12), _NEVER).astype(np.float32)
        # In these units, the loss is about as curved in a rare bin's bias as in a common one's.
        bias_unit = np.float32(np.sqrt(0.2 / (shares + 0.01)) * (shares > 0))

        def observed(weights: dict[str, Any]) -> tfd.Categorical:
            latent = draws[0]
            for layer, draw in enumerate(draws[1:]):
                hidden = latent @ weights[f"inner {layer}"] + weights[f"offset {layer}"]
                mean = tf.nn.softplus(hidden) @ weights[f"loadings {layer}"]
                below = tfd.Normal(mean - tf.reduce_mean(mean, axis=0), 1.0)
                latent = below.mean() + below.stddev() * draw
            natural = latent @ tf.matmul(weights["loadings"], statistics, transpose_b=True)
            bias = base + bias_unit * weights["bias"]
            return tfd.Categorical(logits=bias + tf.reshape(natural, (_POINTS, *shares.shape)))

        def loss(weights: dict[str, tf.Tensor], target: tf.Tensor) -> tf.Tensor:
            """The negative log posterior, times the variance of the noise."""
            chances = observed(weights).probs_parameter()
            means = tf.reshape(chances, (_POINTS, -1)) @ statistics
            means -= tf.reduce_mean(means, axis=0)
            covariance = tf.matmul(means, means, transpose_a=True) / _POINTS
            misfit = tf.nn.l2_loss((covariance - target) * np.float32(features.pairs))
            strayed = (tf.reduce_mean(chances, axis=0) - shares) / np.sqrt(shares + 0.01)
            size = sum(tf.nn.l2_loss(it) for name, it in weights.items() if "loadings" in name)
            return misfit + tf.nn.l2_loss(strayed) + _SHRINKAGE * noise * np.sqrt(count) * size

        weights = {
            "bias": np.zeros(shares.shape),
            "loadings": rng.normal(0, 0.05, (latents, count)),
        }
        for layer, (above, below) in enumerate(pairwise(sizes)):
            weights[f"inner {layer}"] = rng.normal(0, 1.5, (above, _HIDDEN))
            weights[f"offset {layer}"] = rng.normal(0, 1, _HIDDEN)
            weights[f"loadings {layer}"] = rng.normal(0, 0.1, (_HIDDEN, below))
        minimiser, target = Minimiser(loss, weights), moments.mean
        for _ in range(_ROUNDS):
            weights = minimiser.run(weights, _STEPS * moments.degree, target)
            chances = observed(tf.nest.map_structure(tf.constant, weights)).probs_parameter()
            family = cls(_with_shares(chances.numpy().astype(float), shares), depth)
            target = moments.mean + moments.lost_to_clipping(family.draw(_SIMULATED, rng))
        means = family.chances.reshape(_POINTS, -1) @ statistics.numpy()
        apart = (np.atleast_2d(np.cov(means.T, bias=True)) - target)[features.pairs]
        return replace(family, misfit=float(np.sqrt(apart @ apart / max(len(apart), 1))))

    def draw(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """The bins of so many new rows, shape (columns, rows)."""
        points, columns, width = self.chances.shape
        point, bins = rng.permutation(max(rows, points))[:rows] % points, []
        for column in range(columns):
            # With each point's distribution function raised by its number, one search serves all.
            below = np.cumsum(self.chances[:, column], axis=1)
            below = below / below[:, -1:] + np.arange(points)[:, None]
            found = below.ravel().searchsorted(point + rng.uniform(1e-9, 1 - 1e-9, rows))
            bins.append((found % width).astype(np.int16))
        return np.array(bins)


def _normal_points(dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Sobol points of a standard normal, with exactly its mean and covariance."""
    points = special.ndtri(
        stats.qmc.Sobol(dimensions, seed=rng).random(_POINTS).clip(1e-6, 1 - 1e-6)
    )
    points -= points.mean(axis=0)
    root = np.linalg.cholesky(points.T @ points / _POINTS)
    return np.linalg.solve(root, points.T).T.astype(np.float32)


def _with_shares(chances: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The chances with each bin's bias set so that its share is met: proportional fitting."""
    chances = chances + 1e-12
    for _ in range(20):
        chances *= shares / (chances.mean(axis=0) + 1e-300)
        chances /= chances.sum(axis=2, keepdims=True)
    return chances
