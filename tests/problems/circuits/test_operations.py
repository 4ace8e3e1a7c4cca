"""Qiskit's circuits as they are: their operations, their conditions and Aer's noise."""

import itertools
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Gate, Instruction, Measure, Parameter, Reset, library
from qiskit.circuit.classical import expr
from qiskit.quantum_info import (
    SparsePauliOp,
    Statevector,
    random_clifford,
    random_statevector,
    random_unitary,
)

import einweave as ew
from einweave.problems import amplitude, density_matrix, expectation, sample
from einweave.runtime.cache import CALLS
from tests.problems.circuits.programs import (
    GATES,
    assert_drawn_from,
    density_of,
    line,
    routes,
    state_of,
    unitary_circuit,
)


def whole_state(circuit, **keywords):
    return amplitude(circuit, "*" * circuit.num_qubits, **keywords).value


def whole_density(circuit, **keywords):
    return density_matrix(circuit, range(circuit.num_qubits)[::-1], **keywords).value


@pytest.mark.parametrize("gate", [x for x in GATES if x.params], ids=lambda x: x.name)
def test_unbound_gate_has_qiskits_matrix_and_phase(gate):
    (circuit := line(3, 2)).append(gate, [2, 0][: gate.num_qubits])
    values = np.linspace(0.7, -5, len(gate.params))
    expected = state_of(circuit.assign_parameters(values))
    np.testing.assert_allclose(whole_state(circuit, parameters=values), expected, atol=1e-14)


@pytest.mark.parametrize("angle", [lambda a, b: a * 0 + b, lambda a, b: b * b / b])
def test_angle_may_have_a_parameter_that_cancels(angle):
    (circuit := QuantumCircuit(1)).ry(angle(a := Parameter("a"), Parameter("b")), 0)
    circuit.rz(a, 0)
    answer = expectation(circuit, "Z", parameters=[1, 2], gradient=True)
    assert [answer.value, *answer.gradient] == pytest.approx([np.cos(2), 0, -np.sin(2)])


@routes("chosen", "networks")
def test_library_operations_keep_their_phases(route):
    circuit, angle = QuantumCircuit(4, global_phase=1), Parameter("a")
    circuit.initialize(random_statevector(4, seed=0), [3, 1])
    circuit.initialize("r-", [0, 2])
    for operation in [
        library.UnitaryGate(random_unitary(8, seed=0)),
        library.UnitaryGate(random_unitary(2, seed=0)).control(2, ctrl_state=1, annotated=False),
        library.QFTGate(3),
        library.CRXGate(angle, ctrl_state=0),
        library.MCPhaseGate(angle, 3),
        library.PauliEvolutionGate(SparsePauliOp(["XXI", "YYZ", "III"]), angle),
        library.SXGate().control(1, annotated=True).inverse(annotated=True),
        library.RYGate(angle).control(2, ctrl_state=1, annotated=True),
        library.RZZGate(angle).control(1, annotated=True).inverse(annotated=True),
        library.PermutationGate([2, 0, 1]),
        library.DiagonalGate(np.exp(1j * np.arange(4))),
        library.StatePreparation(random_statevector(4, seed=1)),
        unitary_circuit(0, 3, 5).to_gate(),
        unitary_circuit(1, 1, 5).to_instruction(),
    ]:
        circuit.append(operation, [2, 0, 3, 1][: operation.num_qubits])
        circuit.barrier()
    expected = state_of(circuit.assign_parameters([0.4]))
    np.testing.assert_allclose(whole_state(circuit, parameters=[0.4]), expected, atol=1e-12)


@routes("chosen", "density matrix", "networks")
def test_initialize_resets_qubits_that_are_in_use(route):
    (circuit := line(3, 3)).initialize(state := random_statevector(4, seed=0), [2, 0])
    (expected := line(3, 3)).reset([2, 0])
    expected.prepare_state(state, [2, 0])
    for each in circuit, expected:
        each.append(random_clifford(3, seed=0), range(3))
    np.testing.assert_allclose(whole_density(circuit), density_of(expected).data, atol=1e-12)


@routes("density matrix")
def test_wide_unitary_acts_on_each_side_of_a_density_matrix_in_turn(route):
    (circuit := line(9, 1)).unitary(random_unitary(512, seed=0), range(9))
    circuit.h(3)
    expected = Statevector(circuit).expectation_value(observable := SparsePauliOp("XYZ" * 3))
    assert expectation(circuit, observable).value == pytest.approx(expected)


def test_initialize_may_follow_a_gate_that_leaves_its_qubit_alone():
    (part := QuantumCircuit(2)).x(0)
    (circuit := QuantumCircuit(2)).append(part.to_gate(), [0, 1])
    circuit.initialize([0.6, 0.8], 1)
    np.testing.assert_allclose(whole_state(circuit), [[0, 0], [0.6, 0.8]], atol=1e-15)


def test_gates_with_one_name_are_told_apart():
    circuit = QuantumCircuit(2)
    for qubit, name in enumerate("xh"):
        getattr(part := QuantumCircuit(1, name="same"), name)(0)
        circuit.append(part.to_gate(), [qubit])
    np.testing.assert_allclose(whole_state(circuit), state_of(circuit), atol=1e-15)


def test_circuit_that_has_changed_is_read_again():
    circuit, turn = line(2, 2), library.RYGate
    for change in [
        lambda: None,
        lambda: circuit.x(0),
        lambda: setattr(circuit, "global_phase", 1),
        lambda: circuit.data.__setitem__(-1, circuit.data[-1].replace(turn(1))),
        lambda: circuit.data.__setitem__(-1, circuit.data[-1].replace(turn(1 + 1e-11))),
        lambda: circuit.unitary(turn(1).to_matrix(), 1),
        lambda: circuit.data.__setitem__(
            -1, circuit.data[-1].replace(library.UnitaryGate(turn(1 + 1e-9).to_matrix()))
        ),
    ]:
        change()
        np.testing.assert_allclose(whole_state(circuit), state_of(circuit), rtol=0, atol=1e-14)


class TurnByMatrix(Gate):
    def __init__(self, angle):
        super().__init__("turn", 1, [])
        self.angle = angle

    def __array__(self, dtype=None, copy=None):
        return library.RYGate(self.angle).to_matrix()


def turn_named_unitary(angle):
    (part := QuantumCircuit(1, name="unitary")).ry(angle, 0)
    return part.to_gate()


@pytest.mark.parametrize("turn", [TurnByMatrix, turn_named_unitary])
def test_users_gate_is_told_from_another_of_its_name(turn):
    circuit = QuantumCircuit(1)
    for angle in 1, 2:
        circuit.clear()
        circuit.append(turn(angle), [0])
        assert expectation(circuit, "Z").value == pytest.approx(np.cos(angle))


@pytest.mark.parametrize(("question", "qubits"), [(whole_state, 16), (whole_density, 8)])
def test_circuits_keep_no_arrays_that_the_cache_does_not_count(question, qubits):
    circuits = [line(qubits, 1, seed) for seed in range(6)]
    CALLS.clear()
    question(circuits.pop())
    counted = CALLS.size_bytes
    tracemalloc.start()
    try:
        for circuit in circuits:
            question(circuit)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < CALLS.size_bytes - counted + (2 << 20)


def test_threads_may_share_a_circuit_and_it_may_be_pickled():
    circuit = ew.problems.parse_circuit(
        'OPENQASM 3; include "stdgates.inc"; input float a; qubit q; ry(a) q;'
    )
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda x: expectation(circuit, "Z", parameters=[x]).value, range(200))
    np.testing.assert_allclose([*found], np.cos(range(200)), atol=1e-14)
    assert pickle.loads(pickle.dumps(circuit)).parameters == ("a",)


def with_random_register():
    """Three random bits, and a qubit and a bit for what a block does."""
    bits = ClassicalRegister(3)
    circuit = QuantumCircuit(QuantumRegister(4), bits, ClassicalRegister(1))
    circuit.h(range(3))
    circuit.measure(range(3), bits)
    return circuit, bits


def assert_flips_if(circuit, function):
    circuit.measure(3, 3)
    expected = {f"{n:03b}"[::-1] + str(int(function(n))) for n in range(8)}
    assert sample(circuit, 200).counts.keys() == expected


@pytest.mark.parametrize(
    ("condition", "function"),
    [
        (lambda c: (c, 9), lambda n: False),
        (lambda c: (c[1], 0), lambda n: not n & 2),
        (lambda c: expr.lift(c[2]), lambda n: n > 3),
        (lambda c: expr.logic_not(c), lambda n: n == 0),
        (lambda c: expr.not_equal(expr.bit_and(c, 5), 1), lambda n: n & 5 != 1),
        (lambda c: expr.equal(expr.bit_not(c), 2), lambda n: n == 5),
        (lambda c: expr.bit_xor(c[0], expr.index(c, 2)), lambda n: (n ^ n >> 2) & 1),
        (lambda c: expr.logic_or(expr.less(c, 2), c[2]), lambda n: n not in (2, 3)),
        (lambda c: expr.greater_equal(c, 3), lambda n: n >= 3),
    ],
)
def test_condition_holds_where_python_says(condition, function):
    circuit, bits = with_random_register()
    with circuit.if_test(condition(bits)):
        circuit.x(3)
    assert_flips_if(circuit, function)


def test_switch_loop_and_box_run_their_blocks():
    circuit, bits = with_random_register()
    with circuit.switch(bits) as case:
        with case(1, 6):
            circuit.x(3)
        with case(2):
            circuit.z(3)
        with case(case.DEFAULT), circuit.box(), circuit.for_loop(range(5)) as i:
            circuit.rx(i * np.pi / 10, 3)
    assert_flips_if(circuit, lambda n: n != 2)


def test_final_measurement_is_ignored_unless_its_bit_is_read():
    circuit = QuantumCircuit(2, 1)
    circuit.h(0)
    circuit.measure(0, 0)
    assert expectation(circuit, "XI").value == pytest.approx(1)
    with circuit.if_test((0, 1)):
        circuit.z(1)
    assert expectation(circuit, "XI").value == pytest.approx(0)


@pytest.mark.parametrize(
    "add",
    [
        lambda x, bits, body: x.if_test((bits[1], 1), body, [3], []),
        lambda x, bits, body: x.if_test(expr.lift(bits[1]), body, [3], []),
        lambda x, bits, body: x.switch(bits, [((2, 3, 6, 7), body)], [3], []),
        lambda x, bits, body: x.switch(expr.bit_and(bits, 2), [(2, body)], [3], []),
    ],
)
def test_condition_may_read_bits_that_its_body_is_not_given(add):
    (body := QuantumCircuit(1)).x(0)
    circuit, bits = with_random_register()
    add(circuit, bits, body)
    assert_flips_if(circuit, lambda n: bool(n & 2))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.reset(0), "a reset"),
        (lambda x: x.initialize([0, 1], 0), "a reset"),
        (lambda x: (x.measure(0, 0), x.h(0)), "a mid-circuit measurement"),
        (
            lambda x: x.append(Instruction("kraus", 1, 0, [*np.eye(2) * np.eye(2)[:, None]]), [0]),
            "noise",
        ),
    ],
)
def test_amplitude_of_what_is_not_unitary_is_refused_by_name(change, cause):
    (circuit := QuantumCircuit(1, 1)).h(0)
    change(circuit)
    with pytest.raises(ew.EinweaveError, match=f"has {cause}, so it is not unitary"):
        amplitude(circuit)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.append(Gate("magic", 1, []), [0]), "'magic' is opaque"),
        (lambda x: x.rx(np.inf, 0), "not a finite number"),
        (lambda x: x.while_loop((0, 1), x.copy(), [0], [0]), "'while_loop' is not supported"),
        (lambda x: x.for_loop(range(10**12), None, x.copy(), [0], [0]), "over 1,000,000 gates"),
        (lambda x: x.add_var("v", True), "'store' is not supported"),
        (
            lambda x: x.append(Instruction("kraus", 1, 0, [np.eye(2) / 2]), [0]),
            "preserve the trace",
        ),
    ],
)
def test_what_cannot_be_simulated_is_refused_with_its_place(change, message):
    (circuit := QuantumCircuit(1, 1)).h(0)
    change(circuit)
    with pytest.raises(ew.EinweaveError, match=rf"circuit.data\[1\].*{message}"):
        expectation(circuit, "Z")


@pytest.fixture
def aer():
    return pytest.importorskip("qiskit_aer")


def by_aer(aer, circuit, model):
    (saving := circuit.copy()).save_density_matrix()
    simulator = aer.AerSimulator(method="density_matrix", noise_model=model)
    return simulator.run(saving).result().data()["density_matrix"]


@routes("chosen", "networks")
def test_noise_model_agrees_with_aer(route, aer, device):
    noise, model = aer.noise, aer.noise.NoiseModel()
    model.add_all_qubit_quantum_error(noise.thermal_relaxation_error(50, 70, 5, 0.1), "u")
    model.add_all_qubit_quantum_error(noise.depolarizing_error(0.1, 2), "cx")
    lopsided = noise.amplitude_damping_error(0.3).tensor(noise.reset_error(0.1, 0.2))
    model.add_quantum_error(lopsided, "cx", [1, 2], warnings=False)
    model.add_all_qubit_quantum_error(
        noise.pauli_error([("X", 0.2), ("I", 0.8)]), ["reset", "mine"]
    )
    (circuit := line(3, 3)).reset(2)
    circuit.unitary(random_unitary(2, seed=0), 1, label="mine")
    circuit.append(noise.phase_damping_error(0.4), [0])
    circuit.cx(2, 1)
    expected = by_aer(aer, circuit, model)
    found = whole_density(circuit, noise=model, device=device)
    np.testing.assert_allclose(found, expected.data, atol=1e-12)

    confusions = [[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.4], [0, 1]]
    model.add_all_qubit_readout_error(confusions[0])
    model.add_readout_error(confusions[1], [2], warnings=False)
    model.add_quantum_error(noise.pauli_error([("X", 1)]), "measure", [0])
    chances = expected.probabilities().reshape(2, 2, 2).T[::-1]
    chances = np.einsum("abc,ai,bj,ck->ijk", chances, confusions[0], *confusions)
    words = map("".join, itertools.product("01", repeat=3))
    counts = sample(circuit.measure_all(False), 20_000, noise=model, device=device).counts
    assert_drawn_from(counts, dict(zip(words, chances.flat, strict=True)))


def test_noise_of_a_backend_includes_relaxation_during_delays(aer):
    from qiskit.providers.fake_provider import GenericBackendV2

    model, circuit = (
        aer.noise.NoiseModel.from_backend(GenericBackendV2(2, seed=0)),
        QuantumCircuit(2),
    )
    circuit.sx(0)
    circuit.cx(0, 1)
    circuit.delay(100, 1, unit="us")
    found = whole_density(circuit, noise=model)
    np.testing.assert_allclose(found, by_aer(aer, circuit, model).data, atol=1e-7)
    assert found[3, 3].real < 0.45


def test_faint_noise_is_not_dropped(aer):
    (model := aer.noise.NoiseModel()).add_all_qubit_quantum_error(
        aer.noise.amplitude_damping_error(3e-7).compose(aer.noise.depolarizing_error(4e-10, 1)), "x"
    )
    (circuit := QuantumCircuit(1)).x(0)
    found = whole_density(circuit, noise=model)[0, 0].real
    assert found == pytest.approx(3e-7 + 2e-10, rel=1e-6, abs=0)


def flipping_after(aer, *names):
    (model := aer.noise.NoiseModel()).add_all_qubit_quantum_error(
        aer.noise.pauli_error([("X", 1)]), names
    )
    return model


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("measure", lambda x: (x.measure(0, 0), x.measure(0, 1))),
        ("delay", lambda x: (x.measure(0, 0), x.delay(10, 0))),
        ("measure", lambda x: x.append(Measure(label="mine"), [0], [0])),
        ("reset", lambda x: (x.append(Reset(label="mine"), [0]), x.measure(0, 0))),
        ("x", lambda x: (x.pauli("XX", [0, 1]), x.measure([0, 1], [0, 1]))),
    ],
)
def test_errors_come_where_aer_puts_them(aer, name, change):
    change(circuit := QuantumCircuit(2, 2))
    model = flipping_after(aer, name)
    (word,) = aer.AerSimulator(noise_model=model).run(circuit, shots=5).result().get_counts()
    assert sample(circuit, 5, noise=model).counts == {word[::-1]: 5}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("as_list", [False, True])
def test_an_evolution_whose_terms_do_not_commute_is_exact_or_refused(as_list):
    terms = [SparsePauliOp("XI", 0.7), SparsePauliOp("ZY", -0.4)]
    energies, states = np.linalg.eigh(sum(terms).to_matrix())
    want = states @ (np.exp(-1.3j * energies) * states[0].conj())
    time, circuit = Parameter("t"), QuantumCircuit(2)
    circuit.append(library.PauliEvolutionGate(terms if as_list else sum(terms), time), [0, 1])
    bound = circuit.assign_parameters([1.3])
    np.testing.assert_allclose(ew.problems.amplitude(bound, "**").value.T.ravel(), want, atol=1e-12)
    with pytest.raises(ValueError, match="do not commute"):
        ew.problems.amplitude(circuit, parameters=[1.3])
    got = ew.problems.amplitude(circuit.decompose("PauliEvolution"), "**", parameters=[1.3]).value
    np.testing.assert_allclose(got.T.ravel(), Statevector(bound.decompose()).data, atol=1e-12)
