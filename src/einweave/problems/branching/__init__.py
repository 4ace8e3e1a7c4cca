"""One optimum of a reduced problem: each component by branch and bound, or else by contraction.

A contraction's cost is fixed by the graph's shape, and that of branch and bound by how easy the
instance is. So the second is estimated from a sample of its tree, and again each time that its work
has doubled. Branch and reduce is too slow to sample, so it goes first and may soon give up. A long
contraction is narrowed. All are priced for one typical core, so threads never change the choice.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from einweave._support import host
from einweave._support.terminal import StatusLine
from einweave._support.units import format_seconds
from einweave.errors import RunLimitError
from einweave.problems.branching.incumbent import annealed_set, clique_bound
from einweave.problems.branching.narrowing import Narrowing
from einweave.problems.branching.reducing import BranchAndReduce
from einweave.problems.branching.search import BranchAndBound
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.orders import GREEDY_EXCESS
from einweave.problems.questions.optima import best_assignments, narrowest
from einweave.problems.reduction import Reduction
from einweave.problems.reduction.conflicts import as_factor_graph
from einweave.problems.reduction.crowns import linear_bound
from einweave.problems.reduction.graph import Flags, Integers, WeightedGraph
from einweave.problems.solver import Solver
from einweave.search import find_tree
from einweave.semiring import Arithmetic, Array, as_semiring, choose_encoding

# A smaller component is contracted in no time. A larger one's nodes would each take too long.
MIN_VERTICES, MAX_VERTICES = 24, 1024
SEARCH_SECONDS = 0.5  # that it takes to price a contraction well
SEARCH_GAIN = 4  # by which the full search may then make a long contraction quicker
# Branching needs no such price if it is this short, or this long beside a hopeless greedy order.
SHORT_SECONDS, MAX_UNPRICED_SECONDS = 0.1, 10
MAX_SECONDS = 1e8  # of branching. It is neither saved nor sent to workers, so with those, it is:
MAX_UNSAVED_SECONDS = 60
# For a better incumbent: a share of the branching's time, the most for each vertex, and at a stop.
ANNEALING_SHARE, ANNEALING_SECONDS, STOPPED_SECONDS = 0.02, 1e-3, 0.2
MAX_REDUCING_SECONDS, MAX_REDUCED_VERTICES = 30, 20_000  # for branch and reduce
MIN_NARROWED_SECONDS = 15  # of a contraction
USUAL_NARROWING_GAIN, MAX_NARROWING_GAIN = 8, 30
HOST_CORES = 8  # that are taken to stand beside a GPU


class Split(NamedTuple):
    """A reduced problem, after branching has solved the components that it suits."""

    is_chosen: Flags  # by vertex of the core
    left: Integers  # the vertices of the others,
    graph: FactorGraph  # and their factor graph


class Standing(NamedTuple):
    states: Array  # of the best solution so far
    value: Any
    bound: Any  # which no solution beats


class Driver:
    """Solves a reduced graph. `value` gives the user's number for one of the graph's scores."""

    def __init__(
        self, solver: Solver, whole: FactorGraph, reduction: Reduction, value: Callable[[Any], Any]
    ) -> None:
        self._solver, self._whole, self._reduction, self._value = solver, whole, reduction, value
        self._is_chosen, self._is_solved = np.zeros((2, reduction.core.weights.size), bool)
        self._current: tuple[Integers, BranchAndBound | BranchAndReduce | Narrowing] | None = None
        self._priced: dict[bytes, FactorGraph] = {}

    def split(self) -> Split:
        core = self._reduction.core
        with contextlib.closing(StatusLine()) as status:
            for vertices in core.components():
                if MIN_VERTICES <= vertices.size <= MAX_REDUCED_VERTICES:
                    self._solve(vertices, status)
        left = np.flatnonzero(~self._is_solved)
        return Split(self._is_chosen, left, self._factor_graph(left))

    def optimum(self, split: Split) -> Array:
        """Contract what branching has left, and give a best row of the whole graph's states."""
        self._is_chosen, self._is_solved = split.is_chosen, np.ones_like(split.is_chosen)
        self._is_solved[split.left] = False
        _, (states,) = best_assignments(self._solver, Batch(split.graph))
        if split.graph is self._whole:
            return states
        is_chosen = split.is_chosen.copy()
        is_chosen[split.left] = states
        return self._reduction.lifted(is_chosen)

    def standing(self) -> Standing:
        """Give the best solution that is known or quickly found, and a bound."""
        is_chosen, is_open, gap = self._is_chosen.copy(), ~self._is_solved, 0
        if self._current:
            vertices, search = self._current
            is_chosen[vertices], is_open[vertices] = search.best_set, False
            gap = search.bound() - search.weight
        if is_open.any():
            rest = self._reduction.core.subgraph(np.flatnonzero(is_open))
            sets = is_chosen[is_open], annealed_set(rest, STOPPED_SECONDS, self._solver.seed)
            is_chosen[is_open] = found = max(sets, key=lambda x: int(rest.weights @ x))
            gap += min(clique_bound(rest), linear_bound(rest)) - int(rest.weights @ found)
        states = self._reduction.lifted(is_chosen)
        score = int(self._whole.score(states[None])[0])
        return Standing(states, self._value(score), self._value(score + gap))

    def _solve(self, vertices: Integers, status: StatusLine) -> None:
        """Solve a component by branching, unless contracting it would be quicker."""
        solver, component, search = self._solver, self._reduction.core.subgraph(vertices), None
        contraction = functools.cache(functools.partial(self._contraction_seconds, vertices))
        if vertices.size <= MAX_VERTICES:
            with solver.timing("run"):
                search = BranchAndBound(component, solver.seed, solver.limit_bytes)
                self._current = vertices, search
                search.run_round(is_alone=True)
        if not (search and search.is_done) and linear_bound(component) < clique_bound(component):
            self._current = vertices, (reducing := BranchAndReduce(component))
            self._reduce(reducing, search, contraction, status)
            if reducing.is_done:
                search = None
            elif search:
                search.offer(reducing.best_set)
                self._current = vertices, search
        while search and not search.is_done:
            if (left := self._seconds_left(search, contraction)) is None:
                break
            self._check_limit(search.seconds + left)
            with solver.timing("run"):
                self._run(search, left, status)
        if not (self._current and self._current[1].is_done):
            self._narrow(vertices, component, contraction, status)
        if self._current:
            _, last = self._current
            self._is_chosen[vertices], self._is_solved[vertices] = last.best_set, last.is_done
        self._current = None

    def _reduce(
        self,
        reducing: BranchAndReduce,
        rival: BranchAndBound | None,
        contraction: Callable[[bool], float],
        status: StatusLine,
    ) -> None:
        """Branch and reduce while its tree is shallow, and the others would take longer."""
        most = min(MAX_REDUCING_SECONDS, self._solver.run_limit)
        most = min(most, rival.seconds_left(most)) if rival else most
        for is_annealed in False, True:
            seconds = min(most, contraction(is_annealed), most if is_annealed else SEARCH_SECONDS)
            with self._solver.timing("run"):
                while reducing.seconds < seconds:
                    reducing.branch()
                    if reducing.is_done or reducing.is_hopeless:
                        return
                    self._show(status)
            if seconds < SEARCH_SECONDS:
                return

    def _narrow(
        self,
        vertices: Integers,
        component: WeightedGraph,
        contraction: Callable[[bool], float],
        status: StatusLine,
    ) -> None:
        """Narrow a long contraction and run its leaves, unless a first one shows no gain."""
        solver = self._solver
        if solver.exports_chunks or any(
            contraction(x) < MIN_NARROWED_SECONDS for x in (False, True)
        ):
            return
        graph = as_factor_graph(component)
        device = solver.orders.device_for(graph.network, arithmetic := _arithmetic(graph))
        seconds = contraction(True) / _cores_of(str(device))
        if not MIN_NARROWED_SECONDS <= seconds <= MAX_NARROWING_GAIN * solver.run_limit:
            return
        rates = device.search_rates(arithmetic)
        with solver.timing("plan"):
            limits = {"time_limit": solver.orders.options.time_limit, "run_limit": solver.run_limit}
            tree = find_tree(
                graph.network, rates.times(USUAL_NARROWING_GAIN), seed=solver.seed, **limits
            )
            narrowing = Narrowing(component, tree, rates, solver)
        if not narrowing.pays(min(seconds, solver.run_limit)):
            return
        self._current = vertices, narrowing
        while not narrowing.is_done:
            narrowing.advance()
            self._show(status, narrowing.share_done)

    def _show(self, status: StatusLine, share: float | None = None) -> None:
        if status.is_due():
            _, value, bound = self.standing()
            done = "" if share is None else f", about {min(share, 0.99):.0%} done"
            status.draw(f"branching: best {value}, bound {bound}{done}")

    def _seconds_left(
        self, search: BranchAndBound, contraction: Callable[[bool], float]
    ) -> float | None:
        """Estimate the rest of the branching, or give None if contracting would be quicker."""
        most = MAX_UNSAVED_SECONDS if self._solver.exports_chunks else MAX_SECONDS
        unpriced = min(max(contraction(False) / GREEDY_EXCESS, SHORT_SECONDS), MAX_UNPRICED_SECONDS)
        longest = ANNEALING_SECONDS * search.best_set.size
        for is_annealed in False, True:
            enough = min(contraction(is_annealed), most if is_annealed else unpriced)
            with self._solver.timing("plan"):
                left = search.seconds_left(enough)
                if search.improve(min(ANNEALING_SHARE * min(left, enough), longest)):
                    left = search.seconds_left(enough)
            # Estimates tend to fall short, so the time that is spent counts against the next.
            if left + search.seconds / 2 <= enough:
                return left
            if contraction(False) <= unpriced:
                break
        return None

    def _run(self, search: BranchAndBound, left: float, status: StatusLine) -> None:
        """Branch until the work has doubled."""
        total, stop = search.seconds + left, max(2 * search.seconds, min(left, SHORT_SECONDS))
        while True:
            search.run_round()
            if search.is_done or search.seconds >= stop:
                return
            self._show(status, search.seconds / total)

    def _check_limit(self, seconds: float) -> None:
        if (seconds := seconds / host.thread_count()) > self._solver.run_limit:
            raise RunLimitError(
                f"the problem is too hard: branch and bound takes about {format_seconds(seconds)},"
                f" contraction longer, and the limit is {format_seconds(self._solver.run_limit)};"
                " raise run_limit"
            )

    def _contraction_seconds(self, vertices: Integers, is_annealed: bool) -> float:
        graph = self._factor_graph(vertices)
        with self._solver.timing("plan"):
            price = self._solver.orders.price(graph.network, _arithmetic(graph), is_annealed)
        seconds = price.seconds * _cores_of(price.device)
        return max(min(seconds, SEARCH_SECONDS), seconds / SEARCH_GAIN) if is_annealed else seconds

    def _factor_graph(self, vertices: Integers) -> FactorGraph:
        if (key := vertices.tobytes()) not in self._priced:
            part = self._reduction.core.subgraph(vertices)
            is_whole = not self._reduction.has_narrowed(part)
            self._priced = {key: self._whole if is_whole else as_factor_graph(part)}
        return self._priced[key]


def _arithmetic(graph: FactorGraph) -> Arithmetic:
    return choose_encoding(as_semiring("max-plus"), narrowest(graph)[0].dtype).arithmetic


def _cores_of(device: str) -> int:
    return 1 if device == "cpu" else HOST_CORES


@functools.cache
def load_kernels() -> None:
    """Compile every kernel, or read it from disk, by using it on an edge."""
    edge = WeightedGraph.of(np.ones(2, np.int64), np.array([0]), np.array([1]))
    BranchAndBound(edge, 0, math.inf).run_round(is_alone=True)
