"""The annealer's entry point: outline a tree, cut it into pieces, and improve them."""

import numpy as np

from einweave.network import Network
from einweave.search.anneal import fields, pieces, starts
from einweave.search.anneal.hypergraph import hypergraph_of
from einweave.search.anneal.league import improved
from einweave.search.anneal.nodes import pairs_of
from einweave.search.budget import Budget
from einweave.search.forest import Found, Pairs
from einweave.search.objective import Objective

# What the optional stages take, in passes over the network. They cannot be interrupted.
PASSES_TO_COMPARE = 5
PASSES_TO_CUT = 2


def anneal_pairs(
    network: Network, known: Pairs | None, objective: Objective, budget: Budget, seed: int
) -> Found:
    """The best tree found within the budget. Unless it is sliced, it is no worse than `known`."""
    rng = np.random.default_rng(seed)
    outline = _outline(network, known, objective, budget, rng)
    if not budget.allows(PASSES_TO_CUT, network):
        return Found(outline, {})
    parts = improved(pieces.cut(network, outline), objective, budget, rng)
    return pieces.join(parts, len(network.inputs))


def _outline(
    network: Network,
    known: Pairs | None,
    objective: Objective,
    budget: Budget,
    rng: np.random.Generator,
) -> Pairs:
    """The tree to cut into pieces. It is also the answer if time runs out at once."""
    graph = hypergraph_of(network)
    modes = fields.slow_modes(graph, rng, count=1)
    recipes = [starts.STRAIGHT_SWEEP]
    if graph.tensors > pieces.LARGEST_PIECE and budget.allows(PASSES_TO_COMPARE, network):
        # The cuts between pieces will never move, so they deserve a second opinion.
        recipes.append(starts.LEAST_GROWTH)
    fresh = (starts.Start.random(recipe, len(modes), rng) for recipe in recipes)
    trees = [pairs_of(starts.fresh_start(graph, modes, start, rng)[0]) for start in fresh]
    if known:
        trees.append(known)
    if len(trees) == 1:
        return trees[0]
    return min(trees, key=lambda pairs: objective.score(network, pairs))
