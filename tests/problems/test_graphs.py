import itertools
import math
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import einweave as ew
from einweave.problems.questions import counts, optima, spectrum
from tests.problems.reference import assert_drawn_from, graph_objectives

TASKS = ["independent-set", "max-cut", "spin-glass"]


def solve(task, edges, weights=None, **options):
    extra = {"independent-set": {"weights": weights}, "spin-glass": {"fields": weights}}
    return getattr(ew.problems, task.replace("-", "_"))(edges, **extra.get(task, {}), **options)


def random_graph(task, seed, size, scale=1):
    """With loops. Gives the edges, the vertices' weights and every assignment's objective."""
    rng = np.random.default_rng(seed)
    pairs = itertools.combinations_with_replacement(range(size), 2)
    edges = [(u, v, int(rng.integers(-2, 3)) * scale) for u, v in pairs if rng.random() < 0.35]
    vertices = list(dict.fromkeys(vertex for edge in edges for vertex in edge[:2]))
    weights = {v: int(rng.integers(-1, 3)) * scale + (v == 0) for v in vertices[::2]}
    return edges, weights, graph_objectives(task, vertices, edges, weights)


def optima_of(task, objectives):
    best = (min if task == "spin-glass" else max)(objectives.values())
    return best, [chosen for chosen, value in objectives.items() if value == best]


def check_against_brute_force(task, size, scale, device):
    edges, weights, objectives = random_graph(task, size, size, scale)
    best, optima = optima_of(task, objectives)
    answer = solve(task, edges, weights, count=True, samples=3, device=device)
    assert (answer.value, answer.count) == (best if best % 1 == 0 else float(best), len(optima))
    assert all(tuple(chosen) in optima for chosen in (answer.solution, *answer.samples))
    alone = solve(task, edges, weights, solution=False, device=device)
    assert (alone.value, alone.solution, alone.count) == (answer.value, None, None)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("scale", [1, Fraction(1, 10), 2**24 + 1, 2**40 + 1])
def test_small_graphs_match_brute_force(task, scale, device):
    for size in range(11):
        check_against_brute_force(task, size, scale, device)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("scale", [2**54 + 1, 10**30 + 1])
def test_long_integer_weights_are_exact(task, scale, device):
    check_against_brute_force(task, 8, scale, device)


@pytest.mark.parametrize("task", TASKS)
def test_weights_too_long_for_limbs_are_exact_on_the_cpu(task):
    check_against_brute_force(task, 8, 10**100 + 1, "cpu")


def test_small_differences_beside_a_large_weight_decide(device):
    weights = {0: 50000.01, 1: 50000, 2: 1e14}
    answer = ew.problems.independent_set([(0, 1)], weights=weights, count=True, device=device)
    assert (answer.solution, answer.count) == ([0, 2], 1)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("digits", [17, 25, 40])
def test_ties_are_broken_by_the_last_digit(task, digits, device):
    rng = np.random.default_rng(digits)

    def weight():
        return int(rng.choice([-1, 1, 1])) + Fraction(int(rng.integers(-1, 2)), 10**digits)

    for _ in range(6):
        edges = [(u, v, weight()) for u, v in itertools.combinations(range(7), 2)]
        edges = [x for x in edges if x[1] == x[0] + 1 or rng.random() < 0.3]
        edges.sort(key=lambda x: (x[1], -x[0]))  # so that the vertices come in order
        weights = {} if task == "max-cut" else {v: weight() for v in range(7)}
        best, wanted = optima_of(task, graph_objectives(task, range(7), edges, weights))
        answer = solve(task, edges, weights, count=True, samples=4, device=device)
        assert (answer.value, answer.count) == (float(best), len(wanted))
        assert all(tuple(x) in wanted for x in (answer.solution, *answer.samples))
        assert solve(task, edges, weights, solution=False, device=device).value == float(best)


def test_random_floats_are_solved_in_machine_words(monkeypatch, device):
    monkeypatch.setattr(optima, "maximum_in_limbs", pytest.fail)
    rng = np.random.default_rng(1)
    edges = [(u, v, rng.normal() / 100**v) for u, v in itertools.combinations(range(4), 2)]
    exact = [(u, v, Fraction(str(w))) for u, v, w in edges]
    best, wanted = optima_of("max-cut", graph_objectives("max-cut", range(4), exact, {}))
    answer = ew.problems.max_cut(edges, device=device)
    assert answer.value == float(best)
    assert tuple(answer.solution) in wanted


def test_long_weights_have_exact_counts_past_a_machine_word(residues_only, device):
    weights = {(i, v): 10**20 + i for i in range(36) for v in range(3)}
    answer = ew.problems.independent_set(cliques(36, 3), weights=weights, count=True, device=device)
    assert (answer.value, answer.count) == (36 * 10**20 + sum(range(36)), 3**36)


def test_long_weights_have_uniform_samples_past_the_range_of_floats():
    weights = {(i, v): 10**20 + i - (v == 3) for i in range(650) for v in range(4)}
    answer = ew.problems.independent_set(
        cliques(650, 4), weights=weights, solution=False, count=True, samples=8
    )
    assert answer.count == 3**650
    corners = [[corner] for sample in answer.samples for _, corner in sample]
    assert_drawn_from(corners, {(corner,): 1 for corner in range(3)})


def test_long_weights_are_exact_in_slices(device):
    rng = np.random.default_rng(0)
    pairs = list(itertools.combinations(range(17), 2))
    coarse, fine = rng.choice([-1, 1], (2, len(pairs)))
    spins = 2 * (np.arange(2**17)[:, None] >> np.arange(17) & 1).astype(np.int32) - 1
    energies = sum(
        w * spins[:, u] * spins[:, v] for (u, v), w in zip(pairs, 999 * coarse + fine, strict=True)
    )
    wanted = [tuple(np.flatnonzero(row > 0)) for row in spins[energies == energies.min()]]
    edges = [(*x, 10**25 * int(a) + int(b)) for x, a, b in zip(pairs, coarse, fine, strict=True)]
    answer = ew.problems.spin_glass(edges, count=True, memory_limit="700 KiB", device=device)
    assert answer.cost.largest_tensor < 2**15  # so it is in slices
    assert answer.count == len(wanted)
    assert tuple(answer.solution) in wanted


def test_decimal_weights_tie_as_they_are_written():
    weights = {"a": 0.1, "b": 0.3, "c": 0.2}
    answer = ew.problems.independent_set(itertools.pairwise("abc"), weights=weights, count=True)
    assert (answer.value, answer.count) == (0.3, 2)


@pytest.mark.parametrize("task", ["max-cut", "spin-glass"])
def test_a_huge_penalty_does_not_round_the_other_weights(task):
    weights = map(Fraction, ["0.1234", "0.1232", "0.1231", "-1e12"])
    edges = [(*ends, x) for ends, x in zip([(0, 1), (1, 2), (0, 2), (2, 3)], weights, strict=True)]
    best, optima = optima_of(task, graph_objectives(task, range(4), edges, {}))
    answer = solve(task, edges, count=True)
    assert (answer.value, answer.count) == (float(best), len(optima))
    assert tuple(answer.solution) in optima


def test_samples_that_could_not_be_fair_are_refused():
    with pytest.raises(ValueError, match="sample the optima with max_cut"):
        ew.problems.thermal_ensemble("max-cut", [(0, 1)], 1e-17, samples=1)
    with pytest.raises(ValueError, match="samples is True"):
        ew.problems.max_cut([(0, 1)], samples=True)


@pytest.mark.parametrize("weight", [np.float64("inf"), Decimal("inf"), math.nan])
def test_a_weight_must_be_finite(weight):
    with pytest.raises(TypeError, match="use finite real numbers"):
        ew.problems.max_cut([(0, 1, weight)])


def test_couplings_of_full_precision_have_a_mirrored_pair_of_ground_states(device):
    rng = np.random.default_rng(0)
    edges = [(u, v, rng.normal()) for u, v in itertools.combinations(range(9), 2)]
    objectives = graph_objectives("spin-glass", range(9), edges, {})
    answer = ew.problems.spin_glass(edges, count=True, device=device)
    assert answer.value == pytest.approx(min(objectives.values()), abs=1e-12)
    assert answer.value == pytest.approx(objectives[tuple(answer.solution)], abs=1e-12)
    assert answer.count == 2


def cliques(count, size):
    pairs = list(itertools.combinations(range(size), 2))
    return [((i, u), (i, v)) for i in range(count) for u, v in pairs]


@pytest.fixture
def residues_only(monkeypatch):
    monkeypatch.setattr(counts, "MAX_INTEGER_BYTES", 0)


def test_a_count_past_a_machine_word_is_joined_from_residues(residues_only, device):
    assert ew.problems.independent_set(cliques(45, 3), count=True, device=device).count == 3**45


def test_a_count_past_the_range_of_floats_is_exact_and_its_samples_are_uniform():
    answer = ew.problems.independent_set(cliques(660, 3), solution=False, count=True, samples=8)
    assert (answer.value, answer.count) == (660, 3**660)
    assert all([i for i, _ in sample] == list(range(660)) for sample in answer.samples)
    corners = [[corner] for sample in answer.samples for _, corner in sample]
    assert_drawn_from(corners, {(corner,): 1 for corner in range(3)})


def test_samples_of_the_optima_are_uniform_and_follow_the_seed(device):
    edges = [(u, v, 1) for u, v in [*itertools.pairwise([*range(9), 0]), (0, 4), (2, 9), (9, 10)]]
    _, optima = optima_of("spin-glass", graph_objectives("spin-glass", range(11), edges, {}))
    first, again, other = (
        ew.problems.spin_glass(edges, samples=2000, seed=seed, device=device).samples
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert_drawn_from(first, dict.fromkeys(optima, 1))


def test_every_answer_is_the_same_in_slices(device):
    rng = np.random.default_rng(0)
    edges = [(u, v, int(rng.choice([-1, 1]))) for u, v in itertools.combinations(range(18), 2)]
    spins = 2 * (np.arange(2**18)[:, None] >> np.arange(18) & 1).astype(np.int16) - 1
    energies = sum(w * spins[:, u] * spins[:, v] for u, v, w in edges)
    optima = [tuple(np.flatnonzero(row > 0)) for row in spins[energies == energies.min()]]

    answer = ew.problems.spin_glass(
        edges, count=True, samples=300, memory_limit="600 KiB", device=device
    )
    assert answer.cost.peak_bytes <= 600 << 10
    assert answer.cost.largest_tensor < 2**16  # so it is in slices
    assert (answer.value, answer.count) == (energies.min(), len(optima))
    assert tuple(answer.solution) in optima
    assert_drawn_from(answer.samples, dict.fromkeys(optima, 1))


@pytest.mark.parametrize("task", TASKS)
def test_the_partition_function_and_its_samples_match_brute_force(task, device):
    edges, _, _ = random_graph(task, 3, 8)
    vertices = list(dict.fromkeys(vertex for edge in edges for vertex in edge[:2]))
    objectives = graph_objectives(task, vertices, edges, {})
    sign = -1 if task == "spin-glass" else 1
    terms = {chosen: math.exp(sign * value / 2.5) for chosen, value in objectives.items()}
    warm = ew.problems.thermal_ensemble(task, edges, 2.5, samples=3000, device=device)
    assert warm.value == pytest.approx(math.log10(sum(terms.values())), abs=1e-12)
    assert_drawn_from(warm.samples, terms)

    best, optima = optima_of(task, objectives)
    cold = ew.problems.thermal_ensemble(task, edges, 1e-4, samples=5, device=device)
    assert cold.value == pytest.approx(sign * best * 1e4 / math.log(10) + math.log10(len(optima)))
    assert all(tuple(sample) in optima for sample in cold.samples)


@pytest.mark.parametrize("size", [0, 1, 5, 12])
def test_the_independence_polynomial_matches_brute_force(size):
    edges, _, objectives = random_graph("independent-set", size, size)
    sizes = Counter(map(len, objectives))
    assert ew.problems.independence_polynomial(edges).value == [sizes[k] for k in sorted(sizes)]


@pytest.mark.parametrize("weights", [[1, 3, 1, 0, 2], [2, 4, 2, 6, 2], [0] * 5])
def test_the_polynomial_counts_by_total_weight(weights, device):
    edges, weights = [(v, (v + 1) % 5, 1) for v in range(5)], dict(enumerate(weights))
    totals = Counter(graph_objectives("independent-set", range(5), edges, weights).values())
    answer = ew.problems.independence_polynomial(edges, weights=weights, device=device)
    assert answer.value == [totals[k] for k in range(max(totals) + 1)]


def test_the_polynomial_takes_the_weights_of_graphs_and_files(saved):
    graph = pytest.importorskip("networkx").path_graph(3)
    graph.nodes[1]["weight"] = 3
    for source in (graph, saved("p edge 3 2\nn 2 3\ne 1 2\ne 2 3\n")):
        assert ew.problems.independence_polynomial(source).value == [1, 2, 1, 1]
    for weight in (0.5, -1):
        with pytest.raises(ValueError, match=r"vertex 0 weighs .* use whole weights"):
            ew.problems.independence_polynomial(graph, weights={0: weight})


def test_a_polynomial_is_interpolated_from_batches_of_residues(residues_only, monkeypatch, device):
    monkeypatch.setattr(spectrum, "BATCH_ELEMENTS", 8000)
    answer = ew.problems.independence_polynomial(itertools.pairwise(range(101)), device=device)
    assert answer.value == [math.comb(102 - k, k) for k in range(52)]


def test_networkx_graphs_bring_their_weights_and_lone_vertices():
    nx = pytest.importorskip("networkx")
    graph = nx.MultiGraph([("a", "b", {"weight": 2}), ("a", "b", {"weight": 0.5}), ("b", "c")])
    graph.add_nodes_from([("b", {"weight": 3}), (0, 1)])
    assert ew.problems.independent_set(graph).solution == ["b", (0, 1)]
    cut = ew.problems.max_cut(graph, count=True)
    assert (cut.value, cut.count) == (3.5, 4)
    assert ew.problems.spin_glass(graph).value == -6.5
    assert ew.problems.max_cut(nx.cycle_graph(5).to_directed()).value == 4
    with pytest.raises(ew.EinweaveError, match="'1' has a weight, but is no vertex"):
        ew.problems.independent_set(nx.path_graph(3), weights={"1": 5})


def test_views_of_edges_bring_their_weights_and_not_their_keys():
    nx = pytest.importorskip("networkx")
    assert ew.problems.max_cut(nx.MultiGraph([(0, 1), (1, 2)]).edges).value == 2
    multi = nx.MultiGraph([(0, 1, {"weight": 5}), (0, 1), (1, 2)])
    for view in (multi.edges, multi.edges(data=True), multi.edges(data=True, keys=True)):
        assert ew.problems.max_cut(view).value == 7
    assert ew.problems.max_cut(multi.edges([0, 1], keys=True)).value == 7
    assert ew.problems.max_cut(nx.Graph([(0, 1, {"weight": 5}), (1, 2)]).edges).value == 6


def test_a_sparse_matrix_is_refused_by_name():
    sparse = pytest.importorskip("scipy.sparse")
    for matrix in (sparse.csr_array(np.eye(3)), sparse.dok_array(np.eye(3))):
        with pytest.raises(TypeError, match="the graph is a sparse array"):
            ew.problems.max_cut(matrix)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (7, {}, "not a graph"),
        (np.eye(2), {}, "not a graph"),
        (np.ma.array([[0, 1]]), {}, "masked array"),
        (list(np.ma.array([[0, 1]])), {}, "masked array"),
        ([[0, 1, 1], [1, 0, 1], [1, 1, 0]], {}, "could be an adjacency matrix"),
        ([{1, 2, 3}], {}, "not an edge"),
        ([(1, 2)], {"run_limit": 0}, "use seconds above zero"),
        (["1 2"], {}, "not an edge"),
        ([(1, 2, 3, 4)], {}, "not an edge"),
        ([(1, 2, math.nan)], {}, "finite real numbers"),
        ([(1, 2), (1, 2)], {}, "could add up or replace"),
        ([(1, 2, 1e300), (2, 3, 1e-300)], {}, "more than 300 digits"),
        ([(1, 2)], {"samples": -1}, "from 0 to 25,000,000"),
        ([(1, 2)], {"memory": 1}, "no option 'memory'"),
    ],
)
def test_bad_arguments_name_the_remedy(graph, options, message):
    with pytest.raises(ew.EinweaveError, match=message):
        ew.problems.max_cut(graph, **options)


def test_a_temperature_beyond_the_range_of_floats_weighs_all_states_alike():
    ensemble = ew.problems.thermal_ensemble("spin-glass", [(1, 2, 0.5), (2, 3, -4)], 10**400)
    assert 10**ensemble.value == pytest.approx(8)
    with pytest.raises(ValueError, match="pass a number above zero"):
        ew.problems.thermal_ensemble("spin-glass", [(1, 2)], -(10**400))
