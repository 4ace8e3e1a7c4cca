"""Runs steps on the CPU's cores."""

import functools
import itertools
import queue
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from einweave import host
from einweave.cpu.emitter import KernelFunction
from einweave.cpu.frame import build_table
from einweave.cpu.rules import TASKS_PER_THREAD, Kernel, Rules
from einweave.cpu.target import target
from einweave.cpu.variants import CACHE_LINE_BYTES, compiled_kernel
from einweave.schedule.arena import ALIGNMENT, aligned
from einweave.schedule.matrix import MatrixProduct
from einweave.schedule.nest import table_length, trips
from einweave.schedule.program import assemble, choose_kernels
from einweave.schedule.step import Step
from einweave.semiring import Arithmetic, Array

# Work is counted in multiply-adds, with this many more for writing each output.
WORK_PER_OUTPUT = 8
LEAST_WORK_PER_THREAD = 1 << 21  # about as long as it takes to wake one
MOST_WORK_PER_CALL = 1 << 32  # Compiled code does not see Ctrl-C, so it must return often.

Run = Callable[[int, int, int, Sequence[int]], None]  # addresses of a, b, c and each scratch


class CpuProgram:
    """Steps with their kernels and memory. Nothing is compiled or allocated until it runs."""

    def __init__(self, steps: Sequence[Step], arithmetic: Arithmetic) -> None:
        self._rules = rules = Rules(target(), arithmetic, host.thread_count())
        stages = [[each] for each in choose_kernels(steps, rules.choose)]
        self._program = assemble(stages, arithmetic.element_bytes)
        kernels = self._program.kernels
        self._scratch_bytes = max(map(rules.scratch_bytes, kernels), default=0)
        self._block_bytes = (
            self._program.arena_bytes + rules.threads * self._scratch_bytes + ALIGNMENT
        )
        table_entries = sum(
            2 * len(kernel) + table_length(kernel, rules.lanes)
            for kernel in kernels
            if not isinstance(kernel, MatrixProduct)
        )
        self.peak_bytes = self._block_bytes + 8 * table_entries

    def run(self, operands: Sequence[Array], result: Array) -> None:
        launches = self._launches
        block = np.empty(self._block_bytes, np.uint8)
        arena = aligned(block.ctypes.data)
        bases = [arena, *(array.ctypes.data for array in (result, *operands))]
        first = arena + self._program.arena_bytes
        scratch = [first + i * self._scratch_bytes for i in range(self._rules.threads)]
        for run, ((a, a_offset), (b, b_offset), (c, c_offset)) in launches:
            run(bases[a] + a_offset, bases[b] + b_offset, bases[c] + c_offset, scratch)

    @functools.cached_property
    def _launches(self) -> list[tuple[Run, Any]]:
        prepare = functools.cache(self._prepare)
        return [(prepare(x.kernel, x.is_unary), x.addresses) for (x,) in self._program.stages]

    def _prepare(self, kernel: Kernel, is_unary: bool) -> Run:
        rules, machine = self._rules, self._rules.arithmetic.machine
        if isinstance(kernel, MatrixProduct):
            return functools.partial(_multiply_matrices, kernel, rules.arithmetic.dtype)
        machine = machine.unary if is_unary else machine
        work_per_output = trips(kernel.terms) * machine.multiply_add.cost // 2 + WORK_PER_OUTPUT
        work = kernel.outputs * work_per_output
        shares = 1 if rules.threads == 1 else rules.threads * TASKS_PER_THREAD
        calls = max(min(shares, work // LEAST_WORK_PER_THREAD), work // MOST_WORK_PER_CALL, 1)
        function = functools.partial(compiled_kernel, kernel, rules, machine)
        table = build_table(kernel, rules.lanes)
        return _Compiled(function, table, kernel.tasks, min(calls, kernel.tasks))


class _Compiled:
    """A kernel with its table, whose tasks are shared out over a number of calls."""

    def __init__(
        self,
        compile_for: Callable[[bool], KernelFunction],
        table: NDArray[np.int64],
        tasks: int,
        calls: int,
    ) -> None:
        self._function_for = functools.cache(compile_for)
        self._table = table  # Kernels know only its address, so this keeps it alive.
        self._table_address = table.ctypes.data
        self._ranges = list(itertools.pairwise(tasks * i // calls for i in range(calls + 1)))

    def __call__(self, a: int, b: int, c: int, scratch: Sequence[int]) -> None:
        function = self._function_for(c % CACHE_LINE_BYTES == 0)
        if len(self._ranges) == 1:
            function(a, b, c, self._table_address, scratch[0], *self._ranges[0])
            return
        free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for address in scratch:
            free.put(address)

        def call(tasks: tuple[int, int]) -> None:
            mine = free.get()
            function(a, b, c, self._table_address, mine, *tasks)
            free.put(mine)

        host.parallel_map(call, self._ranges)


def _multiply_matrices(
    product: MatrixProduct, dtype: np.dtype[Any], a: int, b: int, c: int, scratch: Sequence[int]
) -> None:
    row, column, term, batch = product

    def view(address: int, tensor: str, *sides: Any) -> Array:
        axes = (*reversed(batch), *sides)
        interface = {
            "version": 3,
            "typestr": dtype.str,
            "data": (address, False),
            "shape": tuple(axis.extent for axis in axes),
            "strides": tuple(getattr(axis, tensor) * dtype.itemsize for axis in axes),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    with np.errstate(all="ignore"):  # as the compiled kernels are
        np.matmul(view(a, "a", row, term), view(b, "b", term, column), view(c, "c", row, column))
