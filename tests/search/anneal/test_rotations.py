import numpy as np
import pytest

from einweave.search import Rates, SlicedTree, Tree
from einweave.search.anneal import rotations
from einweave.search.anneal.dynamic_slicing import Slices
from einweave.search.anneal.hypergraph import children_of, hypergraph_of, pairs_of
from einweave.search.anneal.population import Population
from einweave.search.forest import Forest
from einweave.search.greedy import greedy_pairs
from einweave.search.objective import Objective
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


@pytest.mark.parametrize("fused", [np.inf, 64])
@pytest.mark.parametrize("seed", range(8))
def test_the_compiled_price_is_the_models_time_less_the_launch(seed, fused):
    # Weights are exact for powers of two. At these rates neither arm of the roofline is negligible.
    forest, rng = Forest(random_network(seed, 30, (2, 4, 8))), np.random.default_rng(seed)
    network = forest.part(list(forest.live))
    rates = Rates(*rng.uniform(1, 10, 3), min_fused_elements=fused)
    graph = hypergraph_of(network)
    population = Population(graph, Objective.named("time", rates))
    state = rotations.annotated(graph, children_of(greedy_pairs(network)), population.prices)
    for effort in (0.0, 0.002):  # The tree is priced as a whole at first, and then move by move.
        rotations.anneal(state, population.prices, np.ones(1), effort, rng)
        costs = SlicedTree(Tree(network, tuple(pairs_of(state.children)))).step_costs(rates)
        expected = pytest.approx(sorted(cost.seconds for cost in costs), rel=1e-12)
        for prices in (state.price[30:], population.evaluate(0, state, Slices()).prices):
            assert sorted(prices + rates.seconds_per_step) == expected
