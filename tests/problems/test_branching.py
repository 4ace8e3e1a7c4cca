import io
import itertools
import json
import math
import re
import sys

import numpy as np
import pytest

import einweave as ew
from einweave._support import host, terminal
from einweave.backends.device import CPU
from einweave.cli import main
from einweave.cluster.connection import local_cluster
from einweave.problems import branching, reduction
from einweave.problems.branching import component, narrowing, reducing, search
from einweave.problems.branching.bits import BitTree
from einweave.problems.branching.incumbent import Incumbent, annealed_set, clique_bound
from einweave.problems.branching.reducing import ReducingTree
from einweave.problems.branching.search import TreeSearch
from einweave.problems.branching.subproblem import Subproblem
from einweave.problems.reduction.conflicts import as_factor_graph
from einweave.problems.reduction.graph import WeightedGraph
from einweave.problems.solver import Solver
from einweave.runtime.checkpoint import checkpoint
from einweave.runtime.jobs import ResultAccumulator
from einweave.search import Rates, SlicedTree
from tests.problems.test_answers import score_in_graph
from tests.stress.wide import force_tree

nx = pytest.importorskip("networkx")

TREES = {
    "bits": BitTree,
    "reducing": lambda graph: ReducingTree(graph, is_linear=False),
    "linear": lambda graph: ReducingTree(graph, is_linear=True),
}


@pytest.fixture
def forced(monkeypatch):
    """Has one tree search every component, and gives the words for what that has done."""

    def force(name):
        force_tree(monkeypatch, np.random.default_rng(0), covered := set(), name)
        monkeypatch.setattr(reducing, "LEAF_SECONDS", 2e-5)
        return covered

    return force


def plain_graph(graph):
    return WeightedGraph.of(np.ones(len(graph), np.int64), *np.array(graph.edges).T)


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


@pytest.mark.parametrize("name", TREES)
def test_a_search_finds_the_optimum_within_its_bounds(name, monkeypatch):
    monkeypatch.setattr(reducing, "LEAF_SECONDS", 5e-7)
    rng, rounds = np.random.default_rng(0), 0
    for seed in range(300):
        plain = nx.gnp_random_graph(int(rng.integers(1, 30)), rng.choice([0.1, 0.3, 0.5]), seed)
        graph = weighted(plain, rng)
        wanted, tree, best = (
            optimum_of(plain, graph.weights),
            TREES[name](graph),
            Incumbent(graph, 0),
        )
        tree.turn_seconds = 1e-7
        running = TreeSearch(tree, best, Solver({"memory_limit": 4000 << seed % 12}))
        while not running.is_done:
            assert best.weight <= wanted <= running.bound()
            running.run_round()
            rounds += 1
        assert best.weight == wanted
        assert is_independent(graph, best.best_set)
    assert rounds > 600


def test_equal_components_are_solved_once(monkeypatch):
    part, made = nx.random_regular_graph(5, 30, 1), []
    monkeypatch.setattr(reducing, "ReducingTree", lambda *x: made.append(x) or ReducingTree(*x))
    reducing._components.clear()
    graph = plain_graph(nx.disjoint_union_all([part] * 5))
    left, _ = reducing.split(Subproblem(graph), is_linear=False)
    assert (len(made), left.graph.weights.size) == (1, 30)
    assert left.weight == left.lifted().sum() == 4 * optimum_of(part, np.ones(30, int))
    assert is_independent(graph, left.lifted())


def test_narrowing_is_forecast_to_save_work(monkeypatch):
    slow, solver = Rates(1e6, 1e6, 0.0), Solver({})  # No clock, so the same tree in every run.
    monkeypatch.setattr(type(CPU), "search_rates", lambda *_: slow)
    graph = plain_graph(nx.random_regular_graph(3, 170, 1))
    tree = narrowing.NarrowingTree(graph, as_factor_graph(graph), solver)
    whole = SlicedTree(tree.root().made.tree).run_seconds(slow)
    assert 1 < tree.forecast([tree.root()], 0, math.inf).seconds_left < whole / 2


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


@pytest.mark.parametrize("way", ["linear", "contracted"])
def test_couplings_give_the_optimum_of_plain_contraction(way, monkeypatch):
    wanted = [coupled_model(np.random.default_rng(x), 6 + x % 14, 0.5)[0] for x in range(40)]
    wanted = [model.optimum().value for model in wanted]
    monkeypatch.setattr(reduction, "MIN_VARIABLES", -math.inf)
    monkeypatch.setattr(reduction, "_is_wide", lambda _: True)
    if way == "contracted":
        monkeypatch.setattr(branching, "MIN_VERTICES", math.inf)
    else:
        monkeypatch.setattr(Solver, "contraction_seconds", lambda *_: 1e9)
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
def test_sets_of_several_words_give_the_optimum(size):
    graph = weighted(plain := nx.gnp_random_graph(size, 0.6, size), np.random.default_rng(size))
    left, found, _ = (tree := BitTree(graph)).explore([tree.root()], 0, math.inf)
    assert not left
    assert graph.weights @ found == optimum_of(plain, graph.weights)


def test_the_quick_limits_lie_on_either_side_of_the_optimum():
    rng = np.random.default_rng(0)
    for seed in range(40):
        graph = weighted(plain := nx.gnp_random_graph(24, 0.25, seed), rng)
        found, wanted = annealed_set(graph, 0, seed), optimum_of(plain, graph.weights)
        assert is_independent(graph, found)
        assert 0.85 * wanted <= graph.weights @ found <= wanted <= clique_bound(graph) < 2 * wanted


@pytest.mark.parametrize(("name", "edges"), [("bits", 900), ("reducing", 400), ("linear", 260)])
def test_the_forecast_is_near_the_time_that_the_search_takes(name, edges):
    graph = plain_graph(nx.gnm_random_graph(130, edges, 0))
    tree, weight = TREES[name](graph), int(annealed_set(graph, 0.02, 0).sum())
    forecast = tree.forecast([tree.root()], weight, math.inf).seconds_left
    assert forecast / 4 < tree.explore([tree.root()], weight, math.inf).seconds < 4 * forecast


MIDDLING = nx.gnm_random_graph(90, 400, 0)


@pytest.mark.parametrize("name", ["bits", "reducing"])
def test_a_seed_gives_one_solution_on_any_threads_or_workers(name, forced, monkeypatch):
    pytest.importorskip("distributed")
    forced(name)
    monkeypatch.setattr(reducing, "LEAF_SECONDS", 0.002)  # Workers have no other.
    graph, solutions, sent = nx.gnm_random_graph(140, 900, 0), set(), []
    for threads in 1, 2, 7:
        monkeypatch.setenv(host.THREADS_VARIABLE, str(threads))
        solutions.add(tuple(ew.problems.independent_set(graph).solution))
    send = search.remote_map
    monkeypatch.setattr(search, "remote_map", lambda *x: sent.append(len(x[-1])) or send(*x))
    monkeypatch.setattr(search, "MIN_SENT_SECONDS", 0.005)
    with local_cluster(2, [""]) as client:
        solutions.add(tuple(ew.problems.independent_set(graph, client=client).solution))
    assert len(solutions) == 1
    assert max(sent) > 1


@pytest.mark.parametrize("name", [*TREES, "narrowing"])
def test_an_interrupted_search_goes_on_from_its_checkpoint(name, forced, monkeypatch, tmp_path):
    graph = nx.gnm_random_graph(45, 240, 0) if name == "narrowing" else MIDDLING
    wanted, options = (
        optimum_of(graph, np.ones(len(graph), int)),
        {"checkpoint": tmp_path / "saved"},
    )
    forced(name)
    monkeypatch.setattr(search, "MIN_SAVED_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "WRITING_SHARE", math.inf)
    # A round is work that is saved, and so is a chunk of a leaf.
    owner, unit = (ResultAccumulator, "join") if name == "narrowing" else (TreeSearch, "run_round")
    function, calls, stop = getattr(owner, unit), itertools.count(1), math.inf

    def counted(*arguments):
        if next(calls) > stop:
            raise KeyboardInterrupt
        function(*arguments)

    def units_taken(**options):
        before = next(calls)
        answer = ew.problems.independent_set(graph, **options)
        assert answer.value == len(answer.solution) == wanted
        assert not graph.subgraph(answer.solution).edges
        return next(calls) - before - 1

    monkeypatch.setattr(owner, unit, counted)
    whole = units_taken(checkpoint=tmp_path / "whole")
    stop = next(calls) + 1 + 2 * whole // 3
    with pytest.raises(KeyboardInterrupt):
        units_taken(**options)
    stop = math.inf
    assert 0 < units_taken(**options) <= whole / 2
    assert units_taken(**options) == 0
    with pytest.raises(ew.FileError, match="another job"):
        ew.problems.independent_set(nx.gnm_random_graph(45, 240, 1), **options)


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
    monkeypatch.setattr(component, "allowance", lambda *_: 0)
    rounds, run_round = iter(range(4)), TreeSearch.run_round

    def run_or_stop(self):
        run_round(self)
        if next(rounds) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(TreeSearch, "run_round", run_or_stop)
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
    nx.write_edgelist(interrupted, path := tmp_path / "edges", data=False)
    assert main(["solve", "vertex-cover", str(path), "--json"]) == 130
    found = json.loads(capsys.readouterr().out)
    assert found.keys() == {"best_value", "best_solution", "bound"}
    assert found["bound"] < found["best_value"] == len(found["best_solution"])
    assert re.search(r"branching: best \d+, bound \d+, about \d+% done", screen.getvalue())


def test_published_wide_graphs_are_solved(shared):
    folder = shared / "problems" / "wide"
    entries = json.loads((folder / "answers.json").read_text())
    entries = [x for x in entries if re.match(r"random|vc-|kings_[45]|regular3_300", x["file"])]
    assert entries
    for entry in entries:
        answer = ew.problems.independent_set(path := folder / entry["file"])
        assert answer.value == score_in_graph("independent-set", path, answer.solution)
        assert answer.value == entry.get("expect", {}).get("value", answer.value)
        assert answer.value >= entry.get("at_least", 0)
