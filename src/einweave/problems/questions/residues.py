"""Integers too large for a machine word: from their residues, or else as Python's own."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from einweave.problems.solver import Solver
from einweave.semiring.integers import LARGEST_MODULUS

MODULUS_BITS = 60  # at least
LARGEST_INVERTIBLE = 2000  # Every number up to this has an inverse modulo each of the moduli.

SECONDS_PER_MODULUS = 0.5  # to plan again and compile, since a modulus is part of the kernels
# A multiply-add of Python's integers takes this long, and twice as long at so many bits.
INTEGER_SECONDS, INTEGER_BITS, KARATSUBA_POWER = 1e-7, 500, 1.58
INTEGER_OVERHEAD_BYTES = 40
# The engine cannot count the memory of integers, so it is kept to a small share of any limit.
INTEGER_SHARE, MOST_INTEGER_BYTES = 1 / 32, 32 << 20


def from_residues(residue: Callable[[int], Any], bits: float) -> Any:
    """The number below 2^bits, or the array of them, by the Chinese remainder theorem."""
    value, product = 0, 1
    for modulus in itertools.islice(_moduli(), moduli_for(bits)):
        value += (residue(modulus) - value) * pow(product, -1, modulus) % modulus * product
        product *= modulus
    return value


def moduli_for(bits: float) -> int:
    return int(bits // MODULUS_BITS) + 1


def suits_python_integers(solver: Solver, bits: float, moduli: int) -> bool:
    """Whether a network that has run once is so narrow that they would beat these moduli."""
    cost, _, device = solver.statistics
    # Numbers grow along the tree, so few of the products are between two of full length.
    seconds = cost.multiply_adds * INTEGER_SECONDS * (1 + bits / INTEGER_BITS)
    seconds += cost.largest_tensor * INTEGER_SECONDS * (bits / INTEGER_BITS) ** KARATSUBA_POWER
    held_bytes = cost.largest_tensor * (INTEGER_OVERHEAD_BYTES + bits / 8)
    room_bytes = min(INTEGER_SHARE * solver.limit_bytes, MOST_INTEGER_BYTES)
    return device == "cpu" and seconds < moduli * SECONDS_PER_MODULUS and held_bytes < room_bytes


def _moduli() -> Iterator[int]:
    """The largest that kernels take. They need not be prime, only to share no factor."""
    factors = _small_factors()
    for modulus in range(LARGEST_MODULUS - 1, 0, -2):
        if math.gcd(modulus, factors) == 1:
            factors *= modulus
            yield modulus


@functools.cache
def _small_factors() -> int:
    return math.lcm(*range(1, LARGEST_INVERTIBLE + 1))
