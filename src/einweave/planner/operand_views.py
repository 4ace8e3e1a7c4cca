"""Decides whether kernels can use a caller's array where it lies, and cuts it into blocks."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave._support.collector import collector_paused
from einweave.backends.arrays import Descriptor
from einweave.network import Label
from einweave.planner.specification import Signature, Specification
from einweave.schedule.lowering import Access
from einweave.semiring import Array, Encoding
from einweave.semiring.named import Derivative


class OperandView(NamedTuple):
    """How to view an array with one axis for each label, slowest first, and how kernels reach it.

    Axes that only repeat an element are left out, so a broadcast is never expanded.
    """

    access: Access
    labels: tuple[Label, ...]
    selection: tuple[Any, ...] | None  # None if the array is that view already
    diagonals: tuple[tuple[int, int], ...]
    order: tuple[int, ...]

    def view(self, array: Array) -> Array:
        if self.selection is None:
            return array
        view = array[self.selection]
        for first, second in self.diagonals:
            view = view.diagonal(0, first, second)
        if self.diagonals and isinstance(view, np.ndarray) and array.flags.writeable:
            view.flags.writeable = True  # NumPy protects its diagonals, but a result may have one.
        return view.transpose(self.order)

    def block(self, view: Array, blocks: Mapping[Label, slice]) -> Array:
        if not blocks:
            return view
        return view[(*(blocks.get(label, slice(None)) for label in self.labels), ...)]


_COMPONENTS = object()


@collector_paused()
def views_for(spec: Specification, signature: Signature) -> tuple[OperandView, ...]:
    """Give each slot's view: the result, the operands, and any cotangent and gradients."""
    operands, result, encoding, source_device, _, backward = signature
    network, is_remote = spec.network, source_device != spec.device
    dense = functools.cache(Descriptor.dense)
    if backward and backward.derivative is Derivative.CHOICE:
        # A backtrace names elements by their offsets, so all that it sees must be dense.
        operands, is_remote = tuple(dense(x.shape, x.dtype) for x in operands), True

    @functools.cache  # A large network has few kinds of operand, if their labels are numbered.
    def numbered(descriptor: Descriptor, is_copied: bool, *terms: tuple[int, ...]) -> OperandView:
        return _operand_view(descriptor, terms[0], terms[1], encoding, is_copied)

    def view(i: int, descriptor: Descriptor, is_copied: bool) -> OperandView:
        term, name = spec.terms[i], spec.terms[i].__getitem__
        numbers = tuple(map(term.index, term)), tuple(map(term.index, network.inputs[i]))
        (strides, is_buffered), labels, *rest = numbered(descriptor, is_copied, *numbers)
        access = Access(dict(zip(map(name, strides), strides.values(), strict=True)), is_buffered)  # type: ignore[arg-type]
        return OperandView(access, tuple(map(name, labels)), *rest)  # type: ignore[arg-type]

    views = [_result_view(result, network.output, encoding, is_remote)]
    views += (view(i, operand, is_remote) for i, operand in enumerate(operands))
    if backward:
        views.append(_result_view(result, network.output, encoding, True))
        is_copied = is_remote or backward.derivative is not Derivative.LINEAR
        for i in backward.wanted:
            gradient = dense(operands[i].shape, encoding.value_dtype)
            views.append(view(i, gradient, is_copied))
    return tuple(views)


def _operand_view(
    descriptor: Descriptor,
    term: Sequence[Label],
    labels: Sequence[Label],
    encoding: Encoding,
    is_remote: bool,
) -> OperandView:
    """View an array whose axes `term` names. Those not in `labels` are broadcast."""
    element_bytes = encoding.arithmetic.element_bytes
    strides = dict.fromkeys(labels, 0)
    axes: list[Any] = []
    index: list[Any] = []
    for label, extent, stride in zip(term, descriptor.shape, descriptor.strides, strict=False):
        is_varying = extent > 1 and stride != 0
        index.append(slice(None) if is_varying else 0)
        if is_varying:
            axes.append(label)
            strides[label] += stride

    slowest_first = sorted(dict.fromkeys(axes), key=lambda label: -abs(strides[label]))
    is_plain = slowest_first == list(term)
    axes += [_COMPONENTS] * (len(descriptor.shape) - len(term))
    diagonals = []
    for label in slowest_first:
        while axes.count(label) > 1:  # A diagonal takes two axes, and puts its own last.
            first = axes.index(label)
            diagonals.append((first, second := axes.index(label, first + 1)))
            axes = [x for i, x in enumerate(axes) if i not in (first, second)] + [label]
    order = [axes.index(label) for label in (*slowest_first, _COMPONENTS) if label in axes]

    if is_remote or not _suits_kernels(descriptor, strides, encoding):
        ranks = {label: rank for rank, label in enumerate(reversed(slowest_first), 1)}
        access = Access(dict.fromkeys(labels, 0) | ranks, is_buffered=True)
    else:
        access = Access({x: n // element_bytes for x, n in strides.items()}, is_buffered=False)
    selection = None if is_plain else (*index, ...)
    return OperandView(access, tuple(slowest_first), selection, tuple(diagonals), tuple(order))


def _result_view(
    descriptor: Descriptor, term: Sequence[Label], encoding: Encoding, is_remote: bool
) -> OperandView:
    # Kernels write only forwards, and only what needs no decoding.
    is_direct = (
        encoding.arithmetic.dtype == encoding.result_dtype
        and min(descriptor.strides, default=0) >= 0
    )
    return _operand_view(descriptor, term, term, encoding, is_remote or not is_direct)


def _suits_kernels(
    descriptor: Descriptor, strides: Mapping[Label, int], encoding: Encoding
) -> bool:
    arithmetic = encoding.arithmetic
    components = math.prod(arithmetic.operations.element_shape)
    return (
        descriptor.dtype == arithmetic.dtype
        and not encoding.changes_values
        and descriptor.alignment >= arithmetic.alignment
        and not any(stride % arithmetic.element_bytes for stride in strides.values())
        and (components == 1 or descriptor.strides[-1] == descriptor.dtype.itemsize)
    )
