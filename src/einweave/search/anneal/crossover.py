"""Finds the best tree that can be put together from the steps of several.

Reheating a tree improves it in some places and harms it in others. But a step's price depends only
on the two sets of leaves that it joins, so wherever two trees have the same set, either one's
subtree will do. Dynamic programming over these *clusters* keeps every gain and none of the harm.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from einweave._support.compiled import kernel
from einweave.search.anneal.hypergraph import Floats, Integers, Nodes, subtree_sums


class _Steps(NamedTuple):
    """Steps from all the trees, between numbered clusters, with the smallest results first."""

    results: Integers
    parts: Integers
    prices: Floats


def crossover(trees: Sequence[Nodes], prices: Sequence[Floats], rng: np.random.Generator) -> Nodes:
    """Combine trees over the same leaves, given the price of each step of each."""
    nodes = len(trees[0])
    leaves = nodes // 2 + 1
    # A cluster is known by the sum of a random 64-bit key for each of its leaves.
    keys = rng.integers(-(1 << 63), 1 << 63, leaves)
    sums = np.concatenate([subtree_sums(tree, keys) for tree in trees])
    clusters = np.unique(sums, return_inverse=True)[1].reshape(len(trees), nodes)
    counts = [subtree_sums(tree, np.ones(leaves, np.int64))[leaves:] for tree in trees]
    order = np.argsort(np.concatenate(counts), kind="stable")
    parts = [cluster[tree[leaves:]] for cluster, tree in zip(clusters, trees, strict=True)]
    steps = _Steps(
        clusters[:, leaves:].ravel()[order],
        np.concatenate(parts)[order],
        np.concatenate(prices)[order],
    )

    least = np.full(len(sums), np.inf)
    least[clusters[0, :leaves]] = 0
    choice = np.empty(len(sums), np.int64)
    choice[clusters[0, :leaves]] = ~np.arange(leaves)
    children = np.zeros_like(trees[0])
    _choose(steps, least, choice, clusters[0].copy(), children)
    return children


@kernel
def _choose(
    steps: _Steps, least: Floats, choice: Integers, cluster_of: Integers, children: Nodes
) -> None:
    """Choose each cluster's best step, then read off the tree. A leaf's choice is ~its number."""
    for step in range(len(steps.results)):
        price = steps.prices[step] + least[steps.parts[step, 0]] + least[steps.parts[step, 1]]
        if price < least[steps.results[step]]:
            least[steps.results[step]], choice[steps.results[step]] = price, step
    free = len(children) - 1
    for node in range(free, free // 2, -1):
        for side in range(2):
            part = steps.parts[choice[cluster_of[node]], side]
            if choice[part] < 0:
                children[node, side] = ~choice[part]
            else:
                free -= 1
                children[node, side], cluster_of[free] = free, part
