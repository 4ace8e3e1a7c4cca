"""Factors a step's axes into loop nests, which kernels receive as tables of offsets.

A kernel has levels (lanes or threads, register tile, tasks), and each takes its share of the axes.
Where a share does not divide an axis, the last piece moves back to end where the axis ends. A few
outputs are then computed twice, to the same bits, and no kernel needs code for ragged edges.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from einweave.schedule.arena import aligned
from einweave.schedule.layout import dense_strides
from einweave.schedule.step import Axis, Geometry

TRIPS_PER_REPEAT = 8  # An axis is left whole if cutting it would repeat more than one trip in this.
CACHED_ELEMENTS = 1 << 15  # An operand this small stays in cache whatever the order of loops.
RUN_LENGTHS = 4, 6, 5, 7, 3, 2  # in order of preference
REUSE = 32  # How often to use a cached piece of a large operand before moving on.


class Loop(NamedTuple):
    """Visits `trips` positions of an axis, `step` apart."""

    axis: Axis
    step: int
    trips: int

    @property
    def is_row(self) -> bool:
        return self.axis.a != 0 and self.axis.b == 0

    @property
    def is_column(self) -> bool:
        return self.axis.a == 0 and self.axis.b != 0

    @property
    def overlap(self) -> int:
        """How far the last trip moves back."""
        return self.step * self.trips - self.axis.extent

    def cut(self, piece: int) -> tuple["Loop", "Loop"]:
        """Cut it into a loop within a piece of so many trips, and a loop over the pieces."""
        span = self.step * piece
        within = Loop(self.axis._replace(extent=span), self.step, piece)
        return within, Loop(self.axis, span, -(-self.trips // piece))


Nest = tuple[Loop, ...]  # fastest loop first


def nest_of(axes: Iterable[Axis]) -> Nest:
    return tuple([Loop(axis, 1, axis.extent) for axis in axes])


def trips(nest: Nest) -> int:
    return math.prod([loop.trips for loop in nest])


def reach(nest: Nest) -> int:
    """Return the greatest distance between two of a nest's offsets in any one tensor."""
    in_a = in_b = in_c = 0
    for (extent, a, b, c), step, count in nest:
        last = min((count - 1) * step, extent - step)
        in_a, in_b, in_c = in_a + abs(a) * last, in_b + abs(b) * last, in_c + abs(c) * last
    return max(in_a, in_b, in_c)


def take(
    nest: Nest, room: int, where: Callable[[Loop], bool] = lambda _: True, *, fill: bool = False
) -> tuple[Nest, Nest]:
    """Split off the first loops that fit in `room` trips, the last perhaps in part.

    With `fill`, unused room is as costly as repeated work, as it is for vector lanes.
    """
    taken: list[Loop] = []
    rest: list[Loop] = []
    for loop in nest:
        if room < 2 or not where(loop):
            rest.append(loop)
        elif loop.trips <= room:
            taken.append(loop)
            room //= loop.trips
        else:
            pieces = -(-loop.trips // room)
            piece = room if fill else -(-loop.trips // pieces)
            if fill or pieces * piece <= loop.trips + loop.trips // TRIPS_PER_REPEAT:
                within, loop = loop.cut(piece)
                taken.append(within)
            rest.append(loop)
            room = 1
    return tuple(taken), tuple(rest)


def two_levels(nest: Nest) -> tuple[Nest, Nest]:
    """Cut a nest into an inner and an outer one, whose two tables are far shorter than its own."""
    return take(nest, 2 * math.isqrt(trips(nest)))


def by_locality(nest: Nest) -> Nest:
    """Put first the loops that stay closest in a or in c, so that cache lines are used whole."""
    return tuple(sorted(nest, key=lambda x: x.step * min(abs(x.axis.a) or x.axis.c, x.axis.c)))


def following(tensor: str, nest: Nest) -> Nest:
    """Order loops as one tensor lies, after those that do not move in it."""
    return tuple(sorted(nest, key=lambda loop: loop.step * abs(getattr(loop.axis, tensor))))


def by_reuse(nest: Nest, geometry: Geometry) -> Nest:
    """Order loops by locality, after those that reuse what was just read of a large operand."""
    a_room, b_room = (
        REUSE if size > CACHED_ELEMENTS else 1
        for size in (geometry.a_elements, geometry.b_elements)
    )
    columns, rest = take(by_locality(nest), a_room, lambda loop: loop.is_column)
    rows, rest = take(rest, b_room, lambda loop: loop.is_row)
    return columns + rows + by_locality(rest)


def terms_in_runs(geometry: Geometry, wanted: int) -> Nest:
    """Order the sum to open with a short run of each operand's contiguous axis if that is summed.

    A term must not be visited twice, so the runs are divisors, of the `wanted` length if possible.
    """
    first, rest = [], list(nest_of(geometry.summed))
    for tensor in "ab":
        for i, (axis, step, count) in enumerate(rest):
            if abs(getattr(axis, tensor)) == step == 1:
                run = next((n for n in (wanted, *RUN_LENGTHS) if count % n == 0), count)
                first.append(Loop(axis._replace(extent=run), 1, run))
                rest[i] = Loop(axis, run, count // run)
                break
    if len(first) == 1:  # The run may as well go on.
        rest.sort(key=lambda loop: loop.step == 1)
    return (*first, *rest)


def is_in_runs(run: Nest, rest: Nest, length: int, tensor: str = "a") -> bool:
    """Say whether `run` visits so many neighbours in a tensor, and `rest` moves by whole runs."""
    strides = tuple(loop.step * getattr(loop.axis, tensor) for loop in run)
    moves = (getattr(loop.axis, tensor) * n for loop in rest for n in (loop.step, loop.overlap))
    return (
        trips(run) == length
        and strides == dense_strides(loop.trips for loop in run)
        and not any(loop.overlap for loop in run)
        and not any(move % length for move in moves)
    )


def offsets(nest: Nest, multiple: int = 1) -> NDArray[np.int64]:
    """Tabulate each trip's offsets in rows a, b and c, starting over up to a multiple in length."""
    table = np.zeros((3, 1), np.int64)
    for (extent, *strides), step, count in nest:
        positions = np.minimum(np.arange(count) * step, extent - step)
        table = (np.outer(strides, positions)[:, :, None] + table[:, None, :]).reshape(3, -1)
    count = table.shape[1]
    if count % multiple:
        return table.take(np.arange(aligned(count, multiple)), axis=1, mode="wrap")
    return table
