"""The best order of a few operands, by dynamic programming over their subsets.

A subset is a bit mask. Its best tree joins the best trees of two parts, and every split is
tried, outer products included. The step that joins them has all the labels that touch the subset
but those already summed inside either part, so two tables over subsets price any step.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from einweave.errors import ArgumentError
from einweave.network import Label, Network
from einweave.search.cost import Rates, fused_elements
from einweave.search.forest import Pairs
from einweave.search.objective import Objective

# There are 3^n / 2 splits: a second or more for 14 operands, and three times that for 15.
MAX_OPERANDS = 14
EFFORT_PER_SPLIT = 5e-7


class _Option(NamedTuple):
    """A subset as one tensor. An operand may be taken as it is, or with its own labels summed."""

    price: float
    elements: int
    summed: int  # The product of the extents that are gone.


def optimal_effort(operands: int) -> float:
    return EFFORT_PER_SPLIT * 3.0**operands / 2


def optimal_pairs(network: Network, objective: Objective) -> Pairs:
    """Find the best order of all, by the objective without its `max_elements`."""
    operands = len(network.inputs)
    if operands > MAX_OPERANDS:
        raise ArgumentError(
            f"optimize='optimal' takes at most {MAX_OPERANDS} operands, since its time grows "
            f"threefold with each, and this network has {operands}; use 'auto' or 'anneal'"
        )
    if operands <= 2:
        return [(0, 1)][: operands - 1]
    touched, summed = _subset_extents(network)
    elements = [whole // gone for whole, gone in zip(touched, summed, strict=True)]
    limit = _least_largest_tensor(elements) if objective.memory_first else math.inf
    prices, price_of = objective.prices, objective.prices.seconds
    may_fuse = max(elements) >= prices.min_fused_elements

    options: list[list[_Option]] = [[] for _ in touched]
    least = [math.inf] * len(touched)
    best_part = [0] * len(touched)
    for subset in range(1, len(touched)):
        whole, made = touched[subset], elements[subset]
        if subset.bit_count() == 1:
            least[subset] = 0.0
            options[subset].append(_Option(0.0, whole, 1))
            if made < whole and made <= limit:
                options[subset].append(_Option(price_of(whole, whole + made), made, summed[subset]))
        elif made <= limit or subset == len(touched) - 1:
            best, floor = math.inf, price_of(made, made)
            for part in _parts(subset):
                if least[part] + least[subset ^ part] + floor > best:
                    continue
                for left in options[part]:
                    for right in options[subset ^ part]:
                        moved = left.elements + right.elements + made
                        moved -= may_fuse and _fused(prices, left, right) + _fused(
                            prices, right, left
                        )
                        step = price_of(whole // (left.summed * right.summed), moved)
                        if (price := left.price + right.price + step) <= best:
                            best, best_part[subset] = price, part
            if best_part[subset]:
                least[subset] = best
                options[subset].append(_Option(best, made, summed[subset]))
    return _pairs(best_part, operands)


def _fused(prices: Rates, option: _Option, other: _Option) -> int:
    is_intermediate = option.price > 0
    return is_intermediate and fused_elements(prices, option.elements, other.elements)


def _parts(subset: int) -> Iterator[int]:
    """Yield one side of every split in two: the side without the lowest operand."""
    part = rest = subset & (subset - 1)
    while part:
        yield part
        part = (part - 1) & rest


def _subset_extents(network: Network) -> tuple[list[int], list[int]]:
    """For each subset, multiply the extents that touch it, and those that only it needs."""
    holders: dict[Label, int] = dict.fromkeys(network.output, 1 << len(network.inputs))
    for operand, term in enumerate(network.inputs):
        for label in term:
            holders[label] = holders.get(label, 0) | 1 << operand
    touched, summed = [1], [1]
    for operand, term in enumerate(network.inputs):
        labels = [(holders[label], network.sizes[label]) for label in set(term)]
        for earlier in range(1 << operand):
            whole, gone = touched[earlier], summed[earlier]
            outside = ~(earlier | 1 << operand)
            for mask, extent in labels:
                if not mask & earlier:
                    whole *= extent
                if not mask & outside:
                    gone *= extent
            touched.append(whole)
            summed.append(gone)
    return touched, summed


def _least_largest_tensor(elements: list[int]) -> int:
    """Find the least size that the largest intermediate of a tree can have."""
    largest = [0] * len(elements)
    for subset, made in enumerate(elements):
        if subset.bit_count() > 1:
            inner = min(max(largest[part], largest[subset ^ part]) for part in _parts(subset))
            largest[subset] = inner if subset == len(elements) - 1 else max(made, inner)
    return largest[-1]


def _pairs(best_part: list[int], operands: int) -> Pairs:
    """Read the tree out of the table of best splits."""
    subsets = [len(best_part) - 1]
    for subset in subsets:
        if part := best_part[subset]:
            subsets += (subset ^ part, part)
    numbers = {1 << operand: operand for operand in range(operands)}
    pairs: Pairs = []
    for subset in reversed(subsets):
        if part := best_part[subset]:
            numbers[subset] = operands + len(pairs)
            pairs.append((numbers[subset ^ part], numbers[part]))
    return pairs
