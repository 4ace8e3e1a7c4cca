"""Hands a tree on to a similar network, as the order in which it sums the labels."""

from collections.abc import Iterable

import numpy as np

from einweave.network import Label, Network
from einweave.search.arrange import arrange
from einweave.search.cost import Rates
from einweave.search.forest import Forest
from einweave.search.objective import Objective
from einweave.search.tree import Tree


def last_steps(tree: Tree) -> dict[Label, int]:
    """Give the number of the last step that each label is in."""
    return {label: i for i in range(len(tree.steps)) for label in tree.step_labels(i)}


def tree_along(
    network: Network, labels: Iterable[Label], rates: Rates, effort: float, seed: int
) -> Tree:
    """Make a tree that sums the labels in this order, and anneal it for so much effort."""
    from einweave.search import anneal

    forest, objective = Forest(network), Objective.named("time", rates)
    plain = forest.part(list(forest.live))
    holders = {name: forest.holders[number] for number, name in enumerate(forest.names.values())}
    groups: list[Iterable[int]] = [holders.get(label, {}) for label in labels]
    for tensors in [*groups, forest.live]:  # Each follows the merges before it.
        waiting = sorted(tensors, key=lambda x: forest.elements(forest.live[x]), reverse=True)
        while len(waiting) > 1:
            waiting.append(forest.merge(waiting.pop(), waiting.pop()))
    pairs = forest.pairs
    if len(pairs) > 1 and plain.sizes:
        pairs = anneal.reheated(plain, pairs, objective, effort, np.random.default_rng(seed))
    return Tree(network, arrange(network, pairs, objective))
