import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import (
    Operator,
    Pauli,
    SparseObservable,
    SparsePauliOp,
    Statevector,
    partial_trace,
    random_hermitian,
)

import einweave as ew
from einweave.problems import density_matrix, expectation
from tests.problems.circuits.programs import (
    density_of,
    differences,
    dynamic_circuit,
    line,
    random_sum,
    routes,
    unitary_circuit,
)

every_route = routes("chosen", "density matrix", "one network", "cones")


def mean(circuit, observable, values=()):
    return Statevector(circuit.assign_parameters(values)).expectation_value(observable).real


@every_route
@pytest.mark.parametrize("seed", range(3))
def test_sum_and_its_gradient_agree_with_a_state_vector(route, seed, device):
    rng, circuit = np.random.default_rng(seed), unitary_circuit(seed, 4, 14, parameters=4)
    observable = random_sum(rng, 4, 4) + SparsePauliOp(["IIZZ", "IIXY", "IIII", "ZIZZ"])
    # At zero, every rotation has zeros that it lacks elsewhere.
    for values in np.zeros(circuit.num_parameters), rng.normal(size=circuit.num_parameters):
        found = expectation(circuit, observable, parameters=values, gradient=True, device=device)
        assert found.value == pytest.approx(mean(circuit, observable, values), abs=1e-12)
        slopes = differences(lambda x: mean(circuit, observable, x), values)
        np.testing.assert_allclose(found.gradient, slopes, atol=1e-8)
        assert found.device.startswith(device)


@routes("chosen", "density matrix", "one network")
@pytest.mark.parametrize("seed", range(3))
def test_noise_and_measurement_agree_with_a_density_matrix(route, seed, device):
    rng, circuit = np.random.default_rng(seed), dynamic_circuit(seed, parameters=2)
    observable, values = random_sum(rng, 3, 5), rng.normal(size=circuit.num_parameters)

    def exact(point):
        return density_of(circuit.assign_parameters(point)).expectation_value(observable).real

    found = expectation(circuit, observable, parameters=values, gradient=True, device=device)
    assert found.value == pytest.approx(exact(values), abs=1e-12)
    np.testing.assert_allclose(found.gradient, differences(exact, values), atol=1e-8)
    reduced = density_matrix(circuit, [2, 0], parameters=values, device=device).value
    whole = density_of(circuit.assign_parameters(values))
    np.testing.assert_allclose(reduced, partial_trace(whole, [1]).data, atol=1e-12)


@routes("chosen", "density matrix", "networks")
def test_density_matrix_has_the_first_qubit_named_slowest(route, device):
    circuit = unitary_circuit(0, 5)
    (wider := QuantumCircuit(6)).compose(circuit, range(5), inplace=True)
    reduced = partial_trace(Statevector(circuit), [0, 2, 3])
    for qubits, expected in [
        ([4, 1], reduced.data),
        ([1, 4], reduced.reverse_qargs().data),
        ([4, 1, 5], np.kron(reduced.data, np.diag([1, 0]))),
        ([], [[1]]),
    ]:
        found = density_matrix(wider, qubits, device=device).value
        np.testing.assert_allclose(found, expected, atol=1e-13)


@every_route
def test_every_form_of_observable_has_its_own_order_of_qubits(route, device):
    circuit = unitary_circuit(1, 4)
    state, one, two = Statevector(circuit), random_hermitian(2, seed=0), random_hermitian(4, seed=1)
    lowering, sparse = np.array([[0, 1], [0, 0]]), SparseObservable.from_list([("X+1I", 2)])
    sparse += SparseObservable("IIYZ")
    cases = [
        ({"XZII": 0.5, "IIYZ": -2}, SparsePauliOp(["IIZX", "ZYII"], [0.5, -2]), None),
        (Pauli("-IXYZ"), Pauli("-IXYZ"), None),
        (sparse, SparsePauliOp.from_sparse_observable(sparse), None),
        ({2: one.data, 0: "Y"}, one.tensor(Pauli("Y")), [0, 2]),
        ({(3, 1): two.data}, two, [1, 3]),
        ({(3, 1): two}, two, [3, 1]),
        ({1: lowering}, Operator(lowering), [1]),
        ({"XXII": 1j}, SparsePauliOp("IIXX", 1j), None),
        ({}, Pauli("IIII"), None),
        (whole := random_hermitian(16, seed=2), whole, None),
    ]
    expected = [state.expectation_value(theirs, qubits) for _, theirs, qubits in cases]
    found = [expectation(circuit, ours, device=device).value for ours, _, _ in cases]
    assert found == pytest.approx(expected, abs=1e-12)
    assert [type(x) is complex for x in found] == [False] * 6 + [True, True, False, False]
    together = expectation(circuit, [ours for ours, _, _ in cases], device=device).value
    np.testing.assert_allclose(together, expected, atol=1e-12)


@routes("chosen", "density matrix", "networks")
def test_gradient_of_a_product_of_matrices_in_single_precision(route, device):
    circuit, matrix = unitary_circuit(3, 4, parameters=3), random_hermitian(4, seed=1)
    values, whole = np.arange(circuit.num_parameters) / 3, Operator(Pauli("XI")).tensor(matrix)
    options = {"parameters": values, "gradient": True, "dtype": "complex64", "device": device}
    found = expectation(circuit, {(1, 0): matrix.data, 3: "X"}, **options)
    assert 1e-12 < abs(found.value - mean(circuit, whole, values)) < 1e-5
    slopes = differences(lambda x: mean(circuit, whole, x), values)
    np.testing.assert_allclose(found.gradient, slopes, atol=1e-4)


def test_wide_line_is_taken_by_light_cones(device):
    """Its pieces of 8 qubits are alike, and are joined by no gate."""
    piece, circuit = line(8, 3), QuantumCircuit(64)
    for start in range(0, 64, 8):
        circuit.compose(piece, range(start, start + 8), inplace=True)

    def bonds(qubits):
        pairs = [(q, q + 1) for q in range(qubits) if q % 8 < 7]
        terms = [(2 * letter, pair, 1) for pair in pairs for letter in "XYZ"]
        return SparsePauliOp.from_sparse_list(terms, qubits)

    found = expectation(circuit, bonds(64), device=device)
    assert found.value == pytest.approx(8 * mean(piece, bonds(8)))
    strings = random_sum(np.random.default_rng(0), 8, 5, "IIIIIIZ")
    repeated = SparsePauliOp([8 * word for word in strings.paulis.to_labels()], strings.coeffs)
    expected = sum(
        mean(piece, x) ** 8 * y for x, y in zip(strings.paulis, strings.coeffs, strict=True)
    )
    assert expectation(circuit, repeated, device=device).value == pytest.approx(expected, rel=1e-9)


def test_small_deep_circuit_is_never_searched(monkeypatch):
    monkeypatch.setattr("einweave.search.methods.simplify", None)
    circuit, observable = line(12, 20), random_sum(np.random.default_rng(0), 12, 100, "IXYZ")
    assert expectation(circuit, observable).value == pytest.approx(mean(circuit, observable))


@routes("chosen", "networks")
def test_new_parameters_need_no_planning(route, device):
    circuit, observable = efficient_su2(4, reps=2), SparsePauliOp(["ZZII", "IXXI"])
    first, second = np.random.default_rng(0).normal(size=(2, circuit.num_parameters))
    assert expectation(circuit, observable, parameters=first, device=device).seconds.plan > 0
    found = expectation(circuit, observable, parameters=second, device=device)
    assert found.seconds.plan == 0
    assert found.value == pytest.approx(mean(circuit, observable, second))


@pytest.mark.parametrize("is_differentiated", [False, True])
def test_memory_limit_rules_out_the_whole_state(is_differentiated, device):
    circuit, limit = efficient_su2(14, reps=1), 250_000
    observable, values = SparsePauliOp(["Z" * 14, "X" * 14]), np.arange(circuit.num_parameters)
    options = {"gradient": is_differentiated, "memory_limit": limit, "device": device}
    found = expectation(circuit, observable, parameters=values, **options)
    assert found.cost.peak_bytes <= limit < 16 << 14
    assert found.value == pytest.approx(mean(circuit, observable, values))


def test_parameters_may_be_named():
    vector, single, circuit = ParameterVector("v", 2), Parameter("a"), QuantumCircuit(1)
    circuit.ry(single + 10 * vector[0] + 100 * vector[1], 0)
    for given in [1, 2, 3], {vector: [2, 3], single: 1}, {"v[1]": 3, vector[0]: 2, "a": 1}:
        assert expectation(circuit, "Z", parameters=given).value == pytest.approx(np.cos(321))


@pytest.mark.parametrize(
    ("observable", "keywords", "message"),
    [
        ("ZI", {"parameters": None}, "1 unbound parameters, from 'a' on"),
        ("ZI", {"parameters": [1, 2]}, r"shape \(2,\) but the circuit has 1"),
        ("ZI", {"parameters": [1j]}, "must be real numbers"),
        ("ZI", {"parameters": [np.nan]}, "not finite"),
        ("ZI", {"parameters": [0]}, "not a finite real number at these parameters"),
        ("ZI", {"parameters": {"b": 1}}, "no parameter 'b'"),
        ("ZI", {"parameters": {}}, "no value for 'a'"),
        ("ZI", {"dtype": "float32"}, "use 'complex128' or 'complex64'"),
        ("ZI", {"time_limit": -1}, "time_limit is -1"),
        ("ZI", {"noise": 0.01}, "must be a NoiseModel"),
        ({"ZI": "much"}, {}, "plain numbers"),
        ({"ZI": np.inf}, {}, "not finite"),
        ({"ZI": 1j}, {"gradient": True}, "one Hermitian observable"),
        ({0: np.eye(3)}, {}, "needs a 2 by 2 matrix"),
        ({(0, 1): np.eye(4), 1: "Z"}, {}, "named twice"),
        (Pauli("Z"), {}, "has 1 qubits but the circuit has 2"),
        (np.eye(4), {}, "must be a string of Paulis"),
    ],
)
def test_bad_question_is_refused(observable, keywords, message):
    (circuit := QuantumCircuit(2)).rx(1 / Parameter("a"), 0)
    with pytest.raises(ew.EinweaveError, match=message):
        expectation(circuit, observable, **{"parameters": [1], **keywords})


@pytest.mark.parametrize(
    "ask",
    [
        lambda x, **options: expectation(x, {"Z" * 60: 1, "ZZ" + "I" * 58: 1}, **options),
        lambda x, **options: ew.problems.sample(x, 10, **options),
        lambda x, **options: ew.problems.amplitude(x, ["0" * 60, "1" * 60], **options),
    ],
)
def test_too_wide_a_circuit_is_refused_with_its_cost(ask):
    rng, circuit = np.random.default_rng(0), QuantumCircuit(60)
    for _ in range(16):
        circuit.ry(1, range(60))
        circuit.cz(*rng.permutation(60).reshape(2, -1).tolist())
    with pytest.raises(ew.RunLimitError, match=r"too wide.* multiply-adds"):
        ask(circuit, time_limit=0)
