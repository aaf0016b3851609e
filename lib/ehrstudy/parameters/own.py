"""Parameters for reading a user's own records. `Options` declares and checks each of them."""

import inspect
from typing import TYPE_CHECKING, Any

from pydantic import create_model

from ehrprep.sources.options import Options
from ehrstudy.parameters.sections import Section

# The type and the default of each option, in the order of the constructor's arguments.
_FIELDS: dict[str, Any] = {
    name: (argument.annotation, getattr(Options(), name))
    for name, argument in inspect.signature(Options).parameters.items()
}


class _OptionsSection(Section):
    def source_options(self) -> Options:
        """Return these parameters as the readers take them."""
        return Options(**{name: getattr(self, name) for name in _FIELDS})


if TYPE_CHECKING:  # A type checker cannot see the fields that create_model adds.

    class Own(_OptionsSection, Options): ...

else:
    Own = create_model(
        "Own",
        __base__=_OptionsSection,
        __doc__="How to read your own files, where the files themselves leave it open.",
        **_FIELDS,
    )
