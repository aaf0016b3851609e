"""The one import of TensorFlow: quiet, and set up for many small operations on CPUs."""

import os
import threading
from functools import cache

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Chunks of a batch run side by side, which is faster than splitting each small product.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")

import tensorflow as tf

tf.get_logger().setLevel("ERROR")
# Once glibc has freed a block this large, it keeps the memory that each step frees and asks for
# again, instead of handing it back to the system.
bytes(30 * 2**20)

__all__ = ["TRACING", "start_xla", "tf"]

TRACING = threading.RLock()
"""Held while a graph is built, so that the threads of a grid wait for it and then share it."""


@cache
def start_xla() -> None:
    """Compile something with standard error closed: XLA's first use logs at any log level."""
    with TRACING, open(os.devnull, "w") as nowhere:
        kept = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.zeros(()))
        finally:
            os.dup2(kept, 2)
            os.close(kept)
