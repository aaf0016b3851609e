"""A process of our own starts and ends sooner if it looks for garbage less often."""

import atexit
import gc


def quicken() -> None:
    """Call it first. Importing TensorFlow makes a million objects, and next to none is garbage."""
    gc.set_threshold(50_000, 5, 5)
    atexit.register(gc.freeze)
