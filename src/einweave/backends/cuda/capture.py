"""Keeps alive what a caller's CUDA graph will replay, for as long as that graph lives."""

import collections
import ctypes
import functools
from typing import Any

from einweave.backends.cuda import driver, runtime

# Each has the address of a word that is zero while a graph uses it.
_kept: collections.deque[tuple[int, object]] = collections.deque()


def is_capturing(stream: int) -> bool:
    # The default stream cannot be captured.
    return bool(stream and runtime.cupy().cuda.runtime.streamIsCapturing(stream))


def keep_for_graph(stream: int, value: object) -> None:
    """Hold a value until the graph that this stream is being captured in is destroyed."""
    release_unused()
    # The driver reports that from a thread that must not enter Python, perhaps as Python exits.
    # So it calls C's `time`, which writes a positive number where its one argument points.
    word = _libc().calloc(1, 8)
    driver.call_when_destroyed(stream, ctypes.cast(_libc().time, ctypes.c_void_p).value, word)
    _kept.append((word, value))


def release_unused() -> None:
    for _ in range(len(_kept)):
        try:
            word, value = _kept.popleft()
        except IndexError:  # Another thread is at it too.
            return
        if ctypes.c_int64.from_address(word).value:
            _libc().free(ctypes.c_void_p(word))
        else:
            _kept.append((word, value))


@functools.cache
def _libc() -> Any:
    libc = ctypes.CDLL(None)
    libc.calloc.restype = ctypes.c_void_p
    return libc
