"""Rows of bits: reads them as numbers, finds the distinct ones, and draws them."""

import numpy as np

from einweave.errors import ArgumentError
from einweave.semiring import Array

SIGNIFICANT_BITS = 3  # in a number of rows, so that lists of about one length share a plan


def as_numbers(bits: Array) -> Array:
    return bits @ (1 << np.arange(bits.shape[1] - 1, -1, -1))


def as_bits(numbers: Array, width: int) -> Array:
    return (numbers[:, None] >> np.arange(width - 1, -1, -1) & 1).astype(np.uint8)


def rounded_up(count: int) -> int:
    dropped = max(0, count.bit_length() - SIGNIFICANT_BITS)
    return -(-count >> dropped) << dropped


def distinct_rows(bits: Array) -> tuple[Array, Array]:
    """Give the first of each distinct row of bits, and each row's position among them."""
    packed = np.packbits(np.pad(bits, [(0, 0), (0, 1)]), axis=1)
    words = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}").ravel()
    _, firsts, positions = np.unique(words, return_index=True, return_inverse=True)
    return firsts, positions


def drawn(weights: Array, rows: Array, generator: np.random.Generator) -> Array:
    """Draw a column for each of some rows, in proportion to that row's weights."""
    sums = np.cumsum(weights, axis=1, dtype=float)
    if not (sums[:, -1] > 0).all():
        raise ArgumentError("a shot's probabilities left the range of floats; use complex128")
    # Row r's sums then climb from r to r + 1, so that one search serves all the rows.
    sums = sums / sums[:, -1:] + np.arange(len(sums))[:, None]
    points = np.minimum(rows + generator.random(len(rows)), np.nextafter(rows + 1.0, 0))
    return sums.ravel().searchsorted(points, side="right") - rows * weights.shape[1]
