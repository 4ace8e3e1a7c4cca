"""One optimum of a reduced problem: each component by a search or by pruning, or else contracted.

`component` chooses among the ways. `search` is the one loop over a `tree`, of which there are
three: `bits` for dense graphs, `reducing` for sparse ones, and `narrowing`, whose leaves are
contracted.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from einweave._support.terminal import StatusLine
from einweave.problems.branching import reducing
from einweave.problems.branching.bits import BitTree
from einweave.problems.branching.component import Component, Outer
from einweave.problems.branching.incumbent import annealed_set, clique_bound
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.problem import Standing
from einweave.problems.questions.optima import best_assignments
from einweave.problems.reduction import Reduction
from einweave.problems.reduction.conflicts import as_factor_graph
from einweave.problems.reduction.crowns import linear_bound
from einweave.problems.reduction.graph import Flags, Integers, WeightedGraph
from einweave.problems.solver import Solver
from einweave.semiring import Array

MIN_VERTICES = 24  # A smaller component is contracted in no time.
STOPPED_SECONDS = 0.2  # of annealing, for the components that were not reached


class Remainder(NamedTuple):
    """A reduced problem, once all is solved that should not be contracted."""

    is_chosen: Flags  # by vertex of the core
    left: Integers  # the vertices of the other components,
    graph: FactorGraph  # and their factor graph
    states: Array | None  # of the whole graph, if that has been pruned to an optimum


class Driver:
    """Solves a reduced graph. `value` gives the user's number for one of the graph's scores."""

    def __init__(
        self, solver: Solver, whole: FactorGraph, reduction: Reduction, value: Callable[[Any], Any]
    ) -> None:
        self._solver, self._whole, self._reduction, self._value = solver, whole, reduction, value
        self._is_chosen, self._is_solved = np.zeros((2, reduction.core.weights.size), bool)
        self._unsolved: list[tuple[Integers, Component]] = []  # of those that have been begun
        self._guesses: dict[bytes, tuple[Flags, int]] = {}

    def search(self) -> Remainder:
        with contextlib.closing(StatusLine()) as status:
            for vertices in self._reduction.core.components():
                is_suited = MIN_VERTICES <= vertices.size <= reducing.MAX_VERTICES
                if is_suited and (states := self._solve(vertices, status)) is not None:
                    return Remainder(self._is_chosen, vertices[:0], self._whole, states)
        left = np.flatnonzero(~self._is_solved)
        if self._unsolved and self._unsolved[0][0].size == left.size:
            return Remainder(self._is_chosen, left, self._unsolved[0][1].network, None)
        part = self._reduction.core.subgraph(left)
        return Remainder(
            self._is_chosen, left, self._whole_for(part) or as_factor_graph(part), None
        )

    def optimum(self, remainder: Remainder) -> Array:
        """Contract what is left, and give a best row of the whole graph's states."""
        is_chosen, left, graph, states = remainder
        if states is not None:
            return states.copy()
        self._is_chosen, self._is_solved = is_chosen, np.ones_like(is_chosen)
        self._is_solved[left] = False
        _, (states,) = best_assignments(self._solver, Batch(graph))
        return states if graph is self._whole else self._lifted(left, states)

    def standing(self) -> Standing:
        """Give the best solution that is known or quickly found, and a bound."""
        core, is_chosen, is_open = self._reduction.core, self._is_chosen.copy(), ~self._is_solved
        gap, rows, bounds = 0, list[Array](), list[float]()
        for vertices, component in (x for x in self._unsolved if x[1].searches):
            is_chosen[vertices], is_open[vertices] = component.incumbent.best_set, False
            bound = component.bound()
            if (pruning := component.pruning) and pruning.graph is self._whole:
                rows, bounds = [] if pruning.best is None else [pruning.best], [pruning.bound]
            elif pruning:
                bound = int(min(bound, pruning.bound))
            gap += bound - component.incumbent.weight
        if is_open.any():
            is_chosen[is_open], bound = self._guess(np.flatnonzero(is_open))
            gap += bound - int(core.weights[is_open] @ is_chosen[is_open])
        states = np.stack([self._reduction.lifted(is_chosen), *rows])
        scores = list(map(int, self._whole.score(states)))
        values = map(self._value, (max(scores), min([scores[0] + gap, *bounds])))
        return Standing(states[np.argmax(scores)], *values)

    def _solve(self, vertices: Integers, status: StatusLine) -> Array | None:
        """Solve a component unless it should be contracted. Pruning may solve the whole graph."""
        graph, is_coupled = self._reduction.core.subgraph(vertices), self._reduction.is_coupled
        whole = self._whole_for(graph)
        outer = Outer(whole, functools.partial(self._lifted, vertices)) if whole else None
        show = functools.partial(self._show, status)
        component = Component(graph, is_coupled, outer, self._solver, show)
        self._unsolved.append((vertices, component))
        component.solve()
        pruning, found = component.pruning, component.incumbent.best_set
        if pruning and pruning.is_done and whole:
            return pruning.best
        if component.is_searched or (pruning and pruning.is_done):
            self._is_chosen[vertices] = pruning.best if pruning and pruning.is_done else found
            self._is_solved[vertices] = True
            self._unsolved.pop()
        elif pruning:
            pruning.close()
        return None

    def _show(self, status: StatusLine, share: float | None) -> None:
        if status.is_due():
            _, value, bound = self.standing()
            done = "" if share is None else f", about {min(share, 0.99):.0%} done"
            status.draw(f"branching: best {value}, bound {bound}{done}")

    def _lifted(self, vertices: Integers, is_chosen: Array) -> Array:
        whole = self._is_chosen.copy()
        whole[vertices] = is_chosen
        return self._reduction.lifted(whole)

    def _whole_for(self, part: WeightedGraph) -> FactorGraph | None:
        """Give the factor graph as it was, if that is better to contract than this part of it."""
        return None if self._reduction.has_narrowed(part) else self._whole

    def _guess(self, vertices: Integers) -> tuple[Flags, int]:
        """Give a good set of some of the core's vertices, and a bound."""
        if (key := vertices.tobytes()) not in self._guesses:
            part = self._reduction.core.subgraph(vertices)
            found = annealed_set(part, STOPPED_SECONDS, self._solver.seed)
            self._guesses = {key: (found, min(clique_bound(part), linear_bound(part)))}
        return self._guesses[key]


@functools.cache
def load_kernels() -> None:
    """Compile every kernel, or read it from disk, by using it on an edge."""
    edge = WeightedGraph.of(np.ones(2, np.int64), np.array([0]), np.array([1]))
    annealed_set(edge, 0, 0)
    whole = [(tree := BitTree(edge)).root()]
    tree.explore(whole, 0, 1)
    tree.forecast(whole, 0, 1)
    tree.bound(whole, 0)
