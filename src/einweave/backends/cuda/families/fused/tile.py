"""Chooses the part of a chain that a thread block holds at once, and how it is copied.

A tile holds all of every wire that the chain makes or sums, and part of those that run right
through. Of these, the ones that no small tensor has form the *line*.
"""

import abc
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from einweave.backends.cuda.config import SECTOR_BYTES, GpuConfig, run_length
from einweave.backends.cuda.kernel import CompiledKernel
from einweave.schedule.chains import Wires
from einweave.schedule.nest import Loop, Nest, is_in_runs, nest_of, take, two_levels
from einweave.schedule.step import Axis

GLOBAL_RUN_BYTES = 24  # Each run that a tile reads or writes takes as long as so many more bytes.
FIRST, LAST = 0, -1

Counts = dict[int, int]  # how much of each wire a tile holds


class Copy(NamedTuple):
    """Moves a tensor to or from shared memory. Tables `a` are global offsets, and `b` shared."""

    threads: Nest
    turns: Nest
    inner: Nest
    outer: Nest
    in_runs: bool


class ChainTile(abc.ABC):
    """A thread block's part of a chain. Large tensor i is the one that link i reads."""

    def __init__(self, wires: Wires, counts: Counts, config: GpuConfig) -> None:
        self.wires, self.counts, self.config = wires, counts, config
        self.element_bytes = config.arithmetic.element_bytes
        self.run, self.links = run_length(self.element_bytes), range(len(wires[0].small))
        self.held = [i for i, count in counts.items() if count > 1]
        self.held.sort(key=lambda i: abs(wires[i].large[FIRST]))
        self.line = [i for i in self.held if not any(wires[i].small)]
        self.tasks = math.prod(-(-x.extent // counts[i]) for i, x in enumerate(wires))
        self._crossing = [(i, wires[i]) for i in self.held if any(wires[i].small)]

    @abc.abstractmethod
    def fits(self) -> bool:
        """Say whether it fits in shared memory."""

    @abc.abstractmethod
    def seconds(self) -> float:
        """Predict the time of the whole chain."""

    @property
    @abc.abstractmethod
    def kernel(self) -> CompiledKernel: ...

    def size(self, wires: Iterable[int]) -> int:
        return math.prod([self.counts[i] for i in wires])

    def across(self, index: int) -> list[int]:
        """List the wires of a large tensor, but for the line."""
        return [i for i, wire in self._crossing if wire.large[index]]

    def groups(self, link: int) -> tuple[list[int], list[int], list[int]]:
        """Group the wires of a link's small tensor: columns, terms and batch."""
        own = [(i, *x.large[link : link + 2]) for i, x in self._crossing if x.small[link]]
        return (
            [i for i, before, _ in own if not before],
            [i for i, _, after in own if not after],
            [i for i, before, after in own if before and after],
        )

    def elements(self, index: int) -> int:
        """Count those that it holds of a large tensor."""
        return self.size(self.line + self.across(index))

    def global_run(self, index: int) -> int:
        """Count the tile's elements that lie side by side in the first or last tensor."""
        run = 1
        for stride, i in sorted((abs(self.wires[i].large[index]), i) for i in self.held):
            run *= self.counts[i] if stride == run else 1
        return run

    def global_traffic(self) -> float:
        """Count the elements that it reads and writes, and those that short runs waste."""
        return sum(
            self.elements(x) * (1 + GLOBAL_RUN_BYTES / (self.global_run(x) * self.element_bytes))
            for x in (FIRST, LAST)
        )

    def copy(self, strides: list[int], axes: Iterable[Axis], threads: int) -> Copy:
        """Share out a tensor with these strides, whose `axes` are those that the tile holds."""
        whole = nest_of(sorted(axes, key=lambda x: abs(x.a)))
        run, rest = take(whole, self.run)
        in_runs = all(is_in_runs(run, rest, self.run, tensor) for tensor in "ab")
        # Neighbouring thread blocks take tiles that are near each other at one end or the other.
        nearness = [min(abs(x.large[FIRST]), x.large[LAST]) for x in self.wires]
        nearest = sorted(enumerate(self.wires), key=lambda x: self.counts[x[0]] * nearness[x[0]])
        tasks = tuple(
            Loop(Axis(x.extent, strides[i], 0, 0), self.counts[i], -(-x.extent // self.counts[i]))
            for i, x in nearest
            if self.counts[i] < x.extent
        )
        shares = take(rest if in_runs else whole, threads, fill=True)
        return Copy(*shares, *two_levels(tasks), in_runs)


def largest_tile(
    wires: Wires, counts: Counts, make: Callable[[Counts], ChainTile]
) -> ChainTile | None:
    """Grow the line and the runs at both ends in turn, for as long as the tile fits."""
    first, last = (
        [i for _, i in sorted((abs(x.large[end]), i) for i, x in enumerate(wires) if x.large[end])]
        for end in (FIRST, LAST)
    )
    line = [i for i in first if not any(wires[i].small)]
    best, orders, wanted_bytes = make(counts), [last, first, line], SECTOR_BYTES
    if not best.fits():
        return None
    while orders and wanted_bytes <= best.config.gpu.shared_bytes:
        for order in orders.copy():
            larger = _grown(wires, best.counts, order, wanted_bytes // best.element_bytes)
            if larger == best.counts:
                continue
            if (tile := make(larger)).fits():
                best = tile
            elif wanted_bytes == SECTOR_BYTES:
                return None
            else:
                orders.remove(order)
        wanted_bytes *= 2
    return best


def _grown(wires: Wires, counts: Counts, order: list[int], elements: int) -> Counts:
    """Raise the counts until the first wires in this order hold about so many elements."""
    counts = dict(counts)
    for i in order:
        if elements < 2:
            break
        pieces = max(1, round(wires[i].extent / elements))
        counts[i] = max(counts[i], -(-wires[i].extent // pieces))
        elements = round(elements / counts[i]) if counts[i] == wires[i].extent else 1
    return counts
