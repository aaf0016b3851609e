"""Bringing the content of an older model's files up to the current format, one format at a time."""

from dataclasses import asdict
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from ehrprep.cohorts.icu import OF_STAYS
from ehrprep.cohorts.monthly import HORIZONS
from ehrprep.cohorts.visits import OF_VISITS
from ehrprep.cohorts.windows import HORIZON
from ehrprep.question import horizons
from ehrprep.records import Protocol
from ehrstudy.estimator.population import Population
from ehrstudy.saved import old_trees
from ehrstudy.survival.config import Config

Document = dict[str, Any]
Arrays = dict[str, np.ndarray]
_UNSURE = 0.5  # scaled units; a centre is clipped, has noise added and is squashed


def upgrade(document: Document, arrays: Arrays) -> None:
    """Change the content of `model.json` and of `weights.npz`, in place, to the current format.

    Raises:
        ValueError: If the weights cannot be the model's.
    """
    if document["format_version"] == 1:
        _from_format_1(document, arrays)
    if document["format_version"] == 2:
        _from_format_2(document, arrays)


def _from_format_2(document: Document, arrays: Arrays) -> None:
    """Format 2 tells the kind of hazard only by its arrays, and scales a table twice."""
    model = document["model"]
    model["population"], model["steps"] = model.pop("scope"), []
    model["population"]["description"] = model["population"].pop("population")
    model["population"]["winsorised"] = model["statement"] is not None
    if model["columns"]:
        arrays.pop("scale", None)  # it is all zeros and ones
    if document["kind"] == "classifier" and model["columns"] and not model["statement"]:
        # Without a recipe, logistic regression of a table now means the plain one.
        document["settings"]["recipe"] = model["recipe"]
    if document["kind"] == "survival":
        model["hazard"] = "recalibrated" if "last.base" in arrays else "weibull"
        if model["config"].get("evidence"):
            model["hazard"] = "spline"
    old_trees.upgrade(arrays)
    document["format_version"] = 3


def _from_format_1(document: Document, arrays: Arrays) -> None:
    """Format 1 has no settings, and does not say whom a model was fitted to.

    What its patients had is read off the centre of its inputs.
    """
    model, protocol = document["model"], None
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("some weights are not numbers")
    if document["kind"] == "survival":
        values, share = _survival_of_format_1(document, arrays)
    else:
        values, share = _classifier_of_format_1(document, arrays)
        protocol = None if model["length"] == 1 else Protocol()
    share = share.clip(0, 1)
    mean, error = values / np.maximum(share, 0.1), _UNSURE / 3 / np.maximum(share, 0.01)
    profile = np.pad(share, (0, len(model["codes"]))), mean, error, np.ones(len(share))
    scope = asdict(Population(protocol=protocol).having(*profile))
    scope["population"] = scope.pop("description")
    model |= {"columns": [], "scope": scope}
    document["format_version"] = 2


def _survival_of_format_1(document: Document, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Complete the document, and give each variable's mean value and the share who had it."""
    from ehrstudy.survival.deep.bound import Bound  # imports TensorFlow

    model = document["model"]
    model |= {"question": {}, "task": "outcome", "horizons": horizons(HORIZONS, in_years=True)}
    if guarantee := model["statement"]:
        document["settings"] = {"epsilon": guarantee["epsilon"]}
    else:
        document["settings"] = {"config": model["config"]}
    config = TypeAdapter(Config).validate_python(model["config"])
    width, codes = len(model["variables"]), len(model["codes"])
    shapes = _shapes(Bound.of(config, width, codes)) | {"code_weight": (max(codes, 1),)}
    if config.encoder is None:
        _require_shapes(arrays, shapes)
        return np.zeros(width), np.zeros(width)
    _require_shapes(
        arrays, shapes | dict.fromkeys(["input_centre", "input_gain"], (3 * width + 4,))
    )
    values, share, _ = arrays["input_centre"][1:].reshape(3, -1)[:, 1:]
    return values, share


def _classifier_of_format_1(document: Document, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Complete the document, and give each variable's mean value and the share who had it."""
    from ehrstudy.classifiers.networks import NETWORKS  # imports TensorFlow

    model = document["model"]
    recipe, length, static = model["recipe"], model["length"], model["static_names"]
    document["settings"] = {"recipe": recipe}
    model["question"] = {"preset": model["task"]}
    model["horizons"] = {f"{HORIZON:g}y": HORIZON} if length == 1 else {}
    model["labels"] = model.pop("classes")
    model["codes"] = [name for name in static if name not in (*OF_STAYS, *OF_VISITS)]
    width = len(model["variables"])
    is_summarised = recipe["model"] == "lr" and recipe["summary"] and length > 1
    hours, inputs = (1, 5 * width) if is_summarised else (length, 3 * width)
    shapes = _shapes(NETWORKS[recipe["model"]](hours, inputs, len(static), len(model["labels"])))
    if not (recipe["centre"] and recipe["summary"]):
        _require_shapes(arrays, shapes)
        return np.zeros(width), np.zeros(width)
    _require_shapes(arrays, shapes | {"centre": (inputs + len(static),)})
    blocks = arrays["centre"][:inputs].reshape(-1, width)
    # The last block is the share measured, or half the mean log of one plus the count.
    return blocks[0], np.minimum(blocks[-1], 0.9) if is_summarised else blocks[-1]


def _shapes(network: Any) -> dict[str, tuple[int, ...]]:
    start = network.initial_weights(np.random.default_rng(0))
    return {name: np.shape(array) for name, array in start.items()}


def _require_shapes(arrays: Arrays, shapes: dict[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        if name not in arrays or arrays[name].shape != shape:
            raise ValueError(f"the array {name} is missing, or has the wrong shape")
