"""Chooses how to find the heaviest set of one component, and finds it unless contraction should.

A contraction's cost is fixed by the graph's shape, and that of a search by how easy the instance
is. So each tree is forecast from a sample, and again whenever its search has taken far longer.
Pruning has no forecast, and gets a share of the best one. All are priced for one typical core, so
threads never change the choice.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from einweave._support import host
from einweave._support.forks import cached_property
from einweave._support.units import format_seconds
from einweave.errors import RunLimitError
from einweave.problems.branching import bits, narrowing
from einweave.problems.branching.bits import BitTree
from einweave.problems.branching.incumbent import Incumbent, clique_bound
from einweave.problems.branching.narrowing import NarrowingTree
from einweave.problems.branching.reducing import ReducingTree
from einweave.problems.branching.search import TreeSearch
from einweave.problems.branching.tree import SearchTree
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.orders import GREEDY_EXCESS, cores_of
from einweave.problems.pruning import allowance
from einweave.problems.questions.optima import max_plus
from einweave.problems.reduction.conflicts import as_factor_graph
from einweave.problems.reduction.crowns import linear_bound
from einweave.problems.reduction.graph import Flags, WeightedGraph
from einweave.problems.solver import Solver
from einweave.semiring import Array

if TYPE_CHECKING:
    from einweave.problems.pruning.passes import Pruning

# A search needs no rival if it is this short, nor a good price for the contraction if it is this
# long beside a hopeless greedy order.
SHORT_SECONDS, MAX_UNPRICED_SECONDS = 0.2, 10
MAX_SECONDS = 1e8  # of a search
# For a better incumbent: a share of the search's time, and the most for each vertex.
INCUMBENT_SHARE, INCUMBENT_SECONDS = 0.03, 1e-3
MIN_NARROWED_SECONDS, MAX_NARROWING_GAIN = 15, 30  # of a contraction, on its device
TRIAL_SHARE, MAX_TRIAL_SECONDS = 0.1, 2  # With couplings, only a search finds a good incumbent.
MAX_TRIAL_NODES = 24  # that are open. A deeper tree has millions.


class Outer(NamedTuple):
    """A factor graph that has a component in it, and is better to contract than that alone."""

    graph: FactorGraph
    states_of: Callable[[Flags], Array]  # a set of the component


class Component:
    """`show` is called now and then, with the share that is done if that is known."""

    def __init__(
        self,
        graph: WeightedGraph,
        is_coupled: bool,
        outer: Outer | None,
        solver: Solver,
        show: Callable[[float | None], None],
    ) -> None:
        self._graph, self._is_coupled, self._outer = graph, is_coupled, outer
        self._solver, self._show = solver, show
        self.incumbent, self.searches = Incumbent(graph, solver.seed), list[TreeSearch]()
        self.pruning: Pruning | None = None
        self._narrowing: NarrowingTree | None = None
        self._first_bound = math.inf

    @property
    def is_searched(self) -> bool:
        """Whether the incumbent has been proved the heaviest."""
        return any(search.is_done for search in self.searches)

    @property
    def network(self) -> FactorGraph:
        """What would be contracted or pruned."""
        return self._outer.graph if self._outer else self._own_network

    @cached_property
    def _own_network(self) -> FactorGraph:
        return as_factor_graph(self._graph)

    def bound(self) -> int:
        return int(min(self._first_bound, *(search.bound() for search in self.searches)))

    def solve(self) -> None:
        """Search or prune until one of them is done, or contracting would be quicker."""
        solver = self._solver
        with solver.timing("run"):
            self._start()
        if self.is_searched or (solver.checkpoint and solver.resumes(self.network)):
            return
        while not self.is_searched:
            search, left = self._quickest()
            if self.is_searched or self._is_pruned(left):
                return
            if self._narrows(left):
                continue
            if not search:
                return
            self._check_limit(search, left)
            with self._solver.timing("run"):
                self._run(search, left)

    def _start(self) -> None:
        """Add the trees that suit the graph, unless a first round on bit sets solves it."""
        graph = self._graph
        if self._is_coupled:  # Cliques bound little there.
            self._add(ReducingTree(graph, is_linear=True))
            return
        if graph.weights.size <= bits.MAX_VERTICES:
            self.incumbent.improve(0)
            self._add(BitTree(graph)).run_round()
        if not self.is_searched or self.searches[0].is_resumed:  # Each must claim what it saved.
            self._add(ReducingTree(graph, is_linear=False))
            self._first_bound = clique_bound(graph)
            if linear_bound(graph) < self._first_bound:
                self._add(ReducingTree(graph, is_linear=True))

    def _add(self, tree: SearchTree) -> TreeSearch:
        self.searches.append(TreeSearch(tree, self.incumbent, self._solver))
        return self.searches[-1]

    def _quickest(self) -> tuple[TreeSearch | None, float]:
        """Give the search with the least time left, or None for contraction, and that time."""
        contraction = self._contraction_seconds
        unpriced = min(max(contraction(False) / GREEDY_EXCESS, SHORT_SECONDS), MAX_UNPRICED_SECONDS)
        for is_annealed in False, True:
            best, least = None, contraction(is_annealed)
            enough = min(least, MAX_SECONDS if is_annealed else unpriced)
            for search in self._candidates():
                if search.seconds or enough > SHORT_SECONDS:
                    left = self._seconds_left(search, enough)
                    # Forecasts tend to fall short, so the time that is spent counts against them.
                    if left + search.seconds / 4 <= enough or search.is_done:
                        best, least, enough = search, left, left
            if best or contraction(False) <= unpriced:
                break
        return best, least

    def _candidates(self) -> list[TreeSearch]:
        """List the searches that may go on, with those that have got furthest first."""
        # Leaves are found again only by repeating all that came before, which saved nodes skip.
        saved = {search.tree.is_portable for search in self.searches if search.is_saved}
        allowed = (search for search in self.searches if saved <= {search.tree.is_portable})
        return sorted(allowed, key=lambda search: -search.seconds)

    def _seconds_left(self, search: TreeSearch, enough: float) -> float:
        with self._solver.timing("run"):
            trial = min(TRIAL_SHARE * enough, MAX_TRIAL_SECONDS, self._solver.run_limit)
            while self._is_coupled and search.tree.is_portable and search.seconds < trial:
                if not 0 < search.open_nodes <= MAX_TRIAL_NODES:
                    break
                search.run_round()
        with self._solver.timing("plan"):
            left = search.seconds_left(enough)
            longest = min(INCUMBENT_SECONDS * self._graph.weights.size, self._solver.run_limit)
            seconds = min(INCUMBENT_SHARE * min(left, enough), longest)
            if not self._is_coupled and self.incumbent.improve(seconds):
                left = search.seconds_left(enough)
        return left

    def _run(self, search: TreeSearch, left: float) -> None:
        """Search until it is done, or has taken twice its forecast."""
        total = search.seconds + left
        stop = max(2 * total, SHORT_SECONDS)
        while True:
            search.run_round()
            if search.is_done or search.seconds >= stop:
                return
            self._show(search.seconds / total if total else None)

    def _is_pruned(self, rival_seconds: float) -> bool:
        """Give pruning its share of the time that the best other way would take."""
        solver, spent = self._solver, sum(search.seconds for search in self.searches)
        if not (allowed := allowance(spent + rival_seconds, solver.run_limit)):
            return False
        from einweave.problems.pruning.passes import ANNEALING_SHARE, Pruning

        if not self.pruning:
            if any(search.is_resumed for search in self.searches):  # It has failed before.
                return False
            self.pruning = Pruning(self.network, True, solver.limit_bytes, solver.seed)
        with solver.timing("run"):
            while self.pruning.is_worth(allowed):
                if not self._is_coupled:
                    self.incumbent.improve(ANNEALING_SHARE * self.pruning.seconds)
                found = self.incumbent.best_set
                self.pruning.offer(self._outer.states_of(found) if self._outer else found)
                self.pruning.advance()
                self._show(None)
        return self.pruning.is_done

    def _narrows(self, rival_seconds: float) -> bool:
        """Add the tree that narrows the contraction, if that might be the quickest way."""
        solver, contraction = self._solver, self._contraction_seconds
        # The leaves must come out the same again, for a checkpoint to know them.
        is_repeatable = solver.orders.options.time_limit is None or not solver.checkpoint
        if self._narrowing or not is_repeatable or rival_seconds < MIN_NARROWED_SECONDS:
            return False
        network = self.network
        device = solver.orders.device_for(network.network, max_plus(network))
        seconds = contraction(True) / cores_of(str(device))
        if contraction(True) > narrowing.USUAL_GAIN * rival_seconds or not (
            MIN_NARROWED_SECONDS <= seconds <= MAX_NARROWING_GAIN * solver.run_limit
        ):
            return False
        with solver.timing("plan"):
            self._narrowing = NarrowingTree(self._graph, self._own_network, solver)
        self._add(self._narrowing)
        return True

    def _check_limit(self, search: TreeSearch, left: float) -> None:
        if (seconds := (search.seconds + left) / host.thread_count()) > self._solver.run_limit:
            raise RunLimitError(
                f"the problem is too hard: branch and bound takes about {format_seconds(seconds)},"
                f" contraction longer, and the limit is {format_seconds(self._solver.run_limit)};"
                " raise run_limit"
            )

    def _contraction_seconds(self, is_annealed: bool) -> float:
        network = self.network
        seconds = self._solver.contraction_seconds(network, max_plus(network), is_annealed)
        # Narrowing has searched longer for an order, and shows if that price was too hopeful.
        return max(seconds, self._narrowing.root_seconds / 2 if self._narrowing else 0)
