"""Autodoc's hooks for the reference of the public names."""

from typing import Any

from sphinx.application import Sphinx

from ehrprep.question import OF_TABLES, Question

# Their constructors are the package's own: users get them from functions.
_NOT_CONSTRUCTED = {"Cohort", "Evaluation", "PrivateEvaluation", "Estimate"}
_OF_BOTH = ("outcome", "competing", "horizons")
_QUESTIONS = {
    "ehrstudy.Task": [name for name in Question.model_fields if name not in OF_TABLES],
    "ehrstudy.Cohort.from_table": [*OF_TABLES, *_OF_BOTH],
}


def add_fields(app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]) -> None:
    """Explain a question's arguments from their declarations, which have no docstring."""
    fields = _QUESTIONS.get(name, [])
    lines += ["", *(f":param {key}: {Question.model_fields[key].description}" for key in fields)]


def shorten_signature(app: Sphinx, what: str, name: str, *rest: Any) -> tuple[str, None] | None:
    """Leave out what a user never passes."""
    if what == "class" and name in _QUESTIONS:
        return f"(*, {', '.join(f'{key}=...' for key in _QUESTIONS[name])})", None
    return ("", None) if name.rpartition(".")[2] in _NOT_CONSTRUCTED else None
