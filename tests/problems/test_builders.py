"""Each builder against its problem's definition, and against GenericTensorNetworks' manual."""

import itertools
import math
import re
from collections import Counter

import numpy as np
import pytest

import einweave as ew
from einweave.problems import models

nx = pytest.importorskip("networkx")


def check(model, sense, score):
    """`score` gives an assignment's, or None if it is no solution."""
    names = model.variables
    rows = (dict(zip(names, row, strict=True)) for row in itertools.product(*names.values()))
    scores = Counter(x for x in map(score, rows) if x is not None)
    assert (model.sense, model.spectrum().value) == (sense, scores)
    best = model.optimum()
    assert best.value == score(best.solution) == {"max": max, "min": min}[sense](scores)
    assert list(best.solution) == list(names)


def chosen(assignment):
    return {name for name, state in assignment.items() if state == 1}


@pytest.mark.parametrize("seed", range(4))
def test_graph_problems_match_their_definitions(seed):
    rng, graph = np.random.default_rng(seed), nx.gnm_random_graph(8, 7 + seed, seed=seed)
    nx.set_edge_attributes(graph, {x: int(rng.integers(-1, 5)) for x in graph.edges}, "weight")
    weights = {v: int(rng.integers(-1, 4)) for v in graph}

    def weighed(holds):
        return lambda x: sum(weights[v] for v in chosen(x)) if holds(chosen(x)) else None

    def is_independent(vertices):
        return not graph.subgraph(vertices).edges

    def is_dominating(vertices):
        return nx.is_dominating_set(graph, vertices)

    def is_maximal(vertices):
        return is_independent(vertices) and is_dominating(vertices)

    def matched(x):
        total = sum(graph.edges[edge]["weight"] for edge in chosen(x))
        return total if nx.is_matching(graph, chosen(x)) else None

    check(models.independent_set(graph, weights=weights), "max", weighed(is_independent))
    check(models.maximal_independent_set(graph, weights=weights), "max", weighed(is_maximal))
    check(models.dominating_set(graph, weights=weights), "min", weighed(is_dominating))
    covers = weighed(lambda vertices: is_independent(graph.nodes - vertices))
    check(models.vertex_cover(graph, weights=weights), "min", covers)
    check(models.matching(graph), "max", matched)
    check(models.max_cut(graph), "max", lambda x: nx.cut_size(graph, chosen(x), weight="weight"))
    proper = lambda x: 0 if all(x[u] != x[v] for u, v in graph.edges) else None  # noqa: E731
    check(models.colouring(graph, ["r", "g", "b"]), "max", proper)


def test_loops_and_parallel_edges_have_their_usual_meanings():
    graph = nx.MultiGraph([(0, 0), (0, 1), (0, 1), (1, 2)])
    assert models.matching(graph).spectrum().value == {0: 1, 1: 3}
    assert models.vertex_cover(graph).spectrum().value == {2: 2, 3: 1}
    assert models.maximal_independent_set(graph).spectrum().value == {1: 2}
    assert models.colouring(graph, 3).count().value == 0


def test_the_published_values_are_reproduced(device):
    petersen, options = nx.petersen_graph(), {"device": device}
    assert models.colouring(petersen, 3).count(**options).value == 120
    matchings = models.matching(petersen).spectrum(**options).value
    assert matchings == dict(enumerate([1, 15, 75, 145, 90, 6]))
    maximal = models.maximal_independent_set(nx.tutte_graph()).spectrum(**options).value
    assert maximal == dict(enumerate([2, 150, 7510, 71669, 66252, 14925, 571], 13))


@pytest.mark.parametrize("form", [dict, list])
def test_a_spin_glass_has_terms_of_any_order(form):
    rng = np.random.default_rng(0)
    spins = [tuple(rng.permutation(9)[:n].tolist()) for n in (0, 1, 2, 3, 3, 4, 5, 6, 7, 9)]
    terms = [(each, int(rng.integers(-3, 4)) + 0.5) for each in spins]
    model = models.spin_glass(form(terms), fields={0: 2, "lone": 1})
    assert model.variables["lone"] == [-1, 1]

    def energy(x):
        return 2 * x[0] + x["lone"] + sum(j * math.prod(x[v] for v in each) for each, j in terms)

    check(model, "min", energy)
    assert model.count().value == model.count(over=model.variables).value == 2**10
    assert all(x.keys() == model.variables.keys() for x in model.sample(3).samples)


def test_a_negative_temperature_gives_a_spin_glass_its_boltzmann_sum():
    edges = [(0, 1, 1), (1, 2, 2), (2, 0, 1), (1, 1, 0.5)]
    rows = itertools.product((-1, 1), repeat=3)
    total = sum(math.exp(-(a * b + 2 * b * c + c * a + b / 2) / 3) for a, b, c in rows)
    assert 10 ** models.spin_glass(edges).partition(-3).value == pytest.approx(total)


def test_a_qubo_is_the_same_in_every_form(saved):
    sparse, rng = pytest.importorskip("scipy.sparse"), np.random.default_rng(0)
    upper = np.triu(rng.integers(-4, 5, (6, 6)))
    symmetric, entries = upper + np.triu(upper, 1).T, list(zip(*np.nonzero(upper), strict=True))
    text = "".join(f"{i + 1} {j + 1} {upper[i, j]}\n" for i, j in entries)
    pairs = {pair: symmetric[pair] for pair in np.ndindex(6, 6)}
    forms = symmetric, symmetric.tolist(), sparse.dok_array(symmetric), pairs

    def value(x):
        return (bits := np.array([*x.values()])) @ symmetric @ bits

    for form in (*forms, upper + np.triu(upper, 1), saved(f"6 {len(entries)}\n{text}")):
        check(models.qubo(form), "min", value)


def test_covers_and_packings_match_their_definitions(saved):
    rng = np.random.default_rng(0)
    sets = [{f"e{x}" for x in rng.integers(7, size=rng.integers(1, 4))} for _ in range(10)]
    weights, everything = rng.integers(1, 5, 10).tolist(), set().union(*sets)

    def score(holds, weights):
        def of(x):
            members = [element for i in chosen(x) for element in sets[i]]
            return sum(weights[i] for i in chosen(x)) if holds(members) else None

        return of

    covers, packs = (lambda x: set(x) == everything), (lambda x: len(set(x)) == len(x))
    check(models.set_cover(sets, weights=weights), "min", score(covers, weights))
    check(
        models.set_packing(dict(enumerate(sets)), weights={0: 5}),
        "max",
        score(packs, [5] + [1] * 9),
    )
    path = saved("# sets\n" + "\r\n\r\n".join(", ".join(each) for each in sets))
    check(models.set_cover(path), "min", score(covers, [1] * 10))


def test_a_paint_shop_counts_its_changes(saved):
    cars = list("iadgbeadfcchghebiffa"[:18] + "jj")
    cars = [x for i, x in enumerate(cars) if cars[:i].count(x) < 2 <= cars.count(x)]

    def changes(x):
        colours = [x[car] ^ (car in cars[:i]) for i, car in enumerate(cars)]
        return sum(a != b for a, b in itertools.pairwise(colours))

    check(models.paint_shop(cars), "min", changes)
    check(models.paint_shop(saved(" ".join(cars[:5]) + "\n" + ",".join(cars[5:]))), "min", changes)


def test_max_sat_is_the_same_in_every_form(saved):
    rng = np.random.default_rng(0)
    lengths = 0, 1, 2, 2, 3, 3, 5, 6, 8, 2, 7
    clauses = [((rng.permutation(8)[:n] + 1) * rng.choice([-1, 1], n)).tolist() for n in lengths]
    soft, hard, weights = [[1, -1, 1], *clauses[:-2]], clauses[-2:], rng.integers(1, 9, 10).tolist()

    def holds(clause, x):
        return any(x[abs(literal)] == (literal > 0) for literal in clause)

    def satisfied(x):
        total = sum(w for clause, w in zip(soft, weights, strict=True) if holds(clause, x))
        return total if all(holds(clause, x) for clause in hard) else None

    def lines(top):
        rows = zip([*weights, top, top], [*soft, *hard], strict=True)
        return "".join(" ".join(map(str, [w, *clause, 0])) + "\n" for w, clause in rows)

    check(models.max_sat(soft, weights=weights, hard=hard), "max", satisfied)
    check(models.max_sat(saved("c new\n" + lines("h"))), "max", satisfied)
    check(models.max_sat(saved("A title\nP WCNF 8 12 99\n" + lines(99))), "max", satisfied)
    assert models.max_sat(saved("p cnf 2 3\n1 0\n-1 0\n1 2 0\n")).spectrum().value == {1: 1, 2: 3}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.colouring([(0, 1)], 0), "no states"),
        (lambda: models.colouring([(0, 1)], 10**6), "the limit is 1,000 colours"),
        (lambda: models.spin_glass({"a": 1}), "map a tuple of spins"),
        (lambda: models.spin_glass({(0, 0): 1}), "comes twice"),
        (lambda: models.qubo([[1, 2, 3]]), "pass a square matrix"),
        (lambda: models.qubo({0: 1}), "a pair of names"),
        (lambda: models.qubo([[math.nan]]), "finite real numbers"),
        (lambda: models.set_cover([1, 2]), "a list or a dict of sets"),
        (lambda: models.set_cover([{1}], weights=[1, 2]), "1 sets but 2 weights"),
        (lambda: models.set_packing([{1}], weights={"x": 2}), "is not in the problem"),
        (lambda: models.paint_shop("aba"), "must come twice, and 'b' has 1"),
        (lambda: models.max_sat([[1]], weights=[1, 2]), "1 clauses but 2 weights"),
        (lambda: models.max_sat("a.wcnf", variables=3), "a file gives its own"),
    ],
)
def test_bad_arguments_name_the_remedy(call, message):
    with pytest.raises(ew.EinweaveError, match=re.escape(message)):
        call()
