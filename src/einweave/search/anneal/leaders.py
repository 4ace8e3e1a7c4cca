"""The best trees so far: one for each line of descent, so that none crowds out the others."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from einweave.search.anneal import rotations
from einweave.search.anneal.compiled import Floats, Integers, Nodes
from einweave.search.anneal.crossover import crossover
from einweave.search.anneal.hypergraph import ONE_BIT, Hypergraph
from einweave.search.cost import Rates
from einweave.search.objective import Objective

MOST_LINES = 8


class Entrant(NamedTuple):
    """A tree and its costs. Launches are left out, since every tree has as many."""

    line: int
    children: Nodes
    sizes: Integers  # Each intermediate's weight if memory comes first, and otherwise zero.
    prices: Floats
    seconds: float
    multiply_adds: float

    def rank(self) -> tuple[int, float]:
        return self.sizes.max(), self.prices.sum()


class Leaders:
    """`entrants` holds the best of the best few lines, in order. Line 0 is the first tree's."""

    def __init__(self, graph: Hypergraph, objective: Objective, first_tree: Nodes) -> None:
        self._graph = graph
        self._objective = objective
        self.entrants = [self._annotate_and_judge(0, first_tree)]

    def admit(self, newcomers: Iterable[Entrant], rng: np.random.Generator) -> None:
        lines: dict[int, list[Entrant]] = {}
        for entrant in (*self.entrants, *newcomers):
            lines.setdefault(entrant.line, []).append(entrant)
        heirs = (self._heir(line, rng) for line in lines.values())
        self.entrants = sorted(heirs, key=Entrant.rank)[:MOST_LINES]

    def judge(self, line: int, state: rotations.State) -> Entrant:
        steps = slice(self._graph.tensors, None)
        multiply_adds = np.exp2(np.minimum(state.work[steps], rotations.HEAVIEST) / ONE_BIT)
        moved = state.elements[steps] + state.elements[state.children[steps]].sum(axis=1)

        def roofline(rates: Rates) -> Floats:
            arithmetic = multiply_adds / rates.multiply_adds_per_second
            return np.asarray(arithmetic + moved / rates.elements_per_second)

        return Entrant(
            line,
            state.children,
            sizes=np.append(state.size[steps][:-1] * self._objective.memory_first, 0),
            prices=roofline(self._objective.prices),
            seconds=roofline(self._objective.device).sum(),
            multiply_adds=multiply_adds.sum(),
        )

    def _heir(self, line: list[Entrant], rng: np.random.Generator) -> Entrant:
        """The best of a line's trees, with whatever the others do better."""
        if len(line) == 1:
            return line[0]
        limit = min(entrant.sizes.max() for entrant in line)
        prices = [np.where(entrant.sizes <= limit, entrant.prices, np.inf) for entrant in line]
        children = crossover([entrant.children for entrant in line], prices, rng)
        return self._annotate_and_judge(line[0].line, children)

    def _annotate_and_judge(self, line: int, children: Nodes) -> Entrant:
        prices = rotations.Prices.of(self._objective.prices)
        return self.judge(line, rotations.annotated(self._graph, children, prices))
