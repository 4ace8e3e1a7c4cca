"""Recognises the steps that are matrix products as they lie, and rearranges others into one.

A rearrangement's copies are ordinary steps into ordinary temporaries, so the arena counts them.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from einweave.schedule.layout import dense_strides
from einweave.schedule.program import Assignment
from einweave.schedule.selection import Rewrite, Swap
from einweave.schedule.step import Axis, Geometry, Step, temporary, volume
from einweave.semiring import Arithmetic

MAX_BLAS_INTEGER = 2**31 - 1
# The tensors that each group of axes runs through: columns, rows, terms and the batch. A copy has
# them in this order, fastest first, which is the one that matrix kernels read best.
_GROUPS = "bc", "ac", "ab", "abc"


@dataclass(frozen=True)
class MatrixProduct:
    """c[row, column] = sum of a[row, term] * b[term, column], with each row of c contiguous."""

    row: Axis
    column: Axis
    term: Axis
    batch: tuple[Axis, ...]

    @classmethod
    def of(cls, geometry: Geometry, min_side: int) -> Self | Swap | None:
        """Recognise a step whose strides suit BLAS, with at least so many rows and columns."""
        if product := cls._as_it_lies(geometry, min_side):
            return product
        return Swap() if cls._as_it_lies(geometry.swapped(), min_side) else None

    @classmethod
    def _as_it_lies(cls, geometry: Geometry, min_side: int) -> Self | None:
        rows = [axis for axis in geometry.kept if axis.a and not axis.b]
        if not rows or len(geometry.summed) != 1 or geometry.kept[0].a or geometry.kept[0].c != 1:
            return None
        row, column, term = max(rows), geometry.kept[0], geometry.summed[0]
        if not (
            min(row.extent, column.extent) >= min_side
            and _is_matrix((row.extent, row.a), (term.extent, term.a))
            and _is_matrix((term.extent, term.b), (column.extent, column.b))
            and _is_matrix((row.extent, row.c), (column.extent, column.c))
        ):
            return None
        return cls(row, column, term, tuple(x for x in geometry.kept[1:] if x is not row))


def _is_matrix(*sides: tuple[int, int]) -> bool:
    (length, unit), (count, leading) = sorted(sides, key=lambda side: side[1])
    return unit == 1 and leading >= length and max(leading, count) <= MAX_BLAS_INTEGER


@dataclass(frozen=True)
class Rearrangement(Rewrite):
    """Makes a step a matrix product, between copies of the tensors that do not lie as one."""

    product: Geometry
    copies: tuple[Geometry | None, ...]  # into a, into b and out of c, where they are needed

    @property
    def copied_elements(self) -> int:
        return sum(copy.outputs for copy in self.copies if copy)

    def apply(self, step: Step, arithmetic: Arithmetic) -> list[Assignment[Step]]:
        a, b, c = (
            temporary(copy.outputs) if copy else place
            for copy, place in zip(self.copies, step.places, strict=True)
        )
        places = (step.a, None, a), (step.places[1], None, b), (a, b, c), (c, None, step.c)
        steps = zip(places, (*self.copies[:2], self.product, self.copies[2]), strict=True)
        return [Assignment(Step(*at, x, step.when), arithmetic) for at, x in steps if x]


def cheapest_rearrangement(
    geometry: Geometry, suits: Callable[[Geometry], object], max_elements: float = math.inf
) -> Rearrangement | None:
    """Find the one that copies least among those whose product `suits`, within `max_elements`."""
    suitable = suitable_rearrangements(geometry, suits, max_elements)
    return min(suitable, key=lambda x: x.copied_elements, default=None)


def suitable_rearrangements(
    geometry: Geometry, suits: Callable[[Geometry], object], max_elements: float
) -> Iterator[Rearrangement]:
    affordable = (x for x in rearrangements(geometry) if x.copied_elements <= max_elements)
    return (x for x in affordable if suits(x.product))


def _tensors(axis: Axis) -> str:
    return "".join(tensor for tensor in "abc" if getattr(axis, tensor))


def rearrangements(geometry: Geometry) -> Iterator[Rearrangement]:
    """Yield one for each choice of tensors to copy, unless some axis runs through only one."""
    everything = geometry.kept + geometry.summed
    groups = {name: [axis for axis in everything if _tensors(axis) == name] for name in _GROUPS}
    if sum(map(len, groups.values())) < len(everything):
        return
    elements = {t: volume(x for name in groups if t in name for x in groups[name]) for t in "abc"}
    for count in (1, 2, 3):
        for copied in itertools.combinations("abc", count):
            # A group keeps the order that it has in a tensor that stays, or else in the largest.
            leaders = sorted("abc", key=lambda t: (t in copied, -elements[t]))
            ordered = [
                _in_order_of(next(t for t in leaders if t in name), axes)
                for name, axes in groups.items()
            ]
            yield _with_copies(ordered, copied)


def _in_order_of(tensor: str, axes: Sequence[Axis]) -> list[Axis]:
    return sorted(axes, key=lambda axis: abs(getattr(axis, tensor)))


def _with_copies(groups: list[list[Axis]], copied: Sequence[str]) -> Rearrangement:
    new = dict(enumerate(axis for group in groups for axis in group))
    copies: dict[str, Geometry] = {}
    for tensor in copied:
        old = {i: getattr(axis, tensor) for i, axis in new.items() if getattr(axis, tensor)}
        moves = []
        for i, stride in zip(old, dense_strides(new[i].extent for i in old), strict=True):
            new[i] = new[i]._replace(**{tensor: stride})
            source, target = (stride, old[i]) if tensor == "c" else (old[i], stride)
            moves.append(Axis(new[i].extent, source, 0, target))
        copies[tensor] = Geometry.of(moves, ())
    kept, summed = [x for x in new.values() if x.c], [x for x in new.values() if not x.c]
    return Rearrangement(Geometry.of(kept, summed), tuple(map(copies.get, "abc")))
