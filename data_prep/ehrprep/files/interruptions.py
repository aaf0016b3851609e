"""Ctrl-C and a lack of memory inside DuckDB, as the exceptions that Python has for them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import duckdb

from ehrprep.records import CONNECTIONS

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
        with _queries_stop_on_ctrl_c():
            yield
    except (duckdb.Error, RuntimeError, OSError) as error:
        if isinstance(error, duckdb.InterruptException) or str(error).startswith(_INTERRUPTED):
            raise KeyboardInterrupt from None
        if isinstance(error, duckdb.OutOfMemoryException) or str(error).startswith(_OUT_OF_MEMORY):
            raise MemoryError("There is not enough memory to read the data.") from None
        raise


@contextmanager
def _queries_stop_on_ctrl_c() -> Iterator[None]:
    """Otherwise DuckDB's worker threads finish their query before the interruption is seen."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return

    def interrupt(number: int, frame: FrameType | None) -> None:
        for connection in list(CONNECTIONS):
            with suppress(duckdb.ConnectionException):  # it is closed
                connection.interrupt()
        usual(number, frame)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
