"""``report.json``: which model and question a report is of, so that reports can be pooled."""

import hashlib
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from ehrstudy.estimator import Estimator
from ehrstudy.writing import write_atomically

FILE = "report.json"


class Identity(BaseModel):
    """What a report is of. That of a private report depends on no patient who was scored.

    Attributes:
        model: A hash of the model's weights, which is the same wherever the model is loaded.
        name, about: The kind of model, and its sentence on what it predicts.
        horizons: Those that were scored, by name, with the main one first.
        competing: Whether competing events counted as such.
        validation: Whether the patients were new to the model (external), its own under
            cross-validation (internal), or its own as it was fitted to them (apparent).
    """

    ehrstudy_report: Literal[1] = 1
    model: str
    name: str
    about: str
    horizons: dict[str, float]
    competing: bool
    validation: Literal["external", "internal", "apparent"] = "external"

    @classmethod
    def of(cls, model: Estimator, horizons: dict[str, float], competing: bool) -> Self:
        """Of a report that scores a fitted ``model`` on new patients."""
        digest = hashlib.sha256()
        for name, array in sorted(model.weights_.items()):
            digest.update(name.encode() + np.ascontiguousarray(array).tobytes())
        return cls(
            model=digest.hexdigest()[:16],
            name=model.name,
            about=model.about(),
            horizons=horizons,
            competing=competing,
        )

    def write(self, folder: Path, mode: int = 0o666) -> None:
        """Write it into a report's folder."""
        write_atomically(folder / FILE, f"{self.model_dump_json(indent=1)}\n".encode(), mode)
