"""Chooses the routes by which a circuit's terms are measured, by the cost model.

The options are one sweep for all the terms, one network for all, and a route for each light cone.
A sweep is priced at once, and a network only by making it and finding a tree. So the option that is
cheapest to set up comes first, and none is priced if that alone would cost more than the best yet.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from einweave.problems.circuits.blocks import Products
from einweave.problems.circuits.gates import Gate, joint_reach, light_cone
from einweave.problems.circuits.meters import CHUNK_ELEMENTS
from einweave.problems.circuits.routes import Cone, NetworkRoute, Route, SweptRoute, joined
from einweave.problems.circuits.simulation import SEARCH_SHARE, Simulation
from einweave.problems.circuits.sweeps import Sizing
from einweave.problems.circuits.terms import Strings, TermSet
from einweave.search.methods import SHORT_RUN_SECONDS

EXPECTED_RUNS = 100  # of a circuit with parameters
STATE_COPIES, GRADIENT_COPIES = 5, 3  # in a sweep, and the more that its backward pass takes
CHUNK_COPIES = 3  # of the chunks in which strings are measured
GRADIENT_RUNS = 3  # A sweep and its backward pass take as long as so many sweeps.
SECONDS_PER_CONE, SECONDS_PER_CONE_GATE = 3e-4, 3e-7  # to find one and price its sweep
SECONDS_PER_NETWORK, SECONDS_PER_OPERAND = 1e-4, 3e-6  # to launch a run
MAX_MERGED_WIRES = 14  # Past this, a step's time is no longer mostly Python's.


class _Way(NamedTuple):
    """A cone, with its networks unless it is to be swept."""

    cone: Cone
    networks: list[NetworkRoute]
    run_seconds: float
    seconds: float  # of the setup, and of all the runs that are expected

    @property
    def is_settled(self) -> bool:
        """Otherwise it cannot be swept, and its networks have not been priced."""
        return self.seconds < math.inf


def _total(ways: Iterable[_Way]) -> float:
    return sum(way.seconds for way in ways)


def _run_seconds(ways: Iterable[_Way]) -> float:
    return sum(way.run_seconds for way in ways if way.is_settled)


class RouteChoice:
    """Prices the options for one set of terms, within the searching that is allowed."""

    def __init__(self, simulation: Simulation, has_gradient: bool) -> None:
        self._simulation, self._has_gradient = simulation, has_gradient
        self._gates, self._limit = simulation.wiring.gates, simulation.solver.run_limit
        self._runs = EXPECTED_RUNS if simulation.wiring.angles.parameters else 1
        self._positions = {gate: position for position, gate in enumerate(self._gates)}

    def routes(self, terms: Sequence[TermSet]) -> list[Route]:
        whole = self._cone([*terms])
        self._allowed = SEARCH_SHARE * whole.swept.seconds  # for all the searching
        options = self._options(whole)
        best = min(([*map(self._by_sweep, cones)] for cones in [[whole], *options]), key=_total)
        for cones in sorted(options, key=self._floor):
            if self._floor(cones) < (least := _total(best)):
                priced = self._priced(cones, least)
                if _total(priced) <= least or _run_seconds(best) > self._limit:
                    best = priced
        self._refuse_if_long(best)
        known: Products = {}
        return [route for each in best for route in self._built(each, known)]

    def _options(self, whole: Cone) -> list[list[Cone]]:
        together = [whole] if len(whole.terms) == 1 else [self._cone([x]) for x in whole.terms]
        apart = [
            y for x in whole.terms for y in (x.by_support() if isinstance(x, Strings) else [x])
        ]
        seconds = len(apart) * (SECONDS_PER_CONE + SECONDS_PER_CONE_GATE * len(whole.gates))
        if len(apart) == len(together) or seconds > self._allowed:
            return [together]
        return [together, self._merged([self._cone([each], whole.gates) for each in apart])]

    def _cone(self, terms: list[TermSet], gates: list[Gate] | None = None) -> Cone:
        reach = joint_reach(each.reach for each in terms)
        return self._sized(terms, light_cone(self._gates if gates is None else gates, reach))

    def _sized(self, terms: list[TermSet], gates: list[Gate]) -> Cone:
        sizes, is_mixed = Sizing.of(gates, joint_reach(each.reach for each in terms))
        copies, repeats = STATE_COPIES, 1
        if self._has_gradient:
            copies += GRADIENT_COPIES + (sum(sizes) // max(sizes) + 1) * is_mixed
            repeats = GRADIENT_RUNS
        copies += CHUNK_COPIES * CHUNK_ELEMENTS // max(sizes)
        sizes += sizes[-1:] * sum(each.passes for each in terms)
        return Cone(terms, gates, self._simulation.swept(sizes, copies, repeats), is_mixed)

    def _merged(self, cones: list[Cone]) -> list[Cone]:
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

    def _floor(self, cones: list[Cone]) -> float:
        return sum(min(self._runs * x.swept.seconds, x.setup_seconds) for x in cones)

    def _priced(self, cones: list[Cone], bound: float) -> list[_Way]:
        """Choose each cone's way, until they have lost or are hopeless. The costliest lead."""
        ways, total, running = [], 0.0, 0.0
        for cone in cones:
            ways.append(way := self._by_sweep(cone))
            is_worth_it = cone.setup_seconds < min(way.seconds, self._allowed)
            if is_worth_it and total < bound and running <= self._limit:
                self._allowed -= cone.setup_seconds
                networks = self._networks(cone)
                rival = min(way.seconds, bound - total) - cone.setup_seconds
                run, search = map(sum, zip(*(self._price(x, rival) for x in networks), strict=True))
                if (seconds := cone.setup_seconds + search + self._runs * run) < way.seconds:
                    ways[-1] = _Way(cone, networks, run, seconds)
            total, running = total + ways[-1].seconds, running + ways[-1].run_seconds
        return sorted(ways, key=lambda way: -way.seconds if way.is_settled else 0)

    def _by_sweep(self, cone: Cone) -> _Way:
        return _Way(cone, [], cone.swept.seconds, self._runs * cone.swept.seconds)

    def _networks(self, cone: Cone) -> list[NetworkRoute]:
        return [NetworkRoute(self._simulation, each, cone.gates) for each in joined(cone.terms)]

    def _built(self, way: _Way, known: Products) -> Sequence[Route]:
        if way.is_settled and not way.networks:
            return [SweptRoute(self._simulation, way.cone, known)]
        return way.networks or self._networks(way.cone)

    def _refuse_if_long(self, ways: list[_Way]) -> None:
        """The planner checks each network as it comes, but knows nothing of their sum."""
        if len(ways) > 1 and (seconds := _run_seconds(ways)) > self._limit:
            for route in ways[0].networks:
                self._simulation.require(route.network)
            self._simulation.require_total(seconds, f"the {len(ways):,} light cones")

    def _price(self, route: NetworkRoute, rival: float) -> tuple[float, float]:
        """Give the seconds of a run and of the search, which must take less than the rival way."""
        found = self._simulation.price(route.network, min(self._allowed, rival), self._runs)
        self._allowed -= found.effort
        # A checkpoint knows a network by its operands, and a long search must see them all.
        is_short = found.seconds <= SHORT_RUN_SECONDS and not found.effort
        if is_short and not self._simulation.has_checkpoint:
            route.fold(found.tree)
        run = found.seconds + SECONDS_PER_NETWORK + SECONDS_PER_OPERAND * len(route.tensors)
        return run * (GRADIENT_RUNS if self._has_gradient else 1), found.effort
