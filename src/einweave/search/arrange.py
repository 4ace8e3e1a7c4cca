"""From the pairs that a search chose to the steps that will run.

An operand's own labels are summed beforehand where that is cheaper, and the steps are listed
depth first in the order that needs least memory (Sethi and Ullman's, for tensors of any size).
"""

import math
from collections.abc import Iterable, Sequence
from itertools import product

from einweave.network import Network
from einweave.search.forest import Pairs
from einweave.search.objective import Objective
from einweave.search.tree import Tree

Steps = tuple[tuple[int, ...], ...]


def arrange(network: Network, pairs: Pairs, objective: Objective) -> Steps:
    operands = len(network.inputs)
    if not pairs:
        return ((0,),)
    tree = Tree(network, tuple(pairs))
    elements = [network.elements(labels) for labels in tree.labels]
    limit = max(elements[operands:]) if objective.memory_first else math.inf

    # The tensors are renumbered as one-tensor steps come in between the pairs.
    steps: list[tuple[int, ...]] = []
    made: list[int] = []
    numbers = list(range(operands))
    for index, pair in enumerate(pairs):
        step = [numbers[tensor] for tensor in pair]
        for side, size in enumerate(_sizes_to_read(tree, index, elements, objective, limit)):
            if size < elements[pair[side]]:
                steps.append((step[side],))
                made.append(size)
                step[side] = operands + len(steps) - 1
        numbers.append(operands + len(steps))
        steps.append(tuple(step))
        made.append(elements[operands + index])
    return lowest_operand_first(operands, _depth_first(operands, steps, made))


def lowest_operand_first(operands: int, steps: Iterable[Sequence[int]]) -> Steps:
    """Order each pair as its operands were given, for products that do not commute."""
    lowest = list(range(operands))
    ordered = []
    for step in steps:
        ordered.append(tuple(sorted(step, key=lowest.__getitem__)))
        lowest.append(lowest[ordered[-1][0]])
    return tuple(ordered)


def _sizes_to_read(
    tree: Tree, index: int, elements: list[int], objective: Objective, limit: float
) -> tuple[int, ...]:
    """The best size for each tensor of a pair: as it is, or with its own labels summed first."""
    network, price_of = tree.network, objective.prices.seconds
    first, second = tree.steps[index]
    result = len(network.inputs) + index
    whole = (elements[first], elements[second])
    kept = set(tree.labels[result])
    shared = set(tree.labels[first]).intersection(tree.labels[second])
    needed = kept | shared
    if needed.issuperset(tree.labels[first] + tree.labels[second]):
        return whole
    reduced = [network.elements(needed.intersection(tree.labels[t])) for t in (first, second)]

    def price(sizes: tuple[int, ...]) -> float:
        total = price_of(
            math.prod(sizes) // network.elements(shared), sum(sizes) + elements[result]
        )
        for before, after in zip(whole, sizes, strict=True):
            if after < before:
                total += price_of(before, before + after) if after <= limit else math.inf
        return total

    return min(product(*zip(whole, reduced, strict=True)), key=price)


def _depth_first(operands: int, steps: list[tuple[int, ...]], made: list[int]) -> list[list[int]]:
    """Reorder steps so that the subtree that needs most memory beyond its result runs first."""
    held = [0] * operands + made
    transient = [0] * operands
    children = []
    for tensor, step in enumerate(steps, operands):
        children.append(sorted(step, key=transient.__getitem__, reverse=True))
        live = peak = 0
        for child in children[-1]:
            live += held[child]
            peak = max(peak, live + transient[child])
        transient.append(max(peak - held[tensor], live))

    backwards, stack = [], [len(held) - 1]
    while stack:
        if (tensor := stack.pop()) >= operands:
            backwards.append(tensor)
            stack += children[tensor - operands]
    numbers = {tensor: number for number, tensor in enumerate(reversed(backwards), operands)}
    return [[numbers.get(child, child) for child in steps[tensor - operands]] for tensor in numbers]
