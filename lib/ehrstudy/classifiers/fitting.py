"""Training a network by a recipe. In a private fit, every statistic has noise and is accounted."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ehrprep.cohorts.design import Design
from ehrprep.cohorts.outcomes import Labels
from ehrstudy.classifiers import calibration, recipes
from ehrstudy.classifiers.layout import Layout
from ehrstudy.classifiers.recipes import Recipe
from ehrstudy.privacy import Mechanism, shares
from ehrstudy.privacy.sums import Sums
from ehrstudy.training import Poisson, Schedule, Weights, as_tensors, train

_FEATURE_BOUND = 0.8  # on a patient's root mean square feature, in a private sum of features
_LEAST_STEPS = 40
_HELD_BACK = 8  # early stopping scores one patient in so many
_ROOMY = 600  # patients for each unit of noise, past which noise does recalibration little harm


class FeatureScale(NamedTuple):
    """Each feature's ``centre`` and ``gain``, and a ``bound`` on the usual norm once scaled."""

    centre: np.ndarray
    gain: np.ndarray
    bound: float

    @classmethod
    def neutral(cls, width: int) -> "FeatureScale":
        """Features as they are."""
        bound = _FEATURE_BOUND * np.sqrt(max(width, 1))
        return cls(np.zeros(width, np.float32), np.ones(width, np.float32), bound)

    @classmethod
    def emphasis(cls, numbers: int, categories: Sequence[int]) -> "FeatureScale":
        """For a private fit to so many ``numbers``, and to categories of these sizes.

        Every weight gets the same noise, so an input learns in proportion to its gain. A level is
        fainter than a standardised number, and the more so among many levels. A number gives three
        features: its value, its distance from typical, which says less, and whether it is there.
        """
        sizes = np.array(categories, int)
        gains = 1.3 * (np.maximum(sizes, 2) / 2) ** 0.25
        centre = np.r_[np.repeat([0, 0.7, 1], numbers), np.repeat(1 / np.maximum(sizes, 2), sizes)]
        gain = np.r_[np.repeat([1, 0.5, 2], numbers), np.repeat(gains, sizes)]
        bound = np.sqrt(max(1.3 * numbers + gains @ gains, 1))
        return cls(centre.astype(np.float32), gain.astype(np.float32), float(bound))


class Descent:
    """One fit by gradient descent, in which each row's loss has a ``weight``.

    `run` fills the rules of ``recipe`` in.
    """

    def __init__(
        self, design: Design, labels: Labels, weight: np.ndarray, recipe: Recipe, sums: Sums
    ) -> None:
        self.design, self.labels, self.weight, self.sums = design, labels, weight, sums
        hours = design.hours()
        self.overlapping, self.static_names = hours.overlapping, hours.static_names
        self.recipe = recipe.but(recalibrate=False) if hours.overlapping else recipe
        self.layout = Layout.of(hours, recipe, len(design.classes))
        self.emphasised = recipe.private and recipe.emphasis and design.categories is not None
        self.scaling = FeatureScale.neutral(self.layout.width)
        if self.emphasised:
            self.scaling = FeatureScale.emphasis(len(design.variables), design.categories or ())
        self.sampled_sums, sampled = sums.sample(self.layout.width)
        self.sampled_rows = design.first_rows[sampled]
        self.usual_norm = 0.0  # of the features, where a private rule has needed it

    def run(self, seed: int, without: np.ndarray | None) -> Weights:
        """The weights. Patients in the mask ``without`` are left out of the gradients alone."""
        design, sums, start = self.design, self.sums, self._centre()
        usual_rows = sums.usual_rows(design.starts) if sums.private and design.rows_vary else 1.0
        rate = min(1.0, self.recipe.batch / sums.size)
        steps = max(_LEAST_STEPS, round(self.recipe.epochs / rate))
        steps = min(steps, self.recipe.most_steps or steps)
        self.recipe = recipe = self._with_rules(steps)
        assert recipe.learning_rate is not None

        held = np.zeros(len(design.patients), bool)
        if recipe.early_stopping:
            held[::_HELD_BACK] = True
        keep = ~held if without is None else ~(held | without)
        divisor = recipes.WINDOWS_PER_PATIENT if self.overlapping else 1.0
        speeds = recipe.learning_rate, recipe.optimiser, recipe.momentum, recipe.average
        weights = train(
            self.layout.network,
            self._data(usual_rows),
            Poisson(design.starts, rate, sums.size, divisor, keep),
            Schedule(steps, *speeds, recipe.decay, checks=10),
            seed=seed,
            start=start,
            mechanism=self._mechanism(rate, steps, repeated_rows=usual_rows > 1),
            ledger=sums.ledger,
            monitor=self._monitor(held) if recipe.early_stopping else None,
        ).weights
        if recipe.recalibrate and (sums.private or self.labels.followed is not None):
            pivot = float(start["intercept"][0]) if self.emphasised and start else None
            weights = self._recalibrated(weights, pivot, repeated_rows=usual_rows > 1)
        return self._without_gains(weights)

    def _centre(self) -> Weights:
        """Scale the features in place. Returns the starting intercept, if the recipe centres."""
        (centre, gain, bound), start = self.scaling, {}
        if self.recipe.centre:
            features = ((piece - centre) * gain for piece in self.layout.pieces(self.sampled_rows))
            centre += self.sampled_sums.centre(features, bound, shares.CLASSIFIER_CENTRE) / gain
            one_hot = np.eye(len(self.design.classes))[self.labels.label[self.design.first_rows]]
            name, share = "frequency of the outcome", shares.FREQUENCY_OF_CLASSES
            logs = np.log(np.maximum(self.sums.mean(name, one_hot, 1.0, share), 0.02))
            start["intercept"] = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
        if self.recipe.centre or self.emphasised:
            self.layout.standardise(centre, gain if self.emphasised else None)
        return start

    def _with_rules(self, steps: int) -> Recipe:
        """The recipe with its learning rate, clip norm and ridge, where it left them to rules."""
        recipe, sums = self.recipe, self.sums
        if recipe.private and (recipe.learning_rate is None or recipe.clip is None):
            self.usual_norm = self._norm()
            recipe = recipes.with_private_rules(
                recipe, sums.size, sums.noise(), self.usual_norm, steps
            )
        if recipe.ridge is None:
            recipe = recipe.but(ridge=recipes.PRIOR / sums.size)
        if recipe.learning_rate is None:
            square = 1 + self.layout.network.length * (self._norms(self.sampled_rows) ** 2).mean()
            if not self.overlapping:
                square *= self.design.rows / len(self.design.patients)
            recipe = recipe.but(learning_rate=recipes.stable_rate(recipe, square))
        return recipe

    def _norms(self, rows: np.ndarray) -> np.ndarray:
        pieces = self.layout.pieces(rows)
        return np.hstack([np.linalg.norm(piece, axis=1) for piece in pieces])

    def _norm(self) -> float:
        """The typical norm of a patient's window, from one private sum."""
        bound, name = self.scaling.bound, "typical length of the features"
        norms = self._norms(self.sampled_rows)[:, None]
        (mean,) = self.sampled_sums.mean(name, norms, bound, shares.LENGTH_OF_FEATURES)
        return float(np.clip(mean, bound / 8, bound) * np.sqrt(self.layout.network.length))

    def _data(self, usual_rows: float) -> dict[str, object]:
        ridge = self.recipe.ridge
        data = {"label": self.labels.label, "ridge": ridge}
        data["intercept_ridge"] = 0.0 if self.recipe.centre else ridge
        is_weighted = self.labels.followed is not None or self.design.weights is not None
        if is_weighted or self.emphasised or usual_rows > 1:
            data["weight"] = self.weight / np.float32(usual_rows)
        if self.emphasised and self.usual_norm:
            data["weight"] *= self._equalising_weights()
        return self.layout.tensors() | as_tensors(data)

    def _equalising_weights(self) -> np.ndarray:
        """Weights that give every row's features, with the intercept, the usual norm.

        A gradient is the features times the residual. So clipping would cut the events of unusual
        patients most, and the model would learn that any unusual value lowers the risk. With these
        weights, which do not depend on the outcome, it cuts the residual at one size for everyone.
        """
        norms = self._norms(np.arange(self.design.rows))
        return np.sqrt((1 + self.usual_norm**2) / (1 + norms**2)).astype(np.float32)

    def _recalibration_share(self, repeated_rows: bool) -> float:
        if repeated_rows:
            return shares.RECALIBRATION_OF_REPEATED_ROWS
        allowed = shares.CLASSIFIER_RECALIBRATION
        if not self.emphasised:
            return allowed.least
        # Calibration-in-the-large rests on a count of events, so few patients pay more for it.
        return allowed.clip(allowed.least * (_ROOMY * self.sums.noise() / self.sums.size))

    def _mechanism(self, rate: float, steps: int, repeated_rows: bool) -> Mechanism | None:
        recipe, noise = self.recipe, self.recipe.noise
        if not self.sums.private:
            return None
        assert recipe.clip is not None
        if noise is None:
            later = [shares.CLIP_OF_REPEATED_ROWS] if repeated_rows else []
            later.append(self._recalibration_share(repeated_rows))
            noise = self.sums.noise_for_training(rate, steps, later if recipe.recalibrate else [])
        return Mechanism(recipe.clip, noise, recipe.quantile)

    def _monitor(self, held: np.ndarray) -> Callable[[Weights], float]:
        """The mean cross-entropy of the ``held`` patients, as a function of the weights."""
        rows = np.flatnonzero(held[self.design.patient])

        def loss(weights: Weights) -> float:
            predicted = self.layout.probabilities(weights, rows)
            of_label = predicted[np.arange(len(rows)), self.labels.label[rows]]
            return float(-(self.weight[rows] * np.log(of_label + 1e-12)).mean())

        return loss

    def _recalibrated(self, weights: Weights, pivot: float | None, repeated_rows: bool) -> Weights:
        logit = self.layout.logits(weights, np.arange(self.design.rows))[:, 0]
        rows = calibration.Predicted(logit, self.labels.label, self.weight)
        share = self._recalibration_share(repeated_rows)
        has_visits = calibration.YEARS_AT_RISK in self.static_names
        line = calibration.Line.of(
            rows, self.design, self.sums, share, pivot, has_visits, repeated_rows
        )
        return line.applied(weights, self.static_names)

    def _without_gains(self, weights: Weights) -> Weights:
        """The weights of features that are only centred, and that centre."""
        centre, gain, _ = self.scaling
        if self.emphasised:
            gains = np.split(gain[:, None], [self.layout.network.width])
            for name, of_block in zip(("output", "static"), gains, strict=True):
                if name in weights:
                    weights[name] = weights[name] * of_block
        return weights | {"centre": centre} if self.recipe.centre or self.emphasised else weights
