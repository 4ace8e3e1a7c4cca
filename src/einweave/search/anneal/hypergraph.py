"""Networks and trees as flat arrays, for compiled loops.

A label's *weight* is log2 of its extent in fixed point. Sizes are then sums of integers, which
can be updated a billion times without drifting, and any mix of extents costs the same.

Row `node` of a tree holds that node's two children. The leaves come first and the root last, as in
a Tree. But rotations leave the nodes between in no order, so a child may follow its parent.
"""

import math
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from einweave._support.compiled import kernel, subroutine
from einweave.network import Label, Network
from einweave.search.forest import Pairs

Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
# Unsigned, so that Numba need not allow for indexing from the end.
Nodes: TypeAlias = NDArray[np.uint32]

# Extents are told apart to 0.07%, and a table of all the fractional powers of two fits in L1.
FRACTION_BITS = 10
ONE_BIT = 1 << FRACTION_BITS


class Hypergraph(NamedTuple):
    """Which labels sit on which tensors, as compressed rows both ways round."""

    label_starts: Integers
    labels: Integers  # Tensor t has labels[label_starts[t] : label_starts[t + 1]].
    holder_starts: Integers
    holders: Integers  # Label x is on holders[holder_starts[x] : holder_starts[x + 1]].
    weights: Integers
    in_output: Flags
    tensors: int


def bundles_of(network: Network) -> dict[tuple[tuple[int, ...], bool], list[Label]]:
    """Group the labels that always occur together, by their holders and the output."""
    holders: dict[Label, list[int]] = {}
    for tensor, term in enumerate(network.inputs):
        for label in term:
            holders.setdefault(label, []).append(tensor)
    output = set(network.output)
    bundles: dict[tuple[tuple[int, ...], bool], list[Label]] = {}
    for label, tensors in holders.items():
        bundles.setdefault((tuple(tensors), label in output), []).append(label)
    return bundles


def weight_of(extent: int) -> int:
    return round(ONE_BIT * math.log2(extent))


def hypergraph_of(network: Network) -> Hypergraph:
    """Number a network's labels. Each bundle becomes one."""
    bundles = bundles_of(network)
    degrees = np.array([len(tensors) for tensors, _ in bundles], np.int64)
    flat = np.fromiter(chain.from_iterable(tensors for tensors, _ in bundles), np.int64)
    return Hypergraph(
        label_starts=_starts(np.bincount(flat, minlength=len(network.inputs))),
        labels=np.repeat(np.arange(len(bundles)), degrees)[np.argsort(flat, kind="stable")],
        holder_starts=_starts(degrees),
        holders=flat,
        weights=np.array(
            [weight_of(network.elements(each)) for each in bundles.values()], np.int64
        ),
        in_output=np.array([kept for _, kept in bundles], np.bool_),
        tensors=len(network.inputs),
    )


def _starts(lengths: Integers) -> Integers:
    return np.concatenate(([0], np.cumsum(lengths)))


def children_of(pairs: Pairs) -> Nodes:
    return np.array([(0, 0)] * (len(pairs) + 1) + pairs, np.uint32)


def pairs_of(children: Nodes) -> Pairs:
    rows, leaves = children.tolist(), len(children) // 2 + 1
    order = [len(rows) - 1]
    for node in order:
        order += [child for child in rows[node] if child >= leaves]
    numbers = {node: number for number, node in enumerate(reversed(order), leaves)}
    return [(numbers.get(a, a), numbers.get(b, b)) for a, b in map(rows.__getitem__, numbers)]


def subtree_sums(children: Nodes, leaf_values: Integers) -> Integers:
    """Sum the values of the leaves below each node, modulo 2^64."""
    sums = np.resize(leaf_values, len(children))
    _sum_upwards(children, np.empty(len(leaf_values) - 1, np.uint32), sums)
    return sums


def leaf_positions(children: Nodes) -> Integers:
    """Number the leaves in a depth-first order that takes the larger subtree first."""
    leaves = len(children) // 2 + 1
    counts = subtree_sums(children, np.ones(leaves, np.int64))
    positions = np.zeros_like(counts)
    _place(children, np.empty(leaves - 1, np.uint32), counts, positions)
    return positions[:leaves]


@kernel
def _sum_upwards(children: Nodes, order: Nodes, sums: Integers) -> None:
    list_upwards(children, order)
    for node in order:
        sums[node] = sums[children[node, 0]] + sums[children[node, 1]]


@kernel
def _place(children: Nodes, order: Nodes, counts: Integers, positions: Integers) -> None:
    list_upwards(children, order)
    for index in range(len(order) - 1, -1, -1):
        node = order[index]
        early, late = children[node, 0], children[node, 1]
        if counts[early] < counts[late]:
            early, late = late, early
        positions[early], positions[late] = positions[node], positions[node] + counts[early]


@subroutine
def list_upwards(children: Nodes, order: Nodes) -> None:
    """Fill `order`, which has a place for each step, so that children come before parents."""
    free = len(order) - 1
    order[free] = len(children) - 1
    for index in range(free, 0, -1):
        for side in range(2):
            child = children[order[index], side]
            if child > len(order):
                free -= 1
                order[free] = child
