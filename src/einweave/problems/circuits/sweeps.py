"""Applies blocks of gates to a whole state, each by one call of `einsum`.

That needs no search, and no plan for the whole. A block's outputs become the state's slowest axes,
and neighbouring wires that it treats alike share an axis, so few kinds of call ever come.
"""

import itertools
import string
from collections.abc import Collection, Sequence
from typing import NamedTuple

from einweave.api.einsum import einsum
from einweave.problems.circuits.blocks import (
    Products,
    block_of,
    doubled,
    finishing,
    idle,
    in_groups,
    in_narrow_order,
    in_runs,
    live_counts,
    wires_of,
)
from einweave.problems.circuits.gates import Gate, Wires
from einweave.problems.circuits.replay import Entries
from einweave.semiring import Array

GATES_PER_BLOCK = 3  # about, of those on several wires
SURELY_PURE_WIRES = 12  # With so few, a density matrix would gain nothing.


class Application(NamedTuple):
    """A block as a step of a sweep. The labels are for `einsum`, and Z is that of its outputs."""

    matrix: Entries
    shape: tuple[int, ...]  # of the state before
    state: str
    inputs: str
    rest: str
    rest_shape: tuple[int, ...]
    wires: Wires  # of the state after, slowest first

    @staticmethod
    def of(gate: Gate, live: Wires, first: Wires = ()) -> "Application":
        """Apply a gate to a state on these wires, with some of its outputs first."""
        shape, inputs, rest = {}, "", ""
        runs = itertools.groupby(live, gate.inputs.__contains__)
        for label, (is_input, run) in zip(string.ascii_lowercase, runs, strict=False):
            shape[label] = 1 << len([*run])
            inputs, rest = (inputs + label, rest) if is_input else (inputs, rest + label)
        outputs = (*first, *(wire for wire in gate.outputs if wire not in first))
        width, present = len(outputs), [wire for wire in gate.inputs if wire in live]
        # The other inputs start here, in state 0.
        index = (..., *(slice(None) if wire in live else 0 for wire in gate.inputs))
        axes = [*map(gate.outputs.index, outputs)]
        axes += [width + present.index(wire) for wire in live if wire in present]
        extents = 1 << width, *map(shape.__getitem__, inputs)
        matrix = gate.tensor.viewed(lambda x: x[index].transpose(axes).reshape(extents))
        wires = (*outputs, *(wire for wire in live if wire not in present))
        rest_shape = tuple([shape[label] for label in rest])
        return Application(
            matrix, (*shape.values(),), "".join(shape), inputs, rest, rest_shape, wires
        )

    def forward(self, matrix: Array, state: Array) -> Array:
        equation = f"Z{self.inputs},{self.state}->Z{self.rest}"
        return einsum(equation, matrix, state.reshape(self.shape), order="C")

    def backward(self, matrix: Array, after: Array) -> Array:
        """Apply the matrix's transpose."""
        equation = f"Z{self.inputs},Z{self.rest}->{self.state}"
        return einsum(equation, matrix, after.reshape(-1, *self.rest_shape), order="C")

    def environment(self, before: Array, after: Array) -> Array:
        equation = f"{self.state},Z{self.rest}->Z{self.inputs}"
        operands = before.reshape(self.shape), after.reshape(-1, *self.rest_shape)
        return einsum(equation, *operands, order="C")


def applications(gates: Sequence[Gate], live: Wires = ()) -> list[Application]:
    steps = []
    for gate in gates:
        steps.append(Application.of(gate, live))
        live = steps[-1].wires
    return steps


def reordered(state: Array, wires: Wires, wanted: Sequence[int]) -> Array:
    """Put a state's wires in another order, and flatten it."""
    return state.reshape([2] * len(wires)).transpose([*map(wires.index, wanted)]).ravel()


class Sizing(NamedTuple):
    """The sizes of the states in a sweep, roughly, and whether they are density matrices."""

    sizes: list[int]
    is_mixed: bool

    @staticmethod
    def of_vector(gates: Sequence[Gate], observed: Collection[int]) -> "Sizing":
        blocks = 1 + sum(len(gate.outputs) > 1 for gate in gates) // GATES_PER_BLOCK
        return Sizing([1 << len(wires_of(gates).union(observed))] * blocks, False)

    @staticmethod
    def of(gates: Sequence[Gate], observed: Collection[int]) -> "Sizing":
        """Keep all the wires, or trace each out when it is done, whichever is less work."""
        pure = Sizing.of_vector(gates, observed)
        if pure.sizes[0] <= 1 << max(SURELY_PURE_WIRES, 2 * len(observed)):
            return pure
        runs = in_narrow_order(in_runs([*gates, *map(idle, observed)]))
        sizes = [4**count for count in live_counts(runs, finishing(runs, observed))]
        return Sizing(sizes, True) if sum(sizes) < sum(pure.sizes) else pure


class Sweep:
    """The steps that make a state vector, or a density matrix of the observed wires."""

    def __init__(
        self, gates: Sequence[Gate], observed: Collection[int], is_mixed: bool, known: Products
    ) -> None:
        untouched = sorted(set(observed) - wires_of(gates))
        runs = in_narrow_order(in_runs([*gates, *map(idle, untouched)]))
        if is_mixed:
            whole = (block_of([run], known) for run in runs)
            pairs = zip(whole, finishing(runs, observed), strict=True)
            runs = [[gate] for pair in pairs for gate in doubled(*pair)]
        self.is_mixed = is_mixed
        self.steps = applications([block_of(group, known) for group in in_groups(runs)])
        self.wires = self.steps[-1].wires if self.steps else ()
        self.tensors = [step.matrix for step in self.steps]

    def run(
        self, matrices: Sequence[Array], state: Array, kept: list[Array] | None = None
    ) -> Array:
        """Apply the steps to a state. Those before each step go into `kept`, if it is given."""
        for step, matrix in zip(self.steps, matrices, strict=True):
            if kept is not None:
                kept.append(state)
            state = step.forward(matrix, state)
        return state.ravel()

    def gradients(self, matrices: Sequence[Array], states: list[Array], seed: Array) -> list[Array]:
        """Differentiate `seed @ state` by each matrix, and empty `states`.

        A density matrix needs those that `run` kept. A state vector needs only the last, since a
        block's adjoint undoes it (Jones and Gacon, 2020), so its memory does not grow with depth.
        """
        found = []
        for step, matrix in zip(self.steps[::-1], matrices[::-1], strict=True):
            if not self.is_mixed:
                states.append(step.backward(matrix.conj(), states.pop()))
            found.append(step.environment(states.pop() if self.is_mixed else states[-1], seed))
            seed = step.backward(matrix, seed)
        states.clear()
        return found[::-1]
