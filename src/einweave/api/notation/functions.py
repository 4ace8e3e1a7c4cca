"""Contractions by numbered axes: NumPy's `matmul`, `tensordot` and `transpose`, and `ncon`."""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from einweave._support.units import counted
from einweave.api.einsum import einsum
from einweave.api.notation.arrays import as_operand, as_result
from einweave.api.notation.operands import check_extents, contracted, is_iterable, labelled_shape
from einweave.errors import ArgumentError, ArgumentTypeError, ShapeError
from einweave.interop import as_array
from einweave.network import Equation, Shape
from einweave.planner.options import MemoryLimit
from einweave.search.paths import path_of
from einweave.semiring import Array, Semiring

Legs = tuple[int, ...]

MAX_EQUATIONS = 256  # that are remembered


class AxisError(ArgumentError, np.exceptions.AxisError):
    """An array has no such axis."""


def matmul(
    a: Array,
    b: Array,
    /,
    *,
    semiring: str | Semiring = "sum-product",
    device: str | None = None,
    memory_limit: MemoryLimit = None,
) -> Array:
    """Multiply the matrices `a` and `b`, as `numpy.matmul` does.

    Either may be a vector. Axes before the last two are a batch, and broadcast. `semiring`,
    `device` and `memory_limit` are as in `einsum`.

    >>> import einweave as ew
    >>> ew.matmul([[0, 4], [1, 0]], [5, 2], semiring="max-plus")
    array([6, 6])
    """
    a, b = as_operand(a, "a"), as_operand(b, "b")
    left, right = labelled_shape("a", a, semiring), labelled_shape("b", b, semiring)
    if not (left and right):
        raise ShapeError(
            f"matmul takes no scalars, and the shapes are {left} and {right}; use einsum to scale"
        )
    rows, columns = "i" * (len(left) > 1), "k" * (len(right) > 1)
    if left[-1] != (inner := right[-1 - len(columns)]):
        raise ShapeError(
            f"a (shape {left}) has {left[-1]} columns but b (shape {right}) has {inner} rows"
        )
    batches = zip(reversed(left[:-2]), reversed(right[:-2]), strict=False)
    if any(m != n and 1 not in (m, n) for m, n in batches):
        raise ShapeError(
            f"the batches {left[:-2]} of a and {right[:-2]} of b do not broadcast; counted from"
            " the right, extents must be equal or 1"
        )
    equation = f"...{rows}j,...j{columns}->...{rows}{columns}"
    return einsum(equation, a, b, semiring=semiring, device=device, memory_limit=memory_limit)


def tensordot(
    a: Array,
    b: Array,
    axes: int | Sequence[int | Sequence[int]] = 2,
    *,
    semiring: str | Semiring = "sum-product",
    device: str | None = None,
    memory_limit: MemoryLimit = None,
) -> Array:
    """Contract `a` and `b` over pairs of axes, as `numpy.tensordot` does.

    `axes` is a number n, for the last n axes of `a` and the first n of `b`, or the axes of `a`
    and their partners in `b`. The result has the other axes of `a`, and then those of `b`.
    `semiring`, `device` and `memory_limit` are as in `einsum`.

    >>> import einweave as ew
    >>> ew.tensordot([[1, 2], [3, 4]], [1, 10], axes=([0], [0]))
    array([31, 42])
    """
    a, b = as_operand(a, "a"), as_operand(b, "b")
    left, right = labelled_shape("a", a, semiring), labelled_shape("b", b, semiring)
    # `torch.compile` would warn of a cache.
    equation_of = _remembered_equation if type(a) is np.ndarray else _tensordot_equation
    equation, partners = equation_of(*_summed_axes(axes, left, right), len(left), len(right))
    for in_a, in_b in partners:
        if left[in_a] != right[in_b]:
            raise ShapeError(
                f"axis {in_a} of a (shape {left}) has extent {left[in_a]} but its partner, axis"
                f" {in_b} of b (shape {right}), has {right[in_b]}"
            )
    result = einsum(equation, a, b, semiring=semiring, device=device, memory_limit=memory_limit)
    return as_result(result)


def transpose(
    a: Array,
    axes: Sequence[int] | None = None,
    *,
    semiring: str | Semiring = "sum-product",
    device: str | None = None,
    memory_limit: MemoryLimit = None,
) -> Array:
    """Copy `a` into a new array in C order, with its axes in the order `axes`, or else reversed.

    `device` and `memory_limit` are as in `einsum`. `semiring` matters only if its elements are
    tuples, whose axis stays last.

    >>> import einweave as ew
    >>> ew.transpose([[1, 2], [3, 4]]).tolist()
    [[1, 3], [2, 4]]
    """
    a = as_array(a, "a")
    rank = len(labelled_shape("a", a, semiring))
    order = (
        tuple(reversed(range(rank))) if axes is None else _axes_of("a", rank, _as_integers(axes))
    )
    if len(order) != rank:
        raise ShapeError(f"axes is {order} but a has {counted(rank, 'axis')}; name each one once")
    labels = tuple(range(len(a.shape)))
    options = {"order": "C", "device": device, "memory_limit": memory_limit}
    return contracted([a], [labels], order + labels[rank:], **options)


def ncon(
    arrays: Iterable[Array],
    labels: Iterable[Sequence[int]],
    /,
    order: Sequence[int] | None = None,
    forder: Sequence[int] | None = None,
    *,
    semiring: str | Semiring = "sum-product",
    device: str | None = None,
    memory_limit: MemoryLimit = None,
) -> Array:
    """Contract `arrays` whose axes are numbered by `labels`, which has a list for each array.

    A positive label is on two axes, and is summed. A negative label is on one, and the result has
    them in the order -1, -2 and so on, or in that of `forder`. `order` lists the positive labels
    in the order in which to sum them; without it, a good order is searched for. `semiring`,
    `device` and `memory_limit` are as in `einsum`. The convention is that of arXiv:1402.0939.

    >>> import einweave as ew
    >>> ew.ncon([[[1, 2], [3, 4]], [1, 10]], [[-1, 1], [1]])
    array([21, 43])
    """
    operands, inputs = _read_network(arrays, labels, semiring)
    summed, kept = _summed_and_kept(inputs)
    output = kept if forder is None else _rearranged(kept, forder, "forder")
    path = "auto" if order is None else _path(inputs, _rearranged(summed, order, "order"))
    options = {"semiring": semiring, "device": device, "memory_limit": memory_limit}
    return contracted(operands, inputs, output, optimize=path, **options)


def _summed_axes(axes: Any, left: Shape, right: Shape) -> tuple[Legs, Legs]:
    if not is_iterable(axes):
        count = _as_integer(axes)
        if not 0 <= count <= min(len(left), len(right)):
            raise AxisError(
                f"axes is {count}, but a has {counted(len(left), 'axis')} and b has {len(right)}"
            )
        return tuple(range(-count, 0)), tuple(range(count))
    if len(axes := tuple(axes)) != 2:
        raise ArgumentError(f"axes is {axes}; pass a number, or the axes of a and the axes of b")
    return _as_integers(axes[0]), _as_integers(axes[1])


def _tensordot_equation(
    in_a: Legs, in_b: Legs, a_rank: int, b_rank: int
) -> tuple[Equation, list[tuple[int, int]]]:
    """Give the equation, and each summed axis of a with its partner in b."""
    in_a, in_b = _axes_of("a", a_rank, in_a), _axes_of("b", b_rank, in_b)
    if len(in_a) != len(in_b):
        raise ShapeError(f"axes names {len(in_a)} of a but {len(in_b)} of b; each needs a partner")
    a_labels, partners = tuple(range(a_rank)), dict(zip(in_b, in_a, strict=True))
    b_labels = tuple(partners.get(axis, a_rank + axis) for axis in range(b_rank))
    output = tuple(label for label in a_labels + b_labels if label not in in_a)
    return Equation((a_labels, b_labels), output), [*zip(in_a, in_b, strict=True)]


_remembered_equation = functools.lru_cache(MAX_EQUATIONS)(_tensordot_equation)


def _as_integers(axes: Any) -> Legs:
    return tuple(map(_as_integer, axes if is_iterable(axes) else [axes]))


def _axes_of(name: str, rank: int, numbers: Legs) -> Legs:
    """Check some axes, and count them from the start."""
    distinct: dict[int, None] = {}
    for axis in numbers:
        if not -rank <= axis < rank:
            raise AxisError(
                f"axis {axis} is out of bounds for {name}, which has {counted(rank, 'axis')}"
            )
        distinct[axis % rank] = None
    if len(distinct) < len(numbers):
        raise ArgumentError(f"axes {numbers} of {name} has a repeated axis; name each one once")
    return tuple(distinct)


def _as_integer(axis: Any) -> int:
    try:
        return operator.index(axis)
    except TypeError:
        raise ArgumentTypeError(f"axes must be integers, not {axis!r}") from None


def _read_network(
    arrays: Any, labels: Any, semiring: str | Semiring
) -> tuple[list[Array], list[Legs]]:
    if hasattr(arrays, "shape"):  # A lone array needs no list around it, and nor do its labels.
        arrays = [arrays]
    if not (is_iterable(arrays) and is_iterable(labels)):
        raise ArgumentTypeError("ncon takes a list of arrays, and a list of labels for each")
    operands = [as_operand(array, f"array {position}") for position, array in enumerate(arrays)]
    lists = list(labels)
    if len(operands) == 1 and not any(map(is_iterable, lists)):
        lists = [lists]
    if len(lists) != len(operands) or not operands:
        raise ArgumentError(
            f"there are {len(operands)} arrays and {len(lists)} lists of labels; pass one or more"
            " arrays, and a list for each"
        )
    described = []
    for position, (array, given) in enumerate(zip(operands, lists, strict=True)):
        name = f"array {position}"
        legs, shape = _integers(given, name), labelled_shape(name, array, semiring)
        if len(legs) != len(shape):
            raise ShapeError(f"{name} has shape {shape} but labels {legs}; give each axis one")
        described.append((name, legs, shape))
    check_extents(described)
    return operands, [legs for _, legs, _ in described]


def _integers(labels: Any, owner: str) -> Legs:
    try:
        return tuple(map(operator.index, labels))
    except TypeError:
        raise ArgumentTypeError(
            f"{owner} needs a list of integers, not {labels!r}; for other labels use einsum"
        ) from None


def _summed_and_kept(inputs: Sequence[Legs]) -> tuple[Legs, Legs]:
    counts = Counter(label for legs in inputs for label in legs)
    for label, count in counts.items():
        if label == 0 or count != (2 if label > 0 else 1):
            raise ArgumentError(
                f"label {label} is on {count} of the axes; a positive label must be on two, a"
                " negative one on one, and 0 on none (einsum has no such rule)"
            )
    by_size = sorted(counts, key=abs)
    return tuple(x for x in by_size if x > 0), tuple(x for x in by_size if x < 0)


def _rearranged(labels: Legs, given: Any, name: str) -> Legs:
    order = _integers(given, name)
    if sorted(order) != sorted(labels):
        raise ArgumentError(f"{name} is {order}; it must list each of {labels} once")
    return order


def _path(inputs: Sequence[Legs], order: Legs) -> list[tuple[int, ...]]:
    """Join the tensors at the ends of each label in turn, and then any that are left apart."""
    ends = defaultdict(list)
    for position, legs in enumerate(inputs):
        for label in legs:
            ends[label].append(position)
    holder = list(range(len(inputs)))  # of each operand, the tensor that it is now part of
    groups: list[set[int]] = []
    for label in order:
        group = {holder[position] for position in ends[label]}
        if len(group) > 1:
            holder = [len(inputs) + len(groups) if x in group else x for x in holder]
            groups.append(group)
    if len(set(holder)) > 1 or not groups:
        groups.append(set(holder))
    return path_of(len(inputs), groups)
