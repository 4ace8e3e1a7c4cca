import io
import json
import math
import re
import sys

import numpy as np
import pytest

import einweave as ew
from einweave._support import host, terminal
from einweave.cli import main
from einweave.problems import branching, reduction
from einweave.problems.branching import narrowing, search
from einweave.problems.branching.incumbent import annealed_set, clique_bound
from einweave.problems.branching.reducing import BranchAndReduce
from einweave.problems.branching.search import BranchAndBound
from einweave.problems.reduction.conflicts import as_factor_graph
from einweave.problems.reduction.crowns import linear_bound
from einweave.problems.reduction.graph import WeightedGraph
from einweave.problems.solver import Solver
from einweave.search import Rates, SlicedTree
from einweave.search.find import briefly_annealed
from tests.problems.test_answers import score_in_graph

nx = pytest.importorskip("networkx")


@pytest.fixture
def unaided(monkeypatch):
    """Short rounds, and no incumbent but the search's own."""
    monkeypatch.setattr(search, "ROUND_SECONDS", 3e-7)
    monkeypatch.setattr(BranchAndBound, "improve", lambda *_: False)


def weighted(graph, rng):
    weights = rng.integers(1, rng.choice([2, 2, 4, 100, 10**15]), len(graph))
    return WeightedGraph.of(weights, *np.array([*graph.edges], np.int64).reshape(-1, 2).T)


def is_independent(graph, is_chosen):
    return not (is_chosen[graph.sources] & is_chosen[graph.neighbours]).any()


def optimum_of(graph, weights):
    """By networkx's search for a heaviest clique."""
    other = nx.complement(graph)
    nx.set_node_attributes(other, dict(enumerate(weights.tolist())), "weight")
    return nx.max_weight_clique(other)[1]


def test_branch_and_bound_finds_the_optimum_within_its_bounds(unaided):
    rng, rounds = np.random.default_rng(0), 0
    for seed in range(1000):
        plain = nx.gnp_random_graph(int(rng.integers(1, 26)), rng.choice([0.1, 0.2, 0.5]), seed)
        graph = weighted(plain, rng)
        wanted, tree = (
            optimum_of(plain, graph.weights),
            BranchAndBound(graph, seed, 4000 << seed % 8),
        )
        while not tree.is_done:
            assert tree.weight <= wanted <= (tree.bound() if seed % 10 == 0 else math.inf)
            tree.run_round()
            rounds += 1
        assert tree.weight == graph.weights @ tree.best_set == wanted
        assert is_independent(graph, tree.best_set)
    assert rounds > 2000


def test_branch_and_reduce_finds_the_optimum_within_its_bounds():
    rng, branches = np.random.default_rng(1), 0
    for seed in range(300):
        plain = nx.gnp_random_graph(int(rng.integers(2, 30)), rng.choice([0.15, 0.3, 0.5]), seed)
        graph = weighted(plain, rng)
        wanted, tree = optimum_of(plain, graph.weights), BranchAndReduce(graph)
        while not tree.is_done:
            assert tree.weight <= wanted <= tree.bound() <= linear_bound(graph)
            tree.branch()
            branches += 1
        assert tree.weight == graph.weights @ tree.best_set == wanted
        assert is_independent(graph, tree.best_set)
    assert branches > 400


@pytest.fixture
def leaves(monkeypatch):
    """Forces narrowing on every component, from no incumbent, and lists each leaf's vertices."""
    sizes, contract, pays = [], narrowing.Narrowing._contract, narrowing.Narrowing.pays

    def noting_its_size(self, leaf):
        sizes.append(leaf.node.graph.weights.size)
        contract(self, leaf)

    monkeypatch.setattr(reduction, "MIN_VARIABLES", 0)
    for name, value in ("MIN_VERTICES", 0), ("MAX_VERTICES", 0), ("MIN_NARROWED_SECONDS", 0):
        monkeypatch.setattr(branching, name, value)
    monkeypatch.setattr(branching.Driver, "_reduce", lambda *_: None)
    monkeypatch.setattr(narrowing, "annealed_set", lambda x, *_: np.zeros(x.weights.size, bool))
    monkeypatch.setattr(narrowing._Ordered, "is_leaf", property(lambda x: len(x.graph.scopes) < 90))
    monkeypatch.setattr(narrowing.Narrowing, "pays", lambda *x: pays(*x) or True)
    monkeypatch.setattr(narrowing.Narrowing, "_contract", noting_its_size)
    return sizes


def test_narrowing_finds_the_optimum(leaves, device):
    rng = np.random.default_rng(2)
    for seed in range(12):
        plain = nx.gnp_random_graph(int(rng.integers(28, 38)), rng.choice([0.25, 0.35]), seed)
        weights = weighted(plain, rng).weights
        nx.set_node_attributes(plain, dict(enumerate(weights.tolist())), "weight")
        answer = ew.problems.independent_set(plain, device=device, time_limit=0)
        assert answer.value == weights[list(answer.solution)].sum() == optimum_of(plain, weights)
        assert not plain.subgraph(answer.solution).edges
    assert 0 in leaves
    assert sum(map(bool, leaves)) > 5


def test_narrowing_saves_work_and_is_refused_past_a_limit():
    graph = nx.random_regular_graph(3, 160, 0)
    whole = WeightedGraph.of(np.ones(160, np.int64), *np.array(graph.edges).T)
    slow = Rates(1e6, 1e6, 0.0)
    tree = briefly_annealed(as_factor_graph(whole).network, slow)
    seconds = SlicedTree(tree).run_seconds(slow)
    assert narrowing.Narrowing(whole, tree, slow, Solver({})).pays(seconds / 2)
    assert not narrowing.Narrowing(whole, tree, slow, Solver({})).pays(1)


def coupled_model(rng, size, density):
    """Bits with scores of their own and in pairs, and a few conflicts. Also give their tables."""
    model, tables = ew.problems.Model(str(rng.choice(["min", "max"]))), {}
    for i in range(size):
        model.add_variable(i)
        tables[i,] = rng.integers(-30, 31, 2)
    for i, j in nx.gnp_random_graph(size, density, int(rng.integers(1 << 30))).edges:
        tables[i, j] = rng.integers(-20, 21, (2, 2))
        if rng.random() < 0.1:
            model.add_clause({i: 0, j: 0})
    for scope, table in tables.items():
        model.add_scores(scope, table)
    return model, tables


@pytest.mark.parametrize("way", ["reduced", "bounded", "contracted"])
def test_couplings_give_the_optimum_of_plain_contraction(way, monkeypatch):
    wanted = [coupled_model(np.random.default_rng(x), 6 + x % 14, 0.5)[0] for x in range(40)]
    wanted = [model.optimum().value for model in wanted]
    monkeypatch.setattr(reduction, "MIN_VARIABLES", -math.inf)
    monkeypatch.setattr(reduction, "WIDE_SECONDS", -1)
    if way == "contracted":
        monkeypatch.setattr(branching, "MIN_VERTICES", math.inf)
    else:
        monkeypatch.setattr(branching.Driver, "_contraction_seconds", lambda *_: 1e9)
        monkeypatch.setattr(branching, "MAX_VERTICES", 0 if way == "reduced" else 100)
    for seed, value in enumerate(wanted):
        model, tables = coupled_model(np.random.default_rng(seed), 6 + seed % 14, 0.5)
        answer = model.optimum()
        states = answer.solution
        assert answer.value == value == sum(x[tuple(map(states.get, y))] for y, x in tables.items())


def test_a_wide_qubo_is_solved_as_an_integer_solver_solves_it():
    optimize, rng = pytest.importorskip("scipy.optimize"), np.random.default_rng(4)
    matrix = np.triu(rng.integers(-100, 101, (90, 90)) * (rng.random((90, 90)) < 0.11), 1)
    matrix += np.diag(rng.integers(-60, 61, 90))
    answer = ew.problems.models.qubo(matrix).optimum()
    assert answer.cost.multiply_adds < 1 << 20

    # Each product is a variable that is at most both bits, and at least their sum less one.
    first, second = np.nonzero(np.triu(matrix, 1))
    x, y, z = np.eye(90 + first.size)[[first, second, 90 + np.arange(first.size)]]
    limits = optimize.LinearConstraint(
        np.vstack([z - x, z - y, x + y - z]), ub=np.repeat([0, 0, 1], first.size)
    )
    costs = np.append(matrix.diagonal(), matrix[first, second])
    solved = optimize.milp(
        costs, constraints=limits, integrality=np.arange(costs.size) < 90, bounds=(0, 1)
    )
    assert answer.value == round(solved.fun)


@pytest.mark.parametrize("size", [63, 64, 65, 130])
def test_sets_of_several_words_give_the_optimum(size, unaided, monkeypatch):
    monkeypatch.setattr(search, "ROUND_SECONDS", 1e-5)
    graph = weighted(plain := nx.gnp_random_graph(size, 0.6, size), np.random.default_rng(size))
    tree = BranchAndBound(graph, 0, math.inf)
    while not tree.is_done:
        tree.run_round()
    assert tree.weight == tree.bound() == optimum_of(plain, graph.weights)


def test_the_quick_limits_lie_on_either_side_of_the_optimum():
    rng = np.random.default_rng(0)
    for seed in range(40):
        graph = weighted(plain := nx.gnp_random_graph(24, 0.25, seed), rng)
        found, wanted = annealed_set(graph, 0, seed), optimum_of(plain, graph.weights)
        assert is_independent(graph, found)
        assert 0.85 * wanted <= graph.weights @ found <= wanted <= clique_bound(graph) < 2 * wanted


def test_the_estimate_is_near_the_time_that_the_search_takes():
    graph = weighted(nx.gnm_random_graph(130, 900, 0), np.random.default_rng(1))
    tree = BranchAndBound(graph, 0, math.inf)
    tree.improve(0.02)
    estimate = np.median([tree.seconds_left(math.inf) for _ in range(5)])
    while not tree.is_done:
        tree.run_round()
    assert estimate / 4 < tree.seconds < 4 * estimate


def test_a_seed_gives_one_solution_on_any_number_of_threads(unaided, monkeypatch):
    monkeypatch.setattr(search, "ROUND_SECONDS", 1e-4)
    graph, solutions = nx.gnm_random_graph(110, 600, 0), set()
    for threads in 1, 2, 7:
        monkeypatch.setenv(host.THREADS_VARIABLE, str(threads))
        solutions.add(tuple(ew.problems.independent_set(graph).solution))
    assert len(solutions) == 1


def test_each_component_is_solved_as_suits_it(device):
    dense, cycle = nx.gnp_random_graph(90, 0.5, 0), nx.circular_ladder_graph(601)
    graph = nx.disjoint_union_all([dense, cycle, nx.petersen_graph()])
    model = ew.problems.models.vertex_cover(graph)
    for _ in range(2):
        answer = model.optimum(device=device)
        assert len(graph) - answer.value == optimum_of(dense, np.ones(90, int)) + 600 + 4
        assert all(answer.solution[u] or answer.solution[v] for u, v in graph.edges)


HARD = nx.gnm_random_graph(500, 4000, 0)


def test_a_refusal_carries_the_best_so_far_and_a_bound():
    graph = nx.disjoint_union(HARD, nx.path_graph(5))
    with pytest.raises(ew.RunLimitError, match="best solution so far has the value") as refusal:
        ew.problems.independent_set(graph, run_limit=1, time_limit=0.2)
    error = refusal.value
    assert 100 < len(error.solution) == error.value < error.bound < 250
    assert not graph.subgraph(error.solution).edges
    with pytest.raises(ew.RunLimitError, match="branch and bound takes about") as refusal:
        ew.problems.models.vertex_cover(nx.gnm_random_graph(200, 1400, 0)).optimum(run_limit=1e-3)
    error = refusal.value
    assert error.bound < error.value == sum(error.solution.values())


@pytest.fixture
def interrupted(monkeypatch):
    """Ctrl-C comes in the fourth round."""
    monkeypatch.setattr(branching, "MAX_SECONDS", math.inf)
    rounds, run_round = iter(range(4)), BranchAndBound.run_round

    def run_or_stop(self, **options):
        run_round(self, **options)
        if next(rounds) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(BranchAndBound, "run_round", run_or_stop)
    return nx.gnm_random_graph(220, 1500, 0)


def test_an_interrupt_carries_the_best_so_far(interrupted):
    with pytest.raises(KeyboardInterrupt, match="none can beat") as stop:
        ew.problems.independent_set(interrupted)
    assert len(stop.value.solution) == stop.value.value < stop.value.bound
    assert not interrupted.subgraph(stop.value.solution).edges


def test_the_command_shows_its_progress_and_the_best_so_far(
    interrupted, tmp_path, monkeypatch, capsys
):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(terminal, "QUIET_SECONDS", 0)
    monkeypatch.setattr(search, "ROUND_SECONDS", 1e-4)
    nx.write_edgelist(interrupted, path := tmp_path / "edges", data=False)
    assert main(["solve", "vertex-cover", str(path), "--json"]) == 130
    found = json.loads(capsys.readouterr().out)
    assert found.keys() == {"best_value", "best_solution", "bound"}
    assert found["bound"] < found["best_value"] == len(found["best_solution"])
    assert re.search(r"branching: best \d+, bound \d+, about \d+% done", screen.getvalue())


def test_published_wide_graphs_are_solved(shared):
    folder = shared / "problems" / "wide"
    entries = json.loads((folder / "answers.json").read_text())
    entries = [x for x in entries if re.match(r"random|vc-|kings_[45]", x["file"])]
    assert entries
    for entry in entries:
        answer = ew.problems.independent_set(path := folder / entry["file"])
        assert answer.value == score_in_graph("independent-set", path, answer.solution)
        assert answer.value == entry.get("expect", {}).get("value", answer.value)
        assert answer.value >= entry.get("at_least", 0)
