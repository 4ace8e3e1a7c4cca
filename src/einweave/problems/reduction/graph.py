"""A graph with weighted vertices, and the way back from what a stage of reduction leaves of it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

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
    def sources(self) -> Integers:
        """The vertex whose neighbour each entry of `neighbours` is."""
        return np.arange(self.weights.size).repeat(np.diff(self.starts))

    def subgraph(self, vertices: Integers) -> "WeightedGraph":
        """Make the graph of some vertices, which are in order, in time that only they take."""
        first, places = entries_of(self.starts[vertices], self.starts[vertices + 1])
        second = vertices.searchsorted(others := self.neighbours[places])
        is_inside = np.append(vertices, -1)[second] == others
        return WeightedGraph.of(self.weights[vertices], first[is_inside], second[is_inside])

    def components(self) -> Iterator[Integers]:
        """Yield the vertices of each connected component, in order."""
        starts, neighbours = self.starts.tolist(), self.neighbours.tolist()
        is_seen = [False] * self.weights.size
        for first in (vertex for vertex, seen in enumerate(is_seen) if not seen):
            found, is_seen[first] = [first], True
            for vertex in found:
                for other in neighbours[starts[vertex] : starts[vertex + 1]]:
                    if not is_seen[other]:
                        is_seen[other] = True
                        found.append(other)
            yield np.sort(found)


def entries_of(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """Give, for each place within some lists that share an array, its list's number and itself."""
    lengths = stops - starts
    lists = np.arange(lengths.size).repeat(lengths)
    return lists, np.arange(lists.size) + (stops - lengths.cumsum())[lists]


class Shrunk(NamedTuple):
    """A smaller graph, each of whose heaviest independent sets gives one of the larger."""

    graph: WeightedGraph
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
