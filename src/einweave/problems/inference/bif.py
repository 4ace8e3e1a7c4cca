"""Reads Bayesian networks in BIF, as bnlearn, pgmpy, pyAgrum and JavaBayes write it.

A file is blocks of statements. A `variable` block lists its states. A `probability` block has a row
for each state of the parents, perhaps with a `default` one, or else one `table` whose child is the
slowest variable.
"""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from einweave.errors import ArgumentError, FileError
from einweave.problems.factors.terms import MAX_SCOPE, Factor, NumberedModel, Scope
from einweave.problems.inference.bayes import distribution_fault, logarithms, structure_fault
from einweave.problems.text import Line, as_count, line_error
from einweave.problems.variables import Variables

MAX_ENTRIES = 50_000_000  # of all the tables, which a default row can make from a short file

_TOKEN = re.compile(
    r"//.*|/\*(?s:.*?)(?:\*/|\Z)|(?m:^)[ \t]*[#%](?:[ \t#%].*|(?m:$))"  # comments
    r'|("[^"\n]*"|[{}()\[\];|]|(?:[^\s{}()\[\];|,"/]|(?<=:)//|/(?![/*]))+)'
)
_MARKS = frozenset("{}()[];|")
_BLOCKS = "network", "variable", "probability"


class _Tokens:
    """The words and marks of a file. Commas count as spaces."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self._text, self.next = name, text, 0
        self._tokens: list[str] = [token for token in _TOKEN.findall(text) if token]

    def peek(self) -> str:
        return self._tokens[self.next].lower() if self.next < len(self._tokens) else ""

    def error(self, problem: str, at: int | None = None) -> FileError:
        at = min(self.next if at is None else at, len(self._tokens) - 1)
        found = (match for match in _TOKEN.finditer(self._text) if match[1])
        start = next(itertools.islice(found, at, None)).start() if self._tokens else 0
        number = self._text.count("\n", 0, start)
        line = Line(number + 1, self._text.split("\n", number + 1)[number].strip())
        return line_error(self.name, line, problem)

    def take(self, *expected: str) -> str:
        if (token := self.peek()) not in expected:
            ending = f"not {token[:20]!r}" if token else "but the file ends; it may be cut short"
            raise self.error(f"expected {' or '.join(map(repr, expected))}, {ending}")
        self.next += 1
        return token

    def words(self, *ends: str) -> list[str]:
        """Take the words up to one of some marks, and that mark."""
        start, tokens = self.next, self._tokens
        while self.next < len(tokens) and tokens[self.next] not in _MARKS:
            self.next += 1
        self.take(*ends)
        return [token.strip('"') for token in tokens[start : self.next - 1]]

    def statements(self, *keywords: str) -> Iterator[str]:
        """Yield the first token of each statement of a block, but for its properties."""
        while (token := self.take(*keywords, "property", ";", "}")) != "}":
            while token == "property" and self.peek() not in (";", ""):
                self.next += 1
            if token in keywords:
                yield token

    def skip_title(self) -> None:
        """Go to the first block: a keyword and at most a few words, before a brace or bracket."""
        opening = next((i for i, x in enumerate(self._tokens) if x == "{"), 0)
        starts = (i for i in reversed(range(opening)) if self._tokens[i].lower() in _BLOCKS)
        self.next = next(starts, 0)


class _Probability(NamedTuple):
    """A block as it is written. Places are numbers of tokens."""

    at: int
    names: list[str]  # the child, and then its parents
    rows: list[tuple[int, str, list[str], list[str]]]  # a place, a keyword, states and entries


def parse_bif(name: str, text: str) -> tuple[Variables, NumberedModel]:
    tokens = _Tokens(name, unicodedata.normalize("NFC", text).replace("\ufeff", ""))
    variables, model, blocks = Variables(), NumberedModel(), []
    tokens.skip_title()
    while tokens.peek():
        match tokens.take(*_BLOCKS):
            case "network":
                tokens.words("{")
                list(tokens.statements())
            case "variable":
                model.extents.append(_variable(tokens, variables))
            case _:
                blocks.append(_probability(tokens))
    entries = 0
    for block in blocks:
        try:
            child, *parents = variables.scope(block.names)
        except ArgumentError as error:
            raise tokens.error(str(error), block.at) from None
        entries += math.prod(model.extents[variable] for variable in (child, *parents))
        if entries > MAX_ENTRIES or len(parents) >= MAX_SCOPE:
            limits = f"{MAX_ENTRIES:,} entries in all, and {MAX_SCOPE} variables in a table"
            raise tokens.error(f"the limits are {limits}", block.at)
        model.weights.append(_table(tokens, variables, block, (*parents, child)))
    children = [scope[-1] for scope, _ in model.weights]
    for variable in np.flatnonzero(np.bincount(children, minlength=len(model.extents)) != 1):
        raise FileError(
            f"{name}: variable {variables.names[variable]!r:.60} must have just one probability"
            " block; the file may be cut short"
        )
    if fault := structure_fault([scope for scope, _ in model.weights], variables.names):
        raise FileError(f"{name}: {fault}; a Bayesian network has no cycles")
    return variables, model


def _variable(tokens: _Tokens, variables: Variables) -> int:
    at, name, states = tokens.next, " ".join(tokens.words("{")), None
    for _ in tokens.statements("type"):
        tokens.take("discrete")
        tokens.take("[")
        count = "".join(tokens.words("]"))
        tokens.take("{")
        states = tokens.words("}")
        if not count.isdecimal() or as_count(count) != len(states):
            problem = f"there are {len(states):,} states, not {count[:20]!r}"
            raise tokens.error(f"{problem}; quote any name that holds a space", tokens.next - 1)
    if states is None:
        raise tokens.error("expected 'type discrete [ 2 ] { no, yes };' in this block", at)
    try:
        return variables.add(name, states)
    except ArgumentError as error:
        raise tokens.error(str(error), at) from None


def _probability(tokens: _Tokens) -> _Probability:
    tokens.take("(")
    block = _Probability(tokens.next, tokens.words(")", "|"), [])
    if not block.names:
        raise tokens.error("expected 'probability ( CHILD | PARENTS )'", block.at)
    tokens.next -= 1
    if tokens.take(")", "|") == "|":
        block.names.extend(tokens.words(")"))
    tokens.take("{")
    for keyword in tokens.statements("(", "table", "default"):
        at, states = tokens.next - 1, tokens.words(")") if keyword == "(" else []
        block.rows.append((at, keyword, states, tokens.words(";")))
    return block


def _table(tokens: _Tokens, variables: Variables, block: _Probability, scope: Scope) -> Factor:
    *shape, extent = (len(variables.states[variable]) for variable in scope)
    rows: dict[tuple[int, ...] | None, list[str]] = {}  # None stands for the default.
    for at, keyword, states, entries in block.rows:
        height = math.prod(shape) if keyword == "table" else 1
        if len(entries) != height * extent:
            problem = f"expected {height * extent:,} probabilities, not {len(entries):,}"
            raise tokens.error(f"{problem}; write decimals with points", at)
        if keyword == "(" and len(states) != len(shape):
            raise tokens.error(f"expected a state for each of {len(shape)} parents", at)
        try:
            index = tuple(map(variables.position, scope, states))
        except ArgumentError as error:
            raise tokens.error(str(error), at) from None
        indices = np.ndindex(*shape) if keyword == "table" else [index if keyword == "(" else None]
        for row, each in enumerate(indices):
            if rows.setdefault(each, own := entries[row::height]) != own:
                raise tokens.error("this row came before, with other probabilities", at)
    for index in (x for x in np.ndindex(*shape) if x not in rows) if None not in rows else ():
        states = [variables.states[x][i] for x, i in zip(scope, index, strict=False)]
        raise tokens.error(f"there is no row for {states!r:.100}; add it, or a default", block.at)

    words = list(itertools.chain.from_iterable(rows.values()))
    problem = "expected probabilities from zero up in this block, not"
    logs = logarithms(words, lambda i: tokens.error(f"{problem} {words[i][:20]!r}", block.at))
    if fault := distribution_fault(logs := logs.reshape(-1, extent), words):
        raise tokens.error(f"this table {fault}; correct it", block.at)
    by_index = dict(zip(rows, logs, strict=True))
    table = np.full((*shape, extent), by_index.pop(None, 0.0))
    for each, own_logs in by_index.items():
        table[each] = own_logs
    return Factor(scope, table)
