"""Recognises a factor graph as a heaviest independent set, and writes one as a factor graph."""

from typing import NamedTuple

import numpy as np

from einweave.problems.factors.exact import EXACT_FLOATS
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN, Factor
from einweave.problems.reduction.graph import Integers, WeightedGraph
from einweave.semiring import Array

MAX_TOTAL = 2**61  # of the scores, so that no sum of weights overflows

_NOT_BOTH = np.array([[0, 0], [0, FORBIDDEN]])


class Conflicts(NamedTuple):
    """A graph whose independent sets are the assignments, the heaviest with the best score."""

    graph: WeightedGraph
    variables: Integers  # by vertex
    chosen_states: Integers  # by variable


def as_conflicts(graph: FactorGraph) -> Conflicts | None:
    """Recognise tables of bits, of which each of two forbids one entry and no other any.

    The three entries that are left are then a constant, and a weight for each bit. Every forbidden
    entry must have a bit in the same state, which is the one that counts as chosen.
    """
    if not graph.is_whole or max(graph.extents) > 2 or max(map(len, graph.scopes)) > 2:
        return None
    starts, sizes = np.array(graph.starts[:-1]), np.diff(graph.starts)
    forbidden = np.add.reduceat(~graph.is_allowed, starts, dtype=np.int64)
    if 2 * graph.score_bound > MAX_TOTAL or (forbidden != (sizes == 4)).any():
        return None
    pairs = np.array([x for x in graph.scopes if len(x) == 2], np.int64).reshape(-1, 2)
    lone = np.array([x[0] for x in graph.scopes if len(x) == 1], np.int64)
    both = np.flatnonzero(~graph.is_allowed) - (tops := starts[sizes == 4])
    states, chosen_states = np.stack(np.divmod(both, 2), 1), np.ones(len(graph.extents), np.int64)
    chosen_states[pairs] = states
    if (chosen_states[pairs] != states).any():
        return None

    scores = np.where(graph.is_allowed, graph.scores, 0).astype(np.int64)
    weights, neither = np.zeros(len(graph.extents), np.int64), scores[tops + (both ^ 3)]
    np.add.at(weights, pairs[:, 0], scores[tops + (both ^ 1)] - neither)
    np.add.at(weights, pairs[:, 1], scores[tops + (both ^ 2)] - neither)
    unchosen = scores[starts[sizes == 2] + 1 - chosen_states[lone]]
    np.add.at(weights, lone, scores[starts[sizes == 2] + chosen_states[lone]] - unchosen)
    variables = np.flatnonzero(np.array(graph.extents) == 2)
    found = WeightedGraph.of(weights[variables], *variables.searchsorted(pairs.T))
    return Conflicts(found, variables, chosen_states)


def as_factor_graph(graph: WeightedGraph) -> FactorGraph:
    """Write a graph whose weights are positive, with the state 1 for a vertex that is chosen."""
    dtype = np.float64 if graph.weights.sum() < EXACT_FLOATS else object
    own: Array = np.stack([0 * graph.weights, graph.weights], 1).astype(dtype)
    factors = [Factor((vertex,), scores) for vertex, scores in enumerate(own)]
    edges = zip(graph.sources.tolist(), graph.neighbours.tolist(), strict=True)
    factors += (Factor((u, v), _NOT_BOTH) for u, v in edges if u < v)
    return FactorGraph.of([2] * len(own), factors, True, dtype)
