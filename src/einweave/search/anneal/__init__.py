"""Search by simulated annealing.

From the top down: `partition` cuts a first tree into subnetworks, and `budget_allocation` shares
the effort among their `annealer`s. An annealer runs trials. Each takes a tree from `initial_trees`
(by `elimination`, along a `spectral` embedding) or from the `population`, and anneals it by
`rotations`, with `dynamic_slicing` if it must. The population keeps every gain, by `crossover`.
"""

import functools

import numpy as np

from einweave.network import Network
from einweave.search.anneal import initial_trees, partition, rotations
from einweave.search.anneal.annealer import COLD, TEMPERATURES
from einweave.search.anneal.budget_allocation import improved
from einweave.search.anneal.crossover import crossover
from einweave.search.anneal.dynamic_slicing import DynamicSlicer, Slices
from einweave.search.anneal.hypergraph import children_of, hypergraph_of, pairs_of
from einweave.search.anneal.spectral import slow_modes
from einweave.search.budget import Budget
from einweave.search.forest import Found, Pairs
from einweave.search.objective import Objective

# What the optional phases take, in passes over the network. They cannot be interrupted.
PASSES_TO_COMPARE, PASSES_TO_CUT = 5, 2
REHEATS = 0.5, 0.15  # The first moves cuts, and the second mends details.


def anneal_pairs(
    network: Network, known: Pairs | None, objective: Objective, budget: Budget, seed: int
) -> Found:
    """Find a tree within the budget. Unless it is sliced, it is no worse than `known`."""
    rng = np.random.default_rng(seed)
    graph = hypergraph_of(network)
    modes = slow_modes(graph, rng, count=1)
    heuristics = [initial_trees.STRAIGHT_SWEEP]
    if graph.tensors > partition.MAX_TENSORS and budget.allows(PASSES_TO_COMPARE, network):
        # The cuts between subnetworks will never move, so they deserve a second opinion.
        heuristics.append(initial_trees.LEAST_GROWTH)
    restarts = (initial_trees.Restart.random(each, len(modes), rng) for each in heuristics)
    trees = [pairs_of(restart.tree(graph, modes, rng)[0]) for restart in restarts]
    if known:
        trees.append(known)
    first = min(trees, key=lambda x: objective.score(network, x)) if len(trees) > 1 else trees[0]
    if not budget.allows(PASSES_TO_CUT, network):
        return Found(first, {})
    parts = improved(partition.cut(network, first), objective, budget, rng)
    return partition.join(parts, len(network.inputs))


def reheated(
    network: Network, pairs: Pairs, objective: Objective, effort: float, rng: np.random.Generator
) -> Pairs:
    """Anneal a good tree, with no restarts. The result is no worse."""
    load_kernels()
    graph, prices = hypergraph_of(network), rotations.Prices.of(objective.prices)
    for hottest in REHEATS:
        state = rotations.annotated(graph, children_of(pairs), prices)
        temperatures = np.geomspace(hottest, COLD, TEMPERATURES)
        rotations.anneal(state, prices, temperatures, effort / len(REHEATS), rng)
        pairs = min(pairs, pairs_of(state.children), key=lambda x: objective.score(network, x))
    return pairs


@functools.cache
def load_kernels() -> None:
    """Compile every kernel, or read it from disk, by using it on a triangle."""
    graph = hypergraph_of(Network(((0, 1), (1, 2), (2, 0)), (), dict.fromkeys(range(3), 2)))
    rng, prices = np.random.default_rng(0), rotations.Prices(1.0, 1.0)
    modes = slow_modes(graph, rng, count=1)
    children, _ = initial_trees.smoothed_tree(graph, modes, children_of([(0, 1), (2, 3)]), rng)
    state = rotations.annotated(graph, children, prices)
    rotations.anneal(state, prices, np.ones(1), 0.0, rng)
    DynamicSlicer(state, Slices(), 0.0, rng).fit(prices)
    crossover([children], [np.ones(2)], rng)
