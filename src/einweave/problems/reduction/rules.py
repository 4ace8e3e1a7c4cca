"""Rules for a heaviest independent set that look only near one vertex, in compiled code.

Take a vertex that outweighs any independent set of its neighbours. If those are a clique, take it
unless one of them is worth more, which they then are by less. If they are independent, and outweigh
it only all together, fold them and it into one vertex. Merge twins, which have the same neighbours.
Drop a vertex that is *unconfined*: assuming that every optimum has it leads to an optimum that does
not. That includes one that is dominated (Xiao and Nagamochi, 2013; Lamm and others, 2019).
"""

from typing import NamedTuple

import numpy as np

from einweave._support.compiled import kernel, subroutine
from einweave.problems.reduction.graph import (
    OPPOSITE_OF_ALL,
    SAME_AS,
    UNLESS_ANY,
    Flags,
    Integers,
    Shrunk,
    WeightedGraph,
)

# Rules read a vertex's neighbours' neighbours, so these bounds keep the time linear.
MAX_DEGREE, MAX_CONFINING, WORK_PER_ENTRY, MIN_WORK = 256, 64, 2000, 1 << 24
SPARE_ROOM = 3  # times the adjacency lists, for those of folded vertices

WORK, MARK, HEAD, TAIL, POOL_END, TRAIL_END, GAIN = range(7)


class _State(NamedTuple):
    """A graph in the course of being reduced. Lists hold dead vertices until they are next read."""

    weights: Integers
    is_live: Flags
    degrees: Integers
    starts: Integers
    stops: Integers
    pool: Integers  # of the lists of neighbours
    queue: Integers  # a ring of the vertices to look at
    is_queued: Flags
    marks: Integers  # Whatever carries the latest mark has been seen in this pass.
    border: Integers  # the neighbours of the vertices that are assumed chosen,
    displaced: Integers  # and the weight of those that choosing each would displace
    trail: Integers
    counters: Integers


def without_local_patterns(graph: WeightedGraph, was_reduced: bool = False) -> Shrunk:
    """Apply the rules. If they have had the graph before, look only near vertices now worthless."""
    size, entries = graph.weights.size, graph.neighbours.size
    pool = np.empty((1 + SPARE_ROOM) * entries, np.int64)
    pool[:entries] = graph.neighbours
    work, queued = MIN_WORK + WORK_PER_ENTRY * (size + entries), 0 if was_reduced else size
    marks, border, displaced = np.zeros((3, size), np.int64)
    state = _State(
        weights=graph.weights.copy(),
        is_live=np.ones(size, bool),
        degrees=graph.degrees,
        starts=graph.starts[:-1].copy(),
        stops=graph.starts[1:].copy(),
        pool=pool,
        queue=np.arange(size),
        is_queued=np.full(size, not was_reduced),
        marks=marks,
        border=border,
        displaced=displaced,
        trail=np.empty(pool.size + 4 * size, np.int64),  # A record removes a vertex.
        counters=np.array([work, 0, 0, queued, entries, 0, 0]),
    )
    starts, neighbours = np.zeros(size + 1, np.int64), np.empty(entries, np.int64)
    _reduce(state, starts, neighbours)
    weights, trail = state.weights[state.is_live], state.trail[: state.counters[TRAIL_END]].copy()
    left = WeightedGraph(weights, starts[: weights.size + 1], neighbours[: starts[weights.size]])
    return Shrunk(left, int(state.counters[GAIN]), state.is_live, np.zeros(size, bool), trail)


@kernel
def _reduce(state: _State, starts: Integers, neighbours: Integers) -> None:
    counters = state.counters
    for vertex in range(len(state.weights)):
        if state.weights[vertex] <= 0:
            _remove(state, vertex)
    while counters[HEAD] < counters[TAIL] and counters[WORK] > 0:
        vertex = state.queue[counters[HEAD] % len(state.queue)]
        counters[HEAD] += 1
        state.is_queued[vertex] = False
        if not state.is_live[vertex] or state.degrees[vertex] > MAX_DEGREE:
            continue
        if not _settle(state, vertex) and not _merge_twin(state, vertex):  # noqa: SIM102
            if _is_unconfined(state, vertex):
                _remove(state, vertex)
    _write_live(state, starts, neighbours)


@subroutine
def _write_live(state: _State, starts: Integers, neighbours: Integers) -> None:
    """Number the live vertices, and add each in turn to its neighbours' lists, so those sort."""
    places, count = state.marks, 0
    for vertex in range(len(places)):
        if state.is_live[vertex]:
            places[vertex], starts[count + 1] = starts[count], starts[count] + state.degrees[vertex]
            count += 1
    count = 0
    for vertex in range(len(places)):
        if state.is_live[vertex]:
            for other in state.pool[_live(state, vertex)]:
                neighbours[places[other]] = count
                places[other] += 1
            count += 1


@subroutine
def _settle(state: _State, vertex: int) -> bool:
    """Apply the rule that the edges among a vertex's neighbours allow, if there is one."""
    weights, near = state.weights, state.pool[_live(state, vertex)]
    mark, total, lightest, hubs = _new_mark(state), 0, 1 << 62, 0
    for other in near:
        state.marks[other] = mark
        total += weights[other]
        lightest = min(lightest, weights[other])
        hubs += state.degrees[other] > MAX_DEGREE
    # An edge is counted from one end, which is never a hub's.
    edges = saved = 0
    for other in near:
        if state.degrees[other] <= MAX_DEGREE:
            for third in state.pool[_live(state, other)]:
                if state.marks[third] == mark and (
                    third > other or state.degrees[third] > MAX_DEGREE
                ):
                    edges += 1
                    saved = max(saved, min(weights[other], weights[third]))

    weight = weights[vertex]
    if weight >= total - saved or 2 * edges == len(near) * (len(near) - 1):
        _record(state, near, vertex, UNLESS_ANY)
        _remove(state, vertex)
        state.counters[GAIN] += weight
        for other in near:
            weights[other] -= weight
            if weights[other] <= 0:
                _remove(state, other)
        return True
    if edges == 0 and hubs == 0 and weight >= total - lightest:
        return _fold(state, vertex, total - weight)
    return False


@subroutine
def _fold(state: _State, vertex: int, weight: int) -> bool:
    """Let a vertex stand for choosing all its neighbours in place of itself, if there is room."""
    near, start = state.pool[_live(state, vertex)], state.counters[POOL_END]
    stop = start
    for other in near:
        stop += state.degrees[other]
    if stop > len(state.pool):
        return False
    _record(state, near, vertex, OPPOSITE_OF_ALL)
    mark, stop = _new_mark(state), start
    for other in near:
        for third in state.pool[_live(state, other)]:
            if third != vertex and state.marks[third] == mark:
                state.degrees[third] -= 1
            elif third != vertex:
                state.marks[third], state.pool[stop] = mark, third
                stop += 1
                place = state.starts[third]
                while state.pool[place] != other:
                    place += 1
                state.pool[place] = vertex
                state.counters[WORK] -= place - state.starts[third]
                _enqueue(state, third)
        state.is_live[other] = False
    state.starts[vertex], state.stops[vertex], state.counters[POOL_END] = start, stop, stop
    state.counters[GAIN] += state.weights[vertex]
    state.weights[vertex], state.degrees[vertex] = weight, stop - start
    _enqueue(state, vertex)
    return True


@subroutine
def _merge_twin(state: _State, vertex: int) -> bool:
    """Add to a vertex another with the same neighbours. An optimum has both or neither."""
    near, mark = state.pool[_live(state, vertex)], _new_mark(state)
    sparsest = near[0]
    for other in near:
        state.marks[other] = mark
        if state.degrees[other] < state.degrees[sparsest]:
            sparsest = other
    if state.degrees[sparsest] > MAX_DEGREE:
        return False
    for twin in state.pool[_live(state, sparsest)]:
        if twin != vertex and state.degrees[twin] == len(near):
            shared = 0
            for other in state.pool[_live(state, twin)]:
                shared += state.marks[other] == mark
            if shared == len(near):
                state.border[0] = vertex
                _record(state, state.border[:1], twin, SAME_AS)
                state.weights[vertex] += state.weights[twin]
                _remove(state, twin)
                _enqueue(state, vertex)
                return True
    return False


@subroutine
def _is_unconfined(state: _State, vertex: int) -> bool:
    """Assume that every optimum has a vertex, add others that they must have, and seek a swap."""
    mark, size, added, assumed = _new_mark(state), 0, vertex, 0
    while added >= 0 and assumed < MAX_CONFINING and state.degrees[added] <= MAX_DEGREE:
        state.marks[added], assumed = mark, assumed + 1
        for other in state.pool[_live(state, added)]:
            if state.marks[other] != mark:
                state.marks[other], state.displaced[other], state.border[size] = mark, 0, other
                size += 1
            state.displaced[other] += state.weights[added]
        added = -1
        for child in state.border[:size]:
            spare = state.weights[child] - state.displaced[child]
            if spare < 0 or state.degrees[child] > MAX_DEGREE:
                continue
            outside, last = 0, -1
            for other in state.pool[_live(state, child)]:
                if state.marks[other] != mark:
                    spare -= state.weights[other]
                    outside, last = outside + 1, other
            if spare >= 0:
                return True
            if outside == 1:
                added = last
    return False


@subroutine
def _live(state: _State, vertex: int) -> slice:
    """Drop the dead from a vertex's list of neighbours, and say where the rest lie."""
    start, stop = state.starts[vertex], state.stops[vertex]
    state.counters[WORK] -= 1 + stop - start
    if stop - start > state.degrees[vertex]:
        kept = start
        for place in range(start, stop):
            state.pool[kept] = state.pool[place]
            kept += state.is_live[state.pool[place]]
        state.stops[vertex] = kept
    return slice(start, state.stops[vertex])


@subroutine
def _remove(state: _State, vertex: int) -> None:
    state.is_live[vertex] = False
    for other in state.pool[_live(state, vertex)]:
        state.degrees[other] -= 1
        _enqueue(state, other)


@subroutine
def _enqueue(state: _State, vertex: int) -> None:
    if not state.is_queued[vertex]:
        state.is_queued[vertex] = True
        state.queue[state.counters[TAIL] % len(state.queue)] = vertex
        state.counters[TAIL] += 1


@subroutine
def _new_mark(state: _State) -> int:
    state.counters[MARK] += 1
    return int(state.counters[MARK])


@subroutine
def _record(state: _State, others: Integers, vertex: int, relation: int) -> None:
    end = state.counters[TRAIL_END]
    for other in others:
        state.trail[end] = other
        end += 1
    state.trail[end], state.trail[end + 1], state.trail[end + 2] = len(others), vertex, relation
    state.counters[TRAIL_END] = end + 3
