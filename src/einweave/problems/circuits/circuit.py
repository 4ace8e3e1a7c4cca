"""A circuit as a list of matrices."""

from dataclasses import dataclass, field
from typing import NamedTuple

from einweave.semiring import Array


class Gate(NamedTuple):
    qubits: tuple[int, ...]  # The first is the most significant bit of a row or a column.
    matrix: Array

    @property
    def tensor(self) -> Array:
        """The matrix with an axis for each qubit going out, then one for each coming in."""
        return self.matrix.reshape((2, 2) * len(self.qubits))

    def inverse(self) -> "Gate":
        return Gate(self.qubits, self.matrix.conj().T)


@dataclass(frozen=True, eq=False)
class Circuit:
    """Gates on qubits that start in state 0. Make one with `read_circuit` or `parse_circuit`."""

    qubits: int  # how many; they are numbered in the order of their declaration
    _gates: tuple[Gate, ...] = field(repr=False)


def gates_of(circuit: Circuit) -> tuple[Gate, ...]:
    """They are already fused, in a way that may change, so users are not offered them."""
    return circuit._gates
