"""Takes a circuit in any of its forms, and finds the one that einweave made of it before."""

import contextlib
import importlib
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from einweave._support.collector import collector_paused
from einweave._support.files import FilePath, read_text
from einweave.errors import ArgumentError, ArgumentTypeError, EinweaveError, reason_for
from einweave.planner.executable import BYTES_PER_STEP
from einweave.problems.circuits.circuit import Circuit, program_of, remembered_by, wiring_of
from einweave.problems.circuits.reading.library import UnusableOperationError, definition_of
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

# Qiskit compares other operations by their definitions, which for these are slow to make.
_MADE_OF_PARAMETERS = "UnitaryGate", "Initialize"
MAX_CACHE_SHARE = 1 / 4  # that a circuit counts for, so that a large one leaves room for its calls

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
    if isinstance(given, getattr(sys.modules.get("qiskit"), "QuantumCircuit", ())):
        program: Any = given
        if not program.num_qubits:
            raise ArgumentError("the circuit has no qubits")
        return _kept(id(program), _contents(program), lambda: converted(program.copy()))
    if not is_path(given) or str(given).rstrip().endswith(";") or "\n" in str(given):
        raise ArgumentTypeError(
            f"{given!r:.40} is neither a QuantumCircuit nor a file's name; pass OpenQASM text, such"
            " as Cirq, PennyLane and pytket export, as parse_circuit(text)"
        )
    text = read_text(given)
    return _kept(str(given), text, lambda: _parse(text, str(given)))


def _kept(key: object, contents: object, make: Callable[[], Circuit]) -> Circuit:
    """Make a circuit, unless that was done for the same source and it has not changed since."""
    known: tuple[object, Circuit] | None = CALLS.get((Circuit, key))
    if not known or known[0] != contents:
        known = contents, make()
        size_bytes = BYTES_PER_STEP * len(wiring_of(known[1]).gates)
        CALLS.put((Circuit, key), known, min(size_bytes, int(CALLS.max_bytes * MAX_CACHE_SHARE)))
    return known[1]


def _contents(program: Any) -> list[Any]:
    """List what to compare. Qiskit's own `==` is slow, and lets numbers differ a little."""
    found = [[*program.qubits], [*program.clbits], program.global_phase]
    for instruction in program.data:
        found.append(instruction.label)
        if instruction.is_standard_gate():
            found.append(instruction)
            continue
        operation = instruction.operation
        found += instruction.name, instruction.qubits, instruction.clbits
        found += [_exactly(value) for value in getattr(operation, "params", ())]
        kind = getattr(operation, "base_class", type(operation))
        if kind.__name__ in ("Gate", "Instruction") or not kind.__module__.startswith("qiskit"):
            # The user's own may have changed in place, or differ in what `==` does not look at.
            with contextlib.suppress(UnusableOperationError):
                found.append(_exactly(definition_of(operation)))
        elif kind.__name__ in _MADE_OF_PARAMETERS:
            continue
        found.append(operation)
    return found


def _exactly(value: Any) -> Any:
    if hasattr(value, "global_phase"):  # the body of a block
        return _contents(value)
    return value.tobytes() if isinstance(value, np.ndarray) else value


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
