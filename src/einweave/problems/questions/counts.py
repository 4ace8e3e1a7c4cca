"""Exact counts of the allowed assignments and of the optimal ones, and samples of the optima.

Counts are first made in floats. No partial sum exceeds the count, so a count below 2^53 was never
rounded. A larger one is made again from its residues, or in Python's integers if that is quicker.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from einweave.problems.factors.batch import Batch
from einweave.problems.factors.exact import EXACT_FLOATS
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN
from einweave.problems.questions import limbs
from einweave.problems.questions.optima import as_integers
from einweave.problems.questions.sums import SamplingRule, Total, draw
from einweave.problems.solver import Solver
from einweave.semiring import Arithmetic, Array, MaxCount, Modulo, Semiring, choose_encoding

MARGIN_BITS = 1  # for the rounding of an estimate
ROUNDER = 1.5 * 2.0**52  # Adding this and taking it away rounds a float to a whole number.

COUNTS = SamplingRule(MaxCount(), lambda x, total: np.where(x[0] == total[0], x[1] / total[1], 0))
PLAIN_COUNTS = limbs.CountArithmetic(np.add, np.multiply, 0, 1, np.divide)
LOG_COUNTS = limbs.CountArithmetic(
    np.logaddexp, np.add, FORBIDDEN, 0, lambda x, total: np.exp(x - total)
)

MODULUS_BITS = 60  # Kernels take moduli up to 2^61.
FLOAT_MODULUS_BITS = 25  # The product of two residues is then exact in a float.
MAX_INVERTIBLE = 2000  # Every number up to this has an inverse modulo each of the moduli.

SECONDS_PER_MODULUS = 0.5  # to plan again and compile, since a modulus is part of the kernels
# A multiply-add of Python's integers takes this long, and twice as long at so many bits.
INTEGER_SECONDS, INTEGER_BITS, KARATSUBA_POWER = 1e-7, 500, 1.58
INTEGER_OVERHEAD_BYTES = 40
# The engine cannot count the memory of integers, so it is kept to a small share of any limit.
INTEGER_SHARE, MAX_INTEGER_BYTES = 1 / 32, 32 << 20


class Optima(NamedTuple):
    score: Any  # an int, or minus infinity
    number: int | None
    samples: Array  # a row of states for each


def count_allowed(solver: Solver, batch: Batch) -> list[int]:
    """Count the assignments that each case allows."""
    equation, ones = batch.equation(), batch.graph.is_allowed.astype(np.int64)

    def count_in(semiring: str | Semiring, dtype: Any) -> Array:
        counts = solver.contract(equation, batch.operands(ones.astype(dtype), 0), semiring)
        return np.ravel(np.asarray(counts, dtype)).astype(object)[: batch.cases]

    floats = batch.operands(ones.astype(np.float64), 0)
    mantissas, exponent = solver.contract(equation, floats, return_exponent=True)
    bits = MARGIN_BITS + math.log2(np.max(mantissas) or 1) + exponent
    if 2**exponent <= EXACT_FLOATS:
        counts = np.ldexp(np.ravel(mantissas)[: batch.cases], exponent)
    elif suits_python_integers(solver, bits, moduli_for(bits)):
        counts = count_in("sum-product", object)
    else:
        counts = from_residues(lambda modulus: count_in(Modulo(modulus), np.int64), bits)
    return list(map(int, counts))


def count_optima(
    solver: Solver, graph: FactorGraph, is_counted: bool, samples: int, seed: int
) -> Optima:
    """Count and uniformly sample the optima of a graph's whole scores."""
    ones, scores = graph.is_allowed.astype(np.int64), _exact_scores(graph)
    is_split = scores.shape[1] > 1

    def total_in(rule: SamplingRule, scores: Array, counts: Array) -> Total:
        return Total.of(solver, graph, rule, graph.tables(np.column_stack([scores, counts])))

    def total_in_limbs(counting: limbs.CountArithmetic, counts: Array) -> Total:
        return total_in(limbs.maximum(scores.shape[1], counting), scores, counts)

    def residue(modulus: int) -> int:
        if is_split:
            return int(total_in_limbs(_residue_counts(modulus), ones).value[-1])
        rule = COUNTS._replace(semiring=MaxCount(modulus))
        return int(total_in(rule, as_integers(graph, ones.dtype), ones).value[1])

    def count_below(bits: float) -> int:
        width = FLOAT_MODULUS_BITS if is_split else MODULUS_BITS
        if suits_python_integers(solver, bits, moduli_for(bits, width)):
            return int(total_in(COUNTS, graph.integers, ones).value[1])
        return int(from_residues(residue, bits, width))

    total = total_in_limbs(PLAIN_COUNTS, ones) if is_split else total_in(COUNTS, scores, ones)
    score, estimate = limbs.joined(total.value[:-1]), total.value[-1]
    if score == FORBIDDEN:
        count = samples = 0
    elif estimate < EXACT_FLOATS or scores.dtype == object:
        count = int(estimate)
    elif estimate < math.inf:
        count = count_below(math.log2(estimate) + MARGIN_BITS) if is_counted else 0
    else:
        total = total_in_limbs(LOG_COUNTS, np.where(graph.is_allowed, 0, FORBIDDEN))
        count = count_below(total.value[-1] / math.log(2) + MARGIN_BITS) if is_counted else 0
    return Optima(score, count if is_counted else None, draw(solver, graph, total, samples, seed))


def max_count() -> Arithmetic:
    """Give the arithmetic in which optima are first counted."""
    return choose_encoding(MaxCount(), np.dtype(np.float64)).arithmetic


def _exact_scores(graph: FactorGraph) -> Array:
    """Give each score a row: one float if that is exact, or else limbs, or else an object."""
    if graph.score_bound < EXACT_FLOATS:
        return graph.scores.astype(np.float64)[:, None]
    return limbs.split(graph) if limbs.fit(graph) else graph.scores[:, None]


@functools.lru_cache(maxsize=64)
def _residue_counts(modulus: int) -> limbs.CountArithmetic:
    """Count modulo `modulus` in floats, since limbs are floats. A residue may be negative."""

    def reduced(x: Any) -> Any:
        return x - (x / modulus + ROUNDER - ROUNDER) * modulus

    return PLAIN_COUNTS._replace(
        add=lambda x, y: reduced(x + y), multiply=lambda x, y: reduced(x * y)
    )


def from_residues(residue: Callable[[int], Any], bits: float, width: int = MODULUS_BITS) -> Any:
    """Rebuild a number below 2^bits, or an array of them, by the Chinese remainder theorem.

    The moduli have a little over `width` bits.
    """
    value, product = 0, 1
    for modulus in itertools.islice(_moduli(width), moduli_for(bits, width)):
        value += (residue(modulus) - value) * pow(product, -1, modulus) % modulus * product
        product *= modulus
    return value


def moduli_for(bits: float, width: int = MODULUS_BITS) -> int:
    return int(bits // width) + 1


def suits_python_integers(solver: Solver, bits: float, moduli: int) -> bool:
    """Say whether Python's integers would beat so many moduli, on the network that has just run."""
    cost, device = solver.latest
    # Numbers grow along the tree, so few of the products are between two of full length.
    seconds = cost.multiply_adds * INTEGER_SECONDS * (1 + bits / INTEGER_BITS)
    seconds += cost.largest_tensor * INTEGER_SECONDS * (bits / INTEGER_BITS) ** KARATSUBA_POWER
    held_bytes = cost.largest_tensor * (INTEGER_OVERHEAD_BYTES + bits / 8)
    budget_bytes = min(INTEGER_SHARE * solver.limit_bytes, MAX_INTEGER_BYTES)
    return device == "cpu" and seconds < moduli * SECONDS_PER_MODULUS and held_bytes < budget_bytes


def _moduli(width: int) -> Iterator[int]:
    """Yield coprime moduli, from the largest below 2^(width + 1) down. They need not be prime."""
    factors = _small_factors()
    for modulus in range((2 << width) - 1, 0, -2):
        if math.gcd(modulus, factors) == 1:
            factors *= modulus
            yield modulus


@functools.cache
def _small_factors() -> int:
    return math.lcm(*range(1, MAX_INVERTIBLE + 1))
