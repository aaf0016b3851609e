"""Train a network by a recipe. A private fit reads patients only through its survey's ledger."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ehrprep.encoding import Predictor
from ehrprep.hours import Windows
from ehrstudy.classifiers import calibration, recipes
from ehrstudy.classifiers.inputs import Inputs, emphasis, logits, probabilities
from ehrstudy.classifiers.recipes import Recipe
from ehrstudy.privacy import Mechanism, contributions
from ehrstudy.privacy.survey import Survey
from ehrstudy.training import Poisson, Schedule, Weights, as_tensors, train

_FEATURE_BOUND = 0.8  # per input, on a patient's root mean square feature in side releases
_LEAST_STEPS = 40
_ROOMY = 600  # patients for each unit of noise, past which noise does recalibration little harm


def descend(
    cohort: Windows,
    weight: np.ndarray,
    recipe: Recipe,
    survey: Survey,
    seed: int,
    without: np.ndarray | None,
    columns: Sequence[Predictor] = (),
) -> tuple[Recipe, Weights]:
    """The recipe with its rules filled in, and the weights. Each window's loss has a ``weight``.

    Given a table's ``columns``, its inputs are trained with their `emphasis`.
    """
    keep = np.ones(len(cohort.patients), bool) if without is None else ~without
    inputs, firsts, start = Inputs.of(cohort, recipe), cohort.headline, {}
    width = inputs.network.width + inputs.network.static
    centre, gain = np.zeros(width, np.float32), np.ones(width, np.float32)
    bound = _FEATURE_BOUND * np.sqrt(max(width, 1))
    if columns:
        centre, gain, bound = emphasis(columns)
    some, chosen = survey.sample(width)
    if recipe.centre:
        features = ((each - centre) * gain for each in inputs.pieces(firsts[chosen]))
        centre += some.centre(features, bound, recipes.CENTRING_SHARE) / gain
        classes = np.eye(len(cohort.classes))[cohort.label[firsts]]
        logs = np.log(np.maximum(survey.mean("frequency of the outcome", classes, 1.0), 0.02))
        start["intercept"] = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
    extra = {"centre": centre} if recipe.centre or columns else {}
    inputs.standardise(extra.get("centre"), gain if columns else None)
    repeats = survey.usual_rows(cohort.starts) if survey.ledger and cohort.question.id else 1.0
    repeated_rows = repeats > 1

    rate = min(1.0, recipe.batch / survey.size)
    steps = min(max(_LEAST_STEPS, round(recipe.epochs / rate)), recipe.most_steps or 2**31)
    if recipe.learning_rate is None or (recipe.private and recipe.clip is None):
        lengths = np.hstack([np.linalg.norm(it, axis=1) for it in inputs.pieces(firsts[chosen])])
        if recipe.private:
            norm = _length(lengths, bound, some) * np.sqrt(inputs.network.length)
            recipe = _private_rules(recipe, survey, float(norm), steps)
        else:
            square = 1 + inputs.network.length * (lengths**2).mean()
            square *= len(cohort.label) / len(firsts) if cohort.task != "intervention" else 1
            ridge = recipes.PRIOR / survey.size if recipe.ridge is None else recipe.ridge
            recipe = replace(recipe, learning_rate=_stable(recipe, square, ridge))
    if recipe.ridge is None:
        recipe = replace(recipe, ridge=recipes.PRIOR / survey.size)
    recipe = replace(recipe, recalibrate=False) if cohort.task == "intervention" else recipe
    ridges = {"ridge": recipe.ridge, "intercept_ridge": 0.0 if recipe.centre else recipe.ridge}
    weighted = {}
    if cohort.followed or columns or repeated_rows:
        weighted["weight"] = weight / np.float32(repeats)
    data = inputs.tensors() | as_tensors({"label": cohort.label, **ridges, **weighted})

    share = recipes.CALIBRATION_SHARE
    if columns:  # a level is only a count of events, so few patients pay more for it
        share *= float(np.clip(_ROOMY * survey.noise() / survey.size, 1, 2.5))
    later_shares = [share]
    if repeated_rows:
        share = contributions.RECALIBRATION_SHARE
        later_shares = [contributions.BOUND_SHARE, share]
    mechanism, held = None, np.arange(len(keep)) % 8 == 0
    if survey.ledger:
        assert recipe.clip is not None
        noise = recipe.noise
        if noise is None:
            later = [survey.noise(each) for each in later_shares] if recipe.recalibrate else []
            noise = survey.ledger.noise_for_training(survey.epsilon, rate, steps, later)
        mechanism = Mechanism(recipe.clip, noise, recipe.quantile)

    def monitor(weights: Weights) -> float:
        rows = np.flatnonzero(held[cohort.patient])
        predicted = probabilities(logits(inputs.network, weights, data, rows))
        right = predicted[np.arange(len(rows)), cohort.label[rows]]
        return float(-(weight[rows] * np.log(right + 1e-12)).mean())

    assert recipe.learning_rate is not None
    divisor = recipes.WINDOWS_PER_PATIENT if cohort.task == "intervention" else 1.0
    speeds = recipe.learning_rate, recipe.optimiser, recipe.momentum, recipe.average, recipe.decay
    weights = train(
        inputs.network,
        data,
        Poisson(cohort.starts, rate, survey.size, divisor, keep & ~(held & recipe.early_stopping)),
        Schedule(steps, *speeds, checks=10),
        seed=seed,
        start=start,
        mechanism=mechanism,
        ledger=survey.ledger,
        monitor=monitor if recipe.early_stopping else None,
    ).weights
    if recipe.recalibrate and (survey.ledger or cohort.followed):
        logit = logits(inputs.network, weights, data, np.arange(len(weight)))[:, 0]
        pivot = float(start["intercept"][0]) if columns and start else None
        weights = calibration.recalibrated(
            weights, logit, cohort, weight, survey, share, pivot, repeated_rows
        )
    for name, part in zip(
        ("output", "static"), np.split(gain, [inputs.network.width]), strict=True
    ):
        if columns and name in weights:
            weights[name] = weights[name] * part[:, None]
    return recipe, weights | extra


def _length(lengths: np.ndarray, bound: float, survey: Survey) -> float:
    mean = survey.mean("typical length of the features", lengths[:, None], bound)[0]
    return float(np.clip(mean, bound / 8, bound))


def _stable(recipe: Recipe, square: float, ridge: float = 0.0) -> float:
    """Curvature is at most square / 4 + ridge, and steps are stable below 2 (1 + momentum) / that.

    The ridge matters only in a cohort of a few dozen.
    """
    return float((1 + recipe.momentum) * min(7.5 / square, 1.98 / (square / 4 + ridge)))


def _private_rules(recipe: Recipe, survey: Survey, norm: float, steps: int) -> Recipe:
    """With the clip norm and learning rate that follow from the size, epsilon and features."""
    clip = recipe.clip or recipes.CLIP_SHARE * norm
    travel = steps * clip * (1 - recipe.decay / 2) / (1 - recipe.momentum)
    rate = recipes.reach(survey.size, survey.noise(), norm) / travel
    if recipe.emphasis:
        rate = min(rate, _stable(recipe, 1 + norm**2))
    if recipe.emphasis and recipe.ridge is None:
        recipe = replace(recipe, ridge=norm**2 / recipes.LOGIT_VARIANCE / survey.size)
    return replace(recipe, clip=clip, learning_rate=recipe.learning_rate or rate)
