import pytest

from einweave.problems.circuits import choice, simulation, sweeps
from einweave.runtime.cache import CALLS


@pytest.fixture
def route(request, monkeypatch):
    """Overrules the cost model, which would sweep every circuit that a reference can check."""
    name = request.param
    if name in ("networks", "one network", "cones"):
        monkeypatch.setattr(simulation.Simulation, "swept", lambda *_: simulation.NO_SWEEP)
    if name in ("one network", "cones"):
        options, which = choice.RouteChoice._options, 0 if name == "one network" else -1
        monkeypatch.setattr(choice.RouteChoice, "_options", lambda *x: [options(*x)[which]])
    if name == "density matrix":
        monkeypatch.setattr(sweeps.Sizing, "of", lambda *_: sweeps.Sizing([1], True))
    if name == "histories":
        monkeypatch.setattr(sweeps.Sizing, "of", sweeps.Sizing.of_vector)
    CALLS.clear()
    yield name
    CALLS.clear()
