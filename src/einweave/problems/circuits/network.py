"""Writes gates as a network: a label for each piece of wire, and a vector at each closed end."""

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from einweave.problems.circuits.circuit import Gate
from einweave.semiring import Array

OPEN = "*"

_BASIS = dict(zip("01", np.eye(2, dtype=complex), strict=True))


class Operand(NamedTuple):
    labels: tuple[int, ...]
    tensor: Array


class CircuitNetwork(NamedTuple):
    operands: list[Operand]
    output: tuple[int, ...]


def circuit_network(gates: Iterable[Gate], ends: Mapping[int, str]) -> CircuitNetwork:
    """`ends` says whether each qubit ends in "0" or "1", or is left open."""
    unused = itertools.count()
    wires = {qubit: next(unused) for qubit in ends}
    operands = [Operand((label,), _BASIS["0"]) for label in wires.values()]
    for gate in gates:
        incoming = [wires[qubit] for qubit in gate.qubits]
        outgoing = [next(unused) for _ in gate.qubits]
        operands.append(Operand((*outgoing, *incoming), gate.tensor))
        wires.update(zip(gate.qubits, outgoing, strict=True))
    operands += [
        Operand((wires[qubit],), _BASIS[end]) for qubit, end in ends.items() if end != OPEN
    ]
    return CircuitNetwork(operands, tuple(wires[q] for q, end in ends.items() if end == OPEN))
