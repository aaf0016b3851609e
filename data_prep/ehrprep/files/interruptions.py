"""Ctrl-C and a lack of memory inside DuckDB, as the exceptions that Python has for them."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

# DuckDB wraps these in several types of exception, so only the message tells them apart.
_INTERRUPTED = (
    "Query interrupted",
    "INTERRUPT Error",
    "Invalid Input Error: Python exception occurred while executing the UDF: KeyboardInterrupt",
)
_OUT_OF_MEMORY = (
    "Out of Memory Error",
    "Invalid Input Error: Python exception occurred while executing the UDF: MemoryError",
)


@contextmanager
def standard_interruptions() -> Iterator[None]:
    """Raise `KeyboardInterrupt` or `MemoryError` where DuckDB reports one in its own way."""
    try:
        yield
    except (duckdb.Error, RuntimeError, OSError) as error:
        if isinstance(error, duckdb.InterruptException) or str(error).startswith(_INTERRUPTED):
            raise KeyboardInterrupt from None
        if isinstance(error, duckdb.OutOfMemoryException) or str(error).startswith(_OUT_OF_MEMORY):
            raise MemoryError("There is not enough memory to read the data.") from None
        raise
