"""The errors and warnings about data. Messages never hold a patient's value or a path."""

import difflib
from collections.abc import Iterable
from typing import Any

_MAX_NAMES_LISTED = 60  # A longer list would bury the rest of the message.


class DataError(ValueError):
    """The data cannot be read, or contradict themselves."""


class Unsupported(DataError):
    """The records are sound but cannot support this task; the message says why.

    If a filter left nobody, ``steps`` is the table of attrition up to it.
    """

    steps: Any = None


def suggest(name: str, known: Iterable[Any]) -> str:
    """Return a sentence that offers the nearest known name, or else lists the known names."""
    names = {str(candidate).lower(): str(candidate) for candidate in known}
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {names[nearest[0]]}?"
    return f"Choose from {', '.join(list(names.values())[:_MAX_NAMES_LISTED])}."


class Skipped(UserWarning):
    """A few rows or cells could not be read, and were left out."""


class Interpreted(UserWarning):
    """Something in a table was not read as it looks. The commands print these warnings."""
