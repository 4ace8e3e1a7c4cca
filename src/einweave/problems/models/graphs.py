"""Problems on graphs. These are the networks of Liu, Gao, Cain, Lukin and Wang (2023)."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from einweave.errors import ArgumentError
from einweave.problems.factors.terms import FORBIDDEN, MAX_STATES
from einweave.problems.graphs.graph import Graph, Vertex
from einweave.problems.graphs.sources import Columns, as_graph
from einweave.problems.model import Model
from einweave.problems.models.building import add_multiples, choosing
from einweave.problems.variables import checked_states

Weights = Mapping[Any, float] | None

MAX_COLOURS = 1000  # Each edge has a table of their square.

_NOT_ALL = {1: [0, FORBIDDEN], 2: [[0, 0], [0, FORBIDDEN]]}


def independent_set(
    graph: Any, *, weights: Weights = None, format: str | None = None, columns: Columns = None
) -> Model:
    """Build the sets of vertices with no edge among them. The heaviest is best.

    Parameters
    ----------
    graph : a file's name, a networkx graph, or edges as `(u, v)` or `(u, v, weight)`
    weights : a number for each vertex, which is otherwise the graph's own, or 1
    format : what an edge list starts with: an edge ("edges"), a header ("table") or counts ("gset")
    columns : an edge list's two ends and any weight, by name or by position from 1

    >>> import einweave as ew
    >>> ew.problems.models.independent_set([(0, 1), (1, 2)]).count().value
    5
    """
    return _independent(as_graph(graph, False, weights, format, columns))


def maximal_independent_set(
    graph: Any, *, weights: Weights = None, format: str | None = None, columns: Columns = None
) -> Model:
    """Build the independent sets to which no vertex can be added. The heaviest is best.

    `graph`, `weights`, `format` and `columns` are as in `independent_set`.

    >>> import einweave as ew
    >>> ew.problems.models.maximal_independent_set([(0, 1), (1, 2)]).spectrum().value
    {1: 1, 2: 1}
    """
    model = _independent(graph := as_graph(graph, False, weights, format, columns))
    for vertex, others in _neighbours(graph).items():
        if vertex not in others:  # One with a loop could never be added.
            model.add_clause(dict.fromkeys([vertex, *others], 1))
    return model


def vertex_cover(
    graph: Any, *, weights: Weights = None, format: str | None = None, columns: Columns = None
) -> Model:
    """Build the sets of vertices that touch every edge. The lightest is best.

    `graph`, `weights`, `format` and `columns` are as in `independent_set`.

    >>> import einweave as ew
    >>> ew.problems.models.vertex_cover([(0, 1), (1, 2)]).optimum().solution
    {0: 0, 1: 1, 2: 0}
    """
    graph = as_graph(graph, False, weights, format, columns)
    model = choosing("min", graph.vertices, graph.weights)
    for u, v, _ in graph.edges:
        model.add_clause({u: 1, v: 1})
    return model


def dominating_set(
    graph: Any, *, weights: Weights = None, format: str | None = None, columns: Columns = None
) -> Model:
    """Build the sets that hold each vertex or one of its neighbours. The lightest is best.

    `graph`, `weights`, `format` and `columns` are as in `independent_set`.

    >>> import einweave as ew
    >>> ew.problems.models.dominating_set([(0, 1), (1, 2), (2, 3)]).optimum(count=True).count
    4
    """
    graph = as_graph(graph, False, weights, format, columns)
    model = choosing("min", graph.vertices, graph.weights)
    for vertex, others in _neighbours(graph).items():
        model.add_clause(dict.fromkeys([vertex, *others], 1))
    return model


def matching(graph: Any, *, format: str | None = None, columns: Columns = None) -> Model:
    """Build the sets of edges that share no vertex. The heaviest is best.

    An edge is named `(u, v)`, and a multigraph's further ones `(u, v, 1)` and so on. Loops are left
    out. `graph`, `format` and `columns` are as in `independent_set`.

    >>> import einweave as ew
    >>> ew.problems.models.matching([("a", "b", 1), ("b", "c", 2)]).optimum().solution
    {('a', 'b'): 0, ('b', 'c'): 1}
    """
    weights, incident, seen = {}, defaultdict(list), Counter[tuple[Vertex, Vertex]]()
    for u, v, weight in as_graph(graph, True, None, format, columns).edges:
        if u != v:
            weights[edge := (u, v, seen[u, v]) if seen[u, v] else (u, v)] = weight
            seen[u, v] += 1
            incident[u].append(edge)
            incident[v].append(edge)
    model = choosing("max", weights, weights)
    for edges in incident.values():
        model.add_linear(dict.fromkeys(edges, 1), high=1)
    return model


def max_cut(graph: Any, *, format: str | None = None, columns: Columns = None) -> Model:
    """Build the splits of the vertices into sides 0 and 1. The heaviest edges between are best.

    `graph`, `format` and `columns` are as in `independent_set`.

    >>> import einweave as ew
    >>> ew.problems.models.max_cut([(0, 1), (1, 2), (2, 0)]).optimum(count=True).count
    6
    """
    graph, model = as_graph(graph, True, None, format, columns), Model()
    for vertex in graph.vertices:
        model.add_variable(vertex)
    add_multiples(model, (((u, v), x) for u, v, x in graph.edges if u != v), {2: [[0, 1], [1, 0]]})
    return model


def colouring(
    graph: Any,
    colours: int | Iterable[Hashable],
    *,
    format: str | None = None,
    columns: Columns = None,
) -> Model:
    """Build the ways to colour the vertices so that no edge joins equal colours. All score 0.

    `colours` lists them, or gives their number. `graph`, `format` and `columns` are as in
    `independent_set`.

    >>> import einweave as ew
    >>> ew.problems.models.colouring([(0, 1), (1, 2), (2, 0)], ["red", "green", "blue"]).count()
    Count(value=6)
    """
    graph, model = as_graph(graph, False, None, format, columns), Model()
    states = checked_states("each vertex", colours, MAX_STATES)
    if len(states) > MAX_COLOURS:
        raise ArgumentError(f"the limit is {MAX_COLOURS:,} colours")
    for vertex in graph.vertices:
        model.add_variable(vertex, states)
    unequal = np.where(np.eye(len(states)), FORBIDDEN, 0)
    add_multiples(model, _edges(graph), {1: unequal.diagonal().tolist(), 2: unequal.tolist()})
    return model


def _independent(graph: Graph) -> Model:
    model = choosing("max", graph.vertices, graph.weights)
    add_multiples(model, _edges(graph), _NOT_ALL)
    return model


def _edges(graph: Graph) -> Iterable[tuple[tuple[Vertex, ...], int]]:
    return (((u,) if u == v else (u, v), 1) for u, v, _ in graph.edges)


def _neighbours(graph: Graph) -> dict[Vertex, list[Vertex]]:
    neighbours: dict[Vertex, list[Vertex]] = {vertex: [] for vertex in graph.vertices}
    for u, v, _ in graph.edges:
        neighbours[u].append(v)
        neighbours[v].append(u)
    return neighbours
