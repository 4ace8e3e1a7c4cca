"""Groups operands into families, whose members have similar extents and share one recipe.

The recipe is chosen for the rounded extents, so that a call's bits do not depend on which member
came first.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from einweave.api.fast_path.calls import FastPath, Operand
from einweave.api.fast_path.choice import choose
from einweave.network import Equation, Network, bind
from einweave.network.network import rounded

# It gives a member's fast path, or None if the engine should have it or its extents disagree.
ShapeFamily: TypeAlias = Callable[[Sequence[Any]], FastPath | None]

DTYPES = "?bBhHiIlLqQfdFD"  # The engine computes float16 in float32, and NumPy does not.
MAX_LABELS = 26


def family_key(operands: Sequence[Any]) -> Hashable:
    key: list[Any] = []
    for x in operands:
        key += x.dtype, x.flags.c_contiguous or _memory_order(x), *map(rounded, x.shape)
    return tuple(key)


def family_for(
    equation: str | Equation, operands: Sequence[Any], order: str, may_use_gpu: bool
) -> ShapeFamily:
    """Make the family of these NumPy arrays."""
    dtypes = {x.dtype for x in operands}
    if not (dtypes and all(each.char in DTYPES and each.isnative for each in dtypes)):
        return _no_fast_path
    dtype = np.result_type(*dtypes)
    exact, terms = bind(equation, [x.shape for x in operands])
    inputs, output = exact.inputs, exact.output
    if len(exact.sizes) > MAX_LABELS or 0 in exact.sizes.values() or len({*output}) < len(output):
        return _no_fast_path
    is_fortran = all(x.flags.f_contiguous for x in operands) and order == "K"
    order = "F" if is_fortran and not all(x.flags.c_contiguous for x in operands) else "C"

    network = Network(inputs, output, {x: rounded(n) for x, n in exact.sizes.items()})
    described = [
        Operand(i, inputs[i], None if axes is None else tuple(terms[i][axis] for axis in axes))
        for i, axes in enumerate(map(_memory_order, operands))
    ]
    is_ready = terms == inputs and len(dtypes) == 1
    if not (choice := choose(network, described, dtype, order, is_ready, may_use_gpu)):
        return _no_fast_path
    # No extent is twice its rounded one, so most limits need no check.
    limits = [(x, most) for x, most in choice.limits if network.elements(x) << len(x) > most]
    labels = [*itertools.chain(*inputs)]
    is_kept = [x in kept for term, kept in zip(terms, inputs, strict=True) for x in term]

    def fill_in(members: Sequence[Any]) -> FastPath | None:
        extents = [n for x in members for n in x.shape]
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


def _no_fast_path(operands: Sequence[Any]) -> None:
    return None


def _memory_order(array: Any) -> tuple[int, ...] | None:
    """List the axes longer than one from slowest to fastest, or give None if there are gaps."""
    ordered = sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True)
    is_dense = array.transpose(ordered).flags.c_contiguous
    return tuple([axis for axis in ordered if array.shape[axis] > 1]) if is_dense else None
