"""Finds a model's best score, and an assignment that has it, in max-plus."""

from dataclasses import replace
from typing import Any

import numpy as np

from einweave.problems.model import Model
from einweave.problems.questions import limbs
from einweave.problems.questions.sums import ModelSum, draw
from einweave.problems.solver import Solver
from einweave.semiring import Array

# Integer kernels keep three bits for the sign and for infinity.
MAX_SCORES = {np.dtype(f"i{size}"): 2 ** (8 * size - 3) for size in (2, 4, 8)}
MAX_WORD_SCORE = max(MAX_SCORES.values())
ROUNDED_BITS = 58  # The differences of scores this long, rounded up, still fit that bound.


def best_score(solver: Solver, model: Model) -> Any:
    """Find the greatest score of a model that allows some assignment."""
    if _is_long(model) and (total := _total_in_limbs(solver, model)):
        return limbs.joined(total.value)
    return np.asarray(solver.contract(model.equation, _narrowest(model), "max-plus")).item()


def best_assignment(solver: Solver, model: Model) -> list[int]:
    """Find the best state for each variable. If every assignment is forbidden, so is this one."""
    if _is_long(model):
        if (states := _proven_by_rounding(solver, model)) is not None:
            return states
        if total := _total_in_limbs(solver, model):
            return list(draw(solver, model, total, 1)[0].tolist())
    # The gradient of a maximum is one at the entries of its term, and zero elsewhere.
    with solver.running(model.equation, tables := _narrowest(model), "max-plus") as planned:
        gradients = planned.gradient(*tables, wrt=model.owned_axes)
    states = [0] * len(model.extents)
    for table, gradient in zip(model.owned_axes, gradients, strict=True):
        entry = int(gradient.argmax())
        for variable in reversed(model.scopes[table]):
            entry, states[variable] = divmod(entry, model.extents[variable])
    return states


def score_bound(model: Model) -> int:
    """Bound the magnitude of any sum of a model's integer scores."""
    magnitudes = abs(np.where(model.is_allowed, model.scores, 0))
    return sum(np.maximum.reduceat(magnitudes, model.starts[:-1]).tolist())


def as_integers(model: Model, dtype: np.dtype[Any]) -> Array:
    """Cast the scores, with the dtype's least value for minus infinity."""
    return np.where(model.is_allowed, model.scores, np.iinfo(dtype).min).astype(dtype)


def _is_long(model: Model) -> bool:
    return bool(model.scores.dtype == object) and score_bound(model) >= MAX_WORD_SCORE


def _total_in_limbs(solver: Solver, model: Model) -> ModelSum | None:
    if (split := limbs.split(model, score_bound(model))) is None:
        return None
    return ModelSum.of(solver, model, limbs.maximum(split.shape[1]), model.tables(split))


def _proven_by_rounding(solver: Solver, model: Model) -> list[int] | None:
    """Find the best assignment for scores rounded to a word, and keep it if provably optimal.

    Each entry's gain over the one that this assignment takes is rounded up. If no assignment then
    gains in total, none does without rounding.
    """
    shift = score_bound(model).bit_length() - ROUNDED_BITS

    def with_scores(scores: Array) -> Model:
        return replace(model, scores=np.where(model.is_allowed, scores, model.scores))

    gains = np.where(model.is_allowed, model.scores, 0)
    states = best_assignment(solver, with_scores(gains >> shift))
    for scope, table in zip(model.scopes, model.tables(gains), strict=True):
        table -= table[tuple(states[variable] for variable in scope)]
    return states if best_score(solver, with_scores(-(-gains >> shift))) == 0 else None


def _narrowest(model: Model) -> list[Array]:
    """Give the tables in the narrowest dtype that adds them exactly."""
    if model.scores.dtype == object:
        needed = score_bound(model)
        for dtype, most in MAX_SCORES.items():
            if needed < most:
                return model.tables(as_integers(model, dtype))
    return model.tables(model.scores)
