"""Takes a circuit in any of its forms, and finds the one that einweave made of it before."""

import importlib
import re
import sys
from typing import Any

from einweave._support.collector import collector_paused
from einweave._support.files import FilePath, read_text
from einweave.errors import ArgumentError, ArgumentTypeError, EinweaveError, reason_for
from einweave.planner.executable import BYTES_PER_STEP
from einweave.problems.circuits.circuit import Circuit, program_of, remembered_by, wiring_of
from einweave.problems.circuits.reading.noise import Noise
from einweave.problems.circuits.reading.operations import converted
from einweave.problems.circuits.reading.qasm import parse_qasm
from einweave.problems.circuits.reading.qasm3 import parse_qasm3
from einweave.problems.circuits.reading.qsim import parse_qsim
from einweave.problems.text import is_path
from einweave.runtime.cache import CALLS

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_VERSION_3 = re.compile(r"\s*OPENQASM\s+3")
_WORDS_OF_3 = re.compile(r"stdgates\.inc|(?:\A|[;}])\s*qubit[\s\[]")
_QSIM = re.compile(r"(?:\s|#.*\n)*+[0-9]")

CircuitLike = Any  # a `Circuit`, Qiskit's, or a file's name


class MissingQiskitError(EinweaveError, ImportError):
    """The `circuits` extra is not installed."""


def read_circuit(path: FilePath) -> Circuit:
    """Read the file at `path`, of OpenQASM 2 or 3 or in qsim's format. This needs Qiskit.

    >>> import einweave as ew
    >>> with open("idle.qasm", "w") as file:
    ...     print("OPENQASM 2.0; qreg q[3];", file=file)
    >>> ew.problems.read_circuit("idle.qasm")
    Circuit(qubits=3)
    """
    return _parse(read_text(path), str(path))


def parse_circuit(text: str) -> Circuit:
    """Read OpenQASM 2 or 3, or qsim's format, from `text`. This needs Qiskit.

    >>> import einweave as ew
    >>> ew.problems.parse_circuit('include "qelib1.inc"; qreg q[2]; h q[0]; cx q[0], q[1];')
    Circuit(qubits=2)
    """
    if not isinstance(text, str):
        raise ArgumentTypeError(f"expected OpenQASM as a string, not {type(text).__name__}")
    return _parse(text.encode(errors="replace").decode(), "the circuit")  # for lone surrogates


def as_circuit(given: CircuitLike, noise_model: Any = None) -> Circuit:
    circuit = given if isinstance(given, Circuit) else _recognised(given)
    if noise_model is None:
        return circuit
    noise = Noise(noise_model)
    return remembered_by(circuit).questions.get_or_make(  # type: ignore[no-any-return]
        noise.key, lambda: converted(program_of(circuit), noise=noise)
    )


def require_module(name: str) -> None:
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise MissingQiskitError(
            f"this needs the package {name}, which did not load ({reason_for(error)}); run pip"
            ' install ".[circuits]" in einweave\'s folder'
        ) from None


@collector_paused()
def _recognised(given: CircuitLike) -> Circuit:
    """Convert a file or a Qiskit circuit, unless that was done and it has not changed since."""
    key: Any
    if isinstance(given, getattr(sys.modules.get("qiskit"), "QuantumCircuit", ())):
        if not given.num_qubits:
            raise ArgumentError("the circuit has no qubits")
        known: Circuit | None = CALLS.get(key := (Circuit, id(given)))
        if known and _contents(program_of(known)) == _contents(given):
            return known
        circuit = converted(given.copy())
    elif is_path(given) and not (str(given).rstrip().endswith(";") or "\n" in str(given)):
        require_module("qiskit")
        if known := CALLS.get(key := (Circuit, text := read_text(given))):
            return known
        circuit = _parse(text, str(given))
    else:
        raise ArgumentTypeError(
            f"{given!r:.40} is neither a QuantumCircuit nor a file's name; pass OpenQASM text, such"
            " as Cirq, PennyLane and pytket export, as parse_circuit(text)"
        )
    size_bytes = BYTES_PER_STEP * len(wiring_of(circuit).gates)
    CALLS.put(key, circuit, min(size_bytes, int(CALLS.max_bytes) // 4))
    return circuit


def _contents(program: Any) -> tuple[Any, ...]:
    """Give what to compare. Qiskit's own `==` is slow, and lets numbers differ a little."""
    data = list(program.data)
    details = [_details(x.operation) for x in data if not x.is_standard_gate()]
    labels = [x.label for x in data]
    return program.qubits, program.clbits, program.global_phase, labels, details, data


def _details(operation: Any) -> list[Any]:
    found = []
    for value in getattr(operation, "params", ()):
        if hasattr(value, "global_phase"):  # the body of a block
            value = _contents(value)
        found.append(value.tobytes() if hasattr(value, "tobytes") else value)
    return found


@collector_paused()
def _parse(text: str, name: str) -> Circuit:
    require_module("qiskit")
    code = _COMMENT.sub(lambda found: " " + "\n" * found[0].count("\n"), text)
    if _QSIM.match(code):
        return parse_qsim(text, name)
    if _VERSION_3.match(code) or ("OPENQASM" not in code and _WORDS_OF_3.search(code)):
        require_module("qiskit_qasm3_import")
        return parse_qasm3(text, code, name)
    return parse_qasm(text, name)
