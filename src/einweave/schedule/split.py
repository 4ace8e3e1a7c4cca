"""Split reduction: rewrites one long sum as partial sums and a step that joins them.

Splitting gives a step with few outputs enough parallel work, turns a sum along memory into one
across it, and bounds both rounding error and the length of offset tables. The pieces are ordinary
steps, so kernels know nothing of it, and the order of summation is fixed by the geometry alone.
"""

from typing import NamedTuple

from einweave.schedule.layout import dense_strides
from einweave.schedule.step import ONE, Axis, Geometry, Step, temporary, volume

LONGEST_STREAMED_SUM = 4096  # One float32 accumulator keeps about five digits over this many terms.
LONGEST_TILED_SUM = 1 << 16  # Its table is then at most 1.5 MiB.
SHORTEST_PART = 32  # Shorter parts spend more on writing partial sums than on reading terms.
WORTHWHILE_PARTS = 4


class Split(NamedTuple):
    """Cut the sum after its fastest `length` terms, and keep one side for a later step."""

    length: int
    keep_fastest: bool = False


def split_for_work(geometry: Geometry, busy_outputs: int, parts: tuple[int, int]) -> Split | None:
    """Split a sum that is too long, or that has too few outputs to keep the device busy."""
    terms, (shortest, longest) = geometry.terms, parts
    length = min(max(terms * geometry.outputs // busy_outputs, shortest), longest)
    return Split(length) if terms > longest or terms >= WORTHWHILE_PARTS * length else None


def split_for_streaming(geometry: Geometry, lanes: int, busy_outputs: int) -> Split | None:
    """As `split_for_work`, but first give the lanes neighbouring terms if those are contiguous."""
    contiguous = 1
    for axis in geometry.summed:
        if abs(axis.a) == contiguous:
            contiguous *= axis.extent
    partial_sums = geometry.outputs * lanes
    if 2 * contiguous > lanes and 0 < WORTHWHILE_PARTS * partial_sums <= geometry.a_elements:
        return Split(lanes, keep_fastest=True)
    return split_for_work(geometry, busy_outputs, (SHORTEST_PART, LONGEST_STREAMED_SUM))


def split_sum(step: Step, split: Split) -> list[Step]:
    """The step for whole pieces, one for a ragged last piece if there is one, and the join."""
    kept, summed = step.geometry
    at = next(i for i in range(len(summed)) if volume(summed[: i + 1]) > split.length)
    faster, cut, slower = summed[:at], summed[at], summed[at + 1 :]
    piece = split.length // volume(faster)
    if not split.keep_fastest:
        piece = next((n for n in range(piece, piece // 2, -1) if cut.extent % n == 0), piece)
    pieces, ragged = divmod(cut.extent, piece)
    within, across = cut._replace(extent=piece), Axis(pieces, cut.a * piece, cut.b * piece, 0)
    last = cut._replace(extent=ragged)

    # The ragged piece's partial sums go after the others along the cut axis.
    if split.keep_fastest:
        order, cut_at, extra = [*faster, within, *kept], at, last
        whole_sum, ragged_sum = (across, *slower), slower
    else:
        order, cut_at, extra = [*kept, across, *slower], len(kept), Axis(min(ragged, 1), 0, 0, 0)
        whole_sum, ragged_sum = (*faster, within), (*faster, last)
    extents = [axis.extent + extra.extent * (i == cut_at) for i, axis in enumerate(order)]
    strides = dense_strides(extents)
    reads = [
        Axis(n, stride, 0, axis.c) for n, stride, axis in zip(extents, strides, order, strict=True)
    ]
    writes = [axis._replace(c=stride) for axis, stride in zip(order, strides, strict=True)]
    partial = temporary(volume(reads))

    steps = [Step(step.a, step.b, partial, Geometry.of(writes, whole_sum))]
    if ragged:
        target = partial.moved(order[cut_at].extent * strides[cut_at])
        writes[cut_at] = extra._replace(c=strides[cut_at])
        a, b = step.a.moved(pieces * across.a), step.b.moved(pieces * across.b)
        steps.append(Step(a, b, target, Geometry.of(writes, ragged_sum)))
    join = Geometry.of((x for x in reads if x.c), (x for x in reads if not x.c))
    return [*steps, Step(partial, ONE, step.c, join)]
