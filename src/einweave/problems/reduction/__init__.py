"""Shrinks a problem before it is contracted, by rules that keep one optimum.

The rules are those for a heaviest independent set. They serve every factor graph that is one: bits
with scores of their own, of which some pairs cannot both be chosen, or score more or less if they
are. Each rule deletes vertices or merges some, so the treewidth never grows. None keeps counts,
samples or ties.
"""

import functools
from typing import NamedTuple

import numpy as np

from einweave.problems.factors.elimination import is_narrow
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.reduction.conflicts import as_conflicts
from einweave.problems.reduction.crowns import without_crowns
from einweave.problems.reduction.graph import Flags, Shrunk, WeightedGraph, lifted
from einweave.problems.reduction.rules import without_local_patterns
from einweave.search import SlicedTree, find_tree
from einweave.search.cost import TYPICAL_RATES
from einweave.semiring import Array

MIN_VARIABLES = 32  # Fewer are contracted in less time than the rules take to load.
MAX_ROUNDS = 16  # Each takes linear time, and later ones seldom find anything.
WIDE_SECONDS = 5  # of a greedy order, on a typical core.
MAX_KEPT_CYCLES = 0.9


class Reduction(NamedTuple):
    """What is left of a factor graph, and the way back from its optima."""

    whole: WeightedGraph
    stages: list[Shrunk]
    variables: Array  # of the whole graph, by vertex
    chosen_states: Array  # by variable of the whole graph

    @property
    def core(self) -> WeightedGraph:
        return self.stages[-1].graph if self.stages else self.whole

    @property
    def is_coupled(self) -> bool:
        return self.whole.weights.size > len(self.variables)

    def has_narrowed(self, part: WeightedGraph) -> bool:
        """Say whether part of the core is better to contract than the factor graph as it was."""
        if not self.is_coupled:
            return part.weights.size < self.whole.weights.size
        # The vertices of couplings make more tensors, and larger scores.
        return _spare_edges(part) < MAX_KEPT_CYCLES * _spare_edges(self.whole)

    def lifted(self, is_chosen: Flags) -> Array:
        """Turn an independent set of the core into a row of the whole graph's states."""
        is_chosen = lifted(self.stages, is_chosen)
        whole = np.zeros(len(self.chosen_states), np.int32)
        whole[self.variables] = (
            self.chosen_states[self.variables] ^ ~is_chosen[: self.variables.size]
        )
        return whole


def reduced(graph: FactorGraph) -> Reduction | None:
    """Reduce a factor graph, or give None if it is small, or of no kind that has rules.

    Couplings add vertices, so a graph with those must be wide too.
    """
    if len(graph.extents) < MIN_VARIABLES or not (conflicts := as_conflicts(graph)):
        return None
    whole = conflicts.graph
    is_coupled = whole.weights.size > conflicts.variables.size
    if is_coupled and not (_spare_edges(whole) > MIN_VARIABLES and _is_wide(graph)):
        return None
    return Reduction(whole, shrunk(whole), conflicts.variables, conflicts.chosen_states)


def _spare_edges(graph: WeightedGraph) -> int:
    """Count the edges beyond one for each vertex, which is about the independent cycles."""
    return graph.neighbours.size // 2 - graph.weights.size


def _is_wide(graph: FactorGraph) -> bool:
    if is_narrow(graph):
        return False
    greedy = find_tree(graph.network, TYPICAL_RATES, time_limit=0)
    return SlicedTree(greedy).run_seconds(TYPICAL_RATES) > WIDE_SECONDS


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
    edge.components()
