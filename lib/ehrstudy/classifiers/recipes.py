"""How to fit a classifier: the paper's three privacy levels, and the default recipe.

Every constant here was chosen on public development patients: PhysioNet set A against set B,
NHANES 1999-2004, the simulator, and the eight tables of the accuracy benchmark. That tuning is
not counted against any budget.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

Name = Literal["lr", "grud", "cnn"]
Level = Literal["none", "low", "high"]

LEVELS: dict[Level, tuple[float | None, float | None]] = {
    "none": (None, None),
    "low": (5.0, 0.1),
    "high": (1.0, 1.0),
}
"""The paper's (clip norm, noise multiplier)."""


@dataclass(frozen=True)
class Recipe:
    """The settings of one fit. It is private if it has a `noise` multiplier or a target `epsilon`.

    Attributes:
        model: ``lr``, ``grud`` or ``cnn``.
        epochs: The expected number of times that each patient is drawn.
        learning_rate: The size of the steps. If it is None, a private fit derives it from `reach`,
            and any other fit uses the largest rate at which logistic regression cannot diverge.
        batch: The expected number of patients in a step. Infinity means all of them.
        summary: Whether logistic regression reads `summaries` of a window instead of every hour. It
            always does if a window is a single visit.
        optimiser: ``sgd`` or ``adam``.
        momentum: The momentum of ``sgd``, or the decay of Adam's first moment.
        average: The share of the steps, at the end of training, whose weights are averaged.
        decay: The share by which the learning rate has fallen at the last step.
        ridge: The penalty adds this times half the sum of squared weights to the mean loss. None
            means `PRIOR` divided by the number of patients, or with `emphasis` a value derived from
            `LOGIT_VARIANCE`.
        clip: The limit on the length of a patient's gradient. None means `CLIP_SHARE` of the
            typical length of a patient's features, which the fit measures privately.
        noise: The noise multiplier. It needs a `clip` and a `learning_rate`.
        epsilon: A target for the privacy spent, from which the fit sets the noise itself.
        delta: The delta of the guarantee. None derives it from a noisy count of the patients.
        quantile: If it is set, the clip norm starts at `clip`, and then tracks this quantile of the
            gradients' lengths.
        centre: Whether to subtract the predictors' means, start the intercept from the frequency of
            the outcome, and exempt the intercept from the penalty.
        recalibrate: Whether to correct the intercept and the calibration slope after training.
            Without privacy, only the intercepts at first and at later visits need correcting.
        early_stopping: Whether to set an eighth of the patients aside, and keep the weights that
            predict best for them. A private fit does not allow it.
        local: Whether to use the predictors that the patients have, in the catalogue or not,
            instead of the declared ones. A private fit finds them from counts with noise added.
        emphasis: Whether a private fit weights a table's predictors by
            `fitting.FeatureScale.emphasis`.
        most_steps: If it is set, a large cohort gets fewer epochs, so that training takes no more
            steps than this.
    """

    model: Name
    epochs: float
    learning_rate: float | None
    batch: float = 64
    summary: bool = False
    optimiser: Literal["sgd", "adam"] = "sgd"
    momentum: float = 0.9
    average: float = 0.0
    decay: float = 0.0
    ridge: float | None = 0.0
    clip: float | None = None
    noise: float | None = None
    epsilon: float | None = None
    delta: float | None = None
    quantile: float | None = None
    centre: bool = False
    recalibrate: bool = False
    early_stopping: bool = False
    local: bool = False
    emphasis: bool = False
    most_steps: int | None = None

    def __post_init__(self) -> None:
        if self.noise is not None and (self.epsilon is not None or self.clip is None):
            raise ValueError("Give either a clip norm and a noise multiplier, or a target epsilon.")
        if self.epsilon is not None and not 0 < self.epsilon < math.inf:
            raise ValueError(f"A target epsilon must be positive and finite, not {self.epsilon}.")
        if self.clip is not None and not self.private:
            raise ValueError("A clip norm needs a noise multiplier, which may be 0, or an epsilon.")
        if self.private and self.early_stopping:
            raise ValueError("A private fit cannot stop early: that reads patients without noise.")
        if self.private and self.local:
            raise ValueError("A private fit cannot take its list of inputs from the patients.")
        if self.learning_rate is None and self.noise is not None:
            raise ValueError(
                "A noise multiplier needs a learning rate. One is chosen for you only if you give "
                "a target epsilon instead."
            )

    def but(self, **changes: Any) -> "Recipe":
        """The same recipe with some settings changed."""
        return replace(self, **changes)

    def reads_summaries(self, hours: int) -> bool:
        """Whether the model is a logistic regression on summaries of windows of so many hours."""
        return self.model == "lr" and (self.summary or hours == 1)

    def with_effort(self, effort: float) -> "Recipe":
        """The same recipe with `effort` times the epochs."""
        return self.but(epochs=self.epochs * effort)

    def at_epsilon(self, epsilon: float, delta: float | None = None) -> "Recipe":
        """The same recipe with its noise set by a target, and its learning rate by `reach`."""
        return self.but(noise=None, epsilon=epsilon, delta=delta, learning_rate=None, local=False)

    def at_level(self, clip: float, noise: float) -> "Recipe":
        """The same recipe at another clip norm and noise, with steps of the same length."""
        assert self.clip is not None and self.learning_rate is not None
        return self.but(clip=clip, noise=noise, learning_rate=self.learning_rate * self.clip / clip)

    def adaptive(self, quantile: float) -> "Recipe":
        """The same recipe with a clip norm that tracks a `quantile` of the gradient norms."""
        return self.but(quantile=quantile, clip=None)

    @property
    def private(self) -> bool:
        """Whether the fit clips, adds noise and keeps a ledger."""
        return self.noise is not None or self.epsilon is not None


PRIOR = 25.0
LOGIT_VARIANCE = 2.0  # that the ridge of a private fit to a table expects, however wide the table
CLIP_SHARE = 0.55  # about the gradient of a patient whose event came at a predicted risk of 45%
WINDOWS_PER_PATIENT = 40.0  # a patient's summed loss is divided by this, never by their own count


def reach(size: float, noise: float, norm: float) -> float:
    """How far the weights may travel: the sum of learning rate * clip norm / (1 - momentum).

    `noise` is the multiplier of one noisy sum that would spend the whole budget, and `norm` the
    typical norm of a patient's features. The noise in a predicted logit grows as
    reach * norm * noise / size, so the reach holds that constant until overfitting takes over.
    """
    signal = size / noise
    return 6000 / norm * signal / (signal + 8000)


def stable_rate(recipe: Recipe, square: float) -> float:
    """A learning rate at which logistic regression with momentum cannot diverge.

    ``square`` is the mean squared norm of the features, a quarter of which bounds the curvature.
    """
    curvature = square / 4 + (recipe.ridge or 0)
    return float((1 + recipe.momentum) * min(7.5 / square, 1.98 / curvature))


def with_private_rules(
    recipe: Recipe, size: float, noise: float, norm: float, steps: int
) -> Recipe:
    """The recipe with the clip norm, learning rate and ridge that it left to the rules.

    The arguments are those of `reach`, and the number of steps.
    """
    clip = recipe.clip or CLIP_SHARE * norm
    travel = steps * clip * (1 - recipe.decay / 2) / (1 - recipe.momentum)
    rate = reach(size, noise, norm) / travel
    if recipe.emphasis:
        rate = min(rate, stable_rate(recipe.but(ridge=0.0), 1 + norm**2))
    if recipe.emphasis and recipe.ridge is None:
        recipe = recipe.but(ridge=norm**2 / LOGIT_VARIANCE / size)
    return recipe.but(clip=clip, learning_rate=recipe.learning_rate or rate)


_SGD = Recipe("lr", 20, 0.1, momentum=0.0, decay=1.0, ridge=1e-3)
_ADAM = Recipe("grud", 6, 0.1, optimiser="adam", decay=1.0)
# Each kind of fit, and its learning rates for None, Low and High.
_PAPER = {
    "hourly": (_SGD, (0.003, 0.03, 0.05)),
    "summary": (_SGD.but(summary=True), (0.1, 0.2, 0.3)),
    "intervention": (_SGD.but(epochs=5), (0.9, 0.9, 0.6)),
    "whole stays": (_SGD.but(epochs=5), (0.09, 0.9, 0.6)),
    "grud": (_ADAM, (0.002, 0.007, 0.015)),
    "cnn": (_ADAM.but(model="cnn", epochs=2), (0.004, 0.009, 0.015)),
}


def paper_level(
    model: Name,
    level: Level,
    summary: bool = False,
    task: str = "mortality",
    whole_stays: bool = False,
) -> Recipe:
    """The paper's clip norm and noise at batches of 64, with a learning rate for that level.

    With `whole_stays` a patient may have hundreds of intervention windows, whose unclipped
    gradient needs shorter steps.
    """
    windows = "whole stays" if whole_stays else "intervention"
    linear = "summary" if summary else windows if task == "intervention" else "hourly"
    recipe, rates = _PAPER[linear if model == "lr" else model]
    clip, noise = LEVELS[level]
    return recipe.but(learning_rate=rates[list(LEVELS).index(level)], clip=clip, noise=noise)


def default_recipe(
    model: Name, epsilon: float | None = None, delta: float | None = None, table: bool = False
) -> Recipe:
    """The best recipe that we know: private with every step inside `epsilon`, or not private."""
    private: dict[str, Any]
    if model == "lr":
        shared = Recipe("lr", 50, None, math.inf, summary=True, centre=True)
        plain, private = {"epochs": 200}, {"epochs": 60, "momentum": 0.8, "average": 0.5}
        if table:
            private |= {"emphasis": True, "ridge": None, "batch": 10_000, "most_steps": 160}
    else:
        shared = Recipe(model, 8, 0.002, optimiser="adam", average=0.3)
        plain = {"early_stopping": True}
        private = {"epochs": 12, "batch": 512, "learning_rate": 0.01, "clip": 1.0}
    if epsilon is None:
        return shared.but(ridge=None, local=True, recalibrate=True, **plain)
    return shared.but(epsilon=epsilon, delta=delta, recalibrate=True, **private)
