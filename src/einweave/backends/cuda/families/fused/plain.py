"""Takes a tile through all the links of a chain on the plain cores, in any semiring (fused.cu).

The line lies innermost in every large tensor and threads run along it, so they read vectors, in
separate banks, whatever the link.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from einweave._support.forks import cached_property
from einweave.backends.cuda.compiler import Variant
from einweave.backends.cuda.config import BANKS_BYTES, GpuConfig, plain_rates, run_length
from einweave.backends.cuda.families.fused.tile import (
    FIRST,
    LAST,
    ChainTile,
    Copy,
    Counts,
    largest_tile,
)
from einweave.backends.cuda.kernel import THREADS, Argument, CompiledKernel, Grid
from einweave.schedule.arena import aligned
from einweave.schedule.chains import MAX_LINKS, Wires
from einweave.schedule.layout import dense_strides
from einweave.schedule.nest import Nest, nest_of, reach, trips
from einweave.schedule.step import Axis
from einweave.semiring import Arithmetic

# So many thread blocks share a multiprocessor, and hide each other's waits.
RESIDENT_BLOCKS, SHARED_BYTES = 3, 74 << 10
WIDTHS = 8, 4, 2, 1  # the columns that a thread may take at once
LOADS_AS_COLUMNS = 2  # A term's loads take as long as the arithmetic of so many columns.
SHARED_ELEMENT = 0.1  # Moving one through shared memory along a whole line, beside global memory.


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
    starts: tuple[int, ...]  # of those, in shared memory
    links: tuple[Link, ...]
    shared_elements: int

    @cached_property
    def argument(self) -> Argument:
        unused = MAX_LINKS - len(self.links)  # fused.cu's Plan has room for the longest chain.
        copies = self.copies + self.copies[-1:] * unused
        links = self.links + self.links[-1:] * unused
        nests = [n for x in copies for n in x[:4]] + [n for x in links for n in x[:2]]
        starts = self.starts + self.starts[-1:] * unused
        numbers = [n for x, start in zip(copies, starts, strict=True) for n in (start, x.in_runs)]
        numbers += [n for x in links for n in x[2:]]
        farthest = max(reach(sum(copy[:4], ())) for copy in self.copies)
        return Argument(nests, [*numbers, len(self.links)], reach=farthest)

    def grid(self, arithmetic: Arithmetic, is_aligned: bool) -> Grid:
        size, tasks = arithmetic.element_bytes, trips(self.copies[0].inner + self.copies[0].outer)
        shape = {"BLOCKS": RESIDENT_BLOCKS, "LINKS": MAX_LINKS, "RUN": run_length(size)}
        variant = Variant.of("fused", THREADS=THREADS, **shape)
        return Grid(variant, tasks, THREADS, self.shared_elements * size, 2 + MAX_LINKS)


def best_tile(wires: Wires, config: GpuConfig) -> ChainTile | None:
    counts = {i: 1 if all(x.large) else x.extent for i, x in enumerate(wires)}
    return largest_tile(wires, counts, lambda x: _PlainTile(wires, x, config))


class _PlainTile(ChainTile):
    def __init__(self, wires: Wires, counts: Counts, config: GpuConfig) -> None:
        super().__init__(wires, counts, config)
        # An odd number of runs puts neighbouring lines in different banks.
        self.line_pitch = aligned(self.size(self.line), self.run)
        self.line_pitch += self.run * (self.line_pitch * self.element_bytes % BANKS_BYTES == 0)

    def fits(self) -> bool:
        max_bytes = min(SHARED_BYTES, self.config.gpu.shared_bytes)
        return self.starts[-1] * self.element_bytes <= max_bytes

    def seconds(self) -> float:
        rates = plain_rates(self.config.arithmetic, self.config.gpu)
        return rates.seconds(int(self.tasks * self.work()), int(self.tasks * self.traffic()))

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
        conflicts = max(1, BANKS_BYTES / (self.size(self.line) * self.element_bytes))
        shared = SHARED_ELEMENT * conflicts * sum(map(self.elements, range(len(self.links) + 1)))
        return self.global_traffic() + shared + self.starts[-1] - self.starts[2]

    @cached_property
    def kernel(self) -> Fused:
        indices = range(len(self.links) + 1)
        large = [self._large_pitches(index) for index in indices]
        small = [self._small_pitches(link) for link in self.links]
        ends = indices[FIRST], indices[LAST]
        copies = [self._copy([x.large[index] for x in self.wires], large[index]) for index in ends]
        copies += (
            self._copy([x.small[link] for x in self.wires], small[link]) for link in self.links
        )
        starts = *(self.starts[index % 2] for index in ends), *self.starts[2:-1]
        links = (self._link(x, large[x], small[x], large[x + 1]) for x in self.links)
        return Fused(tuple(copies), starts, tuple(links), self.starts[-1])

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

    def _copy(self, strides: list[int], pitches: dict[int, int]) -> Copy:
        axes = (Axis(self.counts[i], strides[i], pitch, 0) for i, pitch in pitches.items())
        return self.copy(strides, axes, THREADS)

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
