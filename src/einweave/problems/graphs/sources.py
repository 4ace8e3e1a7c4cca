"""A graph from whatever the user has: a file, a networkx graph or some edges."""

import contextlib
import numbers
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.problems.graphs.dimacs import find_header, read_dimacs
from einweave.problems.graphs.edge_list import read_edge_list
from einweave.problems.graphs.graph import Edge, Graph, Vertex, Weight, distinct
from einweave.problems.text import TextFile, is_path


def as_graph(source: Any, is_weighted: bool, weights: Mapping[Any, Any] | None = None) -> Graph:
    """Edges weigh one unless `is_weighted`. `weights` overrides those of vertices."""
    if not isinstance(weights := {} if weights is None else weights, Mapping):
        raise ArgumentTypeError(f"{weights!r:.60} must map vertices to numbers")
    if is_path(source):
        graph = _from_file(TextFile.read(source), is_weighted)
    elif hasattr(source, "is_multigraph"):
        graph = _from_networkx(source, is_weighted)
    else:
        graph = _from_edges(source, is_weighted, weights)
    if strays := weights.keys() - graph.vertices:
        raise ArgumentError(f"{strays.pop()!r:.60} has a weight, but is no vertex of the graph")
    given = {vertex: _exact(weight) for vertex, weight in weights.items()}
    return Graph(graph.vertices, graph.edges, {**graph.weights, **given})


def _from_file(file: TextFile, is_weighted: bool) -> Graph:
    header = find_header(file)
    return read_dimacs(file, header, is_weighted) if header else read_edge_list(file, is_weighted)


def _from_networkx(graph: Any, is_weighted: bool) -> Graph:
    edges = [
        Edge(u, v, _exact(weight) if is_weighted else 1)
        for u, v, weight in graph.edges(data="weight", default=1)
    ]
    weights = {v: _exact(weight) for v, weight in graph.nodes(data="weight") if weight is not None}
    return Graph([*graph], _distinct(edges, is_weighted) if graph.is_directed() else edges, weights)


def _from_edges(source: Any, is_weighted: bool, others: Iterable[Vertex]) -> Graph:
    """Edges cannot name a vertex that has none, so those come as `others`."""
    remedy = "pass a file's name, a networkx graph, or edges as (u, v) or (u, v, weight)"
    # An array's rows could be edges or those of an adjacency matrix, and a dictionary hides values.
    if not isinstance(source, Iterable) or isinstance(source, Mapping) or hasattr(source, "shape"):
        raise ArgumentTypeError(f"a {type(source).__name__} is not a graph; {remedy}")
    edges = []
    vertices: dict[Vertex, None] = {}
    for edge in source:
        try:
            parts = () if isinstance(edge, str) else tuple(edge)
            u, v, weight = parts if len(parts) == 3 else (*parts, 1)
            vertices.update(dict.fromkeys((u, v)))
        except (TypeError, ValueError):
            raise ArgumentTypeError(f"{edge!r:.60} is not an edge; {remedy}") from None
        edges.append(Edge(u, v, _exact(weight) if is_weighted else 1))
    return Graph([*vertices | dict.fromkeys(others)], _distinct(edges, is_weighted), {})


def _distinct(edges: list[Edge], is_weighted: bool) -> list[Edge]:
    return distinct(edges, is_weighted, lambda i, why: ArgumentError(f"{edges[i][:2]}: {why}"))


def _exact(weight: Any) -> Weight:
    """A float stands for the decimal that it prints as, so that 0.1 and 0.2 tie with 0.3."""
    if isinstance(weight, numbers.Integral):
        return int(weight)
    if isinstance(weight, numbers.Real | Decimal):
        with contextlib.suppress(ValueError):  # for an infinity or a NaN
            return Fraction(str(weight))
    raise ArgumentTypeError(f"a weight is {weight!r:.60}; use finite real numbers")
