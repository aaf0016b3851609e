"""A model's folder: `model.json`, `weights.npz` and `privacy.md`. Nothing in it is executed."""

import hashlib
import io
import json
import tempfile
import zipfile
import zlib
from dataclasses import asdict, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError
from sklearn.utils.validation import check_is_fitted

from ehrprep import catalogue
from ehrstudy.errors import StudyError
from ehrstudy.estimator import Estimator
from ehrstudy.privacy.page import page

FORMAT_VERSION = 3
_KINDS = {
    "classifier": "classifiers.classifier.Classifier",
    "survival": "survival.deep.DeepSurvival",
    "cox": "survival.cox.Cox",
    "boosting": "survival.boosting.Boosting",
    "framingham": "survival.framingham.Framingham",
}
_SCALING = ["unit", "log", "centre", "spread", "icu_centre", "icu_spread"]
_UNKNOWN_FIELD = ("extra_forbidden", "unexpected_keyword_argument")  # pydantic's error types
_DAMAGE = (
    *(ValueError, KeyError, TypeError, AttributeError, EOFError, FileNotFoundError),
    *(zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError),
)


def save(model: Estimator, folder: str | Path) -> None:
    """Write `model` into `folder`, which must be new or empty, whole or not at all.

    Without a privacy guarantee, only its owner may read it.
    """
    check_is_fitted(model, "weights_")
    folder, arrays, cls = require_new(folder), io.BytesIO(), type(model)
    kinds = {f"ehrstudy.{home}": kind for kind, home in _KINDS.items()}
    if (kind := kinds.get(f"{cls.__module__}.{cls.__name__}")) is None:
        raise StudyError(f"{cls.__name__} is not one of ehrstudy's models, and cannot be saved.")
    np.savez_compressed(arrays, **model.weights_)
    statement = page(model.statement, model)
    document = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "summary": [model.about(), *(model.reading_.lines() if model.reading_ else [])],
        "settings": _portable(model.get_params(deep=False)),
        "model": {name: _portable(getattr(model, f"{name}_")) for name in _state(cls)},
        "scaling": _scaling(model),
    }
    document["checksum"] = _checksum(document, arrays.getvalue(), statement)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        draft = Path(scratch, "model")
        draft.mkdir(mode=0o777 if model.statement and model.statement.guarantees else 0o700)
        (draft / "model.json").write_text(json.dumps(document, indent=1) + "\n", "utf-8")
        (draft / "privacy.md").write_text(statement, "utf-8")
        (draft / "weights.npz").write_bytes(arrays.getvalue())
        draft.rename(folder)


def require_new(folder: str | Path) -> Path:
    """The path, if a model may be saved there: it holds nothing yet."""
    folder = Path(folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise StudyError(f"{folder} exists already, and a saved model is never overwritten.")
    return folder


def load(folder: str | Path) -> Estimator:
    """The model that `save` wrote, in this release or an earlier one."""
    folder = Path(folder).expanduser()
    if not (folder / "model.json").is_file():
        raise StudyError(f"{folder} is not a saved model: it has no model.json.")
    try:
        document = json.loads((folder / "model.json").read_bytes())
        if document["format_version"] > FORMAT_VERSION:
            raise StudyError(
                f"The model is damaged, or has format {document['format_version']} where this "
                f"release reads up to {FORMAT_VERSION}. Upgrade ehrstudy."
            )
        arrays, checksum = (folder / "weights.npz").read_bytes(), document.pop("checksum", None)
        module, _, name = _KINDS[document["kind"]].rpartition(".")
        cls, described = getattr(import_module(f"ehrstudy.{module}"), name), document["model"]
        first_format = document["format_version"] == 1 and "scope" not in described
        if not first_format:
            statement = (folder / "privacy.md").read_text("utf-8")
            if checksum != _checksum(document, arrays, statement):
                raise ValueError("its files do not match their checksum")
        model = cls(**_checked(document.get("settings", {}), get_type_hints(cls.__init__)))
        model.reading_ = None  # formats 1 and 2 have none
        state = {key: it for key, it in described.items() if not first_format or key != "classes"}
        for name, value in _checked(state, _state(cls)).items():
            setattr(model, f"{name}_", value)
        with np.load(io.BytesIO(arrays), allow_pickle=False) as weights:
            model.weights_ = dict(weights)
        if first_format:
            from ehrstudy.saved import migrations

            migrations.from_format_1(model, described)
        now = _scaling(model)
        changed = [
            name for name, scaling in document["scaling"].items() if scaling != now.get(name)
        ]
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0] if type(error) is ValueError else repr(error)[:200]
        raise StudyError(f"The model in {folder} is damaged: {cause}.") from error
    if changed:
        raise StudyError(
            f"The catalogue scales {', '.join(changed)} otherwise than when the model was fitted, "
            "so its risks would be wrong. Restore those rows of the catalogue, or fit it again."
        )
    return model


def _state(cls: type) -> dict[str, Any]:
    """The types of what a fit learns beside its weights, by their names in `model.json`."""
    hints = get_type_hints(cls).items()
    return {name[:-1]: kind for name, kind in hints if name[-1] == "_" and name != "weights_"}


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


def _checksum(document: dict[str, Any], arrays: bytes, statement: str) -> str:
    text = json.dumps([document, statement])
    return hashlib.sha256(text.encode() + arrays).hexdigest()


def _scaling(model: Estimator) -> dict[str, Any]:
    """The catalogue's unit, centre and spread for each of the model's variables that it scales."""
    table = catalogue.table()
    used = table.index.isin(() if model.columns_ else model.variables_)
    return json.loads(table.loc[used, _SCALING].to_json(orient="index"))


def _portable(value: Any) -> Any:
    """`value` for strict JSON, which spells infinity only as text."""
    if isinstance(value, BaseModel) or is_dataclass(value):
        value = value.model_dump() if isinstance(value, BaseModel) else asdict(value)  # type: ignore
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, tuple | list | range | np.ndarray):
        return [_portable(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value
