"""The two *routes* by which some terms are measured on their light cone: a sweep, or a network."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from einweave.backends import arrays
from einweave.backends.device import Device
from einweave.network import Equation, Network
from einweave.problems.circuits.blocks import Products
from einweave.problems.circuits.gates import Gate, joint_reach
from einweave.problems.circuits.network import Labels, Operand, contracted
from einweave.problems.circuits.replay import Entries
from einweave.problems.circuits.simulation import SETUP_SECONDS_PER_GATE, Simulation, Swept
from einweave.problems.circuits.sweeps import Sweep, reordered
from einweave.problems.circuits.terms import ROW, Strings, TermSet
from einweave.search import Tree
from einweave.semiring import Array

MAX_FOLDED_LABELS = 5  # A replay takes such a step in less time than it takes to pass an operand.

Gradients = list[Array]  # by each of the tensors that a route differentiates


class Cone(NamedTuple):
    """Some terms, the gates that bear on them, and the price of a sweep of those."""

    terms: list[TermSet]
    gates: list[Gate]
    swept: Swept
    is_mixed: bool

    @property
    def setup_seconds(self) -> float:
        """The time to make networks for them, in which each gate comes twice."""
        return SETUP_SECONDS_PER_GATE * 2 * (len(self.gates) + 1) * len(self.terms)


class SweptRoute:
    """Makes the whole state of a cone, and measures all its terms in that."""

    def __init__(self, simulation: Simulation, cone: Cone, known: Products) -> None:
        self._price, self._dtype, self.terms = cone.swept, simulation.dtype, joined(cone.terms)
        self.device, is_mixed = cone.swept.device, cone.is_mixed
        observed = joint_reach(terms.reach for terms in self.terms)
        self._sweep = Sweep(cone.gates, observed, is_mixed, known)
        self.tensors, wires = self._sweep.tensors, self._sweep.wires
        self._meters = [
            x.meter(wires, lambda wire: wire << is_mixed, self._moved) for x in self.terms
        ]
        self._one = self._moved(np.ones(1, complex))

    def run(
        self, simulation: Simulation, matrices: Sequence[Array], has_gradient: bool
    ) -> tuple[list[Array], Gradients]:
        sweep, states = self._sweep, list[Array]()
        with simulation.sweeping(self._price):
            keeps = has_gradient and sweep.is_mixed
            ket = sweep.run(matrices, self._one, states if keeps else None)
            bra = self._trace() if sweep.is_mixed else ket.conj()
            rows = [meter.measure(bra, ket) for meter in self._meters]
            if not has_gradient:
                return rows, []
            # The mean is linear in a density matrix, and quadratic in a state vector.
            other, states = (bra, states) if sweep.is_mixed else (2 * ket, [ket])
            del bra, ket
            seed = functools.reduce(operator.iadd, (x.applied(other) for x in self._meters)).conj()
            del other
            return rows, sweep.gradients(matrices, states, seed)

    def differentiates(self, tensor: Entries) -> bool:
        return True

    def _trace(self) -> Array:
        """Give the identity, laid out as the density matrix is."""
        wires = self._sweep.wires
        identity = arrays.library(self.device).eye(1 << len(wires) // 2, dtype=self._dtype)
        return reordered(identity, tuple(sorted(wires, key=lambda x: (x & 1, x))), wires)

    def _moved(self, values: Array) -> Array:
        dtype = self._dtype if values.dtype.kind == "c" else values.dtype
        return arrays.moved(np.ascontiguousarray(values, dtype), self.device)


class NetworkRoute:
    """Contracts the terms between a cone and its adjoint."""

    def __init__(self, simulation: Simulation, terms: TermSet, gates: Sequence[Gate]) -> None:
        self.terms = [terms.for_network() if isinstance(terms, Strings) else terms]
        self._equation, self.tensors = self.terms[0].network(gates)
        self.device: Device = simulation.home

    @property
    def network(self) -> Network:
        pairs = zip(self._equation.inputs, self.tensors, strict=True)
        sizes = {x: n for term, y in pairs for x, n in zip(term, y.values.shape, strict=True)}
        return Network(self._equation.inputs, self._equation.output or (), sizes)

    def differentiates(self, tensor: Entries) -> bool:
        return tensor.source is not None

    def fold(self, tree: Tree) -> None:
        """Leave a tree's smallest steps to the replay, which takes those of all routes together."""
        terms, is_plain = self._equation.inputs, [ROW not in term for term in self._equation.inputs]
        live = dict(enumerate(map(Operand, cast(Iterable[Labels], terms), self.tensors)))
        for index, step in enumerate(tree.steps[:-1]):
            is_small = len(tree.step_labels(index)) <= MAX_FOLDED_LABELS
            is_plain.append(is_small and all(is_plain[tensor] for tensor in step))
            if is_plain[-1]:
                kept = cast(Labels, tree.labels[made := len(terms) + index])
                live[made] = contracted([*map(live.pop, step)], kept)
        self._equation = Equation(tuple([x.labels for x in live.values()]), self._equation.output)
        self.tensors = [operand.tensor for operand in live.values()]

    def run(
        self, simulation: Simulation, operands: list[Array], has_gradient: bool
    ) -> tuple[list[Array], Gradients]:
        with simulation.solver.running(self._equation, operands, "sum-product") as plan:
            rows = plan(*operands)
            wanted = [i for i, x in enumerate(self.tensors) if has_gradient and x.source]
            if not wanted:
                return [rows], []
            weights = self.terms[0].coefficients.astype(simulation.dtype).reshape(rows.shape)
            seed = arrays.moved(weights, self.device)
            return [rows], [*plan.gradient(*operands, cotangent=seed, wrt=wanted)]


Route = SweptRoute | NetworkRoute


def joined(terms: Iterable[TermSet]) -> list[TermSet]:
    strings = [each for each in terms if isinstance(each, Strings)]
    others = [each for each in terms if not isinstance(each, Strings)]
    return [Strings.joined(strings), *others] if strings else others
