"""What a tree costs: exact counts, and the time that they predict on a device."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

from einweave.search.tree import Tree


@dataclass(frozen=True)
class Rates:
    """How quickly one device works in one semiring and dtype."""

    multiply_adds_per_second: float
    elements_per_second: float
    seconds_per_step: float

    def seconds(self, multiply_adds: int, elements_moved: int) -> float:
        """The two arms of the roofline, added: near the ridge, kernels hardly overlap them."""
        arithmetic = min(multiply_adds, sys.float_info.max) / self.multiply_adds_per_second
        traffic = min(elements_moved, sys.float_info.max) / self.elements_per_second
        return arithmetic + traffic + self.seconds_per_step


class StepCost(NamedTuple):
    multiply_adds: int
    elements_made: int
    elements_moved: int
    seconds: float


def step_costs(tree: Tree, rates: Rates) -> list[StepCost]:
    """The cost of each step, whose operands are read once and whose result is written once."""
    network = tree.network
    elements = [network.elements(labels) for labels in tree.labels]
    costs = []
    for index, step in enumerate(tree.steps):
        multiply_adds = network.elements(tree.step_labels(index))
        made = elements[len(network.inputs) + index]
        moved = made + sum(elements[tensor] for tensor in step)
        costs.append(StepCost(multiply_adds, made, moved, rates.seconds(multiply_adds, moved)))
    return costs
