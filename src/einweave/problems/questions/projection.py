"""Eliminates a factor graph's hidden variables, for a question that is about the shown ones.

The two kinds of sum do not commute, so all the hidden variables must go first. Each connected group
of them is contracted to one table over the shown variables that it touches. If those tables would
not fit in memory, some shown variables take each of their states in turn.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from einweave._support.units import format_count, format_seconds
from einweave.errors import RunLimitError
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.propagation import holders_of
from einweave.problems.factors.terms import FORBIDDEN, Evidence, Factor, Scope
from einweave.problems.solver import Solver
from einweave.semiring import Array

# The groups' tables are copied several times, and have half of a memory limit.
MAX_ENTRIES, BYTES_PER_ENTRY = 1 << 24, 128
SMALL_ENTRIES = 1 << 10  # A table this small counts as part of the problem.
SECONDS_PER_ENTRY, SECONDS_PER_ROUND = 2e-8, 1e-3  # on the host, at the least

Eliminate = Callable[[Solver, Batch, Scope], Array]


class _Group(NamedTuple):
    factors: list[Factor]
    boundary: Scope  # its shown variables


def projected(
    solver: Solver, graph: FactorGraph, given: Set[int], eliminate: Eliminate
) -> Iterator[tuple[Evidence, FactorGraph]]:
    """Yield graphs of the shown variables, each with the states that it has fixed for some.

    Every assignment of the shown variables belongs to one. Ask about each before taking the next.
    """
    factors = list(map(Factor, graph.scopes, graph.tables(graph.scores)))
    shown = _with_determined(factors, given)
    groups = _groups([x for x in factors if not shown.issuperset(x.scope)], shown)
    outer = [factor for factor in factors if shown.issuperset(factor.scope)]
    budget = min(MAX_ENTRIES, solver.limit_bytes / BYTES_PER_ENTRY)
    fixed, entries = _to_fix(graph.extents, [group.boundary for group in groups], budget)
    rounds = math.prod(graph.extents[variable] for variable in fixed)
    extents = [n if i in shown and i not in fixed else 1 for i, n in enumerate(graph.extents)]
    if fixed and rounds > solver.run_limit / (SECONDS_PER_ROUND + SECONDS_PER_ENTRY * entries):
        widest = max(len(group.boundary) for group in groups)
        raise RunLimitError(
            f"the question is too wide: one group of the other variables touches {widest:,} of"
            f" those that it names, which takes {format_count(rounds)} contractions, and the limit"
            f" is {format_seconds(solver.run_limit)}; name fewer variables, or raise run_limit"
        )

    def table_of(group: _Group, states: Evidence) -> Factor:
        return _eliminated(solver, graph, group, states, eliminate)

    with solver.sharing(rounds, holds_memory=entries > 0):
        tables = {i: table_of(x, {}) for i, x in enumerate(groups) if fixed.isdisjoint(x.boundary)}
        for row in itertools.product(*(range(graph.extents[x]) for x in sorted(fixed))):
            states = dict(zip(sorted(fixed), row, strict=True))
            made = [tables.get(i) or table_of(group, states) for i, group in enumerate(groups)]
            kept = [_at(factor, states) for factor in outer]
            yield states, FactorGraph.of(extents, [*kept, *made], graph.is_whole)


def _with_determined(factors: Sequence[Factor], given: Set[int]) -> set[int]:
    """Add each variable that one table fixes, given shown ones. Either sum serves for it."""
    shown, holders = set(given), holders_of(scope for scope, _ in factors)
    pending = list(factors)
    while pending:
        scope, scores = pending.pop()
        axes = tuple(axis for axis, variable in enumerate(scope) if variable not in shown)
        if axes and (scores != FORBIDDEN).sum(axis=axes).max() <= 1:
            shown.update(scope)
            pending += (factors[i] for axis in axes for i in holders[scope[axis]])
    return shown


def _groups(factors: Sequence[Factor], shown: Set[int]) -> list[_Group]:
    """Split some tables into groups that share no hidden variable."""
    holders = holders_of(tuple(set(scope) - shown) for scope, _ in factors)
    groups, seen = [], set()
    for first in range(len(factors)):
        members = [] if first in seen else [first]
        seen.add(first)
        for position in members:
            for variable in factors[position].scope:
                members += (fresh := [x for x in holders.pop(variable, ()) if x not in seen])
                seen.update(fresh)
        if members:
            own = [factors[position] for position in sorted(members)]
            boundary = dict.fromkeys(x for scope, _ in own for x in scope if x in shown)
            groups.append(_Group(own, tuple(boundary)))
    return groups


def _to_fix(
    extents: Sequence[int], boundaries: Sequence[Scope], budget: float
) -> tuple[set[int], int]:
    """Choose variables to fix until the large tables fit. Also count the entries of those."""
    fixed: set[int] = set()
    sizes = {i: math.prod(extents[x] for x in scope) for i, scope in enumerate(boundaries)}
    while True:
        sizes = {i: size for i, size in sizes.items() if size > SMALL_ENTRIES}
        if (entries := sum(sizes.values())) <= budget:
            return fixed, entries
        loads: Counter[int] = Counter()
        for i, size in sizes.items():
            loads.update({x: size for x in boundaries[i] if x not in fixed})
        ((variable, _),) = loads.most_common(1)
        fixed.add(variable)
        sizes = {i: n // extents[variable] ** (variable in boundaries[i]) for i, n in sizes.items()}


def _eliminated(
    solver: Solver, graph: FactorGraph, group: _Group, states: Evidence, eliminate: Eliminate
) -> Factor:
    """Contract a group. It is numbered afresh, so that groups of one shape share a plan."""
    factors = [_at(factor, states) for factor in group.factors]
    boundary = tuple(variable for variable in group.boundary if variable not in states)
    variables = dict.fromkeys(variable for scope, _ in factors for variable in scope)
    numbers = {variable: number for number, variable in enumerate(variables)}
    scopes = [tuple(map(numbers.__getitem__, scope)) for scope, _ in factors]
    scores = np.concatenate([scores.ravel() for _, scores in factors])
    own = FactorGraph([graph.extents[x] for x in variables], scopes, scores, graph.is_whole)
    return Factor(
        boundary, eliminate(solver, Batch(own), tuple(map(numbers.__getitem__, boundary)))[..., 0]
    )


def _at(factor: Factor, states: Mapping[int, int]) -> Factor:
    index = tuple(states.get(variable, slice(None)) for variable in factor.scope)
    return Factor(tuple(x for x in factor.scope if x not in states), factor.scores[(*index, ...)])
