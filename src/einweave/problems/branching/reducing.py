"""Branch and reduce: each child is reduced and split, and one that is easy is left to bit sets.

A node takes a few hundred times as long as one on bit sets. That pays on sparse graphs, where a
branch sets off many rules. Where cliques bound little, as with couplings, the linear programme
does.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from einweave._support.cache import BoundedCache
from einweave.problems.branching import bits
from einweave.problems.branching.bits import BitTree
from einweave.problems.branching.subproblem import Expansion, Subproblem, SubproblemTree, extended
from einweave.problems.branching.tree import Explored, OpenNode
from einweave.problems.reduction.crowns import linear_bound
from einweave.problems.reduction.graph import WeightedGraph

MAX_VERTICES = 20_000
# Bit sets get a node that is forecast to be this quick, and may take so many times as long.
LEAF_SECONDS, LEAF_PATIENCE = 0.002, 10
SECONDS_PER_TRIAL, SECONDS_PER_VERTEX = 2e-4, 2e-6  # to make the bit sets, and the forecast
SPLIT_SECONDS = 0.05  # A component that takes longer stays with the rest.
VERTICES_PER_DOUBLING = 12  # of a node's work, roughly
MAX_REMEMBERED, MAX_REMEMBERED_BYTES, BYTES_PER_COMPONENT = 1 << 14, 4 << 20, 400
STACKED_COPIES = 64  # of the graph, in a lane

_components = BoundedCache[Explored](MAX_REMEMBERED, MAX_REMEMBERED_BYTES)


class ReducingTree(SubproblemTree):
    """With `is_linear`, each node gets the linear programme's rule and its bound."""

    dives = 12

    def __init__(self, graph: WeightedGraph, is_linear: bool) -> None:
        self.graph, self.is_linear = graph, is_linear
        self.name = "linear" if is_linear else "reducing"
        self.turn_seconds = 0.1 if is_linear else 0.02
        self.lane_bytes = STACKED_COPIES * sum(array.nbytes for array in graph)

    def root(self) -> OpenNode:
        graph = self.graph
        bound = linear_bound(graph) if self.is_linear else int(graph.weights.sum())
        return OpenNode(graph.weights.size, bound, np.zeros(0, np.int64))

    def step(self, node: OpenNode, weight: int, is_dry: bool) -> Expansion:
        parent: Subproblem = node.made or self._replayed(node)
        graph, bound, found, seconds = parent.graph, node.bound, None, 0.0
        if parent.weight > weight:
            found, weight = parent.lifted(), parent.weight
        if not (size := graph.weights.size):
            return Expansion([], found, seconds)
        if size <= bits.MAX_VERTICES and not self.is_linear:
            tree, room = BitTree(graph), weight - parent.weight
            whole = [tree.root()._replace(bound=bound - parent.weight)]
            seconds += SECONDS_PER_TRIAL + SECONDS_PER_VERTEX * size
            if tree.forecast(whole, room, LEAF_SECONDS).seconds_left <= LEAF_SECONDS:
                left, own, taken = tree.explore(whole, room, LEAF_PATIENCE * LEAF_SECONDS)
                found, seconds = found if own is None else parent.lifted(own), seconds + taken
                if not left:
                    return Expansion([], found, seconds)
            bound = parent.weight + tree.bound(whole, room)
        children, vertex = [], self._branching_vertex(graph)
        for is_chosen in False, True:
            child, taken = self._child(parent, vertex, is_chosen)
            own_bound = child.weight + linear_bound(child.graph) if self.is_linear else bound
            code, seconds = extended(node.code, vertex, is_chosen), seconds + taken
            children.append(OpenNode(child.graph.weights.size, min(bound, own_bound), code, child))
        return Expansion(sorted(children, key=lambda child: child.bound), found, seconds)

    def relative_work(self, nodes: Sequence[OpenNode]) -> Sequence[float]:
        most = max(node.vertices for node in nodes)
        scale = max(VERTICES_PER_DOUBLING, most / VERTICES_PER_DOUBLING * self.is_linear)
        return [2 ** max((node.vertices - most) / scale, -30) for node in nodes]

    def _branching_vertex(self, graph: WeightedGraph) -> int:
        if self.is_linear:  # Both choosing it and leaving it out should change much.
            weights = graph.weights
            return int(np.minimum(weights, graph.around(weights) - weights).argmax())
        degrees = graph.degrees
        return int((degrees * graph.neighbours.size + graph.around(degrees)).argmax())

    def _child(self, parent: Subproblem, vertex: int, is_chosen: bool) -> tuple[Subproblem, float]:
        child, seconds = split(parent.child(vertex, is_chosen, self.is_linear), self.is_linear)
        return child, seconds + parent.child_seconds(self.is_linear)

    def _replayed(self, node: OpenNode) -> Subproblem:
        subproblem = Subproblem(self.graph)
        for settled in node.code.tolist():
            subproblem, _ = self._child(subproblem, settled >> 1, bool(settled & 1))
        return subproblem


def split(subproblem: Subproblem, is_linear: bool) -> tuple[Subproblem, float]:
    """Solve every quick component but the largest. Also give the time, as if none were known."""
    graph, seconds = subproblem.graph, 0.0
    if len(components := graph.components()) < 2:
        return subproblem, seconds
    is_kept, is_taken = np.ones(graph.weights.size, bool), np.zeros(graph.weights.size, bool)
    for vertices in sorted(components, key=len)[:-1]:
        left, found, taken = _explored(graph.subgraph(vertices), is_linear)
        if not left:
            is_kept[vertices], is_taken[vertices] = False, found
        seconds += taken
    return subproblem.then(graph.settled(is_kept, is_taken)), seconds


def _explored(component: WeightedGraph, is_linear: bool) -> Explored:
    """Explore a component for a short time, unless an equal one has been."""
    digest = hashlib.sha256(b"".join(array.tobytes() for array in component)).digest()
    key = digest, component.weights.size, is_linear
    if not (known := _components.get(key)):
        tree = ReducingTree(component, is_linear)
        left, found, seconds = tree.explore([tree.root()], -1, SPLIT_SECONDS)
        known = Explored([x._replace(made=None) for x in left[:1]], found, seconds)
        _components.put(key, known, BYTES_PER_COMPONENT + component.weights.size)
    return known
