"""The best trees so far: one for each ancestor, so that no initial tree's offspring take over."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from einweave.search.anneal import rotations
from einweave.search.anneal.crossover import crossover
from einweave.search.anneal.dynamic_slicing import Slices
from einweave.search.anneal.hypergraph import ONE_BIT, Floats, Hypergraph, Integers, Nodes
from einweave.search.cost import step_seconds
from einweave.search.objective import Objective

MAX_CANDIDATES = 8
# Candidates come from different restarts. If all end within this factor, more restarts would too.
CONVERGED_RATIO = 1.05


class Candidate(NamedTuple):
    """A tree, its slices, and the costs of one slice. Launches are left out."""

    ancestor: int  # The number of the initial tree from which it descends.
    children: Nodes
    slices: Slices
    # What outweighs each step's price: that it overflows the memory, or else, if memory comes
    # first, the weight of its result.
    violations: Integers
    prices: Floats
    seconds: float
    multiply_adds: float
    footprint: float  # The largest of any step.

    def bits(self) -> float:
        """Return log2 of the multiply-adds in all the slices."""
        return math.log2(self.slices.count * self.multiply_adds)


class Population:
    """The `candidates` of one subnetwork, best first."""

    def __init__(self, graph: Hypergraph, objective: Objective) -> None:
        self._graph, self.objective = graph, objective
        self._rates = objective.prices.without_launches(), objective.rates.without_launches()
        self.prices = rotations.Prices.of(objective.prices)._replace(
            max_elements=float(objective.max_elements),
            leaf_share=objective.io_share,
            # Once there are slices, their partial sums are as large as their part of the root.
            root_share=objective.io_share if objective.max_elements == math.inf else 1.0,
        )
        self.overhead = 0.0  # What a slice costs besides the price of the tree.
        self.candidates: list[Candidate] = []

    @property
    def best(self) -> Candidate:
        return self.candidates[0]

    def add(self, new: Iterable[Candidate], rng: np.random.Generator) -> None:
        """Recombine the candidates that share an ancestor, and keep the best few."""
        relatives: dict[int, list[Candidate]] = {}
        for candidate in (*self.candidates, *new):
            relatives.setdefault(candidate.ancestor, []).append(candidate)
        offspring = (self._recombine(each, rng) for each in relatives.values())
        self.candidates = sorted(offspring, key=self._rank)[:MAX_CANDIDATES]

    def has_converged(self) -> bool:
        """Whether the population is full, and all of it has reached about the same price."""
        prices = [self._rank(candidate)[1] for candidate in self.candidates]
        return len(prices) == MAX_CANDIDATES and max(prices) <= CONVERGED_RATIO * min(prices)

    def evaluate(self, ancestor: int, state: rotations.State, slices: Slices) -> Candidate:
        """Make a candidate of an annealed tree, priced without the penalties that steered it."""
        steps = slice(self._graph.tensors, None)
        multiply_adds = np.exp2(np.minimum(state.work[steps], rotations.MAX_WEIGHT) / ONE_BIT)
        footprints = rotations.footprints(state, self.prices)
        prices, seconds = (
            step_seconds(x, multiply_adds, rotations.traffic(state, x)) for x in self._rates
        )
        sizes = np.append(state.size[steps][:-1] * self.objective.memory_first, 0)
        violations = sizes + (footprints > self.objective.max_elements)
        totals = seconds.sum(), multiply_adds.sum(), footprints.max()
        return Candidate(ancestor, state.children, slices, violations, prices, *totals)

    def _rank(self, candidate: Candidate) -> tuple[int, float]:
        price = candidate.slices.count * (candidate.prices.sum() + self.overhead)
        return candidate.violations.max(), price

    def _recombine(self, parents: list[Candidate], rng: np.random.Generator) -> Candidate:
        """Take the best parent, with whatever the others do better in the same slices."""
        if len(parents) == 1:
            return parents[0]
        best = min(parents, key=self._rank)
        parents = [x if x.slices == best.slices else self._like(best, x.children) for x in parents]
        limit = best.violations.max()
        prices = [np.where(x.violations <= limit, x.prices, np.inf) for x in parents]
        return self._like(best, crossover([x.children for x in parents], prices, rng))

    def _like(self, other: Candidate, children: Nodes) -> Candidate:
        """Evaluate a tree with another candidate's ancestor and slices."""
        state = rotations.annotated(other.slices.one_of(self._graph), children, self.prices)
        return self.evaluate(other.ancestor, state, other.slices)
