"""Draws exact samples of a circuit's classical bits, by the way that is priced quickest."""

import math
from collections.abc import Sequence

import numpy as np

from einweave.backends import arrays
from einweave.backends.device import CPU
from einweave.problems.circuits.bits import as_bits, drawn, rounded_up
from einweave.problems.circuits.blocks import in_groups, in_narrow_order, in_runs
from einweave.problems.circuits.gates import Gate, Wires, light_cone
from einweave.problems.circuits.histories import Histories, price_histories
from einweave.problems.circuits.redraws import Redraws
from einweave.problems.circuits.simulation import (
    NO_SWEEP,
    SEARCH_SHARE,
    SETUP_SECONDS_PER_GATE,
    Simulation,
    Swept,
    WholeState,
)
from einweave.problems.circuits.sweeps import Sizing
from einweave.semiring import Array

STATE_COPIES = 4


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
        by_wire = route.run(simulation, angles, len(page), generator)
        for column, bit in enumerate(wiring.bits):
            if not isinstance(bit, bool) and bit in by_wire:
                page[:, column] = by_wire[bit]
    return found


class _Distribution:
    """Draws from the diagonal of a density matrix, which suits many shots of few noisy qubits."""

    def __init__(
        self, simulation: Simulation, gates: Sequence[Gate], wires: Wires, swept: Swept, shots: int
    ) -> None:
        self._state = WholeState(gates, wires, True, simulation.dtype)
        self._wires, self._swept, self.page_shots = wires, swept, shots

    def run(
        self, simulation: Simulation, angles: Array, shots: int, generator: np.random.Generator
    ) -> dict[int, Array]:
        wires = self._wires
        with simulation.sweeping(self._swept):
            rows_then_columns = [2 * wire + side for side in (0, 1) for wire in wires]
            state = self._state.run(angles, self._swept.device, rows_then_columns)
            weights = arrays.moved(state[:: 1 + (1 << len(wires))], CPU).real.clip(0, None)
            chosen = drawn(weights[None], np.zeros(shots, int), generator)
            return dict(zip(wires, as_bits(chosen, len(wires)).T, strict=True))


def _quicker_route(simulation: Simulation, shots: int) -> Histories | _Distribution | Redraws:
    wiring = simulation.wiring
    observed = {bit: True for bit in wiring.bits if not isinstance(bit, bool)}
    runs = in_runs(gates := light_cone([*wiring.gates, *wiring.readout], observed))
    blocks, sizing = in_groups(in_narrow_order(runs)), Sizing.of(gates, observed)
    by_history, page_shots = price_histories(simulation, blocks, shots)
    by_density = simulation.swept(sizing.sizes, STATE_COPIES) if sizing.is_mixed else NO_SWEEP
    seconds = min(by_history.seconds, by_density.seconds)
    if SEARCH_SHARE * seconds > SETUP_SECONDS_PER_GATE * len(runs):
        redraws = Redraws(simulation, runs, shots)
        if redraws.is_quicker(simulation, seconds):
            return redraws
    if by_density.seconds < by_history.seconds:
        return _Distribution(simulation, gates, tuple(observed), by_density, shots)
    return Histories(simulation, blocks, by_history, page_shots)
