"""Keeps a program's tables, kernels and graphs on one stream between runs, and launches them.

Kernels and cuBLAS's calls are queued as lists, each in one call from Python. A long series of
kernels that is launched a second time becomes a CUDA graph. Callers' arrays and the arena may move
between runs, so a graph's nodes are aimed again when their slots' addresses change.
"""

import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from einweave.backends.cuda import capture, driver, pool
from einweave.backends.cuda.compiler import compile_together
from einweave.backends.cuda.kernel import Bases, GpuKernel, LaunchContext, LibraryCall, Node
from einweave.backends.cuda.tables import Tables
from einweave.backends.cuda.transfer import to_device
from einweave.schedule.program import Schedule
from einweave.schedule.step import ARENA_SLOT
from einweave.semiring import WIDEST_LOAD_BYTES

MIN_NODES = 4  # Fewer are launched as quickly from a list.
MAX_GRAPH_NODES = 1 << 14  # in all of a program's graphs, which take the driver's memory

_Launcher = Callable[[Bases], None]


class _Series:
    """Launches in a row, as one list of calls."""

    def __init__(self, parts: Sequence[Node | LibraryCall], stream: int, gpu: int) -> None:
        self._parts, self._stream = parts, stream
        slots = dict.fromkeys([ARENA_SLOT, *(slot for x in parts for slot, _ in x.addresses)])
        self._numbers = {slot: number for number, slot in enumerate(slots)}
        self._cublas_gpu = gpu if any(isinstance(x, LibraryCall) for x in parts) else None
        self._used = operator.itemgetter(*slots, ARENA_SLOT)  # It gives a tuple of two or more.
        self._aim: tuple[Bases, Callable[[], int]] | None = None
        self._listed: tuple[list[int], bytes] = [], b""

    def launch(self, bases: Bases) -> None:
        # In a loop, pools hand out the same memory again.
        aim, used = self._aim, self._used(bases)
        if failure := (aim[1] if aim and aim[0] == used else self._bound(bases, used))():
            driver.raise_for(failure)

    def _bound(self, bases: Bases, used: Bases) -> Callable[[], int]:
        alignments = [x % WIDEST_LOAD_BYTES for x in used]  # They choose among a node's kernels.
        if alignments != self._listed[0]:
            self._listed = alignments, b"".join([self._list(x, bases) for x in self._parts])
        run = driver.bound(self._listed[1], self._stream, used, self._cublas_gpu)
        if self._cublas_gpu is None:  # The next run may be on another thread.
            self._aim = used, run
        return run

    def _list(self, part: Node | LibraryCall, bases: Bases) -> bytes:
        relative = [(self._numbers[slot], offset) for slot, offset in part.addresses]
        return (part.aimed(bases) if isinstance(part, Node) else part).listed(relative)


class _Graph:
    """Kernels in a row. Their first run is as a list, since it may be their only one."""

    def __init__(self, nodes: Sequence[Node], stream: int, gpu: int) -> None:
        self._nodes, self._stream = nodes, stream
        self._first: _Series | None = _Series(nodes, stream, gpu)
        self._users: dict[int, set[int]] = {}
        for position, node in enumerate(nodes):
            for slot, _ in node.addresses:
                self._users.setdefault(slot, set()).add(position)
        self._graph: driver.CudaGraph | None = None
        self._aimed_at: list[int] = []

    def launch(self, bases: Bases) -> None:
        if first := self._first:
            self._first = None
            first.launch(bases)
            return
        now = [bases[slot] for slot in self._users]
        graph, self._graph = self._graph, None  # An interrupt must not leave one half aimed.
        if graph is None:
            graph = driver.CudaGraph([node.aimed(bases) for node in self._nodes], self._stream)
        elif now != self._aimed_at:
            moved = map(operator.ne, now, self._aimed_at)
            for position in set().union(*itertools.compress(self._users.values(), moved)):
                graph.replace(position, self._nodes[position].aimed(bases))
        self._aimed_at, self._graph = now, graph
        graph.launch()


class _BasesTable:
    """Uploads the slots' addresses for waves to look up, when those that they use have moved."""

    def __init__(self, address: int, slots: set[int], stream: Any) -> None:
        self._address, self._stream = address, stream
        self._used = operator.itemgetter(ARENA_SLOT, *slots)
        self._sent: object = None

    def __call__(self, bases: Bases) -> None:
        if (used := self._used(bases)) != self._sent:
            self._sent = None
            to_device(self._address, np.array(bases, np.int64), self._stream)
            self._sent = used


class LoadedProgram:
    """A program on one stream. CuPy's pool orders the reuse of memory only within a stream."""

    def __init__(
        self,
        schedule: Schedule[GpuKernel],
        tables: Tables,
        context: LaunchContext,
        stream: Any,
        is_captured: bool,
    ) -> None:
        """If the stream is being captured, each replay uploads the tables again."""
        size_bytes, self._is_captured = tables.size_bytes, is_captured
        memory = (
            pool.allocate(size_bytes, stream.ptr)
            if is_captured
            else pool.allocate_tables(size_bytes)
        )
        self._memory = memory
        to_device(memory.ptr, tables.contents(memory.ptr), stream)
        self._queue, self._lock = (stream.ptr, context.gpu), threading.Lock()
        self._batches: dict[tuple[int, ...], list[_Launcher]] = {}
        self._graph_nodes = 0
        stages = {index: x.launches for index, x in enumerate(schedule.stages) if x.launches}
        self._parts = {
            index: x[0].kernel.prepare(x, tables.arguments(index, memory.ptr), context)
            for index, x in stages.items()
        }
        sources = [x.likely for x in self._parts.values() if isinstance(x, Node)]
        compile_together(sources, context.offset_bytes, context.gpu)
        if is_captured:
            capture.keep_for_graph(stream.ptr, self._parts)  # They keep their kernels loaded.
        self._waves = {index for index, launches in stages.items() if len(launches) > 1}
        slots = {slot for wave in self._waves for x in stages[wave] for slot, _ in x.addresses}
        self._table = _BasesTable(memory.ptr + tables.bases_start, slots, stream)

    def launch(self, stages: tuple[int, ...], bases: Bases) -> None:
        with self._lock:  # Threads may share a stream.
            for launcher in self._batches.get(stages) or self._batch(stages):
                launcher(bases)

    def _batch(self, stages: tuple[int, ...]) -> list[_Launcher]:
        launchers: list[_Launcher] = [] if self._waves.isdisjoint(stages) else [self._table]
        parts: list[Any] = [self._parts[stage] for stage in stages]
        runs = [[*run] for _, run in itertools.groupby(parts, type)]
        for are_graphs, group in itertools.groupby(runs, self._suits_graph):
            if are_graphs:
                launchers += [_Graph(run, *self._queue).launch for run in group]
            else:
                launchers.append(_Series([*itertools.chain(*group)], *self._queue).launch)
        if self._graph_nodes + len(stages) <= MAX_GRAPH_NODES:
            self._graph_nodes += len(stages)
            self._batches[stages] = launchers
        return launchers

    def _suits_graph(self, run: Sequence[Node | LibraryCall]) -> bool:
        return isinstance(run[0], Node) and len(run) >= MIN_NODES and not self._is_captured
