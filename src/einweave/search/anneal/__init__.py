"""Search by simulated annealing. Importing this package imports Numba."""

import numpy as np

from einweave.network import Network
from einweave.search.anneal.tournament import Tournament, pairs_of
from einweave.search.budget import Budget
from einweave.search.forest import Pairs
from einweave.search.objective import Objective
from einweave.search.progress import progress_line


def anneal_pairs(
    network: Network, pairs: Pairs, objective: Objective, budget: Budget, seed: int
) -> Pairs:
    """Improve on a tree for as long as the budget allows."""
    if len(network.inputs) > 20000 or not network.sizes or len(pairs) < 2:
        return pairs
    tournament = Tournament(network, pairs, objective, np.random.default_rng(seed))
    with progress_line() as show:
        while budget.allows(tournament.effort, tournament.best.seconds):
            tournament.play_round(budget)
            show(tournament.best.multiply_adds, tournament.best.seconds)
    return pairs_of(tournament.best.children)
