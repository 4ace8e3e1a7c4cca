"""Keeps a tensor's zeros exact, and reads its structure from where they lie."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from einweave.semiring import Array

# The relative error that a dozen products of gates may gather.
ROUNDING = 16 * np.finfo(np.float64).eps


class Tie(NamedTuple):
    """The tensor is zero unless `bits[axis] == bits[other] ^ flip`, or just `flip` if no other."""

    axis: int
    other: int | None
    flip: int


def without_noise(sums: Array, magnitudes: Array) -> Array:
    """Clear the sums whose terms cancelled, given the sums of the terms' absolute values.

    An element that is small because its terms are is kept, however small.
    """
    return np.where(abs(sums) > ROUNDING * magnitudes, sums, 0)


def ties(tensor: Array) -> tuple[Tie, ...]:
    """Those of a tensor that is not all zero, and whose extents are all 2."""
    return _ties(tensor.ndim, (tensor != 0).tobytes())


@functools.lru_cache(maxsize=4096)
def _ties(rank: int, is_nonzero: bytes) -> tuple[Tie, ...]:
    bits = np.argwhere(np.frombuffer(is_nonzero, bool).reshape((2,) * rank)).T
    columns = [(axis, None, bits[axis]) for axis in range(rank)]
    sums = [(i, j, bits[i] ^ bits[j]) for i, j in itertools.combinations(range(rank), 2)]
    return tuple(Tie(i, j, int(x[0])) for i, j, x in [*columns, *sums] if (x == x[0]).all())
