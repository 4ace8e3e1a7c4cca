import gzip

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm2
from qiskit.circuit import Gate
from qiskit.circuit.library import MCXGate, get_standard_gate_name_mapping
from qiskit.quantum_info import Statevector, random_unitary

import einweave as ew
from einweave.errors import FileError
from tests.problems.circuits.reference import HEADER, final_state

PROGRAM = f"""// Zwei Register; reset if {{ gate
{HEADER}
gate turn(a, p) x {{ ry(a / 2) x; rz(-p^2) x; }}
gate pair(a) x, y
{{
  turn(a, sqrt(a)) x;  // nested
  barrier x, y;
  cx x, y;
}}
qreg a[2]; creg c[2];
qreg b[2];
h a;
pair(0.25 * pi) a, b;
barrier a, b[0];
cy a[1],
   b;
measure a -> c;
t b[1];
measure a[0] -> c[1];
"""
TURN = [("ry", [np.pi / 8]), ("rz", [-np.pi / 4])]
STEPS = [
    *[("h", [], [q]) for q in (0, 1)],
    *[(*step, [q]) for q in (0, 1) for step in TURN],
    *[("cx", [], [q, q + 2]) for q in (0, 1)],
    *[("cy", [], [1, q]) for q in (2, 3)],
    ("t", [], [3]),
]


def state_of(text):
    circuit = ew.problems.parse_circuit(text)
    return ew.problems.amplitude(circuit, "*" * circuit.qubits).value


def doubling(levels):
    gates = (f"gate g{i + 1} a {{ g{i} a; g{i} a; }}" for i in range(levels))
    return f"gate g0 a {{ }} {' '.join(gates)} g{levels} q[0];"


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("plain.qasm", PROGRAM.encode()),
        ("windows.qasm", PROGRAM.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("mac.qasm", PROGRAM.replace("\n", " // é\r").encode()),
        ("bare.qasm", PROGRAM.replace("OPENQASM 2.0;", "").replace("  ", "\t").strip().encode()),
        ("small.qasm.gz", gzip.compress(PROGRAM.encode())),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_registers_definitions_and_final_measurements(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    found = ew.problems.amplitude(tmp_path / name, "****").value
    np.testing.assert_allclose(found, final_state(4, STEPS), atol=1e-14)


def test_whatever_qiskit_exports_is_read():
    rng, circuit = np.random.default_rng(0), QuantumCircuit(6)
    circuit.h(range(6))
    for gate in get_standard_gate_name_mapping().values():
        if isinstance(gate, Gate) and gate.num_qubits:
            gate = gate.base_class(*rng.uniform(0, 6, len(gate.params)))
            circuit.append(gate, rng.permutation(6)[: gate.num_qubits].tolist())
    circuit.append(MCXGate(5), range(6))
    circuit.delay(100, 0)
    circuit.unitary(random_unitary(4, seed=0), [4, 1])
    expected = Statevector(circuit).reverse_qargs().data
    circuit.measure_all()
    # The exporter drops global phases.
    assert abs(np.vdot(state_of(qasm2.dumps(circuit)), expected)) == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "gate swap a,b { x b; } qreg q[2]; swap q[0],q[1];",
        HEADER + "gate mcx a { x a; } qreg p[1]; qreg u[1]; qreg none[0]; h none; mcx u;",
        HEADER + "opaque delay(t) a; gate f a { h a; } gate g a { x a; } qreg q[2]; g q[1];",
        HEADER + "opaque sx a; gate f a { h a; } gate g a { x a; } qreg q[2]; g q[1];",
        "gate h a { U(pi,0,0) a; } qreg q[2]; h q[1];",
    ],
)
def test_files_own_names_win_over_the_library(text):
    np.testing.assert_allclose(state_of(text), [[0, 1], [0, 0]], atol=1e-15)


REFUSALS = [
    ("measure q -> c; if(c==1) rx(1e999) q;", "not a finite number"),
    ("opaque magic a; magic q[0];", "'magic' is opaque"),
    ('include "other.inc";', "only .qelib1.inc. can be included"),
    ("OPENQASM 3.0;", "expected version 2.0"),
    ("foo q[0];", "'foo' is not defined.*declare it above"),
    ("h q[2];", "out-of-range"),
    ("qreg none[0]; cx none,q;", "registers differ in size"),
    ("cx q[0],q[0];", "duplicate qubits"),
    ("rx(1,2) q[0];", "takes 1 parameter"),
    ("rx q[0];", "'rx' takes parameters"),
    ("gate f(t) a { rx(t) a; } gate g a { f a; }", "'f' takes parameters"),
    ("h q[0] h q[1];", "needed ';'"),
    ("gate g a { h a;", "end-of-file|end of the file"),
    ("\x1b[1m", r"encountered '\\x1b'"),
    ("rx(1e999) q[0];", "not a finite number"),
    ("gate g(t) a { rx(1/t) a; } g(0) q[0];", "divide by zero"),
    ("qreg r[1000000000];", "limit is 100,000 bits"),
    (f"h q[{'9' * 5000}];", "over the limit"),
    ("qreg r[90000];" + "h r;" * 12, "over 1,000,000 gates"),
    ("qreg r[90000];" + "barrier;" * 12, "over 1,000,000 gates"),
    (doubling(60), "over 1,000,000 gates"),
    (doubling(101), "nested at most 100 deep"),
    ("".join(f"gate g{i} a {{ }}" for i in range(10_001)), "10,000 definitions"),
]


@pytest.mark.parametrize(("text", "message"), REFUSALS, ids=[x for _, x in REFUSALS])
def test_refusal_names_the_line_and_the_cause(text, message):
    with pytest.raises(FileError, match=f"line 5 .*({message})"):
        ew.problems.parse_circuit(f"{HEADER}qreg q[2]; creg c[2];\nh q; barrier q;\n{text}")


@pytest.mark.parametrize("text", ["", "// nothing", HEADER])
def test_file_without_qubits_is_refused(text):
    with pytest.raises(FileError, match="has no qubits"):
        ew.problems.parse_circuit(text)


def test_nesting_at_the_limit_is_expanded():
    gates = "".join(f"gate g{i + 1} a {{ g{i} a; }}" for i in range(99))
    assert state_of(f"{HEADER}gate g0 a {{ x a; }} {gates} qreg q[1]; g99 q;").tolist() == [0, 1]


def test_text_that_is_not_unicode_is_refused_with_its_line():
    with pytest.raises(FileError, match="line 2"):
        ew.problems.parse_circuit("qreg q[1];\n\ud800 q[0];")


def test_a_file_that_is_cut_within_a_statement_is_refused():
    text = "OPENQASM 2.0;qreg q[12];gate g a{U(1,2,3) a;}g q[11];CX q[11],q[10];"
    for length in range(len(text)):
        if not text[:length].endswith(("];", "}")):
            with pytest.raises(ew.FileError):
                ew.problems.parse_circuit(text[:length])
