import random

import numpy as np
import opt_einsum
import pytest

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.search import find_tree, to_path
from tests.search.reference import CPU, counts_of, lattice, network_of, random_network, value

CHAIN = network_of("ab,bc,cd,de->ae", a=50, b=50, c=50, d=50, e=2)


def random_path(rng, operands, most_positions):
    path = []
    while operands > 1:
        entry = rng.sample(range(operands), rng.randint(1, min(most_positions, operands)))
        path.append(tuple(sorted(entry)))
        operands -= len(entry) - 1
    return path


@pytest.mark.parametrize("seed", range(20))
def test_ones_and_twos_are_followed_literally(seed):
    path = random_path(random.Random(seed), 12, most_positions=2)
    tree = find_tree(random_network(seed, 12), CPU, optimize=path)
    tensors = list(range(12))
    for made, (entry, step) in enumerate(zip(path, tree.steps, strict=True), 12):
        assert set(step) == {tensors.pop(position) for position in reversed(entry)}
        tensors.append(made)
    assert to_path(tree) == path


@pytest.mark.parametrize("seed", range(20))
def test_entries_of_any_length_give_a_whole_tree(seed):
    path = random_path(random.Random(seed), 15, most_positions=5)
    counts_of(find_tree(random_network(seed, 15), CPU, optimize=path))


def test_a_large_entry_is_ordered_by_a_search():
    tree = find_tree(CHAIN, CPU, optimize=["einsum_path", (0, 1, 2, 3)], minimize="multiply-adds")
    assert value(counts_of(tree), "multiply-adds", CPU) == 3 * 50 * 50 * 2


def test_an_empty_path_serves_one_operand():
    assert find_tree(network_of("ab->a"), CPU, optimize=["einsum_path"]).steps == ((0,),)


def test_a_path_may_be_an_array():
    path = [(2, 3), (0, 1), (0, 1)]
    assert to_path(find_tree(CHAIN, CPU, optimize=np.array(path))) == path


def test_numpy_accepts_our_path():
    operands = [np.ones([CHAIN.sizes[label] for label in term]) for term in CHAIN.inputs]
    path = ["einsum_path", *to_path(find_tree(CHAIN, CPU))]
    assert (np.einsum("ab,bc,cd,de->ae", *operands, optimize=path) == 50**3).all()


@pytest.mark.parametrize(
    "optimiser",
    [opt_einsum.paths.optimal, opt_einsum.DynamicProgramming(), opt_einsum.BranchBound()],
)
def test_an_opt_einsum_optimiser_chooses_the_order(optimiser):
    tree = find_tree(CHAIN, CPU, optimize=optimiser)
    assert value(counts_of(tree), "multiply-adds", CPU) == 3 * 50 * 50 * 2


def test_a_long_path_survives_the_round_trip():
    network = lattice(1, 5000)
    tree = find_tree(network, CPU, optimize="greedy")
    assert find_tree(network, CPU, optimize=to_path(tree)).steps == tree.steps


@pytest.mark.parametrize(
    ("path", "error", "message"),
    [
        ([(0, 1), (0, 1)], ArgumentError, "leaves 2 tensors"),
        ([], ArgumentError, "leaves 4 tensors"),
        ([(0, 1), (0, 3)], ArgumentError, r"entry 1 .* from 0 to 2"),
        ([(0, -1)], ArgumentError, "entry 0"),
        ([(1, 1)], ArgumentError, "different positions"),
        ([()], ArgumentError, "one or more"),
        ([0, 1], ArgumentTypeError, "tuple of positions"),
        ([(0, 1.0)], ArgumentTypeError, "tuple of positions"),
        (lambda *_: None, ArgumentTypeError, "must return a path"),
    ],
)
def test_a_bad_path_is_explained(path, error, message):
    with pytest.raises(error, match=message):
        find_tree(CHAIN, CPU, optimize=path)
