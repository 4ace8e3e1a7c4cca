"""Seeded Qiskit circuits, and their answers by Qiskit's `Statevector` and `DensityMatrix`."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import (
    DensityMatrix,
    Kraus,
    SparsePauliOp,
    Statevector,
    random_quantum_channel,
    random_unitary,
)
from scipy.stats import chisquare

GATES = [x for x in get_standard_gate_name_mapping().values() if isinstance(x, Gate)]
PROJECTORS = np.diag([1, 0]), np.diag([0, 1])


def routes(*names):
    return pytest.mark.parametrize("route", names, indirect=True)


def add_gates(circuit, rng, count, parameters=()):
    """Add any standard gates. Half of the angles are expressions, if there are parameters."""

    def angle():
        if not len(parameters) or rng.random() < 0.5:
            return float(rng.uniform(-4, 4))
        a, b = rng.choice(list(parameters), 2)
        return [a, a, 0.5 - 2 * a, a + b / 3, a * b.sin()][rng.integers(5)]

    fitting = [gate for gate in GATES if gate.num_qubits <= circuit.num_qubits]
    for index in rng.integers(len(fitting), size=count):
        gate = fitting[index].base_class(*(angle() for _ in fitting[index].params))
        circuit.append(gate, rng.permutation(circuit.num_qubits)[: gate.num_qubits].tolist())


def unitary_circuit(seed, qubits=5, gates=20, parameters=0):
    rng, angles = np.random.default_rng(seed), ParameterVector("t", parameters)
    circuit = QuantumCircuit(qubits, global_phase=angles[0] / 2 if parameters else 0.7)
    for qubit in range(qubits):
        circuit.unitary(random_unitary(2, seed=rng), qubit)
    add_gates(circuit, rng, gates, angles)
    return circuit


def dynamic_circuit(seed, qubits=3, parameters=0):
    """Channels, resets, measurements and nested conditions, with gates between them."""
    rng, angles = np.random.default_rng(seed), ParameterVector("t", parameters)
    circuit = unitary_circuit(seed, qubits, 2)
    circuit.add_register(bits := QuantumCircuit(1, 3).cregs[0])

    def add(count, depth):
        for kind in rng.integers(5 if depth else 4, size=count):
            qubit, other = rng.permutation(qubits)[:2].tolist()
            if kind == 0:
                circuit.reset(qubit)
            elif kind == 1:
                on = [qubit, other][: rng.integers(1, 3)]
                channel = random_quantum_channel(2 ** len(on), rank=3, seed=rng)
                circuit.append(Kraus(channel).to_instruction(), on)
            elif kind < 4:
                circuit.measure(qubit, int(rng.integers(3)))
            else:
                is_whole = rng.random() < 0.5
                condition = (bits, int(rng.integers(3))) if is_whole else (bits[qubit % 3], True)
                with circuit.if_test(condition) as otherwise:
                    add(1, depth - 1)
                with otherwise:
                    add(1, 0)
            add_gates(circuit, rng, 2, angles)

    circuit.measure(0, 0)
    add(6, 2)
    circuit.h(range(qubits))
    return circuit


def line(qubits, layers, seed=0):
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(qubits)
    for layer in range(layers):
        for qubit in range(qubits):
            circuit.u(*rng.uniform(0, 3, 3), qubit)
        for qubit in range(layer % 2, qubits - 1, 2):
            circuit.cx(qubit, qubit + 1)
    return circuit


def random_sum(rng, qubits, terms, letters="IIXYZ"):
    words = ["".join(rng.choice(list(letters), qubits)) for _ in range(terms)]
    return SparsePauliOp(words, rng.normal(size=terms))


def state_of(circuit):
    """An array with an axis for each qubit, qubit 0 first."""
    return Statevector(circuit).data.reshape([2] * circuit.num_qubits).T


def branches_of(circuit):
    """The unnormalised density matrix for each value of the classical bits."""
    start = {(0,) * circuit.num_clbits: DensityMatrix.from_label("0" * circuit.num_qubits)}
    return _evolved(start, circuit, range(circuit.num_qubits), range(circuit.num_clbits))


def density_of(circuit):
    return DensityMatrix(sum(branch.data for branch in branches_of(circuit).values()))


def _evolved(branches, circuit, qubits, bits):
    places = dict(zip([*circuit.qubits, *circuit.clbits], [*qubits, *bits], strict=True))
    for instruction in circuit.data:
        on, own = ([places[x] for x in y] for y in (instruction.qubits, instruction.clbits))
        operation, after = instruction.operation, []
        for values, density in branches.items():
            if operation.name == "measure":
                for result, projector in enumerate(PROJECTORS):
                    changed = (*values[: own[0]], result, *values[own[0] + 1 :])
                    after.append((changed, density.evolve(projector, on)))
            elif operation.name == "if_else":
                target, wanted = operation.condition
                listed = target if hasattr(target, "size") else [target]
                number = sum(values[places[bit]] << i for i, bit in enumerate(listed))
                body = operation.params[number != wanted]
                given = {values: density}
                after += (_evolved(given, body, on, own) if body else given).items()
            else:
                after.append((values, density.evolve(operation, on)))
        branches = {}
        for values, density in after:
            branches[values] = branches[values] + density if values in branches else density
    return branches


def chances_of(circuit):
    return {"".join(map(str, x)): y.trace().real for x, y in branches_of(circuit).items()}


def assert_drawn_from(counts, chances):
    """By a chi-squared test, in which the rare strings are pooled."""
    shots = sum(counts.values())
    assert all(chances.get(word, 0) > 1e-12 for word in counts)
    common = sorted(chances, key=chances.get)
    rare = [common.pop(0)]
    while common and shots * min(sum(map(chances.get, rare)), chances[common[0]]) < 5:
        rare.append(common.pop(0))
    bins = [rare, *([word] for word in common)]
    seen = [sum(counts.get(word, 0) for word in words) for words in bins]
    expected = [shots * sum(map(chances.get, words)) for words in bins]
    assert len(bins) == 1 or chisquare(seen, expected, sum_check=False).pvalue > 1e-4


def differences(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return [(function(point + x) - function(point - x)) / (2 * step) for x in steps]
