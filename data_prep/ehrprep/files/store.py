"""Results kept on disk: a folder under a key, made whole or not at all."""

from collections.abc import Callable
from pathlib import Path

from ehrprep.files.scratch import scratch_folder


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
