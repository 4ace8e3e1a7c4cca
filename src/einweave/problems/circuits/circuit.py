"""A circuit as einweave keeps it: gates on wires, and all that it has planned for them.

Whatever is not unitary is made so on more wires. A channel makes wires that say which of its Kraus
operators acted, a measurement makes one for its result, a reset gives the qubit a new one, and a
condition is a control. So every circuit prepares a pure state, of which a question sees some wires.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from einweave._support.cache import BoundedCache
from einweave.problems.circuits.angles import Angles
from einweave.problems.circuits.gates import Gate, Wires
from einweave.problems.solver import PlanCache

MAX_QUESTIONS = 256
MAX_NETWORKS = 1 << 14  # A sum has one for each light cone, and all are run in turn.

Bit = int | bool  # a wire, or a value that is known


class Wiring(NamedTuple):
    gates: list[Gate]
    qubits: Wires  # on which each ends
    readout: list[Gate]  # the errors of the final measurements, which only samples have
    bits: tuple[Bit, ...]  # that a sample reports
    has_measured: bool  # Otherwise those are the qubits.
    angles: Angles
    not_unitary: str  # the first cause, if there is one


class Remembered:
    """What a circuit keeps between questions. It has their arrays too, so they take turns."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.questions = BoundedCache[Any](MAX_QUESTIONS)
        self.plans = PlanCache()
        self.plans.orders.max_entries = self.plans.plans.max_entries = MAX_NETWORKS


@dataclass(frozen=True, eq=False)
class Circuit:
    """Gates on a number of `qubits` that start in state 0. `read_circuit` makes one from a file.

    Its `parameters` are the names of those that are unbound, in order. It remembers the networks
    and plans of the questions that it is asked.

    >>> import einweave as ew
    >>> ew.problems.parse_circuit("qreg a[2]; qreg b[3];").qubits
    5
    """

    qubits: int  # how many; they are numbered in the order of their declaration
    parameters: tuple[str, ...] = field(repr=False)
    _wiring: Wiring = field(repr=False)
    _recipe: tuple[Callable[..., "Circuit"], tuple[Any, ...]] = field(repr=False)
    _remembered: Remembered = field(repr=False, default_factory=Remembered)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def wiring_of(circuit: Circuit) -> Wiring:
    """Give a circuit's gates. They are private, because the way they are fused may change."""
    return circuit._wiring


def program_of(circuit: Circuit) -> Any:
    """Give the Qiskit circuit that this one was made from."""
    return circuit._recipe[1][0]


def remembered_by(circuit: Circuit) -> Remembered:
    return circuit._remembered
