"""Train a network by a recipe. A private fit reads patients only through its survey's ledger."""

from dataclasses import replace

import numpy as np

from ehrprep.hours import Windows
from ehrstudy.classifiers import calibration, recipes
from ehrstudy.classifiers.inputs import Inputs, logits, probabilities
from ehrstudy.classifiers.recipes import Recipe
from ehrstudy.privacy import Mechanism
from ehrstudy.privacy.survey import Survey
from ehrstudy.training import Poisson, Schedule, Weights, as_tensors, train

_FEATURE_BOUND = 0.8  # per input, on a patient's root mean square feature in side releases
_LEAST_STEPS = 40


def descend(
    cohort: Windows,
    weight: np.ndarray,
    recipe: Recipe,
    survey: Survey,
    seed: int,
    without: np.ndarray | None,
) -> tuple[Recipe, Weights]:
    """The recipe with its rules filled in, and the weights. Each window's loss has a ``weight``."""
    keep = np.ones(len(cohort.patients), bool) if without is None else ~without
    inputs, firsts, extra, start = Inputs.of(cohort, recipe), cohort.headline, {}, {}
    if recipe.centre:
        features = inputs.features(firsts)
        bound = _FEATURE_BOUND * np.sqrt(features.shape[1])
        extra["centre"] = survey.centre(features, bound, recipes.CENTRING_SHARE).astype(np.float32)
        inputs = inputs.centred(extra["centre"])
        shares = survey.mean(
            "frequency of the outcome", np.eye(len(cohort.classes))[cohort.label[firsts]], 1.0
        )
        logs = np.log(np.maximum(shares, 0.02))
        start["intercept"] = np.diff(logs) if len(logs) == 2 else logs - logs.mean()

    rate = min(1.0, recipe.batch / survey.size)
    steps = max(_LEAST_STEPS, round(recipe.epochs / rate))
    recipe = _apply_rules(recipe, survey, inputs, cohort, steps)
    ridges = {"ridge": recipe.ridge, "intercept_ridge": 0.0 if recipe.centre else recipe.ridge}
    weighted = {"weight": weight} if cohort.followed else {}
    data = inputs.tensors() | as_tensors({"label": cohort.label, **ridges, **weighted})

    mechanism, held = None, np.arange(len(keep)) % 8 == 0
    if survey.ledger:
        assert recipe.clip is not None
        noise = recipe.noise
        if noise is None:
            kept = recipes.CALIBRATION_SHARE * recipe.recalibrate
            noise = survey.noise_for_training(rate, steps, kept)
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
        share = recipes.CALIBRATION_SHARE
        weights = calibration.recalibrated(weights, logit, cohort, weight, survey, share)
    return recipe, weights | extra


def _apply_rules(
    recipe: Recipe, survey: Survey, inputs: Inputs, cohort: Windows, steps: int
) -> Recipe:
    """Fill in whatever the recipe leaves to a rule in cohort size, width and epsilon."""
    firsts = cohort.headline
    if recipe.ridge is None:
        recipe = replace(recipe, ridge=recipes.PRIOR / survey.size)
    if not recipe.private and recipe.learning_rate is None:
        # Curvature is at most square / 4, and steps are stable below 2 (1 + momentum) / curvature.
        square = 1 + inputs.network.length * (inputs.features(firsts) ** 2).sum(axis=1).mean()
        square *= len(cohort.label) / len(firsts) if cohort.task != "intervention" else 1
        recipe = replace(recipe, learning_rate=float(7.5 * (1 + recipe.momentum) / square))
    if recipe.private and None in (recipe.clip, recipe.learning_rate):
        features = inputs.features(firsts)
        bound = _FEATURE_BOUND * np.sqrt(features.shape[1])
        norm = survey.mean(
            "typical length of the features", np.linalg.norm(features, axis=1, keepdims=True), bound
        )[0]
        norm = float(np.clip(norm, bound / 8, bound) * np.sqrt(inputs.network.length))
        clip = recipe.clip or recipes.CLIP_SHARE * norm
        travel = steps * clip * (1 - recipe.decay / 2) / (1 - recipe.momentum)
        rate = recipe.learning_rate or recipes.reach(survey.size, survey.noise(), norm) / travel
        recipe = replace(recipe, clip=clip, learning_rate=rate)
    return replace(recipe, recalibrate=False) if cohort.task == "intervention" else recipe
