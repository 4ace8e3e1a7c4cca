"""How many threads and how much memory this process may use."""

import functools
import math
import os
import time

from einweave import control_groups
from einweave.errors import ArgumentError

THREADS_VARIABLE = "EINWEAVE_THREADS"
BLAS_THREADS_VARIABLES = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"
MOST_THREADS = 4096


def thread_count() -> int:
    """The threads to use: EINWEAVE_THREADS, or else this process's cores, within its quota."""
    setting = os.environ.get(THREADS_VARIABLE)
    if not setting:
        return _cores()
    if not setting.isdecimal() or not 1 <= int(setting) <= MOST_THREADS:
        raise ArgumentError(
            f"{THREADS_VARIABLE} is {setting!r}; set it to a whole number from 1 to {MOST_THREADS}"
        )
    return int(setting)


def blas_thread_count() -> int:
    """The threads that BLAS is likely to use, by the settings that its makers read."""
    settings = (os.environ.get(name, "") for name in BLAS_THREADS_VARIABLES)
    return min(next((int(x) for x in settings if x.isdecimal()), 0) or MOST_THREADS, _cores())


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _quota())


@functools.cache
def _quota() -> int:
    return math.ceil(min(control_groups.core_quotas(), default=MOST_THREADS))


def free_bytes() -> int:
    """How much more memory this process can have before it swaps or its container kills it."""
    import psutil

    return int(min([psutil.virtual_memory().available, *control_groups.memory_headroom()]))


def recent_free_bytes() -> int:
    """What was free this second. Asking may take as long as filling 20 MB."""
    return _free_bytes_in(int(time.monotonic()))


@functools.lru_cache(maxsize=1)
def _free_bytes_in(second: int) -> int:
    return free_bytes()
