"""Arrays that a tensor library can read where they are."""

import math

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64  # bytes


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """An empty array whose memory starts on a multiple of ``ALIGNMENT``."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
