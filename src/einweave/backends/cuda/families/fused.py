"""The family that takes a tile through all the links of a chain in shared memory (fused.cu).

A tile holds all of every wire that the chain makes or sums, and part of those that run right
through. Of these, the ones that no small tensor has form the *line*. It lies innermost in every
large tensor and threads run along it, so they read vectors, in separate banks, whatever the link.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from einweave._support.forks import cached_property
from einweave.backends.cuda.compiler import Variant
from einweave.backends.cuda.config import (
    BANKS_BYTES,
    SECTOR_BYTES,
    GpuConfig,
    plain_rates,
    rates,
    run_length,
)
from einweave.backends.cuda.kernel import THREADS, Argument, CompiledKernel, Grid
from einweave.schedule.arena import aligned
from einweave.schedule.chains import MAX_LINKS, Chain, Wires, best_chains
from einweave.schedule.layout import dense_strides
from einweave.schedule.nest import Loop, Nest, is_in_runs, nest_of, reach, take, trips, two_levels
from einweave.schedule.program import Assignment, Tuning
from einweave.schedule.selection import Family, Item
from einweave.schedule.step import Axis
from einweave.semiring import Arithmetic

# So many thread blocks share a multiprocessor, and hide each other's waits.
RESIDENT_BLOCKS, SHARED_BYTES = 3, 74 << 10
WIDTHS = 8, 4, 2, 1  # the columns that a thread may take at once
LOADS_AS_COLUMNS = 2  # A term's loads take as long as the arithmetic of so many columns.
# Relative to moving an element through global memory: moving it through shared memory along a
# whole line, and each run that a tile reads or writes.
SHARED_ELEMENT, GLOBAL_RUN_BYTES = 0.1, 24
TENSOR_CORE_SIDE = 16  # By itself, a link with so many terms and columns could use tensor cores.
FIRST, LAST = 0, -1

Counts = dict[int, int]  # how much of each wire a tile holds


class Copy(NamedTuple):
    """Moves a tensor to or from shared memory. Tables `a` are global offsets, and `b` shared."""

    threads: Nest
    turns: Nest
    inner: Nest
    outer: Nest
    start: int
    in_runs: bool


class Link(NamedTuple):
    """One link, in shared memory. Each of its items is a run of the line by `width` columns."""

    items: Nest
    columns: Nest
    source: int
    target: int
    terms: int
    term_pitch: int
    padded_columns: int
    width: int


@dataclass(frozen=True)
class Fused(CompiledKernel):
    copies: tuple[Copy, ...]  # in the order of the chain's places
    links: tuple[Link, ...]
    shared_elements: int

    @cached_property
    def argument(self) -> Argument:
        unused = MAX_LINKS - len(self.links)  # fused.cu's Plan has room for the longest chain.
        copies = self.copies + self.copies[-1:] * unused
        links = self.links + self.links[-1:] * unused
        nests = [n for x in copies for n in x[:4]] + [n for x in links for n in x[:2]]
        numbers = [n for x in copies for n in x[4:]] + [n for x in links for n in x[2:]]
        farthest = max(reach(sum(copy[:4], ())) for copy in self.copies)
        return Argument(nests, [*numbers, len(self.links)], reach=farthest)

    def grid(self, arithmetic: Arithmetic, is_aligned: bool) -> Grid:
        size, tasks = arithmetic.element_bytes, trips(self.copies[0].inner + self.copies[0].outer)
        shape = {"BLOCKS": RESIDENT_BLOCKS, "LINKS": MAX_LINKS, "RUN": run_length(size)}
        variant = Variant.of("fused", THREADS=THREADS, **shape)
        return Grid(variant, tasks, THREADS, self.shared_elements * size, 2 + MAX_LINKS)


def fuse(items: Sequence[Item], config: GpuConfig, tuning: Tuning) -> Sequence[Item]:
    """Put each chain that saves time where its last link was. Tuned steps stay apart."""
    if not config.has_tiles:
        return items
    kept = dict(enumerate(items))
    chains = best_chains(items, lambda x: x not in tuning, lambda x: seconds_saved(x, config))
    for (*earlier, last), chain in chains:
        tile = _best_tile(chain.wires, config.arithmetic.element_bytes, config.gpu.shared_bytes)
        assert tile
        kept[last] = Assignment(chain, config.arithmetic, tile.kernel)
        for position in earlier:
            del kept[position]
    return list(kept.values())


def seconds_saved(chain: Chain, config: GpuConfig) -> float:
    """Predict the time that fusing saves, which is minus infinity if no tile fits."""
    tile = _best_tile(chain.wires, config.arithmetic.element_bytes, config.gpu.shared_bytes)
    if not tile:
        return -math.inf
    arithmetic, seconds = config.arithmetic, plain_rates(config.arithmetic, config.gpu).seconds
    apart = sum(
        rates(arithmetic, config.gpu).seconds(x.multiply_adds, x.elements_moved)
        if min(x.terms, x.columns) >= TENSOR_CORE_SIDE
        else seconds(x.multiply_adds, x.elements_moved)
        for x in (link.geometry for link in chain.links)
    )
    return apart - seconds(*(int(tile.tasks * x) for x in (tile.work(), tile.traffic())))


class _Tile:
    """A thread block's part of a chain. Large tensor i is the one that link i reads."""

    def __init__(self, wires: Wires, counts: Counts, element_bytes: int) -> None:
        self.wires, self.counts, self.element_bytes = wires, counts, element_bytes
        self.run, self.links = run_length(element_bytes), range(len(wires[0].small))
        self.held = [i for i, count in counts.items() if count > 1]
        self.held.sort(key=lambda i: abs(wires[i].large[FIRST]))
        self.line = [i for i in self.held if not any(wires[i].small)]
        # An odd number of runs puts neighbouring lines in different banks.
        self.line_pitch = aligned(self.size(self.line), self.run)
        self.line_pitch += self.run * (self.line_pitch * element_bytes % BANKS_BYTES == 0)
        self.tasks = math.prod(-(-x.extent // counts[i]) for i, x in enumerate(wires))

    def size(self, wires: Iterable[int]) -> int:
        return math.prod([self.counts[i] for i in wires])

    def across(self, index: int) -> list[int]:
        """List the wires of a large tensor, but for the line."""
        return [i for i in self.held if self.wires[i].large[index] and any(self.wires[i].small)]

    def groups(self, link: int) -> tuple[list[int], list[int], list[int]]:
        """Group the wires of a link's small tensor: columns, terms and batch."""
        wires = self.wires
        own = [(i, *wires[i].large[link : link + 2]) for i in self.held if wires[i].small[link]]
        return (
            [i for i, before, _ in own if not before],
            [i for i, _, after in own if not after],
            [i for i, before, after in own if before and after],
        )

    def width(self, link: int) -> tuple[int, int]:
        """Return the columns that each thread takes, and all of them with their padding."""
        columns = self.size(self.groups(link)[0])
        rows = self.line_pitch // self.run * self.size(self.across(link + 1)) // columns
        items = {x: max(rows * -(-columns // x), THREADS // 2) for x in WIDTHS}
        width = min(WIDTHS, key=lambda x: items[x] * (x + LOADS_AS_COLUMNS))
        return width, aligned(columns, width)

    @cached_property
    def starts(self) -> list[int]:
        """Where the two buffers for large tensors start, then each small tensor, and the end."""
        large = [self.line_pitch * self.size(self.across(x)) for x in range(len(self.links) + 1)]
        small = (
            self.width(x)[1] * self.size(itertools.chain(*self.groups(x)[1:])) for x in self.links
        )
        starts = [0]
        for elements in (max(large[::2]), max(large[1::2]), *small):
            starts.append(starts[-1] + aligned(elements, self.run))
        return starts

    def global_run(self, index: int) -> int:
        """Count the tile's elements that lie side by side in the first or last tensor."""
        run = 1
        for stride, i in sorted((abs(self.wires[i].large[index]), i) for i in self.held):
            run *= self.counts[i] if stride == run else 1
        return run

    def work(self) -> float:
        """Count a tile's multiply-adds, with those that padding and loads take the time of."""
        total = 0.0
        for link in self.links:
            (columns, terms, _), (width, padded) = self.groups(link), self.width(link)
            rows = aligned(self.size(self.line), self.run) * self.size(self.across(link + 1))
            share = (width + LOADS_AS_COLUMNS) / width / (1 + LOADS_AS_COLUMNS / WIDTHS[0])
            total += rows / self.size(columns) * padded * self.size(terms) * share
        return total

    def traffic(self) -> float:
        """Count what a tile moves, as elements of global memory."""
        line = self.size(self.line)
        large = [line * self.size(self.across(x)) for x in range(len(self.links) + 1)]
        ends = sum(
            large[x] * (1 + GLOBAL_RUN_BYTES / (self.global_run(x) * self.element_bytes))
            for x in (FIRST, LAST)
        )
        conflicts = max(1, BANKS_BYTES / (line * self.element_bytes))
        return ends + SHARED_ELEMENT * conflicts * sum(large) + self.starts[-1] - self.starts[2]

    @cached_property
    def kernel(self) -> Fused:
        indices = range(len(self.links) + 1)
        large = [self._large_pitches(index) for index in indices]
        small = [self._small_pitches(link) for link in self.links]
        copies = [
            self._copy([x.large[index] for x in self.wires], large[index], self.starts[index % 2])
            for index in (indices[FIRST], indices[LAST])
        ]
        copies += (
            self._copy([x.small[link] for x in self.wires], small[link], self.starts[2 + link])
            for link in self.links
        )
        links = (self._link(x, large[x], small[x], large[x + 1]) for x in self.links)
        return Fused(tuple(copies), tuple(links), self.starts[-1])

    def _pitches(self, wires: Sequence[int], first: int) -> dict[int, int]:
        strides = dense_strides(self.counts[i] for i in wires)
        return {i: first * stride for i, stride in zip(wires, strides, strict=True)}

    def _large_pitches(self, index: int) -> dict[int, int]:
        """Keep the terms of the next sum together, and lay the rest as in global memory."""
        terms = self.groups(index)[1] if index in self.links else []
        parts = [terms, *([i] for i in self.across(index) if i not in terms)]
        parts.sort(key=lambda x: min((abs(self.wires[i].large[index]) for i in x), default=0))
        across = [i for part in parts for i in part]
        return self._pitches(self.line, 1) | self._pitches(across, self.line_pitch)

    def _small_pitches(self, link: int) -> dict[int, int]:
        columns, terms, batch = self.groups(link)
        return self._pitches(columns, 1) | self._pitches(terms + batch, self.width(link)[1])

    def _copy(self, strides: list[int], pitches: dict[int, int], start: int) -> Copy:
        order = sorted(pitches, key=lambda i: abs(strides[i]))
        whole = nest_of(Axis(self.counts[i], strides[i], pitches[i], 0) for i in order)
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
        threads, turns = take(rest if in_runs else whole, THREADS, fill=True)
        return Copy(threads, turns, *two_levels(tasks), start, in_runs)

    def _link(self, link: int, a: dict[int, int], b: dict[int, int], c: dict[int, int]) -> Link:
        (columns, terms, _), (width, padded) = self.groups(link), self.width(link)
        run, others = self.run, [i for i in self.across(link) if i not in terms]
        others.sort(key=c.__getitem__)
        items = (
            Axis(-(-self.size(self.line) // run), run, 0, run),
            Axis(padded // width, 0, width, 0),
            *(Axis(self.counts[i], a[i], b.get(i, 0), c[i]) for i in others),
        )
        written = nest_of(Axis(self.counts[i], 0, 0, c[i]) for i in columns)
        source, target = self.starts[link % 2], self.starts[1 - link % 2]
        pitch = a[terms[0]] if terms else 0
        return Link(nest_of(items), written, source, target, self.size(terms), pitch, padded, width)


@functools.lru_cache(maxsize=1024)
def _best_tile(wires: Wires, element_bytes: int, shared_bytes: int) -> _Tile | None:
    """Grow the line and the runs at both ends in turn, for as long as the tile fits."""
    max_bytes = min(SHARED_BYTES, shared_bytes)
    counts = {i: 1 if all(x.large) else x.extent for i, x in enumerate(wires)}
    first, last = (
        [i for _, i in sorted((abs(x.large[end]), i) for i, x in enumerate(wires) if x.large[end])]
        for end in (FIRST, LAST)
    )
    line = [i for i in first if not any(wires[i].small)]
    best, wanted_bytes = None, SECTOR_BYTES
    while wanted_bytes <= max_bytes:
        for order in (last, first, line):
            larger = _grown(wires, counts, order, wanted_bytes // element_bytes)
            tile = _Tile(wires, larger, element_bytes)
            if tile.starts[-1] * element_bytes <= max_bytes:
                best, counts = tile, larger
            elif wanted_bytes == SECTOR_BYTES:
                return None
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


FAMILY = Family(fuse=fuse)
