"""One configuration for Deep Survival Analysis, with ``PAPER`` and ``DEFAULT`` as two settings."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

KINDS = ("vital", "lab", "medication", "diagnosis")
RISK_LATENTS = 3  # one that the event and other deaths share, and one for each alone
_STEPS_A_CHECK = 200  # at least, in a shortened fit: validating can cost as much
_MAX_SPEED_UP = 10  # of a shortened fit's learning rate, which must not diverge


@dataclass(frozen=True)
class Config:
    """The settings of the model, its inference and its training. The defaults are the paper's.

    `DeepSurvival` does not use these defaults unless you give it ``PAPER``. Its own default is
    ``DEFAULT``, which you can vary with ``DEFAULT.but(latents=10)``.

    Attributes:
        latents: K, the number of latent variables in the lowest layer of the deep exponential
            family.
        depth: The number of layers.
        upper_latents: The most latent variables in each higher layer. None means K.
        code_latents: How many of the latent variables the codes depend on. None means all.
        overdisperse: Whether to weight the medications by one over the number of different
            medications, and the diagnoses likewise.
        kinds: The types of data that the model sees, besides age and sex.
        history: Whether a row holds each variable's latest value and every code so far, instead of
            one month's observations.
        encoder: The width of the perceptrons that infer a row's latent variables. Zero gives a
            linear encoder. None optimises each row's posterior instead.
        local_steps: The number of steps of that optimisation.
        shape: The Weibull shape, or its starting value with ``learn_shape``.
        learn_shape: Whether the shape is fitted.
        time_scale: The unit of the Weibull scale, in the unit of the durations (years).
        anchored: Whether the log hazard is a fixed sum of the first ``RISK_LATENTS`` latent
            variables. Otherwise the Weibull scale is the softplus of a learned sum of them all.
        survival_weight: The weight of the time to the event, relative to the rest of the evidence
            lower bound.
        death_weight: The weight of a second Weibull distribution, for deaths from other causes,
            relative to the first.
        covariate_gain: A factor on the gradient of everything but the hazard. It does not move the
            optimum. In a private fit it sets the predictors' share of the clip norm.
        hide: The largest share of a row's measurements that training hides from the encoder.
        linear_decay: The prior precision of the encoder's linear weights for the latent variables
            that set the hazard. It is relative to data with one row for each patient.
        hidden_decay: The prior precision of the weights of the encoder's perceptrons, likewise.
        gap_gain: How strongly the encoder reads whether and when a variable was measured, relative
            to its value.
        by_length: Whether to draw rows in inverse proportion to the length of their record, instead
            of equally.
        headline_share: The share of the draws that go to patients' first rows, so that long records
            do not outweigh the others. Which row is first does not depend on the outcome.
        clock: Whether to measure time by the cohort's cumulative hazard, instead of in years or
            days.
        members: The number of encoders in the ensemble that infers the hazard's latent variables.
            They are trained together and averaged. If there are several, each leaves out its own
            share of the patients, so that its scores for them are out of sample.
        evidence: Whether to finish by fitting the spline regression, which then gives the risks.
            Its penalties maximise the evidence, or marginal likelihood.
        epochs: If it is set, fewer ``steps`` are taken where they would draw each patient more
            often than this.
        recalibrate: Whether to finish by matching the expected number of events to the observed,
            among the training patients.
        steps: The largest number of updates of the weights.
        batch: The number of rows in a step.
        optimiser: ``rmsprop``, ``adam`` or ``sgd``, each with momentum 0.9.
        learning_rate: The learning rate of the first step.
        average: The share of the steps, at the end of training, whose weights are averaged.
        decay: The share by which the learning rate has fallen at the last step.
        checks: How many times early stopping scores the weights.
    """

    latents: int = 50
    depth: int = 2
    upper_latents: int | None = None
    code_latents: int | None = None
    overdisperse: bool = True
    kinds: tuple[str, ...] = KINDS
    history: bool = False
    encoder: int | None = None
    local_steps: int = 10
    shape: float = 2.0
    learn_shape: bool = False
    time_scale: float = 50.0
    anchored: bool = False
    survival_weight: float = 1.0
    death_weight: float = 0.0
    covariate_gain: float = 1.0
    hide: float = 0.0
    linear_decay: float = 1.0
    hidden_decay: float = 1.0
    gap_gain: float = 2.0
    by_length: bool = True
    headline_share: float = 0.0
    clock: bool = False
    members: int = 1
    evidence: bool = False
    epochs: float | None = None
    recalibrate: bool = False
    steps: int = 6000
    batch: int = 240
    optimiser: Literal["sgd", "adam", "rmsprop"] = "rmsprop"
    learning_rate: float = 1e-4
    average: float = 0.0
    decay: float = 0.0
    checks: int = 4

    def __post_init__(self) -> None:
        object.__setattr__(self, "kinds", tuple(self.kinds))  # JSON hands back a list
        if unknown := set(self.kinds) - set(KINDS):
            raise ValueError(f"Unknown data types {sorted(unknown)}: choose from {KINDS}.")
        sizes = ("latents", "depth", "local_steps", "steps", "batch", "checks", "members")
        for name in (*sizes, "shape", "time_scale", "survival_weight", "covariate_gain"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}.")
        if self.anchored and min(self.latents, self.code_width) < RISK_LATENTS:
            raise ValueError(f"An anchored hazard needs at least {RISK_LATENTS} latents.")
        if self.recalibrate and not self.anchored:
            raise ValueError("Recalibration needs an anchored hazard.")
        if (self.members > 1 or self.evidence) and (not self.anchored or self.encoder is None):
            raise ValueError("Ensemble members and the spline regression need an anchored encoder.")

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of latents in each layer, lowest first."""
        upper = min(self.latents, self.upper_latents or self.latents)
        return (self.latents, *[upper] * (self.depth - 1))

    @property
    def code_width(self) -> int:
        """The number of latents that codes depend on."""
        return min(self.latents, self.code_latents or self.latents)

    def but(self, **changes: Any) -> "Config":
        """The same configuration with some fields changed."""
        return replace(self, **changes)

    def shortened(self, steps: int) -> "Config":
        """Fewer steps, at a learning rate raised in proportion (at most tenfold) to go as far."""
        speed_up = min(max(self.steps / steps, 1), _MAX_SPEED_UP)
        checks = min(self.checks, math.ceil(steps / _STEPS_A_CHECK))
        return self.but(steps=steps, learning_rate=self.learning_rate * speed_up, checks=checks)


PAPER = Config()

DEFAULT = Config(
    latents=25,
    upper_latents=8,
    code_latents=8,
    overdisperse=False,
    history=True,
    encoder=32,
    shape=1.0,
    learn_shape=True,
    time_scale=10.0,
    anchored=True,
    survival_weight=2000.0,
    death_weight=1.0,
    hide=0.25,
    linear_decay=100.0,
    hidden_decay=5.0,
    by_length=False,
    headline_share=0.5,
    recalibrate=True,
    clock=True,
    members=4,
    evidence=True,
    epochs=8,
    steps=1000,
    batch=480,
    optimiser="adam",
    learning_rate=0.025,
    average=0.5,
    decay=0.9,
    checks=10,
)

PRIVATE = DEFAULT.but(
    latents=8,
    encoder=0,
    learn_shape=False,
    covariate_gain=0.03,
    hide=0.0,
    gap_gain=0.75,
    members=1,
    evidence=False,
    epochs=None,
    steps=300,
    batch=800,
    optimiser="sgd",
    decay=0.0,
)
"""A private fit's settings, but for the two that `private_rule` gives."""


def private_rule(
    size: float, events: float, endings: float, norm: float, noise: float
) -> dict[str, float]:
    """A private fit's weight decay and learning rate, from counts with noise added.

        decay = 3 norm^2 (1 + 2 (norm noise)^2 / events)
        learning rate = 0.012 / (0.03 + (endings + decay / 2) / size)

    The prior expects as much of all inputs together, however many there are, and the noise adds to
    the sampling error. The rate is inverse to the curvature of the loss. The factors are empirical.

    Args:
        size, events: The numbers of patients and of events.
        endings: The number of events and competing events together.
        norm: The typical length of a patient's inputs.
        noise: The noise multiplier of one statistic that would spend the whole budget.
    """
    decay = 3 * norm**2 * (1 + 2 * (norm * noise) ** 2 / events)
    curvature = 0.03 + (endings + decay / 2) / size
    return {"linear_decay": decay, "learning_rate": 0.012 / curvature}
