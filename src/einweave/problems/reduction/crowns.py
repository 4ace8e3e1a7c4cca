"""The linear programme's rule for a heaviest independent set (Nemhauser and Trotter, 1975).

Each vertex has a left copy that supplies its weight, and a right copy that demands it. Flow runs
from left copies to their neighbours' right ones. A *crown* is an independent set whose left copies
alone fill its neighbours' right ones. It then outweighs any part of those that could replace some
of it, so it can be taken. That holds for any flow, and a greatest one shows every crown.
"""

from typing import NamedTuple

import numpy as np

from einweave._support.compiled import kernel, subroutine
from einweave.problems.reduction.graph import Flags, Integers, Shrunk, WeightedGraph

WORK_PER_ENTRY, MIN_WORK = 100, 1 << 24  # for each kernel, which keeps the time linear
NONE = -1


class _Flow(NamedTuple):
    sources: Integers  # by arc
    mirrors: Integers  # the arc in the other direction
    flows: Integers
    supplies: Integers  # by vertex, as are the rest
    demands: Integers
    reached_left: Integers  # the latest mark, if a search has reached that copy
    reached_right: Integers
    into_left: Integers  # the arc along which it came to each copy
    into_right: Integers
    queue: Integers


def linear_bound(graph: WeightedGraph) -> int:
    """Bound the weight of every independent set. With a greatest flow, that is the programme's."""
    weight, unsent = int(graph.weights.sum()), int(_greatest_flow(graph).supplies.sum())
    return (weight + unsent) // 2


def without_crowns(graph: WeightedGraph) -> Shrunk:
    size, flow = graph.weights.size, _greatest_flow(graph)
    is_kept, is_taken = np.ones(size, bool), np.zeros(size, bool)
    flow.reached_left[:] = flow.reached_right[:] = 0
    _take_crowns(graph, flow, is_kept, is_taken, np.zeros(size, bool), _work_for(graph))
    return graph.settled(is_kept, is_taken)


def _greatest_flow(graph: WeightedGraph) -> _Flow:
    """Find one, unless the work runs out first."""
    mirrors = graph.neighbours.argsort(kind="stable")
    amounts = np.zeros_like(mirrors), graph.weights.copy(), graph.weights.copy()
    flow = _Flow(graph.sources, mirrors, *amounts, *np.zeros((5, graph.weights.size), np.int64))
    _fill(graph, flow, _work_for(graph))
    return flow


def _work_for(graph: WeightedGraph) -> int:
    return MIN_WORK + WORK_PER_ENTRY * (graph.weights.size + graph.neighbours.size)


@kernel
def _fill(graph: WeightedGraph, flow: _Flow, work: int) -> None:
    """Search from all the supplies at once, and add flow along the paths found, until none is."""
    mark, has_grown = 0, True
    while has_grown and work > 0:
        mark, has_grown, head, tail = mark + 1, False, 0, 0
        for vertex in range(len(flow.queue)):
            if flow.supplies[vertex]:
                flow.reached_left[vertex], flow.into_left[vertex] = mark, NONE
                flow.queue[tail] = vertex
                tail += 1
        work -= len(flow.queue) + 2 * len(flow.flows)
        while head < tail and work > 0:
            vertex, head = flow.queue[head], head + 1
            for arc in range(graph.starts[vertex], graph.starts[vertex + 1]):
                other = graph.neighbours[arc]
                if flow.reached_right[other] == mark:
                    continue
                flow.into_right[other] = arc
                if flow.demands[other]:
                    amount, length = _augment(graph, flow, other)
                    has_grown, work = has_grown or amount > 0, work - length
                if flow.demands[other]:  # Another path may yet bring it more.
                    continue
                flow.reached_right[other] = mark
                for back in flow.mirrors[graph.starts[other] : graph.starts[other + 1]]:
                    source = flow.sources[back]
                    if flow.flows[back] and flow.reached_left[source] != mark:
                        flow.reached_left[source], flow.into_left[source] = mark, back
                        flow.queue[tail] = source
                        tail += 1


@subroutine
def _augment(graph: WeightedGraph, flow: _Flow, end: int) -> tuple[int, int]:
    """Send what the search's path to a right copy has room for. Give that, and its length."""
    amount, left, length = flow.demands[end], flow.sources[flow.into_right[end]], 1
    while amount and flow.into_left[left] != NONE:
        back = flow.into_left[left]
        amount, length = min(amount, flow.flows[back]), length + 1
        left = flow.sources[flow.into_right[graph.neighbours[back]]]
    amount = min(amount, flow.supplies[left])
    flow.supplies[left] -= amount
    flow.demands[end] -= amount
    arc = flow.into_right[end]
    while amount and arc != NONE:
        flow.flows[arc] += amount
        arc = flow.into_left[flow.sources[arc]]
        if arc != NONE:
            flow.flows[arc] -= amount
            arc = flow.into_right[graph.neighbours[arc]]
    return amount, length


@kernel
def _take_crowns(
    graph: WeightedGraph, flow: _Flow, is_kept: Flags, is_taken: Flags, is_in_none: Flags, work: int
) -> None:
    """Grow a set from each vertex, by whatever supplies its neighbours, and take it if a crown."""
    for first in range(len(is_kept)):
        mark, head, tail = first + 1, 0, 1
        flow.queue[0], flow.reached_left[first] = first, mark
        is_crown = is_kept[first] and work > 0
        while is_crown and head < tail:
            vertex, head = flow.queue[head], head + 1
            is_crown = not is_in_none[vertex] and flow.reached_right[vertex] != mark
            for other in graph.neighbours[graph.starts[vertex] : graph.starts[vertex + 1]]:
                if not is_crown or not is_kept[other] or flow.reached_right[other] == mark:
                    continue
                flow.reached_right[other], supplied = mark, 0
                for back in flow.mirrors[graph.starts[other] : graph.starts[other + 1]]:
                    source, work = flow.sources[back], work - 1
                    if flow.flows[back] and is_kept[source]:
                        supplied += flow.flows[back]
                        if flow.reached_left[source] != mark:
                            flow.reached_left[source], flow.queue[tail] = mark, source
                            tail += 1
                is_crown = supplied == graph.weights[other] and flow.reached_left[other] != mark
        is_in_none[first] = not is_crown
        for vertex in flow.queue[: tail if is_crown else 0]:
            is_taken[vertex], is_kept[vertex] = True, False
            for other in graph.neighbours[graph.starts[vertex] : graph.starts[vertex + 1]]:
                is_kept[other] = False
