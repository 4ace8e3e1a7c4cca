"""Writes gates as a network, and shrinks it by rules on its values, which the search never sees.

- Where an operand's zeros tie one label to another, or to a constant, the label is replaced
  throughout. So diagonal gates and controls share labels, swaps and flips vanish, and basis states
  pass through classical gates.
- Two operands merge if their product has no more labels than the larger. That may show new ties.

Neither rule can raise the treewidth. They are the diagonal, antidiagonal, column and rank
simplifications of Gray and Kourtis, "Hyper-optimized tensor network contraction" (2021).
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from einweave.problems.circuits.gates import Gate, ties, without_noise
from einweave.problems.circuits.replay import Entries, recorded
from einweave.semiring import Array

OPEN = "*"

_BASIS = dict(zip("01", map(Entries, np.eye(2, dtype=complex)), strict=True))
_ONE = Entries(np.ones((), complex))

MAX_PARTNERS = 8  # tried for each label, since a control's may sit on thousands of operands
MIN_ELEMENT = 2.0**-400  # that a merge may make. The product of two cannot underflow.

Labels = tuple[int, ...]


class Operand(NamedTuple):
    labels: Labels
    tensor: Entries


class CircuitNetwork(NamedTuple):
    operands: list[Operand]
    output: Labels


def circuit_network(gates: Sequence[Gate], ends: Mapping[int, str]) -> CircuitNetwork:
    """Give each piece of wire a label. `ends` has "0", "1" or `OPEN` for the end of each wire."""
    unused, made = itertools.count(), set[int]()
    for gate in gates:
        if not gate.is_square:
            made.update(wire for wire in gate.outputs if wire not in gate.inputs)
    wires = {wire: next(unused) for wire in ends if wire not in made}
    operands = [Operand((label,), _BASIS["0"]) for label in wires.values()]
    for gate in gates:
        incoming = [wires.pop(wire) for wire in gate.inputs]
        outgoing = [next(unused) for _ in gate.outputs]
        operands.append(Operand((*outgoing, *incoming), gate.tensor))
        wires.update(zip(gate.outputs, outgoing, strict=True))
    operands += [Operand((wires[x],), _BASIS[end]) for x, end in ends.items() if end != OPEN]
    return CircuitNetwork(operands, tuple(wires[x] for x, end in ends.items() if end == OPEN))


def simplify(network: CircuitNetwork, merges: bool = True) -> CircuitNetwork:
    """Apply the rules for as long as they apply. The value and the output stay the same."""
    operands = _Operands(network)
    # Ties go first, because a merge can bury one.
    while operands.to_tie or (merges and operands.to_merge):
        queue = operands.to_tie or operands.to_merge
        if (key := queue.popleft()) not in operands.live:
            continue
        if queue is operands.to_merge:
            operands.merge(key)
        elif np.count_nonzero(operands.live[key].tensor.values):
            operands.tie(key)
        else:
            terms: list[Labels] = [(label,) for label in network.output] or [()]
            zeros = [Operand(x, Entries(np.zeros((2,) * len(x), complex))) for x in terms]
            return network._replace(operands=zeros)
    tensors = [operand for operand in operands.live.values() if operand.labels]
    scalars = _gathered([operand for operand in operands.live.values() if not operand.labels])
    return network._replace(operands=[*tensors, *scalars])


def contracted(parts: Sequence[Operand], kept: Labels, magnitudes: Array = None) -> Operand:
    """Contract one operand or two, given the same contraction of their absolute values if known."""
    sums = _einsum([(part.labels, part.tensor.values) for part in parts], kept)
    values = without_noise(sums, _magnitudes(parts, kept) if magnitudes is None else magnitudes)
    if not any(part.tensor.source for part in parts):
        return Operand(kept, Entries(values))
    a, b = parts if len(parts) == 2 else (parts[0], Operand((), _ONE))
    batch = [x for x in kept if x in a.labels and x in b.labels]
    rows = [x for x in kept if x not in b.labels]
    columns = [x for x in kept if x not in a.labels]
    summed = [x for x in dict.fromkeys(a.labels + b.labels) if x not in kept]
    labels = (*batch, *rows, *columns)
    values = values.transpose([*map(kept.index, labels)])
    factors = _as_matrices(a, batch, rows, summed), _as_matrices(b, batch, summed, columns)
    return Operand(labels, recorded(values, *factors))


def _as_matrices(operand: Operand, *groups: list[int]) -> Entries:
    """Give an operand one axis for each group of labels. It repeats along those that it lacks."""
    labels = [label for group in groups for label in group]
    own = [*operand.labels, *(x for x in labels if x not in operand.labels)]
    axes, shape = [*map(own.index, labels)], [1 << len(group) for group in groups]
    repeats = 1 << len(own) - len(operand.labels)
    return operand.tensor.viewed(
        lambda x: x.repeat(repeats).reshape([2] * len(own)).transpose(axes).reshape(shape)
    )


def _magnitudes(parts: Sequence[Operand], kept: Labels) -> Array:
    return _einsum([(part.labels, abs(part.tensor.values)) for part in parts], kept)


def _einsum(operands: list[tuple[Labels, Array]], kept: Labels) -> Array:
    small: defaultdict[int, int] = defaultdict(lambda: len(small))  # NumPy's labels stop at 52.
    arguments = [x for labels, tensor in operands for x in (tensor, [small[x] for x in labels])]
    return np.einsum(*arguments, [small[label] for label in kept])


def _smallest_element(tensor: Array) -> float:
    """Find the least absolute value that is not zero, or 1 if that is less."""
    return float(abs(tensor).min(initial=1, where=tensor != 0))


class _Operands:
    """The operands so far. One that changes gets a new key, and waits for both rules again."""

    def __init__(self, network: CircuitNetwork) -> None:
        self.live: dict[int, Operand] = {}
        self.to_tie: deque[int] = deque()
        self.to_merge: deque[int] = deque()
        self._holders: defaultdict[int, dict[int, None]] = defaultdict(dict)  # as ordered sets
        self._open = set(network.output)
        self._keys = itertools.count()
        for operand in network.operands:
            self._add(operand)

    def tie(self, key: int) -> None:
        labels, tensor = self.live[key]
        for axis, other_axis, flip in ties(tensor.values):
            label, other = labels[axis], None if other_axis is None else labels[other_axis]
            if other is not None and self._keep_priority(other) < self._keep_priority(label):
                label, other = other, label
            if label not in self._open:
                for holder in list(self._holders[label]):
                    self._add(_substituted(self._remove(holder), label, other, flip))
                return
        self.to_merge.append(key)

    def merge(self, key: int) -> None:
        for group in self._groups(key):
            parts = [self.live[each] for each in group]
            labels = dict.fromkeys(label for part in parts for label in part.labels)
            kept = tuple(
                x for x in labels if x in self._open or not self._holders[x].keys() <= group
            )
            if len(kept) > max(len(part.labels) for part in parts):
                continue
            if len(group) == 1 and len(kept) == len(labels):
                continue
            magnitudes = _magnitudes(parts, kept)
            if _smallest_element(magnitudes) >= MIN_ELEMENT:
                for each in group:
                    self._remove(each)
                self._add(contracted(parts, kept, magnitudes))
                return

    def _groups(self, key: int) -> Iterator[set[int]]:
        """Yield an operand alone, as it may have a label to itself, then with each neighbour."""
        yield {key}
        for label in self.live[key].labels:
            for other in itertools.islice(reversed(self._holders[label]), MAX_PARTNERS):
                if other != key:
                    yield {key, other}

    def _keep_priority(self, label: int) -> tuple[bool, int]:
        """Rank a label. Of two tied ones, that which is open or on more operands is kept."""
        return label in self._open, len(self._holders[label])

    def _add(self, operand: Operand) -> None:
        key = next(self._keys)
        self.live[key] = operand
        self.to_tie.append(key)
        for label in operand.labels:
            self._holders[label][key] = None

    def _remove(self, key: int) -> Operand:
        operand = self.live.pop(key)
        for label in operand.labels:
            del self._holders[label][key]
        return operand


def _substituted(operand: Operand, label: int, other: int | None, flip: int) -> Operand:
    """Put `other ^ flip` in the place of `label`, or just `flip` if `other` is None."""
    labels, tensor = operand
    axis = labels.index(label)
    rest = tuple(x for x in labels if x not in (label, other))
    if other is None:
        return Operand(rest, tensor.viewed(lambda x: x.take(flip, axis)))
    tensor = tensor.viewed(lambda x: np.flip(x, axis)) if flip else tensor
    if other in labels:
        diagonal = tensor.viewed(lambda x: x.diagonal(0, axis, labels.index(other)))
        return Operand((*rest, other), diagonal)
    return Operand((*labels[:axis], other, *labels[axis + 1 :]), tensor)


def _gathered(scalars: Sequence[Operand]) -> list[Operand]:
    """Multiply the scalars together: constants as far as that cannot underflow, others in pairs."""
    products, varying = [1 + 0j], deque(scalar for scalar in scalars if scalar.tensor.source)
    for scalar in (complex(x.tensor.values) for x in scalars if not x.tensor.source):
        if abs(products[-1] * scalar) >= MIN_ELEMENT:
            products[-1] *= scalar
        else:
            products.append(scalar)
    while len(varying) > 1:
        varying.append(contracted([varying.popleft(), varying.popleft()], ()))
    return [*(Operand((), Entries(np.array(product))) for product in products), *varying]
