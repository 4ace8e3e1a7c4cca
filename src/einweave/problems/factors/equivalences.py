"""Takes fixed and equivalent variables out of a factor graph's tables, for every question at once.

A table may allow one state of a variable at most, for each state of another. Every table can then
read the other in its place, and the variable keeps only a table that ties the two. That contracts
an edge of the graph, so the treewidth never grows. Each assignment keeps its score.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN, Factor, Scope
from einweave.semiring import Array

MAX_ALLOWED = 0.5  # of a table's entries, if one of its variables follows from the others
MAX_ROUNDS = 8  # Each takes linear time, and later ones seldom find anything.


class _Function(NamedTuple):
    """How a variable's state follows from one other variable's, or from none."""

    scope: Scope
    states: Array  # with an axis for each of those


def may_have_equivalents(graph: FactorGraph) -> bool:
    return bool((graph.allowed_shares <= MAX_ALLOWED).any())


def without_equivalents(graph: FactorGraph) -> FactorGraph:
    """Give a graph of the same variables and scores. It is the same if there is none to take."""
    extents, ties, core = list(graph.extents), list[Factor](), graph
    for _ in range(MAX_ROUNDS):
        if not (functions := _functions(core)):
            break
        for variable, (scope, states) in functions.items():
            is_allowed = states[..., None] == np.arange(extents[variable])
            ties.append(Factor((*scope, variable), np.where(is_allowed, 0.0, FORBIDDEN)))
            extents[variable] = 1
        factors = map(Factor, core.scopes, core.tables(core.scores))
        substituted = [_substituted(factor, functions) for factor in factors]
        core = FactorGraph.of(list(extents), substituted, graph.is_whole, graph.scores.dtype)
    if core is graph:
        return graph
    factors_left = map(Factor, core.scopes, core.tables(core.scores))
    return FactorGraph.of(graph.extents, [*factors_left, *ties], graph.is_whole, graph.scores.dtype)


def _functions(graph: FactorGraph) -> dict[int, _Function]:
    """Find variables that follow from others, which follow from none."""
    found: dict[int, _Function] = {}

    def resolved(function: _Function) -> _Function:
        while function.scope and function.scope[0] in found:
            scope, states = found[function.scope[0]]
            function = _Function(scope, np.asarray(function.states[states]))
        return function

    # Fixed variables go first, and chains are shortened as they are met.
    for variable, function in sorted(_candidates(graph), key=lambda x: len(x[1].scope)):
        if variable not in found and (function := resolved(function)).scope != (variable,):
            found[variable] = function
    for variable in reversed(found):
        found[variable] = resolved(found[variable])
    return found


def _candidates(graph: FactorGraph) -> Iterator[tuple[int, _Function]]:
    tight = np.flatnonzero(graph.allowed_shares <= MAX_ALLOWED).tolist()
    tables: Sequence[Array] = graph.tables(graph.is_allowed) if tight else ()
    for table in tight:
        scope, rows = graph.scopes[table], np.argwhere(tables[table])
        if not len(rows):
            continue
        is_fixed = (rows == rows[0]).all(axis=0)
        for axis in np.flatnonzero(is_fixed).tolist():
            yield scope[axis], _Function((), np.array(rows[0, axis]))
        for axis, other in itertools.permutations(np.flatnonzero(~is_fixed).tolist(), 2):
            states = np.zeros(graph.extents[scope[other]], np.int64)
            states[rows[:, other]] = rows[:, axis]
            is_narrower = states.size <= graph.extents[scope[axis]]
            if is_narrower and (states[rows[:, other]] == rows[:, axis]).all():
                yield scope[axis], _Function((scope[other],), states)


def _substituted(factor: Factor, functions: dict[int, _Function]) -> Factor:
    if functions.keys().isdisjoint(factor.scope):
        return factor
    given = [
        functions.get(variable) or _Function((variable,), np.arange(extent))
        for variable, extent in zip(factor.scope, factor.scores.shape, strict=True)
    ]
    scope = tuple(dict.fromkeys(x for own, _ in given for x in own))
    index = (states.reshape([-1 if x in own else 1 for x in scope]) for own, states in given)
    return Factor(scope, np.asarray(factor.scores[tuple(index)], factor.scores.dtype))
