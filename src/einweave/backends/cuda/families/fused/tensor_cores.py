"""Takes a tile through all the links of a chain on tensor cores (fused_tensor_cores.cu)."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from einweave._support.forks import cached_property
from einweave.backends.cuda.compiler import HOPPER, Variant
from einweave.backends.cuda.config import (
    BANKS_BYTES,
    GpuConfig,
    overlapped,
    plain_rates,
    run_length,
    tensor_core_rate,
)
from einweave.backends.cuda.families.fused.banks import Digit, beginning, digits_of, pitches_for
from einweave.backends.cuda.families.fused.tile import (
    FIRST,
    LAST,
    ChainTile,
    Copy,
    largest_tile,
)
from einweave.backends.cuda.families.tensor_cores.buffers import SPLIT_BYTES, is_float32
from einweave.backends.cuda.families.tensor_cores.kernel import WARPGROUP
from einweave.backends.cuda.kernel import Argument, CompiledKernel, Grid
from einweave.backends.cuda.runtime import Properties
from einweave.schedule.arena import aligned
from einweave.schedule.chains import MAX_LINKS, Wires
from einweave.schedule.nest import Nest, nest_of, reach, trips
from einweave.schedule.step import Axis
from einweave.semiring import Arithmetic

GROUPS = 4  # of warps that multiply
DEPTH, ITEM_SCALARS = 16, 64  # a panel's terms, and the real rows of an item
WIDTHS, FLOAT64_WIDTHS = (64, 32, 16), (32, 16)  # an item's real columns
MIN_LONGEST_SUM = DEPTH  # Shorter sums of float32 are not split, and suit the plain kernel.
LANES_IN_ROW = 4  # Neighbouring lanes share a row, and have different terms and columns.
BUFFERS, TURN_BYTES, TABLE_ALIGNMENT = 3, 16, 128
MAX_PADDING_BYTES = 512  # of a large tensor's tile
# In cycles of one multiprocessor. The first three are for its start, each link and each item.
START, LINK, ITEM = 12_000, 600, 120
PANEL, SHORT_TERM = 60, 4  # beside the products. The second is for each of a lane's scalars.
PRODUCTS = 0.65  # the share of the fat kernel's time for as many products
MEMORY_OVERLAP = 0.7

Nests = tuple[Nest, ...]


class LinkRecord(NamedTuple):
    """One link, in the order of fused_tensor_cores.cu's LinkNests and LinkNumbers."""

    nests: Nests
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class FusedTensorCores(CompiledKernel):
    copies: tuple[Copy, ...]  # of the first large tensor and the last
    links: tuple[LinkRecord, ...]
    starts: tuple[int, ...]  # in bytes: of each copy's turns, and of the second buffer
    shared_bytes: int
    gpu: Properties

    @cached_property
    def argument(self) -> Argument:
        links = self.links + self.links[-1:] * (MAX_LINKS - len(self.links))
        groups: list[Nests] = [x[:4] for x in self.copies] + [x.nests for x in links]
        numbers = [n for x in links for n in x.numbers]
        numbers += len(self.links), *(x.in_runs for x in self.copies), *self.starts
        farthest = max(reach(sum(x, ())) for x in groups)
        return Argument([*itertools.chain(*groups)], numbers, reach=farthest)

    def grid(self, arithmetic: Arithmetic, is_aligned: bool) -> Grid:
        variant = Variant.of(
            "fused_tensor_cores",
            HAS_WGMMA=self.gpu.capability == HOPPER,
            IS_FLOAT16=False,
            PARTS=3,
            GROUPS=GROUPS,
            MAX_WIDTH=_widths(arithmetic)[0],
            LINKS=MAX_LINKS,
            RUN=run_length(arithmetic.element_bytes),
        )
        blocks = min(trips(self.copies[0].inner + self.copies[0].outer), self.gpu.multiprocessors)
        return Grid(variant, blocks, WARPGROUP * (GROUPS + 1), self.shared_bytes, 2 + MAX_LINKS)


def _widths(arithmetic: Arithmetic) -> tuple[int, ...]:
    return WIDTHS if is_float32(arithmetic) else FLOAT64_WIDTHS


def best_tile(wires: Wires, config: GpuConfig) -> ChainTile | None:
    """Give the largest tile, if any. It holds all of the small tensors, which never change."""
    if not (config.arithmetic.suits_blas and tensor_core_rate(config.arithmetic, config.gpu)):
        return None
    terms = (
        math.prod(x.extent for x in wires if x.small[i] and not x.large[i + 1])
        for i in range(len(wires[0].small))
    )
    if is_float32(config.arithmetic) and max(terms) < MIN_LONGEST_SUM:
        return None
    counts = {i: x.extent if any(x.small) or not all(x.large) else 1 for i, x in enumerate(wires)}
    return largest_tile(wires, counts, lambda x: _TensorCoreTile(wires, x, config))


class _Items(NamedTuple):
    """How a link is shared among the warpgroups."""

    width: int
    down: int
    across: int
    panels: int
    batch: int
    terms: int
    is_split: bool

    @property
    def total(self) -> int:
        return self.batch * self.down * self.across

    def table_bytes(self, arithmetic: Arithmetic) -> tuple[int, ...]:
        """Give the sizes of its items, rows, terms, columns and small tensor."""
        scalars, size = arithmetic.scalar_ops.width, arithmetic.scalar_ops.scalar.itemsize
        term_bytes = SPLIT_BYTES * self.width if self.is_split else size * (self.width + 4)
        return (
            8 * self.total,
            4 * self.total * ITEM_SCALARS // scalars,
            4 * DEPTH * self.panels,
            4 * self.across * self.width // scalars,
            self.batch * self.across * self.panels * DEPTH * term_bytes,
        )

    def cycles(self, config: GpuConfig) -> float:
        arithmetic, gpu, scalars = config.arithmetic, config.gpu, config.arithmetic.scalar_ops.width
        rate = tensor_core_rate(arithmetic, gpu) / gpu.multiprocessors / gpu.cycles_per_second
        per_term = PRODUCTS * ITEM_SCALARS * self.width / scalars**2 / rate
        if self.is_split:
            summing = self.panels * (PANEL + DEPTH * per_term)
        elif is_float32(arithmetic):
            summing = self.terms * SHORT_TERM * self.width / LANES_IN_ROW
        else:
            summing = aligned(self.terms, DEPTH // 2) * per_term / PRODUCTS
        return LINK + aligned(self.total, GROUPS) * (ITEM + summing)


@functools.lru_cache(maxsize=1024)
def _best_items(rows: int, columns: int, terms: int, batch: int, config: GpuConfig) -> _Items:
    arithmetic, scalars = config.arithmetic, config.arithmetic.scalar_ops.width
    down, panels = -(-rows * scalars // ITEM_SCALARS), -(-terms // DEPTH)
    is_split = is_float32(arithmetic) and terms >= DEPTH
    options = (
        _Items(width, down, -(-columns * scalars // width), panels, batch, terms, is_split)
        for width in _widths(arithmetic)
    )
    return min(options, key=lambda x: x.cycles(config))


class _TensorCoreTile(ChainTile):
    @cached_property
    def items(self) -> list[_Items]:
        return [self._items(link) for link in self.links]

    def _items(self, link: int) -> _Items:
        columns, terms, batch = map(self.size, self.groups(link))
        rows = self.elements(link) // (terms * batch)
        return _best_items(rows, columns, terms, batch, self.config)

    def _sizes(self, buffer_bytes: int, turns: Iterable[int]) -> list[int]:
        """List the bytes of the three buffers, of the copies' turns, and of each link's tables."""
        sizes = [buffer_bytes] * BUFFERS + [TURN_BYTES * aligned(x, 4) for x in turns]
        sizes += (n for x in self.items for n in x.table_bytes(self.config.arithmetic))
        return [aligned(x, TABLE_ALIGNMENT) for x in sizes]

    def fits(self) -> bool:
        elements = [*map(self.elements, range(len(self.links) + 1))]
        turns = (4 * -(-elements[x] // WARPGROUP) for x in (FIRST, LAST))  # at most
        buffer_bytes = max(elements) * self.element_bytes + MAX_PADDING_BYTES
        shared_bytes = self.config.gpu.shared_bytes
        return BUFFERS * buffer_bytes < shared_bytes >= sum(self._sizes(buffer_bytes, turns))

    def seconds(self) -> float:
        gpu, rates = self.config.gpu, plain_rates(self.config.arithmetic, self.config.gpu)
        cycles = sum(x.cycles(self.config) for x in self.items)
        busy = cycles * -(-self.tasks // gpu.multiprocessors) / gpu.cycles_per_second
        memory = rates.seconds(0, int(self.tasks * self.global_traffic()))
        return START / gpu.cycles_per_second + overlapped(busy, memory, MEMORY_OVERLAP)

    @cached_property
    def kernel(self) -> FusedTensorCores:
        pitches = [self._pitches(index) for index in range(len(self.links) + 1)]
        copies = tuple(self._copy(end, pitches[end]) for end in (FIRST, LAST))
        spans = (1 + sum((x.extent - 1) * n for x, n in each.items()) for each in pitches)
        sizes = self._sizes(max(spans) * self.element_bytes, (trips(x.turns) for x in copies))
        starts = itertools.islice(itertools.accumulate(sizes, initial=0), BUFFERS, None)
        turns, links = [next(starts) for _ in copies], []
        for i, items in enumerate(self.items):
            tables = [next(starts) for _ in items.table_bytes(self.config.arithmetic)]
            numbers = items.width, items.down, items.across, items.panels, *tables
            links.append(LinkRecord(self._nests(i, *pitches[i : i + 2]), numbers))
        return FusedTensorCores(
            copies, tuple(links), (*turns, sizes[0]), sum(sizes), self.config.gpu
        )

    def _stride(self, digit: Digit, index: int) -> int:
        return digit.step * self.wires[digit.wire].large[index]

    def _digits(self, wires: Iterable[int], end: int) -> list[Digit]:
        """Order some wires' digits as the first or last tensor has them, and then the rest."""
        digits = (x for i in wires for x in digits_of(i, self.counts[i]))
        return sorted(digits, key=lambda x: abs(self._stride(x, end)) or math.inf)

    def _sides(self, link: int) -> list[list[Digit]]:
        """Give a link's rows, terms, columns and batch."""
        columns, terms, batch = self.groups(link)
        rows = [i for i in self.line + self.across(link) if i not in terms + batch]
        return [self._digits(x, LAST if link else FIRST) for x in (rows, terms, columns, batch)]

    def _pitches(self, index: int) -> dict[Digit, int]:
        banks, is_last = BANKS_BYTES // self.element_bytes, index == len(self.links)
        digits = self._digits(self.line + self.across(index), LAST if is_last else FIRST)

        def pattern(rows: Sequence[Digit], others: Sequence[Digit]) -> list[Digit]:
            return [*beginning(others, LANES_IN_ROW), *beginning(rows, banks // LANES_IN_ROW)]

        patterns = [] if index and not is_last else [beginning(digits, banks)]  # the copy's
        run = self.run if patterns else 1
        if not is_last:
            rows, terms, _, _ = self._sides(index)
            patterns.append(pattern(rows, terms))
        if index:
            rows, _, columns, _ = self._sides(index - 1)
            patterns.append(pattern(rows, columns))
        dense, padded = patterns
        pitches = pitches_for(digits, dense, padded, banks, run)
        padding = sum((x.extent - 1) * n for x, n in pitches.items()) + 1 - self.elements(index)
        is_modest = padding * self.element_bytes <= MAX_PADDING_BYTES
        return pitches if is_modest else pitches_for(digits, dense, (), banks, run)

    def _copy(self, end: int, pitches: dict[Digit, int]) -> Copy:
        axes = (Axis(x.extent, self._stride(x, end), pitch, 0) for x, pitch in pitches.items())
        return self.copy([x.large[end] for x in self.wires], axes, WARPGROUP)

    def _nests(self, link: int, a: dict[Digit, int], c: dict[Digit, int]) -> Nests:
        def axis(x: Digit) -> Axis:
            return Axis(x.extent, a.get(x, 0), x.step * self.wires[x.wire].small[link], c.get(x, 0))

        return tuple(nest_of(map(axis, side)) for side in self._sides(link))
