"""Lists a factor graph's assignments: the k best in order, or all the optimal ones page by page."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from einweave.api.plan import runner_of
from einweave.autodiff.ranking import best_terms, optimal_terms
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN
from einweave.problems.questions import limbs
from einweave.problems.questions.optima import maximum_in_limbs
from einweave.problems.questions.sums import SamplingRule, Total, as_rows, log_sums
from einweave.problems.solver import Solver
from einweave.semiring import Array

# Sums below these have exact differences.
MAX_SCORES = {np.float32: 2**23, np.float64: 2**52}
MAX_UNCOUNTED = 1 << 12  # Room for more of the best is set aside only if there are so many.
MAXIMUM = SamplingRule("max-plus", np.equal)

# Each page takes a run, so pages are long, but for the first of a quick network.
PAGE_STATES, MIN_PAGE, FIRST_PAGE, CHEAP_RUN_SECONDS = 1 << 21, 16, 256, 0.01
BYTES_PER_PAGE_STATE = 512  # of a memory limit: a few copies of each, and a small share


def ranked(solver: Solver, graph: FactorGraph, most: int) -> tuple[list[int], Array]:
    """Give the greatest of a graph's whole scores in order, and a row of states for each."""
    total = _exact_maximum(solver, graph)
    if not most or (optimum := limbs.joined(total.value)) == FORBIDDEN:
        return [], as_rows(graph, {}, 0)
    if most > MAX_UNCOUNTED:
        log = log_sums(solver, Batch(graph.unscored()))[0]
        most = min(most, math.ceil(math.exp(min(log, math.log(most)))) + 1)
    with solver.running(graph.equation, total.operands, total.rule.semiring) as planned:
        regrets, states = best_terms(runner_of(planned), total.operands, total.value, most)
    return [optimum - int(x) for x in regrets.tolist()], as_rows(graph, states, regrets.size)


def optimal_pages(solver: Solver, graph: FactorGraph) -> Iterator[Array] | None:
    """Give an iterator over pages of rows of states, or None if every assignment is forbidden."""
    total = _exact_maximum(solver, graph)
    if limbs.joined(total.value) == FORBIDDEN:
        return None
    states = min(PAGE_STATES, solver.limit_bytes / BYTES_PER_PAGE_STATE)
    page = max(MIN_PAGE, int(states) // max(len(graph.extents), 32))
    first = min(page, FIRST_PAGE) if solver.latest[0].seconds < CHEAP_RUN_SECONDS else page
    sizes = itertools.chain([first], itertools.repeat(page))
    with solver.running(graph.equation, total.operands, total.rule.semiring) as planned:
        pages = optimal_terms(runner_of(planned), total.operands, total.value, sizes)
    return (as_rows(graph, x, len(next(iter(x.values()), [0]))) for x in pages)


def _exact_maximum(solver: Solver, graph: FactorGraph) -> Total:
    dtypes = [dtype for dtype, most in MAX_SCORES.items() if graph.score_bound < most]
    if dtypes or not limbs.fit(graph):
        return Total.of(
            solver, graph, MAXIMUM, graph.tables(graph.scores.astype([*dtypes, object][0]))
        )
    return maximum_in_limbs(solver, graph)
