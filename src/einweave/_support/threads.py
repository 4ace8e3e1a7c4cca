"""The one team of threads, which CPU kernels, parallel slices and the search share.

Its threads wait and claim work in compiled code, `threads.ll`. Threads that waited in Python would
each need the GIL to start and again for every share. On many cores, handing that round takes longer
than a step of a millisecond.
"""

import collections
import contextlib
import contextvars
import ctypes
import functools
import os
import sys
import threading
from array import array
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from einweave._support import float_flags, openmp
from einweave._support.host import MAX_THREADS, thread_count

if TYPE_CHECKING:
    from einweave._support.machine_code import NativeFunction

Worker = TypeVar("Worker")
Item = TypeVar("Item")
Result = TypeVar("Result")

WORDS_PER_SLOT = 16  # as in `%Slot`


class ParallelFor(NamedTuple):
    """Calls of `kernel(*arguments, scratch, start, stop)`, one for each share of the tasks."""

    kernel: int  # its address
    arguments: tuple[int, ...]  # four
    bounds: "array[int]"  # Share i is the tasks from bounds[i] to bounds[i + 1].
    scratch: range  # an address for each thread

    def run(self, threads: int, at_once: int, carry_on: Callable[[int], bool]) -> None:
        """Run `at_once` shares at a time here, while any free threads of the team claim the rest.

        After each time, `carry_on` is told how many have been claimed. No call is still running
        when this returns or raises, so the caller may free what they use. This thread is left with
        the floating-point flags of them all.
        """
        team, shares = _team(), len(self.bounds) - 1
        words = self._words(team.spawn(threads))
        address = words.buffer_info()[0]
        try:
            team.start(team.slots, address, at_once)
            while carry_on(min(words[0], shares)):
                team.start(team.slots, address, at_once)
        finally:
            team.join(team.slots, address)  # Ctrl-C cannot cut this short.
        float_flags.inherit(words[-1])

    def run_all(self, threads: int, may_borrow: bool) -> None:
        """Run shares that are too short to need any report, or a look for Ctrl-C."""
        for parallel, lent_threads in openmp.borrowed if may_borrow else ():
            if (lent := lent_threads()) > 1:
                words = self._words(threads)
                parallel(_load("take_part", 1).address, words.buffer_info()[0], lent, 0)
                float_flags.inherit(words[-1])
                return
        self.run(threads, len(self.bounds), lambda claimed: False)

    def _words(self, threads: int) -> "array[int]":
        """Write a `%ParallelFor`."""
        kernel, arguments, bounds, scratch = self
        sharing = len(bounds) - 1, bounds.buffer_info()[0], threads
        return array("q", (0, *sharing, scratch.start, scratch.step, kernel, *arguments, 0, 0))


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply a function to every item, here and on the team. It gains only by releasing the GIL.

    No call is still running when this returns or raises, so the caller may free what they use.
    """
    if (threads := min(len(items), thread_count())) < 2:
        return list(map(function, items))
    pending = collections.deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    context = contextvars.copy_context()  # which has NumPy's `errstate`

    def work() -> bool:
        try:
            index, item = pending.popleft()
        except IndexError:
            return False
        results[index] = function(item)
        return True

    def task() -> None:
        try:
            context.copy().run(work)
        except BaseException as error:
            errors.append(error)
            pending.clear()

    bounds, key = array("q", bytes(8 * len(items) + 8)), id(task)
    try:
        _tasks[key] = task
        # This thread calls `work` itself, since Ctrl-C would be lost in a callback.
        loop = ParallelFor(_CALLBACK_ADDRESS, (key, 0, 0, 0), bounds, range(0))
        loop.run(threads, 0, lambda _: work())
        if errors:
            raise errors[0]
    finally:
        _tasks.pop(key, None)
        errors.clear()  # A cycle through the traceback would keep the caller's memory.
    return [results.pop(index) for index in range(len(items))]


def in_rounds(
    function: Callable[[Worker, int], Result], workers: Sequence[Worker], numbers: range
) -> Iterator[Result]:
    """Yield `function(worker, number)` in order. Each round runs one number on every worker."""
    for start in numbers[:: len(workers)]:
        calls = list(zip(workers, range(start, numbers.stop), strict=False))
        yield from parallel_map(lambda call: function(*call), calls)


class _Team:
    def __init__(self) -> None:
        self._memory = (ctypes.c_int64 * (WORDS_PER_SLOT * MAX_THREADS))()
        self.slots = ctypes.addressof(self._memory)
        self.start, self.join = _load("start", 3), _load("join", 2)
        self._initialise, self._serve = _load("initialise", 2), _load("serve", 2)
        self._initialise(self.slots, 0)
        self._size, self._growing = 1, threading.Lock()

    def spawn(self, threads: int) -> int:
        """Grow the team towards this many threads, and return how many of them can work."""
        if sys.is_finalizing():  # No other thread can run once Python is exiting.
            return 1
        if self._size < threads:
            with self._growing, contextlib.suppress(RuntimeError):  # No more may be started.
                for index in range(self._size, threads):
                    self._initialise(self.slots, index)
                    name = f"einweave-{index}"
                    threading.Thread(None, self._run_thread, name, [index], daemon=True).start()
                    self._size = index + 1
        return min(threads, self._size)

    def _run_thread(self, index: int) -> None:
        self._serve(self.slots, index)  # This frame keeps the slots and the code for good.


def _team() -> _Team:
    process = os.getpid()  # Threads do not survive a fork.
    return _teams.get(process) or _teams.setdefault(process, _Team())


@functools.cache
def _load(symbol: str, arguments: int) -> "NativeFunction":
    from einweave._support import machine_code  # LLVM is slower to load than all the rest.

    source = resources.files(__package__).joinpath("threads.ll").read_text("utf-8")
    baseline = machine_code.Processor("", "")
    return machine_code.load(source, lambda: source, baseline, arguments, symbol)


_teams: dict[int, _Team] = {}
_tasks: dict[int, Callable[[], None]] = {}
# The kernel through which the team calls Python. Its first argument is the key of a task.
_CALLBACK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(lambda key, *_: _tasks[key]())
_CALLBACK_ADDRESS = ctypes.c_int64.from_buffer(_CALLBACK).value
