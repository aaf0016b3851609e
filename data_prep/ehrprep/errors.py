"""What can be wrong with records. Messages never hold a patient's value or a path."""

import difflib
from collections.abc import Iterable
from typing import Any


class DataError(ValueError):
    """The data cannot be read, or contradict themselves."""


class Unsupported(DataError):
    """The records are sound but cannot support this task; the message says why.

    If a filter left nobody, ``steps`` is the table of attrition up to it.
    """

    steps: Any = None


def suggest(name: str, known: Iterable[Any]) -> str:
    """A sentence that offers the nearest of the known names, or the first of them."""
    names = {str(each).lower(): str(each) for each in known}
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {names[nearest[0]]}?"
    return f"Choose from {', '.join(list(names.values())[:60])}."


class Skipped(UserWarning):
    """A few rows or cells could not be read, and were left out."""


class Interpreted(UserWarning):
    """Something in a table was not read as it looks. The commands print these among their lines."""
