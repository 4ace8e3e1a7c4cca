"""Split reduction: rewrites one long sum as partial sums and a step that joins them.

Splitting gives a step with few outputs enough parallel work, turns a sum along memory into one
across it, and bounds both rounding error and the length of offset tables. The pieces are ordinary
steps, so kernels know nothing of it, and the order of summation is fixed by the geometry alone.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from einweave.schedule.layout import dense_strides
from einweave.schedule.program import Assignment
from einweave.schedule.selection import Rewrite
from einweave.schedule.step import Axis, Geometry, Step, temporary, volume
from einweave.semiring import Arithmetic

WORTHWHILE_PARTS = 4
ALIGNED_TERMS = 8  # Parts that start at multiples of this can be read in vectors.

Axes = tuple[Axis, ...]


@dataclass(frozen=True)
class Split(Rewrite):
    """Cuts the sum after its fastest `length` terms, and keeps one side for a later step."""

    length: int
    keep_fastest: bool = False

    def evened(self, geometry: Geometry) -> "Split":
        """Shorten the parts somewhat if that leaves no ragged one, which saves a step."""
        faster, cut, _ = _around(geometry.summed, self.length)
        piece = self.length // volume(faster)
        divisors = [n for n in range(piece, piece // 2, -1) if cut.extent % n == 0]
        piece = max(divisors, key=lambda n: math.gcd(n, ALIGNED_TERMS), default=piece)
        return Split(piece * volume(faster), self.keep_fastest)

    def geometry(self, whole: Geometry) -> Geometry:
        """Give that of the step for the whole pieces."""
        nowhere = temporary(0)
        return self._steps(Step(nowhere, nowhere, nowhere, whole))[0].geometry

    def apply(self, step: Step, arithmetic: Arithmetic) -> list[Assignment[Step]]:
        return [Assignment(x._replace(when=step.when), arithmetic) for x in self._steps(step)]

    def _steps(self, step: Step) -> list[Step]:
        """Return a step for the whole pieces, one for any ragged last piece, and their join."""
        kept, summed = step.geometry
        faster, cut, slower = _around(summed, self.length)
        piece = self.length // volume(faster)
        pieces, ragged = divmod(cut.extent, piece)
        within, across = cut._replace(extent=piece), Axis(pieces, cut.a * piece, cut.b * piece, 0)
        last = cut._replace(extent=ragged)

        # The ragged piece's partial sums go after the others along the cut axis.
        if self.keep_fastest:
            order = sorted([*faster, within, *kept], key=lambda axis: abs(axis.a) or math.inf)
            cut_at, extra = next(i for i, axis in enumerate(order) if axis is within), last
            whole_sum, ragged_sum = (across, *slower), slower
        else:
            order = [*kept, across, *slower]
            cut_at, extra = len(kept), Axis(min(ragged, 1), 0, 0, 0)
            whole_sum, ragged_sum = (*faster, within), (*faster, last)
        extents = [axis.extent + extra.extent * (i == cut_at) for i, axis in enumerate(order)]
        strides = dense_strides(extents)
        reads = [Axis(extents[i], strides[i], 0, axis.c) for i, axis in enumerate(order)]
        writes = [axis._replace(c=stride) for axis, stride in zip(order, strides, strict=True)]
        partial = temporary(volume(reads))

        steps = [Step(step.a, step.b, partial, Geometry.of(writes, whole_sum))]
        if ragged:
            target = partial.moved(order[cut_at].extent * strides[cut_at])
            writes[cut_at] = extra._replace(c=strides[cut_at])
            a, b = step.a.moved(pieces * across.a), step.b and step.b.moved(pieces * across.b)
            steps.append(Step(a, b, target, Geometry.of(writes, ragged_sum)))
        join = Geometry.of((x for x in reads if x.c), (x for x in reads if not x.c))
        steps.append(Step(partial, None, step.c, join))
        return steps


class Parts(NamedTuple):
    """How many terms a kernel should add up at a time."""

    shortest: int  # Shorter parts spend more on writing partial sums than on adding terms.
    longest: int  # Longer ones lose accuracy, or outgrow a cache or a table.


def split_for_work(geometry: Geometry, parts: Parts, busy_outputs: int) -> Split | None:
    """Split a sum that is too long, or that has too few outputs to keep the device busy."""
    terms = geometry.terms
    # The partial sums of a fat step must not outgrow its operands.
    longest = max(parts.longest, 2 * WORTHWHILE_PARTS * min(geometry.rows, geometry.columns))
    length = min(max(terms * geometry.outputs // busy_outputs, parts.shortest), longest)
    length = 1 << length.bit_length() - 1  # so that every part is as aligned as the first
    return Split(length) if terms > longest or terms >= WORTHWHILE_PARTS * length else None


def split_for_lanes(geometry: Geometry, lanes: int) -> Split | None:
    """Give the lanes neighbouring elements of a, where some of those are terms of one sum."""
    contiguous = terms = 1
    for axis in sorted(geometry.kept + geometry.summed, key=lambda axis: abs(axis.a)):
        if abs(axis.a) == contiguous:
            share = min(axis.extent, lanes // contiguous)
            contiguous, terms = contiguous * share, terms * (1 if axis.c else share)
    is_cheap = WORTHWHILE_PARTS * geometry.outputs * terms <= geometry.a_elements
    if terms > 1 and 2 * contiguous > lanes and is_cheap:
        return Split(terms, keep_fastest=True)
    return None


def _around(summed: Axes, length: int) -> tuple[Axes, Axis, Axes]:
    """Return the axis that is cut after so many terms, between the faster and slower axes."""
    at = next(i for i in range(len(summed)) if volume(summed[: i + 1]) > length)
    return summed[:at], summed[at], summed[at + 1 :]
