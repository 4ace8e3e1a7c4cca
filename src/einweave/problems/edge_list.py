"""Reads edge lists: two vertex names a line, perhaps with a weight, under a header or a title."""

import csv
import re
from typing import NamedTuple

from einweave.errors import FileFormatError
from einweave.problems.graph import MOST_VERTICES, Graph, Vertex
from einweave.problems.text import Line, TextFile, as_number

SEPARATORS = "\t;,|"  # Names may hold the later ones when an earlier one is in use.
MOST_HEADING_ROWS = 8

_ATTRIBUTES = re.compile(r"\s\{.*\}$")  # as networkx writes them
_COLUMN_NAME = re.compile(
    r"(source|target|src|dst|dest|destination|from|to|start|end|head|tail|u|v|i|j)"
    r"([ _]?(node|vertex|id))*|(node|vertex|id|v)[ _]?[12ab]",
    re.IGNORECASE,
)


class _Row(NamedTuple):
    line: Line
    fields: list[str]

    @property
    def is_numeric(self) -> bool:
        return all(as_number(field) is not None for field in self.fields[:2])


def read_edge_list(file: TextFile) -> Graph:
    rows = _split(file)
    named = _named_columns(rows)
    rows = _without_heading(rows) if named is None else named
    if not rows:
        raise FileFormatError(f"{file.name} has no edges; expected two vertex names on each line")
    numbered = _counted_vertices(file, rows) if named is None else range(0)
    rows = rows[1:] if numbered else rows
    for line, fields in rows:
        if not 2 <= len(fields) <= 3 or not all(fields):
            raise file.error(line, "expected two vertex names, and at most a weight after them")
        if len(fields) != len(rows[0].fields) or any(as_number(x) is None for x in fields[2:]):
            raise file.error(
                line,
                "a third column must be a number, the edge's weight, on every line or on none;"
                " separate names that hold spaces with commas",
            )
    edges = [(_name(fields[0]), _name(fields[1])) for _, fields in rows]
    vertices = dict.fromkeys([*numbered, *(vertex for edge in edges for vertex in edge)], 1)
    if len(vertices) > MOST_VERTICES:
        raise FileFormatError(f"{file.name} is over the limit of {MOST_VERTICES:,} vertices")
    return Graph.of(vertices, edges)


def _name(field: str) -> Vertex:
    number = as_number(field)
    return number if isinstance(number, int) else field


def _split(file: TextFile) -> list[_Row]:
    texts = [_ATTRIBUTES.sub("", line.text) for line in file.lines]
    separator = next(
        (x for x in SEPARATORS if 2 * sum(x in text for text in texts) > len(texts)), " "
    )
    rows = []
    for line, text in zip(file.lines, texts, strict=True):
        # A line without the file's separator is tried with spaces, which people mix with tabs.
        delimiter = separator if separator in text else " "
        text = " ".join(text.split()) if delimiter == " " else text.rstrip(delimiter + " ")
        try:
            (fields,) = csv.reader([text], delimiter=delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise file.error(line, str(error)) from None
        rows.append(_Row(line, [" ".join(field.split()) for field in fields]))
    return rows


def _without_heading(rows: list[_Row]) -> list[_Row]:
    """Drop the words above a list of numbers."""
    first_numeric = next((i for i, row in enumerate(rows) if row.is_numeric), len(rows))
    words, numbers = rows[:first_numeric], rows[first_numeric:]
    is_heading = (
        len(words) <= min(len(numbers), MOST_HEADING_ROWS)
        and all(row.is_numeric for row in numbers)
        and not any(map(_has_numbered_vertex, words))
    )
    return numbers if is_heading else rows


def _named_columns(rows: list[_Row]) -> list[_Row] | None:
    """The two columns that a row near the top names as an edge's ends, if one does."""
    for i, (_, names) in enumerate(rows[:MOST_HEADING_ROWS]):
        ends = [column for column, name in enumerate(names) if _COLUMN_NAME.fullmatch(name)][:2]
        if len(ends) < 2 and len(names) > 2 and not names[0]:
            ends = [1, 2]  # after the unnamed index that pandas and R write
        others = (row.fields for row in rows if row is not rows[i])
        if len(ends) == 2 and not any(names[end] in fields for fields in others for end in ends):
            return [
                _Row(
                    line,
                    [fields[end] for end in ends] if ends[1] < len(fields) <= len(names) else [],
                )
                for line, fields in rows[i + 1 :]
            ]
    return None


def _has_numbered_vertex(row: _Row) -> bool:
    return len(row.fields) == 2 and any(map(str.isdigit, row.fields))


def _counted_vertices(file: TextFile, rows: list[_Row]) -> range:
    """The vertices that a first line of `VERTICES EDGES` declares, or none if it is an edge."""
    (line, first), *rest = rows
    counts = [as_number(field) for field in first]
    ends = {_name(field) for row in rest for field in row.fields[:2]}
    vertices = counts[0]
    if counts[1:] != [len(rest)] or not isinstance(vertices, int) or not rest:
        return range(0)
    numbered = range(vertices) if 0 in ends else range(1, vertices + 1)
    if not all(isinstance(end, int) and end in numbered for end in ends):
        return range(0)
    if vertices > MOST_VERTICES:
        raise file.error(line, f"the limit is {MOST_VERTICES:,} vertices")
    if len(rest[0].fields) == 2 and len(rest) in numbered:
        raise file.error(
            line,
            "this could be an edge, or the counts of vertices and edges; if it is an edge, move"
            f" it down, and if not, write 'p edge {vertices} {len(rest)}' and number from 1",
        )
    return numbered
