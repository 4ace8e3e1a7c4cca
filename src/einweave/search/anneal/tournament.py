"""Many short anneals of one network, and longer ones of the best."""

import math
from typing import NamedTuple

import numpy as np

from einweave.host import parallel_map
from einweave.network import Network
from einweave.search.anneal import rotations, starts
from einweave.search.anneal.compiled import Integers
from einweave.search.anneal.hypergraph import ONE_BIT, hypergraph_of
from einweave.search.budget import Budget
from einweave.search.forest import Pairs
from einweave.search.objective import Objective

UNLIMITED = 1 << 60
K = {
    "length": 0.01,
    "fresh": 4,
    "reheats": 2,
    "long": 3.0,
    "keep": 4,
    "lo": -1.1,
    "hi": -0.1,
    "cold": 0.02,
    "cheap": 1e-5,
    "floor": 0.0,
}


class Entrant(NamedTuple):
    largest_tensor: int
    price: float
    seconds: float
    multiply_adds: float
    children: Integers


class Tournament:
    def __init__(
        self, network: Network, pairs: Pairs, objective: Objective, rng: np.random.Generator
    ) -> None:
        self._graph = hypergraph_of(network)
        self._objective = objective
        self._rng = rng
        self._prices = rotations.Prices(
            1 / objective.prices.multiply_adds_per_second,
            1 / objective.prices.elements_per_second,
            UNLIMITED,
        )
        self.effort = 0.0
        self._pool = [self._judge(np.array([(0, 0)] * len(network.inputs) + pairs))]

    @property
    def best(self) -> Entrant:
        return self._pool[0]

    def play_round(self, budget: Budget) -> None:
        per_move = (25 + len(self._graph.weights) / 64) * 1e-9
        length = min(0.05, K["length"] * math.sqrt(max(self.effort, 0.1)))

        def trial(job: tuple[Entrant | None, int, np.random.Generator]) -> Entrant:
            parent, turn, rng = job
            if budget.seconds_left() <= 0:
                return parent or self.best
            if parent is None:
                field = starts.smooth_field(self._graph, rng, int(rng.integers(10, 100)))
                children = starts.start(self._graph, field, (3000, 0, 30, 300)[turn % 4], 0.0, rng)
            else:
                children = parent.children
            prices = self._prices
            if self._objective.memory_first:
                prices = prices._replace(size_limit=self.best.largest_tensor - ONE_BIT * (turn % 2))
            state = rotations.load(self._graph, children, prices)
            moves = int(length * (K["long"] if parent else 1) / per_move)
            hot = 10 ** rng.uniform(K["lo"], K["hi"])
            rotations.anneal(
                state,
                prices,
                hot,
                K["cold"],
                moves,
                int(rng.integers(2**63)),
                K["cheap"],
                K["floor"],
                np.empty(256),
            )
            entrant = self._judge(state.children.astype(np.int64))
            return parent if parent and parent[:2] <= entrant[:2] else entrant

        parents = [self._pool[0], self._pool[self._rng.integers(1, 4) % len(self._pool)]]
        if len(self._pool) == 1:
            parents = parents[:1]
        jobs = [*parents, None, None, None, None]
        results = parallel_map(
            trial, list(zip(jobs, range(len(jobs)), self._rng.spawn(len(jobs)), strict=True))
        )
        rest = [entrant for entrant in self._pool if all(entrant is not p for p in parents)]
        self._pool = sorted(results + rest, key=lambda entrant: entrant[:2])[:4]
        self.effort += length * (4 + len(parents) * K["long"]) + 4 * 5e-6 * len(self._graph.weights)

    def _judge(self, children: Integers) -> Entrant:
        state = rotations.load(self._graph, children, self._prices)
        steps = slice(len(children) // 2 + 1, None)
        work = np.exp2(np.minimum(state.work[steps] / ONE_BIT, 900))
        moved = state.elements[steps] + state.elements[children[steps]].sum(1)
        device = self._objective.device
        seconds = np.maximum(
            work / device.multiply_adds_per_second, moved / device.elements_per_second
        )
        largest = int(state.size[steps].max()) if self._objective.memory_first else 0
        return Entrant(largest, state.price.sum(), seconds.sum(), work.sum(), children)


def pairs_of(children: Integers) -> Pairs:
    """A tree's steps, each after its children."""
    rows, tensors = children.tolist(), len(children) // 2 + 1
    order = [len(rows) - 1]
    for node in order:
        order += [child for child in rows[node] if child >= tensors]
    numbers = {node: number for number, node in enumerate(reversed(order), tensors)}
    return [(numbers.get(a, a), numbers.get(b, b)) for a, b in map(rows.__getitem__, numbers)]
