"""The open data sets and the simulator. `load` returns one as `ehrprep.records.Records`."""

from importlib import import_module
from typing import Any

from ehrprep.errors import DataError
from ehrprep.records import Records

# Imported on demand, so that reading a user's folder does not wait for their libraries.
BUILT_IN = {
    "nafld": "nafld",
    "nhanes": "nhanes",
    "physionet2012": "physionet",
    "simulated": "simulator",
}


def load(name: str, **settings: Any) -> Records:
    """The records of a built-in source; ``settings`` go to its module's ``read``."""
    if name not in BUILT_IN:
        raise DataError(f"There is no source {name!r}. Choose from {', '.join(BUILT_IN)}.")
    return import_module(f"{__name__}.{BUILT_IN[name]}").read(**settings)
