"""Exact counts of the allowed assignments and of the optimal ones, and samples of the optimal.

Counts are first made in floats. Whatever adds to a count is no greater than it, so a count below
2^53 was never rounded. A larger one tells how many moduli it will take.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from einweave.problems.model import FORBIDDEN, Model
from einweave.problems.questions.optima import as_integers, reach
from einweave.problems.questions.residues import from_residues, moduli_for, suits_python_integers
from einweave.problems.questions.sums import log_sum
from einweave.problems.questions.totals import Total, Weighing, draw
from einweave.problems.solver import Solver
from einweave.semiring import Array, MaxCount, Modulo, Semiring

EXACT_FLOATS = 2**53
SPARE_BITS = 1  # for the rounding of an estimate


def _add_log_counts(x: Any, y: Any) -> Any:
    best = np.fmax(x[0], y[0])
    ties = (np.where(score == best, log_count, FORBIDDEN) for score, log_count in (x, y))
    return best, np.logaddexp(*ties)


COUNTS = Weighing(MaxCount(), lambda x, total: np.where(x[0] == total[0], x[1] / total[1], 0))
LOG_COUNTS = Weighing(
    Semiring(_add_log_counts, lambda x, y: (x[0] + y[0], x[1] + y[1]), (FORBIDDEN,) * 2, (0, 0)),
    lambda x, total: np.where(x[0] == total[0], np.exp(x[1] - total[1]), 0),
)


class Optima(NamedTuple):
    score: int
    number: int | None
    samples: Array  # a row of states for each


def count_allowed(solver: Solver, model: Model) -> int:
    def count_in(semiring: str | Semiring, dtype: Any) -> Any:
        tables = model.tables(model.is_allowed.astype(np.int64).astype(dtype))
        return solver.contract(model.equation, tables, semiring)

    if (estimate := count_in("sum-product", np.float64)) < EXACT_FLOATS:
        return int(estimate)
    bits = SPARE_BITS + (
        math.log2(estimate) if estimate < math.inf else log2_allowed(solver, model)
    )
    if bits == FORBIDDEN:
        return 0
    if suits_python_integers(solver, bits, moduli_for(bits)):
        return int(count_in("sum-product", object))
    return int(from_residues(lambda modulus: int(count_in(Modulo(modulus), np.int64)), bits))


def log2_allowed(solver: Solver, model: Model) -> float:
    unscored = Model(model.extents, model.scopes, np.where(model.is_allowed, 0, FORBIDDEN))
    return log_sum(solver, unscored).log / math.log(2)


def survey_optima(solver: Solver, model: Model, is_counted: bool, samples: int) -> Optima:
    """For integer scores that allow some assignment. Samples are uniform among the optima."""
    ones = model.is_allowed.astype(np.int64)

    def total_in(weighing: Weighing, scores: Array, counts: Array) -> Total:
        return Total.of(solver, model, weighing, model.tables(np.stack([scores, counts], -1)))

    def residue(modulus: int) -> int:
        weighing = COUNTS._replace(semiring=MaxCount(modulus))
        return int(total_in(weighing, as_integers(model, ones.dtype), ones).value[1])

    def count_below(bits: float) -> int:
        if suits_python_integers(solver, bits, moduli_for(bits)):
            return int(total_in(COUNTS, model.scores, ones).value[1])
        return int(from_residues(residue, bits))

    scores = model.scores.astype(np.float64 if reach(model) < EXACT_FLOATS else object)
    total = total_in(COUNTS, scores, ones)
    score, estimate = total.value
    if estimate < EXACT_FLOATS or scores.dtype == object:
        count = int(estimate)
    elif estimate < math.inf:
        count = count_below(math.log2(estimate) + SPARE_BITS) if is_counted else 0
    else:
        total = total_in(LOG_COUNTS, scores, np.where(model.is_allowed, 0, FORBIDDEN))
        count = count_below(total.value[1] / math.log(2) + SPARE_BITS) if is_counted else 0
    return Optima(int(score), count if is_counted else None, draw(solver, model, total, samples))
