"""Turns the pairs that a search chose into the steps that will run.

An operand's own labels are summed beforehand where that is cheaper, and the steps are listed
depth first in the order that needs least memory (Sethi and Ullman's, for tensors of any size).
"""

import math
from collections.abc import Iterable, Sequence
from itertools import product

from einweave._support.collector import collector_paused
from einweave.network import Network
from einweave.search.cost import Rates
from einweave.search.forest import Pairs
from einweave.search.objective import Objective, sizes_of

Steps = tuple[tuple[int, ...], ...]


@collector_paused()
def arrange(network: Network, pairs: Pairs, objective: Objective) -> Steps:
    operands = len(network.inputs)
    if not pairs:
        return ((0,),)
    elements, reduced, multiply_adds, *_ = sizes_of(network, pairs)
    limit = max(elements[operands:]) if objective.memory_first else math.inf

    # The tensors are renumbered as one-tensor steps come in between the pairs.
    steps: list[tuple[int, ...]] = []
    made: list[int] = []
    numbers = list(range(operands))
    for result, pair in enumerate(pairs, operands):
        if elements[pair[0]] > reduced[pair[0]] or elements[pair[1]] > reduced[pair[1]]:
            whole = [elements[tensor] for tensor in pair]
            least = [reduced[t] if reduced[t] <= limit else elements[t] for t in pair]
            shared = math.prod(whole) // multiply_adds[result - operands]
            sizes = _sizes_to_read(whole, least, shared, elements[result], objective.prices)
            for tensor, size in zip(pair, sizes, strict=True):
                if size < elements[tensor]:
                    steps.append((numbers[tensor],))
                    made.append(size)
                    numbers[tensor] = operands + len(steps) - 1
        numbers.append(operands + len(steps))
        steps.append((numbers[pair[0]], numbers[pair[1]]))
        made.append(elements[result])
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
    whole: list[int], least: list[int], shared: int, made: int, prices: Rates
) -> list[int]:
    """Choose the size at which to read each tensor of a pair: whole, or reduced beforehand."""

    def price(sizes: tuple[int, ...]) -> float:
        total = prices.seconds(math.prod(sizes) // shared, sum(sizes) + made)
        for before, after in zip(whole, sizes, strict=True):
            if after < before:
                total += prices.seconds(before, before + after)
        return total

    return list(min(product(*zip(whole, least, strict=True)), key=price))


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
