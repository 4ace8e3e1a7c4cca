"""Branch and reduce for a heaviest independent set, bounded by the linear programme.

Each node is reduced by all the rules, so it takes a thousand times as long as one on bit sets. That
pays on sparse graphs with weights, such as those of couplings, where cliques bound little.
"""

import numpy as np

from einweave.problems.branching.subproblem import Subproblem
from einweave.problems.reduction.crowns import linear_bound
from einweave.problems.reduction.graph import Flags, WeightedGraph

MAX_OPEN_NODES = 20  # A deeper tree has about a million nodes, which would take an hour.


class BranchAndReduce:
    """A depth-first search. Its time is counted work, so its result depends on no clock."""

    def __init__(self, graph: WeightedGraph) -> None:
        self.weight, self.seconds = 0, 0.0
        self.best_set: Flags = np.zeros(graph.weights.size, bool)
        self._open = [(linear_bound(graph), Subproblem(graph))]

    @property
    def is_done(self) -> bool:
        return not self._open

    @property
    def is_hopeless(self) -> bool:
        return len(self._open) > MAX_OPEN_NODES

    def bound(self) -> int:
        return max([self.weight, *(bound for bound, _ in self._open)])

    def branch(self) -> None:
        """Replace the last open node by its children, with the more promising one last."""
        (bound, node), children = self._open[-1], []
        if bound > self.weight:
            weights, starts, neighbours = node.graph
            # A vertex matters most if both choosing it and leaving it out would change much.
            around = np.diff(np.append(0, weights[neighbours].cumsum())[starts])
            vertex = int(np.minimum(weights, around - weights).argmax())
            children = [self._child(node, vertex, is_chosen) for is_chosen in (False, True)]
        promising = (x for x in children if x[0] > self.weight)
        self._open[-1:] = sorted(promising, key=lambda x: x[0])

    def _child(self, parent: Subproblem, vertex: int, is_chosen: bool) -> tuple[int, Subproblem]:
        child = parent.child(vertex, is_chosen)
        self.seconds += parent.child_seconds
        if child.weight > self.weight:
            self.best_set, self.weight = child.lifted(), child.weight
        return child.weight + linear_bound(child.graph), child
