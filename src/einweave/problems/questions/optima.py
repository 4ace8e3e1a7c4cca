"""Finds a factor graph's best score, and an assignment that has it, in max-plus."""

from dataclasses import replace
from typing import Any

import numpy as np

from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN, Scope
from einweave.problems.questions import limbs
from einweave.problems.questions.sums import Total, draw
from einweave.problems.solver import Solver
from einweave.semiring import Arithmetic, Array, as_semiring, choose_encoding

# Integer kernels keep three bits for the sign and for infinity.
MAX_SCORES = {np.dtype(f"i{size}"): 2 ** (8 * size - 3) for size in (2, 4, 8)}
MAX_WORD_SCORE = max(MAX_SCORES.values())
ROUNDED_BITS = 58  # The differences of scores this long, rounded up, still fit that bound.


def best_scores(solver: Solver, batch: Batch, output: Scope = ()) -> Array:
    """Find the greatest scores, with axes for `output` and for the cases."""
    graph = batch.graph
    if _is_long(graph) and limbs.fit(graph) and not output:
        totals = (maximum_in_limbs(solver, batch.conditioned(i)) for i in range(batch.cases))
        return np.array([limbs.joined(total.value) for total in totals], object)
    entries, zero = narrowest(graph)
    best = solver.contract(batch.equation(output), batch.operands(entries, zero), "max-plus")
    best = np.asarray(best, entries.dtype).reshape(*[graph.extents[x] for x in output], -1)
    return np.where(best == zero, FORBIDDEN, best.astype(graph.scores.dtype))[..., : batch.cases]


def best_assignments(solver: Solver, batch: Batch) -> tuple[Array, Array]:
    """Find each case's greatest score, and a row of states that has it unless that is forbidden."""
    graph = batch.graph
    if _is_long(graph):
        rows = [_long_assignment(solver, batch.conditioned(i)) for i in range(batch.cases)]
        is_found, states = map(np.concatenate, zip(*rows, strict=True))
    else:
        is_found, states = _traced(solver, batch)
    return np.where(is_found, graph.score(states), FORBIDDEN), states


def as_integers(graph: FactorGraph, dtype: np.dtype[Any]) -> Array:
    """Cast the scores, with the dtype's least value for minus infinity."""
    return np.where(graph.is_allowed, graph.scores, np.iinfo(dtype).min).astype(dtype)


def _traced(solver: Solver, batch: Batch) -> tuple[Array, Array]:
    """Say which cases allow an assignment, and give a best one for each."""
    graph, tables = batch.graph, batch.operands(*narrowest(batch.graph))
    # The gradient of a maximum is one at the entries of its term, and zero elsewhere.
    with solver.running(batch.equation(), tables, "max-plus") as planned:
        gradients = planned.gradient(*tables, wrt=graph.owners)
    entries = np.zeros((len(tables), batch.width), np.int64)
    for table, gradient in zip(graph.owners, gradients, strict=True):
        entries[table] = gradient.reshape(-1, batch.width).argmax(axis=0)
    states, owned = np.zeros((batch.width, len(graph.extents)), np.int32), graph.owned
    states[:, owned.variables] = entries[owned.tables].T // owned.strides % owned.extents
    return gradients[0].reshape(-1, batch.width).any(axis=0)[: batch.cases], states[: batch.cases]


def _is_long(graph: FactorGraph) -> bool:
    return graph.is_whole and graph.score_bound >= MAX_WORD_SCORE


def maximum_in_limbs(solver: Solver, graph: FactorGraph) -> Total:
    """Find the greatest of whole scores that are too long for one word."""
    split = limbs.split(graph)
    return Total.of(solver, graph, limbs.maximum(split.shape[1]), graph.tables(split))


def _long_assignment(solver: Solver, graph: FactorGraph) -> tuple[Array, Array]:
    """Find the best assignment for scores rounded to a word, and keep it if provably optimal.

    Each entry's gain over the one that this assignment takes is rounded up. If no assignment then
    gains in total, none does without rounding.
    """
    shift = max(0, graph.score_bound.bit_length() - ROUNDED_BITS)

    def with_scores(scores: Array) -> Batch:
        return Batch(replace(graph, scores=np.where(graph.is_allowed, scores, graph.scores)))

    gains = np.where(graph.is_allowed, graph.scores, 0)
    is_found, states = _traced(solver, with_scores(gains >> shift))
    for scope, table in zip(graph.scopes, graph.tables(gains), strict=True):
        table -= table[tuple(states[0, variable] for variable in scope)]
    if not is_found[0] or best_scores(solver, with_scores(-(-gains >> shift)))[0] == 0:
        return is_found, states
    if limbs.fit(graph):
        return is_found, draw(solver, graph, maximum_in_limbs(solver, graph), 1, solver.seed)
    return _traced(solver, Batch(graph))


def max_plus(graph: FactorGraph) -> Arithmetic:
    """Give the arithmetic in which a graph's best score would be found."""
    return choose_encoding(as_semiring("max-plus"), narrowest(graph)[0].dtype).arithmetic


def narrowest(graph: FactorGraph) -> tuple[Array, Any]:
    """Give the scores in the narrowest dtype that adds them exactly, and what forbids in that."""
    for dtype, most in MAX_SCORES.items() if graph.is_whole else ():
        if graph.score_bound < most:
            return as_integers(graph, dtype), np.iinfo(dtype).min
    return graph.scores, FORBIDDEN
