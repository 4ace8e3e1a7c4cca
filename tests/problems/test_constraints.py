"""Long constraints are small networks, whatever their shape, and count what they should."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

import einweave as ew
from einweave.problems.factors import constraints, shapes
from tests.problems.test_model import bits


def sums_of(values):
    """The number of ways to reach each sum, by dynamic programming."""
    ways = Counter([0])
    for own in values:
        ways, earlier = Counter(), ways
        for (total, count), value in itertools.product(earlier.items(), own):
            ways[total + value] += count
    return ways


@pytest.mark.parametrize("seed", range(30))
def test_a_linear_constraint_counts_its_sums(seed, monkeypatch):
    monkeypatch.setattr(constraints, "MAX_WHOLE_STATES", 64)
    shape = [None, shapes._following, shapes._in_sequence][seed % 3]
    if shape:  # Make it the only choice.
        monkeypatch.setattr(shapes, "SHORT_RUN", -(10**9))
        prices = itertools.cycle([10**6, 1, 1])
        monkeypatch.setattr(shapes, "_price", lambda *_: next(prices))
        monkeypatch.setattr(shapes, "_following", shape)
        monkeypatch.setattr(shapes, "_in_sequence", shape)
    rng, model, values, terms = np.random.default_rng(seed), ew.problems.Model(), [], {}
    most = [1, 5, 60, 700, 10**25][seed % 5]
    for name in range(rng.integers(2, 25) if most < 1000 else 7):
        model.add_variable(name, states := [2, 2, 2, 3, 40][rng.integers(5 - (most > 99))])
        terms[name] = int(rng.uniform(-1, 1) * most) + 1
        values.append([terms[name] * state for state in range(states)])
    ways = sums_of(values)
    low, high = sorted(sorted(ways)[i] for i in rng.integers(len(ways), size=2))
    bounds = [(low, high), (low, low), (low, math.inf), (-math.inf, high)][rng.integers(4)]
    model.add_linear(terms, *bounds)
    assert model.count().value == sum(n for x, n in ways.items() if bounds[0] <= x <= bounds[1])


@pytest.mark.parametrize(("low", "high"), [(150, 150), (3, None), (None, 297), (None, 40)])
def test_a_cardinality_of_hundreds_is_a_small_network(low, high, device):
    model = bits(range(300))
    model.add_linear(dict.fromkeys(range(300), 1), low, high)
    answer = model.count(device=device)
    assert answer.value == sum(math.comb(300, k) for k in range(low or 0, (high or 300) + 1))
    assert answer.cost.largest_tensor < 50_000


def test_a_few_variables_with_large_coefficients_cost_no_more_than_their_assignments():
    sizes, model = np.random.default_rng(1).integers(10**8, 10**9, 18), bits(range(18))
    model.add_linear(dict(enumerate(sizes)), high=sizes.sum() // 3)
    answer, sums = model.count(), sizes @ np.indices((2,) * 18).reshape(18, -1)
    assert answer.value == (sums <= sizes.sum() // 3).sum()
    assert answer.cost.multiply_adds <= 2**19


def test_a_knapsack_agrees_with_dynamic_programming(device):
    rng, model, best = np.random.default_rng(0), bits(range(80)), np.zeros(5001, int)
    sizes, worths = rng.integers(1, 300, (2, 80)).tolist()
    for item, (size, worth) in enumerate(zip(sizes, worths, strict=True)):
        model.add_scores([item], [0, worth])
        best[size:] = np.maximum(best[size:], best[:-size] + worth)
    model.add_linear(dict(enumerate(sizes)), high=5000)
    answer = model.optimum(device=device)
    assert answer.value == best[-1] == np.dot(worths, list(answer.solution.values()))
    assert np.dot(sizes, list(answer.solution.values())) <= 5000


def test_a_constraint_takes_the_shape_of_the_network_around_it(device):
    """In the order of its variables, this constraint would cut across the whole path."""
    model, order = bits(range(200)), np.random.default_rng(0).permutation(200).tolist()
    for u, v in itertools.pairwise(order):
        model.add_clause({u: 0, v: 0})
    model.add_linear(dict.fromkeys(range(200), 1), 20, 20)
    model.add_parity(range(200))
    answer = model.count(device=device)
    assert answer.value == math.comb(181, 20)
    assert answer.cost.multiply_adds < 10**8


def test_a_shaped_network_resumes_from_its_checkpoint(tmp_path):
    order = (np.random.default_rng(0).permutation(60) + 1).tolist()
    clauses = [*([-u, -v] for u, v in itertools.pairwise(order)), range(1, 61)]
    wanted = sum(math.comb(61 - k, k) for k in range(1, 31))
    for _ in range(2):
        assert ew.problems.model_count(clauses, checkpoint=tmp_path / "saved").count == wanted


def test_a_clause_on_variables_of_many_states_needs_no_table_of_both():
    model = ew.problems.Model()
    for name in "abc":
        model.add_variable(name, 5000)
    model.add_clause({"a": 7, "b": 8, "c": 9})
    assert model.count().value == 5000**3 - 4999**3


def test_propagation_solves_a_wide_model_that_its_constraints_settle():
    model = bits(range(80))
    for pair in itertools.combinations(range(80), 2):
        model.add_scores(pair, [[0, 0], [0, 1]])
    model.add_linear(dict.fromkeys(range(40), 1), low=40)
    for i in range(39, 79):
        model.add_parity([i, i + 1], odd=True)
    assert model.optimum(count=True).value == math.comb(60, 2)
