"""Small seeded models, with each way for wide problems forced on them.

Mixed models are asked every question, and compared with brute force. Graphs, with conflicts or with
couplings, are too large for that, and are compared with plain contraction.
"""

import contextlib
import math
import warnings
from collections import Counter

import networkx as nx
import numpy as np
import pytest

import einweave as ew
from einweave.problems import branching, enumeration, pruning, reduction, wide
from einweave.problems.branching import bits, component, incumbent, narrowing, reducing, search
from einweave.problems.factors import elimination
from einweave.problems.pruning import pairs, passes
from einweave.problems.solver import Solver
from tests.problems.mixed import check_every_question, key_of, mixed_model

TREES = "bits", "reducing", "linear", "narrowing"
WAYS = *TREES, "pruning", "pruning", "mixed pruning", "mixed star"
MAX_LISTED = 300


def way_of(seed):
    return WAYS[seed % len(WAYS)]


def _noting(patch, owner, name, covered, word):
    """Has a function add a word to `covered`, if `word` gives one for its result and arguments."""
    function = getattr(owner, name)

    def noted(*arguments, **keywords):
        result = function(*arguments, **keywords)
        covered.update(filter(None, [word(result, *arguments)]))
        return result

    patch.setattr(owner, name, noted)


def force_pruning(patch, rng, covered):
    """Tiny leaves and budgets, so that there are joins, messages and several passes."""
    patch.setattr(elimination, "MAX_ENTRIES", -1)
    patch.setattr(Solver, "contraction_seconds", lambda *_: 1e3)
    patch.setattr(pairs, "LEAF_BITS", int(rng.integers(1, 6)))
    patch.setattr(passes, "FIRST_ROWS", int(rng.choice([4, 40, 200])))
    patch.setattr(passes, "PATIENCE", math.inf)
    patch.setattr(passes, "MAX_GAPS", math.inf)
    if rng.random() < 0.6:  # No floor but those that it raises.
        patch.setattr(passes, "annealed_states", lambda *_: None)
    if rng.random() < 0.6:
        patch.setattr(wide, "without_dominated", lambda graph, _: graph)
    _noting(patch, passes.Pruning, "_finish", covered, lambda *_: "pruned")
    _noting(patch, passes.Pruning, "_tightened", covered, lambda x, *_: not x and "failed passes")
    _noting(patch, wide, "without_dominated", covered, lambda x, y, _: x is not y and "dominated")
    _noting(patch, wide, "without_equivalents", covered, lambda x, y: x is not y and "equivalent")


def force_star(patch, rng, covered):
    """If the search has no room, equivalent variables are still taken out."""
    patch.setattr(enumeration, "MIN_BITS", 1)
    patch.setattr(elimination, "MAX_ENTRIES", -1)
    patch.setattr(enumeration, "_seconds", lambda *_: 1e3)
    patch.setattr(enumeration, "MAX_ENTRIES", int(rng.choice([0, 1 << 24])))
    _noting(patch, enumeration, "star", covered, lambda *_: "stars")
    _noting(patch, enumeration, "without_equivalents", covered, lambda x, y: x is not y and "tied")


def force_tree(patch, rng, covered, name):
    """Only one tree is searched, in short turns and from no incumbent. With no name, none is."""
    trees = {
        "bits": lambda graph, *_: bits.BitTree(graph),
        "reducing": lambda graph, *_: reducing.ReducingTree(graph, False),
        "linear": lambda graph, *_: reducing.ReducingTree(graph, True),
        "narrowing": narrowing.NarrowingTree,
    }

    def only_that_tree(self):
        if name:
            tree = trees[name](self._graph, self._own_network, self._solver)
            self._add(tree).tree.turn_seconds = 1e-7

    patch.setattr(reduction, "MIN_VARIABLES", -math.inf)
    patch.setattr(reduction, "_is_wide", lambda _: True)
    patch.setattr(branching, "MIN_VERTICES", 0)
    patch.setattr(component.Component, "_start", only_that_tree)
    patch.setattr(component, "MIN_NARROWED_SECONDS", math.inf)
    patch.setattr(incumbent.Incumbent, "improve", lambda *_: False)
    if name:
        forecast = search.TreeSearch.seconds_left
        patch.setattr(search.TreeSearch, "seconds_left", lambda *x: min(forecast(*x), 0.1))
        patch.setattr(Solver, "contraction_seconds", lambda *_: 1e7)
        patch.setattr(pruning, "MIN_SECONDS", math.inf)
    patch.setattr(reducing, "LEAF_SECONDS", float(rng.choice([0, 1e-6, 1e-5])))
    patch.setattr(reducing.ReducingTree, "dives", 1)
    tables = int(rng.integers(60, 120))
    patch.setattr(narrowing._Ordered, "is_leaf", property(lambda x: len(x.graph.scopes) < tables))
    _noting(patch, search.TreeSearch, "run_round", covered, lambda _, x: f"rounds of {x.tree.name}")
    _noting(patch, reducing, "_explored", covered, lambda *_: "split components")
    _noting(patch, narrowing, "best_scores", covered, lambda *_: "contracted leaves")


def graph_model(rng, is_coupled):
    """Bits with conflicts, or mostly with couplings. A hub and a few edges join its parts."""
    size, count = (
        int(rng.integers(8, 13) if is_coupled else rng.integers(14, 22)),
        rng.integers(1, 4),
    )
    degree = int(rng.choice([4, 6]))
    parts = [
        nx.random_regular_graph(degree, size, int(x))
        for x in rng.integers(2, size=count) + rng.integers(1 << 30)
    ]
    graph, most = nx.disjoint_union_all(parts), int(rng.choice([2, 2, 4, 100, 10**9]))
    graph.add_edges_from((size * count, x) for x in range(0, size * count, 3))
    graph.add_edges_from(rng.permutation(len(graph))[:2] for _ in range(rng.choice([0, 0, 2, 6])))
    model, tables = ew.problems.Model(), {}
    for bit in range(len(graph)):
        model.add_variable(bit)
        tables[bit,] = np.array([0, rng.integers(-most if is_coupled else most // 2, most)])
    for pair in graph.edges:
        is_conflict = not is_coupled or rng.random() < 0.1
        conflict = np.array([[0, 0], [0, -math.inf]])
        tables[*map(int, pair)] = conflict if is_conflict else rng.integers(-most, most, (2, 2))
    for scope, table in tables.items():
        model.add_scores(scope, table)
    return model, lambda states: sum(x[tuple(map(states.get, y))] for y, x in tables.items())


def check_graph(seed, way, patch, covered, options):
    rng = np.random.default_rng(seed)
    is_coupled = way != "narrowing" and rng.random() < 0.4
    (plain, _), (model, score) = (
        graph_model(np.random.default_rng(seed), is_coupled) for _ in "ab"
    )
    wanted = plain.optimum(count=True, solution=False, **options)
    is_listed = way == "pruning" and wanted.count <= MAX_LISTED
    listed = Counter(map(key_of, plain.solutions(optimal=True, **options) if is_listed else ()))

    force_tree(patch, rng, covered, way if way in TREES else None)
    if way == "pruning":
        force_pruning(patch, rng, covered)
    answer = model.optimum(**options)
    assert answer.value == score(answer.solution) == wanted.value
    if way == "pruning":
        answer = model.optimum(count=True, samples=3, **options)
        assert (answer.value, answer.count) == (wanted.value, wanted.count)
        assert set(map(score, [answer.solution, *answer.samples])) == {wanted.value}
    if is_listed:
        assert Counter(map(key_of, model.solutions(optimal=True, **options))) == listed


def check_mixed(seed, way, patch, covered, options):
    rng = np.random.default_rng(seed)
    mixed = mixed_model(seed // len(WAYS), int(rng.integers(5, 10)))
    (force_star if way == "mixed star" else force_pruning)(patch, rng, covered)
    names = [name for name in mixed.states if rng.random() < 0.4]
    cases = [{}] if rng.random() < 0.8 else [mixed.evidence(rng) for _ in range(2)]
    check_every_question(mixed, cases, names, **options)


def check_wide(seed, device):
    """Raises if anything is wrong, and otherwise gives words for what was covered."""
    way, covered = way_of(seed), set()
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "the (model|evidence) is impossible")
        check = check_mixed if way.startswith("mixed") else check_graph
        check(seed, way, patch, covered, {"device": device, "time_limit": 0})
    return sorted(covered)
