"""A circuit's network with the bits at the ends of its wires left to be given later.

A label whose bit is *given* is not summed, and joins nothing: each operand that has it is indexed
by that bit. The same goes for any label that the given ones imply, as at the inputs of a classical
gate. So the network is about as narrow as that of one string of bits, and serves them all.
"""

import functools
import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from einweave.problems.circuits.bits import as_numbers
from einweave.problems.circuits.blocks import wires_of
from einweave.problems.circuits.gates import Gate, Wires
from einweave.problems.circuits.network import (
    OPEN,
    CircuitNetwork,
    Labels,
    Operand,
    circuit_network,
    contracted,
    simplify,
)
from einweave.problems.circuits.replay import input_entries
from einweave.semiring import Array

MAX_IMPLYING_RANK = 10


class _Implied(NamedTuple):
    """A label's bit as a function of others."""

    label: int
    sources: Labels
    table: Array


class GivenNetwork:
    """The network for strings of bits on the `given` wires, with the `opened` ones left open.

    Bits that are the same in every string are inputs of the replay, from `first_input` on. The
    others stay as labels, and come first on their operands. With `is_relative`, operands that only
    scale each string's amplitudes are left out.
    """

    def __init__(
        self,
        gates: Sequence[Gate],
        given: Wires,
        varying: Collection[int],
        opened: Wires,
        first_input: int,
        is_relative: bool = False,
    ) -> None:
        ends = dict.fromkeys([*given, *opened], OPEN)
        assert wires_of(gates) <= ends.keys()
        operands, labels = simplify(circuit_network(gates, ends), merges=False)
        self.output = labels[len(given) :]
        self._implied = [*_implications(operands, labels[: len(given)], self.output)]
        every = [*labels[: len(given)], *(each.label for each in self._implied)]
        self.columns = {label: column for column, label in enumerate(every)}
        changing = {x for x, wire in zip(labels, given, strict=False) if wire in varying}
        for label, sources, _ in self._implied:
            if not changing.isdisjoint(sources):
                changing.add(label)
        if is_relative:
            operands = _joined_to(operands, self.output, self.columns)
        generator = random.Random(1)
        selectors = {
            label: input_entries(first_input + column, generator.uniform(0.3, 1.2))
            for label, column in self.columns.items()
            if label not in changing
        }
        for position, operand in enumerate(operands):
            for label in selectors.keys() & operand.labels:
                selector = Operand((label,), selectors[label].viewed(lambda x: x[1:]))
                kept = tuple(x for x in operands[position].labels if x != label)
                operands[position] = contracted([operands[position], selector], kept)
        held = sorted(changing.intersection(x for operand in operands for x in operand.labels))
        operands, _ = simplify(CircuitNetwork(operands, (*self.output, *held)))
        self.varying = frozenset(held)
        self.operands = [*map(self._with_given_first, operands)]

    def completed(self, bits: Array) -> Array:
        """Add a column for each implied label to some rows of bits."""
        every = np.empty((len(bits), len(self.columns)), np.uint8, order="F")
        every[:, : bits.shape[1]] = bits
        for label, sources, table in self._implied:
            every[:, self.columns[label]] = table[self.codes(every, sources)]
        return every

    def codes(self, bits: Array, labels: Sequence[int]) -> Array:
        """Read some labels' bits in each row as a number, the first the most significant."""
        return as_numbers(bits[:, [self.columns[label] for label in labels]])

    def _with_given_first(self, operand: Operand) -> Operand:
        labels = sorted(operand.labels, key=lambda label: label not in self.varying)
        axes = [*map(operand.labels.index, labels)]
        return Operand(tuple(labels), operand.tensor.viewed(lambda x: x.transpose(axes)))


def bit_inputs(bits: Array) -> Array:
    """Give the replay's inputs for one row of bits."""
    return np.stack([np.ones(len(bits)), 1.0 - bits, bits], axis=1)


def _holders(operands: Sequence[Operand]) -> dict[int, list[int]]:
    holders = defaultdict(list)
    for position, operand in enumerate(operands):
        for label in operand.labels:
            holders[label].append(position)
    return holders


def _implications(operands: Sequence[Operand], given: Labels, opened: Labels) -> Iterator[_Implied]:
    holders, queue, known = _holders(operands), list(given), set(given)
    for newest in queue:  # It grows.
        for labels, tensor in map(operands.__getitem__, holders[newest]):
            if len(labels) > MAX_IMPLYING_RANK or known.issuperset(labels):
                continue
            axes = tuple([axis for axis, label in enumerate(labels) if label in known])
            for axis, table in _tables(len(labels), (tensor.values != 0).tobytes(), axes):
                if labels[axis] not in opened:
                    yield _Implied(labels[axis], tuple([labels[x] for x in axes]), table)
                    known.add(labels[axis])
                    queue.append(labels[axis])


@functools.lru_cache(maxsize=1024)
def _tables(rank: int, is_nonzero: bytes, known: tuple[int, ...]) -> list[tuple[int, Array]]:
    """Find the axes at which, given some others, only one index can have elements."""
    pattern, found = np.frombuffer(is_nonzero, bool).reshape((2,) * rank), []
    for axis in set(range(rank)).difference(known):
        moved = np.moveaxis(pattern, (*known, axis), range(len(known) + 1))
        is_possible: Array = moved.reshape(1 << len(known), 2, -1).any(axis=2)
        if not is_possible.all(axis=1).any():
            found.append((axis, is_possible[:, 1]))
    return found


def _joined_to(operands: Sequence[Operand], labels: Labels, cut: Collection[int]) -> list[Operand]:
    """Keep the operands that some labels lead to, by way of any but those that are cut."""
    holders, queue, reached = _holders(operands), list(labels), set[int]()
    for label in queue:  # It grows.
        for position in holders.pop(label, ()):
            if position not in reached:
                reached.add(position)
                queue += [x for x in operands[position].labels if x not in cut]
    return [operands[position] for position in sorted(reached)]
