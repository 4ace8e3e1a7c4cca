"""Keeps the orders of a model's networks, and prices a network before it is chosen to run.

Prices are seconds of one core or of one GPU, so that no choice depends on the number of threads.
"""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from einweave._support.cache import BoundedCache
from einweave._support.units import as_float
from einweave.api.plan import Plan, plan, runner_of
from einweave.backends.device import CPU, Device, named_device, quicker_device
from einweave.errors import RunLimitError
from einweave.network import Equation, Label, Network
from einweave.search import SlicedTree, Tree, find_tree, to_path
from einweave.search.budget import MIN_EFFORT, SHARE_OF_RUN
from einweave.search.find import briefly_annealed
from einweave.semiring import Arithmetic

BATCH = "batch"  # the label along which a network is repeated, which does not change its order

GREEDY_EXCESS = 1e6  # A greedy order is seldom so many times slower than the search's.
# In multiply-adds: a run for which the search keeps a greedy order, and runs that repay annealing.
SHORT_WORK, LONG_WORK = 1 << 26, 1 << 30
MIN_SPARE_SECONDS = 2  # of a time limit, for searches other than that for the order
BYTES_PER_PAIR = 256
HOST_CORES = 8  # that are taken to stand beside a GPU


class Order(NamedTuple):
    path: list[tuple[int, ...]]
    device: str | None
    is_for_batches: bool


class Priced(NamedTuple):
    seconds: float
    largest_tensor: int
    device: str


class OrderOptions(NamedTuple):
    """The options that an order is found for. With another seed, it is kept."""

    device: Any
    memory_limit: Any
    time_limit: Any
    has_client: bool

    @property
    def is_hurried(self) -> bool:
        return as_float(self.time_limit) < MIN_SPARE_SECONDS


@dataclass(frozen=True)
class Orders:
    """A model's orders, as one question sees them."""

    kept: BoundedCache[Order]
    options: OrderOptions
    seed: int

    def known(self, equation: Equation, sizes: Mapping[Label, int]) -> dict[str, Any]:
        """Give the options that make `plan` follow a network's order, if it has one."""
        order = self.kept.get(self._key(equation, sizes))
        return {"optimize": order.path, "device": order.device} if order else {}

    def keep(self, tree: Tree, device: str | None, is_for_batches: bool = False) -> None:
        """Keep a network's first order, or one that was found for many runs."""
        if is_for_batches or not self._of(tree.network):
            order, network = Order(to_path(tree), device, is_for_batches), tree.network
            key = self._key(Equation(network.inputs, network.output), network.sizes)
            self.kept.put(key, order, BYTES_PER_PAIR * len(order.path))

    def within(self, network: Network, seconds: float, runs: int) -> Priced | None:
        """Find and keep an order for so many runs in sum-product, unless each would take longer."""
        time_limit, known = self.options.time_limit, self._of(network)
        planned = functools.partial(
            plan, network, device=self.options.device, seed=self.seed, run_limit=seconds
        )
        with contextlib.suppress(RunLimitError):
            if known:
                found = planned(optimize=known.path, device=known.device)
            else:
                found = planned(time_limit=0, run_limit=GREEDY_EXCESS * seconds)
            work = sum(step.multiply_adds for step in runner_of(found).plan.step_costs)
            repays = work < SHORT_WORK and runs * work > LONG_WORK and time_limit is None
            if is_annealed := repays and not (known and known.is_for_batches):
                found = planned(optimize="anneal")
            elif not known:
                found = planned(time_limit=time_limit)
            self.keep(runner_of(found).plan.sliced.tree, found.device, is_annealed)
            return price if (price := _price_of(found)).seconds <= seconds else None
        return None

    def price(self, network: Network, arithmetic: Arithmetic, is_annealed: bool) -> Priced:
        """Price a greedy or a briefly annealed order. That is kept, if it would repay no more."""
        name, memory_limit, time_limit, _ = self.options
        device = self.device_for(network, arithmetic)
        rates = device.search_rates(arithmetic)
        if is_annealed and time_limit is None:
            tree = briefly_annealed(network, rates, self.seed)
        else:
            allowed = min(as_float(time_limit), MIN_SPARE_SECONDS) / 4 if is_annealed else 0
            tree = find_tree(network, rates, time_limit=allowed, seed=self.seed)
        seconds = SlicedTree(tree).run_seconds(rates)
        if is_annealed and seconds < MIN_EFFORT / SHARE_OF_RUN and memory_limit is None:
            self.keep(tree, name)
        return Priced(seconds, tree.largest_intermediate, str(device))

    def device_for(self, network: Network, arithmetic: Arithmetic) -> Device:
        name = self.options.device
        return (
            quicker_device(network, arithmetic, CPU) if name == "auto" else named_device(name, CPU)
        )

    def _of(self, network: Network) -> Order | None:
        return self.kept.get(self._key(Equation(network.inputs, network.output), network.sizes))

    def _key(self, equation: Equation, sizes: Mapping[Label, int]) -> tuple[Any, ...]:
        terms = *equation.inputs, equation.output or ()
        unbatched = tuple([term[:-1] if BATCH in term else term for term in terms])
        return unbatched, tuple([n for x, n in sizes.items() if x != BATCH]), self.options


def cores_of(device: str) -> int:
    """Give the seconds of one core that a second of a device's price is worth."""
    return 1 if device == "cpu" else HOST_CORES


def _price_of(planned: Plan) -> Priced:
    """Price a run without its launches, which a batch shares."""
    found = runner_of(planned).plan
    rates = found.spec.device.search_rates(found.spec.signature.encoding.arithmetic)
    largest = max(step.elements_made for step in found.step_costs)
    return Priced(found.sliced.run_seconds(rates.without_launches()), largest, planned.device)
