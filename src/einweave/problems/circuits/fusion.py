"""Multiplies neighbouring gates together where the product is plainer than its parts.

Files spell out diagonal gates and swaps: `cx; rz; cx` is diagonal, and three `cx` are a swap. As
one matrix, these need no new labels, and a light cone can see what they commute with.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from einweave.problems.circuits.circuit import Gate
from einweave.problems.circuits.zeros import ROUNDING, without_noise


def fuse(gates: Iterable[Gate]) -> tuple[Gate, ...]:
    """The same operator in fewer gates."""
    kept: dict[int, Gate] = {}
    wires: defaultdict[int, list[int]] = defaultdict(list)  # the positions of each qubit's gates
    for position, gate in enumerate(gates):
        if stretch := _stretch_before(gate, kept, wires):
            fused = product([*(kept[i] for i in stretch), gate], gate.qubits)
            if len(gate.qubits) == 1 or is_plain(fused):
                gate = fused
                for earlier in stretch:
                    for qubit in kept.pop(earlier).qubits:
                        wires[qubit].pop()
        if not _is_identity(gate):
            kept[position] = gate
            for qubit in gate.qubits:
                wires[qubit].append(position)
    return tuple(kept.values())


def product(gates: Iterable[Gate], qubits: tuple[int, ...]) -> Gate:
    """One gate on `qubits` that does what these do in turn."""
    size = 2 ** len(qubits)
    total = np.eye(size, dtype=complex).reshape(*(2 for _ in qubits), size)
    for gate in gates:
        axes = [qubits.index(qubit) for qubit in gate.qubits]
        axes += [axis for axis in range(total.ndim) if axis not in axes]
        rows = total.transpose(axes).reshape(len(gate.matrix), -1)
        rows = without_noise(gate.matrix @ rows, abs(gate.matrix) @ abs(rows))
        total = rows.reshape(total.shape).transpose([*map(axes.index, range(total.ndim))])
    return Gate(qubits, total.reshape(size, size))


def is_plain(gate: Gate) -> bool:
    """Whether a gate is diagonal, or on at most two qubits only moves basis states."""
    pattern = gate.matrix if len(gate.qubits) <= 2 else gate.matrix.diagonal()
    return bool(np.count_nonzero(gate.matrix) == np.count_nonzero(pattern) == len(gate.matrix))


def _is_identity(gate: Gate) -> bool:
    return is_plain(gate) and bool(abs(gate.matrix.diagonal() - 1).max() <= ROUNDING)


def _stretch_before(
    gate: Gate, kept: Mapping[int, Gate], wires: Mapping[int, list[int]]
) -> list[int]:
    """The last gate on the same qubits and those since, unless any of them involves others."""
    if len(gate.qubits) == 1:
        return [i for i in wires[gate.qubits[0]][-1:] if kept[i].qubits == gate.qubits]
    joint, single = set(), []
    for qubit in gate.qubits:
        recent = wires[qubit][-2:]  # Gates on one qubit are fused, so never follow each other.
        if recent and kept[recent[-1]].qubits == (qubit,):
            single.append(recent.pop())
        if not recent or set(kept[recent[-1]].qubits) != set(gate.qubits):
            return []
        joint.add(recent[-1])
    return [*joint, *single]
