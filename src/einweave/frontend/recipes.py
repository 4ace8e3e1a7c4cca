"""Ordinary sums of products that NumPy's own loops finish before the engine could begin.

These are small contractions, and matrix products that BLAS can take as they lie. A *recipe* is the
few NumPy calls that do one, with every axis and shape worked out beforehand.
"""

import functools
import math
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from einweave.network import Equation, Label, Network, bind

Recipe: TypeAlias = Callable[..., Any]
Term: TypeAlias = tuple[Label, ...]

DTYPES = "?bBhHiIlLqQfdFD"  # The engine computes float16 in float32, and NumPy does not.
# Beyond these, the engine's kernels repay the time that it takes to reach them.
SMALL_OPERANDS, SMALL_LABELS, SMALL_ELEMENTS = 12, 26, 1 << 14
SMALL_MULTIPLY_ADDS, SMALL_WITHOUT_BLAS = 1 << 21, 1 << 15
LOOPED_MULTIPLY_ADDS = 2048  # Up to here, transposing for a matrix product takes longer than loops.
# A product of any size is as quick either way. The engine checks memory, and sees Ctrl-C.
BLAS_SIDE, LARGEST_PRODUCT_BYTES, MOST_PRODUCT_MULTIPLY_ADDS = 16, 16 << 20, 1 << 34


class _Step(NamedTuple):
    tensors: tuple[int, ...]
    run: Recipe


def recipe_for(
    equation: str | Equation, operands: Sequence[Any], order: str, allows_large: bool
) -> Recipe | None:
    """A function of operands with these shapes, strides and dtypes, if NumPy is the quicker way."""
    dtypes = {operand.dtype for operand in operands}
    if not 0 < len(operands) <= SMALL_OPERANDS or len(dtypes) > 1:
        return None
    (dtype,) = dtypes
    if dtype.char not in DTYPES or not dtype.isnative:
        return None
    network, terms = bind(equation, [operand.shape for operand in operands])
    output, sizes = network.output, network.sizes
    if len(sizes) > SMALL_LABELS or 0 in sizes.values() or len(set(output)) < len(output):
        return None
    is_fortran = all(x.flags.f_contiguous for x in operands) and order == "K"
    order = "F" if is_fortran and not all(x.flags.c_contiguous for x in operands) else "C"

    if terms == network.inputs and len(operands) == 2 and dtype.kind in "fc":
        product = _whole_product(network, operands, order)
        if product and (allows_large or not _may_suit_a_gpu(network, dtype)):
            return product
    if max(map(network.elements, (*network.inputs, output))) > SMALL_ELEMENTS:
        return None
    most = SMALL_MULTIPLY_ADDS if dtype.kind in "fc" else SMALL_WITHOUT_BLAS
    return _small(network, terms != network.inputs, order, most)


def _may_suit_a_gpu(network: Network, dtype: np.dtype[Any]) -> bool:
    if network.elements(network.sizes) <= SMALL_MULTIPLY_ADDS:
        return False
    from einweave.engine.device import seconds_to_gain
    from einweave.semiring import as_semiring, choose_coding

    return seconds_to_gain(network, choose_coding(as_semiring("sum-product"), dtype).arithmetic) > 0


def _small(network: Network, has_broadcasts: bool, order: str, most: int) -> Recipe | None:
    inputs, output = network.inputs, network.output
    if len(inputs) <= 2:
        pairs, labels = [tuple(range(len(inputs)))], [*inputs, output]
    else:
        from einweave.search import Rates, find_tree

        tree = find_tree(network, Rates(4e9, 1e9, 2e-6), time_limit=0)
        pairs, labels = list(tree.steps), [*inputs, *tree.labels[len(inputs) : -1], output]
    work = sum(network.elements({x for tensor in pair for x in labels[tensor]}) for pair in pairs)
    if work > most or max(map(network.elements, labels)) > SMALL_ELEMENTS:
        return None
    steps = [
        _Step(pair, _step(network, [labels[tensor] for tensor in pair], labels[made], order))
        for made, pair in enumerate(pairs, len(inputs))
    ]
    if len(steps) == 1 and not has_broadcasts:
        return steps[0].run
    shapes = [[network.sizes[label] for label in term] for term in inputs]

    def run(*operands: Any) -> Any:
        tensors = list(map(np.ndarray.reshape, operands, shapes) if has_broadcasts else operands)
        for consumed, step in steps:
            tensors.append(step(*[tensors[tensor] for tensor in consumed]))
        return tensors[-1]

    return run


def _step(network: Network, inputs: list[Term], output: Term, order: Any) -> Recipe:
    letters = dict(zip(network.sizes, string.ascii_letters, strict=False))
    *left, right = ("".join(map(letters.__getitem__, term)) for term in (*inputs, output))
    loops = functools.partial(np.einsum, f"{','.join(left)}->{right}", order=order)
    if len(inputs) == 1:  # With nothing to sum, NumPy returns a view.
        is_view = set(inputs[0]) == set(output)
        return (lambda x: np.array(loops(x), order=order)[()]) if is_view else loops

    a, b = inputs
    if network.elements({*a, *b}) <= LOOPED_MULTIPLY_ADDS or not set(a) & set(b) - set(output):
        return loops
    own_a, own_b = (
        tuple(label for label in dict.fromkeys(mine) if label in other or label in output)
        for mine, other in ((a, b), (b, a))
    )
    product = _product(network, own_a, own_b, output, order)
    if (own_a, own_b) == (a, b):
        return product
    reduce_a, reduce_b = _step(network, [a], own_a, "C"), _step(network, [b], own_b, "C")
    return lambda x, y: product(reduce_a(x), reduce_b(y))


def _product(network: Network, a: Term, b: Term, output: Term, order: Any) -> Recipe:
    """Transpose, multiply matrices and transpose again."""
    batch, rows, columns, summed = _groups(a, b, output)
    a_axes, b_axes = map(
        list, (map(a.index, batch + rows + summed), map(b.index, batch + summed + columns))
    )
    a_shape = list(map(network.elements, (batch, rows, summed)))
    b_shape = list(map(network.elements, (batch, summed, columns)))
    made = batch + rows + columns
    shape, axes = [network.sizes[label] for label in made], list(map(made.index, output))

    def run(x: Any, y: Any) -> Any:
        z = _matmul(x.transpose(a_axes).reshape(a_shape), y.transpose(b_axes).reshape(b_shape))
        return np.asarray(z.reshape(shape).transpose(axes), order=order) if axes else z[0, 0, 0]

    return run


def _whole_product(network: Network, operands: Sequence[Any], order: str) -> Recipe | None:
    """A batched matrix product, if that copies nothing."""
    (a, b), output = network.inputs, network.output
    laid = output if order == "C" else output[::-1]
    if is_swapped := laid[-1:] and laid[-1] not in b:
        a, b, operands = b, a, operands[::-1]
    batch, rows, columns, summed = _groups(a, b, laid)
    sides = rows + summed + columns
    if (
        not len(rows) == len(summed) == len(columns) == 1
        or laid != batch + rows + columns
        or not len(a) == len(b) == len(laid)
        or min(map(network.sizes.__getitem__, sides)) < BLAS_SIDE
        or network.elements(output) * operands[0].itemsize > LARGEST_PRODUCT_BYTES
        or math.prod(network.sizes.values()) > MOST_PRODUCT_MULTIPLY_ADDS
    ):
        return None
    a_axes = list(map(a.index, batch + rows + summed))
    b_axes = list(map(b.index, batch + summed + columns))
    for operand, axes in zip(operands, (a_axes, b_axes), strict=True):
        if not (operand.flags.forc and operand.itemsize in [operand.strides[i] for i in axes[-2:]]):
            return None

    def run(x: Any, y: Any) -> Any:
        if is_swapped:
            x, y = y, x
        z = _matmul(x.transpose(a_axes), y.transpose(b_axes), order="C")
        return z if order == "C" else z.T

    return run


def _groups(a: Term, b: Term, output: Term) -> tuple[Term, Term, Term, Term]:
    """The batch, rows, columns and sum of a product."""
    return (
        tuple(label for label in output if label in a and label in b),
        tuple(label for label in output if label not in b),
        tuple(label for label in output if label not in a),
        tuple(label for label in a if label in b and label not in output),
    )


_matmul = np.errstate(all="ignore")(np.matmul)  # as einsum's loops and our kernels are
