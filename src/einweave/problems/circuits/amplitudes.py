"""The amplitudes of some strings of bits: from the whole state, or from a network."""

import math

import numpy as np

from einweave.backends import arrays
from einweave.backends.device import CPU
from einweave.network import Equation
from einweave.problems.circuits.batches import Batches
from einweave.problems.circuits.bits import as_numbers, rounded_up
from einweave.problems.circuits.blocks import wires_of
from einweave.problems.circuits.gates import Wires
from einweave.problems.circuits.given import GivenNetwork
from einweave.problems.circuits.network import OPEN, circuit_network, simplify
from einweave.problems.circuits.simulation import (
    SEARCH_SHARE,
    SETUP_SECONDS_PER_GATE,
    Loader,
    Simulation,
    WholeState,
)
from einweave.problems.circuits.sweeps import Sizing
from einweave.runtime.cache import CALLS
from einweave.semiring import Array

STATE_COPIES = 4
MAX_KEPT_BYTES = 16 << 20  # of a state in which later bits are only looked up
# In a shorter list, bits agree by chance, and a network that relied on that would not serve again.
MIN_STRINGS_TO_SHARE = 16


def amplitudes(
    simulation: Simulation, parameters: Array, bits: Array, is_open: Array
) -> tuple[Array, int]:
    """Give a row of amplitudes for each row of bits, and the power of two that multiplies them.

    `bits` has a column for each qubit that is not open.
    """
    wires, angles = np.array(simulation.wiring.qubits), simulation.wiring.angles.inputs(parameters)
    given, opened = tuple(wires[~is_open].tolist()), tuple(wires[is_open].tolist())
    if len(bits) == 1 and simulation.has_checkpoint:
        return _with_bits_built_in(simulation, angles, dict(zip(given, bits[0], strict=True)))
    is_varying = (bits != bits[0]).any(axis=0) | (1 < len(bits) < MIN_STRINGS_TO_SHARE)
    varying = frozenset(wires[~is_open][is_varying].tolist())
    question = given, varying, opened, rounded_up(len(bits))
    routes = simulation.remembered((_Routes, question), lambda: _Routes(simulation, *question))
    return routes.run(simulation, angles, bits)


class _Routes:
    """A sweep, a network or both, for strings that vary on certain wires."""

    def __init__(
        self,
        simulation: Simulation,
        given: Wires,
        varying: frozenset[int],
        opened: Wires,
        strings: int,
    ) -> None:
        gates, self._question = simulation.wiring.gates, (given, varying, opened, strings)
        live = wires_of(gates).union(opened)
        self._swept = swept = simulation.swept(Sizing.of_vector(gates, live).sizes, STATE_COPIES)
        allowed = SEARCH_SHARE * swept.seconds - SETUP_SECONDS_PER_GATE * len(gates)
        self._batches = self._network(simulation, allowed) if allowed > 0 else None
        is_swept = swept.seconds < (self._batches.seconds if self._batches else math.inf)
        self._state_key = object()  # of the last state, in the cache that all circuits share
        self._state = WholeState(gates, live, False, simulation.dtype) if is_swept else None

    def run(self, simulation: Simulation, angles: Array, bits: Array) -> tuple[Array, int]:
        if self._state:
            with simulation.sweeping(self._swept):
                found = self._looked_up(self._state, angles, bits)
            if abs(found).max() > simulation.least:  # A sweep has no exponent.
                return found, 0
        if not self._batches:
            with simulation.solver.timing("plan"):
                self._batches = self._network(simulation, math.inf)
        return self._batches.run(simulation, angles, bits)

    def _network(self, simulation: Simulation, allowed: float) -> Batches:
        given, varying, opened, strings = self._question
        gates, first_input = simulation.wiring.gates, len(simulation.wiring.angles)
        network = GivenNetwork(gates, given, varying, opened, first_input)
        return Batches(simulation, network, strings, allowed)

    def _looked_up(self, whole: WholeState, angles: Array, bits: Array) -> Array:
        (given, _, opened, _), device = self._question, self._swept.device
        last_angles, state = CALLS.get(self._state_key) or (None, None)
        if state is None or last_angles != angles.tobytes():
            state = whole.run(angles, device, [x for x in (*given, *opened) if x in whole.wires])
            if state.nbytes <= MAX_KEPT_BYTES:
                CALLS.put(self._state_key, (angles.tobytes(), state), state.nbytes)
        is_live = np.isin(given, whole.wires)  # The others have no gates, and are still 0.
        rows = arrays.moved(as_numbers(bits[:, is_live]), device)
        found = arrays.moved(state.reshape(-1, 1 << len(opened))[rows], CPU)
        found[bits[:, ~is_live].any(axis=1)] = 0
        return found


def _with_bits_built_in(
    simulation: Simulation, angles: Array, bits: dict[int, int]
) -> tuple[Array, int]:
    """Simplify for these very bits. A checkpoint knows one amplitude by that network."""
    wiring = simulation.wiring
    ends = {wire: str(bits.get(wire, OPEN)) for wire in wiring.qubits}
    with simulation.solver.timing("plan"):
        operands, output = simplify(circuit_network(wiring.gates, ends))
    tensors = [operand.tensor for operand in operands]
    loaded, exponent = Loader(tensors, simulation.dtype).load_scaled(angles, simulation.least, CPU)
    equation = Equation(tuple([operand.labels for operand in operands]), output)
    values, power = simulation.solver.contract(equation, loaded, return_exponent=True)
    return np.reshape(values, (1, -1)), exponent + power
