"""Writes NumPy's loops and sequences of calls as recipes, which lack only the extents."""

import functools
import inspect
import math
import operator
import string
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from einweave._support import float_flags
from einweave.network import Label, Network
from einweave.network.equation import Term

if TYPE_CHECKING:
    from einweave.runtime.scaling.check import RangeCheck

Sizes: TypeAlias = Mapping[Label, int]
FastPath: TypeAlias = Callable[..., Any]
Recipe: TypeAlias = Callable[[Sizes], FastPath]

ELEMENT_SECONDS, ROW_SECONDS = 0.5e-9, 4e-9  # in NumPy's loops and copies

_einsum = inspect.unwrap(np.einsum)  # Plain arrays need no search for an override.


class Operand(NamedTuple):
    number: int  # The contraction's operands come first, and then each call's result.
    term: Term
    in_memory: Term | None  # the labels longer than one, slowest first; None if there are gaps


class NumpyCall(NamedTuple):
    operands: tuple[int, ...]
    recipe: Recipe
    result: Term
    wasted_seconds: float  # on work that the engine would spare, or do much more quickly
    matrices: tuple[Term, ...] = ()  # the labels of its rows, sum and columns, if it calls BLAS


def long_labels(network: Network, term: Term) -> Term:
    """Drop the labels of extent one, which have no place in memory."""
    return tuple(label for label in term if network.sizes[label] > 1)


def loop_seconds(network: Network, labels: Term, row: Term) -> float:
    """Predict the time of NumPy's loops over some labels, of which the innermost covers `row`."""
    return network.elements(labels) * (ELEMENT_SECONDS + ROW_SECONDS / network.elements(row))


def loops(network: Network, operands: Sequence[Operand], output: Term, order: Any) -> NumpyCall:
    """Call NumPy's plain `einsum`."""
    inputs = [x.term for x in operands]
    letters = dict(zip(network.sizes, string.ascii_letters, strict=False))
    *left, right = ("".join(map(letters.__getitem__, term)) for term in (*inputs, output))
    layout = {"order": order} if len(output) > 1 else {}  # A keyword takes time.
    einsum = functools.partial(_einsum, f"{','.join(left)}->{right}", **layout)
    is_view = len(inputs) == 1 and set(inputs[0]) == set(output)  # as NumPy gives with no sum
    run = (lambda x: np.array(einsum(x), order=order)[()]) if is_view else einsum
    largest = max(operands, key=lambda x: network.elements(x.term))
    labels = tuple({label for term in inputs for label in term})
    seconds = loop_seconds(network, labels, (largest.in_memory or largest.term)[-1:])
    return NumpyCall(tuple(x.number for x in operands), lambda sizes: run, output, seconds)


def in_turn(network: Network, calls: Sequence[NumpyCall], dtype: np.dtype[Any]) -> Recipe:
    """Chain calls into a function, which gives None if an intermediate may have left its range."""
    count = len(network.inputs)
    uses = [(_picker(x.operands), [i for i in x.operands if i >= count]) for x in calls]
    products = [(sum(x.matrices, ()), not all(x.matrices)) for x in calls if x.matrices]
    take_flags, is_float = float_flags.take, dtype.kind in "fc"
    shared_check = functools.cache(lambda: _check(network, calls, dtype))

    def recipe(sizes: Sizes) -> FastPath:
        steps = [(*use, call.recipe(sizes)) for use, call in zip(uses, calls, strict=True)]
        unseen = 0
        for labels, has_vector in products:
            work = math.prod(map(sizes.__getitem__, labels))
            unseen |= float_flags.of_blas(work, dtype.kind == "c", has_vector)
        own_check = None
        is_thorough = True  # in the first check, and after one that failed

        def run(*operands: Any) -> Any:
            nonlocal own_check, is_thorough
            tensors, flags = list(operands), unseen if unseen and _has_blas_threads() else 0
            take_flags()  # These are not ours.
            for pick, intermediates, step in steps:
                tensors.append(result := step(*pick(tensors)))
                flags |= take_flags()  # before NumPy clears them
                for number in intermediates:
                    tensors[number] = None
            if not (flags and is_float):
                return result
            evidence = flags, operands, [np.asarray(result)]
            if is_doubtful := not shared_check().is_clear(*evidence, is_thorough):
                exact = network.inputs, network.output, sizes
                own_check = own_check or _check(Network(*exact), calls, dtype)
                is_doubtful = own_check.finds_harm(*evidence)
            is_thorough = is_doubtful
            return None if is_doubtful else result

        return run

    return recipe


def _check(network: Network, calls: Sequence[NumpyCall], dtype: np.dtype[Any]) -> "RangeCheck":
    from einweave.runtime.scaling.check import CHECKED_ELEMENTS, RangeCheck
    from einweave.search import Tree

    pairs = [call.operands for call in calls]
    if len(first := pairs[0]) > 2:  # One loop multiplies them all, from the left.
        pairs = list(zip([0, *range(len(first), 2 * len(first) - 2)], first[1:], strict=True))
    return RangeCheck(Tree(network, tuple(pairs)), dtype, CHECKED_ELEMENTS)


def _has_blas_threads() -> bool:
    from einweave._support.host import has_blas_threads  # Small work is spared the import.

    return has_blas_threads()


def _picker(tensors: tuple[int, ...]) -> Callable[[list[Any]], Any]:
    first = tensors[0]
    return operator.itemgetter(*tensors if len(tensors) > 1 else [slice(first, first + 1)])
