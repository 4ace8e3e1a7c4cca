"""Narrows a wide factor graph whose constraints allow few assignments, for every question at once.

A search splits the allowed assignments into cubes. One new variable then says which cube holds,
and every other is tied to it alone. That *star* gives each assignment the same score, so counts,
samples and evidence need nothing more, and it is contracted in a moment.
"""

import functools
import math

import numpy as np

from einweave._support.cache import BoundedCache
from einweave.problems.enumeration.search import MAX_STATES, CubeSearch
from einweave.problems.factors.elimination import is_narrow
from einweave.problems.factors.equivalences import may_have_equivalents, without_equivalents
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.shapes import Shapes
from einweave.problems.factors.terms import FORBIDDEN, Factor
from einweave.problems.orders import GREEDY_EXCESS, Orders
from einweave.problems.reduction.graph import Integers
from einweave.problems.solver import Solver
from einweave.semiring import as_semiring, choose_encoding

MIN_BITS = 24  # of all the assignments. Fewer are contracted in no time.
# Of the assignments, if the tables were independent. That falls short far more often than not.
MAX_EXPECTED_BITS = 40
MAX_ENTRIES, BYTES_PER_ENTRY = 1 << 24, 64  # of the star, with the copies that a question makes
MIN_SECONDS = 0.5  # of a greedy contraction. A shorter one is left as it is.
MIN_SUBSTITUTED_SECONDS = 30  # likewise, before equivalent variables are taken out
# Of the contraction's time, what the search may take, since it may well come to nothing.
SHARE, MAX_SECONDS, ROUND_SECONDS = 0.1, 60, 0.02
MAX_UNPRICED_SECONDS = 10  # that a hopeless greedy order is taken to stand for


def narrowest_graph(solver: Solver, shapes: Shapes) -> FactorGraph:
    """Give a star if one is found in a share of the contraction's time, or else the best shape."""
    plain = shapes.plain
    max_cubes = int(min(MAX_ENTRIES, solver.limit_bytes / BYTES_PER_ENTRY)) // max(
        1, sum(plain.extents)
    )
    if not (max_cubes and _may_be_tight(plain)):
        return _best_shape(solver, shapes)
    if (greedy := _seconds(solver, plain, False)) < MIN_SECONDS or solver.resumes(plain):
        return shapes.best(solver)
    search, graph = CubeSearch(plain, max_cubes), None
    _run(solver, search, max(min(greedy, 1), min(greedy / GREEDY_EXCESS, MAX_UNPRICED_SECONDS)))
    if not search.is_over:
        _run(solver, search, _seconds(solver, graph := _best_shape(solver, shapes), True))
    if (cubes := search.cubes) is None:
        return graph or _best_shape(solver, shapes)
    return star(plain, cubes)


def _best_shape(solver: Solver, shapes: Shapes) -> FactorGraph:
    """Give the best shape, without its equivalent variables if it is wide and that narrows it."""
    graph = shapes.best(solver)
    if not may_have_equivalents(graph) or is_narrow(graph):
        return graph
    seconds = _seconds(solver, graph, False)
    if seconds < MIN_SUBSTITUTED_SECONDS or solver.resumes(graph):
        return graph
    with solver.timing("plan"):
        other = without_equivalents(graph)
    return other if other is not graph and _seconds(solver, other, False) <= seconds else graph


def _seconds(solver: Solver, graph: FactorGraph, is_annealed: bool) -> float:
    """Price a contraction on the CPU, since a model keeps its graph whatever the device."""
    orders = Orders(BoundedCache(1), solver.orders.options._replace(device="cpu"), 0)
    arithmetic = choose_encoding(as_semiring("sum-product"), np.dtype(np.float64)).arithmetic
    with solver.timing("plan"):
        return orders.price(graph.network, arithmetic, is_annealed).seconds


def _may_be_tight(graph: FactorGraph) -> bool:
    bits = math.fsum(map(math.log2, graph.extents))
    if bits < MIN_BITS or max(graph.extents) > MAX_STATES or graph.is_allowed.all():
        return False
    return bool(bits + np.log2(graph.allowed_shares).sum() <= MAX_EXPECTED_BITS)


def _run(solver: Solver, search: CubeSearch, contraction_seconds: float) -> None:
    seconds = min(SHARE * contraction_seconds, MAX_SECONDS, solver.run_limit)
    with solver.timing("run"):
        while not search.is_over and search.seconds < seconds:
            search.run(min(ROUND_SECONDS, seconds))  # Ctrl-C is seen between rounds.


def star(graph: FactorGraph, cubes: Integers) -> FactorGraph:
    """Tie each variable to a last one that numbers the cubes, which must be complete."""
    dtype, hub = graph.scores.dtype, len(graph.extents)
    if not len(cubes):
        return FactorGraph.of(graph.extents, [Factor((), np.array(FORBIDDEN))], graph.is_whole)
    firsts = np.bitwise_count((cubes & -cubes) - 1).T
    own = np.zeros(len(cubes), dtype)
    spokes = [np.zeros((len(cubes), extent), dtype) for extent in graph.extents]
    scores = np.where(graph.is_allowed, graph.scores, np.zeros((), dtype))
    for scope, table in zip(graph.scopes, graph.tables(scores), strict=True):
        if not table.any():
            continue
        # In each cube, the table depends on one variable at most, and that one takes its scores.
        at, is_open = [firsts[x] for x in scope], np.ones(len(cubes), bool)
        for axis, variable in enumerate(scope):
            takes = is_open & (cubes[:, variable] & cubes[:, variable] - 1 != 0)
            others = tuple(x[takes] for x in at[:axis] + at[axis + 1 :])
            spokes[variable][takes] += np.moveaxis(table, axis, -1)[others]
            is_open &= ~takes
        own[is_open] += table[tuple(x[is_open] for x in at)]
    factors = [Factor((hub,), own)]
    for variable, spoke in enumerate(spokes):
        if graph.extents[variable] > 1:
            spoke[cubes[:, variable, None] >> np.arange(spoke.shape[1]) & 1 == 0] = FORBIDDEN
            factors.append(Factor((variable, hub), spoke.T))
    return FactorGraph.of([*graph.extents, len(cubes)], factors, graph.is_whole, dtype)


@functools.cache
def load_kernels() -> None:
    """Compile every kernel, or read it from disk, by using it on a bit."""
    CubeSearch(FactorGraph.of([2], []), 1).run(ROUND_SECONDS)
