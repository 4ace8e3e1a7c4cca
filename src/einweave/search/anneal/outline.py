"""The annealer's entry point: outline a tree, cut it into pieces, and improve them."""

from collections.abc import Sequence

import numpy as np

from einweave.network import Network
from einweave.search.anneal import fields, pieces, starts
from einweave.search.anneal.hypergraph import hypergraph_of
from einweave.search.anneal.league import improved
from einweave.search.anneal.nodes import pairs_of
from einweave.search.anneal.pieces import Piece
from einweave.search.budget import Budget
from einweave.search.forest import Found, Pairs
from einweave.search.greedy import greedy_pairs
from einweave.search.objective import Objective
from einweave.search.tree import Tree


def anneal_pairs(
    network: Network, known: Pairs | None, objective: Objective, budget: Budget, seed: int
) -> Found:
    """The best tree found within the budget. Unless it is sliced, it is no worse than `known`."""
    rng = np.random.default_rng(seed)
    parts = pieces.cut(network, _outline(network, known, objective, rng))
    if len(parts) > 1:  # Time may run out before every piece has had a trial.
        parts = [_no_worse_than_greedy(piece, objective) for piece in parts]
    return pieces.join(improved(parts, objective, budget, rng), len(network.inputs))


def _no_worse_than_greedy(piece: Piece, objective: Objective) -> Piece:
    trees = piece.pairs, greedy_pairs(piece.network)
    return piece._replace(pairs=_best_of(trees, piece.network, objective))


def _best_of(trees: Sequence[Pairs], network: Network, objective: Objective) -> Pairs:
    return min(trees, key=lambda pairs: objective.score(Tree(network, tuple(pairs))))


def _outline(
    network: Network, known: Pairs | None, objective: Objective, rng: np.random.Generator
) -> Pairs:
    """The tree to cut into pieces. It is also the answer if time runs out at once."""
    graph = hypergraph_of(network)
    modes = fields.slow_modes(graph, rng, count=1)
    recipes = [starts.STRAIGHT_SWEEP]
    if graph.tensors > pieces.LARGEST_PIECE:
        # The cuts between pieces will never move, so they deserve a second opinion.
        recipes.append(starts.LEAST_GROWTH)
    trees = [pairs_of(starts.fresh_start(graph, modes, recipe, rng)[0]) for recipe in recipes]
    if known:
        trees.append(known)
    return trees[0] if len(trees) == 1 else _best_of(trees, network, objective)
