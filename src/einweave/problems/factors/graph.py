"""What every question is asked of: variables with a few states each, and tables that score them.

An assignment's score is the sum of one entry from each table, and minus infinity forbids it. A
variable is a label and a table is an operand, so a question is a choice of semiring.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from einweave._support.collector import collector_paused
from einweave._support.forks import cached_property
from einweave.network import Equation, Network
from einweave.problems.factors.terms import FORBIDDEN, Factor, Scope
from einweave.semiring import Array


class Axes(NamedTuple):
    """Some axes of the tables. Each field has an element for each."""

    tables: Array
    variables: Array
    strides: Array
    extents: Array


class Weights(NamedTuple):
    """The exponentials of the scores, with each table scaled."""

    entries: Array
    log_scale: float  # of all that the tables were divided by
    keeps_every_entry: bool  # None of them has underflowed.


@dataclass(frozen=True)
class FactorGraph:
    extents: Sequence[int]  # by variable; one that has a single state is in no scope
    scopes: Sequence[Scope]
    scores: Array  # the tables, end to end
    # Whole scores are floats if all their sums are exact, and otherwise Python's integers.
    is_whole: bool = False

    @staticmethod
    @collector_paused()
    def of(
        extents: Sequence[int],
        factors: Iterable[Factor],
        is_whole: bool = False,
        dtype: Any = np.float64,
    ) -> "FactorGraph":
        factors = [_without_fixed(factor, extents, dtype) for factor in factors]
        scored = {variable for scope, _ in factors for variable in scope}
        factors += (
            Factor((variable,), np.zeros(extent, dtype))
            for variable, extent in enumerate(extents)
            if extent > 1 and variable not in scored
        )
        factors = _absorbed([*factors, Factor((), np.zeros((), dtype))])
        scores = np.concatenate([scores.ravel() for _, scores in factors], dtype=dtype)
        graph = FactorGraph(extents, [scope for scope, _ in factors], scores, is_whole)
        if not graph.has_forbidden_table:
            return graph
        return FactorGraph([1] * len(extents), [()], np.array([FORBIDDEN]), is_whole)

    @cached_property
    def equation(self) -> Equation:
        return Equation(tuple(self.scopes), ())

    @cached_property
    def network(self) -> Network:
        return Network(self.scopes, (), dict(enumerate(self.extents)))

    @cached_property
    def is_allowed(self) -> Array:
        return self.scores != FORBIDDEN

    @cached_property
    def allowed_shares(self) -> Array:
        """The share of each table's entries that is allowed."""
        allowed = np.add.reduceat(self.is_allowed, self.starts[:-1], dtype=np.int64)
        return allowed / np.diff(self.starts)

    @cached_property
    def least(self) -> Array:
        """Each table's least score that is allowed."""
        scores = np.where(self.is_allowed, self.scores, math.inf)
        return np.minimum.reduceat(scores, self.starts[:-1])

    @cached_property
    def greatest(self) -> Array:
        return np.maximum.reduceat(self.scores, self.starts[:-1])

    @cached_property
    def mean_range(self) -> float:
        """The mean range of scores in the tables whose allowed entries differ, or else one."""
        ranges = self.greatest - self.least
        return float(ranges[ranges > 0].mean()) if (ranges > 0).any() else 1.0

    @property
    def has_forbidden_table(self) -> bool:
        """Whether some table forbids all its entries, so that no assignment is allowed."""
        return not self.allowed_shares.all()

    @cached_property
    def starts(self) -> list[int]:
        """Where each table starts in `scores`, and where the last ends."""
        return [*itertools.accumulate(map(math.prod, self._shapes), initial=0)]

    def tables(self, entries: Array) -> list[Array]:
        """Cut an array that is laid out like `scores` into operands. It may have further axes."""
        bounds, further = itertools.pairwise(self.starts), entries.shape[1:]
        return [
            entries[start:stop].reshape(shape + further)
            for shape, (start, stop) in zip(self._shapes, bounds, strict=True)
        ]

    @cached_property
    def owned(self) -> Axes:
        """The first axis that each variable has. That axis's table *owns* the variable."""
        _, firsts = np.unique(self.axes.variables, return_index=True)
        return Axes(*(field[np.sort(firsts)] for field in self.axes))

    @cached_property
    def owners(self) -> tuple[int, ...]:
        """The tables that own a variable. Table 0 is always there."""
        return tuple(dict.fromkeys([0, *self.owned.tables.tolist()]))

    def along(self, variable: int, entries: Array) -> Array:
        """View the table that owns a variable with four axes: the second is its, the last cases."""
        start, stop, stride = self._places[variable]
        return entries[start:stop].reshape(-1, self.extents[variable], stride, entries.shape[1])

    def unscored(self) -> "FactorGraph":
        """Give the same network, in which every allowed assignment scores zero."""
        return replace(self, scores=np.where(self.is_allowed, 0.0, FORBIDDEN))

    def score(self, states: Array) -> Array:
        """Give the score of each row of states."""
        entries = np.array(self.starts[:-1])[:, None].repeat(len(states), axis=1)
        tables, variables, strides, _ = self.axes
        present, firsts = np.unique(tables, return_index=True)
        entries[present] += np.add.reduceat(states.T[variables] * strides[:, None], firsts)
        return self.scores[entries].sum(axis=0)

    @cached_property
    def integers(self) -> Array:
        """Whole scores as Python's integers, among minus infinities."""
        whole = np.where(self.is_allowed, self.scores, 0)
        whole = whole if whole.dtype == object else whole.astype(np.int64).astype(object)
        return np.where(self.is_allowed, whole, FORBIDDEN)

    @cached_property
    def score_bound(self) -> int:
        """A bound on the magnitude of any sum of whole scores."""
        magnitudes = abs(np.where(self.is_allowed, self.scores, 0))
        return int(np.maximum.reduceat(magnitudes, self.starts[:-1]).sum())

    @cached_property
    def weights(self) -> Weights:
        """The scores' exponentials, with each table divided by its largest sum over what it owns.

        Like conditional probabilities, the tables of any part of the network then sum to at most 1.
        """
        entries, owned = self.scores.astype(np.float64), set(self.owned.variables.tolist())
        logs: list[float] = []
        for scope, table in zip(self.scopes, self.tables(entries), strict=True):
            axes = tuple(axis for axis, variable in enumerate(scope) if variable in owned)
            owned.difference_update(scope)
            if (peak := table.max()) == FORBIDDEN:
                table[...] = 0
                continue
            np.exp(table - peak, out=table)
            table /= (bound := table.sum(axis=axes).max())
            logs += peak, math.log(bound)
        keeps_every_entry = (entries[self.is_allowed] >= np.finfo(float).tiny).all()
        return Weights(entries, math.fsum(logs), bool(keeps_every_entry))

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [tuple(map(self.extents.__getitem__, scope)) for scope in self.scopes]

    @cached_property
    def axes(self) -> Axes:
        """Every table's, in order."""
        rows: list[int] = []
        for table, (scope, shape) in enumerate(zip(self.scopes, self._shapes, strict=True)):
            stride = math.prod(shape)
            for variable, extent in zip(scope, shape, strict=True):
                rows += table, variable, (stride := stride // extent), extent
        return Axes(*np.array(rows, np.int64).reshape(-1, 4).T)

    @cached_property
    def _places(self) -> dict[int, tuple[int, int, int]]:
        rows = zip(*(field.tolist() for field in self.owned), strict=True)
        return {x: (self.starts[i], self.starts[i + 1], stride) for i, x, stride, _ in rows}


def _without_fixed(factor: Factor, extents: Sequence[int], dtype: Any) -> Factor:
    """Drop the axes of variables that have one state, and cast the table."""
    scope, scores = factor
    if scores.dtype != dtype:  # A constraint's zeros must not round the integers that they join.
        scores = np.where(scores == 0, np.zeros((), dtype), scores.astype(dtype))
    if 1 in scores.shape:
        scope, scores = tuple(x for x in scope if extents[x] > 1), scores.squeeze()
    return factor if scores is factor.scores else Factor(scope, scores)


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
