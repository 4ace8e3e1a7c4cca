"""Runs steps on the CPU's cores."""

import functools
import itertools
import queue
from array import array as Integers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from einweave import host
from einweave.cpu import blas, frame
from einweave.cpu.rules import TASKS_PER_THREAD, Kernel, Rules, shared_out
from einweave.cpu.sequence import RECORD_WORDS, Sequenced, run_sequence, with_short_steps_joined
from einweave.cpu.target import target
from einweave.cpu.variants import CACHE_LINE_BYTES, compiled_kernel
from einweave.schedule.arena import ALIGNMENT, aligned
from einweave.schedule.kernels import Streaming, Tiled
from einweave.schedule.matrix import MatrixProduct
from einweave.schedule.nest import trips
from einweave.schedule.program import Address, Stage, assemble, choose_kernels
from einweave.schedule.runs import BOOKKEEPING_BYTES, Allowance, Needs, Run
from einweave.schedule.step import ARENA_SLOT, FIRST_OPERAND_SLOT, WORK_PER_OUTPUT, Step, Transfer
from einweave.semiring import Arithmetic, Array, Machine

LEAST_WORK_PER_THREAD = 1 << 21  # about as long as it takes to wake one
MOST_WORK_PER_CALL = 1 << 32  # Compiled code does not see Ctrl-C, so it must return often.
# Slices leave scratch for this many threads however many there are, so that results repeat.
NOMINAL_THREADS = 16
BOOKKEEPING_BYTES_PER_SLOT, BOOKKEEPING_BYTES_PER_THREAD = 48, 4096

_Launch = Callable[[int, int, int, "_CpuRun"], None]  # the addresses of a, b and c


class CpuProgram:
    """Steps with their kernels and memory. Nothing is compiled or allocated until it runs."""

    def __init__(
        self,
        steps: Sequence[Step | Transfer],
        arithmetic: Arithmetic,
        operands: int,
        allowance: Allowance,
    ) -> None:
        self.rules = Rules(target(), arithmetic, allowance.workspace_bytes)
        self.slots = FIRST_OPERAND_SLOT + operands
        chosen = choose_kernels(steps, self.rules.choose)
        stages = [x if isinstance(x, Transfer) else [x] for x in chosen]
        self.schedule = with_short_steps_joined(
            assemble(stages, arithmetic.element_bytes), self._is_short
        )

        # Threads that pack need scratch each, so only as many do as the limit allows.
        needs_for = functools.cache(self._needs_for)
        self.threads = host.thread_count()
        while self.threads > 1 and needs_for(self.threads)[0] > allowance.limit_bytes:
            self.threads = min(self.threads - 1, self.threads * 7 // 8)
        peak_bytes, self.scratch_bytes, table_bytes = needs_for(self.threads)
        wanted_bytes = max(needs_for(1)[0], needs_for(NOMINAL_THREADS)[0])
        self.needs = Needs(needs_for(1)[0], wanted_bytes, peak_bytes, table_bytes)

    def _is_short(self, stage: Stage[Kernel]) -> bool:
        cost = max(2, self.rules.arithmetic.machine.multiply_add.cost)
        is_streaming = bool(stage.launches) and isinstance(stage.launches[0].kernel, Streaming)
        return is_streaming and stage.work * cost < 2 * LEAST_WORK_PER_THREAD

    def _needs_for(self, threads: int) -> tuple[int, int, int]:
        """The bytes in all, of one thread's scratch, and of the tables."""
        kernels = [shared_out(kernel, threads) for kernel in self._tiled]
        scratch_bytes = max(map(self.rules.scratch_bytes, kernels), default=0)
        table_bytes = self._streaming_table_bytes + self._table_bytes(kernels)
        bookkeeping = BOOKKEEPING_BYTES + BOOKKEEPING_BYTES_PER_SLOT * self.slots
        if self._has_long_steps:
            bookkeeping += BOOKKEEPING_BYTES_PER_THREAD * (threads - 1)
        blocks = self.schedule.size_bytes + threads * scratch_bytes + 2 * ALIGNMENT
        return blocks + table_bytes + bookkeeping, scratch_bytes, table_bytes

    @functools.cached_property
    def _tiled(self) -> list[Kernel]:
        return [kernel for kernel in self.schedule.kernels if isinstance(kernel, Tiled)]

    @functools.cached_property
    def _streaming_table_bytes(self) -> int:
        kernels = [x for x in self.schedule.kernels if isinstance(x, Streaming)]
        records = sum(len(stage.launches) for stage in self.schedule.stages)
        return self._table_bytes(kernels) + 8 * RECORD_WORDS * records

    @functools.cached_property
    def _has_long_steps(self) -> bool:
        return any(len(x.launches) == 1 and not self._is_short(x) for x in self.schedule.stages)

    def _table_bytes(self, kernels: list[Any]) -> int:
        return sum(frame.table_bytes(kernel, self.rules.lanes) for kernel in kernels)

    def start(self, kept: Any) -> "_CpuRun":
        return _CpuRun(self, kept)

    @functools.cached_property
    def launches(self) -> dict[int, tuple[_Launch, Any]]:
        table = functools.cache(self._table)

        @functools.cache
        def prepare(kernel: Kernel, is_unary: bool) -> Any:
            rules, machine = self.rules, self.rules.arithmetic.machine
            kernel = shared_out(kernel, self.threads)
            if isinstance(kernel, MatrixProduct):
                return functools.partial(blas.multiply_matrices, kernel, rules.arithmetic.dtype)
            machine = machine.unary if is_unary else machine
            return _Compiled(kernel, table(kernel), rules, machine, self.threads)

        launches = {}
        for index, stage in enumerate(self.schedule.stages):
            if steps := [(prepare(x.kernel, x.is_unary), x.addresses) for x in stage.launches]:
                launch, addresses = steps[0]
                launches[index] = _in_one_call(steps) if len(steps) > 1 else launch, addresses
        return launches

    def _table(self, kernel: Streaming | Tiled) -> Array:
        return frame.build_table(kernel, self.rules.lanes)


class _CpuRun(Run):
    def __init__(self, program: CpuProgram, kept: Any) -> None:
        self._launches, self._dtype = program.launches, program.rules.arithmetic.dtype
        schedule, scratch_bytes = program.schedule, program.scratch_bytes
        self.has_constants = kept is not None
        self.kept = _aligned_bytes(schedule.kept_bytes) if kept is None else kept
        arena = _aligned_bytes(schedule.arena_bytes + program.threads * scratch_bytes)
        self._blocks = arena, self.kept
        self.bases = Integers("q", bytes(8 * program.slots))
        for slot, block in enumerate(self._blocks):
            self.bases[slot] = block.size and block.ctypes.data
        first = self.bases[ARENA_SLOT] + schedule.arena_bytes
        pitch = scratch_bytes or 1
        self.scratch = range(first, first + program.threads * pitch, pitch)

    def point(self, slot: int, array: Array) -> None:
        self.bases[slot] = array.ctypes.data

    def array(self, at: Address, size_bytes: int) -> Array:
        return self._blocks[at.slot][at.offset_bytes :][:size_bytes].view(self._dtype)

    def launch(self, stage: int) -> None:
        bases = self.bases
        launch, ((a, a_offset), (b, b_offset), (c, c_offset)) = self._launches[stage]
        launch(bases[a] + a_offset, bases[b] + b_offset, bases[c] + c_offset, self)


_NO_BYTES = np.empty(0, np.uint8)


def _aligned_bytes(count: int) -> Array:
    if not count:
        return _NO_BYTES
    block = np.empty(count + ALIGNMENT, np.uint8)
    return block[aligned(block.ctypes.data) - block.ctypes.data :]


class _Compiled:
    """A kernel with its table, whose tasks are shared out over a number of calls."""

    def __init__(
        self, kernel: Streaming | Tiled, table: Array, rules: Rules, machine: Machine, threads: int
    ) -> None:
        self.function_for = functools.cache(
            functools.partial(compiled_kernel, kernel, rules, machine)
        )
        self._table = table  # Kernels know only its address, so this keeps it alive.
        self.table_address = table.ctypes.data
        work_per_output = trips(kernel.terms) * machine.multiply_add.cost // 2 + WORK_PER_OUTPUT
        work, tasks = kernel.outputs * work_per_output, kernel.tasks
        shares = 1 if threads == 1 else threads * TASKS_PER_THREAD
        calls = max(min(shares, work // LEAST_WORK_PER_THREAD), work // MOST_WORK_PER_CALL, 1)
        calls = min(calls, tasks)
        self.tasks = tasks
        self._ranges = list(itertools.pairwise(tasks * i // calls for i in range(calls + 1)))

    def __call__(self, a: int, b: int, c: int, run: _CpuRun) -> None:
        function = self.function_for(c % CACHE_LINE_BYTES == 0)
        if len(self._ranges) == 1:
            function(a, b, c, self.table_address, run.scratch[0], *self._ranges[0])
            return
        free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for address in run.scratch:
            free.put(address)

        def call(tasks: tuple[int, int]) -> None:
            mine = free.get()
            function(a, b, c, self.table_address, mine, *tasks)
            free.put(mine)
            run.report(1 / len(self._ranges))

        host.parallel_map(call, self._ranges, len(run.scratch))


def _in_one_call(steps: Sequence[tuple[_Compiled, tuple[Address, ...]]]) -> _Launch:
    run_all = run_sequence(
        [Sequenced(x.function_for(False), x.table_address, x.tasks, at) for x, at in steps]
    )

    def launch(a: int, b: int, c: int, run: _CpuRun, steps: Any = steps) -> None:
        run_all(run.bases.buffer_info()[0])  # `steps` keeps the tables and the code alive.

    return launch
