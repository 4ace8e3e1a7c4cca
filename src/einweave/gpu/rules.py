"""Which kernel runs a step on the GPU, and how its axes are shared among the kernel's levels."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from einweave.gpu.block_cost import SECTOR_BYTES, Hardware
from einweave.gpu.blocking import best_blocking
from einweave.gpu.runtime import Properties
from einweave.gpu.staging import WARP, Staged, run_length
from einweave.gpu.thread_tiles import likely_shapes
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
from einweave.schedule.program import Rewriting, Swap
from einweave.schedule.rearrange import Rearrangement, cheapest_rearrangement
from einweave.schedule.split import (
    WORTHWHILE_PARTS,
    Parts,
    Split,
    evened,
    split_for_lanes,
    split_for_work,
)
from einweave.schedule.step import WORK_PER_OUTPUT, Buffer, Geometry, Step, Transfer, When
from einweave.search import Rates
from einweave.semiring import WIDEST_LOAD_BYTES, Arithmetic

THREADS, TILE_THREADS = 256, 16
# What one block does within the time of a launch.
TINY_OUTPUTS, TINY_TERMS, TINY_WORK = 1024, 32, 1 << 13
FEW_ELEMENTS = 1 << 17  # These are read in any order within the time of a launch.
LARGE_WORK = 1 << 24  # Below this, a better kernel saves less than the time of a launch.
FAT_TERMS, FAT_SIDE = 32, 48  # From here up, a step is bound by arithmetic.
FAT_SCATTERED_TERMS = 512  # From here up, it hides even stores that fill no sector.
BLAS_SIDE_BYTES, BLAS_WORK = 384, 1 << 22  # cuBLAS wastes much of its tiles on shorter sides.
# The multiply-adds for each copied element that repay a copy. cuBLAS gains least on our kernels in
# float32, and our own kernel gains a twentieth by reading in runs.
COPY_FOR_FLOAT32_BLAS, COPY_FOR_BLAS, COPY_FOR_RUNS = 512, 128, 2048
COPYING_WORK = 1 << 30  # and those that repay its launch

TOTAL_REGISTERS = 64  # half of a thread's registers at two blocks a multiprocessor
STREAMING_TILE_SIDE = 8
LONGEST_TILED_SIDE = 4096  # bounds the tables; the rest of a side joins the grid
UNEVEN_SECTORS = 8  # A run that starts amid a sector must be longer, as it wastes two in part.
STREAMED_PARTS, STAGED_PARTS, TILED_PARTS = Parts(32, 4096), Parts(64, 4096), Parts(128, 1 << 16)
READS_PER_PARTIAL_SUM = 32  # so that writing and joining a large step's partial sums costs little

ACHIEVED = 0.8  # the share of a GPU's peak rates that whole networks reach
SECONDS_PER_STEP = 2e-6  # Most steps are tiny, and share their launch.


class Tiny(NamedTuple):
    outputs: Nest
    terms: Nest


OwnKernel = Tiny | Streaming | Staged | Tiled
Kernel = OwnKernel | MatrixProduct


def rates(arithmetic: Arithmetic, gpu: Properties) -> Rates:
    """Rates from the GPU's properties. Nothing is timed, so that plans repeat."""
    machine = arithmetic.machine
    lanes = 128.0
    if machine.scalar.itemsize == 8:  # Only data-centre GPUs have many float64 units.
        lanes /= 2 if machine.scalar.kind != "f" or gpu.capability in (80, 90, 100) else 32
    return Rates(
        ACHIEVED * gpu.multiprocessors * lanes * gpu.cycles_per_second / _instructions(arithmetic),
        ACHIEVED * gpu.bytes_per_second / machine.element_bytes,
        SECONDS_PER_STEP,
    )


def _instructions(arithmetic: Arithmetic) -> int:
    """For one multiply-add. Ordinary products and sums are fused."""
    return max(1, arithmetic.machine.multiply_add.cost // (2 if arithmetic.suits_blas else 1))


@dataclass(frozen=True)
class Rules:
    gpu: Properties
    arithmetic: Arithmetic
    workspace_bytes: float = math.inf  # for the copies of one step's tensors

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
        return run_length(self.arithmetic.element_bytes)

    @property
    def hardware(self) -> Hardware:
        return Hardware(
            self.gpu.multiprocessors,
            self.arithmetic.element_bytes,
            _instructions(self.arithmetic),
            self.totals_in_registers,
        )

    def thread_tile(self, rows: int, columns: int) -> tuple[int, int]:
        """Eight by eight where the registers allow and that wastes less than a quarter."""

        def side(extent: int, room: int) -> int:
            padding = -extent % (8 * TILE_THREADS)
            return 8 if room >= 8 and 4 * padding <= extent else 4

        height = side(rows, self.totals_in_registers // 4)
        return height, side(columns, self.totals_in_registers // height)

    def choose(self, geometry: Geometry) -> Kernel | Rewriting:
        choice = self._choose(geometry)
        return evened(choice, geometry) if isinstance(choice, Split) else choice

    def _choose(self, geometry: Geometry) -> Kernel | Rewriting:
        outputs, terms = geometry.outputs, geometry.terms
        if outputs <= TINY_OUTPUTS and terms <= TINY_TERMS and outputs * terms <= TINY_WORK:
            return Tiny(*map(nest_of, geometry))
        if product := self._blas_product(geometry):
            return product
        if self.totals_in_registers == 1 or WIDEST_LOAD_BYTES % self.arithmetic.element_bytes:
            return self._streaming(geometry)
        if rearrangement := self._rearrangement(geometry):
            return rearrangement
        if self._is_fat(geometry):
            return self._tiled(geometry)
        read = geometry.a_elements + geometry.b_elements
        if outputs * terms and geometry.work + WORK_PER_OUTPUT * read >= LARGE_WORK:
            return self._staged(geometry)
        return self._streaming(geometry)

    def _blas_product(self, geometry: Geometry) -> MatrixProduct | Swap | None:
        side, outputs = BLAS_SIDE_BYTES // self.arithmetic.element_bytes, geometry.outputs
        if not self.arithmetic.suits_blas or geometry.terms < side:
            return None
        if outputs * geometry.terms < BLAS_WORK or not _is_one_call(geometry):
            return None
        # cuBLAS splits a long sum well only if there is no batch.
        if len(geometry.kept) > 2 and self._split_for_tiles(geometry):
            return None
        return as_matrix_product(geometry, side)

    def _rearrangement(self, geometry: Geometry) -> Rearrangement | None:
        """Copies into a better layout, if the step repays them and there is room for them."""
        work, arithmetic = geometry.outputs * geometry.terms, self.arithmetic
        suits: Callable[[Geometry], object]
        if arithmetic.suits_blas:
            suits = self._blas_product
            price = COPY_FOR_FLOAT32_BLAS if arithmetic.dtype.char == "f" else COPY_FOR_BLAS
        else:
            suits, price = self._reads_runs, COPY_FOR_RUNS
        if work < COPYING_WORK or suits(geometry):
            return None
        room = min(work / price, self.workspace_bytes / arithmetic.element_bytes)
        best = cheapest_rearrangement(geometry, suits)
        return best if best and best.copied_elements <= room else None

    def _reads_runs(self, geometry: Geometry) -> bool:
        """Whether the tiled kernel can read both operands along their sides, in whole runs."""
        strides = {(x.a, x.b) for x in geometry.kept if x.extent % self.run == 0}
        return {(1, 0), (0, 1)} <= strides and self._is_fat(geometry)

    def _is_fat(self, geometry: Geometry) -> bool:
        if self.totals_in_registers < 16 or min(geometry.rows, geometry.columns) < FAT_SIDE:
            return False
        writes_sectors = geometry.result_run * self.arithmetic.element_bytes >= SECTOR_BYTES
        return geometry.terms >= (FAT_TERMS if writes_sectors else FAT_SCATTERED_TERMS)

    def _streaming(self, geometry: Geometry) -> Streaming | Split | Swap:
        if geometry.b_elements > geometry.a_elements:
            return Swap()
        tile = math.prod(min(STREAMING_TILE_SIDE, x) for x in (geometry.rows, geometry.columns))
        busy_outputs = self.busy_threads * max(4, min(tile, self.totals_in_registers))
        if geometry.a_elements > FEW_ELEMENTS and (split := split_for_lanes(geometry, WARP)):
            return split
        if split := split_for_work(geometry, STREAMED_PARTS, busy_outputs):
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

    def _staged(self, geometry: Geometry) -> Staged | Split | Swap:
        if geometry.b_elements > geometry.a_elements:
            return Swap()
        tile = math.prod(likely_shapes(geometry, self.totals_in_registers)[0])
        # The threads of a block take neighbouring terms, if it would have too few outputs for them.
        lanes = self.hardware.threads(tile) * tile // geometry.outputs
        if lanes >= WORTHWHILE_PARTS and geometry.terms > STAGED_PARTS.longest:
            return Split(1 << lanes.bit_length() - 1, keep_fastest=True)
        cheap_sums = geometry.a_elements // READS_PER_PARTIAL_SUM
        if WARP * geometry.outputs <= cheap_sums and (split := split_for_lanes(geometry, WARP)):
            return split
        busy_outputs = min(2 * self.busy_threads * tile, max(cheap_sums, 8 * self.busy_threads))
        split = split_for_work(geometry, STAGED_PARTS, busy_outputs)
        return split or best_blocking(geometry, self.hardware)

    def _split_for_tiles(self, geometry: Geometry) -> Split | None:
        tile = math.prod(self.thread_tile(geometry.rows, geometry.columns))
        return split_for_work(geometry, TILED_PARTS, tile * self.busy_threads)

    def _tiled(self, geometry: Geometry) -> Tiled | Split | Swap:
        rest = nest_of(geometry.kept)
        if next(loop for loop in rest if loop.is_row or loop.is_column).is_row:
            return Swap()  # Threads run along columns, so those should be the result's fastest.
        if split := self._split_for_tiles(geometry):
            return split
        # Whole sectors of the result come first, and then each side follows its operand.
        sector = SECTOR_BYTES // self.arithmetic.element_bytes
        is_uneven = geometry.result_run % sector and geometry.terms < FAT_SCATTERED_TERMS
        run = UNEVEN_SECTORS * sector if is_uneven else sector
        first, rest = take(rest, run, lambda loop: loop.is_column)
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
