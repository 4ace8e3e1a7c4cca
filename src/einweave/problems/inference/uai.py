"""Reads the model and evidence files of the UAI competitions.

Both are streams of numbers, in which line breaks mean nothing. A model gives its variables' numbers
of states, its tables' scopes, and then the tables, with the last variable of a scope the fastest.
"""

import bisect
import itertools
import math
import re
import sys

import numpy as np

from einweave.errors import FileError, warn
from einweave.files import FilePath, read_text
from einweave.problems.inference.factors import LONGEST_SCOPE, MOST_STATES, FactorGraph
from einweave.problems.model import Factor, Scope
from einweave.problems.text import MOST_VARIABLES, Line, TextFile, as_logarithm, as_number
from einweave.semiring import Array

KINDS = ("MARKOV", "BAYES")  # They differ only in what their tables add up to.

# The comments by which pyAgrum's files are known: on a Markov field's size, or a Bayesian scope.
_PYAGRUM = re.compile(r"MARKOV\n[0-9]+ # nbr Nodes\n|BAYES\n(?:[0-9 ]+\n){3}[0-9 ]+   # ")


class _Words:
    def __init__(self, file: TextFile, lines: list[Line]) -> None:
        self._file, self._lines, self._next = file, lines, 0
        rows = [line.text.split() for line in lines]
        self._ends = list(itertools.accumulate(map(len, rows)))
        self._words = list(itertools.chain.from_iterable(rows))

    @property
    def left(self) -> int:
        return len(self._words) - self._next

    def error(self, problem: str, back: int = 1) -> FileError:
        """About the last word that was taken, or one further back."""
        line = self._lines[bisect.bisect_right(self._ends, self._next - back)]
        return self._file.error(line, problem)

    def take(self, count: int, what: str) -> list[str]:
        if count > self.left:
            raise self._file.error(self._lines[-1], f"the file ends here; expected {what}")
        self._next += count
        return self._words[self._next - count : self._next]

    def integer(self, what: str, least: int, most: int) -> int:
        (word,) = self.take(1, what)
        if not isinstance(number := as_number(word), int) or not least <= number <= most:
            allowed = f"from {least:,} to {most:,}" if least < most else f"which is {least:,}"
            raise self.error(f"expected {what}, {allowed}, not {word[:20]!r}")
        return number

    def finish(self, what: str) -> None:
        if self.left:
            raise self.error(f"expected the end of the file after {what}", back=0)


def read_uai(path: FilePath) -> FactorGraph:
    file = TextFile.of(str(path), text := read_text(path))
    starts = (i for i, line in enumerate(file.lines) if line.text.split()[0].upper() in KINDS)
    if (start := next(starts, None)) is None:  # Anything above it is a title.
        problem = "expected a UAI model, which starts with MARKOV or BAYES"
        raise file.error(file.lines[0] if file.lines else Line(1, ""), problem)
    words = _Words(file, file.lines[start:])
    words.take(1, "MARKOV or BAYES")
    variables = words.integer("the number of variables", 0, MOST_VARIABLES)
    extents = [
        words.integer(f"the states of variable {i}", 1, MOST_STATES) for i in range(variables)
    ]
    if sum(extents) > MOST_STATES:
        raise words.error(f"the limit is {MOST_STATES:,} states, over all the variables")
    tables = words.integer("the number of tables", 0, max(words.left, MOST_VARIABLES))
    scopes = [_scope(words, table, variables) for table in range(tables)]
    factors = [
        Factor(scope, _logarithms(words, table, [extents[variable] for variable in scope]))
        for table, scope in enumerate(scopes)
    ]
    words.finish(f"{tables:,} tables")
    reordered = 2 if text.startswith("MARKOV") else 3  # A Bayesian table's child is in its place.
    if _PYAGRUM.match(text) and any(len(scope) >= reordered for scope in scopes):
        warn(
            f"{file.name} looks like pyAgrum's, which does not order a table's entries as the UAI"
            " format does, so this may be another model than yours; pass its tables from Python"
        )
    return FactorGraph(extents, factors)


def _scope(words: _Words, table: int, variables: int) -> Scope:
    length = words.integer(f"the number of variables of table {table}", 0, LONGEST_SCOPE)
    scope = [words.integer(f"a variable of table {table}", 0, variables - 1) for _ in range(length)]
    if len(set(scope)) < length:
        raise words.error(f"expected different variables for table {table}")
    return tuple(scope)


def _logarithms(words: _Words, table: int, shape: list[int]) -> Array:
    size = math.prod(shape)
    words.integer(f"the number of entries of table {table}", size, size)
    entries = words.take(size, f"{size:,} entries for table {table}")
    try:
        values = np.array(entries, np.float64)
    except ValueError:
        values = np.full(size, math.nan)  # Each is read again below, which finds the bad one.
    is_normal = (sys.float_info.min <= values) & (values < math.inf)
    logs = np.log(values, where=is_normal, out=values)
    for i in np.flatnonzero(~is_normal).tolist():
        if (log := as_logarithm(entries[i])) is None:
            problem = f"expected an entry of table {table}, from zero up, not {entries[i][:20]!r}"
            raise words.error(problem, back=size - i)
        logs[i] = log
    return logs.reshape(shape)


def read_evidence(path: FilePath, extents: list[int]) -> dict[int, int]:
    """The number of observations, and then a variable and a state for each."""
    file = TextFile.read(path)
    words = _Words(file, file.lines)
    if not words.left:
        return {}
    if words.left % 2 == 0 and words.take(1, "a count") != ["1"]:  # Before 2014, of the cases.
        raise words.error(
            "expected the number of observations, and then a variable and a state for each; a file"
            " of several cases must be split"
        )
    evidence: dict[int, int] = {}
    pairs = words.left // 2
    for _ in range(words.integer("the number of observations that follow", pairs, pairs)):
        variable = words.integer("a variable", 0, len(extents) - 1)
        state = words.integer(f"a state of variable {variable}", 0, extents[variable] - 1)
        if evidence.setdefault(variable, state) != state:
            raise words.error(f"variable {variable} is already in state {evidence[variable]}")
    return evidence
