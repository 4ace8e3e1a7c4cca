"""Cut a tree into pieces that can be searched apart, and share the effort among them.

A subtree that ends in a scalar is a network of its own, and is best searched as one: trials on two
at once would need luck in both. A very large tree is cut too, wherever it must be, since a piece's
bit sets take time and space in proportion to its labels. Most networks are a single piece.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from einweave.network import Network
from einweave.search.anneal import fields, starts
from einweave.search.anneal.hypergraph import hypergraph_of
from einweave.search.anneal.nodes import pairs_of
from einweave.search.anneal.tournament import Tournament
from einweave.search.budget import Budget
from einweave.search.forest import Pairs, renumbered
from einweave.search.greedy import greedy_pairs
from einweave.search.objective import Objective
from einweave.search.progress import progress_line
from einweave.search.tree import Tree

# At this many tensors a move spends most of its time on empty words, and a trial holds 16 MiB.
LARGEST_PIECE = 4096
# Pieces get effort in proportion to their price. Each counts as having had this much already.
HEAD_START = 0.05


class Piece(NamedTuple):
    """Connected steps of a tree, as a network whose operands are the tree's `tensors`."""

    tensors: list[int]
    result: int
    network: Network
    pairs: Pairs


def anneal_pairs(
    network: Network, known: Pairs | None, objective: Objective, budget: Budget, seed: int
) -> Pairs:
    """The best tree found within the budget. It is no worse than one already known."""
    rng = np.random.default_rng(seed)
    pieces = cut(network, _outline(network, known, objective, rng))
    if len(pieces) > 1:  # Time may run out before every piece has had a trial.
        pieces = [_no_worse_than_greedy(piece, objective) for piece in pieces]
    tournaments = {
        piece.result: Tournament(
            piece.network, piece.pairs, objective, rng, len(piece.tensors) / len(network.inputs)
        )
        for piece in pieces
        if len(piece.tensors) > 2 and piece.network.sizes
    }
    if tournaments:
        _play(list(tournaments.values()), budget)

    operands = len(network.inputs)
    numbers = {operand: operand for operand in range(operands)}
    joined: Pairs = []
    for piece in pieces:
        tournament = tournaments.get(piece.result)
        found = pairs_of(tournament.best.children) if tournament else piece.pairs
        joined += renumbered(found, [numbers[t] for t in piece.tensors], operands + len(joined))
        numbers[piece.result] = operands + len(joined) - 1
    return joined


def cut(network: Network, pairs: Pairs) -> list[Piece]:
    """The pieces of a tree, each after those that it uses."""
    operands = len(network.inputs)
    tree = Tree(network, tuple(pairs))
    results = {2 * operands - 2}
    uncut = [1] * operands  # The tensors below each node that are in its piece.
    for pair in pairs:
        for child in sorted(pair, key=uncut.__getitem__, reverse=True):
            too_large = uncut[pair[0]] + uncut[pair[1]] > LARGEST_PIECE
            if uncut[child] > 2 and (too_large or not tree.labels[child]):
                results.add(child)
                uncut[child] = 1
        uncut.append(uncut[pair[0]] + uncut[pair[1]])
    return [_piece(tree, result, results) for result in sorted(results)]


def _piece(tree: Tree, result: int, results: set[int]) -> Piece:
    operands = len(tree.network.inputs)
    tensors: list[int] = []
    made = [result]
    for node in made:
        for child in tree.steps[node - operands]:
            (tensors if child < operands or child in results else made).append(child)
    tensors.sort()
    made.sort()
    numbers = {node: number for number, node in enumerate(tensors + made)}
    steps = (tree.steps[node - operands] for node in made)
    inputs = tuple(tree.labels[tensor] for tensor in tensors)
    sizes = {label: tree.network.sizes[label] for term in inputs for label in term}
    network = Network(inputs, tree.labels[result], sizes)
    return Piece(tensors, result, network, [(numbers[a], numbers[b]) for a, b in steps])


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
    if graph.tensors > LARGEST_PIECE:
        # The cuts between pieces will never move, so they deserve a second opinion.
        recipes.append(starts.LEAST_GROWTH)
    trees = [pairs_of(starts.fresh_start(graph, modes, recipe, rng)[0]) for recipe in recipes]
    if known:
        trees.append(known)
    return trees[0] if len(trees) == 1 else _best_of(trees, network, objective)


def _play(tournaments: list[Tournament], budget: Budget) -> None:
    with progress_line() as show:
        while True:
            run_seconds = sum(each.best.seconds for each in tournaments)
            show(sum(each.best.multiply_adds for each in tournaments), run_seconds)
            spent = budget.share_spent(sum(each.effort for each in tournaments), run_seconds)
            if spent >= 1:
                return
            neediest = max(tournaments, key=lambda t: t.best.prices.sum() / (t.effort + HEAD_START))
            neediest.play_round(spent, budget)
