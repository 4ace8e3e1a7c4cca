"""Measures terms at the end of a circuit, and differentiates their sum by its parameters."""

from collections.abc import Sequence

import numpy as np

from einweave.problems.circuits.choice import RouteChoice
from einweave.problems.circuits.simulation import Loader, Simulation, gathered
from einweave.problems.circuits.terms import TermSet
from einweave.semiring import Array


class Measurement:
    """The routes for some terms. One replay makes the tensors of them all."""

    def __init__(
        self, simulation: Simulation, terms: Sequence[TermSet], has_gradient: bool
    ) -> None:
        self._routes = RouteChoice(simulation, has_gradient).routes(terms)
        self._has_gradient = has_gradient
        tensors = [tensor for route in self._routes for tensor in route.tensors]
        self._loader = Loader(tensors, simulation.dtype)
        self._terms = [each for route in self._routes for each in route.terms]
        is_wanted = [route.differentiates(x) for route in self._routes for x in route.tensors]
        sizes = np.diff(self._loader.replay.bounds)
        self._is_differentiated = np.array(is_wanted, bool).repeat(sizes)

    def run(self, simulation: Simulation, parameters: Array, count: int) -> tuple[Array, Array]:
        """Give the sum for each of so many owners, and the gradient if that was planned."""
        angles, replay = simulation.wiring.angles, self._loader.replay
        with simulation.solver.timing("run"):
            values = replay.run(inputs := angles.inputs(parameters))
            devices = dict.fromkeys(route.device for route in self._routes)
            loaded = {device: self._loader.load(values, device) for device in devices}
        rows, gradients, start = [], [], 0
        for route in self._routes:
            operands = loaded[route.device][start : start + len(route.tensors)]
            start += len(operands)
            own_rows, own_gradients = route.run(simulation, operands, self._has_gradient)
            rows += own_rows
            gradients += own_gradients
        with simulation.solver.timing("run"):
            sums = np.zeros(count, complex)
            coefficients = np.concatenate([[], *(each.coefficients for each in self._terms)])
            owners = np.concatenate([np.zeros(0, int), *(each.owners for each in self._terms)])
            np.add.at(sums, owners, coefficients * gathered(rows))
            if not self._has_gradient:
                return sums, None
            cotangent = np.zeros_like(values)
            cotangent[self._is_differentiated] = gathered(gradients)
            return sums, angles.gradient(parameters, inputs, replay.gradient(cotangent, inputs))
