"""Runs steps on one GPU, in order on the caller's current stream."""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave.gpu import blas, runtime
from einweave.gpu.compiler import Variant, load_kernel
from einweave.gpu.launch import TINY, grid
from einweave.gpu.rules import THREADS, Rules, Tiny, into_stages
from einweave.gpu.tables import TINY_STEP_WORDS, Tables
from einweave.gpu.transfer import Upload, to_device, to_host
from einweave.schedule.arena import aligned
from einweave.schedule.kernels import Streaming, Tiled
from einweave.schedule.matrix import MatrixProduct
from einweave.schedule.program import assemble, choose_kernels
from einweave.schedule.step import FIRST_OPERAND_SLOT, Step
from einweave.semiring import WIDEST_LOAD_BYTES, Arithmetic, Array

POOL_ROUNDING = 512  # CuPy's allocator
MOST_STREAMS = 8  # that a program keeps its tables for


class _Call(NamedTuple):
    """The device addresses that belong to one run."""

    stream: Any
    bases: int
    workspace: int


_Run = Callable[[int, int, int, _Call], None]


class _Resident(NamedTuple):
    """A program's tables on the device, and its stages ready to launch.

    CuPy's pool orders the reuse of memory only within a stream, so these serve one stream.
    """

    tables: Any
    stages: list[tuple[_Run, Any]]


class GpuProgram:
    """Steps with their kernels and memory. Nothing touches the GPU until it runs.

    `host_bytes` has the size of each operand and then of the result, if those are on the host.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        rules: Rules,
        gpu: int,
        operands: int,
        host_bytes: Sequence[int] | None,
    ) -> None:
        self._rules, self._gpu = rules, gpu
        element_bytes = rules.arithmetic.element_bytes
        self._program = assemble(into_stages(choose_kernels(steps, rules.choose)), element_bytes)
        self._tables = Tables(self._program)
        self._upload = Upload(host_bytes[:-1]) if host_bytes else None
        self._residents: dict[tuple[int, int], _Resident] = {}
        kinds = set(map(type, self._program.kernels))
        self._has_tiny_steps = Tiny in kinds
        # A run makes one allocation, with these parts in this order.
        self._parts = (
            blas.WORKSPACE_BYTES if MatrixProduct in kinds else 0,
            self._program.arena_bytes,
            aligned(8 * (FIRST_OPERAND_SLOT + operands)),
            self._upload.size_bytes if self._upload else 0,
            host_bytes[-1] if host_bytes else 0,
        )
        sizes = sum(self._parts), self._tables.size_bytes
        self.peak_bytes = sum(aligned(size, POOL_ROUNDING) for size in sizes)

    def run(self, operands: Sequence[Array], result: Array) -> None:
        cuda = runtime.cupy().cuda
        with cuda.Device(self._gpu):
            stream = cuda.get_current_stream()
            resident = self._resident(stream)
            block = cuda.alloc(sum(self._parts))
            workspace, arena, table_of_bases, uploads, output, _ = itertools.accumulate(
                self._parts, initial=block.ptr
            )
            if self._upload:
                inputs = self._upload.send(operands, uploads, stream)
            else:
                inputs, output = [operand.data.ptr for operand in operands], result.data.ptr
            bases = [arena, output, *inputs]
            if self._has_tiny_steps:
                to_device(table_of_bases, np.array(bases, np.int64), stream)
            call = _Call(stream, table_of_bases, workspace)
            for run, ((a, a_offset), (b, b_offset), (c, c_offset)) in resident.stages:
                run(bases[a] + a_offset, bases[b] + b_offset, bases[c] + c_offset, call)
            if self._upload:
                to_host(result, output, stream)

    def _resident(self, stream: Any) -> _Resident:
        key = stream.ptr, threading.get_ident()  # Per-thread default streams share one handle.
        resident = self._residents.get(key)
        if resident is None:
            if len(self._residents) >= MOST_STREAMS:
                self._residents.clear()
            resident = self._residents[key] = self._make_resident(stream)
        return resident

    def _make_resident(self, stream: Any) -> _Resident:
        machine, tables = self._rules.arithmetic.machine, self._tables
        memory = runtime.cupy().cuda.alloc(tables.size_bytes)
        to_device(memory.ptr, tables.contents(memory.ptr), stream)
        stages, records = [], memory.ptr + tables.tiny_start
        for stage in self._program.stages:
            kernel, addresses, is_unary = stage[0]
            load = functools.partial(
                load_kernel,
                machine=machine.unary if is_unary else machine,
                offset_bytes=tables.offset_bytes,
                gpu=self._gpu,
            )
            if isinstance(kernel, Tiny):
                run = _wave(load(TINY), len(stage), records)
                records += 8 * TINY_STEP_WORDS * len(stage)
            elif isinstance(kernel, MatrixProduct):
                run = _matrix_product(kernel, self._rules.arithmetic, self._gpu)
            else:
                run = _one_step(kernel, self._rules, load, tables.describe(kernel, memory.ptr))
            stages.append((run, addresses))
        return _Resident(memory, stages)


def _wave(function: Any, steps: int, records: int) -> _Run:
    def run(a: int, b: int, c: int, call: _Call) -> None:
        function((steps,), (THREADS,), (records, call.bases), 0, call.stream)

    return run


def _matrix_product(product: MatrixProduct, arithmetic: Arithmetic, gpu: int) -> _Run:
    def run(a: int, b: int, c: int, call: _Call) -> None:
        stream = call.stream.ptr
        blas.multiply_matrices(product, arithmetic.dtype, (a, b, c), gpu, stream, call.workspace)

    return run


def _one_step(
    kernel: Streaming | Tiled, rules: Rules, load: Callable[[Variant], Any], words: list[int]
) -> _Run:
    nests = np.array(words, np.int64).view(f"V{8 * len(words)}")  # CuPy passes one item by value.

    @functools.cache
    def prepare(is_aligned: bool) -> tuple[Any, tuple[int], tuple[int]]:
        variant, blocks, threads = grid(kernel, rules, is_aligned)
        return load(variant), (blocks,), (threads,)

    def run(a: int, b: int, c: int, call: _Call) -> None:
        function, blocks, threads = prepare((a | b | c) % WIDEST_LOAD_BYTES == 0)
        function(blocks, threads, (a, b, c, nests), 0, call.stream)

    return run
