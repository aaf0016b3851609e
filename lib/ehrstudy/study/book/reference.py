"""Autodoc's hooks for the reference of the public names."""

import inspect
import re
from typing import Any

from sphinx.application import Sphinx

from ehrprep.question import OF_TABLES, Question
from ehrstudy.parameters.own import Own

# Their constructors are the package's own: users get them from functions.
_NOT_CONSTRUCTED = {"Cohort", "Evaluation", "PrivateEvaluation", "Estimate"}
_OF_BOTH = ("outcome", "competing", "horizons")
_QUESTIONS = {
    "ehrstudy.Task": [name for name in Question.model_fields if name not in OF_TABLES],
    "ehrstudy.Cohort.from_table": [*OF_TABLES, *_OF_BOTH],
}
# How Napoleon starts the description of an argument, or of a dataclass's field.
_DESCRIBED = re.compile(r"\*\*(\w+)\*\* -- |^:ivar (\w+): ")


def add_fields(app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]) -> None:
    """Explain the arguments of a question or of a reader from their declarations."""
    fields = {key: Question.model_fields[key] for key in _QUESTIONS.get(name, [])}
    if name == "ehrprep.sources.options.Options":
        fields = Own.model_fields
    lines.append("")
    for key, field in fields.items():
        lines.append(f":param {key}: {_default(field.default)}{field.description}")


def add_defaults(
    app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    """Start each argument's description with its default, which a long signature hides."""
    if what not in ("class", "function", "method") or _is_not_constructed(name):
        return
    defaults = {key: each.default for key, each in inspect.signature(obj).parameters.items()}

    def with_default(match: re.Match[str]) -> str:
        value = defaults.get(match[1] or match[2], inspect.Parameter.empty)
        is_plain = not repr(value).startswith(("<", "lambda"))  # neither absent nor a function
        return match[0] + _default(value) if is_plain else match[0]

    lines[:] = [_DESCRIBED.sub(with_default, line) for line in lines]


def shorten_signature(app: Sphinx, what: str, name: str, *rest: Any) -> tuple[str, None] | None:
    """Leave out what a user never passes."""
    if what == "class" and name in _QUESTIONS:
        arguments = (f"{key}={Question.model_fields[key].default!r}" for key in _QUESTIONS[name])
        return f"(*, {', '.join(arguments)})", None
    return ("", None) if _is_not_constructed(name) else None


def _is_not_constructed(name: str) -> bool:
    return name.rpartition(".")[2] in _NOT_CONSTRUCTED


def _default(value: Any) -> str:
    return f"(default ``{value!r}``) "
