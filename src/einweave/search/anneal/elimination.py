"""Makes initial trees, by eliminating one label at a time.

To eliminate a label is to merge all the tensors that hold it. The next label is the one with the
least *priority*: the size of the step that eliminates it, plus a bias that the caller chooses.
With no bias this is the minimum-degree rule of sparse Cholesky, and like George and Liu's
quotient graph it works in place, since a merged tensor has no more labels than its parts had.
"""

from typing import NamedTuple

import numpy as np

from einweave._support.compiled import kernel, subroutine
from einweave.search.anneal.hypergraph import Floats, Hypergraph, Integers, Nodes

END = -1
NEVER = np.inf
# Weighing a label on many tensors after every step would take quadratic time. It waits until
# merges have left it on this few, or until nothing else is left.
MAX_WEIGHED_DEGREE = 64
POSTPONED = 1e15
# So would weighing every label of a tensor that has thousands, and could never be stored anyway.
MAX_REWEIGHED = 256
# A mark is taken for each label weighed, which is most of the work.
EFFORT_PER_MARK = 1.5e-7


class _QuotientGraph(NamedTuple):
    """A hypergraph in the course of elimination. Nodes are numbered as a Tree's tensors are."""

    children: Nodes
    merged_into: Integers  # A union-find forest, whose roots are the live nodes.
    size: Integers
    first_entry: Integers  # A node's labels are a linked list of positions in graph.labels.
    next_entry: Integers
    holders: Integers  # As in the graph, but shortened as they merge.
    holder_stops: Integers
    degree: Integers  # The live nodes on each label, and the output. One means summed.
    priority: Floats
    winner: Integers  # A tournament tree over the priorities.
    newest_holder: Integers
    node_mark: Integers  # Whatever carries the latest mark has been seen in this pass.
    label_mark: Integers
    bucket: Integers  # The nodes about to be weighed or merged.
    counters: Integers  # The nodes made so far, and the latest mark.


NODES, MARK = range(2)


def eliminate(graph: Hypergraph, bias: Floats, discount: float) -> tuple[Nodes, float]:
    """Make a tree, and return each node's two children and the effort that it took.

    `discount` is the share of a label's largest holder that is not charged to it. Near 1, the rule
    looks at growth instead of size, as minimum fill does.
    """
    tensors, labels = graph.tensors, len(graph.weights)
    nodes = 2 * tensors - 1
    state = _QuotientGraph(
        children=np.zeros((nodes, 2), np.uint32),
        merged_into=np.arange(nodes),
        size=np.zeros(nodes, np.int64),
        first_entry=np.full(nodes, END),
        next_entry=np.empty_like(graph.labels),
        holders=graph.holders.copy(),
        holder_stops=graph.holder_starts[1:].copy(),
        degree=np.diff(graph.holder_starts) + graph.in_output,
        priority=np.full(labels + 1, NEVER),
        winner=np.full(2 * labels + 2, labels),
        newest_holder=np.full(labels, END),
        node_mark=np.zeros(nodes, np.int64),
        label_mark=np.zeros(labels, np.int64),
        bucket=np.empty(nodes, np.int64),
        counters=np.array([tensors, 0]),
    )
    _eliminate(graph, state, bias, discount)
    return state.children, EFFORT_PER_MARK * int(state.counters[MARK])


@kernel
def _eliminate(graph: Hypergraph, state: _QuotientGraph, bias: Floats, discount: float) -> None:
    for tensor in range(state.counters[NODES]):
        for entry in range(graph.label_starts[tensor], graph.label_starts[tensor + 1]):
            state.next_entry[entry] = state.first_entry[tensor]
            state.first_entry[tensor] = entry
            state.size[tensor] += graph.weights[graph.labels[entry]]
    for tensor in range(state.counters[NODES]):
        _reweigh(graph, state, tensor, bias, discount)

    while state.priority[state.winner[1]] < NEVER:
        label = state.winner[1]
        _set_priority(state, label, NEVER)
        if state.degree[label] == 1:
            continue
        _merge_bucket(graph, state, _gather_holders(graph, state, label))
        _reweigh(graph, state, state.counters[NODES] - 1, bias, discount)

    count = 0
    for node in range(state.counters[NODES]):
        if state.merged_into[node] == node:
            state.bucket[count] = node
            count += 1
    _merge_bucket(graph, state, count)


@subroutine
def _reweigh(
    graph: Hypergraph, state: _QuotientGraph, node: int, bias: Floats, discount: float
) -> None:
    """Update the priorities of a new node's labels."""
    entry = state.first_entry[node]
    while entry != END:
        state.newest_holder[graph.labels[entry]] = node
        entry = state.next_entry[entry]
    entry = state.first_entry[node]
    for _ in range(MAX_REWEIGHED):
        if entry == END:
            break
        label = graph.labels[entry]
        _set_priority(state, label, bias[label] + _weigh(graph, state, label, discount))
        entry = state.next_entry[entry]


@subroutine
def _weigh(graph: Hypergraph, state: _QuotientGraph, label: int, discount: float) -> float:
    """Weigh all the labels that share a tensor with this one, less the discount."""
    if graph.in_output[label]:
        return NEVER
    if state.degree[label] > MAX_WEIGHED_DEGREE:
        return POSTPONED
    # The newest holder is often far the largest, and its labels are already marked as its own.
    newest = state.newest_holder[label]
    total = largest = state.size[newest]
    count = _gather_holders(graph, state, label)
    mark = state.counters[MARK]
    for index in range(count):
        node = state.bucket[index]
        largest = max(largest, state.size[node])
        entry = END if node == newest else state.first_entry[node]
        while entry != END:
            other = graph.labels[entry]
            is_new = (state.label_mark[other] != mark) & (state.newest_holder[other] != newest)
            total += graph.weights[other] * is_new
            state.label_mark[other] = mark
            entry = state.next_entry[entry]
    return float(total - discount * largest)


@subroutine
def _gather_holders(graph: Hypergraph, state: _QuotientGraph, label: int) -> int:
    """Put a label's live holders in the bucket and count them. Takes a fresh mark."""
    state.counters[MARK] += 1
    start, count = graph.holder_starts[label], 0
    for index in range(start, state.holder_stops[label]):
        node = state.holders[index]
        while state.merged_into[node] != node:
            state.merged_into[node] = state.merged_into[state.merged_into[node]]
            node = state.merged_into[node]
        if state.node_mark[node] != state.counters[MARK]:
            state.node_mark[node] = state.counters[MARK]
            state.bucket[count] = state.holders[start + count] = node
            count += 1
    state.holder_stops[label] = start + count
    return count


@subroutine
def _merge_bucket(graph: Hypergraph, state: _QuotientGraph, count: int) -> None:
    """Merge the nodes in the bucket, so that the largest is touched only once."""
    bucket, last = state.bucket, count - 1
    for index in range(last):
        if state.size[bucket[index]] > state.size[bucket[last]]:
            bucket[index], bucket[last] = bucket[last], bucket[index]
    largest = bucket[last]
    for step in range(last):
        second = bucket[2 * step + 1] if step < last - 1 else largest
        bucket[last + step] = _merge(graph, state, bucket[2 * step], second)


@subroutine
def _merge(graph: Hypergraph, state: _QuotientGraph, first: int, second: int) -> int:
    """Make a node of two others. It takes over their entries, less repeated and summed labels."""
    node = state.counters[NODES]
    state.counters[NODES] += 1
    state.counters[MARK] += 1
    mark = state.counters[MARK]
    state.children[node, 0], state.children[node, 1] = first, second
    state.merged_into[first] = state.merged_into[second] = node

    entry = state.first_entry[second]
    while entry != END:
        state.label_mark[graph.labels[entry]] = mark
        entry = state.next_entry[entry]
    for child in (first, second):
        entry = state.first_entry[child]
        while entry != END:
            label, following = graph.labels[entry], state.next_entry[entry]
            if child == first and state.label_mark[label] == mark:
                state.degree[label] -= 1
            elif state.degree[label] > 1:
                state.next_entry[entry] = state.first_entry[node]
                state.first_entry[node] = entry
                state.size[node] += graph.weights[label]
            entry = following
    return int(node)


@subroutine
def _set_priority(state: _QuotientGraph, label: int, priority: float) -> None:
    state.priority[label] = priority
    match = len(state.priority) + label
    state.winner[match] = label
    while match > 1:
        other = state.winner[match ^ 1]
        if state.priority[other] < state.priority[label]:
            label = other
        match >>= 1
        state.winner[match] = label
