"""A model's folder: `model.json`, `weights.npz` and `privacy.md`. Nothing in it is executed.

This module says what is stored where, and writes it. `ehrstudy.saved` reads it.
"""

import hashlib
import io
import json
import tempfile
from dataclasses import asdict, is_dataclass
from datetime import date
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from pydantic import BaseModel
from sklearn.utils.validation import check_is_fitted

from ehrprep import catalogue
from ehrstudy.errors import StudyError
from ehrstudy.estimator.encoder import Encoder
from ehrstudy.privacy.steps import page

FORMAT_VERSION = 3
KINDS = {
    "classifier": "ehrstudy.classifiers.classifier.Classifier",
    "survival": "ehrstudy.survival.deep.estimator.DeepSurvival",
    "spline": "ehrstudy.survival.spline_hazard.SplineHazard",
    "cox": "ehrstudy.survival.cox.Cox",
    "boosting": "ehrstudy.survival.boosting.Boosting",
    "framingham": "ehrstudy.survival.framingham.Framingham",
}
"""The ``kind`` in `model.json` of each class that can be saved."""
MODEL_FIELDS = {
    "question": "question_",
    "task": "task_",
    "horizons": "horizons_",
    "population": "population_",
    "statement": "statement_",
    "steps": "steps_",
    "config": "config_",
    "hazard": "hazard_",
    "history": "history_",
    "recipe": "recipe_",
    "labels": "labels_",
}
"""Each key under ``model`` in `model.json`, and the attribute of the classes that have it."""
ENCODER_FIELDS = (
    "columns",
    "reading",
    "variables",
    "codes",
    "static_names",
    "length",
    "descriptions",
)
"""The keys under ``model`` that are attributes of the encoder."""
SCALE, SKETCH, SKETCH_IS_NAMED, SKETCH_CHANCE = "scale", "sketch", "named", "sketch_chance"
"""The arrays in `weights.npz` that are not in the model's ``weights_``."""

_SCALING = ["unit", "log", "centre", "spread", "icu_centre", "icu_spread"]


def save(model: Any, folder: str | Path) -> None:
    """Write ``model`` into ``folder``, which must be new or empty, whole or not at all.

    Without a privacy guarantee, only its owner may read it.
    """
    check_is_fitted(model, "weights_")
    folder, cls = require_new(folder), type(model)
    kinds = {home: kind for kind, home in KINDS.items()}
    if (kind := kinds.get(f"{cls.__module__}.{cls.__name__}")) is None:
        raise StudyError(f"{cls.__name__} is not one of ehrstudy's models, and cannot be saved.")
    fields = {key: getattr(model, MODEL_FIELDS[key]) for key in model_types(cls)}
    fields |= {key: getattr(model.encoder_, key) for key in ENCODER_FIELDS}
    arrays, statement = _archive(model), page(model)
    document = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "summary": [model.about(), *(model.reading_.lines() if model.reading_ else [])],
        "settings": _portable(model.get_params(deep=False)),
        "model": _portable(fields),
        "scaling": catalogue_scaling(model.encoder_),
    }
    document["checksum"] = checksum(document, arrays, statement)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        draft = Path(scratch, "model")
        draft.mkdir(mode=0o777 if model.statement and model.statement.guarantees else 0o700)
        (draft / "model.json").write_text(json.dumps(document, indent=1) + "\n", "utf-8")
        (draft / "privacy.md").write_text(statement, "utf-8")
        (draft / "weights.npz").write_bytes(arrays)
        draft.rename(folder)


def require_new(folder: str | Path) -> Path:
    """The path, if a model may be saved there: it holds nothing yet."""
    folder = Path(folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise StudyError(f"{folder} exists already, and a saved model is never overwritten.")
    return folder


def model_types(cls: type) -> dict[str, Any]:
    """The type of each of the `MODEL_FIELDS` that a class has, by its key."""
    hints = get_type_hints(cls)
    return {key: hints[name] for key, name in MODEL_FIELDS.items() if name in hints}


def checksum(document: dict[str, Any], arrays: bytes, statement: str) -> str:
    """A hash of all three files."""
    return hashlib.sha256(json.dumps([document, statement]).encode() + arrays).hexdigest()


def catalogue_scaling(encoder: Encoder) -> dict[str, Any]:
    """The catalogue's unit, centre and spread for each of the variables that it scales."""
    table = catalogue.table()
    used = table.index.isin(() if encoder.columns else encoder.variables)
    return json.loads(table.loc[used, _SCALING].to_json(orient="index"))


def _archive(model: Any) -> bytes:
    arrays = dict(model.weights_)
    if taken := arrays.keys() & {SCALE, SKETCH, SKETCH_IS_NAMED, SKETCH_CHANCE}:
        raise StudyError(f"A model cannot name an array {min(taken)}: a saved folder uses that.")
    if model.encoder_.scale is not None:
        arrays[SCALE] = model.encoder_.scale
    if model.sketch_:
        arrays |= {SKETCH: model.sketch_.sums, SKETCH_IS_NAMED: np.array(model.sketch_.named)}
        arrays[SKETCH_CHANCE] = np.array(model.sketch_.chance)
    np.savez(archive := io.BytesIO(), **arrays)
    return archive.getvalue()


def _portable(value: Any) -> Any:
    """``value`` for strict JSON, which spells infinity only as text."""
    if isinstance(value, BaseModel):
        value = value.model_dump()
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, tuple | list | range | np.ndarray):
        return [_portable(item) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, np.generic):
        value = value.item()
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value
