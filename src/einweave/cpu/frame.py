"""What every CPU kernel starts from: its tensors, its table of offsets and its range of tasks.

A table opens with the start and the trips of each nest, and goes on with their offsets in a, b
and c. The first nests, which vectors run along, are padded to whole vectors. The last two, inner
and outer, count the tasks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from einweave.cpu.emitter import I64, Emitter, Int, Pointer
from einweave.cpu.target import Target
from einweave.cpu.vectors import Vectors
from einweave.schedule.arena import aligned
from einweave.schedule.kernels import Streaming, Tiled
from einweave.schedule.nest import Nest, offsets, trips
from einweave.semiring import Machine

VECTOR_NESTS = {Streaming: 1, Tiled: 2}


def _paddings(kernel: Streaming | Tiled, lanes: int) -> list[tuple[Nest, int]]:
    padded = VECTOR_NESTS[type(kernel)]
    return [(nest, lanes if i < padded else 1) for i, nest in enumerate(kernel)]


def table_bytes(kernel: Streaming | Tiled, lanes: int) -> int:
    return sum(8 * (2 + 3 * aligned(trips(nest), n)) for nest, n in _paddings(kernel, lanes))


def build_table(nests: Streaming | Tiled, lanes: int) -> NDArray[np.int64]:
    parts = [offsets(*each).ravel() for each in _paddings(nests, lanes)]
    header, start = [], 2 * len(nests)
    for nest, part in zip(nests, parts, strict=True):
        header += [start, trips(nest)]
        start += len(part)
    return np.concatenate([header, *parts])


class Offsets(NamedTuple):
    """One nest's part of the table."""

    trips: Int
    a: Pointer
    b: Pointer
    c: Pointer


class Frame:
    def __init__(self, target: Target, machine: Machine, family: type[Streaming | Tiled]) -> None:
        self.emitter = Emitter(target)
        self.vectors = vectors = Vectors(self.emitter, machine)
        a, b, c, table, scratch, self._begin, self._end = self.emitter.arguments
        self._tensors = [self.emitter.pointer(x, vectors.scalar, machine.width) for x in (a, b, c)]
        self.scratch = self.emitter.pointer(scratch, vectors.scalar, machine.width)
        header = self.emitter.pointer(table, I64)
        self.nests = []
        for nest in range(len(family._fields)):
            start, count = header + header[2 * nest], header[2 * nest + 1]
            multiple = vectors.lanes if nest < VECTOR_NESTS[family] else 1
            padded = (count + (multiple - 1)) // multiple * multiple
            self.nests.append(Offsets(count, start, start + padded, start + 2 * padded))

    @contextmanager
    def each_task(self) -> Iterator[list[Pointer]]:
        """Loop over this call's tasks, giving where each starts in a, b and c."""
        inner, outer = self.nests[-2:]
        loop, begin, end = self.emitter.loop, self._begin, self._end
        with loop(begin // inner.trips, (end - 1) // inner.trips + 1) as slow:
            done = slow * inner.trips
            starts = [x + at[slow] for x, at in zip(self._tensors, outer[1:], strict=True)]
            with loop(begin - begin.at_most(done), (end - done).at_most(inner.trips)) as fast:
                yield [x + at[fast] for x, at in zip(starts, inner[1:], strict=True)]
