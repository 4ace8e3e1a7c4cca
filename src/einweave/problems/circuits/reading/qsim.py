"""Reads qsim's format: the number of qubits, and then "time gate qubits angles" on each line."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from einweave.problems.circuits.circuit import Circuit
from einweave.problems.circuits.reading.operations import converted
from einweave.problems.circuits.reading.prescan import MAX_BITS, MAX_GATES
from einweave.problems.text import Line, TextFile, as_number, words_of
from einweave.semiring import Array

_ROOT_Y = (1 + 1j) / 2 * np.array([[1, -1], [1, 1]])
_ROOT_W = np.array([[(1 + 1j) / 2, -1j * math.sqrt(0.5)], [math.sqrt(0.5), (1 + 1j) / 2]])

_Kind = tuple[int, int, Callable[..., Any]]  # a gate's qubits, its angles, and what makes it


def parse_qsim(text: str, name: str) -> Circuit:
    from qiskit import QuantumCircuit

    file = TextFile.of(name, text)
    head, *lines = file.lines
    count = as_number(head.text.strip())
    if not isinstance(count, int) or not 0 < count <= MAX_BITS:
        raise file.error(head, f"expected the number of qubits, from 1 to {MAX_BITS:,}")
    if len(lines) > MAX_GATES:
        raise file.error(lines[MAX_GATES], f"the limit is {MAX_GATES:,} gates")
    program, kinds = QuantumCircuit(count), _kinds()
    for line in lines:
        time, gate, *words = *words_of(line), *[""] * (len(words_of(line)) < 2)
        if not (time.isascii() and time.isdigit()):
            raise file.error(line, "expected a time, a gate, its qubits and its angles")
        if gate == "m":
            _measure(program, _qubits(file, line, words, count))
            continue
        controls = []
        if gate == "c":
            split = next((i for i, word in enumerate(words) if word[0].isalpha()), 0)
            controls, (gate, *words) = words[:split], words[split:] or [""]
        if gate not in kinds:
            raise file.error(line, f"there is no gate {gate[:20]!r}; use one of {', '.join(kinds)}")
        width, angles, make = kinds[gate]
        numbers = [as_number(word) for word in words[width:]]
        if len(words) != width + angles or None in numbers:
            raise file.error(line, f"{gate!r} takes {width} qubit(s), and then {angles} angle(s)")
        qubits = _qubits(file, line, [*controls, *words[:width]], count)
        try:
            operation = make(*(float(x or 0) for x in numbers))
        except OverflowError:
            raise file.error(line, "an angle is too large") from None
        program.append(operation.control(len(controls)) if controls else operation, qubits)
    return converted(program)


def _qubits(file: TextFile, line: Line, words: list[str], count: int) -> list[int]:
    qubits = [x for x in map(as_number, words) if isinstance(x, int) and 0 <= x < count]
    if len(set(qubits)) < len(words):
        raise file.error(line, f"expected distinct qubits from 0 to {count - 1}")
    if words and words_of(line)[-1] == words[-1]:
        file.check_not_cut(line, words[-1], count - 1)
    return qubits


def _measure(program: Any, qubits: list[int]) -> None:
    from qiskit.circuit import Clbit

    program.add_bits(bits := [Clbit() for _ in qubits])
    for qubit, bit in zip(qubits, bits, strict=True):
        program.measure(qubit, bit)


def _kinds() -> dict[str, _Kind]:
    from qiskit.circuit import library

    def unitary(matrix: Array) -> Any:
        return library.UnitaryGate(matrix, check_input=False)

    standard = library.get_standard_gate_name_mapping()
    names = {name: name for name in ("h", "t", "s", "x", "y", "z", "rx", "ry", "rz", "cz", "cx")}
    names |= {"x_1_2": "sx", "cnot": "cx", "sw": "swap", "is": "iswap", "id1": "id"}
    gates = {name: standard[theirs] for name, theirs in (names | {"p": "global_phase"}).items()}
    return {name: (x.num_qubits, len(x.params), x.base_class) for name, x in gates.items()} | {
        "y_1_2": (1, 0, lambda: unitary(_ROOT_Y)),
        "hz_1_2": (1, 0, lambda: unitary(_ROOT_W)),
        "rxy": (1, 2, lambda axis, angle: library.RGate(angle, axis)),
        "id2": (2, 0, lambda: unitary(np.eye(4))),
        "cp": (2, 1, lambda angle: library.CPhaseGate(-angle)),
        "fs": (2, 2, lambda theta, phi: unitary(_fsim(theta, phi))),
    }


def _fsim(theta: float, phi: float) -> Array:
    stay, swap = (x * (abs(x) > math.ulp(theta)) for x in (math.cos(theta), math.sin(theta)))
    matrix = np.diag([1, stay, stay, cmath.exp(-1j * phi)])
    matrix[1, 2] = matrix[2, 1] = -1j * swap
    return matrix
