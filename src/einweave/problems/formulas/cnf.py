"""Reads DIMACS CNF, with the literal weights of the model counting competition."""

import math
import re

from einweave.errors import FileError, warn
from einweave.files import FilePath
from einweave.problems.formulas.formula import Clause, Formula
from einweave.problems.model import FORBIDDEN
from einweave.problems.text import (
    MOST_VARIABLES,
    Line,
    TextFile,
    as_count,
    as_logarithm,
    as_number,
    words_of,
)

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_PROJECTED = "projected counting is not supported; remove the projection to count all the variables"


def read_cnf(path: FilePath) -> Formula:
    file = TextFile.read(path)
    header, variables, claimed = _header(file)
    weights: dict[int, tuple[float, Line]] = {}
    clauses: list[Clause] = []
    unfinished: list[int] = []
    has_support = False

    def literal(line: Line, word: str) -> int:
        if not _INTEGER.fullmatch(word) or abs(number := int(word)) > variables:
            raise file.error(
                line, f"expected a literal from -{variables} to {variables}, not {word[:20]!r}"
            )
        return number

    for line in _before_trailer(file):
        match words := words_of(line):
            case ["c", "p", "show", *_] | ["c", "t", "pmc" | "pwmc" | "wpmc"] | ["vp", *_]:
                raise file.error(line, _PROJECTED)
            case ["c", "p", "weight", *rest]:
                if len(rest) < 2 or rest[2:] not in ([], ["0"]) or not literal(line, rest[0]):
                    raise file.error(line, "expected 'c p weight LITERAL WEIGHT 0'")
                log = _log_weight(file, line, rest[1])
                if weights.setdefault(literal(line, rest[0]), (log, line))[0] != log:
                    raise file.error(line, "this literal already has another weight")
            case ["w", word, *_] | ["c", "weights", word, *_] if as_number(word) is not None:
                raise file.error(line, "write each weight as 'c p weight LITERAL WEIGHT 0'")
            case ["c", "ind", *_]:
                has_support = True
            case [first, *_] if first.startswith("c") or line.number <= header.number:
                pass  # Before the header, it is a title.
            case [first, *_] if first.startswith("x"):
                raise file.error(line, "XOR clauses are not supported; expand them into plain ones")
            case _:
                for word in words:
                    if number := literal(line, word):
                        unfinished.append(number)
                    else:
                        clauses.append(unfinished)
                        unfinished = []

    clauses += [unfinished] * bool(unfinished)  # The last 0 may be left out.
    if len(clauses) != claimed:
        raise file.error(
            header,
            f"the file has {len(clauses):,} clauses, not {claimed:,}; each ends with 0, the file"
            " may be cut short, and if it is whole, correct the count",
        )
    if has_support:
        warn(
            f"{file.name} has 'c ind' lines; all variables are counted, not a projection onto those"
        )
    return Formula(variables, clauses, _both_signs(file, weights))


def _header(file: TextFile) -> tuple[Line, int, int]:
    expected = "expected 'p cnf VARIABLES CLAUSES'"
    for line in file.lines:
        match words_of(line):
            case ["p", "cnf", variables, clauses] if (variables + clauses).isdecimal():
                if as_count(variables) > MOST_VARIABLES:
                    raise file.error(line, f"the limit is {MOST_VARIABLES:,} variables")
                return line, as_count(variables), as_count(clauses)
            case ["p", "pcnf" | "wpcnf" | "pwcnf", *_]:
                raise file.error(line, _PROJECTED)
            case ["p", *_]:
                raise file.error(line, expected)
            case words if all(map(_INTEGER.fullmatch, words)):
                raise file.error(line, f"{expected} before the clauses")
    raise FileError(f"{file.name} has no header; {expected}")


def _before_trailer(file: TextFile) -> list[Line]:
    """SATLIB ends its files with a line of '%' and a line of '0', which is no empty clause."""
    *others, last = file.lines
    after = others[-1].number if others else last.number
    is_marked = any(x.text == "%" and after < x.number < last.number for x in file.comments)
    return others if is_marked and last.text == "0" else file.lines


def _log_weight(file: TextFile, line: Line, word: str) -> float:
    if word.startswith("-") and as_logarithm(word[1:]) not in (None, FORBIDDEN):
        raise file.error(line, "negative weights are not supported, since a count has a logarithm")
    above, slash, below = word.partition("/")
    numerator, denominator = as_logarithm(above), as_logarithm(below if slash else "1")
    if numerator is None or denominator is None or denominator == FORBIDDEN:
        raise file.error(line, f"expected a weight such as 0.25, 1e-3 or 1/3, not {word[:20]!r}")
    return numerator - denominator


def _both_signs(file: TextFile, weights: dict[int, tuple[float, Line]]) -> dict[int, float]:
    """A lone weight is taken for a probability, so its opposite has the rest of one."""
    logs = {literal: log for literal, (log, _) in weights.items()}
    lone = [literal for literal in weights if -literal not in weights]
    for literal in lone:
        log, line = weights[literal]
        if log > 0:
            raise file.error(line, f"literal {-literal} has no weight to go with this; give it one")
        logs[-literal] = math.log(-math.expm1(log)) if log else FORBIDDEN
    if lone:
        warn(
            f"{file.name} weighs literal {lone[0]} but not {-lone[0]}; a missing weight is taken to"
            " be 1 less the other"
        )
    return logs
