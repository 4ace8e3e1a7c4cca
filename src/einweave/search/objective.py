"""What the search minimises, and the exact sizes by which it scores an order.

Every objective is a sum of the steps' *prices*, which are their seconds at some rates. Counting
multiply-adds takes rates at which all else is free. "memory" puts the largest intermediate first.
"""

import math
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.network import Network
from einweave.search.cost import Rates, fused_in_steps
from einweave.search.forest import Pairs

ARITHMETIC_ONLY = Rates(1.0, math.inf, 0.0)


@dataclass(frozen=True)
class Objective:
    """`prices` rank the trees; `rates` predict the run, and so how long a search may take."""

    rates: Rates
    prices: Rates
    memory_first: bool = False
    # The limit on a step's *footprint*: the elements in its two inputs and result together.
    max_elements: float = math.inf
    io_share: float = 1.0  # How much of the operands and the output counts in a footprint.

    @classmethod
    def named(cls, minimize: object, rates: Rates) -> "Objective":
        """Make the objective that a `minimize` option names."""
        if minimize not in ("time", "multiply-adds", "memory"):
            error = ArgumentError if isinstance(minimize, str) else ArgumentTypeError
            raise error(f"minimize is {minimize!r}; use 'time', 'multiply-adds' or 'memory'")
        prices = ARITHMETIC_ONLY if minimize == "multiply-adds" else rates
        return cls(rates, prices, memory_first=minimize == "memory")

    @property
    def is_time(self) -> bool:
        """Whether it is in seconds, so that the search's own time can be weighed against it."""
        return self.prices == self.rates and not self.memory_first

    def score(self, network: Network, pairs: Pairs) -> tuple[int, float]:
        """Score an order by its largest intermediate, if memory comes first, and its price."""
        sizes = sizes_of(network, pairs)
        intermediates = sizes.elements[len(network.inputs) : -1] if self.memory_first else []
        return max(intermediates, default=0), sizes.seconds(self.prices)


class Sizes(NamedTuple):
    elements: list[int]  # Of each tensor,
    reduced: list[int]  # and what is left once the labels that only it has are summed.
    multiply_adds: list[int]  # Of each step,
    moved: list[int]  # and the elements in its inputs and result.
    pairs: Pairs

    def step_seconds(self, rates: Rates) -> Iterator[float]:
        traffic = map(operator.sub, self.moved, fused_in_steps(rates, self.pairs, self.elements))
        return map(rates.seconds, self.multiply_adds, traffic)

    def seconds(self, rates: Rates) -> float:
        return sum(self.step_seconds(rates))


def sizes_of(network: Network, pairs: Pairs) -> Sizes:
    """Size an order's tensors and steps without listing their labels. No extent may be zero.

    A result's size follows from its inputs' and from the labels that they share. Merging the
    smaller set of labels into the larger then takes nearly linear time, whatever the tensors' rank.
    """
    live = dict(enumerate(map(set, network.inputs)))
    holders = Counter(chain(set(network.output), *live.values()))
    elements = list(map(network.elements, live.values()))
    own = {label for label, count in holders.items() if count == 1}
    reduced = [network.elements(term - own) for term in live.values()] if own else elements.copy()
    sizes = Sizes(elements, reduced, [], [], pairs)
    for result, (first, second) in enumerate(pairs, len(live)):
        larger, smaller = live.pop(first), live.pop(second)
        if len(larger) < len(smaller):
            larger, smaller = smaller, larger
        shared = summed = 1
        for label in smaller:
            if label not in larger:
                larger.add(label)
                continue
            shared *= network.sizes[label]
            holders[label] -= 1
            if holders[label] == 1:
                summed *= network.sizes[label]
                larger.remove(label)
        live[result] = larger
        made = reduced[first] * reduced[second] // (shared * summed)
        sizes.multiply_adds.append(elements[first] * elements[second] // shared)
        sizes.moved.append(elements[first] + elements[second] + made)
        elements.append(made)
        reduced.append(made)
    return sizes
