"""Branch and reduce for a heaviest independent set, bounded by the linear programme.

Each node is reduced by all the rules, so it takes a thousand times as long as one on bit sets. That
pays on sparse graphs with weights, such as those of couplings, where cliques bound little.
"""

from typing import NamedTuple

import numpy as np

from einweave.problems.reduction import shrunk
from einweave.problems.reduction.crowns import linear_bound
from einweave.problems.reduction.graph import Flags, Shrunk, WeightedGraph, lifted

SECONDS_PER_NODE, SECONDS_PER_ENTRY = 4e-4, 8e-7  # on a typical core
MAX_OPEN_NODES = 20  # A deeper tree has about a million nodes, which would take an hour.


class _Node(NamedTuple):
    bound: int
    weight: int  # that is chosen already, beside the graph's
    graph: WeightedGraph
    stages: list[Shrunk]  # from the root


class BranchAndReduce:
    """A depth-first search. Its time is counted work, so its result depends on no clock."""

    def __init__(self, graph: WeightedGraph) -> None:
        self.weight, self.seconds = 0, 0.0
        self.best_set: Flags = np.zeros(graph.weights.size, bool)
        self._open = [_Node(linear_bound(graph), 0, graph, [])]

    @property
    def is_done(self) -> bool:
        return not self._open

    @property
    def is_hopeless(self) -> bool:
        return len(self._open) > MAX_OPEN_NODES

    def bound(self) -> int:
        return max([self.weight, *(node.bound for node in self._open)])

    def branch(self) -> None:
        """Replace the last open node by its children, with the more promising one last."""
        node, children = self._open[-1], []
        if node.bound > self.weight:
            weights, starts, neighbours = node.graph
            # A vertex matters most if both choosing it and leaving it out would change much.
            around = np.diff(np.append(0, weights[neighbours].cumsum())[starts])
            vertex = int(np.minimum(weights, around - weights).argmax())
            children = [self._child(node, vertex, is_chosen) for is_chosen in (False, True)]
        promising = (x for x in children if x.bound > self.weight)
        self._open[-1:] = sorted(promising, key=lambda x: x.bound)

    def _child(self, parent: _Node, vertex: int, is_chosen: bool) -> _Node:
        graph = parent.graph
        is_kept, is_taken = np.ones(graph.weights.size, bool), np.zeros(graph.weights.size, bool)
        is_kept[vertex], is_taken[vertex] = False, is_chosen
        is_kept[graph.neighbours[graph.starts[vertex] : graph.starts[vertex + 1]]] = not is_chosen
        rest = graph.subgraph(np.flatnonzero(is_kept))
        stages = [Shrunk(rest, is_kept, is_taken, np.zeros(0, np.int64)), *shrunk(rest)]
        self.seconds += SECONDS_PER_NODE + SECONDS_PER_ENTRY * (
            is_kept.size + graph.neighbours.size
        )

        core = stages[-1].graph
        chosen = lifted(stages, np.zeros(core.weights.size, bool))
        weight = parent.weight + int(graph.weights @ chosen)
        if weight > self.weight:
            self.best_set, self.weight = lifted(parent.stages, chosen), weight
        return _Node(weight + linear_bound(core), weight, core, parent.stages + stages)
