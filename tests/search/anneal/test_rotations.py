import numpy as np
import pytest

from einweave.search import Tree
from einweave.search.anneal import rotations
from einweave.search.anneal.hypergraph import hypergraph_of
from einweave.search.anneal.nodes import children_of, pairs_of
from einweave.search.forest import Forest
from einweave.search.greedy import greedy_pairs
from tests.search.reference import counts_of, random_network


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("extents", "error"), [((2, 4, 8), 1e-12), ((2, 3, 7, 100, 1001), 0.02)])
def test_prices_stay_true_through_many_moves(seed, extents, error):
    forest = Forest(random_network(seed, 5 + 15 * seed, extents, most_rank=5))
    network = forest.part(list(forest.live))
    prices = rotations.Prices(per_multiply_add=1.0, per_element=3.0)
    state = rotations.annotated(hypergraph_of(network), children_of(greedy_pairs(network)), prices)
    rotations.anneal(state, prices, np.ones(1), 0.002, np.random.default_rng(seed))
    counts = counts_of(Tree(network, tuple(pairs_of(state.children))))
    expected = sorted(float(work + 3 * moved) for work, moved, _ in counts)
    assert sorted(state.price[len(network.inputs) :]) == pytest.approx(expected, rel=error)
