"""Runs steps on one GPU, in order on the caller's current stream."""

import collections
import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from einweave._support.float_flags import UNSEEN
from einweave.backends.cuda import capture, driver, pool, runtime
from einweave.backends.cuda.config import GpuConfig
from einweave.backends.cuda.families import FAMILIES
from einweave.backends.cuda.kernel import LaunchContext
from einweave.backends.cuda.loaded import LoadedProgram
from einweave.backends.cuda.pool import ROUNDING_BYTES
from einweave.backends.cuda.tables import Tables
from einweave.backends.cuda.transfer import HostLink, TransferBuffers
from einweave.schedule.arena import aligned
from einweave.schedule.program import Address, Assignment, StageSteps, Tuning, assemble
from einweave.schedule.runs import Limits, Run, WorkspaceSize
from einweave.schedule.selection import choose_kernels
from einweave.schedule.step import FIRST_OPERAND_SLOT, Buffer, Step, Transfer, When
from einweave.semiring import Array, Encoding

MAX_STREAMS = 8  # that a program keeps its tables for
PACES_AHEAD = 2  # how far the host may get ahead of the device in a long run
WORK_PER_PACE = 1 << 37  # multiply-adds, which take some milliseconds
PER_THREAD_STREAM = 2  # CUDA's one handle for each thread's own stream

Queue = tuple[int, int, int]


def queue_of(stream: int) -> Queue:
    """Return a key that tells a stream of the current context from all others."""
    context = runtime.current_context()
    return context, stream, threading.get_ident() if stream == PER_THREAD_STREAM else 0


class GpuProgram:
    """Steps with their kernels and memory. Nothing touches the GPU until it runs."""

    def __init__(
        self,
        steps: Sequence[Step | Transfer],
        config: GpuConfig,
        tuning: Tuning,
        gpu: int,
        operands: int,
        limits: Limits,
        downloads: int,
    ) -> None:
        """`downloads` counts the blocks of the result, if the arrays are on the host."""
        self.dtype, self._gpu = config.arithmetic.dtype, gpu
        self.slots = FIRST_OPERAND_SLOT + operands
        groups = list(_groups(choose_kernels(steps, FAMILIES, config, tuning)))
        self.schedule = schedule = assemble(groups, config.arithmetic.element_bytes)
        self._tables = tables = Tables(schedule, self.slots)
        self.loaded: dict[Queue, LoadedProgram] = {}

        scratch = (kernel.workspace_bytes(limits.workspace_bytes) for kernel in schedule.kernels)
        self.workspace_bytes = aligned(max(scratch, default=0), ROUNDING_BYTES)
        sizes = schedule.arena_bytes, tables.size_bytes, schedule.kept_bytes
        arena_bytes, *lasting = (aligned(size, ROUNDING_BYTES) for size in sizes)
        least = self.workspace_bytes + arena_bytes + sum(lasting)
        wanted = TransferBuffers.wanted(schedule, downloads) if downloads else TransferBuffers(0, 0)
        buffers = wanted.within(limits.limit_bytes - least)
        self.parts = self.workspace_bytes, arena_bytes, *buffers  # of a run's one allocation
        peak = least + sum(buffers)
        self.workspace = WorkspaceSize(least, least + sum(wanted), peak, tables.size_bytes)

    @contextlib.contextmanager
    def start(self, kept: Any) -> Iterator["GpuRun"]:
        with runtime.using(self._gpu):
            is_captured = capture.is_capturing(runtime.cupy().cuda.get_current_stream().ptr)
            with driver.relaxed_capture() if is_captured else contextlib.nullcontext():
                yield GpuRun(self, kept, is_captured)

    def load(self, queue: Queue, stream: Any, is_captured: bool) -> LoadedProgram:
        """Put the tables on a stream, unless they are there. A caller's graph has its own."""
        if is_captured or (loaded := self.loaded.get(queue)) is None:
            tables, gpu = self._tables, self._gpu
            context = LaunchContext(gpu, tables.offset_bytes, self.workspace_bytes)
            loaded = LoadedProgram(self.schedule, tables, context, stream, is_captured)
            if not is_captured:
                if len(self.loaded) >= MAX_STREAMS:
                    self.loaded.clear()
                self.loaded[queue] = loaded
        return loaded


def _groups(items: Iterable[Assignment[Any] | Transfer]) -> Iterator[StageSteps]:
    """Between one transfer or change of level and the next, gather steps into waves."""
    for (kind, _), group in itertools.groupby(items, lambda x: (type(x), x.when.level)):
        run: list[Any] = list(group)
        yield from run if kind is Transfer else _waves_first(run)


def _waves_first(assignments: list[Assignment[Any]]) -> list[list[Assignment[Any]]]:
    """Put first the waves that wait for no other kernel, and then the rest one by one."""
    waves: dict[tuple[float, bool, When, int], list[Assignment[Any]]] = {}
    later = []
    ready_after: dict[Buffer, float] = {}
    kinds: dict[tuple[type, int], int] = {}  # A wave is one kernel, so it has one arithmetic.
    for assignment in assignments:
        step, arithmetic, kernel = assignment
        wave = max(ready_after.get(place.buffer, 0) for place in step.places)
        if kernel.runs_in_waves and wave < math.inf:
            kind = kinds.setdefault((type(kernel), id(arithmetic)), len(kinds))
            waves.setdefault((wave, step.is_unary, step.when, kind), []).append(assignment)
            ready_after[step.c.buffer] = wave + 1
        else:
            later.append([assignment])
            ready_after[step.c.buffer] = math.inf
    return [waves[key] for key in sorted(waves)] + later


class GpuRun(Run):
    batch_work = WORK_PER_PACE

    def __init__(self, program: GpuProgram, kept: Any, is_captured: bool) -> None:
        self._cupy, self._dtype = runtime.cupy(), program.dtype
        cuda = self._cupy.cuda
        self.stream = cuda.get_current_stream()
        queue = queue_of(self.stream.ptr)
        self._loaded = program.load(queue, self.stream, is_captured)
        self.has_constants = kept is not None and kept[0] == queue
        allocate = functools.partial(pool.allocate, stream=self.stream.ptr)
        self.kept = kept if self.has_constants else (queue, allocate(program.schedule.kept_bytes))
        memory = allocate(sum(program.parts))
        starts = itertools.accumulate(program.parts, initial=memory.ptr)
        _, arena, *self._buffers = itertools.starmap(range, itertools.pairwise(starts))
        self._memory = memory + (arena.start - memory.ptr), self.kept[1]
        self._bases = [arena.start, self.kept[1].ptr] + [0] * (program.slots - 2)
        self._paces: collections.deque[Any] = collections.deque()

    def point(self, slot: int, array: Array) -> None:
        self._bases[slot] = array.data.ptr

    def shift(self, slot: int, size_bytes: int) -> None:
        self._bases[slot] += size_bytes

    def array(self, at: Address, size_bytes: int) -> Array:
        memory = self._memory[at.slot] + at.offset_bytes
        return self._cupy.ndarray((size_bytes // self._dtype.itemsize,), self._dtype, memory)

    def launch(self, stages: tuple[int, ...]) -> int:
        self._loaded.launch(stages, self._bases)
        return UNSEEN  # A GPU has no flags, and its kernels spread NaN themselves.

    def seconds_for(self, work: Callable[[], object]) -> float:
        began = self.stream.record()
        work()
        ended = self.stream.record()
        ended.synchronize()
        return float(self._cupy.cuda.get_elapsed_time(began, ended)) / 1000

    def pace(self) -> None:
        self._paces.append(self.stream.record())
        if len(self._paces) > PACES_AHEAD:
            self._paces.popleft().synchronize()

    def host_link(self, encoding: Encoding) -> HostLink:
        return HostLink(encoding, self.stream, self._memory, *self._buffers)
