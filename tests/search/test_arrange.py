import itertools

import pytest

from einweave.search import find_tree
from tests.search.reference import CPU, lattice, network_of, random_network


def peak_elements(tree, order):
    """The most elements that results hold at once, when the steps run in this order."""
    operands = len(tree.network.inputs)
    live, peak = {}, 0
    for tensor in order:
        live[tensor] = tree.network.elements(tree.labels[tensor])
        peak = max(peak, sum(live.values()))
        for child in tree.steps[tensor - operands]:
            live.pop(child, None)
    return peak


def depth_first_orders(tree, tensor):
    operands = len(tree.network.inputs)
    if tensor < operands:
        return [[]]
    return [
        [*itertools.chain(*parts), tensor]
        for children in itertools.permutations(tree.steps[tensor - operands])
        for parts in itertools.product(*(depth_first_orders(tree, child) for child in children))
    ]


def test_large_private_labels_are_summed_first():
    tree = find_tree(network_of("ax,by->ab", 1000), CPU)
    assert tree.steps == ((0,), (1,), (2, 3))


def test_small_private_labels_are_not_worth_a_launch():
    assert find_tree(network_of("ax,ay->a", 3), CPU).steps == ((0, 1),)


def test_a_given_path_gains_no_steps():
    assert find_tree(network_of("ax,ay->a", 1000), CPU, optimize=[(1, 0)]).steps == ((0, 1),)


@pytest.mark.parametrize("optimize", ["greedy", [(5, 2), (4, 0), (3, 1), (2, 0), (1, 0)]])
def test_a_pair_starts_with_its_lowest_operand(optimize):
    tree = find_tree(lattice(2, 3), CPU, optimize=optimize)
    below = [{operand} for operand in range(6)]
    for first, second in tree.steps:
        assert min(below[first]) < min(below[second])
        below.append(below[first] | below[second])


@pytest.mark.parametrize("seed", range(25))
def test_no_depth_first_order_needs_less_memory(seed):
    tree = find_tree(random_network(seed, 9, extents=(2, 9, 40)), CPU, optimize="greedy")
    ours = list(range(9, len(tree.labels)))
    orders = depth_first_orders(tree, ours[-1])
    assert ours in orders
    assert peak_elements(tree, ours) == min(peak_elements(tree, order) for order in orders)
