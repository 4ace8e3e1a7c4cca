"""Branches that narrow a contraction, until each leaf is quick to contract.

Slicing a label makes two networks, each one label narrower. A branch does better, since a chosen
vertex takes its neighbours with it, and the rules then take more. Each child inherits its parent's
order (after TensorBranching.jl, but with one vertex to a branch).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from einweave._support.cache import BoundedCache
from einweave.problems.branching.incumbent import clique_bound
from einweave.problems.branching.reducing import split
from einweave.problems.branching.subproblem import Expansion, Subproblem, SubproblemTree, extended
from einweave.problems.branching.tree import OpenNode
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.orders import cores_of
from einweave.problems.questions.optima import best_assignments, best_scores, max_plus
from einweave.problems.reduction.conflicts import as_factor_graph
from einweave.problems.reduction.graph import Integers, WeightedGraph
from einweave.problems.solver import Solver
from einweave.search import SlicedTree, Tree, find_tree
from einweave.search.inherit import last_steps, tree_along

USUAL_GAIN = 8  # over the root's contraction
# What a leaf takes besides its run: its plan and kernels, and the branch that made it.
SECONDS_PER_LEAF, SECONDS_PER_TABLE = 0.4, 3e-4
BRANCH_GAIN = 0.25  # of a contraction's time, as a rule
# Of a node's run, for trying vertices and for annealing each child's order.
SHARE, MAX_EFFORT = 0.005, 0.5
MIN_TRIED, MAX_TRIED, COSTLY_STEPS = 4, 24, 40
MAX_FORESEEN = 64  # branches that a forecast has made, and that the search will need too


class _Ordered(NamedTuple):
    subproblem: Subproblem
    graph: FactorGraph
    tree: Tree
    seconds: float  # to contract it on the device

    @property
    def overhead(self) -> float:
        return SECONDS_PER_LEAF + SECONDS_PER_TABLE * len(self.graph.scopes)

    @property
    def effort(self) -> float:
        return min(SHARE * self.seconds, MAX_EFFORT)

    @property
    def is_leaf(self) -> bool:
        has_edges = self.subproblem.graph.neighbours.size
        return BRANCH_GAIN * self.seconds <= self.overhead or not has_edges


class NarrowingTree(SubproblemTree):
    """Its leaves are ordinary contractions, and so use the device, the cluster and the checkpoint.

    To resume, it makes the same leaves again, and the checkpoint has their results. `network` is
    the graph as a factor graph.
    """

    name, dives, is_portable = "narrowing", 1, False
    turn_seconds, lane_bytes = 1e-9, 1.0  # One step at a time, within the leaves' own memory.

    def __init__(self, graph: WeightedGraph, network: FactorGraph, solver: Solver) -> None:
        self.graph, self._solver, arithmetic = graph, solver, max_plus(network)
        device = solver.orders.device_for(network.network, arithmetic)
        self._rates, self._cores = device.search_rates(arithmetic), cores_of(str(device))
        self._foreseen = BoundedCache[list[OpenNode]](MAX_FORESEEN)
        limits = {"time_limit": solver.orders.options.time_limit, "run_limit": solver.run_limit}
        tree = find_tree(network.network, self._rates.times(USUAL_GAIN), seed=solver.seed, **limits)
        self._root = self._node(Subproblem(graph), network, tree, np.zeros(0, np.int64))

    @property
    def root_seconds(self) -> float:
        """What contracting the whole graph would take."""
        return float(self._cores * self._root.made.seconds)

    def root(self) -> OpenNode:
        return self._root

    def step(self, node: OpenNode, weight: int, is_dry: bool) -> Expansion:
        made: _Ordered = node.made
        if not made.is_leaf:
            children = self._foreseen.get(key := node.code.tobytes()) or self._children(node)
            if is_dry:
                self._foreseen.put(key, children)
            return Expansion(children, None, len(children) * made.effort)
        found, solver, batch = None, self._solver, Batch(made.graph)
        if not is_dry:  # A leaf's set is traced only if it is the heaviest so far.
            solver.orders.keep(made.tree, solver.orders.options.device)
            if made.subproblem.weight + int(best_scores(solver, batch)[0]) > weight:
                found = made.subproblem.lifted(best_assignments(solver, batch)[1][0].astype(bool))
        return Expansion([], found, self._cores * (made.seconds + made.overhead))

    def relative_work(self, nodes: Sequence[OpenNode]) -> Sequence[float]:
        return [node.made.seconds for node in nodes]

    def _children(self, node: OpenNode) -> list[OpenNode]:
        (parent, _, order, _), effort, children = node.made, node.made.effort, []
        tried = max(MIN_TRIED, min(int(effort / parent.child_seconds(True)), MAX_TRIED))
        for child, labels, code in _best_branch(parent, order, tried, node.code):
            graph = as_factor_graph(child.graph)
            tree = tree_along(
                graph.network, labels.tolist(), self._rates, effort, self._solver.seed
            )
            children.append(self._node(child, graph, tree, code))
        return children

    def _node(self, made: Subproblem, graph: FactorGraph, tree: Tree, code: Integers) -> OpenNode:
        ordered = _Ordered(made, graph, tree, SlicedTree(tree).run_seconds(self._rates))
        return OpenNode(
            made.graph.weights.size, made.weight + clique_bound(made.graph), code, ordered
        )


class _Child(NamedTuple):
    subproblem: Subproblem
    order: Integers  # in which to sum its vertices
    code: Integers


def _best_branch(parent: Subproblem, tree: Tree, tried: int, code: Integers) -> list[_Child]:
    """Try some vertices, and give the two children that are cheapest in the parent's order."""
    steps = last_steps(tree)
    times = np.array([steps[vertex] for vertex in range(parent.graph.weights.size)])

    def ordered_child(vertex: int, is_chosen: bool) -> _Child:
        (child, _), inherited = split(parent.child(vertex, is_chosen, True), False), times
        for stage in child.stages[len(parent.stages) :]:
            inherited = stage.greatest(inherited)  # A fold is summed when its last vertex was.
        return _Child(child, inherited.argsort(kind="stable"), extended(code, vertex, is_chosen))

    branches = (
        [ordered_child(vertex, is_chosen) for is_chosen in (False, True)]
        for vertex in _by_promise(parent.graph, tree)[:tried].tolist()
    )
    return min(branches, key=lambda x: sum(_entries(y.subproblem.graph, y.order) for y in x))


def _by_promise(graph: WeightedGraph, tree: Tree) -> Integers:
    """Sort the vertices by the work that a branch would leave in the costly steps, unreduced."""
    steps = sorted(map(tree.step_labels, range(len(tree.steps))), key=len)[-COSTLY_STEPS:]
    left = np.zeros(graph.weights.size)
    for labels in steps:
        is_held = np.isin(np.arange(left.size), np.array(labels))
        near = graph.around(is_held.astype(np.int64))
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
