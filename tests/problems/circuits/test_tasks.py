import json
import math
import subprocess
import sys

import numpy as np
import pytest

import einweave as ew
from einweave.cli import main
from tests.problems.circuits.programs import routes
from tests.problems.circuits.reference import (
    GATES,
    HEADER,
    as_qasm,
    expectation_in,
    final_state,
    random_step,
    random_steps,
)

# Few kinds of gate on few qubits meet often, and so fuse, cancel and tie labels.
FAMILIES = {
    "all": (6, tuple(GATES)),
    "clifford and t": (4, ("h", "s", "t", "x", "cx", "cz", "swap")),
    "phases": (3, ("h", "rz", "cx", "cx", "rzz", "rx")),
    "classical": (5, ("x", "cx", "ccx", "cswap", "swap", "h")),
}


def circuit_of(qubits, steps):
    return ew.problems.parse_circuit(as_qasm(qubits, steps))


def tangled(rng, qubits, layers):
    """Dense layers on random pairs, which leave the simplifier little to do."""
    steps = []
    for _ in range(layers):
        steps += [("u3", rng.uniform(0.3, 2.8, 3).tolist(), [q]) for q in range(qubits)]
        steps += [("cz", [], pair) for pair in rng.permutation(qubits).reshape(-1, 2).tolist()]
    return steps


@pytest.mark.parametrize("name", GATES)
def test_gate_has_its_textbook_matrix_and_phase(name):
    rng = np.random.default_rng(list(name.encode()))
    steps = [("u3", rng.uniform(0.3, 2.8, 3).tolist(), [q]) for q in range(5)]
    steps += [random_step(rng, name, 5) for _ in range(3)]
    found = ew.problems.amplitude(circuit_of(5, steps), "*****").value
    np.testing.assert_allclose(found, final_state(5, steps), atol=1e-13)


@routes("chosen", "networks")
@pytest.mark.parametrize("family", FAMILIES)
def test_random_circuits_agree_with_a_state_vector(route, family, device):
    qubits, names = FAMILIES[family]
    rng = np.random.default_rng(8)
    for count in range(0, 60, 4):
        steps = random_steps(rng, qubits, count, names)
        circuit, state = circuit_of(qubits, steps), final_state(qubits, steps)
        for alphabet in ("01", "01**"):
            bits = "".join(rng.choice(list(alphabet), qubits))
            expected = state[tuple(slice(None) if x == "*" else int(x) for x in bits)]
            found = ew.problems.amplitude(circuit, bits, device=device)
            assert np.shape(found.value) == expected.shape
            np.testing.assert_allclose(found.value, expected, atol=1e-13)
            np.testing.assert_allclose(found.probability, abs(expected) ** 2, atol=1e-13)
        for alphabet in ("IIZ", "IXYZ"):
            paulis = "".join(rng.choice(list(alphabet), qubits))
            found = ew.problems.expectation(circuit, paulis, device=device)
            assert found.value == pytest.approx(expectation_in(state, paulis), abs=1e-13)


def test_published_probabilities_are_reproduced(shared, device, capsys):
    entries = json.loads((shared / "problems/answers.json").read_text())
    entries = [entry for entry in entries if entry["task"] == "amplitude"]
    assert entries
    for entry in entries:
        flags = ["--bits", entry["bits"], "--device", device, "--json"]
        assert main(["solve", "amplitude", str(shared / "problems" / entry["file"]), *flags]) == 0
        found = json.loads(capsys.readouterr().out)
        assert found["device"].startswith(device)
        assert found["probability"] == pytest.approx(entry["expect"]["probability"], rel=1e-9)
        assert math.hypot(*found["value"]) ** 2 == pytest.approx(found["probability"])


def test_memory_limit_is_kept(device):
    steps = tangled(np.random.default_rng(0), 14, 12)
    circuit, limit = circuit_of(14, steps), 200_000
    tight = ew.problems.amplitude(circuit, device=device, memory_limit=limit)
    assert tight.cost.peak_bytes <= limit < 16 << 14  # The state vector would not fit.
    assert tight.value == pytest.approx(final_state(14, steps).flat[0])


def test_amplitude_below_the_range_of_doubles_keeps_its_digits(device):
    """Copies of one small circuit, whose amplitudes multiply."""
    steps, copies = tangled(np.random.default_rng(1), 6, 6), 40
    small = final_state(6, steps)[(0,) * 6]
    last = final_state(6, steps)[0, 0, 0, 0, 0, :]
    everywhere = [(x, y, [6 * i + q for q in z]) for i in range(copies) for x, y, z in steps]
    text = as_qasm(6 * copies, everywhere) + "qreg many[2000]; h many;"
    bits = "0" * (6 * copies - 1) + "*" + "1" * 2000
    found = ew.problems.amplitude(ew.problems.parse_circuit(text), bits, device=device)
    expected = small ** (copies - 1) * last
    log10 = 2 * np.log10(abs(expected)) - 2000 * math.log10(2)
    np.testing.assert_allclose(found.log10_probability, log10, rtol=1e-13)
    np.testing.assert_allclose(np.angle(found.mantissa), np.angle(expected), atol=1e-11)
    with pytest.warns(RuntimeWarning, match="too small for a double"):
        assert not found.value.any()


def test_small_amplitudes_are_not_mistaken_for_rounding():
    circuit = ew.problems.parse_circuit(f"{HEADER}qreg q[3]; ry(2e-30) q; cx q[0],q[1];")
    assert ew.problems.amplitude(circuit, "101").value == pytest.approx(1e-90, rel=1e-12, abs=0)


def test_observable_may_be_a_mapping():
    steps = tangled(np.random.default_rng(2), 4, 3)
    found = ew.problems.expectation(circuit_of(4, steps), {3: "X", 1: "Y"})
    assert found.value == pytest.approx(expectation_in(final_state(4, steps), "IYIX"))


@pytest.mark.parametrize(
    ("ask", "argument", "message"),
    [
        ("amplitude", "010", "3 characters but the circuit has 50 qubits"),
        ("amplitude", "0 1", "holds ' '"),
        ("amplitude", 5, "must be a string"),
        ("amplitude", "*" * 50, "50 open qubits take"),
        ("expectation", "z" * 50, "holds 'z'; use only I, X, Y, Z"),
        ("expectation", {50: "Z"}, "no qubit 50; use 0 to 49"),
        ("expectation", {0: "ZZ"}, "qubit 0 has 'ZZ'"),
    ],
)
def test_bad_question_is_refused(ask, argument, message):
    with pytest.raises(ew.EinweaveError, match=message):
        getattr(ew.problems, ask)(circuit_of(50, []), argument)


@pytest.mark.filterwarnings("always")
def test_command_reports_amplitudes_of_any_size(tmp_path, capsys):
    def solve(text, *flags):
        (path := tmp_path / "circuit.qasm").write_text(HEADER + text)
        return main(["solve", "amplitude", str(path), *flags]), *capsys.readouterr()

    bell = "qreg q[2]; h q[0]; cx q[0],q[1]; s q[1];"
    assert "0.707106781187j)\nProbability: 0.5 (" in solve(bell, "--bits", "11")[1]
    zero = json.loads(solve(bell, "--bits", "01", "--json")[1])
    assert (zero["value"], zero["probability"], zero["log10_probability"]) == ([0, 0], 0, None)
    assert solve(bell, "--bits", "0*")[0] == 2
    status, out, err = solve("qreg q[3000]; h q;")
    assert status == 0
    assert "(log10: -903.0899869" in out
    assert "too small for a double" in err


def test_commands_give_expectations_and_samples(saved, capsys):
    pytest.importorskip("qiskit_qasm3_import")
    text = 'OPENQASM 3; include "stdgates.inc"; input float a; input float b; qubit[2] q;'
    path = str(saved(f"{text} ry(a) q[0]; rx(b) q[1];"))

    def solve(task, *flags):
        assert main(["solve", task, path, "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    terms = ["--observable", "0.5*XI - 1e1 IZ", "--observable=-XI"]
    found = solve("expectation", *terms, "--parameters", "b=2,a=1", "--gradient")
    assert found["value"] == pytest.approx(-0.5 * math.sin(1) - 10 * math.cos(2))
    assert found["gradient"] == pytest.approx([-0.5 * math.cos(1), 10 * math.sin(2)])
    found = solve("sample", "--samples=3", f"--parameters={math.pi},0", "--dtype=complex64")
    assert (found["counts"], found["samples"]) == ({"10": 3}, ["10"] * 3)
    misnamed = (["--observable=ZI", f"--parameters={x}"] for x in ("a=1,b=2,a=3", "a=1,2"))
    for flags in [], ["--observable=ZI IZ"], *misnamed, ["--observable=ZI", "--parameters=1;2"]:
        assert main(["solve", "expectation", path, *flags]) == 2


@pytest.mark.parametrize("circuit", ["qreg q[1];", "qreg q[1];\n// idle", object()])
def test_what_is_no_circuit_or_file_is_told_how_to_become_one(circuit):
    with pytest.raises(TypeError, match="parse_circuit"):
        ew.problems.amplitude(circuit)


def test_without_qiskit_a_circuit_gives_the_command_to_install_it(saved, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "qiskit", None)
    text, remedy = HEADER + "qreg q[1];", 'pip install ".[circuits]"'
    for ask in (
        lambda: ew.problems.parse_circuit(text),
        lambda: ew.problems.read_circuit(saved(text)),
        lambda: ew.problems.amplitude(saved(text)),
        lambda: ew.problems.expectation(saved(text), "Z"),
    ):
        with pytest.raises(ImportError) as caught:
            ask()
        assert isinstance(caught.value, ew.EinweaveError)
        assert remedy in str(caught.value)
    assert main(["solve", "amplitude", str(saved(text))]) == 2
    assert remedy in capsys.readouterr().err


WITHOUT_QISKIT = """
import sys
sys.modules["qiskit"] = None
from einweave import *
from einweave.problems import *
from einweave.cli import main
sys.exit(main())
"""


def test_nothing_else_needs_qiskit(saved):
    path = saved("p edge 3 2\ne 1 2\ne 2 3\n")
    command = [sys.executable, "-c", WITHOUT_QISKIT, "solve", "independent-set", path, "--json"]
    assert json.loads(subprocess.check_output(command))["solution"] == [1, 3]
