"""OpenQASM 3, qsim's format, and what other libraries export."""

import numpy as np
import pytest
from qiskit import qasm3
from scipy.linalg import expm

import einweave as ew
from einweave.problems import amplitude, parse_circuit, sample
from tests.problems.circuits.programs import assert_drawn_from, chances_of, line
from tests.problems.circuits.reference import GATES, HEADER, PAULIS, applied, final_state, rotation

pytest.importorskip("qiskit_qasm3_import")

HEADER_3 = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'
_, X, Y, Z = PAULIS.values()


def state_of(text, **keywords):
    circuit = parse_circuit(text)
    return amplitude(circuit, "*" * circuit.qubits, **keywords).value


def test_version_3_has_inputs_modifiers_loops_and_phases(saved):
    text = f"""/* a comment
    on two lines */ {HEADER_3} input float b; input angle a;
    gate turn(theta, phi) x {{ ry(theta) x; rz(phi) x; }}  // not in alphabetical order
    qubit[2] q; qubit r;
    h q; turn(a, 2 * b) r; ctrl @ inv @ s q[0], r; gphase(0.5);
    for int i in [1:2] {{ rx(i) q[1]; }}
    """
    steps = [("h", [], [0]), ("h", [], [1]), ("ry", [0.3], [2]), ("rz", [0.8], [2])]
    steps += [("cp", [-np.pi / 2], [0, 2]), ("rx", [3], [1])]
    circuit = ew.problems.read_circuit(saved(text.replace("\n", "\r\n")))
    assert circuit.parameters == ("a", "b")
    found = amplitude(circuit, "***", parameters=[0.3, 0.4]).value
    np.testing.assert_allclose(found, np.exp(0.5j) * final_state(3, steps), atol=1e-14)


def test_qiskits_dynamic_circuit_survives_its_export():
    (circuit := line(2, 2)).measure_all()
    with circuit.if_test((circuit.cregs[0], 2)):
        circuit.reset(1)
        circuit.ry(1, 0)
    circuit.measure([0, 1], [0, 1])
    counts = sample(parse_circuit(qasm3.dumps(circuit)), 5000).counts
    assert_drawn_from(counts, chances_of(circuit))


def test_version_2_teleports():
    text = f"""{HEADER} qreg q[3]; creg a[1]; creg b[1];
    ry(1) q[0]; h q[1]; cx q[1],q[2]; cx q[0],q[1]; h q[0];
    measure q[0] -> a[0]; measure q[1] -> b[0]; reset q[0];
    if(b==1) x q[2]; if (a == 1) z q[2];
    """
    found = ew.problems.expectation(parse_circuit(text), ["IIX", "IIZ", "ZII", "IZI"]).value
    np.testing.assert_allclose(found, [np.sin(1), np.cos(1), 1, 0], atol=1e-14)


def test_cirqs_dialect():
    text = f"""{HEADER_3} qubit[3] q; bit[1] a; bit[1] b; bit[1] c;
    h q[0]; h q[1]; a[0] = measure q[0]; b[0] = measure q[1]; sx q[2]; sxdg q[2];
    if (a!=0 && b==0) x q[2];
    c[0] = measure q[2];"""
    assert [*sample(parse_circuit(text), 100).counts] == ["000", "010", "101", "110"]


def test_pennylanes_global_phase():
    found = state_of(f"{HEADER}qreg q[2]; gphase(-pi/(4)) q[1];\ngphase(0.25) ;")
    assert found[0, 0] == pytest.approx(np.exp(1j * (np.pi / 4 - 0.25)))


def test_pytkets_library_for_quantinuum():
    text = 'OPENQASM 2.0;\ninclude "hqslib1.inc";\nqreg q[2]; h q; U1q(1,2) q[1]; Rz(1) q[0];'
    text += "ZZ q[0],q[1]; RZZ(0.3) q[0],q[1]; Rxxyyzz(1,2,3) q[0],q[1];"
    state = applied(rotation(np.cos(2) * X + np.sin(2) * Y, 1), [1], np.full((2, 2), 0.5))
    sums = np.kron(X, X) + 2 * np.kron(Y, Y) + (3.3 + np.pi / 2) * np.kron(Z, Z)
    expected = applied(expm(-0.5j * sums), [0, 1], applied(rotation(Z, 1), [0], state))
    np.testing.assert_allclose(state_of(text), expected, atol=1e-14)


QSIM = {
    "x_1_2 1": np.exp(0.25j * np.pi) * rotation(X, np.pi / 2),
    "y_1_2 1": np.exp(0.25j * np.pi) * rotation(Y, np.pi / 2),
    "hz_1_2 1": np.exp(0.25j * np.pi) * rotation((X + Y) / np.sqrt(2), np.pi / 2),
    "rxy 1 0.3 2": rotation(np.cos(0.3) * X + np.sin(0.3) * Y, 2),
    "rz 1 -1e-1": rotation(Z, -0.1),
    "T 1": GATES["t"](),
    "cnot 1 0": GATES["cx"](),
    "c 1 ry 0 2": GATES["cry"](2),
    "is 1 0": expm(0.25j * np.pi * (np.kron(X, X) + np.kron(Y, Y))),
    "fs 1 0 0.6 2": expm(-0.3j * (np.kron(X, X) + np.kron(Y, Y))) @ GATES["cp"](-2),
    "fs 1 0 1e20 0": np.diag([1, 0, 0, 1]) + np.pad(rotation(X, 2e20), 1),
    "cp 1 0 2": GATES["cp"](-2),
    "id2 1 0": np.eye(4),
}


@pytest.mark.parametrize("gate", QSIM)
def test_qsim_gate_has_its_documented_matrix(gate, saved):
    path = saved(f"\ufeff# two qubits\r\n2\r\n\r\n0 rx 0 1 \r\n0\try\t1\t2\r\n1 {gate}\r\n")
    before = final_state(2, [("rx", [1], [0]), ("ry", [2], [1])])
    expected = applied(QSIM[gate], [1, 0][: len(QSIM[gate]) // 2], before)
    np.testing.assert_allclose(amplitude(path, "**").value, expected, atol=1e-14)


def test_qsim_measurements_are_bits_in_their_order():
    assert sample(parse_circuit("3\n0 x 2\n1 m 2 0\n2 x 0\n3 m 0\n"), 4).counts == {"101": 4}


DOUBLING = "".join(f"gate g{i + 1} a {{ g{i} a; g{i} a; }}" for i in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n0 h 0\n0 h 2\n", "line 3 .*distinct qubits from 0 to 1"),
        ("2\n0 cz 1 1\n", "line 2 .*distinct qubits"),
        ("2\n0 rx 1\n", "line 2 .*'rx' takes 1 qubit.*1 angle"),
        ("2\n0 foo 1\n", "line 2 .*no gate 'foo'"),
        ("2\nh 1\n", "line 2 .*expected a time"),
        ("20\n0 h 1", "line 2 .*cut short"),
        ("1000000000\n", "line 1 .*from 1 to 100,000"),
        (HEADER_3 + "qubit q;\nfoo q;", "line 4 .*'foo' is not defined"),
        (HEADER_3 + "qubit q;\nh q q;", "line 4 "),
        (HEADER_3 + "qubit[1000000000] q;", "line 3 .*limit is 100,000"),
        (HEADER_3 + "qubit[10**9] q;", "line 3 .*whole number"),
        (HEADER_3 + "h $1000000000;", "line 3 .*limit is 100,000"),
        (HEADER_3 + "qubit q; ctrl(99999) @ x q;", "line 3 .*controls"),
        (HEADER_3 + "gate g0 a { x a; }" + DOUBLING, "line 3 .*over 1,000,000 gates"),
        (HEADER_3 + "qubit q; bit c; while (c) { x q; }", "'while_loop' is not supported"),
        (HEADER_3, "has no qubits"),
    ],
    ids=lambda x: x[-20:],
)
def test_refusal_names_the_line_and_the_cause(text, message, capsys):
    with pytest.raises(ew.FileError, match=message):
        parse_circuit(text)
    assert not capsys.readouterr().err
