"""Reads the weighted clauses of the MaxSAT evaluations, in the old form or that of 2022."""

from collections.abc import Sequence
from typing import NamedTuple

from einweave._support.files import FilePath
from einweave.errors import FileError
from einweave.problems.factors.exact import Exact
from einweave.problems.formulas.cnf import parse_cnf
from einweave.problems.formulas.formula import Clause
from einweave.problems.text import MAX_VARIABLES, Line, TextFile, as_count, as_number, words_of


class Wcnf(NamedTuple):
    variables: int
    clauses: Sequence[Clause]
    weights: Sequence[Exact | None]  # None for a hard clause


def read_wcnf(path: FilePath) -> Wcnf:
    """Read a weight or 'h', literals and a 0 from each line. In plain CNF, each clause weighs 1."""
    file = TextFile.read(path)
    rows = [(line, words) for line in file.lines if (words := words_of(line))[0][0] != "c"]
    start = next((i for i, (_, words) in enumerate(rows) if words[0] == "p"), None)
    if start is None:
        if not rows:
            raise FileError(f"{file.name} has no clauses; expected 'WEIGHT LITERAL ... 0' lines")
        clauses, weights = zip(*(_clause(file, *row, MAX_VARIABLES) for row in rows), strict=True)
        return Wcnf(max((abs(x) for each in clauses for x in each), default=0), clauses, weights)
    (header, words), *body = rows[start:]  # Anything above it is a title.
    match words:
        case ["p", "cnf", *_]:
            cnf = parse_cnf(file)
            return Wcnf(cnf.variables, cnf.clauses, [1] * len(cnf.clauses))
        case ["p", "wcnf", *counts] if len(counts) in (2, 3) and "".join(counts).isdecimal():
            variables, claimed, *top = map(as_count, counts)
        case _:
            raise file.error(header, "expected 'p wcnf VARIABLES CLAUSES TOP', or 'p cnf'")
    if variables > MAX_VARIABLES:
        raise file.error(header, f"the limit is {MAX_VARIABLES:,} variables")
    found = [_clause(file, *row, variables) for row in body]
    file.check_count(header, len(found), claimed, "clauses")
    soft = [None if x is None or (top and x >= top[0]) else x for _, x in found]
    return Wcnf(variables, [clause for clause, _ in found], soft)


def _clause(file: TextFile, line: Line, words: list[str], most: int) -> tuple[Clause, Exact | None]:
    weight, *literals = map(as_number, words)
    clause = [x for x in literals[:-1] if isinstance(x, int) and 0 < abs(x) <= most]
    is_weighed = words[0] == "h" or (weight is not None and weight >= 0)
    if not is_weighed or literals != [*clause, 0]:
        raise file.error(
            line, f"expected a weight or 'h', literals from -{most} to {most}, and then 0"
        )
    return clause, weight
