import numpy as np
import pytest

from einweave.network import Network
from einweave.search import Rates
from einweave.search.objective import Objective, sizes_of
from einweave.search.reconfigure import reconfigured

OBJECTIVE = Objective.named("multiply-adds", Rates(1e10, 1e9, 0))


def in_turn(operands):
    return [(0, 1), *((operands + i, i + 2) for i in range(operands - 2))]


def multiply_adds(network, pairs):
    return sum(sizes_of(network, pairs).multiply_adds)


def test_a_chain_of_matrices_is_turned_round_to_start_from_its_vector():
    inputs = [(i, i + 1) for i in range(12)]
    network = Network([*inputs, (12,)], (0,), dict.fromkeys(range(13), 50))
    assert multiply_adds(network, in_turn(13)) == 11 * 50**3 + 50**2
    assert multiply_adds(network, reconfigured(network, in_turn(13), OBJECTIVE, 1)) == 12 * 50**2


def test_no_effort_changes_nothing():
    network = Network([(0, 1), (1, 2), (2,)], (0,), dict.fromkeys(range(3), 50))
    assert reconfigured(network, in_turn(3), OBJECTIVE, 0) == in_turn(3)


@pytest.mark.parametrize("seed", range(20))
def test_the_order_stays_whole_and_gets_no_worse(seed):
    rng, operands = np.random.default_rng(seed), 3 + seed
    inputs = [rng.choice(operands + 3, rng.integers(1, 4), False).tolist() for _ in range(operands)]
    sizes = {x: int(rng.integers(1, 9)) for term in inputs for x in term}
    network = Network(inputs, [*sizes][: seed % 3], sizes)
    pairs = reconfigured(network, in_turn(operands), OBJECTIVE, 1)
    assert sorted(x for pair in pairs for x in pair) == list(range(2 * operands - 2))
    assert all(max(pair) < operands + i for i, pair in enumerate(pairs))
    assert multiply_adds(network, pairs) <= multiply_adds(network, in_turn(operands))
