"""Groups arrays into *families of shapes*: those with similar extents and one order in memory.

Whatever is decided for a family is decided for the rounded extents, so that a call's bits do not
depend on which member came first.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from einweave.network.equation import Shape

# An array's shape and strides, and the stride of one element in the same unit.
ArrayLayout: TypeAlias = tuple[Shape, Sequence[int], int]
# The axes that move through memory, fastest first, and whether each starts where the last ends.
MemoryOrder: TypeAlias = tuple[tuple[int, bool], ...]

MAX_EXACT_EXTENT = 11  # Tensors have many short axes, whose roundings would multiply.
MAX_OFFSET = 2**31 - 1


@functools.lru_cache(4096)
def rounded(extent: int) -> int:
    """Give the extent that stands for this one in a family of shapes: the nearest power of two."""
    return extent if extent <= MAX_EXACT_EXTENT else 1 << (extent * extent).bit_length() // 2


def family_key(
    layouts: Iterable[ArrayLayout], coarse: Callable[[int], int] = rounded
) -> tuple[Any, ...]:
    key: list[Any] = []
    for shape, strides, unit in layouts:
        key += memory_order(shape, strides, unit), *map(coarse, shape)
    return tuple(key)


def memory_order(shape: Shape, strides: Sequence[int], unit: int) -> MemoryOrder | None:
    """Describe how an array lies, or give None if 32-bit offsets of whole elements cannot."""
    packed = unit = unit or 1  # A dtype may have no bytes.
    for axis in range(len(shape) - 1, -1, -1):
        if strides[axis] != packed or shape[axis] < 2:
            break
        packed *= shape[axis]
    else:
        return c_order(len(shape))
    order, packed, reach = [], unit, 0
    for size, axis in sorted([(abs(x), i) for i, x in enumerate(strides) if x and shape[i] > 1]):
        order.append((axis, strides[axis] == packed))
        packed, reach = strides[axis] * shape[axis], reach + size * shape[axis]
        if size % unit:
            return None
    return tuple(order) if reach <= MAX_OFFSET * unit else None


@functools.cache
def c_order(rank: int) -> MemoryOrder:
    return tuple((axis, True) for axis in reversed(range(rank)))
