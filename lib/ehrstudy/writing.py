"""Writing files so that a reader never sees a part of one."""

import contextlib
import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ehrstudy.errors import StudyError

DISK_FULL = "The disk is full. Free some space and run the same command: finished fits are kept."
PARTIAL = f".{'[0-9a-f]' * 32}.partial"  # matches what a killed ``write_atomically`` leaves
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = r"^(?=[\s']*[=+\-@]|[\t\r'])"


@contextlib.contextmanager
def explain_full_disk() -> Iterator[None]:
    """Turn the operating system's report of a full disk into advice."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StudyError(DISK_FULL) from error
        raise


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replace a file so that readers see the old content or the new, never a part.

    The file has ``mode``, less the umask, from its first byte.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with explain_full_disk():
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def claimed(folder: Path, replaced: bool) -> Iterator[None]:
    """Make an output ``folder``, show that it can be written, and keep other commands out of it.

    So a command spends no privacy on a result that it cannot keep. A folder that will be
    ``replaced`` whole must be empty. If the command fails, the folders made here are removed.
    """
    made = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    lock_file = folder.parent / f".{folder.name}.lock" if replaced else folder / ".lock"
    try:
        with contextlib.ExitStack() as stack:
            try:
                with explain_full_disk():
                    folder.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(FileLock(lock_file, blocking=False))
                    stack.callback(lock_file.unlink, missing_ok=True)
                    if replaced:
                        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
                            Path(scratch, "empty").mkdir()
                            Path(scratch, "empty").rename(folder)
            except Timeout:
                raise StudyError(f"Another command is writing {folder}.") from None
            except OSError as error:
                raise StudyError(
                    f"{folder} cannot be written ({error.strerror}). Choose another with --out."
                ) from None
            yield
    except BaseException:
        for path in made:
            with contextlib.suppress(OSError):
                path.rmdir()
        raise


def as_text(labels: Any) -> Any:
    """A series of labels that a spreadsheet will not run as formulas."""
    return labels.str.replace(_FORMULA, "'", regex=True)
