"""Reads the model, evidence and query files of the UAI competitions.

All are streams of numbers, in which line breaks mean nothing. A model gives its variables' numbers
of states, its tables' scopes, and then the tables, with the last variable of a scope the fastest.
"""

import bisect
import itertools
import math

from einweave._support.files import FilePath
from einweave.errors import FileError
from einweave.problems.factors.terms import MAX_SCOPE, MAX_STATES, Factor, NumberedModel, Scope
from einweave.problems.inference.bayes import distribution_fault, logarithms, structure_fault
from einweave.problems.text import CUT_SHORT, MAX_VARIABLES, Line, TextFile, as_number
from einweave.semiring import Array

KINDS = ("MARKOV", "BAYES")

_AS_MARKOV = "correct it, or write MARKOV for BAYES to multiply the tables as they are"


class _Words:
    def __init__(self, file: TextFile, lines: list[Line]) -> None:
        self._file, self._lines, self._next = file, lines, 0
        rows = [line.text.split() for line in lines]
        self._ends = list(itertools.accumulate(map(len, rows)))
        self._words = list(itertools.chain.from_iterable(rows))

    @property
    def left(self) -> int:
        return len(self._words) - self._next

    def line(self, back: int = 1) -> Line:
        """Give the line of the last word that was taken, or of one further `back`."""
        return self._lines[bisect.bisect_right(self._ends, self._next - back)]

    def error(self, problem: str, back: int = 1) -> FileError:
        return self._file.error(self.line(back), problem)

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


def parse_uai(file: TextFile) -> NumberedModel:
    starts = (i for i, line in enumerate(file.lines) if line.text.split()[0].upper() in KINDS)
    if (start := next(starts, None)) is None:  # Anything above it is a title.
        problem = "expected a UAI model, which starts with MARKOV or BAYES, or a BIF network"
        raise file.error(file.lines[0] if file.lines else Line(1, ""), problem)
    words = _Words(file, file.lines[start:])
    is_bayes = words.take(1, "MARKOV or BAYES")[0].upper() == "BAYES"
    variables = words.integer("the number of variables", 0, MAX_VARIABLES)
    extents = [
        words.integer(f"the states of variable {i}", 1, MAX_STATES) for i in range(variables)
    ]
    if sum(extents) > MAX_STATES:
        raise words.error(f"the limit is {MAX_STATES:,} states, over all the variables")
    tables = words.integer("the number of tables", 0, max(words.left, MAX_VARIABLES))
    first = words.line().number
    scopes = [_scope(words, table, variables) for table in range(tables)]
    _check_not_pyagrum(file, scopes, range(first + 1, words.line().number + 1), is_bayes)
    if is_bayes and (fault := structure_fault(scopes, range(variables))):
        raise file.error(file.lines[start], f"in a Bayesian network, {fault}; {_AS_MARKOV}")
    factors = [
        Factor(scope, _logarithms(words, table, [extents[x] for x in scope], is_bayes))
        for table, scope in enumerate(scopes)
    ]
    words.finish(f"{tables:,} tables")
    return NumberedModel(extents, weights=factors)


def _check_not_pyagrum(file: TextFile, scopes: list[Scope], lines: range, is_bayes: bool) -> None:
    """Refuse pyAgrum's files, which do not record the order of a Markov table's axes.

    They are known by their comments: on a Markov field's size, or on the scopes' `lines`.
    """
    commented = [line for line in file.lines if line.comment]
    if is_bayes:  # The child is in its place, so one parent is too.
        is_theirs = commented == [line for line in file.lines if line.number in lines]
        is_theirs &= not any("|" in line.comment for line in commented)  # as in P(c | a, b)
    else:
        is_theirs = any("nbr nodes" in " ".join(x.comment.lower().split()) for x in commented)
    if commented and is_theirs and any(len(scope) > 1 + is_bayes for scope in scopes):
        raise file.error(
            commented[0],
            "these comments are pyAgrum's, which orders a table's entries otherwise than UAI does;"
            " pass its tables from Python, or if the last variable is fastest, drop the comments",
        )


def _scope(words: _Words, table: int, variables: int) -> Scope:
    length = words.integer(f"the number of variables of table {table}", 0, MAX_SCOPE)
    scope = [words.integer(f"a variable of table {table}", 0, variables - 1) for _ in range(length)]
    if len(set(scope)) < length:
        raise words.error(f"expected different variables for table {table}")
    return tuple(scope)


def _logarithms(words: _Words, table: int, shape: list[int], is_conditional: bool) -> Array:
    size = math.prod(shape)
    words.integer(f"the number of entries of table {table}", size, size)
    entries = words.take(size, f"{size:,} entries for table {table}")

    def refuse(i: int) -> FileError:
        problem = f"expected an entry of table {table}, from zero up, not {entries[i][:20]!r}"
        return words.error(problem, back=size - i)

    logs = logarithms(entries, refuse)
    if is_conditional and (fault := distribution_fault(logs.reshape(shape), entries, is_uai=True)):
        raise words.error(f"table {table} {fault}; {_AS_MARKOV}", back=size)
    if words.line().is_unterminated and not words.left and entries[-1].endswith("."):
        raise words.error(CUT_SHORT)
    return logs.reshape(shape)


def read_evidence(path: FilePath, extents: list[int]) -> dict[int, int]:
    """Read the number of observations, and then a variable and a state for each."""
    file = TextFile.read(path)
    words = _Words(file, file.lines)
    if not words.left:
        raise FileError(f"{file.name} is empty; it may be cut short, and 0 stands for no evidence")
    # The older form starts with a line for its one case, so a cut can turn one form into the other.
    is_one, last = file.lines[0].text.split() == ["1"], file.lines[-1]
    if words.left == 2 and not is_one:
        raise file.error(last, "expected a variable and a state; the file may be cut short")
    if is_one and last.is_unterminated and words.left <= 3:
        raise file.error(last, CUT_SHORT)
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
        if not words.left:
            file.check_not_cut(last, str(state), extents[variable] - 1)
    return evidence


def read_query(path: FilePath, variables: int) -> list[int]:
    """Read the number of variables that a marginal MAP is over, and then those."""
    file = TextFile.read(path)
    words = _Words(file, file.lines)
    if not words.left:
        raise FileError(f"{file.name} is empty; expected a count of variables, and then those")
    count = words.integer("the number of variables that follow", words.left - 1, words.left - 1)
    query = [words.integer("a variable", 0, variables - 1) for _ in range(count)]
    if query:
        file.check_not_cut(file.lines[-1], str(query[-1]), variables - 1)
    return list(dict.fromkeys(query))
