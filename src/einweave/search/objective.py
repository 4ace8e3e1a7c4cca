"""What the search minimises.

Every objective is a sum over steps, priced by a roofline. Counting multiply-adds is the roofline
of a device with free memory traffic, and "memory" puts the largest intermediate first.
"""

import math
from dataclasses import dataclass

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.network import Network
from einweave.search.cost import Rates
from einweave.search.forest import Pairs
from einweave.search.sizes import sizes_of

ARITHMETIC_ONLY = Rates(1.0, math.inf, 0.0)


@dataclass(frozen=True)
class Objective:
    """`prices` rank the trees; `device` predicts the run, and so how long a search may take."""

    device: Rates
    prices: Rates
    memory_first: bool = False
    # The most elements that one step's two inputs and result may hold together.
    room: float = math.inf
    outer_share: float = 1.0  # How much of the operands and the output counts towards that.

    @classmethod
    def named(cls, minimize: object, device: Rates) -> "Objective":
        """The objective that a `minimize` option names."""
        if minimize not in ("time", "multiply-adds", "memory"):
            error = ArgumentError if isinstance(minimize, str) else ArgumentTypeError
            raise error(f"minimize is {minimize!r}; use 'time', 'multiply-adds' or 'memory'")
        prices = ARITHMETIC_ONLY if minimize == "multiply-adds" else device
        return cls(device, prices, memory_first=minimize == "memory")

    @property
    def is_time(self) -> bool:
        """Whether it is in seconds, so that the search's own time can be weighed against it."""
        return self.prices == self.device and not self.memory_first

    def score(self, network: Network, pairs: Pairs) -> tuple[int, float]:
        """The largest intermediate if memory comes first, and the price. Lower is better."""
        sizes = sizes_of(network, pairs)
        intermediates = sizes.elements[len(network.inputs) : -1] if self.memory_first else []
        return max(intermediates, default=0), sizes.seconds(self.prices)
