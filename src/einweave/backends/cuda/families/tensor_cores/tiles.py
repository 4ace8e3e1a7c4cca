"""Chooses the tensor-core kernel's tile, and the order of a step's axes, by the model of its time.

Where a and c have different fastest rows, a tile is made of *patches* with some of each, so that
both are moved in runs.
"""

import functools
import itertools
from collections.abc import Iterator

from einweave.backends.cuda.compiler import HOPPER
from einweave.backends.cuda.config import GpuConfig
from einweave.backends.cuda.families.tensor_cores.buffers import (
    GROUP_ROWS,
    LINE_BYTES,
    Tile,
    best_buffers,
)
from einweave.backends.cuda.families.tensor_cores.cost import seconds
from einweave.backends.cuda.families.tensor_cores.kernel import Sides, TensorCores
from einweave.schedule.arena import aligned
from einweave.schedule.nest import (
    Loop,
    Nest,
    by_locality,
    by_reuse,
    following,
    nest_of,
    take,
    terms_in_runs,
    trips,
    two_levels,
)
from einweave.schedule.step import Axis, Geometry
from einweave.semiring import WIDEST_LOAD_BYTES

WIDTHS = 16, 32, 48, 64, 96, 128  # in real columns, for each of which mma.cuh has an instruction
# The widest tile whose sums the registers of one to four warpgroups hold. Before Hopper,
# one warpgroup cannot lend registers to another.
MAX_WIDTHS, MAX_HALF_WIDTHS, MAX_OLDER_WIDTHS = (128, 128, 64, 48), (128, 128, 128, 96), (64, 64)
LOADS_AS_COLUMNS = 24  # A tile's rows take as long to load as so many columns take to multiply.
MAX_SIDE = 8192  # bounds the tables; the rest of a side joins the tasks
LONG_RUN_BYTES, MAX_WASTE = 256, 1.25  # of a patch's runs, and of repeated rows


@functools.lru_cache(maxsize=1024)
def best_kernel(geometry: Geometry, config: GpuConfig) -> tuple[float, TensorCores]:
    """Give the kernel that is predicted to be quickest, after its seconds."""
    tiles = list(_tiles(geometry, config))
    options = []
    for sides in _sides(geometry, config.arithmetic.element_bytes, tiles[-1].rows):
        traversals = sides.traversals()
        kernels = (TensorCores(sides, x, config.gpu) for x in tiles if x.rows >= trips(sides.patch))
        options += [(seconds(geometry, x, traversals, config.arithmetic), x) for x in kernels]
    least, best = min(options, key=lambda option: option[0])
    sides = best.sides
    rows, others = take(sides.rows, MAX_SIDE // trips(sides.patch))
    inner, outer = two_levels(by_reuse(sides.inner + others, geometry))
    return least, TensorCores(
        sides._replace(rows=rows, inner=inner, outer=outer), best.tile, best.gpu
    )


def _tiles(geometry: Geometry, config: GpuConfig) -> Iterator[Tile]:
    """Yield for each number of warpgroups the tile that covers the columns best."""
    arithmetic, gpu, scalars = config.arithmetic, config.gpu, config.arithmetic.scalar_ops.width
    depth = LINE_BYTES // arithmetic.element_bytes
    depth //= 2 if arithmetic.is_half and geometry.terms <= depth // 2 else 1
    widest = MAX_HALF_WIDTHS if arithmetic.is_half else MAX_WIDTHS

    def price(tile: Tile) -> int:
        return -(-geometry.columns // tile.columns) * (scalars * tile.columns + LOADS_AS_COLUMNS)

    for groups, most in enumerate(widest if gpu.capability == HOPPER else MAX_OLDER_WIDTHS, 1):
        tiles = [Tile(groups * GROUP_ROWS, x // scalars, depth) for x in WIDTHS if x <= most]
        tiles.sort(key=price)
        fitting = (x for x in tiles if best_buffers(x, arithmetic, gpu.shared_bytes))
        yield from itertools.islice(fitting, 1)
        if groups * GROUP_ROWS >= geometry.rows:
            return


def _sides(geometry: Geometry, element_bytes: int, max_patch: int) -> Iterator[Sides]:
    """Yield likely orders of the rows and the columns."""
    kept = nest_of(geometry.kept)
    terms = terms_in_runs(geometry, max(4, WIDEST_LOAD_BYTES // element_bytes))
    terms = terms or nest_of([Axis(1, 0, 0, 0)])  # The last part of a split may have one term.
    columns, rest = take(tuple(x for x in kept if not x.is_row), MAX_SIDE, lambda x: x.is_column)
    patches = _patches(tuple(x for x in kept if x.is_row), element_bytes)
    for patch, rows in dict.fromkeys(x for x in patches if trips(x[0]) <= max_patch):
        # Where the result's lines end before the columns begin, only b minds their order.
        orders = [columns] * (columns[0].axis.c * element_bytes < LINE_BYTES)
        for order in dict.fromkeys([*orders, following("b", columns)]):
            yield Sides(patch, rows, order, terms, rest)


def _patches(rows: Nest, element_bytes: int) -> Iterator[tuple[Nest, Nest]]:
    """Yield likely patches, each with the rows that follow it."""
    longest = LONG_RUN_BYTES // element_bytes
    yield from (((), following(tensor, rows)) for tensor in "ac")
    if rows[0].axis.c == 1 and rows[0].trips * element_bytes < LINE_BYTES:
        yield rows[:1], rows[1:]  # Its run of the result may go on along the columns.
    for first, others in _beginnings(rows, "a", longest):
        for second, rest in _beginnings(others, "c", longest):
            if (patch := first + second) != following("c", patch):
                yield patch, by_locality(rest)


def _beginnings(nest: Nest, tensor: str, longest: int) -> Iterator[tuple[Nest, Nest]]:
    """Yield a tensor's first loops, or part of them, and the rest, as far as runs are short."""
    ordered = following(tensor, nest)
    for i, loop in enumerate(ordered):
        if (stride := loop.step * abs(getattr(loop.axis, tensor))) >= longest:
            return
        for piece in _pieces(loop, longest // stride):
            within, across = loop.cut(piece)
            yield (*ordered[:i], within), (across, *ordered[i + 1 :])
        if loop.trips * stride < 2 * longest:
            yield ordered[: i + 1], ordered[i + 1 :]


def _pieces(loop: Loop, most: int) -> Iterator[int]:
    for piece in range(2, min(most + 1, loop.trips), 2):
        is_round = piece.bit_count() == 1 or (piece % 4 == 0 and loop.trips % piece == 0)
        if is_round and aligned(loop.trips, piece) <= MAX_WASTE * loop.trips:
            yield piece
