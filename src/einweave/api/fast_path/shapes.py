"""Chooses NumPy's calls once for a family of shapes, and fills them in for each member."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from einweave.api.fast_path.calls import FastPath, Operand
from einweave.api.fast_path.choice import choose
from einweave.network import Equation, Network, bind
from einweave.network.families import ArrayLayout, memory_order, rounded

# It gives a member's fast path, or None if the engine should have it or its extents disagree.
ShapeFamily: TypeAlias = Callable[[Sequence[ArrayLayout]], FastPath | None]

DTYPES = "?bBhHiIlLqQfdFD"  # The engine computes float16 in float32, and NumPy does not.
MAX_LABELS = 26


def family_for(
    equation: str | Equation, operands: Sequence[Any], order: str, may_use_gpu: bool
) -> ShapeFamily | None:
    """Make the family of these NumPy arrays, if it has fast paths."""
    dtypes = {x.dtype for x in operands}
    if not (dtypes and all(each.char in DTYPES and each.isnative for each in dtypes)):
        return None
    dtype = np.result_type(*dtypes)
    exact, terms = bind(equation, [x.shape for x in operands])
    inputs, output = exact.inputs, exact.output
    if len(exact.sizes) > MAX_LABELS or 0 in exact.sizes.values() or len({*output}) < len(output):
        return None
    is_fortran = all(x.flags.f_contiguous for x in operands) and order == "K"
    order = "F" if is_fortran and not all(x.flags.c_contiguous for x in operands) else "C"

    network = Network(inputs, output, {x: rounded(n) for x, n in exact.sizes.items()})
    described = [
        Operand(i, inputs[i], None if axes is None else tuple(terms[i][axis] for axis in axes))
        for i, axes in enumerate(map(_dense_axes, operands))
    ]
    is_ready = terms == inputs and len(dtypes) == 1
    if not (choice := choose(network, described, dtype, order, is_ready, may_use_gpu)):
        return None
    # No extent is twice its rounded one, so most limits need no check.
    limits = [(x, most) for x, most in choice.limits if network.elements(x) << len(x) > most]
    labels = [*itertools.chain(*inputs)]
    is_kept = [x in kept for term, kept in zip(terms, inputs, strict=True) for x in term]

    def fill_in(layouts: Sequence[ArrayLayout]) -> FastPath | None:
        extents = [n for layout in layouts for n in layout[0]]
        if not is_ready:
            extents = [*itertools.compress(extents, is_kept)]
        sizes = dict(zip(labels, extents, strict=False))
        if [*map(sizes.get, labels)] != extents:
            return None
        for term, most in limits:
            if math.prod(map(sizes.__getitem__, term)) > most:
                return None
        run = choice.recipe(sizes)
        if is_ready:
            return run
        shapes = [[sizes[label] for label in term] for term in inputs]  # without broadcast axes
        return lambda *given: run(
            *[np.asarray(x, dtype).reshape(shape) for x, shape in zip(given, shapes, strict=True)]
        )

    return fill_in


def _dense_axes(array: Any) -> tuple[int, ...] | None:
    """List the axes longer than one from slowest to fastest, or give None if there are gaps."""
    order = memory_order(array.shape, array.strides, array.itemsize) or ()
    packed = tuple(axis for axis, is_packed in reversed(order) if is_packed)
    return packed if len(packed) == sum(n > 1 for n in array.shape) else None
