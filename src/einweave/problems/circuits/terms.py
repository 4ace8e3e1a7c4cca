"""What is measured at the end of a circuit, and how that is done in a network and in a state.

Some terms give a number for each of their *rows*. Those go into the answer times a coefficient,
each at the place of its *owner*: the observable that it is part of, or an element of a matrix.
"""

import abc
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave.api.einsum import einsum
from einweave.backends import arrays
from einweave.network import Equation
from einweave.problems.circuits.gates import Gate, Reach, Wires, joint_reach, starting_wires
from einweave.problems.circuits.network import OPEN, circuit_network, simplify
from einweave.problems.circuits.observables import PAULIS, Observable
from einweave.problems.circuits.replay import Entries
from einweave.problems.circuits.sweeps import applications, reordered
from einweave.semiring import Array

ROW = "row"  # the label along which a network has many terms
MAX_SUMMED_WIRES = 2  # Strings on so few are added up as a matrix, which takes no label for rows.
CHUNK_ELEMENTS = 1 << 14  # of the copies of a small state, which then stay in cache

Mover = Callable[[Array], Array]  # to a state's device, and for complex numbers to its dtype


class Meter(abc.ABC):
    """Terms, made ready for states with some wires on some device."""

    @abc.abstractmethod
    def measure(self, bra: Array, ket: Array) -> Array:
        """Give `bra @ term @ ket` for each row."""

    def applied(self, ket: Array) -> Array:
        """Multiply a state by the sum of the terms, which must be Hermitian."""
        raise NotImplementedError


class Terms(abc.ABC):
    reach: Reach
    coefficients: Array
    owners: Array

    @abc.abstractmethod
    def network(self, cone: Sequence[Gate]) -> tuple[Equation, list[Entries]]:
        """Put the terms between some gates and their adjoints. The output lists the rows."""

    @abc.abstractmethod
    def meter(self, wires: Wires, place: Callable[[int], int], moved: Mover) -> Meter:
        """Prepare for states on these wires, among which `place` finds each of ours."""

    @property
    def passes(self) -> int:
        """About how many steps of a sweep take as long as measuring does."""
        return 1


class Product(Terms):
    """One product of matrices on distinct wires."""

    def __init__(self, factors: Sequence[Gate], coefficient: complex, owner: int) -> None:
        self.factors, self.reach = factors, joint_reach(gate.reach for gate in factors)
        self.coefficients, self.owners = np.array([coefficient], complex), np.array([owner])

    def network(self, cone: Sequence[Gate]) -> tuple[Equation, list[Entries]]:
        return _sandwich(cone, self.factors, ())

    def meter(self, wires: Wires, place: Callable[[int], int], moved: Mover) -> Meter:
        factors = [Gate(tuple(map(place, gate.outputs)), gate.matrix) for gate in self.factors]
        return _ProductMeter(factors, complex(self.coefficients[0]), wires, moved)

    @property
    def passes(self) -> int:
        return 2 + len(self.factors)


class _ProductMeter(Meter):
    def __init__(
        self, factors: list[Gate], coefficient: complex, wires: Wires, moved: Mover
    ) -> None:
        self._steps = [(x, moved(x.matrix.values)) for x in applications(factors, wires)]
        self._coefficient, self._wires = coefficient, wires

    def measure(self, bra: Array, ket: Array) -> Array:
        return einsum("i,i->", bra, self._product(ket))

    def applied(self, ket: Array) -> Array:
        return self._coefficient * self._product(ket)

    def _product(self, ket: Array) -> Array:
        wires = self._wires
        for step, matrix in self._steps:
            ket, wires = step.forward(matrix, ket), step.wires
        return reordered(ket, wires, self._wires)


class Strings(Terms):
    """Pauli strings, each a row of `letters` with a column for each of the `wires`."""

    def __init__(self, wires: Array, letters: Array, coefficients: Array, owners: Array) -> None:
        used = letters.any(axis=0)
        self.wires, self.letters = wires[used], letters[:, used]
        self.coefficients, self.owners = coefficients, owners
        is_diagonal = (self.letters % 3 == 0).all(axis=0)
        self.reach = dict(zip(self.wires.tolist(), is_diagonal.tolist(), strict=True))

    @staticmethod
    def joined(parts: Sequence["Strings"]) -> "Strings":
        wires = np.unique(np.concatenate([part.wires for part in parts]))
        blocks = [np.zeros((len(part.letters), len(wires)), np.uint8) for part in parts]
        for block, part in zip(blocks, parts, strict=True):
            block[:, np.searchsorted(wires, part.wires)] = part.letters
        rest = (
            np.concatenate(x)
            for x in zip(*((x.coefficients, x.owners) for x in parts), strict=True)
        )
        return Strings(wires, np.concatenate(blocks), *rest)

    def by_support(self) -> list["Strings"]:
        """Group the strings that act on the same wires, from the lowest wires up."""
        groups: dict[bytes, list[int]] = {}
        for row, support in enumerate(np.packbits(self.letters != 0, axis=1)):
            groups.setdefault(support.tobytes(), []).append(row)
        return [
            Strings(self.wires, self.letters[rows], self.coefficients[rows], self.owners[rows])
            for _, rows in sorted(groups.items(), reverse=True)
        ]

    def for_network(self) -> Terms:
        """Give the same terms as a product, if they are one string or make a small matrix."""
        wires, owner = tuple(self.wires.tolist()), int(self.owners[0])
        if len(self.letters) == 1:
            pairs = zip(wires, PAULIS[self.letters[0]], strict=True)
            return Product([Gate((x,), Entries(m)) for x, m in pairs], self.coefficients[0], owner)
        if len(wires) > MAX_SUMMED_WIRES or (self.owners != owner).any():
            return self
        total = self.coefficients.reshape(-1, 1, 1)
        for column in PAULIS[self.letters.T]:
            total = np.einsum("tij,tkl->tikjl", total, column).reshape(
                len(total), 2 * total.shape[1], -1
            )
        return Product([Gate(wires, Entries(total.sum(axis=0)))], 1, owner)

    def network(self, cone: Sequence[Gate]) -> tuple[Equation, list[Entries]]:
        equation, tensors = _opened(cone, self.reach)
        labels, terms = iter(equation.output or ()), [*equation.inputs, (ROW,)]
        tensors.append(Entries(np.ones(len(self.letters), complex)))
        for is_diagonal, column in zip(self.reach.values(), PAULIS[self.letters.T], strict=True):
            terms.append((ROW, *itertools.islice(labels, 1 if is_diagonal else 2)))
            tensors.append(Entries(column.diagonal(0, 1, 2) if is_diagonal else column.mT))
        return Equation(tuple(terms), (ROW,)), tensors

    def meter(self, wires: Wires, place: Callable[[int], int], moved: Mover) -> Meter:
        bits = [1 << len(wires) - 1 - wires.index(place(wire)) for wire in self.reach]
        return _StringMeter(self, np.array(bits, np.int64), len(wires), moved)

    @property
    def passes(self) -> int:
        return len({row.tobytes() for row in np.packbits(self.letters % 3 != 0, axis=1)})


class _Flips(NamedTuple):
    """Strings by the bits that they flip: as many for each pattern, which has a row here."""

    flips: Array
    signs: Array  # the bits whose parity gives each string's sign
    weights: Array


class _StringMeter(Meter):
    """A string flips some bits of an index and gives it a sign. Those with equal flips share a pass.

    With the state as a matrix, the sign is a product of one for the row and one for the column.
    """

    def __init__(self, strings: Strings, bits: Array, width: int, moved: Mover) -> None:
        letters, self._low = strings.letters, width // 2
        flips, signs = (letters % 3 != 0) @ bits, (letters >= 2) @ bits
        phases = np.array([1, -1j, -1, 1j])[(letters == 2).sum(axis=1) % 4]
        self._indices = [moved(np.arange(1 << x)) for x in (width - self._low, self._low)]
        self._parities = moved(
            1 - 2.0 * (np.bitwise_count(np.arange(1 << width - self._low)) & 1) + 0j
        )
        order = np.argsort(flips, kind="stable")
        _, starts, counts = np.unique(flips[order], return_index=True, return_counts=True)
        self._chunks, listed, step = [], [], max(1, CHUNK_ELEMENTS >> width)
        pieces: dict[int, list[Array]] = {}
        for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
            for rows in np.array_split(
                order[start : start + count], -(-count >> max(self._low, 4))
            ):
                pieces.setdefault(len(rows), []).append(rows)
        for alike in pieces.values():
            for rows in (np.array(alike[i : i + step]) for i in range(0, len(alike), step)):
                weights = (strings.coefficients * phases)[rows]
                self._chunks.append(_Flips(*map(moved, (flips[rows[:, 0]], signs[rows], weights))))
                listed.append(rows.ravel())
        self._order, self._phases = moved(np.argsort(np.concatenate(listed))), moved(phases)

    def measure(self, bra: Array, ket: Array) -> Array:
        found = []
        for chunk, flipped, high, low in self._passes(ket):
            flipped *= bra.reshape(flipped.shape[1:])
            found.append(((high @ flipped) * low).sum(axis=-1).reshape(chunk.signs.size))
        xp = arrays.library(arrays.device_of(ket))
        return xp.concatenate(found)[self._order] * self._phases

    def applied(self, ket: Array) -> Array:
        total = 0 * ket
        for chunk, flipped, high, low in self._passes(ket):
            flipped *= (high * chunk.weights[..., None]).swapaxes(1, 2) @ low
            total += (flipped.sum(axis=0) if len(flipped) > 1 else flipped).ravel()
        return total

    def _passes(self, ket: Array) -> Iterator[tuple[_Flips, Array, Array, Array]]:
        (rows, columns), shift = self._indices, self._low
        for chunk in self._chunks:
            flips, signs = chunk.flips[:, None], chunk.signs[..., None]
            starts = (rows ^ flips >> shift) << shift
            flipped = ket.take(starts[:, :, None] + (columns ^ flips & len(columns) - 1)[:, None])
            yield (
                chunk,
                flipped,
                self._parities[signs >> shift & rows],
                self._parities[signs & columns],
            )


class Reduced(Terms):
    """The elements of the density matrix of some wires."""

    def __init__(self, wires: Wires) -> None:
        self.reach = dict.fromkeys(wires, False)
        self.owners = np.arange(4 ** len(wires))
        self.coefficients = np.broadcast_to(1.0, self.owners.shape)

    def network(self, cone: Sequence[Gate]) -> tuple[Equation, list[Entries]]:
        equation, tensors = _opened(cone, self.reach)
        labels = equation.output or ()
        return Equation(equation.inputs, (*labels[::2], *labels[1::2])), tensors

    def meter(self, wires: Wires, place: Callable[[int], int], moved: Mover) -> Meter:
        return _ReducedMeter(wires, tuple(map(place, self.reach)))

    @property
    def passes(self) -> int:
        return 2 + (1 << len(self.reach)) // 16


class _ReducedMeter(Meter):
    def __init__(self, wires: Wires, kept: Wires) -> None:
        self._order = wires, (*kept, *(wire for wire in wires if wire not in kept))
        self._size = 1 << len(kept)

    def measure(self, bra: Array, ket: Array) -> Array:
        rows, columns = (reordered(x, *self._order).reshape(self._size, -1) for x in (ket, bra))
        return einsum("ik,jk->ij", rows, columns, order="C")


def terms_of(observables: Sequence[Observable], qubits: Wires) -> list[Terms]:
    """Put observables on the qubits' wires. All of their Pauli strings go together."""
    terms: list[Terms] = []
    if sum(counts := [len(observable.letters) for observable in observables]):
        letters, coefficients, _ = zip(*observables, strict=True)
        rest = np.concatenate(coefficients), np.arange(len(counts)).repeat(counts)
        terms.append(Strings(np.array(qubits), np.concatenate(letters), *rest))
    for owner, observable in enumerate(observables):
        for coefficient, factors in observable.products:
            gates = [Gate(tuple([qubits[x] for x in at]), Entries(m)) for at, m in factors.items()]
            terms.append(Product(gates, coefficient, owner))
    return terms


def _opened(cone: Sequence[Gate], reach: Reach) -> tuple[Equation, list[Entries]]:
    """Leave open the row and the column of each wire's density matrix, or just its diagonal."""
    made = itertools.count(-1, -1)
    cuts: list[Gate] = []
    for wire, is_diagonal in reach.items():
        rows: Any = np.einsum("ic,jb->ijbc", *[np.eye(2, dtype=complex)] * 2)
        rows = rows[[0, 1], [0, 1]] if is_diagonal else rows
        labels = itertools.islice(made, rows.ndim - 2)
        cuts.append(Gate((*labels, wire), Entries(rows.reshape(-1, 2)), (wire,)))
    return _sandwich(cone, cuts, [wire for gate in cuts for wire in gate.outputs[:-1]])


def _sandwich(
    cone: Sequence[Gate], middle: Sequence[Gate], opened: Sequence[int]
) -> tuple[Equation, list[Entries]]:
    gates = [*cone, *middle, *(gate.adjoint() for gate in reversed(cone))]
    ends = dict.fromkeys(starting_wires([*cone, *middle]), "0") | dict.fromkeys(opened, OPEN)
    operands, output = simplify(circuit_network(gates, ends))
    return Equation(tuple([x.labels for x in operands]), output), [x.tensor for x in operands]
