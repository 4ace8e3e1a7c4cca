"""Gives every tensor of a tree a layout, so that no step needs a transpose.

An intermediate keeps its labels in the order in which they will be summed, soonest outermost, with
the output's labels innermost. A step's summed labels are then outermost in both of its operands,
and its result merges their remaining labels in order: neighbouring outputs read neighbouring
inputs. Users' operands are read where they lie.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from einweave.network import Label, Network
from einweave.schedule.step import (
    FIRST_OPERAND_SLOT,
    RESULT,
    Axis,
    Buffer,
    Geometry,
    Place,
    Step,
    temporary,
)
from einweave.search import Tree

Strides = tuple[int, ...]

# A step reads all the terms of its sum side by side. At a multiple of this many elements apart they
# would share one set of a cache and evict each other, so a few cache lines are left between them.
CONFLICTING_STRIDE, GAP = 4096, 96


class _Tensor(NamedTuple):
    place: Place
    strides: Mapping[Label, int]

    def fastest_first(self) -> list[Label]:
        return sorted(self.strides, key=lambda label: abs(self.strides[label]))


def dense_strides(extents: Iterable[int]) -> Strides:
    """The strides that pack these extents, given fastest first."""
    strides, stride = [], 1
    for extent in extents:
        strides.append(stride)
        stride *= extent
    return tuple(strides)


def lay_out(tree: Tree, operands: Sequence[Strides], result: Strides) -> list[Step]:
    """The steps of a tree, for operands and a dense result with these strides in elements."""
    network = tree.network
    outputs = network.elements(network.output)
    if 0 in network.sizes.values():
        return [_fill_with_zero(outputs)] if outputs else []
    tensors = [
        _Tensor(Place(Buffer(slot)), _by_label(labels, strides))
        for slot, (labels, strides) in enumerate(
            zip(network.inputs, operands, strict=True), FIRST_OPERAND_SLOT
        )
    ]
    final = _Tensor(RESULT, _by_label(network.output, result))
    rank = _inner_to_outer(tree, tensors, final)
    consumer = {tensor: i for i, step in enumerate(tree.steps, len(operands)) for tensor in step}
    for tensor in range(len(operands), len(tree.labels) - 1):
        order = sorted(tree.labels[tensor], key=rank.__getitem__)
        tensors.append(_intermediate(network, order, set(tree.labels[consumer[tensor]])))
    tensors.append(final)
    steps = [
        _step(network, [tensors[i] for i in consumed], made)
        for consumed, made in zip(tree.steps, tensors[len(operands) :], strict=True)
    ]
    if network.elements(final.strides) < outputs:  # The last step writes only a diagonal.
        steps.insert(-1, _fill_with_zero(outputs))
    return steps


def _intermediate(network: Network, order: Sequence[Label], survivors: set[Label]) -> _Tensor:
    """A temporary that is dense, but for a gap between the terms of the sum that consumes it."""
    strides, elements = {}, 1
    first_summed = next((i for i, label in enumerate(order) if label not in survivors), None)
    for position, label in enumerate(order):
        if position == first_summed and elements % CONFLICTING_STRIDE == 0:
            elements += GAP
        strides[label] = elements
        elements *= network.sizes[label]
    return _Tensor(temporary(elements), strides)


def _by_label(labels: Sequence[Label], strides: Strides) -> dict[Label, int]:
    by_label = dict.fromkeys(labels, 0)
    for label, stride in zip(labels, strides, strict=True):
        by_label[label] += stride
    return by_label


def _inner_to_outer(tree: Tree, operands: Sequence[_Tensor], final: _Tensor) -> dict[Label, int]:
    """Rank labels by how late they are summed. Those summed together follow a user's operand."""
    order = dict.fromkeys(final.fastest_first())
    for index in reversed(range(len(tree.steps))):
        for tensor in tree.steps[index]:
            if tensor < len(operands):
                order.update(dict.fromkeys(operands[tensor].fastest_first()))
        order.update(dict.fromkeys(tree.step_labels(index)))
    return {label: rank for rank, label in enumerate(order)}


def _step(network: Network, consumed: Sequence[_Tensor], made: _Tensor) -> Step:
    a, b = consumed if len(consumed) == 2 else (consumed[0], None)
    kept: list[Axis] = []
    summed: list[Axis] = []
    strides = a.strides, b.strides if b else {}, made.strides
    for label in {**strides[0], **strides[1]}:
        axis = Axis(network.sizes[label], *[each.get(label, 0) for each in strides])
        (kept if label in made.strides else summed).append(axis)
    return Step(a.place, b.place if b else None, made.place, Geometry.of(kept, summed))


def _fill_with_zero(outputs: int) -> Step:
    return Step(RESULT, None, RESULT, Geometry.of([Axis(outputs, 0, 0, 1)], [Axis(0, 0, 0, 0)]))
