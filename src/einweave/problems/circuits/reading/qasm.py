"""Reads OpenQASM 2 with Qiskit's parser."""

import re
from collections.abc import Iterator
from typing import Any

from einweave.errors import FileError
from einweave.problems.circuits.circuit import Circuit
from einweave.problems.circuits.reading.dialects import standard_qasm
from einweave.problems.circuits.reading.operations import converted
from einweave.problems.circuits.reading.prescan import Prescan

MAX_MESSAGE_LENGTH = 200  # The parser quotes names, which may be of any length.

_POSITION = re.compile(r"<input>:([0-9]+),[0-9]+: (.*)", re.DOTALL)


def parse_qasm(text: str, name: str) -> Circuit:
    from qiskit import qasm2

    text = standard_qasm(text)
    prescan = Prescan.of(text, name, {"U", *(gate.name for gate in _library() if gate.num_params)})
    # Qiskit would put its own gate in the place of one that the file defines. If that is opaque, it
    # would also miscount, and take each gate that is defined later for the one before.
    taken = prescan.definitions.keys() | prescan.registers.keys()
    library = [gate for gate in _library() if gate.name not in taken]
    try:
        program = qasm2.loads(
            text,
            include_path=(),
            custom_instructions=library,
            custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL,
        )
    except qasm2.QASM2ParseError as error:
        raise _located(error.message, prescan) from None
    if not program.num_qubits:
        raise FileError(f"{name} has no qubits; expected OpenQASM with a line like 'qreg q[5];'")

    def located(position: int, problem: str) -> FileError:
        earlier = sum(x.name != "barrier" for x in program.data[:position])
        return prescan.error(prescan.origins[earlier], problem[:MAX_MESSAGE_LENGTH])

    return converted(program, is_qasm=True, located=located)


def _library() -> Iterator[Any]:
    """Yield the gates that Qiskit's exporter takes for granted: qelib1.inc, and its additions."""
    from qiskit import qasm2
    from qiskit.circuit.library import GlobalPhaseGate, IGate

    # PennyLane's, whose sign is the opposite of Qiskit's.
    yield qasm2.CustomInstruction("gphase", 1, 0, lambda x: GlobalPhaseGate(-x), builtin=True)
    for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS:
        if gate.name == "u0":  # It idles, for a time that need not be whole.
            gate = qasm2.CustomInstruction("u0", 1, 1, lambda _: IGate(), builtin=True)
        yield gate


def _located(message: str, prescan: Prescan) -> FileError:
    found = _POSITION.fullmatch(message)
    quoted = (found[2] if found else message)[:MAX_MESSAGE_LENGTH]
    problem = quoted.encode("unicode_escape").decode()
    if "is not defined" in problem:
        problem += '; declare it above, or for a standard gate include "qelib1.inc"'
    if not found:
        return FileError(f"{prescan.name}: {problem}")
    return prescan.error(min(int(found[1]), len(prescan.lines)), problem)
