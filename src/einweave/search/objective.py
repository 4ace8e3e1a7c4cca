"""What the search minimises.

Every objective is a sum over steps, priced by a roofline. Counting multiply-adds is the roofline
of a device with free memory traffic, and "memory" puts the largest tensor ahead of the sum.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.search.cost import Rates, step_costs
from einweave.search.tree import Tree

ARITHMETIC_ONLY = Rates(1.0, math.inf, 0.0)


class Score(NamedTuple):
    """How good a tree is. Scores compare as tuples, and lower is better."""

    largest_tensor: float  # Zero unless memory comes first.
    price: float
    seconds: float


@dataclass(frozen=True)
class Objective:
    """`prices` rank the trees; `device` predicts the run, and so how long a search may take."""

    device: Rates
    prices: Rates
    memory_first: bool = False

    @classmethod
    def named(cls, minimize: object, device: Rates) -> "Objective":
        """The objective that a `minimize` option names."""
        if minimize not in ("time", "multiply-adds", "memory"):
            error = ArgumentError if isinstance(minimize, str) else ArgumentTypeError
            raise error(f"minimize is {minimize!r}; use 'time', 'multiply-adds' or 'memory'")
        prices = ARITHMETIC_ONLY if minimize == "multiply-adds" else device
        return cls(device, prices, memory_first=minimize == "memory")

    def score(self, tree: Tree) -> Score:
        costs = step_costs(tree, self.device)
        return Score(
            max(cost.elements_made for cost in costs) if self.memory_first else 0,
            sum(self.prices.seconds(cost.multiply_adds, cost.elements_moved) for cost in costs),
            sum(cost.seconds for cost in costs),
        )
