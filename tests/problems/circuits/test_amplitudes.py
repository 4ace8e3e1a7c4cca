import math

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import einweave as ew
from einweave.problems import amplitude
from tests.problems.circuits.programs import line, routes, state_of, unitary_circuit


def words_of(bits):
    return ["".join(map(str, row)) for row in bits]


@routes("chosen", "networks")
@pytest.mark.parametrize("seed", range(3))
def test_new_bits_and_parameters_cost_only_a_run(route, seed, device):
    rng, circuit = np.random.default_rng(seed), unitary_circuit(seed, 6, 30, parameters=4)
    for attempt, bits in enumerate(rng.integers(2, size=(4, 6))):
        values = np.arange(circuit.num_parameters) * (attempt // 2)
        found = amplitude(circuit, *words_of([bits]), parameters=values, device=device)
        assert found.value == pytest.approx(state_of(circuit.assign_parameters(values))[*bits])
        assert (found.seconds.plan > 0) == (attempt == 0)


@routes("chosen", "networks")
@pytest.mark.parametrize("count", [1, 3, 40, 3000])
def test_list_of_strings_agrees_with_a_state_vector(route, count, device):
    rng, circuit = np.random.default_rng(count), unitary_circuit(count, 9, 40)
    state, bits = state_of(circuit), rng.integers(2, size=(count, 9))
    found = amplitude(circuit, words_of(bits), device=device)
    np.testing.assert_allclose(found.value, state[*bits.T], atol=1e-13)
    bits[:, [0, 4]] = 1, 0  # What all the strings share takes no label.
    found = amplitude(circuit, [f"{x[:7]}*{x[8]}" for x in words_of(bits)], device=device)
    np.testing.assert_allclose(found.value, state[*bits.T[:7], :, bits[:, 8]], atol=1e-13)


@routes("networks")
def test_strings_share_the_work_on_their_common_bits(route, device):
    """Most of the work depends on few of the bits."""
    circuit, bits = line(16, 2), np.random.default_rng(0).integers(2, size=(500, 16))
    circuit.compose(line(5, 40), range(5), inplace=True)
    one = amplitude(circuit, "0" * 16, device=device)
    many = amplitude(circuit, words_of(bits), device=device)
    np.testing.assert_allclose(many.value, state_of(circuit)[*bits.T], atol=1e-13)
    assert many.cost.multiply_adds < 50 * one.cost.multiply_adds


def test_many_strings_keep_to_the_memory_limit(device):
    circuit, bits = line(14, 8), np.random.default_rng(0).integers(2, size=(300, 14))
    found = amplitude(circuit, words_of(bits), memory_limit=400_000, device=device)
    assert found.cost.peak_bytes <= 200_000 < 16 << 14
    np.testing.assert_allclose(found.value, state_of(circuit)[*bits.T], atol=1e-13)


@routes("networks")
def test_given_bits_pass_back_through_classical_gates(route):
    rng, circuit, bits = np.random.default_rng(0), QuantumCircuit(60), [0, 1] * 30
    circuit.ry(1.0, range(60))
    for _ in range(300):
        circuit.ccx(*(on := rng.permutation(60)[:3].tolist()))
        bits[on[2]] ^= bits[on[0]] & bits[on[1]]
    for found in (
        amplitude(circuit, *words_of([bits])),
        amplitude(circuit, words_of([bits, [0] * 60])),
    ):
        assert np.ravel(found.value)[0] == pytest.approx((math.sin(1) / 2) ** 30, rel=1e-12, abs=0)
        assert found.cost.largest_tensor <= 2


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
@pytest.mark.parametrize("qubits", [5, 70])
def test_tiny_amplitudes_keep_their_digits_at_any_parameters(dtype, qubits, device):
    (circuit := QuantumCircuit(qubits)).ry(Parameter("a"), range(qubits))
    for angle in 1.0, 2e-100:
        found = amplitude(circuit, "1" * qubits, parameters=[angle], dtype=dtype, device=device)
        expected = 2 * qubits * math.log10(math.sin(angle / 2))
        assert found.log10_probability == pytest.approx(expected, rel=1e-6)


def test_single_precision_gives_arrays_of_it(device):
    found = amplitude(circuit := line(6, 4), "******", dtype=np.complex64, device=device).value
    assert found.dtype == np.complex64
    np.testing.assert_allclose(found, state_of(circuit), atol=1e-6)


def test_empty_list_has_no_amplitudes():
    assert amplitude(line(3, 1), []).value.shape == (0,)


def test_strings_must_leave_the_same_qubits_open():
    with pytest.raises(ew.EinweaveError, match="leave different qubits open"):
        amplitude(line(2, 1), ["0*", "*0"])
