"""Splits a factor graph's allowed assignments into *cubes*, by a compiled search with propagation.

A cube gives each variable a set of states. It is complete once no table ties two of its variables
together: each has at most one with a choice left, or allows and scores all the choices alike. The
search keeps arc consistency, and branches on the variable whose tables have failed most often for
each state that it has (Boussemart and others, 2004).
"""

from typing import NamedTuple

import numpy as np

from einweave._support.compiled import kernel, leading_zeros, subroutine, trailing_zeros
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.reduction.graph import Flags, Integers

MAX_STATES = 63  # A variable's are the bits of a word.
# So many open branches mean that the cubes are far too many, or that they will take too long.
MAX_DEPTH = 100
SECONDS_PER_WORK = 2e-9  # on a typical core

SEARCHING, DONE, GAVE_UP = range(3)
STATUS, WORK, DEPTH, TRAIL_END, WAITING, CUBES = range(6)
NONE = -1


class _Tables(NamedTuple):
    starts: Integers  # of each one's entries
    is_allowed: Flags
    is_scored: Flags  # by table: whether its allowed entries differ
    first_axes: Integers  # by table, into the next two
    variables: Integers
    strides: Integers
    first_holders: Integers  # by variable, into the next
    holders: Integers


class _State(NamedTuple):
    domains: Integers
    is_settled: Flags  # by table
    failures: Integers
    waiting: Integers  # a stack of the tables to look at
    is_waiting: Flags
    trail: Integers  # rows of a variable and its earlier states, or of a table that has settled
    branches: Integers  # rows of a variable, its states in the other branch, and the trail's end
    odometer: Integers  # rows of an axis's present state and the states that have support
    cubes: Integers
    counters: Integers


class CubeSearch:
    """Its time is counted work, so its result depends on no clock."""

    def __init__(self, graph: FactorGraph, max_cubes: int) -> None:
        axes, count, size = graph.axes, len(graph.scopes), len(graph.extents)
        order = np.argsort(axes.variables, kind="stable")
        self._tables = _Tables(
            np.array(graph.starts),
            np.ascontiguousarray(graph.is_allowed),
            np.asarray(graph.least != graph.greatest, bool),
            axes.tables.searchsorted(np.arange(count + 1)),
            axes.variables.copy(),
            axes.strides.copy(),
            axes.variables[order].searchsorted(np.arange(size + 1)),
            axes.tables[order],
        )
        self._state = _State(
            np.array([(1 << extent) - 1 for extent in graph.extents]),
            np.zeros(count, bool),
            np.ones(count, np.int64),
            np.arange(count),
            np.ones(count, bool),
            np.zeros((sum(graph.extents) + count, 2), np.int64),
            np.zeros((MAX_DEPTH, 3), np.int64),
            np.zeros((max(map(len, graph.scopes)), 2), np.int64),
            np.empty((max_cubes, size), np.int64),
            np.array([SEARCHING, 0, 0, 0, count, 0]),
        )

    @property
    def is_over(self) -> bool:
        return bool(self._state.counters[STATUS] != SEARCHING)

    @property
    def seconds(self) -> float:
        return SECONDS_PER_WORK * int(self._state.counters[WORK])

    @property
    def cubes(self) -> Integers | None:
        """A row for each, with a word of states for each variable, if all have been found."""
        counters = self._state.counters
        return self._state.cubes[: counters[CUBES]] if counters[STATUS] == DONE else None

    def run(self, seconds: float) -> None:
        _search(self._tables, self._state, int((self.seconds + seconds) / SECONDS_PER_WORK))


@kernel
def _search(tables: _Tables, state: _State, stop: int) -> None:
    counters, branches = state.counters, state.branches
    while counters[STATUS] == SEARCHING and counters[WORK] < stop:
        is_possible = _propagate(tables, state)
        variable = _most_constrained(tables, state) if is_possible else NONE
        depth = counters[DEPTH]
        if variable != NONE and depth < len(branches):
            last = 1 << 63 - leading_zeros(state.domains[variable])
            branches[depth, 0], branches[depth, 1] = variable, state.domains[variable] ^ last
            branches[depth, 2], counters[DEPTH] = counters[TRAIL_END], depth + 1
            _restrict(tables, state, variable, last)
        elif variable != NONE or (is_possible and counters[CUBES] == len(state.cubes)):
            counters[STATUS] = GAVE_UP
        else:
            if is_possible:
                for i in range(len(state.domains)):
                    state.cubes[counters[CUBES], i] = state.domains[i]
                counters[CUBES] += 1
            _take_other_branch(tables, state)


@subroutine
def _take_other_branch(tables: _Tables, state: _State) -> None:
    counters = state.counters
    if not counters[DEPTH]:
        counters[STATUS] = DONE
        return
    counters[DEPTH] -= 1
    branch = state.branches[counters[DEPTH]]
    for i in range(counters[TRAIL_END] - 1, branch[2] - 1, -1):
        which, states = state.trail[i, 0], state.trail[i, 1]
        if states:
            state.domains[which] = states
        else:
            state.is_settled[which] = False
    counters[TRAIL_END] = branch[2]
    _restrict(tables, state, branch[0], branch[1])


@subroutine
def _most_constrained(tables: _Tables, state: _State) -> int:
    """Give the variable to branch on, or none if the cube is complete."""
    best, most = NONE, 0.0
    for variable in range(len(state.domains)):
        states, count, failures = state.domains[variable], 0, 0
        if states & (states - 1):
            start, stop = tables.first_holders[variable], tables.first_holders[variable + 1]
            state.counters[WORK] += stop - start
            for table in tables.holders[start:stop]:
                failures += 0 if state.is_settled[table] else state.failures[table]
            while states:
                states, count = states & (states - 1), count + 1
            if failures > most * count:
                best, most = variable, failures / count
    state.counters[WORK] += len(state.domains)
    return best


@subroutine
def _propagate(tables: _Tables, state: _State) -> bool:
    """Look at the waiting tables, and say whether each still allows something."""
    is_possible = True
    while state.counters[WAITING]:
        state.counters[WAITING] -= 1
        table = state.waiting[state.counters[WAITING]]
        state.is_waiting[table] = False
        if is_possible and not _revise(tables, state, table):
            state.failures[table] += 1
            is_possible = False
    return is_possible


@subroutine
def _revise(tables: _Tables, state: _State, table: int) -> bool:
    """Drop the states that a table has no entry left for, and say whether it has any."""
    first, stop = tables.first_axes[table], tables.first_axes[table + 1]
    variables, odometer, domains = tables.variables[first:stop], state.odometer, state.domains
    for i in range(len(variables)):
        odometer[i, 0], odometer[i, 1] = trailing_zeros(domains[variables[i]]), 0
    entries = allowed = turned = 0
    while turned < len(variables) or not entries:
        place, entries = tables.starts[table], entries + 1
        for i in range(len(variables)):
            place += odometer[i, 0] * tables.strides[first + i]
        if tables.is_allowed[place]:
            allowed += 1
            for i in range(len(variables)):
                odometer[i, 1] |= 1 << odometer[i, 0]
        turned = _turn(odometer, variables, domains)
    state.counters[WORK] += 4 + 2 * entries * len(variables)
    if not allowed:
        return False

    choices = 0
    for i in range(len(variables)):
        supported = odometer[i, 1]
        choices += supported & (supported - 1) != 0
        if supported != domains[variables[i]]:
            _restrict(tables, state, variables[i], supported)
    if not state.is_settled[table]:  # noqa: SIM102
        if choices < 2 or (allowed == entries and not tables.is_scored[table]):
            state.is_settled[table] = True
            _record(state, table, 0)
    return True


@subroutine
def _turn(odometer: Integers, variables: Integers, domains: Integers) -> int:
    """Move on to the next entry within the domains, and count the axes that started over."""
    for i in range(len(variables)):
        states = domains[variables[i]]
        later = states >> odometer[i, 0] >> 1
        if later:
            odometer[i, 0] += 1 + trailing_zeros(later)
            return i
        odometer[i, 0] = trailing_zeros(states)
    return len(variables)


@subroutine
def _restrict(tables: _Tables, state: _State, variable: int, states: int) -> None:
    _record(state, variable, state.domains[variable])
    state.domains[variable] = states
    start, stop = tables.first_holders[variable], tables.first_holders[variable + 1]
    state.counters[WORK] += stop - start
    for table in tables.holders[start:stop]:
        if not (state.is_waiting[table] or state.is_settled[table]):
            state.is_waiting[table], state.waiting[state.counters[WAITING]] = True, table
            state.counters[WAITING] += 1


@subroutine
def _record(state: _State, which: int, states: int) -> None:
    end = state.counters[TRAIL_END]
    state.trail[end, 0], state.trail[end, 1] = which, states
    state.counters[TRAIL_END] = end + 1
