"""Samples by a sweep that draws each wire as soon as its last gate has acted.

It keeps a state of the other live wires for each *history*: each series of draws that some shot
has. A channel's wires are drawn too, which picks its Kraus operator.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from einweave.api.einsum import einsum
from einweave.backends import arrays
from einweave.backends.device import CPU
from einweave.problems.circuits.bits import as_bits, drawn
from einweave.problems.circuits.blocks import Products, Run, block_of, finishing, live_counts
from einweave.problems.circuits.gates import Wires
from einweave.problems.circuits.simulation import NO_SWEEP, Loader, Simulation, Swept
from einweave.problems.circuits.sweeps import Application
from einweave.semiring import Array

STATE_COPIES, PASSES_PER_BLOCK = 6, 2
PAGE_ELEMENTS = 1 << 22  # More shots than fill so many gain nothing by going together.


def price_histories(
    simulation: Simulation, blocks: Sequence[Sequence[Run]], shots: int
) -> tuple[Swept, int]:
    """Price the sweep, and choose how many shots go through it at a time."""
    groups = [[gate for run in block for gate in run] for block in blocks]
    ending = finishing(groups)
    widths = [*live_counts(groups, ending)]
    earlier = [*itertools.accumulate(map(len, ending), initial=0)]

    def sizes(page: int) -> list[int]:
        return [
            min(page, 1 << min(n, 62)) << width for width, n in zip(widths, earlier, strict=False)
        ]

    page, worthwhile = shots, max([PAGE_ELEMENTS, *(4 * size for size in sizes(1))])
    while page:
        repeats = PASSES_PER_BLOCK * math.ceil(shots / page)
        swept = simulation.swept(sizes(page), STATE_COPIES, repeats)
        if swept.seconds < math.inf and swept.cost.largest_tensor <= worthwhile:
            return swept, page
        page //= 2
    return NO_SWEEP, shots


class Histories:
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
                weights = arrays.moved(outcomes.weights, CPU)
                chosen = drawn(weights, histories, generator)
                found |= zip(ended, as_bits(chosen, len(ended)).T, strict=True)
                codes = histories * weights.shape[1] + chosen
                is_taken = np.bincount(codes, minlength=weights.size) > 0
                taken, histories = np.flatnonzero(is_taken), (is_taken.cumsum() - 1)[codes]
                states = outcomes.states(arrays.moved(taken, device))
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
        """Give the normalised states after some outcomes, which are numbered as weights are."""
        scales = self.weights.ravel()[taken] ** -0.5
        if self._operators is None:
            parts = self._states.view(scales.dtype)[taken]
            parts *= scales[:, None]
            return parts.view(self._states.dtype)
        operators = self._operators[taken % self._count]
        operators *= scales.reshape(-1, *[1] * (operators.ndim - 1))
        return _applied(self._step, operators, self._states[taken // self._count])
