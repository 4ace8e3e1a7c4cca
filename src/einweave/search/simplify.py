"""Steps that are taken before the search: trivial ones, and those on constants alone."""

import math
from collections.abc import Callable

from einweave._support.collector import collector_paused
from einweave.network import Network
from einweave.search.forest import Forest, Pairs
from einweave.search.greedy import greedy_pairs, partners
from einweave.search.objective import Objective
from einweave.search.slicing import SlicedTree
from einweave.search.tree import Tree

# Even a step that shrinks its operands can be a mistake, as a product of two large matrices is
# beside a vector. One this small is over before the next could be launched.
TRIVIAL_MULTIPLY_ADDS = 1024
MAX_TRIVIAL_LABELS = TRIVIAL_MULTIPLY_ADDS.bit_length() - 1  # Every extent is two or more.
# A clique of labels meets in some step of every tree, so a small one may as well meet now.
MAX_CLIQUE = 4
SHARE_FOR_CONSTANTS = 0.5  # What is made of constants stays in memory beside every run.


@collector_paused()
def simplify(network: Network) -> Forest:
    """Take the trivial steps that make no tensor larger, or that only gather a clique.

    Vectors, matrices and repeated factors are often most of a network's tensors. Absorbing them
    leaves the same hard core with far fewer ways to write the same tree.
    """
    forest = Forest(network)
    adjacent: list[set[int]] = [set() for _ in forest.extents]
    for labels in forest.live.values():
        if len(labels) <= MAX_CLIQUE:
            for label in labels:
                adjacent[label] |= labels

    def is_safe(first: int, second: int) -> bool:
        left, right = forest.live[first], forest.live[second]
        if len(left) > MAX_TRIVIAL_LABELS or len(right) > MAX_TRIVIAL_LABELS:
            return False
        both = left | right
        if forest.elements(both) > TRIVIAL_MULTIPLY_ADDS:
            return False
        if len(both) <= MAX_CLIQUE and all(both <= adjacent[label] for label in both):
            return True
        gained = min(forest.elements(left - right), forest.elements(right - left))
        return gained <= forest.elements(forest.summed(left & right))

    queue = sorted(forest.live, key=lambda tensor: len(forest.live[tensor]))
    for tensor in queue:
        if tensor in forest.live:
            for other in partners(forest, tensor):
                if is_safe(tensor, other):
                    queue.append(forest.merge(tensor, other))
                    break
    return forest


def fold_constants(
    network: Network,
    constants: frozenset[int],
    objective: Objective,
    quick_pairs: Callable[[Network], Pairs],
) -> Forest:
    """Take the steps on constants that are best taken once, and then cost a plan's runs nothing.

    Their result may be dearer to use than its parts were. So a quick order prices what is left by
    each of three choices: no steps, those that make nothing larger, and all that join neighbours.
    """

    def price(forest: Forest) -> float:
        tensors = list(forest.live)
        if len(tensors) == 1:
            return 0.0
        rest = forest.part(tensors)
        fixed = frozenset(i for i, x in enumerate(tensors) if x in constants or x >= operands)
        sliced = SlicedTree(Tree(rest, tuple(quick_pairs(rest))), constants=fixed)
        return sum(cost.seconds for cost in sliced.step_costs(objective.prices))

    operands, largest = len(network.inputs), SHARE_FOR_CONSTANTS * objective.max_elements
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
