"""Borrows another library's OpenMP threads for short loops on its arrays.

They spin for milliseconds after each of its operations. Threads of our own would have to take turns
with them for the cores, which is slower than having none. For the same reason they must not be
mixed with BLAS's threads.
"""

import contextlib
import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from einweave._support.forks import after_fork

FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags


class OpenMp(NamedTuple):
    parallel: Callable[[int, int, int, int], None]  # GNU's entry, which LLVM and Intel have too
    thread_count: Callable[[], int]  # Asking for another number would start or end threads.


borrowed: list[OpenMp] = []
after_fork(borrowed.clear)  # A child would wait for good on threads that only its parent has.


def borrow(shared_library: str, thread_count: Callable[[], int]) -> None:
    """Use the OpenMP that a shared library is linked to, if it has one and this is Linux."""
    with contextlib.suppress(OSError, AttributeError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        parallel = ctypes.CDLL(shared_library).GOMP_parallel
        parallel.argtypes = *[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 2
        if not flags & FORKED_WITHOUT_EXEC:
            borrowed[:] = [OpenMp(parallel, thread_count)]
