"""Runs steps on one GPU, in order on the caller's current stream."""

import collections
import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave.gpu import blas, runtime
from einweave.gpu.compiler import Variant, load_kernel
from einweave.gpu.launch import TINY, grid
from einweave.gpu.pool import ROUNDING_BYTES
from einweave.gpu.rules import THREADS, Rules, Tiny, into_stages
from einweave.gpu.staging import Staged
from einweave.gpu.tables import TINY_STEP_WORDS, Tables
from einweave.gpu.transfer import Boxes, HostLink, to_device
from einweave.schedule.arena import aligned
from einweave.schedule.kernels import Streaming, Tiled
from einweave.schedule.matrix import MatrixProduct
from einweave.schedule.program import Address, assemble, choose_kernels
from einweave.schedule.runs import Allowance, Needs, Run
from einweave.schedule.step import FIRST_OPERAND_SLOT, Step, Transfer
from einweave.semiring import WIDEST_LOAD_BYTES, Arithmetic, Array, Coding

MOST_STREAMS = 8  # that a program keeps its tables for
PACES_AHEAD = 2  # how far the host may get ahead of the device in a long run

_Launch = Callable[[int, int, int, "GpuRun"], None]  # the addresses of a, b and c


class _Resident(NamedTuple):
    """A program's tables on the device, and its stages ready to launch.

    CuPy's pool orders the reuse of memory only within a stream, so these serve one stream.
    """

    tables: Any
    launches: dict[int, tuple[_Launch, Any]]


class GpuProgram:
    """Steps with their kernels and memory. Nothing touches the GPU until it runs."""

    def __init__(
        self,
        steps: Sequence[Step | Transfer],
        rules: Rules,
        gpu: int,
        operands: int,
        allowance: Allowance,
        downloads: int,
    ) -> None:
        """`downloads` counts the blocks of the result, if the arrays are on the host."""
        self.rules, self._gpu, self.slots = rules, gpu, FIRST_OPERAND_SLOT + operands
        stages = list(into_stages(choose_kernels(steps, rules.choose)))
        self.schedule = schedule = assemble(stages, rules.arithmetic.element_bytes)
        self._tables = Tables(schedule)
        self._residents: dict[tuple[int, int], _Resident] = {}
        workspace_bytes = 0
        if any(isinstance(kernel, MatrixProduct) for kernel in schedule.kernels):
            workspace_bytes = int(min(allowance.workspace_bytes, blas.WORKSPACE_BYTES))
            workspace_bytes = max(workspace_bytes, blas.LEAST_WORKSPACE_BYTES)

        sizes = workspace_bytes, schedule.arena_bytes, 8 * self.slots
        parts = [aligned(size, ROUNDING_BYTES) for size in sizes]
        lasting = (
            aligned(x, ROUNDING_BYTES) for x in (self._tables.size_bytes, schedule.kept_bytes)
        )
        least_bytes = sum(parts) + sum(lasting)
        wanted = Boxes.wanted(schedule, downloads) if downloads else Boxes(0, 0)
        boxes = wanted.within(allowance.limit_bytes - least_bytes)
        self.parts = *parts, *boxes  # of the one allocation that a run makes
        self.needs = Needs(
            least_bytes,
            least_bytes + sum(wanted),
            least_bytes + sum(boxes),
            self._tables.size_bytes,
        )

    @contextlib.contextmanager
    def start(self, kept: Any) -> Iterator["GpuRun"]:
        with runtime.cupy().cuda.Device(self._gpu):
            yield GpuRun(self, kept)

    def resident(self, queue: tuple[int, int], stream: Any) -> _Resident:
        resident = self._residents.get(queue)
        if resident is None:
            if len(self._residents) >= MOST_STREAMS:
                self._residents.clear()
            resident = self._residents[queue] = self._make_resident(stream)
        return resident

    def _make_resident(self, stream: Any) -> _Resident:
        machine, tables = self.rules.arithmetic.machine, self._tables
        memory = runtime.cupy().cuda.alloc(tables.size_bytes)
        to_device(memory.ptr, tables.contents(memory.ptr), stream)
        launches, records = {}, memory.ptr + tables.tiny_start
        for index, stage in enumerate(self.schedule.stages):
            if not stage.launches:
                continue
            kernel, addresses, is_unary = stage.launches[0]
            load = functools.partial(
                load_kernel,
                machine=machine.unary if is_unary else machine,
                offset_bytes=tables.offset_bytes,
                gpu=self._gpu,
            )
            if isinstance(kernel, Tiny):
                launch = _wave(load(TINY), len(stage.launches), records)
                records += 8 * TINY_STEP_WORDS * len(stage.launches)
            elif isinstance(kernel, MatrixProduct):
                launch = _matrix_product(kernel, self.rules.arithmetic, self._gpu)
            else:
                launch = _one_step(kernel, self.rules, load, tables.describe(kernel, memory.ptr))
            launches[index] = launch, addresses
        return _Resident(memory, launches)


class GpuRun(Run):
    def __init__(self, program: GpuProgram, kept: Any) -> None:
        self._cupy, self._dtype = runtime.cupy(), program.rules.arithmetic.dtype
        cuda = self._cupy.cuda
        self.stream = cuda.get_current_stream()
        is_per_thread = self.stream.ptr == cuda.runtime.streamPerThread  # These share one handle.
        queue = self.stream.ptr, threading.get_ident() * is_per_thread
        self._resident = program.resident(queue, self.stream)
        self.has_constants = kept is not None and kept[0] == queue
        self.kept = kept if self.has_constants else (queue, cuda.alloc(program.schedule.kept_bytes))
        block = cuda.alloc(sum(program.parts))
        starts = itertools.accumulate(program.parts, initial=block.ptr)
        self.workspace, arena, self._table, *self._boxes = itertools.starmap(
            range, itertools.pairwise(starts)
        )
        self._blocks = block + (arena.start - block.ptr), self.kept[1]
        self._bases = [arena.start, self.kept[1].ptr] + [0] * (program.slots - 2)
        self._is_table_stale = True
        self._paces: collections.deque[Any] = collections.deque()

    def point(self, slot: int, array: Array) -> None:
        self._bases[slot], self._is_table_stale = array.data.ptr, True

    def array(self, at: Address, size_bytes: int) -> Array:
        memory = self._blocks[at.slot] + at.offset_bytes
        return self._cupy.ndarray((size_bytes // self._dtype.itemsize,), self._dtype, memory)

    def launch(self, stage: int) -> None:
        bases = self._bases
        launch, ((a, a_offset), (b, b_offset), (c, c_offset)) = self._resident.launches[stage]
        launch(bases[a] + a_offset, bases[b] + b_offset, bases[c] + c_offset, self)

    def pace(self) -> None:
        self._paces.append(self.stream.record())
        if len(self._paces) > PACES_AHEAD:
            self._paces.popleft().synchronize()

    def host_link(self, coding: Coding) -> HostLink:
        return HostLink(coding, self.stream, self._blocks, *self._boxes)

    def table_of_bases(self) -> int:
        """Where tiny steps find each slot's address."""
        if self._is_table_stale:
            to_device(self._table.start, np.array(self._bases, np.int64), self.stream)
            self._is_table_stale = False
        return self._table.start


def _wave(function: Any, steps: int, records: int) -> _Launch:
    def launch(a: int, b: int, c: int, run: GpuRun) -> None:
        function((steps,), (THREADS,), (records, run.table_of_bases()), 0, run.stream)

    return launch


def _matrix_product(product: MatrixProduct, arithmetic: Arithmetic, gpu: int) -> _Launch:
    def launch(a: int, b: int, c: int, run: GpuRun) -> None:
        stream = run.stream.ptr
        blas.multiply_matrices(product, arithmetic.dtype, (a, b, c), gpu, stream, run.workspace)

    return launch


def _one_step(
    kernel: Streaming | Staged | Tiled,
    rules: Rules,
    load: Callable[[Variant], Any],
    words: list[int],
) -> _Launch:
    nests = np.array(words, np.int64).view(f"V{8 * len(words)}")  # CuPy passes one item by value.

    @functools.cache
    def prepare(is_aligned: bool) -> tuple[Any, tuple[int], tuple[int], int]:
        variant, blocks, threads, shared_bytes = grid(kernel, rules, is_aligned)
        return load(variant), (blocks,), (threads,), shared_bytes

    def launch(a: int, b: int, c: int, run: GpuRun) -> None:
        function, blocks, threads, shared_bytes = prepare((a | b | c) % WIDEST_LOAD_BYTES == 0)
        function(blocks, threads, (a, b, c, nests), shared_bytes, run.stream)

    return launch
