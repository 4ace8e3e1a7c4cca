"""A circuit as a list of matrices on wires, and the two ways to shorten it: fusion and light cones.

Both read a gate's structure from where its zeros lie, so products keep their zeros exact.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from einweave.problems.circuits.replay import Entries, recorded
from einweave.semiring import Array

# The relative error that a dozen products of gates may gather.
ROUNDING = 16 * np.finfo(np.float64).eps

Wires = tuple[int, ...]
Reach = dict[int, bool]  # an operator's wires, and whether it is diagonal on each


class Gate:
    """A matrix from its `inputs` to its `outputs`, whose first wires are the most significant bits.

    A wire starts in state 0, unless a gate *makes* it: has it as an output, and not as an input.
    """

    __slots__ = ("_reach", "inputs", "matrix", "outputs")

    def __init__(self, outputs: Wires, matrix: Entries, inputs: Wires | None = None) -> None:
        self.outputs, self.matrix = outputs, matrix
        self.inputs = outputs if inputs is None else inputs
        self._reach: Reach | None = None

    @property
    def is_square(self) -> bool:
        return self.inputs == self.outputs

    @property
    def tensor(self) -> Entries:
        """The matrix with an axis for each output, and then one for each input."""
        shape = (2,) * (len(self.outputs) + len(self.inputs))
        return self.matrix.viewed(lambda x: x.reshape(shape))

    @property
    def reach(self) -> Reach:
        """Say for each output whether the gate leaves its basis state unchanged."""
        if self._reach is None:
            width, axes = len(self.outputs), {x: i for i, x in enumerate(self.inputs)}
            found = ties(self.tensor.values) if axes else ()
            self._reach = {
                wire: wire in axes and (i, width + axes[wire], 0) in found
                for i, wire in enumerate(self.outputs)
            }
        return self._reach

    def adjoint(self) -> "Gate":
        return Gate(self.inputs, self.matrix.conj().viewed(np.transpose), self.outputs)


class Tie(NamedTuple):
    """A constraint from a tensor's zeros: `bits[axis] == bits[other] ^ flip`, or just `flip`."""

    axis: int
    other: int | None
    flip: int


def without_noise(sums: Array, magnitudes: Array) -> Array:
    """Clear the sums whose terms cancelled, given the sums of the terms' absolute values.

    An element that is small because its terms are is kept, however small.
    """
    return np.where(abs(sums) > ROUNDING * magnitudes, sums, 0)


def ties(tensor: Array) -> tuple[Tie, ...]:
    """Find the ties of a tensor whose extents are all 2. One that is all zero has none."""
    return _ties(tensor.ndim, (tensor != 0).tobytes())


@functools.lru_cache(maxsize=4096)
def _ties(rank: int, is_nonzero: bytes) -> tuple[Tie, ...]:
    if 0 not in is_nonzero or 1 not in is_nonzero:
        return ()
    bits = np.argwhere(np.frombuffer(is_nonzero, bool).reshape((2,) * rank)).T
    columns = ((axis, None, bits[axis]) for axis in range(rank))
    sums = ((i, j, bits[i] ^ bits[j]) for i, j in itertools.combinations(range(rank), 2))
    every = itertools.chain(columns, sums)
    return tuple(Tie(i, j, int(x[0])) for i, j, x in every if (x == x[0]).all())


def product(gates: Sequence[Gate], wires: Wires | None = None) -> Gate:
    """Multiply gates, in the order in which they act. Unitary ones may be given their `wires`."""
    inputs = starting_wires(gates) if wires is None else wires
    rows, size = list(inputs), 1 << len(inputs)
    total = _identity(len(inputs))
    if gates and gates[0].inputs == inputs:
        rows, total, gates = [*gates[0].outputs], gates[0].matrix, gates[1:]
    for gate in gates:
        rest = [wire for wire in rows if wire not in gate.inputs]
        right = _rearranged(total, rows, [*gate.inputs, *rest], 1 << len(gate.inputs))
        a, b = gate.matrix.values, right.values
        total = recorded(without_noise(a @ b, abs(a) @ abs(b)), gate.matrix, right)
        rows = [*gate.outputs, *rest]
    outputs = tuple(rows) if wires is None else wires
    return Gate(outputs, _rearranged(total, rows, list(outputs), total.values.size // size), inputs)


def starting_wires(gates: Iterable[Gate]) -> Wires:
    """List the wires that some gates take in, and do not make."""
    is_input: dict[int, bool] = {}
    for gate in gates:
        for wire in gate.inputs:
            is_input.setdefault(wire, True)
        for wire in gate.outputs:
            is_input.setdefault(wire, False)
    return tuple(itertools.compress(is_input, is_input.values()))


@functools.cache
def _identity(width: int) -> Entries:
    return Entries(np.eye(1 << width, dtype=complex))


def _rearranged(matrix: Entries, rows: list[int], wanted: list[int], height: int) -> Entries:
    """Put the wires of a matrix's rows in another order, and give it this many rows."""
    if rows == wanted and len(matrix.values) == height:
        return matrix
    shape, axes = (*[2] * len(rows), -1), (*map(rows.index, wanted), len(rows))
    return matrix.viewed(lambda x: x.reshape(shape).transpose(axes).reshape(height, -1))


def fuse(gates: Iterable[Gate]) -> list[Gate]:
    """Multiply neighbouring gates together, where the product is simpler than its parts.

    Files spell out diagonal gates and swaps: `cx; rz; cx` is diagonal, and three `cx` are a swap.
    As one matrix, these need no new labels, and a light cone can see what they commute with.
    """
    kept: dict[int, Gate] = {}
    wires: defaultdict[int, list[int]] = defaultdict(list)  # the positions of each wire's gates
    for position, gate in enumerate(gates):
        if gate.is_square and (earlier_gates := _fusable_before(gate, kept, wires)):
            fused = product([*(kept[i] for i in earlier_gates), gate], gate.outputs)
            if len(gate.outputs) == 1 or is_simple(fused):
                gate = fused
                for earlier in earlier_gates:
                    for wire in kept.pop(earlier).outputs:
                        wires[wire].pop()
        if not _is_identity(gate):
            kept[position] = gate
            for wire in gate.outputs:
                wires[wire].append(position)
    return list(kept.values())


def is_simple(gate: Gate) -> bool:
    """Say whether a gate is diagonal, or permutes the basis states of at most two qubits."""
    matrix = gate.matrix.values
    pattern = matrix if len(gate.outputs) <= 2 else matrix.diagonal()
    return bool(np.count_nonzero(matrix) == len(matrix) == np.count_nonzero(pattern))


def _is_identity(gate: Gate) -> bool:
    matrix = gate.matrix.values
    if not gate.is_square or abs(matrix[-1, -1] - 1) > ROUNDING:
        return False
    return is_simple(gate) and bool(abs(matrix.diagonal() - 1).max() <= ROUNDING)


def _fusable_before(
    gate: Gate, kept: Mapping[int, Gate], wires: Mapping[int, list[int]]
) -> list[int]:
    """Find the last gate on the same wires and those since, unless any involves other wires."""
    if len(gate.outputs) == 1:
        last = wires[gate.outputs[0]][-1:]
        return [i for i in last if kept[i].outputs == kept[i].inputs == gate.outputs]
    joint, single, own = set(), [], set(gate.outputs)
    for wire in gate.outputs:
        recent = wires[wire][-2:]  # Gates on one wire are fused, so never follow each other.
        if recent and kept[recent[-1]].outputs == kept[recent[-1]].inputs == (wire,):
            single.append(recent.pop())
        if not recent or not kept[recent[-1]].is_square or set(kept[recent[-1]].outputs) != own:
            return []
        joint.add(recent[-1])
    return [*joint, *single]


def light_cone(gates: Sequence[Gate], observed: Reach) -> list[Gate]:
    """Keep the gates that can change the mean of an operator with this reach.

    Carry the operator back through the circuit. A gate that commutes with it there cancels
    against its own adjoint. That is certain if both are diagonal on every wire that they share.
    """
    reached, cone = dict(observed), []
    wires = reached.keys()
    for gate in reversed(gates):
        if wires.isdisjoint(gate.outputs):
            continue
        own = gate.reach
        if not all(reached[x] and own[x] for x in own if x in reached):
            cone.append(gate)
            for wire, is_diagonal in own.items():
                reached[wire] = is_diagonal and reached.get(wire, True)
    return cone[::-1]


def joint_reach(reaches: Iterable[Reach]) -> Reach:
    """Give the reach of a sum or a product of operators."""
    joint: Reach = {}
    for reach in reaches:
        for wire, is_diagonal in reach.items():
            joint[wire] = is_diagonal and joint.get(wire, True)
    return joint
