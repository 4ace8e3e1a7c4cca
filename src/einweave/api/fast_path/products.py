"""Writes a step as one call of NumPy's `matmul`, in the arrangement that copies least."""

import contextvars
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from einweave._support.forks import delays_fork
from einweave.api.fast_path.calls import (
    ELEMENT_SECONDS,
    FastPath,
    NumpyCall,
    Operand,
    Recipe,
    Sizes,
    long_labels,
    loop_seconds,
)
from einweave.network import Network
from einweave.network.equation import Term

BLAS_SIDE = 16  # In a thinner product, BLAS spends its time packing.
LONG_ROW = 64  # BLAS is slow to finish the sum of each shorter one.
PACKING_SECONDS, BLAS_CALL_SECONDS = ELEMENT_SECONDS / 3, 1e-7

_QUIET = contextvars.Context()  # Entering `np.errstate` would take a fifth of a small product.
_QUIET.run(np.seterr, all="ignore")  # as einsum's loops and our kernels are


class _Product(NamedTuple):
    """A step as matrices. A label of the batch may be on one side only, which then broadcasts."""

    left: Operand
    right: Operand
    batch: Term
    rows: Term
    summed: Term
    columns: Term


def product(network: Network, a: Operand, b: Operand, output: Term, order: str | None) -> NumpyCall:
    """Multiply two operands. With no `order`, the result's labels come as is most convenient."""
    wanted = (
        None if order is None else long_labels(network, output[::-1] if order == "F" else output)
    )
    priced = ((_waste(network, x, wanted), x) for x in _arrangements(network, a, b, output, wanted))
    wasted, best = min(priced, key=lambda each: each[0])
    made = best.batch + best.rows + best.columns
    made += tuple(label for label in output if label not in made)
    result = made if order is None else output
    recipe = _recipe(best, made, result, order)
    matrices = best.rows, best.summed, best.columns
    return NumpyCall((best.left.number, best.right.number), recipe, result, wasted, matrices)


def _arrangements(
    network: Network, a: Operand, b: Operand, output: Term, wanted: Term | None
) -> Iterator[_Product]:
    in_a, in_b = (x.in_memory or long_labels(network, x.term) for x in (a, b))
    sums = {tuple(x for x in labels if x not in output): None for labels in (in_a, in_b)}
    kept = wanted or tuple(x for x in dict.fromkeys(in_a + in_b) if x in output)
    sides = _sides(in_a, in_b, kept), _sides(in_b, in_a, kept)
    for summed, rows, columns in itertools.product(sums, *sides):
        batch = tuple(x for x in kept if x not in rows and x not in columns)
        yield _Product(a, b, batch, rows, summed, columns)
        yield _Product(b, a, batch, columns, summed, rows)


def _sides(own: Term, other: Term, kept: Term) -> dict[Term, None]:
    """List an operand's choices of rows: all its free labels, or those that lie together last."""
    free = tuple(x for x in own if x not in other)
    last = next((free[i:] for i in range(len(free)) if _lie_together(free[i:], own)), ())
    return dict.fromkeys([free, tuple(x for x in kept if x in free), last])


def _waste(network: Network, product: _Product, wanted: Term | None) -> float:
    """Predict the time that goes on copying and packing, beyond that of one fat product."""
    left, right, batch, rows, summed, columns = product
    count, m, k, n = map(network.elements, (batch, rows, summed, columns))
    if count == 1 and 1 in (m, n) and k >= LONG_ROW:  # A matrix times a vector is not packed.
        packed = 0
    elif min(m, k, n) < BLAS_SIDE:
        packed = count * (m * k + k * n + m * n)
    else:
        once = network.elements(left.term) + network.elements(right.term)
        packed = count * (m * k + k * n) - once
    seconds = (count - 1) * BLAS_CALL_SECONDS + packed * PACKING_SECONDS
    for operand, *sides in (left, rows, summed), (right, summed, columns):
        if not _is_matrices(operand, *sides):
            seconds += _copy_seconds(network, operand.in_memory or (), operand.term, sum(sides, ()))
    if wanted and wanted != (made := batch + rows + columns):
        seconds += _copy_seconds(network, made, wanted, wanted)
    return seconds


def _copy_seconds(network: Network, source: Term, labels: Term, target: Term) -> float:
    """Predict a copy, which is slower unless both sides have the same fastest axis."""
    row = next((target[i:] for i in range(len(target)) if _lie_together(target[i:], source)), ())
    return loop_seconds(network, labels, row) * (1 if row[-1:] == source[-1:] else 2)


def _is_matrices(operand: Operand, rows: Term, columns: Term) -> bool:
    """Whether BLAS can take an operand as it lies."""
    if (labels := operand.in_memory) is None:
        return False
    is_unit_stride = not (rows or columns) or labels[-1] in rows + columns
    return is_unit_stride and _lie_together(rows, labels) and _lie_together(columns, labels)


def _lie_together(part: Term, whole: Term) -> bool:
    start = whole.index(part[0]) if part and part[0] in whole else 0
    return whole[start : start + len(part)] == part


def _recipe(product: _Product, made: Term, result: Term, order: Any) -> Recipe:
    left, right, batch, rows, summed, columns = product
    are_matrices = len(rows) == len(summed) == len(columns) == 1 and result == rows + columns
    if are_matrices and (left.term, right.term) == (rows + summed, summed + columns):
        return lambda sizes: lambda x, y: _matmul(x, y, order or "C")
    as_left = _as_matrices(left, batch, rows, summed)
    as_right = _as_matrices(right, batch, summed, columns)
    axes = [*map(made.index, result)]

    def recipe(sizes: Sizes) -> FastPath:
        view_left, view_right = as_left(sizes), as_right(sizes)
        shape = [sizes[label] for label in made]

        def run(x: Any, y: Any) -> Any:
            z = _matmul(view_left(x), view_right(y), "C").reshape(shape)
            return np.asarray(z.transpose(axes), order=order) if axes else z[()]

        return run

    return recipe


def _as_matrices(operand: Operand, batch: Term, rows: Term, columns: Term) -> Recipe:
    term = operand.term
    groups = [*[(label,) if label in term else () for label in batch], rows, columns]
    axes = [term.index(label) for group in groups for label in group]
    axes += [axis for axis in range(len(term)) if axis not in axes]
    is_view = _is_matrices(operand, rows, columns)

    def recipe(sizes: Sizes) -> FastPath:
        shape = [math.prod(map(sizes.__getitem__, group)) for group in groups]
        if is_view:
            return lambda x: x.transpose(axes).reshape(shape)
        return lambda x: x.transpose(axes).copy().reshape(shape)

    return recipe


@delays_fork
def _matmul(x: Any, y: Any, order: Any) -> Any:
    return _QUIET.copy().run(np.matmul, x, y, order=order)
