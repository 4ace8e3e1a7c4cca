"""Decides whether kernels can read an operand where it lies, and makes the copy if they cannot."""

import math
from dataclasses import dataclass
from typing import Any

from einweave.frontend.arrays import Form, c_strides
from einweave.network import Shape
from einweave.schedule.layout import Strides
from einweave.semiring import Array, Coding


@dataclass(frozen=True)
class Packing:
    """A dense copy in the working dtype, in the operand's own order, with broadcasts left out."""

    index: tuple[Any, ...]
    order: tuple[int, ...]
    shape: Shape
    is_aligned: bool

    def apply(self, operand: Array, coding: Coding, library: Any) -> Array:
        view = operand[self.index].transpose(self.order)
        dtype = coding.arithmetic.dtype
        is_ready = view.dtype == dtype and view.flags.c_contiguous and not coding.changes_values
        if is_ready and self.is_aligned:
            return view
        copy = library.empty(self.shape, dtype)
        coding.encode(view, copy)
        return copy


@dataclass(frozen=True)
class Reading:
    """How one operand reaches the kernels."""

    strides: Strides  # in elements
    packing: Packing | None
    size_bytes: int  # of the dense form


def plan_reading(form: Form, coding: Coding, must_be_dense: bool) -> Reading:
    arithmetic = coding.arithmetic
    element_bytes, components = arithmetic.element_bytes, arithmetic.operations.element_shape
    rank = len(form.shape) - len(components)
    # The stride of an axis of one element means nothing.
    strides = [stride if n > 1 else 0 for n, stride in zip(form.shape, form.strides, strict=True)]
    is_aligned = form.alignment >= arithmetic.alignment
    is_readable = (
        form.dtype == arithmetic.dtype
        and not coding.changes_values
        and is_aligned
        and not any(stride % element_bytes for stride in strides[:rank])
        and (math.prod(components) == 1 or strides[-1] == form.dtype.itemsize)
    )
    if is_readable and (not must_be_dense or form.is_dense("C")):
        in_elements = tuple(stride // element_bytes for stride in strides[:rank])
        return Reading(in_elements, None, math.prod(form.shape[:rank]) * element_bytes)

    order = sorted(range(rank), key=lambda axis: -abs(strides[axis]))
    shape = tuple(form.shape[axis] if strides[axis] else min(1, form.shape[axis]) for axis in order)
    packed = dict(zip(order, c_strides(shape, 1), strict=True))
    index = (*(slice(None if stride else 1) for stride in strides[:rank]), ...)
    packing = Packing(
        index, (*order, *range(rank, len(form.shape))), shape + components, is_aligned
    )
    in_elements = tuple(packed[axis] if strides[axis] else 0 for axis in range(rank))
    return Reading(in_elements, packing, math.prod(shape) * element_bytes)
