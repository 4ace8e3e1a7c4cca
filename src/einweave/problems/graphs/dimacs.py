"""Reads DIMACS graphs: `p edge N M`, then `e u v` for an edge and `n v w` for a vertex's weight."""

import re

from einweave.problems.graphs.graph import MOST_VERTICES, Graph, Vertex
from einweave.problems.text import Line, TextFile, as_number

_WORD = re.compile(r'[^\s,;"]+')
_HEADER = re.compile(r'"?p[\s,;"]+[a-z]+(?:[\s,;"]+[0-9]+){2}[\s,;"]*', re.IGNORECASE)


def find_header(file: TextFile) -> Line | None:
    return next((line for line in file.lines if _HEADER.fullmatch(line.text)), None)


def read_dimacs(file: TextFile, header: Line) -> Graph:
    _, kind, *counts = _WORD.findall(header.text.lower())
    if "cnf" in kind:
        raise file.error(header, "this is a formula; expected a graph, 'p edge VERTICES EDGES'")
    vertices, claimed = (int(count[:30]) for count in counts)
    if vertices > MOST_VERTICES:
        raise file.error(header, f"the limit is {MOST_VERTICES:,} vertices")

    def vertex(line: Line, word: str) -> int:
        number = as_number(word)
        if not isinstance(number, int) or not 1 <= number <= vertices:
            raise file.error(line, f"expected a vertex from 1 to {vertices}, not {word[:20]!r}")
        return number

    weights: dict[Vertex, float] = {}
    edges: list[tuple[Vertex, Vertex]] = []
    for line in file.lines:
        match _WORD.findall(line.text.lower()):
            case ["c", *_]:
                pass
            case ["e", u, v] | ["e", u, v, _]:  # An edge's weight has no bearing on independence.
                edges.append((vertex(line, u), vertex(line, v)))
            case ["n", v, word] if (weight := as_number(word)) is not None:
                if weights.setdefault(vertex(line, v), weight) != weight:
                    raise file.error(line, "this vertex already has another weight")
            case [u, v] if u.isdigit():  # as the PACE challenge writes edges
                edges.append((vertex(line, u), vertex(line, v)))
            case _ if line.number > header.number:  # Before the header, it is a title.
                raise file.error(
                    line, "expected 'e VERTEX VERTEX', 'n VERTEX WEIGHT' or 'c COMMENT'"
                )

    graph = Graph.of({v: weights.get(v, 1) for v in range(1, vertices + 1)}, edges)
    # Published files count lines, distinct edges, or both directions of each.
    if claimed not in (len(edges), len(graph.edges), 2 * len(graph.edges)):
        raise file.error(
            header,
            f"the file has {len(edges):,} edges, not {claimed:,}; it may be cut short,"
            " and if it is whole, correct the count",
        )
    return graph
