"""The ways to order a network, and the choice among them that "auto" makes."""

import math
import sys
from dataclasses import replace

from einweave.network import Network
from einweave.search.budget import MIN_EFFORT, Budget
from einweave.search.forest import Found, Pairs
from einweave.search.greedy import greedy_effort, greedy_pairs
from einweave.search.objective import Objective, Sizes, sizes_of
from einweave.search.optimal import optimal_effort, optimal_pairs
from einweave.search.reconfigure import reconfigured
from einweave.search.simplify import simplify

METHODS = ("auto", "greedy", "optimal", "anneal")

# Up to here the exact search takes no longer than a greedy one and its pricing.
ALWAYS_EXACT_OPERANDS = 6
# Up to here it takes less time than the least annealing.
FEW_OPERANDS = 12
# A plan is cached, and tends to run more than once.
EXPECTED_RUNS = 3
# A run this short would have to be repeated a hundred times to repay the least annealing.
SHORT_RUN_SECONDS = 0.003
# Reconfiguring stops by itself once the costly steps gain nothing, so it may take so many runs.
RECONFIGURED_RUNS = 30
# The smallest step of all holds three scalars.
MIN_FOOTPRINT = 3


def find_pairs(
    network: Network, method: str, objective: Objective, budget: Budget, seed: int
) -> Found:
    """Order a network whose extents are all positive, by one of the `METHODS`."""
    operands = len(network.inputs)
    if objective.max_elements < MIN_FOOTPRINT:  # No order would help.
        objective = replace(objective, max_elements=math.inf)
    if method == "greedy":
        return _greedy(network)
    if method == "optimal" or operands <= ALWAYS_EXACT_OPERANDS:
        return Found(optimal_pairs(network, objective), {})
    if method == "auto" and operands <= FEW_OPERANDS:
        pairs = _exact_if_it_pays(network, objective, budget)
        if _largest_footprint(sizes_of(network, pairs), pairs, objective) <= objective.max_elements:
            return Found(pairs, {})

    def search(core: Network) -> Found:
        # A greedy order is worth trying first only if it could save time, and is itself quick.
        if method == "anneal" or not objective.is_time or greedy_effort(core) > MIN_EFFORT:
            return _anneal(core, None, objective, budget, seed)
        known = greedy_pairs(core)
        if budget.seconds_left() <= 0:
            return Found(known, {})
        if (at_stake := _avoidable_seconds(core, known, objective)) > SHORT_RUN_SECONDS:
            return _anneal(core, known, objective, budget, seed)
        # Every order has as many launches, and they would hide what a subtree gains.
        prices = replace(objective, prices=objective.prices.without_launches())
        return Found(reconfigured(core, known, prices, RECONFIGURED_RUNS * at_stake), {})

    return simplify(network).finish(search)


def _greedy(network: Network) -> Found:
    return Found(greedy_pairs(network), {})


def _exact_if_it_pays(network: Network, objective: Objective, budget: Budget) -> Pairs:
    pairs = simplify(network).finish(_greedy).pairs
    at_stake = _avoidable_seconds(network, pairs, objective) if objective.is_time else math.inf
    if optimal_effort(len(network.inputs)) <= min(EXPECTED_RUNS * at_stake, budget.seconds_left()):
        return optimal_pairs(network, objective)
    return pairs


def _anneal(
    network: Network, known: Pairs | None, objective: Objective, budget: Budget, seed: int
) -> Found:
    """Load the annealer and run it, unless simplification has left nothing to choose."""
    if len(network.inputs) < 3 or not network.sizes:
        return _greedy(network)
    seconds_left = budget.seconds_left()
    from einweave.search import anneal

    anneal.load_kernels()
    return anneal.anneal_pairs(network, known, objective, budget.after_loading(seconds_left), seed)


def _avoidable_seconds(network: Network, pairs: Pairs, objective: Objective) -> float:
    """Predict the part of the run that another order might avoid.

    Every order has as many launches, unless it is sliced. Then the whole run is taken to be
    repeated for each time that its largest footprint would fill the memory.
    """
    sizes = sizes_of(network, pairs)
    largest = _largest_footprint(sizes, pairs, objective)
    if largest <= objective.max_elements:
        return sizes.seconds(objective.rates.without_launches())
    seconds = sizes.seconds(objective.rates)
    return seconds * min(largest, sys.float_info.max) / objective.max_elements


def _largest_footprint(sizes: Sizes, pairs: Pairs, objective: Objective) -> int:
    if objective.io_share:
        return max(sizes.moved, default=0)
    leaves = len(pairs) + 1
    counted = [0] * leaves + sizes.elements[leaves:-1] + [0]
    steps = enumerate(pairs, leaves)
    return max((counted[a] + counted[b] + counted[made] for made, (a, b) in steps), default=0)
