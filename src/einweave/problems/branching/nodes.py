"""The nodes of a branch and bound for a heaviest independent set, in compiled code on bit sets.

A node has candidates, and *room*: the weight that they may add without beating the best set so far.
An independent set has one vertex at most from each clique, so cliques whose weights fill the room
cover candidates that need no branch. Nor does a vertex whose choice would, by unit propagation,
leave one of some cliques empty: it shares their weight. The rest are the branches (Li and Quan,
2010).
"""

from typing import NamedTuple

from einweave._support.compiled import kernel, leading_zeros, subroutine, trailing_zeros
from einweave.problems.reduction.graph import Integers

CANDIDATES, BRANCHES, CHOSEN = range(3)  # the sets of a node
DEPTH, BEST, WORK = range(3)
NONE = -1
WORK_PER_NODE = 100  # Work is counted in words read.


class BitGraph(NamedTuple):
    adjacent: Integers  # a set for each vertex, as a row of words
    weights: Integers


class Scratch(NamedTuple):
    cliques: Integers  # a set for each
    clique_weights: Integers  # what is left of them
    open_cliques: Integers  # those that a propagation has yet to settle
    units: Integers  # the settled ones in order, each with the one vertex that it had left
    uncovered: Integers  # each vertex's weight that no clique has
    sets: Integers  # two, for any use
    counters: Integers


class Lane(NamedTuple):
    """A depth-first search that can stop and go on."""

    nodes: Integers  # by depth
    totals: Integers  # the weight that each has chosen
    best_set: Integers
    scratch: Scratch


@kernel
def dive(graph: BitGraph, lane: Lane, work: int) -> None:
    """Go on until the lane has no branch left, or has done so much more work."""
    nodes, totals, counters = lane.nodes, lane.totals, lane.scratch.counters
    depth, stop = counters[DEPTH], counters[WORK] + work
    while depth >= 0 and counters[WORK] < stop:
        node, vertex = nodes[depth], _last(nodes[depth, BRANCHES])
        if vertex == NONE:
            depth -= 1
            continue
        word, bit, child = vertex >> 6, 1 << (vertex & 63), nodes[depth + 1]
        node[BRANCHES, word] &= ~bit
        node[CANDIDATES, word] &= ~bit
        for i in range(len(lane.best_set)):
            child[CANDIDATES, i] = node[CANDIDATES, i] & ~graph.adjacent[vertex, i]
            child[CHOSEN, i] = node[CHOSEN, i]
        child[CHOSEN, word] |= bit
        totals[depth + 1] = total = totals[depth] + graph.weights[vertex]
        if total > counters[BEST]:
            counters[BEST] = total
            _copy(child[CHOSEN], lane.best_set)
        _find_branches(
            graph, lane.scratch, child[CANDIDATES], child[BRANCHES], counters[BEST] - total
        )
        depth += 1
    counters[DEPTH] = depth


@kernel
def expand(graph: BitGraph, scratch: Scratch, nodes: Integers, rooms: Integers) -> None:
    """Find the branches of each of some nodes."""
    for i in range(len(nodes)):
        _find_branches(graph, scratch, nodes[i, CANDIDATES], nodes[i, BRANCHES], rooms[i])


@subroutine
def _find_branches(
    graph: BitGraph, scratch: Scratch, candidates: Integers, branches: Integers, room: int
) -> None:
    _copy(candidates, branches)
    scratch.counters[WORK] += WORK_PER_NODE
    for i in range(len(candidates)):
        word = candidates[i]
        while word:
            vertex, word = 64 * i + trailing_zeros(word), word & (word - 1)
            scratch.uncovered[vertex] = graph.weights[vertex]
    cliques = _cover(graph, scratch, branches, room)
    for i in range(len(branches)):
        word = branches[i]
        while word:
            vertex, word = 64 * i + trailing_zeros(word), word & (word - 1)
            while scratch.uncovered[vertex] and _share(graph, scratch, cliques, vertex):
                pass
            if not scratch.uncovered[vertex]:
                branches[i] &= ~(1 << (vertex & 63))


@subroutine
def _cover(graph: BitGraph, scratch: Scratch, left: Integers, room: int) -> int:
    """Cover vertices with greedy cliques until their weights fill the room, and count those."""
    cliques, joinable, words = 0, scratch.sets[0], len(left)
    while room > 0 and _last(left) != NONE:
        clique, weight = scratch.cliques[cliques], room
        _copy(left, joinable)
        for i in range(words):
            clique[i] = 0
            while joinable[i]:
                vertex = 64 * i + trailing_zeros(joinable[i])
                clique[i] |= 1 << (vertex & 63)
                weight = min(weight, scratch.uncovered[vertex])
                for j in range(i, words):
                    joinable[j] &= graph.adjacent[vertex, j]
        for i in range(words):
            word = clique[i]
            while word:
                vertex, word = 64 * i + trailing_zeros(word), word & (word - 1)
                scratch.uncovered[vertex] -= weight
                scratch.counters[WORK] += 2 * words
                if not scratch.uncovered[vertex]:
                    left[i] &= ~(1 << (vertex & 63))
        scratch.clique_weights[cliques] = weight
        cliques, room = cliques + 1, room - weight
    return cliques


@subroutine
def _share(graph: BitGraph, scratch: Scratch, cliques: int, vertex: int) -> bool:
    """Cover some of a vertex's weight with that of cliques that cannot all be met beside it."""
    empty, settled = _propagate(graph, scratch, cliques, vertex)
    if empty == NONE:
        return False
    # Go back through the units, and keep those that ruled out a vertex of a clique that is kept.
    ruled_out, units, adjacent = scratch.sets[1], scratch.units, graph.adjacent
    for i in range(len(ruled_out)):
        ruled_out[i] = scratch.cliques[empty, i] & ~adjacent[vertex, i]
    weight = min(scratch.uncovered[vertex], scratch.clique_weights[empty])
    for step in range(settled - 1, -1, -1):
        clique, unit, hits = units[step, 0], units[step, 1], 0
        for i in range(len(ruled_out)):
            hits |= ruled_out[i] & adjacent[unit, i]
        if not hits:
            units[step, 0] = NONE
            continue
        weight = min(weight, scratch.clique_weights[clique])
        for i in range(len(ruled_out)):
            ruled_out[i] |= scratch.cliques[clique, i] & ~adjacent[vertex, i]
        ruled_out[unit >> 6] &= ~(1 << (unit & 63))
    scratch.uncovered[vertex] -= weight
    scratch.clique_weights[empty] -= weight
    for clique in units[:settled, 0]:
        if clique != NONE:
            scratch.clique_weights[clique] -= weight
    return True


@subroutine
def _propagate(graph: BitGraph, scratch: Scratch, cliques: int, vertex: int) -> tuple[int, int]:
    """Choose a vertex, and then each clique's last. Give one that empties, and count the units."""
    possible, pending, count, settled = scratch.sets[0], scratch.open_cliques, 0, 0
    words = len(possible)
    for i in range(words):
        possible[i] = ~graph.adjacent[vertex, i]
    for clique in range(cliques):
        pending[count] = clique
        count += scratch.clique_weights[clique] > 0
    while True:
        kept = 0
        scratch.counters[WORK] += count * words
        for clique in pending[:count]:
            union = several = place = 0
            for i in range(words):
                word = scratch.cliques[clique, i] & possible[i]
                several |= (word & (word - 1)) | ((word != 0) & (union != 0))
                place = i if word else place
                union |= word
            if several:
                pending[kept] = clique
                kept += 1
            elif not union:
                return clique, settled
            else:
                unit = 64 * place + trailing_zeros(union)
                scratch.units[settled, 0], scratch.units[settled, 1] = clique, unit
                settled += 1
                for i in range(words):
                    possible[i] &= ~graph.adjacent[unit, i]
        if kept == count:
            return NONE, settled
        count = kept


@subroutine
def _last(vertices: Integers) -> int:
    for i in range(len(vertices) - 1, -1, -1):
        if vertices[i]:
            return 64 * i + 63 - leading_zeros(vertices[i])
    return NONE


@subroutine
def _copy(source: Integers, target: Integers) -> None:
    for i in range(len(source)):
        target[i] = source[i]
