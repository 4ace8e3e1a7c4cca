"""Rewrites a step as a matrix product between copies of the tensors that do not lie as one.

The copies are ordinary steps into ordinary temporaries, so the arena counts them.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from einweave.schedule.layout import dense_strides
from einweave.schedule.step import Axis, Geometry, Step, temporary, volume

# The tensors that each group of axes runs through: columns, rows, terms and the batch. A copy has
# them in this order, fastest first, which is the one that matrix kernels read best.
_GROUPS = "bc", "ac", "ab", "abc"


class Rearrangement(NamedTuple):
    """A step's new geometry, and that of each copy that it needs: into a and b, and out of c."""

    product: Geometry
    a: Geometry | None
    b: Geometry | None
    c: Geometry | None

    @property
    def copied_elements(self) -> int:
        return sum(copy.outputs for copy in self[1:] if copy)


def cheapest_rearrangement(
    geometry: Geometry, suits: Callable[[Geometry], object]
) -> Rearrangement | None:
    """The one that copies least, among those whose product `suits`."""
    axes = geometry.kept + geometry.summed
    groups = {name: [axis for axis in axes if _tensors(axis) == name] for name in _GROUPS}
    if sum(map(len, groups.values())) < len(axes):
        return None
    suitable = (each for each in _rearrangements(groups) if suits(each.product))
    return min(suitable, key=lambda each: each.copied_elements, default=None)


def rearranged(step: Step, rearrangement: Rearrangement) -> list[Step]:
    product, *copies = rearrangement
    a, b, c = (
        temporary(copy.outputs) if copy else place
        for copy, place in zip(copies, step.places, strict=True)
    )
    steps = (step.a, None, a), (step.places[1], None, b), (a, b, c), (c, None, step.c)
    geometries = *copies[:2], product, copies[2]
    return [Step(*x, each, step.when) for x, each in zip(steps, geometries, strict=True) if each]


def _tensors(axis: Axis) -> str:
    return "".join(tensor for tensor in "abc" if getattr(axis, tensor))


def _rearrangements(groups: dict[str, list[Axis]]) -> Iterator[Rearrangement]:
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
    return Rearrangement(Geometry.of(kept, summed), *map(copies.get, "abc"))
