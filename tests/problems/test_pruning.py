"""Wide models whose optima are found by pruning, and the rules that narrow any model first."""

import itertools
import json
import math
import tracemalloc
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import einweave as ew
from einweave._support import host
from einweave.problems import wide
from einweave.problems.factors import elimination
from einweave.problems.factors.dominance import without_dominated
from einweave.problems.factors.equivalences import without_equivalents
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import Factor
from einweave.problems.factors.views import ScoreView
from einweave.problems.model import parts_of
from einweave.problems.problem import Problem
from einweave.problems.pruning import load_kernels, passes, relaxation
from einweave.problems.pruning.passes import Pruning
from einweave.problems.pruning.regions import Partners, Region
from einweave.problems.solver import Solver


def random_graph(rng, forbidden, is_whole=True):
    """Also gives every row of states, and the scores that the definition gives those."""
    extents = rng.integers(1, 4, size := int(rng.integers(2, 9))).tolist()
    rows, factors = np.array([*itertools.product(*map(range, extents))]), []
    for _ in range(rng.integers(1, 2 * size)):
        scope = tuple(rng.permutation(size)[: rng.integers(1, 4)].tolist())
        shape = [extents[x] for x in scope]
        table = rng.integers(-2, 3, shape) if is_whole else rng.normal(size=shape)
        factors.append(Factor(scope, np.where(rng.random(shape) < forbidden, -math.inf, table)))
    scores = sum(table[tuple(rows.T[list(scope)])] for scope, table in factors)
    return FactorGraph.of(extents, factors, is_whole), rows, scores


def test_taking_out_equivalent_variables_keeps_every_score():
    rng, narrowed = np.random.default_rng(0), 0
    for _ in range(400):
        graph, rows, scores = random_graph(rng, 0.3)
        other = without_equivalents(graph)
        assert other.score(rows).tolist() == scores.tolist()
        narrowed += other is not graph and scores.max() > -math.inf
    assert narrowed > 40


def test_a_dense_model_of_equal_variables_is_counted_at_once():
    model, rng = ew.problems.Model(), np.random.default_rng(0)
    for variable in range(90):
        model.add_variable(variable, 70)
    for variable in range(3, 90):
        model.add_weights([variable - 3, variable], np.eye(70)[rng.permutation(70)])
    for pair in rng.integers(30, size=(300, 2)) * 3 + [0, 1]:
        model.add_weights(pair.tolist(), np.full((70, 70), 2.0))
    assert model.partition().value == pytest.approx(3 * math.log10(70) + 300 * math.log10(2))


@pytest.mark.parametrize("is_one", [False, True])
def test_dominated_states_are_in_no_optimum_that_is_wanted(is_one):
    rng, dropped = np.random.default_rng(1), 0
    for trial in range(400):
        graph, rows, scores = random_graph(rng, 0.1, trial % 4 > 0)
        left = without_dominated(graph, is_one).score(rows)
        assert left.max() == pytest.approx(scores.max())
        assert is_one or (left[scores == scores.max()] == left.max()).all()
        dropped += (np.isinf(left) & ~np.isinf(scores)).any()
    assert dropped > 250


def test_pruning_keeps_just_the_entries_of_the_optima_and_bounds_them(monkeypatch):
    monkeypatch.setattr("einweave.problems.pruning.pairs.LEAF_BITS", 0)
    monkeypatch.setattr(passes, "FIRST_ROWS", 8)
    monkeypatch.setattr(passes, "annealed_states", lambda *_: None)
    rng, failures = np.random.default_rng(2), 0
    for trial in range(250):
        graph, rows, scores = random_graph(rng, 0.1, is_whole := trial % 4 > 0)
        pruning = Pruning(graph, not is_whole, math.inf, 0)
        while pruning.is_worth(math.inf):
            pruning.advance()
            assert pruning.bound >= scores.max() - 1e-9
        failures += bool(pruning._failed_cutoffs)
        assert pruning.is_done or graph.has_forbidden_table
        assert pruning.score == pytest.approx(scores.max())
        if is_whole and pruning.best is not None:
            part, optima = pruning.optimal_part(graph), rows[scores == scores.max()]
            for scope, table in zip(part.scopes, part.tables(part.is_allowed), strict=True):
                assert {*map(tuple, np.argwhere(table))} == {*map(tuple, optima[:, list(scope)])}
    assert failures


def test_huge_scores_that_nearly_tie_do_not_stall_a_pass(monkeypatch):
    monkeypatch.setattr("einweave.problems.pruning.pairs.LEAF_BITS", 0)
    monkeypatch.setattr(passes, "FIRST_ROWS", 8)
    monkeypatch.setattr(passes, "annealed_states", lambda *_: None)
    rng = np.random.default_rng(3)
    for _ in range(30):
        graph, rows, _ = random_graph(rng, 0)
        graph = replace(graph, scores=graph.scores * 2**46 + rng.integers(2, size=graph.starts[-1]))
        pruning = Pruning(graph, True, math.inf, 0)
        for _ in itertools.takewhile(lambda _, x=pruning: x.is_worth(math.inf), range(300)):
            pruning.advance()
        assert pruning.is_done
        assert pruning.score == graph.score(rows).max()


def test_a_strip_is_seen_to_be_narrow_and_a_square_is_not():
    def lattice(rows, columns):
        sites = np.arange(rows * columns).reshape(rows, columns).tolist()
        pairs = (
            x for line in (*sites, *zip(*sites, strict=True)) for x in itertools.pairwise(line)
        )
        return FactorGraph.of([2] * rows * columns, [Factor(x, np.eye(2)) for x in pairs])

    assert elimination.is_narrow(lattice(8, 200))
    assert not elimination.is_narrow(lattice(30, 30))  # Its treewidth is 30.


def glass(side, seed, field=0.5):
    rng, sites = np.random.default_rng(seed), np.arange(side * side).reshape(side, side).tolist()
    lines = *sites, *zip(*sites, strict=True)
    edges = [(*pair, int(rng.choice([-1, 1]))) for x in lines for pair in itertools.pairwise(x)]
    return [*edges, *((x, x, field) for x in range(side * side))]


def energy(edges, up):
    up = set(up)
    return sum(x * (-1) ** len({u, v} - up) for u, v, x in edges)


@pytest.fixture
def long(monkeypatch):
    """Every contraction is priced as long."""

    def lengthen():
        monkeypatch.setattr(elimination, "MAX_ENTRIES", -1)
        monkeypatch.setattr(Solver, "contraction_seconds", lambda *_: 1e3)

    return lengthen


@pytest.mark.parametrize("field", [0, 0.5])
def test_a_glass_has_the_ground_states_of_plain_contraction(field, long, device):
    edges = glass(14, 0, field)
    wanted = ew.problems.spin_glass(edges, count=True, device=device)
    long()
    answer = ew.problems.spin_glass(edges, count=True, samples=20, device=device)
    assert (answer.value, answer.count) == (wanted.value, wanted.count)
    assert answer.cost.multiply_adds < wanted.cost.multiply_adds / 10
    assert {energy(edges, up) for up in [answer.solution, *answer.samples]} == {wanted.value}


@pytest.mark.parametrize("count", [False, True])
def test_real_couplings_are_pruned_and_still_compared_exactly(count, long, device):
    """Fields that floats would lose break the ties of a glass."""
    rng, edges = np.random.default_rng(0), glass(12, 0)[:-144]
    edges += [(x, x, rng.normal() * 1e-16) for x in range(0, 144, 9)]
    wanted = ew.problems.spin_glass(edges, count=True, device=device)
    long()
    answer = ew.problems.spin_glass(edges, count=count, device=device)
    exact = [(u, v, Fraction(str(x))) for u, v, x in edges]
    assert energy(exact, answer.solution) == energy(exact, wanted.solution)
    assert answer.count == (wanted.count if count else None)
    assert answer.cost.multiply_adds < wanted.cost.multiply_adds / 10


@pytest.mark.parametrize("count", [False, True])
def test_a_model_that_pruning_shows_impossible_is_not_contracted(count, long):
    model = ew.problems.Model()
    for variable in range(4):
        model.add_variable(variable, 3)
    for pair in itertools.combinations(range(4), 2):
        model.add_weights(pair, 1 - np.eye(3))
    long()
    with pytest.warns(match="impossible"):
        answer = model.optimum(count=count)
    assert answer.value == -math.inf
    assert answer.cost.multiply_adds < 9


def test_pruning_gives_one_solution_on_any_number_of_threads(long, monkeypatch):
    long()
    monkeypatch.setattr(relaxation, "MIN_SHARED_ENTRIES", 0)
    monkeypatch.setattr(passes, "FIRST_ROWS", 1 << 13)
    answers = set()
    for threads in 1, 2, 7:
        monkeypatch.setenv(host.THREADS_VARIABLE, str(threads))
        answers.add(repr(ew.problems.spin_glass(glass(14, 1), count=True)))
    assert len(answers) == 1


def test_pruning_that_lacks_memory_leaves_the_contraction(long, monkeypatch):
    wanted = ew.problems.spin_glass(edges := glass(12, 2), count=True)
    long()
    monkeypatch.setattr(Pruning, "_finish", None)
    monkeypatch.setattr(passes, "BYTES_PER_ROW", 1 << 14)
    answer = ew.problems.spin_glass(edges, count=True, memory_limit="64 MiB")
    assert (answer.value, answer.count) == (wanted.value, wanted.count)


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_checkpoint_resumes_where_dropping_states_keeps_the_network(
    is_pruned, long, monkeypatch, tmp_path
):
    def ring():
        model = ew.problems.Model()
        for variable in range(5):
            model.add_variable(variable, 4)
        for pair in itertools.pairwise([*range(5), 0]):
            model.add_scores(pair, -np.eye(4))
        model.add_scores([0], [0, 0, 0, -9])
        return model

    long()
    monkeypatch.setattr(Pruning, "suits", staticmethod(lambda _: is_pruned))
    for _ in range(2):
        answer = ring().optimum(count=True, checkpoint=tmp_path / "saved")
        assert answer.count == (3**5 - 3) * 3 // 4  # by the chromatic polynomial


def test_a_join_with_too_many_ties_is_refused():
    flat = [Factor(tuple(range(start, start + 6)), np.zeros([2] * 6)) for start in (0, 4)]
    partners = Partners(*(Region.of([2] * 10, flat, [x]) for x in (0, 1)), (0, 9), math.inf)
    assert partners.joined(is_one=False, max_ties=2**10 - 1) is None
    assert partners.joined(is_one=False, max_ties=2**10).ties == 2**10
    assert partners.joined(is_one=True, max_ties=0).ties == 4


def test_pruning_keeps_to_its_memory():
    model = ew.problems.models.spin_glass(glass(26, 0))
    graph = Problem(parts_of(model)[1])._draft(ScoreView(-1))[1].graph
    load_kernels()
    pruning = Pruning(graph, False, limit := 64 << 20, 0)
    tracemalloc.start()
    try:
        while pruning.is_worth(1):
            pruning.advance()
        assert limit / 16 < tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def test_a_refusal_of_any_model_carries_the_best_so_far(monkeypatch):
    monkeypatch.setattr(wide, "allowance", lambda *_: 0.2)
    rng, model, tables = np.random.default_rng(0), ew.problems.Model(), []
    for variable in range(150):
        model.add_variable(variable, [*"abc"])
    for _ in range(700):
        tables.append((rng.permutation(150)[:2].tolist(), rng.integers(9, size=(3, 3))))
        model.add_scores(*tables[-1])
    with pytest.raises(ew.RunLimitError, match="none can beat") as refusal:
        model.optimum(run_limit=1, time_limit=0)
    states = {name: "abc".index(state) for name, state in refusal.value.solution.items()}
    value = sum(table[states[u], states[v]] for (u, v), table in tables)
    assert 700 * 4.5 < value == refusal.value.value < refusal.value.bound < 700 * 8


def test_a_refusal_says_when_rounding_the_weights_would_let_it_branch(monkeypatch):
    monkeypatch.setattr(wide, "allowance", lambda *_: 0)
    rng = np.random.default_rng(0)
    edges = [x for x in itertools.combinations(range(100), 2) if rng.random() < 0.15]
    weights = rng.random(100) ** 2
    with pytest.raises(ew.RunLimitError, match="round them"):
        ew.problems.independent_set(
            edges, weights=dict(enumerate(weights)), run_limit=1, time_limit=0
        )
    rounded = dict(enumerate(weights.round(9)))
    assert ew.problems.independent_set(edges, weights=rounded, run_limit=1, time_limit=0).solution


def test_a_refused_explanation_carries_the_best_so_far(monkeypatch):
    monkeypatch.setattr(wide, "allowance", lambda *_: 0.1)
    rng = np.random.default_rng(0)
    tables = [(x, rng.uniform(1, 9, (2, 2))) for x in itertools.combinations(range(50), 2)]
    with pytest.raises(ew.RunLimitError) as refusal:
        ew.problems.mpe(tables, run_limit=1, time_limit=0)
    states = json.loads(json.dumps(refusal.value.solution))
    value = sum(math.log10(table[states[u], states[v]]) for (u, v), table in tables)
    assert value == pytest.approx(refusal.value.value)
    assert value < refusal.value.bound


def test_a_published_glass_is_counted(shared):
    folder = shared / "problems" / "wide"
    entries = json.loads((folder / "answers.json").read_text())
    (entry,) = (x for x in entries if x["file"] == "glass_30x30.txt")
    answer = ew.problems.spin_glass(path := folder / entry["file"], count=True)
    assert (answer.value, str(answer.count)) == (entry["expect"]["value"], entry["expect"]["count"])
    rows = np.loadtxt(path).tolist()
    assert answer.value == energy(
        [(int(u), int(v), x) for u, v, x in rows], map(int, answer.solution)
    )
