"""The one pool of threads, which CPU kernels and the search share."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from einweave.host import MOST_THREADS, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")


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


@functools.lru_cache(maxsize=4)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process because threads do not survive a fork.
    return ThreadPoolExecutor(threads, thread_name_prefix="einweave")
