"""Samples a circuit that is too wide for a sweep, from amplitudes alone.

The circuit grows by a group of gates at a time. Only that group's wires are then drawn again, from
the amplitudes with each shot's other bits given (Bravyi, Gosset and Liu, "How to simulate quantum
measurement without computing marginals", 2022). All the shots are one batch.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from einweave.problems.circuits.batches import PAGE_SHARE, Batches
from einweave.problems.circuits.bits import as_bits, drawn
from einweave.problems.circuits.blocks import Run, wires_of
from einweave.problems.circuits.gates import Gate, Wires
from einweave.problems.circuits.given import GivenNetwork
from einweave.problems.circuits.simulation import SEARCH_SHARE, SETUP_SECONDS_PER_GATE, Simulation
from einweave.semiring import Array

PAGE_ELEMENTS = 1 << 22  # of the amplitudes that are drawn from at a time
# Each group costs a plan, and each more wire in it doubles the amplitudes for each shot.
MIN_GROUP_WIRES, MAX_GROUP_WIRES = 4, 12


class _GateGroup(NamedTuple):
    stop: int  # the gates up to its last
    wires: Wires  # that it may change


class Redraws:
    """The groups and their networks, which `is_quicker` makes."""

    def __init__(self, simulation: Simulation, runs: Sequence[Run], shots: int) -> None:
        room = PAGE_SHARE * simulation.limit_bytes / simulation.dtype.itemsize
        elements = int(min(PAGE_ELEMENTS, room))
        width = (elements // shots).bit_length() - 1
        groups = [*_groups(runs, min(max(width, MIN_GROUP_WIRES), MAX_GROUP_WIRES))][::-1]
        self._gates = [gate for gates, _ in groups for gate in gates]
        stops = itertools.accumulate(len(gates) for gates, _ in groups)
        self._groups = [
            _GateGroup(x, wires) for x, (_, wires) in zip(stops, groups, strict=True) if wires
        ]
        widest = max((len(group.wires) for group in self._groups), default=0)
        self._shots, self.page_shots = shots, min(shots, max(1, elements >> widest))
        self._batches: dict[_GateGroup, tuple[Wires, Batches]] = {}

    def is_quicker(self, simulation: Simulation, rival: float) -> bool:
        """Price the networks, the last and costliest first, for as long as they may win."""
        seconds = SETUP_SECONDS_PER_GATE * sum(group.stop for group in self._groups)
        running, limit = 0.0, simulation.solver.run_limit
        allowed = SEARCH_SHARE * rival - seconds
        for group in reversed(self._groups):
            if allowed < 0 or seconds + running >= rival:
                return False
            gates = self._gates[: group.stop]
            given = tuple(sorted(wires_of(gates).difference(group.wires)))
            first_input = len(simulation.wiring.angles)
            network = GivenNetwork(gates, given, set(given), group.wires, first_input, True)
            batches = Batches(simulation, network, self.page_shots, allowed)
            allowed -= batches.effort
            self._batches[group] = given, batches
            running += batches.seconds * self._shots / self.page_shots
            if running > limit and rival == math.inf:
                simulation.require(batches.single)
                simulation.require_total(running, f"{self._shots:,} shots' amplitudes")
        return seconds + running < rival

    def run(
        self, simulation: Simulation, angles: Array, shots: int, generator: np.random.Generator
    ) -> dict[int, Array]:
        found: dict[int, Array] = {}
        zeros = np.zeros(shots, np.uint8)
        for group in self._groups:
            given, batches = self._batches[group]
            bits = np.array([found.get(wire, zeros) for wire in given], np.uint8).reshape(-1, shots)
            sizes = abs(batches.run(simulation, angles, bits.T)[0]).astype(float)
            with simulation.solver.timing("run"):
                chosen = drawn(sizes**2, np.arange(shots), generator)
                found |= zip(group.wires, as_bits(chosen, len(group.wires)).T, strict=True)
        return found


def _groups(runs: Sequence[Run], width: int) -> Iterator[tuple[list[Gate], Wires]]:
    """Yield groups of gates that change few wires, from the end of the circuit back.

    Each grows from one of the deepest gates to its neighbours. It then takes in earlier gates too,
    which narrows the network that is left, and its open wires meet only late in the tree.
    """
    stacks, neighbours = defaultdict[int, list[int]](list), defaultdict[int, set[int]](set)
    wires, depths = [*map(wires_of, runs)], list[int]()
    changed = [{x for gate in run for x in gate.reach if not gate.reach[x]} for run in runs]
    for position, own in enumerate(wires):
        depths.append(1 + max((depths[stacks[x][-1]] for x in own if stacks[x]), default=0))
        for wire in own:
            stacks[wire].append(position)
            neighbours[wire] |= own

    def last_on(some: Iterable[int]) -> set[int]:
        tops = {stacks[wire][-1] for wire in some if stacks[wire]}
        return {top for top in tops if all(stacks[wire][-1] == top for wire in wires[top])}

    def rank(position: int) -> tuple[int, ...]:
        contacts = sum(len(neighbours[wire] & opened) for wire in wires[position])
        added = len(changed[position] - opened) if opened else 0
        return added, -contacts, -depths[position], position

    free = last_on([*stacks])
    while free:
        opened, taken = set[int](), list[int]()
        while fitting := [x for x in free if not opened or len(opened | changed[x]) <= width]:
            taken.append(best := min(fitting, key=rank))
            opened |= changed[best]
            for wire in wires[best]:
                stacks[wire].pop()
            free = free - {best} | last_on(wires[best])
        yield [gate for position in taken[::-1] for gate in runs[position]], tuple(sorted(opened))
