"""What is measured at the end of a circuit, and how that is done in a network and in a state.

Some terms give a number for each of their *rows*. Those go into the answer times a coefficient,
each at the place of its *owner*: the observable that it is part of, or an element of a matrix.
"""

import abc
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from einweave.network import Equation
from einweave.problems.circuits.gates import Gate, Reach, Wires, joint_reach, starting_wires
from einweave.problems.circuits.meters import Meter, Mover, ProductMeter, ReducedMeter, StringMeter
from einweave.problems.circuits.network import OPEN, circuit_network, simplify
from einweave.problems.circuits.observables import PAULIS, Observable
from einweave.problems.circuits.replay import Entries
from einweave.semiring import Array

ROW = "row"  # the label along which a network has many terms
MAX_SUMMED_WIRES = 2  # Strings on so few are added up as a matrix, which takes no label for rows.


class TermSet(abc.ABC):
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


class Product(TermSet):
    """One product of matrices on distinct wires."""

    def __init__(self, factors: Sequence[Gate], coefficient: complex, owner: int) -> None:
        self.factors, self.reach = factors, joint_reach(gate.reach for gate in factors)
        self.coefficients, self.owners = np.array([coefficient], complex), np.array([owner])

    def network(self, cone: Sequence[Gate]) -> tuple[Equation, list[Entries]]:
        return _sandwich(cone, self.factors, ())

    def meter(self, wires: Wires, place: Callable[[int], int], moved: Mover) -> Meter:
        factors = [Gate(tuple(map(place, gate.outputs)), gate.matrix) for gate in self.factors]
        return ProductMeter(factors, complex(self.coefficients[0]), wires, moved)

    @property
    def passes(self) -> int:
        return 2 + len(self.factors)


class Strings(TermSet):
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
        coefficients = np.concatenate([part.coefficients for part in parts])
        owners = np.concatenate([part.owners for part in parts])
        return Strings(wires, np.concatenate(blocks), coefficients, owners)

    def by_support(self) -> list["Strings"]:
        """Group the strings that act on the same wires, from the lowest wires up."""
        groups: dict[bytes, list[int]] = {}
        for row, support in enumerate(np.packbits(self.letters != 0, axis=1)):
            groups.setdefault(support.tobytes(), []).append(row)
        return [
            Strings(self.wires, self.letters[rows], self.coefficients[rows], self.owners[rows])
            for _, rows in sorted(groups.items(), reverse=True)
        ]

    def for_network(self) -> TermSet:
        """Give the same terms as a product, if they are one string or make a small matrix."""
        wires, owner = tuple(self.wires.tolist()), int(self.owners[0])
        if len(self.letters) == 1:
            pairs = zip(wires, PAULIS[self.letters[0]], strict=True)
            return Product([Gate((x,), Entries(m)) for x, m in pairs], self.coefficients[0], owner)
        if len(wires) > MAX_SUMMED_WIRES or (self.owners != owner).any():
            return self
        total = self.coefficients.reshape(-1, 1, 1)
        for column in PAULIS[self.letters.T]:
            shape = len(total), 2 * total.shape[1], -1
            total = np.einsum("tij,tkl->tikjl", total, column).reshape(shape)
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
        return StringMeter(self.letters, self.coefficients, np.array(bits, int), len(wires), moved)

    @property
    def passes(self) -> int:
        return len({row.tobytes() for row in np.packbits(self.letters % 3 != 0, axis=1)})


class DensityElements(TermSet):
    """The elements of the density matrix of some wires."""

    def __init__(self, wires: Wires) -> None:
        self.reach = dict.fromkeys(wires, False)
        self.coefficients = np.broadcast_to(1.0, 4 ** len(wires))

    @property
    def owners(self) -> Array:
        """These are made anew, so that a circuit keeps nothing of the matrix's size."""
        return np.arange(len(self.coefficients))

    def network(self, cone: Sequence[Gate]) -> tuple[Equation, list[Entries]]:
        equation, tensors = _opened(cone, self.reach)
        labels = equation.output or ()
        return Equation(equation.inputs, (*labels[::2], *labels[1::2])), tensors

    def meter(self, wires: Wires, place: Callable[[int], int], moved: Mover) -> Meter:
        return ReducedMeter(wires, tuple(map(place, self.reach)))

    @property
    def passes(self) -> int:
        return 2 + (1 << len(self.reach)) // 16


def terms_of(observables: Sequence[Observable], qubits: Wires) -> list[TermSet]:
    """Put observables on the qubits' wires. All of their Pauli strings go together."""
    terms: list[TermSet] = []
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
