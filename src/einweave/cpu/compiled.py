"""Kernels with their code and tables, ready to be called on any addresses."""

import functools
import itertools
import queue
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from einweave.cpu import frame
from einweave.cpu.blocks import CACHE_BYTES
from einweave.cpu.emitter import KernelFunction
from einweave.cpu.folding import Folded, folding_kernel
from einweave.cpu.levels import Levels
from einweave.cpu.packing import Packing, Role
from einweave.cpu.rules import LEAST_WORK_PER_THREAD, TASKS_PER_THREAD
from einweave.cpu.sequence import RECORD_WORDS, Sequenced, blocked_kernel, records, run_sequence
from einweave.cpu.target import CACHE_LINE_BYTES
from einweave.cpu.variants import compiled_kernel
from einweave.schedule.kernels import Streaming
from einweave.schedule.nest import offsets, trips
from einweave.schedule.program import Address, Stage
from einweave.schedule.step import WORK_PER_OUTPUT
from einweave.semiring import Machine
from einweave.threads import parallel_map

MOST_WORK_PER_CALL = 1 << 32  # Compiled code does not see Ctrl-C, so it must return often.

Item = TypeVar("Item")


class Context(Protocol):
    """What a kernel needs of the run that it is part of."""

    bases: Any  # the slots' addresses, in an `array.array`
    scratch: range  # an address for each thread
    report: Callable[[float], None]


def table_bytes(packing: Packing) -> int:
    kernels = {call.kernel for call in packing.calls}
    nests = ((), *packing.blocked.task_nests), *kernels
    tables = sum(frame.table_bytes(each, packing.levels.lanes) for each in nests)
    return tables + 8 * RECORD_WORDS * len(packing.calls)


class Compiled:
    """A kernel with its table, whose tasks are shared out over a number of calls."""

    def __init__(
        self,
        function_for: Callable[[bool], KernelFunction],
        table: frame.Table,
        tasks: int,
        work: int,
        threads: int,
        held: object = None,
    ) -> None:
        """`function_for` is told if the result is aligned. `held` is what the table points to."""
        self.function_for, self.tasks = functools.cache(function_for), tasks
        self._held, self.table_address = (table, held), table.ctypes.data
        shares = 1 if threads == 1 else threads * TASKS_PER_THREAD
        calls = max(min(shares, work // LEAST_WORK_PER_THREAD), work // MOST_WORK_PER_CALL, 1)
        if calls > 1 and tasks < TASKS_PER_THREAD * calls:  # Calls of so few would be uneven.
            calls = tasks
        self._ranges = list(itertools.pairwise(tasks * i // calls for i in range(calls + 1)))

    @staticmethod
    def streaming(
        kernel: Streaming, table: frame.Table, levels: Levels, threads: int
    ) -> "Compiled":
        role = Role.PREFETCH_ROWS
        if kernel.outputs * levels.machine.element_bytes > CACHE_BYTES:
            role |= Role.PREFETCH_C
        function_for = functools.partial(compiled_kernel, kernel, role, levels)
        work = _work(kernel.outputs, trips(kernel.terms), levels.machine)
        return Compiled(function_for, table, kernel.tasks, work, threads)

    @staticmethod
    def folded(kernel: Folded, table: frame.Table, levels: Levels, threads: int) -> "Compiled":
        function, terms = folding_kernel(kernel, levels), trips(kernel.run + kernel.terms)
        work = _work(kernel.outputs, kernel.width * terms, levels.machine)
        return Compiled(lambda _: function, table, kernel.tasks, work, threads)

    @staticmethod
    def blocked(packing: Packing, levels: Levels, threads: int) -> "Compiled":
        blocked, machine = packing.blocked, levels.machine
        kinds = {call[:2] for call in packing.calls}
        functions = {kind: compiled_kernel(*kind, levels) for kind in kinds}
        tables = {kernel: frame.build_table(kernel, levels.lanes) for kernel, _ in kinds}
        calls = [
            Sequenced(
                functions[kernel, role],
                tables[kernel].ctypes.data,
                kernel.tasks,
                [(slot, offset * machine.element_bytes) for slot, offset in places],
            )
            for kernel, role, places in packing.calls
        ]
        table = frame.joined([records(calls), *(offsets(nest).T for nest in blocked.task_nests)])
        function = blocked_kernel(levels.target, machine.copying)
        work = _work(blocked.outputs, blocked.geometry.terms, machine)
        return Compiled(
            lambda _: function, table, blocked.tasks, work, threads, (functions, tables)
        )

    def __call__(self, a: int, b: int, c: int, run: Context) -> None:
        function = self.function_for(c % CACHE_LINE_BYTES == 0)
        table = self.table_address
        _share_out(lambda tasks, mine: function(a, b, c, table, mine, *tasks), self._ranges, run)


def in_one_call(
    steps: Sequence[tuple[Compiled, tuple[Address, ...]]], stage: Stage[Any], threads: int
) -> Callable[[int, int, int, Context], None]:
    """Runs a stage's steps in order, or its strands side by side."""
    calls = [
        Sequenced(x.function_for(False), x.table_address, x.tasks, (*at, at[2])) for x, at in steps
    ]
    ends = itertools.accumulate(stage.strands if threads > 1 else (), initial=0)
    strands = [calls[start:stop] for start, stop in itertools.pairwise(ends)] or [calls]
    # Each share gets long strands and short ones alike.
    count = min(len(strands), threads * TASKS_PER_THREAD, stage.work // LEAST_WORK_PER_THREAD or 1)
    shares = [run_sequence([*itertools.chain(*strands[i::count])]) for i in range(count)]

    def launch(a: int, b: int, c: int, run: Context, held: object = steps) -> None:
        bases = run.bases.buffer_info()[0]
        _share_out(lambda share, mine: share(bases, mine), shares, run)

    return launch


def _share_out(work: Callable[[Item, int], None], items: Sequence[Item], run: Context) -> None:
    """Work on each item, with the address of scratch memory that no other thread is using."""
    if len(items) == 1:
        work(items[0], run.scratch[0])
        return
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for address in run.scratch:
        free.put(address)

    def call(item: Item) -> None:
        mine = free.get()
        work(item, mine)
        free.put(mine)
        run.report(1 / len(items))

    parallel_map(call, items, len(run.scratch))


def _work(outputs: int, terms: int, machine: Machine) -> int:
    return outputs * (terms * machine.multiply_add.cost // 2 + WORK_PER_OUTPUT)
