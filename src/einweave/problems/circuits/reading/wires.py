"""Writes operations on qubits and classical bits as gates on wires."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from einweave.problems.circuits.circuit import Bit
from einweave.problems.circuits.gates import Gate, Wires
from einweave.problems.circuits.replay import Entries, recorded
from einweave.semiring import Array

_RESET = np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]], complex)
_PROJECTORS = np.array([[[1, 0], [0, 0]], [[0, 0], [0, 1]]], complex)


class WireBuilder:
    """Collects gates. Matrices are in Qiskit's order, with the first qubit least significant."""

    def __init__(self, qubits: int, bits: int) -> None:
        self.gates: list[Gate] = []
        self.qubits = list(range(qubits))  # each one's wire
        self.bits: list[Bit] = [False] * bits
        self.condition: Bit = True  # on which the operations now depend
        self.not_unitary = ""
        self._unused = itertools.count(qubits)
        self._touched: set[int] = set()

    def wires(self, qubits: Sequence[int]) -> Wires:
        return tuple([self.qubits[qubit] for qubit in reversed(qubits)])

    def unitary(self, qubits: Sequence[int], matrix: Array) -> None:
        wires, matrix = self._conditioned(qubits, matrix[None])
        self._add(Gate(wires, Entries(matrix[0])))

    def rotation(self, qubits: Sequence[int], parts: Array, angle: Entries) -> None:
        """Add the sum of three matrices, times 1 and an angle's cosine and sine."""
        wires, parts = self._conditioned(qubits, parts)
        weights, rows = angle.viewed(lambda x: x[None]), parts.reshape(len(parts), -1)
        values = (weights.values @ rows).reshape(parts.shape[1:])
        self._add(Gate(wires, recorded(values, weights, Entries(rows))))

    def channel(self, qubits: Sequence[int], kraus: Array, cause: str) -> Wires:
        """Add a stack of Kraus operators, and give the wires that number the one that acts."""
        wires, kraus = self._conditioned(qubits, kraus)
        made = tuple(itertools.islice(self._unused, (len(kraus) - 1).bit_length()))
        matrix = np.zeros((1 << len(made), *kraus.shape[1:]), complex)
        matrix[: len(kraus)] = kraus
        self._add(Gate((*made, *wires), Entries(matrix.reshape(-1, kraus.shape[-1])), wires))
        self.not_unitary = self.not_unitary or cause * bool(made)
        return made

    def reset(self, qubit: int) -> None:
        if self.qubits[qubit] not in self._touched:
            return
        if self.condition is True:
            self.qubits[qubit] = next(self._unused)
            self.not_unitary = self.not_unitary or "a reset"
        else:
            self.channel([qubit], _RESET, "a reset")

    def prepare(self, qubits: Sequence[int], state: Array) -> None:
        """Put qubits that have just been reset into a state, whatever the condition."""
        self._add(Gate(self.wires(qubits), Entries(state[:, None]), ()))

    def measure(self, qubit: int, bit: int, confusion: Array | None, is_final: bool) -> None:
        """Measure a qubit. `confusion[i, j]` is the chance that state i is recorded as j."""
        if is_final and confusion is None:
            self.bits[bit] = self.qubits[qubit]
            return
        kraus = _PROJECTORS
        if confusion is not None:
            kraus = (np.sqrt(confusion).T[:, :, None, None] * _PROJECTORS).reshape(4, 2, 2)
        result, *_ = self.channel([qubit], kraus, "a mid-circuit measurement")
        given = self.condition, result, self.bits[bit]
        self.bits[bit] = self.logic(lambda is_due, new, old: new if is_due else old, *given)

    def logic(self, function: Callable[..., object], *bits: Bit) -> Bit:
        """Compute a function of a few bits, on a new wire unless it is plain without one."""
        wires = tuple(dict.fromkeys(bit for bit in bits if not isinstance(bit, bool)))
        table = []
        for row in itertools.product((False, True), repeat=len(wires)):
            given = (x if isinstance(x, bool) else row[wires.index(x)] for x in bits)
            table.append(bool(function(*given)))
        if len(set(table)) == 1:
            return table[0]
        for wire, column in zip(wires, np.indices((2,) * len(wires)), strict=True):
            if table == column.ravel().tolist():
                return wire
        matrix = np.concatenate([np.diag(np.logical_not(table)), np.diag(table)]).astype(complex)
        self._add(Gate((made := next(self._unused), *wires), Entries(matrix), wires))
        return made

    @contextlib.contextmanager
    def given(self, bit: Bit) -> Iterator[None]:
        """Make the operations within depend on a bit too."""
        outer, self.condition = self.condition, self.logic(operator.and_, self.condition, bit)
        yield
        self.condition = outer

    def _conditioned(self, qubits: Sequence[int], stack: Array) -> tuple[Wires, Array]:
        """Add the condition as a control. Where it fails, one matrix idles and the rest are 0."""
        if self.condition is True:
            return self.wires(qubits), stack
        size = stack.shape[-1]
        controlled = np.zeros((len(stack), 2 * size, 2 * size), complex)
        controlled[0, :size, :size], controlled[:, size:, size:] = np.eye(size), stack
        return (self.condition, *self.wires(qubits)), controlled

    def _add(self, gate: Gate) -> None:
        self.gates.append(gate)
        self._touched.update(gate.outputs)
