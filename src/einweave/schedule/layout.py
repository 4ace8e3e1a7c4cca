"""Gives every tensor of a tree a layout, so that no step needs a transpose.

An intermediate keeps its labels in the order in which they will be summed, soonest outermost, with
the output's labels innermost. A step's summed labels are then outermost in both of its operands,
and its result merges their remaining labels in order: neighbouring outputs read neighbouring
inputs. Users' operands are read where they lie, and an intermediate that meets a large one element
by element lies as that does.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from einweave.network import Label
from einweave.schedule.step import Axis, Geometry, Place, Step, When, temporary
from einweave.search import Tree

Strides = tuple[int, ...]

# A step reads all the terms of its sum side by side. At a multiple of this many elements apart they
# would share one set of a cache and evict each other, so a few cache lines are left between them.
CONFLICTING_STRIDE, GAP = 4096, 96
LARGE_ELEMENTS = 1 << 14


class Layout(NamedTuple):
    """Where a tensor lies in a slice of whole blocks. Ragged blocks of our own close up."""

    place: Place
    strides: Mapping[Label, int]
    packed: Sequence[Label] = ()  # the labels that close up, fastest first
    gap_at: int | None = None

    def fastest_first(self) -> list[Label]:
        return sorted(self.strides, key=lambda label: abs(self.strides[label]))

    def strides_for(self, extents: Mapping[Label, int]) -> Mapping[Label, int]:
        return {**self.strides, **_pack(self.packed, extents, self.gap_at)[0]}


def dense_strides(extents: Iterable[int]) -> Strides:
    """Return the strides that pack these extents, given fastest first."""
    strides, stride = [], 1
    for extent in extents:
        strides.append(stride)
        stride *= extent
    return tuple(strides)


def dense(
    order: Sequence[Label], extents: Mapping[Label, int], gap_at: int | None = None
) -> Layout:
    """Lay out a new temporary, with its labels in this order, fastest first."""
    strides, elements = _pack(order, extents, gap_at)
    return Layout(temporary(elements), strides, order, gap_at)


def _pack(
    order: Sequence[Label], extents: Mapping[Label, int], gap_at: int | None
) -> tuple[dict[Label, int], int]:
    strides, elements = {}, 1
    for position, label in enumerate(order):
        elements += GAP * (position == gap_at)
        strides[label] = elements
        elements *= extents[label]
    return strides, elements


def lay_out(
    tree: Tree,
    extents: Mapping[Label, int],
    operands: Sequence[Layout],
    final: Layout,
    innermost: Iterable[Label] = (),
) -> list[Layout]:
    """Lay out every tensor of a tree, for these operands and this last tensor."""
    orders = [operand.fastest_first() for operand in operands]
    rank = inner_to_outer(tree, orders, [*innermost, *final.fastest_first()])
    consumer = {tensor: i for i, step in enumerate(tree.steps, len(operands)) for tensor in step}
    layouts = list(operands)
    for tensor in range(len(operands), len(tree.labels) - 1):
        neighbours = (tree.steps[x - len(operands)] for x in (consumer[tensor], tensor))
        models = [operands[x] for step in neighbours for x in step if x < len(operands)]
        order = _like_an_operand(tree.labels[tensor], models, extents)
        order = order or sorted(tree.labels[tensor], key=rank.__getitem__)
        survivors = set(tree.labels[consumer[tensor]])
        layouts.append(dense(order, extents, _gap_at(order, extents, survivors)))
    return [*layouts, final]


def _like_an_operand(
    labels: Collection[Label], operands: Sequence[Layout], extents: Mapping[Label, int]
) -> list[Label]:
    """Copy the order of a large operand with just these labels, so that neither is transposed."""
    for operand in operands:
        is_alike = len(operand.strides) == len(labels) and all(map(operand.strides.get, labels))
        if is_alike and math.prod(extents[label] for label in labels) >= LARGE_ELEMENTS:
            return operand.fastest_first()
    return []


def _gap_at(order: list[Label], extents: Mapping[Label, int], survivors: set[Label]) -> int | None:
    """Find where a gap would part the terms of the sum that consumes a tensor, if they need one."""
    elements = 1
    for position, label in enumerate(order):
        if label not in survivors and extents[label] > 1:
            return None if elements % CONFLICTING_STRIDE else position
        elements *= extents[label]
    return None


def inner_to_outer(
    tree: Tree, operands: Sequence[list[Label]], first: list[Label]
) -> dict[Label, int]:
    """Rank labels by how late they are summed. Those summed together follow a user's operand."""
    order = dict.fromkeys(first)
    for index in reversed(range(len(tree.steps))):
        for tensor in tree.steps[index]:
            if tensor < len(operands):
                order.update(dict.fromkeys(operands[tensor]))
        order.update(dict.fromkeys(tree.step_labels(index)))
    return {label: rank for rank, label in enumerate(order)}


def step_between(
    consumed: Sequence[Layout],
    made: Layout,
    labels: Collection[Label],
    extents: Mapping[Label, int],
    ragged: Mapping[Label, int],
    when: When,
) -> Step:
    """Return the step that makes a tensor of one or two others, with some blocks cut short."""
    a, b = consumed if len(consumed) == 2 else (consumed[0], None)
    if ragged:
        extents = {label: ragged.get(label, extents[label]) for label in labels}
    in_a, in_b, in_c = (
        (x.strides_for(extents) if ragged else x.strides) if x else {} for x in (a, b, made)
    )
    kept: list[Axis] = []
    summed: list[Axis] = []
    for label in labels:
        axis = Axis(extents[label], in_a.get(label, 0), in_b.get(label, 0), in_c.get(label, 0))
        (kept if label in in_c else summed).append(axis)
    return Step(a.place, b.place if b else None, made.place, Geometry.of(kept, summed), when)
