"""Reads edge lists: two vertex names a line, perhaps with a weight, under a header or a title.

Gset and Matrix Market files are edge lists whose first line gives their counts.
"""

from einweave.errors import FileError
from einweave.problems.graphs.graph import Edge, Graph, Vertex, Weight, distinct
from einweave.problems.graphs.table import Row, split_rows, under_column_names, under_other_heading
from einweave.problems.text import COMMENT_MARKS, MOST_VARIABLES, TextFile, as_number


def read_edge_list(file: TextFile, is_weighted: bool) -> Graph:
    rows, numbered = _under_heading(file, is_weighted)
    if not rows:
        raise FileError(f"{file.name} has no edges; expected two vertex names on each line")
    _check_columns(file, rows)
    _check_comments(file, rows)
    name = _as_vertex if all(row.is_numeric for row in rows) else str
    edges = [
        Edge(name(row.fields[0]), name(row.fields[1]), _weight(file, row) if is_weighted else 1)
        for row in rows
    ]
    vertices = dict.fromkeys([*numbered, *(vertex for edge in edges for vertex in edge[:2])])
    if len(vertices) > MOST_VARIABLES:
        raise FileError(f"{file.name} is over the limit of {MOST_VARIABLES:,} vertices")
    edges = distinct(edges, is_weighted, lambda i, why: file.error(rows[i].line, why))
    return Graph([*vertices], edges, {})


def _under_heading(file: TextFile, is_weighted: bool) -> tuple[list[Row], range]:
    """The rows that are edges, and any vertices that the heading declares."""
    rows = split_rows(file)
    if (named := under_column_names(file, rows, is_weighted)) is not None:
        return named, range(0)
    rows = under_other_heading(file, rows)
    numbered = _counted_vertices(file, rows)
    return rows[1:] if numbered else rows, numbered


def _weight(file: TextFile, row: Row) -> Weight:
    if (weight := as_number(row.weight)) is None:
        raise file.error(row.line, f"expected a weight such as 2 or -0.5, not {row.weight[:20]!r}")
    return weight


def _is_number(field: str) -> bool:
    return as_number(field) is not None


def _as_vertex(field: str) -> Vertex:
    number = as_number(field)
    return number if isinstance(number, int) else field


def _check_columns(file: TextFile, rows: list[Row]) -> None:
    for line, fields in rows:
        if not 2 <= len(fields) <= 3 or not all(fields):
            raise file.error(line, "expected two vertex names, and at most a weight after them")
        if any(" " in x and all(map(_is_number, x.split())) for x in fields):
            raise file.error(line, "expected one kind of separator, and decimal points, not commas")
        if len(fields) != len(rows[0].fields) or not all(map(_is_number, fields[2:])):
            raise file.error(
                line,
                "a third column must be the edge's weight, in plain digits with any decimal point,"
                " on every line or on none; separate names that hold spaces with commas",
            )
        if any(x.count(a) != x.count(b) for x in fields for a, b in ("()", "[]", "{}")):
            raise file.error(line, "a name has an unmatched bracket; write edges as plain '1 2'")
    for column in (0, 1) if len(rows[0].fields) == 3 else ():
        word, *others = {fields[column] for _, fields in rows}
        between_numbers = all(_is_number(fields[1 - column]) for _, fields in rows)
        if not others and not _is_number(word) and between_numbers:
            raise file.error(
                rows[0].line,
                f"every line has {word[:20]!r}, which is hardly a vertex; write edges as plain"
                " '1 2', or start a DIMACS file with 'p edge VERTICES EDGES'",
            )


def _check_comments(file: TextFile, rows: list[Row]) -> None:
    """Where names such as #tag are in use, a line that starts with one may be no comment."""
    marks = {x for x in COMMENT_MARKS for row in rows if row.fields[1].startswith(x)}
    for line in file.comments:
        if any(line.text.startswith(x) and line.text[len(x) :][:1].strip() for x in marks):
            raise file.error(
                line,
                "this could be a comment or an edge; put a space after a comment's mark, or quote"
                " the name",
            )


def _counted_vertices(file: TextFile, rows: list[Row]) -> range:
    """The vertices that a first line of counts declares, or none if it is an edge."""
    columns = len(rows[1].fields) if len(rows) > 1 else 0
    match [as_number(field) for row in rows[:1] for field in row.fields]:
        case [int(vertices), int(edges)]:
            is_surely_counts, could_be_edge = columns == 3, edges <= vertices
        case [int(vertices), width, int(edges)] if width == vertices:  # or a weighted loop
            has_banner = any("matrixmarket" in line.text.lower() for line in file.comments[:1])
            is_surely_counts, could_be_edge = has_banner or columns == 2, True
        case _:
            return range(0)
    header, body = rows[0].line, rows[1:]
    ends = {_as_vertex(field): row for row in reversed(body) for field in row.ends}
    numbered = range(vertices) if 0 in ends else range(1, vertices + 1)
    strays = [row for end, row in ends.items() if not (isinstance(end, int) and end in numbered)]
    both_ways = {pair for row in body for pair in (row.ends, row.ends[::-1])}
    is_whole = edges == len(body) or 2 * edges == len(body) == len(both_ways)
    if is_surely_counts:
        looks_like_counts = not strays or is_whole
    else:  # As an edge, it would lead to a last vertex whose number is far from all the others.
        is_outlier = columns == 2 and edges > vertices + 1 and vertices < 2 * len(ends)
        looks_like_counts = bool(body) and not strays and (is_whole or is_outlier)
    if not looks_like_counts:
        return range(0)
    if vertices > MOST_VARIABLES:
        raise file.error(header, f"the limit is {MOST_VARIABLES:,} vertices")
    if strays:
        raise file.error(min(strays).line, f"expected two of the header's {vertices:,} vertices")
    if not is_whole:
        raise file.error(
            header,
            f"these look like counts, but the file has {len(body):,} edges, not {edges:,}; it may"
            " be cut short, and if this line is an edge, move it down, with the others' columns",
        )
    if could_be_edge and not is_surely_counts:
        raise file.error(
            header,
            "this could be an edge, or the counts of vertices and edges; if it is an edge, move"
            f" it down, and if not, write 'p edge {vertices} {edges}' and number from 1",
        )
    return numbered
