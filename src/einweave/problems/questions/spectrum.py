"""How many assignments have each score, as the coefficients of the sum of x^score.

The polynomial is evaluated at 0, 1, 2 and so on, in residues, and interpolated (Liu, Gao, Cain,
Lukin and Wang, 2023). A narrow network is instead evaluated once, at a power of two so large that
the coefficients lie side by side in the result. Where the degree is too high for either, but the
assignments are few, they are listed.
"""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from einweave._support.units import format_count
from einweave.errors import ArgumentError
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN
from einweave.problems.questions import counts
from einweave.problems.questions.counts import MARGIN_BITS, MAX_INVERTIBLE, moduli_for
from einweave.problems.questions.optima import best_scores
from einweave.problems.questions.ranks import optimal_pages
from einweave.problems.questions.sums import log_sums
from einweave.problems.solver import Solver
from einweave.semiring import Array, Modulo

BATCH_ELEMENTS = 1 << 22  # Tensors of this size hide the cost of starting each step.
MAX_LISTED = 1 << 21  # Each may have a score of its own, and so an entry in the answer.


def counts_by_score(solver: Solver, graph: FactorGraph) -> dict[int, int]:
    """Count the assignments with each of a graph's whole scores, from the least up."""
    if graph.has_forbidden_table:
        return {}
    is_allowed, least = graph.is_allowed, np.array([*map(int, graph.least)], object)
    powers = np.where(is_allowed, graph.integers - least.repeat(np.diff(graph.starts)), 0)
    unit, offset = math.gcd(*set(powers.tolist())) or 1, sum(least.tolist())
    shifted = replace(graph, scores=np.where(is_allowed, powers // unit, FORBIDDEN))
    if (degree := best_scores(solver, Batch(shifted))[0]) == FORBIDDEN:
        return {}
    unscored = graph.unscored()
    bits = log_sums(solver, Batch(unscored))[0] / math.log(2)
    if degree <= MAX_INVERTIBLE:
        found = _coefficients(solver, shifted, degree, math.ceil(bits) + MARGIN_BITS)
        return {offset + unit * power: count for power, count in enumerate(found) if count}
    if bits > math.log2(MAX_LISTED):
        raise ArgumentError(
            f"the scores span {format_count(degree)} steps of their greatest common divisor, and"
            f" the limit is {MAX_INVERTIBLE:,} unless there are at most {MAX_LISTED:,} solutions;"
            " round the scores, or ask for the best ones or for the partition function"
        )
    tally: Counter[int] = Counter()
    for rows in optimal_pages(solver, unscored) or ():
        tally.update(map(int, graph.score(rows).tolist()))
    return dict(sorted(tally.items()))


def _coefficients(solver: Solver, graph: FactorGraph, degree: int, bits: int) -> list[int]:
    """Count the assignments with each score from zero to `degree`. The counts are below 2^bits."""
    is_possible = graph.is_allowed & (graph.scores <= degree)
    exponents = np.where(is_possible, graph.scores, -1).astype(np.int64)

    def tables_at(points: Array, modulus: int | None = None) -> list[Array]:
        rows = [points**exponent for exponent in range(exponents.max() + 1)]
        powers = np.array([*rows, 0 * points], object)  # The last is for what is forbidden.
        if modulus:
            powers = (powers % modulus).astype(np.int64)
        return Batch(graph, width=points.size).tables(powers[exponents])

    if counts.suits_python_integers(solver, bits * (degree + 1), moduli_for(bits)):
        packed = solver.contract(graph.equation, tables_at(np.array([1 << bits], object)))
        return [int(packed) >> bits * power & (1 << bits) - 1 for power in range(degree + 1)]

    largest = max(solver.latest[0].largest_tensor, exponents.size)
    batches = math.ceil((degree + 1) / max(1, BATCH_ELEMENTS // largest))
    points = np.arange(batches * math.ceil((degree + 1) / batches), dtype=object)
    equation = Batch(graph, width=points.size // batches).equation()

    def coefficients(modulus: int) -> Array:
        values = [
            np.ravel(solver.contract(equation, tables_at(batch, modulus), Modulo(modulus)))
            for batch in np.split(points, batches)
        ]
        return _interpolated(np.concatenate(values)[: degree + 1].astype(object), modulus)

    return list(counts.from_residues(coefficients, bits))


def _interpolated(values: Array, modulus: int) -> Array:
    """Find the coefficients from the values at 0, 1, 2 and so on, by divided differences."""
    for order in range(1, len(values)):
        values[order:] = np.diff(values[order - 1 :]) * pow(order, -1, modulus) % modulus
    for point in reversed(range(len(values) - 1)):
        values[point:-1] = (values[point:-1] - point * values[point + 1 :]) % modulus
    return values
