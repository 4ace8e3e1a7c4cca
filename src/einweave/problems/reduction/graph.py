"""A graph with weighted vertices, and the way back from what a stage of reduction leaves of it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from einweave._support.compiled import kernel

Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

# How a vertex's state follows from those of some others.
UNLESS_ANY, OPPOSITE_OF_ALL, SAME_AS = range(3)


class WeightedGraph(NamedTuple):
    weights: Integers
    starts: Integers  # of each vertex's neighbours, and where the last one's end
    neighbours: Integers  # in order

    @staticmethod
    def of(weights: Integers, first: Integers, second: Integers) -> "WeightedGraph":
        """Make a graph from the ends of its edges, which may repeat."""
        size = weights.size
        arcs = np.unique(np.concatenate([first * size + second, second * size + first]))
        return WeightedGraph(weights, arcs.searchsorted(size * np.arange(size + 1)), arcs % size)

    @property
    def degrees(self) -> Integers:
        return self.starts[1:] - self.starts[:-1]

    @property
    def sources(self) -> Integers:
        """The vertex whose neighbour each entry of `neighbours` is."""
        return np.arange(self.weights.size).repeat(self.degrees)

    def around(self, values: Integers) -> Integers:
        """Add up the values of each vertex's neighbours."""
        sums = np.append(0, values[self.neighbours].cumsum())[self.starts]
        return np.diff(sums)

    def subgraph(self, vertices: Integers) -> "WeightedGraph":
        """Make the graph of some vertices, which are in order, in time that only they take."""
        stops = self.starts[vertices + 1]
        lengths = stops - self.starts[vertices]
        first = np.arange(vertices.size).repeat(lengths)
        others = self.neighbours[np.arange(first.size) + (stops - lengths.cumsum())[first]]
        second = vertices.searchsorted(others)
        is_inside = np.append(vertices, -1)[second] == others
        starts = first[is_inside].searchsorted(np.arange(vertices.size + 1))
        return WeightedGraph(self.weights[vertices], starts, second[is_inside])

    def settled(self, is_kept: Flags, is_taken: Flags) -> "Shrunk":
        """Keep some vertices, and choose some of the rest."""
        left = self if is_kept.all() else self.subgraph(np.flatnonzero(is_kept))
        return Shrunk(left, int(self.weights @ is_taken), is_kept, is_taken, np.zeros(0, np.int64))

    def components(self) -> list[Integers]:
        """List the vertices of each connected component, in order."""
        found, is_first = np.empty(self.weights.size, np.int64), np.zeros(self.weights.size, bool)
        _search_breadth_first(self, np.zeros_like(is_first), found, is_first)
        return list(map(np.sort, np.split(found, np.flatnonzero(is_first))[1:]))


@kernel
def _search_breadth_first(
    graph: WeightedGraph, is_seen: Flags, found: Integers, is_first: Flags
) -> None:
    """List the vertices as they are found, and mark the places where a component starts."""
    head = tail = 0
    for first in range(len(is_seen)):
        if not is_seen[first]:
            is_seen[first], found[tail], is_first[tail] = True, first, True
            tail += 1
        while head < tail:
            vertex, head = found[head], head + 1
            for other in graph.neighbours[graph.starts[vertex] : graph.starts[vertex + 1]]:
                if not is_seen[other]:
                    is_seen[other], found[tail] = True, other
                    tail += 1


class Shrunk(NamedTuple):
    """A smaller graph, each of whose heaviest independent sets gives one of the larger."""

    graph: WeightedGraph
    gain: int  # the weight that lifting a set adds
    is_kept: Flags  # by vertex of the larger graph
    is_taken: Flags  # those that are chosen, unless the trail says otherwise
    trail: Integers  # records of some other vertices, their number, a vertex and a relation

    def lifted(self, is_chosen: Flags) -> Flags:
        """Turn an independent set of the smaller graph into one of the larger."""
        whole = self.is_taken.copy()
        whole[self.is_kept] = is_chosen
        states = whole.tolist()
        for relation, vertex, others in self._records():
            if relation == UNLESS_ANY:
                states[vertex] = not any(states[other] for other in others)
            elif relation == SAME_AS:
                states[vertex] = states[others[0]]
            else:
                for other in others:
                    states[other] = states[vertex]
                states[vertex] = not states[vertex]
        return np.array(states, bool)

    def greatest(self, values: Integers) -> Integers:
        """Give each vertex that is kept the greatest value of those that are folded into it."""
        values = values.copy()
        for relation, vertex, others in reversed(list(self._records())):
            if relation == OPPOSITE_OF_ALL:
                values[vertex] = values[[vertex, *others]].max()
        return values[self.is_kept]

    def _records(self) -> Iterator[tuple[int, int, list[int]]]:
        """Yield each record's relation, vertex and others, from the last."""
        trail = self.trail.tolist()
        while trail:
            relation, vertex, count = trail.pop(), trail.pop(), trail.pop()
            yield relation, vertex, [trail.pop() for _ in range(count)]


def lifted(stages: Sequence[Shrunk], is_chosen: Flags) -> Flags:
    """Turn an independent set of the last stage's graph into one of the graph before the first."""
    for stage in reversed(stages):
        is_chosen = stage.lifted(is_chosen)
    return is_chosen
