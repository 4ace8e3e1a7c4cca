"""Quick limits on a heaviest independent set: a good set, and a bound from cliques."""

import numpy as np

from einweave._support.compiled import kernel
from einweave.problems.reduction.graph import Flags, Integers, WeightedGraph

# As shares of the mean weight. A vertex is hardly ever lost at the end, and swaps still go on.
HOT, COLD, LEVELS = 0.25, 0.08, 16
SECONDS_PER_MOVE, MIN_SWEEPS = 1e-8, 300
TOLERANCES = 1 << 12  # at each temperature
MULTIPLIER = 6364136223846793005  # Knuth's, for a linear congruential generator


class Incumbent:
    """The heaviest set of a graph that any search has found."""

    def __init__(self, graph: WeightedGraph, seed: int) -> None:
        self._graph, self._seed = graph, seed
        self.best_set: Flags = np.zeros(graph.weights.size, bool)
        self._annealed_seconds = -1.0

    @property
    def weight(self) -> int:
        return int(self._graph.weights @ self.best_set)

    def offer(self, is_chosen: Flags | None) -> None:
        if is_chosen is not None and self._graph.weights @ is_chosen > self.weight:
            self.best_set = is_chosen

    def improve(self, seconds: float) -> bool:
        """Anneal, unless about so long has been tried, and say whether that found a heavier set."""
        before = self.weight
        if seconds > 2 * self._annealed_seconds and self.best_set.size:
            self._annealed_seconds = seconds
            self.offer(annealed_set(self._graph, seconds, self._seed))
        return self.weight > before


def annealed_set(graph: WeightedGraph, seconds: float, seed: int) -> Flags:
    """Find a heavy independent set, by putting random vertices in and their neighbours out."""
    rng, size = np.random.default_rng(seed), graph.weights.size
    temperatures = graph.weights.mean() * np.geomspace(HOT, COLD, LEVELS)[:, None]
    tolerances = (temperatures * rng.exponential(size=TOLERANCES)).astype(np.int64)
    is_chosen, best = np.zeros((2, size), bool)
    moves, state = (
        int(max(seconds / SECONDS_PER_MOVE, MIN_SWEEPS * size)) // LEVELS + 1,
        int(rng.integers(1 << 62)),
    )
    _anneal(graph, tolerances, moves, state, is_chosen, np.zeros(size, np.int64), best)
    return best


def clique_bound(graph: WeightedGraph) -> int:
    """Cover the vertices' weights with greedy cliques, of which a set has one vertex at most."""
    left, starts, neighbours = (array.tolist() for array in graph)
    near = [set(neighbours[starts[v] : starts[v + 1]]) for v in range(len(left))]
    bound = 0
    for vertex in sorted(range(len(left)), key=lambda v: len(near[v])):
        while left[vertex] > 0:
            clique, joinable = [vertex], {v for v in near[vertex] if left[v] > 0}
            while joinable:
                clique.append(min(joinable))
                joinable &= near[clique[-1]]
            bound += (weight := min(left[v] for v in clique))
            for v in clique:
                left[v] -= weight
    return bound


@kernel
def _anneal(
    graph: WeightedGraph,
    tolerances: Integers,
    moves: int,
    random: int,
    is_chosen: Flags,
    blocking: Integers,  # the weight of each vertex's chosen neighbours
    best: Flags,
) -> None:
    weights, starts, neighbours = graph
    total = saved = 0
    for move in range(LEVELS * moves + 1):
        random = random * MULTIPLIER + 1
        vertex = ((random >> 33) & 0x7FFFFFFF) * len(weights) >> 31
        gain = weights[vertex] - blocking[vertex]
        is_last = move == LEVELS * moves
        tolerance = 0 if is_last else tolerances[move // moves, (random >> 21) & (TOLERANCES - 1)]
        is_taken = not is_last and not is_chosen[vertex] and gain + tolerance >= 0
        # Saving takes a sweep's time, so a large graph's best is noted only once in a sweep.
        is_due = is_taken and gain < 0 and (len(weights) < TOLERANCES or move % len(weights) < 2)
        if total > saved and (is_last or is_due):
            saved = total
            for i in range(len(best)):
                best[i] = is_chosen[i]
        if not is_taken:
            continue
        is_chosen[vertex], total = True, total + gain
        for other in neighbours[starts[vertex] : starts[vertex + 1]]:
            blocking[other] += weights[vertex]
            if is_chosen[other]:
                is_chosen[other] = False
                for third in neighbours[starts[other] : starts[other + 1]]:
                    blocking[third] -= weights[other]
