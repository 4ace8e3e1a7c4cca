"""Questions about circuits as programs ask them: a first call, and then calls with new values.

Each function is a row of `python -m benchmarks.circuits --row NAME`. Imports are not timed, a later
call is the median of several, and every answer is checked.
"""

import statistics
import time

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp

from einweave.problems import amplitude, expectation, read_circuit, sample

LATER_CALLS = 9


def timed(name, call, values):
    """Call a function on each value, print the times and give the answers."""
    answers, seconds = [], []
    for value in values:
        began = time.perf_counter()
        answers.append(call(value))
        seconds.append(time.perf_counter() - began)
    later = f", then {statistics.median(seconds[1:]):.4f} s" if len(seconds) > 1 else ""
    print(f"    {name:28}first {seconds[0]:.4f} s{later}", flush=True)
    return answers


def line(qubits, layers):
    """Layers of unbound ry and rz, between which cx takes even and odd pairs in turn."""
    circuit, angles = QuantumCircuit(qubits), iter(ParameterVector("t", 2 * qubits * layers))
    for layer in range(layers):
        for qubit in range(qubits):
            circuit.ry(next(angles), qubit)
            circuit.rz(next(angles), qubit)
        for qubit in range(layer % 2, qubits - 1, 2):
            circuit.cx(qubit, qubit + 1)
    return circuit


def points(circuit, count=1 + LATER_CALLS):
    return np.random.default_rng(0).uniform(0, 3, (count, circuit.num_parameters))


def means(circuit, observable, values, name="einweave", **options):
    return timed(name, lambda x: expectation(circuit, observable, parameters=x, **options), values)


def energy(arguments):
    """100 random Pauli terms, 12 qubits, 20 layers"""
    from qiskit_aer.primitives import EstimatorV2

    rng, circuit = np.random.default_rng(0), line(12, arguments.layers or 20)
    words = ["".join(rng.choice(list("IXYZ"), 12)) for _ in range(100)]
    observable, values = SparsePauliOp(words, rng.normal(size=100)), points(circuit)
    ours = means(circuit, observable, values, device=arguments.device)
    means(circuit, observable, values, "with the gradient", gradient=True, device=arguments.device)
    aer = EstimatorV2()
    theirs = timed(
        "Aer", lambda x: aer.run([(circuit, observable, x)]).result()[0].data.evs, values
    )
    np.testing.assert_allclose([x.value for x in ours], theirs, atol=1e-9)


def heisenberg(arguments):
    """99 Heisenberg terms on a shallow line of 34 qubits"""
    import quimb
    import quimb.tensor

    circuit = line(34, arguments.layers or 4)
    terms = [(2 * letter, (q, q + 1), 1) for q in range(33) for letter in "XYZ"]
    observable, values = SparsePauliOp.from_sparse_list(terms, 34), points(circuit)
    ours = means(circuit, observable, values, device=arguments.device)
    bond = sum(quimb.pauli(letter) & quimb.pauli(letter) for letter in "XYZ")

    def by_quimb(bound):
        theirs = quimb.tensor.Circuit(34)
        for gate in bound.data:
            qubits = [bound.find_bit(qubit).index for qubit in gate.qubits]
            theirs.apply_gate(gate.name.upper(), params=gate.params, qubits=qubits)
        return sum(theirs.local_expectation(bond, (q, q + 1), optimize="auto") for q in range(33))

    theirs = timed("quimb", by_quimb, [circuit.assign_parameters(x) for x in values[:4]])
    np.testing.assert_allclose([x.value for x in ours[:4]], np.real(theirs), atol=1e-8)


def shots(arguments):
    """1,000 shots of a line of 50 qubits, 6 layers"""
    from qiskit_aer import AerSimulator

    circuit, seeds = line(50, arguments.layers or 6), range(1 + LATER_CALLS)
    circuit = circuit.assign_parameters(points(circuit)[0]).measure_all(inplace=False)
    ours = timed(
        "einweave", lambda x: sample(circuit, 1000, seed=x, device=arguments.device).counts, seeds
    )
    aer = AerSimulator(method="matrix_product_state")
    theirs = timed(
        "Aer's MPS",
        lambda x: aer.run(circuit, shots=1000, seed_simulator=x << 20).result().get_counts(),
        seeds,
    )

    def frequencies(runs):
        words = [
            [*map(int, word)] for counts in runs for word, n in counts.items() for _ in range(n)
        ]
        return np.mean(words, axis=0)

    np.testing.assert_allclose(frequencies(ours), frequencies(theirs)[::-1], atol=0.035)


def qaoa(arguments):
    """QAOA's energy, 50 qubits, 3-regular, 3 rounds"""
    rounds, edges = arguments.layers or 3, regular_graph(50)
    circuit, angles = QuantumCircuit(50), ParameterVector("t", 2 * rounds)
    circuit.h(range(50))
    for gamma, beta in zip(angles[::2], angles[1::2], strict=True):
        for edge in edges:
            circuit.rzz(gamma, *edge)
        circuit.rx(2 * beta, range(50))
    observable = SparsePauliOp.from_sparse_list([("ZZ", edge, 1) for edge in edges], 50)
    values, options = points(circuit, 6), {"device": arguments.device}
    means(circuit, observable, values, **options)
    found = means(circuit, observable, values, "with the gradient", gradient=True, **options)[0]
    step = 1e-5 * np.ones(2 * rounds)
    up, down = (
        expectation(circuit, observable, parameters=values[0] + x, **options) for x in (step, -step)
    )
    np.testing.assert_allclose(up.value - down.value, 2 * step @ found.gradient, atol=1e-9)
    print(f"    the costliest cone: {found.cost}")


def regular_graph(vertices):
    """Pair three ends for each vertex at random, until no edge is a loop or a repeat."""
    rng = np.random.default_rng(0)
    while True:
        pairs = np.sort(rng.permutation(np.arange(vertices).repeat(3)).reshape(-1, 2)).tolist()
        if len(edges := {(a, b) for a, b in pairs if a < b}) == len(pairs):
            return sorted(edges)


def random_words(circuit, count):
    bits = np.random.default_rng(0).integers(2, size=(count, circuit.qubits))
    return ["".join(map(str, row)) for row in bits]


def new_bits(arguments):
    """One amplitude of a file's circuit at a time, in complex128"""
    circuit = read_circuit(arguments.files[0])
    words = random_words(circuit, arguments.count or 1 + LATER_CALLS)
    found = timed("einweave", lambda x: amplitude(circuit, x, device=arguments.device), words)[-1]
    both = amplitude(circuit, f"*{words[-1][1:]}", device=arguments.device).value
    np.testing.assert_allclose(found.value, both[int(words[-1][0])], rtol=1e-8)
    print(f"    {found.cost}")


def amplitudes(arguments):
    """100,000 random amplitudes of a file's circuit, in complex64"""
    circuit, options = read_circuit(arguments.files[0]), {"device": arguments.device}
    words = random_words(circuit, arguments.count or 100_000)
    (found,) = timed(
        "einweave", lambda x: amplitude(circuit, x, dtype="complex64", **options), [words]
    )
    print(f"    {found.seconds}; the costliest run: {found.cost}", flush=True)
    exact, size = amplitude(circuit, words[-1], **options).value, 2 ** (-circuit.qubits / 2)
    np.testing.assert_allclose(found.value[-1], exact, atol=1e-3 * size)


def samples(arguments):
    """1,000 exact samples of a file's random circuit, in complex64"""
    circuit, options = (
        read_circuit(arguments.files[0]),
        {"device": arguments.device, "dtype": "complex64"},
    )
    (found,) = timed("einweave", lambda x: sample(circuit, x, **options), [arguments.count or 1000])
    print(f"    {found.seconds}; the costliest run: {found.cost}", flush=True)
    # A random circuit's own samples are on average twice as likely as other strings.
    weights = 2.0**circuit.qubits * amplitude(circuit, found.samples, **options).probability
    print(f"    linear cross-entropy {weights.mean() - 1:.2f}, which should be near 1")
    assert abs(weights.mean() - 2) < 0.2 + 6 / len(weights) ** 0.5


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (energy, heisenberg, shots, qaoa, new_bits, amplitudes, samples)
}
