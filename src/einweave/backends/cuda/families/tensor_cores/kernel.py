"""The tensor-core kernel's record, and the constants that it is compiled with."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from einweave._support.forks import cached_property
from einweave.backends.cuda.compiler import HOPPER, Variant
from einweave.backends.cuda.families.tensor_cores.buffers import (
    GROUP_ROWS,
    Buffers,
    Tile,
    best_buffers,
    is_float32,
)
from einweave.backends.cuda.kernel import Argument, CompiledKernel, Grid
from einweave.backends.cuda.runtime import Properties
from einweave.schedule.layout import dense_strides
from einweave.schedule.nest import Nest, following, nest_of, reach, trips
from einweave.schedule.step import Axis
from einweave.semiring import WIDEST_LOAD_BYTES, Arithmetic
from einweave.semiring.arithmetic import THREE_TF32

WARPGROUP = 128  # threads
LONG_SUM_PANELS = 8  # With so many, it matters little how a tile is written.
ROUGH_TERMS = 2048  # From here up, 16 bits err less than three TF32 products that truncate.
# Narrow copies pass through the first-level cache, which has what shared memory leaves.
CACHE_BYTES = 64 << 10, 32 << 10


class Traversal(NamedTuple):
    """How a warp goes through a tensor: along the first of its two nests, or else the second."""

    is_along_first: bool
    run: int  # the neighbours that it meets in a row
    alignment: int  # of every run's start and length, in elements

    @staticmethod
    def of(tensor: str, first: Nest, second: Nest, tasks: Nest) -> "Traversal":
        """Go the way that has the longer run, or else the shorter stride."""

        def along(nest: Nest, others: Nest) -> tuple[int, float, Traversal]:
            run, inside, strides = 1, 0, [x.step * getattr(x.axis, tensor) for x in nest]
            while inside < len(nest) and strides[inside] == run and not nest[inside].overlap:
                run, inside = run * nest[inside].trips, inside + 1
            rest = nest[inside:] + others
            moves = [getattr(x.axis, tensor) * math.gcd(x.step, x.overlap) for x in rest]
            return run, -abs(strides[0]), Traversal(nest is first, run, math.gcd(run, *moves))

        return max(along(first, second + tasks), along(second, first + tasks))[-1]

    def length(self, element_bytes: int) -> int:
        """Count the elements that one instruction can move."""
        return math.gcd(self.alignment, WIDEST_LOAD_BYTES // element_bytes)


class Sides(NamedTuple):
    """A step as matrix products of rows by columns, one for each task."""

    patch: Nest  # the first rows, in a's order. A tile has whole patches, and writes them in c's.
    rows: Nest  # the others
    columns: Nest
    terms: Nest
    inner: Nest
    outer: Nest = ()

    @property
    def written(self) -> Nest:
        return following("c", self.patch) + self.rows

    @property
    def piece(self) -> int:
        """The result's fastest rows, if a patch has them and columns come next, or else zero."""
        column = self.columns[0].step * self.columns[0].axis.c
        first = tuple(x for x in self.patch if x.step * x.axis.c < column)
        return column if first and trips(first) == column else 0

    def traversals(self) -> tuple[Traversal, Traversal, Traversal]:
        """Give those of a and b, which begin with their side, and c, which begins with the rows."""
        tasks = self.inner + self.outer
        return (
            Traversal.of("a", self.patch + self.rows, self.terms, tasks),
            Traversal.of("b", self.columns, self.terms, tasks),
            Traversal.of("c", self.written, self.columns, tasks),
        )


@dataclass(frozen=True)
class TensorCores(CompiledKernel):
    """Thread blocks take the tiles of every task in turn."""

    sides: Sides
    tile: Tile
    gpu: Properties
    whole_terms: int = 0  # of a split sum of 16-bit floats, whose parts it writes as float32

    @property
    def widened_terms(self) -> int:
        return self.whole_terms or trips(self.sides.terms)

    @cached_property
    def height(self) -> int:
        """The rows of a tile that are used."""
        patch = trips(self.sides.patch)
        return min(self.tile.rows // patch, trips(self.sides.rows)) * patch

    @cached_property
    def width(self) -> int:
        return min(self.tile.columns, trips(self.sides.columns))

    @property
    def tiles(self) -> int:
        patch, rows, columns, _, inner, outer = self.sides
        down, across = -(-trips(patch + rows) // self.height), -(-trips(columns) // self.width)
        return down * across * trips(inner + outer)

    @property
    def teams(self) -> int:
        """Count the sets of warpgroups that write by themselves. A patch must not span two."""
        return 1 if GROUP_ROWS % trips(self.sides.patch) else self.tile.groups

    @cached_property
    def argument(self) -> Argument:
        """Its parts are in the order of tensor_cores.cu's Plan."""
        patch, rows, columns, terms, inner, outer = sides = self.sides
        in_c_order = following("c", patch)
        strides = dict(zip(in_c_order, dense_strides(x.trips for x in in_c_order), strict=True))
        axes = [Axis(x.trips, strides[x], 0, 0) for x in patch]
        axes.append(Axis(self.height // trips(patch), trips(patch), 0, 0))
        nests = patch + rows, columns, terms, sides.written, nest_of(axes), inner, outer
        return Argument(nests, (self.height, self.width), self.tile.depth, reach(sum(sides, ())))

    def grid(self, arithmetic: Arithmetic, is_aligned: bool) -> Grid:
        tile, size, piece = self.tile, arithmetic.element_bytes, self.sides.piece
        a, b, c = traversals = self.sides.traversals()
        # Along its side, a run must not straddle two tiles.
        a_run, b_run, c_run = (
            math.gcd(x.length(size), count * x.is_along_first) if is_aligned else 1
            for x, count in zip(traversals, (self.height, self.width, self.height), strict=True)
        )
        buffers = self._buffers(arithmetic, min(a_run, b_run) * size < WIDEST_LOAD_BYTES)
        shared_bytes, team = buffers.size_bytes(tile, arithmetic), tile.groups // self.teams
        is_rough = arithmetic.precision == THREE_TF32 and trips(self.sides.terms) >= ROUGH_TERMS
        variant = Variant.of(
            "tensor_cores",
            HAS_WGMMA=self.gpu.capability == HOPPER,
            IS_FLOAT16=arithmetic.dtype.char == "e",
            WRITES_FLOAT32=self.whole_terms > 0,
            PARTS=2 if is_rough else 3,
            GROUPS=tile.groups,
            TEAM_GROUPS=team,
            COLUMNS=tile.columns,
            DEPTH=tile.depth,
            A_ALONG_TERMS=not a.is_along_first,
            A_RUN=a_run,
            B_ALONG_TERMS=not b.is_along_first,
            B_RUN=b_run,
            C_ALONG_ROWS=c.is_along_first,
            C_RUN=c_run,
            OUT_PIECE=(piece or team * GROUP_ROWS) if c.is_along_first else buffers.out_columns,
            OUT_COLUMNS=buffers.out_columns,
            SLOTS=buffers.slots,
            SPLIT_SLOTS=buffers.split_slots,
            SHARED_BYTES=shared_bytes,
        )
        threads = WARPGROUP * (tile.groups + 1 + is_float32(arithmetic))
        return Grid(variant, min(self.tiles, self.gpu.multiprocessors), threads, shared_bytes)

    def _buffers(self, arithmetic: Arithmetic, is_narrow: bool) -> Buffers:
        is_long_sum = trips(self.sides.terms) >= LONG_SUM_PANELS * self.tile.depth
        budgets = (self.gpu.shared_bytes - x for x in (*CACHE_BYTES * is_narrow, 0))
        return next(
            filter(None, (best_buffers(self.tile, arithmetic, x, is_long_sum) for x in budgets))
        )
