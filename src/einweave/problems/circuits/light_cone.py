"""Finds the gates that can change an observable's expectation value.

Carry the observable back through the circuit. A gate that commutes with it at that point cancels
against its own inverse. That is certain if, on every qubit that they share, both are diagonal.
"""

from collections.abc import Iterable, Sequence

from einweave.problems.circuits.circuit import Gate
from einweave.problems.circuits.zeros import Tie, ties


def light_cone(gates: Sequence[Gate], observable: Iterable[Gate]) -> list[Gate]:
    """The gates that remain. The observable is a product of gates on distinct qubits."""
    reached = {qubit: x for gate in observable for qubit, x in _is_diagonal(gate).items()}
    cone = []
    for gate in reversed(gates):
        if reached.keys().isdisjoint(gate.qubits):
            continue
        is_diagonal = _is_diagonal(gate)
        if not all(reached[q] and is_diagonal[q] for q in gate.qubits if q in reached):
            cone.append(gate)
            reached |= {q: reached.get(q, True) and is_diagonal[q] for q in gate.qubits}
    return cone[::-1]


def _is_diagonal(gate: Gate) -> dict[int, bool]:
    """For each of a gate's qubits, whether it goes out in the basis state in which it came."""
    found, width = ties(gate.tensor), len(gate.qubits)
    return {qubit: Tie(i, width + i, 0) in found for i, qubit in enumerate(gate.qubits)}
