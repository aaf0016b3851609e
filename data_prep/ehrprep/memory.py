"""Arrays that a tensor library can read where they are, and memory that is no longer needed."""

import ctypes
import math
import sys

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64  # bytes


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """An empty array whose memory starts on a multiple of ``ALIGNMENT``."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def release() -> None:
    """Hand freed memory back to the system. glibc would keep it, in a pool for each thread."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
