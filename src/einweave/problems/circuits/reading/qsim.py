"""Reads qsim's format: the number of qubits, and then "time gate qubits angles" on each line."""

import cmath
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from einweave.errors import FileError
from einweave.problems.circuits.circuit import Circuit
from einweave.problems.circuits.reading.library import with_exact_zeros
from einweave.problems.circuits.reading.operations import converted
from einweave.problems.circuits.reading.prescan import MAX_BITS, MAX_CONTROLS, MAX_GATES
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
    kinds, bits = _kinds(), itertools.count()
    instructions = [x for line in lines for x in _instructions(file, line, count, kinds, bits)]
    if (measured := next(bits)) > MAX_BITS:
        raise FileError(f"{name} measures {measured:,} bits, and the limit is {MAX_BITS:,}")
    program = QuantumCircuit(count, measured)
    for instruction in instructions:
        program.append(*instruction)
    return converted(program)


def _instructions(
    file: TextFile, line: Line, count: int, kinds: dict[str, _Kind], bits: Iterator[int]
) -> list[tuple[Any, list[int], list[int]]]:
    """Give a line's operations, each with its qubits and its bits."""
    from qiskit.circuit import Measure

    words, controls = words_of(line), list[str]()
    if len(words) < 2 or not (words[0].isascii() and words[0].isdigit()):
        raise file.error(line, "expected a time, a gate, its qubits and its angles")
    _, gate, *words = words
    if gate == "m":
        return [(Measure(), [qubit], [next(bits)]) for qubit in _qubits(file, line, words, count)]
    if gate == "c":
        split = next((i for i, word in enumerate(words) if word[0].isalpha()), 0)
        controls, (gate, *words) = words[:split], words[split:] or [""]
    if gate not in kinds:
        raise file.error(line, f"there is no gate {gate[:20]!r}; use one of {', '.join(kinds)}")
    width, angles, make = kinds[gate]
    numbers: list[Any] = [as_number(word) for word in words[width:]]
    if len(words) != width + angles or None in numbers:
        raise file.error(line, f"{gate!r} takes {width} qubit(s), and then {angles} angle(s)")
    if len(controls) > MAX_CONTROLS or any(abs(x) > sys.float_info.max for x in numbers):
        raise file.error(line, f"expected finite angles, and at most {MAX_CONTROLS} controls")
    operation = make(*map(float, numbers))
    operation = operation.control(len(controls), annotated=False) if controls else operation
    return [(operation, _qubits(file, line, [*controls, *words[:width]], count), [])]


def _qubits(file: TextFile, line: Line, words: list[str], count: int) -> list[int]:
    qubits = [x for x in map(as_number, words) if isinstance(x, int) and 0 <= x < count]
    if len(set(qubits)) < len(words):
        raise file.error(line, f"expected distinct qubits from 0 to {count - 1}")
    if words and words_of(line)[-1] == words[-1]:
        file.check_not_cut(line, words[-1], count - 1)
    return qubits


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
    matrix = np.diag([1, math.cos(theta), math.cos(theta), cmath.exp(-1j * phi)])
    matrix[1, 2] = matrix[2, 1] = -1j * math.sin(theta)
    return with_exact_zeros(matrix, theta)
