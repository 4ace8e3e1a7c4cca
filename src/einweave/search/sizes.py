"""The exact sizes of an order's tensors and steps, without listing their labels.

A result's size follows from its inputs' and from the labels that they share. Merging the smaller
set of labels into the larger then takes nearly linear time, however many labels a tensor has.
"""

from collections import Counter
from itertools import chain
from typing import NamedTuple

from einweave.network import Network
from einweave.search.cost import Rates
from einweave.search.forest import Pairs


class Sizes(NamedTuple):
    elements: list[int]  # Of each tensor,
    reduced: list[int]  # and what is left once the labels that only it has are summed.
    multiply_adds: list[int]  # Of each step,
    moved: list[int]  # and the elements in its inputs and result.

    def seconds(self, rates: Rates) -> float:
        return sum(map(rates.seconds, self.multiply_adds, self.moved))


def sizes_of(network: Network, pairs: Pairs) -> Sizes:
    """The extents must be positive."""
    live = dict(enumerate(map(set, network.inputs)))
    holders = Counter(chain(set(network.output), *live.values()))
    elements = list(map(network.elements, live.values()))
    own = {label for label, count in holders.items() if count == 1}
    reduced = [network.elements(term - own) for term in live.values()] if own else elements.copy()
    sizes = Sizes(elements, reduced, [], [])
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
