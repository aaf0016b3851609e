"""A folder of records, read for as long as Python runs."""

import atexit
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ehrprep.errors import Skipped
from ehrprep.files.scratch import scratch_folder
from ehrprep.formats import folder
from ehrprep.records import Records
from ehrprep.sources.options import Options


def read(data: str | Path, options: Options | None = None, **settings: Any) -> Records:
    """The records in a folder of any supported format, which is never written to.

    ``settings`` are those of `ehrprep.sources.options.Options`, such as ``code_map``. A working
    copy of the events lies in a private temporary folder until Python exits. The few rows that
    cannot be read are left out, with a warning that gives their file and lines.
    """
    with ExitStack() as stack:
        work = stack.enter_context(scratch_folder())
        records = folder.read(Path(data).expanduser(), work, options or Options(**settings))
        atexit.register(stack.pop_all().close)
    for problem in records.skipped:
        warnings.warn(str(problem), Skipped, stacklevel=2)
    return records
