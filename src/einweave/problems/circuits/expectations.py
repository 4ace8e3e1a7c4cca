"""Measures terms at the end of a circuit, by whichever route the cost model finds quickest.

A *route* takes some terms with their light cone, as a sweep or as a network. The choices are one
sweep for all the terms, one network for all, and a route for each light cone. The cheapest to set
up is priced first, and none is priced if that alone would take longer than the best so far.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from einweave.backends import arrays
from einweave.backends.device import Device
from einweave.network import Equation, Network
from einweave.problems.circuits.blocks import Products
from einweave.problems.circuits.gates import Gate, joint_reach, light_cone
from einweave.problems.circuits.network import Labels, Operand, contracted
from einweave.problems.circuits.replay import Entries
from einweave.problems.circuits.simulation import (
    SETUP_SECONDS_PER_GATE,
    Loader,
    Simulation,
    Swept,
    gathered,
)
from einweave.problems.circuits.sweeps import Sizing, Sweep, reordered
from einweave.problems.circuits.terms import ROW, Strings, Terms
from einweave.search import Tree
from einweave.search.methods import SHORT_RUN_SECONDS
from einweave.semiring import Array

EXPECTED_RUNS = 100  # of a circuit with parameters
STATE_COPIES, GRADIENT_COPIES = 5, 2  # in a sweep, and the more that its backward pass takes
GRADIENT_RUNS = 4  # A sweep and its backward pass take as long as so many sweeps.
SECONDS_PER_CONE, SECONDS_PER_CONE_GATE = 3e-4, 3e-7  # to find one and price its sweep
SECONDS_PER_NETWORK, SECONDS_PER_OPERAND = 1e-4, 3e-6  # to launch a run
MAX_FOLDED_LABELS = 5  # A replay takes such a step in less time than it takes to pass an operand.
MAX_MERGED_WIRES = 14  # Past this, a step's time is no longer mostly Python's.
HOPELESS_EXCESS = 1e6  # A briefly annealed order is never so many times slower than the best.

Gradients = list[Array]


class _SweptRoute:
    def __init__(self, simulation: Simulation, cone: "_Cone", known: Products) -> None:
        self._price, self._dtype, self.terms = cone.swept, simulation.dtype, _joined(cone.terms)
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
            ket = sweep.run(
                matrices, self._one, states if has_gradient and sweep.is_mixed else None
            )
            bra = self._trace() if sweep.is_mixed else ket.conj()
            rows = [meter.measure(bra, ket) for meter in self._meters]
            if not has_gradient:
                return rows, []
            # The mean is linear in a density matrix, and quadratic in a state vector.
            other, states = (bra, states) if sweep.is_mixed else (2 * ket, [ket])
            del bra, ket
            seed = functools.reduce(lambda x, y: x + y, (x.applied(other) for x in self._meters))
            del other
            return rows, sweep.gradients(matrices, states, seed.conj())

    def _trace(self) -> Array:
        """Give the identity, laid out as the density matrix is."""
        wires = self._sweep.wires
        identity = arrays.library(self.device).eye(1 << len(wires) // 2, dtype=self._dtype)
        return reordered(identity, tuple(sorted(wires, key=lambda x: (x & 1, x))), wires)

    def _moved(self, values: Array) -> Array:
        dtype = self._dtype if values.dtype.kind == "c" else values.dtype
        return arrays.moved(np.ascontiguousarray(values, dtype), self.device)


class _NetworkRoute:
    def __init__(self, simulation: Simulation, terms: Terms, gates: Sequence[Gate]) -> None:
        self.terms = [terms.for_network() if isinstance(terms, Strings) else terms]
        self._equation, self.tensors = self.terms[0].network(gates)
        self.device: Device = simulation.home

    @property
    def network(self) -> Network:
        pairs = zip(self._equation.inputs, self.tensors, strict=True)
        sizes = {x: n for term, y in pairs for x, n in zip(term, y.values.shape, strict=True)}
        return Network(self._equation.inputs, self._equation.output or (), sizes)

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
            wanted = has_gradient and [i for i, tensor in enumerate(self.tensors) if tensor.source]
            if not wanted:
                return [rows], []
            weights = self.terms[0].coefficients.astype(simulation.dtype).reshape(rows.shape)
            seed = arrays.moved(weights, self.device)
            return [rows], [*plan.gradient(*operands, cotangent=seed, wrt=wanted)]


class Measurement:
    """The routes for some terms. One replay makes the tensors of them all."""

    def __init__(self, simulation: Simulation, terms: Sequence[Terms], has_gradient: bool) -> None:
        self._routes, self._has_gradient = (
            _Choice(simulation, has_gradient).routes(terms),
            has_gradient,
        )
        tensors = [tensor for route in self._routes for tensor in route.tensors]
        self._loader = Loader(tensors, simulation.dtype)
        every = [each for route in self._routes for each in route.terms]
        self._coefficients = np.concatenate([[], *(each.coefficients for each in every)])
        self._owners = np.concatenate([np.zeros(0, int), *(each.owners for each in every)])
        is_wanted = [_is_differentiated(x, y) for x in self._routes for y in x.tensors]
        self._is_differentiated = np.array(is_wanted, bool).repeat(
            np.diff(self._loader.replay.bounds)
        )

    def run(self, simulation: Simulation, parameters: Array, count: int) -> tuple[Array, Array]:
        """Give the sum for each of so many owners, and if it was planned the gradient of their sum."""
        angles, replay = simulation.wiring.angles, self._loader.replay
        with simulation.solver.timing("run"):
            values = replay.run(inputs := angles.inputs(parameters))
            devices = dict.fromkeys(route.device for route in self._routes)
            loaded = {device: self._loader.load(values, device) for device in devices}
        rows, gradients, start = [], [], 0
        for route in self._routes:
            operands, start = (
                loaded[route.device][start : start + len(route.tensors)],
                start + len(route.tensors),
            )
            own_rows, own_gradients = route.run(simulation, operands, self._has_gradient)
            rows += own_rows
            gradients += own_gradients
        with simulation.solver.timing("run"):
            sums = np.zeros(count, complex)
            np.add.at(sums, self._owners, self._coefficients * gathered(rows))
            if not self._has_gradient:
                return sums, None
            cotangent = np.zeros_like(values)
            cotangent[self._is_differentiated] = gathered(gradients)
            return sums, angles.gradient(parameters, inputs, replay.gradient(cotangent, inputs))


_Route = _SweptRoute | _NetworkRoute


def _is_differentiated(route: _Route, tensor: Entries) -> bool:
    return isinstance(route, _SweptRoute) or tensor.source is not None


def _joined(terms: Iterable[Terms]) -> list[Terms]:
    strings = [each for each in terms if isinstance(each, Strings)]
    others = [each for each in terms if not isinstance(each, Strings)]
    return [Strings.joined(strings), *others] if strings else others


class _Cone(NamedTuple):
    """Some terms, the gates that bear on them, and the price of a sweep of those."""

    terms: list[Terms]
    gates: list[Gate]
    swept: Swept
    is_mixed: bool

    @property
    def setup_seconds(self) -> float:
        """The time to make networks for them, in which each gate comes twice."""
        return SETUP_SECONDS_PER_GATE * 2 * (len(self.gates) + 1) * len(self.terms)


class _Way(NamedTuple):
    """A cone, with its networks unless it is to be swept."""

    cone: _Cone
    networks: list[_NetworkRoute]
    run_seconds: float
    seconds: float  # of the setup, and of all the runs that are expected

    @property
    def is_settled(self) -> bool:
        """Otherwise it cannot be swept, and its networks have not been priced."""
        return self.seconds < math.inf


def _total(ways: Iterable[_Way]) -> float:
    return sum(way.seconds for way in ways)


class _Choice:
    def __init__(self, simulation: Simulation, has_gradient: bool) -> None:
        self._simulation, self._has_gradient = simulation, has_gradient
        self._gates = simulation.wiring.gates
        self._runs = EXPECTED_RUNS if simulation.wiring.angles.parameters else 1
        self._positions = {gate: position for position, gate in enumerate(self._gates)}

    def routes(self, terms: Sequence[Terms]) -> list[_Route]:
        whole = self._cone([*terms])
        # All the searching for something better may take as long as this one sweep, and no longer.
        self._allowed = whole.swept.seconds
        options = self._options(whole)
        best = min(([*map(self._by_sweep, cones)] for cones in [[whole], *options]), key=_total)
        for cones in sorted(options, key=self._floor):
            if self._floor(cones) < (least := _total(best)):
                priced = self._priced(cones, least)
                best = priced if _total(priced) < least or not best[0].is_settled else best
        self._refuse_if_long(best)
        known: Products = {}
        return [route for each in best for route in self._built(each, known)]

    def _options(self, whole: _Cone) -> list[list[_Cone]]:
        together = [whole] if len(whole.terms) == 1 else [self._cone([x]) for x in whole.terms]
        apart = [
            y for x in whole.terms for y in (x.by_support() if isinstance(x, Strings) else [x])
        ]
        seconds = len(apart) * (SECONDS_PER_CONE + SECONDS_PER_CONE_GATE * len(whole.gates))
        if len(apart) == len(together) or seconds > self._allowed:
            return [together]
        return [together, self._merged([self._cone([each], whole.gates) for each in apart])]

    def _cone(self, terms: list[Terms], gates: list[Gate] | None = None) -> _Cone:
        reach = joint_reach(each.reach for each in terms)
        return self._sized(terms, light_cone(self._gates if gates is None else gates, reach))

    def _sized(self, terms: list[Terms], gates: list[Gate]) -> _Cone:
        sizes, is_mixed = Sizing.of(gates, joint_reach(each.reach for each in terms))
        copies, repeats = STATE_COPIES, 1
        if self._has_gradient:
            copies += GRADIENT_COPIES + (sum(sizes) // max(sizes) + 1) * is_mixed
            repeats = GRADIENT_RUNS
        sizes += sizes[-1:] * sum(each.passes for each in terms)
        return _Cone(terms, gates, self._simulation.swept(sizes, copies, repeats), is_mixed)

    def _merged(self, cones: list[_Cone]) -> list[_Cone]:
        """Join neighbouring light cones, where one sweep of both is quicker than two."""
        merged = cones[:1]
        for cone in cones[1:]:
            last, both = merged[-1], None
            if all(0 < x.swept.cost.largest_tensor <= 1 << MAX_MERGED_WIRES for x in (last, cone)):
                gates = sorted({*last.gates, *cone.gates}, key=self._positions.__getitem__)
                both = self._sized([*last.terms, *cone.terms], gates)
            if both and both.swept.seconds < last.swept.seconds + cone.swept.seconds:
                merged[-1] = both
            else:
                merged.append(cone)
        return merged

    def _floor(self, cones: list[_Cone]) -> float:
        return sum(min(self._runs * x.swept.seconds, x.setup_seconds) for x in cones)

    def _priced(self, cones: list[_Cone], bound: float) -> list[_Way]:
        """Choose the way for each cone, until they have lost or are hopeless. The costliest lead."""
        ways, total, limit = [], 0.0, self._simulation.solver.run_limit
        for cone in cones:
            ways.append(way := self._by_sweep(cone))
            is_worth_it = cone.setup_seconds < min(way.seconds, self._allowed)
            if is_worth_it and total < min(bound, HOPELESS_EXCESS * self._runs * limit):
                self._allowed -= cone.setup_seconds
                networks = self._networks(cone)
                rival = min(way.seconds, bound - total) - cone.setup_seconds
                run, search = map(sum, zip(*(self._price(x, rival) for x in networks), strict=True))
                if (seconds := cone.setup_seconds + search + self._runs * run) < way.seconds:
                    ways[-1] = _Way(cone, networks, run, seconds)
            total += ways[-1].seconds
        return sorted(ways, key=lambda way: (not way.is_settled, -way.seconds))

    def _by_sweep(self, cone: _Cone) -> _Way:
        return _Way(cone, [], cone.swept.seconds, self._runs * cone.swept.seconds)

    def _networks(self, cone: _Cone) -> list[_NetworkRoute]:
        return [_NetworkRoute(self._simulation, each, cone.gates) for each in _joined(cone.terms)]

    def _built(self, way: _Way, known: Products) -> Sequence[_Route]:
        if way.is_settled and not way.networks:
            return [_SweptRoute(self._simulation, way.cone, known)]
        return way.networks or self._networks(way.cone)

    def _refuse_if_long(self, ways: list[_Way]) -> None:
        """The planner checks each network as it comes, but knows nothing of their sum."""
        seconds = sum(way.run_seconds for way in ways if way.is_settled)
        if len(ways) > 1 and seconds > self._simulation.solver.run_limit:
            for route in ways[0].networks:
                self._simulation.require(route.network)
            self._simulation.require_total(seconds, f"the {len(ways):,} light cones")

    def _price(self, route: _NetworkRoute, rival: float) -> tuple[float, float]:
        """Give the seconds of a run and of the search, which must take less than the rival way."""
        found = self._simulation.price(route.network, min(self._allowed, rival), self._runs)
        self._allowed -= found.effort
        # A checkpoint knows a network by its operands, and a long search must see them all.
        if found.seconds <= SHORT_RUN_SECONDS and not self._simulation.solver.has_checkpoint:
            route.fold(found.tree)
        run = found.seconds + SECONDS_PER_NETWORK + SECONDS_PER_OPERAND * len(route.tensors)
        return run * (GRADIENT_RUNS if self._has_gradient else 1), found.effort
