import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

import einweave as ew
from einweave.problems import sample
from einweave.problems.circuits import redraws
from tests.problems.circuits.programs import (
    assert_drawn_from,
    chances_of,
    dynamic_circuit,
    line,
    routes,
    unitary_circuit,
)


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(redraws, "MAX_GROUP_WIRES", 4)


def probabilities(circuit):
    return {word[::-1]: p for word, p in Statevector(circuit).probabilities_dict().items()}


@routes("chosen", "networks")
@pytest.mark.parametrize("seed", range(3))
def test_samples_follow_the_state_vector(route, seed, device):
    circuit = unitary_circuit(seed, 7, 25, parameters=3)
    values = np.arange(circuit.num_parameters) + 0.5
    found = sample(circuit, 20_000, parameters=values, seed=seed, device=device)
    assert_drawn_from(found.counts, probabilities(circuit.assign_parameters(values)))


@routes("histories", "density matrix", "networks")
@pytest.mark.parametrize("seed", range(4))
def test_classical_bits_follow_the_density_matrix(route, seed, device):
    (circuit := dynamic_circuit(seed)).measure([2, 1], [0, 2])
    found = sample(circuit, 20_000, dtype="complex64" if seed else None, device=device)
    assert_drawn_from(found.counts, chances_of(circuit))


def test_wide_line_has_the_right_marginals_and_correlations(device):
    """The end of a longer line has the same light cone."""
    circuit = line(60, 3)
    found, end = sample(circuit, 20_000, device=device), QuantumCircuit(8)
    for gate in circuit.data:
        if min(qubits := [circuit.find_bit(x).index - 52 for x in gate.qubits]) >= 0:
            end.append(gate.operation, qubits)
    words, counts = np.unique([word[55:] for word in found.samples], return_counts=True)
    chances = Statevector(end).probabilities_dict(range(7, 2, -1))
    assert_drawn_from(dict(zip(words, counts, strict=True)), chances)


@pytest.mark.parametrize(("layers", "limit"), [(3, 400_000), (12, 1_000_000)])
def test_shots_go_in_pages_within_the_memory_limit(layers, limit, device):
    circuit = line(14, layers)
    found = sample(circuit, 600, memory_limit=limit, device=device)
    assert found.cost.peak_bytes <= limit
    words, counts = np.unique([word[3:7] for word in found.samples], return_counts=True)
    chances = Statevector(circuit).probabilities_dict(range(6, 2, -1))
    assert_drawn_from(dict(zip(words, counts, strict=True)), chances)


def test_seed_decides_the_samples():
    circuit = line(8, 3)
    first, again, other = (sample(circuit, 50, seed=seed) for seed in (1, 1, 2))
    assert first.samples == again.samples != other.samples
    assert first.samples == ["".join(map(str, row)) for row in first.value]
    assert sample(circuit, 0).counts == {}


@routes("chosen", "networks")
def test_bits_that_are_never_written_stay_zero(route):
    circuit = QuantumCircuit(3, 4)
    circuit.x(0)
    circuit.h(1)
    circuit.measure([0, 2, 1, 0], [3, 2, 0, 0])
    assert sample(circuit, 5).counts == {"1001": 5}


@pytest.mark.parametrize("shots", [-1, 2.5, True, 10**15])
def test_bad_number_of_shots_is_refused(shots):
    with pytest.raises(ew.EinweaveError, match="shots"):
        sample(line(2, 1), shots)
