"""An undirected graph with weighted vertices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

Vertex = int | str

MOST_VERTICES = 1_000_000


@dataclass(frozen=True)
class Graph:
    weights: Mapping[Vertex, float]  # by vertex, as the file names them
    edges: tuple[tuple[Vertex, Vertex], ...]

    @staticmethod
    def of(weights: Mapping[Vertex, float], edges: Iterable[tuple[Vertex, Vertex]]) -> "Graph":
        """Keep one of any edges that are repeated, in either direction."""
        return Graph(weights, tuple({frozenset(edge): edge for edge in edges}.values()))
