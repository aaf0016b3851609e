"""The study's parameters: one flat, strictly validated set of names."""

import re
from pathlib import Path
from typing import Any

from pydantic import model_validator

from ehrprep.question import Question
from ehrstudy.errors import StudyError
from ehrstudy.parameters.own import Own
from ehrstudy.parameters.sections import (
    CohortsSection,
    CommonSection,
    InfluenceSection,
    PrivacySection,
    SurvivalSection,
)


class Parameters(
    CommonSection, CohortsSection, Own, SurvivalSection, PrivacySection, InfluenceSection, Question
):
    """Every parameter of every chapter."""

    @model_validator(mode="before")
    @classmethod
    def _codes_are_text(cls, values: dict[str, Any]) -> dict[str, Any]:
        for name in () if values.get("event") or values.get("label") else ("outcome", "index"):
            codes = [values[name]] if isinstance(values.get(name), str | int) else values.get(name)
            if codes is not None and not (
                codes and all(isinstance(c, str) and re.match(r" *\w", c) for c in codes)
            ):
                raise ValueError(f'{name}: write codes as quoted text, such as "0410", none empty')
        return values

    def question(self, base: Question | None = None) -> Question:
        """The question among these parameters. What it leaves unsaid comes from ``base``."""
        return self.over(base or Question())

    def paths(self) -> dict[str, str]:
        """The parameters that name the user's files, as absolute paths. Each must exist."""
        named = {name: getattr(self, name) for name in ("data", "label_file", "saved_model")}
        paths = {name: Path(path).expanduser().resolve() for name, path in named.items() if path}
        for name in (name for name, path in paths.items() if not path.exists()):
            raise StudyError(f"The parameter {name} names {named[name]}, which does not exist.")
        return {name: str(path) for name, path in paths.items()}

    @property
    def asks(self) -> bool:
        """Whether the user asks a question of her own data, and not those of the papers."""
        table = self.data is not None and Path(self.data).expanduser().is_file()
        return table or bool(self.given().keys() - {"outcome"})
