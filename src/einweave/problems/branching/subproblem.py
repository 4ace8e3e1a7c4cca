"""What is left of a graph after some branches, each followed by all the rules."""

from typing import NamedTuple

import numpy as np

from einweave.problems.reduction import shrunk
from einweave.problems.reduction.graph import Flags, Shrunk, WeightedGraph, lifted

SECONDS_PER_NODE, SECONDS_PER_ENTRY = 4e-4, 8e-7  # on a typical core


class Subproblem(NamedTuple):
    graph: WeightedGraph
    weight: int = 0  # that is chosen already, beside the graph's
    stages: tuple[Shrunk, ...] = ()  # from the root

    @property
    def child_seconds(self) -> float:
        """What it takes to make a child."""
        entries = self.graph.weights.size + self.graph.neighbours.size
        return SECONDS_PER_NODE + SECONDS_PER_ENTRY * entries

    def child(self, vertex: int, is_chosen: bool) -> "Subproblem":
        graph = self.graph
        is_kept, is_taken = np.ones(graph.weights.size, bool), np.zeros(graph.weights.size, bool)
        is_kept[vertex], is_taken[vertex] = False, is_chosen
        is_kept[graph.neighbours[graph.starts[vertex] : graph.starts[vertex + 1]]] = not is_chosen
        rest = graph.subgraph(np.flatnonzero(is_kept))
        stages = Shrunk(rest, is_kept, is_taken, np.zeros(0, np.int64)), *shrunk(rest)
        core = stages[-1].graph
        gain = int(graph.weights @ lifted(stages, np.zeros(core.weights.size, bool)))
        return Subproblem(core, self.weight + gain, self.stages + stages)

    def lifted(self, is_chosen: Flags | None = None) -> Flags:
        """Turn an independent set of the graph, or else the empty one, into one of the root."""
        empty = np.zeros(self.graph.weights.size, bool)
        return lifted(self.stages, empty if is_chosen is None else is_chosen)
