"""The best score and an assignment that has it, in max-plus."""

from typing import Any

import numpy as np

from einweave.problems.model import Model
from einweave.problems.solver import Solver
from einweave.semiring import Array

# Integer kernels keep three bits for the sign and for infinity.
INTEGER_REACHES = {np.dtype(f"i{size}"): 2 ** (8 * size - 3) for size in (2, 4, 8)}


def best_score(solver: Solver, model: Model) -> Any:
    """Of a model that allows some assignment."""
    return np.asarray(solver.contract(model.equation, _narrowest(model), "max-plus")).item()


def best_assignment(solver: Solver, model: Model) -> list[int]:
    """A state for each variable. If every assignment is forbidden, so is this one."""
    # The gradient of a maximum is one at the entries of its term, and zero elsewhere.
    gradients = solver.gradient(model.equation, _narrowest(model), "max-plus", model.homes)
    states = [0] * len(model.extents)
    for table, gradient in zip(model.homes, gradients, strict=True):
        entry = np.unravel_index(gradient.argmax(), gradient.shape)
        for variable, state in zip(model.scopes[table], entry, strict=True):
            states[variable] = int(state)
    return states


def reach(model: Model) -> int:
    """A bound on the magnitude of any sum of a model's integer scores."""
    magnitudes = abs(np.where(model.is_allowed, model.scores, 0))
    return sum(table.max() for table in model.tables(magnitudes))


def as_integers(model: Model, dtype: np.dtype[Any]) -> Array:
    """The scores, with the dtype's own minus infinity."""
    return np.where(model.is_allowed, model.scores, np.iinfo(dtype).min).astype(dtype)


def _narrowest(model: Model) -> list[Array]:
    """The tables, in the narrowest dtype that adds them exactly."""
    if model.scores.dtype == object:
        needed = reach(model)
        for dtype, most in INTEGER_REACHES.items():
            if needed < most:
                return model.tables(as_integers(model, dtype))
    return model.tables(model.scores)
