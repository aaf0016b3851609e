"""Each synthetic patient's outcome, from the private model's score and from two noisy sums.

Time is in bins. In each, a patient who is still followed has the event, has a competing one, is
censored, or goes on, with log odds against going on of

    baseline[bin, ending] + slope * score (for the event) + features . effects[bin, ending].

The effects are a random walk over the bins. They carry what the private model lacks: competing
events, and censoring that depends on the predictors. For the event they are a small correction.
The weights are the posterior mode given the noisy sums. A label is the case of one bin.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.privacy import shares
from ehrstudy.privacy.sums import Sums
from ehrstudy.synthesis.columns import with_total
from ehrstudy.synthesis.layout import CENSORED, COMPETING, EVENT, Layout
from ehrstudy.synthesis.moments import Features, pieces
from ehrstudy.synthesis.numbers import Grid
from ehrstudy.synthesis.optimise import Arrays, Minimiser

# isort: split
from tensorflow_probability import distributions as tfd

# Prior standard deviations for the event, a competing event and censoring.
_EFFECTS = np.array([0.4, 0.7, 1.0])  # of all the features together
_DRIFTS = np.array([0.3, 0.3, 1.0])  # of their change over all of follow-up
_BASELINE_STEPS = np.array([0.4, 0.4, 1.5])  # of the log hazard from one bin to the next
_SLOPE = 0.5  # of the slope, about 1
_TIME_WEIGHT = 0.7  # of the rank of the time, beside the martingale residuals
_LEAST_NOISE = 0.002  # in a mean: the error of the rows on which the weights are fitted
_STEPS = 120
_NEVER = -30.0


@dataclass(frozen=True, eq=False)
class LifeTable:
    """How many patients' follow-up ends in each bin of time, in each of the three ways.

    Attributes:
        counts: With noise added, of standard deviation ``noise``; shape (bins, 3).
        possible: A mask of the ways that the question allows.
        shares: The nearest shares that are positive and sum to 1.
    """

    counts: np.ndarray
    noise: float
    possible: np.ndarray
    shares: np.ndarray

    @classmethod
    def measure(cls, outcomes: np.ndarray, layout: Layout, competing: bool, sums: Sums) -> Self:
        """From each patient's outcome, which is three times her bin plus her ending.

        Bins past the end of follow-up are dropped, and ``outcomes`` are moved out of them.
        """
        if times := layout.times:
            share = shares.SYNTHETIC_LIFE_TABLE
            (counts,), noise = sums.tally("life table", outcomes[None], 3 * len(times), share)
            totals = counts.reshape(-1, 3) @ [1, competing, 1]
            reaching = 1 + int(times.bins(np.array(layout.horizon)))
            width = max(times.occupied(totals, noise * np.sqrt(2 + competing)), reaching)
            counts = counts[: 3 * width]
            outcomes[:] = 3 * np.minimum(outcomes // 3, width - 1) + outcomes % 3
        else:
            share, width = shares.SYNTHETIC_LABELS, 1
            (counts,), noise = sums.tally("number of each label", outcomes[None], 3, share)
        possible = np.array([True, competing, True])
        kept = np.tile(possible, width)
        positive = (with_total(counts, kept, max(counts @ kept, noise)) + 0.1 * noise) * kept
        counts = (counts * kept).reshape(-1, 3)
        return cls(counts, noise, possible, positive.reshape(-1, 3) / positive.sum())

    @property
    def at_risk(self) -> np.ndarray:
        """The share of the patients who reach each bin."""
        return np.cumsum(self.shares.sum(axis=1)[::-1])[::-1]

    def summaries(self) -> np.ndarray:
        """For each outcome, its martingale residuals and the rank of its time: (outcomes, few)."""
        hazards = self.shares / self.at_risk[:, None]
        if len(hazards) == 1:
            return (np.eye(3)[EVENT] - hazards[0, EVENT])[:, None]
        expected = np.cumsum(hazards, axis=0) - hazards / 2
        residuals = (np.eye(3) - expected[:, None]).clip(-1, 1).reshape(-1, 3)
        rank = np.repeat(1 + self.shares.sum(axis=1) - 2 * self.at_risk, 3)
        causes = [EVENT, COMPETING] if self.possible[COMPETING] else [EVENT]
        summaries = np.column_stack([residuals[:, causes], _TIME_WEIGHT * rank])
        return summaries - self.shares.ravel() @ summaries


@dataclass(frozen=True, eq=False)
class Associations:
    """The noisy ``mean`` product of each feature with each of the life table's summaries."""

    mean: np.ndarray
    noise: float
    clip: float

    @classmethod
    def measure(
        cls,
        features: Features,
        bins: np.ndarray,
        outcomes: np.ndarray,
        life_table: LifeTable,
        typical_norm: float,
        size: float,
        sums: Sums,
    ) -> Self:
        """From the patients' bins and outcomes. ``typical_norm`` is that of their features."""
        summaries = life_table.summaries()
        # The rarer outcome says the most, so the clip norm suits it.
        rarer = min(EVENT, CENSORED, key=lambda ending: life_table.shares[:, ending].sum())
        lengths = np.linalg.norm(summaries, axis=1)[rarer::3]
        clip = float(typical_norm * np.average(lengths, weights=life_table.shares[:, rarer]))
        products = (
            np.einsum("if,is->ifs", features.at(bins[:, rows]), summaries[outcomes[rows]])
            for rows in pieces(len(outcomes), len(features.owner) * summaries.shape[1])
        )
        records = (each.reshape(len(each), -1) for each in products)
        name, share = "products of the predictors and the outcome", shares.SYNTHETIC_OUTCOME_PAIRS
        total, noise = sums.total(name, records, clip, share)
        return cls(total.reshape(-1, summaries.shape[1]) / size, noise / size, clip)


class Outcomes:
    """The distribution of a patient's outcome, given her features and the private model's score."""

    def __init__(self, life_table: LifeTable, times: Grid | None, norm: float) -> None:
        self.life_table, self.centre = life_table, 0.0
        count = len(life_table.shares)
        self.widths = np.ones(1)
        if times:
            self.widths = np.diff(times.bounds(np.ones(len(times)), reach=1))[:count]
        self.scales = (
            np.vstack([_EFFECTS, np.tile(_DRIFTS / np.sqrt(count), (count - 1, 1))]) / norm
        )
        going_on = np.append(life_table.at_risk[1:], life_table.at_risk[-1])
        odds = life_table.shares / going_on[:, None]
        self.start = np.where(life_table.possible, np.log(odds + 1e-12), _NEVER)
        self.weights: Arrays = {}

    def _chances(self, weights: dict[str, Any], values: np.ndarray, score: np.ndarray) -> tf.Tensor:
        """The chance of each outcome, shape (rows, 3 * bins)."""
        count = len(self.start)
        effects = tf.cumsum(weights["effects"] * np.float32(self.scales), axis=1)
        logits = tf.reshape(
            np.float32(values) @ tf.reshape(effects, (-1, 3 * count)), (-1, count, 3)
        )
        by_score = np.outer(score - self.centre, np.eye(3)[EVENT]).astype(np.float32)[:, None]
        logits += self.start + weights["baseline"] + (1 + _SLOPE * weights["slope"]) * by_score
        stays = np.zeros((count, 1), np.float32)
        stays[-1] = _NEVER  # all follow-up ends in the last bin
        logits = tf.concat([logits, stays + tf.zeros_like(logits[..., :1])], axis=2)
        steps = tfd.Categorical(logits=logits).probs_parameter()
        reached = tf.exp(tf.cumsum(tf.math.log(steps[..., 3:] + 1e-20), axis=1, exclusive=True))
        return tf.reshape(reached * steps[..., :3], (-1, 3 * count))

    def fit(self, values: np.ndarray, score: np.ndarray, seen: Associations, size: float) -> None:
        """Set the weights, given the features and scores of synthetic rows that stand for all."""
        life_table, summaries, self.centre = (
            self.life_table,
            self.life_table.summaries(),
            score.mean(),
        )
        lengths = np.outer(np.linalg.norm(values, axis=1), np.linalg.norm(summaries, axis=1))
        clipped = np.float32(seen.clip / np.maximum(lengths, seen.clip))
        count_noise = max(life_table.noise / size, _LEAST_NOISE / 4)
        noise, counted = max(seen.noise, _LEAST_NOISE), life_table.counts.ravel() / size
        log_rates = np.float32(self.start - np.log(self.widths)[:, None])

        def loss(weights: dict[str, tf.Tensor]) -> tf.Tensor:
            """The negative log posterior. The rows' products are clipped as the patients' were."""
            chances = self._chances(weights, values, score)
            mean = np.float32(values.T / len(values)) @ (
                (chances * clipped) @ np.float32(summaries)
            )
            rates = (log_rates + weights["baseline"])[:-1]
            steps = (rates[1:] - rates[:-1]) * np.float32(life_table.possible / _BASELINE_STEPS)
            return (
                tf.nn.l2_loss((tf.reduce_mean(chances, axis=0) - counted) / count_noise)
                + tf.nn.l2_loss((mean - seen.mean) / noise)
                + 2.5 * tf.reduce_sum(tf.math.log1p(steps**2 / 4))  # Student's t allows a jump
                + tf.nn.l2_loss(weights["effects"])
                + tf.nn.l2_loss(weights["slope"])
            )

        start = {
            "baseline": np.zeros(self.start.shape),
            "slope": np.zeros(1),
            "effects": np.zeros((values.shape[1], *self.start.shape)),
        }
        self.weights = Minimiser(loss, start).run(start, _STEPS)

    def draw(self, values: np.ndarray, score: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An outcome for each row."""
        weights = tf.nest.map_structure(tf.constant, self.weights)
        below = np.cumsum(self._chances(weights, values, score).numpy(), axis=1, dtype=float)
        drawn = rng.uniform(1e-7, 1 - 1e-7, (len(below), 1)) * below[:, -1:]
        return (below < drawn).sum(axis=1)
