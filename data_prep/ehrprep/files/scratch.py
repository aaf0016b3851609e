"""Private folders for patient data: temporary ones, and ones that are stored under a key."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from filelock import FileLock

PREFIX = "ehrstudy-scratch-"
_LOCK = "lock"
_DATA = "data"
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

# The process that made each open folder. A forked child must leave its parent's folders alone.
_owners: dict[Path, int] = {}


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty folder that only this user can open, in ``parent`` or else in ``TMPDIR``.

    It is removed when the block ends, and on SIGTERM or SIGHUP unless the program handles those
    itself. It stays locked while it is in use. If the process is killed outright, the lock falls
    free, and the next call with the same ``parent`` removes the folder.
    """
    parent = Path(parent or tempfile.gettempdir()).absolute()
    _sweep(parent)
    root = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    _owners[root] = os.getpid()
    lock = FileLock(root / _LOCK, thread_local=False)
    try:
        _replace_handlers(signal.SIG_DFL, _remove_and_stop)
        lock.acquire()
        (root / _DATA).mkdir(mode=0o700)
        yield root / _DATA
    finally:
        if _owners[root] == os.getpid():
            lock.release()
            _remove(root)
        del _owners[root]
        if not _owners:
            _replace_handlers(_remove_and_stop, signal.SIG_DFL)


def stored(root: Path, key: str, make: Callable[[Path], object]) -> Path:
    """The folder ``root / key``. If it is not there yet, ``make`` fills an empty one.

    Only the owner can open it. A failure leaves nothing behind, and of two processes that make
    the same folder at once, both get that of the first to finish.
    """
    entry = root / key
    if not entry.exists():
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with scratch_folder(root) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir(mode=0o700)
            make(draft)
            try:
                draft.rename(entry)
            except OSError:
                if not entry.is_dir():
                    raise
    return entry


def _sweep(parent: Path) -> None:
    """Remove the scratch folders whose processes have died."""
    for root in parent.glob(f"{PREFIX}*"):
        if root in _owners or root.is_symlink():
            continue
        with suppress(OSError):  # It is locked, or it is another user's, or it has just gone.
            # A folder with no data in it may be so new that its process has yet to lock it.
            if any(root.glob(f"{_DATA}*")):
                with FileLock(root / _LOCK, timeout=0):
                    pass
                _remove(root)


def _remove(root: Path) -> None:
    with suppress(OSError):  # After the move, a thread that is still writing can add no file.
        (root / _DATA).rename(root / f"{_DATA}-removed")
    shutil.rmtree(root, ignore_errors=True)


def _remove_and_stop(number: int, frame: FrameType | None) -> None:
    """Remove this process's folders, and then let the signal end it as it would have done."""
    for root, owner in list(_owners.items()):
        if owner == os.getpid():
            _remove(root)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container is not ended by the signal.


def _replace_handlers(old: "signal._HANDLER", new: "signal._HANDLER") -> None:
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) == old:
                signal.signal(number, new)
