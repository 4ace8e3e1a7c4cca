"""Search by simulated annealing.

From the top down: `outline` makes a first tree, `pieces` cuts it up, and the `league` gives each
piece a `tournament`. That runs trials, which take a tree from `starts` (by `elimination`, along one
of the `fields`) or from the `leaders`, and anneal it by `rotations`. If it must be sliced,
`squeeze` anneals it together with its `slices`. The leaders keep what was gained, by `crossover`.
"""

import functools

import numpy as np

from einweave.network import Network
from einweave.search.anneal import fields, rotations, starts
from einweave.search.anneal.crossover import crossover
from einweave.search.anneal.hypergraph import hypergraph_of
from einweave.search.anneal.nodes import children_of
from einweave.search.anneal.outline import anneal_pairs
from einweave.search.anneal.slices import Slices
from einweave.search.anneal.squeeze import Squeeze

__all__ = ["anneal_pairs", "load_kernels"]


@functools.cache
def load_kernels() -> None:
    """Compile every kernel, or read it from disk, by using it on a triangle."""
    graph = hypergraph_of(Network(((0, 1), (1, 2), (2, 0)), (), dict.fromkeys(range(3), 2)))
    rng, prices = np.random.default_rng(0), rotations.Prices(1.0, 1.0)
    children, _ = starts.smoothed_start(
        graph, fields.slow_modes(graph, rng, count=1), children_of([(0, 1), (2, 3)]), rng
    )
    state = rotations.annotated(graph, children, prices)
    rotations.anneal(state, prices, np.ones(1), 0.0, rng)
    Squeeze(state, Slices(), 0.0, rng).fit(prices)
    crossover([children], [np.ones(2)], rng)
