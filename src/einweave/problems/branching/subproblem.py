"""What is left of a graph after some branches, each followed by the rules, and a tree of those."""

import abc
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from einweave.problems.branching.tree import Explored, Forecast, OpenNode, SearchTree
from einweave.problems.reduction import shrunk
from einweave.problems.reduction.graph import Flags, Integers, Shrunk, WeightedGraph, lifted
from einweave.problems.reduction.rules import without_local_patterns

SECONDS_PER_CHILD, SECONDS_PER_ENTRY = 2e-4, 7e-8  # on a typical core
LINEAR_COST = 8  # times as much, with the linear programme


class Subproblem(NamedTuple):
    graph: WeightedGraph
    weight: int = 0  # that is chosen already, beside the graph's
    stages: tuple[Shrunk, ...] = ()  # from the root

    def child_seconds(self, is_linear: bool) -> float:
        entries = self.graph.weights.size + self.graph.neighbours.size
        return SECONDS_PER_CHILD + SECONDS_PER_ENTRY * entries * (LINEAR_COST if is_linear else 1)

    def child(self, vertex: int, is_chosen: bool, is_linear: bool) -> "Subproblem":
        """Settle a vertex, and apply the local rules near it, or with `is_linear` all the rules."""
        weights, starts, neighbours = self.graph
        left = weights.copy()
        left[vertex] = 0
        if is_chosen:
            left[neighbours[starts[vertex] : starts[vertex + 1]]] = 0
        stage = without_local_patterns(WeightedGraph(left, starts, neighbours), was_reduced=True)
        stage.is_taken[vertex] = is_chosen
        child = self.then(stage._replace(gain=stage.gain + is_chosen * int(weights[vertex])))
        return child.then(*shrunk(child.graph)) if is_linear else child

    def then(self, *stages: Shrunk) -> "Subproblem":
        graph, gain = stages[-1].graph if stages else self.graph, sum(x.gain for x in stages)
        return Subproblem(graph, self.weight + gain, self.stages + stages)

    def lifted(self, is_chosen: Flags | None = None) -> Flags:
        """Turn an independent set of the graph, or else the empty one, into one of the root."""
        empty = np.zeros(self.graph.weights.size, bool)
        return lifted(self.stages, empty if is_chosen is None else is_chosen)


class Expansion(NamedTuple):
    """What became of one node."""

    children: list[OpenNode]  # with the one to explore first at the end
    found: Flags | None
    seconds: float


class SubproblemTree(SearchTree):
    """A tree that finishes a node or branches on it. A code lists the branches that led there."""

    dives: int  # for a forecast

    @abc.abstractmethod
    def step(self, node: OpenNode, weight: int, is_dry: bool) -> Expansion:
        """Finish a node or branch. A dry step only prices work that would take long."""

    @abc.abstractmethod
    def relative_work(self, nodes: Sequence[OpenNode]) -> Sequence[float]:
        """Guess how some nodes' work compares."""

    def explore(self, stack: Sequence[OpenNode], weight: int, seconds: float) -> Explored:
        stack, best, spent = list(stack), None, 0.0
        while stack and spent < seconds:
            if (node := stack.pop()).bound > weight:
                children, found, taken = self.step(node, weight, is_dry=False)
                stack, spent = stack + children, spent + taken
                if found is not None:
                    best, weight = found, int(self.graph.weights @ found)
        return Explored(stack, best, spent)

    def forecast(self, nodes: Sequence[OpenNode], weight: int, enough: float) -> Forecast:
        """Follow random ways down, and scale each step's time by its odds (Knuth, 1975)."""
        rng, best, total = np.random.default_rng(len(nodes)), None, 0.0
        for dives in range(1, 1 + self.dives):
            choices, odds = nodes, 1.0
            while choices := [node for node in choices if node.bound > weight]:
                chances = np.array(work := self.relative_work(choices)) / math.fsum(work)
                odds /= chances[pick := rng.choice(len(choices), p=chances)]
                choices, found, seconds = self.step(choices[pick], weight, is_dry=True)
                if found is not None:
                    best, weight = found, int(self.graph.weights @ found)
                if (total := total + odds * seconds) > enough * self.dives:
                    return Forecast(total / dives, best)
        return Forecast(total / self.dives, best)


def extended(code: Integers, vertex: int, is_chosen: bool) -> Integers:
    return np.append(code, 2 * vertex + is_chosen)
