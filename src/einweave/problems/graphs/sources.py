"""Makes a graph from whatever the user has: a file, a networkx graph or some edges."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from einweave._support.arrays import check_dense
from einweave.errors import ArgumentError, ArgumentTypeError, FileError
from einweave.problems.factors.exact import exact
from einweave.problems.graphs.dimacs import find_header, read_dimacs
from einweave.problems.graphs.edge_list import read_edge_list
from einweave.problems.graphs.graph import Edge, Graph, Vertex, distinct, is_adjacency
from einweave.problems.graphs.table import EdgeListLayout
from einweave.problems.text import MAX_VARIABLES, TextFile, is_path

Columns = str | Sequence[str | int] | None

_REMEDY = "pass a file's name, a networkx graph, or edges as (u, v) or (u, v, weight)"


def as_graph(
    source: Any,
    is_weighted: bool,
    weights: Mapping[Any, Any] | None = None,
    format: str | None = None,
    columns: object = None,
) -> Graph:
    """Read a graph. Edges weigh 1 unless `is_weighted`, and `weights` overrides the vertices'."""
    layout = EdgeListLayout.of(format, columns)
    if not isinstance(weights := {} if weights is None else weights, Mapping):
        raise ArgumentTypeError(f"{weights!r:.60} must map vertices to numbers")
    if is_path(source):
        graph = _from_file(TextFile.read(source), layout, is_weighted)
    elif layout != EdgeListLayout():
        raise ArgumentError("format and columns describe a file; leave them out for other graphs")
    elif isinstance(source, Graph):
        graph = source
    elif hasattr(source, "is_multigraph"):
        graph = _from_networkx(source, is_weighted)
    else:
        graph = _from_edges(source, is_weighted, weights)
    if unknown := weights.keys() - graph.vertices:
        raise ArgumentError(f"{unknown.pop()!r:.60} has a weight, but is no vertex of the graph")
    given = {vertex: exact(weight) for vertex, weight in weights.items()}
    return Graph(graph.vertices, graph.edges, {**graph.weights, **given})


def _from_file(file: TextFile, layout: EdgeListLayout, is_weighted: bool) -> Graph:
    if header := find_header(file):
        if layout != EdgeListLayout():
            raise file.error(header, "a DIMACS file has its own layout; pass no format or columns")
        return read_dimacs(file, header, is_weighted)
    graph = read_edge_list(file, layout, is_weighted)
    if len(graph.vertices) > MAX_VARIABLES:
        raise FileError(f"{file.name} is over the limit of {MAX_VARIABLES:,} vertices")
    return graph


def _from_networkx(graph: Any, is_weighted: bool) -> Graph:
    edges = [
        Edge(u, v, exact(weight) if is_weighted else 1)
        for u, v, weight in graph.edges(data="weight", default=1)
    ]
    weights = {v: exact(weight) for v, weight in graph.nodes(data="weight") if weight is not None}
    return Graph([*graph], _distinct(edges, is_weighted) if graph.is_directed() else edges, weights)


def _from_edges(source: Any, is_weighted: bool, others: Iterable[Vertex]) -> Graph:
    """Make a graph of edges. Vertices that have no edge come as `others`."""
    adds_up = type(source).__name__.startswith("MultiEdge")  # as those of its multigraph do
    rows = _rows_of(source)
    if len(rows) == 3 and all(isinstance(row, list) for row in rows) and is_adjacency(rows):
        raise ArgumentError("these lists could be an adjacency matrix; pass edges as tuples")
    edges = []
    vertices: dict[Vertex, None] = {}
    for edge in rows:
        try:
            parts = () if isinstance(edge, str | bytes | Mapping) else tuple(edge)
            has_weight = len(parts) == 3 and not isinstance(edge, Set)  # A set has no third.
            u, v, weight = parts if has_weight else (*parts, 1)
            vertices.update(dict.fromkeys((u, v)))
        except (TypeError, ValueError):
            raise ArgumentTypeError(f"{edge!r:.60} is not an edge; {_REMEDY}") from None
        edges.append(Edge(u, v, exact(weight) if is_weighted else 1))
    kept = edges if adds_up else _distinct(edges, is_weighted)
    return Graph([*vertices | dict.fromkeys(others)], kept, {})


def _rows_of(source: Any) -> list[Any]:
    """List the edges. A networkx view gives its weights too, but not a multigraph's keys."""
    if type(source).__module__.startswith("networkx.") and "Edge" in type(source).__name__:
        view = (source.data() if callable(source) else source).__getstate__()
        is_named = not isinstance(view["data"], bool)
        attribute = (view["data"], view["default"]) if is_named else ("weight", 1)
        return list(view["viewer"].data(*attribute, nbunch=view["nbunch"]))
    rows = list(source) if isinstance(source, Iterator) else source
    check_dense(rows, "the graph", _REMEDY, depth=1)
    # An array's rows could be edges or those of an adjacency matrix, and a dictionary hides values.
    if not isinstance(source, Iterable) or isinstance(source, Mapping) or hasattr(source, "shape"):
        raise ArgumentTypeError(f"a {type(source).__name__} is not a graph; {_REMEDY}")
    return list(rows)


def _distinct(edges: list[Edge], is_weighted: bool) -> list[Edge]:
    return distinct(edges, is_weighted, lambda i, why: ArgumentError(f"{edges[i][:2]}: {why}"))
