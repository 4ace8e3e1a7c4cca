"""Reads edge lists: two vertex names a line, perhaps with a weight, under a header or a title."""

from einweave.errors import FileError
from einweave.problems.graphs.graph import MOST_VERTICES, Graph, Vertex
from einweave.problems.graphs.table import Row, split_rows, under_column_names, under_other_heading
from einweave.problems.text import TextFile, as_number


def read_edge_list(file: TextFile) -> Graph:
    all_rows, numbered = split_rows(file), range(0)
    rows = under_column_names(all_rows)
    if rows is None:
        rows = under_other_heading(file, all_rows)
        numbered = _counted_vertices(file, rows)
        rows = rows[1:] if numbered else rows
    if not rows:
        raise FileError(f"{file.name} has no edges; expected two vertex names on each line")
    _check_columns(file, rows)
    name = _as_vertex if all(row.is_numeric for row in rows) else str
    edges = [(name(fields[0]), name(fields[1])) for _, fields in rows]
    vertices = dict.fromkeys([*numbered, *(vertex for edge in edges for vertex in edge)], 1)
    if len(vertices) > MOST_VERTICES:
        raise FileError(f"{file.name} is over the limit of {MOST_VERTICES:,} vertices")
    return Graph.of(vertices, edges)


def _as_vertex(field: str) -> Vertex:
    number = as_number(field)
    return number if isinstance(number, int) else field


def _check_columns(file: TextFile, rows: list[Row]) -> None:
    for line, fields in rows:
        if not 2 <= len(fields) <= 3 or not all(fields):
            raise file.error(line, "expected two vertex names, and at most a weight after them")
        if len(fields) != len(rows[0].fields) or any(as_number(x) is None for x in fields[2:]):
            raise file.error(
                line,
                "a third column must be a number, the edge's weight, on every line or on none;"
                " separate names that hold spaces with commas",
            )
        if any(x.count(a) != x.count(b) for x in fields for a, b in ("()", "[]", "{}")):
            raise file.error(line, "a name has an unmatched bracket; write edges as plain '1 2'")
    for column in (0, 1) if len(rows[0].fields) == 3 else ():
        word, *others = {fields[column] for _, fields in rows}
        between_numbers = all(as_number(fields[1 - column]) is not None for _, fields in rows)
        if not others and as_number(word) is None and between_numbers:
            raise file.error(
                rows[0].line,
                f"every line has {word[:20]!r}, which is hardly a vertex; write edges as plain"
                " '1 2', or start a DIMACS file with 'p edge VERTICES EDGES'",
            )


def _counted_vertices(file: TextFile, rows: list[Row]) -> range:
    """The vertices that a first line of counts declares, or none if it is an edge."""
    match [as_number(field) for row in rows[:1] for field in row.fields]:
        case [int(vertices), edges]:
            could_be_edge = len(rows) > 1 and len(rows[1].fields) == 2
        case [int(vertices), columns, edges] if columns == vertices:  # Matrix Market
            could_be_edge = False
        case _:
            return range(0)
    ends = {_as_vertex(field) for row in rows[1:] for field in row.fields[:2]}
    numbered = range(vertices) if 0 in ends else range(1, vertices + 1)
    if not edges or edges != len(rows) - 1:
        return range(0)
    if not all(isinstance(end, int) and end in numbered for end in ends):
        return range(0)
    if vertices > MOST_VERTICES:
        raise file.error(rows[0].line, f"the limit is {MOST_VERTICES:,} vertices")
    if could_be_edge and edges in numbered:
        raise file.error(
            rows[0].line,
            "this could be an edge, or the counts of vertices and edges; if it is an edge, move"
            f" it down, and if not, write 'p edge {vertices} {edges}' and number from 1",
        )
    return numbered
