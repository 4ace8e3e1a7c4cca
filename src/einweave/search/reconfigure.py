"""Improves a tree by finding the best order of a few tensors around each of its costliest steps.

This is subtree reconfiguration (Huang and others, 2021). It mends a greedy order's worst steps in
milliseconds, where a run is too short to repay annealing.
"""

from collections.abc import Iterable
from typing import NamedTuple

from einweave.network import Label, Network
from einweave.search.forest import Forest, Pairs
from einweave.search.objective import Objective, sizes_of
from einweave.search.optimal import optimal_effort, optimal_pairs

SUBTREE_TENSORS = 6
EFFORT_PER_SUBTREE = optimal_effort(SUBTREE_TENSORS) + 2e-4
EFFORT_PER_WAITING_STEP = 2e-7
MIN_SHARE, MIN_GAIN = 0.03, 0.02  # a subtree's of the whole price, and of its own


class _Step(NamedTuple):
    inputs: tuple[int, int]
    price: float


def reconfigured(network: Network, pairs: Pairs, objective: Objective, effort: float) -> Pairs:
    """Return an order that is no worse, after at most so much effort."""
    if effort < EFFORT_PER_SUBTREE or len(pairs) < 2:
        return pairs
    tree = _Tree(network, pairs, objective)
    waiting, least = set(tree.steps), MIN_SHARE * tree.price(tree.steps)
    while waiting and effort >= EFFORT_PER_SUBTREE:
        waiting.remove(costliest := max(waiting, key=lambda x: (tree.steps[x].price, x)))
        effort -= EFFORT_PER_WAITING_STEP * len(waiting)
        # A cheap step may be the one that would make its costly neighbours cheap.
        if tree.price(subtree := tree.around(costliest)) > least:
            effort -= EFFORT_PER_SUBTREE
            if tree.reorder(subtree):
                waiting.update(subtree)
                least = MIN_SHARE * tree.price(tree.steps)
    return tree.pairs()


class _Tree:
    """Steps by the numbers of their results, which keep no order as they are replaced."""

    def __init__(self, network: Network, pairs: Pairs, objective: Objective) -> None:
        self._network, self._objective = network, objective
        self._operands = len(network.inputs)
        self._labels: dict[int, tuple[Label, ...]] = dict(enumerate(network.inputs))
        self._parents: dict[int, int] = {}
        self.steps: dict[int, _Step] = {}
        self._put(network, pairs, [*range(self._operands + len(pairs))])

    def price(self, steps: Iterable[int]) -> float:
        return sum(self.steps[x].price for x in steps)

    def around(self, step: int) -> list[int]:
        """Grow a subtree from one step by its costliest neighbours. Its root comes last."""
        subtree = [step]
        while len(subtree) < min(SUBTREE_TENSORS - 1, len(self.steps)):
            above = self._parents.get(subtree[-1], -1)
            near = (x for x in (*self._leaves(subtree), above) if x in self.steps)
            taken = max(near, key=lambda x: self.steps[x].price)
            subtree.insert(len(subtree) if taken == above else 0, taken)
        return subtree

    def reorder(self, subtree: list[int]) -> bool:
        """Give a subtree its best order, and say whether that gained anything."""
        leaves = self._leaves(subtree)
        inputs = tuple(self._labels[x] for x in leaves)
        sizes = {x: self._network.sizes[x] for term in inputs for x in term}
        part = Network(inputs, self._labels[subtree[-1]], sizes)
        pairs = optimal_pairs(part, self._objective)
        price = sizes_of(part, pairs).seconds(self._objective.prices)
        if price >= (1 - MIN_GAIN) * self.price(subtree):
            return False
        self._put(part, pairs, leaves + subtree)
        return True

    def pairs(self) -> Pairs:
        order = [max(self.steps)]
        for step in order:
            order += (x for x in self.steps[step].inputs if x in self.steps)
        numbers = {step: self._operands + i for i, step in enumerate(reversed(order))}
        inputs = (self.steps[step].inputs for step in numbers)
        return [(numbers.get(x, x), numbers.get(y, y)) for x, y in inputs]

    def _leaves(self, subtree: list[int]) -> list[int]:
        return [x for step in subtree for x in self.steps[step].inputs if x not in subtree]

    def _put(self, part: Network, pairs: Pairs, numbers: list[int]) -> None:
        """Record the steps of a part, whose tensors and then results have these numbers."""
        forest, sizes = Forest(part), sizes_of(part, pairs)
        prices = sizes.step_seconds(self._objective.prices)
        for (first, second), price in zip(pairs, prices, strict=True):
            made = forest.merge(first, second)
            step, inputs = numbers[made], (numbers[first], numbers[second])
            self._labels[step] = tuple(forest.names[x] for x in sorted(forest.live[made]))
            self.steps[step] = _Step(inputs, price)
            self._parents |= dict.fromkeys(inputs, step)
