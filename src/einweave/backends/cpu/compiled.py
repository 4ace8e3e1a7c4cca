"""Runs compiled kernels, with their tasks cut into the shares that threads claim."""

import functools
import itertools
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from einweave._support.machine_code import NativeFunction
from einweave._support.threads import ParallelFor
from einweave.backends.cpu.codegen.frame import Table
from einweave.backends.cpu.codegen.sequence import record, sequence_kernel
from einweave.backends.cpu.kernel import CpuLauncher
from einweave.backends.cpu.target import CACHE_LINE_BYTES, Target
from einweave.schedule.program import Stage
from einweave.schedule.step import WORK_PER_OUTPUT
from einweave.semiring import ScalarOps

MIN_WORK_PER_THREAD = 1 << 19  # That is about as long as calling on the team takes.
MAX_WORK_PER_CALL = 1 << 32  # Compiled code does not see Ctrl-C, so it must return often.
MIN_WORK_PER_SHARE = 1 << 17


def threads_for(work: int, max_threads: int) -> int:
    return max(1, min(max_threads, work // MIN_WORK_PER_THREAD))


def work_of(outputs: int, terms: int, scalar_ops: ScalarOps) -> int:
    """Count a kernel's work in ordinary multiply-adds."""
    return outputs * (terms * scalar_ops.multiply_add.cost // 2 + WORK_PER_OUTPUT)


class _RunState(Protocol):
    """What a kernel needs of the run that it is part of."""

    bases: Any  # the slots' addresses, in an `array.array`
    scratch: range  # an address for each thread
    report: Callable[[float], None]


class Shares(NamedTuple):
    """Where each share of the tasks starts, and how many threads claim them."""

    bounds: "array[int]"
    threads: int
    is_long: bool

    @staticmethod
    def of_tasks(tasks: int, work: int, threads: int) -> "Shares":
        """Put long shares first, to keep to runs of memory, and short last, to finish together."""
        threads, bounds = threads_for(work, threads), [0]
        least, most = (tasks * x // work or 1 for x in (MIN_WORK_PER_SHARE, MAX_WORK_PER_CALL))
        while left := tasks - bounds[-1]:
            fair = left // (2 * threads) if threads > 1 else left
            bounds.append(bounds[-1] + min(max(fair, least), most, left))
        return Shares.of(bounds, work, threads)

    @staticmethod
    def of(bounds: list[int], work: int, threads: int) -> "Shares":
        return Shares(array("q", bounds), min(threads, len(bounds) - 1), work > MAX_WORK_PER_CALL)

    def run(self, kernel: NativeFunction, arguments: tuple[int, ...], run: _RunState) -> None:
        bounds, threads, is_long = self
        if threads == 1 and not is_long:
            kernel(*arguments, run.scratch[0], 0, bounds[-1])
            return
        reported = 0

        def carry_on(claimed: int) -> bool:
            nonlocal reported
            run.report((bounds[claimed] - reported) / bounds[-1])
            reported = bounds[claimed]
            return reported < bounds[-1]

        loop = ParallelFor(kernel.address, arguments, bounds, run.scratch)
        loop.run(threads, 1 if is_long else len(bounds), carry_on)


class Compiled:
    """A compiled kernel with its table, ready to be called on any addresses."""

    def __init__(
        self,
        function_for: Callable[[bool], NativeFunction],
        table: Table,
        shares: Shares,
        held: object = None,
    ) -> None:
        """`function_for` is told if the result is aligned. `held` is what the table points to."""
        self.function_for, self.tasks = functools.cache(function_for), shares.bounds[-1]
        self.table, self._address, self._shares, self._held = table, table.ctypes.data, shares, held

    def __call__(self, a: int, b: int, c: int, run: _RunState) -> None:
        function = self.function_for(c % CACHE_LINE_BYTES == 0)
        self._shares.run(function, (a, b, c, self._address), run)


def in_one_call(
    steps: Sequence[Compiled], stage: Stage[Any], target: Target, threads: int
) -> CpuLauncher:
    """Run a stage's steps in order, or its subtrees in parallel, from one compiled loop."""
    calls = [
        record(x.function_for(False), x.table, x.tasks, (*at, at[2]))
        for x, (_, at, _, _) in zip(steps, stage.launches, strict=True)
    ]
    table, function = np.array(calls, np.int64).T.copy(), sequence_kernel(target)
    rest = len(calls), 0, table.ctypes.data
    bounds = [0, *itertools.accumulate(stage.subtrees or [len(calls)])]
    shares = Shares.of(bounds, stage.work, threads_for(stage.work, threads))

    def launch(a: int, b: int, c: int, run: _RunState, held: object = (steps, table)) -> None:
        shares.run(function, (run.bases.buffer_info()[0], *rest), run)

    return launch
