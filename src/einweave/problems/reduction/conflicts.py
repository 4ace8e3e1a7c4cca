"""Recognises a factor graph as a heaviest independent set, and writes one as a factor graph."""

from typing import NamedTuple

import numpy as np

from einweave.problems.factors.exact import EXACT_FLOATS
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN, Factor
from einweave.problems.reduction.graph import Integers, WeightedGraph
from einweave.semiring import Array

MAX_TOTAL = 2**61  # of the scores, so that no sum of weights overflows
COUPLED_GROWTH = 20  # of the weights over the scores, at most

_NOT_BOTH = np.array([[0, 0], [0, FORBIDDEN]])


class Conflicts(NamedTuple):
    """A graph whose heaviest independent sets give the assignments with the best score."""

    graph: WeightedGraph
    variables: Integers  # by vertex. Any further vertices stand for couplings.
    chosen_states: Integers  # by variable


def as_conflicts(graph: FactorGraph) -> Conflicts | None:
    """Recognise tables of one bit that forbid nothing, and of two that forbid one entry at most.

    Every forbidden entry must have a bit in the same state, which is the one that counts as chosen.
    A table is then a constant, a weight for each bit, and a conflict or a *coupling*: a score for
    choosing both.
    """
    if not graph.is_whole or max(graph.extents) > 2 or max(map(len, graph.scopes)) > 2:
        return None
    starts, sizes = np.array(graph.starts[:-1]), np.diff(graph.starts)
    forbidden = np.add.reduceat(~graph.is_allowed, starts, dtype=np.int64)
    tops, is_conflict = starts[sizes == 4], forbidden[sizes == 4] > 0
    growth = 2 if is_conflict.all() else COUPLED_GROWTH
    if growth * graph.score_bound > MAX_TOTAL or (forbidden > (sizes == 4)).any():
        return None
    pairs = np.array([x for x in graph.scopes if len(x) == 2], np.int64).reshape(-1, 2)
    lone = np.array([x[0] for x in graph.scopes if len(x) == 1], np.int64)
    states = np.stack(np.divmod(np.flatnonzero(~graph.is_allowed) - tops[is_conflict], 2), 1)
    chosen_states = np.ones(len(graph.extents), np.int64)
    chosen_states[pairs[is_conflict]] = states
    if (chosen_states[pairs[is_conflict]] != states).any():
        return None

    scores = np.where(graph.is_allowed, graph.scores, 0).astype(np.int64)
    place = 2 * chosen_states[pairs[:, 0]] + chosen_states[pairs[:, 1]]
    both, first, second, neither = (scores[tops + (place ^ flips)] for flips in range(4))
    weights = np.zeros(len(graph.extents), np.int64)
    np.add.at(weights, pairs, np.stack([first, second], 1) - neither[:, None])
    unchosen = scores[starts[sizes == 2] + 1 - chosen_states[lone]]
    np.add.at(weights, lone, scores[starts[sizes == 2] + chosen_states[lone]] - unchosen)
    variables = np.flatnonzero(np.array(graph.extents) == 2)
    ends = variables.searchsorted(pairs)
    couplings = (both + neither - first - second) * ~is_conflict
    found = _with_couplings(weights[variables], ends[is_conflict], ends, couplings)
    return Conflicts(found, variables, chosen_states)


def has_too_many_digits(graph: FactorGraph) -> bool:
    """Say whether only the length of its scores keeps a graph from being recognised."""
    is_long = graph.scores.dtype == object
    return is_long and not as_conflicts(graph) and bool(as_conflicts(graph.unscored()))


def _with_couplings(
    weights: Integers, edges: Integers, ends: Integers, couplings: Integers
) -> WeightedGraph:
    """Make a graph in which new vertices between the ends of each coupling give its score.

    One can be chosen if neither end is, which with its weight on each end rewards both. Of a path
    of two, one can be chosen unless both ends are. The linear programme of this graph is the roof
    dual (Hammer, Hansen and Simeone, 1984).
    """
    rewarded, rewards = ends[couplings > 0], couplings[couplings > 0]
    penalised, penalties = ends[couplings < 0], -couplings[couplings < 0]
    weights = np.concatenate([weights, rewards, penalties, penalties])
    np.add.at(weights, rewarded, rewards[:, None])
    new = np.arange(weights.size - rewards.size - 2 * penalties.size, weights.size)
    middle, left, right = np.split(new, [rewards.size, rewards.size + penalties.size])
    firsts = edges[:, 0], *rewarded.T, penalised[:, 0], left, right
    seconds = edges[:, 1], middle, middle, left, right, penalised[:, 1]
    return WeightedGraph.of(weights, np.concatenate(firsts), np.concatenate(seconds))


def as_factor_graph(graph: WeightedGraph) -> FactorGraph:
    """Write a graph whose weights are positive, with the state 1 for a vertex that is chosen."""
    dtype = np.float64 if graph.weights.sum() < EXACT_FLOATS else object
    own: Array = np.stack([0 * graph.weights, graph.weights], 1).astype(dtype)
    factors = [Factor((vertex,), scores) for vertex, scores in enumerate(own)]
    edges = zip(graph.sources.tolist(), graph.neighbours.tolist(), strict=True)
    factors += (Factor((u, v), _NOT_BOTH) for u, v in edges if u < v)
    return FactorGraph.of([2] * len(own), factors, True, dtype)
