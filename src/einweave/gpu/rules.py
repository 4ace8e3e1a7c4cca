"""Which kernel runs a step on the GPU, and how its axes are shared among the kernel's levels."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from einweave.gpu.runtime import Properties
from einweave.schedule.kernels import Streaming, Tiled
from einweave.schedule.matrix import LARGEST_BLAS_INTEGER, MatrixProduct, as_matrix_product
from einweave.schedule.nest import (
    Nest,
    by_locality,
    halves,
    nest_of,
    streaming_order,
    take,
    tiled_terms,
    trips,
)
from einweave.schedule.program import Swap
from einweave.schedule.split import Parts, Split, split_for_lanes, split_for_work
from einweave.schedule.step import Buffer, Geometry, Step, Transfer, When
from einweave.search import Rates
from einweave.semiring import WIDEST_LOAD_BYTES, Arithmetic

WARP, THREADS, TILE_THREADS = 32, 256, 16
# What one block does within the time of a launch.
TINY_OUTPUTS, TINY_TERMS, TINY_WORK = 1024, 32, 1 << 13
FAT_TERMS, FAT_SIDE = 16, 48  # From here up, shared memory is repaid.
FAT_SCATTERED_TERMS = 128  # A store that fills no sector takes as long as this many multiply-adds.
BLAS_SIDE, BLAS_WORK = 16, 1 << 22

TOTAL_REGISTERS = 64  # half of a thread's registers at two blocks a multiprocessor
STREAMING_TILE_SIDE = 8
LONGEST_TILED_SIDE = 4096  # bounds the tables; the rest of a side joins the grid
STREAMED_PARTS, TILED_PARTS = Parts(32, 4096), Parts(128, 1 << 16)
SECTOR_BYTES = 32

ACHIEVED = 0.8  # the share of a GPU's peak rates that whole networks reach
SECONDS_PER_STEP = 2e-6  # Most steps are tiny, and share their launch.


class Tiny(NamedTuple):
    outputs: Nest
    terms: Nest


Kernel = Tiny | Streaming | Tiled | MatrixProduct


def rates(arithmetic: Arithmetic, gpu: Properties) -> Rates:
    """Rates from the GPU's properties. Nothing is timed, so that plans repeat."""
    machine = arithmetic.machine
    lanes = 128.0
    if machine.scalar.itemsize == 8:  # Only data-centre GPUs have many float64 units.
        lanes /= 2 if machine.scalar.kind != "f" or gpu.capability in (80, 90, 100) else 32
    instructions = max(1, machine.multiply_add.cost // (2 if arithmetic.suits_blas else 1))
    return Rates(
        ACHIEVED * gpu.multiprocessors * lanes * gpu.cycles_per_second / instructions,
        ACHIEVED * gpu.bytes_per_second / machine.element_bytes,
        SECONDS_PER_STEP,
    )


@dataclass(frozen=True)
class Rules:
    gpu: Properties
    arithmetic: Arithmetic

    @property
    def busy_threads(self) -> int:
        return self.gpu.multiprocessors * 2 * THREADS

    @property
    def totals_in_registers(self) -> int:
        machine = self.arithmetic.machine
        if machine.multiply_add.is_costly:
            return 1
        return max(1, TOTAL_REGISTERS * 4 // (machine.width * max(4, machine.scalar.itemsize)))

    @property
    def run(self) -> int:
        """The elements that the tiled kernel moves in one instruction."""
        return min(4, WIDEST_LOAD_BYTES // self.arithmetic.element_bytes)

    def thread_tile(self, rows: int, columns: int) -> tuple[int, int]:
        """Eight by eight where the registers allow and that wastes less than a quarter."""

        def side(extent: int, room: int) -> int:
            padding = -extent % (8 * TILE_THREADS)
            return 8 if room >= 8 and 4 * padding <= extent else 4

        height = side(rows, self.totals_in_registers // 4)
        return height, side(columns, self.totals_in_registers // height)

    def choose(self, geometry: Geometry) -> Kernel | Split | Swap:
        outputs, terms = geometry.outputs, geometry.terms
        if outputs <= TINY_OUTPUTS and terms <= TINY_TERMS and outputs * terms <= TINY_WORK:
            return Tiny(*map(nest_of, geometry))
        if self.arithmetic.suits_blas and terms >= FAT_TERMS and outputs * terms >= BLAS_WORK:
            product = as_matrix_product(geometry, BLAS_SIDE)
            if product and _is_one_call(geometry):
                return product
        return self._tiled(geometry) if self._is_fat(geometry) else self._streaming(geometry)

    def _is_fat(self, geometry: Geometry) -> bool:
        element_bytes = self.arithmetic.element_bytes
        if self.totals_in_registers < 16 or WIDEST_LOAD_BYTES % element_bytes:
            return False
        if min(geometry.rows, geometry.columns) < FAT_SIDE:
            return False
        writes_sectors = geometry.result_run * element_bytes >= SECTOR_BYTES
        return geometry.terms >= (FAT_TERMS if writes_sectors else FAT_SCATTERED_TERMS)

    def _streaming(self, geometry: Geometry) -> Streaming | Split | Swap:
        if geometry.b_elements > geometry.a_elements:
            return Swap()
        tile = math.prod(min(STREAMING_TILE_SIDE, x) for x in (geometry.rows, geometry.columns))
        busy_outputs = self.busy_threads * max(4, min(tile, self.totals_in_registers))
        if split := split_for_lanes(geometry, WARP) or split_for_work(
            geometry, STREAMED_PARTS, busy_outputs
        ):
            return split
        room = min(self.totals_in_registers, max(1, geometry.outputs // self.busy_threads))
        room = 1 << room.bit_length() - 1
        warp, rest = take(nest_of(geometry.kept), WARP)
        width = min(STREAMING_TILE_SIDE, 1 << room.bit_length() // 2)
        columns, rest = take(rest, width, lambda loop: loop.is_column)
        height = min(STREAMING_TILE_SIDE, room // trips(columns))
        rows, rest = take(by_locality(rest), height, lambda loop: loop.is_row)
        warps, rest = take(streaming_order(rest, geometry), THREADS // trips(warp))
        return Streaming(warp + warps, rows, columns, nest_of(geometry.summed), *halves(rest))

    def _tiled(self, geometry: Geometry) -> Tiled | Split | Swap:
        rest = nest_of(geometry.kept)
        if next(loop for loop in rest if loop.is_row or loop.is_column).is_row:
            return Swap()  # Threads run along columns, so those should be the result's fastest.
        tile = math.prod(self.thread_tile(geometry.rows, geometry.columns))
        if split := split_for_work(geometry, TILED_PARTS, tile * self.busy_threads):
            return split
        # A sector's worth of the result comes first, and then each side follows its operand.
        sector = max(1, SECTOR_BYTES // self.arithmetic.element_bytes)
        first, rest = take(rest, sector, lambda loop: loop.is_column)
        rest = tuple(sorted(rest, key=lambda loop: loop.step * abs(loop.axis.a + loop.axis.b)))
        room = LONGEST_TILED_SIDE // trips(first)
        columns, rest = take(rest, room, lambda loop: loop.is_column)
        rows, rest = take(rest, LONGEST_TILED_SIDE, lambda loop: loop.is_row)
        return Tiled(rows, first + columns, tiled_terms(geometry), *halves(rest))


def _is_one_call(geometry: Geometry) -> bool:
    """cuBLAS takes one batch axis beside the rows and columns."""
    return len(geometry.kept) <= 3 and all(
        min(axis) >= 0 and axis.extent <= LARGEST_BLAS_INTEGER for axis in geometry.kept
    )


def into_stages(
    chosen: Iterable[tuple[Step, Kernel] | Transfer],
) -> Iterator[list[tuple[Step, Kernel]] | Transfer]:
    """Between one transfer or change of level and the next, gather tiny steps into waves."""
    launches: list[tuple[Step, Kernel]] = []
    for item in chosen:
        if isinstance(item, Transfer) or (
            launches and item[0].when.level != launches[0][0].when.level
        ):
            yield from _waves_first(launches)
            launches = []
        if isinstance(item, Transfer):
            yield item
        else:
            launches.append(item)
    yield from _waves_first(launches)


def _waves_first(launches: list[tuple[Step, Kernel]]) -> list[list[tuple[Step, Kernel]]]:
    """The tiny steps that need no larger one, in waves, and then the rest one by one."""
    waves: defaultdict[tuple[float, bool, When], list[tuple[Step, Kernel]]] = defaultdict(list)
    later = []
    ready_after: dict[Buffer, float] = {}
    for step, kernel in launches:
        wave = max(ready_after.get(place.buffer, 0) for place in step.places)
        if isinstance(kernel, Tiny) and wave < math.inf:
            waves[wave, step.b is None, step.when].append((step, kernel))
            ready_after[step.c.buffer] = wave + 1
        else:
            later.append([(step, kernel)])
            ready_after[step.c.buffer] = math.inf
    return [waves[key] for key in sorted(waves)] + later
