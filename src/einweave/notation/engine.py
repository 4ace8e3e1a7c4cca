"""The way down to `einsum`, for notations in which an extent of 1 does not broadcast."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from einweave.errors import ShapeError
from einweave.frontend.einsum import einsum
from einweave.network import Label, Shape
from einweave.notation.arrays import rewrapped
from einweave.semiring import Array, Semiring, element_shape

Labels = tuple[Label, ...]


def is_iterable(value: Any) -> bool:
    """`torch.compile` cannot follow NumPy's test, so the usual cases are settled before it."""
    return isinstance(value, list | tuple) or (not isinstance(value, int) and np.iterable(value))


def labelled_shape(name: str, array: Array, semiring: Semiring) -> Shape:
    """The shape, less the last axis if that holds the components of the semiring's elements."""
    shape, components = tuple(getattr(array, "shape", ())), element_shape(semiring)
    if components and shape[-1:] != components:
        raise ShapeError(
            f"{name} has shape {shape}, but {semiring} needs a last axis of {components[0]} for"
            " the components of an element"
        )
    return shape[: len(shape) - len(components)]


def check_extents(operands: Iterable[tuple[str, Labels, Shape]]) -> None:
    """Refuse a label that has two extents. Each operand is its name, labels and shape."""
    first: dict[Label, tuple[int, str]] = {}
    for name, labels, shape in operands:
        for label, extent in zip(labels, shape, strict=True):
            known, source = first.setdefault(label, (extent, name))
            if extent != known:
                raise ShapeError(
                    f"label {label!r} has extent {known} in {source} but {extent} in {name}"
                )


def contracted(
    arrays: Sequence[Array], inputs: Sequence[Labels], output: Labels, **options: Any
) -> Array:
    """The einsum, as an array even if it has no axes."""
    # Numbered labels let contractions that differ only in their names share a cached plan.
    numbers: dict[Label, int] = {}
    interleaved: list[Any] = []
    for array, labels in zip(arrays, inputs, strict=True):
        interleaved += array, [numbers.setdefault(label, len(numbers)) for label in labels]
    return rewrapped(einsum(*interleaved, [numbers[label] for label in output], **options))


def as_path(operands: int, groups: Iterable[Iterable[int]]) -> list[tuple[int, ...]]:
    """The path that joins each group in turn. Their results are numbered after the operands."""
    remaining, path = list(range(operands)), []
    for result, group in enumerate(groups, operands):
        positions = sorted(map(remaining.index, group))
        for position in reversed(positions):
            del remaining[position]
        remaining.append(result)
        path.append(tuple(positions))
    return path
