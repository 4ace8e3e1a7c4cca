"""What this machine offers: threads, memory, and a folder for compiled kernels."""

import collections
import contextlib
import functools
import hashlib
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from einweave import control_groups
from einweave.errors import ArgumentError, FileError, printable, warn
from einweave.files import write_whole

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS_VARIABLE, CACHE_VARIABLE = "EINWEAVE_THREADS", "EINWEAVE_CACHE"
BLAS_THREADS_VARIABLES = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"
MOST_THREADS = 4096
DIGEST_BYTES = 32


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


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], most_threads: int = MOST_THREADS
) -> list[Result]:
    """Apply a function that releases the GIL to every item, here and on other threads.

    No call is still running when this returns or raises, so the caller may free what they use.
    """
    threads = thread_count()
    pending = collections.deque((index, function, item) for index, item in enumerate(items))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        while True:
            try:
                index, call, item = pending.popleft()
            except IndexError:
                return
            results[index] = call(item)

    def assist(busy: threading.Lock) -> None:
        with busy:
            try:
                work()
            except BaseException as error:
                errors.append(error)
                pending.clear()

    # A thread that starts late finds nothing pending, so only those with their locks are awaited.
    # Nor does it reach the function or the results, whose memory must come back at once.
    locks = [threading.Lock() for _ in range(1, min(len(items), threads, most_threads))]
    try:
        with contextlib.suppress(RuntimeError):  # Python is exiting, or may start no more threads.
            for busy in locks:
                _pool(threads - 1, os.getpid()).submit(assist, busy)
        work()
    finally:
        pending.clear()
        while locks:
            try:
                with locks[-1]:
                    locks.pop()
            except BaseException as error:  # Ctrl-C must wait too.
                errors.insert(0, error)
    try:
        if errors:
            raise errors[0]
    finally:
        errors.clear()  # A cycle through the traceback would keep the caller's memory.
    return [results.pop(index) for index in range(len(items))]


@functools.lru_cache(maxsize=1)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process because threads do not survive a fork.
    return ThreadPoolExecutor(threads, thread_name_prefix="einweave")


def cache_folder() -> Path:
    """Where compiled kernels are kept: EINWEAVE_CACHE, or else the user's cache folder."""
    if folder := os.environ.get(CACHE_VARIABLE):
        return Path(folder)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "einweave"
    except RuntimeError:
        raise _no_cache("this user has no home folder") from None


def cached_on_disk(source: str, compile_source: Callable[[], bytes]) -> bytes:
    """Compile once per machine. `source` must spell out everything that the result depends on."""
    name = hashlib.sha256(source.encode()).hexdigest()
    # A cache that is missing, damaged or read-only costs time and nothing else.
    with contextlib.suppress(OSError, FileError):
        stored = _entry(name).read_bytes()
        digest, code = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
        if digest == hashlib.sha256(code).digest():
            return code
    code = compile_source()
    try:
        _store(name, code)
    except FileError as error:
        _warn_once(str(error))
    return code


def require_cache() -> None:
    """Raise what would be a warning after compiling."""
    name = f"trial-{os.urandom(8).hex()}"
    _store(name, b"")
    _entry(name).unlink()


def _entry(name: str) -> Path:
    return cache_folder() / "kernels" / name


def _store(name: str, code: bytes) -> None:
    path = _entry(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, hashlib.sha256(code).digest() + code)
    except (OSError, FileError):
        raise _no_cache(f"{printable(str(cache_folder()))} cannot be written") from None


def _no_cache(cause: str) -> FileError:
    return FileError(
        f"{cause}, so every process compiles its kernels again; set {CACHE_VARIABLE} to a folder"
        " that you can write"
    )


_warn_once = functools.lru_cache(maxsize=1)(warn)
