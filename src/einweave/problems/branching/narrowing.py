"""Branches that narrow a contraction, until each leaf is quick to contract.

Slicing a label makes two networks, each one label narrower. A branch does better, since a chosen
vertex takes its neighbours with it, and the rules then take more. Each child inherits its parent's
order (after TensorBranching.jl, but with one vertex to a branch).
"""

from typing import NamedTuple

import numpy as np

from einweave.problems.branching.incumbent import annealed_set, clique_bound
from einweave.problems.branching.subproblem import Subproblem
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.questions.optima import best_assignments, best_scores
from einweave.problems.reduction.conflicts import as_factor_graph
from einweave.problems.reduction.graph import Integers, WeightedGraph
from einweave.problems.solver import Solver
from einweave.search import Rates, SlicedTree, Tree
from einweave.search.inherit import last_steps, tree_along

# What a leaf takes besides its run: its plan and kernels, and the branch that made it.
SECONDS_PER_LEAF, SECONDS_PER_TABLE = 0.4, 3e-4
BRANCH_GAIN = 0.25  # of a contraction's time, as a rule
# Of a node's run, for trying vertices and for annealing each child's order.
SHARE, MAX_EFFORT = 0.005, 0.5
MIN_TRIED, MAX_TRIED, COSTLY_STEPS = 4, 24, 40
INCUMBENT_SECONDS = 0.2


class _Ordered(NamedTuple):
    node: Subproblem
    graph: FactorGraph
    tree: Tree
    seconds: float  # to contract it
    bound: int
    share: float = 1.0  # of all the work, if each branch divides that as it divides `seconds`

    @property
    def overhead(self) -> float:
        return SECONDS_PER_LEAF + SECONDS_PER_TABLE * len(self.graph.scopes)

    @property
    def is_leaf(self) -> bool:
        return BRANCH_GAIN * self.seconds <= self.overhead or not self.node.graph.neighbours.size


class Narrowing:
    """A depth-first search, with the costlier child first. `tree` is an order for the root."""

    def __init__(self, graph: WeightedGraph, tree: Tree, rates: Rates, solver: Solver) -> None:
        self._rates, self._solver = rates, solver
        self.best_set = annealed_set(graph, INCUMBENT_SECONDS, solver.seed)
        self.weight = int(graph.weights @ self.best_set)
        self._open = [self._ordered(Subproblem(graph), as_factor_graph(graph), tree)]

    @property
    def is_done(self) -> bool:
        return not self._open

    @property
    def share_done(self) -> float:
        return 1 - sum(x.share for x in self._open)

    def bound(self) -> int:
        return max([self.weight, *(x.bound for x in self._open)])

    def pays(self, max_seconds: float) -> bool:
        """Branch down to a leaf, and say whether all would beat the root's run and this time."""
        max_seconds = min(max_seconds, self._open[0].seconds)
        while not (last := self._open[-1]).is_leaf:
            if last.share * max_seconds < last.overhead:
                return False
            self._open[-1:] = self._children(last)
        return last.seconds + last.overhead <= last.share * max_seconds

    def advance(self) -> None:
        """Prune, branch on or contract the last open node."""
        last, children = self._open[-1], []
        if last.bound > self.weight and last.is_leaf:
            self._contract(last)
        elif last.bound > self.weight:
            children = self._children(last)
        self._open[-1:] = children

    def _contract(self, leaf: _Ordered) -> None:
        """Find a leaf's best weight, and its set only if that is the heaviest so far."""
        solver, batch = self._solver, Batch(leaf.graph)
        solver.orders.keep(leaf.tree, solver.orders.options.device)
        if (weight := leaf.node.weight + int(best_scores(solver, batch)[0])) > self.weight:
            _, (states,) = best_assignments(solver, batch)
            self.best_set, self.weight = leaf.node.lifted(states.astype(bool)), weight

    def _children(self, parent: _Ordered) -> list[_Ordered]:
        effort, children = min(SHARE * parent.seconds, MAX_EFFORT), []
        with self._solver.timing("plan"):
            tried = max(MIN_TRIED, min(int(effort / parent.node.child_seconds), MAX_TRIED))
            for node, order in _best_branch(parent.node, parent.tree, tried):
                graph = as_factor_graph(node.graph)
                labels = order.tolist()
                tree = tree_along(graph.network, labels, self._rates, effort, self._solver.seed)
                children.append(self._ordered(node, graph, tree))
        total = sum(x.seconds for x in children)
        children.sort(key=lambda x: x.seconds)
        return [x._replace(share=parent.share * x.seconds / total) for x in children]

    def _ordered(self, node: Subproblem, graph: FactorGraph, tree: Tree) -> _Ordered:
        seconds = SlicedTree(tree).run_seconds(self._rates)
        return _Ordered(node, graph, tree, seconds, node.weight + clique_bound(node.graph))


def _best_branch(parent: Subproblem, tree: Tree, tried: int) -> list[tuple[Subproblem, Integers]]:
    """Try some vertices, and give the cheapest two children, each with its vertices in order."""
    steps = last_steps(tree)
    times = np.array([steps[vertex] for vertex in range(parent.graph.weights.size)])

    def ordered_child(vertex: int, is_chosen: bool) -> tuple[Subproblem, Integers]:
        child, inherited = parent.child(vertex, is_chosen), times
        for stage in child.stages[len(parent.stages) :]:
            inherited = stage.greatest(inherited)  # A fold is summed when its last vertex was.
        return child, inherited.argsort(kind="stable")

    branches = (
        [ordered_child(vertex, is_chosen) for is_chosen in (False, True)]
        for vertex in _by_promise(parent.graph, tree)[:tried].tolist()
    )
    return min(branches, key=lambda x: sum(_entries(node.graph, order) for node, order in x))


def _by_promise(graph: WeightedGraph, tree: Tree) -> Integers:
    """Sort the vertices by the work that a branch would leave in the costly steps, unreduced."""
    steps = sorted(map(tree.step_labels, range(len(tree.steps))), key=len)[-COSTLY_STEPS:]
    left = np.zeros(graph.weights.size)
    for labels in steps:
        is_held = np.isin(np.arange(left.size), np.array(labels))
        near = np.bincount(graph.sources, is_held[graph.neighbours], left.size)
        left += np.exp2(len(labels) - len(steps[-1]) - is_held) * (1 + np.exp2(-near))
    return left.argsort(kind="stable")


def _entries(graph: WeightedGraph, order: Integers) -> int:
    """Count the entries of the tables that summing the vertices in this order makes."""
    places, later = order.argsort(), [0] * order.size  # Each one's later neighbours, as bits.
    arcs = zip(places[graph.sources].tolist(), places[graph.neighbours].tolist(), strict=True)
    for first, second in arcs:
        later[first] |= (first < second) << second
    for others in later:
        if others:
            later[(others & -others).bit_length() - 1] |= others & others - 1
    return sum(1 << others.bit_count() for others in later)
