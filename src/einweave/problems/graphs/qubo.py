"""Reads a QUBO: a line 'N M', and then 'i j q' for M entries in one triangle of a symmetric Q."""

from collections.abc import Sequence

from einweave._support.files import FilePath
from einweave.errors import FileError
from einweave.problems.graphs.graph import Weight
from einweave.problems.text import MAX_VARIABLES, Line, TextFile, as_number, words_of

Qubo = tuple[Sequence[int], list[tuple[tuple[int, int], Weight]]]

_HEADER = "expected 'VARIABLES ENTRIES', and then 'i j q' on each line"


def read_qubo(path: FilePath) -> Qubo:
    """Give the variables' numbers, and the coefficient of each product of two."""
    file = TextFile.read(path)
    rows = [(line, words_of(line)) for line in file.lines]
    rows = [(line, words) for line, words in rows if words[0] != "c"]
    if header_at := [i for i, (_, words) in enumerate(rows) if words[:2] == ["p", "qubo"]]:
        return _qbsolv(file, rows[header_at[0] :])
    start = next((i for i, (_, x) in enumerate(rows) if None not in map(as_number, x)), None)
    if start is None:  # Lines with words above the counts are a title.
        raise FileError(f"{file.name} has no counts; {_HEADER}")
    (header, counts), *body = rows[start:]
    match [as_number(word) for word in counts]:
        case [int(size), int(count)] if 0 <= size <= MAX_VARIABLES and count >= 0:
            pass
        case [int(size), int()] if size > 0:
            raise file.error(header, f"the limit is {MAX_VARIABLES:,} variables")
        case _:
            raise file.error(header, _HEADER)
    entries: dict[tuple[int, int], Weight] = {}
    for line, words in body:
        i, j, entry = _entry(file, line, words, size)
        if (i, j) in entries or entries.get((j, i), entry) != entry:
            raise file.error(line, "this entry came before; list one triangle of Q, once")
        entries[i, j] = entry
    file.check_count(header, len(body), count, "entries")
    used = {variable for pair in entries for variable in pair}
    if {0, size} <= used:
        raise file.error(header, f"number the variables from 1 to {size}, or from 0 to {size - 1}")
    terms = [((i, j), x if (j, i) in entries else 2 * x) for (i, j), x in entries.items()]
    return range(size) if 0 in used else range(1, size + 1), terms


def _qbsolv(file: TextFile, rows: list[tuple[Line, list[str]]]) -> Qubo:
    """Read qbsolv's form, whose entries are the products' own coefficients."""
    (header, words), *body = rows
    match [as_number(word) for word in words[3:]]:
        case [int(size), int(nodes), int(couplers)] if 0 <= size <= MAX_VARIABLES:
            file.check_count(header, len(body), nodes + couplers, "entries")
            entries = [_entry(file, *row, size - 1) for row in body]
            used = sorted({variable for i, j, _ in entries for variable in (i, j)})
            return used, [((i, j), entry) for i, j, entry in entries]
    raise file.error(header, "expected 'p qubo TOPOLOGY MAX_NODES NODES COUPLERS'")


def _entry(file: TextFile, line: Line, words: list[str], size: int) -> tuple[int, int, Weight]:
    fields = [x.strip() for x in line.text.replace("\t", ";").split(";") if x.strip()]
    if len(words) == 4 and len(fields) == 3 and ";" in line.text:  # with a decimal comma
        words = [field.replace(",", ".") for field in fields]
    match [as_number(word) for word in words[:2]]:
        case [int(i), int(j)] if len(words) == 3 and 0 <= min(i, j) <= max(i, j) <= size:
            return i, j, file.weight(line, words[2])
    raise file.error(line, f"expected two variables up to {size}, and a number such as 2 or -0.5")
