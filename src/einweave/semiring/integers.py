"""Integers that stay exact: infinities among them, and casts that refuse to wrap.

Kernels add integers without checks. That is safe because the operands' ranges are checked first:
an infinity is stored just short of a quarter of the way round the dtype, where two of them still
add without wrapping, and finite sums are shown to stay within an eighth, where none looks like it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from einweave._support.arrays import pieces
from einweave.errors import ArgumentTypeError, IntegerOverflowError
from einweave.semiring.definition import Array, Encoding, Values

INT64 = np.dtype(np.int64)
FEW_ELEMENTS = 64  # Python looks through these sooner than NumPy could begin.
GPU_SURVEY = 1 << 30  # elements. CuPy's quick reductions count them in 32 bits.


@dataclass(frozen=True)
class Infinity:
    """The zero of max-plus (`sign` is -1) or min-plus (+1) among integers."""

    sign: int

    def spelling(self, dtype: np.dtype[Any]) -> int | None:
        """Return the value that users write for it. Unsigned dtypes have no minus infinity."""
        if dtype.kind == "i" or (dtype.kind == "u" and self.sign > 0):
            return int(np.iinfo(dtype).max if self.sign > 0 else np.iinfo(dtype).min)
        return None

    def stored(self, working: np.dtype[Any]) -> float:
        """Return the value that kernels use for it."""
        if working.kind == "i":
            return self.sign * ((1 << 8 * working.itemsize - 2) - 1)
        return self.sign * math.inf

    def survey(self, operand: Array, most_elements: int) -> tuple[int, bool]:
        """Find the greatest magnitude of an operand's finite values, and whether all are finite."""
        if operand.dtype.kind not in "biu":
            raise ArgumentTypeError(
                f"an operand is {operand.dtype}, whose infinities an integer dtype= would lose;"
                " convert it to integers first, or leave dtype out"
            )
        infinity, largest, is_finite = self.spelling(operand.dtype), 0, True
        if operand.size <= FEW_ELEMENTS:
            values = operand.ravel().tolist()
            return max([0, *(abs(x) for x in values if x != infinity)]), infinity not in values
        for part in _surveyed_pieces(operand, most_elements):
            extremes = part.min(), part.max()  # Both are queued before a GPU is waited for.
            found = [*map(int, extremes)]
            if infinity in found:
                is_finite = False
                finite = (np.where(x == infinity, 0, x) for x in pieces(part, most_elements))
                found = [max(max(-int(x.min()), int(x.max())) for x in finite)]
            largest = max(largest, *map(abs, found))
        return largest, is_finite

    def working_dtype(self, dtype: np.dtype[Any], operands: Values) -> tuple[np.dtype[Any], bool]:
        """Widen `dtype` until no sum can overflow it, and tell whether all values are finite."""
        surveys = [self.survey(array, operands.piece) for array in operands.arrays]
        reach = sum(largest for largest, _ in surveys)
        for size in (2, 4, 8):
            if size >= dtype.itemsize and reach < 2 ** (8 * size - 3):
                return np.dtype(f"i{size}"), all(is_finite for _, is_finite in surveys)
        raise IntegerOverflowError(
            f"sums of these operands could reach {reach:,} and overflow the 2^61 that integer"
            f" tropical arithmetic allows; write infinity as {self.spelling(INT64)} in int64,"
            " or pass dtype=float or dtype=object"
        )

    def encode(self, operand: Array, target: Array) -> None:
        np.copyto(target, operand, casting="unsafe")
        infinity = self.spelling(operand.dtype)
        if infinity is not None:
            np.copyto(target, self.stored(target.dtype), where=operand == infinity)

    def decode(self, raw: Array, dtype: np.dtype[Any]) -> Array:
        return self._spell(raw, self.sign * raw > abs(self.stored(raw.dtype)) // 2, dtype)

    def recast(self, result: Array, dtype: np.dtype[Any]) -> Array:
        infinity = self.spelling(result.dtype)
        if infinity is None:
            return narrow(result, dtype, reserved=self.spelling(dtype))
        return self._spell(result, result == infinity, dtype)

    def _spell(self, values: Array, is_infinite: Array, dtype: np.dtype[Any]) -> Array:
        """Cast the values to `dtype`, with its own infinity where they are infinite."""
        np.copyto(values, 0, where=is_infinite)
        infinity = self.spelling(dtype) if dtype.kind in "iu" else self.sign * math.inf
        result = narrow(values, dtype, reserved=self.spelling(dtype))
        if infinity is not None:
            np.copyto(result, dtype.type(infinity), where=is_infinite)
        elif is_infinite.any():
            raise IntegerOverflowError(
                f"a result is minus infinity, which overflows {dtype}; use a signed dtype"
            )
        return result


def _surveyed_pieces(operand: Array, most_elements: int) -> Iterator[Array]:
    """Cut an operand, coarsely where CuPy needs no copy, since each piece waits for the GPU."""
    for part in pieces(operand, GPU_SURVEY):
        is_whole = part.flags.c_contiguous and not isinstance(part, np.ndarray)
        yield from [part] if is_whole else pieces(part, most_elements)


def narrow(values: Array, dtype: np.dtype[Any], reserved: int | None = None) -> Array:
    """Cast exact integers, refusing any that an integer `dtype` lacks or holds as `reserved`."""
    if values.size and values.dtype != dtype and {values.dtype.kind, dtype.kind} <= {"i", "u"}:
        limits = np.iinfo(dtype)
        for value in (int(values.min()), int(values.max())):
            if value == reserved or not limits.min <= value <= limits.max:
                wider = "int64" if value <= np.iinfo(INT64).max else "object"
                raise IntegerOverflowError(
                    f"the result holds {value:,}, which overflows {dtype}; use {wider}"
                )
    return values.astype(dtype, order="K", copy=False)


@dataclass(frozen=True)
class ExactEncoding(Encoding):
    """Integers that may be cast to a narrower dtype only if they fit it."""

    def decode(self, result: Array) -> Array:
        return narrow(result, self.result_dtype)

    def recast(self, result: Array, dtype: np.dtype[Any]) -> Array:
        return narrow(result, dtype)
