"""Shrinks a problem before it is contracted, by rules that keep one optimum.

The rules are those for a heaviest independent set. They serve every factor graph that is one: bits
with scores of their own, of which some pairs cannot both be chosen. Each rule deletes vertices or
merges some, so the treewidth never grows. None keeps counts, samples or ties.
"""

import functools
from typing import NamedTuple

import numpy as np

from einweave.problems.factors.graph import FactorGraph
from einweave.problems.reduction.conflicts import as_conflicts
from einweave.problems.reduction.crowns import without_crowns
from einweave.problems.reduction.graph import Flags, Shrunk, WeightedGraph
from einweave.problems.reduction.rules import without_local_patterns
from einweave.semiring import Array

MIN_VARIABLES = 32  # Fewer are contracted in less time than the rules take to load.
MAX_ROUNDS = 16  # Each takes linear time, and later ones seldom find anything.


class Reduction(NamedTuple):
    """What is left of a factor graph, and the way back from its optima."""

    core: WeightedGraph
    stages: list[Shrunk]
    variables: Array  # of the whole graph, by vertex
    chosen_states: Array  # by variable of the whole graph

    def lifted(self, is_chosen: Flags) -> Array:
        """Turn an independent set of the core into a row of the whole graph's states."""
        for stage in reversed(self.stages):
            is_chosen = stage.lifted(is_chosen)
        whole = np.zeros(len(self.chosen_states), np.int32)
        whole[self.variables] = self.chosen_states[self.variables] ^ ~is_chosen
        return whole


def reduced(graph: FactorGraph) -> Reduction | None:
    """Reduce a factor graph, or give None if it is small, or of no kind that has rules."""
    if len(graph.extents) < MIN_VARIABLES or not (conflicts := as_conflicts(graph)):
        return None
    stages = shrunk(conflicts.graph)
    core = stages[-1].graph if stages else conflicts.graph
    return Reduction(core, stages, conflicts.variables, conflicts.chosen_states)


def shrunk(graph: WeightedGraph) -> list[Shrunk]:
    """Apply the rules until neither kind finds anything. The dearer waits for the cheaper."""
    stages: list[Shrunk] = []
    while graph.weights.size and len(stages) < MAX_ROUNDS:
        attempts = (rules(graph) for rules in (without_local_patterns, without_crowns))
        stage = next((x for x in attempts if x.graph.weights.size < graph.weights.size), None)
        if stage is None:
            break
        stages.append(stage)
        graph = stage.graph
    return stages


@functools.cache
def load_kernels() -> None:
    """Compile every kernel, or read it from disk, by using it on an edge."""
    edge = WeightedGraph.of(np.ones(2, np.int64), np.array([0]), np.array([1]))
    without_local_patterns(edge)
    without_crowns(edge)
