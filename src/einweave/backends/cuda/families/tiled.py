"""The family for fat steps, which are bound by arithmetic: tiles in shared memory (tiled.cu)."""

import enum
import math
from dataclasses import dataclass

import numpy as np

from einweave._support.forks import cached_property
from einweave.backends.cuda.compiler import Variant
from einweave.backends.cuda.config import SECTOR_BYTES, GpuConfig, max_totals, run_length
from einweave.backends.cuda.kernel import THREADS, Argument, CompiledKernel, Grid
from einweave.schedule.matrix import cheapest_rearrangement
from einweave.schedule.nest import Nest, nest_of, offsets, take, terms_in_runs, trips, two_levels
from einweave.schedule.selection import Family, Rewrite, Swap
from einweave.schedule.split import Parts, Split, split_for_work
from einweave.schedule.step import Geometry
from einweave.semiring import Arithmetic

FAT_TERMS, FAT_SIDE = 32, 48  # From here up, a step is bound by arithmetic.
FAT_SCATTERED_TERMS = 512  # From here up, it hides even stores that fill no sector.
MIN_FORCED_SIDE, MIN_TOTALS = 8, 16
# The kernel gains a twentieth by reading in runs. So many multiply-adds for each copied element
# repay a copy that allows it, and so many in all repay the copy's launch.
USES_PER_COPY, MIN_COPYING_WORK = 2048, 1 << 30
MAX_SIDE = 4096  # bounds the tables; the rest of a side joins the grid
UNEVEN_SECTORS = 8  # A run that starts amid a sector must be longer, as it wastes two in part.
PARTS = Parts(128, 1 << 16)
SIDE_THREADS, WIDEST_TILE = 16, 128  # A thread block is a square of threads.
PANEL_BYTES = 64  # of each row and column, so that two panels fit in 48 KiB of shared memory
UNROLLED_INSTRUCTIONS = 2048  # A longer loop body falls out of the instruction cache.


class Reading(enum.IntEnum):
    """How neighbouring threads go through an operand, as in tiled.cu."""

    ALONG_TERMS, ALONG_SIDE, IN_RUNS = range(3)


@dataclass(frozen=True)
class Tiled(CompiledKernel):
    """Each task is a matrix product of rows by columns, and each thread block has a tile of one."""

    rows: Nest
    columns: Nest
    terms: Nest
    inner: Nest
    outer: Nest

    @cached_property
    def argument(self) -> Argument:
        nests = self.rows, self.columns, self.terms, self.inner, self.outer
        return Argument(nests, padding=WIDEST_TILE)

    def grid(self, arithmetic: Arithmetic, is_aligned: bool) -> Grid:
        rows, columns = trips(self.rows), trips(self.columns)
        height, width = _thread_tile(rows, columns, arithmetic)
        tiles = -(-rows // (SIDE_THREADS * height)) * -(-columns // (SIDE_THREADS * width))
        tables, run = [*map(offsets, self.argument.nests)], run_length(arithmetic.element_bytes)
        depth = max(8, PANEL_BYTES // max(4, arithmetic.scalar_ops.element_bytes))

        def is_in_runs(tensor: int, side: int) -> bool:
            starts = [x[tensor, :: run if i == side else 1] for i, x in enumerate(tables)]
            runs = np.add.outer(starts[side], np.arange(run)).ravel()
            is_whole = is_aligned and np.array_equal(tables[side][tensor], runs)
            return is_whole and not any((each % run).any() for each in starts)

        def reading(operand: int) -> Reading:
            if is_in_runs(operand, operand):
                return Reading.IN_RUNS
            along_side, along_terms = (abs(tables[i][operand, 1:depth]).min() for i in (operand, 2))
            return Reading.ALONG_TERMS if along_terms < along_side else Reading.ALONG_SIDE

        instructions = height * width * max(1, arithmetic.scalar_ops.multiply_add.cost)
        variant = Variant.of(
            "tiled",
            THREADS=THREADS,
            ROWS=height,
            COLUMNS=width,
            DEPTH=depth,
            UNROLL=min(depth, 1 << (UNROLLED_INSTRUCTIONS // instructions).bit_length() - 1),
            RUN=run,
            A_READING=reading(0),
            B_READING=reading(1),
            WRITES_RUNS=is_in_runs(2, 1),
        )
        return Grid(variant, trips(self.inner + self.outer) * tiles, THREADS)


def choose(geometry: Geometry, config: GpuConfig) -> Tiled | Rewrite | None:
    if not config.has_tiles:
        return None
    arithmetic, work = config.arithmetic, geometry.multiply_adds

    def reads_runs(geometry: Geometry) -> bool:
        run = run_length(arithmetic.element_bytes)
        strides = {(x.a, x.b) for x in geometry.kept if x.extent % run == 0}
        return {(1, 0), (0, 1)} <= strides and is_fat(geometry, arithmetic)

    # A step that cuBLAS could multiply is copied only for cuBLAS.
    may_copy = work >= MIN_COPYING_WORK and not (arithmetic.suits_blas or config.uses_tf32)
    if may_copy and not reads_runs(geometry):
        affordable = min(work / USES_PER_COPY, config.max_copied_elements)
        if copies := cheapest_rearrangement(geometry, reads_runs, affordable):
            return copies
    return _tiled(geometry, config) if is_fat(geometry, arithmetic) else None


def split_for_tiles(geometry: Geometry, config: GpuConfig) -> Split | None:
    """Split a sum that is too long, or whose tiles are too few to fill the GPU."""
    tile = math.prod(_thread_tile(geometry.rows, geometry.columns, config.arithmetic))
    return split_for_work(geometry, PARTS, tile * config.busy_threads)


def _forced(geometry: Geometry, config: GpuConfig) -> Tiled | Rewrite | None:
    is_able = config.is_tunable(geometry) and max_totals(config.arithmetic) >= MIN_TOTALS
    side = min(geometry.rows, geometry.columns, geometry.terms)
    return _tiled(geometry, config) if is_able and side >= MIN_FORCED_SIDE else None


def is_fat(geometry: Geometry, arithmetic: Arithmetic) -> bool:
    if min(geometry.rows, geometry.columns) < FAT_SIDE or max_totals(arithmetic) < MIN_TOTALS:
        return False
    writes_sectors = geometry.result_run * arithmetic.element_bytes >= SECTOR_BYTES
    return geometry.terms >= (FAT_TERMS if writes_sectors else FAT_SCATTERED_TERMS)


def _thread_tile(rows: int, columns: int, arithmetic: Arithmetic) -> tuple[int, int]:
    """Take eight along a side if registers allow and that wastes under a quarter, or else four."""

    def side(extent: int, room: int) -> int:
        return 8 if room >= 8 and 4 * (-extent % WIDEST_TILE) <= extent else 4

    height = side(rows, max_totals(arithmetic) // 4)
    return height, side(columns, max_totals(arithmetic) // height)


def _tiled(geometry: Geometry, config: GpuConfig) -> Tiled | Rewrite:
    rest = nest_of(geometry.kept)
    if next(loop for loop in rest if loop.is_row or loop.is_column).is_row:
        return Swap()  # Threads run along columns, so those should be the result's fastest.
    if split := split_for_tiles(geometry, config):
        return split.evened(geometry)
    # Whole sectors of the result come first, and then each side follows its operand.
    sector = SECTOR_BYTES // config.arithmetic.element_bytes
    is_uneven = geometry.result_run % sector and geometry.terms < FAT_SCATTERED_TERMS
    run = UNEVEN_SECTORS * sector if is_uneven else sector
    first, rest = take(rest, run, lambda loop: loop.is_column)
    rest = tuple(sorted(rest, key=lambda loop: loop.step * abs(loop.axis.a + loop.axis.b)))
    columns, rest = take(rest, MAX_SIDE // trips(first), lambda loop: loop.is_column)
    rows, rest = take(rest, MAX_SIDE, lambda loop: loop.is_row)
    return Tiled(rows, first + columns, terms_in_runs(geometry, 4), *two_levels(rest))


FAMILY = Family(choose, {"tiled": _forced})
