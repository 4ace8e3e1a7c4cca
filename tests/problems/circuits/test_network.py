"""What simplification saves, judged by the networks that it leaves and by closed forms."""

import cmath
import itertools
import math

import numpy as np
import pytest

import einweave as ew
from einweave.problems.circuits.circuit import wiring_of
from einweave.problems.circuits.network import circuit_network, simplify
from tests.problems.circuits.programs import routes
from tests.problems.circuits.reference import HEADER, as_qasm, random_steps

PAIRS = list(itertools.combinations(range(6), 2))


def parsed(qubits, text):
    return ew.problems.parse_circuit(f"{HEADER}qreg q[{qubits}];\n{text}")


def labels_left(circuit):
    network = simplify(
        circuit_network(wiring_of(circuit).gates, dict.fromkeys(range(circuit.qubits), "0"))
    )
    return len({label for operand in network.operands for label in operand.labels})


@pytest.mark.parametrize(
    "coupling",
    [
        "cz {a},{b};",
        "rzz(0.3) {a},{b};",
        "cx {a},{b}; rz(0.3) {b}; cx {a},{b};",
        "cp(0.3) {a},{b}; cx {a},{b}; cx {b},{a}; cx {a},{b};",
        "cz {a},{b}; x {a}; y {b}; rx(pi) {a};",
        "iswap {a},{b};",
        "ccz {a},{b},q[6];",
    ],
)
def test_diagonal_gates_swaps_and_flips_add_no_labels(coupling):
    text = "gate iswap a,b { s a; s b; h a; cx a,b; cx b,a; h b; }"
    text += "gate ccz a,b,c { h c; ccx a,b,c; h c; }"
    text += "".join(["ry(1) q;", *(coupling.format(a=f"q[{a}]", b=f"q[{b}]") for a, b in PAIRS)])
    assert labels_left(parsed(7, text + "ry(1) q;")) <= 7


def test_classical_gates_leave_nothing_to_contract():
    steps = random_steps(np.random.default_rng(0), 60, 600, ("x", "cx", "ccx"))
    bits = [0] * 60
    for *_, (*controls, target) in steps:
        bits[target] ^= all(bits[control] for control in controls)
    found = ew.problems.amplitude(
        ew.problems.parse_circuit(as_qasm(60, steps)), "".join(map(str, bits))
    )
    assert found.value == 1
    assert found.cost.largest_tensor <= 1


def test_fourier_transform_of_a_basis_state_leaves_nothing_to_contract():
    n, before, after = 70, 0x2B1F3C59A7E4D86B01, 0x19C0FFEE123456789A
    text = "".join(f"x q[{i}];" for i, bit in enumerate(f"{before:0{n}b}") if bit == "1")
    for i in range(n):
        text += f"h q[{i}];" + "".join(f"cp(pi/2^{j - i}) q[{j}],q[{i}];" for j in range(i + 1, n))
    text += "".join(f"swap q[{i}],q[{n - 1 - i}];" for i in range(n // 2))
    found = ew.problems.amplitude(parsed(n, text), f"{after:0{n}b}")
    expected = cmath.exp(2j * math.pi * (before * after % 2**n / 2**n))
    assert found.value * 2 ** (n / 2) == pytest.approx(expected, abs=1e-11)
    assert found.cost.largest_tensor <= 1


@routes("networks")
def test_light_cone_passes_through_commuting_gates(route):
    """One round of QAOA on a torus, whose edges have a closed form as it has no triangles."""
    side, gamma, beta = 20, 0.7, 0.4
    text = "h q;"
    for row, column in itertools.product(range(side), repeat=2):
        a = row * side + column
        for b in (row * side + (column + 1) % side, (a + side) % side**2):
            text += f"cx q[{a}],q[{b}]; rz({gamma}) q[{b}]; cx q[{a}],q[{b}];"
    found = ew.problems.expectation(parsed(side**2, f"{text} rx({beta}) q;"), {210: "Z", 211: "Z"})
    assert found.value == pytest.approx(math.sin(2 * beta) * math.sin(gamma) * math.cos(gamma) ** 3)
    assert found.cost.multiply_adds < 1000
