"""Circuits, beside quimb, Qiskit's state vector and Aer.

python -m benchmarks.circuits --row energy|heisenberg|shots|qaoa [--device gpu]
python -m benchmarks.circuits --row new-bits|amplitudes|samples FILE [--device gpu]
python -m benchmarks.circuits [FILE.qasm ...]

A row times calls within this process. Otherwise whole commands are timed: each reads the same file
and prints the probability of all zeros. quimb runs with its default search and with its quicker
one. Both use cotengrust and kahypar if they are installed.
"""

import argparse
import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import einweave as ew
from benchmarks.questions import ROWS
from benchmarks.workloads import grid_matchings

LARGEST_STATE_QUBITS = 28
QUIMB = """
import sys, quimb.tensor
circuit = quimb.tensor.Circuit.from_openqasm2_file(sys.argv[2])
amplitude = circuit.amplitude("0" * circuit.N, optimize=sys.argv[1])
print('{"probability": %r}' % float(abs(amplitude) ** 2))
"""
STATE_VECTOR = """
import sys, qiskit, qiskit.quantum_info
circuit = qiskit.QuantumCircuit.from_qasm_file(sys.argv[1]).remove_final_measurements(False)
print('{"probability": %r}' % float(abs(qiskit.quantum_info.Statevector(circuit)[0]) ** 2))
"""
COMMANDS = {
    "einweave": ["-m", "einweave", "solve", "amplitude", "--device", "cpu", "--json"],
    "quimb": ["-c", QUIMB, "auto-hq"],
    "quimb, auto": ["-c", QUIMB, "auto"],
    "state vector": ["-c", STATE_VECTOR],
}


def random_grid(rows, columns, layers):
    """Random rotations between layers of cz, which take the grid's four matchings in turn."""
    rng, qubits, lines = np.random.default_rng(0), range(rows * columns), []
    for matching in [*grid_matchings(rows, columns, layers), []]:
        lines += ["u3({},{},{}) q[{}];".format(*rng.uniform(0, 6, 3), q) for q in qubits]
        lines += [f"cz q[{a}],q[{b}];" for a, b in matching]
    return len(qubits), lines


def qaoa(qubits, rounds):
    """On a ring with a random matching across it, with each coupling spelt out in cx and rz."""
    across = np.random.default_rng(0).permutation(qubits).reshape(-1, 2).tolist()
    edges = [(q, (q + 1) % qubits) for q in range(qubits)] + across
    lines = [f"h q[{q}];" for q in range(qubits)]
    for _ in range(rounds):
        lines += [x for a, b in edges for x in _coupling(a, b)]
        lines += [f"rx(0.8) q[{q}];" for q in range(qubits)]
    return qubits, lines


def _coupling(a, b):
    return f"cx q[{a}],q[{b}];", f"rz(0.6) q[{b}];", f"cx q[{a}],q[{b}];"


def fourier(qubits):
    """The quantum Fourier transform of a random product state."""
    rng = np.random.default_rng(0)
    lines = [f"ry({rng.uniform(0, 3)}) q[{q}];" for q in range(qubits)]
    for a in range(qubits):
        lines += [f"h q[{a}];"]
        lines += [f"cu1({math.pi / 2 ** (b - a)}) q[{b}],q[{a}];" for b in range(a + 1, qubits)]
    return qubits, lines


CIRCUITS = {
    "grid 6x6, 16 layers": random_grid(6, 6, 16),
    "QAOA, 50 qubits, 2 rounds": qaoa(50, 2),
    "Fourier, 60 qubits": fourier(60),
    "line of 10, 700 layers": random_grid(1, 10, 700),
    "grid 4x4, 100 layers": random_grid(4, 4, 100),
}


def written(folder, name, qubits, lines):
    path = folder / name
    head = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg q[{qubits}];"]
    path.write_text("\n".join([*head, *lines, ""]))
    return path


def outcome(command, path, timeout):
    began = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *command, path], **pipes, process_group=0) as process:
        try:
            printed, complaint = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            return f"over {timeout:g} s"
        finally:  # quimb's workers would outlive it, and slow the next command.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        return f"failed ({complaint.strip().rpartition(chr(10))[2][:50]})"
    return f"{time.perf_counter() - began:.2f} s ({json.loads(printed)['probability']:.6e})"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.circuits", description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="more circuits")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the circuits' names")
    parser.add_argument("--timeout", type=float, default=20, help="in seconds, for each command")
    parser.add_argument("--row", choices=ROWS, help="time one question's calls")
    parser.add_argument("--device", default="cpu", help="for a row")
    parser.add_argument("--layers", type=int, help="for a row's circuit, if not the usual number")
    parser.add_argument("--count", type=int, help="of a row's amplitudes or samples")
    arguments = parser.parse_args()
    if arguments.row:
        print(ROWS[arguments.row].__doc__, flush=True)
        ROWS[arguments.row](arguments)
        return
    with tempfile.TemporaryDirectory() as folder:
        small = written(Path(folder), "warm-up", *random_grid(3, 4, 12))
        for command in COMMANDS.values():  # so that compiled code is in its caches
            outcome(command, small, None)
        paths = [written(Path(folder), name, *circuit) for name, circuit in CIRCUITS.items()]
        for path in [*arguments.files, *paths]:
            if not any(part in path.name for part in arguments.only):
                continue
            print(path.name, flush=True)
            fits = ew.problems.read_circuit(path).qubits <= LARGEST_STATE_QUBITS
            for name, command in COMMANDS.items():
                if fits or name != "state vector":
                    print(f"    {name:14}{outcome(command, path, arguments.timeout)}", flush=True)


if __name__ == "__main__":
    main()
