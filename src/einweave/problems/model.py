"""What every problem becomes: variables with a few states each, and tables that score them.

An assignment's score is the sum of one entry from each table, and minus infinity forbids it. A
variable is a label and a table is an operand, so a question about a model is a choice of semiring.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from einweave._support.collector import collector_paused
from einweave._support.forks import cached_property
from einweave.network import Equation
from einweave.semiring import Array

FORBIDDEN = -math.inf

Scope = tuple[int, ...]


class Factor(NamedTuple):
    scope: Scope  # distinct variables
    scores: Array  # with an axis for each: float64 logarithms, or Python's integers as objects


@dataclass(frozen=True)
class Model:
    extents: Sequence[int]  # by variable; one that has a single state is in no scope
    scopes: Sequence[Scope]
    scores: Array  # the tables, end to end

    @staticmethod
    @collector_paused()
    def of(extents: Sequence[int], factors: Iterable[Factor], dtype: Any = np.float64) -> "Model":
        factors = [_without_fixed(factor, extents) for factor in factors]
        scored = {variable for scope, _ in factors for variable in scope}
        factors += (
            Factor((variable,), np.zeros(extent, dtype))
            for variable, extent in enumerate(extents)
            if extent > 1 and variable not in scored
        )
        factors = _absorbed([*factors, Factor((), np.zeros((), dtype))])
        scores = np.concatenate([scores.ravel() for _, scores in factors], dtype=dtype)
        model = Model(extents, [scope for scope, _ in factors], scores)
        if np.logical_or.reduceat(model.is_allowed, model.starts[:-1]).all():
            return model
        return Model([1] * len(extents), [()], np.array([FORBIDDEN], dtype))

    @cached_property
    def equation(self) -> Equation:
        return Equation(tuple(self.scopes), ())

    @cached_property
    def is_allowed(self) -> Array:
        return self.scores != FORBIDDEN

    @cached_property
    def owned_axes(self) -> dict[int, list[int]]:
        """Map tables to the axes whose variables no earlier table has. Table 0 is always there."""
        first: dict[int, tuple[int, int]] = {}
        for table, scope in enumerate(self.scopes):
            for axis, variable in enumerate(scope):
                first.setdefault(variable, (table, axis))
        owned_axes: dict[int, list[int]] = {0: []}
        for table, axis in first.values():
            owned_axes.setdefault(table, []).append(axis)
        return owned_axes

    @cached_property
    def starts(self) -> list[int]:
        """Where each table starts in `scores`, and where the last ends."""
        return [*itertools.accumulate(map(math.prod, self._shapes), initial=0)]

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [tuple(map(self.extents.__getitem__, scope)) for scope in self.scopes]

    def tables(self, entries: Array) -> list[Array]:
        """Cut an array that is laid out like `scores` into operands. It may have further axes."""
        bounds, further = itertools.pairwise(self.starts), entries.shape[1:]
        return [
            entries[start:stop].reshape(shape + further)
            for shape, (start, stop) in zip(self._shapes, bounds, strict=True)
        ]

    def score(self, states: Sequence[int]) -> Any:
        entries = []
        for scope, start in zip(self.scopes, self.starts, strict=False):
            entry = 0
            for variable in scope:
                entry = entry * self.extents[variable] + states[variable]
            entries.append(start + entry)
        return sum(self.scores[entries])


def _without_fixed(factor: Factor, extents: Sequence[int]) -> Factor:
    if 1 not in factor.scores.shape:
        return factor
    scope = tuple(variable for variable in factor.scope if extents[variable] > 1)
    return Factor(scope, factor.scores.squeeze())


def _absorbed(factors: list[Factor]) -> list[Factor]:
    """Add each table into one that covers its scope, which costs far less than a step."""
    kept: dict[int, Factor] = {}
    by_scope: dict[frozenset[int], int] = {}
    wider: dict[int, list[frozenset[int]]] = defaultdict(list)  # the scopes kept with a variable
    widest_first = sorted(enumerate(factors), key=lambda each: -len(each[1].scope))
    for _, group in itertools.groupby(widest_first, lambda each: len(each[1].scope)):
        known = len(by_scope)
        for position, factor in group:
            own = frozenset(factor.scope)
            candidates = min((wider[variable] for variable in own), key=len, default=by_scope)
            cover = own if own in by_scope else next((x for x in candidates if own < x), own)
            target = by_scope.setdefault(cover, position)
            kept[target] = factor if target == position else _sum(kept[target], factor)
        for scope in itertools.islice(by_scope, known, None):
            for variable in scope:
                wider[variable].append(scope)
    return [kept[position] for position in sorted(kept)]


def _sum(target: Factor, part: Factor) -> Factor:
    axes = [part.scope.index(variable) for variable in target.scope if variable in part.scope]
    spread = tuple(slice(None) if variable in part.scope else None for variable in target.scope)
    scores = target.scores + part.scores.transpose(axes)[spread]
    return Factor(target.scope, np.asarray(scores, target.scores.dtype))
