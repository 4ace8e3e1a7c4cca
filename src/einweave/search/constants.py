"""Steps on constant operands alone, which cost a plan's later runs nothing.

Contracting constants first may also make a tensor that is dearer to use than its parts were. So
three ways to begin are priced, by a quick order for what each leaves: no steps, those that make
nothing larger, and all that join neighbours.
"""

import math
from collections.abc import Callable

from einweave.network import Network
from einweave.search.forest import Forest, Pairs
from einweave.search.greedy import greedy_pairs, partners
from einweave.search.objective import Objective
from einweave.search.slicing import SlicedTree
from einweave.search.tree import Tree

SHARE_OF_ROOM = 0.5  # What is made of constants stays in memory beside every run.


def fold_constants(
    network: Network,
    constants: frozenset[int],
    objective: Objective,
    quick_pairs: Callable[[Network], Pairs],
) -> Forest:
    """The network after the steps that are best taken once and for all."""

    def price(forest: Forest) -> float:
        tensors = list(forest.live)
        if len(tensors) == 1:
            return 0.0
        rest = forest.part(tensors)
        fixed = frozenset(i for i, x in enumerate(tensors) if x in constants or x >= operands)
        sliced = SlicedTree(Tree(rest, tuple(quick_pairs(rest))), constants=fixed)
        return sum(cost.seconds for cost in sliced.step_costs(objective.prices))

    operands, largest = len(network.inputs), SHARE_OF_ROOM * objective.room
    forests = [_folded(network, constants, growth, largest) for growth in (0, 1, math.inf)]
    return min(forests, key=price)


def _folded(network: Network, constants: frozenset[int], growth: float, largest: float) -> Forest:
    """Follow a greedy order of the constants, as far as it makes nothing too large."""
    forest = Forest(network)
    tensors: list[int | None] = [*sorted(constants)]
    for left, right in greedy_pairs(forest.part(sorted(constants))):
        first, second, merged = tensors[left], tensors[right], None
        if first is not None and second is not None and second in partners(forest, first):
            parts = sum(forest.elements(forest.live[tensor]) for tensor in (first, second))
            made = forest.elements(forest.result(first, second))
            if made <= largest and made / parts <= growth:
                merged = forest.merge(first, second)
        tensors.append(merged)
    return forest
