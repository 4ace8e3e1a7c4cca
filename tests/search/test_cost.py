import itertools
import math
import random
import sys
from dataclasses import replace

import numpy as np
import pytest

from einweave.network import Network
from einweave.search import Rates, SlicedTree, Tree, find_tree
from einweave.search.cost import SECONDS_PER_SLICE, step_seconds
from einweave.search.estimator import CostEstimator, MemoryBudget
from einweave.search.objective import Objective
from tests.search.reference import counts_of, network_of, random_network, value

# Arithmetic, traffic, launches and the overhead of slices all matter to small networks here.
RATES = Rates(1e8, 3e7, 1e-5)


def random_case(seed):
    """A tree, blocks that divide their labels, and some constant operands."""
    rng = random.Random(seed)
    network = random_network(seed, rng.randint(3, 9), extents=(4, 8, 12))
    labels = rng.sample(list(network.sizes), min(len(network.sizes), rng.randint(0, 3)))
    blocks = {label: network.sizes[label] // rng.choice((2, 4)) for label in labels}
    constants = frozenset(rng.sample(range(len(network.inputs)), rng.randint(0, 2)))
    return find_tree(network, RATES, optimize="greedy"), blocks, constants


def simulated_seconds(tree, blocks, constants, has_backward):
    """Go round the loops, and run a step whenever a loop that it depends on has started anew."""
    network = tree.network
    below = [{operand} for operand in range(len(network.inputs))]
    for step in tree.steps:
        below.append(set().union(*(below[tensor] for tensor in step)))
    one = type(network)(network.inputs, network.output, {**network.sizes, **blocks})
    loops = [range(network.sizes[label] // block) for label, block in blocks.items()]
    total, made_at = 0.0, {}
    for position in itertools.product(*loops):
        total += SECONDS_PER_SLICE
        for made, count in enumerate(counts_of(Tree(one, tree.steps)), len(network.inputs)):
            labels = {label for operand in below[made] for label in network.inputs[operand]}
            depth = max((i for i, label in enumerate(blocks, 1) if label in labels), default=0)
            is_constant = below[made] <= constants and not depth
            is_due = not is_constant and made_at.get(made) != position[:depth]
            made_at[made] = position[:depth]
            total += value([count], "time", RATES) * (is_due + 2 * has_backward)
    return total


def test_a_step_takes_its_arithmetic_its_traffic_and_a_launch():
    rates = Rates(4.0, 2.0, 0.25)
    assert rates.seconds(12, 10) == 8.25
    assert step_seconds(rates, np.array([12.0, 0]), np.array([10.0, 1])).tolist() == [8.25, 0.75]


def test_counts_beyond_the_range_of_floats_saturate():
    assert Rates(4.0, 2.0, 0.0).seconds(2**5000, 0) == sys.float_info.max / 4
    tree = find_tree(network_of("abcdefghijklmnopqrstuvwxyz,a,b->", 2**62), RATES)
    assert 1e300 < SlicedTree(tree).run_seconds(Rates(2.0, 2.0, 0.0)) <= sys.float_info.max


@pytest.mark.parametrize("has_backward", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_a_run_takes_each_step_as_often_as_it_is_due(seed, has_backward):
    tree, blocks, constants = random_case(seed)
    sliced = SlicedTree(tree, blocks, constants=constants)
    expected = simulated_seconds(tree, blocks, constants, has_backward)
    assert sliced.run_seconds(RATES, has_backward=has_backward) == pytest.approx(expected)


def test_copies_add_to_a_run_unless_they_overlap_it_in_part():
    sliced = SlicedTree(*random_case(0)[:2])
    unit = sliced.run_seconds(RATES) / 3
    assert sliced.run_seconds(RATES, copies=4 * unit) == pytest.approx(7 * unit)
    assert sliced.run_seconds(RATES, copies=4 * unit, overlaps=True) == pytest.approx(5 * unit)


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize("has_backward", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_an_estimate_is_the_run_and_the_traffic_of_its_partial_sums(seed, has_backward, overlaps):
    tree, blocks, constants = random_case(seed)
    network, largest_held = tree.network, (math.inf, 50)[seed % 2]
    staged = frozenset(range(len(network.inputs)))
    memory = MemoryBudget(math.inf, staged, {}, 1e6, overlaps, has_backward=has_backward)
    estimator = CostEstimator(tree, Objective.named("time", RATES), memory, constants)
    estimate = estimator.estimate(blocks, largest_held)

    # A backward pass needs every tensor again, so it holds them all.
    sliced = SlicedTree(
        tree, estimate.blocks, math.inf if has_backward else largest_held, constants
    )
    # The estimator leaves out the result's copy, which no choice of blocks changes.
    copies = (sliced.elements_copied() - network.elements(tree.labels[-1])) / 1e6
    # If a summed label is sliced, the last step also moves three blocks of partial sums.
    is_summed = any(label not in network.output for label in blocks)
    moved = 3 * sliced.elements[-1] * is_summed * sliced.slices * (3 if has_backward else 1)
    computing = sliced.run_seconds(RATES, has_backward=has_backward)
    computing += moved / RATES.elements_per_second
    expected = math.hypot(computing, copies) if overlaps else computing + copies
    assert estimate.seconds == pytest.approx(expected, rel=1e-9)
    if not is_summed:
        options = {"has_backward": has_backward, "copies": copies, "overlaps": overlaps}
        assert estimate.seconds == pytest.approx(sliced.run_seconds(RATES, **options), rel=1e-9)


def test_an_estimate_also_has_the_overhead_of_cutting_an_array_along_its_fastest_label():
    tree = find_tree(network_of("ij,jk->ik", 64), RATES)
    memory = MemoryBudget(math.inf, fastest={0: "j", 1: "k", -1: "k"}, run_overhead=16)
    estimator = CostEstimator(tree, Objective.named("time", RATES), memory, frozenset())
    # The second operand and the result are moved in runs of 8, where they had runs of 64.
    more_moved = 2 * 64**2 * ((1 + 16 / 8) / (1 + 16 / 64) - 1)
    for label, extra in (("i", 0), ("k", more_moved / RATES.elements_per_second)):
        expected = SlicedTree(tree, {label: 8}).run_seconds(RATES) + extra
        assert estimator.estimate({label: 8}, math.inf).seconds == pytest.approx(expected, rel=1e-9)


FUSING = Rates(math.inf, 1.0, 0.0, min_fused_elements=1 << 20)


@pytest.mark.parametrize(
    ("rows", "side", "passes"), [(1 << 16, 16, 4), (1 << 15, 16, 6), (1 << 16, 128, 6)]
)
def test_thin_steps_do_not_pay_to_read_a_large_intermediate(rows, side, passes):
    sizes = dict.fromkeys("abcd", side) | {"r": rows}
    network = Network((("r", "a"), ("a", "b"), ("b", "c"), ("c", "d")), ("r", "d"), sizes)
    steps = (0, 1), (4, 2), (5, 3)
    expected = passes * rows * side + 3 * side**2
    assert SlicedTree(Tree(network, steps)).run_seconds(FUSING) == pytest.approx(expected)
    assert Objective.named("time", FUSING).score(network, list(steps)) == (0, expected)


@pytest.mark.parametrize("seed", range(20))
def test_the_estimator_and_the_optimal_search_know_what_fusing_saves(seed):
    rates = replace(RATES, min_fused_elements=100)
    tree, _, constants = random_case(seed)
    objective = Objective.named("time", rates)
    estimate = CostEstimator(tree, objective, MemoryBudget(math.inf), constants).estimate(
        {}, math.inf
    )
    assert estimate.seconds == pytest.approx(
        SlicedTree(tree, constants=constants).run_seconds(rates)
    )

    network = Network(
        tuple(map(tuple, ["ra", "ab", "bc", "cd"])),
        ("r", "d"),
        dict(zip("abcdr", [*random.Random(seed).choices(range(2, 40), k=4), 50], strict=True)),
    )
    orders = itertools.product(*(itertools.combinations(range(n), 2) for n in (4, 3, 2)))
    best, *others = (
        SlicedTree(find_tree(network, rates, optimize=x)).run_seconds(rates)
        for x in ("optimal", *orders)
    )
    assert best == pytest.approx(min(others))
