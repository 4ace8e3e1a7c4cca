"""Draws exact samples of a circuit's wires, for all shots at once, in either of two ways.

- A sweep draws each wire as soon as its last gate has acted, and keeps a state for each history
  that some shot has. A channel's wires are drawn too, which picks its Kraus operator.
- Where those states would be too large, the circuit grows by a group of gates at a time, and only
  that group's wires are drawn again, from amplitudes with the other bits fixed (Bravyi, Gosset and
  Liu, "How to simulate quantum measurement without computing marginals", 2022).
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from einweave.api.einsum import einsum
from einweave.backends import arrays
from einweave.backends.device import CPU
from einweave.errors import ArgumentError
from einweave.problems.circuits.batches import PAGE_SHARE, Batches, distinct_rows, rounded_up
from einweave.problems.circuits.blocks import (
    Products,
    Run,
    block_of,
    finishing,
    in_groups,
    in_narrow_order,
    in_runs,
    live_counts,
    wires_of,
)
from einweave.problems.circuits.gates import Gate, Wires, light_cone
from einweave.problems.circuits.given import GivenNetwork, as_bits
from einweave.problems.circuits.simulation import (
    NO_SWEEP,
    SETUP_SECONDS_PER_GATE,
    Loader,
    Simulation,
    Swept,
)
from einweave.problems.circuits.sweeps import Application
from einweave.semiring import Array

STATE_COPIES, PASSES_PER_BLOCK = 6, 2
# The states of more shots than fill so many elements gain nothing by being together.
PAGE_ELEMENTS = 1 << 22
# Each group costs a plan, and each more wire in it doubles the amplitudes for each shot.
MIN_GROUP_WIRES, MAX_GROUP_WIRES = 4, 12


def samples(simulation: Simulation, parameters: Array, shots: int) -> Array:
    """Give a row of the circuit's classical bits for each shot."""
    wiring, generator = simulation.wiring, np.random.default_rng(simulation.solver.seed)
    found = np.zeros((shots, len(wiring.bits)), np.uint8)
    found[:, [i for i, bit in enumerate(wiring.bits) if bit is True]] = 1
    if not shots:
        return found
    size = rounded_up(shots)
    route = simulation.remembered((samples, size), lambda: _quicker_route(simulation, size))
    angles, pages = wiring.angles.inputs(parameters), math.ceil(shots / route.page_shots)
    for page in np.array_split(found, pages):
        drawn = route.run(simulation, angles, len(page), generator)
        for column, bit in enumerate(wiring.bits):
            if not isinstance(bit, bool) and bit in drawn:
                page[:, column] = drawn[bit]
    return found


def _quicker_route(simulation: Simulation, shots: int) -> "_Histories | _Redraws":
    wiring = simulation.wiring
    observed = {bit: True for bit in wiring.bits if not isinstance(bit, bool)}
    runs = in_runs(light_cone([*wiring.gates, *wiring.readout], observed))
    blocks = in_groups(in_narrow_order(runs))
    swept, page_shots = _price_of_histories(simulation, blocks, shots)
    if swept.seconds > SETUP_SECONDS_PER_GATE * len(runs):
        redraws = _Redraws(simulation, runs, shots)
        if redraws.is_quicker(simulation, swept.seconds):
            return redraws
    return _Histories(simulation, blocks, swept, page_shots)


def _drawn(weights: Array, rows: Array, generator: np.random.Generator) -> Array:
    """Draw a column for each of some rows, in proportion to that row's weights."""
    sums = np.cumsum(weights, axis=1, dtype=float)
    if not (sums[:, -1] > 0).all():
        raise ArgumentError("a shot's probabilities left the range of floats; use complex128")
    # Row r's sums then climb from r to r + 1, so that one search serves all the rows.
    sums = sums / sums[:, -1:] + np.arange(len(sums))[:, None]
    points = np.minimum(rows + generator.random(len(rows)), np.nextafter(rows + 1.0, 0))
    return sums.ravel().searchsorted(points, side="right") - rows * weights.shape[1]


def _price_of_histories(
    simulation: Simulation, blocks: Sequence[Sequence[Run]], shots: int
) -> tuple[Swept, int]:
    """Price the sweep, and choose how many shots go through it at a time."""
    groups = [[gate for run in block for gate in run] for block in blocks]
    ending = finishing(groups)
    widths = [*live_counts(groups, ending)]
    drawn = [*itertools.accumulate(map(len, ending), initial=0)]

    def sizes(page: int) -> list[int]:
        return [
            min(page, 1 << min(n, 62)) << width for width, n in zip(widths, drawn, strict=False)
        ]

    page, worthwhile = shots, max([PAGE_ELEMENTS, *(4 * size for size in sizes(1))])
    while page:
        repeats = PASSES_PER_BLOCK * math.ceil(shots / page)
        swept = simulation.swept(sizes(page), STATE_COPIES, repeats)
        if swept.seconds < math.inf and swept.cost.largest_tensor <= worthwhile:
            return swept, page
        page //= 2
    return NO_SWEEP, shots


class _Histories:
    """A sweep of states that have a first axis for the histories, which is H in the equations."""

    def __init__(
        self, simulation: Simulation, blocks: Sequence[Sequence[Run]], swept: Swept, page_shots: int
    ) -> None:
        known: Products = {}
        gates = [block_of(block, known) for block in blocks]
        self._steps: list[tuple[Application, Wires]] = []
        live: Wires = ()
        for gate, ended in zip(gates, finishing([[gate] for gate in gates]), strict=True):
            self._steps.append((step := Application.of(gate, live, ended), ended))
            live = step.wires[len(ended) :]
        self._loader = Loader([step.matrix for step, _ in self._steps], simulation.dtype)
        self._swept, self.page_shots = swept, page_shots

    def run(
        self, simulation: Simulation, angles: Array, shots: int, generator: np.random.Generator
    ) -> dict[int, Array]:
        device, found = self._swept.device, dict[int, Array]()
        with simulation.sweeping(self._swept):
            matrices = self._loader.load(self._loader.replay.run(angles), device)
            states = arrays.library(device).ones((1, 1), simulation.dtype)
            histories = np.zeros(shots, int)  # of each shot
            for (step, ended), matrix in zip(self._steps, matrices, strict=True):
                states = states.reshape(len(states), *step.shape)
                if not ended:
                    states = _applied(step, matrix, states)
                    continue
                outcomes = _Outcomes(step, matrix, states, 1 << len(ended))
                del states
                weights = arrays.moved(outcomes.weights, CPU)
                drawn = _drawn(weights, histories, generator)
                found |= zip(ended, as_bits(drawn, len(ended)).T, strict=True)
                codes = histories * weights.shape[1] + drawn
                is_taken = np.bincount(codes, minlength=weights.size) > 0
                taken, histories = np.flatnonzero(is_taken), (is_taken.cumsum() - 1)[codes]
                states = outcomes.states(arrays.moved(taken, device))
                del outcomes
        return found


def _applied(step: Application, matrix: Array, states: Array) -> Array:
    own = "H" * (matrix.ndim > 1 + len(step.inputs))
    return einsum(f"{own}Z{step.inputs},H{step.state}->HZ{step.rest}", matrix, states, order="C")


class _Outcomes:
    """The `weights` of what a step's first outputs may be, and the states that each would leave."""

    def __init__(self, step: Application, matrix: Array, states: Array, count: int) -> None:
        self._step, self._count, size = step, count, matrix.size // len(matrix)
        self._operators = None
        if not step.rest or len(matrix) <= 2 * size or len(matrix) == count:
            self._states = _applied(step, matrix, states).reshape(len(states) * count, -1)
            parts = self._states.view(states.real.dtype)
            self.weights = einsum("hi,hi->h", parts, parts).reshape(-1, count)
            return
        # A channel has many outcomes, so only the operator that is drawn is applied.
        self._states, self._operators = states, matrix.reshape(count, -1, *matrix.shape[1:])
        twins = dict(zip(step.inputs, "MNOPQRSTUVWXY", strict=False))
        other, columns = ("".join(twins.get(x, x) for x in y) for y in (step.state, step.inputs))
        equation = f"H{step.state},H{other}->H{step.inputs}{columns}"
        density = einsum(equation, states, states.conj(), order="C").reshape(-1, size, size)
        kraus = matrix.reshape(count, -1, size)
        self.weights = einsum("hij,mzi,mzj->hm", density, kraus, kraus.conj()).real.clip(0, None)

    def states(self, taken: Array) -> Array:
        """Give the normalised states for some pairs of a history and an outcome, by their numbers."""
        scales = self.weights.ravel()[taken] ** -0.5
        if self._operators is None:
            parts = self._states.view(scales.dtype)[taken]
            parts *= scales[:, None]
            return parts.view(self._states.dtype)
        operators = self._operators[taken % self._count]
        operators *= scales.reshape(-1, *[1] * (operators.ndim - 1))
        return _applied(self._step, operators, self._states[taken // self._count])


class _Group(NamedTuple):
    stop: int  # the gates up to its last
    wires: Wires  # that it may change


class _Redraws:
    def __init__(self, simulation: Simulation, runs: Sequence[Run], shots: int) -> None:
        elements = min(
            PAGE_ELEMENTS, PAGE_SHARE * simulation.limit_bytes / simulation.dtype.itemsize
        )
        width = int(elements // shots).bit_length() - 1
        groups = [*_groups(runs, min(max(width, MIN_GROUP_WIRES), MAX_GROUP_WIRES))][::-1]
        self._gates = [gate for gates, _ in groups for gate in gates]
        stops = itertools.accumulate(len(gates) for gates, _ in groups)
        self._groups = [
            _Group(x, wires) for x, (_, wires) in zip(stops, groups, strict=True) if wires
        ]
        widest = max((len(group.wires) for group in self._groups), default=0)
        self._shots, self.page_shots = shots, min(shots, max(1, int(elements) >> widest))
        self._batches: dict[_Group, tuple[Wires, Batches]] = {}

    def is_quicker(self, simulation: Simulation, rival: float) -> bool:
        """Price the networks, the last and costliest first, for as long as they may win."""
        seconds = SETUP_SECONDS_PER_GATE * sum(group.stop for group in self._groups)
        running, limit = 0.0, simulation.solver.run_limit
        for group in reversed(self._groups):
            if seconds + running >= rival:
                return False
            gates = self._gates[: group.stop]
            given = tuple(sorted(wires_of(gates).difference(group.wires)))
            first_input = len(simulation.wiring.angles)
            network = GivenNetwork(gates, given, set(given), group.wires, first_input, True)
            batches = Batches(simulation, network, self.page_shots, rival - seconds - running)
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
            strings, rows = distinct_rows(bits.T)
            sizes = abs(batches.run(simulation, angles, strings)[0]).astype(float)
            with simulation.solver.timing("run"):
                drawn = _drawn(sizes**2, rows, generator)
                found |= zip(group.wires, as_bits(drawn, len(group.wires)).T, strict=True)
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
        return (
            len(changed[position] - opened) * bool(opened),
            -contacts,
            -depths[position],
            position,
        )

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
