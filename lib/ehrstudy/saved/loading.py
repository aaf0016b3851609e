"""Opening a model's folder. `ehrstudy.estimator.storage` says what is stored where."""

import io
import json
import pkgutil
import zipfile
import zlib
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ehrstudy.errors import StudyError
from ehrstudy.estimator import Estimator, storage
from ehrstudy.estimator.base import new_encoder
from ehrstudy.estimator.encoder import Encoder
from ehrstudy.estimator.overlap import MOST_CHANCE, Sketch
from ehrstudy.saved import migrations

_UNKNOWN_FIELD = ("extra_forbidden", "unexpected_keyword_argument")  # pydantic's error types
_DAMAGE = (
    *(ValueError, KeyError, TypeError, AttributeError, EOFError, FileNotFoundError),
    *(zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError),
)


def load(folder: str | Path) -> Estimator:
    """Load a model that `save` wrote, with this version of the package or an earlier one."""
    folder = Path(folder).expanduser()
    if not (folder / "model.json").is_file():
        raise StudyError(f"{folder} is not a saved model: it has no model.json.")
    try:
        document, arrays = _read(folder)
        migrations.upgrade(document, arrays)
        model = _model(document, arrays)
        now = storage.catalogue_scaling(model.encoder_)
        changed = [name for name, then in document["scaling"].items() if then != now.get(name)]
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0] if type(error) is ValueError else repr(error)[:200]
        raise StudyError(f"The model in {folder} is damaged: {cause}.") from error
    if changed:
        raise StudyError(
            f"The catalogue's scaling of {', '.join(changed)} changed after the model was fitted, "
            "so its risks would be wrong. Restore those rows of the catalogue, or fit it again."
        )
    return model


def _read(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The content of `model.json` and of `weights.npz`, if they match their checksum."""
    document = json.loads((folder / "model.json").read_bytes())
    if document["format_version"] > storage.FORMAT_VERSION:
        raise StudyError(
            f"The model is damaged, or has format {document['format_version']} where this "
            f"release reads up to {storage.FORMAT_VERSION}. Upgrade ehrstudy."
        )
    archive, checksum = (folder / "weights.npz").read_bytes(), document.pop("checksum", None)
    if document["format_version"] != 1 or "settings" in document:  # format 1 has no checksum
        statement = (folder / "privacy.md").read_text("utf-8")
        if checksum != storage.checksum(document, archive, statement):
            raise ValueError("its files do not match their checksum")
    with np.load(io.BytesIO(archive), allow_pickle=False) as arrays:
        return document, dict(arrays)


def _model(document: dict[str, Any], arrays: dict[str, np.ndarray]) -> Estimator:
    """The fitted estimator that a document of the current format describes."""
    cls = pkgutil.resolve_name(storage.KINDS[document["kind"]])
    model = cls(**_checked(document["settings"], get_type_hints(cls.__init__)))
    encoder_hints = get_type_hints(Encoder)
    types = storage.model_types(cls) | {key: encoder_hints[key] for key in storage.ENCODER_FIELDS}
    fields = _checked(document["model"], types)
    for key in storage.model_types(cls):
        setattr(model, storage.MODEL_FIELDS[key], fields.pop(key))

    model.encoder_ = new_encoder(model.needs(), of_table=bool(fields["columns"]))
    for key, value in fields.items():
        setattr(model.encoder_, key, value)
    model.encoder_.scale = arrays.pop(storage.SCALE, None)
    sums, is_named = arrays.pop(storage.SKETCH, None), arrays.pop(storage.SKETCH_IS_NAMED, False)
    unsaved = MOST_CHANCE if model.columns_ and not is_named else 0
    chance = float(arrays.pop(storage.SKETCH_CHANCE, unsaved))
    model.sketch_ = None if sums is None else Sketch(sums, bool(is_named), chance)
    model.weights_ = arrays
    return model


def _checked(values: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    """The stored values as their types. A setting that this release does not know is refused."""
    unknown, checked = list(values.keys() - types.keys()), {}
    for name in values.keys() & types.keys():
        try:
            checked[name] = TypeAdapter(types[name]).validate_python(values[name], extra="forbid")
        except ValidationError as error:
            extra = [each["loc"] for each in error.errors() if each["type"] in _UNKNOWN_FIELD]
            if not extra:
                raise
            unknown += [".".join(map(str, (name, *place))) for place in extra]
    if names := ", ".join(sorted(unknown)):
        raise StudyError(
            f"The model has settings that this release does not know: {names}. Its risks would be "
            "wrong without them. Upgrade ehrstudy."
        )
    return checked
