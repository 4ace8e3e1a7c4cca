"""The nodes of a branch and bound for a heaviest independent set, in compiled code on bit sets.

A node has candidates, and *room*: the weight that they may add without beating the best set so far.
An independent set has one vertex at most from each clique, so cliques whose weights fill the room
cover candidates that need no branch. Nor does a vertex whose choice would, by unit propagation,
leave one of some cliques empty: it shares their weight. The rest are the branches (Li and Quan,
2010).
"""

from typing import NamedTuple

from einweave._support.compiled import kernel, leading_zeros, subroutine, trailing_zeros
from einweave.problems.reduction.graph import Integers, WeightedGraph

CANDIDATES, BRANCHES, CHOSEN = range(3)  # the sets of a node
DEPTH, BEST, WORK, RESULT = range(4)
NONE = -1
WORK_PER_NODE = 100  # Work is counted in words read.
MAX_WORK = 1 << 62
BOUND_BITS = 10  # to which a bound's excess is found
GOLDEN = 0.6180339887498949  # Its multiples' fractions are spread evenly.


class BitGraph(NamedTuple):
    order: Integers  # the number that each vertex had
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


class Nodes(NamedTuple):
    sets: Integers  # three for each
    totals: Integers  # the weight that each has chosen


@kernel
def arrange(given: WeightedGraph, graph: BitGraph, degrees: Integers, places: Integers) -> None:
    """Fill in a graph, in the order that puts the vertex with the most neighbours last, and so on.

    Cliques then cover the sparse part, and the branches fall on vertices that rule out the most.
    """
    for place in range(len(degrees) - 1, -1, -1):
        most = 0
        for degree in degrees:
            most = max(most, degree)
        vertex = 0
        while degrees[vertex] < most:
            vertex += 1
        graph.order[place], graph.weights[place] = vertex, given.weights[vertex]
        places[vertex], degrees[vertex] = place, NONE
        for other in given.neighbours[given.starts[vertex] : given.starts[vertex + 1]]:
            degrees[other] -= 1
    for vertex in range(len(places)):
        for other in given.neighbours[given.starts[vertex] : given.starts[vertex + 1]]:
            graph.adjacent[places[vertex], places[other] >> 6] |= 1 << (places[other] & 63)


@kernel
def dive(graph: BitGraph, scratch: Scratch, stack: Nodes, best_set: Integers, work: int) -> None:
    """Search depth first, until no node on the stack has a branch left or the work is done."""
    counters, depth = scratch.counters, scratch.counters[DEPTH]
    for i in range(depth + 1):  # The best weight may have grown since their branches were found.
        _expand(graph, scratch, stack, i)
    stop = counters[WORK] + work
    while depth >= 0 and counters[WORK] < stop:
        vertex = _last(stack.sets[depth, BRANCHES])
        if vertex == NONE:
            depth -= 1
            continue
        _branch(graph, stack, depth, vertex, stack, depth + 1)
        depth += 1
        if stack.totals[depth] > counters[BEST]:
            counters[BEST] = stack.totals[depth]
            _copy(stack.sets[depth, CHOSEN], best_set)
        _expand(graph, scratch, stack, depth)
    counters[DEPTH] = depth


@kernel
def estimate(
    graph: BitGraph, scratch: Scratch, nodes: Nodes, spare: Nodes, sampled: int, enough: int
) -> None:
    """Estimate the work below some nodes from a sample of each depth, or stop beyond `enough`."""
    counters, count = scratch.counters, scratch.counters[DEPTH] + 1
    for i in range(count):
        _expand(graph, scratch, nodes, i)
    represented, work = 1.0, float(counters[WORK])  # the nodes that one of the sample stands for
    while count and work <= enough:
        branches = 0
        for i in range(count):
            for word in nodes.sets[i, BRANCHES]:
                while word:
                    word, branches = word & (word - 1), branches + 1
        stride, before = max(branches / sampled, 1.0), counters[WORK]
        due, made = stride * (before * GOLDEN - int(before * GOLDEN)), 0
        for i in range(count):
            while _last(nodes.sets[i, BRANCHES]) != NONE:
                _branch(graph, nodes, i, _last(nodes.sets[i, BRANCHES]), spare, made)
                due -= 1
                if due < 0 and made < sampled:
                    _expand(graph, scratch, spare, made)
                    due, made = due + stride, made + 1
        represented *= stride
        work += represented * (counters[WORK] - before)
        nodes, spare, count = spare, nodes, made
    counters[RESULT] = int(min(work, MAX_WORK))


@kernel
def bound(graph: BitGraph, scratch: Scratch, nodes: Nodes, known: int) -> None:
    """Bisect, from the best weight to a known bound, for one at which no node has a branch."""
    counters = scratch.counters
    low, precision = counters[BEST], (known - counters[BEST]) >> BOUND_BITS
    while known - low > precision:
        counters[BEST], is_bound = low + (known - low) // 2, True
        for i in range(len(nodes.totals)):
            if is_bound:
                _expand(graph, scratch, nodes, i)
                is_bound = _last(nodes.sets[i, BRANCHES]) == NONE
                is_bound &= nodes.totals[i] <= counters[BEST]
        low, known = (low, counters[BEST]) if is_bound else (counters[BEST] + 1, known)
    counters[RESULT] = known


@subroutine
def _branch(graph: BitGraph, nodes: Nodes, i: int, vertex: int, children: Nodes, j: int) -> None:
    """Take a vertex from a node, and make the child that chooses it."""
    node, child, word, bit = nodes.sets[i], children.sets[j], vertex >> 6, 1 << (vertex & 63)
    node[BRANCHES, word] &= ~bit
    node[CANDIDATES, word] &= ~bit
    for k in range(node.shape[1]):
        child[CANDIDATES, k] = node[CANDIDATES, k] & ~graph.adjacent[vertex, k]
        child[CHOSEN, k] = node[CHOSEN, k]
    child[CHOSEN, word] |= bit
    children.totals[j] = nodes.totals[i] + graph.weights[vertex]


@subroutine
def _expand(graph: BitGraph, scratch: Scratch, nodes: Nodes, i: int) -> None:
    room = scratch.counters[BEST] - nodes.totals[i]
    _find_branches(graph, scratch, nodes.sets[i, CANDIDATES], nodes.sets[i, BRANCHES], room)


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
