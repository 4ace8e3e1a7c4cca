import pytest

from einweave.errors import ArgumentError
from einweave.search import find_tree
from tests.search.reference import CPU, SLOW, brute_force, counts_of, lattice, random_network, value


@pytest.mark.parametrize("minimize", ["time", "multiply-adds", "memory"])
@pytest.mark.parametrize(
    ("operands", "networks"), [(2, 40), (3, 40), (4, 40), (5, 20), (6, 8), (7, 3), (8, 1)]
)
def test_optimal_equals_brute_force(operands, networks, minimize):
    for seed in range(networks):
        network = random_network(seed, operands)
        tree = find_tree(network, SLOW, optimize="optimal", minimize=minimize)
        best = brute_force(network, minimize, SLOW)
        assert value(counts_of(tree), minimize, SLOW) == pytest.approx(best), seed


def test_too_many_operands_are_refused():
    with pytest.raises(ArgumentError, match=r"at most 14 operands.*has 15; use 'auto'"):
        find_tree(lattice(1, 15), CPU, optimize="optimal")
