"""Large arrays: rows of unequal length stored end to end, and the memory that holds them."""

import ctypes
import math
import sys
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64  # bytes, at which a tensor library can read an array without copying it


def offsets(lengths: np.ndarray) -> np.ndarray:
    """Where each row starts, followed by where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def owners(lengths: np.ndarray) -> np.ndarray:
    """The row that each element belongs to."""
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def ranges(begin: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of ``range(begin[i], begin[i] + lengths[i])``."""
    starts = offsets(lengths)
    return np.arange(starts[-1]) + np.repeat(begin - starts[:-1], lengths)


def pieces(lengths: np.ndarray, size: int) -> list[slice]:
    """Consecutive groups of rows that hold about ``size`` elements each; at least one group."""
    cuts = [0, *(np.flatnonzero(np.diff(offsets(lengths)[:-1] // size)) + 1), len(lengths)]
    return [slice(int(cuts[i]), int(cuts[i + 1])) for i in range(len(cuts) - 1)]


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


@lru_cache(maxsize=2)
def spread_out(size: int, most: float) -> np.ndarray | slice:
    """So many of ``size`` rows, at random but the same each time."""
    if size <= most:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(size, int(most), replace=False))
