import itertools

import numpy as np
import pytest

import einweave as ew
from einweave.problems import branching, reduction
from einweave.problems.reduction import crowns, rules
from einweave.problems.reduction.graph import WeightedGraph
from tests.problems.test_model import bits

nx = pytest.importorskip("networkx")


def edges_of(graph):
    return list(zip(graph.sources.tolist(), graph.neighbours.tolist(), strict=True))


def heaviest(graph):
    """By looking at every set."""
    sets = np.arange(1 << graph.weights.size)[:, None] >> np.arange(graph.weights.size) & 1
    sets = sets[~(sets[:, graph.sources] & sets[:, graph.neighbours]).any(axis=1)]
    return sets[(sets @ graph.weights).argmax()].astype(bool)


def random_graph(rng):
    """Sparse, dense or bipartite, perhaps with twins, and with equal, close or any weights."""
    size = int(rng.integers(1, 12))
    adjacent = np.triu(rng.random((size, size)) < rng.choice([0.2, 0.35, 0.6]), 1)
    if rng.random() < 0.3:
        adjacent &= np.add.outer(*[np.arange(size)] * 2) % 2 == 1
    copied = [*range(size), *rng.integers(size, size=rng.integers(2))]
    adjacent = (adjacent | adjacent.T)[np.ix_(copied, copied)]
    bounds = [(1, 2), (1, 2), (1, 3), (4, 8), (-2, 30)][rng.integers(5)]
    return WeightedGraph.of(rng.integers(*bounds, len(copied)), *np.nonzero(adjacent))


@pytest.mark.parametrize("rule", [rules.without_local_patterns, crowns.without_crowns])
def test_a_stage_keeps_an_optimum(rule):
    rng, shrunk = np.random.default_rng(0), 0
    for _ in range(1500):
        graph = random_graph(rng)
        if rule is crowns.without_crowns:  # It comes second, and so sees only positive weights.
            graph = graph._replace(weights=abs(graph.weights) + (graph.weights == 0))
        stage = rule(graph)
        chosen = stage.lifted(heaviest(stage.graph))
        assert not any(chosen[u] and chosen[v] for u, v in edges_of(graph))
        assert graph.weights @ chosen == graph.weights @ heaviest(graph)
        assert graph.weights @ chosen == stage.gain + stage.graph.weights @ heaviest(stage.graph)
        assert edges_of(stage.graph) == sorted(edges_of(stage.graph))
        shrunk += stage.graph.weights.size < graph.weights.size
    assert shrunk > 1000


@pytest.mark.parametrize("work", [0, 40, 300])
def test_rules_that_run_out_of_work_or_room_are_still_right(work, monkeypatch):
    for module in rules, crowns:
        monkeypatch.setattr(module, "MIN_WORK", work)
        monkeypatch.setattr(module, "WORK_PER_ENTRY", 0)
    monkeypatch.setattr(rules, "SPARE_ROOM", 0)
    rng = np.random.default_rng(work)
    for graph in (random_graph(rng) for _ in range(200)):
        stages = reduction.shrunk(graph)
        chosen = heaviest(stages[-1].graph if stages else graph)
        for stage in reversed(stages):
            chosen = stage.lifted(chosen)
        assert not any(chosen[u] and chosen[v] for u, v in edges_of(graph))
        assert graph.weights @ chosen == graph.weights @ heaviest(graph)


@pytest.mark.parametrize("seed", range(12))
def test_reduced_graphs_agree_with_plain_contraction(seed, monkeypatch, device):
    monkeypatch.setattr(branching, "MIN_VERTICES", 24 if seed >= 6 else 99)
    rng = np.random.default_rng(seed)
    graph = [nx.gnm_random_graph(90, 150, seed), nx.random_geometric_graph(90, 0.17, seed=seed)]
    graph = graph[seed % 2]
    graph.add_edges_from([(0, 0)] * (seed % 3 == 0))
    weights = {v: int(rng.integers(1, [2, 4, 99, 10**16][seed % 4])) for v in graph}
    wanted = ew.problems.independent_set(graph, weights=weights, count=True, device=device).value
    answer = ew.problems.independent_set(graph, weights=weights, device=device)
    assert answer.value == sum(weights[v] for v in answer.solution) == wanted
    assert not graph.subgraph(answer.solution).edges
    cover = ew.problems.models.vertex_cover(graph, weights=weights)
    assert cover.optimum(solution=False, device=device).value == sum(weights.values()) - wanted


def test_any_model_of_conflicts_is_reduced():
    """The chosen state differs among its bits, and the pairs have scores of their own."""
    rng, graph = np.random.default_rng(0), nx.gnm_random_graph(60, 80, 0)
    model, chosen = bits(graph, "min"), rng.integers(2, size=60)
    model.add_variable("fixed", 1)
    for u, v in graph.edges:
        table = rng.integers(-3, 4, (2, 2)) / 2
        table[chosen[u], chosen[v]] = -np.inf
        model.add_scores([u, v], table)
    whole, answer = model.optimum(count=True), model.optimum()
    assert answer.value == whole.value == model.optimum(evidence=answer.solution).value
    assert answer.cost.multiply_adds < whole.cost.multiply_adds / 4


def test_a_wide_bipartite_graph_is_solved_by_its_crowns():
    graph = nx.bipartite.gnmk_random_graph(500, 500, 5000, seed=0)
    matched = len(nx.bipartite.maximum_matching(graph, range(500))) // 2
    answer = ew.problems.independent_set(graph)
    assert answer.value == len(answer.solution) == 1000 - matched
    assert not graph.subgraph(answer.solution).edges


def test_hubs_are_left_out_of_the_rules_that_would_read_them():
    edges = [
        *itertools.pairwise(range(1200)),
        *((hub, v) for hub in "ab" for v in range(0, 1200, 2)),
    ]
    weights = {"a": 3, "b": 4}
    assert ew.problems.independent_set([*edges, ("a", "b")], weights=weights).value == 604


def test_a_checkpoint_of_the_whole_network_still_resumes(tmp_path, monkeypatch):
    graph, options = nx.gnm_random_graph(60, 110, 0), {"checkpoint": tmp_path / "saved"}
    with monkeypatch.context() as patch:
        patch.setattr(reduction, "MIN_VARIABLES", 99)
        whole = ew.problems.independent_set(graph, **options)
    assert ew.problems.independent_set(graph, **options) == whole
    for _ in range(2):
        assert ew.problems.independent_set(graph, checkpoint=tmp_path / "new").value == whole.value
